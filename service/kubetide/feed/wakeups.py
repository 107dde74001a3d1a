"""Wakes the subscribers that a commit may concern, and lets the rest sleep."""

import asyncio
from collections.abc import Iterable

from kubetide.core.coverage import Coverage

_ANY_NAMESPACE = None


class Wakeups:
    def __init__(self, coverage: Coverage) -> None:
        self.coverage = coverage
        """As of the last commit for which sleepers have been woken."""
        self._sleepers: dict[str | None, set[asyncio.Future[Coverage]]] = {}

    async def wait(self, namespaces: frozenset[str] | None, deadline: float) -> Coverage:
        """Gives the last coverage up to which nothing happened in those namespaces."""
        loop = asyncio.get_running_loop()
        woken: asyncio.Future[Coverage] = loop.create_future()
        keys = namespaces or (_ANY_NAMESPACE,)
        for key in keys:
            self._sleepers.setdefault(key, set()).add(woken)
        timer = loop.call_at(deadline, self._wake, (woken,))
        try:
            return await woken
        finally:
            timer.cancel()
            for key in keys:
                self._sleepers[key].discard(woken)
                if not self._sleepers[key]:
                    del self._sleepers[key]

    def wake_for(self, namespaces: Iterable[str]) -> None:
        for key in (_ANY_NAMESPACE, *namespaces):
            self._wake(self._sleepers.get(key, ()))

    def wake_all(self) -> None:
        for sleepers in self._sleepers.values():
            self._wake(sleepers)

    def _wake(self, sleepers: Iterable[asyncio.Future[Coverage]]) -> None:
        for woken in sleepers:
            if not woken.done():
                woken.set_result(self.coverage)
