import pytest

from kubetide.codec.convert import Converter
from kubetide.model.record import Workload
from kubetide.owners.entries import MAX_LABEL_BYTES
from kubetide.owners.index import MAX_REMEMBERED, REMEMBER_SECONDS, OwnerIndex
from tests.owners.objects import (
    event_about,
    made,
    mounting,
    owners_of,
    ownership_of,
    record_of,
    reference,
)

WEB = made("Deployment", "web", None, {"team": "pay", "tier": "any"}, spec={"template": mounting()})
REPLICAS = made("ReplicaSet", "web-7d9f8b6c5d", WEB, {"only": "between"})
POD = made("Pod", "web-7d9f8b6c5d-x2k4p", REPLICAS, {"tier": "front"})
POD_LABELS = {"only": "between", "team": "pay", "tier": "front"}
CLAIM = made("PersistentVolumeClaim", "files", None, {"size": "big"})
ROLLOUT = made("Rollout", "web", None, {"team": "argo"}, version="argoproj.io/v1alpha1")


def index_of(*objects, **options):
    index = OwnerIndex(**options)
    for each in objects:
        index.add_json(each)
    return index


def test_a_pod_belongs_to_its_topmost_controller_whose_labels_lie_under_its_own():
    index = index_of(POD, REPLICAS, WEB)
    record = record_of(index, POD)
    assert record.workload == Workload("Deployment", "web", False, "apps")
    assert record.labels == (("only", "between"), ("team", "pay"), ("tier", "front"))
    assert record.owners == (
        Workload("ReplicaSet", "web-7d9f8b6c5d", False, "apps"),
        record.workload,
    )
    assert record_of(index, WEB).owners == ()
    assert ownership_of(index, WEB) == ("Deployment/web", {"team": "pay", "tier": "any"})


def test_an_object_with_no_controller_is_its_own_whatever_its_name():
    pod = made("Pod", "db-0")
    pod["metadata"]["ownerReferences"] = [reference(WEB)]
    assert ownership_of(index_of(pod, WEB), pod) == ("Pod/db-0", {})


def test_an_owner_of_an_unwatched_kind_still_names_the_workload():
    replicas = made("ReplicaSet", "web-7d9f8b6c5d", ROLLOUT)
    index = index_of(POD, replicas)
    assert record_of(index, POD).workload == Workload("Rollout", "web", False, "argoproj.io")
    index.add_json(ROLLOUT | {"spec": {"template": "of another shape"}})
    assert ownership_of(index, POD) == ("Rollout/web", {"team": "argo", "tier": "front"})


def test_names_bridge_a_missing_link_and_say_so():
    assert ownership_of(index_of(POD, WEB), POD) == (
        "Deployment/web?",
        {"team": "pay", "tier": "front"},
    )
    assert ownership_of(index_of(WEB), POD) == ("Deployment/web?", {"team": "pay", "tier": "any"})
    assert ownership_of(index_of(), POD) == ("Deployment/web?", {})
    agent = made("DaemonSet", "agent")
    assert ownership_of(index_of(agent), made("Pod", "agent-x2k4p")) == ("DaemonSet/agent?", {})


def test_objects_of_one_name_are_told_apart_by_uid_and_no_uid_means_the_newest():
    old, new = made("Pod", "p", WEB, uid="1"), made("Pod", "p", ROLLOUT, uid="2")
    index = index_of(old, new)
    assert [ownership_of(index, new, uid=uid)[0] for uid in ("1", "2", "3", None)] == [
        *("Deployment/web", "Rollout/web", "Pod/p?", "Rollout/web")
    ]
    index.remove("core", "Pod", "shop", "p")
    assert [ownership_of(index, new, uid=uid)[0] for uid in ("1", None)] == [
        "Deployment/web",
        "Rollout/web",
    ]


def test_a_namesake_of_an_owner_lends_no_labels():
    namesake = made("Deployment", "web", None, {"team": "other"}, uid="other")
    assert ownership_of(index_of(POD, REPLICAS, namesake), POD) == (
        "Deployment/web",
        {"only": "between", "tier": "front"},
    )


def test_a_change_to_an_owner_reaches_the_objects_that_were_asked_about_before():
    index = index_of(POD, REPLICAS)
    assert ownership_of(index, POD) == ("Deployment/web", {"only": "between", "tier": "front"})
    index.add_json(WEB)
    assert ownership_of(index, POD) == ("Deployment/web", POD_LABELS)
    index.add_json(made("ReplicaSet", "web-7d9f8b6c5d", ROLLOUT))
    assert ownership_of(index, POD) == ("Rollout/web", {"tier": "front"})


def test_kinds_of_different_groups_are_kept_apart():
    other = made("Deployment", "web", version="example.com/v1")
    assert ownership_of(index_of(WEB), other) == ("Deployment/web?", {})


def test_deleted_objects_are_remembered_for_a_while():
    now = [0]
    index = index_of(POD, REPLICAS, WEB, clock=lambda: now[0])
    for group, each in (("core", POD), ("apps", REPLICAS), ("apps", WEB)):
        index.remove(group, each["kind"], "shop", each["metadata"]["name"])
    now[0] = REMEMBER_SECONDS - 1
    assert ownership_of(index, POD) == ("Deployment/web", POD_LABELS)
    now[0] = REMEMBER_SECONDS + 1
    assert ownership_of(index, POD) == ("Deployment/web?", {})


def test_only_so_many_deleted_objects_are_remembered():
    index, pods = index_of(), [made("Pod", f"p{number}") for number in range(MAX_REMEMBERED + 1)]
    for pod in pods:
        index.add_json(pod)
        index.remove("core", "Pod", "shop", pod["metadata"]["name"])
    assert [ownership_of(index, pod)[0] for pod in pods[:2]] == ["Pod/p0?", "Pod/p1"]


def test_an_autoscaler_belongs_to_its_target_and_not_to_what_made_it():
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    scaler = made("HorizontalPodAutoscaler", "s", ROLLOUT, spec={"scaleTargetRef": target})
    assert ownership_of(index_of(scaler, WEB), scaler) == (
        "Deployment/web",
        WEB["metadata"]["labels"],
    )


def test_a_claim_belongs_to_the_one_workload_that_mounts_it():
    web = WEB | {"spec": {"template": mounting("files", "files")}}
    index = index_of(CLAIM, WEB)
    assert ownership_of(index, CLAIM)[0] == "PersistentVolumeClaim/files"
    for each in (web, REPLICAS, POD | mounting("files")):
        index.add_json(each)
    assert ownership_of(index, CLAIM) == (
        "Deployment/web",
        {"team": "pay", "tier": "any", "size": "big"},
    )
    template = {"jobTemplate": {"spec": {"template": mounting("files")}}}
    index.add_json(made("CronJob", "backup", spec=template))
    assert ownership_of(index, CLAIM)[0] == "PersistentVolumeClaim/files"
    index.add_json(WEB)
    index.remove("core", "Pod", "shop", POD["metadata"]["name"])
    assert ownership_of(index, CLAIM)[0] == "CronJob/backup"
    index.remove("batch", "CronJob", "shop", "backup")
    assert ownership_of(index, CLAIM)[0] == "CronJob/backup"


@pytest.mark.parametrize(
    ("name", "is_its"), [("data-db-0", True), ("data-db-12", True), ("data-db-old-0", False)]
)
def test_a_stateful_set_has_the_claims_that_its_templates_name(name, is_its):
    db = made("StatefulSet", "db", spec={"volumeClaimTemplates": [{"metadata": {"name": "data"}}]})
    claim = made("PersistentVolumeClaim", name)
    assert (ownership_of(index_of(db, claim), claim)[0] == "StatefulSet/db") == is_its


def test_a_node_and_its_static_pod_are_found_by_the_uids_that_a_kubelet_gives():
    node = made("Node", "n1", None, {"zone": "a"}, namespace="")
    pod = made("Pod", "etcd-n1", node, {"component": "etcd"})
    index = index_of(node, pod)
    assert ownership_of(index, node, uid="n1") == ("Node/n1", {"zone": "a"})
    assert ownership_of(index, pod, uid="a-hash") == ("Pod/etcd-n1", {"component": "etcd"})


def test_an_event_in_one_namespace_learns_nothing_of_another():
    event = event_about(WEB)
    event["metadata"]["namespace"] = "elsewhere"
    record = Converter(owners=index_of(WEB).find).convert(event)
    assert (record.workload.inferred, record.labels) == (True, ())


def test_a_circle_of_owners_ends():
    one, other = made("Job", "a", made("Job", "b")), made("Job", "b", made("Job", "a"))
    assert ownership_of(index_of(one, other), one)[0] in ("Job/a", "Job/b")
    assert owners_of(index_of(one, other), one) == ["Job/b", "Job/a"]


def test_labels_with_the_usual_keys_come_back_whole_and_sorted():
    labels = {"z": "", "pod-template-hash": "1", "0": "2", "app.kubernetes.io/component": "3"}
    pod = made("Pod", "p", None, labels)
    assert record_of(index_of(pod), pod).labels == tuple(sorted(labels.items()))


def test_labels_are_bounded():
    pod = made("Pod", "p", None, {f"key-{number:05}": "v" * 60 for number in range(5000)})
    kept = ownership_of(index_of(pod), pod)[1]
    assert MAX_LABEL_BYTES / 2 < len("".join([*kept, *kept.values()])) <= MAX_LABEL_BYTES


def test_a_saved_secret_is_not_kept():
    secret = made("Secret", "tls", WEB, {"a": "b"})
    assert ownership_of(index_of(secret), secret) == ("Secret/tls?", {})


@pytest.mark.parametrize(
    "saved",
    [{}, {"kind": 1}, made("Pod", "p", None, {"a": 1}), made("Pod", "p", None, {"a": "\ud800"})],
)
def test_an_unreadable_object_is_refused(saved):
    with pytest.raises(ValueError, match=r"object|surrogate"):
        index_of(saved)


def test_all_that_belongs_to_an_operators_deployment_has_it_as_an_owner_and_has_its_labels():
    shop = made("Shop", "main", version="example.com/v1")
    web = made("Deployment", "web", shop, {"team": "pay"}, spec={"template": mounting("files")})
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    scaler = made("HorizontalPodAutoscaler", "s", spec={"scaleTargetRef": target})
    index = index_of(web, REPLICAS, POD | mounting("files"), CLAIM, scaler)
    above = ["Deployment/web", "Shop/main"]
    assert owners_of(index, POD) == ["ReplicaSet/web-7d9f8b6c5d", *above]
    assert owners_of(index, CLAIM) == owners_of(index, scaler) == above
    for each in (POD, CLAIM, scaler):
        workload, labels = ownership_of(index, each)
        assert (workload, labels["team"]) == ("Shop/main", "pay")


CUT = "a-deployment-whose-name-leaves-its-pods-little-room"


@pytest.mark.parametrize("known", [(), (ROLLOUT,), (WEB,)])
@pytest.mark.parametrize(
    ("kind", "name", "owners"),
    [
        ("Pod", "web-7d9f8b6c5d-x2k4p", ["ReplicaSet/web-7d9f8b6c5d?", "Deployment/web?"]),
        ("ReplicaSet", "web-7d9f8b6c5d", ["Deployment/web?"]),
        ("Pod", "report-29971230-x2k4p", ["Job/report-29971230?", "CronJob/report?"]),
        ("Pod", "report-29971230-3-x2k4p", ["Job/report-29971230?", "CronJob/report?"]),
        ("Pod", f"{CUT}-7d9f8bx2k4p", [f"Deployment/{CUT}?"]),
        ("Pod", "db-0", ["StatefulSet/db?"]),
        ("Pod", "agent-x2k4p", []),
        ("Deployment", "api", []),
    ],
)
def test_owners_are_inferred_with_the_workload(known, kind, name, owners):
    assert owners_of(index_of(*known), made(kind, name)) == owners


def test_only_the_owners_above_a_missing_link_are_inferred():
    assert owners_of(index_of(POD, WEB), POD) == ["ReplicaSet/web-7d9f8b6c5d", "Deployment/web?"]


def node_of(index, pod, **fields):
    return Converter(owners=index.find).convert(event_about(pod) | {"source": {}} | fields).node


def test_an_event_has_its_pods_node_even_after_the_pod_is_deleted():
    index = index_of(POD | {"spec": {"nodeName": "node-c"}}, REPLICAS)
    sibling = made("Pod", "web-7d9f8b6c5d-b4n7q", REPLICAS, {"tier": "front"})
    index.add_json(sibling | {"spec": {"nodeName": "node-a"}})
    index.remove("core", "Pod", "shop", POD["metadata"]["name"])
    assert [node_of(index, pod) for pod in (POD, sibling, REPLICAS)] == ["node-c", "node-a", ""]
    assert node_of(index, made("Pod", "unknown"), source={"host": "node-b"}) == "node-b"


def test_the_schedulers_events_get_the_same_node_whether_or_not_the_binding_has_arrived():
    assigned = {"reason": "Scheduled", "message": "Successfully assigned shop/web to node-c"}
    for index in (index_of(POD), index_of(POD | {"spec": {"nodeName": "node-c"}})):
        assert node_of(index, POD, reason="FailedScheduling") == ""
        assert node_of(index, POD, **assigned) == "node-c"


def test_an_event_with_no_uid_is_not_given_the_node_of_a_pod_that_came_later():
    def life(node, hour):
        pod = made("Pod", "db-0", uid=node, spec={"nodeName": node})
        pod["metadata"]["creationTimestamp"] = f"2026-03-01T{hour}:00:00Z"
        return pod

    index = index_of(life("node-c", 10), life("node-a", 12))
    about = {"involvedObject": {"kind": "Pod", "namespace": "shop", "name": "db-0"}}
    times = [f"2026-03-01T{hour:02}:00:00Z" for hour in (9, 11, 12)]
    nodes = [node_of(index, POD, **about, lastTimestamp=time) for time in times]
    assert nodes == ["", "node-c", "node-a"]


def namespace_called(name):
    return made("Namespace", name, None, {"of": name}, namespace="")


def test_an_event_has_its_namespaces_labels_even_if_its_object_is_unknown():
    record = record_of(index_of(namespace_called("shop")), POD)
    assert (record.namespace_labels, record.labels) == ((("of", "shop"),), ())
    assert [owner.kind for owner in record.owners] == ["ReplicaSet", "Deployment"]


def test_a_node_is_in_no_namespace_though_its_events_are():
    node = made("Node", "n1", namespace="")
    record = record_of(index_of(namespace_called("default")), node)
    assert (record.namespace, record.namespace_labels, record.node) == ("default", (), "n1")


def test_an_event_does_not_reveal_the_labels_of_another_namespace():
    other = namespace_called("other")
    owned = made("Pod", "p", other)
    index = index_of(other, owned)
    for record in (
        record_of(index, other),
        record_of(index, other, namespace="default"),
        record_of(index, owned),
        record_of(index, POD, namespace="other"),
    ):
        assert (record.labels, record.namespace_labels) == ((), ())
    assert ownership_of(index_of(other, shows_namespaces=True), other)[1] == {"of": "other"}


def test_the_answer_for_an_object_follows_each_change_and_each_events_own_host():
    pod = made("Pod", "etcd-node-1")
    index = index_of(namespace_called("shop"))
    converter = Converter(owners=index.find)

    def workload_from(host):
        return converter.convert(event_about(pod) | {"source": {"host": host}}).workload[:3]

    assert workload_from("other") == ("StatefulSet", "etcd-node", True)
    assert workload_from("node-1") == ("Pod", "etcd-node-1", True)
    index.add_json(pod)
    assert workload_from("other") == ("Pod", "etcd-node-1", False)
