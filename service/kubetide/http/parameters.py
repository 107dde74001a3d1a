"""Maps a request message's fields to URL parameters, and parses those parameters."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from betterproto2.casing import snake_case
from google.protobuf.descriptor import Descriptor, FieldDescriptor

from kubetide.api.kubetide.v1 import EventFilter, GroupBy
from kubetide.codec.protojson import DURATION, TIMESTAMP
from kubetide.filters.suggestions import closest
from kubetide.model import quantities
from kubetide.model.errors import InvalidArgument

_RFC_3339 = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,9})?(Z|[+-]\d\d:\d\d)", re.ASCII)
_DURATION_PART = r"([0-9]{1,12}(?:\.[0-9]{1,9})?)([smhdw])"
# The first alternative is redundant. It is the pattern that an earlier release published, and the
# compatibility check looks for it to tell that every old value is still accepted.
_DURATION = rf"^([0-9]{{1,12}}(?:\.[0-9]{{1,9}})?)([smhd])$|^(?:{_DURATION_PART})+$"
_GROUPINGS = {each.name.lower(): each for each in GroupBy if each is not GroupBy.UNSPECIFIED}


def _text(text: str) -> str:
    # A byte that is not UTF-8 arrives as a lone surrogate, which protobuf cannot hold.
    text.encode()
    return text


def _time(text: str) -> datetime | timedelta:
    """A duration means that long ago. `ResumeState.resolve` turns it into a time."""
    if not _RFC_3339.fullmatch(text.upper()):
        return _duration(text)
    return datetime.fromisoformat(text.upper()).astimezone(UTC)


def _duration(text: str) -> timedelta:
    if not re.fullmatch(_DURATION, text):
        raise ValueError
    return timedelta(seconds=quantities.seconds(text))


def _filter(text: str) -> EventFilter:
    """Reads a query that is itself the value of a parameter, such as `kind=Pod&name=web-*`."""
    fields = {_singular(each): each for each in EventFilter.DESCRIPTOR.fields}
    pairs = parse_qsl(_text(text), keep_blank_values=True, strict_parsing=True, errors="strict")
    given: dict[str, list[str]] = {}
    for name, value in pairs:
        given.setdefault(name, []).append(value)
    values = {
        fields[name].name: Parameter(name, fields[name]).parse(texts)
        for name, texts in given.items()
    }
    return EventFilter(**values)


class ValueType(NamedTuple):
    """How to parse one type of parameter, and how to describe it in errors and in OpenAPI."""

    parse: Callable[[str], object]
    expected: str
    schema: Mapping[str, object]


_VALUE_TYPES: dict[int | str, ValueType] = {
    FieldDescriptor.TYPE_STRING: ValueType(_text, "UTF-8 text", {"type": "string"}),
    FieldDescriptor.TYPE_INT32: ValueType(int, "a whole number", {"type": "integer", "minimum": 0}),
    FieldDescriptor.TYPE_BOOL: ValueType(
        lambda text: {"true": True, "false": False}[text.lower()],
        "true or false",
        {"type": "boolean"},
    ),
    TIMESTAMP: ValueType(
        _time,
        "an RFC 3339 time such as 2026-01-31T09:00:00Z (a URL writes + as %2B), "
        "or a duration before now such as 1h",
        {
            "type": "string",
            "anyOf": [{"format": "date-time"}, {"pattern": _DURATION}],
            "examples": ["2026-01-31T09:00:00Z", "1h"],
        },
    ),
    DURATION: ValueType(
        _duration, "a duration such as 60s, 5m, 1h or 1d", {"type": "string", "pattern": _DURATION}
    ),
    "kubetide.v1.EventFilter": ValueType(
        _filter,
        "an escaped query of filters, such as kind%3DPod%26name%3Dweb-1",
        {"type": "string", "examples": ["kind=Pod&name=web-1"]},
    ),
    "kubetide.v1.GroupBy": ValueType(
        lambda text: _GROUPINGS[text.lower()],
        f"one of {', '.join(_GROUPINGS)}",
        {"type": "string", "enum": [*_GROUPINGS]},
    ),
}


@dataclass(frozen=True)
class Parameter:
    name: str
    field: FieldDescriptor
    filter_list: str = ""
    """For a field of an EventFilter, the list that it goes in: `include` or `exclude`."""

    @property
    def value_type(self) -> ValueType:
        named_type = self.field.message_type or self.field.enum_type
        return _VALUE_TYPES[named_type.full_name if named_type else self.field.type]

    def parse(self, texts: list[str]) -> Any:
        if len(texts) > 1 and not self.field.is_repeated:
            raise InvalidArgument(self.name, "it can be given only once")
        values = []
        for text in texts:
            try:
                values.append(self.value_type.parse(text))
            except (ValueError, KeyError, OverflowError):
                problem = f"{text[:64]!r} is not {self.value_type.expected}"
                raise InvalidArgument(self.name, problem) from None
        return values if self.field.is_repeated else values[0]


def _singular(field: FieldDescriptor) -> str:
    is_plural = field.is_repeated and field.name != "message_contains"
    return field.name.removesuffix("s") if is_plural else field.name


@cache
def parameters_of(kind: Descriptor) -> Mapping[str, Parameter]:
    found = []
    for field in kind.fields:
        if field.message_type is EventFilter.DESCRIPTOR:
            prefix = "exclude_" if field.name == "exclude" else ""
            found += [
                Parameter(prefix + _singular(each), each, field.name)
                for each in EventFilter.DESCRIPTOR.fields
            ]
            # Each `exclude_` parameter acts alone, so this is the way to exclude by several fields.
            if field.name == "exclude":
                found.append(Parameter(field.name, field))
        else:
            found.append(Parameter(_singular(field), field))
    return {parameter.name: parameter for parameter in found}


class Arguments:
    """The keyword arguments for a request message, parsed from a URL's parameters."""

    def __init__(self, kind: Descriptor, pairs: Iterable[tuple[str, str]]) -> None:
        self.values: dict[str, Any] = {}
        self.parameter_names: dict[str, str] = {}
        """Maps a field's path, such as `include[0].names`, to the parameter that set it."""
        parameters = parameters_of(kind)
        given: dict[str, list[str]] = {}
        for name, text in pairs:
            if name not in parameters:
                raise _unknown_parameter(name[:64], parameters)
            given.setdefault(name, []).append(text)
        for name, texts in given.items():
            self._set(parameters[name], parameters[name].parse(texts))

    def _set(self, parameter: Parameter, value: Any) -> None:
        path = parameter.field.name
        if parameter.field.message_type is EventFilter.DESCRIPTOR:
            # This is `exclude`, each of whose values is a whole filter.
            filters = self.values.setdefault(path, [])
            for index in range(len(filters), len(filters) + len(value)):
                self.parameter_names[f"{path}[{index}]"] = parameter.name
            filters += value
        elif parameter.filter_list:
            filters = self.values.setdefault(parameter.filter_list, [])
            # An event must pass every include, and any one exclude is enough to leave it out.
            if not filters or parameter.filter_list == "exclude":
                filters.append(EventFilter())
            setattr(filters[-1], path, value)
            path = f"{parameter.filter_list}[{len(filters) - 1}].{path}"
        else:
            self.values[snake_case(path)] = value
        self.parameter_names[path] = parameter.name

    def with_parameter_name(self, error: InvalidArgument) -> InvalidArgument:
        """Rewords an error from the feed, so that it names the parameter and not the field."""
        field, _, problem = str(error).partition(": ")
        # A field such as `exclude[2].names` was set by its own parameter, or with its whole filter.
        names, whole_filter = self.parameter_names, field.partition(".")[0]
        return InvalidArgument(names.get(field) or names.get(whole_filter, field), problem)


def _unknown_parameter(name: str, known: Iterable[str]) -> InvalidArgument:
    hint = "".join(f"; did you mean {each}?" for each in closest([name], known)[:1])
    return InvalidArgument(name, f"there is no such parameter{hint}")
