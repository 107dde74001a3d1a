"""The fast encoder: writes the bytes that betterproto writes for `convert.to_message`.

Bytes are built as `str`, one character a byte. An f-string joins many pieces in one step, and
ASCII text, which is nearly all of an event, goes in as it is.

A "head" is all the bytes that come before a value's own: its tags, its sizes and any key.
"""

import struct
from collections.abc import Callable
from functools import lru_cache
from operator import attrgetter
from typing import Any, TypeVar

import msgspec

from kubetide.api.google.protobuf import ListValue, Struct, Timestamp, Value
from kubetide.api.kubetide import v1
from kubetide.api.kubetide.v1 import Event, ObjectReference, Provenance, WatchEventsResponse
from kubetide.model.record import Json, Labels, Record, Workload
from kubetide.model.times import SECOND

# Protobuf parsers stop at 100 levels. A JSON object takes 3, and the envelopes need some.
MAX_DEPTH = 30

_VARINT, _DOUBLE, _SIZED = 0, 1, 2

# Kubernetes allows a name 253 characters.
_SHORT = 254

_T = TypeVar("_T")
_BySize = Callable[[int], str]


class NestedTooDeep(Exception):
    """The object holds more than MAX_DEPTH levels."""


class MemoTable(dict[int, str]):
    """A function of a size as a lookup table, which caches results for sizes below `common`."""

    def __init__(self, compute: _BySize, common: int = 512) -> None:
        self._compute = compute
        self._common = common

    def __missing__(self, number: int) -> str:
        answer = self._compute(number)
        if 0 <= number < self._common:
            self[number] = answer
        return answer


def short_table(compute: _BySize) -> tuple[str, ...]:
    """Like a MemoTable, and several times as quick, but only for sizes that a name can have."""
    return tuple(map(compute, range(_SHORT)))


class _Encodings(dict[_T, str]):
    """The encodings of values that many events share.

    To bound its memory, it keeps no encoding over `longest` bytes, and is cleared when it is full.
    """

    def __init__(
        self, encode: Callable[[_T], str], entries: int = 1024, longest: int = 512
    ) -> None:
        self._encode, self._entries, self._longest = encode, entries, longest

    def __missing__(self, value: _T) -> str:
        encoded = self._encode(value)
        if len(encoded) <= self._longest:
            if len(self) >= self._entries:
                self.clear()
            self[value] = encoded
        return encoded


def _compute_varint(number: int) -> str:
    number, text = number & (1 << 64) - 1, ""
    while number > 0x7F:
        text += chr(number & 0x7F | 0x80)
        number >>= 7
    return text + chr(number)


_varint = MemoTable(_compute_varint, 4096)


def _tag(message: Any, field: str, wire_type: int = _SIZED) -> str:
    return _varint[message._betterproto.meta_by_field_name[field].number << 3 | wire_type]


_ENTRY = _tag(Struct, "fields")
# Protobuf itself numbers the key and the value of a map's entry.
_KEY, _VALUE = _varint[1 << 3 | _SIZED], _varint[2 << 3 | _SIZED]
_ITEM = _tag(ListValue, "values")
_NULL = _tag(Value, "null_value", _VARINT) + _varint[0]
_FALSE, _TRUE = (_tag(Value, "bool_value", _VARINT) + _varint[bit] for bit in (0, 1))
_NUMBER = _tag(Value, "number_value", _DOUBLE)
_STRING = _tag(Value, "string_value")
_STRUCT = _tag(Value, "struct_value")
_LIST = _tag(Value, "list_value")
_SECONDS, _NANOS = _tag(Timestamp, "seconds", _VARINT), _tag(Timestamp, "nanos", _VARINT)

_EVENTS = _tag(WatchEventsResponse, "events")
_CURSOR = _tag(WatchEventsResponse, "cursor")
_LIVE = _tag(WatchEventsResponse, "live", _VARINT) + _varint[1]
_COUNT = _tag(Event, "count", _VARINT)
_TRUNCATED = _tag(Event, "truncated", _VARINT) + _varint[1]
_REGARDING, _FIRST_SEEN, _LAST_SEEN, _OBJECT = (
    _tag(Event, field) for field in ("regarding", "first_seen", "last_seen", "object")
)
_WORKLOAD, _LABEL, _PLACED_AT, _PROVENANCE = (
    _tag(Event, field) for field in ("workload", "labels", "placed_at", "provenance")
)
_OWNER, _NAMESPACE_LABEL = _tag(Event, "owners"), _tag(Event, "namespace_labels")
_INFERRED = _tag(v1.Workload, "inferred", _VARINT) + _varint[1]
_RECEIVED, _SPREAD_SINCE = _tag(Provenance, "received"), _tag(Provenance, "spread_since")
_COUNT_DELTA = _tag(Provenance, "count_delta", _VARINT)
_IS_FIRST = _tag(Provenance, "is_first", _VARINT) + _varint[1]


def _field_head(message: Any, field: str) -> _BySize:
    """Gives a string field's head for a size. An empty string has none, as proto3 omits it."""
    tag = _tag(message, field)
    return lambda size: tag + _varint[size] if size else ""


class _TextHeads:
    """The heads of an Event's string fields, in the kind of table that `table` makes."""

    def __init__(self, table: Callable[[_BySize], tuple[str, ...] | MemoTable]) -> None:
        self.uid, self.namespace, self.name, self.version, self.cluster = (
            table(_field_head(Event, field))
            for field in ("uid", "namespace", "name", "resource_version", "cluster")
        )
        self.type, self.reason, self.reporter, self.host, self.node = (
            table(_field_head(Event, field))
            for field in ("type", "reason", "reporter", "host", "node")
        )
        self.its_api_version, self.its_kind, self.its_namespace = (
            table(_field_head(ObjectReference, field))
            for field in ("api_version", "kind", "namespace")
        )
        self.its_name, self.its_uid, self.its_field_path = (
            table(_field_head(ObjectReference, field)) for field in ("name", "uid", "field_path")
        )


_SHORT_HEADS, _ALL_HEADS = _TextHeads(short_table), _TextHeads(MemoTable)
_MESSAGE = MemoTable(_field_head(Event, "message"))
_WORKLOAD_KIND, _WORKLOAD_NAME, _WORKLOAD_GROUP = (
    MemoTable(_field_head(v1.Workload, field)) for field in ("kind", "name", "api_group")
)
_TEXTS = [field.name for field in msgspec.structs.fields(Record) if field.type is str]
_texts_of = attrgetter(*_TEXTS)


def utf8(text: str) -> str:
    return text.encode().decode("latin-1")


def _value(value: Any, depth: int) -> str:
    kind = type(value)
    if kind is dict:
        body = _struct(value, depth + 1)
        return f"{_STRUCT}{_varint[len(body)]}{body}"
    if value is None:
        return _NULL
    if kind is bool:
        return _TRUE if value else _FALSE
    if kind is str:
        body = utf8(value)
        return f"{_STRING}{_varint[len(body)]}{body}"
    if kind is list:
        if depth >= MAX_DEPTH:
            raise NestedTooDeep
        items = [_value(item, depth + 1) for item in value]
        body = "".join([f"{_ITEM}{_varint[len(item)]}{item}" for item in items])
        return f"{_LIST}{_varint[len(body)]}{body}"
    return _NUMBER + struct.pack("<d", value).decode("latin-1")


def _entry(key: str, value: str) -> str:
    if not key.isascii():
        key = utf8(key)
    body = f"{_KEY}{_varint[len(key)]}{key}{_VALUE}{_varint[len(value)]}{value}"
    return f"{_ENTRY}{_varint[len(body)]}{body}"


def entry(key: str, value: Any) -> str:
    """One entry of a Struct."""
    return _entry(key, _value(value, 0))


def _head(key: str, kind: str, size: int) -> str:
    whole = _entry(key, f"{kind}{_varint[size]}{' ' * size}")
    return whole[: len(whole) - size]


def string_head(key: str, if_empty: str) -> _BySize:
    """Gives the head of the Struct entry `key` for the size of its string value."""
    return lambda size: _head(key, _STRING, size) if size else if_empty


def struct_heads(key: str) -> MemoTable:
    return MemoTable(lambda size: _head(key, _STRUCT, size))


# The head of a string's entry depends only on the key and the string's size, so it is cached.
# Kubernetes' own keys need a few thousand entries. If writers invent more, the cache is cleared.
_MAX_PREFIXES = 16_384
_MAX_PREFIX_KEY = 64
_prefixes: dict[tuple[str, int], str] = {}


def _string_prefix(key: str, size: int) -> str:
    prefix = _head(key, _STRING, size)
    if len(key) <= _MAX_PREFIX_KEY:
        if len(_prefixes) >= _MAX_PREFIXES:
            _prefixes.clear()
        _prefixes[key, size] = prefix
    return prefix


def _struct(obj: Json, depth: int) -> str:
    if depth > MAX_DEPTH:
        raise NestedTooDeep
    parts = []
    for key, value in obj.items():
        if type(value) is str and value.isascii():
            parts.append(_prefixes.get((key, len(value))) or _string_prefix(key, len(value)))
            parts.append(value)
        else:
            parts.append(_entry(key, _value(value, depth)))
    return "".join(parts)


@lru_cache(maxsize=1024)
def _timestamp(micros: int) -> str:
    seconds, fraction = divmod(micros, SECOND)
    if fraction:
        body = f"{_timestamp(micros - fraction)[1:]}{_NANOS}{_compute_varint(fraction * 1000)}"
    else:
        body = _SECONDS + _compute_varint(seconds) if seconds else ""
    return _varint[len(body)] + body


def _workload_entry(tag: str, workload: Workload) -> str:
    kind, name, inferred, group = workload
    if not f"{kind}{name}{group}".isascii():
        kind, name, group = utf8(kind), utf8(name), utf8(group)
    body = (
        f"{_WORKLOAD_KIND[len(kind)]}{kind}{_WORKLOAD_NAME[len(name)]}{name}"
        f"{_INFERRED if inferred else ''}{_WORKLOAD_GROUP[len(group)]}{group}"
    )
    return f"{tag}{_varint[len(body)]}{body}"


def _label_entry(label: tuple[str, str]) -> str:
    """An entry of a map, without its tag. Unlike other strings, an empty key or value is kept."""
    key, value = label
    if not (key.isascii() and value.isascii()):
        key, value = utf8(key), utf8(value)
    body = f"{_KEY}{_varint[len(key)]}{key}{_VALUE}{_varint[len(value)]}{value}"
    return _varint[len(body)] + body


# An object's events come close together, the pods of a workload have the same owners, and most
# labels are on many objects.
_workloads = _Encodings[Workload](lambda it: _workload_entry(_WORKLOAD, it) if it.name else "")
_owners = _Encodings[tuple[Workload, ...]](
    lambda owners: "".join([_workload_entry(_OWNER, owner) for owner in owners])
)
_label_entries = _Encodings(_label_entry, entries=2048)


def _label_maps(tag: str) -> _Encodings[Labels]:
    """Encodes a map that is not empty, as a tag before each of its entries."""
    entry_of = _label_entries.__getitem__
    return _Encodings(lambda labels: tag + tag.join(map(entry_of, labels)), longest=2048)


_labels, _namespace_labels = _label_maps(_LABEL), _label_maps(_NAMESPACE_LABEL)


def _added_fields(record: Record) -> str:
    fields = _workloads[record.workload]
    if record.labels:
        fields += _labels[record.labels]
    return f"{fields}{_PLACED_AT}{_timestamp(record.placed_at)}" if record.placed_at else fields


def encode(record: Record, obj: Json) -> tuple[bytes, int]:
    """Returns a record's `frame` and `object_size`."""
    return encode_around(record, _struct(obj, 1))


def encode_around(record: Record, obj: str) -> tuple[bytes, int]:
    """Like `encode`, for an object that is already encoded."""
    r = record
    if not "".join(texts := _texts_of(r)).isascii():
        r = msgspec.structs.replace(r, **dict(zip(_TEXTS, map(utf8, texts), strict=True)))
    try:
        return _frame(r, obj, _SHORT_HEADS)
    except IndexError:
        return _frame(r, obj, _ALL_HEADS)


def _frame(r: Record, obj: str, heads: _TextHeads) -> tuple[bytes, int]:
    regarding = (
        f"{heads.its_api_version[len(r.regarding_api_version)]}{r.regarding_api_version}"
        f"{heads.its_kind[len(r.regarding_kind)]}{r.regarding_kind}"
        f"{heads.its_namespace[len(r.regarding_namespace)]}{r.regarding_namespace}"
        f"{heads.its_name[len(r.regarding_name)]}{r.regarding_name}"
        f"{heads.its_uid[len(r.regarding_uid)]}{r.regarding_uid}"
        f"{heads.its_field_path[len(r.regarding_field_path)]}{r.regarding_field_path}"
    )
    object_head = _OBJECT + _varint[len(obj)]
    event = (
        f"{heads.uid[len(r.uid)]}{r.uid}{heads.namespace[len(r.namespace)]}{r.namespace}"
        f"{heads.name[len(r.name)]}{r.name}{heads.version[len(r.resource_version)]}{r.resource_version}"
        f"{heads.cluster[len(r.cluster)]}{r.cluster}{heads.type[len(r.type)]}{r.type}"
        f"{heads.reason[len(r.reason)]}{r.reason}{_MESSAGE[len(r.message)]}{r.message}"
        f"{_REGARDING}{_varint[len(regarding)]}{regarding}"
        f"{heads.reporter[len(r.reporter)]}{r.reporter}{heads.host[len(r.host)]}{r.host}"
        f"{_COUNT}{_varint[r.count]}"
        f"{_FIRST_SEEN}{_timestamp(r.first_seen)}{_LAST_SEEN}{_timestamp(r.last_seen)}"
        f"{_TRUNCATED if r.truncated else ''}{_added_fields(r)}{heads.node[len(r.node)]}{r.node}"
        f"{_owners[r.owners] if r.owners else ''}"
        f"{_namespace_labels[r.namespace_labels] if r.namespace_labels else ''}{object_head}{obj}"
    )
    return f"{_EVENTS}{_varint[len(event)]}{event}".encode("latin-1"), len(object_head) + len(obj)


def framed(event: bytes) -> bytes:
    """A serialised Event as one entry of a response's `events`."""
    return (_EVENTS + _varint[len(event)]).encode("latin-1") + event


def as_object(struct: bytes) -> bytes:
    """A serialised Struct as an Event's `object`."""
    return (_OBJECT + _varint[len(struct)]).encode("latin-1") + struct


def unframed(frame: bytes) -> bytes:
    start = len(_EVENTS) + 1
    while frame[start - 1] & 0x80:
        start += 1
    return frame[start:]


def without_object(frame: bytes, object_size: int) -> bytes:
    """The frame of the same Event with `object` unset."""
    return framed(unframed(frame[:-object_size]))


def with_workload(frame: bytes, object_size: int, record: Record) -> bytes:
    """Adds the record's workload, labels and `placed_at` to a frame that has none of them."""
    added = _added_fields(record).encode("latin-1")
    return framed(unframed(frame[:-object_size]) + added + frame[-object_size:])


def with_provenance(
    frame: bytes, received: int, count_delta: int, spread_since: int | None, is_first: bool
) -> bytes:
    body = _RECEIVED + _timestamp(received)
    if count_delta:
        body += _COUNT_DELTA + _varint[count_delta]
    if spread_since is not None:
        body += _SPREAD_SINCE + _timestamp(spread_since)
    body += _IS_FIRST * is_first
    return framed(unframed(frame) + f"{_PROVENANCE}{_varint[len(body)]}{body}".encode("latin-1"))


def progress(cursor: str, live: bool) -> bytes:
    """Encodes the `cursor` and `live` fields of a WatchEventsResponse."""
    return f"{_CURSOR}{_varint[len(cursor)]}{cursor}{_LIVE if live else ''}".encode("latin-1")
