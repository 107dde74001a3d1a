import itertools
import json
import math
import re
from fnmatch import fnmatchcase
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from kubetide.codec import wire
from kubetide.filters.expressions import Verdict, compile_expression
from kubetide.sinks.config import sinks_file
from kubetide.sinks.from_exporter import convert
from tests.sinks.from_exporter.helpers import one_receiver, sent_for, sinks_in
from tests.sinks.receivers.helpers import version

SAMPLE = (Path(__file__).parent / "event_exporter.yaml").read_text()


def test_each_receiver_is_carried_over():
    text, *_ = convert(SAMPLE)
    sinks = {sink.pop("name"): sink for sink in yaml.safe_load(text)["sinks"]}
    assert [sink.name for sink in sinks_file.parse(text.encode(), "")] == list(sinks)
    assert list(sinks) == ["dump", "hook", "chat", "search-index", "logs", "bus"]
    assert sinks["chat"]["include"] == [
        {"reasons": ["*BackOff*", "Failed*"], "expression": "event.count >= 3"}
    ]
    assert sinks["chat"]["exclude"] == [{"namespaces": ["kube-system"]}, {"types": ["Normal"]}]
    assert sinks["chat"]["slack"]["bearer_token_env"] == "SLACK_TOKEN"
    assert '.matches("1.10")' in sinks["hook"]["include"][0]["expression"]
    hook = sinks["hook"]["webhook"]
    assert hook["headers"] == {"X-API-Key": {"env": "SINK_HOOK_X_API_KEY"}, "X-Team": "pay"}
    assert hook["bearer_token_env"] == "HOOK_TOKEN"
    assert sinks["search-index"]["elasticsearch"] == {
        "url": "https://search.example.com:9200",
        "ca_file": "/etc/search/ca.crt",
        "username": "writer",
        "password_env": "SEARCH_PASSWORD",
        "index": "kube-events-%Y-%m-%d",
        "install_template": False,
        "format": "event-exporter",
    }
    assert sinks["logs"]["loki"]["static_labels"] == {"app": "events"}
    assert (sinks["bus"]["kafka"]["tls"], sinks["bus"]["kafka"]["sasl"]) == (True, "SCRAM-SHA-512")


def test_all_that_is_left_behind_is_named_and_no_secret_is_shown():
    text, notes, _ = convert(SAMPLE)
    assert {where for note in notes for where in note.partition(": ")[0].split(", ")} == {
        "clusterName",
        "logLevel",
        "maxEventAgeSeconds",
        "receivers[bus].kafka",
        "receivers[bus].kafka.sasl.password",
        "receivers[chat].slack",
        "receivers[dump].stdout",
        "receivers[hook].webhook",
        "receivers[hook].webhook.headers.X-API-Key",
        "receivers[hook].webhook.layout.labels",
        "receivers[logs].loki",
        "receivers[Search_Index].opensearch",
        "receivers[pager]",
        "route.routes[1].drop[0].namespace",
        "route.routes[1].match[0].labels",
        "route.routes[1].match[1].minCount",
    }
    assert not re.search("in-the-file|third-secret", text + "".join(notes))


def test_only_an_events_first_version_is_sent_unless_the_sink_groups():
    sinks = sinks_file.parse(convert(SAMPLE).text.encode(), "")
    assert [sink.name for sink in sinks if sink.repeat_seconds != math.inf] == ["chat"]
    assert [sink.name for sink in sinks if sink.group] == ["chat"]


HOOK = {"endpoint": "https://a.test"}
SEARCH = {"hosts": ["https://a.test"]}
AVRO = {"topic": "a", "brokers": ["a:9092"], "avro": {"schemaID": "1", "schema": "{}"}}


@pytest.mark.parametrize(
    ("receiver", "rule", "note"),
    [
        ({"stdout": {}}, {"reasn": "A"}, "reasn: the exporter's rules have no such key"),
        ({"stdout": {}}, {"component": "default-scheduler"}, "only `source.component`"),
        ({"stdout": {}}, {"minCount": 5}, "once its count has risen"),
        ({"stdout": {}}, {"kind": "Node", "labels": {"a": "b"}}, "has --workload-kind nodes"),
        ({"stdout": {}}, {}, "lacks `annotations`"),
        ({"stdout": {"layout": {}}}, {}, "kubetide sends the event"),
        ({"stdout": {"colour": "red"}}, {}, "colour: kubetide has no such setting"),
        ({"file": {"path": "/a"}}, {}, "maxbackups: the exporter kept every full file"),
        ({"file": {"path": "/a", "maxbackups": 5000}}, {}, "kubetide keeps 1,000"),
        ({"webhook": HOOK}, {}, "ignores HTTPS_PROXY"),
        ({"webhook": HOOK}, {}, "the reason KubetideGap"),
        ({"webhook": HOOK}, {}, "is sent when it next repeats"),
        (
            {"webhook": {"endpoint": "https://${HOST}/a"}},
            {},
            "with its variables filled in, in the environment variable SINK_A_ENDPOINT",
        ),
        ({"webhook": HOOK | {"headers": {"Authorization": "Bearer a"}}}, {}, "its whole value in"),
        ({"loki": {"url": "https://a"}}, {}, "the event's own time"),
        ({"loki": {"url": "https://a", "tls": {"insecureSkipVerify": True}}}, {}, "verifies"),
        ({"loki": {"url": "https://a/api/prom/push"}}, {}, "adds /loki/api/v1/push"),
        ({"loki": {"url": "https://a"}}, {}, 'service_name="kubetide"'),
        ({"loki": {"url": "https://a", "streamLabels": {"a": "{{ .UID }}"}}}, {}, "is dropped"),
        ({"elasticsearch": {"cloudID": "a:b"}}, {}, "variable SINK_A_CLOUDID"),
        ({"elasticsearch": SEARCH | {"indexFormat": "a-{2006-1-2}"}}, {}, "two digits"),
        ({"slack": {"channel": "#a", "message": "<!here>"}}, {}, "escaped its mentions"),
        ({"teams": HOOK | {"layout": {"reason": "a"}}}, {}, "only `message` is kept"),
        ({"kafka": AVRO | {"layout": {"a": "b"}}}, {}, "keyed by cluster"),
    ],
)
def test_each_difference_is_named(receiver, rule, note):
    conversion = one_receiver(receiver, rule)
    assert note in "\n".join(conversion.notes)
    assert (len(sinks_in(conversion)), conversion.is_complete) == (1, True)


@pytest.mark.parametrize(
    ("receiver", "rule", "note"),
    [
        ({"sqs": {}}, {}, "kubetide has no sqs receiver"),
        ({"pipe": {"path": "/run/events"}}, {}, "kubetide has no pipe receiver"),
        ({"kafka": AVRO}, {}, "its records are Avro"),
        ({"stdout": {}}, {"annotations": {"a": "b"}}, "the whole rule is left out"),
        ({"stdout": {}}, {"receiver": "b"}, "'b', which is not among the receivers"),
        ({"stdout": {"deDot": "true|false"}}, {}, "since stdout.deDot must be true or false"),
        ({"webhook": {"endpoint": "hooks.example.com"}}, {}, "its sink is not valid: `url`"),
        ({"webhook": HOOK | {"headers": {"Tenant": "{{ .Namespace }}"}}}, {}, "is a template"),
        ({"opensearch": SEARCH | {"indexFormat": "a-{2024-05-16}"}}, {}, "written 2006, 01"),
        ({"opensearch": SEARCH | {"indexFormat": "a-{2020-09-08}"}}, {}, "written 2006, 01"),
    ],
)
def test_a_receiver_that_cannot_do_as_before_is_left_out(receiver, rule, note):
    conversion = one_receiver(receiver, rule)
    assert note in "\n".join(conversion.notes)
    assert (sinks_in(conversion), conversion.is_complete) == ([], False)


@pytest.mark.parametrize(
    ("receiver", "rule"),
    [({"stdout": {}}, {"namespace": "${NS}"}), ({"stdout": {"layout": {"a": "$A ${NS}"}}}, {})],
)
def test_a_variable_that_remains_makes_it_incomplete(receiver, rule):
    conversion = one_receiver(receiver, rule)
    assert "does not expand ${NS}" in "\n".join(conversion.notes)
    assert (len(sinks_in(conversion)), conversion.is_complete) == (1, False)


@pytest.mark.parametrize(
    ("receiver", "option", "value"),
    [
        ({"elasticsearch": SEARCH | {"indexFormat": "v1-{06.1.2-15}"}}, "index", "v1-%y.%m.%d-%H"),
        ({"file": {"path": "/a", "maxbackups": 9}}, "keep", 9),
        ({"webhook": HOOK | {"headers": {"A": '{{ env "B" }}'}}}, "headers", {"A": {"env": "B"}}),
        (
            {"loki": {"url": "https://a", "streamLabels": {"namespace": "{{ .Namespace }}"}}},
            "labels",
            ["namespace"],
        ),
    ],
)
def test_an_option_is_rewritten(receiver, option, value):
    [sink] = sinks_in(one_receiver(receiver))
    assert sink[next(iter(receiver))][option] == value


@pytest.mark.parametrize(
    ("channel", "allowed", "with_label", "without"),
    [
        ("@{{ .InvolvedObject.Labels.team }}", "@*", "@pay", "#kubetide"),
        (
            "#{{ .InvolvedObject.Labels.team | lower }}-alerts",
            "#*-alerts",
            "#pay-alerts",
            "#kubetide",
        ),
        ('{{ index .InvolvedObject.Labels "team" | default "ops" }}', "*", "pay", "ops"),
        (
            '{{ if eq .InvolvedObject.Labels.team "pay" }}#money{{ else }}#ops{{ end }}',
            "*",
            "#money",
            "#ops",
        ),
        (
            "{{ with .InvolvedObject.Labels.team }}#{{ . }}{{ else }}#ops{{ end }}",
            "*",
            "#pay",
            "#ops",
        ),
    ],
)
def test_a_channel_taken_from_a_label(channel, allowed, with_label, without):
    conversion = one_receiver({"slack": {"token": "$T", "channel": channel}})
    assert conversion.is_complete, conversion.notes
    [sink] = sinks_file.parse(conversion.text.encode(), "")
    receiver = sink.receiver("prod")
    routes = [receiver.route_of(version(labels=labels)) for labels in ({"team": "pay"}, {})]
    assert [route.channel for route in routes] == [with_label, without]
    assert sink.options.allowed_channels == (allowed,)
    assert "change `fallback_channel`" in "\n".join(conversion.notes)


def test_a_chat_message_keeps_its_title_and_its_fields():
    fields = {"why": "{{ .Reason }}", "in": "{{ .Namespace }}"}
    slack = {"channel": "#a", "title": "Prod", "message": "{{ .Type }}!\n", "fields": fields}
    message = json.dumps(sent_for(one_receiver({"slack": slack}), version()))
    assert r"Prod\nWarning!\nin: shop\nwhy: BackOff" in message


@pytest.mark.parametrize(
    "receiver",
    [
        {"teams": {"endpoint": "https://a.test/workflows/1?sig=sesame"}},
        {"webhook": {"endpoint": "https://a.test/services/T1/B1/sesame0123456789abcdefgh"}},
        {"loki": {"url": "https://me:sesame@a.test/loki/api/v1/push"}},
        {"webhook": {"endpoint": "https://a.test", "headers": {"Cookie": "id=sesame"}}},
    ],
)
def test_a_credential_in_an_address_or_a_cookie_is_not_copied(receiver):
    text, notes, _ = one_receiver(receiver)
    assert "env: SINK_A_" in text
    assert "sesame" not in text + "".join(notes)


@pytest.mark.parametrize("kind", ["file", "pipe"])
def test_a_file_that_is_standard_output_becomes_stdout(kind):
    [sink] = sinks_in(one_receiver({kind: {"path": "/dev/stdout", "maxsize": 5}}))
    assert sink == {"name": "a", "repeats": "first", "stdout": {"format": "event-exporter"}}


def test_a_second_writer_of_one_file_is_left_out_and_named():
    receivers = [{"name": name, "file": {"path": "/a"}} for name in "ab"]
    route = {"match": [{"receiver": name} for name in "ab"]}
    text, [*_, note], _ = convert(yaml.safe_dump({"route": route, "receivers": receivers}))
    assert [sink.name for sink in sinks_file.parse(text.encode(), "")] == ["a"]
    assert "a writes to this file too" in note


def test_an_expression_is_spared_the_events_that_begin_otherwise():
    text, *_ = one_receiver({"stdout": {}}, {"namespace": "^(ci|pr)-[0-9]+$"})
    [found] = yaml.safe_load(text)["sinks"][0]["include"]
    assert found["namespaces"] == ["ci-*", "pr-*"]
    assert found["expression"] == 'event.namespace.matches("^(ci|pr)-[0-9]+$")'


def test_a_rule_on_plain_words_also_matches_a_long_message():
    text, *_ = one_receiver({"stdout": {}}, {"message": "OOM killed"})
    [sink] = sinks_file.parse(text.encode(), "")
    messages = ("x" * 50_000 + "OOM killed", "oom killed")
    matches = [passes(sink.include, version(message=each).event) for each in messages]
    assert matches == [True, False]


def test_more_rules_than_a_sink_may_have_expressions():
    drops = [{"message": f"noise {number}$", "kind": "Pod"} for number in range(30)]
    route = {"drop": [*drops, {"type": "Normal"}], "match": [{"receiver": "a"}]}
    conversion = convert(
        yaml.safe_dump({"route": route, "receivers": [{"name": "a", "stdout": {}}]})
    )
    [sink] = sinks_file.parse(conversion.text.encode(), "")
    events = [version(message=f"noise {number}").event for number in range(31)]
    assert [passes(sink.exclude, event) for event in events] == [True] * 30 + [False]
    assert passes(sink.exclude, version(type="Normal").event)


BEGUN = ["^(pre|pro)[a-z]+$", "^pre?[a-z]d$", "^(pre)?prod", "^pr.x|dev", "^(pre|)pro.$"]
RULES = st.fixed_dictionaries(
    {},
    optional={
        "namespace": st.sampled_from(
            ["prod", "^prod$", "^(dev|prod)$", "^pre.*|v$", "d.v", "*a", *BEGUN]
        ),
        "type": st.sampled_from(["Warning", "^N"]),
        "minCount": st.sampled_from([1, 2]),
        "labels": st.sampled_from([{"team": "pay"}, {"team": ""}]),
        "receiver": st.sampled_from("ab"),
    },
)


def routes(children):
    rules = st.lists(RULES, max_size=2)
    always = {"match": st.lists(RULES, min_size=1, max_size=2), "routes": children}
    return st.fixed_dictionaries(always, optional={"drop": rules})


def exporter_matches(rule, event):
    def found(pattern, text):
        return pattern != "*a" and text is not None and re.search(pattern, text)

    return (
        all(found(rule.get(key, ""), event[key]) for key in ("namespace", "type"))
        and all(found(v, event["labels"].get(k)) for k, v in rule.get("labels", {}).items())
        and event["count"] >= rule.get("minCount", 0)
    )


def exporter_sends_to(route, event):
    """The exporter's routing, as its documents describe it."""
    if any(exporter_matches(rule, event) for rule in route.get("drop", [])):
        return set()
    matched = [rule for rule in route["match"] if exporter_matches(rule, event)]
    names = {rule["receiver"] for rule in matched if "receiver" in rule}
    children = route["routes"] if len(matched) == len(route["match"]) else []
    return names.union(*(exporter_sends_to(child, event) for child in children))


def is_true(expression, event):
    frame = wire.framed(event.SerializeToString())
    return compile_expression(expression).evaluate(frame) is Verdict.MATCH


def passes(filters, event):
    return any(
        (not each.namespaces or any(fnmatchcase(event.namespace, it) for it in each.namespaces))
        and (not each.types or event.type in each.types)
        and (not each.expression or is_true(each.expression, event))
        for each in filters
    )


EVENTS = [
    {"namespace": namespace, "type": kind, "count": count, "labels": labels}
    for namespace, kind, count, labels in itertools.product(
        ("prod", "preprod", "dev"), ("Normal", "Warning"), (1, 2), ({}, {"team": "payments"})
    )
]


@settings(max_examples=60, deadline=None)
@given(routes(st.lists(routes(st.lists(routes(st.just([])), max_size=1)), max_size=2)))
def test_each_event_goes_where_the_exporter_sent_it(route):
    receivers = [{"name": name, "stdout": {}} for name in "ab"]
    text, *_ = convert(yaml.safe_dump({"route": route, "receivers": receivers}))
    sinks = sinks_file.parse(text.encode(), "")
    for fields in EVENTS:
        event = version(**fields).event
        included = [sink for sink in sinks if not sink.include or passes(sink.include, event)]
        chosen = {sink.name for sink in included if not passes(sink.exclude, event)}
        assert chosen == exporter_sends_to(route, fields), (fields, text)


@pytest.mark.parametrize(
    ("pattern", "note"),
    [
        ("the limit is (5", "is not a regular expression"),
        (r"\pL+", "costs too much"),
        ("a." * 600, "the limit is 1,024"),
    ],
)
def test_an_invalid_pattern_is_told_from_one_that_is_over_a_limit(pattern, note):
    notes = " ".join(one_receiver({"stdout": {}}, {"message": pattern}).notes)
    assert note in notes
    assert ("never matched" in notes) == (note == "is not a regular expression")
