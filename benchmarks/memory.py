"""Memory at rest, through large first lists, and over time."""

import statistics
import time
from collections.abc import Iterator

from benchmarks.bench import Bench
from benchmarks.figures import Figure, at_least, at_most, under
from benchmarks.load import deliver, subscribed
from benchmarks.sampling import sampling
from benchmarks.servers import MIB, Kubetide
from benchmarks.standin import stand_in

_CHURN_MAX_MIB = 32
_STUCK = 200


def idle(bench: Bench) -> Iterator[Figure]:
    """A quiet cluster of 2,000 events, and no subscriber."""
    with stand_in(bench) as api, Kubetide(bench, api.kubeconfig) as server:
        time.sleep(2)
        yield server.peak_memory(limit=120)


def first_list(bench: Bench) -> Iterator[Figure]:
    """A first list of 200,000 events, and one of 3,000 events of 76 KB."""
    for events, padding in (bench.scaled(200_000), 0), (bench.scaled(3000), 75_000):
        what = f"{events:,} events{' of 76 KB' if padding else ''}"
        with stand_in(bench, events, padding) as api:
            began = time.monotonic()
            with Kubetide(bench, api.kubeconfig) as server:
                seconds = time.monotonic() - began
                if (held := server.versions()) != events:
                    raise RuntimeError(f"{held} of {what} were stored")
                yield Figure(f"Time to ready, {what}", seconds, "s")
                yield server.peak_memory(f"Peak memory, {what}")


def stuck(bench: Bench) -> Iterator[Figure]:
    """200 subscribers that ask for the whole journal, and read none of it until the end."""
    ledger = bench.directory("load") / "ledger"
    with stand_in(bench, existing=0) as api, Kubetide(bench, api.kubeconfig) as server:
        with subscribed(server, ledger) as finish:
            api.play(ledger, 3000)
            finish().verified()
        before = server.mib("VmRSS")
        with subscribed(server, ledger, "-earliest", f"-stuck={_STUCK}") as finish:
            time.sleep(3)
            each = (server.mib("VmRSS") - before) / _STUCK
            finish().verified()
        yield Figure("Memory for each stuck subscriber", each, "MiB")


def churn(bench: Bench) -> Iterator[Figure]:
    """6,000 events/s for 20 s through a journal of 32 MiB, so that it is pruned all the while."""
    events = bench.scaled(120_000)
    with (
        stand_in(bench) as api,
        Kubetide(bench, api.kubeconfig, f"--max-size={_CHURN_MAX_MIB}MiB") as server,
    ):
        listed = server.versions()
        with sampling(lambda: server.mib("VmRSS")) as memory, sampling(server.disk_bytes) as disk:
            deliver(bench, api, server, events, 6000).verified()
        pruned = listed + events - server.versions()
        # Caches fill in the first third.
        third = max(1, len(memory) // 3)
        growth = statistics.median(memory[-third:]) - statistics.median(
            memory[-2 * third :][:third]
        )
        yield Figure("Growth of memory, middle third to last", growth, "MiB", under(2))
        yield server.peak_memory()
        yield Figure("Peak size of the files", max(disk) / MIB, "MiB", at_most(_CHURN_MAX_MIB))
        yield Figure("Versions pruned", 100 * pruned / (listed + events), "%", at_least(50))
