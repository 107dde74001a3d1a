"""The workload that an object's name implies, by Kubernetes' rules for generated names."""

import re
from functools import lru_cache

from kubetide.model.record import BUILT_IN_GROUPS, CORE_GROUP, Ownership, Record, Workload, group_of

# A generated name is its base, cut to 58 characters, and then five random ones.
_MAX_GENERATED = 63
_MAX_NAME = 253
_LETTER = "[bcdfghjklmnpqrstvwxz2456789]"
_RANDOM = _LETTER + "{5}"
_TEMPLATE_HASH = _LETTER + "{6,10}"
# A real hash uses only these ten characters. If truncation leaves just one or two letters of it,
# they could equally be the start of a word, so they do not match.
_CUT_TEMPLATE_HASH = "(?=[bcdf]{0,2}[4-9]|[bcdf]{3})[4-9bcdf]{1,10}"
# Minutes since 1970, from 2019 to 2046. That leaves out dates such as 20240115.
_MINUTES_BEGINNING = "(?:2[6-9]|3[0-9])"
_MINUTES = _MINUTES_BEGINNING + "[0-9]{6}"
# Five digits could be a random suffix.
_ORDINAL = "(?:0|[1-9][0-9]{0,3})"

# Each group captures a workload's name, and is named for its kind. CronJob comes first, since
# minutes can look like a hash.
_POD = re.compile(
    f"(?P<CronJob>.+)-{_MINUTES}(?:-{_ORDINAL})?-{_RANDOM}"
    f"|(?P<Deployment>.+)-{_TEMPLATE_HASH}-{_RANDOM}"
    f"|(?P<StatefulSet>.+)-{_ORDINAL}"
)
# A CronJob's name has at most 52 characters, so truncation leaves five digits of the minutes.
_CUT_POD = re.compile(
    f"(?P<CronJob>.+)-{_MINUTES_BEGINNING}[0-9]{{3,6}}{_RANDOM}"
    f"|(?P<Deployment>.+)-{_CUT_TEMPLATE_HASH}{_RANDOM}"
)
_RULES = {
    (CORE_GROUP, "Pod"): _POD,
    ("apps", "ReplicaSet"): re.compile(f"(?P<Deployment>.+)-{_TEMPLATE_HASH}"),
    ("batch", "Job"): re.compile(f"(?P<CronJob>.+)-{_MINUTES}"),
}
GENERATED_NAME = re.compile(f"(.+)-{_RANDOM}")
"""Captures the name of a pod's direct owner."""

INTERMEDIATE_OWNERS = {"Deployment": "ReplicaSet", "CronJob": "Job"}
"""For each kind of workload that does not own its pods directly, the kind that does."""


def infer_workload(record: Record) -> Workload:
    return infer_ownership(record).workload


def infer_ownership(record: Record) -> Ownership:
    """An object whose name shows no controller is its own workload, and has no owners."""
    api_version = record.regarding_api_version
    kind, name = record.regarding_kind, record.regarding_name
    is_short = len(api_version) + len(kind) + len(name) <= _MAX_CACHED_LENGTH
    found = (_cached_infer if is_short else _infer)(api_version, kind, name)
    # A static pod is named for its node, which often ends in a number.
    if found.owners and found.workload.kind == "StatefulSet" and is_named_for_host(record):
        return Ownership(Workload(kind, name, True, CORE_GROUP))
    return found


def is_named_for_host(record: Record) -> bool:
    return record.regarding_name.endswith(f"-{record.host}")


def _infer(api_version: str, kind: str, name: str) -> Ownership:
    group = group_of(kind, api_version)
    return ownership_by_name(group, kind, name) or Ownership(
        Workload(kind, name, True, group) if name else Workload()
    )


# An object's events come close together. Long names bypass the cache, to bound its memory.
_cached_infer = lru_cache(maxsize=1024)(_infer)
_MAX_CACHED_LENGTH = 512


def ownership_by_name(group: str, kind: str, name: str) -> Ownership | None:
    """Returns None if the name shows no controller, or does not show which kind it is."""
    rule = _RULES.get((group, kind))
    if rule is None or len(name) > (_MAX_GENERATED if rule is _POD else _MAX_NAME):
        return None
    found = rule.fullmatch(name)
    if not found and rule is _POD and len(name) == _MAX_GENERATED:
        found = _CUT_POD.fullmatch(name)
    if not found or not (workload_kind := found.lastgroup):
        return None
    suffix, is_whole, _ = name[found.end(workload_kind) + 1 :].partition("-")
    # Truncation can hide the name of a pod's ReplicaSet or Job.
    has_between = rule is _POD and is_whole and workload_kind in INTERMEDIATE_OWNERS
    return _owned_by(workload_kind, found[workload_kind], suffix if has_between else "")


# Siblings share the answer. Only names that matched a rule come here, so they are short.
@lru_cache(maxsize=1024)
def _owned_by(kind: str, name: str, suffix: str) -> Ownership:
    """`suffix`, if given, ends the name of the ReplicaSet or Job that is below the workload."""
    workload = Workload(kind, name, True, BUILT_IN_GROUPS[kind])
    if not suffix:
        return Ownership(workload, owners=(workload,))
    between = Workload(INTERMEDIATE_OWNERS[kind], f"{name}-{suffix}", True, workload.api_group)
    return Ownership(workload, owners=(between, workload))


def generated_from(pod_name: str) -> str:
    """Returns the name of the DaemonSet, Job or ReplicaSet that would generate this name, or "".

    All three name their pods alike, so only the object itself can show which kind it is.
    """
    found = GENERATED_NAME.fullmatch(pod_name) if len(pod_name) <= _MAX_GENERATED else None
    return found[1] if found else ""
