"""Cursors and page tokens: their text, and the era that a cursor belongs to.

The text is URL-safe base64 of a format version byte, a MessagePack array and a CRC-32. Fields may
be appended, with defaults, within a version.
"""

import base64
import hashlib
import zlib
from enum import Enum, auto
from functools import lru_cache
from typing import Annotated, TypeVar

import msgspec

from kubetide.core import times
from kubetide.core.coverage import WHOLE_CLUSTER, Coverage, Era, Sightings
from kubetide.core.errors import InvalidArgument
from kubetide.core.record import MAX_REVISION

FORMAT_VERSION = 1
MAX_LENGTH = 16_384
CLUSTER_ORIGIN = ""

# Replicas' clocks may differ by this much without a lagging head being taken for a rewind.
CLOCK_SKEW = 2 * times.SECOND

_Revision = Annotated[int, msgspec.Meta(ge=0, le=MAX_REVISION)]
_Time = Annotated[int, msgspec.Meta(ge=times.FIRST, le=times.LAST)]
Positions = dict[bytes, _Revision]
"""Revisions by `source_key`."""


class Cursor(msgspec.Struct, array_like=True, tag=0):
    origin: str
    """Empty for a cluster. A file or a demo has its own, and its cursors work nowhere else."""
    positions: Positions
    reached_at: _Time
    """About when the positions were the newest. Only for a Gap's time range."""
    # The issuing replica's Sightings of the era.
    first_at: _Time
    first_head: _Revision
    last_at: _Time
    last_head: _Revision

    @property
    def seen(self) -> Sightings:
        return Sightings(self.first_at, self.first_head, self.last_at, self.last_head)


class PageToken(msgspec.Struct, array_like=True, tag=1):
    cursor: Cursor
    last_events: Positions
    """How far a replica must have come to hold all that the cursor covers."""
    query: int
    """A checksum of the filters and the window."""
    last_seen: _Time
    uid: str


_Token = TypeVar("_Token", Cursor, PageToken)


@lru_cache(maxsize=4096)
def source_key(name: str) -> bytes:
    """Stands for a source in a cursor, which reveals no names."""
    return b"" if name == WHOLE_CLUSTER else hashlib.blake2b(name.encode(), digest_size=8).digest()


def position_of(positions: Positions, name: str) -> int:
    """A position for the whole cluster holds for each namespace. 0 is before everything."""
    return max(positions.get(source_key(name), 0), positions.get(b"", 0))


def make_cursor(origin: str, positions: Positions, reached_at: int, seen: Sightings) -> Cursor:
    return Cursor(origin, positions, reached_at, *msgspec.structs.astuple(seen))


def to_text(token: Cursor | PageToken) -> str:
    data = bytes([FORMAT_VERSION]) + msgspec.msgpack.encode(token)
    return base64.urlsafe_b64encode(data + zlib.crc32(data).to_bytes(4)).rstrip(b"=").decode()


def from_text(text: str, kind: type[_Token], field: str) -> _Token:
    malformed = InvalidArgument(field, "it is not one that kubetide gave out, or it was altered")
    if len(text) > MAX_LENGTH:
        raise malformed
    try:
        data = base64.urlsafe_b64decode(text + "==")
        if len(data) < 5 or zlib.crc32(data[:-4]).to_bytes(4) != data[-4:]:
            raise malformed
        if data[0] != FORMAT_VERSION:
            raise InvalidArgument(field, f"its format, {data[0]}, needs a newer kubetide")
        return msgspec.msgpack.decode(data[1:-4], type=kind)
    except (ValueError, msgspec.DecodeError, RecursionError):
        raise malformed from None


class Placement(Enum):
    WITHIN = auto()
    """The cursor's positions are revisions of this era."""
    BEFORE = auto()
    """The cursor is from a history that ended before this era began."""
    AFTER = auto()
    """The cluster was rewound after this era, and this replica has not noticed yet."""


def _rewound_between(earlier: Sightings, later: Sightings) -> bool:
    return earlier.last_at + CLOCK_SKEW < later.first_at and earlier.last_head > later.first_head


def place(seen: Sightings, coverage: Coverage) -> tuple[Era, Placement]:
    """Replicas number their eras apart, so a cursor is placed by what its issuer had seen."""
    for era in coverage.eras:
        if era.seen.began_like(seen):
            return era, Placement.WITHIN
    for era in coverage.eras:
        if _rewound_between(seen, era.seen):
            return era, Placement.BEFORE
        if era is coverage.current:
            break
        ended_at = coverage.era(era.number + 1).seen.first_at
        if seen.last_at < ended_at and not _rewound_between(era.seen, seen):
            return era, Placement.WITHIN
    era = coverage.current
    return era, Placement.AFTER if _rewound_between(era.seen, seen) else Placement.WITHIN
