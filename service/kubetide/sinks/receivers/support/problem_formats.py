"""A problem as receivers send it: its JSON, its link, and the variables of a template."""

from collections.abc import Sequence
from typing import Any

from google.protobuf.message_factory import GetMessageClass

from kubetide.api.kubetide import v1
from kubetide.codec import protojson, wire
from kubetide.model import times
from kubetide.problems.problem import Problem
from kubetide.problems.signals import NODE_CAUSES
from kubetide.sinks.receiver import EventVersion, SinkContext, Update
from kubetide.sinks.receivers.support.fields import link, workload_of
from kubetide.sinks.receivers.support.formats import Shape, began_variables

_Event: Any = GetMessageClass(v1.Event.DESCRIPTOR)
_Problem: Any = GetMessageClass(v1.Problem.DESCRIPTOR)
_plain = protojson.converter(v1.Problem.DESCRIPTOR)


def problem_plain(problem: Problem) -> dict[str, Any]:
    """As REST spells it."""
    plain: dict[str, Any] = _plain(_Problem.FromString(problem.encode()))
    return plain


def event_of(frame: bytes) -> Any:
    return _Event.FromString(wire.unframed(frame))


def lead_event(problem: Problem) -> Any:
    """The first of its evidence, which has its labels. Without any, an Event is made up."""
    if problem.evidence:
        return event_of(problem.evidence[0])
    return _Event(
        cluster=problem.cluster,
        namespace=problem.namespace,
        workload=problem.workload._asdict(),
        message=problem.summary,
    )


def link_to_story(problems: Sequence[Problem], context: SinkContext) -> str:
    """The page's view of problems, narrowed by what these have in common."""
    first = problems[0]
    filters = {"view": "problems"}
    for name, values in (
        ("cluster", {each.cluster for each in problems}),
        ("namespace", {each.namespace for each in problems}),
        ("workload", {*map(workload_of, problems)}),
    ):
        if len(values) == 1:
            filters[name] = values.pop()
    is_one_node = all(it.cause in NODE_CAUSES and it.subject == first.subject for it in problems)
    if is_one_node and "workload" not in filters:
        filters["node"] = first.subject
    return link(filters, times.to_datetime(min(each.began for each in problems)), context)


def render(shape: Shape, update: Update, context: SinkContext) -> Any:
    """Fills in the shape's template from the update's first problem. Raises TemplateFailed."""
    problem = update.problems[0]
    variables = {
        "problem": problem_plain(problem),
        "phase": update.phase,
        "link": link_to_story(update.problems, context),
        "id": problem.id,
        **began_variables(problem.began),
    }
    return shape.plain(EventVersion(lead_event(problem)), variables)
