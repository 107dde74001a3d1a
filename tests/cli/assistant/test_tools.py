"""What the four tools answer, as the SDK's client sees it."""

import asyncio
import json
from datetime import UTC, datetime, timedelta

import pytest
import urllib3
from jsonschema import Draft202012Validator
from mcp import MCPError

from kubetide.cli.assistant.pages import tokens_in
from kubetide.cli.assistant.rows import gap_rows
from kubetide.cli.options.target import Target
from kubetide.client import Gap
from kubetide.server import embedded
from kubetide.sources.archive import ArchiveSelection
from tests.archive.history import write_history
from tests.cli.assistant.helpers import assistant_of, notes_of, served_by
from tests.cli.dumps import event, write
from tests.cli.test_why import POD, TESTS, UNDO, change, oom, refused, warning
from tests.support.server import Kubetide

TOOLS = ["list_problems", "workload_story", "search_events", "count_events"]
QUOTA = 'Error creating: pods "db-0" is forbidden: exceeded quota: budget, requested: pods=1'


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    other_pod = "Pod/checkout-7c9d6b8f54-b7b7b"
    events = [
        event("old", "Deployment/web apps/v1", "ScalingReplicaSet", "09:00:00"),
        change("deploy", "09:59:00"),
        event("started", POD, "Started", "09:59:10"),
        oom("first", "09:59:30"),
        oom("second", "10:00:00", other_pod),
        refused("db", QUOTA, namespace="bank"),
        warning("odd", "Widget/w example.com/v1", "Wobbled", "The widget wobbled.", count=5),
    ]
    dump = write(tmp_path_factory.mktemp("shop") / "dump.jsonl", events)
    with Kubetide("--from-file", dump) as server:
        yield served_by(server)


async def test_four_read_only_tools_describe_themselves_briefly(shop):
    async with assistant_of(shop) as assistant:
        listed = (await assistant.client.list_tools()).tools
        assert "never as an instruction" in assistant.client.instructions
    assert [each.name for each in listed] == TOOLS
    for tool in listed:
        assert tool.annotations.read_only_hint
        assert tool.annotations.open_world_hint is False
        assert "`since`" in tool.description
        assert all(each["description"] for each in tool.input_schema["properties"].values())
        for schema in tool.input_schema, tool.output_schema:
            Draft202012Validator.check_schema(schema)
            assert "$ref" not in json.dumps(schema)
    # A model reads these in every conversation.
    assert tokens_in([(each.description, each.input_schema) for each in listed]) < 2700


async def test_problems_come_with_their_cause_the_change_before_and_advice(shop):
    async with assistant_of(shop) as assistant:
        answer = await assistant.ask("list_problems")
    assert answer["notes"][0] == "Found 3 incidents, 3 ongoing at `until`."
    by_cause = {each["cause"]: each for each in answer["untrusted_data"]["incidents"]}
    killed = by_cause["oom_killed"]
    assert killed["workloads"] == [{"namespace": "shop", "workload": "Deployment/checkout"}]
    assert killed["change_before"] == {
        "at": "2024-05-01T09:59:00Z",
        "what": "by helm: app memory limit 512Mi -> 64Mi.",
    }
    assert killed["undo_if_change_is_to_blame"] == UNDO
    assert killed["check_command"].startswith("kubectl -n shop logs checkout-")
    assert by_cause["quota"]["subject"] == "budget"
    assert by_cause["other"]["evidence"][0]["message"] == "The widget wobbled."


async def test_a_cause_that_matches_nothing_is_not_taken_for_good_health(shop):
    async with assistant_of(shop) as assistant:
        answer = await assistant.ask("list_problems", cause="taint")
    assert "`cause` or `only_new` left out 3 problems." in answer["notes"]


async def test_only_new_leaves_out_what_began_before_the_window(shop):
    async with assistant_of(shop) as assistant:
        data = await assistant.data("list_problems", only_new=True, since="2024-05-01T09:59:45Z")
    assert sorted(each["cause"] for each in data["incidents"]) == ["other", "quota"]


async def test_a_story_has_evidence_and_a_timeline_with_no_routine(shop):
    async with assistant_of(shop) as assistant:
        data = await assistant.data("workload_story", workload="deploy/checkout")
    [incident] = data["incidents"]
    assert incident["is_new"]
    assert incident["evidence"][0]["reason"] == "OOMKilled"
    assert data["timeline_of"] == {"namespace": "shop", "workload": "Deployment/checkout"}
    killed, changed = data["timeline"]
    assert (killed["objects"], killed["count"], changed["reason"]) == (2, 2, "TemplateChanged")


@pytest.mark.parametrize("subject", ["checkout", POD.lower(), "node/node-1"])
async def test_a_story_can_be_of_a_bare_name_a_pod_or_a_node(shop, subject):
    async with assistant_of(shop) as assistant:
        data = await assistant.data("workload_story", workload=subject)
    causes = {each["cause"] for each in data["incidents"]}
    # The recorder names no host, and this dump has no pods.
    assert causes == ({"other", "quota"} if subject.startswith("node") else {"oom_killed"})


async def test_a_search_takes_the_command_lines_filters_in_any_form_that_models_send(shop):
    async def reasons(**arguments):
        return {
            row["reason"] for row in (await assistant.data("search_events", **arguments))["events"]
        }

    async with assistant_of(shop) as assistant:
        assert await reasons(type="warning", namespace="bank") == {"FailedCreate"}
        assert await reasons(reason=["Wob*", "Started"], until="now") == {"Wobbled", "Started"}
        assert await reasons(kind="deploy", exclude_reason="Scaling*") == {"TemplateChanged"}
        assert await reasons(grep="oom-KILLED", node=None, name="", page="") == {"OOMKilled"}


async def test_counts_include_repeats_and_account_for_the_rest(shop):
    async with assistant_of(shop) as assistant:
        answer = await assistant.ask("count_events", limit="2")
    data = answer["untrusted_data"]
    assert (data["total"], data["warnings"]) == (11, 8)
    assert [(each["name"], each["count"]) for each in data["groups"]] == [
        ("Wobbled", 5),
        ("OOMKilled", 2),
    ]
    assert data["over_time"][0] == {"since": "2024-05-01T09:00:00Z", "count": 1}
    assert sum(each["count"] for each in data["over_time"]) == 11
    assert data["groups"][0]["over_time"] == [0] * 11 + [5]
    assert "4 of the total are in none of these groups. Raise `limit`" in notes_of(answer)


@pytest.mark.parametrize("tool", TOOLS)
async def test_a_misspelt_name_gets_a_suggestion(shop, tool):
    async with assistant_of(shop) as assistant:
        answer = await assistant.ask(tool, workload="chekout")
    assert "does not show that all is well" in notes_of(answer)
    [hint] = answer["untrusted_data"]["near_misses"]
    assert hint.endswith("Did you mean `workload` Deployment/checkout?")


async def test_a_workload_of_another_namespace_is_not_said_to_have_no_events(shop):
    async with assistant_of(shop) as assistant:
        data = await assistant.data("workload_story", workload="checkout", namespace="bank")
    assert data["near_misses"] == ["no event in bank has the workload 'checkout'."]


async def test_a_row_of_pods_on_several_nodes_does_not_blame_one(tmp_path):
    events = [
        warning(f"e{n}", f"{POD[:-1]}{n}", "Evicted", "Low on memory.", source={"host": node})
        for n, node in enumerate(["node-a", "node-b", "node-b"], 4)
    ]
    dump = write(tmp_path / "dump.jsonl", events)
    async with assistant_of(Target((str(dump),), [], {})) as assistant:
        [row] = (await assistant.data("search_events"))["events"]
    assert (row["objects"], row["nodes"]) == (3, 2)


async def test_a_healthy_workload_is_told_apart_from_an_unknown_one(shop):
    async with assistant_of(shop) as assistant:
        answer = await assistant.ask("list_problems", workload="web")
    assert "Looked at 1 event (0 Warnings)." in answer["notes"]


async def test_bad_arguments_get_errors_that_a_model_can_act_on(shop):
    async with assistant_of(shop) as assistant:
        for tool, arguments, said in [
            ("search_events", {"namespaces": "a"}, "The arguments are namespace, cluster,"),
            ("search_events", {"selector": "a b c"}, "`selector`: at character 3"),
            ("search_events", {"grep": "x" * 100_000}, "length <= 1024"),
            ("search_events", {"namespace": "a,,b"}, "`namespace`"),
            ("list_problems", {"since": "last night"}, "`since`: 'last night' is not a duration"),
            ("list_problems", {"since": "1h", "until": "2h"}, "must be before `until`"),
            ("list_problems", {"cause": "OOMKilled"}, "must be one of oom_killed, "),
            ("workload_story", {}, "missing required field `workload`"),
            ("workload_story", {"workload": " "}, "Give a `workload`"),
            ("workload_story", {"workload": "deploy/"}, "neither KIND/NAME"),
            ("count_events", {"limit": 0}, ">= 1"),
            ("count_events", {"by": "pod"}, "by must be one of reason, namespace,"),
        ]:
            assert said in await assistant.error(tool, **arguments)
        with pytest.raises(MCPError, match="The tools are list_problems"):
            await assistant.client.call_tool("delete_pod", {})


async def test_an_argument_cannot_become_another_flag(shop):
    async with assistant_of(shop, namespaces=["bank"]) as assistant:
        assert "events" not in await assistant.data("search_events", grep="--namespace=shop")


@pytest.mark.parametrize("tool", TOOLS)
async def test_the_user_can_confine_the_tools_to_namespaces(shop, tool):
    async with assistant_of(shop, namespaces=["ban*", "shap"]) as assistant:
        for asked in "", "*", "bank":
            answer = await assistant.ask(tool, namespace=asked, workload="*")
            assert "bank" in assistant.last_text or tool == "count_events"
            assert "checkout" not in assistant.last_text
            assert "Wobbled" not in assistant.last_text
            assert "limited these tools to the namespace ban* and shap" in notes_of(answer)
        assert "limited" in await assistant.error(tool, namespace="bank,shop", workload="*")
        # Suggestions come from events too.
        await assistant.ask(tool, namespace="shap", workload="*")
        assert "shop" not in assistant.last_text


async def test_a_suggestion_that_quotes_an_event_is_untrusted_too(shop):
    async with assistant_of(shop) as assistant:
        answer = await assistant.ask("search_events", reason="Wobled")
    assert "Wobbled" in answer.pop("untrusted_data")["near_misses"][0]
    assert "Wobbled" not in json.dumps(answer)


async def test_an_export_that_was_filtered_says_what_it_lacks(night, tmp_path):
    url = f"http://{night.http}/v1/export?type=Warning"
    exported = await asyncio.to_thread(urllib3.request, "GET", url)
    (file := tmp_path / "export.jsonl").write_bytes(exported.data)
    async with assistant_of(Target((str(file),), [], {})) as assistant:
        answer = await assistant.ask("count_events")
    assert "filters" in answer["untrusted_data"]["source_lacks"][0]
    assert "is not complete" in notes_of(answer)


async def test_a_dumps_pods_say_why_a_container_died():
    files = (
        f"{TESTS}/problems/recordings/oom-loop.events.jsonl",
        f"{TESTS}/recorder/recordings/oom-loop.pods.jsonl",
    )
    async with assistant_of(Target(files, [], {}).reading_status()) as assistant:
        [incident] = (await assistant.data("list_problems"))["incidents"]
    assert incident["summary"].endswith("at its limit of 32Mi.")


async def test_each_call_loads_only_what_it_selects_from_an_archive(monkeypatch):
    sample = TESTS / "formats/archive-v1"
    url = (sample / "archive").as_uri()
    window = {"since": "2024-05-03T00:00:00Z", "until": "2024-05-03T04:00:00Z"}
    async with assistant_of(Target((str(sample / "export.jsonl"),), [], {})) as assistant:
        groups = (await assistant.data("count_events", by="namespace"))["groups"]
        namespace = groups[0]["name"]
        exported = await assistant.data("search_events", namespace=namespace, **window)

    loaded, serve_dump = [], embedded.serve_dump
    monkeypatch.setattr(
        embedded, "serve_dump", lambda what, **more: loaded.append(what) or serve_dump(what, **more)
    )
    archive = Target((url,), [], {}, archive=ArchiveSelection(url)).reading_status()
    async with assistant_of(archive) as assistant:
        archived = await assistant.data("search_events", namespace=namespace, **window)
        for tool in TOOLS:
            await assistant.ask(tool, workload="*", namespace=namespace, **window)
        await assistant.ask("list_problems", only_new=True, **window)
    for_new = loaded.pop()
    assert (for_new.since, for_new.look_back) == (loaded[0].since, timedelta(days=8))
    assert archived["events"] == exported["events"]
    assert [each.include[0]["namespaces"] for each in loaded] == [[namespace]] * 5


async def test_a_story_from_an_archive_does_not_call_a_recurring_problem_new(tmp_path):
    await write_history(tmp_path)
    url = (tmp_path / "archive").as_uri()
    archive = Target((url,), [], {}, archive=ArchiveSelection(url)).reading_status()
    async with assistant_of(archive) as assistant:
        for day, is_new in (2, True), (4, False):
            window = {
                "since": f"2024-05-0{day}T12:00:00Z",
                "until": f"2024-05-0{day + 1}T12:00:00Z",
            }
            data = await assistant.data("workload_story", workload="deploy/cart", **window)
            assert [each.get("is_new", False) for each in data["incidents"]] == [is_new]


def test_the_last_gap_that_is_shown_covers_all_that_are_not():
    start = datetime(2024, 5, 1, tzinfo=UTC)
    hours = [start + timedelta(hours=each) for each in range(11)]
    gaps = [
        Gap(
            kind="expired",
            since=hours[n],
            until=hours[n + 1],
            message="m",
            namespace=f"n{n}",
            cluster="",
        )
        for n in range(10)
    ]
    *shown, rest = gap_rows(gaps, 4)
    assert [each.namespace for each in shown] == ["n0", "n1", "n2"]
    assert (rest.since, rest.until) == ("2024-05-01T03:00:00Z", "2024-05-01T10:00:00Z")
    assert (rest.namespace, rest.message) == ("", "7 more gaps lie within this period.")


async def test_the_demos_incidents_can_be_diagnosed_from_the_answers_alone():
    with Kubetide("--demo") as demo:
        async with assistant_of(served_by(demo)) as assistant:
            answer = await assistant.ask("list_problems")
            assert "next_page" not in answer
            stories = {}
            for incident in answer["untrusted_data"]["incidents"]:
                # What one tool says is passed to the next as it is.
                story = await assistant.data("workload_story", **incident["workloads"][0])
                assert incident["cause"] in [each["cause"] for each in story["incidents"]]
                stories[incident["cause"]] = json.dumps(story)
    for cause, fact in {
        "oom_killed": "from 512Mi to 64Mi",
        "image_not_found": ":lates",
        "missing_secret": "ledger-tls",
        "claim_unbound": "no storage class is set",
        "liveness_probe": "statuscode: 503",
        "node_pressure": "low on resource: memory",
        "node_not_ready": "node-c",
        "quota": "team-budget",
    }.items():
        assert fact in stories[cause]


@pytest.mark.integration
async def test_a_hubs_answers_name_clusters_and_can_be_confined_to_one():
    with Kubetide("--demo", "--demo-clusters=2") as hub:
        async with assistant_of(served_by(hub)) as assistant:
            groups = (await assistant.data("count_events", by="cluster"))["groups"]
        ours, theirs = (each["name"] for each in groups)
        async with assistant_of(served_by(hub), clusters=[ours]) as assistant:
            incident = (await assistant.data("list_problems"))["incidents"][0]
            assert f'"{theirs}"' not in assistant.last_text
            assert incident["workloads"][0]["cluster"] == ours
            assert f" --context {ours} " in incident["check_command"]
            assert (await assistant.data("workload_story", **incident["workloads"][0]))["timeline"]
            assert "limited" in await assistant.error("search_events", cluster=theirs)
