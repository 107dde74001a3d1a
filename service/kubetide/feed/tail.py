"""The newest commits, kept in memory so that live subscribers never touch the disk."""

from collections import defaultdict, deque
from collections.abc import Sequence
from functools import cached_property
from itertools import takewhile

from kubetide.core.filters import Selector
from kubetide.core.record import Record
from kubetide.journal.writer import Commit

# A subscriber that falls behind this much reads from disk instead.
_MAX_BYTES = 16 * 1024 * 1024
# Roughly what a record's or a chunk's Python objects take, beside their text.
_OVERHEAD = 1000


class Chunk:
    """All of a source's versions in (after, upto]."""

    def __init__(self, commit: Commit) -> None:
        moved = commit.after.current.source(commit.source)
        self.source = commit.source
        self.after = commit.before.current.source(commit.source).position
        self.upto = moved.position
        self.received = moved.heard_at
        self.records = commit.records
        self.cursor = ""
        """Of a subscriber that reads only this source and has come to `upto`, once one has."""
        # The typed fields and the frame each hold the text.
        self.size = _OVERHEAD + sum(_OVERHEAD + len(each.frame) * 3 // 2 for each in self.records)

    @cached_property
    def by_namespace(self) -> dict[str, list[Record]]:
        grouped = defaultdict(list)
        for record in self.records:
            grouped[record.namespace].append(record)
        return dict(grouped)

    def select(self, selector: Selector) -> Sequence[Record]:
        if selector.confined_to and len(selector.confined_to) == 1:
            (namespace,) = selector.confined_to
            return selector.select(self.by_namespace.get(namespace, ()))
        return selector.select(self.records)


class Tail:
    def __init__(self) -> None:
        self._all: deque[Chunk] = deque()
        self._by_source: defaultdict[str, deque[Chunk]] = defaultdict(deque)
        self._size = 0

    def add(self, chunk: Chunk) -> None:
        self._all.append(chunk)
        self._by_source[chunk.source].append(chunk)
        self._size += chunk.size
        while self._size > _MAX_BYTES:
            oldest = self._all.popleft()
            self._by_source[oldest.source].popleft()
            self._size -= oldest.size

    def clear(self) -> None:
        self._all.clear()
        self._by_source.clear()
        self._size = 0

    def since(self, source: str, position: int) -> list[Chunk] | None:
        """The chunks beyond a position, oldest first, or None if some are no longer here."""
        chunks = self._by_source[source]
        if not chunks or chunks[0].after > position:
            return None
        return list(takewhile(lambda chunk: chunk.upto > position, reversed(chunks)))[::-1]
