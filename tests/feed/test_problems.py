"""Lists and watches of problems, from a journal that is fed by hand."""

import asyncio
import time
from contextlib import aclosing, asynccontextmanager
from random import Random

import pytest

from kubetide.api.kubetide import v1
from kubetide.feed import follower, problem_input, problem_replay, watch
from kubetide.journal.read import reader
from kubetide.model import times
from kubetide.model.errors import ResourceExhausted, Unavailable
from kubetide.model.record import Ownership, Workload
from kubetide.problems.engine import Limits
from kubetide.problems.look_back import LookBack
from kubetide.runtime.tasks import background
from tests.feed.trouble import NO_SECRET, about, no_secret, node_lost, node_ready, pod_of, started
from tests.support.events import stamp
from tests.support.in_process import open_replica
from tests.support.messages import request_of, response_class
from tests.support.waiting import eventually

HOUR, DAY = 3600, 86_400
ONGOING, QUIET, RESOLVED = 1, 2, 3


@pytest.fixture
async def replica(tmp_path):
    async with open_replica(tmp_path / "journal.db") as opened:
        await opened.list_at(1)
        yield opened


@asynccontextmanager
async def following(replica):
    async with background() as spawn:
        spawn(replica.feed.follower.run(), "follower")
        await eventually(lambda: replica.feed.follower.changes, "the catch-up")
        yield


def request(method, fields):
    return getattr(v1, f"{method}Request").parse(request_of(method, **fields).SerializeToString())


async def listed(replica, **fields):
    answer = await replica.feed.list_problems(request("ListProblems", fields), None)
    return response_class("ListProblems").FromString(answer)


async def responses(replica, **fields):
    stream = replica.feed.watch_problems(request("WatchProblems", fields), None)
    async with aclosing(stream):
        async for answer in stream:
            yield response_class("WatchProblems").FromString(answer)


async def until_live(stream):
    found = []
    while True:
        response = await anext(stream)
        found += response.problems
        if response.live:
            return found


async def next_problems(stream):
    async with asyncio.timeout(60):
        while not (response := await anext(stream)).problems:
            pass
    return response.problems


def states(problems):
    return {(each.workload.name, each.state) for each in problems}


async def seal(replica, *events):
    await replica.append(*events)
    await replica.journal.compactor.seal()


@pytest.mark.parametrize(
    "narrow",
    [
        {"namespaces": ["shop"]},
        {"workloads": ["deploy/web"]},
        {"names": [pod_of("web")]},
        {"reasons": ["NodeNotReady"]},
        {"types": ["Warning"], "message_contains": ["not ready"]},
    ],
)
async def test_a_filter_hides_neither_the_beginning_nor_a_nodes_recovery(replica, narrow):
    await seal(replica, node_lost(ago=HOUR + 300), no_secret("cart", namespace="other", ago=900))
    await seal(replica, node_lost(ago=HOUR - 300))
    await seal(replica, node_ready(ago=HOUR - 400))
    (problem,) = (await listed(replica, include=[narrow])).problems
    assert (problem.cause, problem.state, problem.occurrences) == ("node_not_ready", RESOLVED, 2)
    assert problem in (await listed(replica)).problems


@pytest.mark.parametrize("indexed", [0, 2, 500])
async def test_skipping_most_of_the_day_before_changes_no_answer(replica, monkeypatch, indexed):
    for module in (problem_input, problem_replay):
        monkeypatch.setattr(module, "MAX_INDEXED_WORKLOADS", indexed)
    random, story = Random(1), []
    for number in range(12):
        ago = random.randrange(2 * DAY)
        while ago > 0:
            story.append((ago, started if random.random() < 0.1 else no_secret, f"w{number}"))
            ago -= random.randrange(60, 5400 if random.random() < 0.02 * number else 840)

    def waiting(name, **fields):
        message = "0/3 nodes are available: 3 Insufficient cpu."
        return about(pod_of(name), "FailedScheduling", message, **fields)

    def changed(name, **fields):
        return about(
            name, "TemplateChanged", "Changed.", kind="Deployment", warning=False, **fields
        )

    def missed(name, **fields):
        return about(name, "TooManyMissedTimes", "too many missed", kind="CronJob", **fields)

    story += [(ago, waiting, "big") for ago in range(30, 10 * HOUR, 34 * 60)]
    story += [(20 * HOUR, changed, "big"), (18 * HOUR, missed, "nightly")]
    story.sort(key=lambda step: -step[0])
    for start in range(0, len(story), 40):
        await seal(replica, *(make(name, ago=ago) for ago, make, name in story[start : start + 40]))

    windows = [{"since": stamp(time.time() - ago), "until": stamp()} for ago in (600, 3 * HOUR)]
    windows.append(windows[1] | {"include": [{"reasons": ["Failed"]}]})
    monkeypatch.setattr(problem_replay, "_FEW_WORKLOADS", 0)
    quick = [(await listed(replica, **window)).problems for window in windows]
    monkeypatch.setattr(LookBack, "starts", lambda _: (times.FIRST, {}))
    assert quick == [(await listed(replica, **window)).problems for window in windows]
    by_name = {each.workload.name: each for each in quick[0]}
    assert (by_name["big"].occurrences, by_name["big"].change.reason) == (18, "TemplateChanged")
    assert by_name["nightly"].state == ONGOING


@pytest.fixture
def fetches(replica, monkeypatch):
    """Each block that is read, with whether its frames are."""
    fetch, seen = replica.journal.reader.fetch, []

    def spy(ids, *, with_frames):
        seen.extend((each, with_frames) for each in ids)
        return fetch(ids, with_frames=with_frames)

    monkeypatch.setattr(replica.journal.reader, "fetch", spy)
    # One block at a time, so that each is fetched while another is being read.
    monkeypatch.setattr(reader, "_FETCH_BYTES", 0)
    return seen


@pytest.mark.parametrize(
    ("message", "replayed"),
    [("Stopping container app", [4, 5]), ("Container app failed liveness probe", [1, 2, 3, 4, 5])],
)
async def test_only_pods_that_were_killed_for_a_fault_lengthen_a_replay(
    replica, fetches, message, replayed
):
    for minutes in (220, 180, 140, 100):
        await seal(
            replica, about(pod_of("web"), "Killing", message, warning=False, ago=minutes * 60)
        )
    await seal(replica, no_secret(ago=60))
    assert states((await listed(replica)).problems) == {("web", ONGOING)}
    assert [block for block, with_frames in fetches if with_frames] == replayed


async def test_a_named_workloads_blocks_are_read_once_and_no_others(replica, fetches):
    for name in ("web", "cart", "web"):
        await seal(replica, no_secret(name, ago=60))
    include = [{"namespaces": ["shop"], "workloads": ["deploy/web"]}]
    assert [each.occurrences for each in (await listed(replica, include=include)).problems] == [2]
    assert fetches == [(1, True), (3, True)]


async def test_a_list_that_fails_leaves_no_fetch_running(replica, fetches, monkeypatch):
    async def refuse(*_):
        raise Unavailable("no more")

    for ago in (90, 60, 30):
        await seal(replica, no_secret(ago=ago))
    monkeypatch.setattr(problem_input, "add_rows", refuse)
    before = asyncio.all_tasks()
    with pytest.raises(Unavailable, match="no more"):
        await listed(replica)
    assert fetches == [(1, True), (2, True)]
    assert all(task.cancelling() for task in asyncio.all_tasks() - before)


async def test_naming_an_operators_deployment_gives_the_whole_problem_of_its_workload(replica):
    def owners(record):
        operator = Workload("Kafka", "queue", False, "kafka.strimzi.io")
        deployment = Workload("Deployment", record.regarding_name.split("-")[0], False, "apps")
        return Ownership(operator, (), "", (deployment, operator), ())

    replica.owners = owners
    await seal(replica, about("broker-0", "Failed", NO_SECRET, ago=120))
    await seal(replica, about("exporter-0", "Failed", NO_SECRET, ago=60))
    include = [{"namespaces": ["shop"], "workloads": ["deploy/exporter"]}]
    (problem,) = (await listed(replica, include=include)).problems
    assert (problem.workload.name, problem.occurrences) == ("queue", 2)


async def test_is_new_looks_back_a_week_and_changes_nothing_else(replica):
    await seal(replica, no_secret("old", ago=9 * DAY), no_secret("again", ago=5 * DAY))
    await seal(replica, no_secret("web", namespace="other", ago=2 * DAY))
    await replica.append(*(no_secret(name, ago=60) for name in ("old", "again", "web")))
    with_new, plain = await listed(replica, with_is_new=True), await listed(replica)
    assert {each.workload.name for each in with_new.problems if each.is_new} == {"old", "web"}
    for each in with_new.problems:
        each.is_new = False
    assert with_new.problems == plain.problems


async def test_the_follower_lists_what_the_journal_does_without_reading_it(replica, monkeypatch):
    await seal(replica, no_secret("gone", ago=5 * HOUR), no_secret("late", ago=4 * HOUR))
    await seal(replica, *(no_secret("long", ago=ago) for ago in range(3 * HOUR, 0, -600)))
    await seal(replica, no_secret("quiet", ago=3000), no_secret("fixed", ago=HOUR + 100))
    async with following(replica):
        await replica.append(started("fixed", ago=HOUR - 100), started("late", ago=200))
        await replica.append(no_secret("web", namespace="other"))
        for include in ([{"namespaces": ["shop"]}], []):
            with monkeypatch.context() as patch:
                patch.setattr(follower.Follower, "engine_for", lambda *_: asyncio.sleep(0))
                replayed = await listed(replica, include=include)
            with monkeypatch.context() as patch:
                patch.delattr(type(replica.journal.reader), "fetch")
                assert (await listed(replica, include=include)).problems == replayed.problems
    expected = {("long", ONGOING), ("web", ONGOING), ("quiet", QUIET), ("fixed", RESOLVED)}
    assert states(replayed.problems) == expected


async def test_a_window_that_ends_now_reads_no_block_and_an_earlier_one_does(replica, monkeypatch):
    await seal(replica, no_secret(ago=300), started(ago=30))
    async with following(replica):
        earlier = await listed(replica, until=stamp(time.time() - 60))
        monkeypatch.delattr(type(replica.journal.reader), "fetch")
        present = await listed(replica, until=stamp())
    assert states(earlier.problems) == {("web", ONGOING)}
    assert states(present.problems) == {("web", RESOLVED)}


@pytest.mark.parametrize(
    "include", [[], [{"workloads": ["weekly", "stuck"]}], [{"types": ["Warning"]}]]
)
async def test_a_weekly_cronjob_and_a_stall_are_ongoing_long_after_their_last_event(
    replica, monkeypatch, include
):
    def run(name, ago, succeeds=False):
        job = f"{name}-{int(time.time() - ago) // 60}"
        reason = "Completed" if succeeds else "BackoffLimitExceeded"
        return about(job, reason, "The Job ended.", kind="Job", warning=not succeeds, ago=ago)

    await seal(replica, run("deleted", 9 * DAY))
    await seal(replica, *(run(name, 6 * DAY) for name in ("weekly", "fixed", "just-fixed")))
    await seal(replica, run("fixed", 3 * DAY, succeeds=True))
    await seal(replica, about("stuck", "RolloutStalled", "", kind="Deployment", ago=20 * HOUR))
    await seal(replica, run("just-fixed", 5 * HOUR, succeeds=True))
    replayed = (await listed(replica, include=include)).problems
    assert states(replayed) == {("weekly", ONGOING), ("stuck", ONGOING)}
    assert [each.occurrences for each in replayed] == [1, 1]
    async with following(replica), aclosing(responses(replica, include=include)) as stream:
        assert {each.id for each in await until_live(stream)} == {each.id for each in replayed}


@pytest.mark.parametrize("include", [[], [{"workloads": ["web", "nightly"]}]])
async def test_an_old_problem_has_one_id_in_a_watch_after_a_restart_and_in_a_replay(
    replica, include
):
    def night(days):
        job = f"nightly-{int(time.time() - days * DAY) // 60}"
        return about(
            job, "BackoffLimitExceeded", "It failed.", kind="Job", ago=days * DAY + 4 * HOUR
        )

    began = 3 * DAY + 4 * HOUR
    await seal(replica, night(3), no_secret(ago=began))
    at_first = await listed(replica, until=stamp(time.time() - began + 60))
    ids = {each.workload.name: each.id for each in at_first.problems}
    assert len(ids) == 2
    for day in (2, 1, 0):
        signs = range(
            min(began, (day + 1) * DAY + 4 * HOUR) - 600, day and day * DAY + 4 * HOUR - 1, -600
        )
        await seal(replica, *(no_secret(ago=ago) for ago in signs), night(day))

    async with following(replica), aclosing(responses(replica)) as stream:
        assert {each.workload.name: each.id for each in await until_live(stream)} == ids
        for until in (0, 2 * HOUR):
            window = {"since": stamp(time.time() - 3 * HOUR), "until": stamp(time.time() - until)}
            replayed = (await listed(replica, include=include, **window)).problems
            assert {each.workload.name: each.id for each in replayed} == ids
            assert {p.began.seconds for p in replayed} == {
                p.began.seconds for p in at_first.problems
            }


async def test_catching_up_leaves_the_slots_for_large_queries_free(replica, monkeypatch):
    """Looking for long-failing workloads takes one, but the far longer reading must not keep it."""
    monkeypatch.setattr(problem_input, "FEW_ROWS", -1)
    slots = replica.feed._reads.large["ranking"] = asyncio.Semaphore(1)
    add_rows, was_taken = problem_input.add_rows, []

    async def spy(*arguments):
        was_taken.append(slots.locked())
        await add_rows(*arguments)

    monkeypatch.setattr(problem_input, "add_rows", spy)
    await seal(replica, no_secret(ago=2 * HOUR))
    async with following(replica):
        assert (was_taken, slots.locked()) == ([False], False)


async def test_a_watch_sends_the_present_then_each_change_and_heartbeats(replica, monkeypatch):
    monkeypatch.setattr(watch, "HEARTBEAT_SECONDS", 0.05)
    await seal(replica, no_secret("over", ago=2 * HOUR), no_secret("web", ago=60))
    shop = responses(replica, include=[{"namespaces": ["shop"]}])
    async with following(replica), aclosing(shop):
        (first,) = await until_live(shop)
        heartbeat = await anext(shop)
        assert (heartbeat.live, len(heartbeat.problems)) == (True, 0)
        await replica.append(no_secret("cart", namespace="other"), started("web"))
        (last,) = await next_problems(shop)
    assert (first.state, last.state, last.id) == (ONGOING, RESOLVED, first.id)


async def test_an_ending_comes_even_if_the_evidence_no_longer_matches(replica):
    await replica.append(no_secret(ago=60), no_secret("cart", ago=60))
    one_pod = responses(replica, include=[{"names": [pod_of("web")]}])
    async with following(replica), aclosing(one_pod):
        assert states(await until_live(one_pod)) == {("web", ONGOING)}
        await replica.append(no_secret(suffix="bbbbb", ago=30), started(), started(suffix="bbbbb"))
        assert states(await next_problems(one_pod)) == {("web", RESOLVED)}


async def test_silence_ends_a_problem_only_while_the_source_is_heard(replica, monkeypatch):
    monkeypatch.setattr(follower, "_CATCHING_UP", 1)
    await replica.append(no_secret())
    async with following(replica), aclosing(responses(replica)) as stream:
        await until_live(stream)
        later = times.now() + 20 * 60 * times.SECOND
        monkeypatch.setattr(times, "now", lambda: later)
        replica.upstream.notify()
        assert (await anext(stream)).stale
        assert states((await listed(replica)).problems) == {("web", ONGOING)}
        later += times.SECOND
        replica.upstream.heard("", v1.SourceState.WATCHING)
        assert states(await next_problems(stream)) == {("web", QUIET)}


async def test_a_slow_reader_skips_states_but_is_told_if_it_misses_an_ending(replica, monkeypatch):
    async def settled(*events):
        head = replica.feed.follower.changes.head
        await replica.append(*events)
        await eventually(lambda: replica.feed.follower.changes.head > head, "the change")

    async with following(replica), aclosing(responses(replica)) as stream:
        await until_live(stream)
        for ago in (30, 20, 10):
            await settled(no_secret(ago=ago))
        assert [each.occurrences for each in await next_problems(stream)] == [3]
        monkeypatch.setattr(follower, "_MAX_ENDINGS_BYTES", 0)
        await settled(started())
        with pytest.raises(Unavailable, match="missed some endings"):
            await anext(stream)


async def test_a_flood_in_one_namespace_hides_nothing_of_another(replica, monkeypatch):
    monkeypatch.setattr(follower, "LIVE", Limits(50_000, 128))
    monkeypatch.setattr(follower, "_UNWATCHED", follower._WATCHED)
    async with following(replica):
        await replica.append(*(no_secret(f"w{n}", namespace="flood") for n in range(200)))
        await eventually(lambda: replica.feed.follower.overflowed, "the overflow")
        await replica.append(no_secret())
        ongoing = replica.feed.follower.changes.ongoing
        await eventually(lambda: any(each.workload.name == "web" for each in ongoing()), "web")
        async with aclosing(responses(replica, include=[{"namespaces": ["shop"]}])) as shop:
            first = await anext(shop)
        async with aclosing(responses(replica)) as everything:
            gaps = (await anext(everything)).gaps
        assert (await listed(replica)).total == 201
    assert (states(first.problems), [*first.gaps]) == ({("web", ONGOING)}, [])
    assert [gap.namespace for gap in gaps] == ["flood"]


async def test_a_follower_that_falls_behind_starts_again_and_loses_nothing(replica, monkeypatch):
    monkeypatch.setattr(follower, "_RETRY_SECONDS", 0)
    async with following(replica), aclosing(responses(replica)) as stream:
        await until_live(stream)
        with monkeypatch.context() as patch:
            patch.setattr(follower, "_MAX_WAITING_BYTES", 0)
            patch.setattr(follower.Follower, "_take_waiting", lambda *_: asyncio.sleep(0))
            # It must not start again until it can take records.
            patch.setattr(replica.feed.follower, "_is_ready", lambda: False)
            for name in ("web", "cart", "db"):
                await replica.append(no_secret(name))
        with pytest.raises(Unavailable, match="working out problems again"):
            await next_problems(stream)
        async with aclosing(responses(replica)) as again:
            assert len(await until_live(again)) == 3


async def test_watches_of_problems_count_against_the_limit_and_end_at_shutdown(replica):
    streams = [responses(replica) for _ in range(100)]
    async with following(replica):
        for stream in streams:
            await until_live(stream)
        with pytest.raises(ResourceExhausted, match="--max-subscribers"):
            await replica.backlog()
        replica.feed.close()
        for stream in streams:
            with pytest.raises(Unavailable, match="shutting down"):
                await anext(stream)
