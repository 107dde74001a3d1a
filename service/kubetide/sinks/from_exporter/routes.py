"""Flattens the exporter's tree of routes into each receiver's `include` and `exclude`.

At each route, the exporter drops an event that matches any `drop` rule, sends it to the receiver of
each `match` rule that it matches, and passes it to the child routes only if it matches them all.
A rule's values are regular expressions that may match anywhere in the field.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, NamedTuple

from kubetide.filters.expressions import MAX_LENGTH, OverLimit, compile_expression
from kubetide.filters.selector import MAX_EXPRESSIONS
from kubetide.sinks.from_exporter.go.values import LABELS_CAVEAT
from kubetide.sinks.from_exporter.settings import CannotConvert, Section

_CEL_FIELDS = {
    "message": "event.message",
    "apiVersion": "event.regarding.api_version",
    "kind": "event.regarding.kind",
    "namespace": "event.namespace",
    "reason": "event.reason",
    "type": "event.type",
    "component": "event.reporter",
    "host": "event.host",
}
_WORD = re.compile(r"(\^?)([\w-]+)(\.\*|\$?)", re.ASCII)
_COMPONENT_CAVEAT = (
    "kubetide matches `reportingComponent` where that is set, as on the scheduler's events. The "
    "exporter matched only `source.component`, which they lack"
)
_COUNT_CAVEAT = (
    "the exporter saw only the count that an event began with, or 0 if it had none. kubetide "
    "counts from 1, and also matches an event once its count has risen this far"
)
# The exporter looked up the labels of any kind. These are common, and not watched by default.
_UNWATCHED_KINDS = {
    "Node": "nodes",
    "Service": "services",
    "PersistentVolume": "persistentvolumes",
    "Ingress": "ingresses.networking.k8s.io",
}


class _Condition(NamedTuple):
    """One key of a rule, as a CEL expression and, where possible, as a field of a filter."""

    expression: str
    field: str = ""
    """With `values`, it is preferred to the expression, being quicker and easier to read."""
    values: tuple[str, ...] = ()
    is_exact: bool = True
    """If not, the field selects too much, and the expression must be checked as well."""


_Rule = tuple[_Condition, ...]
"""All of its conditions must hold, so an empty rule matches every event."""


@dataclass(frozen=True)
class Path:
    """One path through the tree of routes that ends at a receiver."""

    rule: _Rule = ()
    drops: tuple[_Rule, ...] = ()


_FROM_THE_ROOT = Path()


def paths_to_receivers(route: Section, above: Path = _FROM_THE_ROOT) -> Iterator[tuple[str, Path]]:
    """Yields each path at or below `route`, after the name of the receiver that it ends at."""
    drops = [rule for each in route.sections("drop") if (rule := _rule(each)) is not None]
    all_drops = (*above.drops, *drops)
    drops_everything = () in all_drops
    rules = []
    for match in route.sections("match"):
        receiver = match.text("receiver")
        rules.append(rule := _rule(match))
        if receiver and rule is not None and not drops_everything:
            yield receiver, Path(above.rule + rule, all_drops)
    for child in route.sections("routes"):
        if None in rules:
            child.note("", "left out, since it needs a rule above it that never matches")
        else:
            conditions = [condition for rule in rules for condition in rule or ()]
            yield from paths_to_receivers(child, Path((*above.rule, *conditions), all_drops))
    route.note_unread("the exporter's routes have no such key, so it is ignored here too")


def filters_for(paths: list[Path]) -> dict[str, Any]:
    """The `include` and `exclude` of the sink at which these paths end.

    A drop on every path becomes an exclusion. Any other is negated within its own path's filter.
    """
    shared_drops = [drop for drop in paths[0].drops if all(drop in path.drops for path in paths)]
    include = []
    for path in paths:
        own_drops = [drop for drop in path.drops if drop not in shared_drops]
        include.append((*path.rule, *(_Condition(f"!({_joined(drop)})") for drop in own_drops)))
    includes_everything = () in include
    rules = {"include": [] if includes_everything else include, "exclude": shared_drops}
    filters = {side: [*map(_filter, each)] for side, each in rules.items() if each}
    if sum("expression" in each for side in filters.values() for each in side) > MAX_EXPRESSIONS:
        return {side: _with_few_expressions(rules[side]) for side in filters}
    return filters


def _with_few_expressions(rules: list[_Rule]) -> list[dict[str, Any]]:
    """Joins the rules that need an expression into as few as their length allows."""
    plain, expressions = [], list[str]()
    for rule in rules:
        if "expression" not in (found := _filter(rule)):
            plain.append(found)
        elif expressions and len(both := f"{expressions[-1]} || {_joined(rule)}") <= MAX_LENGTH:
            expressions[-1] = both
        else:
            expressions.append(_joined(rule))
    return [*plain, *({"expression": each} for each in expressions)]


def _filter(rule: _Rule) -> dict[str, Any]:
    """A filter has each field once, so further conditions on it go into the expression."""
    found: dict[str, Any] = {}
    rest = []
    for condition in dict.fromkeys(rule):
        if condition.field and condition.field not in found:
            found[condition.field] = list(condition.values)
            if condition.is_exact:
                continue
        rest.append(condition)
    return found | {"expression": _joined(tuple(rest))} if rest else found


def _joined(rule: _Rule) -> str:
    return " && ".join(condition.expression for condition in rule)


def _rule(rule: Section) -> _Rule | None:
    """None for one that never matches."""
    _note_differences(rule)
    conditions = [
        _condition(rule, key, subject, pattern)
        for key, subject in _CEL_FIELDS.items()
        if (pattern := rule.text(key))
    ]
    labels = rule.section("labels")
    for key in list(labels.unread):
        condition = _condition(labels, key, f"event.labels[{_quoted(key)}]", labels.text(key))
        has_label = f"{_quoted(key)} in event.labels"
        conditions.append(condition and _Condition(f"{has_label} && {condition.expression}"))
    if (count := rule.number("minCount")) > 1:
        # First, since it spares most events the regular expressions.
        conditions.insert(0, _Condition(f"event.count >= {count}"))
    if rule.take("annotations"):
        rule.note_incomplete(
            "annotations",
            "kubetide keeps none of an object's, so the whole rule is left out, and neither sends "
            "nor drops anything",
        )
        conditions.append(None)
    rule.note_unread("the exporter's rules have no such key, so it is ignored here too")
    return None if None in conditions else tuple(filter(None, conditions))


def _note_differences(rule: Section) -> None:
    if rule.unread.get("component"):
        rule.note("component", _COMPONENT_CAVEAT)
    if rule.unread.get("minCount"):
        rule.note("minCount", _COUNT_CAVEAT)
    if rule.unread.get("labels"):
        rule.note("labels", LABELS_CAVEAT)
        for kind in re.findall(r"\w+", str(rule.unread.get("kind"))):
            if resource := _UNWATCHED_KINDS.get(kind):
                flag = f"--workload-kind {resource}"
                rule.note("labels", f"this matches no {kind} unless `kubetide serve` has {flag}")


def _condition(rule: Section, key: str, subject: str, pattern: str) -> _Condition | None:
    """Matches the CEL value `subject` with `pattern`. None if that is not a regular expression."""
    expression = f"{subject}.matches({_quoted(pattern)})"
    field = {"event.namespace": "namespaces", "event.reason": "reasons"}.get(subject)
    if field and _field_accepts(field, values := _exact_wildcards(pattern)):
        return _Condition(expression, field, values)
    if subject == "event.type" and re.fullmatch(r"\^?(Normal|Warning)\$?", pattern):
        return _Condition(expression, "types", (pattern.strip("^$"),))
    if not find_spec("cel_expr_python"):
        raise CannotConvert(f"{rule.at(key)} needs an expression: pip install 'kubetide[cel]'")
    if not _is_regular_expression(pattern):
        problem = "is not a regular expression, so the rule never matched, and is left out"
        rule.note(key, f"{pattern!r} {problem}")
        return None
    if field and _field_accepts(field, values := _prefix_wildcards(pattern)):
        return _Condition(expression, field, values, is_exact=False)
    if re.fullmatch(r"[\w :,'/=-]+", pattern):
        return _Condition(f"{subject}.contains({_quoted(pattern)})")
    return _Condition(expression)


def _is_regular_expression(pattern: str) -> bool:
    try:
        compile_expression(f"''.matches({_quoted(pattern)})")
    except OverLimit:
        # That is reported when the whole sink is validated.
        return True
    except ValueError:
        return False
    return True


def _field_accepts(field: str, wildcards: tuple[str, ...]) -> bool:
    """`namespaces` refuses characters that no namespace can have."""
    if field == "reasons":
        return bool(wildcards)
    return bool(re.fullmatch("[a-z0-9*-]+", "".join(wildcards)))


def _prefix_wildcards(pattern: str) -> tuple[str, ...]:
    """Wildcards of which every match fits one, as `ci-*` and `pr-*` for `^(ci|pr)-[0-9]+$`."""
    found = re.fullmatch(r"\^(?:\(([\w|-]+)\))?([\w-]*)(?![?*{+])[^|]*", pattern, re.ASCII)
    starts = [word + found[2] for word in (found[1] or "").split("|")] if found else []
    return tuple(f"{start}*" for start in starts) if all(starts) else ()


def _exact_wildcards(pattern: str) -> tuple[str, ...]:
    """Wildcards that match just what the pattern does, as `*a*` and `b*` for `a|^b`, or none."""
    if whole := re.fullmatch(r"\^\(([\w|-]+)\)\$", pattern):
        pattern = "|".join(f"^{word}$" for word in whole[1].split("|"))
    wildcards = []
    for alternative in pattern.split("|"):
        if not (found := _WORD.fullmatch(alternative)):
            return ()
        start, word, end = found.groups()
        wildcards.append(("" if start == "^" else "*") + word + ("" if end == "$" else "*"))
    return tuple(wildcards)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
