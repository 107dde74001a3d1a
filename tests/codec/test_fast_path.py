"""The fast path gives the same records as the general conversion."""

import json

import msgspec
import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from kubetide.codec.convert import Converter
from kubetide.codec.fast_path import FastPathEvent
from kubetide.model.record import Ownership, Workload
from kubetide.sources.kubernetes.parsing import Parsed
from tests.codec.test_encoding import moments, parsed
from tests.support.messages import as_dict

NOON = "2026-03-01T12:00:00Z"
ASCII = st.characters(max_codepoint=127)
words = st.text(ASCII, min_size=1) | st.sampled_from(["x" * size for size in (100, 128, 253)])


def some_of(**fields):
    """In the order given, which is the API server's. A key that ends in `_` is always there."""
    drawn = st.fixed_dictionaries(
        {key: value for key, value in fields.items() if key.endswith("_")},
        optional={key: value for key, value in fields.items() if not key.endswith("_")},
    )
    return drawn.map(lambda got: {key.rstrip("_"): got[key] for key in fields if key in got})


counts = st.integers(1, 2**31 - 1)
times = st.none() | moments | st.just("0001-01-01T00:00:00Z")
usual_events = some_of(
    kind_=st.just("Event"),
    apiVersion_=st.just("v1"),
    metadata_=some_of(
        name_=words,
        namespace_=words,
        uid_=words,
        resourceVersion_=st.integers(1, 2**62).map(str),
        creationTimestamp_=st.just(NOON),
        managedFields=st.lists(some_of(manager=words, time=moments), max_size=2),
    ),
    involvedObject_=some_of(
        **dict.fromkeys(("kind", "namespace", "name", "uid", "apiVersion"), words),
        resourceVersion=words,
        fieldPath=words,
    ),
    reason=words,
    message=words | st.text(min_size=1) | st.just("x" * 600),
    source_=some_of(component=words, host=words),
    firstTimestamp_=times,
    lastTimestamp_=times,
    count=counts,
    type=words,
    eventTime_=times,
    series=some_of(count_=counts, lastObservedTime_=moments),
    action=words,
    reportingComponent_=st.just("") | words,
    reportingInstance_=st.just("") | words,
)

PULLED = {
    "kind": "Event",
    "apiVersion": "v1",
    "metadata": {
        "name": "web.1",
        "namespace": "shop",
        "uid": "u",
        "resourceVersion": "7",
        "creationTimestamp": NOON,
    },
    "involvedObject": {"kind": "Pod", "name": "web"},
    "reason": "Pulled",
    "source": {"host": "node"},
    "firstTimestamp": NOON,
    "lastTimestamp": NOON,
    "eventTime": None,
    "reportingComponent": "",
    "reportingInstance": "",
}


def watched(event):
    batch = Parsed()
    batch.add_lines([json.dumps({"type": "MODIFIED", "object": event}).encode()])
    return batch


def listed(event):
    batch = Parsed()
    batch.add_items([msgspec.Raw(json.dumps(event).encode())])
    return batch


@seed(20_261_226)
@settings(max_examples=100, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(usual_events, st.text())
def test_the_usual_shape_gives_betterprotos_bytes(event, cluster):
    def owners(_):
        workload, labels = Workload("Deployment", "wéb", False, "apps"), (("team", "café"),)
        chain = (Workload(), Workload("ReplicaSet", "w" * 600), workload)
        return Ownership(workload, labels, cluster[::-1], chain, (("", ""), *labels, ("z", "")))

    (fast,) = watched(event).events
    assert isinstance(fast, FastPathEvent)
    definition = Converter(cluster, "betterproto", owners).convert(event)
    assert Converter(cluster, "fast", owners).convert_fast_path(fast) == definition


@pytest.mark.parametrize("read", [watched, listed])
@pytest.mark.parametrize(
    "change",
    [
        {},
        {"future": [1]},
        {"reason": ""},
        {"reason": "Tiré"},
        {"reason": "x" * 254},
        {"count": 0},
        {"series": None},
        {"source": {"host": "node", "zone": "a"}},
        {"involvedObject": {"kind": "Pod", "name": "wéb", "uid": ""}},
        {"involvedObject": {"kind": "Pod", "name": "wéb"}},
        {"metadata": PULLED["metadata"] | {"annotations": {"a": "b"}}},
    ],
    ids=str,
)
def test_whatever_departs_from_the_usual_shape_is_kept(read, change):
    (record,) = read(PULLED | change).records(Converter())
    assert as_dict(parsed(record.frame).object) == PULLED | change


@pytest.mark.parametrize(
    ("managed", "is_placed"),
    [([{"time": NOON}], True), ([], False), (None, False), ("odd", False), ([{"time": 1}], False)],
    ids=str,
)
def test_managed_fields_of_any_shape_are_read_as_the_general_path_reads_them(managed, is_placed):
    metadata = PULLED["metadata"] | {"managedFields": managed}
    event = PULLED | {"metadata": metadata, "lastTimestamp": "2026-03-01T13:00:00Z"}
    (record,) = watched(event).records(Converter())
    assert record == Converter().convert(event)
    assert bool(record.placed_at) == is_placed


@pytest.mark.parametrize("size", [253, 254, 600])
def test_a_text_that_is_longer_than_any_name_gives_betterprotos_bytes_too(size):
    event = PULLED | {"involvedObject": {"kind": "Pod", "name": "x" * size}}
    (record,) = watched(event).records(Converter())
    assert record == Converter(encoder="betterproto").convert(event)


@pytest.mark.parametrize("read", [watched, listed])
def test_a_usual_event_that_is_too_large_is_cut(read):
    (record,) = read(PULLED | {"message": "x" * 3_000_000}).records(Converter())
    assert parsed(record.frame).truncated


@pytest.mark.parametrize("read", [watched, listed])
def test_a_usual_event_that_cannot_be_stored_is_placed(read):
    batch = read(PULLED | {"lastTimestamp": "yesterday"})
    assert batch.records(Converter()) == []
    assert [each[1:] for each in batch.unstorable] == [("shop", 7)]
