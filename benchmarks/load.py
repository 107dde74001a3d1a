"""The load client of go/cmd/load, and a measured span of it against one server."""

import json
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from benchmarks import programs
from benchmarks.bench import Bench
from benchmarks.servers import Kubetide, Server
from benchmarks.standin import StandIn


@dataclass(frozen=True)
class Findings:
    deliveries: int
    messages: int
    lost: int
    surplus: int
    """Repeated, out of order, or not selected."""
    gaps: int
    seconds: float
    """From subscribing to the last delivery."""
    p50_ms: float
    p99_ms: float
    cpu_seconds: float
    """The server's, from when all had subscribed."""

    @property
    def faults(self) -> int:
        return self.lost + self.surplus + self.gaps

    @property
    def per_cpu_second(self) -> float:
        return self.deliveries / self.cpu_seconds

    def verified(self) -> "Findings":
        if self.faults:
            raise RuntimeError(f"the subscribers did not get what was sent: {self}")
        return self


@contextmanager
def subscribed(server: Server, ledger: Path, *flags: str) -> Iterator[Callable[[], Findings]]:
    """Gives a function to call once the ledger is written, which waits for all that is in it."""
    command = [
        *(str(programs.path("load")), f"-server={server.address}", f"-ledger={ledger}"),
        *(f"-baseline={not isinstance(server, Kubetide)}", *flags),
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as load:

        def finish() -> Findings:
            output, _ = load.communicate()
            if load.returncode:
                raise subprocess.CalledProcessError(load.returncode, command)
            return Findings(**json.loads(output), cpu_seconds=server.cpu_seconds() - cpu_before)

        try:
            if not (load.stdout and load.stdout.readline()):
                raise subprocess.CalledProcessError(load.wait(), command)
            cpu_before = server.cpu_seconds()
            yield finish
        finally:
            load.kill()


def deliver(
    bench: Bench, api: StandIn, server: Server, events: int, rate: float = 0, *flags: str
) -> Findings:
    """Plays events through a server to the load client's subscribers."""
    ledger = bench.directory("load") / "ledger"
    profiling = bench.profiling(server.pid) if isinstance(server, Kubetide) else nullcontext()
    with subscribed(server, ledger, *flags) as finish, profiling:
        api.play(ledger, events, rate)
        return finish()
