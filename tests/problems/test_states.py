"""When a problem is ongoing, and what resolves it or makes it quiet."""

import pytest

from kubetide.model.record import Tenant
from kubetide.problems.engine import LIVE, Engine
from kubetide.problems.states import is_transient
from tests.problems.histories import (
    DAY,
    HEALTHY,
    QUOTA,
    failing_each_night,
    mistyped_tag,
    ongoing_in,
    oom_after_a_change,
    stalled,
    stalled_on_a_quota,
    states,
)
from tests.problems.scenes import (
    BACK_OFF,
    NEW,
    NO_CPU,
    NOT_READY,
    OLD,
    Scene,
    at,
    pod,
    problems_in,
)


def test_a_stall_that_was_recorded_once_is_ongoing_until_the_rollout_completes():
    scene, engine = stalled(), Engine(LIVE)
    engine.add(scene.records())
    assert states(engine.changes(at(601))) == [("rollout_stalled", "ONGOING")]
    assert engine.changes(at(DAY)) == []
    assert states(engine.changes(at(DAY + 600))) == [("rollout_stalled", "QUIET")]
    scene.complete(30_000)
    assert states(scene.problems(30_001, since=at(29_000))) == [("rollout_stalled", "RESOLVED")]


def test_a_stall_does_not_outlast_the_next_rollout_or_a_cause_that_has_stopped_repeating():
    scene = stalled()
    scene.change(5000)
    assert [scene.problems(time)[0].is_ongoing for time in (5899, 5900)] == [True, False]
    assert states(stalled_on_a_quota().problems(3600)) == [("quota", "QUIET")]


@pytest.mark.parametrize("scaled", ["from 3 to 1", "to 1 from 3", "to 1"])
@pytest.mark.parametrize(("refused_at", "state"), [(9, "QUIET"), (10, "ONGOING")])
def test_scaling_down_ends_a_quota_unless_a_pod_is_refused_again(scaled, refused_at, state):
    scene = Scene()
    scene.warn(0, "FailedCreate", f"ReplicaSet/{NEW}", QUOTA)
    scene.note(5, "ScalingReplicaSet", "Deployment/web", f"Scaled down replica set {OLD} {scaled}")
    assert states(scene.problems(6)) == [("quota", "ONGOING")]
    scene.note(10, "ScalingReplicaSet", "Deployment/web", f"Scaled down replica set {NEW} {scaled}")
    scene.warn(refused_at, "FailedCreate", f"ReplicaSet/{NEW}", QUOTA)
    assert states(scene.problems(20)) == [("quota", state)]


@pytest.mark.parametrize(
    ("stopped", "created_at", "state"),
    [(3, 0, "QUIET"), (2, 0, "ONGOING"), (3, 599, "ONGOING"), (3, 640, "ONGOING")],
)
def test_a_crash_loop_ends_soon_if_its_pods_are_stopped_and_not_replaced(
    stopped, created_at, state
):
    scene = oom_after_a_change()
    for number in range(stopped):
        scene.note(600, "Killing", pod(NEW, number), "Stopping container app")
    scene.note(created_at, "SuccessfulCreate", f"ReplicaSet/{NEW}", "Created pod: x")
    assert states(scene.problems(719)) == [("oom_killed", "ONGOING")]
    assert states(scene.problems(720)) == [("oom_killed", state)]


def test_a_job_that_was_started_by_hand_is_no_ongoing_problem():
    scene = Scene()
    saw = "Saw a job that the controller did not create or forgot: run1"
    scene.warn(0, "UnexpectedJob", "CronJob/report", saw)
    assert states(scene.problems(1)) == [("other", "QUIET")]
    assert is_transient(scene.problems(1)[0])


def test_a_cronjobs_problem_lasts_until_a_job_succeeds_and_the_next_failure_is_another():
    scene = failing_each_night()
    (problem,) = [each for each in scene.problems(3 * DAY - 60) if each.is_ongoing]
    assert problem.summary == (
        "Container app failed 3 times in 3 pods, with exit code 3, and a Job failed 3 times."
    )
    scene.note(3 * DAY, "Completed", "Job/report-30004320", "Job completed")
    scene.warn(4 * DAY, "BackoffLimitExceeded", "Job/report-30005760", "Job has reached the limit")
    after = [each for each in scene.problems(4 * DAY) if each.cause != "insufficient_resources"]
    assert states(after) == [("job_failed", "ONGOING"), ("exit_error", "RESOLVED")]
    assert (after[1].id, after[1].ended) == (problem.id, at(3 * DAY))


def test_only_a_rollout_that_began_after_a_crash_loop_resolves_it():
    scene = oom_after_a_change()
    scene.complete(540)
    scene.note(541, "Killing", pod(), "Stopping container app")
    assert states(scene.problems(550)) == [("oom_killed", "ONGOING")]
    scene.change(560)
    scene.complete(570)
    assert states(scene.problems(580)) == [("oom_killed", "RESOLVED")]


@pytest.mark.parametrize(
    ("reason", "message", "minutes"), [("BackOff", BACK_OFF, 15), ("FailedScheduling", NO_CPU, 35)]
)
def test_silence_makes_a_problem_quiet_and_parts_it_from_the_next(reason, message, minutes):
    scene = Scene()
    scene.warn(0, reason, pod(), message)
    assert scene.problems(minutes * 60 - 1)[0].is_ongoing
    assert scene.problems(minutes * 60)[0].state.name == "QUIET"
    scene.warn(minutes * 60 + 1, reason, pod(), message)
    assert len({each.id for each in scene.problems(minutes * 60 + 2)}) == 2
    assert len(scene.problems(minutes * 60 + 2, since=at(1))) == 1


def test_silence_during_a_gap_ends_nothing_and_parts_nothing():
    scene, engine = Scene(), Engine()
    scene.warn(0, "BackOff", pod(), BACK_OFF)
    scene.warn(4000, "BackOff", pod(), BACK_OFF)
    first, second = scene.records()
    engine.add([first])
    engine.add_gap(Tenant("", "another"), at(0), at(9000))
    engine.add_gap(Tenant(), at(100), at(3700))
    assert [bool(ongoing_in(engine, time)) for time in (4499, 4500)] == [True, False]
    engine.add([second])
    assert len(engine.problems(at(4000))) == 1


def test_nothing_turns_quiet_while_its_source_is_stale():
    engine = Engine(LIVE)
    for cluster in ("east", "west"):
        scene = Scene(cluster=cluster)
        scene.warn(0, "BackOff", pod(), BACK_OFF)
        engine.add(scene.records())
    assert len({each.id for each in engine.changes(at(1))}) == 2
    engine.set_stale({Tenant("east"): at(60)})
    assert [each.cluster for each in engine.changes(at(5000))] == ["west"]
    engine.set_stale({})
    assert states(engine.changes(at(5001))) == [("crash_loop", "QUIET")]


def test_only_the_nodes_own_event_in_the_same_cluster_ends_a_lost_node():
    scene, elsewhere = Scene(), Scene(cluster="west")
    scene.warn(0, "NodeNotReady", pod(), "Node is not ready", node="node-1")
    scene.note(10, "NodeReady", "Node/node-1", namespace="tenant")
    scene.note(10, "NodeReady", "Node/node-2")
    elsewhere.note(10, "NodeReady", "Node/node-1")
    assert problems_in(scene.records() + elsewhere.records(), at(20))[0].is_ongoing
    scene.note(30, "NodeReady", "Node/node-1")
    (problem,) = scene.problems(40)
    assert (problem.state.name, problem.ended) == ("RESOLVED", at(30))
    assert [record.namespace for record in problem.evidence_records()] == ["shop"]


def test_pressure_is_ended_only_by_relief_of_the_same_resource():
    scene = Scene()
    low = "The node was low on resource: ephemeral-storage. Container memory-hog was using 1Gi."
    scene.warn(0, "Evicted", pod(), low, node="node-1")
    scene.note(10, "NodeHasSufficientMemory", "Node/node-1")
    assert states(scene.problems(20)) == [("node_pressure", "ONGOING")]
    scene.note(30, "NodeHasNoDiskPressure", "Node/node-1")
    assert states(scene.problems(40)) == [("node_pressure", "RESOLVED")]


@pytest.mark.parametrize("make", HEALTHY)
def test_healthy_work_leaves_nothing_ongoing(make):
    problems = make().problems(110)
    assert problems
    assert not [each for each in problems if each.is_ongoing]


@pytest.mark.parametrize(
    ("make", "workload"),
    [
        (oom_after_a_change, "Deployment/web"),
        (stalled_on_a_quota, "Deployment/web"),
        (stalled, "Deployment/web"),
        (mistyped_tag, "Deployment/web"),
        (failing_each_night, None),
    ],
)
def test_deleting_a_workload_resolves_its_problems(make, workload):
    scene = make()
    end = max(each.end_time for each in scene.records()) // 10**6 - at(0) // 10**6
    (problem,) = [each for each in scene.problems(end) if each.is_ongoing]
    about = workload or f"CronJob/{problem.workload.name}"
    scene.note(end + 5, "WorkloadDeleted", about, "It was deleted.")
    ended = next(each for each in scene.problems(end + 6) if each.id == problem.id)
    assert (ended.state.name, ended.ending) == ("RESOLVED", "The workload was deleted.")


def test_a_workload_that_is_deleted_and_made_again_has_a_new_problem_at_once():
    scene = Scene()
    scene.warn(0, "FailedScheduling", pod(NEW, 0), NO_CPU)
    scene.note(60, "WorkloadDeleted", "Deployment/web", "The Deployment was deleted.")
    scene.warn(62, "FailedScheduling", pod(NEW, 1), NO_CPU)
    assert [each.state.name for each in scene.problems(70)] == ["ONGOING", "RESOLVED"]


def test_a_probe_is_a_problem_if_it_goes_on_failing_or_its_pod_started_long_ago():
    slow, old = Scene(), Scene()
    slow.start(0, pod())
    for time in range(10, 200, 10):
        assert not any(each.is_ongoing for each in slow.problems(time))
        slow.warn(time, "Unhealthy", pod(), NOT_READY)
    old.start(0, pod())
    old.warn(3600, "Unhealthy", pod(), NOT_READY)
    expected = [("readiness_probe", "ONGOING")]
    assert states(slow.problems(200)) == states(old.problems(3600)) == expected


def test_scheduling_ends_only_when_every_pod_is_scheduled_or_deleted():
    scene = Scene()
    for number in range(2):
        scene.warn(0, "FailedScheduling", pod(NEW, number), NO_CPU)
    scene.start(10, pod(NEW, 0))
    assert scene.problems(20)[0].is_ongoing
    scene.note(30, "SuccessfulDelete", f"ReplicaSet/{NEW}", f"Deleted pod: {pod(NEW, 1)[4:]}")
    assert states(scene.problems(40)) == [("insufficient_resources", "QUIET")]


def remove_pods(scene, how):
    if how == "stopped":
        for number in range(2):
            scene.note(50, "Killing", pod(NEW, number), "Stopping container app")
    else:
        scene.note(50, "ScalingReplicaSet", "Deployment/web", f"Scaled down replica set {NEW} to 0")


@pytest.mark.parametrize("how", ["stopped", "scaled to zero"])
@pytest.mark.parametrize(("completed_at", "state"), [(60, "RESOLVED"), (2000, "QUIET")])
def test_removing_the_failing_pods_resolves_nothing_until_a_rollout_completes(
    how, completed_at, state
):
    scene = Scene()
    for number in range(2):
        scene.warn(50, "Failed", pod(NEW, number), "Error: ErrImagePull")
    remove_pods(scene, how)
    (removed,) = scene.problems(55)
    assert (removed.state.name, removed.ended, is_transient(removed)) == ("QUIET", at(50), False)
    assert how in removed.ending
    assert removed.ending.endswith("That does not show that the workload is healthy.")

    for time in range(completed_at, completed_at + 4000, 100):
        scene.complete(time)
    (later,) = scene.problems(9000)
    assert (later.state.name, later.ended) == (state, at(50))
    assert later.ending == ("A rollout completed." if state == "RESOLVED" else removed.ending)
