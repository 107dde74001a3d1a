"""Which events a request selects. `journal.conditions` says the same in SQL."""

import fnmatch
import re
import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property, lru_cache

from kubetide.api.kubetide.v1 import EventFilter
from kubetide.core.errors import InvalidArgument
from kubetide.core.record import Record

MAX_FILTERS = 100
MAX_VALUES = 2000
MAX_VALUE_LENGTH = 1024
# Values that are tried one by one on every event, where the rest take one look-up a field.
MAX_PATTERNS = 200
# Compiling takes the event loop up to 10 µs a character.
MAX_WILDCARD_CHARACTERS = 5000

_NAMESPACE_PATTERN = re.compile(r"[a-z0-9*-]{1,63}")
# SQLite's NOCASE folds only these.
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


class Match(Enum):
    EXACT = auto()
    ANY_CASE = auto()
    WILDCARD = auto()
    CONTAINS = auto()


# An EventFilter's field, with the Record's attribute that it tests, and how.
_FIELDS = {
    "namespaces": ("namespace", Match.WILDCARD),
    "kinds": ("regarding_kind", Match.ANY_CASE),
    "names": ("regarding_name", Match.WILDCARD),
    "uids": ("regarding_uid", Match.EXACT),
    "types": ("type", Match.ANY_CASE),
    "reasons": ("reason", Match.WILDCARD),
    "reporters": ("reporter", Match.EXACT),
    "hosts": ("host", Match.EXACT),
    "message_contains": ("message", Match.CONTAINS),
}


def to_glob(pattern: str) -> str:
    """Leaves `*` as the only special character, for fnmatch and for SQLite's GLOB."""
    return re.sub(r"[?[]", r"[\g<0>]", pattern)


def _fold_ascii(text: str) -> str:
    return text.lower() if text.isascii() else text.translate(_ASCII_LOWER)


@lru_cache(maxsize=256)
def wildcard_test(*patterns: str) -> Callable[[str], object]:
    # fnmatch's expressions do not backtrack, however many stars a pattern has.
    return re.compile("|".join(fnmatch.translate(to_glob(each)) for each in patterns)).match


@dataclass(frozen=True)
class Clause:
    """One field of a filter: the attribute must match one of the values."""

    attribute: str
    match: Match
    values: tuple[str, ...]

    @cached_property
    def accepts(self) -> Callable[[str], object]:
        values = frozenset(self.values)
        match self.match:
            case Match.EXACT:
                return values.__contains__
            case Match.ANY_CASE:
                return lambda text: _fold_ascii(text) in values
            case Match.WILDCARD:
                return wildcard_test(*self.values)
            case Match.CONTAINS:
                return lambda text: any(map(text.casefold().__contains__, values))


Filter = tuple[Clause, ...]


def exact_values(clauses: Filter, attribute: str) -> tuple[str, ...]:
    """The values that a filter confines an attribute to, or none if it doesn't."""
    for clause in clauses:
        if clause.attribute == attribute and clause.match is Match.EXACT:
            return clause.values
    return ()


def _matches_any(filters: tuple[Filter, ...], record: Record) -> bool:
    for clauses in filters:
        for clause in clauses:
            if not clause.accepts(getattr(record, clause.attribute)):
                break
        else:
            return True
    return False


@dataclass(frozen=True)
class Selector:
    include: tuple[Filter, ...] = ()
    exclude: tuple[Filter, ...] = ()

    def select(self, records: Sequence[Record]) -> Sequence[Record]:
        if self.include:
            records = [record for record in records if _matches_any(self.include, record)]
        if self.exclude:
            records = [record for record in records if not _matches_any(self.exclude, record)]
        return records

    @cached_property
    def confined_to(self) -> frozenset[str] | None:
        """The namespaces outside which nothing matches. A wildcard confines to none."""
        named = [exact_values(clauses, "namespace") for clauses in self.include]
        return frozenset().union(*named) if named and all(named) else None

    def named_namespaces(self) -> set[str]:
        return {
            value
            for clauses in self.include
            for clause in clauses
            for value in clause.values
            if clause.attribute == "namespace" and "*" not in value
        }

    def can_match(self, namespace: str) -> bool:
        def allows(clause: Clause) -> bool:
            return clause.attribute != "namespace" or bool(clause.accepts(namespace))

        def settles(clause: Clause) -> bool:
            return clause.attribute == "namespace" and bool(clause.accepts(namespace))

        included = not self.include or any(all(map(allows, each)) for each in self.include)
        return included and not any(all(map(settles, each)) for each in self.exclude)


def _parse_clause(field: str, values: Sequence[str], place: str) -> Clause:
    attribute, match = _FIELDS[field]
    for value in values:
        if not 0 < len(value) <= MAX_VALUE_LENGTH:
            raise InvalidArgument(place, f"a value must have 1 to {MAX_VALUE_LENGTH} characters")
        if "\0" in value:
            raise InvalidArgument(place, "a value must not hold a NUL character")
        if field == "namespaces" and not _NAMESPACE_PATTERN.fullmatch(value):
            raise InvalidArgument(place, f"{value[:64]!r} is not a namespace's name or a pattern")
    if match is Match.WILDCARD and not any("*" in value for value in values):
        match = Match.EXACT
    fold = {Match.ANY_CASE: _fold_ascii, Match.CONTAINS: str.casefold}.get(match, str)
    return Clause(attribute, match, tuple(sorted(set(map(fold, values)))))


def _parse_filters(filters: Sequence[EventFilter], side: str) -> tuple[Filter, ...]:
    return tuple(
        tuple(
            _parse_clause(field, values, f"{side}[{index}].{field}")
            for field in _FIELDS
            if (values := getattr(event_filter, field))
        )
        for index, event_filter in enumerate(filters)
    )


def _limit_patterns(selector: Selector, place: str) -> None:
    clauses = [clause for each in selector.include + selector.exclude for clause in each]
    wildcards = [value for each in clauses if each.match is Match.WILDCARD for value in each.values]
    patterns = len(wildcards) + sum(len(c.values) for c in clauses if c.match is Match.CONTAINS)
    if patterns > MAX_PATTERNS:
        problem = f"{patterns} values in message_contains and in fields with a wildcard"
        raise InvalidArgument(place, f"{problem}, and the limit is {MAX_PATTERNS}")
    if (characters := sum(map(len, wildcards))) > MAX_WILDCARD_CHARACTERS:
        problem = f"{characters} characters in fields with a wildcard"
        raise InvalidArgument(place, f"{problem}, and the limit is {MAX_WILDCARD_CHARACTERS}")


def parse_selector(include: Sequence[EventFilter], exclude: Sequence[EventFilter]) -> Selector:
    filters = [*include, *exclude]
    sides = "include and exclude"
    if len(filters) > MAX_FILTERS:
        raise InvalidArgument(sides, f"{len(filters)} filters, and the limit is {MAX_FILTERS}")
    values = sum(len(getattr(each, field)) for each in filters for field in _FIELDS)
    if values > MAX_VALUES:
        raise InvalidArgument(sides, f"{values} values, and the limit is {MAX_VALUES}")
    selector = Selector(_parse_filters(include, "include"), _parse_filters(exclude, "exclude"))
    _limit_patterns(selector, sides)
    if () in selector.exclude:
        place = f"exclude[{selector.exclude.index(())}]"
        raise InvalidArgument(place, "an empty filter would leave out every event")
    return selector


def namespace_selector(namespaces: Sequence[str]) -> Selector:
    """For a request whose only filter is a `namespaces` field."""
    if len(namespaces) > MAX_VALUES:
        raise InvalidArgument("namespaces", f"the limit is {MAX_VALUES} values")
    if not namespaces:
        return Selector()
    selector = Selector(((_parse_clause("namespaces", namespaces, "namespaces"),),))
    _limit_patterns(selector, "namespaces")
    return selector
