"""The Go programs, built into the ignored cache."""

import subprocess
from functools import cache
from pathlib import Path

_SOURCE = Path(__file__).parent / "go"
CACHE = Path(__file__).parent.parent / ".cache" / "benchmarks"


def path(name: str) -> Path:
    return _build() / name


def versions() -> str:
    modules = _go("list", "-m", "k8s.io/client-go", "google.golang.org/grpc").splitlines()
    return ", ".join([f"Go {_go('env', 'GOVERSION').removeprefix('go')}", *modules])


@cache
def _build() -> Path:
    _go("build", "-buildvcs=false", "-o", f"{CACHE / 'bin'}/", "./cmd/...")
    return CACHE / "bin"


def _go(*arguments: str) -> str:
    return subprocess.check_output(["go", *arguments], cwd=_SOURCE, text=True).strip()
