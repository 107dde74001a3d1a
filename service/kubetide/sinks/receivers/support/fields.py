"""What receivers derive from an event: its labels, its time in a log, and a link to the page."""

import re
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from operator import attrgetter
from typing import Any
from urllib.parse import urlencode

from kubetide.model.times import SECOND, to_datetime
from kubetide.options.yaml_file import nearest
from kubetide.sinks.receiver import EventVersion, SinkContext

# A field such as `labels.team` reads a key of one of these maps. The value begins the label's name.
_MAPS = {"labels": "label_", "namespace_labels": "namespace_label_"}
_KEY_OF_MAP = re.compile(rf"(?:{'|'.join(_MAPS)})\.\S{{1,317}}")
_LABEL_NAME = re.compile(r"(?!__)[a-zA-Z_][a-zA-Z0-9_]{0,127}")
# At 4 bytes each, 33 values stay within Loki's 64 KB of metadata, and one within its 2 KB label.
_LONGEST_VALUE = 320
_LEVELS = {"Normal": "info", "Warning": "warn"}

# Loki takes an entry up to an hour behind its stream's newest, and up to 10 minutes ahead.
MOST_BEHIND = 1800 * SECOND
_MOST_AHEAD = 60 * SECOND
# A link shows this much time before the event, so that its causes can be seen too.
_LINK_LEAD = timedelta(minutes=15)
_LONGEST_HISTORY = timedelta(days=1)


def workload_of(event: Any) -> str:
    workload = event.workload
    return f"{workload.kind}/{workload.name}" if workload.name else ""


def object_of(event: Any) -> str:
    regarding = event.regarding
    return f"{regarding.kind}/{regarding.name}" if regarding.name else ""


def node_of(event: Any) -> str:
    """Versions that 0.2.0 stored or sent have only a host."""
    return str(event.node or event.host)


def _type_of(event: Any) -> str:
    # A writer may put any text there, and each value of a label is a new stream or alert.
    return str(event.type) if event.type in ("Normal", "Warning", "") else "Other"


def _level_of(event: Any) -> str:
    return _LEVELS.get(event.type, "unknown")


_FIELDS: dict[str, Callable[[Any], str]] = {
    **{name: attrgetter(name) for name in ("cluster", "namespace", "reason", "reporter", "host")},
    "node": node_of,
    "type": _type_of,
    "level": _level_of,
    "workload": workload_of,
    "object": object_of,
    "kind": attrgetter("regarding.kind"),
    "name": attrgetter("regarding.name"),
    "uid": attrgetter("regarding.uid"),
}
# What `check_labels` accepts as a field, for the chart's schema.
FIELD_PATTERN = "|".join([*_FIELDS, _KEY_OF_MAP.pattern])


def _name_of(field: str) -> str:
    if field in _FIELDS:
        return field
    name, _, key = field.partition(".")
    return _MAPS[name] + re.sub("[^a-zA-Z0-9]", "_", key)


def _reader_of(field: str) -> Callable[[Any], str]:
    name, _, key = field.partition(".")
    return _FIELDS.get(field) or (lambda event: getattr(event, name).get(key, ""))


def check_labels(option: str, fields: Sequence[str], static: Mapping[str, str], most: int) -> None:
    """Raises ValueError."""
    for field in fields:
        if field not in _FIELDS and not _KEY_OF_MAP.fullmatch(field):
            known = [*_FIELDS, *(f"{name}.KEY" for name in _MAPS)]
            raise ValueError(f"`{option}` has an unknown field, {field!r}{nearest(field, known)}")
    for name, value in static.items():
        if not _LABEL_NAME.fullmatch(name):
            raise ValueError(f"`static_labels` has {name!r}: a name takes letters, digits and _")
        if not 0 < len(value) <= _LONGEST_VALUE:
            raise ValueError(f"`static_labels` needs 1 to {_LONGEST_VALUE} characters for {name}")
    names = [*map(_name_of, fields), *static]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"`{option}` would give two labels the name {twice[0]}")
    if len(names) > most:
        raise ValueError(f"`{option}` makes {len(names)} labels, and the limit is {most}")


class Labeller:
    """Reads the chosen fields as labels, and leaves out those that are empty."""

    def __init__(self, fields: Sequence[str], cluster: str) -> None:
        self._readers = {_name_of(field): _reader_of(field) for field in fields}
        if "cluster" in fields:
            self._readers["cluster"] = lambda event: event.cluster or cluster

    def __call__(self, event: Any) -> dict[str, str]:
        readers = self._readers.items()
        return {name: value[:_LONGEST_VALUE] for name, read in readers if (value := read(event))}


def micros(timestamp: Any) -> int:
    return int(timestamp.seconds * SECOND + timestamp.nanos // 1000)


def log_time(event: Any) -> int:
    """When it last happened or, if that is far from when it was stored, the latter.

    A writer's clock thus can't put an entry out of a receiver's reach, or make indices at will.
    """
    own, received = micros(event.last_seen), micros(event.provenance.received)
    return own if -MOST_BEHIND <= own - received <= _MOST_AHEAD or not received else received


def link_to(version: EventVersion, context: SinkContext) -> str:
    """The page's view of the version's group, or of its workload."""
    event = version.event
    if group := version.group:
        first_seen = max(group.first_seen or group.since, group.since - _LONGEST_HISTORY)
        return link(group.key, min(group.since, first_seen), context)
    key = {name: getattr(event, name) for name in ("cluster", "namespace", "reason")}
    return link(key | {"workload": workload_of(event)}, to_datetime(log_time(event)), context)


def link(key: Mapping[str, str], since: datetime, context: SinkContext) -> str:
    """Empty if the sinks file has no `page_url`."""
    if not context.page_url:
        return ""
    filters = dict(key)
    if filters.get("cluster") == context.cluster:
        del filters["cluster"]
    if filters.get("workload") or filters.get("object"):
        # These would hide the rest of its story, such as the rollout that was the cause.
        filters = {name: value for name, value in filters.items() if name not in ("reason", "type")}
    if "object" in filters:
        filters["kind"], _, filters["name"] = filters.pop("object").partition("/")
    # A value that no real object has would only make the link too long to send.
    usable = {
        name: value
        for name, value in filters.items()
        if 0 < len(value) <= _LONGEST_VALUE and value.isascii() and value.isprintable()
    }
    while len(query := urlencode(usable)) > 1500:
        usable.popitem()
    start = f"since={since - _LINK_LEAD:%Y-%m-%dT%H:%M:%SZ}"
    return f"{context.page_url}/?{query}{query and '&'}{start}"
