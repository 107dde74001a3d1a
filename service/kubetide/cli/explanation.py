"""The work of `kubetide why`: asks for problems, and for what is needed to advise on them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta

from kubetide.cli import fleet, incidents, local_time, windows
from kubetide.cli.incidents import Incident
from kubetide.cli.options.selection import EventSelection
from kubetide.cli.options.target import Target
from kubetide.cli.output import empty_results, post_mortem, problem_screen, terminal
from kubetide.cli.output.event_printers import json_line
from kubetide.cli.output.notices import Notices
from kubetide.cli.session import Reader, filters
from kubetide.cli.wording import abbreviated_list, counted, workload_name
from kubetide.client import Client, ClientError, EventFilter, Problem, ProblemList, Status
from kubetide.model import recorded, shared_causes

_WEEK = timedelta(days=7)
_SECOND = timedelta(seconds=1)
# Each takes up to two queries. The rest are shown with no `rollout undo`.
_MAX_CHANGES_CHECKED = 20


@dataclass(frozen=True)
class Question:
    workloads: Sequence[str]
    """As typed, and perhaps a pod or a node. With any, the answer includes the evidence."""
    only_new: bool = False
    in_full: bool = False
    output: str = "text"

    @property
    def tells_what_is_new(self) -> bool:
        """Without `--new`, the answer still says whether a named workload's problems are new."""
        return self.only_new or bool(self.workloads)


@dataclass(frozen=True)
class _Source:
    """What is being read, which decides how advice is worded and where commands are aimed."""

    target: Target
    status: Status | None
    is_fleet: bool
    """Problems come from several clusters, so each must name its own."""
    is_direct: bool
    """There is no server: this process reads the cluster's events and pods."""

    def aimed(self, command: str, problem: Problem) -> str:
        """The command, with the flags that make kubectl use the problem's cluster."""
        via = self.target.via_kubeconfig
        context = via.contexts[0] if via and via.contexts else None
        if self.is_fleet:
            # A hub's name for a cluster may be no context, and then kubectl refuses the command.
            context = problem.cluster
        return incidents.aimed(command, context, str(via.kubeconfig or "") if via else "")


async def show(client: Reader, selection: EventSelection, target: Target, asked: Question) -> None:
    bounded = await windows.with_window_of_whole_dump(client, selection)
    selection = bounded or selection
    found = await find_problems(client, selection, asked)
    unsent, received = found.total - len(found.problems), len(found.problems)
    answered = replace(selection, since=found.since, until=found.until) if bounded else selection
    if asked.only_new:
        new = _new_among(found)
        found = replace(found, problems=new, total=len(new) + unsent)
    source = await _source_of(client, selection, target, found)

    if asked.output == "json":
        if target.is_merged:
            aimed = [replace(p, command=source.aimed(p.command, p)) for p in found.problems]
            found = replace(found, problems=aimed)
        terminal.write([json_line(found.to_dict())])
        if doubt := _doubt_about_new(source, found, asked):
            terminal.notify(doubt)
    else:
        shown, notes = await _advised(client, selection, source, found, asked)
        if not shown:
            old = received if asked.only_new else 0
            can_tell = not _doubt_about_new(source, found, asked)
            notes.append(
                await _nothing_found(client, answered, asked, old, bool(bounded), can_tell)
            )
        if asked.output == "markdown":
            terminal.write(post_mortem.lines(shown, found, notes, source.is_fleet, asked.in_full))
        else:
            screen = problem_screen.Screen(
                found, source.is_fleet, bool(asked.workloads), asked.in_full
            )
            terminal.write(screen.lines(shown, notes))

    if not received:
        await empty_results.explain(client, answered)
    await Notices(client, selection).of(found)
    if unsent:
        terminal.notify(
            f"{unsent:,} more problems did not fit in the server's answer. "
            "Narrow it with -n, a workload or --since.",
            terminal.YELLOW,
        )
    for hint in selection.hints:
        terminal.notify(hint)


async def find_problems(client: Reader, selection: EventSelection, asked: Question) -> ProblemList:
    # With no `until`, a server goes by its own clock, and can answer from the problems it follows.
    return await client.problems(
        filters(selection.include),
        exclude=filters(selection.exclude),
        since=selection.since,
        until=selection.until,
        with_is_new=asked.tells_what_is_new,
    )


async def advised(
    client: Reader, selection: EventSelection, target: Target, found: ProblemList, asked: Question
) -> tuple[list[Incident], list[str]]:
    """The incidents and notes that `show` would print for these problems."""
    source = await _source_of(client, selection, target, found)
    if asked.only_new:
        found = replace(found, problems=_new_among(found))
    return await _advised(client, selection, source, found, asked)


async def _advised(
    client: Reader, selection: EventSelection, source: _Source, found: ProblemList, asked: Question
) -> tuple[list[Incident], list[str]]:
    shown = incidents.incidents_of(found.problems)
    await _add_advice(client, shown, found, source)
    if asked.workloads:
        await _add_others(client, selection, shown)
    return shown, [*_notes(shown, source), *filter(None, [_doubt_about_new(source, found, asked)])]


def _doubt_about_new(source: _Source, found: ProblemList, asked: Question) -> str:
    """Says so if `--new` may have left out problems only because the source lacks their past."""
    start = source.status.export_since if source.status else None
    if not (asked.only_new and start and found.since - start < _WEEK):
        return ""
    return (
        f"This source holds nothing from before {local_time.clock(start)}, so it cannot tell "
        "whether a problem that began within a week of then is new. Any such problem is left out."
    )


def _new_among(found: ProblemList) -> list[Problem]:
    """Those that first appeared in the window, with their returns since."""

    def key(problem: Problem) -> tuple[str, ...]:
        return *shared_causes.workload_key(problem), problem.cause, problem.subject

    new = {key(each) for each in found.problems if each.is_new and each.began >= found.since}
    return [each for each in found.problems if key(each) in new]


async def _source_of(
    client: Reader, selection: EventSelection, target: Target, found: ProblemList
) -> _Source:
    status = await fleet.status_of(client, selection.namespaces, selection.clusters)
    members = () if isinstance(client, Client) else client.members
    is_fleet = (
        target.is_merged
        or any(each.is_hub for each in members)
        or bool(status and status.clusters)
        or len({each.cluster for each in found.problems}) > 1
    )
    is_direct = bool(members) and not any(each.has_release for each in members)
    return _Source(target, status, is_fleet, is_direct)


async def _add_advice(
    client: Reader, shown: list[Incident], found: ProblemList, source: _Source
) -> None:
    for incident in shown:
        command = source.aimed(incident.latest.command, incident.latest)
        incident.commands = [command] if command else []
    changed = [each for each in shown if each.change or each.failed_fix]
    for incident in changed[:_MAX_CHANGES_CHECKED]:
        with suppress(ClientError):
            await _check_change(client, incident, found, source)


async def _check_change(
    client: Reader, incident: Incident, found: ProblemList, source: _Source
) -> None:
    """Suggests `rollout undo` only if it would not bring back a template that is known to fail."""
    change = incident.failed_fix or incident.change
    assert change
    incident.failing_before = incident.failure_before_change(found.problems)
    # What ended a problem is the last change until then, and not the last of all.
    endings = [each.ended + _SECOND for each in incident.problems if each.ended]
    until = max(endings, default=None)
    clusters = [change.cluster] if source.is_fleet and change.cluster else []
    changes = EventFilter(
        clusters=clusters,
        namespaces=change.namespace,
        kinds=change.regarding.kind,
        names=change.regarding.name,
        reasons=recorded.TEMPLATE_CHANGED,
    )
    async for last in await client.list([changes], until=until, limit=1, omit_object=True):
        if last.uid != change.uid and last.ended >= change.ended:
            incident.last_change = last
    if incident.could_be_undone:
        # The window or the filters may have left out a failure of the template before.
        workload = EventFilter(
            clusters=clusters,
            namespaces=change.namespace,
            workloads=workload_name(incident.latest),
        )
        then = await client.problems([workload], since=change.ended - _SECOND, until=change.ended)
        incident.failing_before = incident.failure_before_change(then.problems)
    if incident.could_be_undone:
        incident.undo = source.aimed(incidents.undo_command(change), incident.latest)


async def _add_others(client: Reader, selection: EventSelection, shown: list[Incident]) -> None:
    """Finds who else is hit by a cause that lies outside the workload."""
    if not (shared := [each for each in shown if shared_causes.can_be_shared(each.latest)]):
        return
    scope = filters(windows.without_filters(selection).include)
    with suppress(ClientError):
        everyone = await client.problems(scope, since=selection.since, until=selection.until)
        for incident in shared:
            key = shared_causes.cause_key(incident.latest)
            own = {*map(shared_causes.workload_key, incident.problems)}
            incident.others = [
                each
                for each in everyone.problems
                if shared_causes.cause_key(each) == key
                and shared_causes.workload_key(each) not in own
                and (each.state == "ongoing" or each.last_seen >= incident.began)
                and (incident.is_ongoing or each.began <= incident.ended)
            ]


def _notes(shown: Sequence[Incident], source: _Source) -> Iterator[str]:
    """Says what the evidence cannot show."""
    status, causes = source.status, {each.latest.cause for each in shown}
    has_no_server = source.is_direct or bool(status and status.origin == "file")
    if "crash_loop" in causes:
        if source.target.dump:
            yield (
                "No pod's status in this dump shows why the container stopped. A status is lost "
                "with its pod, unless kubetide's recorder has written it as an Event."
            )
        elif status and status.origin == "file":
            yield (
                "This server reads only a dump's events. `kubetide why --from-file` reads its "
                "pods too, whose status may show why the container stopped."
            )
        elif not (status and status.recorder):
            yield (
                "Kubernetes writes no Event for why a container stops. kubetide's recorder does. "
                "If it is off, turn it on with `serve --record`, or `record.enabled` in the chart."
            )
        elif status.recorder.error:
            yield "The recorder would show why, but it is failing. See `kubetide status`."
    if source.is_direct and causes & {"oom_killed", "exit_error"}:
        yield "A pod's status keeps only its last deaths, so there may have been more."
    if new := [each.began for each in shown if each.is_new]:
        oldest = status.journal.oldest if status else None
        if has_no_server:
            yield '"New" means only that the events at hand show no earlier case.'
        elif not status:
            yield '"New" goes back a week, or as far as the history that is held.'
        elif oldest and oldest > min(new) - _WEEK:
            began = local_time.clock(oldest)
            yield f'"New" goes back only to {began}, when kubetide stored its oldest event.'


async def _nothing_found(
    client: Reader,
    selection: EventSelection,
    asked: Question,
    old: int,
    has_window: bool,
    can_tell_new: bool,
) -> str:
    """Says what was looked at, since no problems among no events is not good news."""
    since, until = selection.since, selection.until
    if not (has_window and since and until):
        return "There are no events to look at."
    seen = await client.summary(
        filters(selection.include), exclude=filters(selection.exclude), since=since, until=until
    )
    warnings = sum(bucket.warning for bucket in seen.buckets)
    named = {"workloads", "namespaces", "clusters"}
    is_filtered = selection.exclude or any(each.keys() - named for each in selection.include)
    scope = "".join(
        f" {word} {abbreviated_list(names)}"
        for word, names in (
            ("of", asked.workloads),
            ("in", selection.namespaces),
            ("on", selection.clusters),
        )
        if names
    )
    selected = " that the filters select" if is_filtered else ""
    period = local_time.period(since, until)
    if not (seen.total or old):
        text = f"No events{scope}{selected} {period}, so there is nothing to judge by."
    else:
        new = "new problems" if can_tell_new else "problems known to be new"
        text = (
            f"No {new if asked.only_new else 'problems'}{scope} {period}. "
            f"Looked at {counted(seen.total, 'event')}{selected} "
            f"({counted(warnings, 'Warning')}), counting repeats."
        )
    if old:
        text += f" Problems that are not {'new' if can_tell_new else 'known to be new'}: {old:,}."
    if seen.gaps or seen.stale:
        text += " Events may be missing from part of that time."
    return text
