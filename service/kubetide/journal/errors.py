"""What can go wrong with a journal's files."""

import sqlite3
from pathlib import Path

import zstandard

from kubetide.core.errors import Refusal

STORAGE_ERRORS = (sqlite3.Error, zstandard.ZstdError, OSError)


class WriteFailed(Exception):
    """Nothing was stored, and no position moved. A later try may succeed."""


class Damaged(Refusal):
    code = "DATA_LOSS"

    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(
            f"the journal {path} is damaged ({cause}) and is left as it is. "
            "Restore it from a backup, or move it away to start an empty one."
        )


def sqlite_code(error: Exception) -> int:
    """The primary result code, or 0 for an error that is not SQLite's own."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def is_damage(error: Exception) -> bool:
    corrupt = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
    return isinstance(error, zstandard.ZstdError) or sqlite_code(error) in corrupt
