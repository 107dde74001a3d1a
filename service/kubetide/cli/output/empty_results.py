"""Says why a selection found nothing, since a mistyped filter looks like a healthy cluster.

Each field is tried alone, at any time. One that matches nothing is compared with the values that
exist, within the selection's namespaces.
"""

import asyncio
import re
import shlex
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping, Sequence
from contextlib import aclosing, suppress
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

from kubetide.cli import fleet, kinds, local_time
from kubetide.cli.options.selection import FLAGS, SELECTORS, EventSelection, Fields
from kubetide.cli.output.notices import is_from_expression
from kubetide.cli.output.terminal import notify
from kubetide.cli.session import Reader, filters
from kubetide.cli.wording import joined, workload_name
from kubetide.client import ClientError, Event
from kubetide.filters.suggestions import closest
from kubetide.model.record import group_of
from kubetide.model.workloads import INTERMEDIATE_OWNERS

# The command has printed its result by now, so it should not wait long for hints.
_TIMEOUT_SECONDS = 5
_SAMPLE_EVENTS = 200
# Each sample excludes the values seen so far, so that a frequent one does not hide the rest.
_MAX_SAMPLES = 5
_EXCLUDABLE = re.compile(r"[^*\0]{1,256}")
_TERM_SEPARATOR = re.compile(r",(?![^()]*\))")
_LABEL_TERM = re.compile(r"([\w./-]+)\s*(?:==?\s*([\w.-]+))?")


class _Field(NamedTuple):
    noun: str
    of: Callable[[Event], str]
    standard: Sequence[str] = ()
    """Values that are suggested even if no event has them."""


class _Selector(NamedTuple):
    noun: str
    of: Callable[[Event], Mapping[str, str]]
    flag: str
    if_none: str
    """Says why events may have no such labels."""


_SELECTORS = {
    "label_selector": _Selector(
        "labels", lambda event: event.labels, "-l", "those come from the objects' owners"
    ),
    "namespace_selector": _Selector(
        "namespace labels",
        lambda event: event.namespace_labels,
        "--namespace-selector",
        "a server needs the right to read namespaces, and a dump must include them",
    ),
}


def _group(event: Event) -> str:
    """The API group, worked out as the server's filter does."""
    return group_of(event.regarding.kind, event.regarding.api_version)


_FIELDS = {
    "namespaces": _Field("namespace", lambda event: event.namespace),
    "kinds": _Field("kind", lambda event: event.regarding.kind),
    "names": _Field("name", lambda event: event.regarding.name),
    "api_groups": _Field("API group", _group),
    "workloads": _Field("workload", workload_name),
    "clusters": _Field("cluster", lambda event: event.cluster),
    "types": _Field("type", lambda event: event.type, ("Normal", "Warning")),
    "reasons": _Field("reason", lambda event: event.reason),
    "reporters": _Field("reporter", lambda event: event.reporter),
    "nodes": _Field("node", lambda event: event.node),
    "hosts": _Field("host", lambda event: event.host),
}
# A controller's events about a pod have no host, and history from before 0.3.0 has no node.
_SIMILAR_FIELDS = {"hosts": "nodes", "nodes": "hosts"}


class _ExpressionFailed(Exception):
    """--where gave no answer on some events, so no hint can say what it matches."""


async def explain(
    client: Reader,
    selection: EventSelection,
    tell: Callable[[str], None] = notify,
    within: Fields | None = None,
) -> None:
    """Gives hints, unless the selection does match, or the server refuses or is too slow.

    `within` holds namespaces and clusters beyond which it must not look for suggestions.
    """
    if selection.is_all_loaded:
        return
    with suppress(ClientError, TimeoutError, _ExpressionFailed):
        async with (
            asyncio.timeout(_TIMEOUT_SECONDS),
            aclosing(_Diagnosis(client, selection, within or {}).hints()) as hints,
        ):
            printed = set()
            async for hint in hints:
                if hint not in printed:
                    printed.add(hint)
                    tell(hint)


class _Diagnosis:
    def __init__(self, client: Reader, selection: EventSelection, within: Fields) -> None:
        self._client, self._selection, self._within = client, selection, within
        self._scope = {"namespaces": selection.namespaces} if selection.namespaces else {}
        self._clusters: Fields = {}

    async def hints(self) -> AsyncGenerator[str]:
        selection = self._selection
        include, exclude = selection.include, selection.exclude
        if await self._find(include, exclude, since=selection.since, until=selection.until):
            return
        status = selection.clusters and await fleet.status_of(
            self._client, selection.namespaces, selection.clusters
        )
        if status and (names := [each.name for each in status.clusters]):
            unknown = fleet.unmatched(selection.clusters, names)
            # A cluster that has left the hub's status may still have stored events.
            if unknown and not await self._find([{"clusters": unknown}]):
                typed = joined(map(repr, unknown), "or")
                yield f"no cluster matches {typed}. {fleet.suggest_cluster(unknown, names)}"
                return
            # Search only these clusters: the user may lack rights on others, or not care.
            self._clusters = {"clusters": selection.clusters}
        if latest := await self._find(include, exclude):
            yield f"the latest match is outside the window, at {local_time.clock(latest[0].ended)}."
        elif exclude and await self._find(include):
            yield "the --exclude options leave out all that the others select."
        elif not await self._find([self._scope]):
            if self._scope:
                self._scope = {}
                yield await self._explain_field("namespaces", selection.namespaces)
            elif self._clusters:
                yield f"the server holds no events of {joined(selection.clusters, 'or')}."
        else:
            for fields in include:
                async for hint in self._explain_filter(fields):
                    yield hint

    async def _find(
        self,
        include: list[Fields],
        exclude: Sequence[Fields] = (),
        limit: int = 1,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> list[Event]:
        listing = await self._client.list(
            filters([self._within | self._scope | self._clusters | each for each in include]),
            exclude=filters([*exclude]),
            since=since,
            until=until,
            limit=limit,
            omit_object=True,
        )
        events = [event async for event in listing]
        if any(map(is_from_expression, listing.gaps)):
            raise _ExpressionFailed
        return events

    @property
    def _no_event(self) -> str:
        """Names the namespaces that were searched, since others may well have a match."""
        namespaces = self._scope.get("namespaces")
        return f"no event in {joined(namespaces, 'or')}" if namespaces else "no event"

    async def _explain_filter(self, fields: Fields) -> AsyncIterator[str]:
        narrowing = [name for name in fields if name not in ("namespaces", *self._clusters)]
        unknown = [name for name in narrowing if not await self._find([{name: fields[name]}])]
        for name in unknown:
            yield await self._explain_field(name, fields[name])
        identity: Fields = {
            name: fields[name] for name in ("kinds", "api_groups", "names") if name in fields
        }
        if "names" in identity and "names" not in unknown and not await self._find([identity]):
            same_name = await self._find([{"names": fields["names"]}], limit=_SAMPLE_EVENTS)
            objects = {_object_name(each, "api_groups" in fields) for each in same_name}
            yield f"there are events about {joined(sorted(objects)[:3], 'and')}."
            name = fields["names"][0]
            if "*" not in name and await self._find([identity | {"names": [f"{name}*"]}]):
                yield f"names match whole; {_suggest_wildcard(name)}."
        elif not unknown:
            without = [
                f"--{FLAGS[name]}"
                for name in narrowing
                if await self._find([{k: v for k, v in fields.items() if k != name}])
            ]
            advice = f" There are some without {joined(without, 'or')}." if without else ""
            yield f"each filter matches some events, but no event matches all.{advice}"

    async def _explain_field(self, name: str, typed: Sequence[str]) -> str:
        if name == "expression":
            return "--where matched no event. An event that lacks a key it needs does not match."
        if name == "uids":
            return (
                "no event is about an object with that uid. Give a full uid, as -o wide shows it."
            )
        if name in SELECTORS:
            return await self._explain_selector(name, str(typed))
        if name == "message_contains":
            is_pattern = any(re.search(r"[*|^$\\]", each) for each in typed)
            advice = " --grep takes plain text, not a pattern." if is_pattern else ""
            return f"{self._no_event} has {joined(map(repr, typed), 'or')} in its message.{advice}"
        # For these fields the user typed the first value. The rest are its other spellings.
        shown = typed[:1] if name in ("kinds", "workloads", "api_groups") else typed
        fact = f"{self._no_event} has the {_FIELDS[name].noun} {joined(map(repr, shown), 'or')}."
        if name in _SIMILAR_FIELDS and await self._find([{_SIMILAR_FIELDS[name]: typed}]):
            return f"{fact} There are some with --{FLAGS[_SIMILAR_FIELDS[name]]}."
        suggestions = []
        # Sampling namespaces needs cluster-wide rights, which the user may lack.
        with suppress(ClientError):
            suggestions = await self._suggest(name, typed)
        if name == "names" and not suggestions and "*" not in typed[0]:
            return f"{fact} Names match whole, unless they have a *."
        if name == "names" and any(each.startswith(typed[0]) for each in suggestions):
            return (
                f"{fact} Names match whole, as in {suggestions[0]}; {_suggest_wildcard(typed[0])}."
            )
        return fact + _did_you_mean(FLAGS[name], suggestions)

    async def _suggest(self, name: str, typed: Sequence[str]) -> list[str]:
        if name == "workloads":
            return await self._suggest_workloads([each.rpartition("/")[2] for each in typed])
        field = _FIELDS[name]
        if any(word.lower() == standard.lower() for word in typed for standard in field.standard):
            return []
        return closest(typed, {*field.standard, *await self._sample_values(name, typed)})

    async def _suggest_workloads(self, names: Sequence[str]) -> list[str]:
        # The name may be a pod's, or that of a workload of another kind.
        plain = [each for each in names[:1] if "*" not in each]
        exact = plain and await self._find([{"workloads": plain}, {"names": plain}], limit=20)
        owners = {
            f"{owner.kind}/{owner.name}"
            for event in exact or []
            for owner in event.owners
            if owner.name in plain
        }
        if found := sorted(owners or {*map(workload_name, exact or [])} - {""}):
            return found[:3]
        known = sorted(await self._sample_values("workloads", names))
        suggestions = closest(names, {each.partition("/")[2] for each in known})
        return [each for name in suggestions for each in known if each.partition("/")[2] == name][
            :3
        ]

    async def _sample_values(self, name: str, typed: Sequence[str]) -> set[str]:
        include: list[Fields] = [{}]
        if name in ("names", "workloads"):
            # There are too many names to sample. A typo leaves the start or the end intact.
            word = typed[0].replace("*", "").lower()[:256]
            closer = await self._find([{name: [f"*{word}*"]}], limit=_SAMPLE_EVENTS)
            if closer:
                return _values_in(closer, name)
            include = [{name: [f"{word[: 1 + (len(word) > 4)]}*", f"*{word[-3:]}"]}]
        found: set[str] = set()
        for _ in range(_MAX_SAMPLES):
            seen = [*filter(_EXCLUDABLE.fullmatch, found)]
            events = await self._find(include, [{name: seen}] if seen else [], _SAMPLE_EVENTS)
            found |= (new := _values_in(events, name) - found)
            if len(events) < _SAMPLE_EVENTS or not new:
                break
        return found

    async def _explain_selector(self, name: str, selector: str) -> str:
        noun, labels_of, flag, if_none = _SELECTORS[name]
        fact = f"{self._no_event} has {noun} that match {selector!r}."
        parts = [each.strip() for each in _TERM_SEPARATOR.split(selector)]
        terms = [match for each in parts if (match := _LABEL_TERM.match(each))]
        events = await self._find([{}], limit=_SAMPLE_EVENTS)
        if not any(map(labels_of, events)):
            fact += f" The latest events have no {noun}: {if_none}."
        suggestions = []
        for term in terms:
            key, value = term.groups()
            with suppress(ClientError):
                events += await self._find([{name: key}], limit=_SAMPLE_EVENTS)
            known = {f"{k}={v}" if value else k for e in events for k, v in labels_of(e).items()}
            if (word := f"{key}={value}" if value else key) not in known:
                suggestions += closest([word], known)
        for before, bare in pairwise(map(_LABEL_TERM.fullmatch, parts)):
            if (
                before
                and before[2]
                and bare
                and not bare[2]
                and all(bare[1] not in labels_of(e) for e in events)
            ):
                either = f"{before[1]} in ({before[2]},{bare[1]})"
                advice = f"for either value, give {flag} {shlex.quote(either)}"
                return f"{fact} A comma means and; {advice}."
        return fact + _did_you_mean(FLAGS[name], suggestions[:3])


def _values_in(events: Sequence[Event], name: str) -> set[str]:
    values = {*map(_FIELDS[name].of, events)}
    if name == "workloads":
        # ReplicaSets and Jobs have generated names, which would crowd out the one that was meant.
        generated = INTERMEDIATE_OWNERS.values()
        owners = (each for event in events for each in event.owners if each.kind not in generated)
        values |= {f"{each.kind}/{each.name}" for each in owners}
    return values


def _object_name(event: Event, with_group: bool) -> str:
    about = event.regarding
    group = _group(event) if with_group else ""
    return f"{kinds.qualified(about.kind, group)}/{about.name}"


def _suggest_wildcard(name: str) -> str:
    return f"try --name {shlex.quote(f'{name}*')}, or --workload {shlex.quote(name)}"


def _did_you_mean(flag: str, values: Sequence[str]) -> str:
    return f" Did you mean --{flag} {joined(map(shlex.quote, values), 'or')}?" if values else ""
