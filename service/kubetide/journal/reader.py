"""Read-only connections, each on a thread of its own."""

import asyncio
import sqlite3
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import msgspec

from kubetide.core import wire
from kubetide.core.cursor import source_key
from kubetide.core.errors import DeadlineExceeded, ResourceExhausted
from kubetide.core.filters import wildcard_test
from kubetide.journal import schema
from kubetide.journal.compression import Compression
from kubetide.journal.errors import sqlite_code

QUERY_SECONDS = 10
# About 20 ms of SQLite's work. Each check needs the GIL, so they are kept rare.
_STEPS_PER_DEADLINE_CHECK = 500_000

_Result = TypeVar("_Result")


class Reader:
    def __init__(self, path: Path, dictionary: bytes) -> None:
        self.db = schema.connect(path, read_only=True)
        self.db.create_function("source_key", 1, source_key, deterministic=True)
        self.db.create_function(
            "wildcard", 2, lambda pattern, text: bool(wildcard_test(pattern)(text))
        )
        self._compression = Compression(dictionary)

    def frames(self, rows: str, parameters: dict[str, object], omit_object: bool) -> bytes:
        """Joins the frames of a query's `body`, `size` and `object_size`, in its order.

        Joining in SQL makes one step of it; see the note on the GIL in `writer`.
        """
        sizes = "json_group_array(json_array(size, object_size))" if omit_object else "NULL"
        bodies, total, parts = self.db.execute(
            f"SELECT CAST(group_concat(body, '') AS BLOB), sum(size), {sizes} FROM ({rows})",
            parameters,
        ).fetchone()
        if not total:
            return b""
        joined = self._compression.decompress(bodies, total)
        if not omit_object:
            return joined
        frames, start = [], 0
        for size, object_size in msgspec.json.decode(parts):
            frames.append(wire.without_object(joined[start : start + size], object_size))
            start += size
        return b"".join(frames)


class ReaderPool:
    def __init__(self, path: Path, dictionary: bytes, threads: int, max_waiting: int) -> None:
        self._idle = [Reader(path, dictionary) for _ in range(threads)]
        self._executor = ThreadPoolExecutor(threads, "journal-reader")
        self._max_waiting = max_waiting
        self._abandoned_flags: set[threading.Event] = set()

    async def read(self, query: Callable[[Reader], _Result]) -> _Result:
        """Runs the query in one transaction, so all that it reads is of one moment."""
        if len(self._abandoned_flags) >= self._max_waiting:
            raise ResourceExhausted(f"{self._max_waiting} queries are waiting; try again shortly")
        abandoned = threading.Event()
        self._abandoned_flags.add(abandoned)
        try:
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(self._executor, self._run, query, abandoned)
        finally:
            abandoned.set()
            self._abandoned_flags.remove(abandoned)

    def close(self) -> None:
        for abandoned in list(self._abandoned_flags):
            abandoned.set()
        self._executor.shutdown(cancel_futures=True)
        for reader in self._idle:
            reader.db.close()

    def _run(self, query: Callable[[Reader], _Result], abandoned: threading.Event) -> _Result:
        reader = self._idle.pop()
        deadline = time.monotonic() + QUERY_SECONDS
        reader.db.set_progress_handler(
            lambda: abandoned.is_set() or time.monotonic() > deadline, _STEPS_PER_DEADLINE_CHECK
        )
        try:
            reader.db.execute("BEGIN")
            return query(reader)
        except sqlite3.OperationalError as error:
            if sqlite_code(error) != sqlite3.SQLITE_INTERRUPT:
                raise
            raise DeadlineExceeded(
                f"the query read for over {QUERY_SECONDS} s; name a namespace or a shorter window"
            ) from None
        finally:
            reader.db.set_progress_handler(None, 0)
            reader.db.rollback()
            self._idle.append(reader)
