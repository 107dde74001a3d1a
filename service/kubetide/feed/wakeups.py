"""Wakes the subscribers that a commit may concern, and lets the rest sleep."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from kubetide.core.coverage import Coverage
from kubetide.feed.tail import Chunk

_ANY_NAMESPACE = None


class Wakeup(NamedTuple):
    uneventful: Coverage
    """Nothing happened in the sleeper's namespaces up to this."""
    chunk: Chunk | None = None
    """What came next, if that is the cause."""


class Alarm:
    """One subscriber's. It does nothing while that is awake."""

    def __init__(self, wakeups: "Wakeups") -> None:
        self._wakeups = wakeups
        self._loop = asyncio.get_running_loop()
        self._woken: asyncio.Future[Wakeup] | None = None
        self._timer: asyncio.TimerHandle | None = None

    def wait(self, deadline: float) -> asyncio.Future[Wakeup]:
        """May end at an earlier wait's deadline, which saves a timer for each message."""
        self._timer = self._timer or self._loop.call_at(deadline, self._time_out)
        self._woken = self._loop.create_future()
        return self._woken

    def ring(self, wakeup: Wakeup) -> None:
        woken, self._woken = self._woken, None
        if woken and not woken.cancelled():
            woken.set_result(wakeup)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _time_out(self) -> None:
        self._timer = None
        self.ring(Wakeup(self._wakeups.coverage))


class Wakeups:
    def __init__(self, coverage: Coverage) -> None:
        self.coverage = coverage
        """As of the last commit for which sleepers have been woken."""
        self._alarms: dict[str | None, set[Alarm]] = {}

    @contextmanager
    def alarm(self, namespaces: frozenset[str] | None) -> Iterator[Alarm]:
        alarm, keys = Alarm(self), namespaces or (_ANY_NAMESPACE,)
        for key in keys:
            self._alarms.setdefault(key, set()).add(alarm)
        try:
            yield alarm
        finally:
            alarm.close()
            for key in keys:
                self._alarms[key].remove(alarm)
                if not self._alarms[key]:
                    del self._alarms[key]

    def wake_for(self, chunk: Chunk) -> None:
        self._ring((_ANY_NAMESPACE, *chunk.by_namespace), Wakeup(self.coverage, chunk))

    def wake_all(self) -> None:
        self._ring(self._alarms, Wakeup(self.coverage))

    def _ring(self, keys: Iterable[str | None], wakeup: Wakeup) -> None:
        for key in keys:
            for alarm in self._alarms.get(key, ()):
                alarm.ring(wakeup)
