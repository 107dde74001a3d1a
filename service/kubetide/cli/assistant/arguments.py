"""What a model may pass to each tool. The descriptions here are all that it knows of them.

A filter has the name of its flag, and goes through the command line's parser. So the two accept
the same spellings, and the command line's errors and hints fit both.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import click
import msgspec
from msgspec import Meta

from kubetide.cli.options import common
from kubetide.cli.options.flags import spelt
from kubetide.cli.options.selection import (
    GROUPINGS,
    EventSelection,
    Fields,
    add_to_filters,
    selection_of,
    with_flag_name,
)
from kubetide.cli.wording import abbreviated_list
from kubetide.filters.wildcards import matches
from kubetide.problems.causes import Cause

_MAX_LENGTH = 1024
_FLAG = re.compile(r"(?<![\w-])(?:--([a-z][a-z-]*)|-n\b)")


def _text(description: str) -> Meta:
    return Meta(description=description, max_length=_MAX_LENGTH)


_WORKLOAD = "A workload with all that it owns: KIND/NAME as in deploy/web, or just NAME."


class Arguments(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """A misspelt filter is refused, since ignoring it would answer another question."""

    namespace: Annotated[str, _text("Such as shop, shop,bank or team-*. Default: all.")] = ""
    cluster: Annotated[str, _text("Only where answers name clusters. Such as prod or prod-*.")] = ""
    since: Annotated[str, _text("How long ago, as in 30m, 12h or 7d, or an RFC 3339 time.")] = ""
    until: Annotated[str, _text("The window's end, in the same forms as since. Default: now.")] = ""
    page: Annotated[str, _text("An answer's next_page. Other arguments are then ignored.")] = ""

    @property
    def tells_what_is_new(self) -> bool:
        """Whether the answer compares problems with those of the week before."""
        return False


class _Filters(Arguments, kw_only=True):
    workload: Annotated[str, _text(_WORKLOAD)] = ""
    node: Annotated[str, _text("A node, and the pods on it.")] = ""
    selector: Annotated[str, _text("Labels of the object or its owners, as in team=pay.")] = ""


class ProblemArguments(_Filters, kw_only=True):
    cause: Annotated[str, _text("Only this cause, as answers spell it, such as oom_killed.")] = ""
    only_new: Annotated[
        bool, Meta(description="Only what began in the window and was not seen the week before.")
    ] = False

    def __post_init__(self) -> None:
        if self.cause:
            _check_choice("cause", self.cause, [*Cause])

    @property
    def tells_what_is_new(self) -> bool:
        return self.only_new


class StoryArguments(Arguments, kw_only=True):
    workload: Annotated[str, _text(f"{_WORKLOAD} Or one pod/NAME or node/NAME.")]

    @property
    def tells_what_is_new(self) -> bool:
        return True


class EventArguments(_Filters, kw_only=True):
    type: Annotated[str, _text("Warning or Normal.")] = ""
    reason: Annotated[str, _text("Such as BackOff, Failed*, or TemplateChanged for deploys.")] = ""
    exclude_reason: Annotated[str, _text("Reasons to leave out, such as Pulled,Started.")] = ""
    kind: Annotated[str, _text("The kind of the object, such as Pod or pvc.")] = ""
    name: Annotated[str, _text("The whole name of the object. * is a wildcard.")] = ""
    grep: Annotated[str, _text("Plain text in the message, ignoring case. Not a pattern.")] = ""


class CountArguments(EventArguments, kw_only=True):
    by: Annotated[
        str, Meta(description="What to group by.", extra_json_schema={"enum": [*GROUPINGS]})
    ] = "reason"
    limit: Annotated[int, Meta(ge=1, le=100, description="How many groups to rank.")] = 10

    def __post_init__(self) -> None:
        _check_choice("by", self.by, GROUPINGS)


def _check_choice(name: str, given: str, choices: Sequence[str]) -> None:
    """msgspec's own error for a Literal does not list the choices."""
    if given not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}")


@dataclass(frozen=True)
class Scope:
    """The namespaces and clusters to which the user has confined the assistant. Empty is all."""

    namespaces: Sequence[str] = ()
    clusters: Sequence[str] = ()

    @property
    def fields(self) -> Fields:
        limits = {"namespaces": self.namespaces, "clusters": self.clusters}
        return {field: [*allowed] for field, allowed in limits.items() if allowed}

    def notes(self) -> list[str]:
        limits = (("namespace", self.namespaces), ("cluster", self.clusters))
        return [_limited_to(noun, allowed) for noun, allowed in limits if allowed]


def _limited_to(noun: str, allowed: Sequence[str]) -> str:
    return f"The user has limited these tools to the {noun} {abbreviated_list(allowed)}."


@click.command()
@common.selection_options
def _parser(**_: Any) -> None:
    """Never run. It gives `selection_from` the command line's options to parse with."""


def parse_arguments(given: dict[str, Any], shape: type[Arguments]) -> Arguments:
    """Raises ClickException."""
    # Models often send a list where commas are meant, and null for what they do not use.
    given = {
        name: ",".join(map(str, value)) if isinstance(value, list) and name != "grep" else value
        for name, value in given.items()
        if value not in (None, "", [])
    }
    try:
        return msgspec.convert(given, shape, strict=False)
    except msgspec.ValidationError as error:
        names = ", ".join(shape.__struct_fields__)
        raise click.ClickException(f"{error}. The arguments are {names}.") from None


def selection_from(arguments: Arguments, scope: Scope) -> EventSelection:
    """Raises ClickException."""
    flags = {option.name for option in _parser.params}
    values = msgspec.structs.asdict(arguments)
    given = {name: value for name, value in values.items() if name in flags and value}
    if given.get("until") == "now":
        del given["until"]
    # A story's `workload` may be a pod or a node too, like the argument of `kubetide why`.
    subject = given.pop("workload", "") if isinstance(arguments, StoryArguments) else None
    context = _parser.make_context("", [f"{spelt(name)}={text}" for name, text in given.items()])
    if subject is not None:
        if not subject.strip():
            raise click.ClickException("Give a `workload`. list_problems names those that fail.")
        add_to_filters(context, [subject.strip()])
    for name, allowed in (("namespace", scope.namespaces), ("cluster", scope.clusters)):
        context.params[name] = _confined(name, context.params[name], allowed)
    return selection_of(context)


def _confined(noun: str, asked: Sequence[str], allowed: Sequence[str]) -> list[str]:
    """Narrows the patterns that the model asked for to those that the user allows.

    With `team-*` allowed, `team-a*` stays as it is, `*` becomes `team-*`, and `shop` is refused.
    This is safe because a pattern that matches another's text matches all that the other does.
    """
    if not (asked and allowed):
        return [*(asked or allowed)]
    confined = []
    for wanted in asked:
        if any(matches(pattern, wanted) for pattern in allowed):
            confined.append(wanted)
        elif covered := [pattern for pattern in allowed if matches(wanted, pattern)]:
            confined += covered
        else:
            raise click.ClickException(_limited_to(noun, allowed))
    return confined


def with_argument_names(text: str) -> str:
    """Rewords the command line's advice: `Did you mean --kind Pod?` is about `kind`."""

    def as_argument(flag: re.Match[str]) -> str:
        name = (flag[1] or "namespace").replace("-", "_")
        return f"`{name}`" if name in CountArguments.__struct_fields__ else flag[0]

    return _FLAG.sub(as_argument, with_flag_name(text))
