"""A live subscriber takes a short cut over each commit, which must change nothing that it sees."""

import asyncio
from contextlib import AsyncExitStack, aclosing
from operator import attrgetter

import pytest

from kubetide.feed.subscription import Subscription
from kubetide.feed.wakeups import Alarm
from tests.support.events import make_event
from tests.support.in_process import open_replica
from tests.support.messages import in_namespaces
from tests.support.waiting import eventually

REQUESTS = [
    {},
    {"omit_object": True},
    {"include": in_namespaces("a")},
    {"include": in_namespaces("a", "b"), "exclude": [{"reasons": ["Pulled"]}]},
]
# More than one message holds, in the last.
COMMITS = [("a", "b", "c"), ("c",), ("b", "a"), ("a",) * 7]


def events_in(responses):
    """By name, since sources are in no order among themselves."""
    return sorted((event for each in responses for event in each.events), key=attrgetter("name"))


async def until_live(stream):
    responses = []
    async with aclosing(stream):
        while not (responses and responses[-1].live):
            responses.append(await anext(stream))
    return responses


@pytest.mark.parametrize("sources", [("",), ("a", "b", "c")])
async def test_live_subscribers_get_what_a_replay_gives_and_can_resume_anywhere(
    tmp_path, monkeypatch, sources
):
    short_cuts, step_over = [], Subscription._step_over

    def noted(subscription, chunk):
        short_cuts.append(step_over(subscription, chunk))
        return short_cuts[-1]

    async def read(stream, into):
        async for response in stream:
            into.append(response)

    monkeypatch.setattr(Subscription, "_step_over", noted)
    received = [[] for _ in REQUESTS]
    async with AsyncExitStack() as stack:
        replica = await stack.enter_async_context(open_replica(tmp_path / "j.db", sources))
        for source in sources:
            await replica.list_at(1, source=source)
        for fields, into in zip(REQUESTS, received, strict=True):
            stream = replica.responses(**fields)
            into.append(await anext(stream))
            stack.callback(asyncio.create_task(read(stream, into)).cancel)

        revision = 1
        for namespaces in COMMITS:
            by_source = {}
            for namespace in namespaces:
                revision += 1
                reason = "Pulled" if revision % 3 == 0 else "Started"
                event = make_event(
                    f"e{revision}", revision, namespace, reason=reason, future="x" * 100_000
                )
                by_source.setdefault(namespace if namespace in sources else "", []).append(event)
            for source, events in by_source.items():
                await replica.append(*events, source=source)

        def has_all(responses):
            names = [event.name for event in events_in(responses)]
            return responses[-1].live and f"e{revision}" in names

        await eventually(lambda: all(map(has_all, received)), "the last event")

        for fields, responses in zip(REQUESTS, received, strict=True):
            for number, response in enumerate(responses):
                replayed = await until_live(replica.responses(cursor=response.cursor, **fields))
                assert events_in(replayed) == events_in(responses[number + 1 :])
    assert any(short_cuts)
    assert not all(short_cuts)


async def test_a_step_is_not_live_if_another_commit_has_landed(tmp_path, monkeypatch):
    may_wake, wait = asyncio.Event(), Alarm.wait

    async def wake_late(woken):
        await may_wake.wait()
        return await woken

    monkeypatch.setattr(Alarm, "wait", lambda *arguments: wake_late(wait(*arguments)))
    async with open_replica(tmp_path / "j.db") as replica:
        await replica.list_at(1)
        async with aclosing(replica.responses()) as stream:
            await anext(stream)
            reading = asyncio.ensure_future(anext(stream))
            await asyncio.sleep(0)
            await replica.append(make_event("first", 2))
            await replica.append(make_event("second", 3))
            may_wake.set()
            responses = [await reading, await anext(stream)]
    assert [(each.events[0].name, each.live) for each in responses] == [
        ("first", False),
        ("second", True),
    ]
