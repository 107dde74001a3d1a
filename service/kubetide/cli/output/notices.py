"""Reports gaps, staleness and lost connections on standard error, once each."""

import time
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import TYPE_CHECKING

from kubetide.cli import fleet, local_time
from kubetide.cli.options.selection import EventSelection
from kubetide.cli.output.terminal import GREEN, YELLOW, notify
from kubetide.cli.session import Reader
from kubetide.cli.wording import abbreviated_list
from kubetide.client import Batch, ClientError, ClusterStatus, Gap, Listing, ProblemList, Summary

if TYPE_CHECKING:
    from kubetide.connect.merging import MergedListing

# A resumed watch repeats its gaps. A gap that has been forgotten is merely reported twice.
_REMEMBERED_GAPS = 1000
# A flood is pruned from each of its namespaces, and a line for each would bury the answer.
_MAX_SIMILAR_GAPS = 5
# While one cluster keeps a fleet stale, only the status shows that another has gone silent.
_STATUS_INTERVAL_SECONDS = 15


class Notices:
    def __init__(self, client: Reader, selection: EventSelection) -> None:
        self._client, self._selection = client, selection
        self._gaps: deque[Gap] = deque(maxlen=_REMEMBERED_GAPS)
        self._last_error_code = ""
        self._lost_upstream = ""
        """What the last notice said the server had lost, such as Kafka or the cluster."""
        self._stale_clusters: set[str] = set()
        self._next_status_check = 0.0

    async def of(self, answer: "Batch | Listing | MergedListing | ProblemList | Summary") -> None:
        if self._last_error_code:
            notify("connected again; continuing where it stopped.", GREEN)
            self._last_error_code = ""
        new_gaps = []
        for gap in answer.gaps:
            if gap not in self._gaps:
                self._gaps.append(gap)
                new_gaps.append(gap)
        for line in _gap_lines(new_gaps):
            notify(line, YELLOW)
        if not answer.stale:
            self._report_stale_clusters([])
            self._next_status_check = 0
        elif time.monotonic() >= self._next_status_check:
            await self._find_cause(answer.last_contact)

    def retrying(self, error: ClientError) -> None:
        if error.code != self._last_error_code:
            notify(f"{error.message.rstrip('.')}. Reconnecting.", YELLOW)
        self._last_error_code = error.code

    async def _find_cause(self, last_contact: datetime | None) -> None:
        asked = self._selection
        status = await fleet.status_of(self._client, asked.namespaces, asked.clusters)
        is_hub = status is not None and status.origin == "kafka"
        is_fleet = is_hub or self._stale_clusters or (status and status.clusters)
        self._next_status_check = (
            time.monotonic() + _STATUS_INTERVAL_SECONDS if is_fleet else float("inf")
        )
        if clusters := fleet.stale_among(status, self._selection):
            self._report_stale_clusters(clusters)
        elif not self._lost_upstream and clusters is None and (status or not self._stale_clusters):
            self._lost_upstream = "Kafka" if is_hub else "the cluster"
            if status and is_hub:
                contacts = (each.last_contact for each in status.sources)
                last_contact = min(filter(None, contacts), default=None)
            cause = f"{self._lost_upstream.removeprefix('the ')} {_heard(last_contact)}"
            notify(_stale(f"new events are not reaching the server ({cause})"), YELLOW)
        elif clusters == [] and not (self._lost_upstream or self._stale_clusters):
            # It has just come back, or the status is another replica's. The answer was stale still.
            self._lost_upstream = "every cluster"
            notify(_stale(f"a cluster was {_heard(last_contact)}"), YELLOW)

    def _report_stale_clusters(self, clusters: list[ClusterStatus]) -> None:
        """Reports what has changed, given that only these clusters are now stale."""
        if self._lost_upstream:
            notify(f"the server is in contact with {self._lost_upstream} again.", GREEN)
        names = {each.name for each in clusters}
        if back := sorted(self._stale_clusters - names):
            notify(f"events are coming from {abbreviated_list(back)} again.", GREEN)
        if gone := [each for each in clusters if each.name not in self._stale_clusters]:
            named = abbreviated_list(
                [f"{each.name} ({_heard(each.last_contact)})" for each in gone]
            )
            notify(_stale(f"no new events are coming from {named}"), YELLOW)
        self._lost_upstream, self._stale_clusters = "", names


def is_from_expression(gap: Gap) -> bool:
    """Whether it stands for events on which --where gave no answer. Only its message says so."""
    return "the filter's expression" in gap.message


def _gap_lines(gaps: Sequence[Gap]) -> Iterator[str]:
    by_cause = defaultdict(list)
    for gap in gaps:
        by_cause[gap.kind, gap.message].append(gap)
    for gap in gaps:
        if len(alike := by_cause[gap.kind, gap.message]) <= _MAX_SIMILAR_GAPS:
            yield f"gap{_where_and_when([gap])}. {gap.message}"
        elif gap is alike[0]:
            yield f"{len(alike)} gaps{_where_and_when(alike)}. {gap.message}"


def _where_and_when(gaps: Sequence[Gap]) -> str:
    """Describes the smallest scope and period that cover all of these gaps."""
    namespaces, clusters = {gap.namespace for gap in gaps}, {gap.cluster for gap in gaps}
    where = f" in {abbreviated_list(sorted(namespaces))}" if all(namespaces) else ""
    where += f" on {abbreviated_list(sorted(clusters))}" if all(clusters) else ""
    starts = [gap.since for gap in gaps if gap.since]
    ends = [gap.until for gap in gaps if gap.until]
    since = f" from {local_time.clock(min(starts))}" if len(starts) == len(gaps) else ""
    if len(ends) < len(gaps):
        return where + since
    return f"{where}{since} {'to' if since else 'before'} {local_time.clock(max(ends))}"


def _heard(last_contact: datetime | None) -> str:
    return f"last heard at {local_time.clock(last_contact)}" if last_contact else "never heard"


def _stale(cause: str) -> str:
    return f"stale: {cause}. See `kubetide status`."
