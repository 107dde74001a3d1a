"""An installed kubetide, with the checkout out of sight."""

import os
import shutil
import subprocess
import sys
import sysconfig
import urllib.request
from pathlib import Path

import pytest

from tests.support.server import Kubetide

ROOT = Path(__file__).parents[2]


def run(*command, cwd=None):
    subprocess.run(command, cwd=cwd, check=True, timeout=300)


def pip(*args):
    run(sys.executable, "-m", "pip", "--quiet", *args, "--no-deps", "--no-build-isolation")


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
        assert server.call("ListEvents").events
        for page in ("/", "/openapi.json"):
            with urllib.request.urlopen(f"http://{server.http}{page}", timeout=30) as response:
                assert b"kubetide" in response.read()
