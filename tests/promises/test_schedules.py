"""The six promises, over seeded random schedules of faults on a real control plane."""

import os
import random

import pytest

from tests.promises.checkers import Gap, breaches
from tests.promises.run import HARMLESS, LOSSY, SLOW, Run
from tests.support.messages import RESET, UPSTREAM

FIRST_SOAK_SEED = int(os.environ.get("KUBETIDE_TEST_SEED", "100"))
SOURCES = pytest.mark.parametrize("whole_cluster", [True, False], ids=["cluster", "namespaces"])


def gaps_in(history):
    return [
        delivery.item
        for subscriber in history.subscribers
        for delivery in subscriber.deliveries
        if isinstance(delivery.item, Gap)
    ]


@SOURCES
def test_a_roaming_subscriber_sees_each_version_exactly_once(cluster, tmp_path, whole_cluster):
    history = Run(cluster, tmp_path, seed=1, whole_cluster=whole_cluster).through(HARMLESS)
    assert breaches(history) == {}
    assert gaps_in(history) == []
    assert {replica for _, replica, _ in history.subscribers[0].deliveries} == {"one", "two"}


@SOURCES
def test_the_promises_hold_when_history_is_lost(own_cluster, tmp_path, whole_cluster):
    faults = (*LOSSY, "restore_etcd" if whole_cluster else "restart_api_server")
    history = Run(own_cluster, tmp_path, seed=2, whole_cluster=whole_cluster).through(faults)
    assert breaches(history) == {}
    kinds = {gap.kind for gap in gaps_in(history)}
    assert kinds >= ({UPSTREAM, RESET} if whole_cluster else {UPSTREAM})


def soak_case(seed):
    """Every third has the API server's watch cache on for events, as some large clusters do."""
    flags = ["--watch-cache-sizes=events#1000"] if seed % 3 == 0 else []
    return pytest.param(seed, {"apiserver_flags": flags}, id=str(seed))


@pytest.mark.soak
@pytest.mark.parametrize(
    ("seed", "own_cluster"),
    [soak_case(FIRST_SOAK_SEED + offset) for offset in range(12)],
    indirect=["own_cluster"],
)
def test_the_promises_hold_over_a_long_schedule(own_cluster, tmp_path, seed):
    faults = random.Random(seed).choices((*HARMLESS, *LOSSY, *LOSSY, *SLOW), k=20)
    history = Run(own_cluster, tmp_path, seed, whole_cluster=seed % 2 == 0).through(faults)
    assert breaches(history) == {}
