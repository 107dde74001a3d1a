"""Follows the ongoing problems of everything in the journal, once for all who want them."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from itertools import takewhile
from typing import NamedTuple

import structlog

from kubetide.cursors.selection import Window
from kubetide.feed import problem_input
from kubetide.feed.scope import Scope
from kubetide.journal.read.queries import Query, Reads, in_selected_streams
from kubetide.journal.read.scan import Wanted, scan_sealed
from kubetide.journal.store import Commit
from kubetide.model import times
from kubetide.model.errors import StatusError
from kubetide.model.record import Record, Tenant
from kubetide.model.segment import Segment
from kubetide.problems.engine import LIVE, LOOK_BACK, Engine
from kubetide.problems.problem import Problem
from kubetide.problems.reading import NEEDED_REASONS, warnings_and
from kubetide.runtime.fair_shares import SERVER
from kubetide.runtime.scheduler import Job

log = structlog.get_logger()

_HOUR = 3600 * times.SECOND
KEEP = _HOUR + 300 * times.SECOND
"""How long a problem is kept once it is over, so that the last hour's can be listed from here."""

# Even with memory to spare, ended problems must not fill a workload's limit on series.
_FORGET_AT_LEAST_EVERY = 6 * _HOUR
_POLL_SECONDS = 0.05
_IDLE_SECONDS = 1.0
_RETRY_SECONDS = 5.0
_RECORDS_PER_STEP = 100
_WORKLOADS_PER_STEP = 20
_STEP_MICROSECONDS = 1500
_MICROSECONDS_TO_LOOK_UP = 5
# A source that is back in contact still has to deliver what happened while it was not.
_CATCHING_UP = 10 * times.SECOND
# With no watcher, records wait for the next pass, or until there are this many bytes of them.
_WORTH_WAKING_BYTES = 512 * 1024
_MAX_WAITING_BYTES = 16 * 1024 * 1024
_MAX_ENDINGS_BYTES = 4 * 1024 * 1024
_ENDINGS_KEPT = 120 * times.SECOND
_MAX_OVERFLOWED = 1000


class _Pace(NamedTuple):
    """A pass reports all that has changed since the last, so fewer passes are less work."""

    min_seconds: float
    max_seconds: float
    seconds_per_second_of_work: float

    def pause_after(self, worked: float) -> float:
        pause = worked * self.seconds_per_second_of_work
        return min(max(pause, self.min_seconds), self.max_seconds)


# A watcher must hear of an event within a second.
_WATCHED = _Pace(0.05, 0.7, 50)
# With no watcher, only the metric reads what a pass reports, and scrapes are many seconds apart.
_UNWATCHED = _Pace(1, 5, 500)


class Update(NamedTuple):
    number: int
    problem: Problem


class _Batch(NamedTuple):
    """Records that wait for the engine, and are few enough for one step."""

    records: Sequence[Record]
    size: int


class _Ending(NamedTuple):
    update: Update
    at: int


class ChangeLog:
    """The latest change of each ongoing problem, and of those that have just ended, in order.

    A watcher is only a position in it, so one that reads slowly holds no memory, and skips the
    states that it missed.
    """

    def __init__(self) -> None:
        self.head = 0
        """The number of the latest update."""
        self.forgotten_through = 0
        """A watcher that has not passed this number may have missed an ending."""
        self._latest: dict[str, Update] = {}
        self._endings: deque[_Ending] = deque()
        self._endings_bytes = 0

    def ongoing(self) -> list[Problem]:
        return [problem for _, problem in self._latest.values() if problem.is_ongoing]

    def after(self, position: int) -> list[Update]:
        newest_first = reversed(self._latest.values())
        return [*takewhile(lambda update: update.number > position, newest_first)][::-1]

    def add(self, problems: Iterable[Problem], now: int) -> None:
        for problem in problems:
            self.head += 1
            self._latest.pop(problem.id, None)
            self._latest[problem.id] = update = Update(self.head, problem)
            if not problem.is_ongoing:
                self._endings.append(_Ending(update, now))
                self._endings_bytes += problem_input.size_of(problem)
        endings = self._endings
        while endings and (
            self._endings_bytes > _MAX_ENDINGS_BYTES or endings[0].at < now - _ENDINGS_KEPT
        ):
            update = endings.popleft().update
            self._endings_bytes -= problem_input.size_of(update.problem)
            if self._latest.get(update.problem.id) is update:
                del self._latest[update.problem.id]
                self.forgotten_through = update.number


class Follower:
    """Ingest only queues the records for it. All else runs in time slices, behind ingest."""

    def __init__(
        self, reads: Reads, everything: Callable[[], Scope], is_ready: Callable[[], bool]
    ) -> None:
        self.is_running = False
        self.changes: ChangeLog | None = None
        """None until it has caught up. It is a new one if the follower had to start again.
        Unless someone is `watching`, it can be a few seconds behind."""
        self.overflowed: dict[Tenant, int] = {}
        """The namespaces whose problems are incomplete, and when that was first noticed."""
        self.listeners: list[Callable[[], None]] = []
        self._reads = reads
        self._everything = everything
        self._is_ready = is_ready
        self._engine = Engine(LIVE)
        self._waiting: deque[_Batch] = deque()
        self._waiting_bytes = 0
        self._is_listening = False
        """Whether every commit since the catch-up has been queued."""
        self._woken = asyncio.Event()
        self._watchers = 0
        self._is_watched = asyncio.Event()
        self._is_prompt = False
        """Whether a pass has ended since the watchers came."""
        self._overflowed_until: dict[Tenant, int] = {}
        self._stale: dict[Tenant, tuple[int, int]] = {}
        """For each source, its last contact, and until when it counts as stale."""
        self._losses: object = None
        """Differs whenever the journal may have new Gaps."""
        self._keeps_from = 0
        """Problems that ended before this may have been forgotten early, to save memory."""
        reads.store.listeners.append(self._on_commit)

    async def run(self) -> None:
        self.is_running = True
        while True:
            try:
                await self._follow()
                log.warning("problems fell too far behind ingest, and are being worked out again")
            except StatusError as error:
                log.warning("cannot work out problems from the journal", error=str(error))
            finally:
                self._is_listening, self.changes = False, None
                self._waiting.clear()
                self._waiting_bytes = 0
                self._notify()
            await asyncio.sleep(_RETRY_SECONDS)

    async def run_once_watched(self) -> None:
        """For the server inside a command, most of which never watch problems."""
        self.is_running = True
        await self._is_watched.wait()
        await self.run()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Keeps `prompt_changes` up to date meanwhile."""
        if not self._watchers:
            self._is_watched.set()
            self._woken.set()
        self._watchers += 1
        try:
            yield
        finally:
            self._watchers -= 1
            if not self._watchers:
                self._is_watched.clear()
                self._is_prompt = False

    @property
    def prompt_changes(self) -> ChangeLog | None:
        """`changes`, for a caller who is `watching`. None until it has been brought up to date."""
        return self.changes if self._is_prompt else None

    async def from_their_beginnings(
        self, problems: list[Problem], read_from: int, job: Job
    ) -> list[Problem]:
        """Gives problems that were replayed from `read_from` the ids that watchers know them by."""
        if not self.changes:
            return problems
        await self._take_waiting(job)
        completed, now = [], times.now()
        for problem in problems:
            await job.spend(_MICROSECONDS_TO_LOOK_UP)
            completed.append(self._engine.from_its_beginning(problem, read_from, now))
        return completed

    async def engine_for(self, scope: Scope, job: Job) -> Engine | None:
        """The engine, up to date, if it holds all the problems from the window's start to now."""
        since, tenants = scope.selection.window.since, problem_input.Tenants(scope.selection)
        if not self.changes or since is None or since < max(times.now() - KEEP, self._keeps_from):
            return None
        await self._take_waiting(job)
        self._note_sources()
        is_whole = not any(tenants[each] for each in (*self.overflowed, *self._engine.overflowed))
        return self._engine if self.changes and self._is_listening and is_whole else None

    def _on_commit(self, commit: Commit) -> None:
        if not self._is_listening:
            return
        before = self._waiting_bytes
        self._queue(commit.records)
        # One commit alone may be larger than the limit.
        if before and self._waiting_bytes > max(before, _MAX_WAITING_BYTES):
            self._is_listening = False
            self._woken.set()

    def _queue(self, records: Iterable[Record]) -> None:
        needed = [r for r in records if r.reason in NEEDED_REASONS or r.type == "Warning"]
        for start in range(0, len(needed), _RECORDS_PER_STEP):
            some = needed[start : start + _RECORDS_PER_STEP]
            self._waiting.append(batch := _Batch(some, sum([len(each.frame) for each in some])))
            self._waiting_bytes += batch.size
        if needed and (self._watchers or self._waiting_bytes >= _WORTH_WAKING_BYTES):
            self._woken.set()

    async def _follow(self) -> None:
        # A first list is not in the order of time, and is quicker to read once it is stored.
        while not self._is_ready():  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)
        self._engine, self._losses, changes = Engine(LIVE), None, ChangeLog()
        job = Job(self._reads.store.scheduler)
        await self._catch_up(changes)
        while self._is_listening:
            self._woken.clear()
            began, before = time.thread_time(), (changes.head, len(self.overflowed))
            was_watched = bool(self._watchers)
            await self._take_waiting(job)
            self._note_sources()
            await self._report(changes, times.now(), job)
            self._note_overflow()
            is_news = not self.prompt_changes or before != (changes.head, len(self.overflowed))
            self.changes, self._is_prompt = changes, was_watched and bool(self._watchers)
            if is_news:
                self._notify()
            pause = self._pause_while_watched if self._is_prompt else self._pause_until_watched
            await pause(time.thread_time() - began, job)

    async def _pause_while_watched(self, worked: float, job: Job) -> None:
        """Waits for records first, so that a lone one costs no timer and no second wake-up."""
        clock = asyncio.get_running_loop().time
        ends_at = clock() + _WATCHED.pause_after(worked)
        with suppress(TimeoutError):
            async with asyncio.timeout(_IDLE_SECONDS):
                await self._woken.wait()
        # It keeps taking records meanwhile, so that few wait in memory.
        while self._is_listening and (left := ends_at - clock()) > 0:
            await self._take_waiting(job)
            await asyncio.sleep(min(left, _POLL_SECONDS))

    async def _pause_until_watched(self, worked: float, job: Job) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_UNWATCHED.pause_after(worked)):
                while self._is_listening and not self._watchers:
                    await self._woken.wait()
                    self._woken.clear()
                    await self._take_waiting(job)

    async def _catch_up(self, changes: ChangeLog) -> None:
        """Reads sealed blocks until no more are sealed, so that no commit need wait in memory.

        Each pass reads only what was sealed during the one before, so the passes get shorter as
        long as reading is quicker than ingest. If it is not, following could not keep up either.
        """
        store, selection = self._reads.store, self._everything().selection
        since, read_through, forgot_at = times.now() - _HOUR, 0, 0
        window, before = Window(since - LOOK_BACK), problem_input.before_look_back(since)
        self._note_sources()
        # This has a query of its own, so that it soon frees any slot that it takes as a large one.
        async with self._query(is_background=True) as query:
            long_failing = await problem_input.long_failing(self._everything(), query, since)

        async def visit(segment: Segment, rows: Sequence[int]) -> None:
            nonlocal forgot_at
            rows = in_selected_streams(segment, rows, selection)
            rows = warnings_and(segment, rows, NEEDED_REASONS)
            await problem_input.add_rows(self._engine, segment, rows, None, query.job)
            # Blocks are only roughly in the order of time, so forgetting stays an hour behind.
            behind = min(segment.column("end_time")) - _HOUR
            is_large = self._engine.size > LIVE.max_bytes // 8
            if behind > forgot_at + (_HOUR if is_large else _FORGET_AT_LEAST_EVERY):
                await self._report(changes, forgot_at := behind, query.job)

        async def visit_earlier(segment: Segment, rows: Sequence[int]) -> None:
            """Reads the beginnings of old problems, so that their ids outlast a restart."""
            rows = problem_input.rows_ending_before(segment, rows, before.until, long_failing)
            await visit(segment, rows)

        while store.sealed.last_block > read_through:
            # The first pass takes seconds. The later ones are short, but must outrun ingest.
            async with self._query(is_background=not read_through) as query:
                if long_failing and not read_through:
                    wanted = [problem_input.wanted_for(long_failing)]
                    await scan_sealed(query, before, wanted, visit_earlier, with_frames=True)
                await scan_sealed(
                    query, window, [Wanted()], visit, with_frames=True, after_block=read_through
                )
            read_through = query.sealed.last_block
        for chunk in store.recent.unsealed:
            rows = in_selected_streams(chunk, range(len(chunk.records)), selection)
            self._queue(chunk.records[row] for row in rows)
        self._is_listening = True

    @asynccontextmanager
    async def _query(self, *, is_background: bool) -> AsyncIterator[Query]:
        """Unlike a caller's query, it has no time limit."""
        async with AsyncExitStack() as exits:
            query = Query(self._reads, exits, SERVER)
            query.job.is_background = is_background
            yield query

    async def _take_waiting(self, job: Job) -> None:
        """Takes as much as waits now. Two callers at once keep the records in order."""
        for count in [len(batch.records) for batch in self._waiting]:
            await job.spend(_STEP_MICROSECONDS * count / _RECORDS_PER_STEP)
            if not self._waiting:
                return
            records, size = self._waiting.popleft()
            self._waiting_bytes -= size
            self._engine.add(records)

    async def _report(self, changes: ChangeLog, now: int, job: Job) -> None:
        # Problems that are over must not crowd out those that are not.
        if not (keep_for := KEEP if self._engine.size < LIVE.max_bytes // 2 else 0):
            self._keeps_from = max(self._keeps_from, now)
        while True:
            if self._engine.has_changes:
                await job.spend(_STEP_MICROSECONDS)
            changes.add(self._engine.changes(now, _WORKLOADS_PER_STEP, keep_for), now)
            if not self._engine.has_changes:
                return

    def _note_sources(self) -> None:
        """Tells the engine of Gaps and stale sources, during which silence ends nothing."""
        scope, now = self._everything(), times.now()
        coverage = scope.journal.coverage
        if self._losses != (losses := (coverage.skipped, coverage.current.number)):
            self._losses = losses
            problem_input.add_gaps(self._engine, problem_input.over(scope, Window(now - LOOK_BACK)))
        for tenant, contact in problem_input.stale_sources(scope).items():
            self._stale[tenant] = contact, now + _CATCHING_UP
        self._stale = {tenant: each for tenant, each in self._stale.items() if each[1] > now}
        self._engine.set_stale({tenant: contact for tenant, (contact, _) in self._stale.items()})

    def _note_overflow(self) -> None:
        now, until = times.now(), self._overflowed_until
        for tenant in self._engine.overflowed:
            # Beyond the limit, an empty tenant stands for all the rest.
            key = tenant if tenant in until or len(until) < _MAX_OVERFLOWED else Tenant()
            until[key] = now + KEEP
            self.overflowed.setdefault(key, now)
        self._engine.overflowed.clear()
        for tenant in [tenant for tenant, end in until.items() if end < now]:
            del until[tenant], self.overflowed[tenant]

    def _notify(self) -> None:
        for listener in self.listeners:
            listener()
