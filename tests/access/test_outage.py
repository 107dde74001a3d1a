"""Access while the API server is away or failing."""

import json

from tests.access.helpers import HURRIED, Team, fetch, refusal, sse_error
from tests.support.messages import in_namespaces
from tests.support.server import Kubetide
from tests.support.waiting import wait_until


def test_calls_and_streams_end_unavailable_until_the_api_server_is_back(own_cluster):
    team, leaver = Team.create(own_cluster), Team.create(own_cluster)
    mine, path = in_namespaces(team.namespace), f"/v1/events?namespace={team.namespace}"
    with Kubetide.watching(own_cluster, flags=["--auth=kubernetes"], constants=HURRIED) as server:
        watch = server.watch(team.token, include=mine)
        sse = fetch(server, f"/v1/events/watch?namespace={team.namespace}", team.token)
        server.call("GetStatus", leaver.token, namespaces=[leaver.namespace])
        # The restart also spares the wait for the API server's own memory of this token.
        own_cluster.request(
            "DELETE", f"/api/v1/namespaces/{leaver.namespace}/serviceaccounts/reader"
        )
        own_cluster.stop_apiserver()

        with watch, sse:
            status, text = refusal(watch.until, lambda _: False)
            assert (status, str(own_cluster.port) in text) == ("UNAVAILABLE", False)
            assert "could not be asked" in sse_error(sse)
        assert refusal(server.call, "ListEvents", "made-up-token", include=mine)[0] == "UNAVAILABLE"
        wait_until(lambda: fetch(server, path, team.token).status == 503, "a list to be refused")

        own_cluster.start_apiserver()
        wait_until(lambda: fetch(server, path, team.token).status == 200, "a list to be answered")
        with server.watch(team.token, include=mine, cursor=watch.cursor) as resumed:
            resumed.until_event(own_cluster.create_event(team.namespace)["metadata"]["name"])
        status, _ = refusal(server.call, "GetStatus", leaver.token, namespaces=[leaver.namespace])
        assert status == "UNAUTHENTICATED"
        assert team.token[-12:] not in server.output()


def test_a_failing_source_does_not_quote_another_namespace(own_cluster):
    team = Team.create(own_cluster)
    # As when an encryption key is lost. The API server's error names the entry.
    own_cluster._etcdctl("put", "/registry/events/payroll/db.1", "k8s:enc:aescbc:v1:lost:text")
    with Kubetide.watching(own_cluster, flags=["--auth=kubernetes"]) as server:
        (source,) = server.call("GetStatus", team.token, namespaces=[team.namespace]).sources
        _, text = refusal(
            server.call, "ListEvents", team.token, include=in_namespaces(team.namespace)
        )
        for told in (source.error, text):
            assert "answered 500" in told
            assert "payroll" not in told
        (source,) = server.call("GetStatus", own_cluster.admin_token).sources
        assert "answered 500: " in source.error


def test_with_a_grace_history_is_read_in_an_outage_and_each_call_is_logged(own_cluster):
    team = Team.create(own_cluster)
    own_cluster.create_event(team.namespace, "before")
    mine, path = in_namespaces(team.namespace), f"/v1/events?namespace={team.namespace}"
    flags = ["--auth=kubernetes", "--auth-outage-grace=1h"]
    with Kubetide.watching(own_cluster, flags=flags, constants=HURRIED) as server:
        assert refusal(server.call, "ListEvents", team.token)[0] == "PERMISSION_DENIED"
        server.call("ListEvents", team.token, include=mine)
        own_cluster.stop_apiserver()

        def is_read_in_grace():
            assert fetch(server, path, team.token).json()["events"][0]["name"] == "before"
            return "allowed_in_outage" in server.output()

        wait_until(is_read_in_grace, "the last yes to be forgotten")
        output = server.output()
    lines = [json.loads(line) for line in output.splitlines() if '"event": "access"' in line]
    told = [(line["method"], line["namespaces"], line["decision"]) for line in lines]
    assert told[:2] + told[-1:] == [
        ("kubetide.v1.EventService/ListEvents", ["*"], "permission_denied"),
        ("kubetide.v1.EventService/ListEvents", [team.namespace], "allowed"),
        ("GET /v1/events", [team.namespace], "allowed_in_outage"),
    ]
    account = f"system:serviceaccount:{team.namespace}:reader"
    assert {(line["reader"], line["peer"]) for line in lines} == {(account, "127.0.0.1")}
    assert team.token[-12:] not in output
