"""Judges a finished run from its samples, and from what each reader received."""

import statistics
import zlib
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

RATE = 200
MIN_RATE = 170
"""The writer waits for a slow server. Below this mean rate, the run was an easier one."""
WARM_UP = 0.25
"""The share of the run in which the journal and the caches fill, and which is not judged."""
MIN_SAMPLES = 16
PRUNING_LAG_SECONDS = 10
"""Pruning is due once the oldest version is 1% older than the retention. It may take this long."""
MAX_SHARE_BEHIND = 0.03
"""Of the samples. A busy machine can hold up pruning now and then."""


class Sample(NamedTuple):
    memory_mib: float
    open_files: float
    journal_mib: float
    journal_versions: float
    fewest_versions: float
    most_versions: float
    """The journal should have held between these two numbers of versions."""


# Memory gets some slack because ended problems and deleted pods are remembered for an hour. In an
# hour's run, a leak of 25 bytes for each event exceeds it. Visitors' connections move the count
# of open files by a few, and the size of the journal's write-ahead log varies.
ALLOWED_GROWTH = {"memory_mib": 10, "open_files": 4, "journal_mib": 4}


class WriteLog:
    """Knows what the journal should hold, however unevenly the versions were written."""

    def __init__(self, retention: float) -> None:
        self._retention = retention
        self._times: list[float] = []
        self._totals = [0]
        """How many versions had been written by each of the times, after a 0 for the start."""

    def add(self, now: float, total: int) -> None:
        self._times.append(now)
        self._totals.append(total)

    def fewest_held(self, now: float) -> int:
        """Those written within the retention, less the newest, which may be on their way."""
        expired = self._totals[bisect_left(self._times, now - self._retention) + 1 :]
        return self._totals[-1] - expired[0] - 2 * RATE if expired else 0

    def most_held(self, now: float) -> int:
        """Those written within the retention, or within the time that pruning may take."""
        cutoff = now - self._retention - self._retention / 100 - PRUNING_LAG_SECONDS
        return self._totals[-1] - self._totals[bisect_left(self._times, cutoff)]


@dataclass
class Tally:
    """Stands for a sequence of versions, in constant space."""

    count: int = 0
    checksum: int = 0

    def add(self, revision: str) -> None:
        self.count += 1
        self.checksum = zlib.crc32(f"{revision},".encode(), self.checksum)


@dataclass
class Outcome:
    reader: str
    expected: Tally | set[str] | int
    received: Tally | set[str] | int
    gaps: list[str] = field(default_factory=list)


def levels(samples: Sequence[Sample]) -> tuple[Sample, Sample]:
    """Gives the medians of the first and of the last quarter of what follows the warm-up."""
    judged = samples[round(len(samples) * WARM_UP) :]
    quarter = len(judged) // 4
    early, late = (
        Sample(*map(statistics.median, zip(*part, strict=True)))
        for part in (judged[:quarter], judged[-quarter:])
    )
    return early, late


def faults(
    samples: Sequence[Sample], outcomes: Sequence[Outcome], prunes: float, rate: float
) -> list[str]:
    """Gives a sentence for each reason why the run failed. `rate` is in events a second."""
    found = _growth(samples) + _pruning(samples)
    if rate < MIN_RATE:
        found.append(
            f"The run reached only {rate:.0f} events a second, and needs {MIN_RATE} of its {RATE}. "
            "The server is too slow, or the machine was too busy."
        )
    if not prunes:
        found.append("The journal was never pruned.")
    for outcome in outcomes:
        found += _losses(outcome)
    return found


def _growth(samples: Sequence[Sample]) -> list[str]:
    if len(samples) < MIN_SAMPLES:
        return [f"There are {len(samples)} samples, which is too few to show a trend."]
    early, late = (level._asdict() for level in levels(samples))
    return [
        f"{name} grew from {early[name]:,.1f} to {late[name]:,.1f}, "
        f"which is more than {allowed:,} allowed."
        for name, allowed in ALLOWED_GROWTH.items()
        if late[name] - early[name] > allowed
    ]


def _pruning(samples: Sequence[Sample]) -> list[str]:
    found = []
    behind = [each for each in samples if each.journal_versions > each.most_versions]
    if len(behind) > MAX_SHARE_BEHIND * len(samples):
        worst = max(behind, key=lambda each: each.journal_versions - each.most_versions)
        found.append(
            f"Pruning was behind in {len(behind)} of {len(samples)} samples. The journal held "
            f"{worst.journal_versions:,.0f} versions when at most {worst.most_versions:,} were due."
        )
    if short := next((it for it in samples if it.journal_versions < it.fewest_versions), None):
        found.append(
            f"The journal was pruned too early. It held {short.journal_versions:,.0f} versions "
            f"when at least {short.fewest_versions:,} were within the retention."
        )
    return found


def _losses(outcome: Outcome) -> list[str]:
    reader, expected, received = outcome.reader, outcome.expected, outcome.received
    found = [f"{reader} got a Gap: {gap}" for gap in outcome.gaps[:3]]
    if expected in (Tally(), set(), 0):
        found.append(f"{reader} had nothing to receive, so the run did not test it.")
    elif isinstance(expected, set) and isinstance(received, set) and expected != received:
        missing, surplus = sorted(expected - received), sorted(received - expected)
        found.append(f"{reader} missed {missing[:10]}, and should not have had {surplus[:10]}.")
    elif expected != received:
        found.append(f"{reader} received {received}, and should have received {expected}.")
    return found
