"""Restarts, queries and replays on a large journal, whose file is in the kernel's cache."""

import statistics
import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

from benchmarks.bench import Bench
from benchmarks.figures import Figure, at_least, at_most, under
from benchmarks.filled import DAYS, Filled, filled
from benchmarks.load import subscribed
from benchmarks.sampling import sampling
from benchmarks.servers import Kubetide

_DAY = 86_400
_PODS = 25
_LIVE_RATE = 100

Request = dict[str, Any]


def queries(bench: Bench) -> Iterator[Figure]:
    """A restart, look-ups and summaries among 1,000,000 versions, and look-ups among 100,000."""
    few, many = bench.scaled(100_000), bench.scaled(1_000_000)
    with filled(bench, few) as journal, journal.server as server:
        among_few = {what: _list_ms(server, each) for what, each in _lookups(journal).items()}

    with filled(bench, many) as journal:
        began = time.monotonic()
        with journal.server as server:
            held = server.versions()
            yield Figure(f"Restart with {held:,} stored", time.monotonic() - began, "s", under(3))
            yield Figure("Disk per version", server.disk_bytes() / held, "bytes", at_most(1000))
            yield server.peak_memory("Memory after the restart", limit=120)
            lookups = _lookups(journal)
            with bench.profiling(server.pid):
                among_many = {what: _list_ms(server, each) for what, each in lookups.items()}
                summaries = {
                    by: _summary_ms(journal, by) for by in ("namespace", "reason", "object")
                }
            for what, ms in among_many.items():
                yield Figure(what, ms, "ms", under(20))
                ratio = ms / among_few[what]
                yield Figure(f"{what}, over the time among {few:,}", ratio, "times", at_most(2))
            for by, ms in summaries.items():
                yield Figure(f"A day's summary by {by}", ms, "ms", under(500))
            yield server.peak_memory()


def replay(bench: Bench) -> Iterator[Figure]:
    """1,000,000 versions from disk to one subscriber: alone, and then beside a live stream."""
    with filled(bench, bench.scaled(1_000_000)) as journal, journal.server as server:
        with bench.profiling(server.pid), subscribed(server, journal.ledger, "-earliest") as finish:
            alone = finish().verified()
        yield Figure("Replay", alone.deliveries / alone.seconds, "events/s", at_least(200_000))

        ledger = bench.directory("load") / "ledger"
        with (
            subscribed(server, ledger) as finish_live,
            subscribed(server, journal.ledger, "-earliest") as finish_replay,
            sampling(server.probe_ms) as probes,
        ):
            journal.api.play(ledger, 1 + int(alone.seconds * _LIVE_RATE), _LIVE_RATE)
            live = finish_live().verified()
            finish_replay().verified()
        measure = f"Added delay at {_LIVE_RATE} events/s during a replay, p99"
        yield Figure(measure, live.p99_ms, "ms", under(100))
        yield Figure("Slowest probe during a replay", max(probes), "ms", under(200))
        yield server.peak_memory()


def _lookups(journal: Filled) -> dict[str, list[Request]]:
    """Each is about another pod, and the pods come from all through the week."""
    pods = []
    for index in range(_PODS):
        until = _timestamp(journal.ends_at - DAYS * _DAY * index / _PODS)
        page = journal.server.client.call(
            "ListEvents", include=[{"kinds": ["Pod"]}], until=until, page_size=1
        )
        pods.append(page.events[0].regarding)
    return {
        "An object's events by name": [
            {"namespaces": [pod.namespace], "kinds": ["Pod"], "names": [pod.name]} for pod in pods
        ],
        "An object's events by uid": [{"uids": [pod.uid]} for pod in pods],
        "A namespace's first page": [{"namespaces": [pod.namespace]} for pod in pods],
    }


def _list_ms(server: Kubetide, filters: Sequence[Request]) -> float:
    times = []
    for each in filters:
        page, ms = _timed(server, "ListEvents", include=[each])
        if not page.events:
            raise RuntimeError(f"nothing was found for {each}")
        times.append(ms)
    return statistics.median(times)


def _summary_ms(journal: Filled, by: str) -> float:
    window = {"since": _timestamp(journal.ends_at - _DAY), "until": _timestamp(journal.ends_at)}
    summary, ms = _timed(
        journal.server, "SummarizeEvents", group_by=f"GROUP_BY_{by.upper()}", **window
    )
    # Each version is one occurrence.
    expected = journal.server.versions() / DAYS
    if not summary.rows or abs(summary.total - expected) > expected / 20:
        raise RuntimeError(f"a day's summary by {by} counts {summary.total}, not {expected:.0f}")
    return ms


def _timed(server: Kubetide, method: str, **request: Any) -> tuple[Any, float]:
    began = time.perf_counter()
    response = server.client.call(method, **request)
    return response, (time.perf_counter() - began) * 1000


def _timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()
