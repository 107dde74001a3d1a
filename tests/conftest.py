"""Fixtures for every test, and isolation from the machine's own settings."""

import asyncio
import fcntl
import gc
import inspect
import logging
import os
import tempfile

import pytest
import structlog

from tests.support.control_plane import ControlPlane

CLUSTER_FIXTURES = {"cluster", "own_cluster"}


def pytest_configure(config):
    config.addinivalue_line("markers", "cluster: runs against a real Kubernetes API server")
    # With every test module loaded, Python's default of 700 makes garbage collection costly.
    gc.set_threshold(50_000)


@pytest.hookimpl(tryfirst=True)
def pytest_collection(session):
    # Before test modules are imported, since kubernetes_asyncio reads KUBECONFIG on import, and
    # after xdist has started its workers, whose downloads may need the proxy settings.
    for name in list(os.environ):
        is_ours = name.startswith("KUBETIDE_") and not name.startswith("KUBETIDE_TEST_")
        is_clusters = name.startswith(("KUBERNETES_", "HELM_", "ETCD_", "ETCDCTL_"))
        if is_ours or is_clusters or name.lower().endswith("_proxy"):
            del os.environ[name]
    # Tests start kubetide a hundred times, and each would compile it afresh.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    home = tempfile.TemporaryDirectory(prefix="kubetide-home-")
    session.config.add_cleanup(home.cleanup)
    # Left unset, it would mean ~/.kube/config.
    os.environ["KUBECONFIG"] = os.path.join(home.name, "no-kubeconfig")
    os.environ["XDG_DATA_HOME"] = home.name


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """Workers take turns at a module, so that in a fresh clone only the first has to compile it."""
    if not isinstance(collector, pytest.Module):
        return (yield)
    with collector.path.open() as module:
        fcntl.flock(module, fcntl.LOCK_EX)
        return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if CLUSTER_FIXTURES.intersection(item.fixturenames):
            item.add_marker("cluster")


def pytest_collection_finish():
    # The modules and the tests stay to the end, so the garbage collector can pass over them.
    gc.freeze()


@pytest.fixture(scope="session")
def cluster():
    """The shared control plane. Keep to your own namespaces, and never fault it."""
    with ControlPlane() as control_plane:
        yield control_plane


@pytest.fixture
def namespace(cluster):
    """A new, empty namespace in the shared control plane."""
    return cluster.create_namespace()


@pytest.fixture
def own_cluster(request):
    """A control plane for one test to break. Indirect parameters go to `ControlPlane`."""
    with ControlPlane(**getattr(request, "param", {})) as control_plane:
        yield control_plane


@pytest.fixture(autouse=True)
def _unconfigured_logs():
    """A command that an earlier test ran in this process has configured them its own way."""
    structlog.reset_defaults()
    logging.getLogger("kubetide").setLevel(logging.NOTSET)


@pytest.fixture(autouse=True)
def _check_async_tests_for_leaks(request):
    # Set up first and so torn down last, after the fixtures that own tasks.
    if inspect.iscoroutinefunction(request.function):
        request.getfixturevalue("_no_leaked_tasks")


@pytest.fixture
async def _no_leaked_tasks():
    yield
    if tasks := asyncio.all_tasks() - {asyncio.current_task()}:
        # A task that was just cancelled needs a moment to unwind.
        _, leaked = await asyncio.wait(tasks, timeout=2)
        if leaked:
            pytest.fail(f"the test left tasks running: {leaked}", pytrace=False)
