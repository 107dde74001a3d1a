"""Runs a sink while this replica is its sender: from the feed, via a buffer, to the receiver."""

import asyncio
import math
import time
from contextlib import aclosing, suppress
from typing import NoReturn

from kubetide.api.kubetide.v1 import Gap
from kubetide.feed.batch import Batch
from kubetide.feed.completeness import Completeness
from kubetide.feed.feed import Feed
from kubetide.model import times
from kubetide.model.errors import InvalidArgument, StatusError
from kubetide.sinks.config.sinks_file import SinkConfig
from kubetide.sinks.delivery.buffers import Buffer, OrderedBuffer, received_at
from kubetide.sinks.delivery.checkpoints import Checkpoint, Leadership
from kubetide.sinks.delivery.deliverer import Deliverer, guarded, retry_pauses
from kubetide.sinks.delivery.groups import (
    CAPACITY_BYTES,
    IN_MEMORY_BYTES,
    GroupBuffer,
    StorageFailed,
)
from kubetide.sinks.delivery.incident_buffer import IncidentBuffer
from kubetide.sinks.delivery.problem_feed import follow_problems
from kubetide.sinks.health import SinkHealth
from kubetide.sinks.receiver import Item, Receiver, Route, SinkProgress

# How long a request in flight has to finish, so that a clean stop repeats nothing. It must be less
# than the 5 s between a Lease's renewal deadline and its expiry. The rest of a shutdown can take
# 5 s, and Docker allows 10 s for all of it.
FINISH_SECONDS = 3.0
_CLOSE_SECONDS = 1.0
# Each route that is being delivered holds one message in memory. Any others wait their turn.
_MAX_BUSY_ROUTES = 500
# A new sink's buffer starts with this in place of a cursor. It stays the resume point until the
# first batch, which begins with the Gap that announces the start, has been acknowledged.
_BEFORE_FIRST_GAP = "before the first Gap"


def buffer_for(config: SinkConfig, receiver: Receiver, start: Checkpoint) -> Buffer:
    cursor = _BEFORE_FIRST_GAP if start.unannounced_start else start.cursor
    if config.problems:
        # With no cursor, it is a new sink that was told to start at the earliest.
        since = start.unannounced_start or (times.now() if start.cursor else 0)
        return IncidentBuffer(cursor, config.problems, receiver, start.announced, since)
    if config.group or receiver.takes_digests:
        return _group_buffer(config, receiver, cursor, CAPACITY_BYTES)
    return OrderedBuffer(cursor, start.acknowledged, config.repeat_seconds)


def _group_buffer(config: SinkConfig, receiver: Receiver, cursor: str, capacity: int) -> Buffer:
    route_of = receiver.route_of if receiver.has_channels else None
    return GroupBuffer(cursor, config.group, config.repeat_seconds, capacity, route_of)


class SinkSender:
    """One task reads the feed into the buffer while another delivers what is due from it."""

    def __init__(
        self,
        config: SinkConfig,
        receiver: Receiver,
        feed: Feed,
        leadership: Leadership,
        health: SinkHealth,
        start: Checkpoint,
        first_gaps: list[Gap],
    ) -> None:
        self.stale = False
        """Whether this replica has stopped hearing of the events that the sink selects."""
        self._config = config
        self._receiver = receiver
        self._feed = feed
        self._leadership = leadership
        self._start = start
        self._first_gaps = first_gaps
        self._health = health
        self._live = False
        self._stopping = False
        # While a backlog waits in the journal: when the last version that was read was received.
        self._backlog_since = 0.0
        self._buffer = buffer_for(config, receiver, start)
        self._deliverer = Deliverer(receiver, health, self._acknowledge, self._may_send)
        self._buffer_changed = asyncio.Event()
        """Set when something may have become due, or a busy route has become free."""
        self._items_delivered = asyncio.Event()
        self._completeness = Completeness(
            feed, lambda cursor: config.watch_request(receiver, cursor, earliest=not cursor)
        )
        receiver.context.state.clear()
        receiver.context.state.update(start.receiver_state)

    def checkpoint(self) -> Checkpoint:
        cursor, acknowledged = self._buffer.resume_point()
        is_announced = cursor != _BEFORE_FIRST_GAP
        return Checkpoint(
            cursor=cursor if is_announced else self._start.cursor,
            acknowledged=acknowledged,
            receiver_state=dict(self._receiver.context.state),
            unannounced_start=0 if is_announced else self._start.unannounced_start,
            announced=self._buffer.saved() if isinstance(self._buffer, IncidentBuffer) else b"",
        )

    def lag(self) -> float:
        """For how many seconds the oldest version has waited, in the buffer or in the journal."""
        now = time.time()
        return max(self._buffer.lag(time.monotonic(), now), now - (self._backlog_since or now))

    def held_versions(self) -> int:
        return self._buffer.held_versions()

    async def run(self) -> None:
        """Runs until it is cancelled."""
        try:
            await self._read_and_deliver()
        except* StorageFailed as failure:
            self._group_in_memory(failure.exceptions[0])
        # Reached only if the groups' temporary file failed. Start again with the buffer in memory.
        await self._close_receiver()
        await self._read_and_deliver()

    async def finish(self) -> None:
        """Starts no more requests, and gives those in flight a few seconds to be answered."""
        self._stopping = True
        with suppress(TimeoutError):
            async with asyncio.timeout(FINISH_SECONDS):
                await self._deliverer.idle.wait()

    async def close(self) -> None:
        self._buffer.close()
        self._health.errors.pop("grouping", None)
        await self._close_receiver()

    async def _close_receiver(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_CLOSE_SECONDS):
                await guarded(self._receiver.close())

    def _may_send(self) -> bool:
        return not self._stopping and self._leadership.seconds_left() > 0

    def _acknowledge(self, item: Item) -> int:
        return self._buffer.acknowledge(item)

    def _group_in_memory(self, cause: Exception) -> None:
        """Starts again from the resume point, with a buffer that needs no temporary file."""
        reason = (
            f"cannot keep groups in a temporary file ({cause}), so beyond a few hundred they go "
            "out early. Make space in $TMPDIR or /tmp, and restart the server"
        )
        self._health.failed("grouping", reason, needs_operator=True)
        self._buffer.close()
        cursor = self._buffer.resume_point().cursor
        self._buffer = _group_buffer(self._config, self._receiver, cursor, IN_MEMORY_BYTES)

    async def _read_and_deliver(self) -> NoReturn:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._read(), name=f"sink {self._config.name}: read")
            if self._receiver.needs_complete_at and (seconds := self._receiver.tick_seconds):
                name = f"sink {self._config.name}: prove completeness"
                tasks.create_task(self._completeness.run(seconds), name=name)
            if isinstance(buffer := self._buffer, IncidentBuffer):
                work = follow_problems(
                    self._feed, self._config, buffer, self._health, self._buffer_changed.set
                )
                tasks.create_task(work, name=f"sink {self._config.name}: follow problems")
            await self._deliverer.open()
            await self._save_opening_state()
            if self._receiver.has_channels:
                await self._deliver_each_route(tasks)
            await self._deliver_due()

    async def _read(self) -> None:
        start, pauses = self.checkpoint(), retry_pauses()
        cursor, first_gaps = start.cursor, self._first_gaps if start.unannounced_start else []
        while True:
            request = self._config.watch_request(self._receiver, cursor, earliest=not cursor)
            try:
                async with aclosing(self._feed.follow(request)) as batches:
                    async for batch in batches:
                        self._add(batch, [*first_gaps, *batch.gaps])
                        cursor, first_gaps, pauses = batch.cursor, [], retry_pauses()
                        # Otherwise it would stay in memory while the next one is read.
                        del batch
                        while self._buffer.must_pause_reading():
                            self._items_delivered.clear()
                            await self._items_delivered.wait()
            except StatusError as error:
                is_permanent = isinstance(error, InvalidArgument)
                advice = ". Rename the sink to start afresh" if is_permanent else ""
                self._health.failed("reading", f"cannot read events: {error}{advice}")
                self.stale = True
            await asyncio.sleep(next(pauses))

    def _add(self, batch: Batch, gaps: list[Gap]) -> None:
        self._health.succeeded("reading")
        # A sink of problems reads the feed of events only for its Gaps.
        events = () if self._config.problems else batch.events
        self._buffer.add(gaps, events, batch.cursor, time.monotonic(), len(batch.frames))
        self._live, self.stale = batch.live, batch.stale
        if batch.live:
            self._backlog_since = 0
        elif events:
            self._backlog_since = received_at(events[-1])
        else:
            # The filters are skipping through a backlog, and what they select may lie beyond it.
            self._backlog_since = self._backlog_since or time.time()
        self._buffer_changed.set()

    async def _deliver_due(self) -> NoReturn:
        buffer, deliverer, receiver = self._buffer, self._deliverer, self._receiver
        tick_seconds = receiver.tick_seconds or math.inf
        tick_at = time.monotonic() + tick_seconds
        while True:
            if time.monotonic() >= tick_at:
                await self._tick()
                tick_at = time.monotonic() + tick_seconds
            if buffer.due_at() > time.monotonic():
                await self._wait_for_change(until=min(buffer.due_at(), tick_at))
                continue
            # Items are taken after this wait, so that a message has its group's latest count.
            await deliverer.wait_until_allowed()
            if items := buffer.take(receiver.limits, time.monotonic(), deliverer.burst()):
                await deliverer.deliver(items)
            # Otherwise they would stay in memory for as long as nothing else is due.
            del items
            self._items_delivered.set()
            # A receiver may answer without waiting for anything, and others need the event loop.
            await asyncio.sleep(0)

    async def _deliver_each_route(self, tasks: asyncio.TaskGroup) -> NoReturn:
        """Gives each route that is due a task, so that a busy or failing one holds up no other."""
        buffer, deliverer, busy = self._buffer, self._deliverer, set[Route]()

        async def deliver_next(route: Route) -> None:
            await deliverer.wait_until_allowed(route.channel)
            burst = deliverer.burst(route.channel)
            if items := buffer.take(self._receiver.limits, time.monotonic(), burst, route):
                await deliverer.deliver(items)
            busy.remove(route)
            self._items_delivered.set()
            self._buffer_changed.set()

        while True:
            now, wake_at = time.monotonic(), math.inf
            idle = [each for each in buffer.due_by_route().items() if each[0] not in busy]
            for route, due_at in sorted(idle, key=lambda each: each[1]):
                if due_at > now:
                    wake_at = due_at
                    break
                if len(busy) < _MAX_BUSY_ROUTES:
                    busy.add(route)
                    tasks.create_task(deliver_next(route), name=f"sink {self._config.name}: post")
            await self._wait_for_change(until=wake_at)

    async def _save_opening_state(self) -> None:
        """Returns once any state that the receiver chose as it opened would survive a crash.

        The next sender would otherwise choose anew, such as another Kafka partition. With no such
        state, a failed save costs only repeats, so it does not hold up delivery.
        """
        has_new_state = self._receiver.context.state != self._start.receiver_state
        for pause in retry_pauses():
            is_saved = await self._leadership.save(self.checkpoint(), stale=self.stale)
            if is_saved or not has_new_state:
                return
            await asyncio.sleep(pause)

    async def _tick(self) -> None:
        live = self._live and self._buffer.due_at() == math.inf
        cursor, complete_at = self._buffer.resume_point().cursor, 0
        if cursor == _BEFORE_FIRST_GAP:
            cursor = ""
        elif self._receiver.needs_complete_at:
            complete_at = await self._completeness.advance(cursor)
        await self._deliverer.tick(SinkProgress(cursor, live, self.stale, complete_at))

    async def _wait_for_change(self, until: float) -> None:
        self._buffer_changed.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(None if until == math.inf else until - time.monotonic()):
                await self._buffer_changed.wait()
