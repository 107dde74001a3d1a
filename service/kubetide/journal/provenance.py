"""What the journal works out about a version as it stores it.

- `received` is when the version was first stored.
- `replaces` identifies the previous version of the same event.
- `is_first` says that the journal holds no previous version. A source may preset it for an ADDED
  event with a count of 1, which saves the look-up.
- `count_delta` and `spread_since` are the occurrences that it adds, by `model.counting`'s rules.

A version that another kubetide stored first (a peer, an edge, or the writer of an export) arrives
with `received` and its occurrences already set, and keeps them. `placed_at` is not set here. It
follows from the event alone and is part of the encoded frame, so `codec.normalise` sets it.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from kubetide.journal.read.reader import JournalReader, to_json
from kubetide.journal.recent import LastVersion, LastVersions, full_name
from kubetide.journal.sqlite.schema import long_key, short_key
from kubetide.model import counting
from kubetide.model.counting import Previous
from kubetide.model.record import Record

_ROW = (
    "SELECT json_array(uid = wanted.uid, block, count, ended,"
    " (SELECT epoch FROM blocks WHERE id = block), revision) FROM latest WHERE name = wanted.name"
)
# A `shelf` is the schema's name for an index partition. The search starts at the newest, where the
# previous version nearly always is.
_FIND = f"""
WITH shelves AS MATERIALIZED (SELECT value FROM json_each(:shelves)),
named AS (SELECT CAST(key AS INTEGER) AS name, value AS uid FROM json_each(:wanted)),
wanted AS MATERIALIZED (
    SELECT name, uid, (
        SELECT shelf FROM latest WHERE shelf IN shelves AND name = named.name
        ORDER BY shelf DESC LIMIT 1
    ) AS newest FROM named
)
SELECT json_group_array(json(iif(newest IS NULL, NULL, coalesce(
    ({_ROW} AND uid = wanted.uid AND shelf IN shelves ORDER BY shelf DESC LIMIT 1),
    ({_ROW} AND shelf = newest ORDER BY block DESC LIMIT 1)
)))) FROM wanted
"""
_HAS_NAME = """
SELECT EXISTS (
    SELECT 1 FROM latest WHERE shelf IN (SELECT value FROM json_each(:shelves)) AND name = :name
)
"""


class SealedVersion(NamedTuple):
    """A row of the table `latest`."""

    is_same_event: int
    """0 if it belongs to an earlier event that had the same name."""
    block: int
    occurrences: int
    end_time: int
    epoch: int
    revision: int


class StoredVersions(NamedTuple):
    """Where to look for an event's previous version: in memory first, and then in the blocks."""

    unsealed: LastVersions
    reader: JournalReader
    index_partitions: Sequence[int]


async def assign(
    records: Sequence[Record],
    epoch: int,
    stored: StoredVersions,
    remembered_since: Callable[[Record], int],
    now: int,
) -> set[int]:
    """Sets each record's provenance, and returns the revisions of duplicates, to be left out.

    `remembered_since` gives the time from which the journal has a record's namespace in full.
    Raises StatusError if the blocks cannot be read.
    """
    sealed = await _sealed_by_revision(records, stored)
    duplicates = set()
    in_batch = LastVersions()
    # Most records are first versions, which nothing else in the batch will look up.
    updated_names = {record.name for record in records if not record.is_first}
    for record in records:
        previous = None
        if not record.is_first:
            name = full_name(record.cluster, record.namespace, record.name)
            previous, record.replaces = _previous_version(
                name, record.uid, in_batch, stored.unsealed, sealed.get(record.revision)
            )
            record.is_first = record.replaces is None
        if record.may_repeat and previous and _is_duplicate(record, previous):
            duplicates.add(record.revision)
            continue
        if not record.received:
            record.received = now
            if previous is None and record.count == 1:
                record.count_delta, record.spread_since = 1, None
            else:
                since = 0 if previous else remembered_since(record)
                record.count_delta, record.spread_since = counting.added_by(record, previous, since)
        elif record.was_listed and previous and previous.is_same_event:
            # The kubetide that counted it may not have had the previous version.
            added = counting.added_by(record, previous, 0)
            if added.count_delta != record.count_delta:
                record.count_delta, record.spread_since = added
        if record.name in updated_names:
            in_batch.add((record,), epoch)
    return duplicates


async def assign_migrated(records: Sequence[Record], epoch: int, stored: StoredVersions) -> None:
    """Completes records from format 1, which stored only `received` and `count_delta`."""
    for record in records:
        record.is_first = record.count == record.count_delta == 1
    await assign(records, epoch, stored, lambda _: 0, 0)
    for record in records:
        if record.is_first and record.count_delta == record.count:
            record.spread_since = counting.added_by(record, None, 0).spread_since


def keys_of(record: Record) -> tuple[int, int]:
    """Returns the record's `name` and `uid` as the table `latest` stores them."""
    return long_key(record.cluster, record.namespace, record.name), short_key(record.uid)


async def find_sealed(
    reader: JournalReader, index_partitions: Sequence[int], records: Sequence[Record]
) -> list[SealedVersion | None]:
    """Finds the last sealed version of each record's event, or else of an event of its name."""
    if not records or not index_partitions:
        return [None] * len(records)
    wanted = ",".join([f'"{name}":{uid}' for name, uid in map(keys_of, records)])
    (found,) = await reader.row(
        _FIND, {"shelves": to_json(index_partitions), "wanted": f"{{{wanted}}}"}
    )
    return reader.decoded(SealedVersion | None, found)  # type: ignore[arg-type]


async def has_event(name: tuple[str, str, str], stored: StoredVersions) -> bool:
    """Whether any event with that cluster, namespace and name is stored. Raises StatusError."""
    if full_name(*name) in stored.unsealed.by_name:
        return True
    values = {"shelves": to_json(stored.index_partitions), "name": long_key(*name)}
    return bool((await stored.reader.row(_HAS_NAME, values))[0])


async def _sealed_by_revision(
    records: Sequence[Record], stored: StoredVersions
) -> dict[int, SealedVersion | None]:
    """Searches the blocks only for updates whose previous version is not in memory."""
    in_memory = stored.unsealed.of_event
    updates = [
        r
        for r in records
        if not r.is_first and not in_memory(full_name(r.cluster, r.namespace, r.name), r.uid)
    ]
    found = await find_sealed(stored.reader, stored.index_partitions, updates)
    return {record.revision: each for record, each in zip(updates, found, strict=True)}


def _previous_version(
    name: str,
    uid: str,
    in_batch: LastVersions,
    unsealed: LastVersions,
    sealed: SealedVersion | None,
) -> tuple[Previous | None, tuple[int, int] | None]:
    """Returns the version to count from, and its epoch and revision if it is of the same event."""
    same: LastVersion | SealedVersion | None
    same = in_batch.of_event(name, uid) or unsealed.of_event(name, uid)
    if not same and sealed and sealed.is_same_event:
        same = sealed
    if same:
        return Previous(True, same.occurrences, same.end_time), (same.epoch, same.revision)
    if namesake := in_batch.by_name.get(name) or unsealed.by_name.get(name) or sealed:
        return Previous(False, namesake.occurrences, namesake.end_time), None
    return None, None


def _is_duplicate(record: Record, previous: Previous) -> bool:
    is_newer = record.count > previous.occurrences or record.end_time > previous.end_time
    return previous.is_same_event and not is_newer
