"""The format of a block, which is a few hundred sealed versions, and of an unsealed chunk.

Every blob ends with a CRC-32. A block has two:

- `columns` is a zstd-compressed MessagePack map from a column's name to its data. The data is
  MessagePack again, so that a column is decoded only when a query reads it.
- `frames` is the versions' encoded Events, joined. It is compressed with the columns as its
  dictionary, since both hold much the same text.

An unsealed chunk is a compressed MessagePack array of Records, each an array of its fields.

Adding a column to filter by takes two edits, and no migration or new format version:

1. Append a field with an empty default to `model.record.Record`. Its values must be hashable.
   The column can be that field, or a property that depends only on new fields.
2. Name the column in `filters.fields.FIELDS`. Blocks store every column that is named there.
   Any other column, such as one to group by, goes at the end of `_CODED` below instead.

Chunks and blocks that were written earlier then read as if the field had its default. So this does
not suit a field that Records have always had, whose earlier values are not empty.
"""

import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from itertools import accumulate
from operator import sub
from typing import Any, NamedTuple, get_type_hints

import msgspec
import zstandard

from kubetide.filters.fields import FIELDS, FRAME
from kubetide.journal.errors import BadChecksum
from kubetide.model import times
from kubetide.model.record import Record
from kubetide.model.segment import Coded, Columns

# These are dictionary-encoded: the distinct values, and each row's index among them.
_CODED = (
    *("cluster", "namespace", "type", "reason", "reporter", "host", "api_group"),
    *("regarding_kind", "regarding_name", "regarding_uid", "workload", "labels_json", "message"),
    "owners",
)
# These are delta-encoded: each row stores its difference from the row before.
_DELTAS = ("revision", "received", "end_time")
_PLAIN = ("size", "object_size", "count_delta", "is_first")
# These are stored as the distance back from `end_time`.
_BEFORE_END = ("start_time", "spread_since")
_NUMBERS = {*_DELTAS, *_PLAIN, *_BEFORE_END}
_STORED_NAMES = {"start_time": "began", "end_time": "ended"}

_encode = msgspec.msgpack.Encoder().encode
_decode_parts = msgspec.msgpack.Decoder(dict[str, bytes]).decode
_decode_numbers = msgspec.msgpack.Decoder(list[Any]).decode
# These three are not thread-safe, so only the event loop may call them.
# A chunk is stored only until the next seal, so speed matters more than size.
_compress = zstandard.ZstdCompressor(level=-1).compress
_decompress = zstandard.ZstdDecompressor().decompress
# Level 6 for the columns and level 3 for the frames would together save 2 bytes a version, and
# take half as long again.
_compress_columns = zstandard.ZstdCompressor(level=4).compress
_FRAMES_COMPRESSION = zstandard.ZstdCompressionParameters(
    strategy=zstandard.STRATEGY_FAST, window_log=20, hash_log=15, min_match=7
)

Tombstones = dict[int, tuple[int, int]]
"""For a row's revision, the epoch and revision of the version that replaced it."""


class Bounds(NamedTuple):
    """A block's ranges of revisions and times, by which a query decides whether to open it."""

    id: int
    epoch: int
    first_revision: int
    last_revision: int
    oldest: int
    """The earliest `received` time. `newest` is the latest."""
    newest: int
    first_began: int
    first_occurred: int
    """The earliest time at which a summary counts one of its occurrences."""
    first_ended: int
    last_ended: int
    columns_size: int
    frames_size: int


class TombstoneSummary(NamedTuple):
    """Lets a list skip a block whose rows in the window have all been replaced by later ones."""

    start_time: int
    """The earliest `start_time` among the rows that have not been replaced."""
    replaced_epoch: int
    """This and the next field identify the latest version that replaced one of its rows."""
    replaced_revision: int


def checksummed(data: bytes) -> bytes:
    return data + zlib.crc32(data).to_bytes(4)


def verified(blob: bytes) -> bytes:
    data = blob[:-4]
    if not data or zlib.crc32(data).to_bytes(4) != blob[-4:]:
        raise BadChecksum
    return data


def pack(value: object) -> bytes:
    return checksummed(_compress(_encode(value)))


def unpack(blob: bytes) -> bytes:
    return _decompress(verified(blob))


def unpack_records(blob: bytes) -> list[Record]:
    """Reads an unsealed chunk. Fields that were added since it was written take their defaults."""
    return msgspec.msgpack.decode(unpack(blob), type=list[Record])


def coded_columns() -> list[str]:
    """Returns the dictionary-encoded columns that a new block stores, in their stored order."""
    filtered = (field.attribute for field in FIELDS.values() if field.attribute != FRAME)
    return [*dict.fromkeys([*_CODED, *filtered])]


@cache
def _coded_decoder(name: str) -> Callable[[bytes], tuple[list[Any], list[int]]]:
    kind = get_type_hints(Record).get(name) or get_type_hints(getattr(Record, name).fget)["return"]
    return msgspec.msgpack.Decoder(tuple[list[kind], list[int]]).decode  # type: ignore[valid-type]


@cache
def _empty_value(name: str) -> Any:
    """Returns what the column holds for a Record that was stored before the column existed."""
    if name not in coded_columns():
        raise KeyError(f"blocks do not store the column {name!r}")
    required = [field.type() for field in msgspec.structs.fields(Record) if field.required]
    return getattr(Record(*required), name)


def _differences(numbers: Sequence[int]) -> list[int]:
    return [numbers[0], *map(sub, numbers[1:], numbers)]


def _as_dictionary(columns: bytes) -> zstandard.ZstdCompressionDict:
    return zstandard.ZstdCompressionDict(columns, zstandard.DICT_TYPE_RAWCONTENT)


def encode_body(rows: Columns) -> tuple[bytes, bytes]:
    """Returns the `columns` and `frames` blobs."""
    parts: dict[str, object] = {name: rows.column(name) for name in _PLAIN}
    parts |= {name: _differences(rows.column(name)) for name in _DELTAS}
    end_time = rows.column("end_time")
    parts["start_time"] = [*map(sub, end_time, rows.column("start_time"))]
    parts["spread_since"] = [
        0 if since is None else end - since
        for end, since in zip(end_time, rows.column("spread_since"), strict=True)
    ]
    for name in coded_columns():
        parts[name] = rows.coded(name)
    columns = _encode(
        {_STORED_NAMES.get(name, name): _encode(part) for name, part in parts.items()}
    )
    compressor = zstandard.ZstdCompressor(
        dict_data=_as_dictionary(columns), compression_params=_FRAMES_COMPRESSION
    )
    frames = compressor.compress(b"".join(rows.frames(range(len(end_time)))))
    return checksummed(_compress_columns(columns)), checksummed(frames)


def encode_tombstones(tombstones: Tombstones) -> bytes:
    numbers, previous = list[int](), 0
    for revision, (epoch, by) in sorted(tombstones.items()):
        numbers += revision - previous, epoch, by - revision
        previous = revision
    return checksummed(_encode(numbers))


def decode_tombstones(blob: bytes) -> Tombstones:
    numbers = _decode_numbers(verified(blob)) if blob else []
    columns = zip(accumulate(numbers[::3]), numbers[1::3], numbers[2::3], strict=True)
    return {revision: (epoch, revision + distance) for revision, epoch, distance in columns}


def summarize_tombstones(
    rows: Columns, tombstones: Mapping[int, tuple[int, int]]
) -> TombstoneSummary:
    pairs = zip(rows.column("revision"), rows.column("start_time"), strict=True)
    start_time = min(
        (at for revision, at in pairs if revision not in tombstones), default=times.LAST + 1
    )
    return TombstoneSummary(start_time, *max(tombstones.values(), default=(0, 0)))


class Block:
    """A segment read from disk. Its columns and frames are decoded when first used."""

    def __init__(self, number: int, epoch: int, columns: bytes, frames: bytes | None) -> None:
        """Raises BadChecksum."""
        self.id = number
        self.epoch = epoch
        self.has_frames = frames is not None
        self._packed_columns = verified(columns)
        self._packed_frames = b"" if frames is None else verified(frames)
        self.columns_size = zstandard.frame_content_size(self._packed_columns)
        frames_size = zstandard.frame_content_size(self._packed_frames) if self.has_frames else 0
        self.size = 4 * self.columns_size + frames_size
        """An estimate of its memory when fully decoded, in bytes."""
        self._raw_columns = b""
        self._parts: dict[str, bytes] = {}
        self._columns: dict[str, Sequence[Any]] = {}
        self._coded: dict[str, Coded] = {}
        self._frames = b""
        self._starts: list[int] = []

    def column(self, name: str) -> Sequence[Any]:
        if (values := self._columns.get(name)) is None:
            values = self._columns[name] = self._decode(name)
        return values

    def frames(self, rows: Iterable[int]) -> list[bytes]:
        if not self._frames:
            self._starts = [*accumulate(self.column("size"), initial=0)]
            decompressor = zstandard.ZstdDecompressor(_as_dictionary(self._raw_columns))
            self._frames, self._packed_frames = decompressor.decompress(self._packed_frames), b""
        frames, starts = self._frames, self._starts
        return [frames[starts[row] : starts[row + 1]] for row in rows]

    def coded(self, name: str) -> Coded:
        if (coded := self._coded.get(name)) is None:
            if part := self._stored_columns().get(name):
                coded = Coded(*_coded_decoder(name)(part))
            else:
                coded = Coded([_empty_value(name)], [0] * len(self.column("size")))
            self._coded[name] = coded
        return coded

    def _stored_columns(self) -> dict[str, bytes]:
        if not self._parts:
            self._raw_columns = _decompress(self._packed_columns)
            self._parts = _decode_parts(self._raw_columns)
        return self._parts

    def _decode(self, name: str) -> Sequence[Any]:
        if name not in _NUMBERS:
            values, codes = self.coded(name)
            return [*map(values.__getitem__, codes)]
        numbers = _decode_numbers(self._stored_columns()[_STORED_NAMES.get(name, name)])
        if name == "start_time":
            return [*map(sub, self.column("end_time"), numbers)]
        if name == "spread_since" and any(numbers):
            pairs = zip(self.column("end_time"), numbers, strict=True)
            return [end - length if length else None for end, length in pairs]
        if name == "spread_since":
            return [None] * len(numbers)
        return [*accumulate(numbers)] if name in _DELTAS else numbers


class SomeRows(Columns):
    """A view of part of a segment."""

    def __init__(self, segment: Columns, rows: Sequence[int]) -> None:
        self._segment = segment
        self._rows = rows

    def column(self, name: str) -> Sequence[Any]:
        return [*map(self._segment.column(name).__getitem__, self._rows)]

    def frames(self, rows: Iterable[int]) -> list[bytes]:
        return self._segment.frames(map(self._rows.__getitem__, rows))
