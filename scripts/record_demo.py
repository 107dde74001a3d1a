"""Records what `kubetide serve --demo` plays: `python -m scripts.record_demo`, about 90 s.

A made-up shop is deployed on a real control plane, whose controllers and scheduler write their
own events. No kubelet runs, so the kubelets' events and a node's loss are made up, and labelled so.
A real `serve --record` runs beside them. The deaths that it records come from made-up statuses.
"""

import copy
import json
import socket
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import urllib3

from kubetide.model import recorded
from kubetide.owners.kinds import DEFAULT_KINDS, NAMESPACE, Kind
from kubetide.owners.objects import Object, ObjectWithSpec
from scripts.demo_kubelets import MADE_UP_LABEL, Kubelets
from tests.support.control_plane import ControlPlane
from tests.support.kube_api import Json
from tests.support.server import Kubetide
from tests.support.waiting import wait_until

SCRIPTS = Path(__file__).resolve().parent
RECORDING = SCRIPTS.parent / "service/kubetide/sources/demo/demo_recording.jsonl"
OBJECTS = RECORDING.with_name("demo_objects.jsonl")
NAMESPACES = {
    "shop": {"team": "storefront", "tier": "frontend"},
    "payments": {"team": "payments", "tier": "backend"},
    "data": {"team": "data", "tier": "backend"},
}
SECONDS = 80

# At which second each kubectl command runs. A name in place of a command creates that part
# of demo_shop.yaml, but for "evict", which evicts a pod as a drain would, and "lose-node".
STORY = [
    (0, "web"),
    (2, "cart"),
    (4, "checkout"),
    (9, "postgres"),
    (14, "ledger"),
    (20, "-n shop scale deployment/web --replicas=3"),
    (23, "-n shop set image deployment/web web=registry.example/shop/web:lates"),
    (26, "trainer"),
    (32, "-n shop set image deployment/web web=registry.example/shop/web:1.5.0"),
    (38, "-n shop set resources deployment/cart --limits=memory=64Mi"),
    (48, "-n payments scale deployment/ledger --replicas=3"),
    (54, "-n payments set image deployment/checkout checkout=registry.example/pay/checkout:lates"),
    (60, "-n payments scale deployment/ledger --replicas=1"),
    (66, "-n shop scale deployment/web --replicas=2"),
    (70, "evict"),
    (74, "lose-node"),
]


def watch(cluster: ControlPlane, path: str, since: int) -> Iterator[Json]:
    response = urllib3.PoolManager(ca_certs=str(cluster.ca_file)).request(
        "GET",
        f"{cluster.url}{path}?watch=1&resourceVersion={since}&timeoutSeconds={SECONDS}",
        headers={"Authorization": f"Bearer {cluster.admin_token}"},
        preload_content=False,
    )
    for frame in map(json.loads, response):
        if frame["type"] == "ERROR":
            raise RuntimeError(f"the watch gave {frame}")
        yield frame["object"]


def record_objects(cluster: ControlPlane, kind: Kind) -> list[Json]:
    """The last state of each, cut down to what the server would read of it."""
    latest = {each["metadata"]["uid"]: each for each in watch(cluster, kind.path(""), 0)}
    shape = ObjectWithSpec if kind.needs_spec else Object
    return [
        {"apiVersion": each["apiVersion"], "kind": each["kind"]}
        | msgspec.to_builtins(msgspec.convert(each, shape))
        for each in latest.values()
    ]


def record(cluster: ControlPlane, since: int, start: float) -> list[Json]:
    entries = []
    for event in watch(cluster, "/api/v1/events", since):
        event["metadata"].pop("managedFields", None)
        if instance := event.get("reportingInstance"):
            event["reportingInstance"] = instance.replace(socket.gethostname(), "control-plane")
        if event["reason"] in recorded.DEATHS:
            label_as_made_up(event)
        made_up = MADE_UP_LABEL in event["metadata"].get("labels", {})
        at = round(time.monotonic() - start, 2)
        entries.append({"at": at, "made_up": made_up, "object": event})
    return entries


def label_as_made_up(event: Json) -> None:
    event["metadata"].setdefault("labels", {})[MADE_UP_LABEL] = "true"


def with_rollback(entries: list[Json]) -> list[Json]:
    """Makes up a change that restores cart's limit, just before cart is first rolled out.

    The demo plays in rounds. Without it, one round's OOM kills would run on into the next.
    """
    of_cart = [each for each in entries if each["object"]["involvedObject"]["name"] == "cart"]
    first = of_cart[0]
    change = next(each for each in of_cart if each["object"]["reason"] == recorded.TEMPLATE_CHANGED)
    event = copy.deepcopy(change["object"])
    metadata, stamp = event["metadata"], first["object"]["firstTimestamp"]
    uid = uuid.uuid5(uuid.NAMESPACE_OID, metadata["uid"])
    metadata |= {"name": f"cart.{uid.hex[:20]}", "uid": str(uid), "creationTimestamp": stamp}
    metadata["resourceVersion"] = str(int(first["object"]["metadata"]["resourceVersion"]) - 1)
    (limit,) = json.loads(metadata["annotations"][recorded.CHANGES])
    high, low = limit["from"], limit["to"]
    metadata["annotations"] |= {
        recorded.CHANGES: json.dumps([limit | {"from": low, "to": high}]),
        recorded.GENERATION: "1",
    }
    event["message"] = event["message"].replace(f"{high} to {low}", f"{low} to {high}")
    event["firstTimestamp"] = event["lastTimestamp"] = stamp
    label_as_made_up(event)
    index, rollback = entries.index(first), {"at": first["at"], "made_up": True, "object": event}
    return [*entries[:index], rollback, *entries[index:]]


def create(cluster: ControlPlane, part: str) -> None:
    cluster.kubectl("apply", f"--filename={SCRIPTS / 'demo_shop.yaml'}", f"--selector=app={part}")


def evict_a_web_pod(cluster: ControlPlane) -> None:
    pods = "/api/v1/namespaces/shop/pods"
    name = cluster.request("GET", f"{pods}?labelSelector=app=web")["items"][0]["metadata"]["name"]
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    cluster.request("POST", f"{pods}/{name}/eviction", eviction)


def tell_story(cluster: ControlPlane, kubelets: Kubelets, start: float) -> None:
    steps = list(STORY)
    while (now := time.monotonic() - start) < SECONDS - 2:
        if steps and steps[0][0] <= now:
            command = steps.pop(0)[1].split()
            if command == ["evict"]:
                evict_a_web_pod(cluster)
            elif command == ["lose-node"]:
                kubelets.lose_a_node()
            elif len(command) == 1:
                create(cluster, *command)
            else:
                cluster.kubectl(*command)
        kubelets.act(now)
        time.sleep(0.2)


def main() -> None:
    with (
        ControlPlane(controllers=True) as cluster,
        Kubetide.watching(cluster, flags=["--record"]),
        ThreadPoolExecutor(16) as threads,
    ):
        for namespace, labels in NAMESPACES.items():
            cluster.create_namespace(namespace)
            cluster.request(
                "PATCH", f"/api/v1/namespaces/{namespace}", {"metadata": {"labels": labels}}
            )
        kubelets = Kubelets(cluster)
        wait_until(
            lambda: cluster.kubectl("-n", "data", "get", "serviceaccounts", "-o", "name"),
            "the controllers to start",
        )
        create(cluster, "setup")
        create(cluster, "backup")
        start = time.monotonic()
        recording = threads.submit(record, cluster, cluster.head(), start)
        kinds = [
            threads.submit(record_objects, cluster, kind) for kind in (*DEFAULT_KINDS, NAMESPACE)
        ]
        tell_story(cluster, kubelets, start)
        entries = with_rollback(recording.result())
        objects = [each for kind in kinds for each in kind.result()]
    for path, lines in ((RECORDING, entries), (OBJECTS, objects)):
        path.write_bytes(msgspec.json.Encoder().encode_lines(lines))
    print(f"Recorded {len(entries)} events, {sum(e['made_up'] for e in entries)} of them made up")


if __name__ == "__main__":
    main()
