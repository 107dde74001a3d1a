"""Every door of a hub, tried for leaks of events and of clusters' names.

The doors are those of tests/access/test_doors.py, which fails when the server gains one.
"""

import base64
import json
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from urllib.parse import urlencode

import grpc
import pytest
from google.protobuf import json_format, message_factory

from kubetide.api.google_proto_descriptor_pool import default_google_proto_descriptor_pool
from tests.access.helpers import HURRIED, fetch
from tests.access.test_doors import HTTP_STATUSES, ROUTES, RPCS
from tests.sources.kafka.edges import MadeUpEdge
from tests.sources.kafka.topics import Topic
from tests.support.kube_api import RBAC
from tests.support.messages import UPSTREAM
from tests.support.server import Kubetide
from tests.support.waiting import wait_until

pytestmark = pytest.mark.integration

GROUP = "fleet.kubetide.dev"
# Whatever a reader of `east` must not learn has this word in it.
SECRET = "hush"
WEST = f"west-{SECRET}"
FILTERED = [door for door in [*RPCS, *ROUTES] if "argocd" not in door and "/api/" not in door]
OF_ARGO_CD = [door for door in [*RPCS, *ROUTES] if door not in FILTERED]
STATUS = [door for door in FILTERED if door.lower().endswith("status")]
OF_EVENTS = [door for door in FILTERED if door not in STATUS]


@dataclass
class Reader:
    token: str
    binding: str

    @classmethod
    def create(cls, cluster, clusters=(), namespace=None, group=GROUP, verbs=("list", "watch")):
        name = f"reader-{uuid.uuid4().hex[:8]}"
        token = cluster.service_account_token("default", name)
        kind = "Role" if namespace else "ClusterRole"
        roles = f"{RBAC}/namespaces/{namespace}/roles" if namespace else f"{RBAC}/clusterroles"
        bindings = roles.removesuffix("s") + "bindings"
        rule = {"apiGroups": [group], "resources": ["events"], "verbs": [*verbs]}
        rule["resourceNames"] = [*clusters]
        cluster.request("POST", roles, {"metadata": {"name": name}, "rules": [rule]})
        binding = {
            "metadata": {"name": name},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": name},
            "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": name}],
        }
        cluster.request("POST", bindings, binding)
        right = {"group": group, "resource": "events", "verb": verbs[0], "namespace": namespace}
        right["name"] = next(iter(clusters), "")
        review = {"user": f"system:serviceaccount:default:{name}", "resourceAttributes": right}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        wait_until(
            lambda: cluster.request("POST", path, {"spec": review})["status"]["allowed"],
            "the right",
        )
        return cls(token, f"{bindings}/{name}")


@pytest.fixture(scope="module")
def shop(cluster):
    """A namespace of both edges, which the hub's cluster has too."""
    return cluster.create_namespace()


@pytest.fixture(scope="module")
def everything(cluster):
    return Reader.create(cluster)


@pytest.fixture(scope="module")
def of_east(cluster):
    return Reader.create(cluster, ["east"])


@pytest.fixture(scope="module")
def hub(cluster, kafka, shop, everything, tmp_path_factory):
    topic = Topic(kafka)
    topic.name += f"-{SECRET}"
    topic.create(1)
    east, west = MadeUpEdge("east"), MadeUpEdge(WEST)
    topic.write(
        east.event("seen", namespace=shop, reason="Seen", type="Warning"),
        east.event("elsewhere", namespace="elsewhere", reason="Elsewhere", type="Warning"),
        west.event("seen", namespace=shop, reason=SECRET, type="Warning"),
        west.gap(UPSTREAM, shop),
        west.event(SECRET, namespace=SECRET, reason=SECRET, type="Warning"),
        east.gap(UPSTREAM, "elsewhere"),
    )
    exports_end_at = datetime.now(UTC).isoformat()
    sinks = tmp_path_factory.mktemp("sinks") / "sinks.yaml"
    sinks.write_text(json.dumps({"sinks": [{"name": f"for-{SECRET}", "stdout": {}}]}))
    flags = ["--auth=kubernetes", f"--kubeconfig={cluster.kubeconfig}", f"--sinks={sinks}"]
    flags += [f"--from-kafka={kafka.for_hubs.address}", f"--kafka-topic={topic.name}"]
    with Kubetide(*flags, "--silent-after=1h", constants=HURRIED) as server:
        topic.write(west.progress(), east.progress())
        server.exports_end_at = exports_end_at
        yield server


def read(hub, door, token, clusters=(), namespaces=()):
    """Gives the status's name, and all that came, with each cursor decoded beside it."""
    if door in ROUTES:
        status, text = _read_http(hub, door, token, clusters, namespaces)
    else:
        status, text = _read_grpc(hub, door, token, clusters, namespaces)
    words = (word for word in text.split('"') if len(word) > 20 and word.isascii())
    return status, text + "".join(map(_decoded, words))


def _decoded(word):
    try:
        return base64.urlsafe_b64decode(word + "==").decode("latin-1")
    except ValueError:
        return ""


def _read_http(hub, door, token, clusters, namespaces):
    query = {"cluster": clusters, "namespace": namespaces} if door in FILTERED else {}
    query |= {"earliest": "true"} if door.endswith("events/watch") else {}
    query |= {"group_by": "reason"} if door.endswith("summary") else {}
    query |= {"until": hub.exports_end_at} if door.endswith("export") else {}
    with fetch(hub, f"{door.format(name='a')}?{urlencode(query, doseq=True)}", token) as response:
        text = str(response.headers)
        for line in response:
            text += line.decode()
            if door.endswith("watch") and b'"live":true' in line.replace(b" ", b""):
                break
        return HTTP_STATUSES[response.status], text.replace("\\", "")


def _read_grpc(hub, door, token, clusters, namespaces):
    method = default_google_proto_descriptor_pool.FindMethodByName(door[1:].replace("/", "."))
    chosen = {"clusters": [*clusters], "namespaces": [*namespaces]}
    if door in OF_ARGO_CD:
        fields = {"name": "a"}
    elif door in STATUS:
        fields = chosen
    else:
        fields = {"include": [chosen] if clusters or namespaces else []}
        fields |= {"earliest": True, "withProvenance": True} if "WatchEvents" in door else {}
        fields |= {"groupBy": "GROUP_BY_REASON"} if "Summarize" in door else {}
    request = json_format.ParseDict(fields, message_factory.GetMessageClass(method.input_type)())
    parse = message_factory.GetMessageClass(method.output_type).FromString
    call = hub.client.channel.unary_stream(door, None, parse)(
        request.SerializeToString(),
        metadata=[("authorization", f"Bearer {token}")] if token else [],
        timeout=60,
    )
    text = ""
    try:
        for response in call:
            text += json_format.MessageToJson(response)
            if getattr(response, "live", True):
                break
    except grpc.RpcError as error:
        return error.code().name, error.details()
    call.cancel()
    return "OK", text


@pytest.mark.parametrize("door", FILTERED)
def test_a_reader_of_one_cluster_learns_nothing_of_another(hub, door, everything, of_east):
    status, text = read(hub, door, everything.token)
    assert status == "OK"
    assert SECRET in text

    status, text = read(hub, door, of_east.token, ["east"])
    assert status == "OK"
    assert ("east" if door in STATUS else "Seen") in text
    assert SECRET not in text


@pytest.mark.parametrize("door", FILTERED)
def test_a_refusal_is_the_same_whether_or_not_the_cluster_exists(hub, door, of_east):
    refusals = []
    for name in (WEST, "west-none"):
        status, text = read(hub, door, of_east.token, ["east", name])
        assert status == "PERMISSION_DENIED"
        refusals.append(text[text.index("user ") :].replace(name, "NAME").partition("scope")[0])
    assert refusals[0] == refusals[1]
    assert f'resource "events" named "NAME" in API group "{GROUP}"' in refusals[0]


@pytest.mark.parametrize("door", OF_EVENTS)
@pytest.mark.parametrize("clusters", [(), ("*",), ("east*",), ("east", "w*")])
def test_only_a_reader_of_every_cluster_may_leave_them_unnamed(hub, door, clusters, of_east):
    status, text = read(hub, door, of_east.token, clusters)
    assert status == "PERMISSION_DENIED"
    assert "name the clusters" in text
    assert SECRET not in text


@pytest.mark.parametrize("door", STATUS)
def test_status_lists_the_callers_clusters(hub, door, of_east):
    status, text = read(hub, door, of_east.token)
    assert status == "OK"
    assert '"east"' in text
    assert SECRET not in text


def test_status_counts_only_the_callers_versions(hub, everything, of_east):
    assert hub.call("GetStatus", everything.token).journal.versions == 4
    assert hub.call("GetStatus", of_east.token).journal.versions == 2


@pytest.mark.parametrize("door", OF_ARGO_CD)
def test_argo_cds_calls_name_no_cluster_so_they_need_every_one(hub, door, everything, of_east):
    assert read(hub, door, of_east.token)[0] == "PERMISSION_DENIED"
    assert read(hub, door, everything.token)[0] == "OK"


def test_a_namespaced_right_opens_that_namespace_of_that_cluster(hub, cluster, shop):
    reader = Reader.create(cluster, ["east"], shop)
    for door in FILTERED:
        status, text = read(hub, door, reader.token, ["east"], [shop])
        assert status == "OK", door
        assert SECRET not in text
        assert "lsewhere" not in text
        for clusters, namespaces in [(["east"], []), (["east"], ["elsewhere"]), ([WEST], [shop])]:
            assert read(hub, door, reader.token, clusters, namespaces)[0] == "PERMISSION_DENIED"
    status = hub.call("GetStatus", reader.token, namespaces=[shop])
    assert [each.name for each in status.clusters] == ["east"]


def test_one_filter_beyond_the_readers_rights_refuses_the_whole_request(hub, cluster, shop):
    reader = Reader.create(cluster, ["east"], shop)
    include = [{"clusters": ["east"], "namespaces": [shop]}, {"clusters": [WEST]}]
    with pytest.raises(grpc.RpcError, match=WEST):
        hub.call("ListEvents", reader.token, include=include)


def test_rights_on_the_hub_clusters_own_events_give_nothing(hub, cluster):
    reader = Reader.create(cluster, group="")
    for door in [*FILTERED, *OF_ARGO_CD]:
        for clusters in ((), ["east"]):
            status, text = read(hub, door, reader.token, clusters)
            assert status == "PERMISSION_DENIED", door
            assert SECRET not in text
        assert read(hub, door, None)[0] == "UNAUTHENTICATED"


def test_a_role_for_every_api_group_opens_every_cluster(hub, cluster, shop):
    reader = Reader.create(cluster, namespace=shop, group="*")
    listed = hub.call("ListEvents", reader.token, include=[{"namespaces": [shop]}])
    assert {event.cluster for event in listed.events} == {"east", WEST}


def test_each_verb_opens_its_own_doors(hub, cluster):
    reader = Reader.create(cluster, ["east"], verbs=["list"])
    for door in FILTERED:
        is_stream = "watch" in door.lower() or "export" in door
        status, _ = read(hub, door, reader.token, ["east"])
        assert status == ("PERMISSION_DENIED" if is_stream else "OK"), door


def test_anothers_cursor_or_page_token_grants_nothing(hub, everything, of_east):
    first = hub.call("ListEvents", everything.token, pageSize=1)
    east = [{"clusters": ["east"]}]
    with pytest.raises(grpc.RpcError, match="name the clusters"):
        hub.call("ListEvents", of_east.token, pageToken=first.next_page_token)
    with hub.watch(of_east.token, include=east, cursor=first.cursor) as watch:
        assert SECRET not in str(watch.until_live().responses)


def test_a_stream_ends_when_its_right_goes(hub, cluster):
    reader = Reader.create(cluster, ["east"])
    with hub.watch(reader.token, include=[{"clusters": ["east"]}]) as watch:
        cluster.request("DELETE", reader.binding)
        with pytest.raises(grpc.RpcError) as failure:
            watch.until(lambda _: False)
    assert failure.value.code() == grpc.StatusCode.PERMISSION_DENIED


def test_trouble_with_kafka_names_the_topic_only_to_a_reader_of_all(
    hub, kafka, everything, of_east
):
    def errors(reader):
        return {each.error for each in hub.call("GetStatus", reader.token).sources} - {""}

    with kafka.for_hubs.cut_off():
        wait_until(lambda: errors(everything), "the hub to notice")
        assert errors(of_east) == {"Kafka cannot be read"}
    wait_until(lambda: not errors(everything), "the hub to recover")
