"""What the command line prints is itself a dump."""

import json
import os
import pty
import subprocess

import pytest

from tests.sources.dump.helpers import SAMPLES, contents, event, lines, saved
from tests.support.forking import run_forked
from tests.support.server import KUBETIDE


@pytest.mark.parametrize("form", ["json", "yaml"])
async def test_its_output_is_read_back_as_the_same_events(form, tmp_path):
    done = run_forked("events", "--from-file", SAMPLES / "list.json", "-o", form)
    assert done.returncode == 0, done.stderr
    printed = done.stdout
    assert await contents(saved(tmp_path, printed)) == await contents(SAMPLES / "list.json")


def test_on_a_terminal_progress_is_one_line_that_is_wiped_for_a_notice(tmp_path):
    path = saved(tmp_path, lines(*[{"kind": "ConfigMap", "data": "x" * 500_000}] * 10, event()))
    screen, terminal = pty.openpty()
    try:
        printed = _events(path, "-o", "json", stderr=terminal).stdout
        os.write(terminal, b"$")
        shown = ""
        while not shown.endswith("$"):
            shown += os.read(screen, 1 << 16).decode()
    finally:
        os.close(screen)
        os.close(terminal)

    assert json.loads(printed)["name"] == "web-0.1"
    assert "\rkubetide: reading the dump: 49%\r" in shown
    assert f"  \rkubetide: {path}: skipped 10 objects" in shown
    assert shown.count("\n") == 1


def _events(path, *flags, **options):
    command = [*KUBETIDE, "events", "--from-file", path, *flags]
    return subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=120, **options)
