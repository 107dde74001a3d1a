"""Adds up occurrences by time bucket, type and group."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from kubetide.core.coverage import Coverage
from kubetide.core.filters import Selector
from kubetide.journal import schema
from kubetide.journal.conditions import Conditions
from kubetide.journal.reader import Reader

# Writers choose the text, and a hundred rows of it must fit in one message.
_MAX_LABEL = 256


class Counts(NamedTuple):
    bucket: int
    normal: int
    warning: int
    total: int


class Sums(NamedTuple):
    buckets: list[Counts]
    """Only those with occurrences, in no order. The same holds within `groups`."""
    groups: list[tuple[tuple[str, ...], list[Counts]]]
    coverage: Coverage


_decode_buckets = msgspec.json.Decoder(list[Counts]).decode
_decode_groups = msgspec.json.Decoder(list[tuple[tuple[str, ...], Counts]]).decode


@dataclass(frozen=True)
class Summary:
    sources: Sequence[str]
    selector: Selector
    since: int
    until: int
    bucket: int
    columns: Sequence[str]
    """What makes a group: attributes of a Record."""
    limit: int

    def __call__(self, reader: Reader) -> Sums:
        sql = Conditions()
        since, group = sql.bind(self.since), ", ".join(self.columns)
        # An object's name comes last and differs most, so sorting by it first compares less.
        sort_key = ", ".join(reversed(self.columns))
        labels = ", ".join(f"substr({column}, 1, {_MAX_LABEL})" for column in self.columns)
        if named := sql.about_named_objects(self.selector):
            search = f"NOT INDEXED WHERE {named}"
        elif namespaces := self.selector.confined_to:
            search = f"INDEXED BY by_namespace WHERE {sql.watched(namespaces)}"
        else:
            search = "INDEXED BY by_time WHERE 1"
        buckets, rows = reader.db.execute(
            f"""
            WITH cells AS MATERIALIZED (
                SELECT {group}, (last_seen - {since}) / {sql.bind(self.bucket)} AS bucket,
                    sum(rise * (type = 'normal' COLLATE NOCASE)) AS normal,
                    sum(rise * (type = 'warning' COLLATE NOCASE)) AS warning,
                    sum(rise) AS total
                FROM versions {search}
                    AND last_seen >= {since} AND last_seen < {sql.bind(self.until)} AND rise > 0
                    AND {sql.watched(self.sources)} AND {sql.selected(self.selector)}
                GROUP BY {sort_key}, bucket
            )
            SELECT (
                SELECT json_group_array(json_array(bucket, normal, warning, total)) FROM (
                    SELECT bucket, sum(normal) AS normal, sum(warning) AS warning,
                        sum(total) AS total
                    FROM cells GROUP BY bucket
                )
            ), (
                SELECT json_group_array(
                    json_array(json_array({labels}), json_array(bucket, normal, warning, total))
                )
                FROM cells WHERE ({group}) IN (
                    SELECT {group} FROM cells GROUP BY {sort_key}
                    ORDER BY sum(total) DESC, {group} LIMIT {sql.bind(self.limit)}
                )
            )
            """,
            sql.parameters,
        ).fetchone()
        groups: dict[tuple[str, ...], list[Counts]] = {}
        for key, counts in _decode_groups(rows):
            groups.setdefault(key, []).append(counts)
        return Sums(_decode_buckets(buckets), [*groups.items()], schema.load_coverage(reader.db))
