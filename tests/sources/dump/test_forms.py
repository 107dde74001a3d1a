"""However events were saved, they are read as the same events."""

import json
import re
import textwrap

import pytest
import yaml

from tests.sources.dump.helpers import SAMPLES, contents, counts, event, lines, sample, saved

SNAPSHOTS = [
    *("list.yaml", "list.kyaml", "list-group.json", "list-beta.yaml", "list-mixed.yaml"),
    *("kubectl-events.json", "raw.json", "raw-group.json", "raw-beta.json"),
]
WATCHES = [
    *("watch.json", "watch.yaml", "watch-raw.jsonl"),
    *("watch-wrapped.json", "watch-wrapped-group.yaml"),
]
ITEMS = json.loads(sample("list.json"))["items"]


@pytest.fixture
async def expected():
    return await contents(SAMPLES / "list.json")


def test_a_list_gives_its_events_by_time_with_their_whole_objects(expected):
    assert counts(expected.listed) == [
        ("web-0.backoff", 9),
        ("db-0.scheduling", 4),
        ("1234.odd", 1),
    ]
    assert expected.versions == expected.listed[::-1]
    assert [each["object"] for each in expected.versions] == ITEMS
    assert expected.listed[1]["lastSeen"] == "2025-03-04T02:15:00.654321Z"
    assert expected.occurrences == 14


@pytest.mark.parametrize("name", SNAPSHOTS)
async def test_every_api_and_format_gives_the_same_events(name, expected):
    assert await contents(SAMPLES / name) == expected


async def test_one_event_is_a_dump(expected):
    assert (await contents(SAMPLES / "one.yaml")).listed == expected.listed[:1]


@pytest.mark.parametrize("name", WATCHES)
async def test_a_watch_gives_each_version_once_and_a_deletion_is_none(name, expected):
    found = await contents(SAMPLES / name)

    assert counts(found.versions) == [
        *(("1234.odd", 1), ("web-0.backoff", 2), ("web-0.backoff", 5)),
        *(("web-0.started", 3), ("db-0.scheduling", 4), ("web-0.backoff", 9)),
    ]
    assert [each for each in found.listed if each["name"] != "web-0.started"] == expected.listed
    assert found.occurrences == 14 + 3


def _with_aliases():
    source = {"component": "kubelet", "host": "node-1"}
    text = yaml.safe_dump([i | {"source": source} if i["source"] else i for i in ITEMS])
    assert "*id001" in text
    return text.replace("source: *id001", "source: {<<: *id001}")


REWRITTEN = {
    "JSON Lines": lines(*ITEMS),
    "JSON Lines with blank lines": "\n \n" + lines(*ITEMS).replace("\n", "\n\n"),
    "objects with nothing between": "".join(map(json.dumps, ITEMS)),
    "an array": json.dumps(ITEMS),
    "an array of lists": json.dumps([{"items": ITEMS[:1]}, {"kind": "List", "items": ITEMS[1:]}]),
    "JSON between YAML separators": "\n---\n".join(map(json.dumps, ITEMS)),
    "the same list twice": sample("list.json") + sample("raw-group.json"),
    "YAML documents": "# saved\n---\n---\n" + yaml.safe_dump_all(ITEMS, explicit_end=True),
    "a YAML sequence": yaml.safe_dump(ITEMS),
    "YAML lists appended to one file": "".join(
        yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": [item]}) for item in ITEMS
    ),
    "YAML aliases": _with_aliases(),
    "unquoted timestamps": re.sub(r'"(20\d\d-[^" ]+Z)"', r"\1", sample("list.yaml")),
    "unquoted words and numbers": re.sub(r'"(No|\d+)"', r"\1", sample("list.yaml")),
    "quoted counts": re.sub(r'(?<="count": )(\d+)', r'"\1"', sample("list.json")),
    "a kind in lower case": sample("list.yaml").replace("kind: Event", "kind: event"),
    "JSON from PowerShell": sample("list.json").replace("\n", "\r\n").encode("utf-16"),
    "YAML from PowerShell": sample("list.yaml").replace("\n", "\r\n").encode("utf-16"),
    "big-endian UTF-16": ("\ufeff" + sample("list.json")).encode("utf-16-be"),
    "Windows files joined": "".join("\ufeff" + yaml.safe_dump([item]) for item in ITEMS),
    "YAML events with no separator": "".join(map(yaml.safe_dump, ITEMS)),
    "indented YAML": textwrap.indent(sample("list.yaml"), "    "),
    "YAML with no last line break": yaml.safe_dump_all(ITEMS).rstrip(),
    "JSON and YAML in one file": lines(ITEMS[0]) + yaml.safe_dump(ITEMS[1:]),
    "JSON from Windows": "\ufeff" + sample("list.json").replace("\n", "\r\n"),
    "YAML from Windows": "\ufeff" + sample("list.yaml").replace("\n", "\r\n"),
}


@pytest.mark.parametrize("form", REWRITTEN)
async def test_other_ways_of_writing_them_change_nothing(form, expected, tmp_path):
    assert await contents(saved(tmp_path, REWRITTEN[form])) == expected


async def test_both_encoders_agree(expected):
    assert await contents(SAMPLES / "list.json", encoder="betterproto") == expected


async def test_kubetides_own_output_is_read_back_with_its_cluster(tmp_path):
    own = await contents(SAMPLES / "watch.json", cluster="prod")
    assert {each["cluster"] for each in own.listed} == {"prod"}

    assert await contents(saved(tmp_path, lines(*own.versions))) == own
    responses = lines({"cursor": "a"}, {"events": own.versions, "cursor": "b", "live": True})
    assert await contents(saved(tmp_path, responses)) == own
    renamed = await contents(saved(tmp_path, responses), cluster="copy")
    assert {each["cluster"] for each in renamed.listed} == {"copy"}


async def test_own_output_without_objects_keeps_every_typed_field(expected, tmp_path):
    def typed(events):
        return [{key: each[key] for key in each if key != "object"} for each in events]

    written = [each | {"truncated": True} for each in typed(expected.listed)]
    assert typed((await contents(saved(tmp_path, lines(*written)))).listed) == written


async def test_only_objects_that_are_not_used_are_said_to_be_skipped(tmp_path, capsys):
    others = [
        *[{"kind": "Pod", "metadata": {"name": "web-0"}}] * 2,
        {"kind": "ReplicaSet", "apiVersion": "apps/v1", "metadata": {"name": "web-7c9d6b8f54"}},
        {"items": [{"metadata": {"name": "migrate"}, "spec": {}}], "kind": "JobList"},
        *[{"kind": "Secret", "apiVersion": "v1", "metadata": {"name": "web"}}] * 3,
        {"kind": "Event", "apiVersion": "audit.k8s.io/v1", "verb": "get"},
        {"kind": "PodList", "items": [{"metadata": {"name": "web-1"}, "spec": {}}]},
        {"type": "BOOKMARK", "object": {"kind": "Event", "metadata": {"resourceVersion": "5"}}},
        {"type": "ERROR", "object": {"kind": "Status", "status": "Failure", "code": 410}},
    ]
    path = saved(tmp_path, lines(event(), *others))

    assert len((await contents(path)).listed) == 1
    assert capsys.readouterr() == (
        "",
        f"kubetide: {path}: skipped 5 objects that are not events "
        "(3 Secret, 1 audit.k8s.io/v1 Event, 1 watch error)\n",
    )


async def test_gaps_in_saved_answers_are_not_passed_over_in_silence(tmp_path, capsys):
    await contents(saved(tmp_path, lines({"gaps": [{"kind": "GAP_KIND_EXPIRED"}], "cursor": "a"})))
    assert "events may be missing" in capsys.readouterr().err


async def test_a_yaml_list_that_was_cut_short_is_pointed_out(tmp_path, capsys):
    text = sample("list.yaml")
    found = await contents(saved(tmp_path, text[: text.rindex("\n- ")]))
    assert len(found.listed) == 2
    assert "seems cut short" in capsys.readouterr().err


async def test_times_in_another_zone_are_the_same_instants(tmp_path):
    found = await contents(saved(tmp_path, lines(event(lastTimestamp="2025-03-04 07:30:00+05:30"))))
    assert found.listed[0]["lastSeen"] == "2025-03-04T02:00:00Z"


@pytest.mark.parametrize("text", ["", "[]", '{"kind":"EventList","items":null}', "items: []\n"])
async def test_an_empty_dump_is_served_and_called_empty(text, tmp_path, capsys):
    assert await contents(saved(tmp_path, text)) == ([], [], 0)
    assert "holds no events" in capsys.readouterr().err
