"""The fields that a template may name, and the search for names that are not among them.

A name that does not exist prints as nothing, so a misspelling would go unnoticed in production.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeAlias

from google.protobuf.descriptor import Descriptor, FieldDescriptor

from kubetide.api.kubetide.v1 import Event, Problem
from kubetide.codec import protojson
from kubetide.options.yaml_file import nearest

Fields: TypeAlias = Mapping[str, "Fields"]
"""A value's fields by name, each with its own. Text and numbers have none."""

# In Fields, these two names stand for any key of a map, and any item of a list.
_ANY_KEY, _ITEM = "*", "[]"
SCALAR: Fields = {}
TEXT_MAP: Fields = {_ANY_KEY: SCALAR}

STRING = re.compile(r"""'(?:\\.|[^'\\])*+'|"(?:\\.|[^"\\])*+\"""", re.DOTALL)
# A path is a variable and its steps, each of which is `.attribute` or `[subscript]`.
_STEP = re.compile(rf"\s*\.\s*(\w+)|\s*\[\s*({STRING.pattern}|[^\[\]]*)\s*\]", re.DOTALL)
_PATH = re.compile(rf"(?P<variable>[^\W\d]\w*)(?P<steps>(?:{_STEP.pattern})*)", re.DOTALL)
# Strings, and the fields of what a call or a filter gave, are matched only to be passed over.
_PATH_OR_OTHER = re.compile(rf"{STRING.pattern}|[.|]\s*\w+|{_PATH.pattern}", re.DOTALL)
_LOOP = re.compile(r"for\s+(.+?)\s+in\s+(.+?)(\s+if\s.*)?", re.DOTALL)


_Scope: TypeAlias = Mapping[str, Fields | None]
"""The variables at one point in a template. None stands for fields that cannot be known."""


def scalars(*names: str) -> dict[str, Fields]:
    return dict.fromkeys(names, SCALAR)


def list_of(item: Fields) -> Fields:
    return {_ITEM: item}


_REFERENCE = scalars(
    "apiVersion", "kind", "namespace", "name", "uid", "resourceVersion", "fieldPath"
)
_METADATA: Fields = {
    **scalars("name", "generateName", "namespace", "uid", "resourceVersion", "generation"),
    **scalars("selfLink", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"),
    "labels": TEXT_MAP,
    "annotations": TEXT_MAP,
    "finalizers": list_of(SCALAR),
    "ownerReferences": list_of(
        scalars("apiVersion", "kind", "name", "uid", "controller", "blockOwnerDeletion")
    ),
}
_CORE_EVENT: Fields = {
    **scalars("type", "reason", "message", "action", "count"),
    **scalars("firstTimestamp", "lastTimestamp", "eventTime"),
    **scalars("reportingComponent", "reportingInstance"),
    "metadata": _METADATA,
    "involvedObject": _REFERENCE,
    "related": _REFERENCE,
    "source": scalars("component", "host"),
    "series": scalars("count", "lastObservedTime"),
}
GROUP: Fields = {
    **scalars("count", "total", "objects", "since", "isRepeat"),
    "key": TEXT_MAP,
    "messages": list_of(SCALAR),
}


def message_fields(message: Descriptor) -> dict[str, Fields]:
    """The fields of one of the API's messages, as REST spells them."""
    return {field.json_name: _fields_within(field) for field in message.fields}


def _fields_within(field: FieldDescriptor) -> Fields:
    inner = field.message_type
    if protojson.is_map(field):
        return TEXT_MAP
    if not inner or inner.full_name in (protojson.TIMESTAMP, protojson.DURATION):
        fields = SCALAR
    elif inner.full_name == protojson.STRUCT:
        # The API's only Struct is `Event.object`.
        fields = {**scalars("apiVersion", "kind"), **_CORE_EVENT}
    else:
        fields = message_fields(inner)
    return list_of(fields) if field.is_repeated else fields


def event_variables(in_exporter_format: bool) -> dict[str, Fields]:
    """The variables of a template that is filled in from one event, in either format."""
    if in_exporter_format:
        involved = {**_REFERENCE, "labels": TEXT_MAP}
        event = {**_CORE_EVENT, "clusterName": SCALAR, "involvedObject": involved}
    else:
        event = message_fields(Event.DESCRIPTOR)
        del event["provenance"]
    return {
        "event": event | {"group": GROUP},
        "group": GROUP,
        **scalars("link", "id", "began", "began_ms"),
    }


def problem_variables() -> dict[str, Fields]:
    """For a sink of problems. `event` is the first of the problem's evidence."""
    variables = event_variables(in_exporter_format=False)
    event = {
        key: each for key, each in variables["event"].items() if key not in ("group", "object")
    }
    del variables["group"]
    return variables | {
        "event": event,
        "problem": message_fields(Problem.DESCRIPTOR),
        "phase": SCALAR,
    }


def unknown_fields(pieces: Iterable[str], variables: Fields) -> Iterator[str]:
    """Yields a sentence for each path that leads nowhere.

    `pieces` is the code of a template's tags and expressions, in order and without their braces.
    """
    scopes: list[dict[str, Fields | None]] = [dict(variables)]
    for piece in pieces:
        code = piece.strip("+-").strip()
        if code == "endfor" and len(scopes) > 1:
            scopes.pop()
        elif loop := _LOOP.fullmatch(code):
            targets, sequence, condition = loop.groups("")
            yield from _unknown_in(sequence, scopes[-1])
            scopes.append(scopes[-1] | _loop_variables(targets, sequence, scopes[-1]))
            yield from _unknown_in(condition, scopes[-1])
        else:
            yield from _unknown_in(code, scopes[-1])


def unknown_name(name: str, known: Iterable[str]) -> str:
    text = f"{name} is not known here{nearest(name, known)}"
    return text if text.endswith("?") else f"{text}."


class _UnknownField(Exception):
    pass


def _unknown_in(code: str, scope: _Scope) -> Iterator[str]:
    for found in _PATH_OR_OTHER.finditer(code):
        if found["variable"]:
            try:
                _follow(found, scope, is_call=code[found.end() :].lstrip().startswith("("))
            except _UnknownField as error:
                yield str(error)
            # A subscript may hold paths of its own, as in `labels[event.reason]`.
            for step in _STEP.finditer(found["steps"]):
                yield from _unknown_in(step[2] or "", scope)


def _loop_variables(targets: str, sequence: str, scope: _Scope) -> dict[str, Fields | None]:
    """Their fields are None, for unknown, unless the loop is over a plain path to a list."""
    names: dict[str, Fields | None] = dict.fromkeys(re.findall(r"\w+", targets))
    if len(names) == 1 and (path := _PATH.fullmatch(sequence)):
        try:
            return dict.fromkeys(names, (_follow(path, scope) or {}).get(_ITEM))
        except _UnknownField:
            return names
    return names


def _follow(path: re.Match[str], scope: _Scope, is_call: bool = False) -> Fields | None:
    """The fields at the path's end, or None if only an event can tell. Raises _UnknownField."""
    fields, walked, is_map_value = scope.get(path["variable"]), path["variable"], False
    steps = [*_STEP.finditer(path["steps"])]
    # The last step of a call is a method, such as `startswith`.
    for step in steps[:-1] if is_call else steps:
        if fields is None:
            break
        subscript = (step[2] or "").strip()
        name = subscript[1:-1] if STRING.fullmatch(subscript) else step[1]
        if name is None or (name.isdecimal() and not subscript):
            # An index or a computed key gives an item, and a slice leaves the fields as they are.
            if ":" not in subscript:
                fields = fields.get(_ITEM, fields.get(_ANY_KEY))
        elif name in fields or _ANY_KEY in fields:
            is_map_value = _ANY_KEY in fields
            fields = fields[_ANY_KEY if is_map_value else name]
        elif _ITEM in fields:
            raise _UnknownField(f"{walked} is a list, so write {walked}[0].{name}, or a loop.")
        elif fields:
            raise _UnknownField(unknown_name(name, fields))
        else:
            advice = ' Write a key with dots as labels["example.com/team"].' * is_map_value
            raise _UnknownField(f"{walked} has no fields, so {name} is not known here.{advice}")
        walked += step[0].strip()
    return fields
