"""Lists of problems on a large journal, and what following the ongoing ones costs."""

import asyncio
import gc
import statistics
import sys
import time
import tracemalloc
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from typing import Any

import grpc

from benchmarks.bench import Bench
from benchmarks.figures import Figure, under
from benchmarks.filled import DAYS, filled
from benchmarks.history import LARGE, stamp, timed
from benchmarks.load import deliver
from benchmarks.servers import MIB, Kubetide
from benchmarks.standin import stand_in
from kubetide.client import Client
from kubetide.runtime.tasks import background
from tests.feed.trouble import no_secret
from tests.support.in_process import open_replica
from tests.support.server import KUBETIDE
from tests.support.waiting import eventually

_HOUR, _DAY = 3600, 86_400
# The stand-in's usual pods are so unlucky that 38% of versions are Warnings. This gives about 10%.
_TROUBLE = 0.18
_ONGOING = 10_000
_WITHOUT_FOLLOWER = [
    sys.executable,
    "-c",
    """
import asyncio
from kubetide.cli.main import main
from kubetide.feed.follower import Follower
Follower.run = lambda _: asyncio.Event().wait()
main()
""",
]


def problems(bench: Bench) -> Iterator[Figure]:
    """Lists among two days of versions, at 5,000,000 a week, and the cost of following."""
    yield from _lists(bench, days=2)
    yield from _delay(bench)
    yield from _share_of_ingest(bench)
    yield asyncio.run(_memory(bench))


def large(bench: Bench) -> Iterator[Figure]:
    """The lists of `problems`, among a whole week's 5,000,000 versions."""
    return _lists(bench, DAYS)


def _lists(bench: Bench, days: int) -> Iterator[Figure]:
    versions = bench.scaled(LARGE * days // DAYS)
    with filled(bench, versions, days=days, trouble=_TROUBLE) as journal, journal.server as server:
        began = time.monotonic()
        asyncio.run(_until_caught_up(server))
        yield Figure("Catching up after a restart", time.monotonic() - began, "s")

        def ending(seconds: int) -> dict[str, str]:
            return {"since": stamp(journal.ends_at - seconds), "until": stamp(journal.ends_at)}

        summary = server.client.call("SummarizeEvents", **ending(_DAY))
        warnings = sum(bucket.warning for bucket in summary.buckets)
        yield Figure("Share of Warnings", 100 * warnings / summary.total, "%")
        with bench.profiling(server.pid):
            yield from _last_hour(server, journal.ends_at)
            hours = [_listed(server, **ending(_HOUR)) for _ in range(3)]
            yield Figure("An hour's problems, replayed", _median_ms(hours), "ms")
            filters = [
                {"namespaces": [each.namespace], "workloads": [each.workload.name]}
                for each in hours[0][0].problems
                if each.workload.kind == "Deployment"
            ]
            weeks = [_listed(server, include=[f], **ending(days * _DAY)) for f in filters[:9]]
            target = under(200 * days // DAYS)
            yield Figure(f"One workload's {days} days", _median_ms(weeks), "ms", target)
            yield _whole_day(server, ending(_DAY))
        yield server.peak_memory()


def _last_hour(server: Kubetide, ends_at: float) -> Iterator[Figure]:
    """A journal that was kept, or was slow to fill, has too little of the last hour to measure."""
    if (age := time.time() - ends_at) > _HOUR / 6:
        print(f"skipping the last hour: the journal ends {age / 60:.0f} min ago", file=sys.stderr)
        return
    hours = [_listed(server) for _ in range(5)]
    yield Figure("Problems in the last hour", hours[0][0].total)
    yield Figure("The last hour's problems", _median_ms(hours), "ms", under(300))


def _whole_day(server: Kubetide, window: dict[str, str]) -> Figure:
    """The target is also the server's limit on a query, so running out of time is a miss."""
    began = time.perf_counter()
    try:
        _listed(server, **window)
    except grpc.RpcError as error:
        if error.code() is not grpc.StatusCode.DEADLINE_EXCEEDED:
            raise
    return Figure("A whole day's problems", time.perf_counter() - began, "s", under(10))


def _listed(server: Kubetide, **request: Any) -> tuple[Any, float]:
    answer, ms = timed(server, "ListProblems", **request)
    if not answer.problems or any("more problems" in gap.message for gap in answer.gaps):
        raise RuntimeError(f"the answer to {request} is empty or incomplete")
    return answer, ms


def _median_ms(answers: list[tuple[Any, float]]) -> float:
    return statistics.median(ms for _, ms in answers)


async def _until_caught_up(server: Kubetide) -> None:
    async with Client(server.address) as client, aclosing(client.watch_problems()) as batches:
        while not (await anext(batches)).live:
            pass


def _delay(bench: Bench) -> Iterator[Figure]:
    """At 1,000 events/s, from a problem's first Event to a watcher's having the problem."""
    ledger, delays = bench.directory("load") / "ledger", list[float]()

    async def watch() -> None:
        seen = set[str]()
        async with Client(server.address) as client, aclosing(client.watch_problems()) as batches:
            while not (await anext(batches)).live:
                pass
            playing = pool.submit(api.play, ledger, max(bench.scaled(20_000), 5000), 1000)
            async for batch in batches:
                now = time.time_ns()
                for problem in batch.problems:
                    if problem.id not in seen and problem.occurrences == 1:
                        # The stand-in ends a name with its time in nanoseconds, plus its revision.
                        event = problem.evidence[0]
                        sent = int(event.name.rpartition(".")[2], 16) - int(event.resource_version)
                        delays.append((now - sent) / 1e6)
                    seen.add(problem.id)
                if playing.done():
                    break
            playing.result()

    with (
        stand_in(bench, existing=0, trouble=_TROUBLE) as api,
        Kubetide(bench, api.kubeconfig) as server,
        ThreadPoolExecutor(1) as pool,
    ):
        asyncio.run(watch())
    p99 = statistics.quantiles(delays, n=100, method="inclusive")[98]
    yield Figure("From an event to WatchProblems, p50", statistics.median(delays), "ms")
    yield Figure("From an event to WatchProblems, p99", p99, "ms", under(1000))


def _share_of_ingest(bench: Bench) -> Iterator[Figure]:
    def cpu_seconds(program: list[str]) -> float:
        with (
            stand_in(bench, trouble=_TROUBLE) as api,
            Kubetide(bench, api.kubeconfig, program=program) as server,
        ):
            return deliver(bench, api, server, bench.scaled(100_000)).verified().cpu_seconds

    runs = [(cpu_seconds(KUBETIDE), cpu_seconds(_WITHOUT_FOLLOWER)) for _ in range(2)]
    following, without = map(min, zip(*runs, strict=True))
    yield Figure(
        "CPU that following adds to ingest", 100 * (following / without - 1), "%", under(5)
    )


async def _memory(bench: Bench) -> Figure:
    """Each problem is in a workload of its own, which is the costliest case."""
    count = bench.scaled(_ONGOING)
    async with (
        open_replica(bench.directory("data") / "journal.db") as replica,
        background() as spawn,
    ):
        await replica.list_at(1)
        await replica.append(*(no_secret(f"w{n}", namespace=f"n{n % 100}") for n in range(count)))
        await replica.journal.compactor.seal()
        follower = replica.feed.follower
        tracemalloc.start()
        spawn(follower.run(), "follower")
        ongoing = len((await eventually(lambda: follower.changes, "the catch-up", 300)).ongoing())
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    if ongoing != count:
        raise RuntimeError(f"{ongoing} problems are ongoing, not {count}")
    return Figure(f"Memory for {count:,} ongoing problems", held / MIB, "MiB", under(20))
