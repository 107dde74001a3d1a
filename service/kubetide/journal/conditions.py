"""Selectors and positions as SQL. Values only ever travel as parameters."""

from collections.abc import Iterable, Mapping

from kubetide.core.coverage import WHOLE_CLUSTER
from kubetide.core.filters import Clause, Filter, Match, Selector, exact_values, to_glob
from kubetide.journal.schema import BLOCK_BITS

_BLOCKS = f"""
WITH RECURSIVE blocks(block) AS (
    SELECT min(seq) >> {BLOCK_BITS} FROM versions
    UNION ALL
    SELECT block + 1 FROM blocks WHERE block < (SELECT max(seq) >> {BLOCK_BITS} FROM versions)
) SELECT block FROM blocks
"""


def any_of(conditions: list[str]) -> str:
    return f"({' OR '.join(conditions) or '0'})"


class Conditions:
    """Builds the parts of a statement, and gathers their parameters."""

    def __init__(self) -> None:
        self.parameters: dict[str, object] = {}

    def bind(self, value: object) -> str:
        name = f"p{len(self.parameters)}"
        self.parameters[name] = value
        return f":{name}"

    def selected(self, selector: Selector) -> str:
        included = any_of([self._filter(each) for each in selector.include or ((),)])
        return f"{included} AND NOT {any_of([self._filter(each) for each in selector.exclude])}"

    def watched(self, sources: Iterable[str]) -> str:
        names = list(sources)
        return "1" if WHOLE_CLUSTER in names else f"namespace IN ({self._all(names)})"

    def by_source(self, revisions: Mapping[str, int]) -> str:
        """The revision given for the row's source, or NULL if there is none."""
        if WHOLE_CLUSTER in revisions:
            return self.bind(revisions[WHOLE_CLUSTER])
        return self.case("namespace", revisions.items(), None)

    def case(self, subject: str, pairs: Iterable[tuple[object, int]], otherwise: int | None) -> str:
        branches = " ".join(f"WHEN {self.bind(key)} THEN {self.bind(it)}" for key, it in pairs)
        fallback = self.bind(otherwise)
        return f"CASE {subject} {branches} ELSE {fallback} END" if branches else fallback

    def about_named_objects(self, selector: Selector) -> str | None:
        """Finds candidate rows by index, if every filter names its objects."""
        wanted: dict[str, list[str]] = {"regarding_uid": [], "regarding_name": []}
        for clauses in selector.include or ((),):
            column = next((name for name in wanted if exact_values(clauses, name)), None)
            if column is None:
                return None
            wanted[column] += exact_values(clauses, column)
        lookups = (
            f"SELECT seq FROM versions INDEXED BY by_{column} "
            f"WHERE seq >> {BLOCK_BITS} IN ({_BLOCKS}) AND {column} IN ({self._all(values)})"
            for column, values in wanted.items()
            if values
        )
        return f"seq IN ({' UNION ALL '.join(lookups)})"

    def _all(self, values: Iterable[str]) -> str:
        return ", ".join(map(self.bind, values))

    def _filter(self, clauses: Filter) -> str:
        return " AND ".join(map(self._clause, clauses)) or "1"

    def _clause(self, clause: Clause) -> str:
        column, values = clause.attribute, clause.values
        match clause.match:
            case Match.EXACT:
                return f"{column} IN ({self._all(values)})"
            case Match.ANY_CASE:
                return f"{column} COLLATE NOCASE IN ({self._all(values)})"
            case Match.CONTAINS:
                return any_of([f"instr({column}, {self.bind(value)})" for value in values])
            case Match.WILDCARD:
                # GLOB stops reading at a NUL, which an event's text may hold.
                return any_of(
                    [
                        f"iif(instr({column}, char(0)), wildcard({self.bind(value)}, {column}),"
                        f" {column} GLOB {self.bind(to_glob(value))})"
                        for value in values
                    ]
                )
