"""The check on a real API server, where the Go baseline reads protobuf."""

import os
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path

from benchmarks import programs
from benchmarks.bench import Bench
from benchmarks.figures import Figure
from benchmarks.load import Findings, subscribed
from benchmarks.servers import GoBaseline, Kubetide, PlainPython, Server
from tests.support.control_plane import ControlPlane


def real(bench: Bench) -> Iterator[Figure]:
    """All three watch one real API server: as it is written to, and then through a backlog."""
    with (
        ControlPlane() as cluster,
        Kubetide(bench, cluster.kubeconfig) as ours,
        GoBaseline(bench, cluster.kubeconfig) as go,
        PlainPython(bench, cluster.kubeconfig) as plain,
        bench.profiling(ours.pid),
    ):
        servers, ledger = (ours, go, plain), bench.directory("load") / "ledger"
        with ExitStack() as stack:
            loads = {server: stack.enter_context(subscribed(server, ledger)) for server in servers}
            rate = _write(cluster.kubeconfig, ledger, bench.scaled(2000))
            found = {server: finish().verified() for server, finish in loads.items()}
        yield Figure(f"Written to Kubernetes {cluster.version}", rate, "events/s")
        yield from _compare("Live", found)

        # At the rate of real writes, most CPU goes on waking up. A backlog is like `ingest`.
        with ExitStack() as stack:
            loads = {server: stack.enter_context(subscribed(server, ledger)) for server in servers}
            for server in servers:
                os.kill(server.pid, signal.SIGSTOP)
            _write(cluster.kubeconfig, ledger, bench.scaled(3000))
            for server, finish in loads.items():
                os.kill(server.pid, signal.SIGCONT)
                found[server] = finish().verified()
        yield from _compare("Backlog", found)
        yield ours.peak_memory()


def _write(kubeconfig: Path, ledger: Path, events: int) -> float:
    """Gives the events written per second."""
    flags = f"-kubeconfig={kubeconfig}", f"-events={events}", f"-ledger={ledger}"
    began = time.monotonic()
    subprocess.run([programs.path("writer"), *flags], check=True)
    return events / (time.monotonic() - began)


def _compare(phase: str, found: Mapping[Server, Findings]) -> Iterator[Figure]:
    rates = {server.name: findings.per_cpu_second for server, findings in found.items()}
    for name, rate in rates.items():
        yield Figure(f"{phase}: events per CPU-second, {name}", rate)
    ours = rates.pop(Kubetide.name)
    for name, rate in rates.items():
        yield Figure(f"{phase}: kubetide over {name}", ours / rate, "times")
