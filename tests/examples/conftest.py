import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.tools import ORIGINAL_ENVIRONMENT, system_tool

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@pytest.fixture(scope="session")
def go():
    """Runs Go, or a program that runs it, with the settings that downloading modules needs."""
    system_tool("go", "golang-go")

    def run(*command, folder=EXAMPLES / "go"):
        result = subprocess.run(
            command, cwd=folder, env=ORIGINAL_ENVIRONMENT, capture_output=True, timeout=900
        )
        assert result.returncode == 0, result.stderr.decode()
        return result.stdout.decode()

    return run


@pytest.fixture(scope="session")
def go_subscriber(go, tmp_path_factory):
    program = tmp_path_factory.mktemp("go") / "subscriber"
    go("go", "build", "-o", program, ".")
    return [program]


@pytest.fixture(scope="session")
def python_subscriber():
    return [sys.executable, EXAMPLES / "python/subscriber.py"]


@pytest.fixture(params=["python", pytest.param("go", marks=pytest.mark.go)])
def example(request):
    """The command of each example in turn."""
    return request.getfixturevalue(f"{request.param}_subscriber")
