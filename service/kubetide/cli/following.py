"""`kubetide events -f`."""

import select
import sys
from contextlib import aclosing
from pathlib import Path

import click

from kubetide.cli import history
from kubetide.cli.cursor_file import CursorFile
from kubetide.cli.formats import Printer
from kubetide.cli.notices import Notices
from kubetide.cli.options import Selection
from kubetide.cli.session import filters
from kubetide.cli.terminal import inert, tell
from kubetide.client import Client, ClientError


async def follow(
    client: Client, selection: Selection, limit: int | None, printer: Printer, path: Path | None
) -> None:
    notices, saved = Notices(), CursorFile(path) if path else None
    cursor = saved.load() if saved else None
    has_connected = False

    def reached(position: str) -> None:
        _require_reader()
        if saved:
            saved.save(position)

    def on_retry(error: ClientError) -> None:
        # At the start, a wrong address is likelier than a restart.
        if not has_connected:
            raise error
        _require_reader()
        notices.retrying(error)

    if cursor:
        tell(f"continuing from the position in {path}.")
    elif limit != 0:
        listing = await history.fetch(client, selection, limit, printer)
        if not await history.print_oldest_first(listing, printer):
            tell("no events so far; waiting.")
        notices.of(listing)
        cursor, has_connected = listing.cursor, True
        reached(cursor)

    watch = client.watch(
        filters(selection.include),
        exclude=filters(selection.exclude),
        cursor=cursor,
        omit_object=not printer.needs_object,
        on_retry=on_retry,
    )
    try:
        async with aclosing(watch):
            async for batch in watch:
                has_connected = True
                notices.of(batch)
                printer.print(batch.events)
                reached(batch.cursor)
    except ClientError as error:
        if not (saved and error.message.startswith("cursor:")):
            raise
        raise click.ClickException(
            inert(f"cannot continue from {path} ({error}). Remove the file to start afresh.")
        ) from None


def _require_reader() -> None:
    """Ends `-f | head` even when there is nothing more to write."""
    output = select.poll()
    output.register(sys.stdout, 0)
    if any(state & (select.POLLERR | select.POLLHUP) for _, state in output.poll(0)):
        raise BrokenPipeError
