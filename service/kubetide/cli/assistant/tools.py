"""The four tools. Each function's docstring is the description that a model reads."""

import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from kubetide.cli import explanation, fleet, local_time, windows
from kubetide.cli.assistant import answers, rows
from kubetide.cli.assistant.answers import Result
from kubetide.cli.assistant.arguments import (
    Arguments,
    CountArguments,
    EventArguments,
    ProblemArguments,
    Scope,
    StoryArguments,
    with_argument_names,
)
from kubetide.cli.assistant.connections import Connection
from kubetide.cli.assistant.pages import MAX_ROWS
from kubetide.cli.incidents import Incident
from kubetide.cli.options.selection import EventSelection
from kubetide.cli.output import empty_results
from kubetide.cli.session import Reader, filters
from kubetide.cli.wording import counted
from kubetide.client import Event, Listing, ProblemList, Summary

if TYPE_CHECKING:
    from kubetide.connect.merging import MergedListing

_Reply: TypeAlias = "Listing | MergedListing | ProblemList | Summary"

_SECOND = timedelta(seconds=1)
_STORY_LENGTH = timedelta(days=1)
_BUCKETS = 12
_MAX_GAPS = 4
_MAX_NEAR_MISSES = 3
_MAX_OMISSIONS = 3
# With more incidents than this, totals by cause and namespace show where to look.
_FEW_INCIDENTS = 10
# A message can take a megabyte.
_MAX_MESSAGE_CHARACTERS = 8_000_000
# Every healthy pod and Job causes these, and they would crowd the rest out of a story.
_ROUTINE = {
    "types": ["Normal"],
    "reasons": [
        *("Scheduled", "Pulling", "Pulled", "Created", "Started"),
        *("SuccessfulCreate", "SuccessfulDelete", "SawCompletedJob"),
    ],
}


class Call(NamedTuple):
    connection: Connection
    selection: EventSelection
    scope: Scope


async def list_problems(call: Call, asked: ProblemArguments) -> Result:
    """Start here for "what is broken?" or "what happened last night?" in Kubernetes. Lists
    incidents, ongoing and worst first. Each has its cause (such as oom_killed, image_not_found or
    node_not_ready), the workloads that it hit, the deploy before it (which may not be to blame),
    and a next step. The window is the last hour unless you give `since`, and history usually goes
    back a week.
    """
    reader, target = call.connection.reader, call.connection.target
    selection = await windows.with_window_of_whole_dump(reader, call.selection) or call.selection
    question = explanation.Question((), asked.only_new)
    found = await explanation.find_problems(reader, selection, question)
    shown, notes = await explanation.advised(reader, selection, target, found, question)
    shown = [each for each in shown if asked.cause in ("", each.latest.cause)]

    data = answers.ProblemData(
        incidents=[rows.incident_row(each, in_detail=False) for each in shown[:MAX_ROWS]]
    )
    if len(shown) > _FEW_INCIDENTS:
        problems = [each for incident in shown for each in (*incident.problems, *incident.earlier)]
        data.by_cause = rows.tallies(each.cause for each in problems)
        data.by_namespace = rows.tallies(each.namespace for each in problems)
    result = Result(found.since, found.until, [*_notes_on_totals(shown, found), *notes], data)
    if found.problems and not shown:
        others = counted(len(found.problems), "problem")
        result.notes.append(f"`cause` or `only_new` left out {others}.")
    elif not shown:
        await _explain_no_problems(call, result)
    _add_gaps_and_staleness(result, found)
    return result


async def workload_story(call: Call, asked: StoryArguments) -> Result:
    """Explains one workload, pod or node, even if it has been deleted. Gives its incidents with
    their evidence, what changed before, whether they are new, and who else was hit. Then gives a
    timeline of its deploys, scaling and failures, newest first. The window is the last day unless
    you give `since`.
    """
    reader, target = call.connection.reader, call.connection.target
    selection = await windows.with_window_of_whole_dump(reader, call.selection) or call.selection
    if not selection.since:
        # An `until` in the year 1 would overflow when a day is taken from it.
        end = max(selection.until or datetime.now(UTC), datetime.fromtimestamp(0, UTC))
        selection = replace(selection, since=end - _STORY_LENGTH)
    question = explanation.Question([asked.workload])
    found = await explanation.find_problems(reader, selection, question)
    shown, notes = await explanation.advised(reader, selection, target, found, question)
    events, listing, limit_notes = await _newest_events(
        reader, replace(selection, exclude=[_ROUTINE])
    )

    only_workload = rows.only_workload(events)
    data = answers.StoryData(
        incidents=[rows.incident_row(each, in_detail=True) for each in shown[:MAX_ROWS]],
        timeline_of=only_workload,
        timeline=rows.event_rows(events, with_workload=not only_workload),
    )
    result = Result(
        found.since, found.until, [*_notes_on_totals(shown, found), *notes, *limit_notes], data
    )
    result.notes.append(
        "The timeline leaves out routine events, such as Pulled and Started. search_events has all."
    )
    if not (events or shown):
        await _explain_no_problems(call, result)
    _add_gaps_and_staleness(result, found, listing)
    return result


async def search_events(call: Call, asked: EventArguments) -> Result:
    """Finds Kubernetes Events, newest first, including those that the cluster has forgotten. Use it
    for exact messages, for what the other tools do not explain, or for "what was deployed?" (reason
    TemplateChanged). A workload's events that say the same are one row, whose count includes
    repeats from before the window. It searches all history unless you give `since`. Filters are
    ANDed, and a,b in one means either.
    """
    selection = call.selection
    # Only a list with a start is told of the Gap before the oldest event that is held.
    bounded = replace(selection, since=selection.since or datetime.min.replace(tzinfo=UTC))
    events, listing, limit_notes = await _newest_events(call.connection.reader, bounded)
    data = answers.SearchData(events=rows.event_rows(events))
    result = Result(selection.since, selection.until or datetime.now(UTC), limit_notes, data)
    if not events:
        await _explain_no_events(call, result)
    elif not limit_notes:
        result.notes.append(
            f"Found {counted(len(events), 'event')}, in {counted(len(data.events), 'row')}."
        )
    _add_gaps_and_staleness(result, listing)
    return result


async def count_events(call: Call, asked: CountArguments) -> Result:
    """Counts Kubernetes Events with their repeats, over time, and ranks the largest groups. Use it
    for "how often?", "when did it start?", "is it only on one node?" or "who is noisiest?". The
    window is the last hour unless you give `since`. To compare two periods, call it for each.
    """
    reader, selection = call.connection.reader, call.selection
    window = await windows.window_of(reader, windows.without_filters(selection))
    since, until = window or (selection.since, selection.until)
    bucket_seconds = math.ceil((window[1] - window[0]) / _BUCKETS / _SECOND) if window else None
    summary = await reader.summary(
        filters(selection.include),
        exclude=filters(selection.exclude),
        since=since,
        until=until,
        bucket=None if bucket_seconds is None else bucket_seconds * _SECOND,
        group_by=asked.by,  # type: ignore[arg-type]
        limit=asked.limit,
    )
    data = answers.CountData(
        total=summary.total, warnings=sum(bucket.warning for bucket in summary.buckets)
    )
    result = Result(summary.since, summary.until, [], data)
    if summary.total:
        data.over_time = [
            answers.Bucket(since=local_time.exact(bucket.start), count=bucket.total)
            for bucket in summary.buckets
        ]
        data.groups = [rows.group_row(row, summary, asked.by) for row in summary.rows]
    else:
        await _explain_no_events(call, result)
    if rest := summary.total - sum(row.total for row in summary.rows):
        is_full = len(summary.rows) == asked.limit
        advice = "Raise `limit`, or add filters." if is_full else f"They have no known {asked.by}."
        result.notes.append(f"{rest:,} of the total are in none of these groups. {advice}")
    if summary.estimated:
        result.notes.append(
            f"The times of {summary.estimated:,} are estimates: kubetide did not see them happen."
        )
    _add_gaps_and_staleness(result, summary)
    return result


class Tool(NamedTuple):
    run: Callable[[Call, Any], Awaitable[Result]]
    title: str
    arguments: type[Arguments]
    data: type[answers.Data]

    async def answer(self, call: Call, asked: Arguments) -> Result:
        """Runs it, and adds what limits every tool's view."""
        result = await self.run(call, asked)
        result.notes += [*call.scope.notes(), *call.connection.notices]
        selection = call.selection
        status = await fleet.status_of(
            call.connection.reader, selection.namespaces, selection.clusters
        )
        if status and status.omissions:
            result.data.source_lacks = [*status.omissions[:_MAX_OMISSIONS]]
            result.notes.append("What is being read is not complete. See source_lacks.")
        return result


TOOLS = {
    tool.run.__name__: tool
    for tool in (
        Tool(list_problems, "List problems", ProblemArguments, answers.ProblemData),
        Tool(workload_story, "Tell a workload's story", StoryArguments, answers.StoryData),
        Tool(search_events, "Search events", EventArguments, answers.SearchData),
        Tool(count_events, "Count events", CountArguments, answers.CountData),
    )
}


def _notes_on_totals(shown: Sequence[Incident], found: ProblemList) -> list[str]:
    ongoing = sum(each.is_ongoing for each in shown)
    notes = [f"Found {counted(len(shown), 'incident')}, {ongoing:,} ongoing at `until`."]
    narrow = "Narrow the question with `namespace`, `workload` or `since`."
    if found.total > len(found.problems):
        notes.append(
            f"That is from only the worst {len(found.problems):,} of {found.total:,} problems, "
            f"and so are all other counts here. {narrow}"
        )
    if any(rows.leaves_workloads_out(each) for each in shown):
        notes.append("To name more of an incident's workloads, give a `namespace`.")
    if len(shown) > MAX_ROWS:
        notes.append(f"The pages end after the first {MAX_ROWS:,}.")
    return notes


async def _newest_events(
    reader: Reader, selection: EventSelection
) -> tuple[list[Event], _Reply, list[str]]:
    """The events, their listing, and a note if there are older ones."""
    listing = await reader.list(
        filters(selection.include),
        exclude=filters(selection.exclude),
        since=selection.since,
        until=selection.until,
        limit=MAX_ROWS + 1,
        omit_object=True,
    )
    events: list[Event] = []
    characters = 0
    async for event in listing:
        if len(events) == MAX_ROWS or characters > _MAX_MESSAGE_CHARACTERS:
            return events, listing, [_note_on_unread(events, event)]
        events.append(event)
        characters += len(event.message)
    return events, listing, []


def _note_on_unread(read: Sequence[Event], next_event: Event) -> str:
    # `until` is exclusive, and unread events may be from the same second as the last read.
    until = (min(next_event.ended, datetime.now(UTC)) + _SECOND).replace(microsecond=0)
    # A list has every event that began before `until`, so it could give just these again.
    if any(event.began >= until for event in read):
        advice = f"For older ones, give `until` {local_time.exact(until)}, or more filters."
    else:
        advice = "They overlap the rest in time, so give more filters, such as `namespace`."
    return f"Only the newest {len(read):,} events were read. {advice} count_events counts them all."


async def _explain_no_problems(call: Call, result: Result) -> None:
    """Says how many events were examined, since with none, finding no problems proves nothing."""
    seen = await call.connection.reader.summary(
        filters(call.selection.include), since=result.since, until=result.until
    )
    if seen.total:
        warnings = counted(sum(bucket.warning for bucket in seen.buckets), "Warning")
        result.notes.append(f"Looked at {counted(seen.total, 'event')} ({warnings}).")
    else:
        await _explain_no_events(call, result)


async def _explain_no_events(call: Call, result: Result) -> None:
    hints: list[str] = []
    is_archive = bool(call.connection.target.archive)
    window = replace(
        call.selection, since=result.since, until=result.until, is_all_loaded=is_archive
    )
    await empty_results.explain(call.connection.reader, window, hints.append, call.scope.fields)
    result.data.near_misses = [*map(with_argument_names, hints[:_MAX_NEAR_MISSES])]
    advice = " See near_misses." if hints else ""
    result.notes.append(f"No events match, which does not show that all is well.{advice}")


def _add_gaps_and_staleness(result: Result, *replies: _Reply) -> None:
    if gaps := [*dict.fromkeys(gap for reply in replies for gap in reply.gaps)]:
        result.data.gaps = rows.gap_rows(gaps, _MAX_GAPS)
        result.notes.append(
            "Events may be missing during the gaps, so silence there proves nothing."
        )
    if stale := [reply for reply in replies if reply.stale]:
        contact = stale[0].last_contact
        since = f" since {local_time.exact(contact)}" if contact else ""
        result.notes.append(
            f"This is stale: kubetide has had no contact with a cluster{since}, so newer events "
            "are missing."
        )
