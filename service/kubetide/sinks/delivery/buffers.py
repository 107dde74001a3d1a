"""The buffer of what a sink has read from the feed and not yet delivered.

Time is passed in, as seconds on a monotonic clock unless it is called `wall_clock`.
"""

import hashlib
import math
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from kubetide.api.kubetide.v1 import Gap, GapKind
from kubetide.sinks.receiver import DEFAULT_ROUTE, EventVersion, Item, Limits, Route, id_of

_FINGERPRINT_BYTES = 8
# More than a batch of the feed holds, and a small part of what a Lease's annotations may hold.
_MAX_FINGERPRINTS = 4096
# About 1 MiB. An event that has been forgotten is sent once more.
_MAX_THROTTLED_EVENTS = 8000

MAX_WAITING_GAPS = 1000
SECONDS_AFTER_DIGEST = 30
"""For how long a digest holds its route's messages, so that the rest of a burst makes one more."""


def received_at(event: Any) -> float:
    """When the server received the version, in seconds by the wall clock."""
    received = event.provenance.received
    return float(received.seconds + received.nanos / 1e9)


def merge_gaps(gaps: list[Gap]) -> Gap:
    """One Gap that covers them all, for a receiver whose rate limit would not let each out."""
    kinds = {gap.kind for gap in gaps}
    message = f"There are {len(gaps)} gaps in this period, in which events may be missing."
    if GapKind.RESET in kinds:
        kind = GapKind.RESET
        message += " The history has also restarted, so events may come again."
    else:
        kind = gaps[0].kind if len(kinds) == 1 else GapKind.UPSTREAM
    starts = [gap.since for gap in gaps if gap.since]
    ends = [gap.until for gap in gaps if gap.until]
    return Gap(
        kind=kind,
        since=min(starts) if len(starts) == len(gaps) else None,
        until=max(ends) if len(ends) == len(gaps) else None,
        message=message,
        namespace=gaps[0].namespace if len({gap.namespace for gap in gaps}) == 1 else "",
        cluster=gaps[0].cluster if len({gap.cluster for gap in gaps}) == 1 else "",
    )


class ResumePoint(NamedTuple):
    """The buffer's part of a sink's checkpoint."""

    cursor: str
    """Everything before it has been acknowledged."""
    acknowledged: bytes = b""
    """The fingerprints of the items after the cursor that have been acknowledged too."""


class Buffer(Protocol):
    """Items are added, then taken for delivery, and at last acknowledged."""

    def add(
        self,
        gaps: Sequence[Gap],
        events: Sequence[Any],
        cursor: str,
        now: float,
        size: float = math.inf,
    ) -> None:
        """Adds one batch of the feed, which ends at `cursor` and has at most `size` bytes."""

    def must_pause_reading(self) -> bool:
        """Whether reading must pause until something has been delivered."""

    def due_at(self) -> float:
        """When `take` will have something to return. Infinite if nothing is waiting."""

    def due_by_route(self) -> Mapping[Route, float]:
        """The same for each route. One that has nothing waiting may be left out."""

    def take(
        self, limits: Limits, now: float, burst: int | None, route: Route | None = None
    ) -> list[Item]:
        """Returns items of one route, by default the one that is due first, within `limits`.

        They must all be acknowledged before the next call for that route.

        If what is due would take more than `burst` requests, it is folded into a Digest. A large
        one takes several calls, and all but the last return nothing.
        """

    def acknowledge(self, item: Item) -> int:
        """Lets the checkpoint pass the item. Returns how many versions it stood for."""

    def resume_point(self) -> ResumePoint: ...

    def lag(self, now: float, wall_clock: float) -> float:
        """For how many seconds the oldest item that is due has been waiting."""

    def held_versions(self) -> int:
        """How many versions, or in a sink of problems how many problems, wait for a message."""

    def close(self) -> None:
        """Frees what it holds. Only `resume_point`, `lag` and `held_versions` work afterwards."""


class RepeatThrottle:
    """A sink's `repeats` option: lets one version of each event through in each interval."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._allowed_at: dict[int, float] = {}

    def allows(self, event: Any) -> bool:
        key, received = hash(event.uid), received_at(event)
        last = self._allowed_at.pop(key, None)
        is_allowed = last is None or received - last >= self._seconds
        # It goes back in at the end, so an event that keeps coming is never the one forgotten.
        self._allowed_at[key] = received if is_allowed or last is None else last
        if len(self._allowed_at) > _MAX_THROTTLED_EVENTS:
            del self._allowed_at[next(iter(self._allowed_at))]
        return is_allowed


def _fingerprint(item: Item) -> bytes:
    return hashlib.blake2b(id_of(item).encode(), digest_size=_FINGERPRINT_BYTES).digest()


class OrderedBuffer:
    """Holds one batch of the feed, in order. The rest of a backlog stays in the journal.

    The feed has a cursor only for the end of a batch, and a slow receiver can take minutes over
    one. So the checkpoint also lists what has been acknowledged within the batch, and those items
    are left out after a restart.
    """

    def __init__(self, cursor: str, acknowledged: bytes = b"", repeat_seconds: float = 0) -> None:
        self._cursor = self._end_of_batch = cursor
        self._throttle = RepeatThrottle(repeat_seconds) if repeat_seconds else None
        self._batch_bytes = math.inf
        self._waiting: deque[Item] = deque()
        self._in_flight: dict[int, Item] = {}
        self._acknowledged: list[Item] = []
        # What was acknowledged before the restart, and has not been read again yet. It may be
        # spread over several batches, since they need not end where they did before.
        self._to_skip = {
            acknowledged[start : start + _FINGERPRINT_BYTES]
            for start in range(0, len(acknowledged), _FINGERPRINT_BYTES)
        }

    def add(
        self,
        gaps: Sequence[Gap],
        events: Sequence[Any],
        cursor: str,
        now: float,
        size: float = math.inf,
    ) -> None:
        if self._throttle:
            events = [event for event in events if self._throttle.allows(event)]
        items: list[Item] = [*gaps, *map(EventVersion, events)]
        if self._to_skip:
            items = self._skip_acknowledged(items)
            if events and not self._acknowledged:
                # None matched, as when the sink's filters have changed, so stop looking for the
                # rest. At worst they are sent again.
                self._to_skip.clear()
        self._waiting += items
        self._end_of_batch, self._batch_bytes = cursor, size
        self._advance_if_empty()

    def must_pause_reading(self) -> bool:
        return bool(self._waiting or self._in_flight)

    def due_at(self) -> float:
        return -math.inf if self._waiting else math.inf

    def due_by_route(self) -> Mapping[Route, float]:
        return {DEFAULT_ROUTE: self.due_at()}

    def take(
        self, limits: Limits, now: float, burst: int | None, route: Route | None = None
    ) -> list[Item]:
        # Measuring an event means serialising it, so a batch that fits as a whole is not measured.
        must_measure = self._batch_bytes > limits.size
        size = 0
        while self._waiting and len(self._in_flight) < limits.items:
            item = self._waiting[0]
            if must_measure and isinstance(item, EventVersion):
                size += item.event.ByteSize()
            if size > limits.size and self._in_flight:
                break
            self._in_flight[id(item)] = self._waiting.popleft()
        return list(self._in_flight.values())

    def acknowledge(self, item: Item) -> int:
        self._acknowledged.append(self._in_flight.pop(id(item)))
        self._advance_if_empty()
        return 1 if isinstance(item, EventVersion) else 0

    def resume_point(self) -> ResumePoint:
        fingerprints = [*sorted(self._to_skip), *map(_fingerprint, self._acknowledged)]
        return ResumePoint(self._cursor, b"".join(fingerprints[-_MAX_FINGERPRINTS:]))

    def lag(self, now: float, wall_clock: float) -> float:
        for item in (*self._in_flight.values(), *self._waiting):
            if isinstance(item, EventVersion):
                return max(0, wall_clock - (received_at(item.event) or wall_clock))
        return 0

    def held_versions(self) -> int:
        return 0

    def close(self) -> None:
        """It holds nothing but memory."""

    def _skip_acknowledged(self, items: list[Item]) -> list[Item]:
        """Returns the items that were not acknowledged before the restart."""
        unsent = []
        for item in items:
            if (fingerprint := _fingerprint(item)) in self._to_skip:
                self._to_skip.remove(fingerprint)
                self._acknowledged.append(item)
            else:
                unsent.append(item)
        return unsent

    def _advance_if_empty(self) -> None:
        if not (self._waiting or self._in_flight):
            self._cursor, self._acknowledged = self._end_of_batch, []
