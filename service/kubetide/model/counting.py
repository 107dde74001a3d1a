"""How many occurrences a version of an event adds, and when they took place."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from kubetide.model.record import Record
from kubetide.model.times import SECOND


class Previous(Struct, frozen=True, gc=False):
    """The event's last stored version or, if it has none, that of an earlier event of its name."""

    is_same_event: bool
    occurrences: int
    end_time: int


class Added(NamedTuple):
    count_delta: int
    spread_since: int | None = None


def added_by(record: Record, previous: Previous | None, remembered_since: int) -> Added:
    """Returns the occurrences that a version adds to those already counted.

    `remembered_since` is when the journal's history begins, or 0 during the first list.
    """
    if previous is None:
        # An event that began before the history may have been counted under a version that is now
        # pruned, so it adds only one. Event times are truncated to the second.
        is_within_history = record.start_time >= remembered_since - remembered_since % SECOND
        return _all_occurrences(record) if is_within_history or not remembered_since else Added(1)
    # A recorder that re-creates an expired event keeps its first time, and continues its count.
    continues_count = record.start_time <= previous.end_time and record.count >= max(
        2, previous.occurrences
    )
    if not previous.is_same_event and not continues_count:
        return _all_occurrences(record)
    delta = max(0, record.count - previous.occurrences)
    if record.was_listed and delta > 1 and previous.end_time < record.end_time:
        return Added(delta, previous.end_time + (record.end_time - previous.end_time) // delta)
    return Added(delta)


def _all_occurrences(record: Record) -> Added:
    is_spread = record.count > 1 and record.start_time < record.end_time
    return Added(record.count, record.start_time if is_spread else None)


def spread_over(
    count: int, first: int, last: int, since: int, until: int, width: int
) -> Iterator[tuple[int, int]]:
    """Spaces `count` occurrences evenly from `first` to `last`, and yields (bucket, occurrences).

    The buckets are `width` long, and run from `since` to `until`. Empty ones are left out.
    """

    def before(moment: int) -> int:
        if moment <= first or moment > last:
            return 0 if moment <= first else count
        return max(1, -((first - moment) * (count - 1) // (last - first)))

    start, end = max(first, since), min(last, until - 1)
    earlier = before(start)
    for bucket in (
        range((start - since) // width, (end - since) // width + 1) if start <= end else ()
    ):
        later = before(min(since + (bucket + 1) * width, until))
        if later > earlier:
            yield bucket, later - earlier
        earlier = later
