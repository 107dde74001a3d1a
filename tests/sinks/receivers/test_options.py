import re
import subprocess
import sys

import pytest

from kubetide.sinks import receivers
from kubetide.sinks.config.sinks_file import InvalidFile
from kubetide.sinks.receiver import Delivery
from tests.sinks.receivers.helpers import gap, sink_of, version

URL = {"url": "http://127.0.0.1:1"}
BROKER = {"brokers": ["127.0.0.1:1"]}


@pytest.mark.parametrize(
    ("kind", "options", "problem"),
    [
        ("webhook", URL | {"template": '{"a": "{{ event.message }}"}'}, "as a YAML mapping"),
        ("webhook", URL | {"template": {"a": 1}, "batch": 5}, "`batch` must be 1"),
        ("webhook", URL | {"de_dot": True}, "only with `format: event-exporter`"),
        ("loki", URL | {"labels": ["namspace"]}, "Did you mean `namespace`"),
        ("loki", URL | {"labels": [f"labels.k{n}" for n in range(15)]}, "the limit is 15"),
        ("loki", URL | {"labels": ["labels.a.b", "labels.a/b"]}, "the name label_a_b"),
        ("loki", URL | {"tenant": "a\nb"}, "`tenant` takes"),
        ("alertmanager", URL | {"static_labels": {"a.b/c": "x"}}, "a name takes letters"),
        ("elasticsearch", URL | {"index": "Events-{2006}"}, "`index` starts with"),
        ("elasticsearch", URL | {"index": "a", "data_stream": "b"}, "together with `index`"),
        ("kafka", {"brokers": ["kafka://a:9092"]}, "HOST:PORT"),
        ("kafka", BROKER | {"username": "me"}, "all or none"),
        ("kafka", BROKER | {"sasl": "PLAIN", "username": "a", "password_env": "P"}, "`tls`"),
        ("kafka", BROKER | {"format": "protobuf", "omit_object": True}, "takes neither"),
    ],
)
def test_a_mistake_is_named(kind, options, problem):
    with pytest.raises(InvalidFile, match=problem):
        sink_of(kind, options)


@pytest.mark.parametrize("kind", sorted(receivers.TYPES.keys() - {"stdout", "file"}))
def test_a_dry_run_shows_events_and_gaps(kind):
    receiver = sink_of(
        kind, {"kafka": BROKER, "archive": {"url": "file:///a"}}.get(kind, URL)
    ).receiver("prod")
    assert "Back-off restarting" in receiver.preview(Delivery([version()]))
    assert "could not be resumed" in receiver.preview(Delivery([gap()]))


_WITHOUT_EXTRAS = """
import sys
sys.modules.update(dict.fromkeys(["aiokafka", "opentelemetry", "minijinja"]))
from kubetide.sinks.config import sinks_file as config
for sink in sys.argv[1:]:
    try:
        print(config.parse(b"sinks: [{name: a, %s}]" % sink.encode(), "f")[0].type)
    except config.InvalidFile as error:
        print(error)
"""


def test_an_extra_is_needed_only_where_it_is_used_and_then_named():
    sinks = ["loki: {url: 'http://a'}", "kafka: {brokers: 'a:1'}", "otlp: {url: 'http://a'}"]
    sinks.append("stdout: {template: {a: b}}")
    lines = subprocess.check_output([sys.executable, "-c", _WITHOUT_EXTRAS, *sinks], text=True)
    assert lines.startswith("loki\n")
    assert re.findall(r"pip install 'kubetide\[(\w+)\]'", lines) == ["kafka", "otlp", "templates"]
