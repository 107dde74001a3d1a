"""Keeps the journal's files within an age and a size."""

import sqlite3
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from kubetide.journal.reader import QUERY_SECONDS

MIB = 1024 * 1024

# One step of pruning is about the work of one commit, so ingest never waits long behind it.
_ROWS_PER_STEP = 1000
_BYTES_PER_STEP = MIB
_PAGES_PER_STEP = 256

_STEP_END = f"""
SELECT max(seq) FROM (
    SELECT seq, sum(size) OVER running - size AS earlier, max(received) OVER running AS newest
    FROM (SELECT seq, size, received FROM versions ORDER BY seq LIMIT {_ROWS_PER_STEP})
    WINDOW running AS (ORDER BY seq ROWS UNBOUNDED PRECEDING)
) WHERE earlier < {_BYTES_PER_STEP} AND newest < ?
"""
_GONE = """
SELECT json_group_array(json_array(era, namespace, revision, received)) FROM (
    SELECT era, namespace, max(revision) AS revision, max(received) AS received
    FROM versions NOT INDEXED WHERE seq <= ? GROUP BY era, namespace
)
"""


@dataclass(frozen=True)
class Retention:
    max_age: int
    """In microseconds from receipt."""
    max_size: int
    """In bytes, for the database and its write-ahead log together."""

    @property
    def max_log_size(self) -> int:
        return min(self.max_size // 16, 64 * MIB)

    @property
    def max_database_size(self) -> int:
        # Limits are enforced between commits, so there is room for one in both files.
        one_commit = min(max(self.max_size // 4, 8 * MIB), 24 * MIB)
        return self.max_size - self.max_log_size - one_commit


class Tidier:
    def __init__(self, db: sqlite3.Connection, path: Path, retention: Retention) -> None:
        self._db = db
        self._log = path.with_name(f"{path.name}-wal")
        self._retention = retention
        self._max_pages = retention.max_database_size // self._pragma("page_size")
        # A checkpoint holds up ingest, so it is kept short. SQLite cuts the log's file back to
        # this size when it starts over, so a larger file always means a checkpoint is due.
        self._checkpoint_size = min(retention.max_log_size // 2, 16 * MIB)
        db.executescript(
            f"PRAGMA wal_autocheckpoint = 0; PRAGMA journal_size_limit = {self._checkpoint_size};"
            f"PRAGMA busy_timeout = {(QUERY_SECONDS + 1) * 1000}"
        )

    def needs_checkpoint(self) -> bool:
        return self._log_size() > self._checkpoint_size

    def checkpoint(self) -> None:
        size = self._log_size()
        if size > self._retention.max_log_size:
            # Overlapping queries have kept the log from starting over. This waits them out.
            self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        elif size > self._checkpoint_size:
            self._db.execute("PRAGMA wal_checkpoint(PASSIVE)")

    def prune(self, now: int) -> dict[tuple[int, str], tuple[int, int]]:
        """Deletes some of the oldest versions if need be, and gives `Coverage.pruned` its input."""
        cutoff = float("inf") if self.holds_too_much() else now - self._retention.max_age
        oldest = self._db.execute("SELECT received FROM versions ORDER BY seq LIMIT 1").fetchone()
        if not oldest or oldest[0] >= cutoff:
            return {}
        end = self._db.execute(_STEP_END, (cutoff,)).fetchone()
        gone = msgspec.json.decode(self._db.execute(_GONE, end).fetchone()[0])
        self._db.execute("DELETE FROM versions WHERE seq <= ?", end)
        return {(era, name): (revision, received) for era, name, revision, received in gone}

    def shrink(self) -> bool:
        """Gives free pages back to the disk after `--max-size` was lowered."""
        # Pruning leaves a step's worth free, which the next commits reuse.
        excess = self._pragma("page_count") - self._max_pages - 2 * _PAGES_PER_STEP
        if excess <= 0 or not self._pragma("freelist_count"):
            return False
        self._db.executescript(f"PRAGMA incremental_vacuum({min(excess, _PAGES_PER_STEP)})")
        if excess <= _PAGES_PER_STEP:
            self._db.execute("PRAGMA wal_checkpoint(PASSIVE)")
        return True

    def holds_too_much(self) -> bool:
        return self._pragma("page_count") - self._pragma("freelist_count") > self._max_pages

    def _log_size(self) -> int:
        with suppress(FileNotFoundError):
            return self._log.stat().st_size
        return 0

    def _pragma(self, name: str) -> int:
        return int(self._db.execute(f"PRAGMA {name}").fetchone()[0])
