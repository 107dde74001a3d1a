import json
from urllib.request import urlopen

from tests.support.server import Kubetide


def test_every_event_of_the_demo_has_a_known_workload_and_its_team():
    with Kubetide("--demo") as server, server.watch(earliest=True) as watch:
        events = watch.until_live().events
    seen = {
        (f"{event.workload.kind}/{event.workload.name}", event.labels.get("team"))
        for event in events
        if event.regarding.kind != "Node"
    }
    assert seen == {
        ("Deployment/web", "storefront"),
        ("Deployment/cart", "storefront"),
        ("Deployment/checkout", "payments"),
        ("Deployment/ledger", "payments"),
        ("StatefulSet/postgres", "data"),
        ("Job/trainer", "data"),
        ("CronJob/backup", "data"),
    }
    assert all(e.namespace_labels["team"] == e.labels["team"] for e in events if e.labels)
    assert all(e.node for e in events if e.reason == "Scheduled" or e.regarding.kind == "Node")


def test_the_demo_has_the_recorders_events_and_an_oom_kill_after_a_lowered_limit():
    with Kubetide("--demo") as server, server.watch(earliest=True) as watch:
        events = [e for e in watch.until_live().events if e.reporter == "kubetide.dev/recorder"]
    assert {event.reason for event in events} == {
        *("OOMKilled", "ContainerFailed", "PodDisrupted"),
        *("TemplateChanged", "RolloutStalled", "RolloutComplete"),
    }
    _, _, change, kill, *_ = (event.message for event in events if event.workload.name == "cart")
    assert "resources.limits.memory of cart from 512Mi to 64Mi" in change
    assert "OOM-killed (memory limit 64Mi)" in kill


def test_the_demo_has_an_oom_kill_after_a_change_a_quota_a_lost_node_and_a_recovery():
    with Kubetide("--demo") as server, urlopen(f"http://{server.http}/v1/problems") as answer:
        problems = json.load(answer)["problems"]

    def having(cause, state="PROBLEM_STATE_ONGOING"):
        return [each for each in problems if (each["cause"], each["state"]) == (cause, state)]

    assert "from 512Mi to 64Mi" in having("oom_killed")[0]["change"]["message"]
    # Each round has its own, which the next round's rollback resolves.
    assert len(having("oom_killed")) == 1
    assert len(having("oom_killed", "PROBLEM_STATE_RESOLVED")) >= 4
    assert [each["objects"] for each in problems if each["cause"] == "claim_unbound"] == [2]
    assert having("quota", "PROBLEM_STATE_QUIET")[0]["subject"] == "team-budget"
    lost = having("node_not_ready")
    assert len({each["subject"] for each in lost}) == 1
    assert {each["workload"]["kind"] for each in lost} == {"Node", "Deployment"}
    recovery = having("image_not_found", "PROBLEM_STATE_RESOLVED")[0]
    assert recovery["workload"]["name"] == "web"
