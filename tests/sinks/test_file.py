"""The sinks file: what it means, how its mistakes are told, its schema, and changes to it."""

import json
import math
import re
from pathlib import Path

import jsonschema
import pytest
import yaml

from kubetide.api.kubetide.v1 import GetStatusResponse
from kubetide.options.base import Unusable
from kubetide.options.secrets import Secret
from kubetide.sinks.config import sinks_file
from kubetide.sinks.config.schema import schema_text
from kubetide.sinks.delivery.checkpoints import CheckpointFile
from kubetide.sinks.receivers.file import FileOptions
from kubetide.sinks.runner import Runner
from tests.sinks.helpers import in_background, names, numbered
from tests.support.waiting import eventually

DOCS = Path(__file__).parents[2] / "docs"
CLEAN = """\
sinks:
  - name: a
    include: [{namespaces: ["no", "007"], types: [Warning]}]
    group: {wait: 90s}
    stdout: {}
"""


def parse(text):
    return sinks_file.parse(text if isinstance(text, bytes) else text.encode(), "f")


def one(*lines):
    return "sinks:\n  - name: a\n" + "".join(f"    {line}\n" for line in lines)


@pytest.mark.parametrize(
    "typed",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"---\n# A comment\n{CLEAN}---\n",
        CLEAN.replace('"', ""),
        CLEAN.replace("[Warning]", "Warning").replace("[{", "{").replace("}]", "}"),
        CLEAN.replace(" {}", "") + "    exclude: []\n    start: now\n",
        CLEAN.replace("{wait: 90s}", "{<<: {wait: 1s, repeat: 30m}, wait: 1m30s}"),
        json.dumps(yaml.safe_load(CLEAN)),
    ],
)
def test_a_file_as_people_type_it_means_the_same(typed):
    (sink,) = parse(typed)
    assert (sink.include[0].namespaces, sink.group.wait) == (["no", "007"], 90)
    assert [sink] == parse(CLEAN)


@pytest.mark.parametrize(
    ("text", "line", "problem"),
    [
        (one("stdout: {}", "inclde: []"), 4, "`inclde` is not a key here. Did you mean `include`?"),
        (one("file:", "  path: x", "  maxSize: 1MB"), 5, "Did you mean `max_size`?"),
        (one("stdout:", "include:", "- namespace: [a]"), 5, "Did you mean `namespaces`?"),
        (one("stdout:", "group:", "  by: [workloads]"), 5, "Did you mean `workload`?"),
        (one("stdout:", "start: beginning"), 4, "Choose from earliest, now."),
        (one("stdout:", "group:", "  by: []", "  wait: 30"), 6, "'30' is not a duration such as"),
        (one("stdout:", "repeats: some"), 4, "`repeats` must be all, first, or a duration"),
        (one("stdout:", "group: true", "repeats: first"), 5, "a sink that does not group"),
        (one("file: {keep: 1}"), 3, "`path` is missing."),
        (one("file:", "  path: x", "  keep: many"), 5, "`keep`: expected a whole number, got text"),
        (one("file: /var/log/events"), 3, "`file`: expected a mapping, got text"),
        (one("stdout:", "include:", "- namespaces:"), 5, "`namespaces` has no value"),
        (one("start:\xa0now", "stdout: {}"), 4, "Line 3 has a no-break space"),
        (one("start: now"), 2, "a needs one of stdout, file"),
        (one("stdout:", "file: {path: x}"), 4, "`file` cannot share a sink with `stdout`"),
        (one("stdout:", "start: now", "start: earliest"), 5, "was given already, on line 4"),
        (one("stdout:") + "  - stdout:\n    name: a\n", 5, "another sink is named a"),
        (one("stdout:").replace(": a", ": ../A"), 2, "`name` takes up to 63 lower-case"),
        (one("stdout:", "exclude:", "- types: [a]", "- {}"), 6, "would leave out every event"),
        (one("stdout:", "include:", "- types: [a]", "  namespaces: [A]"), 6, "not a namespace's"),
        (one("stdout:", "include: [{reasons: [*Failed]}]"), 4, "starts with * in quotes"),
        (one("stdout:") + "\tstart: now\n", 4, "Indent with spaces"),
        (one("stdout:") + "---\nsinks: []\n", 5, "a second YAML document"),
        (one("# caf\xe9").encode("latin-1"), 3, "not UTF-8"),
        (one("webhook:", "  url: http://a", "  password: x"), 5, "Did you mean `password_"),
        (one("webhook:", "  url: http://a", "  url_env: A"), 5, "cannot be given together"),
        (one("webhook: {url: 'http://a/${KEY}'}"), 3, "For a variable, give `url_env: NAME`"),
        (one("webhook: {url: 'hooks.test/sesame'}"), 3, "`url` must be http://"),
        (one("webhook: {url:https://hooks.test/sesame}"), 3, "`url:...` is not a key here"),
        (one("webhook: {url: 'https://hooks.test/sesame}"), 4, "this is not YAML"),
        (one("slack: {url_file: 'https://hooks.test/sesame'}"), 3, "takes the path of a file"),
        (one("slack: {url_env: 'https://hooks.test/sesame'}"), 3, "only the name of a variable"),
        (one("slack: {url_env: '${HOOK}'}"), 3, "with no $"),
        (
            one("loki:", "  url: http://a", "  headers: {A: {env: Basic sesame}}"),
            5,
            "not its value",
        ),
        (one("slack: {url: 'http://a/chat.postMessage', channel: a}"), 3, "`bearer_token_file`"),
        (one("stdout:", "include:", "- types: [warnings]"), 5, "Did you mean `Warning`?"),
        (one("stdout:", "exclude:", "- kinds: [pods]"), 5, "Did you mean `Pod`?"),
        (one("stdout:", "include:", "- reasons: Failed, BackOff"), 5, "`[Failed, BackOff]`?"),
        (one("stdout:", "include:", "- kinds: Pod|Job"), 5, "Did you mean `[Pod, Job]`?"),
        (one("file: {path: /dev/stdout}"), 3, "Use the sink type `stdout`"),
        (
            one("file: {path: x}") + "  - name: b\n    file: {path: ./x}\n",
            5,
            "a writes to this file",
        ),
        ("# nothing\n", 1, "For no sinks, write `sinks: []`"),
        ("- name: a\n", 1, "starts with `sinks:`"),
        ("route: {}\nreceivers: []\n", 2, "kubetide sinks convert"),
        ("sinks: &a [*a]\n", 1, "nested too deeply"),
        ("[" * 5000, 1, "nested too deeply"),
    ],
    ids=lambda value: re.sub(r"\W+", " ", str(value))[-24:],
)
def test_a_mistake_is_told_with_its_line(text, line, problem):
    with pytest.raises(sinks_file.InvalidFile) as raised:
        parse(text)
    assert str(raised.value).startswith(f"f, line {line}: ")
    assert problem in str(raised.value)
    assert "sesame" not in str(raised.value)


def test_unusual_types_and_kinds_are_no_mistake():
    assert parse(one("stdout:", "include: {types: [warning, Error], kinds: [Endpoints, pod]}"))


@pytest.mark.parametrize("option", ["bearer_token_env", "bearer_token_file"])
def test_a_token_that_is_pasted_in_place_of_its_source_is_not_shown(option):
    (sink,) = parse(one(f"webhook: {{url: 'http://a', {option}: xoxb-sesame}}"))
    secret = Secret.of(sink.options, "bearer_token")
    with pytest.raises(Unusable, match=option) as raised:
        secret.read()
    assert "sesame" not in f"{raised.value} {secret}"


def test_a_secrets_file_that_cannot_be_read_is_told_with_the_cause(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    secret = Secret("url_file", file="slack-url.txt")
    with pytest.raises(Unusable) as missing:
        secret.read()
    assert str(missing.value) == (
        "url_file: cannot read the file that it names, relative to the working directory: "
        "No such file or directory"
    )
    (tmp_path / "slack-url.txt").mkdir()
    with pytest.raises(Unusable, match=r"^url_file: cannot read slack-url\.txt: Is a directory$"):
        secret.read()


async def test_records_for_a_hub_need_a_cluster_name_at_the_start_and_on_a_change(
    replica, tmp_path
):
    path = tmp_path / "sinks.yaml"
    for_hub = one("kafka: {brokers: ['127.0.0.1:1'], format: protobuf}")
    path.write_text(for_hub)
    assert parse(for_hub)
    assert Runner(path, "edge").health.sinks
    with pytest.raises(sinks_file.InvalidFile, match=r"line 3: .* needs --cluster-name"):
        Runner(path, "")

    path.write_text("sinks: []")
    runner = Runner(path, "")
    async with in_background(runner.run(replica.feed, None)):
        path.write_text(for_hub)
        await eventually(lambda: "needs --cluster-name" in runner.health.file_error, "a refusal")
    assert runner.health.sinks == {}


@pytest.mark.parametrize(
    ("options", "cluster", "hub_topics", "cause"),
    [
        ("format: json", "", ["kubetide"], "would read back what it wrote"),
        ("topic: us, format: protobuf", "hub", ["eu", "us"], "would read back what it wrote"),
        ("topic: other, format: protobuf", "", ["kubetide"], "is for an edge"),
        ("format: protobuf", "x" * 254, [], "over 253 characters"),
    ],
)
async def test_a_sink_that_would_harm_a_fleet_is_refused_at_the_start_and_on_a_change(
    replica, tmp_path, options, cluster, hub_topics, cause
):
    path, harmful = tmp_path / "sinks.yaml", one(f"kafka: {{brokers: ['127.0.0.1:1'], {options}}}")
    path.write_text(harmful)
    with pytest.raises(sinks_file.InvalidFile, match=f"line 3: .*{cause}"):
        Runner(path, cluster, hub_topics)

    path.write_text(one("kafka: {brokers: ['127.0.0.1:1'], topic: other}"))
    assert Runner(path, cluster, hub_topics).health.sinks

    path.write_text("sinks: []")
    runner = Runner(path, cluster, hub_topics)
    async with in_background(runner.run(replica.feed, None)):
        path.write_text(harmful)
        await eventually(lambda: cause in runner.health.file_error, "a refusal")


def test_aliases_cannot_make_a_small_file_huge():
    levels = "".join(f", &l{n + 1} [{f'*l{n}, ' * 10}]" for n in range(12))
    with pytest.raises(sinks_file.InvalidFile, match="stands for over 50,000 values"):
        parse(f"page_url: [&l0 [x]{levels}]")


def test_merge_keys_cannot_make_a_small_file_huge():
    levels = "".join(f", &m{n + 1} {{<<: [{f'*m{n}, ' * 10}]}}" for n in range(12))
    with pytest.raises(sinks_file.InvalidFile, match="stands for over 50,000 values"):
        parse(f"page_url: [&m0 {{a: b}}{levels}]")


def test_a_mistake_in_a_merged_mapping_has_the_line_on_which_it_was_written():
    first = one("file: &shared", "  path: x", "  keep: 3")
    with pytest.raises(sinks_file.InvalidFile, match=r"line 4: `path` is not a key here"):
        parse(first + "  - name: b\n    stdout: {<<: *shared}\n")
    with pytest.raises(sinks_file.InvalidFile, match=r"line 9: `keep`: expected a whole number"):
        parse(first + "  - name: b\n    file:\n      <<: *shared\n      keep: many\n")


def test_chat_groups_unless_told_not_to_and_logs_keep_every_repeat():
    def sink(*lines):
        return parse(one(*lines))[0]

    chat = "slack: {url_env: HOOK}"
    assert sink(chat).group.by == ("workload", "reason")
    assert sink(chat, "group: false").group is sink(chat, "group: 'false'").group is None
    assert sink("file: {path: 007, keep: '010'}").options == FileOptions(path="007", keep=10)
    assert (sink("stdout:").group, sink("stdout:").repeat_seconds) == (None, 0)
    assert sink("stdout:", "repeats: first").repeat_seconds == math.inf
    assert sink("stdout:", "repeats: 10m").repeat_seconds == 600


def test_the_published_schema_is_current():
    published = (DOCS / "sinks.schema.json").read_text()
    assert published == schema_text() + "\n", "run: make generate"


def test_the_schema_writes_defaults_as_a_person_would():
    definitions = json.loads(schema_text())["$defs"]
    for options, key, default in (
        ("Grouping", "wait", "30s"),
        ("Grouping", "repeat", "30m"),
        ("ProblemTiming", "repeat", "4h"),
        ("ArchiveOptions", "every", "1h"),
        ("FileOptions", "max_size", "100MB"),
    ):
        assert definitions[options]["properties"][key]["default"] == default


def test_the_manuals_examples_pass_both_the_check_and_the_schema():
    schema = json.loads(schema_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    examples = re.findall(
        r"```yaml\n(.*?)```", (DOCS / "reference/sinks.md").read_text(), re.DOTALL
    )
    assert examples
    for text in (*examples, CLEAN):
        assert parse(text)
        jsonschema.validate(yaml.safe_load(text), schema)
    for wrong in (one("stdout: {}", "inclde: []"), one("start: now"), CLEAN.replace("90s", "90")):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(yaml.safe_load(wrong), schema)


async def test_a_change_is_taken_up_and_a_bad_one_keeps_the_old_sinks(replica, tmp_path):
    def write(**paths):
        sinks = [
            {"name": name, "start": "earliest", "file": {"path": str(tmp_path / each)}}
            for name, each in paths.items()
        ]
        path.write_text(json.dumps({"sinks": sinks}))

    def written(name):
        lines = (tmp_path / name).read_text().splitlines() if (tmp_path / name).exists() else []
        return [json.loads(line)["name"] for line in lines]

    def status(namespaces=None):
        runner.health.add_to(response := GetStatusResponse(), namespaces)
        return {each.name: each.delivered for each in response.sinks}, response.sinks_error

    def leadership_for(_, health):
        started.append(health.name)
        return CheckpointFile(tmp_path, health)

    path, started = tmp_path / "sinks.yaml", []
    write(steady="steady", moved="old", dropped="dropped")
    runner = Runner(path, "")
    async with in_background(runner.run(replica.feed, leadership_for)):
        for revision, spoil in ((2, lambda: path.write_text("sink: []")), (3, path.unlink)):
            before = status()[1]
            spoil()
            await eventually(lambda before=before: status()[1] not in ("", before), "a complaint")
            await replica.append(*numbered(revision, revision))
        await eventually(lambda: {*status()[0].values()} == {2}, "the old sinks to go on")
        assert status()[1] == f"cannot read {path}: No such file or directory."
        assert status(frozenset(["shop"])) == ({}, "")

        write(steady="steady", moved="new", added="added")
        await eventually(lambda: "added" in started, "the change")
        await replica.append(*numbered(4, 4))
        expected = {"steady": 3, "moved": 3, "added": 3}, ""
        await eventually(lambda: status() == expected, "the new sinks to deliver")
    assert started == ["steady", "moved", "dropped", "moved", "added"]
    assert written("old") == written("dropped") == names(2, 3)
    assert written("steady") == written("added") == names(2, 4)
    assert written("new") == ["e4"]


async def test_a_file_that_is_half_written_is_not_applied(replica, tmp_path, monkeypatch):
    def leadership_for(_, health):
        started.append(health.name)
        return CheckpointFile(tmp_path, health)

    path, started = tmp_path / "sinks.yaml", []
    path.write_text("sinks: []")
    runner = Runner(path, "")
    # The part that has been written is valid too, and would start a sink that is not wanted.
    whole = f"sinks:\n  - file: {{path: {tmp_path}/out}}\n    name: archive\n".encode()
    reads = iter([whole.removesuffix(b"ive\n")])
    monkeypatch.setattr(sinks_file, "read", lambda _: next(reads, whole))
    async with in_background(runner.run(replica.feed, leadership_for)):
        await eventually(lambda: "archive" in started, "the whole file to be applied")
    assert started == ["archive"]
