"""The table that `kubetide top` prints, with a sparkline for each row."""

import math
import sys
from collections.abc import Sequence

from kubetide.cli import kinds
from kubetide.cli.options.selection import GroupBy
from kubetide.cli.output import terminal
from kubetide.cli.output.terminal import BOLD, CYAN, DIM, GUTTER, YELLOW, Cell, sanitise, width
from kubetide.client import Bucket, Summary, SummaryRow

_BARS = "▁▂▃▄▅▆▇█"
_NOTHING = "·"
# Divisible, so that a narrow terminal can merge neighbours evenly.
BUCKETS = 24
_MERGES = (1, 2, 3, 4)
_MIN_LABEL_WIDTH = 16


def estimate_note(summary: Summary) -> str:
    if not summary.estimated:
        return ""
    return (
        f" {summary.estimated:,} of them ({_share(summary.estimated, summary.total)}) are an "
        "estimate: counts that built up unseen are spread evenly from first to last seen."
    )


def _share(part: int, total: int) -> str:
    return f"{part / total:.0%}" if part / total >= 0.01 else "<1%"


def group_labels(
    rows: Sequence[SummaryRow], by: GroupBy, show_cluster: bool
) -> dict[str, list[str]]:
    """The columns that say which group a row is. The last is the one that may be shortened."""
    columns = {}
    if show_cluster or by == "cluster" or len({row.cluster for row in rows}) > 1:
        columns["CLUSTER"] = [row.cluster for row in rows]
    if by == "reason":
        columns["REASON"] = [row.reason for row in rows]
    elif by == "node":
        columns["NODE"] = [row.name for row in rows]
    elif by != "cluster":
        columns["NAMESPACE"] = [row.namespace for row in rows]
    if by in ("object", "workload"):
        seen = kinds.AmbiguousKinds()
        for row in rows:
            seen.add(row.kind, row.api_group)
        columns[by.upper()] = [
            "/".join(filter(None, (seen.spelt(row.kind, row.api_group), row.name))) for row in rows
        ]
    return columns


def _figures(row: SummaryRow, summary: Summary) -> list[Cell]:
    warnings = sum(bucket.warning for bucket in row.buckets)
    return [
        Cell(str(row.total), BOLD, True),
        Cell(_share(row.total, summary.total), "", True),
        Cell(str(warnings), YELLOW if warnings else DIM, True),
        *([Cell(str(row.estimated), DIM, True)] if summary.estimated else []),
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


def narrow_column(rows: list[list[Cell]], widths: list[int], column: int, excess: int) -> None:
    """Shortens a column of names in place, if the table is too wide by `excess` cells."""
    if excess > 0:
        widths[column] = min(widths[column], max(widths[column] - excess, _MIN_LABEL_WIDTH))
        for row in rows:
            text = terminal.shortened(row[column].text, widths[column])
            row[column] = row[column]._replace(text=text)


def lines(summary: Summary, by: GroupBy, show_cluster: bool) -> list[str]:
    labels = group_labels(summary.rows, by, show_cluster)
    header = [Cell(title, BOLD) for title in labels]
    header += [Cell(title, BOLD, True) for title in ("COUNT", "SHARE", "WARNINGS")]
    header += [Cell("ESTIMATED", BOLD, True)] if summary.estimated else []
    rows = [header]
    for index, group in enumerate(summary.rows):
        names = [
            Cell(sanitise(texts[index]) or "-", CYAN if title in ("OBJECT", "WORKLOAD") else "")
            for title, texts in labels.items()
        ]
        rows.append(names + _figures(group, summary))
    widths = [max(width(cell.text) for cell in column) for column in zip(*rows, strict=True)]

    spare = (terminal.columns(sys.stdout) or sys.maxsize) - sum(widths) - len(GUTTER) * len(widths)
    merge = next((each for each in _MERGES if BUCKETS // each <= spare), _MERGES[-1])
    narrow_column(rows, widths, len(labels) - 1, BUCKETS // merge - spare)
    colour = terminal.has_colour(sys.stdout)
    trends = [terminal.paint("TREND", BOLD, colour)]
    trends += [_trend(row.buckets, summary, merge, colour) for row in summary.rows]
    return [
        terminal.aligned(row, widths, colour) + GUTTER + trend
        for row, trend in zip(rows, trends, strict=True)
    ]
