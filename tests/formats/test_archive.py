"""An archive of format 1, and the checkpoint of a sender that had not yet uploaded its batch.

Commit 16ae05b wrote both.
"""

import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq

from kubetide.archive import tables
from kubetide.model import times
from tests.archive.helpers import kubetide, rows_in, write_archive
from tests.sinks.helpers import numbered
from tests.support.events import make_event, stamp
from tests.support.in_process import open_replica, records_of

SAMPLE = Path(__file__).parent / "archive-v1"
BEGAN = 1_714_521_600


def test_a_stored_archive_is_read_whole():
    window = "--since 2024-05-03T00:00:00Z --until 2024-05-03T04:00:00Z"
    found = kubetide(f"export --strict --from-archive {SAMPLE / 'archive'} {window}").stdout
    stored = (SAMPLE / "export.jsonl").read_text()
    for line, expected in zip(found.splitlines(), stored.splitlines(), strict=True):
        assert json.loads(line).items() >= json.loads(expected).items()


def test_new_files_have_every_stored_column_with_its_type(tmp_path):
    for folder, schema in (("events", tables.EVENTS), ("gaps", tables.GAPS)):
        with (tmp_path / folder).open("wb") as file:
            tables.writer_of(schema, file).close()
        stored = pq.read_schema(next((SAMPLE / "archive" / folder).rglob("*.parquet")))
        written = pq.read_schema(tmp_path / folder)
        assert [written.field(name).type for name in stored.names] == stored.types


async def test_a_stored_batch_is_finished_under_its_name(tmp_path):
    (tmp_path / "cursors").mkdir()
    shutil.copy(SAMPLE / "checkpoint.json", tmp_path / "cursors/test.json")
    name = json.loads((SAMPLE / "checkpoint.json").read_text())["kept"]["batch"]
    async with open_replica(tmp_path / "journal.db") as replica:
        await replica.list_at(1)
        await replica.append(*numbered(2, 40, at=1_714_521_600))
        await write_archive(replica, tmp_path / "archive", tmp_path / "cursors")
    (file,) = tmp_path.glob(f"archive/events/*/*/{name}.parquet")
    assert pq.ParquetFile(file).metadata.num_rows == 29
    assert len(rows_in(tmp_path / "archive")) == 39


async def test_a_new_sink_goes_on_from_a_stored_copy_of_the_cursor(tmp_path):
    """The copies are from a sink that had written the versions up to 30."""
    shutil.copytree(SAMPLE.with_name("archive-cursors-v1"), tmp_path / "archive")
    async with open_replica(tmp_path / "journal.db") as replica:
        await replica.list_at(40, *numbered(2, 40, at=1_714_521_600))
        await write_archive(replica, tmp_path / "archive", tmp_path / "cursors")
    versions = sorted(int(row["resource_version"]) for row in rows_in(tmp_path / "archive"))
    assert versions == [*range(31, 41)]


async def relist(replica, monkeypatch, *, is_whole):
    """The checkpoint names a relist by its time, so the journal gets a fixed clock."""

    def version(name, revision, count, at):
        return make_event(name, revision, at=at, count=count, firstTimestamp=stamp(BEGAN))

    with monkeypatch.context() as patch:
        patch.setattr(times, "now", lambda: BEGAN * times.SECOND)
        await replica.list_at(1)
        await replica.append(version("a", 2, 1, BEGAN), version("b", 3, 1, BEGAN))
        patch.setattr(times, "now", lambda: (BEGAN + 600) * times.SECOND)
        first, last = version("a", 7, 20, BEGAN + 500), version("b", 8, 9, BEGAN + 500)
        await replica.journal.append_listed("", records_of([first]), 10, is_last=False)
        if is_whole:
            await replica.journal.append_listed("", records_of([last]), 10)


async def test_a_stored_checkpoint_within_its_own_relist_counts_the_rest(tmp_path, monkeypatch):
    """Its sink had written the first part of the list. Without `own_relists`, b would add 1."""
    (tmp_path / "cursors").mkdir()
    stored = SAMPLE.with_name("archive-relists-v1") / "checkpoint.json"
    shutil.copy(stored, tmp_path / "cursors/test.json")
    async with open_replica(tmp_path / "journal.db") as replica:
        await relist(replica, monkeypatch, is_whole=True)
        await write_archive(replica, tmp_path / "archive", tmp_path / "cursors")
    assert [(row["name"], row["count_delta"]) for row in rows_in(tmp_path / "archive")] == [
        ("b", 8)
    ]
