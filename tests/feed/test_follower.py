"""How often the follower works out what has changed, with a watcher and without one."""

import asyncio
from contextlib import aclosing

import pytest

from kubetide.feed import follower
from kubetide.runtime.tasks import background
from tests.feed.test_problems import ONGOING, next_problems, responses, states
from tests.feed.trouble import no_secret, started
from tests.support.in_process import open_replica
from tests.support.waiting import eventually


@pytest.fixture
async def replica(tmp_path, monkeypatch):
    """Its follower has found one problem, and makes no further pass unless it is watched."""
    monkeypatch.setattr(follower, "_UNWATCHED", follower._Pace(3600, 3600, 0))
    async with open_replica(tmp_path / "journal.db") as opened, background() as spawn:
        await opened.list_at(1)
        await opened.append(no_secret("old", ago=60))
        spawn(opened.feed.follower.run(), "follower")
        await eventually(lambda: opened.feed.follower.changes, "the catch-up")
        yield opened


async def test_a_watch_begins_with_the_present_though_no_pass_was_made_without_it(replica):
    await replica.append(started("old"), no_secret("web", ago=60))
    assert [each.workload.name for each in replica.feed.follower.changes.ongoing()] == ["old"]
    async with aclosing(responses(replica)) as stream, asyncio.timeout(60):
        first = await anext(stream)
        assert (first.live, states(first.problems)) == (True, {("web", ONGOING)})
        await replica.append(no_secret("web", ago=30))
        assert [each.occurrences for each in await next_problems(stream)] == [2]
    assert replica.feed.follower.prompt_changes is None


async def test_records_do_not_pile_up_between_passes(replica, monkeypatch):
    monkeypatch.setattr(follower, "_WORTH_WAKING_BYTES", 2000)
    following, head = replica.feed.follower, replica.feed.follower.changes.head
    await replica.append(*(no_secret(f"w{number}") for number in range(10)))
    await eventually(lambda: not following._waiting, "the records to be taken")
    assert following.changes.head == head
