"""The commits in RELEASED, unpacked so that their own code can be run.

    old = release_0_1_0()
    with Kubetide("--demo", command=old.command, env=old.env) as old_replica: ...

They run on the dependencies that are installed now.
"""

import atexit
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tests.support.tools import UnavailableError

ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Tree:
    """A copy of the repository's files."""

    path: Path

    @property
    def command(self) -> list[str]:
        return [sys.executable, "-m", "kubetide"]

    @property
    def env(self) -> dict[str, str]:
        """Puts this tree's package ahead of the installed one."""
        return {"PYTHONPATH": str(self.path / "service")}

    @property
    def chart(self) -> Path:
        return self.path / "helm/kubetide"


def released_commits(repository: Path = ROOT) -> list[str]:
    """Oldest first."""
    try:
        commits = (repository / "RELEASED").read_text().split()
    except OSError as error:
        raise UnavailableError(f"cannot read RELEASED: {error.strerror}") from None
    # A branch or HEAD would move, and the code would be compared with itself.
    if not commits or not all(re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", c) for c in commits):
        raise UnavailableError("RELEASED must hold each release's full id, and nothing else")
    for commit in commits:
        if _git(repository, "cat-file", "-e", f"{commit}^{{commit}}").returncode:
            raise UnavailableError(
                f"RELEASED names {commit}, which is not in this repository. "
                "If the clone is shallow, run: git fetch --unshallow"
            )
    return commits


def release_0_1_0() -> Tree:
    return unpacked(released_commits()[0])


def release_0_2_0() -> Tree:
    return unpacked(released_commits()[1])


@cache
def unpacked(commit: str, repository: Path = ROOT) -> Tree:
    """Removed when this process ends."""
    archive = _git(repository, "archive", commit)
    if archive.returncode:
        raise UnavailableError(f"cannot export {commit}: {archive.stderr.decode().strip()}")
    folder = tempfile.mkdtemp(prefix="kubetide-released-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return Tree(Path(folder))


def _git(repository: Path, *args: str) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(["git", *args], cwd=repository, capture_output=True)
