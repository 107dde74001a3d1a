"""Finds the events in whatever was saved, and gives each the core/v1 shape."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kubetide.core.record import Json, UnreadableEvent
from kubetide.sources.file.documents import LIST_KEYS

HOW_TO_SAVE = "Save events with: kubectl get events -A -o json"

_CORE_NAMES = {
    "regarding": "involvedObject",
    "note": "message",
    "reportingController": "reportingComponent",
    "deprecatedSource": "source",
    "deprecatedCount": "count",
    "deprecatedFirstTimestamp": "firstTimestamp",
    "deprecatedLastTimestamp": "lastTimestamp",
}
_ALWAYS_IN_CORE = {"reportingComponent": "", "reportingInstance": ""}
_WATCH_TYPES = ("ADDED", "MODIFIED", "DELETED", "BOOKMARK", "ERROR")
_MAX_KINDS_NAMED = 8
_DIGITS = re.compile(r"[0-9]{1,10}")


class Saved(NamedTuple):
    event: Json
    cluster: str = ""
    """This and the next are known only of kubetide's own output."""
    truncated: bool = False


@dataclass
class Unpacker:
    skipped: Counter[str] = field(default_factory=Counter)
    """The objects that are not events, by kind."""
    gaps: int = 0
    """The gaps that saved answers of kubetide tell of."""
    saw_list_without_end: bool = False
    """kubectl writes a list's apiVersion before its items, and its kind after them."""

    def events_in(self, value: Any) -> Iterator[Saved]:
        """Raises UnreadableEvent for what is neither an event nor another Kubernetes object."""
        if isinstance(value, list):
            for entry in value:
                yield from self.events_in(entry)
            return
        if not isinstance(value, dict):
            raise UnreadableEvent(f"expected an event, found {value!r:.60}. {HOW_TO_SAVE}")
        kind = value.get("kind")
        if _is_event(value):
            yield Saved(_as_core(value))
        elif "lastSeen" in value and "metadata" not in value:
            yield _from_kubetide(value)
        elif "object" in value and value.get("type") in _WATCH_TYPES:
            if value["type"] == "ERROR":
                self._skip("watch error")
            elif value["type"] != "BOOKMARK":
                yield from self.events_in(value["object"])
        elif _is_list(value):
            self.saw_list_without_end |= "apiVersion" in value and not kind
            self.gaps += len(gaps) if isinstance(gaps := value.get("gaps"), list) else 0
            for key in LIST_KEYS:
                yield from self.events_in(value.get(key) or [])
        elif kind == "Status" and value.get("status") == "Failure":
            raise UnreadableEvent(f"it is an error from Kubernetes: {value.get('message')!r:.300}")
        elif kind == "Event":
            self._skip(f"{value['apiVersion']} Event")
        elif isinstance(kind, str) and kind:
            self._skip(kind)
        elif isinstance(value.get("metadata"), dict) and not value.keys() & {"reason", "message"}:
            self._skip("of no kind")
        else:
            keys = ", ".join(list(value)[:5]) or "none"
            raise UnreadableEvent(
                f"this is not a Kubernetes object (its keys: {keys:.100}). {HOW_TO_SAVE}"
            )

    def _skip(self, kind: str) -> None:
        kind = kind[:64]
        is_named = kind in self.skipped or len(self.skipped) < _MAX_KINDS_NAMED
        self.skipped[kind if is_named else "of other kinds"] += 1


def _is_event(value: Json) -> bool:
    if not value.get("kind"):
        # The items of a raw list have none.
        return "involvedObject" in value or ("regarding" in value and "metadata" in value)
    # Audit records and some custom resources are called Event too.
    group = str(value.get("apiVersion") or "").rpartition("/")[0]
    return str(value["kind"]).strip().lower() == "event" and group in ("", "events.k8s.io")


def _is_list(value: Json) -> bool:
    if kind := value.get("kind"):
        return str(kind).endswith("List") and ("items" in value or kind in ("List", "EventList"))
    # A response of kubetide's with no events in it may have just a cursor.
    return any(key in value for key in (*LIST_KEYS, "cursor"))


def _as_core(event: Json) -> Json:
    if "involvedObject" not in event and not event.keys().isdisjoint(_CORE_NAMES):
        event = _ALWAYS_IN_CORE | {_CORE_NAMES.get(key, key): each for key, each in event.items()}
    if event.get("metadata") is None:
        event["metadata"] = {}
    # A name or version of digits alone reads as a number once its quotes are gone.
    for part in (event["metadata"], event.get("involvedObject")):
        if isinstance(part, dict):
            for key in ("name", "namespace", "uid", "resourceVersion"):
                if type(part.get(key)) is int:
                    part[key] = str(part[key])
    for part in (event, event.get("series")):
        if isinstance(part, dict) and _DIGITS.fullmatch(str(part.get("count"))):
            part["count"] = int(part["count"])
    return event


def _from_kubetide(saved: Json) -> Saved:
    event = saved.get("object")
    if not isinstance(event, dict):
        event = _rebuilt(saved)
    return Saved(_as_core(event), str(saved.get("cluster") or ""), saved.get("truncated") is True)


def _rebuilt(saved: Json) -> Json:
    """The core/v1 event that has these typed fields, for output that left the object out."""

    def renamed(**names: str) -> Json:
        return {new: saved[old] for new, old in names.items() if saved.get(old) not in (None, "")}

    return {
        "metadata": renamed(
            uid="uid", namespace="namespace", name="name", resourceVersion="resourceVersion"
        ),
        "involvedObject": saved.get("regarding") or {},
        "source": renamed(component="reporter", host="host"),
        **renamed(type="type", reason="reason", message="message", count="count"),
        **renamed(firstTimestamp="firstSeen", lastTimestamp="lastSeen"),
    }
