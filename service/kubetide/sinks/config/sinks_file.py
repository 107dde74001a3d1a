"""Reads the sinks file: its keys, the rules that span several of them, and their defaults."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta
from yaml import MappingNode, Node

from kubetide.api.kubetide.v1 import EventFilter, WatchEventsRequest
from kubetide.filters.selector import check_filters
from kubetide.model import quantities
from kubetide.model.errors import StartupError, StatusError
from kubetide.model.text import one_line
from kubetide.options import yaml_file
from kubetide.options.base import Grouping, Options, ProblemTiming, Unusable, parse_options
from kubetide.options.secrets import redact
from kubetide.options.yaml_file import YamlError
from kubetide.sinks import receivers
from kubetide.sinks.receiver import Receiver, SinkContext, Surroundings
from kubetide.sinks.receivers.support.templates import refuse_misplaced_templates

MAX_FILE_BYTES = 1 << 20
# Each takes up to 5 MiB, and with a Lease, a call to the API server every second.
MAX_SINKS = 100
# A name goes into a file's name, a Lease's name and a metric's label.
NAME_PATTERN = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
_KINDS_BY_PLURAL = {
    f"{kind.lower()}s": kind
    for kinds in (
        ("Pod", "Node", "Service", "PersistentVolumeClaim", "HorizontalPodAutoscaler"),
        ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job", "CronJob"),
    )
    for kind in kinds
}


class InvalidFile(StartupError):
    """The message is one line: the file, the line and the cause."""


_Options = TypeVar("_Options", bound=Options)


def _struct(name: str, fields: list[Any], base: type[Options] = Options) -> Any:
    return msgspec.defstruct(name, fields, bases=(base,), frozen=True, kw_only=True)


_Filter = _struct(
    "Filter",
    [
        (field.name, tuple[str, ...], ()) if field.is_repeated else (field.name, str, "")
        for field in EventFilter.DESCRIPTOR.fields
    ],
)


class _Common(Options, frozen=True, kw_only=True):
    name: Annotated[str, Meta(extra_json_schema={"pattern": f"^{NAME_PATTERN}$"})]
    start: Literal["now", "earliest"] = "now"
    problems: ProblemTiming | bool | None = None
    group: Grouping | bool | None = None
    repeats: Annotated[str, Meta(description="all, first, or a duration such as 10m.")] = "all"

    def __post_init__(self) -> None:
        if not re.fullmatch(NAME_PATTERN, self.name):
            raise ValueError("`name` takes up to 63 lower-case letters, digits and inner hyphens")
        if not re.fullmatch(f"all|first|{quantities.DURATION_PATTERN}", self.repeats):
            raise ValueError("`repeats` must be all, first, or a duration such as 10m")
        types = [name for name in receivers.TYPES if getattr(self, name) is not None]
        if not types:
            raise ValueError(f"{self.name} needs one of {', '.join(receivers.TYPES)}")
        if types[1:]:
            raise ValueError(f"`{types[1]}` cannot share a sink with `{types[0]}`")
        if self.problems:
            self._check_problems(types[0])

    def _check_problems(self, type_name: str) -> None:
        able = [name for name, kind in receivers.TYPES.items() if kind.receiver.takes_problems]
        if type_name not in able:
            raise ValueError(f"`problems` can go to {', '.join(able)}, but not to {type_name}")
        for key, is_given in (("group", self.group), ("repeats", self.repeats != "all")):
            if is_given:
                raise ValueError(f"`{key}` is for a sink of events. Leave it or `problems` out")
        if getattr(getattr(self, type_name), "format", "") == "event-exporter":
            raise ValueError("`problems` cannot be sent with `format: event-exporter`")


_Sink = _struct(
    "Sink",
    [
        ("include", tuple[_Filter, ...] | None, None),  # type: ignore[valid-type]
        ("exclude", tuple[_Filter, ...], ()),  # type: ignore[valid-type]
        *((name, kind.options | None, None) for name, kind in receivers.TYPES.items()),
    ],
    _Common,
)


class _TopLevel(Options, frozen=True, kw_only=True):
    page_url: Annotated[str, Meta(description="Where people reach the page, for links.")] = ""

    def __post_init__(self) -> None:
        if self.page_url and not re.fullmatch(r"https?://[^\s<>|@?#]+", self.page_url):
            raise ValueError("`page_url` must be an address such as https://events.example.com")


SinksFile = _struct("SinksFile", [("sinks", tuple[_Sink, ...])], _TopLevel)  # type: ignore[valid-type]


@dataclass(frozen=True)
class SinkConfig:
    """One sink, with its type's defaults filled in."""

    name: str
    type: str
    options: Options
    page_url: str = ""
    start: Literal["now", "earliest"] = "now"
    include: Sequence[EventFilter] = ()
    exclude: Sequence[EventFilter] = ()
    group: Grouping | None = None
    repeat_seconds: float = 0
    """The least time between two versions of one event. Infinite for only the first."""
    problems: ProblemTiming | None = None

    def receiver(self, cluster: str) -> Receiver:
        context = SinkContext(self.name, cluster, self.page_url, has_problems=bool(self.problems))
        return receivers.create(self.type, self.options, context)

    def watch_request(
        self, receiver: Receiver, cursor: str, *, earliest: bool
    ) -> WatchEventsRequest:
        return WatchEventsRequest(
            include=[*self.include],
            exclude=[*self.exclude],
            omit_object=bool(self.problems) or not receiver.needs_object,
            with_provenance=True,
            cursor=cursor,
            earliest=earliest,
        )


def read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InvalidFile(f"cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_FILE_BYTES:
        raise InvalidFile(f"{path} is over 1 MiB, which is too large for a file of options.")
    return data


def parse(
    data: bytes, path: Path | str, cluster: str | None = None, hub_topics: Sequence[str] = ()
) -> list[SinkConfig]:
    """Reads no secret and reaches no receiver. Raises InvalidFile.

    `cluster` is the `--cluster-name` of the server that is to run the sinks, if that is known.
    `hub_topics` are those that it reads, if it is a hub.
    """
    with _as_invalid_file(path):
        return _parse(
            yaml_file.compose(data, "For no sinks, write `sinks: []`"), cluster, hub_topics
        )


def parse_mapping(data: bytes, path: Path, kind: type[_Options]) -> _Options:
    """For a file that holds only some of a sink's options. Raises InvalidFile."""
    with _as_invalid_file(path):
        return parse_options(yaml_file.read(yaml_file.compose(data), kind), kind)


@contextmanager
def _as_invalid_file(path: Path | str) -> Iterator[None]:
    try:
        yield
    except YamlError as error:
        message = one_line(redact(str(error)))
        end = "" if message.endswith((".", "?")) else "."
        raise InvalidFile(f"{path}, line {error.line}: {message}{end}") from None


def _parse(root: Node, cluster: str | None, hub_topics: Sequence[str]) -> list[SinkConfig]:
    if not isinstance(root, MappingNode):
        raise YamlError.at(root, "the file must be a mapping that starts with `sinks:`")
    keys = [key.value for key, _ in root.value]
    if "receivers" in keys and "sinks" not in keys:
        message = "this is for kubernetes-event-exporter. Run `kubetide sinks convert` on it"
        raise YamlError.at(yaml_file.find(root, "receivers"), message)
    plain = yaml_file.read(root, SinksFile)
    file = parse_options(plain, SinksFile)
    _check_names(file.sinks, root)
    configs = []
    for index, sink in enumerate(file.sinks):
        node = yaml_file.find(root, "sinks", index)
        config = _with_defaults(sink, plain["sinks"][index], node, file.page_url.rstrip("/"))
        group = config.group
        surroundings = Surroundings(
            sink=config.name,
            same_type={
                other.name: options
                for other in file.sinks
                if (options := getattr(other, config.type)) is not None
            },
            repeat_seconds=max(group.wait, group.repeat) if group else config.repeat_seconds,
            cluster=cluster or "",
            hub_topics=hub_topics,
        )
        try:
            refuse_misplaced_templates(config.options)
            receiver_class = receivers.TYPES[config.type].receiver
            config = replace(config, options=receiver_class.configure(config.options, surroundings))
            receiver = config.receiver("")
            if receiver.needs_cluster_name and cluster == "":
                raise Unusable(receiver.needs_cluster_name)
        except Unusable as error:
            option = yaml_file.key_named_in(str(error))
            line_of = yaml_file.find(node, config.type, option)
            raise YamlError.at(line_of, f"`{config.type}`: {error}") from None
        configs.append(config)
    return configs


def _check_names(sinks: Sequence[Any], root: Node) -> None:
    if len(sinks) > MAX_SINKS:
        raise YamlError.at(
            yaml_file.find(root, "sinks", MAX_SINKS), f"the limit is {MAX_SINKS} sinks"
        )
    names = [sink.name for sink in sinks]
    for index, name in enumerate(names):
        if name in names[:index]:
            node = yaml_file.find(root, "sinks", index, "name")
            raise YamlError.at(node, f"another sink is named {name}")


def _with_defaults(sink: Any, plain: dict[str, Any], node: Node, page_url: str) -> SinkConfig:
    """`plain` is the same sink as it was written, which shows the keys that were left out."""
    type_name = next(name for name in receivers.TYPES if name in plain)
    receiver_class = receivers.TYPES[type_name].receiver

    problems = ProblemTiming() if sink.problems is True else sink.problems or None
    group = None if sink.group is False or problems else receiver_class.default_group
    if sink.group:
        given = plain["group"] if isinstance(sink.group, Grouping) else ()
        changes = {key: getattr(sink.group, key) for key in given}
        group = msgspec.structs.replace(group or Grouping(), **changes)
    if group and sink.repeats != "all":
        message = "`repeats` is for a sink that does not group. Leave it out, or say `group: false`"
        raise YamlError.at(yaml_file.find(node, "repeats"), message)
    if (repeat_seconds := {"all": 0, "first": math.inf}.get(sink.repeats)) is None:
        repeat_seconds = quantities.seconds(sink.repeats)

    # A few Normal events are signs of problems too, such as that a node is not ready.
    default_include = () if problems else receiver_class.default_include
    include = default_include if sink.include is None else _filters(sink.include)
    exclude = _filters(sink.exclude)
    _check_filters(include, exclude, node)
    return SinkConfig(
        name=sink.name,
        type=type_name,
        options=getattr(sink, type_name),
        page_url=page_url,
        start=sink.start,
        include=include,
        exclude=exclude,
        group=group,
        repeat_seconds=repeat_seconds,
        problems=problems,
    )


def _filters(filters: Sequence[Options]) -> list[EventFilter]:
    return [EventFilter(**msgspec.json.decode(msgspec.json.encode(each))) for each in filters]


def _check_filters(
    include: Sequence[EventFilter], exclude: Sequence[EventFilter], node: Node
) -> None:
    try:
        check_filters(include, exclude)
    except StatusError as error:
        steps = yaml_file.steps_of(str(error).partition(": ")[0])
        raise YamlError.at(yaml_file.find(node, *steps), str(error)) from None
    for side, filters in (("include", include), ("exclude", exclude)):
        for index, each in enumerate(filters):
            for key, value, meant in _likely_typos(each):
                message = f"`{key}`: {value[:64]!r} would match nothing. Did you mean `{meant}`?"
                raise YamlError.at(yaml_file.find(node, side, index, key), message)


def _likely_typos(event_filter: EventFilter) -> Iterator[tuple[str, str, str]]:
    """Yields the key, the value and what was probably meant, where a sink would match nothing."""
    for value in event_filter.types:
        near = get_close_matches(value.title(), ("Normal", "Warning"), 1, 0.7)
        if near and near[0] != value.title():
            yield "types", value, near[0]
    for value in event_filter.kinds:
        if kind := _KINDS_BY_PLURAL.get(value.lower()):
            yield "kinds", value, kind
    for key in ("types", "kinds", "reasons"):
        for value in getattr(event_filter, key):
            if re.fullmatch(r"[\w*]+( ?[,|] ?[\w*]+)+", value):
                yield key, value, f"[{', '.join(re.split(' ?[,|] ?', value))}]"
