"""Turns events, incidents, counts and gaps into the rows of an answer."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime

from kubetide.cli import incidents
from kubetide.cli.assistant import answers
from kubetide.cli.incidents import Incident
from kubetide.cli.local_time import exact
from kubetide.cli.wording import most_frequent, workload_name
from kubetide.client import Event, Gap, Problem, Summary, SummaryRow

_MAX_WORKLOADS = 5
_MAX_TALLIES = 8


def _time(moment: datetime | None) -> str:
    return exact(moment) if moment else ""


def _about(event: Event) -> str:
    return f"{event.regarding.kind}/{event.regarding.name}"


def _workload(event: Event) -> str:
    return workload_name(event) or _about(event)


def _owner(event: Event) -> tuple[str, str, str]:
    return event.cluster, event.namespace, _workload(event)


def _workload_row(cluster: str, namespace: str, workload: str) -> answers.Workload:
    # Kubernetes files a Node's events under `default`. Asking for that would hide the node's pods.
    namespace = "" if workload.startswith("Node/") else namespace
    return answers.Workload(cluster=cluster, namespace=namespace, workload=workload)


def only_workload(events: Iterable[Event]) -> answers.Workload | None:
    owners = {*map(_owner, events)}
    return _workload_row(*owners.pop()) if len(owners) == 1 else None


def event_rows(events: Iterable[Event], *, with_workload: bool = True) -> list[answers.Events]:
    """One row for a workload's events that say the same, but for their objects' own names.

    The events and the rows are newest first.
    """
    alike = defaultdict(list)
    for event in events:
        about = event.regarding
        words = event.message.replace(about.name, "").replace(about.uid, "")
        alike[_owner(event), about.kind, event.type, event.reason, words].append(event)
    return [_event_row(each, with_workload) for each in alike.values()]


def _event_row(alike: Sequence[Event], with_workload: bool) -> answers.Events:
    latest = alike[0]
    first, last = exact(min(each.began for each in alike)), exact(latest.ended)
    is_owned = _workload(latest) != _about(latest)
    return answers.Events(
        cluster=latest.cluster if with_workload else "",
        namespace=latest.namespace if with_workload else "",
        workload=_workload(latest) if with_workload and is_owned else "",
        about=_about(latest),
        objects=len({*map(_about, alike)}),
        node=latest.node,
        nodes=len({each.node for each in alike if each.node}) or 1,
        type=latest.type,
        reason=latest.reason,
        message=latest.message,
        count=sum(each.count for each in alike),
        first_seen=first if first != last else "",
        last_seen=last,
    )


def incident_row(incident: Incident, *, in_detail: bool) -> answers.Incident:
    problem, before = incident.latest, incident.failing_before
    hit, others = _workload_rows(incident.problems), _workload_rows(incident.others)
    row = answers.Incident(
        cause=problem.cause,
        subject=problem.subject,
        state=incident.state,
        is_new=incident.is_new,
        workloads=hit[:_MAX_WORKLOADS],
        more_workloads=len(hit[_MAX_WORKLOADS:]),
        # A problem's summary counts only its own workload's pods.
        summary=f"{problem.title}, in {len(hit):,} workloads" if len(hit) > 1 else problem.summary,
        began=exact(incident.began),
        last_seen=exact(incident.last_seen),
        episodes=1 if incident.is_shared else len(incident.problems) + len(incident.earlier),
        ended=exact(incident.ended) if incident.state == "resolved" else "",
        ending=problem.ending,
        change_before=_change(incident.change),
        failing_before_that_change=before.title if before else "",
        failed_fix=_change(incident.failed_fix),
        later_change=_change(incident.later_change),
        also_hit=others[:_MAX_WORKLOADS],
        more_also_hit=len(others[_MAX_WORKLOADS:]),
    )
    # The summary of a shared or unclassified incident does not say what is wrong, but events do.
    if in_detail or incident.is_shared or problem.cause == "other":
        evidence = incidents.evidence_of(problem, 3 if in_detail else 1)
        row.evidence = event_rows(evidence, with_workload=False)
    if in_detail:
        row.nodes = [*problem.nodes]
    if incident.is_ongoing or (in_detail and incident.state != "resolved"):
        row.next_step, row.check_command = problem.next_step, "".join(incident.commands[:1])
        row.undo_if_change_is_to_blame = incident.undo
    return row


def leaves_workloads_out(incident: Incident) -> bool:
    lists = incident.problems, incident.others
    return any(len(incidents.one_per_workload(each)) > _MAX_WORKLOADS for each in lists)


def _workload_rows(problems: Iterable[Problem]) -> list[answers.Workload]:
    return [
        _workload_row(each.cluster, each.namespace, workload_name(each))
        for each in incidents.one_per_workload(problems)
    ]


def _change(event: Event | None) -> answers.Change | None:
    if not event:
        return None
    return answers.Change(at=exact(event.ended), what=incidents.what_changed(event))


def tallies(names: Iterable[str]) -> list[answers.Tally]:
    ranked = most_frequent(names, _MAX_TALLIES, "({:,} others)")
    return [answers.Tally(name=name, problems=count) for name, count in ranked]


def group_row(row: SummaryRow, summary: Summary, by: str) -> answers.Group:
    names = {
        "reason": row.reason,
        "namespace": row.namespace,
        "node": row.name,
        "cluster": row.cluster,
    }
    name = names.get(by, f"{row.kind}/{row.name}")
    totals = {bucket.start: bucket.total for bucket in row.buckets}
    return answers.Group(
        cluster=row.cluster if by != "cluster" else "",
        namespace=row.namespace if by != "namespace" else "",
        name=name,
        count=row.total,
        warnings=sum(bucket.warning for bucket in row.buckets),
        over_time=[totals.get(bucket.start, 0) for bucket in summary.buckets],
    )


def gap_rows(gaps: Sequence[Gap], limit: int) -> list[answers.Gap]:
    """If there are too many, the last row covers all the rest, so that none goes unsaid."""
    rows = [_covering([gap], gap.message) for gap in gaps[:limit]]
    if len(rest := gaps[limit - 1 :]) > 1:
        rows[-1] = _covering(rest, f"{len(rest):,} more gaps lie within this period.")
    return rows


def _covering(gaps: Sequence[Gap], message: str) -> answers.Gap:
    clusters, namespaces = {gap.cluster for gap in gaps}, {gap.namespace for gap in gaps}
    starts, ends = [g.since for g in gaps if g.since], [g.until for g in gaps if g.until]
    return answers.Gap(
        cluster=clusters.pop() if len(clusters) == 1 else "",
        namespace=namespaces.pop() if len(namespaces) == 1 else "",
        since=_time(min(starts) if len(starts) == len(gaps) else None),
        until=_time(max(ends) if len(ends) == len(gaps) else None),
        message=message,
    )
