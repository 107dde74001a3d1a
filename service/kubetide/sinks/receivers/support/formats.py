"""The JSON that stands for an event: in REST's format, in the exporter's, or from a template."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

from google.protobuf.message_factory import GetMessageClass

from kubetide.api.kubetide.v1 import Event, Gap
from kubetide.codec import protojson
from kubetide.model import times
from kubetide.options.base import Unusable
from kubetide.sinks.receiver import Delivery, EventVersion, Group, SinkContext, id_of
from kubetide.sinks.receivers.support.fields import link_to, micros
from kubetide.sinks.receivers.support.template_names import event_variables, problem_variables
from kubetide.sinks.receivers.support.templates import Template, TemplateFailed
from kubetide.structs import plain_struct

GAP_REASON = "KubetideGap"
_MAX_CUT_ENTRIES = 16

_Event: Any = GetMessageClass(Event.DESCRIPTOR)
_Gap: Any = GetMessageClass(Gap.DESCRIPTOR)
_EXPORTER_ALWAYS_HAS: dict[str, Any] = {
    **dict.fromkeys(("firstTimestamp", "lastTimestamp", "eventTime")),
    **dict.fromkeys(("reportingComponent", "reportingInstance"), ""),
}


Format = Literal["json", "event-exporter"]
Layout = dict[str, Any] | list[Any]
"""JSON whose strings are templates."""

Entry = EventVersion | Gap


class _GapAsVersion(EventVersion):
    """A Gap in the form of an event. The class tells it from a real event with the same text."""


def _fields_of(message: Any, *left_out: str) -> list[protojson.JsonField]:
    return [each for each in protojson.fields_of(message.DESCRIPTOR) if each.name not in left_out]


_ENVELOPE = _fields_of(Event, "provenance", "object")
_GAP = _fields_of(Gap, "provenance")


def _group_plain(group: Group) -> dict[str, Any]:
    return {
        "key": group.key,
        "count": group.count,
        "total": group.total,
        "objects": group.objects,
        "since": group.since.isoformat().replace("+00:00", "Z"),
        "isRepeat": group.is_repeat,
        "messages": [*group.messages],
    }


def version_plain(version: EventVersion, *, with_object: bool = True) -> dict[str, Any]:
    """The event in REST's format, with `group` if it has one. The caller may change the result."""
    event = version.event
    plain = protojson.plain_fields(event, _ENVELOPE)
    if version.group:
        plain["group"] = _group_plain(version.group)
    if with_object and event.HasField("object"):
        plain["object"] = plain_struct(event.object)
    return plain


def gap_plain(gap: Gap) -> dict[str, Any]:
    return protojson.plain_fields(_Gap.FromString(bytes(gap)), _GAP)


def gap_json(gap: Gap) -> bytes:
    return protojson.encode(gap_plain(gap))


def json_line(item: EventVersion | Gap) -> bytes:
    """An event, or `{"gap": ...}`, as JSON with no line break."""
    return protojson.encode(
        version_plain(item) if isinstance(item, EventVersion) else {"gap": gap_plain(item)}
    )


def entries(delivery: Delivery) -> list[Entry]:
    """The items, with a narrower type, for a receiver that is sent only events and Gaps."""
    return [item for item in delivery.items if isinstance(item, EventVersion | Gap)]


def as_version(item: Entry, cluster: str) -> EventVersion:
    """Represents a Gap as a Warning event, for a receiver that can store only events."""
    if isinstance(item, EventVersion):
        return item
    name = id_of(item).replace("gap:", "kubetide-gap.")
    event = _Event(
        uid=name,
        name=name,
        namespace=item.namespace,
        cluster=item.cluster or cluster,
        type="Warning",
        reason=GAP_REASON,
        message=item.message,
        reporter="kubetide",
        count=1,
    )
    until = item.until or times.to_datetime(times.now())
    event.first_seen.FromDatetime(item.since or until)
    event.last_seen.FromDatetime(until)
    event.provenance.received.FromDatetime(until)
    event.object.update(
        {
            "metadata": {"name": name, "namespace": item.namespace, "uid": name},
            "source": {"component": event.reporter},
            "firstTimestamp": event.first_seen.ToJsonString(),
            "lastTimestamp": event.last_seen.ToJsonString(),
            **{key: getattr(event, key) for key in ("type", "reason", "message", "count")},
        }
    )
    return _GapAsVersion(event)


def cut(version: EventVersion, characters: int) -> EventVersion:
    """A copy marked `truncated`, for a receiver that finds the event too large.

    Its message has at most that many characters, and all its other texts and lists are short.
    """
    event = _Event()
    event.CopyFrom(version.event)
    event.truncated = True
    del event.owners[_MAX_CUT_ENTRIES:]
    for message in (event, event.regarding, event.workload, *event.owners):
        for field, value in message.ListFields():
            if isinstance(value, str):
                setattr(message, field.name, value[: min(characters, 256)])
    event.message = version.event.message[:characters]
    for labels in (event.labels, event.namespace_labels):
        for key in sorted(labels)[_MAX_CUT_ENTRIES:]:
            del labels[key]
    if event.HasField("object"):
        whole = plain_struct(event.object)
        event.object.Clear()
        event.object.update(_cut_plain(whole, 2) | {"message": event.message})
    return replace(version, event=event)


def _cut_plain(value: Any, levels: int) -> Any:
    if isinstance(value, dict) and levels:
        members = list(value.items())[:24]
        return {key[:64]: _cut_plain(each, levels - 1) for key, each in members}
    if isinstance(value, dict | list):
        return None
    return value[:256] if isinstance(value, str) else value


def began_variables(began: int) -> dict[str, Any]:
    """A template's `began` and `began_ms`, from a time in microseconds."""
    text = times.to_datetime(began).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return {"began": text, "began_ms": began // 1000}


class Shape:
    """Renders items as the options `format`, `de_dot`, `omit_object` and the template say."""

    def __init__(
        self,
        options: Any,
        context: SinkContext,
        option: str = "template",
        kind: type[Template] = Template,
    ) -> None:
        self._context = context
        self._is_exporters = options.format == "event-exporter"
        self._de_dot = getattr(options, "de_dot", False)
        if self._de_dot and not self._is_exporters:
            raise Unusable("de_dot goes only with `format: event-exporter`")
        self._template = None
        if (source := getattr(options, option)) is not None:
            names = (
                problem_variables() if context.has_problems else event_variables(self._is_exporters)
            )
            self._template = kind(source, option, names)
        self._is_text = isinstance(source, str)
        self.is_rest = not (self._is_exporters or self._template)
        self.needs_object = not (self.is_rest and getattr(options, "omit_object", False))

    def plain(self, item: Entry, more_variables: Mapping[str, Any] | None = None) -> Any:
        """New dicts and lists, or a template's text. Raises TemplateFailed, but not for a Gap."""
        if self.is_rest and isinstance(item, Gap):
            return {"gap": gap_plain(item)}
        version = as_version(item, self._context.cluster)
        if self._is_exporters:
            event = self._as_exporter(version)
        else:
            event = version_plain(version, with_object=self.needs_object)
        if not self._template:
            return event
        variables = {
            "event": event,
            "group": event.get("group"),
            "link": link_to(version, self._context),
            "id": version.id,
            **began_variables(micros(version.event.first_seen)),
        }
        try:
            return self._template.render({**variables, **(more_variables or {})})
        except TemplateFailed:
            if not isinstance(version, _GapAsVersion):
                raise
            # A template that is written for events must not keep a receiver from hearing of a Gap.
            return f"{GAP_REASON}: {version.event.message}" if self._is_text else event

    def json(self, item: Entry) -> bytes:
        """Raises TemplateFailed, but not for a Gap."""
        if self.is_rest and self.needs_object:
            return json_line(item)
        return protojson.encode(self.plain(item))

    def _as_exporter(self, version: EventVersion) -> dict[str, Any]:
        ours = version_plain(version)
        event: dict[str, Any] = _EXPORTER_ALWAYS_HAS | ours.get("object", {})
        for added_by_kubetide in ("kind", "apiVersion"):
            event.pop(added_by_kubetide, None)
        for key in ("metadata", "source", "involvedObject"):
            event[key] = event.get(key) or {}
        event["clusterName"] = ours["cluster"] or self._context.cluster
        if ours["labels"]:
            event["involvedObject"]["labels"] = dict(sorted(ours["labels"].items()))
        if version.group:
            event["group"] = ours["group"]
        if self._de_dot:
            for holder, key in label_maps(event):
                holder[key] = {name.replace(".", "_"): text for name, text in holder[key].items()}
        return event


def label_maps(core_event: dict[str, Any]) -> list[tuple[dict[str, Any], str]]:
    """Where a core/v1 Event has maps whose keys its writer chose, each as a holder and a key."""
    holders = [core_event.get(name) or {} for name in ("metadata", "involvedObject")]
    keys = ("labels", "annotations")
    return [(each, key) for each in holders for key in keys if isinstance(each.get(key), dict)]
