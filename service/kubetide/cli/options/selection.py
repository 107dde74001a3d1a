"""Which events a command reads: its flags, as filters and a window."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, get_args

import click

from kubetide.cli import kinds, local_time
from kubetide.cli.options.flags import refuse_together, spelt, typed
from kubetide.filters.kinds import CONTROLLERS, spellings

Fields = dict[str, Any]
"""The arguments of one EventFilter."""

LISTS = {
    "namespaces": "namespace",
    "kinds": "kind",
    "names": "name",
    "uids": "uid",
    "api_groups": "api-group",
    "workloads": "workload",
    "clusters": "cluster",
    "types": "type",
    "reasons": "reason",
    "reporters": "reporter",
    "nodes": "node",
    "hosts": "host",
    "message_contains": "grep",
}
"""A filter's fields that take lists, with the flag that fills each. Each has an --exclude- twin."""
SELECTORS = {"label_selector": "selector", "namespace_selector": "namespace-selector"}
"""The fields that take a label selector, with their flags."""
FLAGS = LISTS | SELECTORS | {"expression": "where"}

GroupBy = Literal["reason", "namespace", "object", "workload", "node", "cluster"]
GROUPINGS: tuple[str, ...] = get_args(GroupBy)
"""What a summary can rank."""
_BUILT_IN_GROUPS = {"core", "apps", "batch"}
_FILTER_PATH = re.compile(r"^(in|ex)clude\[\d+\]\.(\w+)")


@dataclass(frozen=True)
class EventSelection:
    include: list[Fields]
    exclude: list[Fields]
    since: datetime | None
    until: datetime | None
    hints: tuple[str, ...] = ()
    """Notices to print where a flag may not do what the user expects."""
    is_all_loaded: bool = False
    """The source has loaded only this selection, so it cannot show what else there is."""

    @property
    def namespaces(self) -> list[str]:
        return [*self.include[0].get("namespaces", [])]

    @property
    def clusters(self) -> list[str]:
        return [*self.include[0].get("clusters", [])]


def selection_of(context: click.Context) -> EventSelection:
    refuse_together(context, "namespace", "all_namespaces")
    refuse_together(context, "for_", "name", "kind")
    flags = context.params

    wanted, unwanted = _lists(flags, ""), _lists(flags, "exclude_")
    subjects = [*map(_object, flags["for_"])] or _by_group(wanted.pop("kinds", []))
    if "api_groups" in wanted and any("api_groups" in each for each in subjects):
        raise click.UsageError("--api-group cannot be used with a kind that names its group.")
    for field, flag in SELECTORS.items():
        if requirements := flags[flag.replace("-", "_")]:
            wanted[field] = ",".join(requirements)
    if terms := flags["where"]:
        # A term may end in a comment.
        wanted["expression"] = " && ".join(f"({t}\n)" for t in terms) if terms[1:] else terms[0]
    include = [wanted | each for each in subjects] or [wanted]
    exclude = _by_group(unwanted.pop("kinds", [])) + [{k: words} for k, words in unwanted.items()]

    return EventSelection(include, exclude, *window_from(flags), _hints(flags))


def window_from(flags: dict[str, Any]) -> tuple[datetime | None, datetime | None]:
    """The times of --since and --until."""
    now = datetime.now(UTC)
    until = _moment(flags, "until", now, now)
    since = _moment(flags, "since", now, until or now)
    if since and since >= (until or now):
        end = "--until" if until else "now"
        raise click.UsageError(f"--since ({local_time.exact(since)}) must be before {end}.")
    return since, until


def add_to_filters(context: click.Context, story_of: list[str]) -> None:
    """A pod or a node may be named too, since that is often all that an alert gives."""
    for text in story_of:
        kind, _, name = text.partition("/")
        kinds = {each.lower() for each in spellings(kind)} if kind and name else set()
        flag, value = "workload", text
        if "pod" in kinds:
            flag = "for_"
        elif "node" in kinds:
            flag, value = "node", name
        if clashing := typed(context, flag, *(("name", "kind") if flag == "for_" else ())):
            raise click.UsageError(f"{text} cannot be used with {spelt(clashing[0])}.")
        context.params[flag] = [*context.params[flag], value]


def with_flag_name(error: str) -> str:
    """A server names a bad filter by its path in the request, but the user knows it by its flag."""

    def as_flag(path: re.Match[str]) -> str:
        side, field = path.groups()
        return f"--{'exclude-' if side == 'ex' else ''}{FLAGS[field]}" if field in FLAGS else field

    return _FILTER_PATH.sub(as_flag, error)


def _lists(flags: dict[str, Any], prefix: str) -> Fields:
    given = {field: flags[prefix + flag.replace("-", "_")] for field, flag in LISTS.items()}
    flag = spelt(f"{prefix}workload")
    given["workloads"] = [each for word in given["workloads"] for each in _workloads(word, flag)]
    return {field: words for field, words in given.items() if words}


def _by_group(resources: list[str]) -> list[Fields]:
    """One filter for each API group, since a group holds only for the kind that it came with."""
    grouped: dict[tuple[str, ...], list[str]] = {}
    for resource in resources:
        if resource.startswith("."):
            raise click.UsageError(f"{resource!r} names no kind. See also --api-group.")
        grouped.setdefault(kinds.groups(resource), []).extend(spellings(resource))
    return [
        {"kinds": words} | ({"api_groups": [*groups]} if groups else {})
        for groups, words in grouped.items()
    ]


def _object(text: str) -> Fields:
    kind, _, name = text.partition("/")
    if not kind or not name:
        message = f"{text!r} is not KIND/NAME, as in pod/web-0. See also --kind and --name."
        raise click.BadParameter(message, param_hint="--for")
    return _by_group([kind])[0] | {"names": [name]}


def _workloads(text: str, flag: str) -> list[str]:
    kind, slash, name = text.partition("/")
    if not slash:
        return [text]
    if not kind or not name:
        message = f"{text!r} is neither KIND/NAME, as in deploy/web, nor NAME."
        raise click.BadParameter(message, param_hint=flag)
    return [f"{each}/{name}" for each in spellings(kind)]


def _hints(flags: dict[str, Any]) -> tuple[str, ...]:
    hints = [
        f"--for selects only that object. To include its pods and all else that it owns, "
        f"give --workload {text}."
        for text in flags["for_"]
        if CONTROLLERS.intersection(spellings(text.partition("/")[0]))
    ][:1]
    for text in flags["workload"] + flags["exclude_workload"]:
        groups = kinds.groups(text.rpartition("/")[0])
        if groups and groups[0] not in _BUILT_IN_GROUPS:
            hints.append(
                f"workloads match by kind and name, in any API group. To select only {groups[0]}, "
                f"give --where 'event.workload.api_group == \"{groups[0]}\"'."
            )
    return tuple(hints)


def _moment(
    flags: dict[str, Any], name: str, now: datetime, not_after: datetime
) -> datetime | None:
    try:
        return None if flags[name] is None else local_time.parse(flags[name], now, not_after)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint=spelt(name)) from None
