"""The text that `kubetide why` prints: as much of each incident as fits on one screen."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from enum import IntEnum
from itertools import groupby

from kubetide.cli import incidents, local_time
from kubetide.cli.incidents import Incident
from kubetide.cli.output import terminal
from kubetide.cli.output.terminal import (
    BOLD,
    CYAN,
    DIM,
    GREEN,
    RED,
    YELLOW,
    sanitise,
    shortened,
    width,
)
from kubetide.cli.wording import counted, most_frequent, workload_name
from kubetide.client import Event, Problem, ProblemList
from kubetide.model.shared_causes import can_be_shared

# Left free for notices and the prompt.
_SPARE_ROWS = 4
_MIN_ROWS = 16
_MIN_COLUMNS = 40
# A pipe's lines are not wrapped, but it too gets only a screenful, and no endless message.
_PIPE_ROWS = 40
_PIPE_COLUMNS = 240
_MIN_ENDED_SHOWN = 3
_MAX_WORKLOADS_NAMED = 8
_MAX_EVIDENCE = 3
_MAX_SUBJECT = 64
_HIGH_SEVERITY = 3
_MAX_COUNTS_NAMED = 5
# A problem stays ongoing for many minutes after its last event, which is not "failing right now".
_SHOW_LAST_SEEN_AFTER = timedelta(seconds=30)


class _Detail(IntEnum):
    HEADING = 0
    FACTS = 1
    ADVICE = 2


def _minute(moment: datetime) -> str:
    return local_time.clock(moment)[:-3]


class Screen:
    def __init__(self, found: ProblemList, is_fleet: bool, is_story: bool, in_full: bool) -> None:
        """With `in_full`, nothing is left out or cut short."""
        self._found, self._is_fleet, self._is_story = found, is_fleet, is_story
        self._in_full = in_full
        self._colour = terminal.has_colour(sys.stdout)
        self._columns, self._rows = _PIPE_COLUMNS, _PIPE_ROWS
        if columns := terminal.columns(sys.stdout):
            rows = os.get_terminal_size(sys.stdout.fileno()).lines
            self._columns = max(columns, _MIN_COLUMNS)
            self._rows = max(rows - _SPARE_ROWS, _MIN_ROWS)

    def lines(self, shown: Sequence[Incident], notes: Sequence[str]) -> list[str]:
        footer = [line for note in notes for line in self._text(note, indent=0, max_lines=4)]
        if not shown:
            return footer
        if self._in_full:
            details = [_Detail.ADVICE] * len(shown)
        else:
            # The totals take up to two lines, after an empty one.
            details = self._fitting(shown, self._rows - len(footer) - 3)
            if len(details) < len(shown):
                # What is left out takes up to three lines more.
                details = self._fitting(shown, self._rows - len(footer) - 6)
        lines = [
            line
            for incident, detail in zip(shown, details, strict=False)
            for line in self._block(incident, detail)
        ]
        if lines[-1]:
            lines.append("")
        lines += self._text(self._totals(shown, details), DIM, indent=0)
        return [*lines, *self._breakdown(shown[len(details) :]), *footer]

    def _breakdown(self, left_out: Sequence[Incident]) -> Iterator[str]:
        if problems := _problems_of(left_out):
            yield from self._text(f"By cause: {_counts(p.title for p in problems)}.", DIM)
            field = "cluster" if self._is_fleet else "namespace"
            places = _counts((getattr(each, field) for each in problems), 3)
            yield from self._text(f"By {field}: {places}.", DIM, max_lines=1)

    def _fitting(self, shown: Sequence[Incident], rows: int) -> list[_Detail]:
        """How much to show of each of the first incidents. The rest are left out.

        Every ongoing one is named before any but the worst gets more than its heading, and they
        all get their advice before any that is over gets its facts.
        """
        details: list[_Detail] = []

        def grow(index: int, detail: _Detail) -> bool:
            nonlocal rows
            has = len(self._block(shown[index], details[index])) if index < len(details) else 0
            if (more := len(self._block(shown[index], detail)) - has) > rows and details:
                return False
            rows -= more
            details[index : index + 1] = [detail]
            return True

        def grow_all(indexes: range, detail: _Detail) -> None:
            for index in indexes[: len(details) + rows + 1]:
                if index < len(details) and details[index] >= detail:
                    continue
                if index > len(details) or (detail and index == len(details)):
                    return
                if not grow(index, detail):
                    return

        ongoing = sum(each.is_ongoing for each in shown)
        grow(0, _Detail.ADVICE if ongoing or self._is_story else _Detail.FACTS)
        grow_all(range(min(ongoing + _MIN_ENDED_SHOWN, len(shown))), _Detail.HEADING)
        grow_all(range(ongoing), _Detail.FACTS)
        grow_all(range(ongoing), _Detail.ADVICE)
        grow_all(range(len(shown)), _Detail.HEADING)
        grow_all(range(len(shown)), _Detail.ADVICE if self._is_story else _Detail.FACTS)
        return details

    def _totals(self, shown: Sequence[Incident], details: Sequence[_Detail]) -> str:
        def tally(some: Sequence[Incident]) -> str:
            problems = _problems_of(some)
            ongoing = sum(each.state == "ongoing" for each in problems)
            how_many = f"{ongoing:,}" if ongoing else "none"
            return f"{counted(len(problems), 'problem')} ({how_many} ongoing)"

        text = f"{tally(shown)} {local_time.period(self._found.since, self._found.until)}."
        if left_out := shown[len(details) :]:
            return f"{text} Not shown: {tally(left_out)}. --all shows them."
        if self._is_story:
            return text + " --all shows more of each." * (min(details) < _Detail.ADVICE)
        return f"{text} Name a workload for its evidence."

    def _block(self, incident: Incident, detail: _Detail) -> list[str]:
        lines = self._heading(incident, is_alone=detail is _Detail.HEADING)
        if detail >= _Detail.FACTS:
            lines += self._facts(incident)
        if detail >= _Detail.ADVICE:
            lines += self._advice(incident)
        return [*lines, ""] if detail else lines

    def _heading(self, incident: Incident, *, is_alone: bool) -> list[str]:
        problem = incident.latest
        cluster = f" on {problem.cluster}" * self._is_fleet
        what = problem.title
        if incident.is_shared:
            hit = incidents.one_per_workload(incident.problems)
            namespaces = {each.namespace for each in hit}
            where = (
                counted(len(namespaces), "namespace")
                if namespaces - {problem.namespace}
                else problem.namespace
            )
            who = f"{len(hit):,} workloads in {where}{cluster}"
        else:
            who = f"{workload_name(problem)} in {problem.namespace}{cluster}"
        # Otherwise the summary names the subject, on the next line.
        names_subject = incident.is_shared or (is_alone and can_be_shared(problem))
        if problem.subject and (names_subject or problem.cause == "other"):
            subject = sanitise(problem.subject)
            what += f" ({subject if self._in_full else shortened(subject, _MAX_SUBJECT)})"
        end = self._found.until if incident.is_ongoing else incident.ended
        marks = [local_time.span(end - incident.began), incident.state]
        if (
            not (incident.is_shared or incident.is_ongoing)
            and (times := len(incident.problems)) > 1
        ):
            marks[0] = f"{times} times in {marks[0]}"
        if incident.is_new:
            marks.append("new")
        if incident.is_ongoing and end - incident.last_seen >= _SHOW_LAST_SEEN_AFTER:
            marks.append(f"last seen {local_time.clock(incident.last_seen)}")
        when = f"{'since' if incident.is_ongoing else 'at'} {_minute(incident.began)}"
        style = GREEN if incident.state == "resolved" else ""
        if incident.is_ongoing:
            style = f"{BOLD};{RED if problem.severity >= _HIGH_SEVERITY else YELLOW}"
        text = f"{who}: {what} {when} ({', '.join(marks)})"
        return self._text(text, style, indent=0, hanging=4, max_lines=3)

    def _facts(self, incident: Incident) -> Iterator[str]:
        problem = incident.latest
        if incident.is_shared:
            yield from self._text(f"Hit: {self._workloads(incident.problems)}.")
        else:
            yield from self._text((incident.first if incident.failed_fix else problem).summary)
        if change := incident.change:
            yield from self._change(
                f"Changed {incidents.lead_time(incident.first, change)} before", change
            )
        if before := incident.failing_before:
            yield from self._text(f"It was already failing before this change ({before.title}).")
        if fix := incident.failed_fix:
            again = " again" if change else ""
            yield from self._change(f"Changed{again} at {local_time.clock(fix.ended)}", fix)
            lead = incidents.lead_time(problem, fix)
            yield from self._text(f"It failed again {lead} after that. {problem.summary}")
        if later := incident.later_change:
            yield from self._change(f"Changed again at {local_time.clock(later.ended)}", later)
        if incident.others:
            yield from self._text(f"Also hit: {self._workloads(incident.others)}.")
        if earlier := incident.earlier:
            first = _minute(min(each.began for each in earlier))
            times = counted(len(earlier), "time")
            yield from self._text(f"It came and went {times} before, first at {first}.")
        if problem.ending:
            yield from self._text(problem.ending)

    def _change(self, when: str, change: Event) -> list[str]:
        what = incidents.what_changed(change)
        text = f"{when}{',' if what.startswith('by ') else ':'} {what}"
        return self._text(text, max_lines=5 if self._is_story else 2)

    def _workloads(self, problems: Sequence[Problem]) -> str:
        """Such as `Deployment/a, Job/b in shop; Deployment/c in bank; 4 more`."""
        hit = incidents.one_per_workload(problems)
        named = hit if self._in_full else hit[:_MAX_WORKLOADS_NAMED]
        parts = [
            f"{', '.join(map(workload_name, some))} in {namespace}"
            for namespace, some in groupby(named, lambda each: each.namespace)
        ]
        if more := len(hit) - len(named):
            parts.append(f"{more:,} more")
        return "; ".join(parts)

    def _advice(self, incident: Incident) -> Iterator[str]:
        problem = incident.latest
        # No rule knows `other`, so only its messages say what is wrong.
        if self._is_story or problem.cause == "other":
            limit = _MAX_EVIDENCE if self._is_story else 1
            evidence = incidents.evidence_of(problem, None if self._in_full else limit)
            for event in sorted(evidence, key=lambda event: event.ended):
                repeats = f" (x{event.count:,})" * (event.count > 1)
                text = f"{local_time.clock(event.ended)} {event.reason}{repeats}: {event.message}"
                yield from self._text(text, DIM, hanging=2, max_lines=3)
        if self._is_story and problem.nodes and problem.subject not in problem.nodes:
            yield from self._text(f"Seen on {', '.join(problem.nodes)}.", DIM, max_lines=1)
        if incident.state == "resolved":
            return
        yield from self._text(f"Next: {problem.next_step}")
        # A command is never wrapped or cut, so that it can be copied.
        for command in incident.commands:
            yield f"    {terminal.paint(command, CYAN, self._colour)}"
        if incident.undo:
            undo = terminal.paint(incident.undo, CYAN, self._colour)
            yield f"    {undo}  # if the change is to blame"

    def _text(
        self, text: str, style: str = "", *, indent: int = 2, hanging: int = 0, max_lines: int = 2
    ) -> list[str]:
        """Makes untrusted text safe, wraps it, and cuts it with an ellipsis at `max_lines`."""
        first_width = self._columns - indent
        text = sanitise(text)[: None if self._in_full else self._columns * (max_lines + 1)]
        first = next(terminal.wrapped(text, first_width), "")
        rest = terminal.wrapped(text[len(first) :].lstrip(), first_width - hanging)
        lines = [first, *(" " * hanging + line for line in rest)]
        if len(lines) > max_lines and not self._in_full:
            last = lines[max_lines - 1]
            while width(last) >= first_width:
                last = last[:-1]
            lines[max_lines - 1 :] = [f"{last}…"]
        return [" " * indent + terminal.paint(line, style, self._colour) for line in lines]


def _problems_of(some: Sequence[Incident]) -> list[Problem]:
    return [problem for each in some for problem in (*each.problems, *each.earlier)]


def _counts(names: Iterable[str], limit: int = _MAX_COUNTS_NAMED) -> str:
    """Such as `crash loop (1,200), missing Secret (40), 3 others (7)`."""
    ranked = most_frequent(names, limit, "{:,} others")
    return ", ".join(f"{name} ({count:,})" for name, count in ranked)
