"""An installed kubetide, with the checkout out of sight."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import urllib.request
from pathlib import Path

import grpc
import pytest
from uv import find_uv_bin

from tests.support.server import Kubetide
from tests.support.tools import ORIGINAL_ENVIRONMENT

ROOT = Path(__file__).parents[2]
MODULE_OF_EXTRA = {
    "archive": "pyarrow",
    "aws": "aws_msk_iam_sasl_signer",
    "azure": "azure",
    "cel": "cel_expr_python",
    "kafka": "aiokafka",
    "mcp": "mcp",
    "otlp": "opentelemetry/proto",
    "templates": "minijinja",
}


def run(*command, cwd=None):
    subprocess.run(command, cwd=cwd, check=True, timeout=300)


def pip(*args):
    run(sys.executable, "-m", "pip", "--quiet", *args, "--no-deps", "--no-build-isolation")


def uv(*args):
    """Downloads from the package index, and has a cache that makes each further install quick."""
    command = [find_uv_bin(), "--quiet", *args]
    subprocess.run(command, env=ORIGINAL_ENVIRONMENT, check=True, timeout=600)


def assert_serves_the_demo(server):
    assert server.call("ListEvents").events
    for page in ("/", "/openapi.json"):
        with urllib.request.urlopen(f"http://{server.http}{page}", timeout=30) as response:
            assert b"kubetide" in response.read()


@pytest.fixture
def repository(tmp_path):
    """The working tree's package as a repository, so that only what git would keep is in it."""
    copy = tmp_path / "repository"
    shutil.copytree(ROOT / "service", copy / "service")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    run("git", "init", "--quiet", cwd=copy)
    run("git", "add", ".", cwd=copy)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    run("git", *identity, "commit", "--quiet", "--no-gpg-sign", "--message=copy", cwd=copy)
    return copy


def test_git_ignores_each_file_from_which_a_guide_makes_a_secret(tmp_path):
    guides = "".join(page.read_text() for page in (ROOT / "docs").rglob("*.md"))
    files = {*re.findall(r"--from-file=(?:[\w.-]+=)?([\w.-]+)", guides)}
    assert {"password", "slack-url.txt"} <= files
    shutil.copy(ROOT / ".gitignore", tmp_path)
    for name in files:
        (tmp_path / name).touch()
    run("git", "init", "--quiet", cwd=tmp_path)
    run("git", "add", ".", cwd=tmp_path)
    added = subprocess.check_output(["git", "ls-files"], cwd=tmp_path, text=True)
    assert added.split() == [".gitignore"]


def test_every_extra_is_checked_here_and_has_its_size_in_the_install_guide():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = declared["optional-dependencies"].keys() - {"dev"}
    guide = (ROOT / "docs/guides/install.md").read_text()
    assert set(re.findall(r"^\| `(\w+)` \| [\d.]+ \|", guide, re.MULTILINE)) == extras
    assert MODULE_OF_EXTRA.keys() == extras - {"all"}


@pytest.mark.parametrize("how", ["wheel", "git"])
def test_an_installed_package_serves_the_demo_and_the_page(repository, tmp_path, how):
    requirement = f"git+{repository.as_uri()}"
    if how == "wheel":
        pip("wheel", repository, f"--wheel-dir={tmp_path}")
        (requirement,) = tmp_path.glob("*.whl")
    pip("install", requirement, f"--target={tmp_path / 'site'}")
    shutil.rmtree(repository)

    # -S leaves out the editable install, which points into the checkout.
    command = [sys.executable, "-S", tmp_path / "site/bin/kubetide"]
    path = os.pathsep.join([str(tmp_path / "site"), sysconfig.get_path("purelib")])
    with Kubetide("--demo", command=command, env={"PYTHONPATH": path}) as server:
        assert_serves_the_demo(server)


@pytest.mark.integration
@pytest.mark.parametrize("extras", ["", "[all]"], ids=["plain", "all"])
@pytest.mark.parametrize("how", ["wheel", "git"])
def test_an_empty_environment_gets_all_that_the_demo_needs(repository, tmp_path, how, extras):
    url = f"git+{repository.as_uri()}"
    if how == "wheel":
        uv("build", "--wheel", repository, f"--out-dir={tmp_path}")
        (url,) = (wheel.as_uri() for wheel in tmp_path.glob("*.whl"))
    environment = tmp_path / "environment"
    uv("venv", f"--python={sys.executable}", environment)
    pins = f"--constraints={ROOT / 'constraints.txt'}"
    uv("pip", "install", f"--python={environment}", pins, f"kubetide{extras} @ {url}")
    shutil.rmtree(repository)

    for module in MODULE_OF_EXTRA.values():
        assert any(environment.glob(f"lib/*/site-packages/{module}")) == bool(extras), module

    program, alone = environment / "bin/kubetide", {"PYTHONPATH": ""}
    with Kubetide("--demo", command=[program], env=alone) as server:
        assert_serves_the_demo(server)
        command = [program, "events", f"--server={server.grpc}", "--output=json"]
        printed = subprocess.check_output(command, env=os.environ | alone, timeout=60)
        assert json.loads(printed.splitlines()[0])["reason"]
        command = [program, "why", "deploy/cart", f"--server={server.grpc}"]
        answer = subprocess.check_output(command, env=os.environ | alone, timeout=60)
        assert b"out of memory" in answer
        plugin = [environment / "bin/kubectl-tide", "--help"]
        assert b"why" in subprocess.check_output(plugin, env=os.environ | alone, timeout=60)

        expression = {"include": [{"expression": "event.reason != ''"}]}
        if extras:
            assert server.call("ListEvents", **expression).events
        else:
            with pytest.raises(grpc.RpcError, match=r"kubetide\[cel\]"):
                server.call("ListEvents", **expression)
