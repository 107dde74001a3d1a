"""The newest commits, in memory: those not yet sealed, and a few more for live subscribers."""

from collections import deque
from collections.abc import Container, Iterable, Sequence
from itertools import takewhile
from operator import attrgetter

from msgspec import Struct

from kubetide.model.record import Record
from kubetide.model.segment import Records

# This much stays in memory after a seal. Otherwise each seal would make every subscriber that is
# slightly behind read from disk.
_SEALED_BYTES_KEPT = 2 * 1024 * 1024


class Chunk(Records):
    """What one commit stored: a stream's versions in (after, through]."""

    __slots__ = ("after", "covers_range", "id", "received", "size", "stream", "through")

    def __init__(
        self,
        number: int,
        epoch: int,
        stream: str,
        after: int,
        through: int,
        received: int,
        records: Sequence[Record],
        covers_range: bool,
    ) -> None:
        super().__init__(epoch, records)
        self.id = number
        self.covers_range = covers_range
        """False if versions in its range may be stored elsewhere, as an earlier run's are."""
        self.stream = stream
        self.after = after
        self.through = through
        self.received = received
        self.size = sum([len(record.frame) for record in records])

    def leave_out(self, revisions: Container[int]) -> None:
        """Drops those versions. Call it before any column is read, since columns are cached."""
        self.records = [each for each in self.records if each.revision not in revisions]
        self.size = sum([len(record.frame) for record in self.records])


class LastVersion(Struct, gc=False):
    """An event's last stored version, as far as counting its next one needs it."""

    uid: str
    occurrences: int
    end_time: int
    epoch: int
    revision: int


def full_name(cluster: str, namespace: str, name: str) -> str:
    """One string, since a tuple for each event would keep the garbage collector busy."""
    return f"{cluster}\0{namespace}\0{name}"


class LastVersions:
    """Each event's last version, by its `full_name`. A new event can reuse an expired one's."""

    def __init__(self) -> None:
        self.by_name: dict[str, LastVersion] = {}
        """The last version of any event of that name."""
        self._displaced: dict[tuple[str, str], LastVersion] = {}
        """By name and uid, those whose name another event has used since."""

    def add(self, records: Iterable[Record], epoch: int) -> None:
        by_name = self.by_name
        for record in records:
            name, uid = full_name(record.cluster, record.namespace, record.name), record.uid
            if (earlier := by_name.get(name)) and earlier.uid != uid:
                self._displaced[name, earlier.uid] = earlier
            by_name[name] = LastVersion(uid, record.count, record.end_time, epoch, record.revision)

    def of_event(self, name: str, uid: str) -> LastVersion | None:
        last = self.by_name.get(name)
        return self._displaced.get((name, uid)) if last and last.uid != uid else last


class Recent:
    """The chunks in memory, indexed by stream for subscribers and by event for provenance."""

    def __init__(self) -> None:
        self.unsealed: list[Chunk] = []
        self.unsealed_bytes = 0
        self.unsealed_versions = 0
        self.latest = LastVersions()
        """Each event's last unsealed version."""
        self._sealed: deque[Chunk] = deque()
        self._by_stream: dict[str, deque[Chunk]] = {}
        self._whole_after: dict[str, int] = {}
        """For each stream, the position beyond which `_by_stream` has every chunk."""
        self._segments: list[Records] | None = None

    def add(self, chunk: Chunk) -> None:
        if chunk.records:
            self.unsealed.append(chunk)
            self._index(chunk)
        if not chunk.covers_range:
            self._by_stream.pop(chunk.stream, None)
            self._whole_after.pop(chunk.stream, None)
            return
        self._whole_after.setdefault(chunk.stream, chunk.after)
        if chunk.records:
            self._by_stream.setdefault(chunk.stream, deque()).append(chunk)

    def begin_epoch(self) -> None:
        self._by_stream.clear()
        self._whole_after.clear()

    def note_sealed(self, count: int) -> None:
        self._sealed += self.unsealed[:count]
        self.unsealed = self.unsealed[count:]
        self.unsealed_bytes = self.unsealed_versions = 0
        self.latest, self._segments = LastVersions(), None
        for chunk in self.unsealed:
            self._index(chunk)
        excess = sum([chunk.size for chunk in self._sealed]) - _SEALED_BYTES_KEPT
        while excess > 0:
            excess -= self._forget_oldest().size

    def forget_sealed(self, received_before: int) -> None:
        while self._sealed and self._sealed[0].received < received_before:
            self._forget_oldest()

    def has_all_beyond(self, stream: str, position: int) -> bool:
        return position >= self._whole_after.get(stream, position + 1)

    def beyond(self, stream: str, position: int) -> list[Chunk] | None:
        """Returns the current epoch's chunks past a position, or None if some are only on disk."""
        if not self.has_all_beyond(stream, position):
            return None
        chunks = reversed(self._by_stream.get(stream, ()))
        return [*takewhile(lambda chunk: chunk.through > position, chunks)][::-1]

    def segments(self) -> list[Records]:
        """Returns the unsealed versions, as one segment for each epoch."""
        if self._segments is None:
            self._segments = merged(self.unsealed)
        return self._segments

    def _index(self, chunk: Chunk) -> None:
        self.unsealed_bytes += chunk.size
        self.unsealed_versions += len(chunk.records)
        self._segments = None
        self.latest.add(chunk.records, chunk.epoch)

    def _forget_oldest(self) -> Chunk:
        chunk = self._sealed.popleft()
        if (chunks := self._by_stream.get(chunk.stream)) and chunks[0] is chunk:
            self._whole_after[chunk.stream] = chunks.popleft().through
        return chunk


def merged(chunks: Sequence[Chunk], *, apart_by_stream: bool = False) -> list[Records]:
    """A segment for each epoch. A hub seals each partition apart, as each is replayed apart."""
    groups: dict[tuple[int, str], list[Record]] = {}
    for chunk in chunks:
        key = chunk.epoch, chunk.stream if apart_by_stream else ""
        groups.setdefault(key, []).extend(chunk.records)
    by_revision = attrgetter("revision")
    return [Records(key[0], sorted(groups[key], key=by_revision)) for key in sorted(groups)]
