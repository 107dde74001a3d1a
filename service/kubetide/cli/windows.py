"""Chooses the window of a command that sums up a period, where the user gave none."""

from contextlib import aclosing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial

import click

from kubetide.cli.options.selection import EventSelection
from kubetide.cli.output.notices import is_from_expression
from kubetide.cli.session import Reader, filters, give_up

DEFAULT_LENGTH = timedelta(hours=1)
_SECOND = timedelta(seconds=1)
_LAST_END = datetime.max.replace(tzinfo=UTC)


def without_filters(selection: EventSelection) -> EventSelection:
    """Keeps only the window, and the namespaces and clusters, to which rights may be limited."""
    scope = {"namespaces": selection.namespaces, "clusters": selection.clusters}
    include = [{field: names for field, names in scope.items() if names}]
    return EventSelection(include, [], selection.since, selection.until)


async def with_window_of_dump(client: Reader, selection: EventSelection) -> EventSelection | None:
    """For a dump, the window defaults to the export's or the whole dump's. None if that is empty.

    Any other source's selection is returned as it is.
    """
    since, until = selection.since, selection.until
    ask = partial(client.status, selection.namespaces, clusters=selection.clusters)
    if (since and until) or (status := await ask()).origin != "file":
        return selection
    since, until = since or status.export_since, until or status.export_until
    if not (since and until):
        start, end = await span_of_dump(client, selection)
        since, until = since or start, until or end
    if not (since and until and since < until):
        return None
    return replace(selection, since=since, until=until)


async def with_window_of_whole_dump(
    client: Reader, selection: EventSelection
) -> EventSelection | None:
    """As `with_window_of_dump`, but the filters do not shorten the window.

    A dump's problems are judged as of its end, and not as of the last event that is selected.
    """
    bounded = await with_window_of_dump(client, without_filters(selection))
    return bounded and replace(selection, since=bounded.since, until=bounded.until)


async def window_of(client: Reader, selection: EventSelection) -> tuple[datetime, datetime] | None:
    """Defaults to the last hour, an export's window or a whole dump. None if that is empty."""
    if not (bounded := await with_window_of_dump(client, selection)):
        return None
    since, until = bounded.since, bounded.until
    until = until or datetime.now(UTC)
    try:
        return since or until - DEFAULT_LENGTH, until
    except OverflowError:
        raise click.UsageError("--until is too far in the past.") from None


async def span_of_dump(
    client: Reader, selection: EventSelection
) -> tuple[datetime, datetime] | tuple[None, None]:
    """Finds the dump's first and last times. It watches, as a list has only the latest versions."""
    times: list[datetime] = []
    watch = client.watch(
        filters(selection.include),
        exclude=filters(selection.exclude),
        earliest=True,
        omit_object=True,
        on_retry=give_up,
    )
    async with aclosing(watch):
        async for batch in watch:
            times += (event.ended for event in batch.events)
            # Events on which --where failed may match, so the summary must cover their Gap.
            for gap in filter(is_from_expression, batch.gaps):
                times += filter(None, (gap.since, gap.until))
            # A count that built up is spread from the event's beginning.
            times += (min(each.began, each.ended) for each in batch.events if each.count > 1)
            times = times and [min(times), max(times)]
            if batch.live:
                break
    return (times[0], min(times[1], _LAST_END - _SECOND) + _SECOND) if times else (None, None)
