"""The sinks file's JSON Schema, for editors. `kubetide sinks check` knows more rules than it."""

from inspect import cleandoc
from typing import Any

import msgspec

from kubetide.model.quantities import DURATION_PATTERN
from kubetide.options.base import Duration, Size
from kubetide.sinks import receivers
from kubetide.sinks.config.sinks_file import SinksFile

_Schema = dict[str, Any]
_CUSTOM: dict[type, _Schema] = {
    Duration: {"type": "string", "pattern": f"^{DURATION_PATTERN}$"},
    Size: {"type": ["string", "integer"], "examples": ["100MB", "1GiB"]},
}
_UNITS: dict[type, dict[str, int]] = {
    Duration: {"d": 86_400, "h": 3600, "m": 60, "s": 1},
    Size: {"GB": 10**9, "MB": 10**6, "KB": 10**3, "B": 1},
}
# Lengths are left to `kubetide sinks check`, and a title would only repeat a definition's name.
_LEFT_OUT = ("title", "minLength", "minItems", "maxItems")


def schema_text() -> str:
    generated = msgspec.json.schema(SinksFile, schema_hook=lambda kind: dict(_CUSTOM[kind]))
    definitions = {name: _adapted(each) for name, each in sorted(generated["$defs"].items())}
    definitions["Sink"]["oneOf"] = [{"required": [name]} for name in receivers.TYPES]
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A kubetide sinks file",
        **definitions.pop("SinksFile"),
        "$defs": definitions,
    }
    return msgspec.json.format(msgspec.json.encode(schema)).decode()


def _adapted(generated: _Schema) -> _Schema:
    """Lets one value stand for a list, and writes defaults as they would be typed in the file."""
    schema = {keyword: value for keyword, value in generated.items() if keyword not in _LEFT_OUT}
    default = schema.pop("default", None)
    if "description" in schema:
        schema["description"] = cleandoc(schema["description"])
    if "properties" in schema:
        schema["properties"] = {key: _adapted(each) for key, each in schema["properties"].items()}
    if "anyOf" in schema:
        schema["anyOf"] = [_adapted(each) for each in schema["anyOf"]]
    if schema.get("type") == "array":
        schema = {"anyOf": [schema, schema.get("items", {})]}
    if default not in (None, "", (), [], {}):
        schema["default"] = _as_typed(default, schema)
    return schema


def _as_typed(default: Any, schema: _Schema) -> Any:
    """A duration or a size gets the largest unit in which it is whole, as in `4h` and `100MB`."""
    for kind, units in _UNITS.items():
        if schema.items() >= _CUSTOM[kind].items():
            return next(f"{default // n}{unit}" for unit, n in units.items() if not default % n)
    return default
