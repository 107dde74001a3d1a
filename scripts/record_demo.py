"""Records what `kubetide serve --demo` plays: `python -m scripts.record_demo`, about 90 s.

A made-up shop is deployed on a real control plane, whose controllers and scheduler write their
own events. No kubelet runs, so the kubelets' events are made up too, and are labelled as such.
"""

import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import urllib3

from scripts.demo_kubelets import MADE_UP_LABEL, Kubelets
from tests.support.control_plane import ControlPlane
from tests.support.kube_api import Json
from tests.support.waiting import wait_until

SCRIPTS = Path(__file__).resolve().parent
RECORDING = SCRIPTS.parent / "service/kubetide/sources/demo_recording.jsonl"
NAMESPACES = ("shop", "payments", "data")
SECONDS = 80

# At which second each kubectl command runs. A name in place of a command creates that part
# of demo_shop.yaml.
STORY = [
    (0, "web"),
    (4, "checkout"),
    (9, "postgres"),
    (14, "ledger"),
    (20, "-n shop scale deployment/web --replicas=3"),
    (26, "trainer"),
    (32, "-n shop set image deployment/web web=registry.example/shop/web:1.5.0"),
    (48, "-n payments scale deployment/ledger --replicas=3"),
    (54, "-n payments set image deployment/checkout checkout=registry.example/pay/checkout:lates"),
    (60, "-n payments scale deployment/ledger --replicas=1"),
    (66, "-n shop scale deployment/web --replicas=2"),
]


def record(cluster: ControlPlane, since: int, start: float) -> list[Json]:
    watch = urllib3.PoolManager(ca_certs=str(cluster.ca_file)).request(
        "GET",
        f"{cluster.url}/api/v1/events?watch=1&resourceVersion={since}&timeoutSeconds={SECONDS}",
        headers={"Authorization": f"Bearer {cluster.admin_token}"},
        preload_content=False,
    )
    entries = []
    for line in watch:
        frame = json.loads(line)
        if frame["type"] not in ("ADDED", "MODIFIED"):
            raise RuntimeError(f"the watch gave {frame}")
        event = frame["object"]
        event["metadata"].pop("managedFields", None)
        if instance := event.get("reportingInstance"):
            event["reportingInstance"] = instance.replace(socket.gethostname(), "control-plane")
        made_up = MADE_UP_LABEL in event["metadata"].get("labels", {})
        at = round(time.monotonic() - start, 2)
        entries.append({"at": at, "made_up": made_up, "object": event})
    return entries


def create(cluster: ControlPlane, part: str) -> None:
    cluster.kubectl("apply", f"--filename={SCRIPTS / 'demo_shop.yaml'}", f"--selector=app={part}")


def tell_story(cluster: ControlPlane, kubelets: Kubelets, start: float) -> None:
    steps = list(STORY)
    while (now := time.monotonic() - start) < SECONDS - 2:
        if steps and steps[0][0] <= now:
            command = steps.pop(0)[1].split()
            if len(command) == 1:
                create(cluster, *command)
            else:
                cluster.kubectl(*command)
        kubelets.act(now)
        time.sleep(0.2)


def main() -> None:
    with ControlPlane(controllers=True) as cluster, ThreadPoolExecutor() as threads:
        for namespace in NAMESPACES:
            cluster.create_namespace(namespace)
        kubelets = Kubelets(cluster)
        wait_until(
            lambda: cluster.kubectl("-n", NAMESPACES[-1], "get", "serviceaccounts", "-o", "name"),
            "the controllers to start",
        )
        create(cluster, "setup")
        start = time.monotonic()
        recording = threads.submit(record, cluster, cluster.head(), start)
        tell_story(cluster, kubelets, start)
        entries = recording.result()
    lines = (json.dumps(entry, separators=(",", ":")) + "\n" for entry in entries)
    RECORDING.write_text("".join(lines))
    print(f"Recorded {len(entries)} events, {sum(e['made_up'] for e in entries)} of them made up")


if __name__ == "__main__":
    main()
