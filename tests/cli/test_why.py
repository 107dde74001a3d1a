"""`kubetide why` on dumps: a real kubelet's recordings, and made-up events."""

import json
import re
from pathlib import Path
from urllib.request import urlopen

import msgspec
import pytest
from wcwidth import wcswidth

from kubetide.cli.incidents import aimed
from kubetide.client import Client
from kubetide.problems import advice
from kubetide.recorder.pod_fields import Pod
from kubetide.recorder.pods import pod_facts
from tests.cli.dumps import event, write
from tests.cli.made_up import HOSTILE
from tests.cli.test_process import on_terminal
from tests.recorder.helpers import recording
from tests.support.server import Kubetide

TESTS = Path(__file__).parents[1]
RECORDER = {"source": {"component": "kubetide.dev/recorder"}}
POD = "Pod/checkout-7c9d6b8f54-x2x4z"
FIXED_POD = "Pod/checkout-5d8fb4997f-x2x4z"
WEBHOOK_DOWN = 'Error creating: failed calling webhook "policy.example.com": connection refused'
UNDO = "kubectl -n shop rollout undo deploy/checkout"


def recorded(name, *kinds):
    folders = {"events": "problems", "pods": "recorder"}
    return " ".join(
        f"--from-file {TESTS}/{folders[kind]}/recordings/{name}.{kind}.jsonl" for kind in kinds
    )


def warning(name, about, reason, message, last="10:00:00", **fields):
    return event(name, about, reason, last, type="Warning", message=message, **fields)


def change(name, last, what="by helm: app memory limit 512Mi -> 64Mi", about="checkout"):
    about, message = f"Deployment/{about} apps/v1", f"Template changed {what}."
    return event(name, about, "TemplateChanged", last, message=message, **RECORDER)


def oom(name, last, pod=POD):
    facts = {"kubetide.dev/container": "app", "kubetide.dev/memory-limit": "64Mi"}
    message = "Container app was OOM-killed (memory limit 64Mi) after 6s."
    made = warning(name, pod, "OOMKilled", message, last, metadata={"annotations": facts})
    made["involvedObject"]["fieldPath"] = "spec.containers{app}"
    return made | RECORDER


def refused(name, message, namespace="shop", last="10:00:00"):
    about = f"StatefulSet/{name} apps/v1"
    return warning(f"{name}{last}", about, "FailedCreate", message, last, namespace=namespace)


def retired(last):
    message = "Scaled down replica set checkout-7c9d6b8f54 from 1 to 0"
    return event("s", "Deployment/checkout apps/v1", "ScalingReplicaSet", last, message=message)


def on_day(day, made):
    return json.loads(json.dumps(made).replace("2024-05-01", f"2024-05-{day:02}"))


@pytest.fixture
def why(cli, tmp_path):
    def run(events, flags=""):
        result = cli(f"why --from-file {write(tmp_path / 'dump.jsonl', events)} {flags}")
        assert result.exit_code == 0, result.output
        return result.stdout

    return run


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("oom-loop", "Container app was killed 4 times in 1 pod, at its limit of 32Mi."),
        ("exit1-at-once", "Container app failed 4 times in 1 pod, with exit code 1."),
        ("job-oom", "Job/j in job-oom: out of memory"),
        ("missing-secret-env", "kubectl -n missing-secret-env describe secret absent"),
        ("delete-143", "No problems from "),
        ("sidecar-job", "No problems from "),
    ],
)
def test_a_dumps_pods_say_why_containers_died(cli, name, said):
    assert said in cli(f"why {recorded(name, 'events', 'pods')}").stdout


def test_the_pods_status_is_not_among_the_events(cli):
    for command in ("events", "top"):
        shown = cli(f"{command} {recorded('oom-loop', 'events', 'pods')}").stdout
        assert "BackOff" in shown
        assert "OOMKilled" not in shown


def test_a_raw_list_of_pods_is_enough(why):
    pod = recording("oom-loop")[-1]["object"]
    item = {key: pod[key] for key in ("metadata", "spec", "status")}
    listed = {"apiVersion": "v1", "items": [item], "kind": "PodList", "metadata": {}}
    assert "Pod/p in oom-loop: out of memory" in why([listed])


def test_a_death_that_a_recorder_wrote_is_counted_once(why):
    pods, written, digest = [line["object"] for line in recording("oom-loop")], [], b""
    for pod in pods:
        facts, digest = pod_facts(msgspec.convert(pod, Pod), digest)
        written += [fact.to_event() for fact in facts]
    assert "killed 4 times in 1 pod" in why([pods[-1], *written])


def test_a_crash_loop_with_no_known_death_says_how_to_see_one(cli):
    files = recorded("oom-loop", "events")
    result = cli(f"why {files}")
    assert "no Event shows why" in result.stdout
    assert "Save the pods too" in result.stderr
    with Kubetide(*files.split()) as server:
        shown = cli("why", KUBETIDE_SERVER=server.grpc).stdout
    assert "`kubetide why --from-file` reads its pods too" in shown
    assert "--record" not in shown


def test_a_dump_that_has_pods_is_not_asked_for_them(cli):
    result = cli(f"why {recorded('oom-loop', 'events')} {recorded('delete-143', 'pods')}")
    assert "No pod's status in this dump shows why" in result.stdout
    assert "the pods too" not in result.stdout + result.stderr


def test_a_change_before_the_problem_is_shown_with_the_way_back(why):
    events = [change("c", "09:59:49"), oom("a", "10:00:00"), oom("b", "10:12:00")]
    lines = why(events, "deploy/checkout").splitlines()
    assert lines[:3] == [
        "Deployment/checkout in shop: out of memory since 2024-05-01 10:00 (12m, ongoing, new)",
        "  Container app was killed 2 times in 1 pod, at its limit of 64Mi.",
        "  Changed 11s before, by helm: app memory limit 512Mi -> 64Mi.",
    ]
    assert f"    {UNDO}  # if the change is to blame" in lines


@pytest.mark.parametrize(
    "changes",
    [[change("c", "07:00:00")], [change("c", "09:59:49"), change("d", "10:00:30")]],
    ids=["long before", "changed again"],
)
def test_undo_is_not_suggested_where_it_may_do_harm(why, changes):
    shown = why([*changes, oom("a", "10:00:00"), oom("b", "10:00:20")])
    assert "Changed" in shown
    assert "rollout undo" not in shown


FAILED_FIX = [
    change("c", "09:59:49"),
    oom("a", "10:00:00"),
    oom("b", "10:00:20"),
    change("d", "10:05:00", "by helm: app memory limit 64Mi -> 65Mi"),
    oom("e", "10:05:07", FIXED_POD),
]


def test_a_failed_fix_is_told_in_order_and_is_not_to_be_undone(why):
    shown = why(FAILED_FIX)
    assert shown.splitlines()[:5] == [
        "Deployment/checkout in shop: out of memory since 2024-05-01 10:00 (5m8s, ongoing)",
        "  Container app was killed 2 times in 1 pod, at its limit of 64Mi.",
        "  Changed 11s before, by helm: app memory limit 512Mi -> 64Mi.",
        "  Changed again at 2024-05-01 10:05:00, by helm: app memory limit 64Mi -> 65Mi.",
        "  It failed again 7s after that. "
        "Container app was killed once in 1 pod, at its limit of 64Mi.",
    ]
    draft = why(FAILED_FIX, "-o markdown")
    assert re.findall(r"- \S+ (\S+) \*\*([\w ]+)", draft) == [
        ("09:59:49", "Changed"),
        ("10:00:00", "Began"),
        ("10:05:00", "Changed"),
        ("10:05:07", "Failed again"),
        ("10:05:08", "Ongoing"),
    ]
    assert "rollout undo" not in shown + draft


@pytest.mark.parametrize(
    ("what", "is_told_again"),
    [("by helm: image of app from 1 to 2", False), ("by helm: env DB of app", True)],
)
@pytest.mark.parametrize("fails_again", [True, False])
def test_a_change_that_is_made_again_is_told_once(why, what, is_told_again, fails_again):
    events = [change("c", "09:59:49", what), oom("a", "10:00:00"), change("d", "10:05:00", what)]
    shown = why(events + [oom("e", "10:05:07", FIXED_POD)] * fails_again)
    assert shown.count(what) == 1 + is_told_again
    assert ("failed again" in shown) == (is_told_again and fails_again)
    assert "rollout undo" not in shown


@pytest.mark.parametrize("flags", ["", "--since 2024-05-01T10:06:00Z", FIXED_POD])
def test_undo_does_not_lead_back_to_a_failure_that_has_ended_or_is_filtered_out(why, flags):
    shown = why([*FAILED_FIX, retired("10:05:02"), oom("f", "10:07:00", FIXED_POD)], flags)
    assert "It was already failing before this change (out of memory)." in shown
    assert "rollout undo" not in shown


def test_undo_does_not_lead_back_to_a_failure_of_another_cause(why):
    missing = warning("m", FIXED_POD, "Failed", 'Error: secret "db" not found', "10:05:07")
    shown = why([*FAILED_FIX[:-1], missing])
    assert "missing Secret" in shown
    assert "rollout undo" not in shown


def test_undo_is_suggested_if_the_template_before_had_recovered(why):
    shown = why([oom("a", "10:00:00"), retired("10:01:00"), *FAILED_FIX[-2:]])
    assert UNDO in shown
    assert "already failing" not in shown


def test_a_rollback_says_what_it_changed(why):
    back = change("d", "10:01:00", "by kubectl: app memory limit 64Mi -> 512Mi")
    unrelated = change("e", "10:09:00", "by helm: image")
    shown = why([*FAILED_FIX[:3], back, retired("10:01:05"), unrelated])
    assert "no longer reported" in shown
    assert "scaled to zero. That does not show that the workload is healthy." in shown
    assert (
        "Changed again at 2024-05-01 10:01:00, by kubectl: app memory limit 64Mi -> 512Mi." in shown
    )


def test_an_ongoing_problem_that_has_gone_silent_says_when_it_was_last_seen(why):
    events = [oom("a", "10:00:00"), event("later", "Pod/other", last="10:00:48")]
    assert "(49s, ongoing, last seen 2024-05-01 10:00:00)" in why(events)
    assert "after 49s. Last seen at 2024-05-01 10:00:00." in why(events, "-o markdown")


@pytest.mark.parametrize("cause", [cause for cause, it in advice.ADVICE.items() if it.template])
def test_every_causes_command_is_safe_to_print(cause):
    command = advice.command(cause, namespace="a", kind="Job", name="b", subject="c", pod="d")
    assert aimed(command, None, "") == command


def test_only_an_entry_that_is_marked_new_brings_the_note_on_new(why):
    assert '"New"' in why([oom("a", "10:00:00")], "checkout")
    assert "new" not in why([oom("a", "09:00:00"), oom("b", "10:00:00")], "checkout").lower()


def test_a_server_is_sent_no_window_that_the_user_did_not_give(cli, monkeypatch):
    sent, problems = [], Client.problems

    async def spy(client, *filters, **request):
        sent.append((request["since"], request["until"]))
        return await problems(client, *filters, **request)

    monkeypatch.setattr(Client, "problems", spy)
    with Kubetide("--demo") as server:
        shown = cli("why deploy/ledger -n payments", KUBETIDE_SERVER=server.grpc).stdout
    assert "in the last 1h" in shown
    # The second asks who else was hit.
    assert sent == [(None, None)] * 2


def test_a_pod_or_a_node_leads_to_the_whole_problem(why):
    other = oom("b", "10:01:00", "Pod/checkout-7c9d6b8f54-b2b4z")
    other["source"] = other["source"] | {"host": "node-2"}
    events = [oom("a", "10:00:00"), other, oom("c", "10:00:00", "Pod/cart-7c9d6b8f54-x2x4z")]
    for named in (POD.lower(), "no/node-2"):
        shown = why(events, named)
        assert "killed 2 times in 2 pods" in shown
        assert "cart" not in shown


@pytest.mark.parametrize(
    ("now", "state"),
    [
        ("10:02:00", "possibly transient"),
        ("10:06:00", "ongoing"),
        ("23:00:00", "no longer reported"),
    ],
)
def test_a_pending_pod_is_no_longer_reported_only_after_a_silence(why, now, state):
    message = "0/3 nodes are available: 3 node(s) were unschedulable."
    events = [warning("a", POD, "FailedScheduling", message), event("b", "Pod/other", last=now)]
    assert f", {state}" in why(events, "--since 2024-05-01")
    assert f"**{state.capitalize()}**" in why(events, "--since 2024-05-01 -o markdown")


def test_a_problem_that_was_scaled_away_as_it_failed_is_not_called_transient(why):
    assert "no longer reported" in why([oom("a", "10:00:00"), retired("10:00:00")])


def test_a_dumps_facts_have_no_age_limit(why):
    stalled = {"type": "Progressing", "reason": "ProgressDeadlineExceeded"}
    deployment = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"namespace": "shop", "name": "web", "uid": "1"},
        "status": {"conditions": [stalled | {"lastUpdateTime": "2022-01-01T00:00:00Z"}]},
    }
    shown = why([deployment, event("e", "Pod/a")])
    assert re.match(r"Deployment/web in shop: rollout stalled since 2022-01-01 .*ongoing", shown)
    assert "1 problem (1 ongoing)" in shown


def test_a_shared_cause_is_one_entry_and_a_containers_is_not(why):
    down = WEBHOOK_DOWN
    events = [refused("a", down), refused("b", down), refused("c", down, "bank")]
    events += [oom("x", "10:00:00"), oom("y", "10:00:00", "Pod/cart-7c9d6b8f54-x2x4z")]
    shown = why(events)
    assert re.match(r"3 workloads in 2 namespaces: .* \(policy.example.com\) since", shown)
    assert "Hit: StatefulSet/c in bank; StatefulSet/a, StatefulSet/b in shop." in shown
    assert "kubectl get validatingwebhookconfigurations,mutatingwebhookconfigurations" in shown
    assert shown.count("out of memory") == 2
    assert "Also hit: StatefulSet/c in bank; StatefulSet/b in shop." in why(events, "sts/a")


@pytest.mark.parametrize("width", [80, 120])
def test_many_problems_fit_one_screen_and_the_rest_are_counted(cli, tmp_path, width):
    events = [oom(f"o{n}", "10:00:00", f"Pod/app{n}-7c9d6b8f54-x2x4z") for n in range(60)]
    with Kubetide("--from-file", write(tmp_path / "many.jsonl", events)) as server:
        shown = re.sub(r"\x1b\[[\d;]*m", "", on_terminal(server, width, "why"))
        everything = cli("why --all", KUBETIDE_SERVER=server.grpc).stdout
    assert len(shown.splitlines()) < 24
    assert max(map(wcswidth, shown.splitlines())) <= width
    left_out = int(re.search(r"Not\s+shown:\s+(\d+)", shown)[1])
    assert f"By cause: out of memory ({left_out})." in shown
    assert left_out + shown.count("Deployment/") == 60 == everything.count("out of memory")


def test_at_size_groups_name_their_namespace_and_the_rest_are_counted_by_cause(why):
    quota = "Error creating: exceeded quota: compute, requested: pods=1"
    events = [refused(f"q{n}", quota, f"ns{n % 2}", "10:01:00") for n in range(4)]
    events += [oom(f"o{n}", "10:00:00", f"Pod/app{n}-7c9d6b8f54-x2x4z") for n in range(1100)]
    events += [warning(f"w{n}", f"Pod/p{n}", "Odd", "odd", namespace="bank") for n in range(7)]
    shown = why(events)
    assert all(f"2 workloads in {each}: refused by a quota" in shown for each in ("ns0", "ns1"))
    assert "1,111 problems (1,111 ongoing)" in shown
    hidden = 1100 - shown.count("Deployment/")
    assert f"By cause: out of memory ({hidden:,}), other warning (7)." in shown
    assert f"By namespace: shop ({hidden:,}), bank (7)." in shown
    assert len(shown.splitlines()) <= 40


def test_entries_are_ranked_by_the_time_that_they_show(why):
    quota = "Error creating: exceeded quota: compute, requested: pods=1"
    events = [refused("a", quota), refused("b", quota, last="10:04:00"), oom("o", "10:02:00")]
    assert re.findall(r"since \S+ (\S+)", why(events)) == ["10:02", "10:00"]


@pytest.mark.parametrize("output", ["text", "markdown"])
def test_all_cuts_nothing(why, output):
    shown = why([refused(f"db{n}", WEBHOOK_DOWN) for n in range(60)], f"--all -o {output}")
    assert len({*re.findall(r"StatefulSet/db\d+", shown)}) == 60
    assert not re.search("…| more", shown)


def test_new_leaves_out_what_was_there_before(why):
    old = "Pod/cart-7c9d6b8f54-x2x4z"
    events = [oom("a", "10:00:00", old), on_day(4, oom("b", "10:00:00", old))]
    shown = why([*events, on_day(4, oom("c", "10:00:00"))], "--new --since 2024-05-03")
    assert "Deployment/checkout" in shown
    assert "cart" not in shown
    assert "Problems that are not new: 1." in why(events, "--new --since 2024-05-03")


def test_no_problems_says_what_was_looked_at(cli):
    shown = cli("why deploy/wbe -n shop")
    assert shown.stdout.startswith("No events of deploy/wbe in shop from 2024-05-01 01:00:00")
    assert "No problems" not in shown.stdout
    assert "Did you mean --workload Deployment/web?" in shown.stderr.splitlines()[0]
    healthy = cli("why -n bulk").stdout
    assert healthy.startswith("No problems in bulk from ")
    assert "Looked at 450 events (0 Warnings), counting repeats." in healthy


def test_json_is_what_rest_gives(cli, night):
    since, until = "2024-05-01T00:00:00Z", "2024-05-01T06:00:00Z"
    with urlopen(f"http://{night.http}/v1/problems?since={since}&until={until}") as response:
        served = json.load(response)
    assert served["problems"]
    assert json.loads(cli(f"why -o json --since {since} --until {until}").stdout) == served


def test_a_post_mortem_folds_repeats_into_a_dozen_lines(why):
    deaths = [oom(f"o{n}", f"10:{n:02}:00") for n in range(40)]
    draft = why([change("c", "09:59:49"), *deaths], "deploy/checkout -o markdown")
    assert len([*filter(None, draft.splitlines())]) <= 12
    assert "- 2024-05-01 09:59:49 **Changed** 11s before: `by helm: " in draft
    assert "killed 40 times" in draft
    assert "Only the latest event of each reason is listed, which leaves out 39." in draft
    assert "leaves out" not in why(deaths[:1], "-o markdown")
    assert f"`{UNDO}`" in draft


@pytest.mark.parametrize("flags", ["--all", "'*' --all", "-o markdown"])
def test_event_text_stays_text(why, flags):
    text = f"{HOSTILE} ` <img src=x> [a](http://x.example) @all $(id)"
    name = "web;$(id)<b>"
    events = [
        change("c", "09:59:59", text, name),
        warning("w", f"Deployment/{name} apps/v1", "Odd<b>", text),
        refused("x", f"exceeded quota: {text}")
        | {"involvedObject": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}},
    ]
    shown = why(events, flags)
    assert "@all" in shown
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", shown)
    assert "rollout undo" not in shown
    assert not re.search(r"kubectl[^`\n]*[$;<]", shown)
    if "markdown" in flags:
        assert not re.search(r"[<@\[]", re.sub(r"(`+)(?!`).*?(?<!`)\1(?!`)", "", shown))


def test_on_a_fleet_each_problem_and_command_names_its_cluster(cli):
    with Kubetide("--demo", "--demo-clusters=3") as server:
        shown = cli("why --all --cluster prod-eu-west-1", KUBETIDE_SERVER=server.grpc).stdout
    assert "Deployment/checkout in payments on prod-eu-west-1: " in shown
    assert shown.count("kubectl ") == shown.count("kubectl --context prod-eu-west-1 ") > 0


@pytest.mark.parametrize("flags", ["deploy/", "''", "a --workload b", "a b"])
def test_a_bad_workload_is_refused(cli, flags):
    assert cli(f"why {flags}").exit_code == 2
