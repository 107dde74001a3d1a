import logging
import shlex
from contextlib import contextmanager

import pytest
import structlog
from click.testing import CliRunner

from kubetide.cli.main import main
from tests.connect.installed import CONFIG_MAP, Installed, Person, write_kubeconfig
from tests.connect.kubelet import Kubelet
from tests.support.forking import Forked
from tests.support.waiting import wait_until


@pytest.fixture(scope="session")
def kubelet(cluster):
    with Kubelet(cluster) as running:
        yield running


@pytest.fixture(scope="session")
def release(cluster, kubelet, tmp_path_factory):
    """Only its second pod runs, so every reader has to pass over the first."""
    installed = Installed(cluster, kubelet, tmp_path_factory.mktemp("release"))
    # Only kubetide can still tell of this one.
    forgotten = cluster.create_event(installed.watched, message="kept by kubetide")
    with installed.replica() as installed.server:
        cluster.delete_event(forgotten)
        installed.run("kubetide-1", installed.server)
        yield installed


@pytest.fixture
def change_release(cluster, release):
    before = cluster.request("GET", CONFIG_MAP)["data"]
    yield lambda data: cluster.request("PATCH", CONFIG_MAP, {"data": data})
    cluster.request("PATCH", CONFIG_MAP, {"data": before})


@pytest.fixture
def person(cluster, namespace):
    return Person(cluster, namespace)


@pytest.fixture
def contexts(cluster, tmp_path, monkeypatch):
    """Writes the kubeconfig that commands will find."""
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    return lambda **named: write_kubeconfig(tmp_path / "kubeconfig", cluster, named)


@pytest.fixture
def cli(monkeypatch):
    """Runs a command line in this process, which is quick."""
    monkeypatch.setattr(logging.root, "handlers", [])
    yield lambda line, program=main: CliRunner().invoke(
        program, shlex.split(line), catch_exceptions=False
    )
    structlog.reset_defaults()


@pytest.fixture
def started(tmp_path):
    """Runs a command that goes on. Gives a function that waits for a text, and gives all so far."""

    @contextmanager
    def start(line):
        log = tmp_path / "output"

        def until(text):
            def is_there():
                assert process.poll() is None, log.read_text()
                return text in log.read_text()

            wait_until(is_there, repr(text), timeout=90)
            return log.read_text()

        log.write_text("")
        process = Forked(shlex.split(line), log, log)
        try:
            yield until
            process.terminate()
            assert process.wait(30) == 143
            assert "Traceback" not in log.read_text()
        finally:
            process.kill()
            process.wait()
            print(log.read_text())

    return start
