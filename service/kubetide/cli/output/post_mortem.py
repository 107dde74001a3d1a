"""The draft of a post-mortem that `kubetide why -o markdown` prints."""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from kubetide.cli import incidents, local_time
from kubetide.cli.incidents import Incident
from kubetide.cli.wording import counted, workload_name
from kubetide.client import Gap, Problem, ProblemList
from kubetide.export.markdown import code_span

_MAX_WORKLOADS_NAMED = 20
_MAX_GAPS = 5
# Words and punctuation that cannot make a link, a mention, emphasis or HTML.
_PLAIN = re.compile(r"""(?:[A-Za-z0-9 ,'"()-]|[.:](?= |$)|(?<=\d):(?=\d))*""")


def lines(
    shown: Sequence[Incident],
    found: ProblemList,
    notes: Sequence[str],
    is_fleet: bool,
    in_full: bool,
) -> list[str]:
    """Incidents are in the order in which they began. `in_full` names every workload and gap."""
    max_named, max_gaps = (None, None) if in_full else (_MAX_WORKLOADS_NAMED, _MAX_GAPS)
    gaps = found.gaps[:max_gaps]
    text = [f"# Problems from {_time(found.since)} to {_time(found.until)} UTC"]
    for incident in sorted(shown, key=lambda each: each.began):
        text += ["", *_section(incident, found, is_fleet, max_named)]
    caveats = [*map(_note, notes), *map(_gap, gaps)]
    if more := len(found.gaps) - len(gaps):
        caveats.append(f"{counted(more, 'more gap')}.")
    if found.stale:
        caveats.append("**Stale:** new events were not reaching the server.")
    if unsent := found.total - len(found.problems):
        caveats.append(f"{counted(unsent, 'more problem')} did not fit in the server's answer.")
    return text + [line for caveat in caveats for line in ("", caveat)]


def _section(
    incident: Incident, found: ProblemList, is_fleet: bool, max_named: int | None
) -> Iterator[str]:
    problem = incident.latest
    cluster = f" on {_code(problem.cluster)}" * is_fleet
    title = _prose(problem.title)
    if incident.is_shared:
        hit = counted(len(incidents.one_per_workload(incident.problems)), "workload")
        subject = problem.subject and f" ({_code(problem.subject)})"
        yield f"## {hit}{cluster}: {title}{subject}"
        impact = f"It hit {_workloads(incident.problems, max_named)}."
    else:
        yield f"## {_workloads([problem], max_named)}{cluster}: {title}"
        impact = _prose((incident.first if incident.failed_fix else problem).summary)
    if incident.others:
        impact += f" It also hit {_workloads(incident.others, max_named)}."
    yield from ("", impact, "")
    for moment, step in sorted(_steps(incident, found), key=lambda step: step[0]):
        yield f"- {_time(moment)} {step}"
    if incident.state != "resolved":
        commands = "".join(f" {_code(each)}" for each in incident.commands)
        undo = incident.undo and f" If the change is to blame: {_code(incident.undo)}"
        yield from ("", f"Next: {_prose(problem.next_step)}{commands}{undo}")


def _steps(incident: Incident, found: ProblemList) -> Iterator[tuple[datetime, str]]:
    first, latest, episodes = incident.first, incident.latest, incident.problems
    if earlier := incident.earlier:
        times = counted(len(earlier), "time")
        yield min(each.began for each in earlier), f"First seen. It then came and went {times}."
    if before := incident.failing_before:
        yield before.began, f"Already failing before the change: {_prose(before.title)}."
    if change := incident.change:
        what = _code(incidents.what_changed(change))
        yield change.ended, f"**Changed** {incidents.lead_time(first, change)} before: {what}"

    told = [first, latest] if incident.failed_fix else [latest]
    evidence = [(each, event) for each in told for event in incidents.evidence_of(each, None)]
    total = sum(each.occurrences for each in episodes)
    began = f"**Began.** In all: {counted(total, 'occurrence')}"
    if len(episodes) > len(incidents.one_per_workload(episodes)):
        began += f" in {len(episodes):,} episodes"
    if (listed := sum(event.count for _, event in evidence)) < total:
        began += (
            f". Only the latest event of each reason is listed, which leaves out {total - listed:,}"
        )
    yield first.began, f"{began}."
    if fix := incident.failed_fix:
        yield fix.ended, f"**Changed:** {_code(incidents.what_changed(fix))}"
        yield latest.began, f"**Failed again.** {_prose(latest.summary)}"
    for problem, event in evidence:
        repeats = f", {event.count:,} times until {_time(event.ended)}" if event.count > 1 else ""
        said = f"{_prose(event.reason)}{repeats}: {_code(event.message)}"
        yield max(event.began, problem.began), said
    if later := incident.later_change:
        yield later.ended, f"**Changed again:** {_code(incidents.what_changed(later))}"

    end = found.until if incident.is_ongoing else incident.ended
    state = f"**{incident.state.capitalize()}** after {local_time.span(end - first.began)}."
    if incident.is_ongoing:
        yield end, f"{state} Last seen at {_time(incident.last_seen)}."
    else:
        yield end, f"{state} {_prose(latest.ending)}".rstrip()


def _workloads(problems: Sequence[Problem], limit: int | None) -> str:
    hit = incidents.one_per_workload(problems)
    names = [f"{_code(workload_name(each))} in {_code(each.namespace)}" for each in hit[:limit]]
    more = len(hit) - len(names)
    return ", ".join(names) + (f" and {more:,} more" if more else "")


def _gap(gap: Gap) -> str:
    where = "".join(f" in {_code(name)}" for name in (gap.namespace, gap.cluster) if name)
    since = f" from {_time(gap.since)}" if gap.since else ""
    until = f" until {_time(gap.until)}" if gap.until else ""
    return f"**Gap:** events may be missing{where}{since}{until}. {_prose(gap.message)}"


def _note(note: str) -> str:
    """A note's own code spans are kept. It may also hold what the user typed."""
    is_plain = _PLAIN.fullmatch(re.sub(r"`[\w ,.-]+`", "", note))
    return note if is_plain else _code(note)


def _time(moment: datetime) -> str:
    return moment.astimezone(UTC).replace(tzinfo=None).isoformat(" ", "seconds")


def _code(text: str) -> str:
    return code_span(text, in_table=False)


def _prose(text: str) -> str:
    is_plain = text[:1].isalpha() and _PLAIN.fullmatch(text)
    return text if is_plain else _code(text)
