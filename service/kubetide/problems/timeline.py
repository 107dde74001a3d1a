"""What the engine keeps of one workload: its signs, summed up as series, and its marks and changes.

Nothing here is a verdict. Problems are worked out from a timeline whenever they are wanted, so
a better cause or a late event needs nothing to be undone.
"""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from kubetide.model.record import Tenant, Workload
from kubetide.problems.causes import Cause
from kubetide.problems.problem import Change
from kubetide.problems.signals import DAY, GRACE, MINUTE, NODE_MARKS, Behaviour, Mark, Transience

Key = tuple[str, str, str, str]
"""Names a timeline: a cluster, a namespace, and a workload's kind and name."""

MAX_NODES = 5
# Beyond this, a series forgets its oldest objects, and counts them again if they return.
MAX_OBJECTS = 2000
# A pod's last events can come a little after the rollout that replaced it.
_TRAILING = MINUTE
_SPARE_MARKS = 8

# What each part takes in memory beyond its text, in bytes. A test compares these with the truth.
TIMELINE_BYTES = 580
SERIES_BYTES = 610
FAILURE_BYTES = 210
MARK_BYTES = 160
CHANGE_BYTES = 180


class Recovery(NamedTuple):
    time: int
    mark: Mark

    def order(self) -> tuple[int, int, Mark]:
        """Times are in whole seconds. Within one, this is the order in which a rollout goes."""
        return self.time, _ORDER_IN_A_TIE.get(self.mark, 0), self.mark


_ORDER_IN_A_TIE = {Mark.RETIRED: -1, Mark.ROLLED_OUT: 1}


class Failure(msgspec.Struct, gc=False):
    """One object's part in a series."""

    first: int
    last: int
    transience: Transience
    recovery: Recovery | None = None

    @property
    def is_transient(self) -> bool:
        if self.transience is Transience.NEVER:
            return False
        return self.transience is Transience.ALWAYS or self.last - self.first < GRACE

    def note(self, mark: Mark, time: int) -> bool:
        """Takes a mark as the recovery if it is the first since the failure, and says if it was."""
        # In the same second, one container can start while another fails, and one pod can be
        # created while the next is refused.
        is_after = time > self.last or (time == self.last and mark not in _AMBIGUOUS_IN_A_TIE)
        if not is_after or (self.recovery and self.recovery.time <= time):
            return False
        self.recovery = Recovery(time, mark)
        return True


_AMBIGUOUS_IN_A_TIE = (Mark.STARTED, Mark.CREATED, Mark.SCALED_DOWN)


class Series(msgspec.Struct, gc=False):
    """Signs of one cause, subject, reason and rollout, with no long pause between them."""

    cause: Cause
    subject: str
    reason: str
    rollout: str
    """The ReplicaSet's name, or "@" and the time of the change before. Empty if none applies."""
    behaviour: Behaviour
    first: int
    last: int
    detail: str
    """As `signals.detail` gives it. Empty if the signs differ."""
    failures: dict[str, Failure]
    rank: int = 0
    """When its first Event was created, for `identity.oldest` to compare."""
    id: str = ""
    occurrences: int = 0
    forgotten: int = 0
    """How many objects it has dropped from `failures`."""
    nodes: tuple[str, ...] = ()
    pod: str = ""
    evidence: bytes = b""
    """The frame of the latest sign."""
    is_selected: bool = False
    reported_checksum: int | None = None
    """Of the story with this id, if `Engine.changes` last returned it as ongoing."""
    reported_ending: str = ""
    """Its `ending`, if that last returned it as ended."""
    size: int = 0

    def add_failure(self, name: str, failure: Failure) -> None:
        self.failures[name] = failure
        self.size += FAILURE_BYTES + len(name)
        if len(self.failures) > MAX_OBJECTS:
            del self.failures[oldest := next(iter(self.failures))]
            self.size -= FAILURE_BYTES + len(oldest)
            self.forgotten += 1

    def mark_keys(self) -> Iterator[tuple[Mark, str]]:
        """The keys of `Timeline.marks` that can end it."""
        for mark in self.behaviour.ended_by_workload:
            if mark not in NODE_MARKS:
                yield mark, self.rollout if mark is Mark.RETIRED else ""
            elif self.cause is Cause.NODE_NOT_READY or mark in (Mark.NODE_REMOVED, self.detail):
                yield mark, self.subject


class Timeline(msgspec.Struct, gc=False):
    tenant: Tenant
    workload: Workload
    series: list[Series]
    """The one that was added to last is last."""
    changes: tuple[Change, ...] = ()
    marks: dict[tuple[Mark, str], list[int]] | None = None
    """The sorted times of the marks of the workload, its ReplicaSets and its nodes."""
    size: int = 0
    created_at: int = 0
    """When the workload last created a pod."""
    due: int = 0
    """When the passing of time will next end a problem, or let something be forgotten."""

    def can_use(self, key: tuple[Mark, str]) -> bool:
        mark, name = key
        # Every rollout retires a ReplicaSet, which is seldom one that has failed.
        if mark is Mark.RETIRED and name not in [series.rollout for series in self.series]:
            return False
        return any(key in series.mark_keys() for series in reversed(self.series))

    def add_mark(self, key: tuple[Mark, str], time: int, *, is_full: bool = False) -> int:
        """Returns how many more marks it now holds, which is negative if it has dropped some.

        Those that end a series are kept. So are the last few, for signs that arrive late, or just
        the last if memory `is_full`.
        """
        if self.marks is None:
            self.marks = {}
        known = self.marks.setdefault(key, [])
        if time in known[-2:]:
            return 0
        # A CronJob may succeed every minute, and only the first time after a sign matters.
        if key[0] is Mark.SUCCEEDED and known and time > known[-1] > self.last_sign():
            return 0
        before = len(known)
        insort(known, time)
        if is_full or len(known) % (2 * _SPARE_MARKS) == 0:
            spare = 1 if is_full else _SPARE_MARKS
            users = (series for series in self.series if key in series.mark_keys())
            endings = {each.time for series in users for each in self.recoveries(series)}
            known[:-spare] = sorted(endings.intersection(known[:-spare]))
        return len(known) - before

    def last_sign(self) -> int:
        return max((series.last for series in self.series), default=0)

    def change_before(self, time: int) -> Change | None:
        index = bisect_right(self.changes, time, key=lambda change: change.time)
        return self.changes[index - 1] if index else None

    def change_after(self, time: int) -> Change | None:
        return next((change for change in self.changes if change.time > time), None)

    def recovery(self, series: Series) -> Recovery | None:
        """The first mark that ends the series for all its objects."""
        if not self.marks:
            return None
        return min(self.recoveries(series), key=Recovery.order, default=None)

    def recoveries(self, series: Series) -> list[Recovery]:
        """The first of each kind of mark that would end the series for all its objects."""
        if not self.marks:
            return []
        found = []
        for key in series.mark_keys():
            if not (known := self.marks.get(key)):
                continue
            mark, earliest = key[0], series.last
            if mark is Mark.RETIRED:
                earliest = max(series.last - _TRAILING, series.first)
            elif mark is Mark.ROLLED_OUT and series.behaviour.is_death:
                # The rollout that brought a crash loop completes too, between two crashes.
                if not (fix := self.change_after(series.first)):
                    continue
                earliest = max(series.last - _TRAILING, fix.time)
            index = bisect_left(known, earliest)
            if index < len(known) and known[index] - series.last <= DAY + series.behaviour.pause:
                found.append(Recovery(known[index], mark))
        return found

    def is_over_before(self, series: Series, time: int) -> bool:
        """Whether the workload or node recovered in between, so a sign at `time` begins anew."""
        if time <= series.last or not (recovery := self.recovery(series)):
            return False
        return recovery.time + _TRAILING * (recovery.mark is Mark.RETIRED) < time

    def forget_before(self, now: int) -> None:
        """Keeps only the marks and changes that its series, or those yet to come, can use."""
        earliest = min((series.first for series in self.series), default=now)
        kept = {
            key: later
            for key, known in (self.marks or {}).items()
            if self.series and (later := [time for time in known if time >= earliest])
        }
        self.marks = kept or None
        # A sign can arrive some minutes after the time that it tells of.
        last = self.change_before(earliest - GRACE)
        if last and (self.series or now - last.time <= DAY):
            self.changes = self.changes[self.changes.index(last) :]
        elif last:
            self.changes = self.changes[self.changes.index(last) + 1 :]

    def measure(self) -> int:
        marks = sum(map(len, self.marks.values())) if self.marks else 0
        return (
            TIMELINE_BYTES
            + len(self.workload.kind + self.workload.name + self.workload.api_group)
            + sum(series.size for series in self.series)
            + sum(CHANGE_BYTES + len(change.packed) for change in self.changes)
            + marks * MARK_BYTES
        )


class BlindSpots:
    """The periods in which events may have been missed, so that silence says nothing."""

    MAX_GAPS = 1000

    def __init__(self) -> None:
        self.gaps: dict[Tenant, list[tuple[int, int]]] = {}
        self.stale: dict[Tenant, int] = {}

    def add_gap(self, tenant: Tenant, since: int, until: int) -> None:
        if tenant not in self.gaps and len(self.gaps) >= self.MAX_GAPS:
            del self.gaps[next(iter(self.gaps))]
        periods = self.gaps.setdefault(tenant, [])
        if (since, until) not in periods:
            insort(periods, (since, until))
            del periods[: -max(self.MAX_GAPS // len(self.gaps), 10)]

    def silent_until(self, tenant: Tenant, last: int, pause: int) -> int | None:
        """When `pause` will have passed in plain view since `last`. None if the source is stale."""
        deadline = last + pause
        if not self.gaps and not self.stale:
            return deadline
        cluster, namespace = tenant
        # An empty cluster or namespace stands for all of them.
        scopes = {tenant, Tenant(cluster, ""), Tenant("", namespace), Tenant()}
        for since, until in sorted(gap for scope in scopes for gap in self.gaps.get(scope, ())):
            if since < deadline and until > last:
                deadline += until - max(since, last)
                last = until
        is_stale = any(self.stale[scope] < deadline for scope in scopes if scope in self.stale)
        return None if is_stale else deadline
