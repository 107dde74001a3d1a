"""Plays the kubelets for the demo recording. Every event written here is made up."""

import contextlib
import secrets
from collections.abc import Iterator
from datetime import UTC, datetime

from tests.support.kube_api import ApiError, Json, KubeApi

MADE_UP_LABEL = "kubetide.dev/made-up"
NODES = ("node-a", "node-b", "node-c")

# Does a pod's next deeds, then yields the seconds to wait before the ones after.
Life = Iterator[float]


class Kubelets:
    def __init__(self, api: KubeApi) -> None:
        self._api = api
        self._lives: dict[str, tuple[float, Life]] = {}
        self._events: dict[tuple[str, str], Json] = {}
        room = {"cpu": "4", "memory": "16Gi", "pods": "110"}
        for name in NODES:
            status = {"capacity": room, "allocatable": room}
            api.request("POST", "/api/v1/nodes", {"metadata": {"name": name}, "status": status})
            api.request("PATCH", f"/api/v1/nodes/{name}", {"spec": {"taints": None}})

    def act(self, now: float) -> None:
        for pod in self._api.request("GET", "/api/v1/pods?fieldSelector=spec.nodeName!=")["items"]:
            uid = pod["metadata"]["uid"]
            if "deletionTimestamp" in pod["metadata"]:
                self._remove(pod)
                continue
            due, life = self._lives.setdefault(uid, (now + 0.4, self._life(pod)))
            if due <= now:
                self._lives[uid] = (now + next(life, float("inf")), life)

    def _life(self, pod: Json) -> Life:
        app, image = _container(pod)["name"], _container(pod)["image"]
        while app == "ledger":
            problem = 'MountVolume.SetUp failed for volume "tls" : secret "ledger-tls" not found'
            self._report(pod, "Warning", "FailedMount", problem)
            yield 14
        self._report(pod, "Normal", "Pulling", f'Pulling image "{image}"')
        yield 1.5
        while image.endswith(":lates"):
            self._report(pod, "Warning", "Failed", f'Failed to pull image "{image}": not found')
            yield 2
            self._report(pod, "Normal", "BackOff", f'Back-off pulling image "{image}"')
            yield 7
        self._report(pod, "Normal", "Pulled", f'Successfully pulled image "{image}" in 1.5s')
        self._report(pod, "Normal", "Started", f"Started container {app}")
        self._set_status(pod, "Running", ready=app != "checkout")
        yield 4
        if app == "checkout":
            yield from self._crash_loop(pod)
        elif app == "backup":
            self._set_status(pod, "Succeeded")
        elif app == "trainer":
            yield 12
            yield from self._evict(pod)

    def _crash_loop(self, pod: Json) -> Life:
        name = "{name}_{namespace}({uid})".format_map(pod["metadata"])
        while True:
            problem = "Liveness probe failed: HTTP probe failed with statuscode: 503"
            self._report(pod, "Warning", "Unhealthy", problem)
            for pause in (3, 6):
                yield pause
                problem = f"Back-off restarting failed container checkout in pod {name}"
                self._report(pod, "Warning", "BackOff", problem)
            yield 6

    def _evict(self, pod: Json) -> Life:
        node = pod["spec"]["nodeName"]
        about = {"kind": "Node", "name": node, "uid": node}
        self._write(about, node, "Warning", "EvictionThresholdMet", "Attempting to reclaim memory")
        yield 1
        self._report(pod, "Warning", "Evicted", "The node was low on resource: memory.")
        self._set_status(pod, "Failed")

    def _remove(self, pod: Json) -> None:
        if pod["status"]["phase"] == "Running":
            self._report(pod, "Normal", "Killing", f"Stopping container {_container(pod)['name']}")
        # A pod with a finalizer is listed again, or is gone by now.
        with contextlib.suppress(ApiError):
            self._api.request("DELETE", f"{_path(pod)}?gracePeriodSeconds=0")

    def _set_status(self, pod: Json, phase: str, ready: bool = False) -> None:
        condition = {"type": "Ready", "status": str(ready), "lastTransitionTime": _now()}
        status = {"phase": phase, "conditions": [condition]}
        self._api.request("PATCH", f"{_path(pod)}/status", {"status": status})

    def _report(self, pod: Json, type_: str, reason: str, message: str) -> None:
        about = {key: pod["metadata"][key] for key in ("namespace", "name", "uid")}
        about |= {"apiVersion": "v1", "kind": "Pod"}
        if reason not in ("FailedMount", "Evicted"):
            about["fieldPath"] = f"spec.containers{{{_container(pod)['name']}}}"
        self._write(about, pod["spec"]["nodeName"], type_, reason, message)

    def _write(self, about: Json, node: str, type_: str, reason: str, message: str) -> None:
        key = (about["uid"], message)
        if event := self._events.get(key):
            event = self._api.patch_event(event, count=event["count"] + 1, lastTimestamp=_now())
        else:
            event = self._api.create_event(
                about.get("namespace", "default"),
                f"{about['name']}.{secrets.token_hex(8)}",
                metadata={"labels": {MADE_UP_LABEL: "true"}},
                involvedObject=about,
                type=type_,
                reason=reason,
                message=message,
                source={"component": "kubelet", "host": node},
                reportingComponent="kubelet",
                reportingInstance=node,
            )
        self._events[key] = event


def _container(pod: Json) -> Json:
    return pod["spec"]["containers"][0]


def _path(pod: Json) -> str:
    return "/api/v1/namespaces/{namespace}/pods/{name}".format_map(pod["metadata"])


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
