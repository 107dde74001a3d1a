"""Reads the latest state of events as of a cursor, a page at a time."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from kubetide.core.convert import MAX_FRAME
from kubetide.core.coverage import Coverage
from kubetide.core.filters import Selector
from kubetide.journal import schema
from kubetide.journal.conditions import Conditions
from kubetide.journal.reader import Reader

# Each namespace takes a search of its own. Past this many, one scan by time is the better bet.
_MAX_NAMESPACE_SEARCHES = 32


class SortKey(NamedTuple):
    last_seen: int
    uid: str


class Page(NamedTuple):
    frames: bytes
    last: SortKey | None
    """The last event's place, if more follow."""
    coverage: Coverage


@dataclass(frozen=True)
class Listing:
    era: int
    positions: Mapping[str, int]
    selector: Selector
    since: int
    until: int
    below: SortKey | None
    size: int
    omit_object: bool

    def __call__(self, reader: Reader) -> Page:
        found = sorted(self._candidates(reader), reverse=True)
        seqs, total = [], 0
        for _, _, seq, size in found[: self.size]:
            total += size
            if total > MAX_FRAME:
                break
            seqs.append(seq)
        frames = reader.frames(
            "SELECT body, size, object_size FROM json_each(:seqs) CROSS JOIN versions"
            " ON seq = value",
            {"seqs": msgspec.json.encode(seqs).decode()},
            self.omit_object,
        )
        last = SortKey(*found[len(seqs) - 1][:2]) if len(found) > len(seqs) else None
        return Page(frames, last, schema.load_coverage(reader.db))

    def _candidates(self, reader: Reader) -> list[tuple[int, str, int, int]]:
        sql = Conditions()
        era = sql.bind(self.era)
        # Unqualified columns are the innermost query's, so this serves for both.
        visible = f"(era < {era} OR era = {era} AND revision <= {sql.by_source(self.positions)})"
        conditions = [
            f"last_seen >= {sql.bind(self.since)} AND first_seen < {sql.bind(self.until)}",
            sql.watched(self.positions),
            sql.selected(self.selector),
            visible,
            "NOT EXISTS (SELECT 1 FROM versions INDEXED BY by_name_key"
            f" WHERE name_key = v.name_key AND seq > v.seq AND uid = v.uid AND {visible})",
        ]
        if self.below:
            last_seen, uid = map(sql.bind, self.below)
            conditions.append(
                f"last_seen <= {last_seen} AND (last_seen < {last_seen} OR uid < {uid})"
            )

        namespaces = self.selector.confined_to
        if named := sql.about_named_objects(self.selector):
            searches = [f"NOT INDEXED WHERE {named}"]
        elif namespaces and len(namespaces) <= _MAX_NAMESPACE_SEARCHES:
            searches = [
                f"INDEXED BY by_namespace WHERE namespace = {sql.bind(name)}" for name in namespaces
            ]
        else:
            searches = ["INDEXED BY by_time WHERE 1"]

        sent_size = "size - object_size" if self.omit_object else "size"
        found = []
        for search in searches:
            (rows,) = reader.db.execute(
                "SELECT json_group_array(json_array(last_seen, uid, seq, sent_size)) FROM ("
                f"SELECT last_seen, uid, seq, {sent_size} AS sent_size FROM versions AS v {search}"
                f" AND {' AND '.join(conditions)}"
                f" ORDER BY last_seen DESC, uid DESC LIMIT {self.size + 1})",
                sql.parameters,
            ).fetchone()
            found += msgspec.json.decode(rows, type=list[tuple[int, str, int, int]])
        return found
