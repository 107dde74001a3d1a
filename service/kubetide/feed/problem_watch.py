"""Answers WatchProblems, from the follower's log of changes."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress

from cachetools import LRUCache

from kubetide.access.guard import current_call
from kubetide.api.kubetide.v1 import Gap, WatchProblemsResponse
from kubetide.cursors.selection import Window
from kubetide.feed import problem_input, watch
from kubetide.feed.expression_gaps import expression_gaps
from kubetide.feed.follower import ChangeLog, Follower, Update
from kubetide.feed.problem_lists import MICROSECONDS_TO_ENCODE, entry_of
from kubetide.feed.scope import Scope
from kubetide.filters.undecided import Undecided, merged, undecided_in
from kubetide.model import times
from kubetide.model.errors import FailedPrecondition, ResourceExhausted, Unavailable
from kubetide.model.segment import Records
from kubetide.problems.problem import Problem
from kubetide.runtime.fair_shares import Slots
from kubetide.runtime.memory import Reservation
from kubetide.runtime.scheduler import Job

_RESPONSE_BYTES = 256 * 1024
_CHANGES_PER_STEP = 500
_CACHE_BYTES = 1024 * 1024
_MICROSECONDS_TO_SELECT = 60
# The ids that all watches together may remember. Each takes about 50 bytes.
_MAX_REMEMBERED = 200_000
_AGAIN = "watch again, and list the problems of the time between"


class _Watcher:
    """One watch's position in the log, and what it has been sent."""

    def __init__(self, scope: Scope, job: Job) -> None:
        self.is_live = False
        self.sent: set[str] = set()
        """If filters read evidence: the ongoing problems that it was sent. Their evidence may
        stop matching, and it must still be sent their endings."""
        self._scope = problem_input.over(scope, Window(times.now()))
        self._job = job
        self._tenants = problem_input.Tenants(scope.selection)
        self._reads_evidence = not problem_input.selects_whole_tenants(scope.selection.selector)
        self._log: ChangeLog | None = None
        self._position = self._opened_at = 0
        self._undecided: list[Undecided] = []
        self._losses: object = None
        self._gaps: set[bytes] = set()
        self._overflow_noticed_at = 0

    def is_behind(self, log: ChangeLog | None) -> bool:
        return log is not self._log or bool(log and self._position < log.head)

    async def step(self, log: ChangeLog | None, reservation: Reservation) -> list[Update]:
        """Moves on by at most one response's worth of changes, and reserves memory for it."""
        if log and not self._log:
            self._log, self._opened_at = log, log.head
        if log is not self._log:
            raise Unavailable(f"the server is working out problems again; {_AGAIN}")
        if not log:
            return []
        if log.forgotten_through > max(self._position, self._opened_at):
            raise Unavailable(f"this watch fell behind, and has missed some endings; {_AGAIN}")
        head, changes = log.head, log.after(self._position)
        reaches_head, changes = len(changes) <= _CHANGES_PER_STEP, changes[:_CHANGES_PER_STEP]
        chosen, size = [], 0
        for change in changes:
            if size > _RESPONSE_BYTES:
                reaches_head = False
                break
            await self._job.spend(1)
            self._position, problem = change
            is_news = problem.is_ongoing or change.number > self._opened_at
            if is_news and await self._selects(problem):
                chosen.append(change)
                size += problem_input.size_of(problem)
        if reaches_head:
            self._position, self.is_live = head, True
        del changes
        await reservation.reserve(size)
        return chosen

    async def _selects(self, problem: Problem) -> bool:
        if not self._tenants[tenant := (problem.cluster, problem.namespace)]:
            return False
        if not self._reads_evidence and self._tenants.are_certain(tenant):
            return True
        is_selected = problem.id in self.sent
        if not is_selected:
            await self._job.spend(_MICROSECONDS_TO_SELECT)
            evidence = Records(0, problem.evidence_records())
            rows, causes = await self._scope.selection.selector.select(
                evidence, range(len(evidence.records)), self._job
            )
            if not (is_selected := bool(rows)) and causes:
                self._undecided = merged([*self._undecided, *undecided_in(evidence, causes)])
        if not problem.is_ongoing:
            self.sent.discard(problem.id)
        elif is_selected and self._reads_evidence:
            self.sent.add(problem.id)
        return is_selected

    def new_gaps(self, follower: Follower) -> list[Gap]:
        scope, coverage = self._scope, self._scope.journal.coverage
        gaps, self._undecided = expression_gaps(scope, self._undecided), []
        if self._losses != (losses := (coverage.skipped, coverage.current.number)):
            known = {bytes(gap): gap for gap in scope.gaps_in_window()}
            gaps += [gap for key, gap in known.items() if key not in self._gaps]
            self._losses, self._gaps = losses, {*known}
        overflowed = follower.overflowed.items()
        if new := {tenant: time for tenant, time in overflowed if time > self._overflow_noticed_at}:
            gaps += problem_input.overflow_gaps(scope, new)
            self._overflow_noticed_at = max(new.values())
        return gaps


class ProblemWatches:
    def __init__(self, follower: Follower, slots: Slots) -> None:
        self._follower = follower
        self._slots = slots
        self._wakers: dict[_Watcher, asyncio.Event] = {}
        self._remembered = 0
        self._entries = LRUCache[Problem, bytes](_CACHE_BYTES, len)
        self._closed = False
        follower.listeners.append(self.wake_all)

    def __len__(self) -> int:
        return len(self._wakers)

    def close(self) -> None:
        self._closed = True
        self.wake_all()

    def wake_all(self) -> None:
        for waker in self._wakers.values():
            waker.set()

    async def run(
        self,
        admit: Callable[[], Awaitable[Scope]],
        authorize: watch.Authorize,
        reservation: Reservation,
    ) -> AsyncGenerator[bytes]:
        """Yields serialised responses until it raises a StatusError."""
        scope, follower = await admit(), self._follower
        scope.require_listed()
        if not follower.is_running:
            raise FailedPrecondition("this server does not follow problems; list them instead")
        caller, clock = current_call().caller, asyncio.get_running_loop().time
        job = Job(scope.journal.scheduler, caller)
        watcher, waker = _Watcher(scope, job), asyncio.Event()
        recheck_at, last, remembered = clock() + watch.RECHECK_SECONDS, watch.NOTHING_SENT, 0
        with self._slots.take(caller) as slot, follower.watching():
            slot.on_revoked, self._wakers[watcher] = waker.set, waker
            try:
                if follower.changes and not follower.prompt_changes:
                    # The next pass has begun. Waiting for it spares the client an empty response.
                    await waker.wait()
                while True:
                    waker.clear()
                    if clock() >= recheck_at:
                        await authorize(scope.selection.selector)
                        recheck_at = clock() + watch.RECHECK_SECONDS
                    if self._closed:
                        raise Unavailable(watch.SHUTTING_DOWN)
                    if slot.is_revoked:
                        raise self._slots.revocation()
                    scope.require_current()

                    changes = await watcher.step(follower.prompt_changes, reservation)
                    growth, remembered = len(watcher.sent) - remembered, len(watcher.sent)
                    self._count_remembered(growth, remembered)
                    gaps, silent_since = watcher.new_gaps(follower), scope.silent_since()
                    flags = watcher.is_live, silent_since is not None
                    is_heartbeat_due = clock() >= last.at + watch.HEARTBEAT_SECONDS
                    if changes or gaps or flags != (last.live, last.stale) or is_heartbeat_due:
                        rest = WatchProblemsResponse(
                            gaps=gaps,
                            stale=silent_since is not None,
                            last_contact=times.to_optional_datetime(silent_since or 0),
                            live=watcher.is_live,
                        )
                        # A stuck client leaves this suspended, and any variable would keep memory.
                        outgoing = [await self._encoded(changes, job) + bytes(rest)]
                        del changes, gaps, rest
                        yield outgoing.pop()
                        last = watch.LastSent(*flags, clock())

                    if watcher.is_behind(follower.prompt_changes):
                        await asyncio.sleep(0)
                        continue
                    with suppress(TimeoutError):
                        async with asyncio.timeout_at(last.at + watch.HEARTBEAT_SECONDS):
                            await waker.wait()
            finally:
                self._remembered -= remembered
                del self._wakers[watcher]

    def _count_remembered(self, growth: int, own: int) -> None:
        """A watch may hold at most half of what the others leave."""
        self._remembered += growth
        if growth > 0 and own > _MAX_REMEMBERED - self._remembered:
            raise ResourceExhausted(
                "the server's watches have selected too many problems by their evidence; "
                "filter only by namespace and cluster, or select fewer"
            )

    async def _encoded(self, changes: list[Update], job: Job) -> bytes:
        entries = []
        for _, problem in changes:
            if (entry := self._entries.get(problem)) is None:
                await job.spend(MICROSECONDS_TO_ENCODE)
                entry = self._entries[problem] = entry_of(problem)
            entries.append(entry)
        return b"".join(entries)
