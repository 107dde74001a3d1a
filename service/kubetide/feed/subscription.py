"""One subscriber's place in the journal, and what it is to be sent next."""

from typing import NamedTuple

from kubetide.api.kubetide.v1 import Gap
from kubetide.core import cursor, times, wire
from kubetide.core.coverage import WHOLE_CLUSTER, Coverage, Era, Hole, Sightings
from kubetide.core.cursor import Cursor, Placement, Positions, position_of, source_key
from kubetide.core.errors import Unavailable
from kubetide.core.record import Record
from kubetide.feed import gaps
from kubetide.feed.scope import Scope
from kubetide.feed.tail import Chunk, Tail
from kubetide.feed.wakeups import Alarm
from kubetide.journal.replay import BATCH_BYTES, Replay


class Step(NamedTuple):
    frames: bytes
    gaps: list[Gap]
    cursor: str
    live: bool


class Subscription:
    def __init__(self, scope: Scope, tail: Tail, omit_object: bool) -> None:
        self._scope = scope
        self._journal = scope.journal
        self._tail = tail
        self._omit_object = omit_object
        self._opened_at = self._reached_at = times.now()
        self._untold: list[Gap] = []
        self._asleep = False
        self._enter(self._journal.coverage.current, from_start=False)

    def _enter(self, era: Era, *, from_start: bool) -> None:
        self._era = era.number
        self._from_start = from_start
        self._positions: Positions = {}
        self._told_floors: dict[str, int] = {}
        self._told_holes: set[tuple[str, Hole]] = set()
        self._holes_ahead: list[tuple[str, Hole]] = []
        self._holes_seen: tuple[Hole, ...] | None = None
        # What a cursor's issuer had seen, while that is more than this replica has.
        self._unconfirmed: Sightings | None = None

    def start_now(self) -> None:
        self._skip_to(self._journal.coverage)

    def start_at_earliest(self) -> None:
        era = self._journal.coverage.eras[0]
        self._enter(era, from_start=True)
        self._told_floors = {name: era.source(name).floor for name in self._scope.sources}
        self._reached_at = 0

    def start_after(self, given: Cursor) -> None:
        self._scope.require_same_origin(given, "cursor")
        era, placement = cursor.place(given.seen, self._journal.coverage)
        self._reached_at = given.reached_at
        if placement is Placement.AFTER:
            self._scope.upstream.probe_wanted.set()
            raise Unavailable("this replica has not yet seen the cluster's history restart")
        if placement is Placement.BEFORE:
            self._reset(era, given.last_at, era.seen.first_at)
            return
        self._enter(era, from_start=False)
        self._positions = dict(given.positions)
        if WHOLE_CLUSTER in self._scope.sources and (named := self._scope.selector.confined_to):
            self._move(WHOLE_CLUSTER, min(position_of(given.positions, name) for name in named))
        if given.last_head > era.seen.last_head:
            self._unconfirmed = given.seen
            self._scope.upstream.probe_wanted.set()

    def _cursor(self) -> str:
        era, scope = self._journal.coverage.era(self._era), self._scope
        reached_at = era.known_until(scope.sources, self._reached_at)
        seen = self._unconfirmed or era.seen
        return cursor.to_text(cursor.make_cursor(scope.origin, self._positions, reached_at, seen))

    def is_live(self) -> bool:
        coverage = self._journal.coverage
        era = coverage.current
        return era.number == self._era and self._has_read_all_of(era, coverage)

    def lag(self) -> int:
        """How long ago the last version passed was received, or 0 with nothing waiting."""
        if self._asleep or self.is_live():
            return 0
        return max(0, times.now() - (self._reached_at or self._opened_at))

    async def sleep(self, alarm: Alarm, deadline: float) -> Step | None:
        """Only when live. Also takes the next step, if that is the usual one."""
        self._asleep = True
        uneventful, chunk = await alarm.wait(deadline)
        self._asleep = False
        if chunk and (step := self._step_over(chunk)):
            return step
        self._skip_to(uneventful)
        return None

    def _step_over(self, chunk: Chunk) -> Step | None:
        """What `step` gives, at a fraction of the cost, to a reader of only the chunk's source."""
        key = source_key(chunk.source)
        if (
            self._scope.sources != [chunk.source]
            or self._positions.keys() != {key}
            or self._positions[key] > chunk.after
            or self._unconfirmed
            or self._holes_ahead
        ):
            return None
        frames = b"".join([self._frame_of(record) for record in chunk.select(self._scope.selector)])
        if len(frames) > BATCH_BYTES:
            return None
        self._positions[key], self._reached_at = chunk.upto, chunk.received
        chunk.cursor = chunk.cursor or self._cursor()
        return Step(frames, [], chunk.cursor, self.is_live())

    def _frame_of(self, record: Record) -> bytes:
        if self._omit_object:
            return wire.without_object(record.frame, record.object_size)
        return record.frame

    def _skip_to(self, coverage: Coverage) -> None:
        era = coverage.era(self._era)
        for name in self._scope.sources:
            self._move(name, era.source(name).position)
        self._reached_at = times.now()

    async def step(self) -> Step:
        """Moves on by at most one batch. Never waits for new events."""
        coverage = self._journal.coverage
        era = self._settle_era(coverage)
        after = {name: position_of(self._positions, name) for name in self._scope.sources}
        upto = {name: self._end_of(era, name, coverage) for name in after}
        self._stop_at_holes(coverage, after, upto)
        behind = {name: after[name] for name in after if after[name] < upto[name]}
        frames = b""
        if behind:
            self._tell_floors(era, behind)
            from_memory = self._read_tail(era, behind, upto) if era is coverage.current else None
            frames = await self._read_disk(behind, upto) if from_memory is None else from_memory
        told, self._untold = self._untold, []
        return Step(frames, told and gaps.condensed(told), self._cursor(), self.is_live())

    def _reset(self, era: Era, since: int, until: int) -> None:
        self._untold.append(gaps.reset(since, until))
        self._enter(era, from_start=True)

    def _settle_era(self, coverage: Coverage) -> Era:
        era, probe = coverage.era(self._era), self._scope.upstream.probe
        if era.number != self._era:
            self._reset(era, self._reached_at, era.seen.first_at)
        elif era is not coverage.current:
            if self._has_read_all_of(era, coverage):
                since = era.known_until(self._scope.sources, era.seen.last_at)
                era = coverage.era(era.number + 1)
                self._reset(era, since, era.seen.first_at)
        elif self._unconfirmed and probe.asked_at >= self._opened_at:
            # The cursor was issued before this probe, so a lower head means a rewind.
            if probe.head < self._unconfirmed.last_head:
                self._reset(era, self._unconfirmed.last_at, probe.asked_at)
            self._unconfirmed = None
        return era

    def _end_of(self, era: Era, name: str, coverage: Coverage) -> int:
        return era.source(name).position if era is coverage.current else era.seen.last_head

    def _has_read_all_of(self, era: Era, coverage: Coverage) -> bool:
        return all(
            position_of(self._positions, name) >= self._end_of(era, name, coverage)
            for name in self._scope.sources
        )

    def _stop_at_holes(
        self, coverage: Coverage, after: dict[str, int], upto: dict[str, int]
    ) -> None:
        """Tells of the holes that have been reached, and lowers `upto` to those that haven't."""
        if coverage.holes is not self._holes_seen:
            self._holes_seen = coverage.holes
            known = [
                (name, hole)
                for name in after
                for hole in gaps.holes_of(coverage, name, self._scope.selector)
                if hole.era == self._era and not (self._from_start and hole.cause == "first list")
            ]
            self._told_holes.intersection_update(known)
            self._holes_ahead = [each for each in known if each not in self._told_holes]
        still_ahead = []
        for name, hole in self._holes_ahead:
            if position_of(self._positions, name or hole.source) >= hole.upto:
                continue
            if hole.after <= after[name]:
                self._untold.append(gaps.of_hole(hole, name, self._reached_at))
                self._told_holes.add((name, hole))
            else:
                upto[name] = min(upto[name], hole.after)
                still_ahead.append((name, hole))
        self._holes_ahead = still_ahead

    def _tell_floors(self, era: Era, after: dict[str, int]) -> None:
        for name, position in after.items():
            source = era.source(name)
            if source.floor > max(position, self._told_floors.get(name, 0)):
                self._told_floors[name] = source.floor
                self._untold.append(gaps.pruned(name, self._reached_at, source.pruned_at))

    def _move(self, name: str, revision: int) -> None:
        if revision <= position_of(self._positions, name):
            return
        if name == WHOLE_CLUSTER:
            self._positions = {key: at for key, at in self._positions.items() if at > revision}
        self._positions[source_key(name)] = revision

    def _namespaces_ahead(self) -> Positions:
        """A cursor from namespace sources can be further along than the whole cluster's."""
        if WHOLE_CLUSTER not in self._scope.sources:
            return {}
        return {key: at for key, at in self._positions.items() if key}

    def _read_tail(self, era: Era, after: dict[str, int], upto: dict[str, int]) -> bytes | None:
        if self._namespaces_ahead():
            return None
        waiting = []
        for name, position in after.items():
            chunks = self._tail.since(name, position)
            # Memory may still hold what retention has removed from the disk.
            if not chunks or chunks[-1].upto != upto[name] or position < era.source(name).floor:
                return None
            waiting += chunks
        size = 0
        frames: list[bytes] = []
        for chunk in waiting:
            position = after[chunk.source]
            for record in chunk.select(self._scope.selector):
                if record.revision <= position:
                    continue
                frame = self._frame_of(record)
                size += len(frame)
                if size > BATCH_BYTES and frames:
                    self._move(chunk.source, record.revision - 1)
                    return b"".join(frames)
                frames.append(frame)
            self._move(chunk.source, chunk.upto)
            self._reached_at = chunk.received
        return b"".join(frames)

    async def _read_disk(self, after: dict[str, int], upto: dict[str, int]) -> bytes:
        upto = {name: upto[name] for name in after}
        ahead, selector = self._namespaces_ahead(), self._scope.selector
        read = await self._journal.replay(
            Replay(self._era, after, upto, ahead, selector, self._omit_object)
        )
        self._tell_floors(read.coverage.era(self._era), after)
        for name, end in upto.items():
            self._move(name, min(end, read.upto))
        self._reached_at = read.received or self._reached_at
        return read.frames
