"""The journal's format, and opening a file only if it has that format."""

import sqlite3
import uuid
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import msgspec

from kubetide.core.coverage import Coverage, Era, Hole
from kubetide.core.errors import StartupError
from kubetide.journal.compression import new_dictionary
from kubetide.journal.errors import Damaged

FORMAT_VERSION = 1
APPLICATION_ID = int.from_bytes(b"KTid")

# Names and uids arrive in random order, so a plain index would dirty a page for each event.
# Leading with the row's block keeps the writes together; a lookup probes every block.
BLOCK_BITS = 13

_SCHEMA = f"""
CREATE TABLE meta (name TEXT PRIMARY KEY, value BLOB NOT NULL);
CREATE TABLE versions (
    seq INTEGER PRIMARY KEY,  -- order of receipt, in which rows are also pruned
    era INTEGER,
    revision INTEGER,
    received INTEGER,
    size INTEGER,             -- of the frame
    object_size INTEGER,
    name_key INTEGER,         -- a hash of the event's namespace and name
    count INTEGER,
    rise INTEGER,
    first_seen INTEGER,
    last_seen INTEGER,
    namespace TEXT,
    type TEXT,
    reason TEXT,
    regarding_kind TEXT,
    regarding_name TEXT,
    regarding_uid TEXT,
    uid TEXT,
    reporter TEXT,
    host TEXT,
    message TEXT,             -- case-folded, for searching
    body BLOB                 -- the compressed frame
);
CREATE INDEX by_revision ON versions (era, revision);
CREATE INDEX by_name_key ON versions (name_key);
CREATE INDEX by_time ON versions (last_seen);
CREATE INDEX by_namespace ON versions (namespace, last_seen);
CREATE INDEX by_regarding_name ON versions (seq >> {BLOCK_BITS}, regarding_name);
CREATE INDEX by_regarding_uid ON versions (seq >> {BLOCK_BITS}, regarding_uid);
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
"""

_decode_eras = msgspec.json.Decoder(tuple[Era, ...]).decode
_decode_holes = msgspec.json.Decoder(tuple[Hole, ...]).decode


class Header(NamedTuple):
    identity: str
    """Random, and fixed when the journal is created."""
    dictionary: bytes
    coverage: Coverage


def connect(path: Path, *, read_only: bool) -> sqlite3.Connection:
    uri = f"{path.absolute().as_uri()}?mode={'ro' if read_only else 'rwc'}"
    return sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)


def _get(db: sqlite3.Connection, name: str) -> bytes:
    row = db.execute("SELECT value FROM meta WHERE name = ?", (name,)).fetchone()
    return bytes(row[0]) if row else b""


def _put(db: sqlite3.Connection, name: str, value: bytes) -> None:
    db.execute("UPDATE meta SET value = ? WHERE name = ?", (value, name))


def load_coverage(db: sqlite3.Connection) -> Coverage:
    return Coverage(_decode_eras(_get(db, "eras")), _decode_holes(_get(db, "holes")))


def save_coverage(db: sqlite3.Connection, new: Coverage, old: Coverage) -> None:
    _put(db, "eras", msgspec.json.encode(new.eras))
    if new.holes is not old.holes:
        _put(db, "holes", msgspec.json.encode(new.holes))


def _create(path: Path) -> None:
    """Builds the file under another name, so that a crash leaves no half-made journal."""
    draft = path.with_suffix(".new")
    draft.unlink(missing_ok=True)
    with closing(connect(draft, read_only=False)) as db:
        db.executescript(f"PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = OFF; {_SCHEMA}")
        meta = {
            "identity": uuid.uuid4().hex[:16].encode(),
            "dictionary": new_dictionary(),
            "eras": msgspec.json.encode(Coverage().eras),
            "holes": msgspec.json.encode(Coverage().holes),
        }
        db.executemany("INSERT INTO meta VALUES (?, ?)", meta.items())
        db.execute("PRAGMA journal_mode = WAL")
    # A log left by a journal that was moved away would be replayed into the new one.
    for suffix in ("-wal", "-shm"):
        leftover = path.with_name(path.name + suffix)
        if leftover.exists():
            leftover.replace(path.with_name(f"{path.name}.orphan{suffix}"))
    draft.rename(path)


def read_header(path: Path) -> Header:
    """Creates the journal if there is none. One that exists is only read."""
    if not path.exists():
        _create(path)
    with closing(connect(path, read_only=True)) as db:
        if db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
            raise Damaged(path, "it lacks kubetide's header")
        version = db.execute("PRAGMA user_version").fetchone()[0]
        if version > FORMAT_VERSION:
            raise StartupError(
                f"the journal {path} has format {version}, and this kubetide reads up to "
                f"{FORMAT_VERSION}. Run a newer kubetide, or give another --data-dir."
            )
        try:
            return Header(_get(db, "identity").decode(), _get(db, "dictionary"), load_coverage(db))
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise Damaged(path, error) from None
