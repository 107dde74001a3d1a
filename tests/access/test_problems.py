"""A reader of one namespace learns nothing of another through problems, with real RBAC."""

import json
import time

import pytest

from tests.access.helpers import HURRIED, Team, fetch, sse_error
from tests.feed.trouble import no_secret, node_lost, write_to
from tests.support.server import Kubetide
from tests.support.waiting import wait_until

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def server(cluster):
    with Kubetide.watching(cluster, flags=["--auth=kubernetes"], constants=HURRIED) as server:
        yield server


def test_another_namespaces_problems_change_nothing_in_an_answer(server, cluster):
    ours, theirs = Team.create(cluster), Team.create(cluster)
    until = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 600))

    def listed(team, query=""):
        path = f"/v1/problems?namespace={team.namespace}&with_is_new=true{query}"
        with fetch(server, path, team.token) as response:
            return {k: v for k, v in json.load(response).items() if k not in ("since", "until")}

    def answers():
        """From the follower, from the whole namespace, and through the index."""
        queries = ("", f"&until={until}", "&workload=web", "&node=node-1")
        return [listed(ours, query) for query in queries]

    write_to(cluster, ours.namespace, no_secret(), node_lost())
    wait_until(lambda: listed(ours)["total"] == 2, "our problems")
    before = answers()
    assert all(each["isNew"] for answer in before for each in answer["problems"])

    # The same workload, Secret and node, and earlier too, which would make ours not new.
    earlier = no_secret(ago=3 * 86_400), node_lost(ago=7200)
    write_to(cluster, theirs.namespace, *earlier, no_secret(), node_lost(), node_lost("hush"))
    wait_until(lambda: listed(theirs)["total"] == 3, "their problems")
    assert answers() == before

    with fetch(server, f"/v1/problems/watch?namespace={ours.namespace}", ours.token) as response:
        sent = b""
        while b'"live":true' not in sent:
            sent += response.readline()
        assert sent.count(b'"cause"') == 2
        assert theirs.namespace.encode() not in sent
        ours.grant.revoke()
        assert "PERMISSION_DENIED" in sse_error(response)


@pytest.mark.parametrize("path", ["/v1/problems", "/v1/problems/watch"])
@pytest.mark.parametrize("query", ["", "workload=web", "namespace=*"])
def test_problems_of_unnamed_namespaces_need_rights_to_all(server, ours, path, query):
    with fetch(server, f"{path}?{query}", ours.token) as response:
        assert response.status == 403
