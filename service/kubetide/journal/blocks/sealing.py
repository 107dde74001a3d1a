"""Seals a span of the newest versions: groups them into blocks, and makes each block's rows.

Nothing is written here. `sqlite.tables.add_seal` stores the result.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from operator import attrgetter

import msgspec

from kubetide.filters.fields import INDEXED, index_terms
from kubetide.journal import provenance
from kubetide.journal.blocks import block_format
from kubetide.journal.blocks.block_format import Bounds, Tombstones
from kubetide.journal.read.reader import JournalReader
from kubetide.journal.sqlite.schema import INDEX_PARTITION_BITS, long_key, short_keys
from kubetide.journal.sqlite.tables import EncodedBlock, SealedSpan, SealedStats, TenantUsage
from kubetide.model.record import Record, Tenant
from kubetide.model.segment import Columns, Records
from kubetide.runtime.scheduler import Job

ROLLUPS = {"by_reason": ("type", "reason"), "by_namespace": ("type", "cluster", "namespace")}
"""Each block's occurrences are totalled by these columns, so that a summary need not open it."""

MICROSECONDS_TO_PACK = 3000
"""Roughly how long `pack_block` runs. Its callers charge this to their scheduler job."""

# A larger rollup is not stored, since reading the block itself is about as quick.
_MAX_ROLLUP_BYTES = 2048
# Roughly how many bytes a version adds to the tables `terms` and `latest`.
_INDEX_BYTES = 40
# A larger block compresses better, but costs more to open when a query needs only one row.
BLOCK_VERSIONS = 320
_BLOCK_BYTES = 768 * 1024
_BLOCKS_PER_FETCH = 32


def pack_block(number: int, epoch: int, rows: Columns, tombstones: Tombstones) -> EncodedBlock:
    columns, frames = block_format.encode_body(rows)
    revisions, received, end_time = map(rows.column, ("revision", "received", "end_time"))
    spreads = [since for since in rows.column("spread_since") if since is not None]
    bounds = Bounds(
        id=number,
        epoch=epoch,
        first_revision=revisions[0],
        last_revision=revisions[-1],
        oldest=min(received),
        newest=max(received),
        first_began=min(rows.column("start_time")),
        first_occurred=min([*end_time, *spreads]),
        first_ended=min(end_time),
        last_ended=max(end_time),
        columns_size=len(columns),
        frames_size=len(frames),
    )
    return EncodedBlock(
        bounds,
        block_format.summarize_tombstones(rows, tombstones),
        columns,
        frames,
        block_format.encode_tombstones(tombstones) if tombstones else b"",
        [None if spreads else _rollup(rows, attributes) for attributes in ROLLUPS.values()],
        {key for name in INDEXED for key in short_keys(name, index_terms(name, rows))},
        _usage_by_tenant(number, rows, len(columns) + len(frames)),
    )


def _rollup(rows: Columns, attributes: tuple[str, ...]) -> bytes | None:
    totals: defaultdict[tuple[str, ...], int] = defaultdict(int)
    keys = zip(*map(rows.column, attributes), strict=True)
    for key, delta in zip(keys, rows.column("count_delta"), strict=True):
        totals[key] += delta
    data = msgspec.msgpack.encode(totals)
    return block_format.checksummed(data) if len(data) <= _MAX_ROLLUP_BYTES else None


def _usage_by_tenant(block: int, rows: Columns, stored: int) -> dict[Tenant, TenantUsage]:
    rows_of = defaultdict(list)
    for row, key in enumerate(zip(rows.column("cluster"), rows.column("namespace"), strict=True)):
        rows_of[key].append(row)
    revisions, received, sizes = map(rows.column, ("revision", "received", "size"))
    holdings, total = {}, sum(sizes)
    for key, own in rows_of.items():
        size = stored * sum([sizes[row] for row in own]) // total + _INDEX_BYTES * len(own)
        times = [received[row] for row in own]
        extremes = (revisions[own[0]], revisions[own[-1]], min(times), max(times))
        holdings[Tenant(*key)] = TenantUsage(long_key(*key), block, len(own), size, *extremes)
    return holdings


def _in_blocks(records: Sequence[Record]) -> Iterator[list[Record]]:
    """Keeps a namespace together where it fits in a block, and lets small ones share."""
    by_tenant = defaultdict(list)
    for record in records:
        by_tenant[record.cluster, record.namespace].append(record)
    block: list[Record] = []
    size = 0
    for _, own in sorted(by_tenant.items()):
        if len(block) + len(own) // 2 > BLOCK_VERSIONS and len(block) > BLOCK_VERSIONS // 2:
            yield block
            block, size = [], 0
        for record in own:
            size += len(record.frame)
            if block and (len(block) >= BLOCK_VERSIONS * 3 // 2 or size > _BLOCK_BYTES):
                yield block
                block, size = [], len(record.frame)
            block.append(record)
    if block:
        yield block


async def prepare(
    segments: Sequence[Records], sealed: SealedStats, reader: JournalReader, job: Job
) -> SealedSpan:
    """Encodes the segments, which must be in the order of their epochs, as new blocks.

    A version that another replaces gets a tombstone, whether it is in a new block or an old one.
    """
    replaced_by = {
        record.replaces: (segment.epoch, record)
        for segment in segments
        for record in segment.records
        if record.replaces
    }
    seal, number = SealedSpan([], [], {}), sealed.last_block
    for segment in segments:
        for records in _in_blocks(segment.records):
            await job.spend(MICROSECONDS_TO_PACK)
            records.sort(key=attrgetter("revision"))
            number += 1
            tombstones: Tombstones = {}
            for record in records:
                if later := replaced_by.pop((segment.epoch, record.revision), None):
                    tombstones[record.revision] = later[0], later[1].revision
                else:
                    keys = (number >> INDEX_PARTITION_BITS, *provenance.keys_of(record))
                    seal.latest.append(
                        (*keys, number, record.revision, record.count, record.end_time)
                    )
            rows = Records(segment.epoch, records)
            seal.blocks.append(pack_block(number, segment.epoch, rows, tombstones))
    await _add_tombstones_to_earlier_blocks(seal, [*replaced_by.values()], sealed, reader, job)
    return seal


async def _add_tombstones_to_earlier_blocks(
    seal: SealedSpan,
    updates: list[tuple[int, Record]],
    sealed: SealedStats,
    reader: JournalReader,
    job: Job,
) -> None:
    found = await provenance.find_sealed(
        reader, sealed.index_partitions, [record for _, record in updates]
    )
    new_tombstones: defaultdict[int, Tombstones] = defaultdict(dict)
    for (epoch, record), earlier in zip(updates, found, strict=True):
        if earlier and (earlier.epoch, earlier.revision) == record.replaces:
            new_tombstones[earlier.block][earlier.revision] = epoch, record.revision
    ids = [*new_tombstones]
    for start in range(0, len(ids), _BLOCKS_PER_FETCH):
        fetched = await reader.fetch(ids[start : start + _BLOCKS_PER_FETCH], with_tombstones=True)
        while fetched:
            block, tombstones = fetched.pop()
            await job.spend(block.columns_size / 100)
            tombstones |= new_tombstones[block.id]
            seal.replaced[block.id] = (
                block_format.encode_tombstones(tombstones),
                block_format.summarize_tombstones(block, tombstones),
            )
