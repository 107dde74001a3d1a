"""Objects by name, and the walk from one up through its owners. It does no I/O.

Watches fill it from a cluster, and `add_json` from saved objects.
"""

import re
import time
from collections import OrderedDict
from collections.abc import Callable
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

from cachetools import TTLCache

from kubetide.model.record import CORE_GROUP, Json, Labels, Ownership, Record, Workload, group_of
from kubetide.model.times import SECOND
from kubetide.model.workloads import (
    generated_from,
    infer_ownership,
    is_named_for_host,
    ownership_by_name,
)
from kubetide.owners.creators import Creators
from kubetide.owners.entries import (
    ANY_UID,
    Entry,
    Facts,
    Link,
    digest,
    entry_of,
    labels_of,
    merged_labels,
    name_key,
    unpack,
)
from kubetide.owners.kinds import DEFAULT_KINDS, NAMESPACE, NEVER_READ
from kubetide.owners.objects import Object, ObjectWithSpec, read_object

# A recorder can write about an object half an hour after it has gone, and events last an hour.
REMEMBER_SECONDS = 3600
MAX_REMEMBERED = 10_000
# A StatefulSet's pod comes back under the same name.
_MAX_OF_ONE_NAME = 4
# Owners can form a circle.
_MAX_STEPS = 8
_MAX_MOUNTERS_COMPARED = 64
_MAX_CACHED = 512
# An object's events come close together, so the answer for one is kept for a moment.
_MAX_ANSWERS = 1024
_MAX_ANSWER_KEY = 1024
_ANSWER_SECONDS = 1.0

_POD_MAKERS = (("apps", "ReplicaSet"), ("apps", "DaemonSet"), ("batch", "Job"))
_BUILT_IN_KINDS = {(kind.group, kind.name) for kind in DEFAULT_KINDS}
_NEVER_KEPT = {(kind.group, kind.name) for kind in NEVER_READ}
_NAMESPACES = (NAMESPACE.group, NAMESPACE.name, "")
# Kubernetes puts events about objects that have no namespace in one of these.
_CLUSTER_EVENT_NAMESPACES = ("default", "kube-system")
# The scheduler and node autoscalers write these about a pod that has no node. They can be stored
# after it is bound, but must not count against the node that took it.
_UNSCHEDULED_REASONS = frozenset(
    ("FailedScheduling", "TriggeredScaleUp", "NotTriggerScaleUp", "FailedScaleUp", "Nominated")
)
_ASSIGNED = re.compile(r"Successfully assigned \S+ to (\S{1,253})")
_object_of = attrgetter(
    *("namespace", "regarding_namespace", "regarding_api_version"),
    *("regarding_kind", "regarding_name", "regarding_uid"),
)

_Table = tuple[str, str, str]
"""Group, kind and namespace."""
ObjectKey = tuple[str, str, str, int]
"""A table, and a `name_key` in it."""
_Claim = tuple[str, str]
"""Namespace and name."""
_Answer = tuple[Ownership | None, Entry | None]
"""All that is known of an object but its node, and the object itself if it is a pod."""
_Chain = list[tuple[Workload, Facts | None]]
"""Objects that each belong to the next. Those that are known have their facts."""


class _Deleted(NamedTuple):
    forget_at: float
    entries: tuple[Entry, ...]


def _facts_of(entry: Entry | None) -> Facts | None:
    return unpack(entry.packed) if entry else None


def _ownership(chain: _Chain, own: Facts | None) -> Ownership:
    """`chain` has the owners of an object, and is not empty."""
    owners, facts = zip(*chain, strict=True)
    return Ownership(owners[-1], merged_labels([*filter(None, (own, *facts))]), "", owners)


def _link_to(owner: Workload) -> Link:
    return Link(owner.api_group, owner.kind, owner.name)


def _as_workload(link: Link, inferred: bool) -> Workload:
    return Workload(link.kind, link.name, inferred, link.group)


class OwnerIndex:
    def __init__(
        self,
        clock: Callable[[], float] = time.monotonic,
        creators: Creators | None = None,
        shows_namespaces: bool = False,
    ) -> None:
        """`creators` stand in for objects that are not known.

        Without `shows_namespaces`, an event about another Namespace does not get its labels.
        """
        self._creators = Creators() if creators is None else creators
        self._shows_namespaces = shows_namespaces
        self._tables: dict[_Table, dict[int, Entry]] = {}
        self._mounters: dict[_Claim, dict[ObjectKey, Link]] = {}
        self._cache: dict[tuple[str, bytes], Ownership] = {}
        """Answers for objects that have an owner, by the facts that they share with siblings."""
        self._cached_owner_kinds: set[tuple[str, str]] = set()
        """The kinds that those answers depend on. A change to any of them clears the cache."""
        self._answers: dict[tuple[tuple[str, ...], bool], _Answer] = {}
        """What `find` has lately said of each object. Any change clears it."""
        self._answers_expire_at = 0.0
        self._clock = clock
        # Oldest first. Most look-ups miss, which takes a TTLCache ten times as long.
        self._deleted: OrderedDict[ObjectKey, _Deleted] = OrderedDict()
        self._last_mounters: TTLCache[_Claim, Link]
        self._last_mounters = TTLCache(MAX_REMEMBERED, REMEMBER_SECONDS, clock)

    def add_json(self, saved: Json) -> bool:
        """Adds a whole object, which has its `kind`. Raises ValueError if it cannot be read.

        Returns False for a kind that is never kept.
        """
        kind, api_version = saved.get("kind"), saved.get("apiVersion") or ""
        if not (kind and isinstance(kind, str) and isinstance(api_version, str)):
            raise ValueError("the object has no kind and apiVersion")
        group = group_of(kind, api_version)
        if (group, kind) in _NEVER_KEPT:
            return False
        shape = ObjectWithSpec if (group, kind) in _BUILT_IN_KINDS else Object
        self.add(group, kind, read_object(saved, shape))
        return True

    def add(self, group: str, kind: str, found: Object) -> None:
        """Adds or updates. One of the same name and another uid is taken to have been deleted."""
        namespace, name, entry = found.metadata.namespace, found.metadata.name, entry_of(found)
        key = name_key(name)
        object_key = (group, kind, namespace, key)
        if old := self._tables.get(object_key[:3], {}).get(key):
            if old == entry:
                return
            if old.uid == entry.uid:
                self._unmount(object_key, old)
            else:
                self.remove_at(object_key)
        self._tables.setdefault(object_key[:3], {})[key] = entry
        self._invalidate_cache(object_key)
        for claim in found.claims():
            mounters = self._mounters.setdefault((namespace, claim), {})
            mounters[object_key] = Link(group, kind, name, entry.uid)

    def remove(self, group: str, kind: str, namespace: str, name: str) -> None:
        """Marks an object as deleted. `find` still knows it for REMEMBER_SECONDS."""
        self.remove_at((group, kind, namespace, name_key(name)))

    def remove_at(self, object_key: ObjectKey) -> None:
        table = self._tables.get(object_key[:3], {})
        if (entry := table.pop(object_key[3], None)) is None:
            return
        if not table:
            del self._tables[object_key[:3]]
        entries = (entry, *self._remembered(object_key))[:_MAX_OF_ONE_NAME]
        self._deleted[object_key] = _Deleted(self._clock() + REMEMBER_SECONDS, entries)
        self._deleted.move_to_end(object_key)
        if len(self._deleted) > MAX_REMEMBERED:
            self._deleted.popitem(last=False)
        self._unmount(object_key, entry)
        self._invalidate_cache(object_key)

    def name_keys(self, group: str, kind: str, namespace: str) -> dict[str, set[int]]:
        """The keys of a kind's existing objects, by namespace. An empty `namespace` means all."""
        return {
            key[2]: set(table)
            for key, table in self._tables.items()
            if key[:2] == (group, kind) and namespace in ("", key[2])
        }

    def has(self, link: Link, namespace: str) -> bool:
        return self._entry(link, namespace) is not None

    def has_namespace(self, name: str) -> bool:
        return name_key(name) in self._tables.get(_NAMESPACES, ())

    def forget_namespace(self, name: str) -> None:
        self.remove(*_NAMESPACES, name)

    def find(self, record: Record) -> Ownership | None:
        """All that is known of an event's object and its namespace. None if that is nothing."""
        if self._is_empty():
            return None
        if (now := self._clock()) >= self._answers_expire_at or len(self._answers) >= _MAX_ANSWERS:
            self._answers, self._answers_expire_at = {}, now + _ANSWER_SECONDS
        key = _object_of(record), is_named_for_host(record)
        if not (answer := self._answers.get(key)):
            found, pod = self._look_up(record, None)
            if namespace_labels := self.namespace_labels(record):
                workload, labels, _, owners, _ = found or infer_ownership(record)
                found = Ownership(workload, labels, "", owners, namespace_labels)
            answer = found, pod
            if len("".join(key[0])) <= _MAX_ANSWER_KEY:
                self._answers[key] = answer
        return self._with_node(answer, record)

    def find_object(self, record: Record, copied: Entry | None = None) -> Ownership | None:
        """The owners, labels and node of an event's object. None if only its name is known.

        `copied` is what the event itself holds of its object, in case the index lacks it.
        """
        if not copied and self._is_empty():
            return None
        return self._with_node(self._look_up(record, copied), record)

    def namespace_labels(self, record: Record) -> Labels:
        """The labels of an event's namespace, provided that its object is in it."""
        namespace = record.namespace
        if record.regarding_namespace:
            is_inside = record.regarding_namespace == namespace
        else:
            # Either the object has no namespace, or the event's writer left it out.
            is_inside = namespace not in _CLUSTER_EVENT_NAMESPACES
        table = self._tables.get(_NAMESPACES)
        entry = table.get(name_key(namespace)) if table and is_inside else None
        return labels_of(entry.packed) if entry else ()

    def _is_empty(self) -> bool:
        return not (self._tables or self._deleted or self._creators)

    def _look_up(self, record: Record, copied: Entry | None) -> _Answer:
        kind, name, uid = record.regarding_kind, record.regarding_name, record.regarding_uid
        namespace, group = record.namespace, group_of(kind, record.regarding_api_version)
        # Otherwise, whoever may write events in one namespace could read another's labels.
        if not name or record.regarding_namespace not in (namespace, ""):
            return None, None
        # A kubelet gives its Node's name as the uid.
        link = Link(group, kind, name, ANY_UID if uid == name else digest(uid))
        own = self._entry(link, namespace)
        is_claim = kind == "PersistentVolumeClaim" and group == CORE_GROUP
        if is_claim and (chain := self._mounted_by(namespace, name)):
            return _ownership(chain, _facts_of(own or copied)), None
        if not own:
            # Some exporters copy labels but no owners.
            facts = _facts_of(copied)
            if not (facts and facts.above) and (chain := self._by_name(link, record)):
                return _ownership(chain, facts), None
            if not (own := copied):
                return None, None
        found = self._cache.get((namespace, own.packed)) or self._resolve(link, own, namespace)
        return found, own if kind == "Pod" and group == CORE_GROUP else None

    def _resolve(self, link: Link, own: Entry, namespace: str) -> Ownership:
        """The owners and labels of a known object, which are cached if it has an owner."""
        facts = unpack(own.packed)
        if not facts.above:
            return Ownership(_as_workload(link, inferred=False), labels_of(own.packed))
        ownership = _ownership(self._climb(facts.above, namespace), facts)
        if len(self._cache) >= _MAX_CACHED:
            self._cache.clear()
        self._cache[namespace, own.packed] = ownership
        return ownership

    def _with_node(self, answer: _Answer, record: Record) -> Ownership | None:
        found, pod = answer
        if not (found and pod and (node := self._node(pod, record))):
            return found
        workload, labels, _, owners, namespace_labels = found
        return Ownership(workload, labels, node, owners, namespace_labels)

    def _node(self, pod: Entry, record: Record) -> str:
        """The node that a pod was on when the event happened."""
        if record.reason in _UNSCHEDULED_REASONS:
            return ""
        has_uid = record.regarding_uid not in ("", record.regarding_name)
        node = pod.node if has_uid else self._node_by_time(pod, record)
        if node or record.reason != "Scheduled":
            return node
        # Scheduled has the pod's revision from before its binding, so the index may lack the node.
        assigned = _ASSIGNED.fullmatch(record.message)
        return assigned[1] if assigned else ""

    def _node_by_time(self, newest: Entry, record: Record) -> str:
        """The node of the last pod of this name that was created before the event.

        Evictions by a taint name no uid, and a StatefulSet's next pod may be on another node.
        """
        key = name_key(record.regarding_name)
        deleted = self._remembered((CORE_GROUP, "Pod", record.namespace, key))
        until = record.last_seen + SECOND
        return next(
            (pod.node for pod in (newest, *deleted) if pod.node and pod.created < until), ""
        )

    def _entry(self, link: Link, namespace: str) -> Entry | None:
        """The object, even if it was deleted lately, or is of a kind that has no namespace."""
        table, key = self._tables.get((link.group, link.kind, namespace)), name_key(link.name)
        entry = table.get(key) if table else None
        if entry and (entry.uid == link.uid or entry.answers_to(link.uid)):
            return entry
        for entry in self._remembered((link.group, link.kind, namespace, key)):
            if entry.answers_to(link.uid):
                return entry
        if not namespace or (link.group, link.kind) in _BUILT_IN_KINDS:
            return None
        is_other_namespace = (link.group, link.kind, "") == _NAMESPACES and link.name != namespace
        return None if is_other_namespace and not self._shows_namespaces else self._entry(link, "")

    def _invalidate_cache(self, object_key: ObjectKey) -> None:
        self._answers.clear()
        if object_key[:2] in self._cached_owner_kinds:
            self._cache.clear()
            self._cached_owner_kinds.clear()

    def _remembered(self, object_key: ObjectKey) -> tuple[Entry, ...]:
        deleted = self._deleted.get(object_key)
        return deleted.entries if deleted and self._clock() < deleted.forget_at else ()

    def _climb(self, first: Link, namespace: str, inferred: bool = False) -> _Chain:
        """Follows owners from `first` to the topmost. Above an unknown one, they are inferred."""
        chain: _Chain = []
        link, seen = first, {first}
        while True:
            facts = _facts_of(self._entry(link, namespace))
            chain.append((_as_workload(link, inferred), facts))
            self._cached_owner_kinds.add((link.group, link.kind))
            above = facts.above if facts else self._infer_above(link, namespace)
            if not above or above in seen or len(chain) == _MAX_STEPS:
                return chain
            link, inferred = above, inferred or not facts
            seen.add(link)

    def _infer_above(self, link: Link, namespace: str) -> Link | None:
        if creator := self._creators.of(link, namespace):
            return creator
        named = ownership_by_name(link.group, link.kind, link.name)
        return _link_to(named.owners[0]) if named else None

    def _by_name(self, link: Link, record: Record) -> _Chain:
        """An unknown object's name may lead to a known owner."""
        namespace = record.namespace

        def is_known(owner: Link) -> bool:
            return self.has(owner, namespace) or self._creators.mention(owner, namespace)

        above = self._creators.of(link, namespace)
        is_pod = (link.group, link.kind) == (CORE_GROUP, "Pod")
        if not above and is_pod and (stem := generated_from(link.name)):
            above = next(filter(is_known, (Link(*maker, stem) for maker in _POD_MAKERS)), None)
        if not above:
            named = [*map(_link_to, infer_ownership(record).owners)]
            above = named[0] if any(map(is_known, named)) else None
        return self._climb(above, namespace, inferred=True) if above else []

    def _mounted_by(self, namespace: str, name: str) -> _Chain:
        """The owners that all the mounters of a PersistentVolumeClaim have in common, if any."""
        claims = {(namespace, name)}
        # A StatefulSet's claims are indexed by their name without its ordinal.
        if (stem := name.rstrip("0123456789")).endswith("-"):
            claims.add((namespace, stem))
        links = [
            link
            for claim in claims
            for link in islice(self._mounters.get(claim, {}).values(), _MAX_MOUNTERS_COMPARED)
        ] or [link for claim in claims if (link := self._last_mounters.get(claim))]
        # Compare the mounters' chains from the top down. A pod counts only if it has no owner.
        common: _Chain = []
        for level in zip(*(reversed(self._climb(link, namespace)) for link in links), strict=False):
            is_shared = len({_link_to(owner) for owner, _ in level}) == 1
            if not is_shared or (common and level[0][0].kind == "Pod"):
                break
            common.insert(0, min(level, key=lambda step: step[0].inferred))
        return common

    def _unmount(self, object_key: ObjectKey, entry: Entry) -> None:
        namespace = object_key[2]
        for name in unpack(entry.packed).claims:
            mounters = self._mounters[namespace, name]
            link = mounters.pop(object_key)
            if not mounters:
                del self._mounters[namespace, name]
                self._last_mounters[namespace, name] = link
