"""What a scenario yields: one value of one measure, in one run."""

import operator
from typing import NamedTuple

_HOLDS = {"≥": operator.ge, "≤": operator.le, "<": operator.lt}


class Target(NamedTuple):
    relation: str
    limit: float

    def is_met(self, value: float) -> bool:
        return bool(_HOLDS[self.relation](value, self.limit))


class Figure(NamedTuple):
    measure: str
    value: float
    unit: str = ""
    target: Target | None = None


def at_least(limit: float) -> Target:
    return Target("≥", limit)


def at_most(limit: float) -> Target:
    return Target("≤", limit)


def under(limit: float) -> Target:
    return Target("<", limit)
