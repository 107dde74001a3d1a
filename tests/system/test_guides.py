"""The files and commands that the guides give a user work as the guides say."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from kubetide.sinks.config import sinks_file
from tests.support.server import Kubetide
from tests.support.tools import GO_SETTINGS, tool
from tests.support.waiting import wait_until

ROOT = Path(__file__).parents[2]


def blocks(guide: str, language: str) -> list[str]:
    text = (ROOT / f"docs/guides/{guide}.md").read_text()
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def yaml_blocks(guide: str) -> list[str]:
    return blocks(guide, "yaml")


def run_shell(script: str, folder: Path) -> subprocess.CompletedProcess[str]:
    programs = f"{Path(sys.executable).parent}:{tool('helm').parent}:{os.defpath}"
    environment = {"PATH": programs, "HOME": str(folder)}
    command = ["sh", "-c", script]
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=60
    )


@pytest.mark.parametrize("guide", ["logs", "chat", "fleet"])
def test_a_guides_sinks_files_are_valid(guide):
    # The chart's values spell the page's address as pageUrl.
    files = [block for block in yaml_blocks(guide) if "pageUrl" not in block]
    assert files
    for text in files:
        assert sinks_file.parse(text.encode(), guide)


def test_the_chart_renders_with_the_guides_values():
    for values in (*yaml_blocks("install"), *yaml_blocks("chat")[1:]):
        command = [tool("helm"), "template", "kubetide", ROOT / "helm/kubetide", "--values=-"]
        done = subprocess.run(
            command,
            input=values,
            env=os.environ | GO_SETTINGS,
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert done.returncode == 0, done.stderr


def test_checking_the_charts_sinks_finds_what_helm_cannot_and_spares_the_users_file(tmp_path):
    (script,) = (block for block in blocks("logs", "sh") if "helm template" in block)
    (tmp_path / "helm").symlink_to(ROOT / "helm")
    (tmp_path / "sinks.yaml").write_text("mine")
    values = "sinks: [{name: a, include: [{types: [Warnign]}], stdout: {}}]"
    (tmp_path / "my-values.yaml").write_text(values)
    assert "Did you mean `Warning`?" in run_shell(script, tmp_path).stderr
    assert (tmp_path / "sinks.yaml").read_text() == "mine"


def test_the_exporters_configuration_converts_as_shown(tmp_path):
    (tmp_path / "config.yaml").write_text(yaml_blocks("moving-over")[0])
    shown, converted = blocks("moving-over", "console")[0].split("$ cat sinks.yaml\n")
    command, *notices = shown.splitlines()
    assert run_shell(command.removeprefix("$ "), tmp_path).stderr.splitlines() == notices
    written = (tmp_path / "sinks.yaml").read_text()
    assert yaml.safe_load(written) == yaml.safe_load(converted)


def test_the_subscriber_stops_quietly_on_ctrl_c(tmp_path):
    with Kubetide("--demo") as server:
        program = blocks("subscriber", "python")[0].replace("127.0.0.1:50051", server.grpc)
        # A test run in the background of a shell would pass on an ignored SIGINT.
        prelude = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        command = [sys.executable, "-c", prelude + program]
        with subprocess.Popen(
            command, cwd=tmp_path, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        ) as process:
            try:
                wait_until((tmp_path / "cursor").exists, "a saved cursor")
            finally:
                process.send_signal(signal.SIGINT)
            _, errors = process.communicate(timeout=30)
    assert process.returncode == 0
    assert "Traceback" not in errors


def test_the_install_guides_image_has_the_tag_that_the_chart_asks_for():
    chart = yaml.safe_load((ROOT / "helm/kubetide/Chart.yaml").read_text())
    tags = re.findall(r"kubetide:(\d[\d.]*)", (ROOT / "docs/guides/install.md").read_text())
    assert set(tags) == {chart["appVersion"]}
