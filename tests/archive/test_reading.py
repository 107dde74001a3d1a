"""`--from-archive`, against an export of the same window."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import urllib.request
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kubetide.api.kubetide.v1 import Gap, GapKind, GapProvenance
from kubetide.archive import batch, layout, tables
from kubetide.sources.archive import listing, loading
from tests.archive.helpers import kubetide
from tests.archive.history import GAP, write_history
from tests.support.server import Kubetide

WINDOW = "--since 2024-05-02T00:00:00Z --until 2024-05-03T12:00:00Z"


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    folder = tmp_path_factory.mktemp("history")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batch, "ROW_GROUP_ROWS", 8)
        asyncio.run(write_history(folder))
    exported = kubetide(f"export --from-file {folder}/dump.jsonl {WINDOW}")
    (folder / "export.jsonl").write_text(exported.stdout)
    return folder


@pytest.fixture
def archive(history):
    return history / "archive"


@pytest.fixture
def copy(archive, tmp_path):
    return shutil.copytree(archive, tmp_path / "copy")


def json_lines(result):
    assert result.exit_code == 0, result.stderr
    lines = [*map(json.loads, result.stdout.splitlines())]
    for line in lines:
        # This says what the loaded history had before, which an export's filters change too.
        line.get("provenance", {}).pop("isFirst", None)
    return lines


def file_of(archive, day):
    (file,) = archive.glob(f"events/cluster=eu/date=2024-05-0{day}/*")
    return file


@pytest.mark.parametrize(
    "command",
    [
        "events",
        "events -n shop,pay --workload deploy/web",
        "events --workload replicaset/cart-7d9f8b6c5d --cluster 'e*'",
        "events --workload 'c*' --exclude-namespace pay",
        "events -l app=web --namespace-selector team!=shop --node node-3",
        "events --for pod/cart-7d9f8b6c5d-x2x4z --grep SECRET --api-group core",
        "events --type warning --where 'event.count > 3'",
        "export",
        "export --reason Failed,NodeReady",
        "top --by workload",
        "top --by cluster -n ops",
        "why",
        "why deploy/cart",
        "why --type Warning -n pay",
    ],
)
def test_it_answers_as_an_export_of_the_window_does(command, history, monkeypatch):
    line = f"{command} -o json {WINDOW} --strict"
    expected = json_lines(kubetide(f"{line} --from-file {history}/export.jsonl"))
    if command == "why deploy/cart":
        # Only the archive has the week before, which shows that the problem is new.
        (problem,) = expected[0]["problems"]
        assert problem["isNew"] is False
        problem["isNew"] = True
    assert json_lines(kubetide(f"{line} --from-archive {history}/archive")) == expected
    if command.startswith("why"):
        # In a larger archive, it loads only the workloads that the filters select.
        monkeypatch.setattr(loading, "FEW_BYTES", 0)
        assert json_lines(kubetide(f"{line} --from-archive {history}/archive")) == expected
    assert "Deployment" in json.dumps(expected) or expected[0]["total"]


def test_a_count_that_built_up_is_found_from_a_later_day(archive):
    line = f"top -o json --cluster us -n ops --from-archive {archive} --since 2024-05-02T00:00:01Z"
    (summary,) = json_lines(kubetide(f"{line} --until 2024-05-02T02:00:00Z"))
    assert summary["total"] == summary["estimated"] == "8"


def test_a_comparison_and_new_problems_read_the_time_before_the_window(archive):
    source = f"--from-archive {archive} --since 2024-05-04T12:00:00Z --until 2024-05-05T12:00:00Z"
    (both,) = json_lines(kubetide(f"top -o json --reason Failed --compare 2d {source}"))
    assert both["earlier"]["total"] == both["current"]["total"] == "10"
    assert json_lines(kubetide(f"why -o json {source}"))[0]["problems"]
    assert not json_lines(kubetide(f"why -o json --new {source}"))[0]["problems"]


@pytest.mark.parametrize("named", ["deploy/cart", "--workload deploy/cart"])
@pytest.mark.parametrize(("day", "is_new"), [(2, True), (4, False)])
@pytest.mark.parametrize("few_bytes", [0, loading.FEW_BYTES])
def test_a_workloads_problem_is_new_only_the_first_time(
    named, day, is_new, few_bytes, archive, monkeypatch
):
    monkeypatch.setattr(loading, "FEW_BYTES", few_bytes)
    window = f"--since 2024-05-0{day}T12:00:00Z --until 2024-05-0{day + 1}T12:00:00Z"
    (found,) = json_lines(kubetide(f"why {named} -o json {window} --from-archive {archive}"))
    assert [each.get("isNew", False) for each in found["problems"]] == [is_new]


def test_a_source_that_lacks_the_week_before_calls_no_problem_new(history, archive, tmp_path):
    window = "--since 2024-05-04T12:00:00Z --until 2024-05-05T12:00:00Z"
    export = tmp_path / "export.jsonl"
    export.write_text(kubetide(f"export --from-file {history}/dump.jsonl {window}").stdout)
    with Kubetide("--from-archive", archive, *window.split()) as server:
        for source in (f"--from-file {export}", f"--server {server.grpc}"):
            (found,) = json_lines(kubetide(f"why deploy/cart -o json {source}"))
            assert [each.get("isNew", False) for each in found["problems"]] == [False]
            said = " ".join(kubetide(f"why --new {source}").stdout.split())
            assert "cannot tell whether" in said
            assert "No problems known to be new" in said
            assert "are not new" not in said
            assert "cannot tell whether" in kubetide(f"why --new -o json {source}").stderr
    assert "cannot tell" not in kubetide(f"why --new {window} --from-archive {archive}").stdout


def test_gaps_say_what_the_archive_lacks(archive):
    def gaps(flags):
        lines = json_lines(kubetide(f"export --from-archive {archive} {flags}"))
        return [(line["gap"]["cluster"], line["gap"]["message"]) for line in lines if "gap" in line]

    assert gaps(WINDOW) == [("us", GAP["message"])]
    assert gaps(f"{WINDOW} --cluster eu") == []
    ((_, before),) = gaps("--cluster eu --since 2024-04-01 --until 2024-05-02")
    assert "oldest file begins" in before
    ((_, after),) = gaps("--cluster eu --since 2024-05-04T00:00:00Z --until 1s")
    assert "nothing from after" in after


def test_clusters_share_a_gap_only_if_their_files_begin_together(copy):
    def clusters(source):
        line = f"export {source} --since 2024-04-01 --until 2024-05-02"
        gaps = [each["gap"] for each in json_lines(kubetide(line)) if "gap" in each]
        return [gap["cluster"] for gap in gaps if "oldest file begins" in gap["message"]]

    assert clusters(f"--from-archive {copy}") == [""]
    with Kubetide("--from-archive", copy, "--since=2024-04-01") as server:
        assert clusters(f"--server {server.grpc} --cluster eu") == [""]
    file = file_of(copy, 1)
    file.rename(file.with_name(f"20240430T000000Z{file.name[16:]}"))
    assert clusters(f"--from-archive {copy}") == ["eu", "us"]


def test_days_that_have_expired_are_a_gap_though_the_first_lists_gap_is_kept(copy):
    began = datetime(2024, 5, 1, tzinfo=UTC)
    first_list = Gap(kind=GapKind.EXPIRED, until=began, cluster="eu")
    first_list.provenance = GapProvenance(cause="first list")
    with (copy / "gaps/first.parquet").open("wb") as file:
        tables.write_gaps([first_list], file)
    for file in copy.glob("events/cluster=eu/*/*"):
        # As if each day had been a batch of its own.
        day = file.parent.name.removeprefix("date=").replace("-", "")
        file.rename(file.with_name(f"{day}T000000Z{file.name[16:]}"))
    line = f"events --from-archive {copy} --cluster eu --since 2024-04-01 --until 2024-05-04"
    assert "oldest file begins" not in kubetide(line).stderr
    file_of(copy, 1).unlink()
    assert "oldest file begins" in kubetide(line).stderr


def test_it_opens_only_the_files_and_row_groups_that_it_needs(archive, monkeypatch):
    opened, read = set(), set()
    real_open, real_read = tables.open_file, pq.ParquetFile.read_row_group

    def open_file(source, schema):
        opened.add("/".join(source.split("/")[-3:-1]))
        return real_open(source, schema)

    def read_row_group(file, number, *arguments, **options):
        read.update(real_read(file, number, ["namespace"])["namespace"].to_pylist())
        return real_read(file, number, *arguments, **options)

    monkeypatch.setattr(tables, "open_file", open_file)
    monkeypatch.setattr(pq.ParquetFile, "read_row_group", read_row_group)
    window = "--since 2024-05-05T01:00:00Z --until 2024-05-05T20:00:00Z"
    assert json_lines(
        kubetide(f"events -o json --from-archive {archive} --cluster eu -n pay {window}")
    )
    assert opened == {"cluster=eu/date=2024-05-05"}
    assert read == {"pay"}


@pytest.mark.parametrize(
    ("module", "limit", "value", "cause"),
    [
        (loading, "MAX_VERSIONS", 100, "it has over 100 versions"),
        (listing, "MAX_FILES", 6, "it would search over 6 files"),
        (listing, "MAX_BYTES", 150_000, "GiB of files"),
    ],
)
def test_too_large_a_selection_is_refused_before_any_row_is_read(
    module, limit, value, cause, archive, monkeypatch
):
    monkeypatch.setattr(module, limit, value)
    assert (
        kubetide(f"top --from-archive {archive} --cluster eu -n pay --since 2024-05-04").exit_code
        == 0
    )
    monkeypatch.delattr(pq.ParquetFile, "read_row_group")
    refused = kubetide(f"top --from-archive {archive}")
    assert refused.exit_code == 1
    assert cause in refused.stderr
    assert "SQL" in refused.stderr


def test_progress_is_shown_for_many_files(archive, monkeypatch):
    assert "%" not in kubetide(f"events --from-archive {archive}").stderr
    monkeypatch.setattr(loading, "_FILES_FOR_PROGRESS", 5)
    shown = kubetide(f"events --from-archive {archive}").stderr
    for stage in ("searching", "reading", "indexing"):
        assert f"{stage} {archive.as_uri()}: 100%" in shown


def _flip_a_bit(file):
    data = bytearray(file.read_bytes())
    group = pq.ParquetFile(file).metadata.row_group(0)
    column = group.column(group.num_columns - 1)
    data[column.data_page_offset + column.total_compressed_size - 20] ^= 1
    file.write_bytes(data)


@pytest.mark.parametrize(
    "damage",
    [
        _flip_a_bit,
        lambda file: file.write_bytes(file.read_bytes()[:-100]),
        lambda file: file.write_bytes(b""),
    ],
)
def test_a_damaged_file_is_named_and_becomes_a_gap(damage, copy):
    damage(file := file_of(copy, 2))
    result = kubetide(f"export --from-archive {copy} {WINDOW}")
    assert result.stderr.count(f"{file}: left out what could not be read: it is damaged") == 1
    gaps = [line["gap"] for line in json_lines(result) if "gap" in line]
    assert ("GAP_KIND_DAMAGED", "eu", "2024-05-02T00:00:00Z") in {
        (gap["kind"], gap["cluster"], gap["since"]) for gap in gaps
    }
    assert "2024-05-03" in result.stdout
    strict = kubetide(f"export --from-archive {copy} {WINDOW} --strict")
    assert (strict.exit_code, strict.stdout) == (1, "")
    assert str(file) in strict.stderr


def test_a_file_that_may_not_be_read_is_not_called_damaged(copy):
    (file := file_of(copy, 2)).chmod(0)
    # Root reads any file, unless it gives up the capabilities for that.
    as_user = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)
    command = [*as_user, sys.executable, "-m", "kubetide", "export", "--from-archive", copy]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (1, "")
    assert f"{file}: Permission denied" in done.stderr
    assert "damaged" not in done.stderr.replace(str(copy), "")


def test_foreign_files_are_named_and_change_nothing(archive, copy):
    day = file_of(copy, 2).parent
    pq.write_table(pa.table({"a": [1]}), day / "other.parquet")
    pq.write_table(pa.table({"a": [1]}), copy / "gaps/other.parquet")
    for path in (day / "notes.txt", copy / "events/README", day / ".DS_Store", day / "_SUCCESS"):
        path.write_text("hello")
    result = kubetide(f"events --from-archive {copy} {WINDOW}")
    assert result.stdout == kubetide(f"events --from-archive {archive} {WINDOW}").stdout
    named = [line.split(": ")[1] for line in result.stderr.splitlines() if "not a file of" in line]
    assert sorted(each.rpartition("/")[2] for each in named) == [
        *("README", "notes.txt", "other.parquet", "other.parquet")
    ]


def test_a_file_that_was_copied_twice_counts_once(archive, copy):
    shutil.copy(file := file_of(copy, 2), file.with_name("copy (1).parquet"))
    line = f"top -o json {WINDOW} --strict --from-archive"
    assert json_lines(kubetide(f"{line} {copy}")) == json_lines(kubetide(f"{line} {archive}"))


def test_a_newer_format_is_refused(copy):
    file = file_of(copy, 2)
    table = pq.ParquetFile(file).read()
    pq.write_table(table.replace_schema_metadata({layout.FORMAT_KEY: "2"}), file)
    refused = kubetide(f"top --from-archive {copy}")
    assert refused.exit_code == 1
    assert f"{file}: its format, 2, needs a newer kubetide" in refused.stderr


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("top --from-archive {0}/nowhere", "there is no such folder"),
        ("top --from-archive {0}/events", "it has no `events` folder"),
        ("top --from-archive https://example.com/a", "it must be s3://"),
        ("top --from-archive ''", "it must be s3://"),
        ("top --from-archive {0} -n 'No Such'", "--namespace: 'No Such' is not a namespace"),
        ("top --from-archive {0} --cluster asia", "no cluster is selected. It has eu, us"),
        ("top --from-archive {0} --from-file a", "cannot be used with"),
        ("top --from-archive {0} --server a:1", "cannot be used with --server"),
        ("events --from-archive {0} -f", "cannot be used with --follow"),
        ("serve --from-archive {0} --demo", "cannot be used with"),
        ("serve --demo --since 1h", "--since needs --from-archive"),
    ],
)
def test_a_mistake_is_named(line, problem, archive):
    assert problem in kubetide(line.format(archive)).stderr


def test_an_empty_answer_says_nothing_about_what_was_not_loaded(archive):
    result = kubetide(
        f"events --from-archive {archive} {WINDOW} --cluster eu -n shop --reason None"
    )
    assert result.stderr.splitlines() == ["kubetide: no events found."]


def test_a_server_gives_the_page_a_window_of_it(archive):
    flags = "--from-archive", archive, *WINDOW.split(), "--namespace=shop", "--cluster=eu"
    with Kubetide(*flags) as server:

        def get(path):
            with urllib.request.urlopen(f"http://{server.http}{path}", timeout=30) as response:
                return json.load(response)

        status, page = get("/v1/status"), get("/v1/events")
    assert (status["exportSince"], status["exportUntil"]) == tuple(WINDOW.split()[1::2])
    assert "part of the archive" in status["omissions"][0]
    expected = kubetide(f"events -o json --from-archive {archive} {WINDOW} -n shop --cluster eu")
    assert sorted(each["uid"] for each in page["events"]) == sorted(
        each["uid"] for each in json_lines(expected)
    )
