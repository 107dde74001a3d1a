"""What an event means for a problem, beyond its cause: what ends it, and how long it may pause.

A *sign* is an event that shows trouble, which `rules.classify` gives a cause. A *mark* is a Normal
event that shows progress, such as a pod that was scheduled, and may end a problem.
"""

import re
from enum import Enum, StrEnum, auto
from functools import lru_cache
from typing import NamedTuple

from kubetide.model import recorded
from kubetide.model.record import Record, Workload
from kubetide.model.times import SECOND
from kubetide.problems import rules
from kubetide.problems.causes import Cause

MINUTE = 60 * SECOND
DAY = 24 * 60 * MINUTE

# Kubernetes holds a busy object's events to one in 5 minutes.
_PAUSE = 15 * MINUTE
# A controller that is refused a pod backs off to one try in 1,000 seconds.
_CREATION_PAUSE = 20 * MINUTE
# The scheduler reports a waiting pod every 30 minutes.
_SCHEDULING_PAUSE = 35 * MINUTE
# Long enough for a weekly CronJob. One whose deletion went unrecorded must not fail for ever.
CRON_PAUSE = 8 * DAY
# A stall is reported only once. One whose end went unrecorded must not last for ever.
STALL_LASTS = DAY

GRACE = 3 * MINUTE
"""How long a pod that has just started may fail its probes without being a problem."""
NODE_WAIT = 5 * MINUTE
"""How long a pod may find no schedulable node without being a problem. That is long enough for a
drained node to restart, or for a new one to join."""

_UNPROVEN = "That does not show that the workload is healthy."


class Mark(StrEnum):
    """The value says why a problem ended."""

    # These are about one object, and end only that object's failure.
    SCHEDULED = "The pods were scheduled."
    STARTED = "The containers started."
    STOPPED = f"The affected pods were stopped or deleted. {_UNPROVEN}"
    CREATED = "Pods could be created again."
    SCALED_DOWN = f"Its ReplicaSet was scaled down, and no pod has been refused since. {_UNPROVEN}"
    PROVISIONED = "The volume was provisioned."
    BALANCED = "The load balancer was set up."
    RESCALED = "The autoscaler scaled the workload."
    # These are about a whole workload.
    ROLLED_OUT = "A rollout completed."
    RETIRED = f"Its ReplicaSet was scaled to zero. {_UNPROVEN}"
    SUCCEEDED = "A Job succeeded."
    DELETED = "The workload was deleted."
    # These are about a node.
    NODE_READY = "The node is ready again."
    NODE_REMOVED = "The node was removed."
    HAS_MEMORY = "The node has enough memory again."
    HAS_DISK = "The node has enough disk space again."
    HAS_PIDS = "The node has enough process ids again."


WORKLOAD_MARKS = frozenset({Mark.ROLLED_OUT, Mark.RETIRED, Mark.SUCCEEDED, Mark.DELETED})
REMOVAL_MARKS = frozenset({Mark.STOPPED, Mark.SCALED_DOWN, Mark.RETIRED})
"""These show only that what failed has gone, and whatever replaces it may fail too. So they end a
problem as quiet, and not as resolved."""
NODE_MARKS = frozenset(
    {Mark.NODE_READY, Mark.NODE_REMOVED, Mark.HAS_MEMORY, Mark.HAS_DISK, Mark.HAS_PIDS}
)
OBJECT_MARKS = frozenset(Mark) - WORKLOAD_MARKS - NODE_MARKS

MARK_BY_REASON = {
    "Scheduled": Mark.SCHEDULED,
    "Started": Mark.STARTED,
    "Killing": Mark.STOPPED,
    "SuccessfulDelete": Mark.STOPPED,
    "SuccessfulCreate": Mark.CREATED,
    "ProvisioningSucceeded": Mark.PROVISIONED,
    "EnsuredLoadBalancer": Mark.BALANCED,
    "UpdatedLoadBalancer": Mark.BALANCED,
    "SuccessfullyReconciled": Mark.BALANCED,
    "IPAllocated": Mark.BALANCED,
    "SuccessfulRescale": Mark.RESCALED,
    recorded.ROLLOUT_COMPLETE: Mark.ROLLED_OUT,
    "ScalingReplicaSet": Mark.RETIRED,
    "Completed": Mark.SUCCEEDED,
    "SawCompletedJob": Mark.SUCCEEDED,
    recorded.WORKLOAD_DELETED: Mark.DELETED,
    "NodeReady": Mark.NODE_READY,
    "RemovingNode": Mark.NODE_REMOVED,
    "DeletingNode": Mark.NODE_REMOVED,
    "NodeHasSufficientMemory": Mark.HAS_MEMORY,
    "NodeHasNoDiskPressure": Mark.HAS_DISK,
    "NodeHasSufficientPID": Mark.HAS_PIDS,
}
NORMAL_SIGNS = frozenset(reason for section in rules.NORMAL_EVENTS for reason in section.reasons)

_DELETED_POD = re.compile(r"[Dd]eleted? [Pp]od:? (\S{1,253})")
_SCALED_DOWN = re.compile(r"Scaled down replica set (\S{1,253}) (?:from \d{1,9} )?to (\d{1,9})")
_JOB_SUCCEEDED = re.compile(r", (?:status|condition): Complete")
_READ = 400
# Only these namespaces hold Events about Nodes. Any other would be a tenant's word.
NODE_NAMESPACES = ("default", "kube-system")


def mark_of(
    reason: str, message: str, kind: str, name: str, namespace: str, workload: Workload
) -> tuple[Mark, str] | None:
    """For a reason in MARK_BY_REASON: the mark and what it is about, or None if it is no mark.

    It is about the `object_name` of an object, the name of a node or a retired ReplicaSet, or "".
    """
    mark = MARK_BY_REASON[reason]
    if reason == "Killing":
        return (mark, name) if "Stopping container" in message else None
    if kind == "Pod":
        return (mark, name) if reason in {"Scheduled", "Started"} else None
    if reason == "SuccessfulDelete":
        found = _DELETED_POD.search(message, 0, _READ)
        return found and (mark, found[1])
    if mark in OBJECT_MARKS:
        return mark, f"{kind}/{name}"
    if mark in NODE_MARKS:
        return (mark, name) if kind == "Node" and namespace in NODE_NAMESPACES else None
    return _workload_mark(
        mark, reason, message, kind, (kind, name) == (workload.kind, workload.name)
    )


def _workload_mark(
    mark: Mark, reason: str, message: str, kind: str, is_about_workload: bool
) -> tuple[Mark, str] | None:
    if reason == "ScalingReplicaSet":
        if not (found := _SCALED_DOWN.search(message, 0, _READ)):
            return None
        return (mark, found[1]) if found[2] == "0" else (Mark.SCALED_DOWN, f"ReplicaSet/{found[1]}")
    if mark is Mark.SUCCEEDED:
        is_reported = kind == "CronJob" and _JOB_SUCCEEDED.search(message, 0, _READ)
        return (mark, "") if is_reported or (kind, reason) == ("Job", "Completed") else None
    # An operator's workload can be made of several Deployments, and outlive one.
    return (mark, "") if is_about_workload or mark is not Mark.DELETED else None


def object_name(record: Record) -> str:
    """Tells an object from the others of its workload."""
    kind, name = record.regarding_kind, record.regarding_name
    return name if kind == "Pod" else f"{kind}/{name}"


class Behaviour(NamedTuple):
    """How signs of one cause and reason repeat and end."""

    pause: int
    """The longest silence within one problem. After it, the problem is quiet."""
    ended_by: tuple[Mark, ...]
    """The marks that end the failure of the object that they are about."""
    ended_by_workload: tuple[Mark, ...]
    """The marks of a workload or a node that end it for every object."""
    is_death: bool
    """A container dies. It also starts each time, and its pods can look available meanwhile."""


DEATHS = frozenset({Cause.OOM_KILLED, Cause.EXIT_ERROR, Cause.CRASH_LOOP, Cause.BAD_COMMAND})
PROBES = frozenset({Cause.LIVENESS_PROBE, Cause.READINESS_PROBE, Cause.STARTUP_PROBE})
NODE_CAUSES = frozenset({Cause.NODE_NOT_READY, Cause.NODE_PRESSURE})
CANNOT_START = frozenset(
    {
        *(Cause.RUNS_AS_ROOT, Cause.MISSING_SECRET, Cause.MISSING_CONFIG_MAP),
        *(Cause.IMAGE_NOT_FOUND, Cause.IMAGE_DENIED, Cause.IMAGE_RATE_LIMITED),
        *(Cause.REGISTRY_UNREACHABLE, Cause.IMAGE_INVALID, Cause.IMAGE_PULL),
        *(Cause.CLAIM_UNBOUND, Cause.VOLUME_IN_USE, Cause.ATTACH_FAILED, Cause.MOUNT_FAILED),
        *(Cause.NO_ADDRESSES, Cause.NETWORK_PLUGIN),
    }
)
_OTHER_OBJECTS = {
    Cause.PROVISIONING_FAILED: Mark.PROVISIONED,
    Cause.CLAIM_UNBOUND: Mark.PROVISIONED,
    Cause.LOAD_BALANCER: Mark.BALANCED,
    Cause.MISSING_REQUESTS: Mark.RESCALED,
    Cause.NO_METRICS: Mark.RESCALED,
}
_REPLACED = (Mark.ROLLED_OUT, Mark.RETIRED, Mark.SUCCEEDED)
_RELIEF = (Mark.HAS_MEMORY, Mark.HAS_DISK, Mark.HAS_PIDS)


def behaviour_of(cause: Cause, record: Record) -> Behaviour:
    # Writers choose reasons, so only these few go into the cache's key.
    reason = record.reason if record.reason in _DECIDING_REASONS else ""
    kind = record.regarding_kind if record.regarding_kind in ("Pod", "Node") else ""
    return _behaviour(cause, reason, kind, record.workload.kind == "CronJob")


# The kubelet has killed a container, for failing a probe or a hook.
_KILLS = ("Killing", "FailedPostStartHook")
_DECIDING_REASONS = ("FailedScheduling", "FailedCreate", recorded.CONTAINER_FAILED, *_KILLS)


@lru_cache(maxsize=512)
def _behaviour(cause: Cause, reason: str, kind: str, is_cron: bool) -> Behaviour:
    own = _until_deleted(cause, reason, kind, is_cron)
    return own._replace(ended_by_workload=(*own.ended_by_workload, Mark.DELETED))


def _until_deleted(cause: Cause, reason: str, kind: str, is_cron: bool) -> Behaviour:
    """The behaviour apart from the workload's deletion, which ends every problem."""
    # A CronJob deletes its failed pods as a matter of course, which fixes nothing.
    stopped = () if is_cron else (Mark.STOPPED,)
    pause = CRON_PAUSE if is_cron and cause is not Cause.OTHER else _PAUSE
    marks: tuple[Mark, ...]
    if reason == "FailedScheduling":
        marks = (Mark.SCHEDULED, Mark.STARTED, *stopped)
        return Behaviour(_SCHEDULING_PAUSE, marks, _REPLACED, False)
    if reason == "FailedCreate":
        # A ReplicaSet that is scaled down tries again at once if it still lacks pods.
        marks = (Mark.CREATED, Mark.SCALED_DOWN)
        return Behaviour(max(pause, _CREATION_PAUSE), marks, _REPLACED, False)
    if cause in NODE_CAUSES:
        recovered = (Mark.NODE_READY,) if cause is Cause.NODE_NOT_READY else _RELIEF
        # A node can be back from a power cut before it is ever reported as lost.
        marks = (Mark.STARTED, Mark.STOPPED) if reason == recorded.CONTAINER_FAILED else ()
        return Behaviour(_PAUSE, marks, (*recovered, Mark.NODE_REMOVED), False)
    if kind == "Node":
        return Behaviour(_PAUSE, (), (), False)
    if cause is Cause.STORAGE_LIMIT:
        # The pod is evicted, so its stopping is the failure and not its end.
        return Behaviour(pause, (), _REPLACED, True)
    if cause in DEATHS or reason in _KILLS:
        return Behaviour(pause, stopped, _REPLACED, True)
    if cause in (Cause.JOB_FAILED, Cause.MISSED_SCHEDULE):
        return Behaviour(pause, (), (Mark.SUCCEEDED,), False)
    if cause is Cause.ROLLOUT_STALLED:
        return Behaviour(pause, (), (Mark.ROLLED_OUT,), False)
    if kind != "Pod":
        marks = (_OTHER_OBJECTS[cause],) if cause in _OTHER_OBJECTS else ()
        return Behaviour(_PAUSE, marks, (), False)
    if cause in CANNOT_START or cause is Cause.OTHER:
        return Behaviour(pause, (Mark.STARTED, *stopped), _REPLACED, False)
    # A preempted pod is always stopped, which is the failure and not its end.
    return Behaviour(_PAUSE, () if cause is Cause.PREEMPTED else (Mark.STOPPED,), _REPLACED, False)


class Transience(Enum):
    """When a Warning is one that healthy workloads have, and so does not make a problem ongoing."""

    NEVER = auto()
    ALWAYS = auto()
    AT_FIRST = auto()
    """For the first `GRACE` of its object's failures."""
    AFTER_START = auto()
    """The same, if they began soon after the pod was scheduled or started."""


_ROUTINE = (
    "the object has been modified",
    "skip schedule deleting pod",
    "invalid capacity 0 on",
    # A CronJob's controller says this of each Job from `kubectl create job --from`.
    "Saw a job that the controller did not create",
)
_NO_METRICS_YET = ("did not receive metrics", "no metrics returned")
WHILE_STOPPING = frozenset({"Unhealthy", "FailedKillPod", "FailedPreStopHook"})
"""Reasons that go on for a while after a pod has been told to stop."""


def transience(cause: Cause, record: Record) -> Transience:
    if record.reason == "Unhealthy":
        return Transience.AFTER_START
    if cause is Cause.OTHER or cause is Cause.NO_METRICS:
        text = record.message[: 2 * rules.READ_AT_EACH_END]
        if any(phrase in text for phrase in _ROUTINE):
            return Transience.ALWAYS
        if any(phrase in text for phrase in _NO_METRICS_YET):
            return Transience.AT_FIRST
    return Transience.NEVER


_LIMIT = re.compile(r"\(((?:pod )?memory limit [\w.]{1,32}|no memory limit)\)")
_EXIT_CODE = re.compile(r"exited with code (-?\d{1,10})")
_PRESSURES = {"memory": Mark.HAS_MEMORY, "oom": Mark.HAS_MEMORY, "pid": Mark.HAS_PIDS}
_PRESSURE = re.compile(r"memory|oom|pid", re.IGNORECASE)
_LOW_ON = re.compile(r"(?:resource:|condition:|reclaim) \S{1,40}")


def detail(cause: Cause, record: Record) -> str:
    """A death's memory limit or exit code, or the mark that would relieve a node's pressure."""
    if cause is Cause.NODE_PRESSURE:
        # The rest of the message has names, which could hold any word.
        low_on = _LOW_ON.search(record.message, 0, _READ)
        found = _PRESSURE.search(low_on[0] if low_on else record.reason[:_READ])
        return _PRESSURES.get(found[0].lower(), Mark.HAS_DISK) if found else Mark.HAS_DISK
    if record.reason in recorded.DEATHS:
        # The annotations say the same, but reading them would mean parsing the whole object.
        pattern = _LIMIT if cause is Cause.OOM_KILLED else _EXIT_CODE
        if found := pattern.search(record.message, 0, _READ):
            return found[1]
    return ""
