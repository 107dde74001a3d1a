"""The journal as the event loop sees it. All disk work happens on its threads."""

import asyncio
import fcntl
import sqlite3
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import structlog

from kubetide.core import times
from kubetide.core.coverage import WHOLE_CLUSTER, Coverage
from kubetide.core.errors import StartupError, Unavailable
from kubetide.core.record import Record
from kubetide.journal import schema
from kubetide.journal.compression import Compression
from kubetide.journal.errors import STORAGE_ERRORS, Damaged, WriteFailed, is_damage
from kubetide.journal.reader import Reader, ReaderPool
from kubetide.journal.replay import Replay, Replayed
from kubetide.journal.retention import Retention
from kubetide.journal.writer import Commit, Writer

log = structlog.get_logger()

_MIN_SQLITE = (3, 35)
_TIDY_SECONDS = 1.0
_QUERY_THREADS = 2
_MAX_WAITING_QUERIES = 256
# Each subscriber has at most one read waiting, and the feed limits subscribers.
_MAX_WAITING_REPLAYS = 1 << 20

_Result = TypeVar("_Result")


class Extent(NamedTuple):
    oldest: int
    """When the oldest version held was received, or 0 if there is none."""
    newest: int
    versions: int
    size: int


class Journal:
    def __init__(self, path: Path, retention: Retention, closers: ExitStack) -> None:
        """Blocks. Use `open_journal`."""
        self.path = path
        self.retention = retention
        self.identity, dictionary, self.coverage = schema.read_header(path)
        self.error = ""
        """Why the last write failed, until one succeeds."""
        self.listeners: list[Callable[[Commit], None]] = []
        """Called on the event loop after each commit, in order."""
        self._damage: Damaged | None = None
        self._compression = Compression(dictionary)
        self._writer = Writer(path, self.coverage, retention)
        closers.callback(self._writer.close)
        self._writing = closers.enter_context(ThreadPoolExecutor(1, "journal-writer"))
        # Replays have a thread to themselves, so that a slow query holds up no stream.
        self._replays = ReaderPool(path, dictionary, 1, _MAX_WAITING_REPLAYS)
        closers.callback(self._replays.close)
        self._queries = ReaderPool(path, dictionary, _QUERY_THREADS, _MAX_WAITING_QUERIES)
        closers.callback(self._queries.close)

    async def append(
        self, source: str, records: Sequence[Record], position: int, complete_at: int = 0
    ) -> None:
        """Stores what a watch gave, in order, and moves the source to `position`.

        `complete_at`, if known, is a time before which nothing later than that was written.
        """
        now, last_event = times.now(), records[-1].revision if records else 0
        await self._write(
            lambda old: old.advanced(source, position, last_event, complete_at, now),
            source,
            records,
            True,
        )
        self._recovered()

    async def add_listed(self, source: str, records: Sequence[Record], revision: int) -> None:
        """Stores part of a list, in any order. Readers see it once `finish_list` is called."""
        now = times.now()
        await self._write(lambda old: old.listing(source, revision, now), source, records)

    async def finish_list(
        self, source: str, revision: int, last_event: int, asked_at: int = 0
    ) -> None:
        """Moves the source to the list's revision, and records the hole that this jumps."""
        now = times.now()
        await self._write(
            lambda old: old.listed(source, revision, last_event, asked_at or now, now), source
        )
        self._recovered()

    async def note_head(self, head: int, asked_at: int) -> None:
        now = times.now()
        await self._write(lambda old: old.sighted(head, asked_at, now), in_order=True)

    async def begin_era(self, head: int, asked_at: int) -> None:
        """Keeps all history, and puts every source back to before its first list."""
        now = times.now()
        await self._write(lambda old: old.rewound(head, asked_at, now))

    async def replay(self, replay: Replay) -> Replayed:
        return await self._read(self._replays, replay)

    async def query(self, query: Callable[[Reader], _Result]) -> _Result:
        return await self._read(self._queries, query)

    async def extent(self) -> Extent:
        return await self._read(self._replays, self._measure)

    async def keep_tidy(self) -> None:
        """Prunes by age, for as long as the server runs. Writes prune by size themselves."""
        while True:
            with suppress(WriteFailed):
                await self._tidy()
            await asyncio.sleep(_TIDY_SECONDS)

    async def _write(
        self,
        change: Callable[[Coverage], Coverage],
        source: str = WHOLE_CLUSTER,
        records: Sequence[Record] = (),
        in_order: bool = False,
    ) -> None:
        # zstandard gives up the GIL for each call, which on the writer's thread would be slow.
        bodies = [self._compression.compress(record.frame) for record in records]
        write = partial(self._writer.write, change, source, records, bodies, in_order)
        if await self._commit(write):
            await self._tidy()

    async def _tidy(self) -> None:
        while await self._commit(self._writer.tidy):
            pass

    async def _commit(self, work: Callable[[], tuple[Commit, bool]]) -> bool:
        if self._damage:
            raise WriteFailed(self.error)
        loop = asyncio.get_running_loop()

        def work_and_announce() -> bool:
            commit, untidy = work()
            # From here, so that listeners are told even if the caller was cancelled meanwhile.
            if commit.after is not commit.before:
                loop.call_soon_threadsafe(self._announce, commit)
            return untidy

        try:
            return await loop.run_in_executor(self._writing, work_and_announce)
        except STORAGE_ERRORS as error:
            self._note_damage(error)
            self._fail(f"cannot write the journal {self.path}: {error}. Is its disk full?")
            raise WriteFailed(self.error) from error

    def _announce(self, commit: Commit) -> None:
        self.coverage = commit.after
        for listener in self.listeners:
            listener(commit)

    async def _read(self, pool: ReaderPool, query: Callable[[Reader], _Result]) -> _Result:
        try:
            return await pool.read(query)
        except STORAGE_ERRORS as error:
            if self._note_damage(error):
                raise Damaged(self.path, error) from error
            raise Unavailable(f"cannot read the journal: {error}") from error

    def _note_damage(self, error: Exception) -> bool:
        """Stops all writing for good, since that could destroy what can still be rescued."""
        if is_damage(error) and not self._damage:
            damage = Damaged(self.path, error)
            self._fail(str(damage))
            self._damage = damage
        return is_damage(error)

    def _fail(self, error: str) -> None:
        if not self._damage and error != self.error:
            log.error("ingest has stopped", error=error)
            self.error = error

    def _recovered(self) -> None:
        if self.error and not self._damage:
            log.info("the journal can be written again")
            self.error = ""

    def _measure(self, reader: Reader) -> Extent:
        query = "SELECT seq, received FROM versions ORDER BY seq {} LIMIT 1"
        first, oldest = reader.db.execute(query.format("ASC")).fetchone() or (1, 0)
        last, newest = reader.db.execute(query.format("DESC")).fetchone() or (0, 0)
        files = (self.path.with_name(self.path.name + end) for end in ("", "-wal", "-shm"))
        return Extent(oldest, newest, last - first + 1, sum(file.stat().st_size for file in files))


def _open(path: Path, retention: Retention, closers: ExitStack) -> Journal:
    if sqlite3.sqlite_version_info < _MIN_SQLITE:
        raise StartupError(
            f"this Python has SQLite {sqlite3.sqlite_version}. Use one with 3.35 or later."
        )
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = closers.enter_context(path.with_suffix(".lock").open("a"))
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return Journal(path, retention, closers)
    except BlockingIOError:
        raise StartupError(
            f"another kubetide is using {path}. Stop it, or give this one its own --data-dir."
        ) from None
    except Damaged as damage:
        raise StartupError(str(damage)) from None
    except STORAGE_ERRORS as error:
        if is_damage(error):
            raise StartupError(str(Damaged(path, error))) from None
        raise StartupError(
            f"cannot write in {path.parent}: {getattr(error, 'strerror', error)}. "
            "Give a writable --data-dir that has free space."
        ) from None


@asynccontextmanager
async def open_journal(path: Path, retention: Retention) -> AsyncIterator[Journal]:
    closers = ExitStack()
    try:
        yield await asyncio.to_thread(_open, path, retention, closers)
    finally:
        await asyncio.to_thread(closers.close)
