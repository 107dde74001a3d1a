"""The shape that nearly every Event has, which is read and encoded with no dict in between.

An event with any other field, or with a value spelled otherwise than the API server spells it,
fails to decode as one. It then goes through `Converter.convert`, which keeps every field.
"""

from typing import Annotated, Literal

import msgspec

from kubetide.codec import wire

# The API server leaves these out when they are empty, so empty can stand for absent.
_Text = Annotated[str, msgspec.Meta(min_length=1)]
_Count = Annotated[int, msgspec.Meta(gt=0, lt=2**31)]
_NULL = msgspec.Raw(b"null")


class _Part(msgspec.Struct, rename="camel", forbid_unknown_fields=True, gc=False):
    pass


class _Metadata(_Part):
    name: _Text
    namespace: _Text
    uid: _Text
    resource_version: _Text
    creation_timestamp: _Text
    managed_fields: msgspec.Raw = _NULL
    """They are not kept, and seldom needed, so they stay unparsed."""


class _Reference(_Part):
    kind: _Text = ""
    namespace: _Text = ""
    name: _Text = ""
    uid: _Text = ""
    api_version: _Text = ""
    resource_version: _Text = ""
    field_path: _Text = ""


class _Source(_Part):
    component: _Text = ""
    host: _Text = ""


class _Series(msgspec.Struct, rename="camel", forbid_unknown_fields=True, frozen=True, gc=False):
    count: _Count
    last_observed_time: _Text


class FastPathEvent(_Part, kw_only=True):
    kind: Literal["Event"] = "Event"
    api_version: Literal["v1"] = "v1"
    metadata: _Metadata
    involved_object: _Reference
    reason: _Text = ""
    message: _Text = ""
    source: _Source
    first_timestamp: _Text | None
    last_timestamp: _Text | None
    count: _Count = 0
    type: _Text = ""
    event_time: _Text | None
    series: _Series = _Series(0, "")
    action: _Text = ""
    reporting_component: str
    reporting_instance: str


_TYPE_META = wire.entry("kind", "Event") + wire.entry("apiVersion", "v1")
_METADATA, _OBJECT, _SOURCE, _SERIES = map(
    wire.struct_heads, ("metadata", "involvedObject", "source", "series")
)
# An empty value of these is left out of the Struct.
_NAME, _NAMESPACE, _UID, _VERSION, _CREATED, _KIND, _API_VERSION, _FIELD_PATH = (
    wire.short_table(wire.string_head(key, if_empty=""))
    for key in (
        *("name", "namespace", "uid", "resourceVersion", "creationTimestamp"),
        *("kind", "apiVersion", "fieldPath"),
    )
)
_REASON, _COMPONENT, _HOST, _TYPE, _OBSERVED, _ACTION = (
    wire.short_table(wire.string_head(key, if_empty=""))
    for key in ("reason", "component", "host", "type", "lastObservedTime", "action")
)
_MESSAGE = wire.MemoTable(wire.string_head("message", if_empty=""))
# An empty time is written as null, and an empty reporter or instance as an empty string.
_FIRST, _LAST, _EVENT_TIME = (
    wire.short_table(wire.string_head(key, if_empty=wire.entry(key, None)))
    for key in ("firstTimestamp", "lastTimestamp", "eventTime")
)
_REPORTER, _INSTANCE = (
    wire.short_table(wire.string_head(key, if_empty=wire.entry(key, "")))
    for key in ("reportingComponent", "reportingInstance")
)
_COUNT = wire.MemoTable(lambda count: wire.entry("count", count) if count else "")


def encoded_object(event: FastPathEvent) -> str | None:
    """Returns the event as an encoded Struct, with the keys in the API server's order.

    Returns None if any text but the message is longer than a name can be, or is not ASCII, since
    sizes are counted in characters.
    """
    try:
        return _encoded_object(event)
    except IndexError:
        return None


def _encoded_object(event: FastPathEvent) -> str | None:
    own, about, source, series = event.metadata, event.involved_object, event.source, event.series
    first, last = event.first_timestamp or "", event.last_timestamp or ""
    event_time, observed = event.event_time or "", series.last_observed_time
    reporter, instance = event.reporting_component, event.reporting_instance
    if not (
        f"{own.name}{own.namespace}{own.uid}{own.resource_version}{own.creation_timestamp}"
        f"{about.kind}{about.namespace}{about.name}{about.uid}{about.api_version}"
        f"{about.resource_version}{about.field_path}{source.component}{source.host}{event.reason}"
        f"{first}{last}{event.type}{event_time}{observed}{event.action}{reporter}{instance}"
    ).isascii():
        return None
    message = event.message if event.message.isascii() else wire.utf8(event.message)
    metadata = (
        f"{_NAME[len(own.name)]}{own.name}{_NAMESPACE[len(own.namespace)]}{own.namespace}"
        f"{_UID[len(own.uid)]}{own.uid}{_VERSION[len(own.resource_version)]}{own.resource_version}"
        f"{_CREATED[len(own.creation_timestamp)]}{own.creation_timestamp}"
    )
    reference = (
        f"{_KIND[len(about.kind)]}{about.kind}{_NAMESPACE[len(about.namespace)]}{about.namespace}"
        f"{_NAME[len(about.name)]}{about.name}{_UID[len(about.uid)]}{about.uid}"
        f"{_API_VERSION[len(about.api_version)]}{about.api_version}"
        f"{_VERSION[len(about.resource_version)]}{about.resource_version}"
        f"{_FIELD_PATH[len(about.field_path)]}{about.field_path}"
    )
    writer = (
        f"{_COMPONENT[len(source.component)]}{source.component}"
        f"{_HOST[len(source.host)]}{source.host}"
    )
    repeats = ""
    if observed:
        repeats = f"{_COUNT[series.count]}{_OBSERVED[len(observed)]}{observed}"
        repeats = _SERIES[len(repeats)] + repeats
    return (
        f"{_TYPE_META}{_METADATA[len(metadata)]}{metadata}{_OBJECT[len(reference)]}{reference}"
        f"{_REASON[len(event.reason)]}{event.reason}{_MESSAGE[len(message)]}{message}"
        f"{_SOURCE[len(writer)]}{writer}{_FIRST[len(first)]}{first}{_LAST[len(last)]}{last}"
        f"{_COUNT[event.count]}{_TYPE[len(event.type)]}{event.type}"
        f"{_EVENT_TIME[len(event_time)]}{event_time}{repeats}"
        f"{_ACTION[len(event.action)]}{event.action}"
        f"{_REPORTER[len(reporter)]}{reporter}{_INSTANCE[len(instance)]}{instance}"
    )
