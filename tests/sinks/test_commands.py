"""`kubetide sinks` and `kubetide serve --sinks`, as processes."""

import json
import re
from contextlib import suppress
from pathlib import Path

import grpc
import pytest

from tests.sinks.webhook import Webhook
from tests.support.events import make_event
from tests.support.forking import run_forked
from tests.support.server import Kubetide
from tests.support.stand_in import StandIn
from tests.support.waiting import wait_until

ROOT = Path(__file__).parents[2]


def sinks_file(folder, **sinks):
    path = folder / "sinks.yaml"
    path.write_text(json.dumps({"sinks": [{"name": name} | it for name, it in sinks.items()]}))
    return path


@pytest.fixture
def dump(tmp_path):
    reasons = ["BackOff", "BackOff", "Started", "Failed"]
    events = [make_event(f"e{n}", n, reason=reason) for n, reason in enumerate(reasons, 1)]
    path = tmp_path / "events.json"
    path.write_text(json.dumps({"kind": "EventList", "apiVersion": "v1", "items": events}))
    return path


def test_check_and_serve_refuse_a_misspelt_key_alike(tmp_path, dump):
    path = tmp_path / "sinks.yaml"
    path.write_text("sinks:\n  - name: log\n    stdout: {}\n    strat: now\n")
    expected = f"Error: {path}, line 4: `strat` is not a key here. Did you mean `start`?\n"
    listen = [f"--{port}-listen=127.0.0.1:0" for port in ("grpc", "http", "metrics")]
    for command in (["sinks", "check"], ["serve", *listen, "--from-file", dump, "--sinks"]):
        result = run_forked(*command, path)
        assert (result.returncode, result.stderr.endswith(expected)) == (1, True), result.stderr
    path.write_text(path.read_text().replace("strat", "start"))
    assert run_forked("sinks", "check", path).stdout == "log: stdout, from now, every event\n"


def test_a_test_sends_one_sample_and_a_dry_run_sends_nothing(tmp_path):
    with Webhook() as webhook:
        (tmp_path / "url").write_text(f"{webhook.url}/sesame-in-the-path\n")
        path = sinks_file(tmp_path, hook={"webhook": {"url_file": str(tmp_path / "url")}})
        dry = run_forked("sinks", "test", path, "hook", "--dry-run")
        assert webhook.posts == []
        assert run_forked("sinks", "test", path, "hook", "--cluster-name=prod").returncode == 0
        webhook.status = 403
        denied = run_forked("sinks", "test", path, "hook")
    (event,) = webhook.posts[0].events
    assert (event["reason"], event["cluster"]) == ("SinkTest", "prod")
    assert json.loads(dry.stdout.partition("\n\n")[2])["events"][0]["reason"] == "SinkTest"
    assert "sesame" not in dry.stdout
    assert (denied.returncode, len(webhook.posts)) == (1, 2)
    assert "not delivered: the receiver answered 403" in denied.stderr


def test_a_dry_run_puts_a_dump_through_the_filters_and_groups(tmp_path, dump):
    sink = {"stdout": {}, "exclude": [{"reasons": ["Started"]}], "group": {"by": ["reason"]}}
    path = sinks_file(tmp_path, log=sink)
    lines = run_forked("sinks", "test", path, "log", "--dry-run", "--from-file", dump).stdout
    groups = [json.loads(line)["group"] for line in lines.splitlines()]
    assert [(it["key"]["reason"], it["count"]) for it in groups] == [("BackOff", 2), ("Failed", 1)]
    assert "Did you mean `log`?" in run_forked("sinks", "test", path, "logs").stderr


def test_convert_prints_a_valid_file_and_names_what_it_left_out(tmp_path):
    old, new = tmp_path / "exporter.yaml", tmp_path / "sinks.yaml"
    route = {"match": [{"receiver": "log"}, {"receiver": "queue"}]}
    receivers = [{"name": "log", "stdout": {}}, {"name": "queue", "sqs": {}}]
    old.write_text(json.dumps({"route": route, "receivers": receivers}), "utf-8-sig")
    result = run_forked("sinks", "convert", old)
    assert "receivers[queue]: left out, since kubetide has no sqs receiver" in result.stderr
    assert result.returncode == 1
    new.write_text(result.stdout)
    assert run_forked("sinks", "check", new).stdout.startswith("log: stdout")
    old.write_text(json.dumps({"route": route, "receivers": receivers[:1]}))
    assert run_forked("sinks", "convert", old).returncode == 0


def test_health_shows_in_the_status_and_the_metrics_and_no_secret_does(tmp_path, dump):
    with Webhook() as webhook:
        webhook.status = 401
        url = f"{webhook.url}/sesame-in-the-path?key=sesame-in-the-query"
        hook = {"start": "earliest", "webhook": {"url": url}}
        path = sinks_file(tmp_path, hook=hook, log={"start": "earliest", "stdout": {}})
        with Kubetide("--from-file", dump, "--sinks", path) as server:
            wait_until(lambda: server.metric("kubetide_sink_failing", sink="hook"), "a failure")
            status = server.call("GetStatus")
            assert status.sinks[0].error == "the receiver answered 401"
            assert server.metric("kubetide_sink_lag_seconds", sink="hook") > 0
            assert not server.call("GetStatus", namespaces=["default"]).sinks
            webhook.status = 200
            wait_until(lambda: server.metric("kubetide_sink_delivered_total") == 8, "deliveries")
            assert server.metric("kubetide_sink_failing") == 0
            scrape = server.get("/metrics")
            assert server.stop() == 0
            assert [each["name"] for each in server.logs() if "uid" in each] == [
                f"e{number}" for number in range(1, 5)
            ]
            assert "sesame" not in server.output() + scrape + str(status)


def test_sigterm_waits_for_a_slow_answer_and_serves_subscribers_meanwhile(tmp_path):
    with Webhook() as webhook, StandIn(tmp_path) as api:
        slow = {"start": "earliest", "webhook": {"url": f"{webhook.url}/slow"}}
        # The idle one stops at once, which shows that the signal has been handled.
        flags = ["--sinks", sinks_file(tmp_path, slow=slow, idle={"stdout": {}})]
        with Kubetide.watching(api, flags=flags) as server:
            with server.watch() as watch:
                webhook.delay = 2
                api.add("before")
                wait_until(lambda: webhook.taken("slow"), "a request")
                wait_until(lambda: '"before"' in server.output(), "the idle sink to be sending")
                server.process.terminate()
                wait_until(lambda: "no longer sending" in server.output(), "a sink to stop")
                api.add("during")
                with suppress(grpc.RpcError):
                    watch.until_event("during")
                assert server.process.wait(30) == 0
            webhook.delay = 0
            server.client.reconnect()
            server.start()
            wait_until(lambda: webhook.taken("slow")[-1]["name"] == "during", "the next event")
    assert [each["name"] for each in webhook.taken("slow")] == ["before", "during"]
    assert [each.name for each in watch.events] == ["before", "during"]


def test_with_no_sinks_nothing_of_them_is_imported():
    with Kubetide("--demo", env={"PYTHONPROFILEIMPORTTIME": "1"}) as server:
        server.get("/metrics")
        imported = re.findall(r"\| +(kubetide\.\S+)$", server.output(), re.MULTILINE)
    assert "kubetide.feed.feed" in imported
    assert [name for name in imported if "sinks" in name] == ["kubetide.cli.commands.sinks"]
