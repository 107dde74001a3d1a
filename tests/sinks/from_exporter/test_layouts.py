import json
from pathlib import Path

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.sinks.from_exporter.helpers import one_receiver, sent_for, sinks_in
from tests.sinks.receivers.helpers import POD, UNRULY, version

HERE = Path(__file__).parent
FROM_GO = yaml.safe_load((HERE / "go_results.yaml").read_text())


def as_version(core_event):
    unset = dict.fromkeys(("message", "source", "count", "firstTimestamp", "lastTimestamp"))
    about = dict(core_event["involvedObject"])
    labels = about.pop("labels", {})
    return version(labels=labels, **unset | core_event | {"involvedObject": about})


EVENTS = [*map(as_version, json.loads((HERE / "go_events.json").read_text()))]


def with_layout(layout):
    return one_receiver({"stdout": {"layout": layout}})


@pytest.mark.parametrize("case", FROM_GO, ids=lambda case: case["template"][:40])
def test_a_template_gives_what_go_gave(case):
    conversion = with_layout({"v": case["template"]})
    assert conversion.is_complete, conversion.notes
    assert [sent_for(conversion, event)["v"] for event in EVENTS] == case["results"]


def test_a_layout_keeps_its_structure_whatever_the_message():
    values = [["{{ mul .GetTimestampMs 1000000 }}", "{{ .Message }}"]]
    conversion = with_layout({"streams": [{"stream": {"job": "events"}, "values": values}]})
    [stream] = sent_for(conversion, version(message=UNRULY, at=1000))["streams"]
    assert stream == {"stream": {"job": "events"}, "values": [["1000000000000", UNRULY]]}
    [note] = conversion.notes
    assert "an event is sent once, as before" in note


def test_the_whole_event_as_json():
    event = version(message=UNRULY)
    whole = json.loads(sent_for(with_layout({"v": "{{- toJson . }}"}), event)["v"])
    assert whole == sent_for(with_layout(None), event)
    assert (whole["message"], whole["involvedObject"]["name"]) == (UNRULY, POD)


@pytest.mark.parametrize(
    ("template", "value", "note"),
    [
        ("{{ .InvolvedObject.Labels.none }}", "", "not as <no value>"),
        ("{{ coalesce .Action .ReportingInstance }}", "", "not as <no value>"),
        ("{{ toJson .InvolvedObject.Labels }}", "null", "--workload-kind nodes"),
        ("{{ toJson .InvolvedObject.Annotations }}", "null", "always sent as null"),
        ("{{ .InvolvedObject.Deleted }}", "false", "always sent as false"),
        ('{{ now | date "15:04" }}', "00:16", "the event's own time"),
        ("{{ now.UTC.Unix }}", "1000", "the event's own time"),
        ('{{ .EventTime | date "15:04" }}', "00:16", "the event's own time"),
        ("{{ trunc 4 .Message }}", "Back", "counted in characters"),
        (1.5, 1.5, "the exporter sent null"),
    ],
)
def test_a_value_that_may_differ_is_named(template, value, note):
    conversion = with_layout({"v": template})
    assert sent_for(conversion, version(at=1000)) == {"v": value}
    assert any(each.startswith("receivers[a].stdout.layout.v") for each in conversion.notes)
    assert note in "\n".join(conversion.notes)


@pytest.mark.parametrize(
    ("template", "reason"),
    [
        ('{{ regexReplaceAll "sesame" .Message "" }}', "uses `regexReplaceAll`"),
        ("{{ range .InvolvedObject.Labels }}{{ . }}{{ end }}", "uses `range`"),
        ("{{ $a := .Type }}", "uses `$a`"),
        ("{{ .Metadata.CreationTimestamp }}", "names .Metadata"),
        ("{{ .Values.cluster }}", "helm template"),
        ("{{ .InvolvedObject.Annotations.owner }}", "that kubetide does not keep"),
        ("{{ if .InvolvedObject.Deleted }}gone{{ end }}", "that kubetide does not keep"),
        ("{{ . }}", "prints an object"),
        ("{{ or .Count .Reason }}", "prints what can only be a condition"),
        ('{{ and "" .Reason }}', "prints what can only be a condition"),
        ("{{ if print .Count }}a{{ end }}", "has a number where text is needed"),
        ('{{ eq .Count "1" }}', "has text where a number is needed"),
        ('{{ dateInZone "15" now "Asia/Tokyo" }}', "a zone other than UTC"),
        ('{{ .LastTimestamp.Format "3pm" }}', "`pm` in a date"),
        ('{{ printf "%5s" .Type }}', "not plain"),
        ("{{ upper }}", "number of arguments"),
        ("{{ if .Type }}a", "no `end`"),
        ("{{ .Type ", "not closed"),
        ("{{ .Type" + ' | trimPrefix "a"' * 30 + " }}", "too long"),
        ("{{ " + "(" * 5000 + " }}", "nested too deeply"),
    ],
    ids=lambda text: text[:30],
)
def test_a_sink_is_left_out_rather_than_a_part_of_its_layout(template, reason):
    conversion = with_layout({"kept": "{{ .Type }}", "list": [template]})
    [note] = conversion.notes
    assert note.startswith("receivers[a]: left out, since stdout.layout.list[0] ")
    assert reason in note
    assert "sesame" not in note
    assert (sinks_in(conversion), conversion.is_complete) == ([], False)


WORDS = (
    '( ) | . $ " ` "a" -1 0 true .Type .Count .Labels .EventTime .Series .Format if with else end '
    "eq or not default index len printf date toJson list has trunc div now }} {{ - /* */"
)


@settings(max_examples=150, deadline=None)
@given(st.lists(st.sampled_from(WORDS.split()), max_size=6))
@example(['"', "{{", '"'])  # Braces that are quoted for Helm get a note of their own.
def test_any_template_is_left_out_or_gives_text(words):
    conversion = with_layout({"v": f"{{{{ {' '.join(words)} }}}}"})
    if sinks_in(conversion):
        assert all(isinstance(sent_for(conversion, event)["v"], str) for event in EVENTS)
    else:
        assert any("left out, since stdout.layout.v" in note for note in conversion.notes)
