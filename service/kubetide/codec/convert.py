"""Turns a Kubernetes object into a Record that any client can receive."""

import struct
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Literal

import msgspec

from kubetide.api.google.protobuf import Struct
from kubetide.api.kubetide import v1
from kubetide.api.kubetide.v1 import Event, ObjectReference
from kubetide.codec import wire
from kubetide.codec.fast_path import FastPathEvent, encoded_object
from kubetide.codec.normalise import normalise, typed_fields
from kubetide.model.record import CORE_GROUP, Json, Ownership, Record, UnreadableEvent, Workload
from kubetide.model.times import to_datetime, to_optional_datetime
from kubetide.model.workloads import infer_ownership

EncoderName = Literal["fast", "betterproto"]

# Clients refuse a message over 4 MiB. The 128 KiB are left for the cursor and for gaps.
MAX_FRAME = 4 * 1024 * 1024 - 128 * 1024

# An oversized event is truncated to each of these limits until it fits. They are on levels of
# nesting, characters in a string, and entries in a container.
# The last one fits in MAX_FRAME whatever the object holds.
_TRUNCATIONS = (
    (wire.MAX_DEPTH, None, None),
    (wire.MAX_DEPTH, 1 << 20, None),
    (wire.MAX_DEPTH, 1 << 16, None),
    (wire.MAX_DEPTH, 4096, 256),
    (2, 256, 32),
)


def to_message(record: Record, obj: Json) -> Event:
    """The reference conversion. Tests check that `wire.encode` gives the same bytes."""
    return Event(
        uid=record.uid,
        namespace=record.namespace,
        name=record.name,
        resource_version=record.resource_version,
        cluster=record.cluster,
        type=record.type,
        reason=record.reason,
        message=record.message,
        regarding=ObjectReference(
            api_version=record.regarding_api_version,
            kind=record.regarding_kind,
            namespace=record.regarding_namespace,
            name=record.regarding_name,
            uid=record.regarding_uid,
            field_path=record.regarding_field_path,
        ),
        reporter=record.reporter,
        host=record.host,
        count=record.count,
        first_seen=to_datetime(record.first_seen),
        last_seen=to_datetime(record.last_seen),
        truncated=record.truncated,
        workload=v1.Workload(**record.workload._asdict()) if record.workload.name else None,
        labels=dict(record.labels),
        placed_at=to_optional_datetime(record.placed_at),
        node=record.node,
        owners=[v1.Workload(**owner._asdict()) for owner in record.owners],
        namespace_labels=dict(record.namespace_labels),
        object=Struct.from_dict(obj),
    )


def _encode_with_betterproto(record: Record, obj: Json) -> tuple[bytes, int]:
    if _truncate(obj, wire.MAX_DEPTH, None, None) != obj:
        raise wire.NestedTooDeep
    event = to_message(record, obj)
    # Protobuf takes fields in any order. With the object last, it is cheap to leave out.
    object_field = bytes(Event(object=event.object))
    return wire.framed(bytes(replace(event, object=None)) + object_field), len(object_field)


def _truncate(value: Any, levels: int, characters: int | None, entries: int | None) -> Any:
    if isinstance(value, str):
        return value[:characters]
    if not isinstance(value, dict | list):
        return value
    if levels == 0:
        return None
    if isinstance(value, list):
        return [_truncate(item, levels - 1, characters, entries) for item in value[:entries]]
    return {
        key[:characters]: _truncate(item, levels - 1, characters, entries)
        for key, item in islice(value.items(), entries)
    }


def _truncate_workload(workload: Workload, characters: int | None) -> Workload:
    kind, name, inferred, api_group = workload
    return Workload(kind[:characters], name[:characters], inferred, api_group[:characters])


def _node_named_by(record: Record) -> str:
    """The node that the event itself shows: the Node that it is about, or else its host."""
    if record.regarding_kind == "Node" and record.api_group == CORE_GROUP:
        return record.regarding_name or record.host
    return record.host


@dataclass(frozen=True)
class Converter:
    cluster: str = ""
    encoder: EncoderName = "fast"
    owners: Callable[[Record], Ownership | None] | None = None
    """Looks up the object that an event is about. If it returns None, the name is used."""

    def convert(self, obj: Json, revision: int | None = None) -> Record:
        """Converts `obj`, a core/v1 Event, which it modifies. Raises UnreadableEvent."""
        return self.encoded(self._with_ownership(normalise(obj, revision)), obj)

    def convert_fast_path(self, event: FastPathEvent) -> Record | None:
        """Like `convert`, in half the time. Returns None if the event needs `convert`."""
        if self.encoder != "fast" or not (obj := encoded_object(event)):
            return None
        record = self._with_ownership(typed_fields(event, event.metadata.managed_fields))
        record.frame, record.object_size = wire.encode_around(record, obj)
        return record if len(record.frame) <= MAX_FRAME else None

    def encoded(self, record: Record, obj: Json) -> Record:
        """Returns the record, or a truncated copy, with its frame. Raises UnreadableEvent."""
        if self._try_encode(record, obj):
            return record
        for levels, characters, entries in _TRUNCATIONS:
            cut = Record(**_truncate(msgspec.structs.asdict(record), 1, characters, None))
            cut.truncated, cut.labels = True, record.labels[:entries]
            cut.namespace_labels = record.namespace_labels[:entries]
            cut.workload = _truncate_workload(record.workload, characters)
            cut.owners = tuple(
                _truncate_workload(owner, characters) for owner in record.owners[:entries]
            )
            cut_obj = _truncate(obj, levels, characters, entries) | {
                "kind": "Event",
                "apiVersion": "v1",
            }
            if self._try_encode(cut, cut_obj):
                return cut
        raise UnreadableEvent("it is too large even when truncated")

    def _with_ownership(self, record: Record) -> Record:
        record.cluster = self.cluster
        ownership = (self.owners(record) if self.owners else None) or infer_ownership(record)
        record.workload, record.labels, node, record.owners, record.namespace_labels = ownership
        record.node = node or _node_named_by(record)
        return record

    def _try_encode(self, record: Record, obj: Json) -> bool:
        encode = wire.encode if self.encoder == "fast" else _encode_with_betterproto
        try:
            record.frame, record.object_size = encode(record, obj)
        except wire.NestedTooDeep:
            return False
        except (UnicodeEncodeError, OverflowError, struct.error) as error:
            raise UnreadableEvent(f"protobuf cannot hold one of its values: {error}") from None
        return len(record.frame) <= MAX_FRAME
