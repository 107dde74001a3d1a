"""The query parameters of a request message, and the message that a query spells."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message_factory import GetMessageClass

from kubetide.core.errors import InvalidArgument
from kubetide.http.protojson import DURATION, TIMESTAMP


@dataclass(frozen=True)
class Parameter:
    name: str
    field: FieldDescriptor
    side: str = ""
    """`include` or `exclude`, for a field of an EventFilter."""


def parameters_of(kind: Descriptor) -> dict[str, Parameter]:
    found = []
    for field in kind.fields:
        if field.name in ("include", "exclude"):
            prefix = "exclude_" if field.name == "exclude" else ""
            found += [
                Parameter(prefix + _singular(each), each, field.name)
                for each in field.message_type.fields
            ]
        else:
            found.append(Parameter(_singular(field), field))
    return {parameter.name: parameter for parameter in found}


def _singular(field: FieldDescriptor) -> str:
    is_plural = field.is_repeated and field.name != "message_contains"
    return field.name.removesuffix("s") if is_plural else field.name


def parse_query(kind: Descriptor, query: Iterable[tuple[str, str]]) -> bytes:
    parameters = parameters_of(kind)
    request: Any = GetMessageClass(kind)()
    given: dict[str, list[str]] = {}
    for name, text in query:
        if name not in parameters:
            raise InvalidArgument(name[:64], "there is no such parameter")
        given.setdefault(name, []).append(text)
    for name, texts in given.items():
        parameter = parameters[name]
        field, target = parameter.field, request
        if parameter.side == "include":
            target = request.include[0] if request.include else request.include.add()
        elif parameter.side:
            target = request.exclude.add()
        try:
            if field.is_repeated:
                getattr(target, field.name).extend(texts)
            elif field.message_type:
                getattr(target, field.name).FromJsonString(texts[0])
            elif field.enum_type:
                setattr(target, field.name, "GROUP_BY_" + texts[0].upper())
            elif field.type == field.TYPE_BOOL:
                setattr(target, field.name, texts[0] == "true")
            elif field.type == field.TYPE_INT32:
                setattr(target, field.name, int(texts[0]))
            else:
                setattr(target, field.name, texts[0])
        except ValueError as error:
            raise InvalidArgument(name, str(error)) from None
    return request.SerializeToString()
