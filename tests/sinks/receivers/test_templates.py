import json

import pytest

from kubetide.sinks.config.sinks_file import InvalidFile
from kubetide.sinks.receiver import Delivery
from kubetide.sinks.receivers.support.templates import TemplateFailed
from tests.sinks.receivers.helpers import PAGE, group, sink_of, version


def rendered(source, event=None):
    receiver = sink_of("stdout", {"template": {"v": source}}).receiver("prod")
    return json.loads(receiver.preview(Delivery([event or version(labels={"a": "b"})])))["v"]


@pytest.mark.parametrize(
    ("source", "value"),
    [
        ("{{ event.labels }}", {"a": "b"}),
        ("is {{ event.labels }}", 'is {"a":"b"}'),
        ("{{ event.labels | tojson }}", '{"a":"b"}'),
        ("{{ event.object.related.name }}", None),
        ("[{{ event.labels.none }}]", "[]"),
        ("{{ 'a|b is c }}' }} it's | here", "a|b is c }} it's | here"),
        ("{{ event.count is odd }}", True),
        ("{{ event.count }}{{ event.count }}", "11"),
        (
            "{% for k, v in event.labels | items %}{{ loop.index }}{{ k }}={{ v }}{% endfor %}",
            "1a=b",
        ),
        (["{{ event.type | lower }}", 5, True, None], ["warning", 5, True, None]),
        ("{{ (event.message).__class__ }}{{ (event.labels.get).__self__ }}", ""),
        (
            "{{ event.labels.get('a') }}{{ event.reason[:4] }}{{ event['type'].lower() }}",
            "bBackwarning",
        ),
        ("{% for event in [{'x': 1}] %}{{ event.x }}{% endfor %}{{ 'event.x' }}", "1event.x"),
        (
            "{{ '2026-03-01T11:02:03.45+01:00' | strftime('%-d %b %Y %H:%M:%S.%L') }}",
            "1 Mar 2026 10:02:03.450",
        ),
        ("{{ '1970-01-01T00:01:00Z' | strftime('%s%%') }}{{ none | strftime('%Y') }}", "60%"),
        ("""{{ 'a "b" <c>' | quote }}""", r'"a \"b\" <c>"'),
        ("{{ ('abc' | sha256)[:8] }}", "ba7816bf"),
    ],
)
def test_values(source, value):
    assert rendered(source) == value


def test_a_group_and_a_link_are_at_hand():
    count, link = rendered(["{{ group.count }}", "{{ link }}"], version(group=group(count=7)))
    assert count == 7
    assert link.startswith(f"{PAGE}/?namespace=shop&workload=Deployment%2Fweb")


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("{% for a in range(999) %}{% for b in range(999) %}{% endfor %}{% endfor %}", "Fuel"),
        ("{% for a in range(999) %}{{ event.message * 99 }}{% endfor %}", "over 1,048,576"),
        ("{{ event.labels.clear() }}", "clear"),
    ],
)
def test_steps_and_output_are_bounded_and_nothing_can_be_changed(source, problem):
    with pytest.raises(TemplateFailed, match=problem):
        rendered(source)


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("{{ event.mesage }}", "template.v: mesage is not known here. Did you mean `message`"),
        ("{{ event.workload.nmae }}", "nmae is not known here. Did you mean `name`"),
        ("{{ event['regarding']['Kind'] }}", "Did you mean `kind`"),
        ("{{ event.object.source.zone }}", "zone is not known here. Choose from component, host"),
        ("{{ event.owners[0].knd }}", "Did you mean `kind`"),
        ("{{ event.owners.kind }}", r"is a list, so write event.owners\[0\].kind"),
        ("{% for o in event.owners if o.name %}{{ o.knd }}{% endfor %}", "Did you mean `kind`"),
        ("{{ event.labels[event.reasn] }}", "Did you mean `reason`"),
        ("{{ event.labels.example.com }}", "Write a key with dots as"),
        ("{{ event.lastSeen.seconds }}", "event.lastSeen has no fields"),
        ("{{ event.namespace_labels.team }}", "Did you mean `namespaceLabels`"),
        ("{{ event.provenance }}", "provenance is not known"),
        ("{% if group.is_repeat %}again{% endif %}", "Did you mean `isRepeat`"),
        ("${event.reason}", "write {{ event.reason }}"),
        ({"{{ event.reason }}": 1}, "a key is not filled in"),
        ("{{ evnt.message }}", "Did you mean `event`"),
        ("{{ .Message }}", "template.v: unexpected"),
        ("{{ event.message | uper }}", "uper"),
        ("{% include 'sinks.yaml' %}", "cannot use `include`"),
        ("{%- set s = 'a' %}", "cannot use `set`"),
        ("{% for a in [1 % 2] recursive %}{{ loop([a]) }}{% endfor %}", "cannot use `recursive`"),
    ],
)
def test_a_mistake_is_found_when_the_file_is_read(source, problem):
    with pytest.raises(InvalidFile, match=problem):
        rendered(source)


def test_every_unknown_field_of_the_exporters_format_is_named():
    template = {"text": "{{ event.Reason }} on {{ event.InvolvedObject.Name }}"}
    with pytest.raises(
        InvalidFile, match=r"Reason is not.* `reason`\? InvolvedObject is not known"
    ):
        sink_of("stdout", {"format": "event-exporter", "template": template})


def paths_in(value, path):
    yield path
    if isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from paths_in(each, f"{path}[{key!r}]")


@pytest.mark.parametrize("form", ["json", "event-exporter"])
def test_every_field_that_is_sent_can_be_named(form):
    series = {"count": 2, "lastObservedTime": "2026-03-01T10:00:00.000000Z"}
    event = version(labels={"a.b/c": "d"}, group=group(), series=series, related={"kind": "Node"})
    event.event.owners.add(kind="Deployment", name="web")

    def sent(**options):
        receiver = sink_of("stdout", {"format": form} | options).receiver("prod")
        return json.loads(receiver.preview(Delivery([event])))

    whole = sent()
    paths = [*paths_in(whole, "event")]
    values = sent(template=[f"{{{{ {path} }}}}" for path in paths])
    assert len(paths) > 30
    assert values == [eval(path, {"event": whole}) for path in paths]


@pytest.mark.parametrize(
    ("kind", "option", "value"),
    [
        ("webhook", "url", "https://a.test/{{event.namespace}}"),
        ("webhook", "headers", {"X-Reason": "{{ event.reason }}"}),
        ("loki", "static_labels", {"team": "{{ event.labels.team }}"}),
        ("alertmanager", "static_labels", {"severity": "{% if group %}page{% endif %}"}),
        ("file", "path", "/var/log/{{ event.namespace }}.json"),
    ],
)
def test_a_template_is_refused_in_an_option_that_is_not_filled_in(kind, option, value):
    address = {} if kind == "file" else {"url": "https://a.test"}
    with pytest.raises(InvalidFile, match=f"`{option}` is not filled in"):
        sink_of(kind, address | {option: value})
