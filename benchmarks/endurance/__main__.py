"""Runs a server at 200 events a second, with subscribers, sinks, the recorder and pruning.

It fails if anything is lost, if memory, open files or the journal's files grow after the warm-up,
or if the journal holds more or less than what was written within its retention. The run is a
number of events, and it waits for a server that falls behind, so a busy machine makes it take
longer. It also fails if that brings the mean rate below 170 events a second.
"""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from benchmarks.endurance import verdict
from benchmarks.endurance.cluster import EVERYTHING, WARNINGS, Cluster
from benchmarks.endurance.readers import ProblemWatcher, Receiver, Subscriber
from benchmarks.endurance.verdict import RATE, Outcome, Sample, WriteLog
from benchmarks.servers import MIB
from tests.support.server import Kubetide
from tests.support.waiting import wait_until

_MIN_MINUTES = 3
_SECONDS_BETWEEN_SAMPLES = 5
_EVENTS_AT_ONCE = 10
_PATIENCE_SECONDS = 120
_ONLY_WARNINGS = [{"types": ["Warning"]}]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.endurance", description=__doc__)
    parser.add_argument("--minutes", type=float, default=60, help="the default is 60")
    minutes = parser.parse_args().minutes
    if minutes < _MIN_MINUTES:
        parser.error(f"--minutes must be at least {_MIN_MINUTES}, so that the journal can fill")
    with tempfile.TemporaryDirectory(prefix="kubetide-endurance-") as directory:
        rate, faults = run(Path(directory), round(minutes * 60))
    print(f"{'FAILED' if faults else 'PASSED'} at {rate:.0f} events a second", *faults, sep="\n")
    return 1 if faults else 0


def run(directory: Path, seconds: int) -> tuple[float, list[str]]:
    """Gives the mean rate of events, and the reasons why the run failed."""
    with ExitStack() as stack:
        cluster, receiver = stack.enter_context(Cluster(directory)), stack.enter_context(Receiver())
        # Pruning is under way well before the warm-up ends.
        retention = max(round(seconds * verdict.WARM_UP / 3), 30)
        server = stack.enter_context(_server(cluster, receiver, directory, retention))
        subscribers, watcher = _subscribers(server.grpc), ProblemWatcher(server.grpc)
        readers = [*subscribers.values(), watcher, ProblemWatcher(server.grpc, stay=4, away=3)]
        for reader in readers:
            stack.enter_context(reader)
        wait_until(lambda: all(reader.has_begun for reader in readers), "the readers to connect")

        def outcomes() -> list[Outcome]:
            tallies, secrets, gaps = cluster.tallies, cluster.mended_secrets, receiver.gaps
            return [
                *(
                    Outcome(f"The {kind} subscriber to {key}", tallies[key], each.tally, each.gaps)
                    for (kind, key), each in subscribers.items()
                ),
                Outcome("The watcher of problems", secrets, watcher.resolved, watcher.gaps),
                Outcome("The plain sink", tallies[EVERYTHING], receiver.plain, gaps["plain"]),
                Outcome(
                    "The grouped sink", tallies[WARNINGS].count, receiver.grouped, gaps["grouped"]
                ),
                Outcome("The sink of problems", secrets, receiver.resolved, gaps["problems"]),
                Outcome("The cluster, from the recorder,", cluster.kills, cluster.recorded),
            ]

        def has_caught_up() -> bool:
            for reader in readers:
                reader.check_alive()
            received = subscribers["steady", EVERYTHING].tally.count, receiver.plain.count
            return cluster.tallies[EVERYTHING].count - min(received) < RATE

        began = time.monotonic()
        samples = _play(cluster, server, has_caught_up, seconds, WriteLog(retention))
        rate = seconds * RATE / (time.monotonic() - began)
        cluster.mend_last_secrets()
        # What has not arrived by then is reported as lost.
        with suppress(TimeoutError):
            wait_until(
                lambda: all(each.expected == each.received for each in outcomes()),
                "the readers to have everything",
                _PATIENCE_SECONDS,
            )
        prunes = server.metric("kubetide_journal_prunes_total")
        print(
            f"{cluster.tallies[EVERYTHING].count:,} versions, {cluster.kills:,} OOM kills, "
            f"{len(cluster.mended_secrets):,} problems that ended, {prunes:,.0f} steps of pruning, "
            f"{server.metric('process_cpu_seconds_total'):,.0f} CPU-seconds"
        )
        early, late = verdict.levels(samples)
        print(f"After the warm-up: {_describe(early)}\nAt the end:        {_describe(late)}")
        return rate, verdict.faults(samples, outcomes(), prunes, rate)


def _server(cluster: Cluster, receiver: Receiver, directory: Path, retention: int) -> Kubetide:
    sinks = {
        "plain": {},
        "grouped": {"include": _ONLY_WARNINGS, "group": {"wait": "5s", "repeat": "20s"}},
        "problems": {"problems": {"wait": "1s", "repeat": "1m"}},
    }
    listed = [
        {"name": name, "start": "earliest", "webhook": {"url": f"{receiver.url}/{name}"}} | options
        for name, options in sinks.items()
    ]
    file = directory / "sinks.yaml"
    file.write_text(json.dumps({"sinks": listed}))
    flags = "--record", f"--sinks={file}", f"--retention={retention}s"
    # The installed program, since a forked server would share the memory of this process.
    return Kubetide.watching(
        cluster, flags=flags, command=[Path(sys.executable).parent / "kubetide"]
    )


def _subscribers(address: str) -> dict[tuple[str, str], Subscriber]:
    """Gives them by their kind, and by the key of the tally that they must match."""
    filters = {EVERYTHING: [], WARNINGS: _ONLY_WARNINGS}
    filters |= {f"namespace-{n}": [{"namespaces": [f"namespace-{n}"]}] for n in range(3)}
    subscribers = {}
    for number, (key, include) in enumerate(filters.items()):
        subscribers["steady", key] = Subscriber(address, include=include)
        subscribers["visiting", key] = Subscriber(address, 2 + number, 9 - number, include=include)
    return subscribers


def _play(
    cluster: Cluster,
    server: Kubetide,
    has_caught_up: Callable[[], bool],
    seconds: int,
    log: WriteLog,
) -> list[Sample]:
    """Waits for a server that is short of CPU, since its backlog would look like a leak."""
    samples, due = [], time.monotonic()
    for number in range(seconds * RATE):
        if number % _EVENTS_AT_ONCE == 0:
            # After a stall it goes on at the same rate, since a burst would raise the peak memory.
            due = max(due + _EVENTS_AT_ONCE / RATE, time.monotonic() - 1)
            time.sleep(max(due - time.monotonic(), 0))
        cluster.write(number)
        if (number + 1) % RATE == 0:
            log.add(time.time(), cluster.tallies[EVERYTHING].count)
            wait_until(has_caught_up, "the last second's events to arrive", _PATIENCE_SECONDS)
        if (number + 1) % (_SECONDS_BETWEEN_SAMPLES * RATE) == 0:
            server.call(("ListEvents", "SummarizeEvents", "ListProblems")[len(samples) % 3])
            samples.append(_sample(server, log))
        if (number + 1) % (60 * RATE) == 0:
            print(f"Minute {(number + 1) // (60 * RATE)}: {_describe(samples[-1])}", flush=True)
    return samples


def _sample(server: Kubetide, log: WriteLog) -> Sample:
    asked_at = time.time()
    families = text_string_to_metric_families(server.get("/metrics"))
    values = {sample.name: sample.value for family in families for sample in family.samples}
    return Sample(
        memory_mib=values["process_resident_memory_bytes"] / MIB,
        open_files=values["process_open_fds"],
        journal_mib=values["kubetide_journal_size_bytes"] / MIB,
        journal_versions=values["kubetide_journal_versions"],
        fewest_versions=log.fewest_held(time.time()),
        most_versions=log.most_held(asked_at),
    )


def _describe(sample: Sample) -> str:
    return (
        f"{sample.memory_mib:.1f} MiB of memory, {sample.open_files:.0f} open files, "
        f"{sample.journal_versions:,.0f} versions in {sample.journal_mib:.1f} MiB of journal, "
        f"which should hold {sample.fewest_versions:,.0f} to {sample.most_versions:,.0f}"
    )


if __name__ == "__main__":
    sys.exit(main())
