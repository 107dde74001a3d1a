"""Reads a Record's typed fields from a core/v1 Event, whichever API it was written through."""

from datetime import UTC, datetime
from functools import lru_cache
from typing import TypeGuard

import msgspec

from kubetide.codec.fast_path import FastPathEvent
from kubetide.model.record import Json, Record, UnreadableEvent, parse_revision
from kubetide.model.times import SECOND, to_micros

# A writer's clock may be this far ahead of the API server's and still be believed.
_CLOCK_TOLERANCE = 60 * SECOND
# How Go prints a time that was never set.
_ZERO_TIME = "0001-01-01T00:00:00"
_LONGEST_TIME = 64

_MAX_COUNT = 2**31 - 1


class _Part(msgspec.Struct, rename="camel", gc=False):
    pass


class _Metadata(_Part):
    uid: str | None = None
    namespace: str | None = None
    name: str | None = None
    resource_version: str | None = None
    creation_timestamp: str | None = None


class _Reference(_Part):
    api_version: str | None = None
    kind: str | None = None
    namespace: str | None = None
    name: str | None = None
    uid: str | None = None
    field_path: str | None = None


class _Source(_Part):
    component: str | None = None
    host: str | None = None


class _Series(_Part):
    count: int | None = None
    last_observed_time: str | None = None


class _CoreEvent(_Part):
    metadata: _Metadata
    involved_object: _Reference | None = None
    source: _Source | None = None
    series: _Series | None = None
    type: str | None = None
    reason: str | None = None
    message: str | None = None
    reporting_component: str | None = None
    count: int | None = None
    event_time: str | None = None
    first_timestamp: str | None = None
    last_timestamp: str | None = None


class _Managed(_Part):
    """An entry of managedFields."""

    time: str | None = None


_NO_REFERENCE, _NO_SOURCE, _NO_SERIES = _Reference(), _Source(), _Series()
_decode_managed = msgspec.json.Decoder(list[_Managed] | None).decode


# Events of the same few seconds share their timestamps.
@lru_cache(maxsize=1024)
def _parse_time(text: str | None) -> int:
    """Returns microseconds, or 0 if the time is not set."""
    if not text or (len(text) <= _LONGEST_TIME and not is_set(text)):
        return 0
    try:
        moment = datetime.fromisoformat(text)
        if moment.tzinfo is not None and len(text) <= _LONGEST_TIME:
            return to_micros(moment.astimezone(UTC))
    except (ValueError, OverflowError):
        pass
    raise UnreadableEvent(f"{text[:_LONGEST_TIME]!r} is not an RFC 3339 time")


def is_set(time: str | None) -> TypeGuard[str]:
    return bool(time and not time.startswith(_ZERO_TIME))


def _first_set(*texts: str | None) -> int:
    for text in texts:
        if is_set(text):
            return _parse_time(text)
    raise UnreadableEvent("it has no timestamp at all")


def _times_written(managed: object) -> list[str | None]:
    if isinstance(managed, msgspec.Raw):
        return [each.time for each in _decode_managed(managed) or ()]
    return [each.time for each in msgspec.convert(managed or [], list[_Managed])]


def _placed_at(first_seen: int, last_seen: int, created: str | None, managed: object) -> int:
    """Returns `placed_at`, or 0 if the writer's clock can be believed.

    It uses only times that the API server wrote, so that every replica gets the same answer.
    """
    try:
        created_at = _parse_time(created) or _first_set(created)
        if last_seen <= created_at + _CLOCK_TOLERANCE:
            return 0
        if written := _times_written(managed):
            written_at = max(_first_set(time, created) for time in written)
            return written_at if last_seen > written_at + _CLOCK_TOLERANCE else 0
    except (UnreadableEvent, msgspec.ValidationError):
        return 0
    # Without managedFields, a late `last_seen` may be a real update. Only a `first_seen` well after
    # the creation shows that the clock is ahead.
    return created_at if first_seen > created_at + _CLOCK_TOLERANCE else 0


def normalise(obj: Json, revision: int | None = None) -> Record:
    """Reads the typed fields, and modifies `obj` to be what `Event.object` holds.

    A source whose resourceVersions give no order passes a `revision` of its own.
    """
    try:
        event = msgspec.convert(obj, _CoreEvent)
    except (msgspec.ValidationError, UnicodeEncodeError) as error:
        raise UnreadableEvent(str(error)) from None
    managed = obj["metadata"].pop("managedFields", None)
    # The items of a list come without these two.
    obj["kind"] = "Event"
    obj["apiVersion"] = "v1"
    return typed_fields(event, managed, revision)


def typed_fields(
    event: _CoreEvent | FastPathEvent, managed: object, revision: int | None = None
) -> Record:
    """`managed` is the event's managedFields, parsed or not."""
    metadata = event.metadata
    regarding = event.involved_object or _NO_REFERENCE
    source = event.source or _NO_SOURCE
    series = event.series or _NO_SERIES
    precise, first, last = event.event_time, event.first_timestamp, event.last_timestamp
    created, observed = metadata.creation_timestamp, series.last_observed_time
    # The first candidate is nearly always a real time, so `_first_set` seldom has to run.
    first_seen = _parse_time(precise or first) or _first_set(precise, first, last, created)
    last_seen = _parse_time(observed or last or precise) or _first_set(
        observed, last, precise, first, created
    )
    count = series.count or event.count or 1
    return Record(
        parse_revision(metadata.resource_version) if revision is None else revision,
        metadata.uid or "",
        metadata.namespace or "",
        metadata.name or "",
        metadata.resource_version or "",
        event.type or "",
        event.reason or "",
        event.message or "",
        regarding.api_version or "",
        regarding.kind or "",
        regarding.namespace or "",
        regarding.name or "",
        regarding.uid or "",
        regarding.field_path or "",
        event.reporting_component or source.component or "",
        source.host or "",
        count if 0 < count < _MAX_COUNT else max(1, min(count, _MAX_COUNT)),
        first_seen,
        last_seen,
        _placed_at(first_seen, last_seen, created, managed),
    )
