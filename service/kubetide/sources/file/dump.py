"""Puts a dump in a journal of its own, which lasts for as long as it is served."""

import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path

from kubetide.api.kubetide.v1 import Origin, SourceState
from kubetide.core import times
from kubetide.core.convert import Converter
from kubetide.core.coverage import WHOLE_CLUSTER
from kubetide.core.errors import StartupError
from kubetide.core.record import Record
from kubetide.core.upstream import Upstream
from kubetide.journal.errors import WriteFailed
from kubetide.journal.journal import Journal, open_journal
from kubetide.journal.retention import MIB, Retention
from kubetide.sources.file.loading import load
from kubetide.sources.file.report import Report, printable

_BATCH_RECORDS = 1000
_BATCH_BYTES = MIB


@asynccontextmanager
async def open_dump(
    path: str, converter: Converter, retention: Retention, data_dir: Path | None
) -> AsyncIterator[tuple[Journal, Upstream]]:
    """Loads all of `path`, or of standard input for `-`. Raises StartupError.

    The journal lies under `data_dir`, or in the system's temporary folder, and is removed after.
    """
    report = Report("standard input" if path == "-" else path)
    async with AsyncExitStack() as stack:
        try:
            records, digest = await load(path, converter, report)
            folder = Path(stack.enter_context(_temporary_folder(data_dir)))
            # Nothing in a dump expires.
            for_ever = replace(retention, max_age=times.now())
            journal = await stack.enter_async_context(open_journal(folder / "dump.db", for_ever))
            # The same bytes give the same revisions, so cursors outlive this journal.
            journal.identity = digest
            await _store(records, journal, report)
        finally:
            report.clear()
        del records
        upstream = Upstream(Origin.FILE, [WHOLE_CLUSTER])
        upstream.heard(WHOLE_CLUSTER, SourceState.WATCHING)
        yield journal, upstream


def _temporary_folder(parent: Path | None) -> tempfile.TemporaryDirectory[str]:
    try:
        if parent:
            parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(prefix="kubetide-dump-", dir=parent)
    except OSError as error:
        where, setting = (parent, "--data-dir") if parent else ("the temporary folder", "TMPDIR")
        raise StartupError(
            f"cannot write in {where}: {error.strerror}. Give a writable {setting}."
        ) from None


async def _store(records: list[Record], journal: Journal, report: Report) -> None:
    batch: list[Record] = []
    size = 0
    for record in records:
        batch.append(record)
        size += len(record.frame)
        if len(batch) == _BATCH_RECORDS or size >= _BATCH_BYTES:
            await _append(batch, record.revision, journal, report)
            report.progress("indexing", record.revision, len(records))
            batch, size = [], 0
    # Even an empty dump needs a position, or it would never be ready.
    await _append(batch, len(records) or 1, journal, report)
    report.progress("indexing", 1, 1)


async def _append(batch: list[Record], position: int, journal: Journal, report: Report) -> None:
    try:
        await journal.append(WHOLE_CLUSTER, batch, position)
    except WriteFailed as error:
        raise StartupError(printable(f"cannot load {report.name}: {error}")) from None
    if journal.coverage.current.source(WHOLE_CLUSTER).floor:
        raise StartupError(
            printable(
                f"cannot load {report.name}: its events need more than the journal's "
                f"{journal.retention.max_size // MIB} MiB. Raise --max-size."
            )
        )
