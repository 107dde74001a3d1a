"""Whole sinks, from a journal to stand-ins: problems, threads and each team's channel."""

import json

import pytest
from aiohttp import web

from kubetide.sinks.config.sinks_file import InvalidFile
from kubetide.sinks.delivery import problem_feed
from kubetide.sinks.receiver import Limits, Rate
from kubetide.sinks.receivers.slack import Slack as SlackReceiver
from tests.feed.trouble import about, no_secret, node_lost, node_ready, pod_of, started
from tests.sinks.helpers import in_background
from tests.sinks.problem_helpers import bot, sink_running, team_of_namespace
from tests.sinks.receivers import stand_ins
from tests.sinks.receivers.helpers import sink_of, version
from tests.support.waiting import eventually

FALLBACK = stand_ins.Slack.CHANNEL
AT_ONCE = {"wait": "0s"}


@pytest.fixture
async def cluster(replica, monkeypatch):
    monkeypatch.setattr(problem_feed, "POLL_SECONDS", 0.02)
    replica.owners = team_of_namespace
    async with in_background(replica.feed.follower.run()):
        yield replica


@pytest.fixture
async def slack(monkeypatch):
    """It takes 20 messages a second in each channel, where the real one takes 1."""
    monkeypatch.setenv("SLACK_TOKEN", stand_ins.Slack.TOKEN)
    monkeypatch.setattr(SlackReceiver, "limits", Limits(items=1, rate=Rate(1, 0.05)))
    async with stand_ins.Slack() as running:
        running.PERIOD = 0.04
        running.channels |= {"shop-alerts", "pay-alerts", "noisy-alerts"}
        yield running


async def heard(slack, channel, words):
    def found():
        return next((each for each in slack.to(channel) if words in json.dumps(each)), None)

    return await eventually(found, f"{words!r} in {channel}", 25)


async def test_a_lost_node_is_one_thread_in_each_channel_even_across_a_restart(
    cluster, slack, tmp_path
):
    teams = ("shop", "pay")
    await cluster.append(*(node_lost(f"w{n}", namespace=teams[n % 2], ago=5) for n in range(50)))
    async with sink_running(cluster, tmp_path, "slack", bot(slack.url), problems=AT_ONCE) as health:
        await eventually(lambda: health.delivered == 50, "both messages")
    reminding = {"wait": "0s", "repeat": "1s"}
    async with sink_running(cluster, tmp_path, "slack", bot(slack.url), problems=reminding):
        for team in teams:
            await heard(slack, f"{team}-alerts", "Still: Node not ready")
    await cluster.append(node_ready())
    async with sink_running(cluster, tmp_path, "slack", bot(slack.url), problems=AT_ONCE):
        for team in teams:
            await heard(slack, f"{team}-alerts", "The node is ready again.")
    for team, other in (teams, teams[::-1]):
        first, *replies = slack.to(f"{team}-alerts")
        assert first["text"] == f"{team}: Node not ready (node-1), 25 workloads"
        assert replies[-1]["text"] == f"{team}: Resolved: Node not ready (node-1), 25 workloads"
        assert {each.get("thread_ts") for each in replies} == {first["ts"]}
        assert other not in json.dumps(first)


async def test_a_first_message_says_whether_the_problem_is_new(cluster, slack, tmp_path):
    two_days = 2 * 86_400
    await cluster.append(no_secret("old", "b2b2b", ago=two_days, namespace="pay"))
    await cluster.append(no_secret("old", namespace="pay"), no_secret("web"))
    waiting = {"wait": "2s"}
    async with sink_running(
        cluster, tmp_path, "slack", bot(slack.url), problems=waiting, start="now"
    ):
        new = await heard(slack, "shop-alerts", "missing Secret (db)")
        old = await heard(slack, "pay-alerts", "missing Secret (db)")
    assert ["week before" in json.dumps(each) for each in (new, old)] == [True, False]
    assert "delivers problems from" in json.dumps(slack.to(FALLBACK))


async def test_a_webhook_hears_what_began_and_ended_while_no_sink_ran(cluster, tmp_path):
    def problems():
        told = [each for post in hook.posts for each in post.json["problems"]]
        return [(it["workload"]["name"], it["state"].rpartition("_")[2]) for it in told]

    muted = {"problems": AT_ONCE, "exclude": [{"namespace_selector": "team=pay"}]}
    async with stand_ins.Hook() as hook:
        await cluster.append(
            no_secret("lasting"), no_secret("ending", ago=5), no_secret(namespace="pay")
        )
        async with sink_running(cluster, tmp_path, "webhook", {"url": hook.url}, **muted) as health:
            await eventually(lambda: health.delivered == 2, "two beginnings")
        await cluster.append(no_secret("missed", ago=20), started("missed"), started("ending"))
        async with sink_running(cluster, tmp_path, "webhook", {"url": hook.url}, **muted) as health:
            await eventually(lambda: health.delivered == 2, "two endings")
    assert sorted(problems()[:2]) == [("ending", "ONGOING"), ("lasting", "ONGOING")]
    assert sorted(problems()[2:]) == [("ending", "RESOLVED"), ("missed", "RESOLVED")]


@pytest.mark.parametrize(
    ("selector", "field"),
    [("label_selector", "labels"), ("namespace_selector", "namespace_labels")],
)
async def test_a_label_mutes_a_problem_although_its_older_evidence_lacks_it(
    cluster, tmp_path, selector, field
):
    def back_off(name):
        return about(pod_of(name), "BackOff", 'Back-off pulling image "app:2"')

    for name in ("muted", "heard"):
        refusal = 'Failed to pull image "app:2": manifest unknown'
        await cluster.append(about(pod_of(name), "Failed", refusal, ago=30))
    await cluster.append(back_off("heard"))
    cluster.owners = lambda it: team_of_namespace(it)._replace(**{field: (("alerts", "off"),)})
    await cluster.append(back_off("muted"))
    options = {"problems": AT_ONCE, "exclude": [{selector: "alerts=off"}]}
    async with (
        stand_ins.Hook() as hook,
        sink_running(cluster, tmp_path, "webhook", {"url": hook.url}, **options) as health,
    ):
        await eventually(lambda: health.delivered, "a beginning")
    told = [each for post in hook.posts for each in post.json["problems"]]
    assert [(each["workload"]["name"], len(each["evidence"])) for each in told] == [("heard", 2)]


async def test_a_problem_whose_beginning_and_end_arrive_together_is_still_told(
    cluster, slack, tmp_path, monkeypatch
):
    monkeypatch.setattr(problem_feed, "SWEEP_SECONDS", 0.1)
    await cluster.append(no_secret("first"))
    async with sink_running(cluster, tmp_path, "slack", bot(slack.url), problems=AT_ONCE):
        await heard(slack, "shop-alerts", "Deployment/first")
        await cluster.append(no_secret("late", ago=70), started("late"))
        message = await heard(slack, "shop-alerts", "Resolved: Deployment/late")
    assert "not found" in json.dumps(message)


def crash(namespace, name="web"):
    return about(
        f"{name}-0", "BackOff", "Back-off restarting failed container", namespace=namespace
    )


EACH_KIND = pytest.mark.parametrize(
    "kind", [{"problems": AT_ONCE}, {"group": AT_ONCE}, {"group": False}], ids=str
)


@EACH_KIND
async def test_what_cannot_go_to_its_channel_goes_to_the_fallback_with_the_reason(
    cluster, slack, tmp_path, kind
):
    await cluster.append(*map(crash, ("unlabelled", "ceo", "shop-gone", "shop")))
    options = bot(slack.url, allowed_channels=["#shop*"])
    async with sink_running(cluster, tmp_path, "slack", options, **kind) as health:
        await heard(slack, "shop-alerts", "StatefulSet/web")
        await heard(slack, FALLBACK, "namespaceLabels.team }}-alerts met a missing value")
        await heard(slack, FALLBACK, "The channel ceo-alerts is not in allowed_channels")
        await heard(
            slack, FALLBACK, "Slack refused the channel shop-gone-alerts: channel_not_found"
        )
        assert not health.errors
    assert "ceo-alerts" not in {post.json["channel"] for post in slack.posts}
    assert slack.times_limited == 0


@EACH_KIND
async def test_a_flood_or_a_stuck_channel_holds_up_no_other(cluster, slack, tmp_path, kind):
    def answer(post, usual=slack.answer):
        if post.json["channel"] == "pay-alerts":
            return web.Response(status=429, headers={"Retry-After": "600"})
        return usual(post)

    slack.answer = answer
    await cluster.append(crash("pay"), *(crash("noisy", f"w{n}") for n in range(60)), crash("shop"))
    async with sink_running(cluster, tmp_path, "slack", bot(slack.url), **kind) as health:
        digest = json.dumps(await heard(slack, "noisy-alerts", "keep to the rate limit"))
        await heard(slack, "shop-alerts", "StatefulSet/web")
        # The digest holds its own channel for 30 seconds.
        await cluster.append(crash("noisy", "later"), crash("shop", "later"))
        await heard(slack, "shop-alerts", "StatefulSet/later")
        assert "429" in health.status().error
    assert ("noisy" in digest, "shop" in digest) == (True, False)
    assert len(slack.to("noisy-alerts")) == 1


async def test_a_reply_that_slack_will_not_thread_is_posted_by_itself(cluster, slack, tmp_path):
    await cluster.append(no_secret(ago=5))
    async with sink_running(cluster, tmp_path, "slack", bot(slack.url), problems=AT_ONCE):
        await heard(slack, "shop-alerts", "missing Secret")
        slack.script.append(web.json_response({"ok": False, "error": "cannot_reply_to_message"}))
        await cluster.append(started())
        assert "thread_ts" not in await heard(slack, "shop-alerts", "Resolved")


@pytest.mark.parametrize(
    ("channel", "label", "expected"),
    [
        ("{{ event.labels.team }}-alerts", "Pay", "pay-alerts"),
        ("{{ event.labels.team }}", "C012AB3CDE", "C012AB3CDE"),
        ("{{ event.labels.other or 'ops' }}-alerts", "pay", "ops-alerts"),
        ("{{ event.labels.other | lower }}ops-alerts", "pay", FALLBACK),
        ("{{ 'a' ~ event.labels.other ~ 'b-alerts' }}", "pay", FALLBACK),
        ("{{ event.labels.team }}-alerts", "", FALLBACK),
        ("{{ event.labels.team }}-alerts", "general,x", FALLBACK),
        ("{{ event.labels.team }}-alerts", "x" * 80, FALLBACK),
        ("{{ event.labels.team }}", "general", FALLBACK),
    ],
)
def test_a_label_chooses_only_a_whole_and_allowed_name(channel, label, expected):
    options = bot("http://127.0.0.1:1", channel=channel, allowed_channels=["*-alerts", "C012*"])
    route = sink_of("slack", options).receiver("").route_of(version(labels={"team": label}))
    assert (route.channel, bool(route.fallback_reason)) == (expected, expected == FALLBACK)


HOOK = {"url": "http://127.0.0.1:1"}


@pytest.mark.parametrize(
    ("kind", "options", "common", "complaint"),
    [
        ("slack", bot(HOOK["url"], allowed_channels=[]), {}, "needs `allowed_channels`"),
        ("slack", bot(HOOK["url"], fallback_channel=""), {}, "needs a `fallback_channel`"),
        ("slack", bot(HOOK["url"], channel="ops"), {}, "is for a `channel` that is a template"),
        ("slack", bot(HOOK["url"], channel="{{ event.taem }}"), {}, "taem is not known"),
        ("slack", bot(HOOK["url"], fallback_channel="{{ event.type }}"), {}, "keep its braces"),
        ("slack", HOOK | {"channel": "{{ event.namespace }}"}, {}, "posts to only one channel"),
        ("slack", HOOK | {"text": "{{ problem.cause }}"}, {}, "problem is not known"),
        (
            "slack",
            HOOK | {"text": "{{ problem.caus }}"},
            {"problems": True},
            "Did you mean `cause`",
        ),
        ("slack", HOOK, {"problems": True, "group": True}, "`group` is for a sink of events"),
        ("slack", HOOK, {"problems": {"repeat": "0s"}}, "a second or more"),
        ("webhook", HOOK, {"problems": True, "repeats": "first"}, "`repeats` is for"),
        ("webhook", HOOK | {"format": "event-exporter"}, {"problems": True}, "event-exporter"),
        ("alertmanager", HOOK | {"resolve_after": "30s"}, {"problems": True}, "2m or more"),
        ("loki", HOOK, {"problems": True}, "but not to loki"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(kind, options, common, complaint):
    with pytest.raises(InvalidFile, match=complaint):
        sink_of(kind, options, **common)
