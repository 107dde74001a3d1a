"""Gives the problem engine what it needs: rows of the journal, Gaps and stale sources."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from kubetide.api.kubetide.v1 import Gap
from kubetide.cursors.losses import Loss
from kubetide.cursors.selection import Selection, Window
from kubetide.feed.scope import Scope
from kubetide.filters.fields import OWN_WORKLOAD
from kubetide.filters.selector import Selector
from kubetide.journal.read.queries import Query
from kubetide.journal.read.reader import Search
from kubetide.journal.read.scan import Wanted, scan_sealed, scan_unsealed
from kubetide.model import times
from kubetide.model.record import Tenant
from kubetide.model.segment import Segment
from kubetide.model.streams import StreamId
from kubetide.problems import rules
from kubetide.problems.causes import Cause
from kubetide.problems.engine import LOOK_BACK, Engine
from kubetide.problems.look_back import LookBack, WorkloadKey
from kubetide.problems.problem import Problem
from kubetide.problems.signals import CRON_PAUSE
from kubetide.runtime.scheduler import Job

# With more workloads than this, nearly every block has one of them.
MAX_INDEXED_WORKLOADS = 500
MAX_WORKLOADS_LOOKED_BACK = 20_000
_ROWS_PER_STEP = 100
_MICROSECONDS_PER_ROW = 15
# An engine that has been given more rows than this may hold over a few hundred KiB.
FEW_ROWS = 1000
_TEXT_BYTES = 1024
_MAX_CACHED_TENANTS = 1000
_FAILED_RUNS = rules.reasons_of(Cause.JOB_FAILED, Cause.MISSED_SCHEDULE)
_GOOD_RUNS = frozenset({"Completed"})


class Tenants(dict[tuple[str, str], bool]):
    """For a cluster and a namespace, whether a request may match it."""

    def __init__(self, selection: Selection) -> None:
        self._selection = selection

    def __missing__(self, key: tuple[str, str]) -> bool:
        if len(self) >= _MAX_CACHED_TENANTS:
            self.clear()
        self[key] = matches = bool(self._selection.streams_of(Tenant(*key)))
        return matches

    def are_certain(self, key: tuple[str, str]) -> bool:
        """Whether a match here shows that the filters on tenants select this one.

        An empty cluster or namespace is a wildcard to `streams_of`, so a problem that has one must
        still be tested against the filters.
        """
        named = self._selection.selector.attributes
        return all(
            name or part not in named for part, name in zip(Tenant._fields, key, strict=True)
        )


def size_of(problem: Problem) -> int:
    """Roughly its size in memory, or in a response."""
    change = problem.change.frame_size if problem.change else 0
    return _TEXT_BYTES + change + sum(map(len, problem.evidence))


def selects_whole_tenants(selector: Selector) -> bool:
    return selector.attributes.issubset(Tenant._fields)


def over(scope: Scope, window: Window) -> Scope:
    """The same scope with another window."""
    return replace(scope, selection=replace(scope.selection, window=window))


def add_gaps(engine: Engine, scope: Scope) -> None:
    for gap in scope.gaps_in_window():
        if gap.since and gap.until:
            tenant = Tenant(gap.cluster if scope.upstream.is_multi_cluster else "", gap.namespace)
            engine.add_gap(tenant, times.to_micros(gap.since), times.to_micros(gap.until))


def stale_sources(scope: Scope) -> dict[Tenant, int]:
    """When each source that is stale now was last heard, or when a finite source ends."""
    upstream, epoch, now = scope.upstream, scope.journal.coverage.current, times.now()
    if upstream.ends_at < now:
        return {Tenant(): upstream.ends_at}
    contacts: dict[Tenant, int] = {}
    for name in scope.watched:
        if scope.journal.error or upstream.is_stale(name, now):
            heard_at = epoch.stream(name).heard_at
            contact = heard_at if scope.journal.error else upstream.streams[name].last_contact
            if contact := contact or heard_at:
                tenant = Tenant("", StreamId(name).namespace)
                contacts[tenant] = min(contact, contacts.get(tenant, contact))
    for cluster, stale in (upstream.stale_clusters() or {}).items():
        contacts[Tenant(cluster)] = stale.last_contact
    return contacts


def overflow_gaps(scope: Scope, overflowed: Mapping[Tenant, int]) -> list[Gap]:
    tenants = Tenants(scope.selection)
    return scope.worded(
        Loss("too many problems", tenant, 0, time)
        for tenant, time in overflowed.items()
        if tenants[tenant]
    )


async def add_rows(
    engine: Engine, segment: Segment, rows: Sequence[int], selected: set[int] | None, job: Job
) -> None:
    for start in range(0, len(rows), _ROWS_PER_STEP):
        some = rows[start : start + _ROWS_PER_STEP]
        await job.spend(_MICROSECONDS_PER_ROW * len(some))
        engine.add_segment(segment, some, selected)


def search_for(workloads: Iterable[WorkloadKey]) -> Search:
    return frozenset((OWN_WORKLOAD, "/".join(key)) for key in workloads)


async def idle_cron_jobs(
    query: Query,
    since: int,
    searches: Sequence[Search],
    ended_runs: frozenset[str] = _FAILED_RUNS | _GOOD_RUNS,
) -> set[WorkloadKey]:
    """The CronJobs that failed within CRON_PAUSE of `since`, and ended no run in its LOOK_BACK.

    Their problems may be ongoing, though the usual look-back shows nothing of them.
    """

    async def cron_jobs_with(
        reasons: frozenset[str], window: Window, *more: Search
    ) -> set[WorkloadKey]:
        found = set[WorkloadKey]()

        async def visit(segment: Segment, rows: Sequence[int]) -> None:
            if len(found) > FEW_ROWS:
                await query.become_large("ranking")
            if len(found) > MAX_WORKLOADS_LOOKED_BACK:
                return
            namespaces, workloads = segment.column("namespace"), segment.column("workload")
            reason = segment.column("reason")
            found.update(
                (namespaces[row], workloads[row].name)
                for row in rows
                if reason[row] in reasons and workloads[row].kind == "CronJob"
            )

        wanted = Wanted([frozenset(("reason", each) for each in reasons), *more])
        await scan_sealed(query, window, [wanted], visit, with_frames=False)
        await scan_unsealed(query, window, visit)
        return found

    if not (failed := await cron_jobs_with(_FAILED_RUNS, before_look_back(since), *searches)):
        return failed
    day = Window(since - LOOK_BACK, since)
    return failed - await cron_jobs_with(ended_runs, day, *searches_for(failed, searches))


async def long_failing(scope: Scope, query: Query, since: int) -> set[WorkloadKey]:
    """The workloads that may have a problem at `since` which began before its LOOK_BACK."""
    look_back = await read_look_back(over(scope, Window(since - LOOK_BACK)), query, since, ())
    return look_back.unbroken() | await idle_cron_jobs(query, since, (), _GOOD_RUNS)


async def read_look_back(
    scope: Scope, query: Query, since: int, searches: Sequence[Search]
) -> LookBack:
    """Notes the signs from the start of the scope's window up to `since`."""
    look_back = LookBack(since)
    for gap in scope.gaps_in_window():
        if gap.since and gap.until and (first := times.to_micros(gap.since)) < since:
            look_back.add_unseen(first, times.to_micros(gap.until))
    for contact in stale_sources(scope).values():
        look_back.add_unseen(min(contact, since), since)

    async def visit(segment: Segment, rows: Sequence[int]) -> None:
        if len(look_back) > FEW_ROWS:
            await query.become_large("ranking")
        if len(look_back) <= MAX_WORKLOADS_LOOKED_BACK:
            look_back.add_signs(segment, rows)

    day = Window(scope.selection.window.since, since)
    await scan_sealed(query, day, [Wanted(searches)], visit, with_frames=False)
    await scan_unsealed(query, day, visit)
    return look_back


def before_look_back(since: int) -> Window:
    """The further period from which `idle_cron_jobs` and `long_failing` workloads are read."""
    return Window(max(since - CRON_PAUSE, times.FIRST), max(since - LOOK_BACK, times.FIRST))


def searches_for(workloads: Collection[WorkloadKey], wider: Sequence[Search]) -> Sequence[Search]:
    return [search_for(workloads)] if len(workloads) <= MAX_INDEXED_WORKLOADS else wider


def wanted_for(workloads: Collection[WorkloadKey], wider: Sequence[Search] = ()) -> Wanted:
    """The blocks that have these workloads, or those of `wider` if they are too many to look up."""
    return Wanted(searches_for(workloads, wider))


def rows_ending_before(
    segment: Segment, rows: Sequence[int], time: int, workloads: Collection[WorkloadKey]
) -> list[int]:
    """Those of the workloads' rows that a window which begins at `time` does not have."""
    namespaces, own, end_time = map(segment.column, ("namespace", "workload", "end_time"))
    return [
        row
        for row in rows
        if end_time[row] < time and (namespaces[row], own[row].name) in workloads
    ]
