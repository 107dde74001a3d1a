"""Nobody reads through kubetide what RBAC would not let them read."""

import base64
import re

import pytest

from kubetide.cursors.cursor import digest as source_key
from tests.access.helpers import HURRIED, Team, fetch, refusal, sse_error
from tests.support.kube_api import RBAC
from tests.support.messages import in_namespaces
from tests.support.server import Kubetide
from tests.support.waiting import wait_until

AUTH = ["--auth=kubernetes"]


@pytest.fixture(scope="module")
def events(cluster, ours, theirs):
    for number in range(3):
        cluster.create_event(ours.namespace, f"ours-{number}")
        cluster.create_event(theirs.namespace, f"theirs-{number}", reason="TheirSecret")


@pytest.fixture(scope="module")
def server(cluster, events):
    with Kubetide.watching(cluster, flags=AUTH, constants=HURRIED) as server:
        yield server


@pytest.fixture(scope="module")
def namespaced(cluster, events, ours, theirs):
    with Kubetide.watching(cluster, ours.namespace, theirs.namespace, flags=AUTH) as server:
        yield server


@pytest.fixture(params=["server", "namespaced"])
def either(request):
    return request.getfixturevalue(request.param)


def test_list_and_watch_are_separate_rights(server, cluster):
    lister, watcher = Team.create(cluster, ["list"]), Team.create(cluster, ["watch"])
    server.call("ListEvents", lister.token, include=in_namespaces(lister.namespace))
    server.watch(watcher.token, include=in_namespaces(watcher.namespace)).close()
    assert refusal(server.watch, lister.token, include=in_namespaces(lister.namespace)) == (
        "PERMISSION_DENIED",
        f'user "{lister.grant.user}" cannot watch resource "events" in API group "" '
        f'in the namespace "{lister.namespace}"',
    )
    _, text = refusal(
        server.call, "ListEvents", watcher.token, include=in_namespaces(watcher.namespace)
    )
    assert "cannot list" in text


def test_each_namespace_asked_for_needs_the_right(either, ours, theirs):
    together = in_namespaces(ours.namespace, theirs.namespace)
    apart = in_namespaces(ours.namespace) + in_namespaces(theirs.namespace)
    for include in (together, apart):
        status, text = refusal(either.call, "ListEvents", ours.token, include=include)
        assert status == "PERMISSION_DENIED"
        assert text.endswith(f'in the namespace "{theirs.namespace}"')


def test_a_request_that_is_not_confined_needs_cluster_wide_rights(either, cluster, ours, theirs):
    token = cluster.service_account_token(theirs.namespace, "auditor")
    cluster.grant(theirs.namespace, "auditor", ["list"])
    for request in [
        {},
        {"include": [{}]},
        {"include": in_namespaces(ours.namespace + "*")},
        {"include": in_namespaces(ours.namespace, "*")},
        {"include": [*in_namespaces(ours.namespace), {"reasons": ["TheirSecret"]}]},
        {"exclude": in_namespaces(theirs.namespace)},
    ]:
        status, text = refusal(either.call, "ListEvents", ours.token, **request)
        assert (status, "at the cluster scope" in text) == ("PERMISSION_DENIED", True), request
        assert either.call("ListEvents", token, **request).events


def test_rights_are_judged_on_the_events_own_namespace(server, cluster):
    team = Team.create(cluster)
    # An event with an eventTime, in this namespace, may be about an object anywhere.
    cluster.create_event(
        "kube-system",
        involvedObject={"kind": "Pod", "namespace": team.namespace, "name": "web-0"},
        eventTime="2026-01-01T00:00:00.000000Z",
        reportingComponent="example.com/test",
        reportingInstance="test",
        action="Test",
    )
    cluster.create_event(team.namespace, "own")
    mine = in_namespaces(team.namespace)
    with server.watch(team.token, include=mine, earliest=True) as watch:
        assert [event.name for event in watch.until_event("own").events] == ["own"]
    listed = server.call("ListEvents", team.token, include=mine)
    assert [event.name for event in listed.events] == ["own"]


def test_a_groups_binding_counts_as_soon_as_it_is_made(server, cluster, namespace):
    token = cluster.service_account_token(namespace, "member")
    path = f"/v1/events?namespace={namespace}"
    assert fetch(server, path, token).status == 403
    rule = {"apiGroups": [""], "resources": ["events"], "verbs": ["list"]}
    named = {"metadata": {"name": "group"}}
    cluster.request("POST", f"{RBAC}/namespaces/{namespace}/roles", {**named, "rules": [rule]})
    binding = {
        "roleRef": {"kind": "Role", "name": "group"},
        "subjects": [{"kind": "Group", "name": f"system:serviceaccounts:{namespace}"}],
    }
    cluster.request("POST", f"{RBAC}/namespaces/{namespace}/rolebindings", named | binding)
    wait_until(lambda: fetch(server, path, token).status == 200, "the binding to count")


def test_anothers_cursor_gives_no_way_into_their_namespace(either, cluster, ours, theirs):
    mine, not_mine = in_namespaces(ours.namespace), in_namespaces(theirs.namespace)
    borrowed = either.call("ListEvents", theirs.token, include=not_mine).cursor
    for request in ({"include": not_mine}, {}):
        assert (
            refusal(either.watch, ours.token, cursor=borrowed, **request)[0] == "PERMISSION_DENIED"
        )
    cluster.create_event(theirs.namespace)
    last = cluster.create_event(ours.namespace)["metadata"]["name"]
    with either.watch(ours.token, include=mine, cursor=borrowed) as watch:
        watch.until_event(last)
    assert theirs.namespace not in str(watch.responses)


def test_anothers_page_token_gives_no_way_into_their_namespace(either, ours, theirs):
    mine, not_mine = in_namespaces(ours.namespace), in_namespaces(theirs.namespace)
    borrowed = either.call(
        "ListEvents", theirs.token, include=not_mine, page_size=1
    ).next_page_token
    assert borrowed
    for include, status in [(not_mine, "PERMISSION_DENIED"), (mine, "INVALID_ARGUMENT")]:
        request = {"include": include, "page_token": borrowed}
        assert refusal(either.call, "ListEvents", ours.token, **request)[0] == status


def test_no_answer_holds_another_namespaces_name(either, cluster, ours, theirs):
    def all_that_is_said(token, *namespaces):
        request = {"include": in_namespaces(*namespaces)}
        long_ago = {"since": "2000-01-01T00:00:00Z"}
        page = either.call("ListEvents", token, page_size=1, **request, **long_ago)
        assert page.gaps
        assert page.next_page_token
        with either.watch(token, earliest=True, **request) as watch:
            watch.until_live()
        answers = [
            page,
            *watch.responses,
            either.call(
                "SummarizeEvents", token, group_by="GROUP_BY_OBJECT", **request, **long_ago
            ),
            either.call("GetStatus", token, namespaces=namespaces),
        ]
        opaque = [page.cursor, page.next_page_token, watch.cursor]
        return b"".join(
            [each.SerializeToString() for each in answers]
            + [base64.urlsafe_b64decode(each + "==") for each in opaque]
        )

    name, key = theirs.namespace.encode(), source_key(theirs.namespace)
    secrets = re.compile(b"|".join(map(re.escape, [name, key, b"TheirSecret"])))
    assert not secrets.search(all_that_is_said(ours.token, ours.namespace))
    assert secrets.search(all_that_is_said(cluster.admin_token, ours.namespace, theirs.namespace))


def test_a_refusal_does_not_tell_which_namespaces_are_watched(namespaced, ours, theirs):
    def answer(name):
        status, text = refusal(namespaced.call, "GetStatus", ours.token, namespaces=[name])
        return status, text.replace(name, "NAME")

    assert answer(theirs.namespace) == answer("not-watched")


def test_streams_end_when_their_rights_go_and_others_go_on(server, cluster, ours):
    team = Team.create(cluster)
    watch = server.watch(team.token, include=in_namespaces(team.namespace))
    sse = fetch(server, f"/v1/events/watch?namespace={team.namespace}", team.token)
    with watch, sse, server.watch(ours.token, include=in_namespaces(ours.namespace)) as other:
        watch.until_event(cluster.create_event(team.namespace)["metadata"]["name"])
        team.grant.revoke()
        status, text = refusal(watch.until, lambda _: False)
        assert (status, "cannot watch" in text) == ("PERMISSION_DENIED", True)
        assert "cannot watch" in sse_error(sse)
        other.until_event(cluster.create_event(ours.namespace)["metadata"]["name"])


def test_without_the_right_to_review_nobody_is_let_in(cluster, ours, tmp_path):
    kubeconfig = cluster.write_kubeconfig(tmp_path / "kubeconfig", ours.token)
    with Kubetide("--kubeconfig", kubeconfig, "--namespace", ours.namespace, *AUTH) as server:
        status, text = refusal(server.call, "ListEvents", cluster.admin_token)
        assert (status, ours.namespace in text) == ("UNAVAILABLE", False)
        assert "the API server refused to check access" in text
        (warning,) = (each for each in server.logs() if each["event"] == "cannot check access")
        assert 'cannot create resource "tokenreviews"' in warning["error"]
        assert cluster.admin_token not in server.output()
