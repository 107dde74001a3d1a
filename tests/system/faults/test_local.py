"""Faults of the machine that kubetide runs on."""

import os
import resource
import sqlite3
import threading
import time
from contextlib import closing

import grpc
import pytest

from tests.support.messages import UPSTREAM
from tests.support.server import Client, Kubetide
from tests.support.stand_in import frame


def names(events):
    return [event.name for event in events]


def test_kill_9_during_a_relist_repeats_and_recounts_nothing(api):
    missed = [f"missed-{letter}" for letter in "fedcba"]
    halfway = threading.Event()

    def expired(call):
        for name in missed:
            api.add(name, count=3)
        gone(call)

    def gone(call):
        call.begin()
        call.send(frame("ERROR", {"code": 410}))
        call.send(b"")

    with Kubetide.watching(api) as server:
        with server.watch() as watch:
            api.add("sent")
            watch.until_event("sent")
        api.page_limit = 4
        api.faults["page"].append(lambda call: (halfway.set(), call.hang()))
        api.faults["watch"].append(expired)
        api.end_watches()
        assert halfway.wait(60)
        counted_before = server.metric("kubetide_events_total")
        assert counted_before == 1
        server.kill()

        api.faults["watch"].append(gone)
        server.start()
        with server.watch(cursor=watch.cursor) as resumed:
            assert names(resumed.until_event(missed[-1]).events) == missed
            assert [gap.kind for gap in resumed.gaps] == [UPSTREAM]
        assert counted_before + server.metric("kubetide_events_total") == 1 + 6 * 3
        assert server.call("SummarizeEvents").total == 1 + 6 * 3
        with server.watch(earliest=True) as replay:
            assert names(replay.until_live().events) == ["sent", *missed]


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
def test_a_full_disk_stops_ingest_keeps_serving_and_recovers(api):
    def limit_files_to(size):
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    with Kubetide.watching(api) as server, server.watch() as watch:
        api.add("stored")
        watch.until_event("stored")
        (log,) = server.data_dir.glob("*-wal")
        limit_files_to(log.stat().st_size + 100_000)
        waiting = [f"waiting-{number}" for number in range(5)]
        for name in waiting:
            api.add(name, message=os.urandom(100_000).hex())

        watch.until(lambda _: watch.responses[-1].stale)
        assert "Is its disk full?" in server.call("GetStatus").journal.error
        assert names(server.call("ListEvents").events) == ["stored"]
        assert server.is_ready()

        limit_files_to(resource.RLIM_INFINITY)
        assert names(watch.until_event(waiting[-1]).events) == ["stored", *waiting]
        assert not watch.gaps
        assert server.metric("kubetide_events_total") == 6
        assert server.call("GetStatus").journal.error == ""


def set_version(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 3")


def test_a_journal_that_cannot_be_opened_is_explained_and_left_as_it_is(api):
    with Kubetide.watching(api) as server:
        server.stop()
        (path,) = server.data_dir.glob("*.db")
        whole = path.read_bytes()
        for spoil, message in (
            (set_version, "has format 3, and this kubetide reads up to 2"),
            (lambda path: path.write_bytes(b"not a database" * 500), "is damaged"),
            (lambda path: path.write_bytes(whole[:5000]), "is damaged"),
            (lambda path: path.write_bytes(b""), "is damaged"),
        ):
            spoil(path)
            spoiled = path.read_bytes()
            run = server.run_until_exit()
            (line,) = run.stderr.splitlines()
            assert (run.returncode, message in line, str(path) in line) == (1, True, True), line
            assert path.read_bytes() == spoiled


def test_sigterm_ends_streams_with_unavailable_and_exits_within_five_seconds(api):
    for number in range(30):
        api.add(f"large-{number}", message="x" * 500_000)
    with Kubetide.watching(api) as server, server.watch() as watch:
        idle, stuck = Client(server.grpc), Client(server.grpc)
        idle.call("GetStatus")
        unread = stuck.stream(earliest=True)
        next(unread)

        asked_at = time.monotonic()
        assert server.stop() == 0
        assert time.monotonic() - asked_at < 5
        with pytest.raises(grpc.RpcError) as ended:
            watch.until(lambda _: False)
        assert ended.value.code() is grpc.StatusCode.UNAVAILABLE
        assert ended.value.details() == "the server is shutting down"
        idle.close()
        stuck.close()
