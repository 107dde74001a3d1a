"""Turns versions of events into problems. It does no I/O, and is told the time.

One engine serves a replay, a dump and a live feed. Give it versions in the journal's order, in
batches of any size. It ignores those that it does not need, which `reading.NEEDED_REASONS`
tells from the rest. Give it all of those, whatever the user's filters say, or it
would miss the change before a problem and the recovery after it.

To answer for a window, or for a dump:

    engine = Engine()
    engine.add_gap(...)                        # each Gap of the period read
    for segment, rows in ...:                  # from `since - LOOK_BACK` up to `until`
        engine.add_segment(segment, rows, selected=rows_that_the_users_filters_select)
    problems = engine.problems(now=until, since=since)

To follow, from `LOOK_BACK` ago:

    engine = Engine(LIVE)
    engine.add(records)                        # each batch
    changed = engine.changes(now)              # after a batch, and every few seconds

`now` is the time up to which the engine has been given every event. While catching up, that is the
last version's `received`, and not the clock's time.
"""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import NamedTuple

import msgspec

from kubetide.model import recorded, times
from kubetide.model.record import Record, Tenant, Workload
from kubetide.model.segment import Columns
from kubetide.problems import reading, reporting, signals, states, stories
from kubetide.problems.intake import Intake, RecentMarks
from kubetide.problems.problem import Change, Problem, ranked
from kubetide.problems.signals import DAY, NODE_MARKS, OBJECT_MARKS, Mark
from kubetide.problems.signs import SignReader
from kubetide.problems.stories import Story
from kubetide.problems.timeline import MARK_BYTES, BlindSpots, Key, Series, Timeline
from kubetide.problems.usage import Usage

LOOK_BACK = DAY
"""How far before a window to start reading, so that a problem has its beginning and its id."""
NEW_LOOK_BACK = 7 * DAY
"""How much further back to start for `is_new`."""

_MIB = 1024 * 1024
# A mark can end only a recent series, and the list is in order of use.
_RECENT_SERIES = 64
_CREATED = Mark.CREATED


class Limits(NamedTuple):
    max_bytes: int
    """For all namespaces together. At the limit, the one that has the most gives way."""
    max_series: int
    """For one workload. It bounds the time that working out its problems takes."""

    @property
    def max_workload_bytes(self) -> int:
        """So that one workload leaves space for the others of its namespace."""
        return self.max_bytes // 8


LIVE = Limits(48 * _MIB, 128)
REPLAY = Limits(96 * _MIB, 2000)


class Engine:
    def __init__(self, limits: Limits = REPLAY) -> None:
        self.overflowed: dict[Tenant, int] = {}
        """The namespaces whose problems are incomplete for lack of space, and the time of the
        latest event that was left out. Report each as a Gap. The caller may clear it."""
        self._limits = limits
        self._timelines: dict[Key, Timeline] = {}
        self._usage = Usage()
        self._on_node: dict[tuple[str, str], set[Key]] = {}
        """For a cluster and a node, the workloads with problems that its recovery would end."""
        self._blind = BlindSpots()
        self._recent = RecentMarks()
        self._signs = SignReader()
        self._intake = Intake(self._recent, self._blind)
        self._touched: dict[Key, None] = {}
        """The workloads that `changes` has yet to look at, as an ordered set."""
        self._dropped: list[Problem] = []
        self._next_due = 0

    @property
    def size(self) -> int:
        """An estimate of the memory that it holds, in bytes, apart from 2 MiB of recent events."""
        return self._usage.size

    def add(self, records: Iterable[Record], selected: bool = True) -> None:
        """A Record that no journal has stored counts as its event's only version.

        `problems` returns only those with at least one sign that was added as `selected`.
        """
        is_mark, add_mark = reading.is_mark, self._add_mark
        for each in records:
            reason, message = each.reason, each.message
            if each.type == "Warning":
                self._add_sign(each, selected)
            elif reason not in reading.NEEDED_REASONS:
                continue
            elif is_mark(reason, message):
                kind, name, time = each.regarding_kind, each.regarding_name, each.end_time
                add_mark(
                    reason, message, kind, name, each.cluster, each.namespace, each.workload, time
                )
            else:
                self._add(each, selected)

    def add_segment(
        self,
        segment: Columns,
        rows: Iterable[int] | None = None,
        selected: Container[int] | None = None,
    ) -> None:
        """Like `add`, for rows of a block that has its frames. None stands for all rows."""
        for row, each in reading.needed_rows(segment, rows):
            if isinstance(each, Record):
                self._add(each, selected is None or row in selected)
            else:
                self._add_mark(*each)

    def add_gap(self, tenant: Tenant, since: int | None, until: int) -> None:
        """Silence in this period ends nothing. An empty cluster or namespace stands for all.

        A Gap with no beginning is ignored. What is known of that time came from a list, which
        shows when each event last occurred.
        """
        if since is not None and since < until:
            self._blind.add_gap(tenant, since, until)

    def set_stale(self, last_contacts: Mapping[Tenant, int]) -> None:
        """Names all the sources that are stale now, with the time when each was last heard.

        Nothing of theirs turns quiet after that time. Leave a source in until it has caught up.
        """
        if self._blind.stale.keys() - last_contacts.keys():
            self._touched.update(dict.fromkeys(self._timelines))
        self._blind.stale = dict(last_contacts)

    def problems(
        self, now: int, since: int = times.FIRST, *, with_is_new: bool = False
    ) -> list[Problem]:
        """The selected problems from `since` to `now`, in the order of `problem.ranked`.

        Those are the ones that are ongoing, or were seen or resolved in that time.
        """
        return ranked(chain.from_iterable(self.by_workload(now, since, with_is_new=with_is_new)))

    def by_workload(
        self,
        now: int,
        since: int,
        *,
        with_is_new: bool = False,
        among: Callable[[Tenant], bool] | None = None,
    ) -> Iterator[list[Problem]]:
        """Like `problems`, a workload at a time and unranked, for a caller that must pause."""
        for timeline in [*self._timelines.values()]:
            if among and not among(timeline.tenant):
                continue
            found = []
            every = stories.stories_of(timeline, self._blind)
            for story in every:
                if not story.is_selected:
                    continue
                quiet_at = states.quiet_at(timeline, story, self._blind)
                if not states.is_in_window(timeline, story, quiet_at, since, now):
                    continue
                problem = states.problem_of(timeline, story, quiet_at, now)
                if with_is_new and not stories.has_precedent(story, every, NEW_LOOK_BACK):
                    problem = msgspec.structs.replace(problem, is_new=True)
                found.append(problem)
            yield found

    def from_its_beginning(self, problem: Problem, read_from: int, now: int) -> Problem:
        """Gives the true id and beginning to a problem that was replayed only from `read_from`."""
        workload = problem.workload
        key = problem.cluster, problem.namespace, workload.kind, workload.name
        timeline = self._timelines.get(key)
        if not timeline or all(series.first >= read_from for series in timeline.series):
            return problem
        for story in stories.stories_of(timeline, self._blind):
            if story.began < read_from and stories.includes(story, problem):
                quiet_at = states.quiet_at(timeline, story, self._blind)
                whole = states.problem_of(timeline, story, quiet_at, now)
                if (whole.last_seen, whole.state) == (problem.last_seen, problem.state):
                    return msgspec.structs.replace(whole, is_new=problem.is_new)
                return msgspec.structs.replace(
                    problem, id=whole.id, began=whole.began, change=whole.change
                )
        return problem

    @property
    def has_changes(self) -> bool:
        """Whether `changes` has workloads left to look at."""
        return bool(self._touched)

    def changes(self, now: int, limit: int | None = None, keep_for: int = 0) -> list[Problem]:
        """The problems that have begun, changed or ended since the last call.

        Each that was returned as ongoing is returned when it ends, and again if a later event
        changes how it ended. One that began and ended between two calls is not returned. This also
        forgets what has been over for `keep_for`, so `problems` cannot answer for an earlier time.

        It looks at no more than `limit` workloads, and leaves the rest for the next call.
        """
        if now >= self._next_due:
            due = [(each.due, key) for key, each in self._timelines.items()]
            self._touched.update((key, None) for time, key in due if time <= now)
            self._next_due = min((time for time, _ in due if time > now), default=times.LAST)
        changed, self._dropped = self._dropped, []
        for key in [*islice(self._touched, limit)]:
            del self._touched[key]
            if timeline := self._timelines.get(key):
                every = stories.stories_of(timeline, self._blind)
                quiet_at = {each: states.quiet_at(timeline, each, self._blind) for each in every}
                changed += reporting.news(timeline, quiet_at, now)
                self._expire(key, timeline, quiet_at, now, keep_for)
                # Looking at every timeline takes milliseconds, so it is done once a second at most.
                self._next_due = max(min(self._next_due, timeline.due), now + times.SECOND)
        if not self._touched:
            # Deleting its keys one by one has not freed its table.
            self._touched.clear()
        return changed

    def _add(self, record: Record, is_selected: bool) -> None:
        if record.reason == recorded.TEMPLATE_CHANGED and record.type != "Warning":
            self._add_change(record)
        else:
            self._add_sign(record, is_selected)

    def _add_sign(self, record: Record, is_selected: bool) -> None:
        if not (sign := self._signs.read(record)):
            return
        key, timeline, may_grow = self._timeline_for(record)
        may_grow = may_grow and len(timeline.series) < self._limits.max_series
        series, growth = self._intake.add(timeline, record, sign, may_grow)
        if series is None:
            self._overflow(timeline.tenant, record.end_time)
            return
        series.is_selected |= is_selected
        if sign.failing_node:
            self._on_node.setdefault((record.cluster, sign.failing_node), set()).add(key)
        self._note_change(key, timeline, growth)

    def _add_mark(
        self,
        reason: str,
        message: str,
        kind: str,
        name: str,
        cluster: str,
        namespace: str,
        workload: Workload,
        time: int,
    ) -> None:
        """Over half of all events are marks, so this takes their fields and not a Record."""
        if not (marked := signals.mark_of(reason, message, kind, name, namespace, workload)):
            return
        mark, name = marked
        key = cluster, namespace, workload.kind, workload.name
        if mark in OBJECT_MARKS:
            self._recent.note((cluster, namespace, mark, name), time)
            if timeline := self._timelines.get(key):
                self._mark_object(key, timeline, mark, name, time)
        elif mark in NODE_MARKS:
            self._recent.note((cluster, mark, name), time)
            for each in [*self._on_node.get((cluster, name), ())]:
                self._mark_timeline(each, mark, name, time)
        else:
            self._recent.note((key, mark, name), time)
            self._mark_timeline(key, mark, name, time)

    def _mark_object(self, key: Key, timeline: Timeline, mark: Mark, name: str, time: int) -> None:
        if mark is _CREATED and time > timeline.created_at:
            timeline.created_at = time
            if any(series.behaviour.is_death for series in timeline.series):
                self._touched[key] = None
        for series in timeline.series[-_RECENT_SERIES:]:
            if (
                name in series.failures
                and mark in series.behaviour.ended_by
                and series.failures[name].note(mark, time)
            ):
                self._touched[key] = None

    def _mark_timeline(self, key: Key, mark: Mark, name: str, time: int) -> None:
        timeline = self._timelines.get(key)
        if not timeline or not timeline.can_use((mark, name)):
            return
        # A mark is never refused, since its problem would then not end.
        is_full = self.size >= self._limits.max_bytes
        added = timeline.add_mark((mark, name), time, is_full=is_full)
        self._note_change(key, timeline, added * MARK_BYTES)

    def _add_change(self, record: Record) -> None:
        key, timeline, may_grow = self._timeline_for(record)
        if not may_grow:
            self._overflow(timeline.tenant, record.end_time)
            return
        change = Change.of(record.end_time, reading.as_change(record))
        # The sort is stable, so of two changes in one second the later stays last.
        changes = sorted([*timeline.changes, change], key=lambda each: each.time)
        timeline.changes = tuple(changes[-self._limits.max_series :])
        self._note_change(key, timeline, timeline.measure() - timeline.size)

    def _timeline_for(self, record: Record) -> tuple[Key, Timeline, bool]:
        """The workload's timeline, and whether it may grow. `_note_change` keeps a new one."""
        cluster, namespace, workload = record.cluster, record.namespace, record.workload
        key = cluster, namespace, workload.kind, workload.name
        may_grow = self._usage.size < self._limits.max_bytes or self._make_space(
            Tenant(cluster, namespace), record.end_time
        )
        if timeline := self._timelines.get(key):
            if timeline.workload.inferred and not workload.inferred:
                timeline.workload = workload
            return key, timeline, may_grow and timeline.size < self._limits.max_workload_bytes
        tenant = self._usage.shared(Tenant(cluster, namespace))
        return (*tenant, *key[2:]), Timeline(tenant, workload, []), may_grow

    def _note_change(self, key: Key, timeline: Timeline, growth: int) -> None:
        """Counts a timeline's growth, which may be negative. A new one is registered whole."""
        self._touched[key] = None
        if not timeline.size:
            self._timelines[key] = timeline
            self._usage.add(key, timeline)
        elif growth:
            self._usage.grow(timeline, growth)

    def _make_space(self, tenant: Tenant, time: int) -> bool:
        """Drops workloads of larger namespaces, and says whether `tenant` may now grow."""
        while self.size >= self._limits.max_bytes and self._timelines:
            if not (key := self._usage.to_drop_for(tenant)):
                return False
            timeline = self._timelines[key]
            self._overflow(timeline.tenant, time)
            self._dropped += reporting.dropped(timeline, self._blind, time)
            self._forget(key, timeline, timeline.series)
            self._remove(key, timeline)
        return True

    def _overflow(self, tenant: Tenant, time: int) -> None:
        self.overflowed[tenant] = max(time, self.overflowed.get(tenant, time))

    def _expire(
        self, key: Key, timeline: Timeline, quiet_at: Mapping[Story, int], now: int, keep_for: int
    ) -> None:
        """Forgets the problems that have been over for long enough, and sets `timeline.due`."""
        over: list[Series] = []
        due = [times.LAST]
        for story, deadline in quiet_at.items():
            if now < deadline:
                begins_at = states.ongoing_from(story)
                due.append(begins_at if now < begins_at < deadline else deadline)
            elif now < (kept_until := states.closed_at(timeline, story, self._blind) + keep_for):
                due.append(kept_until)
            else:
                over += story.series
        timeline.due = min(due)
        if over or not timeline.series:
            self._forget(key, timeline, over)
            timeline.forget_before(now)
            self._usage.grow(timeline, timeline.measure() - timeline.size)
        if not timeline.series and timeline.changes:
            timeline.due = max(timeline.changes[0].time + DAY + 1, now + signals.GRACE)
        elif not timeline.series:
            self._remove(key, timeline)

    def _forget(self, key: Key, timeline: Timeline, over: list[Series]) -> None:
        gone = set(map(id, over))
        timeline.series = [series for series in timeline.series if id(series) not in gone]
        for node in {s.subject for s in over} - {s.subject for s in timeline.series}:
            if keys := self._on_node.get((key[0], node)):
                keys.discard(key)
                if not keys:
                    del self._on_node[key[0], node]

    def _remove(self, key: Key, timeline: Timeline) -> None:
        del self._timelines[key]
        self._touched.pop(key, None)
        self._usage.remove(key, timeline)
