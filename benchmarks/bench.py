"""What every scenario is given: the options of this invocation, and room for its files."""

import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Bench:
    scenario: str
    scale: float
    scratch: Path
    """Emptied after each run."""
    journals: Path
    """Holds the filled journals, which runs and scenarios share."""
    profiler: str | None

    def scaled(self, events: int) -> int:
        return max(1, round(events * self.scale))

    def directory(self, name: str) -> Path:
        return Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self.scratch))

    @contextmanager
    def profiling(self, pid: int) -> Iterator[None]:
        """Runs the profiler, if there is one, for the length of the block."""
        if not self.profiler:
            yield
            return
        command = [word.format(pid=pid, name=self.scenario) for word in shlex.split(self.profiler)]
        with subprocess.Popen(command, stdout=sys.stderr) as profiler:
            try:
                yield
            finally:
                profiler.send_signal(signal.SIGINT)
