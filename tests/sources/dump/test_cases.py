"""One small file for each kind of fault, with its right answer."""

import pytest

from tests.sources.dump.helpers import CASES, contents, event, lines, names, refusal, saved
from tests.support.forking import run_forked

THREE = ["web-1.1", "web-2.1", "web-3.1"]


def typed(events):
    fields = ("uid", "name", "type", "reason", "message", "reporter", "host", "count")
    return [[each[field] for field in (*fields, "firstSeen", "lastSeen")] for each in events]


@pytest.mark.parametrize(
    "name",
    [
        *("cluster-info-stdout.txt", "cluster-info-old.json", "events.json.gz", "utf16.json"),
        *("prompt.json", "fence.json", "warning.json", "exporter.jsonl"),
    ],
)
async def test_it_gives_the_same_three_events_as_the_clean_file(name):
    clean, found = await contents(CASES / "good.json"), await contents(CASES / name, strict=True)
    assert len(found.listed) == 3
    assert typed(found.listed) == typed(clean.listed)
    assert [each["regarding"]["name"] for each in found.listed] == ["web-3", "web-2", "web-1"]


@pytest.mark.parametrize("name", ["folder", "bundle.tar.gz"])
async def test_a_folder_or_an_archive_opens_as_it_is(name):
    assert await names(CASES / name, strict=True) == THREE


@pytest.mark.parametrize(
    ("name", "note"),
    [
        ("prompt.json", "1 line that is"),
        ("warning.json", "1 line that is"),
        ("fence.json", "2 lines that are"),
    ],
)
async def test_lines_around_the_data_get_a_note(name, note, capsys):
    await contents(CASES / name)
    expected = f"kubetide: {CASES / name}: skipped {note} not data, from line 1\n"
    assert capsys.readouterr().err == expected


@pytest.mark.parametrize(
    ("name", "place", "cause"),
    [
        ("cut-list.json", "line 76, column 17", "cut short"),
        ("one-no-time.json", "line 32", "no timestamp"),
    ],
)
async def test_a_loss_costs_only_itself_unless_that_is_forbidden(name, place, cause, capsys):
    assert len(await names(CASES / name)) == 2
    (warning,) = capsys.readouterr().err.splitlines()
    assert warning.startswith(f"kubetide: {CASES / name}, {place}")
    assert cause in warning
    assert (await refusal(CASES / name, strict=True)).startswith(f", {place}")


@pytest.mark.parametrize(
    "files", [["a.json", "b.json"], ["b.json", "a.json"], ["eventrouter.jsonl"]]
)
async def test_versions_of_one_event_add_only_their_rise(files):
    found = await contents([CASES / name for name in files], strict=True)
    assert (len(found.listed), found.occurrences) == (3, 9)


async def test_one_page_of_a_list_says_so(capsys):
    assert len(await names(CASES / "first-page.json")) == 2
    assert "one page of a list, and 480 more events remain" in capsys.readouterr().err


@pytest.mark.parametrize("before", ["", "--- ", "  "])
async def test_json_in_a_yaml_comment_is_not_data(before, tmp_path, capsys):
    case = CASES / "json-in-a-comment.yaml"
    assert await names(case, strict=True) == ["db-0.18"]
    comment = f"{before}# {lines(event('commented-out', message='long ' * 2000))}"
    path = saved(tmp_path, comment + case.read_text() + comment)
    assert await names(path, strict=True) == ["db-0.18"]
    assert capsys.readouterr().err == ""


async def test_gos_zero_time_means_unset():
    found = await contents(CASES / "zero-time.json")
    (web_2,) = [each for each in found.listed if each["regarding"]["name"] == "web-2"]
    assert web_2["firstSeen"] == web_2["lastSeen"] == "2026-03-04T10:02:00Z"


async def test_the_exporters_cluster_name_is_the_cluster():
    assert {each["cluster"] for each in (await contents(CASES / "exporter.jsonl")).listed} == {
        "prod"
    }


def test_the_command_takes_several_files_and_strict():
    def run(*flags):
        return run_forked("top", *flags, cwd=CASES)

    assert "9 occurrences" in run("--from-file=a.json", "--from-file=b.json", "--strict").stderr
    strict = run("--from-file=a.json", "--from-file=cut-list.json", "--strict")
    assert (strict.returncode, strict.stdout) == (1, "")
    assert "cannot read cut-list.json, line 76" in strict.stderr
