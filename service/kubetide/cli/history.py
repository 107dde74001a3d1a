"""Prints a list oldest first, though it arrives newest first."""

import asyncio
import pickle
from tempfile import SpooledTemporaryFile

import click

from kubetide.cli.formats import Printer
from kubetide.cli.notices import Notices
from kubetide.cli.options import Selection
from kubetide.cli.session import filters
from kubetide.cli.terminal import tell
from kubetide.client import Client, Event, Listing

_CHUNK_EVENTS = 200
# A longer list waits in a temporary file.
_IN_MEMORY_BYTES = 16 * 1024 * 1024


async def fetch(
    client: Client, selection: Selection, limit: int | None, printer: Printer
) -> Listing:
    return await client.list(
        filters(selection.include),
        exclude=filters(selection.exclude),
        since=selection.since,
        until=selection.until,
        limit=limit,
        omit_object=not printer.needs_object,
    )


async def print_oldest_first(listing: Listing, printer: Printer) -> int:
    """Gives the number printed."""
    chunk: list[Event] = []
    offsets: list[int] = []
    with SpooledTemporaryFile(_IN_MEMORY_BYTES) as spool:
        async for event in listing:
            chunk.append(event)
            if len(chunk) == _CHUNK_EVENTS:
                printer.measure(chunk)
                offsets.append(spool.tell())
                try:
                    pickle.dump(chunk, spool)
                    spool.flush()
                except OSError as error:
                    raise click.ClickException(
                        f"cannot hold this many events in the temporary folder: {error.strerror}. "
                        "Give --last, or another TMPDIR."
                    ) from None
                chunk = []
        printer.print(chunk[::-1])
        for offset in reversed(offsets):
            # Lets a signal end it between lines.
            await asyncio.sleep(0)
            spool.seek(offset)
            printer.print(pickle.load(spool)[::-1])
    return len(offsets) * _CHUNK_EVENTS + len(chunk)


async def show(
    client: Client, selection: Selection, limit: int | None, printer: Printer, is_default: bool
) -> None:
    listing = await fetch(client, selection, limit, printer)
    printed = await print_oldest_first(listing, printer)
    # After the events, where they have not scrolled out of sight.
    Notices().of(listing)
    if not printed:
        tell(f"no events found.{hint_for_none(selection)}")
    elif is_default and printed == limit:
        tell(f"these are the latest {limit}. For more, give --last or --since.")


def hint_for_none(selection: Selection) -> str:
    names = selection.include[0].get("names", [])
    if names and not any("*" in name for name in names):
        return f" Names match whole; try --name '{names[0]}*'."
    return ""
