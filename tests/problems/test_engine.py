"""The ways in which events reach the engine: as records, blocks and dumps."""

import pytest
from msgspec.structs import replace

from kubetide.journal.blocks.block_format import Block, encode_body
from kubetide.model.record import Workload
from kubetide.model.segment import Records
from kubetide.problems import reading
from kubetide.problems.engine import Engine
from kubetide.problems.signs import SignReader
from tests.problems.histories import DAY, SCENES, oom_after_a_change
from tests.problems.scenes import BACK_OFF, FIXED, NO_CPU, OLD, Scene, at, pod, problems_in


def test_a_filter_selects_a_whole_problem_with_its_change_and_its_recovery():
    scene, engine = oom_after_a_change(), Engine()
    scene.change(560)
    scene.complete(570)
    scene.warn(580, "FailedScheduling", pod(FIXED), NO_CPU)
    records = scene.records()
    chosen = {row for row, record in enumerate(records) if record.reason == "BackOff"}
    engine.add_segment(Records(0, records), selected=chosen)
    assert engine.problems(at(600)) == scene.problems(600)[1:]


@pytest.mark.parametrize("make", SCENES)
def test_a_block_narrowed_to_the_needed_rows_gives_the_same_problems(make):
    scene, engine = make(), Engine()
    scene.note(0, "Pulled", pod(), "Pulled image")
    records = scene.records()
    block = Block(1, 0, *encode_body(Records(0, records)))
    rows = reading.warnings_and(block, range(len(records)), reading.NEEDED_REASONS)
    assert len(rows) < len(records)
    for row in rows:
        engine.add_segment(block, [row])
    assert engine.problems(at(3 * DAY)) == scene.problems(3 * DAY)


@pytest.mark.parametrize("make", SCENES)
def test_a_dump_of_last_versions_gives_the_same_problems(make):
    scene = make()
    now = max(record.end_time for record in scene.records())
    from_dump, from_all = (problems_in(each, now) for each in (scene.dump(), scene.records()))
    assert [replace(each, evidence=()) for each in from_dump] == [
        replace(each, evidence=()) for each in from_all
    ]


@pytest.mark.parametrize(
    "difference",
    [
        {"type": "Normal"},
        {"reason": "Odd"},
        {"message": "Back-off pulling image"},
        {"regarding_kind": "Job"},
        {"regarding_name": "other"},
        {"regarding_field_path": "spec.containers{other}"},
        {"node": "node-2"},
        {"host": "node-2"},
        {"workload": Workload("CronJob", "web")},
        {"owners": (Workload("ReplicaSet", OLD),)},
    ],
)
def test_an_event_is_not_taken_for_a_repeat_of_one_that_differs(difference):
    scene, reader = Scene(), SignReader()
    scene.warn(0, "BackOff", pod(), BACK_OFF)
    (record,) = scene.records()
    other = replace(record, **difference)
    assert reader.read(record) != reader.read(other) == SignReader().read(other)
