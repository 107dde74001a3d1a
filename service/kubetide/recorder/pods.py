"""Decides which facts a version of a pod shows: its containers' deaths, and its disruption.

Ephemeral containers are left out. How someone's debugging shell ended says nothing of the pod.
"""

import re
import zlib
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from kubetide.model import recorded, times
from kubetide.recorder.facts import (
    MAX_FREE_TEXT_BYTES,
    Fact,
    Subject,
    duration,
    micros,
    shortened,
    without_empty,
)
from kubetide.recorder.pod_fields import Container, ContainerStatus, Pod, Resources, Terminated

# The kubelet makes these up, with code 137, for a container whose end it did not see.
_MADE_UP_REASONS = ("ContainerStatusUnknown", "RestartingAllContainers")
_SIGKILL_AND_SIGTERM = (137, 143)
_MAX_WORD_BYTES = 64
_UID = re.compile(r"[0-9a-f-]{32,36}")
_DISRUPTIONS = {
    "EvictionByEvictionAPI": "a drain or another eviction",
    "PreemptionByScheduler": "a preemption",
    "PreemptionByKubeScheduler": "a preemption",
    "DeletionByTaintManager": "a taint",
    "DeletionByDeviceTaintManager": "a taint",
    "DeletionByPodGC": "the loss of its node",
    "TerminationByKubelet": "its node's shutdown",
}


class _PendingChange(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """A resize or a new image that is in the pod's spec, and that the kubelet has yet to apply."""

    container_checksum: int
    """Identifies the container that was running at the time."""
    will_restart: bool
    """The kubelet will stop that container to apply the change."""
    memory_limit: str
    """That container's limit."""


class _ContainerState(msgspec.Struct, array_like=True, frozen=True, gc=False, omit_defaults=True):
    """What is remembered of one container. Container ids are kept as checksums."""

    ended: tuple[int, ...] = ()
    """The last two runs that were seen to end, which is as many as a status holds."""
    runs: int = 0
    """How many runs had ended with the last of those."""
    uncounted: int = 0
    """How many of those runs went unrecorded, and are to be counted in the next death's fact."""
    pending: _PendingChange | None = None

    def pending_for(self, container_id: str) -> _PendingChange | None:
        if self.pending and self.pending.container_checksum == _checksum(container_id):
            return self.pending
        return None


class _Digest(msgspec.Struct, array_like=True, gc=False):
    containers: dict[str, _ContainerState] = {}
    disrupted_at: int = 0


_NO_STATE = _ContainerState()
_unpack = msgspec.msgpack.Decoder(_Digest).decode


class _PodContainer(NamedTuple):
    """One container of a pod, with its spec and its status together."""

    spec: Container
    status: ContainerStatus
    is_init: bool

    @property
    def is_sidecar(self) -> bool:
        return self.is_init and self.spec.restart_policy == "Always"


def pod_facts(
    pod: Pod, last: bytes = b"", *, with_messages: bool = False
) -> tuple[list[Fact], bytes]:
    """Returns the facts that are new since the digest `last`, of any age, and the next digest.

    A pod's digest is empty until one of its containers has ended, it is disrupted, or a change is
    pending. With an empty one, a death counts as unseen every restart that the status no longer
    describes.
    """
    before, after, facts = _unpack(last) if last else _Digest(), _Digest(), []
    containers = list(_containers_of(pod))
    for container in containers:
        state = before.containers.get(container.spec.name, _NO_STATE)
        for end, restarts in _ended_runs(container.status):
            if (checksum := _checksum(end.container_id)) in state.ended:
                continue
            # The restart count starts again at 0 if the node loses its containers.
            unseen = state.uncounted + max(restarts - state.runs, 0)
            if _is_failure(pod, containers, container, end, state):
                fact = _death_fact(pod, container, end, restarts, state, with_messages)
                facts.append(replace(fact, unseen_deaths=unseen))
                unseen = 0
            elif not state.ended:
                # Its whole past is unknown, and may be thousands of runs that ended as this did.
                unseen = 0
            ended = (*state.ended[-1:], checksum)
            state = _ContainerState(ended, restarts + 1, unseen, state.pending)
        if (pending := _pending_change(pod, container, state)) != state.pending:
            state = replace(state, pending=pending)
        if state != _NO_STATE:
            after.containers[container.spec.name] = state
    # A status can lose its containers for a moment, as when a kubelet restarts.
    for name, state in before.containers.items():
        if state.ended:
            after.containers.setdefault(name, state)
    after.disrupted_at = before.disrupted_at
    if (disruption := _disruption_fact(pod)) and disruption.time != before.disrupted_at:
        facts.append(disruption)
        after.disrupted_at = disruption.time
    return facts, msgspec.msgpack.encode(after) if after.containers or after.disrupted_at else b""


def count_later(deaths: list[Fact], facts: list[Fact], digest: bytes) -> tuple[list[Fact], bytes]:
    """Adds `deaths`, which will not be written, to the unseen ones of each container's next death.

    That death is among `facts`, or else the digest keeps the count until it comes.
    """
    counts, counted, after = Counter[str](), [], _unpack(digest)
    for death in deaths:
        counts[death.annotations[recorded.CONTAINER]] += 1 + death.unseen_deaths
    for fact in facts:
        count = counts.pop(fact.annotations.get(recorded.CONTAINER, ""), 0)
        counted.append(replace(fact, unseen_deaths=fact.unseen_deaths + count))
    for name, count in counts.items():
        state = after.containers[name]
        after.containers[name] = replace(state, uncounted=state.uncounted + count)
    return counted, msgspec.msgpack.encode(after)


def _containers_of(pod: Pod) -> Iterator[_PodContainer]:
    for specs, statuses, is_init in (
        (pod.spec.init_containers, pod.status.init_container_statuses, True),
        (pod.spec.containers, pod.status.container_statuses, False),
    ):
        by_name = {spec.name: spec for spec in specs}
        for status in statuses:
            yield _PodContainer(by_name.get(status.name) or Container(status.name), status, is_init)


def _checksum(container_id: str) -> int:
    return zlib.crc32(container_id.encode())


def _ended_runs(status: ContainerStatus) -> Iterator[tuple[Terminated, int]]:
    """The runs that ended, with any exit code, oldest first, each with the restarts before it."""
    last, current = status.last_state.terminated, status.state.terminated
    for death in (last, current):
        if death and death.container_id and death.reason not in _MADE_UP_REASONS:
            # `restartCount` rises when the next container is created, and not when one dies.
            newest_id = (current and current.container_id) or status.container_id
            was_replaced = death.container_id != newest_id
            yield death, max(status.restart_count - was_replaced, 0)


def _is_failure(
    pod: Pod,
    containers: list[_PodContainer],
    container: _PodContainer,
    death: Terminated,
    state: _ContainerState,
) -> bool:
    if not death.exit_code or not (ended := _end_time(death)):
        return False
    if death.reason == recorded.OOM_KILLED:
        return True
    if _is_being_stopped(pod):
        return False
    if (pending := state.pending_for(death.container_id)) and pending.will_restart:
        return death.exit_code not in _SIGKILL_AND_SIGTERM
    if container.is_sidecar and (work_ended := _end_of_work(pod, containers)) is not None:
        return ended < work_ended
    return True


def _end_time(death: Terminated) -> int:
    return micros(death.finished_at) or micros(death.started_at)


def _is_being_stopped(pod: Pod) -> bool:
    status = pod.status
    # A pod has a reason when its kubelet ended it: for an eviction, a shutdown or a deadline.
    if pod.metadata.deletion_timestamp or status.reason:
        return True
    if (target := status.holding("DisruptionTarget")) and target.reason == "TerminationByKubelet":
        return True
    # A pod that always restarts ends only when it is stopped. That is the only sign that a static
    # pod's manifest was changed or removed.
    return (
        status.phase in ("Failed", "Succeeded")
        and pod.spec.restart_policy == "Always"
        and all(each.restart_policy in ("", "Always") for each in pod.spec.containers)
        and all(each.restart_policy != "Never" for each in pod.spec.init_containers)
    )


def _end_of_work(pod: Pod, containers: list[_PodContainer]) -> int | None:
    """When the containers that sidecars serve ended for good, or None if they have not."""
    ends = []
    for container in containers:
        if container.is_sidecar:
            continue
        death = container.status.state.terminated
        if death and _is_final(pod, container, death):
            if not container.is_init:
                ends.append(_end_time(death))
            elif death.exit_code:
                return _end_time(death)
        elif not container.is_init:
            return None
    return max(ends, default=None)


def _is_final(pod: Pod, container: _PodContainer, death: Terminated) -> bool:
    if any(rule.matches(death.exit_code) for rule in container.spec.restart_policy_rules):
        return False
    policy = container.spec.restart_policy or pod.spec.restart_policy
    return policy == "Never" or (policy == "OnFailure" and not death.exit_code)


def _pending_change(
    pod: Pod, container: _PodContainer, state: _ContainerState
) -> _PendingChange | None:
    """Returns the change that the kubelet has yet to apply, if it bears on a death.

    Once it is applied, the pod no longer shows why the container stopped, or what its limit was.
    """
    spec, status = container.spec, container.status
    limit = _memory_limit(status.resources or spec.resources)
    will_restart = _awaits_new_image(pod, container, state) or _restarts_to_resize(pod, container)
    if will_restart or limit != _memory_limit(spec.resources):
        return _PendingChange(_checksum(status.container_id), will_restart, limit)
    return None


def _restarts_to_resize(pod: Pod, container: _PodContainer) -> bool:
    wanted, actual = container.spec.resources or Resources(), container.status.resources
    if not (actual and container.spec.resize_policy):
        return False
    if pod.status.resize in ("Deferred", "Infeasible") or pod.status.holding("PodResizePending"):
        return False
    return any(
        policy.restart_policy == "RestartContainer"
        and actual.of(policy.resource_name) != wanted.of(policy.resource_name)
        for policy in container.spec.resize_policy
    )


def _awaits_new_image(pod: Pod, container: _PodContainer, state: _ContainerState) -> bool:
    # A status can name an image by another of its tags, so only an edit of the spec counts.
    is_edited = 0 < pod.status.observed_generation < pod.metadata.generation
    pending = state.pending_for(container.status.container_id)
    was_edited = pending is not None and pending.will_restart
    return (is_edited or was_edited) and _runs_another_image(container.status, container.spec.image)


def _runs_another_image(status: ContainerStatus, wanted: str) -> bool:
    """False if that cannot be known, as when one is named by a tag and the other by a hash."""
    if "@" in wanted:
        return "@" in status.image_id and not status.image_id.endswith(wanted.partition("@")[2])
    if "sha256:" in wanted + status.image:
        return False
    # A runtime adds the default registry and tag.
    running, wanted = status.image.removesuffix(":latest"), wanted.removesuffix(":latest")
    return not f"/{running}".endswith(f"/{wanted}")


def _memory_limit(resources: Resources | None) -> str:
    return str(resources.limits.memory) if resources and resources.limits else ""


def _subject(pod: Pod, field_path: str = "") -> Subject:
    metadata, uid = pod.metadata, pod.metadata.uid
    # The kubelet and `kubectl describe` know a static pod by this uid, which outlasts its mirror.
    if metadata.annotations and _UID.fullmatch(metadata.annotations.mirror_of):
        uid = metadata.annotations.mirror_of
    version = metadata.resource_version
    return Subject("v1", "Pod", metadata.namespace, metadata.name, uid, version, field_path)


def _death_fact(
    pod: Pod,
    container: _PodContainer,
    death: Terminated,
    restarts: int,
    state: _ContainerState,
    with_messages: bool,
) -> Fact:
    name, ended = container.spec.name, _end_time(death)
    runtime_reason = shortened(death.reason, _MAX_WORD_BYTES) or "Error"
    # A container that never started has no start time. After a power cut, the end time is that of
    # the reboot.
    seconds = max(ended - (micros(death.started_at) or ended), 0) // times.SECOND
    is_timed = death.reason != "Unknown"
    limit = ""
    if death.reason == recorded.OOM_KILLED:
        if pending := state.pending_for(death.container_id):
            own_limit = pending.memory_limit
        else:
            own_limit = _memory_limit(container.status.resources) or _memory_limit(
                container.spec.resources
            )
        limit = own_limit or _memory_limit(pod.spec.resources)
        words = f"{'' if own_limit else 'pod '}memory limit {limit}" if limit else "no memory limit"
        reason, what = recorded.OOM_KILLED, f"was OOM-killed ({words})"
    else:
        reason = recorded.CONTAINER_FAILED
        what = f"exited with code {death.exit_code} ({runtime_reason})"
    annotations = {
        recorded.CONTAINER: name,
        recorded.EXIT_CODE: str(death.exit_code),
        recorded.REASON: runtime_reason,
        recorded.MEMORY_LIMIT: limit,
        recorded.RUN_SECONDS: str(seconds) if is_timed else "",
        recorded.RESTART_COUNT: str(restarts),
        recorded.NODE: pod.spec.node_name,
    }
    if with_messages:
        # A log's last lines say the most.
        tail = death.message.strip().encode()[-MAX_FREE_TEXT_BYTES:]
        annotations[recorded.TERMINATION_MESSAGE] = tail.decode(errors="ignore")
    return Fact(
        _subject(pod, f"spec.{'initContainers' if container.is_init else 'containers'}{{{name}}}"),
        reason,
        f"{name}\n{death.container_id}",
        ended,
        f"Container {name} {what} after {duration(seconds) if is_timed else 'an unknown time'}.",
        without_empty(annotations.items()),
    )


def _disruption_fact(pod: Pod) -> Fact | None:
    condition, node = pod.status.holding("DisruptionTarget"), pod.spec.node_name
    # The kubelet writes Events of its own for these two.
    if not condition or pod.status.reason in ("Evicted", "Preempting"):
        return None
    if not (time := micros(condition.last_transition_time)):
        return None
    reason = shortened(condition.reason, _MAX_WORD_BYTES) or "Unknown"
    cause = _DISRUPTIONS.get(reason, "another cause")
    return Fact(
        _subject(pod),
        recorded.POD_DISRUPTED,
        str(time),
        time,
        f"Pod was disrupted by {cause} ({reason}){node and f' on node {node}'}.",
        without_empty([(recorded.REASON, reason), (recorded.NODE, node)]),
    )
