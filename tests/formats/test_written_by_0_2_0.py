"""What 0.2.0 itself writes opens whole. These tests run the code of that release to get their data.

The samples beside this file were written when each format was new, which was before any release.
"""

import base64
import json
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from types import SimpleNamespace

import pytest

from kubetide.api.kubetide.v1 import Event, Gap, WatchEventsResponse
from kubetide.journal.retention import SPAN_VERSIONS
from kubetide.kafka import records as kafka_records
from tests.sinks.webhook import Webhook
from tests.support.events import stamp
from tests.support.messages import as_dict
from tests.support.released import release_0_2_0
from tests.support.server import KUBETIDE, Kubetide
from tests.support.stand_in import StandIn
from tests.support.waiting import wait_until

# Enough for the journal to have both sealed blocks and unsealed rows.
VERSIONS = SPAN_VERSIONS + 200
WARNINGS = [{"types": ["Warning"]}]
UNDELIVERED = [f"undelivered-{n}" for n in range(5)]

PUBLISH = """
import asyncio, json
from kubetide.api.kubetide.v1 import Event, Gap, WatchEventsResponse
from kubetide.core import fleet_records
from kubetide.sinks.receiver import DELIVERED
from kubetide.sinks.receivers.kafka_writer import KafkaWriter
from tests.formats.kafka_records import as_stored, edge, publish

KINDS = {"event": Event, "gap": Gap, "progress": WatchEventsResponse}

async def write(_writer, _name, messages):
    for message in messages:
        read = fleet_records.read(message.key, message.value, message.headers)
        value = KINDS[read.kind].parse(read.value).to_dict()
        print(json.dumps([as_stored(message), read.kind, read.cluster, read.position, value]))
    return DELIVERED

async def main():
    KafkaWriter.write = write
    async with edge("127.0.0.1:1", "unused") as sink:
        await publish(sink)

asyncio.run(main())
"""


@pytest.fixture(scope="module")
def release():
    return release_0_2_0()


def printed_by(command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def watched(server, count, **request):
    with server.watch(with_provenance=True, **request) as watch:
        watch.until(lambda _: len(watch.events) >= count and watch.responses[-1].live)
    return watch


def sinks_file(folder, url):
    sinks = [
        {"name": "plain"},
        {"name": "grouped", "group": {"by": ["object"], "wait": "1s"}},
    ]
    for sink in sinks:
        sink |= {"start": "earliest", "include": WARNINGS}
        sink["webhook"] = {"url": f"{url}/{sink['name']}"}
    (folder / "sinks.yaml").write_text(json.dumps({"sinks": sinks}))
    return folder / "sinks.yaml"


def add_warning(api, name, **fields):
    about = {"kind": "Pod", "namespace": "shop", "name": name}
    api.add(name, namespace="shop", type="Warning", involvedObject=about, **fields)


@pytest.fixture(scope="module")
def upgraded(release, tmp_path_factory):
    """A server of today's code, on the volume of a 0.2.0 server whose sinks had fallen behind."""
    folder, old = tmp_path_factory.mktemp("upgrade"), SimpleNamespace()
    with StandIn(folder) as api, Webhook() as webhook:
        flags = "--workloads=off", f"--sinks={sinks_file(folder, webhook.url)}"
        options = {"command": release.command, "env": release.env}
        with Kubetide.watching(api, flags=flags, **options) as server:
            with server.watch() as watch:
                old.first_cursor = watch.cursor
            for number in range(VERSIONS):
                name, count = f"e{number % 900}", 1 + number // 900
                api.add(name, namespace=f"team-{number % 3}", count=count, message=f"№ {number}")
            add_warning(api, "delivered", count=3)
            wait_until(lambda: webhook.taken("plain") and webhook.taken("grouped"), "deliveries")
            wait_until(lambda: is_idle(server), "the sinks to take the answers")
            old.later_cursor = watched(server, VERSIONS + 1, cursor=old.first_cursor).cursor
            webhook.status = 503
            for name in UNDELIVERED:
                add_warning(api, name)
            old.watch = watched(server, VERSIONS + 1 + len(UNDELIVERED), cursor=old.first_cursor)
            wait_until(lambda: has_blocks(server), "a span to be sealed")
            old.window = {
                "group_by": "GROUP_BY_NAMESPACE",
                "since": stamp(time.time() - 3600),
                "until": stamp(time.time() + 60),
            }
            old.summary = as_dict(server.call("SummarizeEvents", **old.window))
            old.export = folder / "export.jsonl"
            export = [*release.command, "export", f"--server={server.grpc}", "--namespace=team-1"]
            old.export.write_text(printed_by(export, env=release.env, cwd=folder))
            assert server.stop() == 0

            webhook.status, server.command, server.env = 200, KUBETIDE, {}
            server.start()
            yield SimpleNamespace(server=server, webhook=webhook, old=old)


def is_idle(server):
    return [sink.delivered for sink in server.call("GetStatus").sinks] == [1, 1]


def has_blocks(server):
    (journal,) = server.data_dir.glob("*.db")
    with closing(sqlite3.connect(f"{journal.as_uri()}?mode=ro", uri=True)) as db:
        return db.execute("SELECT count(*) FROM blocks").fetchone()[0]


def test_the_journal_has_every_version_as_it_was_served(upgraded):
    before = upgraded.old.watch
    after = watched(upgraded.server, len(before.events), cursor=upgraded.old.first_cursor)
    assert len(before.events) == VERSIONS + 1 + len(UNDELIVERED)
    assert (after.events, after.gaps) == (before.events, [])


def test_the_journal_gives_the_same_counts(upgraded):
    before = upgraded.old.summary
    after = as_dict(upgraded.server.call("SummarizeEvents", **upgraded.old.window))
    assert int(before["total"]) == VERSIONS + 3 + len(UNDELIVERED)
    for name in ("total", "buckets", "rows"):
        assert after[name] == before[name]


def test_a_subscribers_cursor_resumes_after_its_last_event(upgraded):
    watch = watched(upgraded.server, len(UNDELIVERED), cursor=upgraded.old.later_cursor)
    assert ([event.name for event in watch.events], watch.gaps) == (UNDELIVERED, [])


@pytest.mark.parametrize("sink", ["plain", "grouped"])
def test_a_sink_sends_what_was_waiting_and_nothing_else(upgraded, sink):
    webhook = upgraded.webhook
    wait_until(lambda: len(webhook.taken(sink)) > len(UNDELIVERED), "the rest to be delivered")
    assert sorted(event["name"] for event in webhook.taken(sink)) == ["delivered", *UNDELIVERED]
    assert [gap for post in webhook.posts for gap in post.gaps] == []


def test_an_export_has_every_version_as_it_was_served(upgraded):
    before = [event for event in upgraded.old.watch.events if event.namespace == "team-1"]
    with Kubetide("--from-file", upgraded.old.export) as server:
        after = watched(server, len(before), earliest=True).events
    # A file is served in the order of its events' times.
    assert sorted(after, key=lambda event: int(event.resource_version)) == before


def test_kafka_records_are_read_as_that_release_read_them(release):
    printed = printed_by([sys.executable, "-c", PUBLISH], cwd=release.path, env=release.env)
    published = [json.loads(line) for line in printed.splitlines()]
    kinds = {"event": Event, "gap": Gap, "progress": WatchEventsResponse}
    assert {kind for _, kind, *_ in published} == kinds.keys()
    for stored, *expected in published:
        headers = [(name, text.encode()) for name, text in stored["headers"].items()]
        read = kafka_records.read(
            stored["key"].encode(), base64.b64decode(stored["value"]), headers
        )
        value = kinds[read.kind].parse(read.value).to_dict()
        assert json.loads(json.dumps([read.kind, read.cluster, read.position, value])) == expected
