"""What a watcher is told while the engine follows events."""

import pytest

from kubetide.problems.engine import LIVE, Engine
from tests.problems.histories import DAY, SCENES, mistyped_tag, oom_after_a_change, watched
from tests.problems.scenes import (
    NEW,
    NOT_READY,
    Scene,
    at,
    pod,
    problems_in,
)


def test_a_rollback_has_the_same_ending_in_a_watch_and_in_a_list():
    scene = oom_after_a_change()
    scene.change(560)
    scene.note(570, "ScalingReplicaSet", "Deployment/web", f"Scaled down replica set {NEW} to 0")
    scene.complete(570)
    retired, completed = (each for each in watched(scene) if each.ending)
    assert (retired.state.name, [completed]) == ("QUIET", scene.problems(580))


def test_a_watcher_is_told_if_a_later_event_changes_an_ending():
    scene = mistyped_tag()
    scene.complete(1500)
    assert [each.state.name for each in watched(scene) if each.ending] == ["QUIET", "RESOLVED"]
    assert watched(scene)[-1:] == scene.problems(1500)


@pytest.mark.parametrize(("scheduled", "sent"), [(200, []), (400, ["ONGOING", "RESOLVED"])])
def test_a_watcher_hears_of_a_cordoned_cluster_only_if_a_pod_waits_long(scheduled, sent):
    scene, engine, changes = Scene(), Engine(LIVE), []
    scene.warn(0, "FailedScheduling", pod(), "0/1 nodes: 1 node(s) were unschedulable.")
    scene.start(scheduled, pod())
    for second in range(500):
        engine.add(each for each in scene.records() if each.end_time == at(second))
        changes += engine.changes(at(second))
    assert [each.state.name for each in changes] == sent


@pytest.mark.parametrize("batch", [1, 3, 1000])
@pytest.mark.parametrize("make", SCENES)
def test_a_watcher_who_upserts_changes_has_what_a_replay_has(make, batch):
    records, engine, held, now = make().records(), Engine(LIVE), {}, 0
    for end in range(batch, len(records) + batch, batch):
        engine.add(records[end - batch : end])
        now = max(record.end_time for record in records[:end])
        held |= {each.id: each for each in engine.changes(now)}
        assert engine.changes(now) == []
        replayed = {each for each in problems_in(records[:end], now) if each.is_ongoing}
        assert {each for each in held.values() if each.is_ongoing} == replayed
    held |= {each.id: each for each in engine.changes(now + at(9 * DAY) - at(0))}
    assert not any(each.is_ongoing for each in held.values())
    assert engine.size == 0


def test_a_problem_that_turns_out_to_be_part_of_another_is_ended_for_watchers():
    scene, engine = Scene(), Engine(LIVE)
    scene.warn(0, "Unhealthy", pod(), NOT_READY)
    scene.warn(1, "Unhealthy", pod(), "Liveness probe failed: timeout")
    scene.note(20, "Killing", pod(), "Container app failed liveness probe, will be restarted")
    records = scene.records()
    engine.add(records[:2])
    ids = {each.cause: each.id for each in engine.changes(at(2))}
    engine.add(records[2:])
    assert {each.id: each.is_ongoing for each in engine.changes(at(21))} == {
        ids["readiness_probe"]: True,
        ids["liveness_probe"]: False,
    }
