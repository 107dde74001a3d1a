"""The runner's part: where a sink starts and goes on, and what it does when a receiver fails."""

import asyncio
import itertools
import shutil
import sqlite3
import time

import pytest

from kubetide.api.kubetide.v1 import EventFilter, GapKind
from kubetide.feed.batch import Batch
from kubetide.options.base import Duration, Grouping, Unusable
from kubetide.sinks.delivery import deliverer
from kubetide.sinks.delivery.checkpoints import decode
from kubetide.sinks.receiver import DELIVERED, Digest, Rate, TryAgain
from tests.sinks.helpers import Scripted, in_background, name_of, names, numbered, running
from tests.support.events import make_event
from tests.support.in_process import open_replica
from tests.support.waiting import eventually


def saved_in(folder):
    file = folder / "test.json"
    return file.exists() and decode(file.read_bytes(), file)


async def never(_):
    await asyncio.Event().wait()


async def test_start_now_leaves_out_the_first_list_and_earliest_does_not(tmp_path, quick):
    fresh, whole = Scripted(), Scripted()
    async with (
        open_replica(tmp_path / "journal.db") as replica,
        running(replica, tmp_path, fresh, "fresh", start="now") as health,
        running(replica, tmp_path, whole, "whole"),
    ):
        await replica.list_at(3, *numbered(2, 3))
        await eventually(lambda: health.sending, "the sink to start")
        await replica.append(*numbered(4, 5))
        await fresh.until("e5")
        await whole.until("e5")
    assert fresh.names == [GapKind.EXPIRED, *names(4, 5)]
    assert whole.names == names(2, 5)


async def test_a_cursor_belongs_to_the_name_whatever_else_changes(replica, tmp_path):
    await replica.append(*numbered(2, 3))
    async with running(replica, tmp_path, first := Scripted()):
        await first.until("e3")
    await replica.append(*numbered(4, 4), *numbered(5, 5, type="Warning"))
    warnings = [EventFilter(types=["Warning"])]
    async with running(replica, tmp_path, same := Scripted(), start="now", include=warnings):
        await same.until("e5")
    async with running(replica, tmp_path, renamed := Scripted(), "other"):
        await renamed.until("e5")
    assert same.names == ["e5"]
    assert renamed.names == names(2, 5)


async def test_a_sink_that_never_delivered_still_keeps_where_it_started(replica, tmp_path):
    async with running(replica, tmp_path, Scripted(never), start="now") as health:
        await eventually(lambda: health.sending, "the sink to start")
    await replica.append(*numbered(2, 3))
    async with running(replica, tmp_path, receiver := Scripted(), start="now"):
        await receiver.until("e3")
    assert receiver.names == [GapKind.EXPIRED, *names(2, 3)]


def _raise(error):
    raise error


@pytest.mark.parametrize(
    ("failure", "shown"),
    [
        (lambda: TryAgain("it answered 503"), "it answered 503"),
        (lambda: TryAgain("it answered 401", needs_operator=True), "it answered 401"),
        (lambda: _raise(Unusable("no such secret")), "no such secret"),
        (lambda: _raise(KeyError("bug")), "KeyError: 'bug'"),
        (list, "the receiver answered for 0 of 3 items"),
    ],
)
async def test_a_failure_is_shown_and_retried_and_nothing_overtakes(
    replica, tmp_path, failure, shown
):
    await replica.append(*numbered(2, 4))
    receiver = Scripted(lambda _: failure())
    async with running(replica, tmp_path, receiver) as health:
        await eventually(lambda: health.failures >= 5, "several tries")
        await replica.append(*numbered(5, 6))
        assert (health.status().error, health.delivered) == (shown, 0)
        assert health.lag() > 0
        receiver.answer = lambda _: DELIVERED
        await receiver.until("e6")
        assert (health.status().error, health.delivered, health.lag()) == ("", 5, 0)
    assert receiver.names == names(2, 6)
    assert len({each.id for each in receiver.tries[:6]}) == 1


async def test_the_back_off_grows_and_starts_over_after_a_delivery(replica, tmp_path, monkeypatch):
    in_a_row = []
    monkeypatch.setattr(deliverer, "retry_delay", lambda count, **_: in_a_row.append(count) or 0)
    answers = itertools.cycle([TryAgain("busy"), TryAgain("busy"), DELIVERED])
    async with running(replica, tmp_path, receiver := Scripted(lambda _: next(answers))):
        for number in (2, 3):
            await replica.append(*numbered(number, number))
            await receiver.until(f"e{number}")
    assert in_a_row == [1, 2, 1, 2]


async def test_the_pause_that_a_receiver_asks_for_is_kept(replica, tmp_path):
    tried_at = []

    def answer(_):
        tried_at.append(time.monotonic())
        return DELIVERED if tried_at[1:] else TryAgain("slow down", after=0.3)

    await replica.append(*numbered(2, 2))
    async with running(replica, tmp_path, receiver := Scripted(answer)):
        await receiver.until("e2")
    assert tried_at[1] - tried_at[0] >= 0.3


async def test_a_time_out_makes_batches_smaller_and_success_lets_them_grow(replica, tmp_path):
    async def answer(delivery):
        if len(delivery.items) <= most:
            return DELIVERED
        return await asyncio.sleep(0.05, TryAgain("no answer", timed_out=True))

    most = 40
    await replica.append(*numbered(2, 601))
    async with running(replica, tmp_path, receiver := Scripted(answer)):
        await receiver.until("e601")
        assert receiver.names == names(2, 601)
        most = 500
        receiver.tries.clear()
        await replica.append(*numbered(602, 1601))
        await receiver.until("e1601")
    assert max(len(each.items) for each in receiver.tries) > 100


async def test_a_sink_that_is_still_searching_a_backlog_is_not_up_to_date(replica, tmp_path):
    async def follow(_):
        yield Batch(b"", [], "a", live=False)
        await searched.wait()
        yield Batch(b"", [], "b", live=True)
        await never(None)

    searched, replica.feed.follow = asyncio.Event(), follow
    async with running(replica, tmp_path, Scripted()) as health:
        await eventually(lambda: health.lag() > 0.05, "the lag to grow")
        searched.set()
        await eventually(lambda: health.lag() == 0, "the lag to end")


async def test_only_the_items_that_failed_are_sent_again(replica, tmp_path):
    answers = iter([[DELIVERED, TryAgain("busy"), DELIVERED], DELIVERED])
    await replica.append(*numbered(2, 4))
    async with running(replica, tmp_path, receiver := Scripted(lambda _: next(answers))) as health:
        await receiver.until("e3")
    assert [[*map(name_of, each.items)] for each in receiver.tries] == [names(2, 4), ["e3"]]
    assert (health.delivered, health.failures) == (3, 1)


async def test_deliveries_keep_to_the_receivers_limits(replica, tmp_path):
    await replica.append(*numbered(2, 6), *numbered(7, 7, message="x" * 9000), *numbered(8, 8))
    async with running(replica, tmp_path, receiver := Scripted(items=3, size=5000)):
        await receiver.until("e8")
    assert [len(each.items) for each in receiver.tries] == [3, 2, 1, 1]


async def test_the_rate_is_kept(replica, tmp_path):
    sent_at = []
    await replica.append(*numbered(2, 7))
    receiver = Scripted(
        lambda _: sent_at.append(time.monotonic()) or DELIVERED, items=1, rate=Rate(2, 0.1)
    )
    async with running(replica, tmp_path, receiver):
        await receiver.until("e7")
    assert all(later - earlier >= 0.1 for earlier, later in zip(sent_at, sent_at[2:], strict=False))


async def test_a_crash_within_a_batch_repeats_nothing_that_was_saved(replica, tmp_path):
    await replica.append(*numbered(2, 41))
    slow = Scripted(lambda each: DELIVERED if len(slow.taken) < 25 else never(each), items=1)
    async with running(replica, tmp_path / "a", slow):
        await eventually(
            lambda: (saved := saved_in(tmp_path / "a")) and len(saved.acknowledged) == 25 * 8,
            "a save",
        )
        shutil.copytree(tmp_path / "a", tmp_path / "crashed")
    async with running(replica, tmp_path / "crashed", after := Scripted()):
        await after.until("e41")
    assert slow.names + after.names == names(2, 41)
    assert saved_in(tmp_path / "crashed").acknowledged == b""


async def test_a_clean_stop_lets_the_request_under_way_finish(replica, tmp_path):
    await replica.append(*numbered(2, 4))
    first = Scripted(lambda _: asyncio.sleep(0.1, DELIVERED), items=1)
    async with running(replica, tmp_path, first):
        await eventually(lambda: first.tries, "a request")
    async with running(replica, tmp_path, second := Scripted()):
        await replica.append(*numbered(5, 5))
        await second.until("e5")
    assert len(first.taken) == len(first.tries)
    assert first.names + second.names == names(2, 5)


async def test_an_outage_longer_than_retention_is_told_as_a_gap(tmp_path, quick):
    async with open_replica(tmp_path / "journal.db", max_age=500_000) as replica:
        await replica.list_at(1)
        async with running(replica, tmp_path, first := Scripted(), start="now"):
            await first.until(GapKind.EXPIRED)
        await replica.append(*numbered(2, 3))

        async def is_pruned():
            return not (await replica.list_events()).events

        async with in_background(replica.journal.compactor.run()):
            await eventually(is_pruned, "pruning")
        await replica.append(*numbered(4, 4))
        async with running(replica, tmp_path, receiver := Scripted()) as health:
            await receiver.until("e4")
    assert receiver.names == [GapKind.EXPIRED, "e4"]
    assert (health.gaps, health.delivered) == (1, 1)


async def test_a_hung_sink_holds_up_nobody(replica, tmp_path):
    hung, healthy = Scripted(never), Scripted()
    async with running(replica, tmp_path, hung, "hung"), running(replica, tmp_path, healthy):
        for first in range(2, 3002, 500):
            await replica.append(*numbered(first, first + 499))
        await healthy.until("e3001")
        assert (await replica.backlog(earliest=True))[0] == healthy.names
    assert len(hung.tries) == 1


@pytest.mark.parametrize(
    ("content", "shown"),
    [
        ('{"format": 1, "cursor"', "it is damaged. Rename the sink"),
        ('{"format": 2, "cursor": 7}', "its format, 2, needs a newer kubetide"),
        ('{"format": 1, "cursor": "abc"}', "not one that kubetide gave out"),
    ],
)
async def test_a_cursor_that_cannot_be_used_is_shown_and_kept(replica, tmp_path, content, shown):
    (tmp_path / "test.json").write_text(content)
    await replica.append(*numbered(2, 2))
    async with running(replica, tmp_path, receiver := Scripted()) as health:
        await eventually(lambda: shown in health.status().error, "the error")
    assert receiver.tries == []
    assert (tmp_path / "test.json").read_text() == content


async def test_a_sink_goes_on_while_its_cursor_cannot_be_saved(replica, tmp_path):
    folder = tmp_path / "missing" / "sinks"
    await replica.append(*numbered(2, 2))
    async with running(replica, folder, receiver := Scripted()) as health:
        await receiver.until("e2")
        await eventually(lambda: "cannot save the cursor" in health.status().error, "the error")
        folder.parent.mkdir()
        await eventually(lambda: not health.errors, "the error to clear")


async def test_nothing_is_sent_until_the_state_that_a_receiver_opened_with_is_saved(
    replica, tmp_path
):
    class Publisher(Scripted):
        async def open(self):
            self.context.state["partition"] = "3"

    folder, seen = tmp_path / "missing" / "sinks", []
    receiver = Publisher(lambda _: seen.append(saved_in(folder)) or DELIVERED)
    await replica.append(*numbered(2, 2))
    async with running(replica, folder, receiver) as health:
        await eventually(lambda: health.failures > 5, "several saves to fail")
        assert not receiver.tries
        folder.parent.mkdir()
        await receiver.until("e2")
    assert [each.receiver_state for each in seen] == [{"partition": "3"}]


async def test_a_receivers_notes_are_saved_before_it_sends_and_ticks_report_progress(
    replica, tmp_path
):
    class Publisher(Scripted):
        tick_seconds = 0.01
        opened = itertools.count()

        async def open(self):
            if not next(self.opened):
                raise Unusable("not yet")
            self.context.state["turns"] = self.context.state.get("turns", "") + "x"

        async def tick(self, progress):
            ticks.append(progress)
            return DELIVERED

    for turn, kept in ((2, "x"), (3, "xx")):
        ticks, seen = [], []
        await replica.append(*numbered(turn, turn))
        receiver = Publisher(
            lambda _, to=seen: to.append(saved_in(tmp_path).receiver_state) or DELIVERED
        )
        async with running(replica, tmp_path, receiver):
            await receiver.until(f"e{turn}")
            ticks.clear()
            await eventually(lambda ticks=ticks: ticks and ticks[-1].live, "a tick")
        assert seen == [{"turns": kept}]
        assert (await replica.backlog(cursor=ticks[-1].cursor))[0] == []


async def test_a_rollout_that_crashes_200_pods_is_one_message_even_across_a_crash(
    replica, tmp_path
):
    letters = itertools.product("bcdfghjklmnpqrs", repeat=2)
    pods = [f"web-5d8f7c9b64-xz2{''.join(next(letters))}" for _ in range(200)]
    crashes = [
        make_event(f"e{n}", n, reason="BackOff", involvedObject={"kind": "Pod", "name": pod})
        for n, pod in enumerate(pods, 2)
    ]
    patient = Grouping(wait=Duration(3600))
    async with running(replica, tmp_path, first := Scripted(), group=patient) as sink:
        await eventually(lambda: sink.sending, "the sink to start")
        await replica.append(*crashes[:120])
        await replica.append(*crashes[120:])
        await asyncio.sleep(0.2)
        assert sink.lag() == 0
    hasty = Grouping(wait=Duration(0.3))
    async with running(replica, tmp_path, second := Scripted(), group=hasty) as sink:
        await second.until("e201")
    (message,) = first.taken + second.taken
    assert (message.group.key["workload"], message.group.objects) == ("Deployment/web", 200)
    assert (message.group.count, sink.delivered) == (200, 200)


async def test_status_counts_the_versions_that_wait_in_groups(replica, tmp_path):
    await replica.append(*(make_event(f"e{n}", n) for n in range(2, 32)))
    async with running(replica, tmp_path, Scripted(), group=Grouping(wait=Duration(600))) as health:
        await eventually(lambda: health.status().held == 30, "the versions to be grouped")
        assert health.delivered == 0
    assert health.status().held == 0


async def test_a_chat_sink_folds_a_backlog_into_a_digest(replica, tmp_path):
    await replica.append(*(make_event(f"e{n}", n, reason=f"R{n}") for n in range(2, 302)))
    receiver = Scripted(items=1, rate=Rate(1, 1))
    receiver.takes_digests = True
    async with running(replica, tmp_path, receiver, group=Grouping(wait=Duration(0.2))) as health:
        await eventually(lambda: health.delivered == 300, "the backlog")
    (digest,) = receiver.taken
    assert isinstance(digest, Digest)
    assert (digest.messages, len(digest.versions)) == (300, 10)


async def test_groups_lose_nothing_when_their_temporary_file_is_full(
    replica, tmp_path, monkeypatch
):
    def connect_with_little_space(path, **options):
        database = connect(path, **options)
        if not path:
            database.execute("PRAGMA max_page_count = 30")
        return database

    connect = sqlite3.connect
    await replica.append(*(make_event(f"e{n}", n, reason=f"R{n}") for n in range(2, 2002)))
    monkeypatch.setattr(sqlite3, "connect", connect_with_little_space)
    receiver = Scripted()
    async with running(replica, tmp_path, receiver, group=Grouping(wait=Duration(0.2))) as health:
        await receiver.until("e2001")
        assert "temporary file (database or disk is full)" in health.status().error
    assert set(receiver.names) == set(names(2, 2001))
