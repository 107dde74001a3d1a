"""Events that a file holds are read, or a message says that they were not."""

import gzip
import json
import lzma

import pytest
import yaml

from kubetide.sources.dump import loading, unpacking
from kubetide.sources.dump.text import without_margins
from tests.sources.dump.helpers import (
    ALL_TIME,
    contents,
    event,
    lines,
    names,
    opened,
    refusal,
    sample,
    saved,
    summary,
)
from tests.sources.dump.test_archives import event_list, tar_of, zip_of

TWO = event_list("a", "b")
TWO["items"][0]["message"] = "quoted:\n> 2025-03-04T02:00:00Z no\n\xa0 margin"
FORMS = {"json": json.dumps(TWO, indent=4), "yaml": yaml.safe_dump(TWO, allow_unicode=True)}
MARGINS = {
    "mail": lambda line: f"> > {line}",
    "GitHub Actions": lambda line: f"2025-03-04T02:00:00.1234567Z {line}",
    "Jenkins": lambda line: f"[2025-03-04T02:00:00.123Z] {line}",
    "container log": lambda line: f"2025-03-04T02:00:00.123456789+01:00 stdout F {line}",
}
CHATTER = "level=info msg=waiting\n" * 10_000


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("margin", MARGINS)
async def test_a_margin_before_every_line_changes_nothing(form, margin, tmp_path):
    text = "".join(map(MARGINS[margin], FORMS[form].splitlines(keepends=True)))
    found = await contents(saved(tmp_path, text), strict=True)
    assert [each["object"] for each in found.versions] == TWO["items"]
    assert "".join(without_margins(text)) == FORMS[form], "one character at a time"


@pytest.mark.parametrize("dump", [json.dumps, yaml.safe_dump])
async def test_an_indent_of_no_break_spaces_is_an_indent(dump, tmp_path):
    text = dump(event_list("a", "b"), indent=2).replace("  ", "\xa0 ")
    assert await names(saved(tmp_path, text), strict=True) == ["a", "b"]


async def test_an_event_with_no_uid_that_is_made_again_counts_again(tmp_path):
    made = [event(at=f"0{n}:00:00", firstTimestamp=f"2025-03-04T0{n}:00:00Z") for n in (1, 2, 3)]
    assert (await contents(saved(tmp_path, lines(*made, *made)))).occurrences == 3


@pytest.mark.parametrize("unset", [None, "0001-01-01T00:00:00Z"])
async def test_versions_with_no_uid_and_no_first_time_stay_one_event(unset, tmp_path):
    versions = [event(at=f"0{n}:00:00", count=n, firstTimestamp=unset) for n in (1, 2, 3)]
    found = await contents(saved(tmp_path, lines(*versions)))
    assert (len(found.listed), found.occurrences) == (1, 3)


@pytest.mark.parametrize("pack", [tar_of, zip_of])
@pytest.mark.parametrize("form", FORMS)
async def test_a_log_in_an_archive_may_come_to_its_events_late(pack, form, tmp_path):
    path = saved(tmp_path, pack({"job.log": CHATTER + FORMS[form]}))
    assert await names(path, strict=True) == ["a", "b"]


async def test_a_loss_late_in_a_log_has_its_true_line(tmp_path):
    saved(tmp_path, CHATTER + lines(event("a"), event(count="many")), "exporter.log")
    assert "exporter.log, line 10002, column 1" in await refusal(tmp_path, strict=True)


async def test_the_search_of_logs_is_bounded_and_says_so(tmp_path, monkeypatch, capsys):
    for module in (loading, unpacking):
        monkeypatch.setattr(module, "MAX_SEARCHED", 1)
    saved(tmp_path, CHATTER + lines(event("late")), "a.log")
    saved(tmp_path, lines(event("b")), "b.json")
    assert await names(tmp_path) == ["b"]
    assert "only each file's start was searched" in capsys.readouterr().err


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
async def test_an_archive_that_was_joined_to_another_is_a_loss(pack, tmp_path):
    path = saved(tmp_path, b"".join(pack(tar_of({n: lines(event(n))})) for n in "ab"))
    assert "more follows the tar file's end" in await refusal(path, strict=True)


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        (lzma.compress(lines(event()).encode(), preset=0), "other, which is packed with xz"),
        (sample("table.txt"), "other, line 1, column 1: skipped, as this is kubectl's table"),
        (lines(event(lastTimestamp="2200-01-01T00:00:00Z")), "1 event version dated in the future"),
    ],
    ids=["xz", "table", "future"],
)
async def test_what_is_amiss_beside_good_events_is_named(content, warning, tmp_path, capsys):
    saved(tmp_path, lines(event("a")), "events.json")
    saved(tmp_path, content, "other")
    assert "a" in await names(tmp_path, strict=True)
    assert warning in capsys.readouterr().err


async def test_kubectls_word_that_some_events_were_refused_is_a_loss(tmp_path):
    refused = 'Error from server (Forbidden): events is forbidden: User "x" cannot list it\n'
    path = saved(tmp_path, lines(event("a")) + refused)
    assert await names(path) == ["a"]
    assert "line 2, column 1: it is an error from Kubernetes" in await refusal(path, strict=True)
    other = saved(tmp_path, lines(event("a")) + refused.replace("events", "secrets"))
    assert await names(other, strict=True) == ["a"]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("before", ["", lines(event("c"))], ids=["alone", "appended"])
async def test_an_encoding_that_is_not_read_is_named(form, encoding, before, tmp_path):
    path = saved(tmp_path, before.encode() + FORMS[form].encode(encoding))
    assert "Save it as UTF-8" in await refusal(path, strict=True)


async def test_damaged_utf_16_in_a_folder_is_a_loss(tmp_path):
    saved(tmp_path, lines(event("a")), "a.json")
    saved(tmp_path, lines(event("b")).encode("utf-16") + b"\x00\xd8 \x00", "b.json")
    assert "b.json: its utf-16-le is damaged" in await refusal(tmp_path, strict=True)


async def test_an_answer_from_loki_is_an_envelope(tmp_path):
    answer = {"data": {"result": [{"values": [["1", json.dumps(event(n))] for n in "ab"]}]}}
    assert await names(saved(tmp_path, lines(answer))) == ["a", "b"]


async def test_a_reference_with_no_version_has_its_kinds_usual_group(tmp_path):
    about = {"kind": "Deployment", "name": "web"}
    versioned = event("b", involvedObject=about | {"apiVersion": "apps/v1"})
    path = saved(tmp_path, lines(event("a", involvedObject=about), versioned, event("pod")))
    async with opened(path) as dump:
        rows = (await summary(dump, group_by="GROUP_BY_OBJECT", **ALL_TIME)).rows
        selected = await dump.list_events(include=[{"api_groups": ["apps"]}])
    assert [(row.api_group, row.total) for row in rows] == [("apps", 2), ("core", 1)]
    assert sorted(each.name for each in selected.events) == ["a", "b"]
