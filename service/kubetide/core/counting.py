"""How many occurrences a version of an event adds."""

from typing import NamedTuple

from kubetide.core.record import Record
from kubetide.core.times import SECOND


class Previous(NamedTuple):
    """The last version stored under the same namespace and name."""

    uid: str
    occurrences: int
    era: int
    revision: int


def rise(record: Record, previous: Previous | None, remembered_since: int) -> int:
    """`remembered_since` is when the versions held begin, or 0 during the first snapshot."""
    if previous is None:
        # An older event may have been counted under a version that is gone. Event times are
        # cut to the second.
        began_in_sight = record.first_seen >= remembered_since - remembered_since % SECOND
        return record.count if began_in_sight or not remembered_since else 1
    if record.uid != previous.uid and record.count < previous.occurrences:
        return record.count
    return max(0, record.count - previous.occurrences)
