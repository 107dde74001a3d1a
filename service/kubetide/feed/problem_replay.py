"""Replays into a new engine those rows of the journal that one list of problems needs."""

from collections.abc import Collection, Mapping, Sequence
from itertools import compress, groupby
from typing import NamedTuple

from kubetide.cursors.selection import Window
from kubetide.feed import problem_input
from kubetide.feed.problem_input import MAX_INDEXED_WORKLOADS, Tenants, search_for, searches_for
from kubetide.feed.scope import Scope
from kubetide.filters.fields import FRAME, OWN_WORKLOAD
from kubetide.filters.selector import Selector, parse_selector
from kubetide.journal.read.queries import Query
from kubetide.journal.read.reader import Search
from kubetide.journal.read.scan import Visit, Wanted, scan_sealed, scan_unsealed
from kubetide.model import times
from kubetide.model.record import Tenant
from kubetide.model.recorded import TEMPLATE_CHANGED
from kubetide.model.segment import Segment
from kubetide.problems import reading
from kubetide.problems.engine import LOOK_BACK, NEW_LOOK_BACK, REPLAY, Engine
from kubetide.problems.look_back import WorkloadKey
from kubetide.problems.signals import CRON_PAUSE

# Up to this many, finding what to skip of the day before a window costs as much as reading it.
_FEW_WORKLOADS = 20
_NODE_MARKS = parse_selector([reading.node_filter()], [])
_NODE_REASONS = frozenset(reading.node_filter().reasons)
_NEVER_SKIPPED = _NODE_REASONS | {TEMPLATE_CHANGED}


class _Starts(NamedTuple):
    """The time from which each workload is read: that in `earlier`, or else `common`."""

    common: int
    earlier: Mapping[WorkloadKey, int]

    def blocks(self, searches: Sequence[Search]) -> list[Wanted]:
        """The workloads that reach back furthest are found through the index, as changes are."""
        common, earlier = self
        if common == times.FIRST:
            return [Wanted(searches)]
        furthest = sorted(earlier, key=earlier.__getitem__)
        if len(furthest) > MAX_INDEXED_WORKLOADS:
            common = earlier[furthest[MAX_INDEXED_WORKLOADS]]
        by_start = groupby(furthest[:MAX_INDEXED_WORKLOADS], earlier.__getitem__)
        return [
            Wanted(searches, common),
            Wanted([frozenset({("reason", TEMPLATE_CHANGED)}), *searches]),
            *(Wanted([search_for(keys)], start) for start, keys in by_start if start < common),
        ]

    def rows(self, segment: Segment, rows: list[int]) -> list[int]:
        """Leaves out the rows from before their workload's start."""
        common, earlier = self
        if common == times.FIRST or min(end_time := segment.column("end_time")) >= common:
            return rows
        keys, reasons = _workload_keys(segment, rows), reading.values_at(segment, "reason", rows)
        return [
            row
            for row, key, reason in zip(rows, keys, reasons, strict=True)
            if end_time[row] >= earlier.get(key, common) or reason in _NEVER_SKIPPED
        ]


_NOTHING_SKIPPED = _Starts(times.FIRST, {})


def _workload_keys(segment: Segment, rows: Sequence[int]) -> list[WorkloadKey]:
    namespaces, namespace_codes = segment.coded("namespace")
    workloads, workload_codes = segment.coded("workload")
    names = [each.name for each in workloads]
    return [(namespaces[namespace_codes[row]], names[workload_codes[row]]) for row in rows]


def _of_workloads(
    segment: Segment, rows: list[int], workloads: Collection[WorkloadKey] | None
) -> list[int]:
    if workloads is None:
        return rows
    return [*compress(rows, map(workloads.__contains__, _workload_keys(segment, rows)))]


def _named_workloads(selector: Selector) -> set[WorkloadKey]:
    """Those that the filters name with their namespaces, or none if they may select more widely."""
    narrowest = next(iter(selector.index_searches), ())
    if any(attribute != OWN_WORKLOAD for attribute, _ in narrowest):
        return set()
    parts = (term.partition("/") for _, term in narrowest)
    return {(namespace, name) for namespace, _, name in parts}


def _node_recoveries(segment: Segment, rows: Sequence[int]) -> list[int]:
    """These end problems in any namespace, which show only when and how the node recovered."""
    if _NODE_REASONS.isdisjoint(segment.coded("reason").values):
        return []
    reasons, types, kinds = map(segment.column, ("reason", "type", "regarding_kind"))
    return [
        row
        for row in rows
        if reasons[row] in _NODE_REASONS and types[row] != "Warning" and kinds[row] == "Node"
    ]


class ProblemReplay:
    """Reads the events that a request's problems are made from.

    A problem needs all of its workload's events, whatever the filters say. So rows are left out
    only by tenant and by workload, and the filters just mark the signs that they select.
    """

    def __init__(self, scope: Scope, query: Query) -> None:
        since, self._until = scope.selection.window
        assert since is not None
        self._since = since
        self._scope = scope
        self._query = query
        self._selector = selector = scope.selection.selector
        self._tenants = Tenants(scope.selection)
        self._rows_added = 0
        tenant_clauses = [
            tuple(clause for clause in clauses if clause.attribute in Tenant._fields)
            for clauses in selector.include
        ]
        self._tenant_searches = Selector(tuple(tenant_clauses)).index_searches

    async def of_window(self) -> Engine:
        """Has the window's problems, from up to LOOK_BACK before it."""
        window, named = self._window(LOOK_BACK), _named_workloads(self._selector)
        if 0 < len(named) <= _FEW_WORKLOADS:
            # Their blocks have every selected sign. That can still be another workload's, since a
            # filter also matches the controllers between an object and its workload.
            selected = set(named)
            engine = await self._read(window, named, _NOTHING_SKIPPED, note_selected_in=selected)
            if selected == named:
                return engine
            del engine
            workloads = selected if len(selected) <= MAX_INDEXED_WORKLOADS else None
        else:
            workloads = await self._selected_workloads(window)
        return await self._read(window, workloads, await self._starts(window, workloads))

    async def with_week_before(self, workloads: Collection[WorkloadKey]) -> Engine:
        """Also has the earlier problems of those workloads, which decide `is_new`."""
        window = self._window(LOOK_BACK + NEW_LOOK_BACK)
        return await self._read(window, workloads, _NOTHING_SKIPPED)

    def _window(self, look_back: int) -> Window:
        return Window(max(self._since - look_back, times.FIRST), self._until)

    async def _selected_workloads(self, window: Window) -> set[WorkloadKey] | None:
        """Those that have a selected sign. None if looking for them would save no reading."""
        selector, found = self._selector, set[WorkloadKey]()
        if selector.index_searches == self._tenant_searches or FRAME in selector.attributes:
            return None

        async def visit(segment: Segment, rows: Sequence[int]) -> None:
            await self._note_selected(found, segment, rows)

        await self._scan(window, [Wanted(selector.index_searches)], visit, with_frames=False)
        return found if len(found) <= MAX_INDEXED_WORKLOADS else None

    async def _note_selected(
        self, found: set[WorkloadKey], segment: Segment, rows: Sequence[int]
    ) -> None:
        if len(found) <= MAX_INDEXED_WORKLOADS:
            found.update(_workload_keys(segment, await self._selected_signs(segment, rows)))

    async def _selected_signs(self, segment: Segment, rows: Sequence[int]) -> Sequence[int]:
        signs = reading.sign_rows(segment, rows)
        return signs and await self._query.select(self._selector, segment, signs)

    async def _starts(self, window: Window, workloads: Collection[WorkloadKey] | None) -> _Starts:
        if workloads is not None and len(workloads) <= _FEW_WORKLOADS:
            return _NOTHING_SKIPPED
        scope, searches = problem_input.over(self._scope, window), self._searches_for(workloads)
        look_back = await problem_input.read_look_back(scope, self._query, self._since, searches)
        if len(look_back) > problem_input.MAX_WORKLOADS_LOOKED_BACK:
            return _NOTHING_SKIPPED
        common, earlier = look_back.starts()
        if workloads is not None:
            earlier = {key: start for key, start in earlier.items() if key in workloads}
        return _Starts(common, earlier)

    def _searches_for(self, workloads: Collection[WorkloadKey] | None) -> Sequence[Search]:
        wider = self._tenant_searches
        return wider if workloads is None else searches_for(workloads, wider)

    async def _read(
        self,
        window: Window,
        workloads: Collection[WorkloadKey] | None,
        starts: _Starts,
        note_selected_in: set[WorkloadKey] | None = None,
    ) -> Engine:
        """Gives a new engine the events of those workloads. None stands for all."""
        engine, scope = Engine(REPLAY), problem_input.over(self._scope, window)
        problem_input.add_gaps(engine, scope)
        engine.set_stale(problem_input.stale_sources(scope))
        idle = await self._add_idle_cron_jobs(engine, window)
        starts = starts._replace(earlier={**starts.earlier, **dict.fromkeys(idle, times.FIRST)})
        if workloads is not None and not (workloads := {*workloads, *idle}):
            return engine

        async def visit(segment: Segment, rows: Sequence[int]) -> None:
            rows = starts.rows(segment, reading.warnings_and(segment, rows, reading.NEEDED_REASONS))
            of_tenants = self._of_tenants(segment, rows)
            if note_selected_in is not None:
                await self._note_selected(note_selected_in, segment, of_tenants)
            own = _of_workloads(segment, of_tenants, workloads)
            if len(own) < len(rows) and (of_nodes := _node_recoveries(segment, rows)):
                own = sorted({*own, *of_nodes})
            await self._add(engine, segment, own)

        blocks = [*starts.blocks(self._searches_for(workloads)), Wanted(_NODE_MARKS.index_searches)]
        await self._scan(window, blocks, visit, with_frames=True)
        return engine

    async def _add_idle_cron_jobs(self, engine: Engine, window: Window) -> set[WorkloadKey]:
        """Returns the `idle_cron_jobs`, and gives the engine their events from before `window`."""
        since, start = self._since, window.since
        assert start is not None
        if start <= since - CRON_PAUSE:
            return set()
        # Any other filter may select a pod's event, in another block than its Job's failure.
        is_by_workload = self._selector.attributes <= {*Tenant._fields, "workload"}
        searches = self._selector.index_searches if is_by_workload else self._tenant_searches
        idle = await problem_input.idle_cron_jobs(self._query, since, searches)

        async def visit(segment: Segment, rows: Sequence[int]) -> None:
            rows = problem_input.rows_ending_before(segment, rows, start, idle)
            rows = reading.warnings_and(segment, rows, reading.NEEDED_REASONS)
            await self._add(engine, segment, self._of_tenants(segment, rows))

        if idle:
            wanted = [problem_input.wanted_for(idle, searches)]
            await self._scan(problem_input.before_look_back(since), wanted, visit, with_frames=True)
        return idle

    async def _add(self, engine: Engine, segment: Segment, rows: Sequence[int]) -> None:
        self._rows_added += len(rows)
        if self._rows_added > problem_input.FEW_ROWS:
            await self._query.become_large("ranking")
        selected = None
        if rows and (self._selector.include or self._selector.exclude):
            selected = {*await self._selected_signs(segment, rows)}
        await problem_input.add_rows(engine, segment, rows, selected, self._query.job)

    def _of_tenants(self, segment: Segment, rows: list[int]) -> list[int]:
        if self._scope.among is None:
            return rows
        columns = (reading.values_at(segment, name, rows) for name in Tenant._fields)
        return [*compress(rows, map(self._tenants.__getitem__, zip(*columns, strict=True)))]

    async def _scan(
        self, window: Window, alternatives: Sequence[Wanted], visit: Visit, *, with_frames: bool
    ) -> None:
        await scan_sealed(self._query, window, alternatives, visit, with_frames=with_frames)
        await scan_unsealed(self._query, window, visit)
