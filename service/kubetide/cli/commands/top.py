"""`kubetide top`."""

from __future__ import annotations

import math
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import click

from kubetide.cli.options import common
from kubetide.cli.options.flags import duration
from kubetide.cli.options.selection import GROUPINGS, EventSelection, GroupBy, selection_of
from kubetide.cli.options.target import target_of
from kubetide.cli.output import terminal

if TYPE_CHECKING:
    from kubetide.cli.session import Reader


_SECOND = timedelta(seconds=1)


@click.command(
    epilog=f"""\b
Examples:
  kubetide top                              reasons, over the last hour
  kubetide top --by workload --type Warning --since 24h
  kubetide top --type Warning --compare 1d  what is worse than yesterday
  kubetide top --from-file events.json      over the whole dump

{common.HELP_NOTES}"""
)
@click.option(
    "--by",
    type=click.Choice(GROUPINGS),
    default="reason",
    metavar="GROUP",
    help="Group by reason (the default), namespace, object, workload, node or cluster.",
)
@click.option(
    "--limit",
    metavar="N",
    type=click.IntRange(1, 100),
    default=10,
    help="Show this many rows (10 by default).",
)
@click.option(
    "--compare",
    metavar="DURATION",
    type=duration,
    help="Rank by the rise over the same window this long before, such as 1d.",
)
@common.output_option("table", "json", text="Print as a table, or as the REST API's json.")
@common.reading_options
@click.pass_context
def top(
    context: click.Context, /, by: str, limit: int, compare: int | None, output: str, **_: Any
) -> None:
    """Rank the noisiest reasons, objects or other groups."""
    target, selection = target_of(context), selection_of(context)

    from kubetide.cli import session

    arguments = by, limit, output == "json", target.is_merged
    if compare:
        from kubetide.cli import comparison

        shift = timedelta(microseconds=compare)
        session.run(target.looking_back(shift), comparison.show, selection, shift, *arguments)
    else:
        session.run(target, _show, selection, *arguments)


async def _show(
    client: Reader,
    selection: EventSelection,
    by: GroupBy,
    limit: int,
    as_json: bool,
    is_merged: bool,
) -> None:
    from kubetide.cli import fleet, local_time
    from kubetide.cli.output import empty_results, top_table
    from kubetide.cli.output.event_printers import json_line
    from kubetide.cli.output.notices import Notices
    from kubetide.cli.session import filters
    from kubetide.cli.windows import window_of

    since, until = await window_of(client, selection) or (None, None)
    bucket = None
    if since and until and not as_json:
        bucket = math.ceil((until - since) / top_table.BUCKETS / _SECOND) * _SECOND
    summary = await client.summary(
        filters(selection.include),
        exclude=filters(selection.exclude),
        since=since or selection.since,
        until=until or selection.until,
        bucket=bucket,
        group_by=by,
        limit=limit,
    )
    period = local_time.period(since, until) if since and until else "found"
    if as_json:
        terminal.write([json_line(summary.to_dict())])
    elif summary.rows:
        # On a hub, a row for a reason sums all clusters, and names none.
        show_cluster = is_merged or (
            any(row.cluster for row in summary.rows) and await fleet.has_several(client, selection)
        )
        terminal.write(top_table.lines(summary, by, show_cluster))
        terminal.notify(
            f"{summary.total:,} occurrences {period}.{top_table.estimate_note(summary)}"
        )
    await Notices(client, selection).of(summary)
    if summary.total and not summary.rows:
        terminal.notify(
            f"{summary.total:,} occurrences {period}, and none is known to be on a node."
        )
    elif not summary.rows:
        terminal.notify(f"no events {period}.")
        window = replace(selection, since=since, until=until) if since else selection
        await empty_results.explain(client, window)
    for hint in selection.hints:
        terminal.notify(hint)
