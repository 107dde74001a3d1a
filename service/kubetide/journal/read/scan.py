"""Reads the versions of a period in the order of their storing, for a reader that folds them."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import NamedTuple

from kubetide.cursors.selection import Window
from kubetide.journal.read.queries import Query
from kubetide.journal.read.reader import REF_COLUMNS, Ref, Search, having_terms, in_fetches
from kubetide.journal.sqlite.schema import INDEX_PARTITION_BITS
from kubetide.model import times
from kubetide.model.segment import Segment

_INDEX_PARTITIONS_PER_STEP = 16
_IN_BOUNDS = """
id BETWEEN :first_block AND :last_block AND last_ended >= :since AND first_occurred < :until
"""
_PARTITIONS = f"""
SELECT id >> {INDEX_PARTITION_BITS} AS number, max(last_ended) AS last_ended
FROM blocks NOT INDEXED WHERE {_IN_BOUNDS} GROUP BY number
"""
_BLOCKS = f"SELECT {REF_COLUMNS} FROM blocks NOT INDEXED WHERE {{condition}} AND {_IN_BOUNDS}"

Visit = Callable[[Segment, Sequence[int]], Awaitable[None]]
"""Is given a segment, and those of its rows that have an occurrence in the window."""


class Wanted(NamedTuple):
    """The blocks that have a term of each search, and a version from `since` on."""

    searches: Sequence[Search] = ()
    since: int = times.FIRST


class _Partition(NamedTuple):
    """An index partition that has blocks of the window, and the time of their latest version."""

    number: int
    last_ended: int


async def scan_sealed(
    query: Query,
    window: Window,
    alternatives: Sequence[Wanted],
    visit: Visit,
    *,
    with_frames: bool,
    after_block: int = 0,
) -> None:
    """Visits each block that any of the alternatives wants.

    A namespace's versions come in order. Those of two namespaces that were sealed together do not.
    """
    since = times.FIRST if window.since is None else window.since
    bounds = {
        "first_block": after_block + 1,
        "last_block": query.sealed.last_block,
        "since": since,
        "until": window.until,
    }
    partitions = await query.reader.rows(_Partition, "number, last_ended", _PARTITIONS, **bounds)
    partitions.sort()
    for start in range(0, len(partitions), _INDEX_PARTITIONS_PER_STEP):
        some = partitions[start : start + _INDEX_PARTITIONS_PER_STEP]
        refs: set[Ref] = set()
        for wanted in alternatives:
            refs.update(await _find(query, wanted, some, bounds))
        await _visit_each(query, sorted(refs), window, visit, with_frames)


async def _find(
    query: Query, wanted: Wanted, partitions: Sequence[_Partition], bounds: Mapping[str, int]
) -> list[Ref]:
    if not (numbers := [each.number for each in partitions if each.last_ended >= wanted.since]):
        return []
    condition, values = having_terms(wanted.searches, numbers)
    values |= {
        "first_block": max(bounds["first_block"], numbers[0] << INDEX_PARTITION_BITS),
        "last_block": min(bounds["last_block"], (numbers[-1] + 1 << INDEX_PARTITION_BITS) - 1),
        "since": max(bounds["since"], wanted.since),
        "until": bounds["until"],
    }
    return await query.reader.rows(Ref, REF_COLUMNS, _BLOCKS.format(condition=condition), **values)


async def _visit_each(
    query: Query, refs: Sequence[Ref], window: Window, visit: Visit, with_frames: bool
) -> None:
    """The reading thread fetches each batch of blocks while the one before is being visited."""
    fetches = (
        asyncio.create_task(query.reader.fetch(ids, with_frames=with_frames))
        for ids in in_fetches(refs, with_frames=with_frames)
    )
    fetch = next(fetches, None)
    try:
        while fetch:
            fetched = await fetch
            fetch = next(fetches, None)
            fetched.sort(key=lambda each: each[0].id, reverse=True)
            while fetched:
                block, _ = fetched.pop()
                async with query.opening(block):
                    await query.job.spend(100)
                    await visit(block, _rows_in(block, window))
    finally:
        if fetch:
            fetch.cancel()


async def scan_unsealed(query: Query, window: Window, visit: Visit) -> None:
    for segment in query.unsealed:
        await query.job.spend(100)
        await visit(segment, _rows_in(segment, window))


def _rows_in(segment: Segment, window: Window) -> Sequence[int]:
    since, until = times.FIRST if window.since is None else window.since, window.until
    end_time = segment.column("end_time")
    if since <= min(end_time) and max(end_time) < until:
        return range(len(end_time))
    spread = segment.column("spread_since")
    return [
        row for row, end in enumerate(end_time) if since <= end and (spread[row] or end) < until
    ]
