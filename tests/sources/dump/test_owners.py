"""Where a dump's events happened, from its objects and from what its events say."""

import json

import pytest

from tests.owners.objects import made, reference
from tests.sources.dump.helpers import CASES, contents, event, lines, saved
from tests.support.forking import run_forked

OPERATOR = CASES / "operator-owns-deployment.json"


def run(*arguments):
    done = run_forked(*arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def owners_of(found):
    return [f"{each['kind']}/{each['name']}" for each in found.get("owners", ())]


async def by_name(tmp_path, *values):
    found = await contents(saved(tmp_path, lines(*values)))
    return {each["name"]: each for each in found.listed}


def saying(owner, message, name="said", **fields):
    return event(name, involvedObject=reference(owner), message=message, **fields)


def about(kind, name, **fields):
    return event("asked", involvedObject=reference(made(kind, name)), **fields)


@pytest.mark.parametrize("selection", ["--selector=team=pay", "--workload=deploy/cart"])
def test_a_deployment_that_an_operator_owns_selects_its_pods(selection):
    shown = run("events", "--from-file", OPERATOR, selection)
    assert "BackOff" in shown
    assert "ScalingReplicaSet" in shown


@pytest.mark.parametrize(
    ("case", "owners"),
    [
        (
            "operator-owns-deployment",
            ["ReplicaSet/cart-7d9f8b6c5d", "Deployment/cart", "Shop/main"],
        ),
        ("job-known-from-events", ["Job/migrate"]),
        ("rollout-known-from-events", ["ReplicaSet/cart-7d9f8b6c5d", "Rollout/cart"]),
    ],
)
async def test_a_pod_and_its_owner_have_one_workload(case, owners):
    pod, owner = (await contents(CASES / f"{case}.json")).listed
    assert owners_of(pod) == owners
    assert pod["workload"] == owner["workload"] == pod["owners"][-1]


@pytest.mark.parametrize(
    ("owner", "message", "pod", "owners"),
    [
        ("DaemonSet/agent", "Created pod: agent-x2k4p", "agent-b4n7q", ["DaemonSet/agent"]),
        ("Job/a", "(combined from similar events): Created pod: a-0-x2k4p", "a-0-x2k4p", ["Job/a"]),
        ("Job/a", "Created\xa0pod:\xa0a-x2k4p", "a-x2k4p", ["Job/a"]),
        ("ReplicaSet/r", "Deleted pod: r-x2k4p", "r-x2k4p", ["ReplicaSet/r"]),
        ("Cluster/db", "create Pod db-0 in StatefulSet db successful", "db-0", ["Cluster/db"]),
        ("CronJob/c", "Created job by-hand", "by-hand-x2k4p", ["Job/by-hand", "CronJob/c"]),
        (
            "Rollout/w",
            "Scaled up ReplicaSet w-1 to 2",
            "w-1-x2k4p",
            ["ReplicaSet/w-1", "Rollout/w"],
        ),
        ("Chaos/monkey", "Deleted pod: agent-x2k4p", "agent-x2k4p", []),
        ("Pod/other", "Created pod: agent-x2k4p", "agent-x2k4p", []),
    ],
)
async def test_an_owners_own_event_says_whose_pod_it_is(tmp_path, owner, message, pod, owners):
    found = await by_name(tmp_path, about("Pod", pod), saying(made(*owner.split("/")), message))
    assert owners_of(found["asked"]) == owners


async def test_what_an_event_says_holds_only_in_its_own_namespace_and_cluster(tmp_path):
    job, message = made("Job", "migrate"), "Created pod: migrate-x2k4p"
    asked = about("Pod", "migrate-x2k4p", clusterName="eu")
    for fields, owners in (
        ({"clusterName": "eu"}, ["Job/migrate"]),
        ({"clusterName": "us"}, []),
        ({"clusterName": "eu", "metadata": {"namespace": "other"}}, []),
    ):
        found = await by_name(tmp_path, saying(job, message, **fields), asked)
        assert owners_of(found["asked"]) == owners


async def test_a_saved_pod_outranks_events_and_events_that_disagree_settle_nothing(tmp_path):
    claims = [saying(made("Job", name), "Created pod: p", name) for name in ("a", "b")]
    assert owners_of((await by_name(tmp_path, *claims, about("Pod", "p")))["asked"]) == []
    pod = made("Pod", "p", made("Job", "c"))
    found = await by_name(tmp_path, claims[0], about("Pod", "p"), pod)
    assert owners_of(found["asked"]) == ["Job/c"]


async def test_what_the_exporter_copied_leads_on_to_saved_owners(tmp_path):
    replicas = made("ReplicaSet", "r", made("Deployment", "web"), {"team": "pay"})
    asked = about("Pod", "r-x2k4p")
    asked["involvedObject"] |= made("Pod", "r-x2k4p", replicas, {"app": "web"})["metadata"]
    found = (await by_name(tmp_path, asked, replicas))["asked"]
    assert owners_of(found) == ["ReplicaSet/r", "Deployment/web"]
    assert found["labels"] == {"app": "web", "team": "pay"}


async def test_nodes_and_namespace_labels_come_from_saved_objects_and_outlast_them(tmp_path):
    pod = made("Pod", "p", made("Job", "j"), spec={"nodeName": "node-c"})
    shop = made("Namespace", "shop", None, {"team": "pay"}, namespace="")
    first = (await by_name(tmp_path, about("Pod", "p"), pod, shop))["asked"]
    again = (await contents(saved(tmp_path, json.dumps(first)))).listed[0]
    for found in (first, again):
        assert (found["node"], found["namespaceLabels"]) == ("node-c", {"team": "pay"})
        assert owners_of(found) == ["Job/j"]


@pytest.mark.parametrize(("sink", "selected"), [("by-workload", 2), ("by-label", 1)])
def test_sinks_select_the_pods_of_a_deployment_that_an_operator_owns(sink, selected):
    sinks = CASES / "operator-sinks.yaml"
    sent = run("sinks", "test", sinks, sink, "--dry-run", "--from-file", OPERATOR)
    assert len(sent.splitlines()) == selected
    assert "BackOff" in sent
