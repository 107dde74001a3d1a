"""Writes serialised messages as proto3 JSON, in pieces.

Protobuf's C runtime parses, and this walks the result. Protobuf's own printer takes several times
as long, cannot pause, and writes a Struct's 5 as 5.0. A test holds the two equal otherwise.
"""

from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import Any, NamedTuple

import msgspec
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message_factory import GetMessageClass
from google.protobuf.timestamp_pb2 import Timestamp

STRUCT = "google.protobuf.Struct"
TIMESTAMP = "google.protobuf.Timestamp"
DURATION = "google.protobuf.Duration"

# No int64, the widest whole number in Kubernetes, is larger.
_LARGEST_WHOLE = 2.0**63

_Convert = Callable[[Any], Any]
_encode = msgspec.json.Encoder().encode


def _value(value: Any) -> Any:
    # Nearly every value is a string, and this is quicker than asking for the kind.
    if text := value.string_value:
        return text
    match value.WhichOneof("kind"):
        case "struct_value":
            return _struct(value.struct_value)
        case "number_value":
            number = value.number_value
            return int(number) if number.is_integer() and abs(number) <= _LARGEST_WHOLE else number
        case "list_value":
            return [*map(_value, value.list_value.values)]
        case "bool_value":
            return value.bool_value
        case "string_value":
            return ""
    return None


def _struct(struct: Any) -> dict[str, Any]:
    fields = struct.fields
    return {key: _value(fields[key]) for key in sorted(fields)}


@lru_cache(maxsize=1024)
def _time_text(seconds: int, nanos: int) -> str:
    return Timestamp(seconds=seconds, nanos=nanos).ToJsonString()


_WELL_KNOWN: dict[str, _Convert] = {
    STRUCT: _struct,
    TIMESTAMP: lambda time: _time_text(time.seconds, time.nanos),
    DURATION: lambda duration: duration.ToJsonString(),
}


class _Field(NamedTuple):
    name: str
    json_name: str
    may_be_unset: bool
    is_repeated: bool
    convert: _Convert | None


def _converter(field: FieldDescriptor) -> _Convert | None:
    if field.message_type:
        return _message_converter(field.message_type)
    if field.enum_type:
        return {value.number: value.name for value in field.enum_type.values}.__getitem__
    return str if field.type == field.TYPE_INT64 else None


@cache
def _fields(kind: Descriptor) -> list[_Field]:
    return [
        _Field(each.name, each.json_name, each.has_presence, each.is_repeated, _converter(each))
        for each in kind.fields
    ]


def _object(message: Any, fields: list[_Field]) -> dict[str, Any]:
    result = {}
    for name, json_name, may_be_unset, is_repeated, convert in fields:
        if may_be_unset and not message.HasField(name):
            continue
        value = getattr(message, name)
        if is_repeated:
            value = [*map(convert, value)] if convert else [*value]
        elif convert:
            value = convert(value)
        result[json_name] = value
    return result


def _message_converter(kind: Descriptor) -> _Convert:
    fields = _fields(kind) if kind.full_name not in _WELL_KNOWN else []
    return _WELL_KNOWN.get(kind.full_name) or (lambda message: _object(message, fields))


def parse(kind: Descriptor, data: bytes) -> Any:
    return GetMessageClass(kind).FromString(data)


def pieces(message: Any) -> Iterator[bytes]:
    """Gives one line of JSON, with each item of a list at the top level as a piece of its own."""
    fields = _fields(message.DESCRIPTOR)
    lists = [field for field in fields if field.is_repeated]
    yield b"{"
    for field in lists:
        yield _encode(field.json_name) + b":["
        for index, item in enumerate(getattr(message, field.name)):
            yield b"," * bool(index) + _encode(field.convert(item) if field.convert else item)
        yield b"],"
    yield _encode(_object(message, [field for field in fields if not field.is_repeated]))[1:]
