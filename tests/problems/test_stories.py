"""How signs are joined into problems, explained by their causes and summed up."""

from datetime import timedelta

import pytest

from kubetide.api.kubetide import v1
from kubetide.problems import summaries
from kubetide.problems.causes import Cause
from kubetide.problems.grouping import incident_numbers
from tests.problems.histories import (
    DAY,
    mistyped_tag,
    oom_after_a_change,
    stalled_on_a_quota,
    states,
)
from tests.problems.scenes import BACK_OFF, FIXED, NEW, NO_CPU, OLD, Scene, at, pod, problems_in


def test_an_oom_kill_after_a_change_is_one_problem_with_its_counts_and_evidence():
    (problem,) = oom_after_a_change().problems(600)
    message = v1.Problem.parse(problem.encode())

    assert message.summary == "Container app was killed 14 times in 3 pods, at its limit of 64Mi."
    assert (message.cause, message.subject, message.state.name) == ("oom_killed", "app", "ONGOING")
    assert (message.occurrences, message.objects, message.nodes) == (28, 3, ["node-0", "node-1"])
    assert [event.reason for event in message.evidence] == ["OOMKilled", "BackOff"]
    assert "from 512Mi to 64Mi" in message.change.message
    assert message.began - message.change.last_seen == timedelta(seconds=11)
    assert message.command == f"kubectl -n shop logs {pod(NEW, 1)[4:]} -c app --previous"
    assert (message.title, message.ended) == ("out of memory", None)


def test_a_summary_names_no_limit_if_the_deaths_had_different_ones():
    scene = Scene()
    scene.oom(0, pod(), "64Mi")
    scene.oom(9, pod(), "128Mi")
    assert scene.problems(10)[0].summary == "Container app ran out of memory 2 times in 1 pod."


def test_every_cause_has_a_sentence():
    assert set(summaries._SENTENCES) == set(Cause)


def test_a_stalled_rollout_is_folded_into_the_quota_until_the_rollout_completes():
    scene = stalled_on_a_quota()
    (problem,) = scene.problems(700)
    assert problem.summary == "Quota compute refused a request 10 times, and the rollout stalled."
    # The controller's next try is 1,000 seconds after its last.
    assert states(scene.problems(1512)) == [("quota", "ONGOING")]
    scene.note(1512, "SuccessfulCreate", f"ReplicaSet/{NEW}", "Created pod: x")
    scene.complete(1520)
    assert states(scene.problems(1530)) == [("quota", "RESOLVED")]


@pytest.mark.parametrize(
    ("code", "cause"), [(143, "liveness_probe"), (137, "liveness_probe"), (1, "exit_error")]
)
def test_a_liveness_kill_is_known_by_its_signal_if_the_kubelet_dropped_its_event(code, cause):
    scene = Scene()
    scene.warn(0, "Unhealthy", pod(), "Liveness probe failed: timeout")
    scene.warn(2, "ContainerFailed", pod(), f"Container app exited with code {code} (Error).")
    scene.warn(5, "BackOff", pod(), BACK_OFF)
    assert states(scene.problems(10)) == [(cause, "ONGOING")]


def test_an_unknown_warning_with_the_reason_killing_is_not_called_a_probe():
    scene = Scene()
    scene.warn(0, "Killing", pod(), "Something else")
    assert scene.problems(1)[0].summary == "Warning Killing was reported once for 1 pod."


def test_bare_pull_errors_are_folded_into_the_registrys_answer():
    (problem,) = mistyped_tag().problems(60)
    assert problem.summary == "Image app:1.O was not found for 2 pods."
    assert (problem.cause, problem.occurrences) == ("image_not_found", 18)


@pytest.mark.parametrize(
    ("workload", "first", "second"),
    [("Deployment/web", pod(NEW), pod(FIXED)), ("StatefulSet/db", "Pod/db-0", "Pod/db-0")],
)
def test_a_failed_fix_is_a_new_problem_and_the_old_pods_stay_in_the_old(workload, first, second):
    scene = Scene()
    scene.start(0, first)
    scene.oom(10, first)
    scene.change(60, workload)
    scene.oom(65, first)
    scene.start(70, second)
    scene.oom(80, second, "128Mi")
    new, old = scene.problems(90)
    assert (new.occurrences, bool(new.change), old.occurrences, old.change) == (1, True, 2, None)


def test_a_symptom_stays_with_its_own_cause_if_the_release_is_tried_again_at_once():
    scene = Scene()
    for start in (0, 80):
        scene.change(start)
        scene.oom(start + 6, pod(NEW, start // 80))
        scene.warn(start + 18, "BackOff", pod(NEW, start // 80), BACK_OFF)
        scene.oom(start + 29, pod(NEW, start // 80))
        if not start:
            scene.change(46)
            scene.complete(49)
    found = [(each.state.name, each.began, each.occurrences) for each in scene.problems(120)]
    assert found == [("ONGOING", at(86), 3), ("RESOLVED", at(6), 3)]


def test_the_same_bad_release_minutes_after_a_rollback_is_a_new_problem():
    scene = mistyped_tag()
    scene.note(99, "ScalingReplicaSet", "Deployment/web", f"Scaled down replica set {NEW} to 0")
    scene.warn(460, "Failed", pod(NEW, 5), "Error: ErrImagePull")
    expected = [("image_pull", "ONGOING"), ("image_not_found", "QUIET")]
    assert states(scene.problems(470)) == expected


def test_another_namespaces_events_neither_explain_nor_end_a_problem():
    ours, theirs = Scene(), Scene("other")
    ours.warn(5, "BackOff", pod(), BACK_OFF)
    theirs.change(0)
    theirs.oom(4, pod())
    theirs.change(6)
    theirs.complete(7)
    together = problems_in(theirs.records() + ours.records(), at(10))
    assert [each for each in together if each.namespace == "shop"] == ours.problems(10)


@pytest.mark.parametrize(("days_before", "is_new"), [(6, False), (8, True)])
def test_a_problem_is_new_if_the_week_before_has_none_like_it(days_before, is_new):
    scene = Scene()
    scene.oom(-days_before * DAY, pod(OLD))
    scene.warn(-DAY, "FailedScheduling", pod(OLD), NO_CPU)
    scene.oom(0, pod())
    (problem,) = scene.problems(10, since=at(0), with_is_new=True)
    assert problem.is_new is is_new
    assert not scene.problems(10, since=at(0))[0].is_new


def test_incidents_are_numbered_by_what_is_at_fault_and_by_when_they_began():
    scene = Scene()
    for time, name, node in [(0, "a", "n1"), (10, "b", "n2"), (20, "c", "n1"), (-3000, "a", "n1")]:
        scene.warn(time, "NodeNotReady", f"Pod/{name}", "Node is not ready", node=node, new=True)
    scene.warn(-3000, "NodeNotReady", "Pod/d", "Node is not ready", node="n1")
    problems = scene.problems(30)
    numbered = zip(problems, incident_numbers(problems), strict=True)
    assert sorted((number, each.workload.name) for each, number in numbered) == [
        *((1, "b"), (2, "a"), (2, "a"), (2, "c"), (3, "d"))
    ]
