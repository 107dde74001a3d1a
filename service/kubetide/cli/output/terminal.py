"""Writes to a terminal or a pipe. Pass any text from an event or a server through `sanitise`."""

import os
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TextIO

import click

from kubetide.model.text import one_line

BOLD, DIM, RED, GREEN, YELLOW, CYAN = "1", "2", "31", "32", "33", "36"
GUTTER = "  "


class Cell(NamedTuple):
    text: str
    style: str = ""
    flush_right: bool = False


def sanitise(text: str) -> str:
    """Returns one line, with control characters and direction marks shown as escapes."""
    return one_line(text).strip()


def width(text: str) -> int:
    if text.isascii():
        return len(text)
    from wcwidth import wcswidth

    return int(wcswidth(text))


def columns(stream: TextIO) -> int | None:
    """None for a pipe, where lines are never wrapped."""
    return os.get_terminal_size(stream.fileno()).columns or None if stream.isatty() else None


def has_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def paint(text: str, style: str, colour: bool) -> str:
    return f"\x1b[{style}m{text}\x1b[0m" if colour and style and text else text


def aligned(cells: Sequence[Cell], widths: Sequence[int], colour: bool) -> str:
    parts = []
    for (text, style, flush_right), max_width in zip(cells, widths, strict=True):
        painted, padding = paint(text, style, colour), " " * (max_width - width(text))
        parts.append(padding + painted if flush_right else painted + padding)
    return GUTTER.join(parts)


def wrapped(text: str, max_width: int) -> Iterator[str]:
    """Breaks at spaces where it can. Unlike textwrap, it counts cells and not characters."""
    while width(text) > max_width:
        end = min(max_width, len(text))
        while end > 1 and width(text[:end]) > max_width:
            end -= 1
        if (space := text.rfind(" ", 0, end + 1)) > end // 3:
            end = space
        yield text[:end]
        text = text[end:].lstrip()
    if text:
        yield text


def shortened(text: str, max_width: int) -> str:
    """Keeps both ends: pods of one Deployment differ only in their last letters."""
    keep = max_width - 1
    while width(text) > max_width:
        text, keep = f"{text[: keep - keep // 2]}…{text[-(keep // 2) :]}", keep - 1
    return text


def write(lines: Sequence[str]) -> None:
    text = "".join(f"{line}\n" for line in lines)
    write_bytes(text.encode(sys.stdout.encoding, "backslashreplace"))


def write_bytes(data: bytes) -> None:
    """Returns only once all of `data` has left this process."""
    unwritten = memoryview(data)
    try:
        # With PYTHONUNBUFFERED, a signal can cut a write short, and Python does not finish it.
        while unwritten:
            unwritten = unwritten[sys.stdout.buffer.write(unwritten) :]
        sys.stdout.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        # What could not be written would fail again as Python exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise click.ClickException(f"cannot write the output: {error.strerror}.") from None


def notify(text: str, style: str = DIM) -> None:
    """Prints a notice on standard error, so that it never mixes with piped output."""
    max_width = columns(sys.stderr) or sys.maxsize
    for line in wrapped(f"kubetide: {sanitise(text)}", max_width):
        print(paint(line, style, has_colour(sys.stderr)), file=sys.stderr)
