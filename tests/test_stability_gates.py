"""The gates, run on changed copies of the real protos and sources in a scratch repository."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.tools import tool

ROOT = Path(__file__).resolve().parent.parent
EVENT_PROTO = "protos/kubetide/v1/event.proto"
GENERATED = "service/kubetide/api/kubetide/v1/__init__.py"


class Checkout:
    def __init__(self, path):
        self.path = path
        # A git hook that runs the tests sets GIT_DIR to the real repository.
        self.env = {name: value for name, value in os.environ.items() if "GIT_" not in name}
        self.env |= {"GIT_CONFIG_GLOBAL": os.devnull, "PYTHONPATH": str(ROOT)}

    def run(self, *command):
        options = {"cwd": self.path, "env": self.env, "capture_output": True, "text": True}
        return subprocess.run(command, timeout=300, **options)

    def git(self, *args):
        result = self.run("git", "-c", "user.name=test", "-c", "user.email=test@localhost", *args)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def change(self, name, old, new):
        text = (self.path / name).read_text()
        assert old in text
        (self.path / name).write_text(text.replace(old, new, 1))

    def change_client(self, old, new):
        files = sorted(self.path.glob("service/kubetide/client/*.py"))
        self.change(next(file for file in files if old in file.read_text()), old, new)

    def check(self):
        return self.run(sys.executable, "-m", "scripts.check_compatibility")


@pytest.fixture
def checkout(tmp_path):
    tool("buf")
    for folder in ("protos", "service/kubetide/api", "service/kubetide/client"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("*.pyc"))
    (tmp_path / "service/kubetide/__init__.py").touch()
    checkout = Checkout(tmp_path)
    checkout.git("init")
    checkout.git("add", ".")
    checkout.git("commit", "-m", "Release")
    (tmp_path / "RELEASED").write_text(checkout.git("rev-parse", "HEAD"))
    return checkout


def test_additions_and_private_changes_pass(checkout):
    last_field = "google.protobuf.Struct object = 16;"
    checkout.change(EVENT_PROTO, last_field, f"{last_field}\n  string novelty = 999;")
    shutil.copytree(ROOT / "scripts", checkout.path / "scripts")
    assert checkout.run(sys.executable, "scripts/generate.py").returncode == 0
    assert "novelty" in (checkout.path / GENERATED).read_text()
    checkout.change_client("tls: bool = False,", "tls: bool = False, novelty: int = 0,")
    checkout.change_client("def batch_of(", "def renamed_helper(")
    checkout.change_client("= gaps_of(_first)", "= list(gaps_of(_first))")

    result = checkout.check()

    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("compatible with") == 2


def test_a_renumbered_field_fails_the_proto_gate_whatever_the_new_rules_say(checkout):
    checkout.change(EVENT_PROTO, "string host = 11;", "string host = 999;")
    checkout.change("protos/buf.yaml", "- FILE", "- FILE_NO_DELETE")
    checkout.git("commit", "-am", "Break the protos")

    result = checkout.check()

    assert result.returncode == 1
    assert "protos: BROKEN" in result.stdout
    assert 'field "11" with name "host"' in result.stdout
    assert "Python API: compatible" in result.stdout


def test_each_break_in_the_python_api_is_named(checkout):
    checkout.change_client("async def summary(", "async def summarise(")
    checkout.change_client("tls: bool = False,", "tls: bool = True,")
    checkout.change_client("earliest: bool = False,", "")
    checkout.change_client("    field_path: str\n", "")
    checkout.change(GENERATED, "class EventServiceStub(", "class Renamed(")

    result = checkout.check()

    assert result.returncode == 1
    assert "protos: compatible" in result.stdout
    assert "Python API: BROKEN" in result.stdout
    for broken in ("Client.summary", "(tls)", "(earliest)", ".field_path", "EventServiceStub"):
        assert broken in result.stdout


@pytest.mark.parametrize(
    ("released", "cause"),
    [("1" * 40, "is not in this repository"), ("HEAD", "full id"), (None, "cannot read RELEASED")],
)
def test_without_a_released_commit_the_check_fails_and_says_why(checkout, released, cause):
    (checkout.path / "RELEASED").unlink()
    if released:
        (checkout.path / "RELEASED").write_text(released)

    result = checkout.check()

    assert result.returncode == 1
    assert cause in result.stderr
    assert result.stderr.count("\n") == 1
