"""The journal's tables, and opening a file only if it has a format that this release knows.

`block_format` has the format of the blobs.
docs/internals/architecture.md gives the reasons for the layout.
"""

import hashlib
import sqlite3
import uuid
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from functools import cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from kubetide.journal.errors import JournalDamaged
from kubetide.model.errors import StartupError

FORMAT_VERSION = 2
APPLICATION_ID = int.from_bytes(b"KTid")
# In earlier releases, group_concat cuts a blob short at its first zero byte.
MIN_SQLITE = (3, 37)

# Keys arrive in random order, so a plain index would dirty a page for each version. The indexes are
# therefore partitioned by runs of 128 blocks, which keeps a seal's writes together. A search probes
# every partition.
INDEX_PARTITION_BITS = 7

# Stored names cannot change, so some differ from the code's: `shelf` is an index partition, `marks`
# are tombstones, `tallies` are rollups, and `began` and `ended` are `start_time` and `end_time`.
TABLES = """
CREATE TABLE IF NOT EXISTS meta (name TEXT PRIMARY KEY, value BLOB NOT NULL);

-- The coverage. Their columns are the fields of the classes in cursors/coverage.py.
CREATE TABLE epochs (
    number INTEGER PRIMARY KEY, cluster_id TEXT, first_at, first_head, last_at, last_head
);
CREATE TABLE streams (
    epoch, source TEXT, position, heard_at, complete_at, last_event, listing_to, first_listed_at,
    PRIMARY KEY (epoch, source)
) WITHOUT ROWID;
CREATE TABLE skipped (
    epoch, namespace TEXT, cause TEXT, after, through, since, until, cluster TEXT
);
CREATE TABLE pruned (
    epoch, cluster TEXT, namespace TEXT, partition_number, through, received, for_size,
    PRIMARY KEY (epoch, cluster, namespace, partition_number)
) WITHOUT ROWID;

-- The source's own state, stored together with its positions: a snapshot, and then deltas.
CREATE TABLE notes (id INTEGER PRIMARY KEY, note);

-- The newest versions, a row for each commit, until they are sealed into blocks.
CREATE TABLE recent (id INTEGER PRIMARY KEY, epoch, source TEXT, after, through, received, records);

-- The columns of `block_format.Bounds`, and then of `block_format.TombstoneSummary`.
CREATE TABLE blocks (
    id INTEGER PRIMARY KEY, epoch, first_revision, last_revision, oldest, newest,
    first_began, first_occurred, first_ended, last_ended, columns_size, frames_size,
    standing_began, replaced_epoch, replaced_revision
);
CREATE INDEX blocks_by_start ON blocks (epoch, first_revision, last_revision);
CREATE INDEX blocks_by_age ON blocks (oldest);
CREATE INDEX blocks_by_time ON blocks (
    last_ended, epoch, last_revision,
    first_ended, first_began, standing_began, replaced_epoch, replaced_revision
);
CREATE TABLE bodies (block INTEGER PRIMARY KEY, columns, frames);
CREATE TABLE replaced (block INTEGER PRIMARY KEY, marks);
CREATE TABLE tallies (block INTEGER PRIMARY KEY, by_reason, by_namespace);

-- Which blocks hold an object, a workload, a host and so on.
CREATE TABLE terms (
    shelf INTEGER, key INTEGER, block INTEGER, PRIMARY KEY (shelf, key, block)
) WITHOUT ROWID;
-- Each event's last version in an index partition, from which its next one is counted.
CREATE TABLE latest (
    shelf INTEGER, name INTEGER, uid INTEGER, block INTEGER, revision, count, ended,
    PRIMARY KEY (shelf, name, uid)
) WITHOUT ROWID;

-- How much of each block a namespace takes up, and its total over all blocks.
CREATE TABLE holdings (
    tenant INTEGER, block INTEGER, versions, size, first_revision, last_revision, oldest, newest,
    PRIMARY KEY (tenant, block)
) WITHOUT ROWID;
CREATE INDEX holdings_by_block ON holdings (block);
CREATE TABLE tenants (key INTEGER PRIMARY KEY, cluster TEXT, namespace TEXT, versions, size);
CREATE TRIGGER holding_added AFTER INSERT ON holdings BEGIN
    UPDATE tenants SET versions = versions + new.versions, size = size + new.size
    WHERE key = new.tenant;
END;
CREATE TRIGGER holding_removed AFTER DELETE ON holdings BEGIN
    UPDATE tenants SET versions = versions - old.versions, size = size - old.size
    WHERE key = old.tenant;
    DELETE FROM tenants WHERE key = old.tenant AND versions = 0;
END;
"""


class Header(NamedTuple):
    version: int
    dataset: str
    """Random, and fixed when the journal is created."""
    cluster: str
    """The `--cluster-name` under which it was last written."""
    address: str
    """Where that cluster was last found. Empty in a journal of 0.1.0."""
    cluster_id: str


# Copying one is quicker than setting one up.
_new_hash = hashlib.blake2b(digest_size=6).copy


def short_key(*texts: str) -> int:
    """A 32-bit hash, for keys whose collision costs only a needless read."""
    return zlib.crc32("\0".join(texts).encode()) - (1 << 31)


def short_keys(first: str, seconds: Iterable[str]) -> list[int]:
    """The `short_key` of `first` with each of `seconds`, in half the time."""
    begun = zlib.crc32(f"{first}\0".encode())
    return [zlib.crc32(second.encode(), begun) - (1 << 31) for second in seconds]


def long_key(*texts: str) -> int:
    """A 48-bit hash, which SQLite stores in 6 bytes."""
    hashed = _new_hash()
    hashed.update("\0".join(texts).encode())
    return int.from_bytes(hashed.digest(), signed=True)


def connect(path: Path, *, read_only: bool) -> sqlite3.Connection:
    uri = f"{path.absolute().as_uri()}?mode={'ro' if read_only else 'rwc'}"
    return sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)


@cache
def _insert_statement(table: str, columns: int, rows: int, on_conflict: str) -> str:
    row = f"({','.join('?' * columns)})"
    return f"INSERT OR {on_conflict} INTO {table} VALUES {','.join([row] * rows)}"


def insert(
    db: sqlite3.Connection,
    table: str,
    rows: Sequence[Sequence[object]],
    on_conflict: str = "REPLACE",
) -> None:
    """Inserts many rows with each statement, since every statement may wait to regain the GIL."""
    start = 0
    while remaining := len(rows) - start:
        count = next(size for size in (512, 64, 8, 1) if size <= remaining)
        values = [*chain.from_iterable(rows[start : start + count])]
        db.execute(_insert_statement(table, len(rows[0]), count, on_conflict), values)
        start += count


def write_meta(db: sqlite3.Connection, values: Mapping[str, str]) -> None:
    insert(db, "meta", [(name, value.encode()) for name, value in values.items()])


def read_meta(db: sqlite3.Connection, names: Iterable[str]) -> list[bytes]:
    found = (db.execute("SELECT value FROM meta WHERE name = ?", (n,)).fetchone() for n in names)
    return [bytes(row[0]) if row else b"" for row in found]


def create(path: Path) -> None:
    """Builds the file under another name, so that a crash leaves no half-made journal."""
    draft = path.with_suffix(".new")
    draft.unlink(missing_ok=True)
    with closing(connect(draft, read_only=False)) as db:
        db.executescript(
            f"PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = OFF; BEGIN; {TABLES}"
            f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT_VERSION};"
        )
        write_meta(db, {"identity": uuid.uuid4().hex[:16]})
        db.commit()
        db.execute("PRAGMA journal_mode = WAL")
    # A log left by a journal that was moved away would be replayed into the new one.
    for suffix in ("-wal", "-shm"):
        leftover = path.with_name(path.name + suffix)
        if leftover.exists():
            leftover.replace(path.with_name(f"{path.name}.orphan{suffix}"))
    draft.rename(path)


def read_header(path: Path) -> Header:
    """Never writes to the file. Raises JournalDamaged, or StartupError for a newer format."""
    with closing(connect(path, read_only=True)) as db:
        if db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
            raise JournalDamaged(path, "it lacks kubetide's header")
        version = db.execute("PRAGMA user_version").fetchone()[0]
        if version > FORMAT_VERSION:
            raise StartupError(
                f"the journal {path} has format {version}, and this kubetide reads up to "
                f"{FORMAT_VERSION}. Run a newer kubetide, or give another --data-dir."
            )
        texts = read_meta(db, ("identity", "cluster", "address"))
        dataset, cluster, address = (text.decode(errors="replace") for text in texts)
        newest = "SELECT cluster_id FROM epochs ORDER BY number DESC"
        (cluster_id,) = (version > 1 and db.execute(newest).fetchone()) or ("",)
        return Header(version, dataset, cluster, address, cluster_id)
