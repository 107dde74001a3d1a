"""What a chat message says about problems."""

from collections import Counter
from collections.abc import Sequence
from datetime import timedelta

from kubetide.api.kubetide.v1 import ProblemState
from kubetide.model import times
from kubetide.model.quantities import span
from kubetide.model.shared_causes import can_be_shared, workload_key
from kubetide.problems.advice import ADVICE
from kubetide.problems.problem import Problem
from kubetide.sinks.fairness import round_robin
from kubetide.sinks.receiver import SinkContext, Update
from kubetide.sinks.receivers.support.fields import workload_of
from kubetide.sinks.receivers.support.notices import Notice, first_few, known, moment, short
from kubetide.sinks.receivers.support.problem_formats import event_of, link_to_story

# With these limits, a message of 4-byte characters stays under Teams' 28 KB.
_PARAGRAPH_CHARACTERS = 450
_EVIDENCE_LINES = 2
_EVIDENCE_LINE_CHARACTERS = 400
_DIGEST_LINES = 15
_DIGEST_LINE_CHARACTERS = 160
_NAMED_WORKLOADS = 10
_NAMED_PLACES = 3


def of_update(update: Update, context: SinkContext) -> Notice:
    problems, lead = update.problems, update.problems[0]
    workloads = _workloads(problems)
    has_ended = update.phase == "ended"
    began = min(each.began for each in problems)
    facts = {
        "Cluster": lead.cluster or context.cluster,
        "Namespace": first_few(sorted({each.namespace for each in problems}), _NAMED_PLACES),
        "Node": first_few(sorted({node for it in problems for node in it.nodes}), _NAMED_PLACES),
        # A problem that is known only from a checkpoint has no occurrences, and no true times.
        "Began": moment(times.to_datetime(began)) if lead.occurrences else "",
        "Lasted": _span(_end_of(problems) - began) if has_ended and lead.occurrences else "",
        "New": "Not seen in the week before" if all(each.is_new for each in problems) else "",
    }
    is_shared = len(workloads) > 1
    # An ending leaves out the change and the evidence, unless no earlier message has shown them.
    is_told_in_full = update.is_first or not has_ended
    paragraphs = {
        "Cause": f"{workload_of(lead)}: {lead.summary}" if is_shared else lead.summary,
        "Workloads": first_few(workloads, _NAMED_WORKLOADS) if is_shared else "",
        "Recovered": "" if has_ended else _recovered(problems, len(workloads)),
        "Change": _change_before(lead) if is_told_in_full and not is_shared else "",
        "Next": "" if has_ended else ADVICE[lead.cause].next_step,
        "Ending": " ".join(_endings(problems)) if has_ended else "",
    }
    return Notice(
        title=_headline(update),
        text="\n".join(evidence_lines(lead)) if is_told_in_full else "",
        tone="warning" if not has_ended else "good" if _is_resolved(problems) else "plain",
        facts=known(facts),
        link=link_to_story(problems, context),
        paragraphs=known(paragraphs, _PARAGRAPH_CHARACTERS),
        command="" if has_ended else lead.command,
    )


def of_digest(updates: Sequence[Update], context: SinkContext) -> Notice:
    lines = []
    for update in worst_first(updates)[:_DIGEST_LINES]:
        lead = update.problems[0]
        cluster = lead.cluster if lead.cluster != context.cluster else ""
        namespaces = first_few(sorted({each.namespace for each in update.problems}), 1)
        where = "/".join(filter(None, (cluster, namespaces)))
        lines.append(short(f"{where}: {_headline(update)}", _DIGEST_LINE_CHARACTERS))
    if rest := len(updates) - len(lines):
        lines.append(f"and {rest:,} more")
    phases = Counter(update.phase for update in updates)
    words = {"began": "began", "reminder": "still ongoing", "ended": "ended"}
    counts = ", ".join(f"{count:,} {words[phase]}" for phase, count in sorted(phases.items()))
    return Notice(
        title=f"{len(updates):,} problems, in one message to keep to the rate limit: {counts}",
        text="\n".join(lines),
        tone="plain" if {*phases} == {"ended"} else "warning",
        facts=known({"Cluster": context.cluster}),
        link=link_to_story([each for update in updates for each in update.problems], context),
    )


def worst_first(updates: Sequence[Update]) -> list[Update]:
    """Each namespace's worst, then each one's second, so that a noisy one hides no other."""
    ranked = sorted(updates, key=lambda it: (it.phase, -it.problems[0].cause.severity))
    return round_robin(ranked, _namespace_of)


def _namespace_of(update: Update) -> tuple[str, str]:
    return update.problems[0].cluster, update.problems[0].namespace


def evidence_lines(problem: Problem) -> list[str]:
    """The reasons and messages of its most telling events."""
    events = map(event_of, problem.evidence[:_EVIDENCE_LINES])
    return [short(f"{it.reason}: {it.message}", _EVIDENCE_LINE_CHARACTERS) for it in events]


def title_of(problems: Sequence[Problem]) -> str:
    """Such as `Node not ready (node-7), 50 workloads`. The problems share a cause."""
    lead = problems[0]
    what = ADVICE[lead.cause].title
    if lead.subject and can_be_shared(lead):
        what += f" ({short(lead.subject, 100)})"
    if (count := len({*map(workload_key, problems)})) > 1:
        return f"{what[0].upper()}{what[1:]}, {count:,} workloads"
    return f"{short(workload_of(lead), 100) or 'A workload'}: {what}"


def _headline(update: Update) -> str:
    what = title_of(update.problems)
    if update.phase != "ended":
        return f"Still: {what}" if update.phase == "reminder" else what
    return f"{'Resolved' if _is_resolved(update.problems) else 'No longer reported'}: {what}"


def _workloads(problems: Sequence[Problem]) -> list[str]:
    """Each workload's name once, in the order of the problems, which has the ongoing first."""
    has_one_namespace = len({each.namespace for each in problems}) == 1
    return [
        workload_of(each) if has_one_namespace else f"{each.namespace}/{workload_of(each)}"
        for each in {workload_key(each): each for each in problems}.values()
    ]


def _recovered(problems: Sequence[Problem], workloads: int) -> str:
    over = workloads - len({workload_key(each) for each in problems if each.is_ongoing})
    return f"{over:,} of the {workloads:,} workloads no longer have it." if over else ""


def _change_before(problem: Problem) -> str:
    if not problem.change:
        return ""
    interval = _span(problem.began - problem.change.time)
    when = "Just before" if interval == "0s" else f"{interval} before"
    return f"{when} it began: {event_of(problem.change.frame).message}"


def _is_resolved(problems: Sequence[Problem]) -> bool:
    return all(it.state is ProblemState.RESOLVED for it in problems)


def _endings(problems: Sequence[Problem]) -> list[str]:
    return [ending for ending, _ in Counter(each.ending for each in problems).most_common(2)]


def _end_of(problems: Sequence[Problem]) -> int:
    """A problem that merely turned quiet lasted until it was last seen."""
    return max(it.ended if it.state is ProblemState.RESOLVED else it.last_seen for it in problems)


def _span(micros: int) -> str:
    return span(timedelta(microseconds=micros))
