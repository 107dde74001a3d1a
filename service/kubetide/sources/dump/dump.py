"""Puts a dump in a journal of its own, which lasts for as long as it is served."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from kubetide.api.kubetide.v1 import Origin, SourceState
from kubetide.codec.convert import Converter
from kubetide.cursors.coverage import WHOLE_CLUSTER
from kubetide.journal.errors import WriteFailed
from kubetide.journal.journal import Journal
from kubetide.journal.opening import open_journal
from kubetide.journal.retention import MIB, Retention
from kubetide.model import times
from kubetide.model.errors import StartupError
from kubetide.model.health import IngestHealth
from kubetide.model.record import Record
from kubetide.sources.dump.loading import Loader, name_of
from kubetide.sources.dump.report import Report, cannot_read

_BATCH_RECORDS = 1000
_BATCH_BYTES = MIB
_JOURNAL_NAME = "dump.db"
_PREFIX = "kubetide-dump-"


class DumpHealth(IngestHealth):
    is_finite = True


@asynccontextmanager
async def open_dump(
    path: str | Sequence[str],
    converter: Converter,
    retention: Retention,
    data_dir: Path | None,
    *,
    strict: bool = False,
    reads_status: bool = False,
    loader_of: Callable[[Converter, Report, Path, bool], Loader] = Loader,
) -> AsyncIterator[tuple[Journal, IngestHealth]]:
    """Loads files, folders, tars and zips, or standard input for `-`. Raises StartupError.

    The journal lies under `data_dir`, or in the system's temporary folder, and is removed after.
    With `strict`, any part that cannot be read is an error. With `reads_status`, the journal also
    gets the Events that a recorder would write for the dump's pods and Deployments.
    """
    paths = [path] if isinstance(path, str) else path
    report = Report(name_of(paths), strict)
    async with AsyncExitStack() as stack:
        file = stack.enter_context(_temporary_folder(data_dir)) / _JOURNAL_NAME
        # Nothing in a dump expires, though the status still reports the configured age.
        for_ever = replace(retention, max_age=times.now())
        journal = await stack.enter_async_context(open_journal(file, for_ever))
        journal.retention = retention
        try:
            with loader_of(converter, report, file.parent, reads_status) as loader:
                await loader.read(paths)
                # The same bytes give the same revisions, so cursors outlive this journal.
                journal.identity = loader.digest
                newest = await _store(loader, journal, report)
        finally:
            report.clear()
        upstream = DumpHealth(Origin.FILE, [WHOLE_CLUSTER])
        loader.describe(upstream)
        upstream.ends_at = upstream.export_until or min(newest + times.SECOND, times.LAST)
        upstream.omissions = sorted(report.omissions)
        upstream.heard(WHOLE_CLUSTER, SourceState.WATCHING)
        yield journal, upstream


async def _store(loader: Loader, journal: Journal, report: Report) -> int:
    """Returns the time of the newest event, or 0 if there is none."""
    # Even an empty dump needs a position, or it would never be ready.
    head, newest = len(loader) or 1, 0
    try:
        # If the first batch set the head, an earlier run's cursor would look like a rewind.
        await journal.record_head(head, times.now())
        for batch in _batches(loader):
            position = batch[-1].revision if batch else head
            await journal.append(WHOLE_CLUSTER, batch, position)
            newest = max([newest, *(record.end_time for record in batch)])
            if journal.coverage.pruned:
                size = journal.retention.max_size // MIB
                raise cannot_read(report.name, f"it does not fit in {size} MiB. Raise --max-size")
            report.progress("indexing", position, head)
    except WriteFailed as error:
        raise cannot_read(report.name, str(error)) from None
    return newest


def _batches(records: Iterable[Record]) -> Iterator[list[Record]]:
    batch: list[Record] = []
    size = 0
    for record in records:
        if len(batch) == _BATCH_RECORDS or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(record)
        size += len(record.frame)
    yield batch


@contextmanager
def _temporary_folder(parent: Path | None) -> Iterator[Path]:
    """Makes a folder that is removed at exit or, after a crash, when the next one is made."""
    with ExitStack() as stack:
        try:
            if parent:
                parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            _remove_abandoned(parent or Path(tempfile.gettempdir()))
            made = tempfile.TemporaryDirectory(
                prefix=_PREFIX, dir=parent, ignore_cleanup_errors=True
            )
            folder = Path(stack.enter_context(made))
            stack.enter_context(_locked(folder))
        except OSError as error:
            where, fix = (parent, "--data-dir") if parent else ("the temporary folder", "TMPDIR")
            raise StartupError(
                f"cannot write in {where}: {error.strerror}. Give a writable {fix}."
            ) from None
        yield folder


def _remove_abandoned(parent: Path) -> None:
    # A folder is locked before its journal is made, so a journal with no lock is abandoned.
    for journal in list(parent.glob(f"{_PREFIX}*/{_JOURNAL_NAME}")):
        with suppress(OSError), _locked(journal.parent):
            shutil.rmtree(journal.parent)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
