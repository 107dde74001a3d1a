"""The output formats of `kubetide events`: JSON, YAML and tables.

A table has one line for each event in a pipe. On a terminal, it adapts to the width.
"""

import json
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple, Protocol

from kubetide.cli import kinds, local_time
from kubetide.cli.output import terminal
from kubetide.cli.output.terminal import (
    BOLD,
    CYAN,
    DIM,
    GUTTER,
    YELLOW,
    Cell,
    paint,
    sanitise,
    width,
)
from kubetide.cli.wording import workload_name
from kubetide.client import Event

# One outsize name does not widen every row.
_MAX_COLUMN_WIDTH = 64
# If less than this is left beside the columns, a message goes on lines of its own.
_MIN_MESSAGE_WIDTH = 36
# Kubernetes' own messages are rarely longer than this. `-o wide` and pipes get the full text.
_MAX_MESSAGE_LENGTH = 1024
_INDENT = "    "
_PLACED_MARK = "*"


class Printer(Protocol):
    needs_object: bool

    @property
    def lacks_cluster(self) -> bool:
        """Its rows do not say which cluster they are from, until `show_cluster` is called."""

    def show_cluster(self) -> None: ...

    def measure(self, events: Sequence[Event]) -> None:
        """Sizes the columns for events that will be printed later, so that they line up."""

    def print(self, events: Sequence[Event]) -> None:
        """Writes the events, and flushes them."""

    def print_footnote(self) -> None:
        """Explains any marks in the rows so far, once, on standard error."""


class _Documents:
    """Prints JSON or YAML in ASCII, so that control characters and direction marks are escaped."""

    lacks_cluster = False

    def __init__(self, render: Callable[[Event], str], needs_object: bool) -> None:
        self.needs_object = needs_object
        self._render = render

    def show_cluster(self) -> None:
        pass

    def measure(self, events: Sequence[Event]) -> None:
        pass

    def print(self, events: Sequence[Event]) -> None:
        terminal.write([*map(self._render, events)])

    def print_footnote(self) -> None:
        pass


def json_line(document: Mapping[str, Any]) -> str:
    return json.dumps(document, separators=(",", ":"))


def _json(event: Event) -> str:
    return json_line(event.to_dict())


def _yaml(event: Event) -> str:
    import yaml

    document = yaml.dump(event.to_dict(), Dumper=yaml.CSafeDumper, sort_keys=False, width=-1)
    return f"---\n{document}".removesuffix("\n")


def printer(
    output: str,
    namespaces: list[str],
    *,
    ages: bool,
    live: bool,
    omit_object: bool,
    first_seen: bool,
    cluster: bool = False,
) -> Printer:
    if output in ("json", "yaml"):
        return _Documents(_json if output == "json" else _yaml, not omit_object)
    one_namespace = len(namespaces) == 1 and "*" not in namespaces[0]
    return EventTable(
        wide=output == "wide",
        namespace=not one_namespace,
        ages=ages,
        live=live,
        first_seen=first_seen,
        cluster=cluster,
    )


class _Column(NamedTuple):
    title: str
    text: Callable[[Event], str]
    min_live_width: int = 0
    """The width to reserve when following, since later events cannot be measured ahead."""


_CLUSTER = _Column("CLUSTER", lambda event: event.cluster)


class EventTable:
    needs_object = False

    def __init__(
        self,
        *,
        wide: bool,
        namespace: bool,
        ages: bool,
        live: bool,
        first_seen: bool,
        cluster: bool = False,
    ) -> None:
        when = local_time.exact if wide else local_time.age if ages else local_time.clock

        def marked(placed: datetime, written: datetime) -> str:
            return when(placed) + ("" if placed == written else _PLACED_MARK)

        first = _Column("FIRST SEEN", lambda event: marked(event.began, event.first_seen))
        self._columns = [
            *([_CLUSTER] if cluster else []),
            *([_Column("NAMESPACE", lambda event: event.namespace, 11)] if namespace else []),
            *([first] if first_seen else []),
            _Column("LAST SEEN", lambda event: marked(event.ended, event.last_seen)),
            _Column("TYPE", lambda event: event.type, 7),
            _Column("REASON", lambda event: event.reason, 17),
            _Column("OBJECT", self._object, 30),
            _Column("COUNT", lambda event: str(event.count)),
        ]
        if wide:
            self._columns += [
                *([] if first_seen else [first]),
                _Column("SUBOBJECT", lambda event: event.regarding.field_path),
                _Column("SOURCE", lambda event: event.reporter),
                _Column("NODE", lambda event: event.node),
                _Column("HOST", lambda event: event.host),
                _Column("NAME", lambda event: event.name),
                _Column("WORKLOAD", workload_name),
                _Column("OBJECT UID", lambda event: event.regarding.uid),
            ]
        self._widths = [max(len(c.title), c.min_live_width if live else 0) for c in self._columns]
        self._wide = wide
        self._colour = terminal.has_colour(sys.stdout)
        self._has_header = False
        self._first_cluster: str | None = None
        self._kinds = kinds.AmbiguousKinds()
        self._has_placed = self._has_explained = False

    @property
    def lacks_cluster(self) -> bool:
        return self._columns[0] is not _CLUSTER

    def show_cluster(self) -> None:
        self._columns.insert(0, _CLUSTER)
        self._widths.insert(0, max(len(_CLUSTER.title), width(sanitise(self._first_cluster or ""))))
        self._has_header = False

    def measure(self, events: Sequence[Event]) -> None:
        self._observe(events)
        self._widen([*map(self._cells, events)])

    def print_footnote(self) -> None:
        if self._has_placed and not self._has_explained:
            self._has_explained = True
            terminal.notify(
                f"{_PLACED_MARK} marks the API server's time, for an event dated well ahead of it. "
                "-o json has both."
            )

    def _observe(self, events: Sequence[Event]) -> None:
        for event in events:
            self._has_placed |= event.placed_at is not None
            self._kinds.add(event.regarding.kind, kinds.written_group(event.regarding.api_version))
            if self._first_cluster is None:
                self._first_cluster = event.cluster
            elif event.cluster != self._first_cluster and self.lacks_cluster:
                self.show_cluster()

    def _object(self, event: Event) -> str:
        about = event.regarding
        kind = self._kinds.spelt(about.kind, kinds.written_group(about.api_version))
        return "/".join(filter(None, (kind, about.name)))

    def print(self, events: Sequence[Event]) -> None:
        self._observe(events)
        rows = [*map(self._cells, events)]
        self._widen(rows)
        # Asked each time, since a window can be resized while following.
        screen = None if self._wide else terminal.columns(sys.stdout)
        used = sum(self._widths) + len(GUTTER) * len(self._widths)
        lines: list[str] = []
        for event, cells in zip(events, rows, strict=True):
            message = sanitise(event.message)
            if screen and len(message) > _MAX_MESSAGE_LENGTH:
                message = f"{message[:_MAX_MESSAGE_LENGTH]}... (-o wide has the rest)"
            if not screen or screen - used >= _MIN_MESSAGE_WIDTH:
                parts = terminal.wrapped(message, screen - used) if screen else iter([message])
                lines += [*self._header("MESSAGE"), self._line(cells, next(parts, ""))]
                lines += (" " * used + part for part in parts)
                continue
            if used - len(GUTTER) <= screen:
                lines += [*self._header(""), self._line(cells, "")]
            else:
                lines += self._packed(cells, screen)
            max_width = max(screen - len(_INDENT), 1)
            lines += (_INDENT + part for part in terminal.wrapped(message, max_width))
        terminal.write(lines)

    def _header(self, last_title: str) -> Iterator[str]:
        if not self._has_header:
            self._has_header = True
            titles = [Cell(column.title, BOLD) for column in self._columns]
            yield self._line(titles, paint(last_title, BOLD, self._colour))

    def _cells(self, event: Event) -> list[Cell]:
        warning_style = YELLOW if event.type.lower() == "warning" else ""
        styles = {
            "TYPE": warning_style or DIM,
            "REASON": warning_style,
            "OBJECT": CYAN,
            "COUNT": f"{BOLD};{warning_style or CYAN}" if event.count > 1 else DIM,
        }
        return [
            Cell(sanitise(text(event)) or "-", styles.get(title, ""), title == "COUNT")
            for title, text, _ in self._columns
        ]

    def _widen(self, rows: list[list[Cell]]) -> None:
        for index, cells in enumerate(zip(*rows, strict=True)):
            widest = min(max(width(cell.text) for cell in cells), _MAX_COLUMN_WIDTH)
            self._widths[index] = max(self._widths[index], widest)

    def _line(self, cells: list[Cell], message: str) -> str:
        return f"{terminal.aligned(cells, self._widths, self._colour)}{GUTTER}{message}".rstrip()

    def _packed(self, cells: list[Cell], screen: int) -> Iterator[str]:
        """For a terminal that is too narrow even for the columns."""
        named = {column.title: cell for column, cell in zip(self._columns, cells, strict=True)}
        padded = [named[title] for title in ("FIRST SEEN", "LAST SEEN", "TYPE") if title in named]
        head = [cell._replace(text=cell.text.ljust(7)) for cell in padded] + [named["REASON"]]
        if (count := named["COUNT"]).text != "1":
            head.append(count._replace(text=f"x{count.text}"))
        subject = [named[title] for title in ("CLUSTER", "NAMESPACE", "OBJECT") if title in named]
        fits = width(" ".join(cell.text for cell in head + subject)) <= screen
        for margin, part in [("", head + subject)] if fits else [("", head), (_INDENT, subject)]:
            yield margin + " ".join(paint(text, style, self._colour) for text, style, _ in part)
