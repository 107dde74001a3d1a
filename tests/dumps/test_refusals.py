"""A file that can't be read gets one line with the file, the place and the cause."""

import gzip
import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kubetide.core.convert import Converter
from kubetide.core.record import UnreadableEvent
from kubetide.sources.file import loading, text
from kubetide.sources.file.documents import BadDump
from kubetide.sources.file.history import History
from kubetide.sources.file.json_reader import JsonReader
from kubetide.sources.file.shapes import Unpacker
from tests.dumps.helpers import contents, event, lines, refusal, sample, saved

GOOD = lines(event())
LAUGHS = "a0: &a0 lol\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)

BAD = {
    "table": ("\n" + sample("table.txt"), "line 2, column 1", "kubectl's table"),
    "table of all namespaces": ("NAMESPACE   LAST SEEN   TYPE\n", "line 1", "kubectl's table"),
    "describe": (sample("describe.txt"), "line 1", "kubectl's description"),
    "prose": ("No resources found in shop namespace.\n", "line 1", "found 'No resources found"),
    "other JSON": ('{"name": "left-pad"}', "line 1", "not a Kubernetes object (its keys: name)"),
    "an API error": (
        '{"kind": "Status", "status": "Failure", "message": "events is forbidden"}',
        "line 1",
        "events is forbidden",
    ),
    "cut between events": ('{"items": [\n' + GOOD + ",\n", "line 4", "ends too early"),
    "cut inside a string": (GOOD + GOOD[:20], "line 2", "ends too early"),
    "a stray line": (GOOD + "error: timed out\n" + GOOD, "line 2, column 1", "'error: timed out'"),
    "a missing comma": ('{"items": [\n' + GOOD + GOOD + "]}", "line 3, column 1", "expected ','"),
    "bad JSON in an event": ('[{"a":\n  tru}]', "line 2, column 3", "invalid JSON"),
    "a number too large": (GOOD + '[{"a": 1e999}]', "line 2", "1e999 is not a finite number"),
    "NaN": ('{"a": NaN}', "line 1, column 7", "NaN is not a finite number"),
    "an item that is no object": ("items:\n- é🚀: 1\n  kind: Pod\n- 7\n", "line 4, column 3", "7"),
    "bad YAML": ("é🚀: 1\r\nb: c: d\r\n", "line 2, column 5", "invalid YAML: mapping values"),
    "Markdown": (f"```json\n{GOOD}```\n", "line 1, column 1", "at '```json'"),
    "control character": ("é🚀: 1\nb: \x1b[31m\n", "line 2, column 4", "control characters"),
    "events with no separator": (sample("one.yaml") * 2, "line 27, column 1", "comes twice"),
    "a repeated key": ("items:\n- count: 1\n  count: 2\n", "line 3", "'count' comes twice"),
    "an unknown alias": ("a: *b\n", "line 1, column 4", "nothing before this is named b"),
    "an alias to itself": ("a: &a [*a]\n", "line 1", "nothing before this is named a"),
    "an alias bomb": (LAUGHS, "line 8", "aliases stand for more than 16 MiB"),
    "a bad count": (GOOD + lines(event("e", count="many")), "line 2", "'e' is invalid: Expected"),
    "a bad time": (lines(event(lastTimestamp="03/04/25")), "line 1", "'03/04/25' is not an RFC"),
    "no zone": (lines(event(lastTimestamp="2025-03-04T02:00:00")), "line 1", "is not an RFC"),
    "no time": ("kind: Event\nreason: Started\n", "line 1", "no timestamp"),
    "half a surrogate": (lines(event(message="\ud83d")), "line 1", "is invalid"),
    "the same for an object": (lines(event(source="\ud83d")), "line 1", "is invalid"),
    "escapes in a key": (lines({"\x1b[2J\n": 1}), "line 1", r"\x1b[2J\n"),
    "Latin-1": (b"\xef\xbb\xbfa: 1\nb: caf\xe9\n", "line 2", "0xe9 is not UTF-8"),
    "UTF-16": (GOOD.encode("utf-16"), "line 1", "Save the file as UTF-8"),
    "gzip": (gzip.compress(GOOD.encode()), "line 1", "unpack it"),
    "endless JSON nesting": ("[" * 1_000_000, "line 1", "more than 100 levels"),
    "endless YAML nesting": ("- " * 100_000, "line 1", "more than 100 levels"),
    "endless YAML brackets": ("a: " + "[" * 100_000, "line 1", "nest"),
}


@pytest.mark.parametrize("case", BAD)
async def test_the_message_has_the_place_and_the_cause(case, tmp_path):
    content, place, cause = BAD[case]
    where, _, why = (await refusal(saved(tmp_path, content))).partition(": ")
    assert f"{where},".startswith(f", {place},")
    assert cause in why


async def test_a_missing_file_or_a_folder_is_named(tmp_path):
    assert await refusal(tmp_path / "absent") == ": No such file or directory"
    assert await refusal(tmp_path) == ": Is a directory"


@pytest.mark.parametrize("form", ["{}", "[{}]", "---\n{}", "- {}"])
async def test_an_event_may_nest_100_levels_and_no_more(form, tmp_path):
    def nested(levels):
        below = json.loads("[" * (levels - 1) + "]" * (levels - 1))
        return saved(tmp_path, form.format(json.dumps(event(future=below))))

    assert len((await contents(nested(100))).listed) == 1
    assert "more than 100 levels" in await refusal(nested(101))


async def test_a_file_over_the_size_limit_is_refused_unread(tmp_path):
    with (path := tmp_path / "sparse").open("wb") as file:
        file.truncate(text.MAX_BYTES + 1)
    assert "larger than 512 MiB" in await refusal(path)


async def test_an_endless_input_is_refused_at_the_size_limit(monkeypatch):
    monkeypatch.setattr(text, "MAX_BYTES", 4 << 20)
    assert "larger than 4 MiB" in await refusal("/dev/zero")


async def test_the_number_of_events_is_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "MAX_VERSIONS", 2)
    assert (await contents(saved(tmp_path, GOOD * 2))).listed
    message = await refusal(saved(tmp_path, GOOD * 3))
    assert message == ", line 3, column 1: it holds more than 2 events"


KEYS = st.sampled_from(
    [
        *("kind", "apiVersion", "metadata", "name", "uid", "items", "events", "gaps", "type"),
        *("object", "regarding", "involvedObject", "note", "count", "lastSeen", "lastTimestamp"),
    ]
)
WORDS = ["Event", "List", "Status", "ADDED", "v1", "2025-03-04T02:00:00Z", "\ud83d", ""]
VALUES = st.recursive(
    st.sampled_from([None, True, 0, 1.5, 10**30, *WORDS]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=5),
    max_leaves=8,
)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.sampled_from([{}, event(), {"lastSeen": WORDS[5]}]), st.dictionaries(KEYS, VALUES))
def test_a_document_of_any_shape_gives_events_or_a_refusal(base, changes):
    history = History(Converter())
    with suppress(BadDump, UnreadableEvent):
        for found in JsonReader(json.dumps(base | changes)):
            for each in Unpacker().events_in(found.value):
                history.add(each)
    assert all(record.uid and record.frame for record in history.in_order())
