"""Counts, lists and names, as every command and the assistant put them into words."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kubetide.client import Event, Problem

_MAX_NAMES = 5


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def joined(words: Iterable[str], conjunction: str) -> str:
    """As in "a, b or c"."""
    *others, last = words
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def abbreviated_list(names: Sequence[str]) -> str:
    """Lists the first few names, as in "a, b, c, d, e and 7 more"."""
    more = len(names) - _MAX_NAMES
    return joined([*names[:_MAX_NAMES], f"{more:,} more"] if more > 1 else names, "and")


def most_frequent(names: Iterable[str], limit: int, rest_label: str) -> list[tuple[str, int]]:
    """The most frequent names with their counts, and then one entry for all the rest.

    `rest_label` is formatted with the number of names that the last entry stands for.
    """
    ranked = Counter(names).most_common()
    if len(rest := ranked[limit:]) > 1:
        ranked[limit:] = [(rest_label.format(len(rest)), sum(count for _, count in rest))]
    return ranked


def workload_name(subject: "Event | Problem") -> str:
    """Such as `Deployment/web`. Empty for an event that has no workload."""
    return f"{subject.workload.kind}/{subject.workload.name}" if subject.workload else ""
