"""What messages say: about problems, about groups, and in the words of the file's author."""

import json
import math
import re
from contextlib import asynccontextmanager

import msgspec
import pytest

from kubetide.api.kubetide.v1 import ProblemState
from kubetide.model import times
from kubetide.options.base import Grouping
from kubetide.problems.causes import Cause
from kubetide.problems.signals import Mark
from kubetide.sinks import trial
from kubetide.sinks.delivery.groups import GroupBuffer
from kubetide.sinks.receiver import Announcement, Delivery, Limits, Route
from tests.feed.trouble import no_secret, started
from tests.problems.scenes import Scene, pod
from tests.sinks.helpers import parsed
from tests.sinks.problem_helpers import announcement, ended, problem
from tests.sinks.receivers.helpers import PAGE, UNRULY, deliver, gap, opened, sink_of, version
from tests.support.events import make_event, stamp

STORY = f"{PAGE}/?view=problems&namespace=shop&workload=Deployment%2Fweb&since="


@asynccontextmanager
async def for_problems(kind, service, **options):
    service.is_rate_limited = False
    receiver = sink_of(kind, {"url": service.url, **options}, problems=True).receiver("prod")
    try:
        yield receiver
    finally:
        await receiver.close()


@pytest.fixture(params=["slack", "teams"])
def chat(request, slack, teams):
    service = {"slack": slack, "teams": teams}[request.param]
    service.is_rate_limited = False
    return request.param, service


def texts(service):
    return [json.dumps(each).replace("&amp;", "&") for each in service.messages]


async def test_a_problem_has_its_cause_the_change_what_to_check_and_its_story(chat):
    async with for_problems(*chat) as sink:
        await deliver(sink, announcement("began", problem()))
        await deliver(sink, announcement("ended", ended(problem(), 330)))
        await deliver(sink, announcement("ended", ended(problem(), 900, ProblemState.QUIET)))
    began, resolved, quiet = texts(chat[1])
    for part in (
        *("Deployment/web: out of memory", "at its limit of 64Mi", "node-1", STORY),
        "11s before it began: Template changed by helm: image of app from 1 to 2.",
        *("Raise the container's memory limit", "-c app --previous"),
    ):
        assert part in began
    for part in ("Resolved: Deployment/web: out of memory", "5m30s", "It is over.", STORY):
        assert part in resolved
    assert "No longer reported: Deployment/web" in quiet


async def test_a_problem_whose_pods_only_went_away_is_not_called_resolved(chat):
    quiet = ended(problem(), 330, ProblemState.QUIET)
    replaced = msgspec.structs.replace(quiet, ending=Mark.RETIRED.value)
    async with for_problems(*chat) as sink:
        await deliver(sink, announcement("ended", replaced))
    (said,) = texts(chat[1])
    assert "No longer reported: Deployment/web" in said
    assert "scaled to zero. That does not show that the workload is healthy." in said
    assert not {"Resolved", "white_check_mark", "Good"} & {*re.findall(r"\w+", said)}


async def test_a_slack_notification_names_the_namespace(slack):
    async with for_problems("slack", slack) as sink:
        await deliver(sink, announcement("began", problem()))
    assert slack.messages[0]["text"] == "shop: Deployment/web: out of memory"


@pytest.mark.parametrize("text", [UNRULY, "&" * 9000, "🙂" * 9000, '"' * 9000], ids=range(4))
async def test_no_problem_can_mention_or_pass_the_limits(chat, text):
    scene = Scene()
    scene.change(-1, text=text)
    scene.warn(0, text[:128], pod(), text, node=text[:253])
    (found,) = scene.problems(1)
    unruly = msgspec.structs.replace(found, summary=text, cluster=text, evidence=found.evidence * 5)
    several = [msgspec.structs.replace(unruly, namespace=f"{text}{n}") for n in range(30)]
    digest = Announcement([announcement("began", each).updates[0] for each in several])
    async with for_problems(*chat, text="{{ problem.summary }}") as sink:
        for item in (announcement("began", unruly), announcement("began", *several), digest):
            item.route = Route("", text)
            await deliver(sink, item)
    service = chat[1]
    assert len(service.messages) == 3
    marks = [each for message in service.messages for each in service.markup(message)]
    assert [each for each in marks if not each.startswith(f"<{PAGE}/")] == []


@pytest.mark.parametrize(
    ("text", "marks"),
    [
        ("<!here> {{ event.message }}", ["<!here>"]),
        ("{{ event.message * 200 }} <@U1> <#C2>", ["<@U1>", "<#C2>"]),
        ("<!subteam^{{ event.labels.group }}> <@{{ event.labels.none }}>", ["<!subteam^S1>"]),
        ("<https://a.example/{{ event.reason }}|Help>", ["<https://a.example/a%7Cb%3E|Help>"]),
        ("[Help](https://a.example)", ["<https://a.example|Help>"]),
        ("<{{ event.labels.all }}> <!{{ event.labels.all[1:] }}>", []),
        ("<{{ event.labels.site }}|Help> [Help]({{ event.labels.site }})", []),
    ],
)
async def test_the_author_can_mention_and_link_and_an_event_cannot(slack, text, marks):
    labels = {"group": "S1", "all": "!channel", "site": "https://b.example"}
    async with opened("slack", url=slack.url, text=text) as sink:
        await deliver(sink, version(message=UNRULY, reason="a|b>", labels=labels))
    assert slack.markup(slack.messages[0])[:-1] == marks


async def test_a_value_cannot_end_the_authors_block_of_code(slack):
    async with opened("slack", url=slack.url, text="```{{ event.message }}```") as sink:
        await deliver(sink, version(message="a```b"))
    assert "```a'''b```" in texts(slack)[0]


async def test_the_author_can_label_kubetides_own_link_and_mention_only_at_the_beginning(slack):
    text = "{% if phase == 'began' %}<!here>{% endif %} <{{ link }}|{{ problem.cause }}>"
    async with for_problems("slack", slack, text=text) as sink:
        await deliver(sink, announcement("began", problem()))
        await deliver(sink, announcement("ended", ended(problem(), 90)))
    began, over = map(slack.markup, slack.messages)
    assert began == ["<!here>", *over]
    assert over[0].replace("&amp;", "&").startswith(f"<{STORY}")
    assert over[0].endswith("|oom_killed>")


async def test_a_message_about_several_problems_mentions_whom_each_would(slack):
    text = "<@{{ problem.workload.name }}>{% if problem.severity >= 3 %}<!here>{% endif %}"
    mild = [problem("U1", began, cause=Cause.OTHER) for began in range(200)]
    digest = Announcement([announcement("began", it).updates[0] for it in (*mild, problem("U2"))])
    shared = announcement("reminder", mild[0], problem("U2"), ended(problem("U3"), 9))
    async with for_problems("slack", slack, text=text) as sink:
        await deliver(sink, digest)
        await deliver(sink, shared)
    mentions = [sorted(slack.markup(each)[:-1]) for each in slack.messages]
    assert mentions == [["<!here>", "<@U1>", "<@U2>"]] * 2


def test_an_alert_for_a_warning_that_no_rule_knows_has_its_reason_and_message():
    scene = Scene()
    scene.warn(0, "IssueFailed", pod(), "The ACME server refused the order.")
    receiver = sink_of("alertmanager", {"url": "http://127.0.0.1:1"}, problems=True).receiver("")
    request = receiver.build_request(Delivery([announcement("began", *scene.problems(1))]))
    annotations = json.loads(request.body)[0]["annotations"]
    assert annotations["summary"] == "Deployment/web: other warning (IssueFailed)"
    assert annotations["description"].endswith("\nIssueFailed: The ACME server refused the order.")


async def test_a_template_that_fails_does_not_cost_the_announcement(slack):
    async with for_problems("slack", slack, text="{{ 1 // (problem.objects - 1) }}") as sink:
        await deliver(sink, announcement("began", problem()))
    assert "the template failed" in texts(slack)[0]
    assert "out of memory" in texts(slack)[0]


async def test_the_author_can_mention_and_link_in_teams(teams):
    text = "<at>ops@example.com</at> [Help](https://a.example) {{ event.message }}"
    async with opened("teams", url=teams.url, text=text) as sink:
        await deliver(sink, version(message=UNRULY))
    (card,) = teams.messages
    assert teams.markup(card) == ["<at>"]
    (mention,) = card["msteams"]["entities"]
    assert mention["mentioned"]["id"] == "ops@example.com"
    assert {"type": "TextBlock", "text": mention["text"], "wrap": True} in card["body"]
    assert '{"type": "Action.OpenUrl", "url": "https://a.example"}' in json.dumps(card)


def grouped(buffer, *events, received=1, now=0):
    for event in events:
        buffer.add([], parsed(event, received=received), "", now)
    (message,) = buffer.take(Limits(), now + 30 if not now else math.inf, None)
    buffer.acknowledge(message)
    return message


def warning(number, reason, message, **fields):
    about = {"kind": "Pod", "name": f"web-7d9f8b6c5d-x2k4{'bcdfghjklm'[number % 10]}"}
    fields = {"type": "Warning", "involvedObject": about, "source": {"host": "node-1"}} | fields
    return make_event(f"e{number}", number + 1, reason=reason, message=message, **fields)


@pytest.mark.parametrize(
    ("reason", "messages", "shown"),
    [
        (
            "Failed",
            ['Failed to pull image "cart:v9": manifest unknown', *["Error: ImagePullBackOff"] * 2],
            [0, 1],
        ),
        (
            "Unhealthy",
            [
                'Readiness probe failed: Get "http://10.0.0.1:80/ready": connection refused',
                "Liveness probe failed: HTTP probe failed with statuscode: 500",
                *(
                    f'Readiness probe failed: Get "http://10.0.1.{n}:80/ready": connection refused'
                    for n in range(20)
                ),
            ],
            [1, 0],
        ),
    ],
)
async def test_a_group_shows_its_distinct_messages_the_most_telling_first(
    slack, reason, messages, shown
):
    events = [warning(number, reason, each) for number, each in enumerate(messages)]
    async with opened("slack", url=slack.url) as sink:
        await deliver(sink, grouped(GroupBuffer("", Grouping()), *events))
    code = "\n".join(messages[index] for index in shown)
    assert json.dumps(f"```{code}```") in texts(slack)[0]
    assert "node-1" in texts(slack)[0]


async def test_a_group_counts_from_its_events_beginning_and_links_to_the_whole_story(slack):
    def back_off(count):
        return warning(0, "BackOff", "Back-off", count=count, firstTimestamp=stamp(began))

    slack.is_rate_limited = False
    began, buffer = 1_772_381_640, GroupBuffer("", Grouping())
    async with opened("slack", url=slack.url) as sink:
        await deliver(sink, grouped(buffer, back_off(4), back_off(5), received=began + 300))
        await deliver(sink, grouped(buffer, back_off(6), received=began + 600, now=300))
    first, second = texts(slack)
    assert "5 since 2026-03-01 16:14 UTC" in first
    assert "workload=Deployment%2Fweb&since=2026-03-01T15:59:00Z" in first
    assert "1 since 2026-03-01 16:24 UTC, 6 in all" in second


async def test_a_webhook_gets_problems_as_rest_spells_them_or_in_its_own_shape(hook):
    began, over = announcement("began", problem()), announcement("ended", ended(problem(), 9))
    async with for_problems("webhook", hook) as sink:
        await deliver(sink, gap(), began, over)
    async with for_problems("webhook", hook, format="cloudevents") as sink:
        await deliver(sink, over)
    template = {"key": "{{ id }}", "do": "{{ phase }}", "why": "{{ problem.title }}"}
    async with for_problems("webhook", hook, template=template) as sink:
        await deliver(sink, began)
    batch, cloud_event, shaped = (post.json for post in hook.posts)
    assert ([*batch], len(batch["gaps"])) == (["problems", "gaps"], 1)
    first, second = batch["problems"]
    assert (first["state"], second["state"]) == ("PROBLEM_STATE_ONGOING", "PROBLEM_STATE_RESOLVED")
    assert first["change"]["reason"] == "TemplateChanged"
    assert (cloud_event["type"], cloud_event["data"]) == ("dev.kubetide.problem.ended.v1", second)
    assert shaped == {"key": first["id"], "do": "began", "why": "out of memory"}


@pytest.mark.integration
async def test_a_problem_is_one_alert_until_it_ends(alertmanager):
    def firing():
        return [each["labels"]["cause"] for each in alertmanager.alerts(test="problem")]

    known = problem(began=0)
    known = msgspec.structs.replace(known, began=times.now() - times.SECOND)
    vague = msgspec.structs.replace(known, cause=Cause.CRASH_LOOP)
    async with for_problems(
        "alertmanager", alertmanager, static_labels={"test": "problem"}
    ) as sink:
        await deliver(sink, announcement("began", vague))
        assert firing() == ["crash_loop"]
        await deliver(sink, announcement("reminder", known))
        assert firing() == ["oom_killed"]
        (alert,) = alertmanager.alerts(test="problem")
        assert (alert["labels"]["workload"], alert["labels"]["problem_id"]) == (
            "Deployment/web",
            known.id,
        )
        assert "Template changed" in alert["annotations"]["change"]
        await deliver(sink, announcement("ended", ended(known, 9)))
        assert firing() == []
        await deliver(sink, announcement("ended", ended(known, 9), is_first=True))
        assert firing() == ["oom_killed"]


async def test_a_trial_plays_history_through_wait_and_sends_a_sample(replica):
    await replica.append(
        *(no_secret(name, ago=600, namespace=name) for name in ("brief", "long")),
        started("brief", ago=590, namespace="brief"),
        started("long", ago=100, namespace="long"),
    )
    config = sink_of("slack", {"url": "http://127.0.0.1:1"}, problems=True)
    receiver = config.receiver("")
    shown = [each async for each in trial.deliveries(config, receiver, replica.feed)]
    assert [receiver.notice(each.items[0]).title for each in shown] == [
        "Deployment/long: missing Secret (db)",
        "Resolved: Deployment/long: missing Secret (db)",
    ]
    assert "Nothing is wrong" in receiver.preview(trial.sample(config, receiver, ""))
