"""A stand-in cluster that can write events for hours, in constant memory."""

import json
import time
import uuid
from bisect import bisect_right
from collections import Counter, defaultdict, deque
from operator import itemgetter

import msgspec

from benchmarks import recorder
from benchmarks.endurance.verdict import RATE, Tally
from benchmarks.owners import PODS_EACH
from tests.recorder.helpers import died, status_of
from tests.support.events import make_event, stamp
from tests.support.stand_in import frame

PODS = 1000
CRASHING_PODS = 20
"""These are the first pods. They are OOM-killed again and again, and the others are replaced."""
EVERYTHING, WARNINGS = "everything", "Warnings"

_KEPT_VERSIONS = 60 * RATE
_SECONDS_WITHOUT_SECRET = 10
_LETTERS = "bcdfghjklmnpqrstvwxz"
_ROUTINE = (
    ("Pulling", 'Pulling image "registry.example/pay/checkout:2.8.{}"'),
    ("Pulled", 'Successfully pulled image "registry.example/pay/checkout:2.8.0" in {}ms'),
    ("Created", "Created container: app-{}"),
)


class Cluster(recorder.Cluster):
    """Keeps a tally of what it wrote, with which the readers' tallies are compared."""

    def __init__(self, directory):
        super().__init__(directory, PODS)
        self._server.RequestHandlerClass = _Call
        self.lines = []
        """The recent lines of a watch of events, each after its revision."""
        self.expired_revision = 0
        self.compacted_revision = 0
        """Earlier revisions can no longer be listed, since their expired events are gone."""
        self.tallies = defaultdict(Tally)
        """For EVERYTHING, for WARNINGS, and for each namespace."""
        self.kills, self.recorded = 0, 0
        self.mended_secrets = set()
        self._pods = [
            recorder.whole("Pod", number, container=status_of(0)) for number in range(PODS)
        ]
        self._latest = {}
        self._back_offs = Counter()
        self._waiting_for_secrets = deque()

    def write(self, number):
        """Writes the run's event with this number, and makes what else is due happen."""
        second, step = divmod(number, RATE)
        if step == 0:
            self._replace_pod(second)
            self._expire()
        if step == 1 and second % 2 == 0:
            self._kill_pod()
        if step % 10 == 2:
            self._back_off(number // 10 % CRASHING_PODS)
        else:
            reason, message = _ROUTINE[number % len(_ROUTINE)]
            pod = self._pods[number * 7919 % PODS]
            self._report(pod, f"{number:x}", reason, message.format(number % 997))

    def mend_last_secrets(self):
        """Gives each pod that still lacks its Secret as long as the others had, and starts it."""
        while self._waiting_for_secrets:
            time.sleep(2)
            self._mend_secret()

    def store(self, event):
        with self.adding:
            metadata = event["metadata"]
            kind = "MODIFIED" if metadata["name"] in self._latest else "ADDED"
            self._latest[metadata["name"]] = event = self._announce(kind, event)
            self.versions.append(event)
            keys = [EVERYTHING, metadata["namespace"], *[WARNINGS] * (event["type"] == "Warning")]
            for key in keys:
                self.tallies[key].add(event["metadata"]["resourceVersion"])

    def record(self, event):
        """Takes an event from the recorder, unless one of that name exists."""
        if event["metadata"]["name"] in self._latest:
            return False
        event["metadata"] |= {"uid": str(uuid.uuid4()), "creationTimestamp": stamp()}
        self.store(event)
        self.recorded += 1
        return True

    def _announce(self, kind, event):
        revision = self.head + 1
        event = event | {"metadata": event["metadata"] | {"resourceVersion": str(revision)}}
        self.lines.append((revision, frame(kind, event)))
        self.head = revision
        return event

    def _expire(self):
        # The lists are replaced and not cut, because other threads are reading them.
        with self.adding:
            expired, self.versions = (
                self.versions[:-_KEPT_VERSIONS],
                self.versions[-_KEPT_VERSIONS:],
            )
            for event in expired:
                if self._latest[event["metadata"]["name"]] is event:
                    self._announce("DELETED", self._latest.pop(event["metadata"]["name"]))
            if expired:
                self.compacted_revision = self.head
            if dropped := self.lines[: -4 * _KEPT_VERSIONS]:
                self.expired_revision, self.lines = dropped[-1][0], self.lines[len(dropped) :]

    def _report(self, pod, suffix, reason, message, **fields):
        namespace, name, uid = itemgetter("namespace", "name", "uid")(pod["metadata"])
        about = {"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": name}
        about |= {"uid": uid, "fieldPath": "spec.containers{app}"}
        fields |= {"involvedObject": about, "reason": reason, "message": message}
        fields["source"] = {"component": "kubelet", "host": "node-1"}
        self.store(make_event(f"{name}.{suffix}", 0, namespace, **fields))

    def _back_off(self, index):
        """Counts one more occurrence in an existing event, as the kubelet does."""
        self._back_offs[index] += 1
        fields = {"type": "Warning", "count": self._back_offs[index]}
        pod, message = self._pods[index], "Back-off restarting failed container app"
        if previous := self._latest.get(f"{pod['metadata']['name']}.back-off"):
            fields["firstTimestamp"] = previous["firstTimestamp"]
        self._report(pod, "back-off", "BackOff", message, **fields)

    def _kill_pod(self):
        run, index = divmod(self.kills, CRASHING_PODS)
        death = died(run, 137, "OOMKilled", containerID=f"containerd://{index}-{run}")
        self.update(index, status_of(run + 1, last=death))
        self.kills += 1

    def _replace_pod(self, second):
        """Every other new pod lacks a Secret at first, which makes a problem begin and end."""
        index = CRASHING_PODS + second * (PODS_EACH + 1) % (PODS - CRASHING_PODS)
        old = self._pods[index]
        suffix = "".join(_LETTERS[second // 20**place % 20] for place in range(5))
        identity = {"name": old["metadata"]["name"][:-5] + suffix, "uid": str(uuid.uuid4())}
        new = self._pods[index] = old | {"metadata": old["metadata"] | identity}
        for kind, pod in (("DELETED", old), ("ADDED", new)):
            self._revision += 1
            pod = pod | {"metadata": pod["metadata"] | {"resourceVersion": str(self._revision)}}
            self.pod_lines.put(msgspec.json.encode({"type": kind, "object": pod}) + b"\n")
        if second % 2:
            secret = f"secret-{second}"
            message = f'Error: secret "{secret}" not found'
            self._report(new, "failed", "Failed", message, type="Warning")
            self._waiting_for_secrets.append((new, secret))
        elif len(self._waiting_for_secrets) > _SECONDS_WITHOUT_SECRET // 2:
            self._mend_secret()

    def _mend_secret(self):
        pod, secret = self._waiting_for_secrets.popleft()
        self._report(pod, "started", "Started", "Started container app")
        self.mended_secrets.add(secret)


class _Call(recorder.ClusterCall):
    def do_POST(self):
        event = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.answer(201 if self.server.api.record(event) else 409, {})

    def list(self):
        with self.api.adding:
            if int(self.query.get("resourceVersion", self.api.head)) < self.api.compacted_revision:
                self.answer(410, {"code": 410, "message": "too old"})
            else:
                super().list()

    def watch(self):
        api, after = self.api, int(self.query["resourceVersion"])
        deadline = time.monotonic() + int(self.query["timeoutSeconds"])
        self.begin()
        while time.monotonic() < deadline and not api.stopping.wait(0.05):
            lines = api.lines
            if after < api.expired_revision:
                self.send(frame("ERROR", {"code": 410, "message": "too old"}))
                break
            if fresh := lines[bisect_right(lines, after, key=itemgetter(0)) :]:
                after = fresh[-1][0]
                self.send(b"".join(line for _, line in fresh))
        self.send(b"")
