"""The work of `kubetide top --compare`: ranks groups by their rise over an earlier window."""

import sys
from dataclasses import replace
from datetime import datetime, timedelta
from typing import NamedTuple

import click

from kubetide.cli import fleet, local_time, windows
from kubetide.cli.options.selection import EventSelection, GroupBy
from kubetide.cli.output import empty_results, terminal, top_table
from kubetide.cli.output.event_printers import json_line
from kubetide.cli.output.notices import Notices
from kubetide.cli.output.terminal import BOLD, GREEN, GUTTER, RED, Cell, sanitise, width
from kubetide.cli.session import Reader, filters
from kubetide.client import Summary, SummaryRow

# The most groups that a summary can have.
_MAX_ROWS = 100


class _Change(NamedTuple):
    row: SummaryRow
    now: int
    before: int
    is_exact: bool
    """If not, the group was not among the earlier window's largest, and `before` is a ceiling."""


async def show(
    client: Reader,
    selection: EventSelection,
    shift: timedelta,
    by: GroupBy,
    limit: int,
    as_json: bool,
    is_merged: bool,
) -> None:
    async def summary(since: datetime, until: datetime) -> Summary:
        return await client.summary(
            filters(selection.include),
            exclude=filters(selection.exclude),
            since=since,
            until=until,
            group_by=by,
            limit=_MAX_ROWS,
        )

    since, until = await _window(client, selection, shift)
    earlier = await summary(since - shift, until - shift)
    if expired := [gap for gap in earlier.gaps if gap.kind == "expired"]:
        gap = max(expired, key=lambda gap: gap.until or until)
        where = "".join(f" of {name}" for name in (gap.namespace, gap.cluster) if name)
        raise _not_held(since - shift, until - shift, gap.until or until, where)
    current = await summary(since, until)
    changes = _changes(current, earlier)[:limit]

    if as_json:
        both = {"current": current.to_dict(), "earlier": earlier.to_dict()}
        terminal.write([json_line(both)])
    elif changes:
        has_clusters = any(each.row.cluster for each in changes)
        show_cluster = is_merged or (has_clusters and await fleet.has_several(client, selection))
        terminal.write(_lines(changes, by, show_cluster))
    terminal.notify(
        f"{current.total:,} occurrences {local_time.period(since, until)}, and "
        f"{earlier.total:,} in the same window {local_time.span(shift)} before."
        + top_table.estimate_note(current)
    )
    if len(current.rows) == _MAX_ROWS:
        terminal.notify(f"only the {_MAX_ROWS} largest groups were compared.")
    await Notices(client, selection).of(replace(current, gaps=[*earlier.gaps, *current.gaps]))
    if not (current.total or earlier.total):
        await empty_results.explain(client, replace(selection, since=since - shift, until=until))
    for hint in selection.hints:
        terminal.notify(hint)


async def _window(
    client: Reader, selection: EventSelection, shift: timedelta
) -> tuple[datetime, datetime]:
    """Defaults to the last hour, or to less if the two windows would overlap."""
    everything = windows.without_filters(selection)
    if not (window := await windows.window_of(client, everything)):
        raise click.ClickException("cannot compare: the dump has no events in this window.")
    until = window[1]
    try:
        since = selection.since or until - min(shift, windows.DEFAULT_LENGTH)
        earlier = since - shift
    except OverflowError:
        raise click.UsageError("--compare goes too far into the past.") from None
    status = await fleet.status_of(client, selection.namespaces, selection.clusters)
    # Only an export reports a Gap for the time before it begins.
    if status and status.origin == "file" and not status.export_since:
        first, _ = await windows.span_of_dump(client, everything)
        if not first or earlier < first:
            raise _not_held(earlier, until - shift, first or until)
    return since, until


def _not_held(
    since: datetime, until: datetime, held_from: datetime, where: str = ""
) -> click.ClickException:
    return click.ClickException(
        sanitise(
            f"cannot compare: the earlier window, from {local_time.clock(since)} to "
            f"{local_time.clock(until)}, is not held. The full history{where} begins at "
            f"{local_time.clock(held_from)}. Give a shorter --compare or a later --since."
        )
    )


def _changes(current: Summary, earlier: Summary) -> list[_Change]:
    """Greatest rise first."""

    def key(row: SummaryRow) -> tuple[str, ...]:
        return row.cluster, row.namespace, row.reason, row.api_group, row.kind, row.name

    before = {key(row): row for row in earlier.rows}
    ceiling = min(row.total for row in earlier.rows) if len(before) == _MAX_ROWS else 0
    changes = []
    for row in current.rows:
        old = before.pop(key(row), None)
        is_exact = bool(old or not ceiling)
        changes.append(_Change(row, row.total, old.total if old else ceiling, is_exact))
    if len(current.rows) < _MAX_ROWS:
        changes += (_Change(row, 0, row.total, True) for row in before.values())
    return sorted(changes, key=lambda each: (each.before - each.now, -each.now))


def _figures(change: _Change) -> list[Cell]:
    _, now, before, is_exact = change
    rise = now - before
    ratio = "-" if not is_exact else f"{rise / before:+.0%}" if before else "new"
    return [
        Cell(str(now), BOLD, True),
        Cell(str(before) if is_exact else f"<={before}", "", True),
        Cell(f"{'' if is_exact else '>='}{rise:+}", RED if rise > 0 else GREEN, True),
        Cell(ratio, "", True),
    ]


def _lines(changes: list[_Change], by: GroupBy, show_cluster: bool) -> list[str]:
    labels = top_table.group_labels([each.row for each in changes], by, show_cluster)
    header = [Cell(title, BOLD) for title in labels]
    rows = [header + [Cell(title, BOLD, True) for title in ("COUNT", "BEFORE", "CHANGE", "%")]]
    for index, change in enumerate(changes):
        names = [Cell(sanitise(texts[index]) or "-") for texts in labels.values()]
        rows.append(names + _figures(change))
    widths = [max(width(cell.text) for cell in column) for column in zip(*rows, strict=True)]
    needed = sum(widths) + len(GUTTER) * (len(widths) - 1)
    excess = needed - (terminal.columns(sys.stdout) or needed)
    top_table.narrow_column(rows, widths, len(labels) - 1, excess)
    colour = terminal.has_colour(sys.stdout)
    return [terminal.aligned(row, widths, colour) for row in rows]
