"""Access while the API server is away or failing."""

from tests.access.helpers import HURRIED, Team, fetch, refusal, sse_error
from tests.support.messages import in_namespaces
from tests.support.server import Kubetide
from tests.support.waiting import wait_until


def test_calls_and_streams_end_unavailable_until_the_api_server_is_back(own_cluster):
    team, leaver = Team.create(own_cluster), Team.create(own_cluster)
    mine, path = in_namespaces(team.namespace), f"/v1/events?namespace={team.namespace}"
    with Kubetide.watching(own_cluster, flags=["--auth=kubernetes"], command=HURRIED) as server:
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
