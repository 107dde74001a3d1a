"""Converts a journal of format 1 in place, since a second copy might not fit its volume.

Format 1 has a row in `versions` for each version. One transaction adds the new tables and marks
the file as format 2. Each later one seals a span of rows and deletes them, so a crash loses
nothing, and the next start resumes. The conversion is done when `versions` is gone.
"""

import sqlite3
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec
import structlog
import zstandard
from google.protobuf.message import DecodeError

from kubetide.codec import wire
from kubetide.codec.decode import decode_record
from kubetide.cursors.coverage import (
    Coverage,
    Epoch,
    ObservedHeads,
    Pruned,
    PrunedKey,
    Skipped,
    Stream,
)
from kubetide.journal import provenance
from kubetide.journal.blocks import sealing
from kubetide.journal.blocks.compactor import Compactor
from kubetide.journal.errors import WriteFailed
from kubetide.journal.recent import LastVersions
from kubetide.journal.retention import SPAN_VERSIONS
from kubetide.journal.sqlite import schema, tables
from kubetide.journal.store import Store
from kubetide.model.errors import StartupError, StatusError
from kubetide.model.record import Record, Tenant, UnreadableEvent
from kubetide.model.segment import Records
from kubetide.model.workloads import infer_workload
from kubetide.runtime.scheduler import Job

log = structlog.get_logger()

_UNNEEDED_INDEXES = ("name_key", "time", "namespace", "regarding_name", "regarding_uid")
_SECONDS_BETWEEN_REPORTS = 2
_OLDEST = """
SELECT seq, era, revision, received, size, object_size, rise, CAST(body AS BLOB)
FROM versions INDEXED BY by_revision ORDER BY era, revision
"""


def _coverage_of(eras: list[Any], holes: list[Any]) -> Coverage:
    epochs, pruned = [], {}
    for era in eras:
        streams = {}
        for name, stored in era["sources"].items():
            streams[name] = msgspec.convert(stored, Stream)
            if stored["pruned_at"]:
                pruned[PrunedKey(era["number"], Tenant("", name))] = Pruned(
                    stored["floor"], stored["pruned_at"]
                )
        epochs.append(Epoch(era["number"], ObservedHeads(**era["seen"]), "", streams))
    keys = ("era", "source", "cause", "after", "upto", "since", "until")
    skipped = tuple(Skipped(*(hole[key] for key in keys)) for hole in holes)
    return Coverage(tuple(epochs), skipped).with_pruned(pruned)


def begin(path: Path) -> None:
    """Adds the tables of format 2, and converts the coverage. This blocks."""
    with closing(schema.connect(path, read_only=False)) as db:
        db.executescript("PRAGMA secure_delete = OFF; PRAGMA synchronous = NORMAL")
        eras, holes = map(msgspec.json.decode, schema.read_meta(db, ("eras", "holes")))
        # Dropping these frees the pages that the first blocks need.
        drops = "".join(f"DROP INDEX by_{name};" for name in _UNNEEDED_INDEXES)
        db.executescript(f"BEGIN; {drops} {schema.TABLES}")
        with db:
            tables.save(db, _coverage_of(eras, holes), Coverage())
            db.execute(f"PRAGMA user_version = {schema.FORMAT_VERSION}")


async def finish(store: Store, compactor: Compactor) -> None:
    try:
        await _Conversion(store, compactor).run()
    except (WriteFailed, StatusError) as error:
        raise StartupError(
            f"cannot convert the journal: {error} Nothing is lost, and the next start resumes it."
        ) from None


class _Conversion:
    def __init__(self, store: Store, compactor: Compactor) -> None:
        self._store = store
        self._compactor = compactor
        self._db = store.files.db

    async def run(self) -> None:
        store = self._store
        (left,) = await store.reader.row("SELECT count(*) FROM versions", {})
        total, report_at = left + store.sealed.versions, 0.0
        (dictionary,) = await store.on_writer(lambda: schema.read_meta(self._db, ["dictionary"]))
        decompressor = zstandard.ZstdDecompressor(zstandard.ZstdCompressionDict(dictionary))
        while rows := await store.on_writer(self._oldest_span):
            if time.monotonic() >= report_at:
                report_at = time.monotonic() + _SECONDS_BETWEEN_REPORTS
                percent = 100 * (total - left) // total
                log.info("converting the journal to format 2", percent=percent, versions=total)
            await self._convert(rows, decompressor)
            await store.on_writer(store.files.checkpoint)
            left -= len(rows)

        def drop(db: sqlite3.Connection) -> None:
            db.execute("DROP TABLE versions")
            db.execute("DELETE FROM meta WHERE name IN ('dictionary', 'eras', 'holes')")

        await store.exclusively(self._compactor.change_blocks(drop))
        log.info("converted the journal to format 2", versions=store.sealed.versions)

    def _oldest_span(self) -> list[Any]:
        rows: list[Any] = []
        size = 0
        with closing(self._db.execute(_OLDEST)) as cursor:
            for row in cursor:
                is_full = len(rows) == SPAN_VERSIONS or size > self._store.files.limits.span_bytes
                if rows and (is_full or row[1] != rows[0][1]):
                    break
                rows.append(row)
                size += row[4]
        return rows

    async def _convert(self, rows: list[Any], decompressor: zstandard.ZstdDecompressor) -> None:
        store, job, records = self._store, Job(self._store.scheduler), []
        coverage, epoch = store.coverage, rows[0][1]
        for _, _, revision, received, size, object_size, count_delta, body in rows:
            await job.spend(20)
            try:
                record = _record_of(decompressor.decompress(body, size), object_size, revision)
            except (zstandard.ZstdError, DecodeError, UnreadableEvent):
                lost = Skipped(epoch, "", "damage", revision - 1, revision, 0, received)
                coverage = coverage.with_skipped(lost)
                continue
            # Format 1 hid the rows of an unfinished list. They are dropped, and listed again.
            current = coverage.current
            if epoch < current.number or revision <= current.stream(record.namespace).position:
                record.received, record.count_delta = received, count_delta
                records.append(record)
        partitions = store.sealed.index_partitions
        stored = provenance.StoredVersions(LastVersions(), store.reader, partitions)
        await provenance.assign_migrated(records, epoch, stored)
        seal = await sealing.prepare([Records(epoch, records)], store.sealed, store.reader, job)

        def statements(db: sqlite3.Connection) -> None:
            db.execute("DELETE FROM versions WHERE (era, revision) <= (?, ?)", rows[-1][1:3])
            tables.add_seal(db, seal)

        store.announce(coverage)
        await store.exclusively(self._compactor.change_blocks(statements))


def _record_of(frame: bytes, object_size: int, revision: int) -> Record:
    record = decode_record(wire.unframed(wire.without_object(frame, object_size)), revision)
    record.object_size = object_size
    record.workload = infer_workload(record)
    record.frame = wire.with_workload(frame, object_size, record)
    return record
