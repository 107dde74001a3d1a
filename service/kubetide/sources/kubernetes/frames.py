"""Reads watch lines and list items into records."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import msgspec

from kubetide.apiserver.connection import ApiError, Status
from kubetide.core.convert import Converter
from kubetide.core.record import Json, Record, UnreadableEvent, parse_revision

_UNREADABLE = (UnreadableEvent, msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class _Frame(msgspec.Struct, gc=False):
    type: str
    object: Json


class _Metadata(msgspec.Struct, rename="camel", gc=False):
    resource_version: str


class _Versioned(msgspec.Struct, gc=False):
    metadata: _Metadata


class _Progress(msgspec.Struct, gc=False):
    """A frame of which only the resourceVersion matters. The rest is skipped unparsed."""

    object: _Versioned


_decode_frame = msgspec.json.Decoder(_Frame).decode
_decode_progress = msgspec.json.Decoder(_Progress).decode
_decode_item = msgspec.json.Decoder(Json).decode


@dataclass
class Batch:
    position: int
    records: list[Record] = field(default_factory=list)
    error: ApiError | None = None
    """What ended the watch, after the records."""


@dataclass(frozen=True)
class FrameReader:
    converter: Converter
    on_unreadable: Callable[[Exception], None]

    def read_items(self, items: Iterable[msgspec.Raw]) -> list[Record]:
        records = []
        for item in items:
            try:
                records.append(self.converter.convert(_decode_item(item)))
            except _UNREADABLE as error:
                self.on_unreadable(error)
        return records

    def read_lines(self, lines: Iterable[bytes], position: int) -> Batch:
        batch = Batch(position)
        for line in filter(None, lines):
            try:
                self._read_line(line, batch)
            except _UNREADABLE as error:
                self.on_unreadable(error)
            # Frames after an error may have skipped one that was lost.
            if batch.error:
                break
        return batch

    def _read_line(self, line: bytes, batch: Batch) -> None:
        # Expiries are about half of all frames. One spelled otherwise takes the long way.
        if line.startswith(b'{"type":"DELETED"'):
            revision = parse_revision(_decode_progress(line).object.metadata.resource_version)
            batch.position = max(batch.position, revision)
            return
        frame = _decode_frame(line)
        if frame.type == "ERROR":
            status = msgspec.convert(frame.object, Status)
            message = f"the watch ended with error {status.code}: {status.message[:500]}"
            batch.error = ApiError(message, status.code)
            return
        # The position passes an event that cannot be read, so that it is met only once.
        earlier = batch.position
        revision = parse_revision(
            msgspec.convert(frame.object, _Versioned).metadata.resource_version
        )
        batch.position = max(earlier, revision)
        if frame.type in ("ADDED", "MODIFIED") and revision > earlier:
            batch.records.append(self.converter.convert(frame.object, revision))
