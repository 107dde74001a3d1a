"""Programs that the tests run, installed from conda-forge on first use and cached.

`python -m tests.support.tools NAME` prints a program's path.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

import platformdirs
from filelock import FileLock

CACHE = platformdirs.user_cache_path("kubetide-tools")
INSTALL_TIMEOUT = 900

# Tests run without proxy settings, which a download may need.
ORIGINAL_ENVIRONMENT = dict(os.environ)

KUBERNETES_PROGRAMS = ("kube-apiserver", "kube-controller-manager", "kube-scheduler")
KUBERNETES_RELEASES = {"1.21": "1.21.2", "1.25": "1.25.3", "1.34": "1.34.3"}
PACKAGES = {
    "buf": "buf=1.66.0",
    "etcd": "etcd=3.4.16",
    "etcdctl": "etcd=3.4.16",
    "grpcurl": "grpcurl=1.9.3",
    "helm": "kubernetes-helm=3.19.0",
    "jq": "jq=1.8.2",
    "k9s": "k9s=0.50.18",
    "kubectl": "kubernetes-client=1.34.3",
    "less": "less=704",
    "opensearch": "opensearch=3.5.0",
    "prometheus": "prometheus=2.34.0",
    "python3.13": "python=3.13",
    "weed": "seaweedfs=4.18",
}

# With Go's defaults, Helm, kubectl and a starting control plane spend a third of their CPU on
# collecting garbage and on waking idle threads.
GO_SETTINGS = {"GOGC": "400", "GOMAXPROCS": "1"}

_failures: dict[str, str] = {}


class UnavailableError(RuntimeError):
    """A program could not be had."""


def unavailable(reason: str) -> NoReturn:
    """Skips the running test. With CI=true, or outside a test, it is an error."""
    if os.environ.get("CI") == "true" or "PYTEST_CURRENT_TEST" not in os.environ:
        raise UnavailableError(reason)
    import pytest

    pytest.skip(reason)


def skip_if_in_process() -> None:
    """With KUBETIDE_TEST_IN_PROCESS=1, a test that asks for a server or a tool is skipped."""
    if os.environ.get("KUBETIDE_TEST_IN_PROCESS") == "1":
        import pytest

        pytest.skip("needs a server or a tool")


def kubernetes_version() -> str:
    """The release that control planes run unless they are given another."""
    return os.environ.get("KUBETIDE_TEST_KUBERNETES", "1.34")


def tool(name: str, kubernetes: str | None = None) -> Path:
    """The path of a pinned program. `kubernetes` picks the release of the server programs."""
    skip_if_in_process()
    if name in KUBERNETES_PROGRAMS:
        release = kubernetes or kubernetes_version()
        package = f"kubernetes-server={KUBERNETES_RELEASES.get(release, release)}"
    elif name in PACKAGES:
        package = PACKAGES[name]
    else:
        known = ", ".join(sorted([*KUBERNETES_PROGRAMS, *PACKAGES]))
        raise ValueError(f"unknown tool {name!r}; choose from {known}")
    return _installed(package) / "bin" / name


def system_tool(name: str, debian_package: str) -> Path:
    """The path of a program that must be on PATH already, such as promtool or chromium."""
    skip_if_in_process()
    if path := shutil.which(name):
        return Path(path)
    unavailable(f"{name} is not on PATH (Debian has it in the package {debian_package})")


def _installed(package: str) -> Path:
    # Packages have their prefix written into them, so a finished one can't be renamed into
    # place. The marker, written last, is what makes an installation count.
    prefix = CACHE / package.replace("=", "-")
    marker = prefix / ".complete"
    if not marker.exists() and package not in _failures:
        try:
            CACHE.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{prefix}.lock", timeout=INSTALL_TIMEOUT):
                if not marker.exists():
                    shutil.rmtree(prefix, ignore_errors=True)
                    _install(package, prefix)
                    marker.touch()
        except (OSError, subprocess.SubprocessError, UnavailableError) as error:
            _failures[package] = f"could not install {package} from conda-forge: {error}"
    if package in _failures:
        unavailable(_failures[package])
    return prefix


def _install(package: str, prefix: Path) -> None:
    # In a process of its own, since the caller may be inside an event loop.
    result = subprocess.run(
        [sys.executable, "-c", _INSTALLER, package, prefix],
        env=ORIGINAL_ENVIRONMENT,
        capture_output=True,
        text=True,
        timeout=INSTALL_TIMEOUT,
    )
    if result.returncode:
        raise UnavailableError(result.stderr.strip() or f"exit status {result.returncode}")


_INSTALLER = """
import asyncio, os, sys, rattler

async def install(package, prefix):
    system = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], [package], virtual_packages=system)
    await rattler.install(records, prefix, show_progress=False)

try:
    asyncio.run(install(*sys.argv[1:]))
except Exception as error:
    sys.exit(str(error))
# rattler's threads can crash an interpreter that is shutting down in the usual way.
os._exit(0)
"""

if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: python -m tests.support.tools NAME")
    try:
        print(tool(sys.argv[1]))
    except (UnavailableError, ValueError) as error:
        sys.exit(str(error))
