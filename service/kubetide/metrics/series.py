"""The series of a counter whose label values event writers control.

A series is never evicted, and a count never moves from one series to another: either would make
`sum()` or `increase()` wrong. So that quiet namespaces can still get series, busy ones overflow
before the limit is reached. Label values are cut and cleaned here too.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter

from prometheus_client.core import CounterMetricFamily

from kubetide.model.record import Record

# What the events.k8s.io API allows a reason.
MAX_LABEL_LENGTH = 128

Key = tuple[str, ...]
"""A value for each label."""

_FIELDS = {"kind": "regarding_kind", "workload_kind": "workload.kind", "workload": "workload.name"}


def key_reader(labels: Sequence[str]) -> Callable[[Record], Key]:
    fields = [_FIELDS.get(label, label) for label in labels]
    if len(fields) > 1:
        return attrgetter(*fields)
    read_one = attrgetter(fields[0])
    return lambda record: (read_one(record),)


def clean(value: str) -> str:
    if len(value) > MAX_LABEL_LENGTH:
        value = value[: MAX_LABEL_LENGTH - 1] + "…"
    if value.isprintable():
        return value
    return "".join(each if each.isprintable() else "\N{REPLACEMENT CHARACTER}" for each in value)


def _is_clean(key: Key) -> bool:
    return max(map(len, key)) <= MAX_LABEL_LENGTH and "".join(key).isprintable()


def sample_text(name: str, labels: Sequence[str], clean_key: Key) -> str:
    """A sample's line up to its value, which is the same in both formats."""
    escaped = (value.replace("\\", r"\\").replace('"', r"\"") for value in clean_key)
    pairs = ",".join(map('{}="{}"'.format, labels, escaped))
    return f"{name}{{{pairs}}} "


OVERFLOW = "__overflow__"

_TYPES = ("Normal", "Warning")
# The labels that an overflow series keeps, with their places among `_overflow_key`'s values.
_KEPT_IN_OVERFLOW = {"cluster": 0, "namespace": 1, "type": 2}
# This many series are reserved for the last resort: one overflow series for each type, and one for
# any other type.
_RESERVED = len(_TYPES) + 1
# A namespace's overflow series leave this many free, so that even with a tiny limit a new namespace
# gets one.
_LEFT_BY_OVERFLOW = 2
_SECONDS_BETWEEN_SWEEPS = 60


@dataclass(slots=True)
class Series:
    text: str
    owner: Key | None
    """The cluster and namespace that it counts against, or None for a reserved series."""
    born_at: float
    active_at: float
    value: int = 0


class SeriesTable:
    """Times are seconds on a monotonic clock."""

    def __init__(
        self,
        labels: Sequence[str],
        max_series: int,
        ttl: float,
        name: str = "kubetide_events_total",
        meaning: str = "Counts the occurrences of Kubernetes Events.",
    ) -> None:
        self.heading = CounterMetricFamily(name, meaning)
        self._name = name
        self._labels = sorted(labels)
        self._key_of = key_reader(self._labels)
        self._overflow_places = [_KEPT_IN_OVERFLOW.get(label, -1) for label in self._labels]
        self._ttl = ttl
        self._series: dict[Key, Series] = {}
        self._held: Counter[Key] = Counter()
        self._free = max_series - _RESERVED
        self._sweep_at = 0.0

    def count(self, records: Iterable[Record], now: float) -> None:
        if now >= self._sweep_at:
            self._expire(now)
        find, key_of = self._series.get, self._key_of
        for record in records:
            if record.count_delta:
                series = find(key := key_of(record)) or self._find_or_add(key, record, now)
                series.value += record.count_delta
                series.active_at = now

    def current(self, now: float) -> list[Series]:
        self._expire(now)
        return list(self._series.values())

    def _find_or_add(self, key: Key, record: Record, now: float) -> Series:
        """Once the table is full, as a fleet's soon is, this runs for most records."""
        if not _is_clean(key) and (series := self._series.get(key := tuple(map(clean, key)))):
            return series
        owner = clean(record.cluster) if "cluster" in self._labels else "", clean(record.namespace)
        # A namespace grows only while it holds less than is free, so it never takes the rest.
        if self._held.get(owner, 0) < self._free:
            return self._add(key, owner, now)
        key = self._overflow_key(*owner, record.type)
        if series := self._series.get(key):
            return series
        if self._free > _LEFT_BY_OVERFLOW:
            return self._add(key, owner, now)
        key = self._overflow_key(OVERFLOW, OVERFLOW, record.type)
        return self._series.get(key) or self._add(key, None, now)

    def _overflow_key(self, cluster: str, namespace: str, event_type: str) -> Key:
        values = cluster, namespace, event_type if event_type in _TYPES else OVERFLOW, OVERFLOW
        return tuple(map(values.__getitem__, self._overflow_places))

    def _add(self, key: Key, owner: Key | None, now: float) -> Series:
        text = sample_text(self._name, self._labels, key)
        series = self._series[key] = Series(text, owner, now, now)
        if owner is not None:
            self._held[owner] += 1
            self._free -= 1
        return series

    def _expire(self, now: float) -> None:
        self._sweep_at = now + min(self._ttl, _SECONDS_BETWEEN_SWEEPS)
        idle_since = now - self._ttl
        for key in [key for key, each in self._series.items() if each.active_at < idle_since]:
            if (owner := self._series.pop(key).owner) is not None:
                self._free += 1
                self._held[owner] -= 1
                if not self._held[owner]:
                    del self._held[owner]
