"""Keeps a sink's incidents up to date: from the follower, and from the journal after a break."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from kubetide.api.kubetide.v1 import WatchProblemsRequest
from kubetide.feed.feed import Feed
from kubetide.feed.follower import ChangeLog
from kubetide.feed.sink_problems import SinkProblems
from kubetide.model import times
from kubetide.model.errors import StatusError
from kubetide.sinks.config.sinks_file import SinkConfig
from kubetide.sinks.delivery.deliverer import retry_pauses
from kubetide.sinks.delivery.incident_buffer import IncidentBuffer
from kubetide.sinks.delivery.ledger import Sighting
from kubetide.sinks.health import SinkHealth

POLL_SECONDS = 0.25
# How long a new sender waits for its journal to catch up, before it goes on with what is there.
_CATCH_UP_SECONDS = 15
# A list has a problem that turned quiet only if it reaches back to the problem's last sign.
_LONGEST_SILENCE = 36 * 60 * times.SECOND
_WORKLOADS_PER_LOOK_UP = 50
# Looking up `is_new` reads the journal, so it may take only this share of the time.
_LOOK_UP_SHARE = 0.05
# A sweep lists recent problems this often, or less often if it would take over its share of time.
SWEEP_SECONDS = 30.0
_SWEEP_SHARE = 0.01


async def follow_problems(
    feed: Feed,
    config: SinkConfig,
    buffer: IncidentBuffer,
    health: SinkHealth,
    on_change: Callable[[], None],
) -> NoReturn:
    """Runs until it is cancelled. It calls `on_change` when something may have become due."""
    request = WatchProblemsRequest(include=[*config.include], exclude=[*config.exclude])
    pauses = retry_pauses()
    while True:
        try:
            source = await feed.problems_for_sink(request)
            async with asyncio.TaskGroup() as tasks:
                name = f"sink {config.name}: look up which problems are new"
                tasks.create_task(_mark_new_problems(source, buffer), name=name)
                with source.follower.watching():
                    await _Reader(source, buffer, health, on_change).run()
        except* StatusError as errors:
            health.failed("following", f"cannot read problems: {errors.exceptions[0]}")
        await asyncio.sleep(next(pauses))


class _Reader:
    """Gives the ledger the follower's changes.

    The follower reports only what is ongoing when it looks. So after any time in which the sink,
    the follower or the journal was behind, the problems of that time are listed too.
    """

    def __init__(
        self,
        source: SinkProblems,
        buffer: IncidentBuffer,
        health: SinkHealth,
        on_change: Callable[[], None],
    ) -> None:
        self._source = source
        self._buffer = buffer
        self._health = health
        self._on_change = on_change
        self._log: ChangeLog | None = None
        """The follower's log that `_position` is in. It is None until the first list."""
        self._position = 0
        self._sweep_at = time.monotonic() + SWEEP_SECONDS
        self._behind_at = times.now()
        """The journal may lack events from before this time. It is 0 once it has caught up."""

    async def run(self) -> NoReturn:
        start_by = time.monotonic() + _CATCH_UP_SECONDS
        while True:
            has_caught_up = self._has_just_caught_up()
            may_read = self._log or has_caught_up or time.monotonic() >= start_by
            if may_read and (changes := self._source.follower.prompt_changes):
                if has_caught_up or self._has_missed(changes):
                    await self._start_from_list(changes)
                if has_caught_up:
                    self._behind_at = 0
                await self._take_updates(changes)
                if time.monotonic() >= self._sweep_at:
                    await self._sweep()
                self._health.succeeded("following")
            await asyncio.sleep(POLL_SECONDS)

    def _has_missed(self, changes: ChangeLog) -> bool:
        """Whether the follower has started anew, or has dropped changes that were not read yet."""
        return changes is not self._log or changes.forgotten_through > self._position

    def _has_just_caught_up(self) -> bool:
        scope = self._source.scope
        scope.require_current()
        if scope.silent_since() is not None:
            self._behind_at = times.now()
            return False
        return bool(self._behind_at) and scope.has_caught_up(self._behind_at)

    async def _start_from_list(self, changes: ChangeLog) -> None:
        ledger = self._buffer.ledger
        listed = await self._source.since(max(ledger.through - _LONGEST_SILENCE, 0))
        # Ongoing problems must have the follower's ids, since its updates will have those.
        latest = {problem.id: problem for _, problem in changes.after(0)}
        self._log, self._position = changes, changes.head
        present = {key: problem for key, problem in latest.items() if problem.is_ongoing}
        for problem in listed:
            problem = latest.get(problem.id, problem)
            if not problem.is_ongoing:
                present[problem.id] = problem
        sightings = [Sighting(each, await self._source.selects(each)) for each in present.values()]
        ledger.start_from(sightings, times.now())
        self._on_change()

    async def _sweep(self) -> None:
        """Finds the problems whose beginning and end arrived together, as when ingest lags."""
        ledger, began_at = self._buffer.ledger, time.monotonic()
        for problem in await self._source.since(ledger.through):
            if problem.ended and problem.began > ledger.through and problem.id not in ledger:
                sighting = Sighting(problem, await self._source.selects(problem))
                ledger.update(sighting, times.now(), is_listed=True)
        self._on_change()
        took = time.monotonic() - began_at
        self._sweep_at = began_at + max(SWEEP_SECONDS, took / _SWEEP_SHARE)

    async def _take_updates(self, changes: ChangeLog) -> None:
        if self._has_missed(changes):
            # That happened while the list was read. The next poll lists again.
            return
        ledger, updates = self._buffer.ledger, changes.after(self._position)
        self._position, revision = changes.head, ledger.revision
        for _, problem in updates:
            ledger.update(Sighting(problem, await self._source.selects(problem)), times.now())
        ledger.advance(times.now(), is_complete=not self._behind_at)
        self._buffer.add_gaps(gaps := self._source.new_gaps())
        if gaps or ledger.revision != revision:
            self._on_change()


async def _mark_new_problems(source: SinkProblems, buffer: IncidentBuffer) -> NoReturn:
    """Looks up `is_new` while problems wait for their first message, which it never delays."""
    while True:
        began_at = time.monotonic()
        if members := buffer.ledger.take_for_look_up(_WORKLOADS_PER_LOOK_UP):
            # A problem whose look-up fails is simply not called new.
            with suppress(StatusError):
                new = await source.new_among([each.problem for each in members])
                for member in members:
                    member.is_new = member.problem.id in new
        await asyncio.sleep(max(POLL_SECONDS, (time.monotonic() - began_at) / _LOOK_UP_SHARE))
