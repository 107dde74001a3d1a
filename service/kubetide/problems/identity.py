"""Gives a series its id, from the Event that was created first.

Only what every copy of an Event has goes into it, and the order in which Events arrive does not.
So a watcher, a replica that has just listed, a hub and a dump all agree, whatever the rules make of
the Event.
"""

import hashlib
import re
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple, Self

from kubetide.model import times
from kubetide.model.record import Record
from kubetide.problems.timeline import Series, Timeline

# The field as a Struct encodes it. Parsing the whole object would double the cost of a new problem.
_CREATED = re.compile(rb"creationTimestamp\x12\x16\x1a\x14(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ)")
# Kubernetes ends an Event's name with the time of its creation, in hexadecimal nanoseconds.
_NAME_TIME = re.compile(r"\.([0-9a-f]{16})\Z")
_REVISION = re.compile(r"[0-9]{1,19}")
_PART = 2**64
_NO_TIME = _PART - 1
# A timeline is in order of use, so the series of one second are among its last.
_NEAR = 32


class _Creation(NamedTuple):
    """What is known of when an Event was created. Its fields are in the order of comparison."""

    second: int
    name_time: int
    """The time in its name. The recorder's names have none, and get _NO_TIME, which sorts last."""
    revision: int
    """Its first resourceVersion, or 0 if it had already been updated when it was first seen."""

    @classmethod
    def of(cls, rank: int) -> Self:
        rest, revision = divmod(rank, _PART)
        return cls(*divmod(rest, _PART), revision)

    @property
    def rank(self) -> int:
        """The three in one number, which sorts as they do and takes a third of the memory."""
        return (self.second * _PART + self.name_time) * _PART + self.revision


def oldest(series: Sequence[Series]) -> Series:
    """The one whose Event was created first."""
    if len(series) == 1:
        return series[0]
    creations = [_Creation.of(each.rank) for each in series]
    return series[creations.index(_earliest(creations))]


def update(timeline: Timeline, series: Series, record: Record, first: int) -> None:
    """Takes the id from a sign that began at `first`, if its Event is the series' oldest."""
    start, version = record.start_time, record.resource_version
    # A repeat says nothing new of its Event's creation, and lacks the first resourceVersion.
    if series.id and first > start:
        return
    revision = int(version) if start == record.end_time and _REVISION.fullmatch(version) else 0
    if series.id and 0 < series.rank % _PART < revision:
        return
    # If the Event began earlier, it stands for one that was created with this sign.
    created = (_created(record) or first) if first < start + times.SECOND else first
    name_time = _NAME_TIME.search(record.name[-17:])
    creation = _Creation(
        created // times.SECOND, int(name_time[1], 16) if name_time else _NO_TIME, revision
    )
    if series.id and _earliest([_Creation.of(series.rank), creation]) is not creation:
        return
    # The time tells apart two problems that one Event began, with a long pause between them.
    key = _digest(*timeline.tenant, record.name, str(first // times.SECOND))
    for other in timeline.series[-_NEAR:]:
        if other.id == key and other is not series:
            # A combined Event can say different things within one second.
            key = _digest(key, series.cause, series.subject, series.rollout)
    series.rank, series.id = creation.rank, key


def _earliest(creations: list[_Creation]) -> _Creation:
    """The lowest, leaving out those that are known to have come after an Event of the recorder's.

    Within a second, its Events sort last only because their names have no time. So one that has a
    later first resourceVersion must not go before them.
    """
    recorded = min((each for each in creations if each.name_time == _NO_TIME), default=None)
    if not recorded:
        return min(creations)
    return min(
        each
        for each in creations
        if each.second != recorded.second or each.revision <= recorded.revision
    )


def _digest(*parts: str) -> str:
    return hashlib.blake2b("\n".join(parts).encode(), digest_size=10).hexdigest()


def _created(record: Record) -> int:
    """By the API server's clock, or 0 if the Event does not say."""
    found = _CREATED.search(record.frame, len(record.frame) - record.object_size)
    if not found:
        return 0
    try:
        return int(datetime.fromisoformat(found[1].decode()).timestamp()) * times.SECOND
    except ValueError:
        return 0
