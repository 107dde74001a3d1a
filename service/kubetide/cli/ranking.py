"""`kubetide top`."""

import math
import sys
from collections.abc import Sequence
from contextlib import aclosing
from datetime import UTC, datetime, timedelta
from typing import Literal

import click

from kubetide.cli import moments, terminal
from kubetide.cli.notices import Notices
from kubetide.cli.options import Selection
from kubetide.cli.session import filters
from kubetide.cli.terminal import BOLD, CYAN, DIM, GUTTER, YELLOW, Cell, inert, width
from kubetide.client import Bucket, Client, Summary, SummaryRow

_GroupBy = Literal["reason", "namespace", "object"]

_BARS = "▁▂▃▄▅▆▇█"
_NOTHING = "·"
# Divisible, so that a narrow terminal can merge neighbours evenly.
_BUCKETS = 24
_MERGES = (1, 2, 3, 4)
_SHORTEST_LABEL = 16
_DEFAULT_WINDOW = timedelta(hours=1)
_SECOND = timedelta(seconds=1)
_AS_GOOD_AS_NOW = timedelta(seconds=30)


async def show(client: Client, selection: Selection, by: _GroupBy, limit: int) -> None:
    if not (window := await _window(client, selection)):
        terminal.tell("no events found.")
        return
    since, until = window
    summary = await client.summary(
        filters(selection.include),
        exclude=filters(selection.exclude),
        since=since,
        until=until,
        bucket=math.ceil((until - since) / _BUCKETS / _SECOND) * _SECOND,
        group_by=by,
        limit=limit,
    )
    length = moments.span(until - since)
    period = f"from {moments.clock(since)} to {moments.clock(until)} ({length})"
    if abs(datetime.now(UTC) - until) < _AS_GOOD_AS_NOW:
        period = f"in the last {length}"
    if summary.rows:
        terminal.write(_lines(summary, by))
        terminal.tell(f"{summary.total:,} occurrences {period}.")
    else:
        terminal.tell(f"no events {period}.")
    Notices().of(summary)


async def _window(client: Client, selection: Selection) -> tuple[datetime, datetime] | None:
    since, until = selection.since, selection.until
    if not (since and until) and (await client.status(selection.namespaces)).origin == "file":
        if not (span := await _span_of_dump(client, selection)):
            return None
        since, until = since or span[0], until or span[1]
        return (since, until) if since < until else None
    until = until or datetime.now(UTC)
    try:
        return since or until - _DEFAULT_WINDOW, until
    except OverflowError:
        raise click.UsageError("--until is too long ago.") from None


async def _span_of_dump(client: Client, selection: Selection) -> tuple[datetime, datetime] | None:
    """Of every version, since each counts at its own time. A list has only the latest."""
    times: list[datetime] = []
    include, exclude = filters(selection.include), filters(selection.exclude)
    watch = client.watch(include, exclude=exclude, earliest=True, omit_object=True, on_retry=_fail)
    async with aclosing(watch):
        async for batch in watch:
            times += (event.last_seen for event in batch.events)
            times = times and [min(times), max(times)]
            if batch.live:
                break
    last_end = datetime.max.replace(tzinfo=UTC)
    return (times[0], min(times[1], last_end - _SECOND) + _SECOND) if times else None


def _fail(error: Exception) -> None:
    raise error


def _labels(row: SummaryRow, by: _GroupBy) -> list[Cell]:
    if by == "object":
        return [Cell(inert(row.namespace) or "-"), Cell(inert(f"{row.kind}/{row.name}"), CYAN)]
    return [Cell(inert(row.reason or row.namespace) or "-")]


def _figures(row: SummaryRow, total: int) -> list[Cell]:
    warnings = sum(bucket.warning for bucket in row.buckets)
    share = row.total / total
    return [
        Cell(str(row.total), BOLD, True),
        Cell(f"{share:.0%}" if share >= 0.01 else "<1%", "", True),
        Cell(str(warnings), YELLOW if warnings else DIM, True),
    ]


def _trend(buckets: Sequence[Bucket], summary: Summary, merge: int, colour: bool) -> str:
    """Each row has its own scale: it shows when, and COUNT shows how much."""
    bars = math.ceil(len(summary.buckets) / merge)
    totals, warnings = [0] * bars, [0] * bars
    for bucket in buckets:
        index = (bucket.start - summary.since) // summary.bucket // merge
        totals[index] += bucket.total
        warnings[index] += bucket.warning
    peak = max(totals)
    return "".join(
        terminal.paint(_BARS[(total * len(_BARS) - 1) // peak], YELLOW if warned else CYAN, colour)
        if total
        else terminal.paint(_NOTHING, DIM, colour)
        for total, warned in zip(totals, warnings, strict=True)
    )


def _shortened(text: str, room: int) -> str:
    """Keeps both ends: pods of one Deployment differ only in their last letters."""
    keep = room - 1
    while width(text) > room:
        text, keep = f"{text[: keep - keep // 2]}…{text[-(keep // 2) :]}", keep - 1
    return text


def _lines(summary: Summary, by: _GroupBy) -> list[str]:
    labels = ["NAMESPACE", "OBJECT"] if by == "object" else [by.upper()]
    header = [Cell(title, BOLD) for title in labels]
    header += [Cell(title, BOLD, True) for title in ("COUNT", "SHARE", "WARNINGS")]
    rows = [header, *(_labels(row, by) + _figures(row, summary.total) for row in summary.rows)]
    widths = [max(width(cell.text) for cell in column) for column in zip(*rows, strict=True)]

    spare = (terminal.columns(sys.stdout) or sys.maxsize) - sum(widths) - len(GUTTER) * len(widths)
    merge = next((each for each in _MERGES if _BUCKETS // each <= spare), _MERGES[-1])
    if (excess := _BUCKETS // merge - spare) > 0:
        name = len(labels) - 1
        widths[name] = min(widths[name], max(widths[name] - excess, _SHORTEST_LABEL))
        for row in rows:
            row[name] = row[name]._replace(text=_shortened(row[name].text, widths[name]))

    colour = terminal.has_colour(sys.stdout)
    trends = [terminal.paint("TREND", BOLD, colour)]
    trends += [_trend(row.buckets, summary, merge, colour) for row in summary.rows]
    return [
        terminal.aligned(row, widths, colour) + GUTTER + trend
        for row, trend in zip(rows, trends, strict=True)
    ]
