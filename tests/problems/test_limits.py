"""The engine's memory, and what gives way at its limits."""

import tracemalloc

from kubetide.api.kubetide import v1
from kubetide.model.record import Tenant
from kubetide.problems.engine import LIVE, Engine, Limits
from tests.problems.histories import (
    mistyped_tag,
    ongoing_in,
)
from tests.problems.scenes import (
    BACK_OFF,
    Scene,
    at,
    pod,
)


def crashing(namespace, workloads):
    scene = Scene(namespace)
    for number in range(workloads):
        scene.warn(0, "BackOff", f"Pod/app{number}-698f699fcb-bcdfg", BACK_OFF, node="node-1")
    return scene.records()


def test_one_namespace_cannot_use_up_the_bound():
    engine = Engine(Limits(100_000, 128))
    engine.add(crashing("noisy", 200))
    held = {each.id: each for each in engine.changes(at(1))}
    engine.add(crashing("shop", 10) + crashing("noisy", 200))
    held |= {each.id: each for each in engine.changes(at(2))}
    ongoing = ongoing_in(engine, 2)
    assert sum(each.namespace == "shop" for each in ongoing) == 10
    assert {each for each in held.values() if each.is_ongoing} == set(ongoing)
    assert engine.size < 105_000
    assert [*engine.overflowed] == [Tenant("", "noisy")]


def huge(namespace):
    scene = Scene(namespace)
    for number in range(600):
        scene.warn(0, "BackOff", f"Pod/db-{number}", BACK_OFF)
    return scene.records()


def test_one_huge_workload_leaves_space_for_its_own_namespace_and_for_others():
    engine = Engine(Limits(100_000, 128))
    engine.add(crashing("shop", 1) + huge("noisy") + crashing("shop", 10) + crashing("noisy", 5))
    namespaces = [each.namespace for each in ongoing_in(engine, 1)]
    assert (namespaces.count("shop"), namespaces.count("noisy")) == (10, 6)
    assert [*engine.overflowed] == [Tenant("", "noisy")]


def test_namespaces_of_one_huge_workload_each_give_way_to_a_small_one():
    engine = Engine(Limits(100_000, 128))
    engine.add(crashing("shop", 1))
    for number in range(8):
        engine.add(huge(f"noisy-{number}"))
    engine.add(crashing("shop", 4))
    assert sum(each.namespace == "shop" for each in ongoing_in(engine, 1)) == 4
    assert Tenant("", "shop") not in engine.overflowed


def test_a_stream_of_marks_takes_bounded_memory_and_the_first_still_ends_the_problem():
    scene, engine = mistyped_tag(), Engine(LIVE)
    signs = len(scene.versions)
    for time in range(100, 600):
        scaled = f"Scaled down replica set web-{time} to 0"
        scene.note(time, "ScalingReplicaSet", "Deployment/web", scaled)
        scene.complete(time)
    records = scene.records()
    engine.add(records[:signs])
    before = engine.size
    engine.add(records[signs:])
    assert engine.size - before < 3000
    assert [each.ended for each in engine.problems(at(600))] == [at(100)]


def test_at_the_limit_neither_marks_nor_longer_messages_take_much_more_memory():
    scene, engine = Scene(), Engine(Limits(100_000, 128))
    engine.add(crashing("shop", 100))
    for number in range(100):
        scene.warn(1, "BackOff", f"Pod/app{number}-698f699fcb-bcdfg", BACK_OFF + "x" * 3000)
        for time in range(2, 15):
            scene.complete(time, f"Deployment/app{number}")
    engine.add(scene.records())
    assert engine.size < 112_000


def test_problems_share_one_compressed_copy_of_their_change():
    scene = Scene()
    scene.change(0, text="x" * 10_000)
    for number in range(100):
        scene.warn(1, f"Odd{number}", pod())
    engine = Engine(LIVE)
    engine.add(scene.records())
    tracemalloc.start()
    problems = engine.changes(at(2))
    taken = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert taken < 200_000
    assert "x" * 1000 in v1.Problem.parse(problems[99].encode()).change.message


def test_a_huge_message_is_cut_in_the_evidence():
    scene = Scene()
    scene.warn(0, "Odd", pod(), "x" * 1_000_000)
    (evidence,) = v1.Problem.parse(scene.problems(1)[0].encode()).evidence
    assert (evidence.truncated, len(evidence.message)) == (True, 1024)


def test_10_000_ongoing_problems_take_under_20_mib_as_the_engine_estimates():
    records, engine = crashing("shop", 2000), Engine(LIVE)
    engine.add(crashing("warm-up", 1))
    tracemalloc.start()
    engine.add(records)
    assert len(engine.changes(at(1))) == 2001
    taken = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert taken < engine.size < 20 * 2**20 / 5
