"""Which events the engine needs, and how it reads them from segments and keeps them as evidence."""

from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any

from kubetide.api.kubetide import v1
from kubetide.api.kubetide.v1 import EventFilter
from kubetide.codec import wire
from kubetide.codec.decode import shallow_class
from kubetide.model import recorded
from kubetide.model.record import Record
from kubetide.model.segment import Columns
from kubetide.problems.signals import MARK_BY_REASON, NODE_MARKS, NODE_NAMESPACES, NORMAL_SIGNS

NEEDED_REASONS = frozenset({*NORMAL_SIGNS, *MARK_BY_REASON, recorded.TEMPLATE_CHANGED})
"""The engine needs every Warning, and the other events that have one of these reasons."""

_MAX_EVIDENCE_BYTES = 4096
_MAX_CHANGE_BYTES = 32 * 1024
_CUT_TO = 1024
_Event: Any = shallow_class(v1.Event.DESCRIPTOR, "kubetide.v1.Event.object")
_UNREAD = ("object", "labels", "namespace_labels", "owners", "workload")
_Head: Any = shallow_class(v1.Event.DESCRIPTOR, *(f"kubetide.v1.Event.{each}" for each in _UNREAD))


def node_filter() -> EventFilter:
    """Selects the Nodes' events that end problems, which a narrowed read must still include.

    They need no right of the caller's: a problem shows only when and how its node recovered, which
    readers of any namespace may learn.
    """
    reasons = sorted(reason for reason, mark in MARK_BY_REASON.items() if mark in NODE_MARKS)
    return EventFilter(namespaces=[*NODE_NAMESPACES], kinds=["Node"], reasons=reasons)


def warnings_and(segment: Columns, rows: Iterable[int], reasons: Container[str]) -> list[int]:
    """The rows that are Warnings, or have one of the reasons."""
    (types, type_codes), (known, reason_codes) = segment.coded("type"), segment.coded("reason")
    is_warning, has_reason = [t == "Warning" for t in types], [r in reasons for r in known]
    return [row for row in rows if has_reason[reason_codes[row]] or is_warning[type_codes[row]]]


def sign_rows(segment: Columns, rows: Iterable[int]) -> list[int]:
    """The rows that may be signs. Every pod ends with a `Killing`, which is seldom one."""
    if not (rows := warnings_and(segment, rows, NORMAL_SIGNS)):
        return rows
    columns = (values_at(segment, name, rows) for name in ("type", "reason", "message"))
    return [
        row
        for row, type_, reason, message in zip(rows, *columns, strict=True)
        if type_ == "Warning" or not is_mark(reason, message)
    ]


def values_at(segment: Columns, name: str, rows: Iterable[int]) -> list[Any]:
    """Reads some rows of a coded column, without decoding the rest."""
    values, codes = segment.coded(name)
    return [values[codes[row]] for row in rows]


def needed_rows(
    segment: Columns, rows: Iterable[int] | None
) -> Iterator[tuple[int, Record | tuple[Any, ...]]]:
    """Yields the rows that the engine uses.

    A mark is a tuple of its _MARK_COLUMNS and its time. Any other is a Record of just the fields
    that are read.
    """
    end_time = segment.column("end_time")
    rows = warnings_and(segment, range(len(end_time)) if rows is None else rows, NEEDED_REASONS)
    if not rows:
        return
    columns = [values_at(segment, name, rows) for name in _MARK_COLUMNS]
    every = zip(*columns, map(end_time.__getitem__, rows), strict=True)
    rest: list[Sequence[Any]] = []
    for row, type_, fields in zip(rows, values_at(segment, "type", rows), every, strict=True):
        if type_ != "Warning" and is_mark(fields[0], fields[1]):
            yield row, fields
            continue
        # Marks need no frame, and a block decompresses its frames on first use.
        rest = rest or [*map(segment.column, _SIGN_COLUMNS)]
        (frame,) = segment.frames([row])
        event = _Head.FromString(wire.unframed(frame))
        reason, message, kind, name, cluster, namespace, workload, end = fields
        start, node, owners, object_size, count_delta, spread_since, received = rest
        # Keywords would take three times as long.
        record = Record(
            0, "", namespace, event.name, event.resource_version, type_, reason, message,
            "", kind, "", name, "", event.regarding.field_path, "", event.host,
            0, start[row], end, 0, False, cluster, workload, (), frame, object_size[row],
            False, False, received[row], count_delta[row], spread_since[row],
            None, False, node[row], owners[row],
        )  # fmt: skip
        yield row, record


_MARK_COLUMNS = (
    *("reason", "message", "regarding_kind", "regarding_name"),
    *("cluster", "namespace", "workload"),
)
_SIGN_COLUMNS = (
    *("start_time", "node", "owners", "object_size"),
    *("count_delta", "spread_since", "received"),
)


def is_mark(reason: str, message: str) -> bool:
    """Whether an event that is not a Warning can be neither a sign nor a change."""
    return reason in MARK_BY_REASON and not (reason == "Killing" and " probe" in message)


def as_evidence(record: Record) -> bytes:
    """The record's frame without its object, cut to a bounded size."""
    frame = record.frame
    if record.object_size:
        frame = wire.without_object(frame, record.object_size)
    return frame if len(frame) <= _MAX_EVIDENCE_BYTES else _cut(frame)


def as_change(record: Record) -> bytes:
    """The record's frame, with its object unless that is far larger than the recorder writes."""
    return record.frame if len(record.frame) <= _MAX_CHANGE_BYTES else as_evidence(record)


def _cut(frame: bytes) -> bytes:
    event = _Event.FromString(wire.unframed(frame))
    event.truncated, event.message = True, event.message[:_CUT_TO]
    if event.ByteSize() > 2 * _MAX_EVIDENCE_BYTES:
        for field in ("labels", "namespace_labels", "owners"):
            event.ClearField(field)
        for part in (event, event.regarding, event.workload):
            for field, value in part.ListFields():
                if isinstance(value, str):
                    setattr(part, field.name, value[: _CUT_TO // 4])
    return wire.framed(event.SerializeToString())
