"""Answers ListProblems."""

from collections.abc import Callable

import msgspec

from kubetide.api.kubetide.v1 import ListProblemsRequest, ListProblemsResponse
from kubetide.codec import wire
from kubetide.codec.convert import MAX_FRAME
from kubetide.feed.expression_gaps import expression_gaps
from kubetide.feed.follower import Follower
from kubetide.feed.problem_input import (
    Tenants,
    overflow_gaps,
    selects_whole_tenants,
    size_of,
)
from kubetide.feed.problem_replay import ProblemReplay
from kubetide.feed.scope import Scope
from kubetide.journal.read.queries import Query
from kubetide.model import times
from kubetide.model.errors import InvalidArgument
from kubetide.model.record import Tenant
from kubetide.problems.engine import LOOK_BACK, NEW_LOOK_BACK, Engine
from kubetide.problems.grouping import incident_numbers
from kubetide.problems.problem import Problem, ranked
from kubetide.runtime.memory import Reservation

MICROSECONDS_TO_ENCODE = 40
_FEW_PROBLEMS = 500
# A client that sends the present time as `until` is at most this far behind.
_JUST_NOW = 5 * times.SECOND
_MICROSECONDS_TO_WORK_OUT = 40


def entry_of(problem: Problem, incident: int = 0) -> bytes:
    """One entry of a response's `problems`, which has the field number that `events` has."""
    return wire.framed(problem.encode(incident))


class ProblemSearch:
    """Works out a window's problems: from the follower if it holds them, or from the journal."""

    def __init__(self, scope: Scope, query: Query) -> None:
        since, until = scope.selection.window
        assert since is not None
        self.overflowed: dict[Tenant, int] = {}
        self._scope = scope
        self._query = query
        self._replay = ProblemReplay(scope, query)
        self._since = since
        self._now = min(until, times.now(), scope.upstream.ends_at)

    async def problems(
        self, follower: Follower, *, with_is_new: bool, ends_now: bool = True
    ) -> list[Problem]:
        if self._since >= self._scope.upstream.ends_at:
            return []
        if not ends_now or (found := await self._followed(follower, with_is_new)) is None:
            found = await self._replayed(await self._replay.of_window(), with_is_new)
            read_from = self._since - LOOK_BACK
            found = await follower.from_their_beginnings(found, read_from, self._query.job)
        if held_since := self._scope.upstream.export_since:
            # The source says that it lacks what came before, which may be the same problem.
            found = [
                msgspec.structs.replace(each, is_new=False)
                if each.is_new and each.began - NEW_LOOK_BACK < held_since
                else each
                for each in found
            ]
        # The further week is read apart, so that asking for `is_new` changes no other field.
        if maybe_new := {(each.namespace, each.workload.name) for each in found if each.is_new}:
            longer = await self._replayed(await self._replay.with_week_before(maybe_new), True)
            new = {_beginning(each) for each in longer if each.is_new}
            found = [
                msgspec.structs.replace(each, is_new=False)
                if each.is_new and _beginning(each) not in new
                else each
                for each in found
            ]
        return found

    async def _followed(self, follower: Follower, with_is_new: bool) -> list[Problem] | None:
        """The follower has not marked what filters select, so it serves only whole namespaces."""
        scope, tenants = self._scope, Tenants(self._scope.selection)
        if not selects_whole_tenants(scope.selection.selector):
            return None
        if not (engine := await follower.engine_for(scope, self._query.job)):
            return None
        found = await self._gather(engine, with_is_new, tenants.__getitem__)
        is_certain = all(map(tenants.are_certain, {(p.cluster, p.namespace) for p in found}))
        return found if is_certain else None

    async def _gather(
        self, engine: Engine, with_is_new: bool, among: Callable[[Tenant], bool] | None = None
    ) -> list[Problem]:
        found: list[Problem] = []
        for some in engine.by_workload(
            self._now, self._since, with_is_new=with_is_new, among=among
        ):
            found += some
            await self._query.job.spend(_MICROSECONDS_TO_WORK_OUT * (1 + len(some)))
            if len(found) > _FEW_PROBLEMS:
                await self._query.become_large("ranking")
        return found

    async def _replayed(self, engine: Engine, with_is_new: bool) -> list[Problem]:
        self.overflowed |= engine.overflowed
        return await self._gather(engine, with_is_new)


def _beginning(problem: Problem) -> tuple[object, ...]:
    where = problem.cluster, problem.namespace, problem.workload.kind, problem.workload.name
    return *where, problem.cause, problem.subject, problem.began


async def list_problems(
    scope: Scope,
    query: Query,
    follower: Follower,
    request: ListProblemsRequest,
    reservation: Reservation,
) -> bytes:
    if request.limit < 0:
        raise InvalidArgument("limit", "it must be 0 or more")
    search = ProblemSearch(scope, query)
    ends_now = not request.until or scope.selection.window.until >= times.now() - _JUST_NOW
    found = await search.problems(follower, with_is_new=request.with_is_new, ends_now=ends_now)
    found = ranked(found)
    wanted = found[: request.limit or None]
    await reservation.reserve(min(sum(map(size_of, wanted)), MAX_FRAME))
    entries, size = [], 0
    for problem, incident in zip(wanted, incident_numbers(wanted), strict=True):
        await query.job.spend(MICROSECONDS_TO_ENCODE)
        size += len(entry := entry_of(problem, incident))
        if size > MAX_FRAME:
            break
        entries.append(entry)
    (since, until), silent_since = scope.selection.window, scope.silent_since()
    assert since is not None
    rest = ListProblemsResponse(
        gaps=[
            *scope.gaps_in_window(),
            *expression_gaps(scope, query.undecided),
            *overflow_gaps(scope, search.overflowed),
        ],
        stale=silent_since is not None,
        last_contact=times.to_optional_datetime(silent_since or 0),
        since=times.to_datetime(since),
        until=times.to_datetime(until),
        total=len(found),
    )
    return b"".join([*entries, bytes(rest)])
