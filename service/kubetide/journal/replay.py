"""Reads versions in revision order, for a subscriber that is behind."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from kubetide.core.coverage import Coverage
from kubetide.core.filters import Selector
from kubetide.journal import schema
from kubetide.journal.conditions import Conditions
from kubetide.journal.reader import Reader

# Large enough that the cost of a message is lost among its events, and small enough for every
# stuck subscriber to hold one. One larger event still goes alone.
BATCH_BYTES = 512 * 1024
_ROWS_PER_BATCH = 400
# However few match, one read looks at no more rows than this, so that others get their turn.
_ROWS_PER_SCAN = 4000


class Replayed(NamedTuple):
    frames: bytes
    upto: int
    """Every selected version up to this revision is among the frames."""
    received: int
    """When the version at `upto` was received, or 0 if there is none."""
    coverage: Coverage
    """As of the read, so it shows whatever had been pruned by then."""


@dataclass(frozen=True)
class Replay:
    era: int
    after: Mapping[str, int]
    upto: Mapping[str, int]
    """With `after`, the range to read of each source."""
    ahead: Mapping[bytes, int]
    """By source key, namespaces that the subscriber has already had beyond `after`."""
    selector: Selector
    omit_object: bool

    def __call__(self, reader: Reader) -> Replayed:
        sql = Conditions()
        start, end = min(self.after.values()), max(self.upto.values())
        in_range = (
            f"FROM versions INDEXED BY by_revision WHERE era = {sql.bind(self.era)}"
            f" AND revision > {sql.bind(start)} AND revision <= :end"
        )
        matching = (
            f"{in_range} AND {sql.selected(self.selector)}"
            f" AND +revision > {sql.by_source(self.after)}"
            f" AND +revision <= {sql.by_source(self.upto)}"
            f" AND +revision > {sql.case('source_key(namespace)', self.ahead.items(), 0)}"
            " ORDER BY revision"
        )

        def first_row(query: str) -> Any:
            return reader.db.execute(query, {**sql.parameters, "end": end}).fetchone()

        if row := first_row(
            f"SELECT revision {in_range} ORDER BY 1 LIMIT 1 OFFSET {_ROWS_PER_SCAN}"
        ):
            (end,) = row
        limit = _ROWS_PER_BATCH
        while row := first_row(
            "SELECT count(*), total(size), max(revision)"
            f" FROM (SELECT size, revision {matching} LIMIT {limit})"
        ):
            count, size, last = row
            if count == limit:
                end = last
            if size <= BATCH_BYTES or count == 1:
                break
            limit = max(1, int(0.9 * count * BATCH_BYTES / size))

        rows = f"SELECT body, size, object_size {matching} LIMIT {limit}"
        frames = reader.frames(rows, {**sql.parameters, "end": end}, self.omit_object)
        (received,) = first_row(f"SELECT received {in_range} ORDER BY revision DESC LIMIT 1") or (
            0,
        )
        return Replayed(frames, end, received, schema.load_coverage(reader.db))
