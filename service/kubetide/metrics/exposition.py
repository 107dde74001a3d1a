"""Writes a scrape in pieces, each too short to hold up the event loop."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from prometheus_client import Metric
from prometheus_client.exposition import choose_encoder

from kubetide.metrics.families import events_heading
from kubetide.metrics.series import Series

_SERIES_PER_PIECE = 1000
_OPENMETRICS_END = b"# EOF\n"


class _Only(NamedTuple):
    family: Metric

    def collect(self) -> Iterable[Metric]:
        return [self.family]


class Exposition:
    def __init__(self, accept: str) -> None:
        self._encode, self.content_type = choose_encoder(accept)

    def pieces(
        self, families: Iterable[Metric], series: Sequence[Series], revealed_before: float
    ) -> Iterator[bytes]:
        for family in families:
            yield self._encode(_Only(family)).removesuffix(_OPENMETRICS_END)
        heading, end, _ = self._encode(_Only(events_heading())).partition(_OPENMETRICS_END)
        yield heading
        # The library would escape and sort every label again at each scrape, at 50 times the cost.
        for start in range(0, len(series), _SERIES_PER_PIECE):
            lines = [
                f"{each.text}{each.value if each.born_at < revealed_before else 0}\n"
                for each in series[start : start + _SERIES_PER_PIECE]
            ]
            yield "".join(lines).encode()
        yield end
