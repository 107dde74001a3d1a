"""A problem's id, which all who have its first Event must agree on."""

from random import Random

import pytest

from tests.problems.histories import mistyped_tag, oom_after_a_change, watched
from tests.problems.scenes import (
    BACK_OFF,
    NEW,
    NO_CPU,
    START,
    Scene,
    at,
    pod,
    problems_in,
)
from tests.support.events import stamp


def test_the_id_lasts_when_a_better_cause_is_learnt_even_from_an_earlier_time():
    scene = Scene()
    scene.warn(10, "BackOff", pod(), BACK_OFF)
    (before,) = scene.problems(11)
    scene.oom(8, pod())
    (after,) = scene.problems(12)
    assert before.summary == "Container app kept stopping in 1 pod, and no Event shows why."
    assert (before.cause, after.cause, after.id) == ("crash_loop", "oom_killed", before.id)


def killed_in_one_second():
    scene = Scene()
    for number in (2, 0, 1):
        scene.oom(5, pod(NEW, number))
    scene.warn(5, "BackOff", pod(NEW, 1), BACK_OFF)
    return scene


def recorded_after_its_back_off():
    scene = Scene()
    scene.warn(10, "BackOff", pod(), BACK_OFF)
    scene.note(11, "Pulled", pod(), "Pulled")
    scene.oom(8, pod())
    scene.warn(30, "BackOff", pod(), BACK_OFF)
    return scene


@pytest.mark.parametrize(
    "make", [oom_after_a_change, mistyped_tag, killed_in_one_second, recorded_after_its_back_off]
)
def test_a_watcher_and_a_list_in_any_order_give_a_problem_the_same_id(make):
    scene = make()
    (watched_id,) = {each.id for each in watched(scene)}
    now = max(each.end_time for each in scene.records())
    for seed in range(12):
        listed = scene.dump()
        Random(seed).shuffle(listed)
        assert [each.id for each in problems_in(listed, now)] == [watched_id]


def test_the_id_does_not_depend_on_what_is_known_of_the_pods_node():
    known, unknown = Scene(), Scene()
    known.warn(0, "NodeNotReady", pod(), "Node is not ready", node="node-1")
    unknown.warn(0, "NodeNotReady", pod(), "Node is not ready")
    assert known.problems(1)[0].id == unknown.problems(1)[0].id


def test_one_event_that_says_two_things_in_a_second_begins_two_problems():
    scene = Scene()
    for name in ("db", "queue"):
        scene.warn(0, "Failed", pod(), f'(combined from similar events): secret "{name}" not found')
    records = scene.records()
    records[1].name = records[0].name
    assert len({each.id for each in problems_in(records, at(1))}) == 2


def repeated_within_a_second():
    """The scheduler's times have microseconds, and it often tries again at once."""
    scene = Scene()
    scene.warn(0, "FailedScheduling", pod(), NO_CPU)
    (first,) = scene.versions
    del first["firstTimestamp"], first["lastTimestamp"], first["count"]
    first["eventTime"] = stamp(START).replace("Z", ".900000Z")
    series = {"count": 2, "lastObservedTime": stamp(START + 1).replace("Z", ".200000Z")}
    metadata = first["metadata"] | {"resourceVersion": "2"}
    scene.versions.append(first | {"series": series, "metadata": metadata})
    return scene


def test_a_repeat_within_a_second_of_the_first_event_leaves_the_id_alone():
    scene = repeated_within_a_second()
    records = scene.records()
    ids = [problems_in(each, at(2))[0].id for each in (records[:1], records, scene.dump())]
    assert ids == [watched(scene)[0].id] * 3
