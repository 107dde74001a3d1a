"""Servers as child processes: ports that no one else takes, and no survivors."""

import contextlib
import os
import random
import signal
import socket
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

# Below the ephemeral ranges of Linux and macOS, so that no outgoing connection takes one.
PORTS = range(12_000, 32_000)
BLOCK_SIZE = 50

# Standard input is a pipe that closes when this process ends, however it ends. Linux's
# parent-death signal won't do: it fires as soon as the starting *thread* ends.
_DIE_WITH_PARENT = 'exec 3<&0; (read _ <&3; kill -9 0) & exec "$@" </dev/null 3<&-'


class Daemon:
    """A server that writes to a log file and never outlives this process."""

    def __init__(
        self, command: Sequence[str | Path], log: Path, env: Mapping[str, str] | None = None
    ) -> None:
        self._name = Path(command[0]).name
        self._log = log
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                ["sh", "-c", _DIE_WITH_PARENT, "sh", *command],
                env={**os.environ, **(env or {})},
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.pid = self._process.pid

    def check_alive(self) -> None:
        if (status := self._process.poll()) is not None:
            tail = self._log.read_text(errors="replace")[-3000:]
            raise RuntimeError(f"{self._name} exited with status {status}:\n{tail}")

    def kill(self) -> None:
        with self._process, contextlib.suppress(ProcessLookupError):
            if self._process.returncode is None:
                os.killpg(self.pid, signal.SIGKILL)


def free_port() -> int:
    """A loopback port that is free, and that no other caller in any process is given."""
    with _lock:
        return next(_ports)


def _unclaimed_ports() -> Iterator[int]:
    # A process owns a block of ports for as long as it listens on the block's first.
    blocks = PORTS[::BLOCK_SIZE]
    with contextlib.ExitStack() as claims:
        for first in random.SystemRandom().sample(blocks, len(blocks)):
            if claim := _listen(first):
                claims.enter_context(claim)
                for port in range(first + 1, first + BLOCK_SIZE):
                    if probe := _listen(port):
                        probe.close()
                        yield port
    raise RuntimeError(f"no free port is left in {PORTS}")


def _listen(port: int) -> socket.socket | None:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError:
        return None


_lock = threading.Lock()
_ports = _unclaimed_ports()
