"""Finds how much of the day before a window each workload's problems need.

No problem outlasts an hour without a sign, unless it is a CronJob's or a stalled rollout, or events
may have been missed. So whatever came before a workload's last such hour can be skipped, apart from
its changes. Finding that hour takes only a few columns, and most workloads then need little more
than the window.
"""

from collections.abc import Iterable

from kubetide.model.segment import Columns
from kubetide.problems import reading, rules
from kubetide.problems.causes import Cause
from kubetide.problems.signals import DAY, MINUTE

WorkloadKey = tuple[str, str]
"""A namespace and a workload's name, which is what the journal's index knows a workload by."""

_STEP = 15 * MINUTE
_STEPS = DAY // _STEP
# _SILENT_STEPS * _STEP must exceed every pause in `signals` but a CronJob's.
_SILENT_STEPS = 4
_SILENCE = (1 << _SILENT_STEPS) - 1
_WHOLE_DAY = (1 << _STEPS) - 1
_STALLS = rules.reasons_of(Cause.ROLLOUT_STALLED)


def _bits(nearest: int, furthest: int) -> int:
    """Sets the bits of those two steps, and of all between."""
    nearest, furthest = min(max(nearest, 0), _STEPS), min(max(furthest, 0), _STEPS)
    return (2 << furthest) - (1 << nearest) if nearest <= furthest else 0


class LookBack:
    """Keeps the day as a bit for each step back from the window's start."""

    def __init__(self, since: int) -> None:
        self._since = since
        self._unseen = 0
        self._signs: dict[WorkloadKey, int] = {}
        self._with_long_pauses: set[WorkloadKey] = set()

    def __len__(self) -> int:
        return len(self._signs)

    def add_unseen(self, first: int, last: int) -> None:
        """Notes a period in which any workload may have had signs."""
        self._unseen |= _bits((self._since - last) // _STEP, (self._since - first) // _STEP)

    def add_signs(self, segment: Columns, rows: Iterable[int]) -> None:
        """Notes those of the rows that may be signs."""
        if not (rows := reading.sign_rows(segment, rows)):
            return
        namespaces, workloads, reasons = (
            reading.values_at(segment, name, rows) for name in ("namespace", "workload", "reason")
        )
        since, end_time, spread = self._since, *map(segment.column, ("end_time", "spread_since"))
        nearest = [(since - end_time[row]) // _STEP for row in rows]
        furthest = [(since - (spread[row] or end_time[row])) // _STEP for row in rows]
        # Most signs repeat another in the same step.
        for namespace, workload, reason, near, far in set(
            zip(namespaces, workloads, reasons, nearest, furthest, strict=True)
        ):
            key = namespace, workload.name
            if workload.kind == "CronJob" or reason in _STALLS:
                self._with_long_pauses.add(key)
            self._signs[key] = self._signs.get(key, 0) | _bits(near, far)

    def starts(self) -> tuple[int, dict[WorkloadKey, int]]:
        """The time from which to read most workloads, and those that need an earlier one."""
        usual = self._start(0)
        signs = self._signs | dict.fromkeys(self._with_long_pauses, _WHOLE_DAY)
        starts = ((key, self._start(bits)) for key, bits in signs.items())
        return usual, {key: start for key, start in starts if start < usual}

    def unbroken(self) -> set[WorkloadKey]:
        """The workloads that had signs all day, so that a problem may have begun before it."""
        return {key for key, bits in self._signs.items() if self._start(bits) <= self._since - DAY}

    def _start(self, bits: int) -> int:
        bits, steps = bits | self._unseen, 0
        while bits >> steps & _SILENCE:
            steps += 1
        return self._since - min(steps + _SILENT_STEPS, _STEPS) * _STEP
