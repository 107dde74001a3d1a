"""Words the journal's coverage as Gap messages."""

from collections.abc import Iterator
from itertools import pairwise

from kubetide.api.kubetide.v1 import Gap, GapKind
from kubetide.core.coverage import WHOLE_CLUSTER, Coverage, Hole, overlap
from kubetide.core.filters import Selector
from kubetide.core.record import MAX_REVISION
from kubetide.core.times import to_optional_datetime

# With this many, gaps still fit in the room that MAX_FRAME leaves for them.
_MAX_GAPS = 200

_PRUNED = "Events received before the end of this stretch have been pruned."
_NOT_WATCHING = (
    "This replica was not yet watching; it holds only the latest state of the events that "
    "Kubernetes still had."
)
_RELISTED = (
    "The watch on the API server could not resume; updates, and events that came and went, "
    "may be missing."
)
_RESET = "The cluster's history restarted; events may be missing, and some may come again."
_MANY = "There are too many gaps in this stretch to list."


def _gap(kind: GapKind, message: str, namespace: str, since: int, until: int) -> Gap:
    return Gap(
        kind=kind,
        since=to_optional_datetime(since if since <= until else 0),
        until=to_optional_datetime(until),
        message=message,
        namespace=namespace,
    )


def pruned(source: str, since: int, until: int) -> Gap:
    return _gap(GapKind.EXPIRED, _PRUNED, source, since, until)


def reset(since: int, until: int) -> Gap:
    return _gap(GapKind.RESET, _RESET, WHOLE_CLUSTER, since, until)


def of_hole(hole: Hole, source: str, reached_at: int = 0) -> Gap:
    namespace = source or hole.source
    if hole.cause == "relist":
        return _gap(GapKind.UPSTREAM, _RELISTED, namespace, hole.since, hole.until)
    return _gap(GapKind.EXPIRED, _NOT_WATCHING, namespace, reached_at, hole.until)


def holes_of(coverage: Coverage, source: str, selector: Selector) -> Iterator[Hole]:
    """A source also has the holes of the overlapping sources of earlier runs."""
    for hole in coverage.holes:
        if overlap(source, hole.source) and (not hole.source or selector.can_match(hole.source)):
            yield hole


def in_window(
    coverage: Coverage,
    sources: list[str],
    selector: Selector,
    since: int | None,
    until: int,
    expected_from: int = MAX_REVISION,
) -> list[Gap]:
    """`expected_from` is the revision from which another replica led the reader to expect all."""

    def overlaps(start: int, end: int) -> bool:
        return start < until and (since is None or since <= end)

    gaps = []
    for earlier, later in pairwise(coverage.eras if sources else ()):
        listed = [h.until for h in coverage.holes if h.era == later.number and not h.after]
        start = earlier.known_until(sources, earlier.seen.last_at)
        stretch = (start, max(listed, default=later.seen.first_at))
        if overlaps(*stretch):
            gaps.append(reset(*stretch))
    for source in sources:
        pruned_at = coverage.current.source(source).pruned_at
        if pruned_at and overlaps(0, pruned_at):
            gaps.append(pruned(source, 0, pruned_at))
        for hole in holes_of(coverage, source, selector):
            if hole.until <= pruned_at or not overlaps(hole.since, hole.until):
                continue
            # A first list is no news after a RESET, or to one who asks for whatever there is.
            is_wanted = since is not None or until <= hole.until or hole.upto > expected_from
            if hole.cause == "relist" or (not hole.since and is_wanted):
                gaps.append(of_hole(hole, source))
    return condensed(gaps)


def condensed(gaps: list[Gap]) -> list[Gap]:
    """Oldest first, with one EXPIRED Gap for each namespace, and not too many in all."""
    ordered = sorted(gaps, key=lambda gap: gap.until.timestamp() if gap.until else 0)
    last_expired = {gap.namespace: gap for gap in ordered if gap.kind is GapKind.EXPIRED}
    kept = [
        gap
        for gap in ordered
        if gap.kind is not GapKind.EXPIRED or gap is last_expired[gap.namespace]
    ]
    if len(kept) <= _MAX_GAPS:
        return kept
    oldest, newest = kept[: 1 - _MAX_GAPS], kept[1 - _MAX_GAPS :]
    return [
        Gap(kind=max(gap.kind for gap in oldest), until=oldest[-1].until, message=_MANY),
        *newest,
    ]
