"""The problems in what a real kubelet wrote, with and without the recorder, and in the demo."""

import json
from importlib.resources import files
from pathlib import Path

import msgspec
import pytest

from kubetide.codec.convert import Converter
from kubetide.owners.index import OwnerIndex
from kubetide.recorder.pod_fields import Pod
from kubetide.recorder.pods import pod_facts
from tests.problems.scenes import problems_in, stored
from tests.recorder.helpers import recording

UNSEEN = "Container {} kept stopping in 1 pod, and no Event shows why."


def objects_in(text):
    return [json.loads(line)["object"] for line in text.splitlines()]


def recorded(name, with_recorder):
    events = objects_in((Path(__file__).parent / f"recordings/{name}.events.jsonl").read_text())
    index, digests = OwnerIndex(), {}
    for line in recording(name):
        pod, uid = line["object"], line["object"]["metadata"]["uid"]
        index.add_json(pod)
        facts, digests[uid] = pod_facts(msgspec.convert(pod, Pod), digests.get(uid, b""))
        for fact in facts if with_recorder else ():
            event = fact.to_event()
            event["metadata"] |= {
                "uid": fact.name,
                "resourceVersion": fact.subject.resource_version,
            }
            events.append(event)
    records = map(Converter(owners=index.find).convert, events)
    return stored(sorted(records, key=lambda record: record.revision))


def summaries(records):
    return [each.summary for each in problems_in(records, max(r.end_time for r in records))]


@pytest.mark.parametrize(
    ("name", "with_recorder", "without"),
    [
        (
            "oom-loop",
            "Container app was killed 4 times in 1 pod, at its limit of 32Mi.",
            UNSEEN.format("app"),
        ),
        (
            "job-oom",
            "Container app was killed 2 times in 2 pods, at its limit of 32Mi, "
            "and a Job failed once.",
            "A Job failed once.",
        ),
        (
            "exit1-at-once",
            "Container app failed 4 times in 1 pod, with exit code 1.",
            UNSEEN.format("app"),
        ),
        (
            "init-fails",
            "Container init failed 4 times in 1 pod, with exit code 2.",
            UNSEEN.format("init"),
        ),
        ("missing-executable", *["Container app could not run its command in 1 pod."] * 2),
        (
            "liveness-kill",
            *["Container app was killed 2 times in 1 pod for failing its liveness probe."] * 2,
        ),
        ("missing-secret-env", *["Secret absent, or a key in it, was not found for 1 pod."] * 2),
        ("kubelet-evicts", *["1 pod went over a limit on local storage."] * 2),
    ],
)
def test_a_failure_is_one_problem_that_says_what_its_events_show(name, with_recorder, without):
    assert summaries(recorded(name, True)) == [with_recorder]
    assert summaries(recorded(name, False)) == [without]


@pytest.mark.parametrize("name", ["delete-143", "delete-force", "sidecar-job"])
def test_a_planned_stop_is_no_problem(name):
    assert summaries(recorded(name, True)) == []


def test_a_power_cut_is_the_nodes_problem_and_ends_when_the_container_starts():
    records = recorded("node-reboot", True)
    (problem,) = problems_in(records, records[-1].end_time)
    assert (
        problem.summary == "Node node-1 stopped abruptly, as in a power cut, which affected 1 pod."
    )
    assert (problem.cause, problem.ending) == ("node_not_ready", "The containers started.")


def test_a_pod_with_no_controller_is_no_longer_a_problem_once_it_is_deleted():
    records = recorded("liveness-kill", True)
    (problem,) = problems_in(records, records[-1].end_time)
    assert problem.ending.startswith("The affected pods were stopped or deleted.")


@pytest.mark.parametrize(("minutes", "ongoing"), [(0, []), (4, []), (6, ["no_nodes"])])
def test_a_drain_of_the_only_node_is_a_problem_only_if_its_pod_is_left_waiting(minutes, ongoing):
    records = recorded("drain", True)
    problems = problems_in(records, records[-1].end_time + minutes * 60 * 10**6)
    assert [each.summary for each in problems] == ["No schedulable node was found for 1 pod."]
    assert [each.cause for each in problems if each.is_ongoing] == ongoing


def test_the_demo_gives_the_same_problems_from_its_last_versions():
    demo = files("kubetide.sources.demo")
    index = OwnerIndex()
    for line in demo.joinpath("demo_objects.jsonl").read_text().splitlines():
        index.add_json(json.loads(line))
    text = demo.joinpath("demo_recording.jsonl").read_text()
    every, again = ([*map(Converter(owners=index.find).convert, objects_in(text))] for _ in "12")
    last = sorted({each.uid: each for each in again}.values(), key=again.index)
    now = max(each.end_time for each in every)

    def told(records):
        return [(p.id, p.summary, p.state, p.occurrences) for p in problems_in(records, now)]

    causes = {(each.workload.name, each.cause) for each in problems_in(last, now)}
    assert ("checkout", "liveness_probe") in causes
    assert ("checkout", "exit_error") not in causes
    assert len(told(last)) >= 3
    assert told(stored(every)) == told(last)
