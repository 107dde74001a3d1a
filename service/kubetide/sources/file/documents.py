"""What the JSON and YAML readers have in common."""

import math
from typing import Any, NamedTuple

# Far more than protobuf carries, and far less than Python's own stack.
MAX_DEPTH = 100
TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"

LIST_KEYS = ("items", "events")
"""Where Kubernetes and kubetide put the entries of a list."""


class Found(NamedTuple):
    """A document, or an entry of a list.

    A list may be most of a large file, so the readers give its entries one at a time, and then
    the document that held them, with that list empty.
    """

    value: Any
    offset: int
    """Where it begins, in characters."""


class BadDump(Exception):
    def __init__(self, offset: int, cause: str) -> None:
        super().__init__(cause)
        self.offset = offset


def decimal(text: str) -> int | float:
    """Google's protobuf libraries write a Struct's count of 5 as 5.0."""
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:32]} is not a finite number")
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def depth(value: object) -> int:
    levels, level = 0, [value]
    while containers := [each for each in level if isinstance(each, dict | list)]:
        levels += 1
        level = [
            child
            for container in containers
            for child in (container.values() if isinstance(container, dict) else container)
        ]
    return levels


def place(text: str, offset: int) -> str:
    line = text.count("\n", 0, offset) + 1
    column = offset - text.rfind("\n", 0, offset)
    return f"line {line}, column {column}"
