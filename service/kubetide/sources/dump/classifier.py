"""Classifies what is found in one path as events, other objects, harmless text, or losses."""

import re
from collections import Counter
from collections.abc import Iterable

from kubetide.model.record import UnreadableEvent
from kubetide.sources.dump.completeness import Exports, Pages
from kubetide.sources.dump.history import History
from kubetide.sources.dump.owners import SavedOwners
from kubetide.sources.dump.report import (
    MAX_LOSSES_NAMED,
    PARTLY_READ,
    Loss,
    Report,
    cannot_read,
    plural,
    printable,
)
from kubetide.sources.dump.shapes import (
    ExportLine,
    ListFields,
    OtherObject,
    SavedError,
    SavedEvent,
    Shape,
    recognise,
)
from kubetide.sources.dump.status import SavedStatus
from kubetide.sources.dump.text import WITHOUT_START, Damaged, Found, Piece, Position, Skipped

MAX_VERSIONS = 1_000_000
HOW_TO_SAVE = "Save events with: kubectl get events -A -o json"
# These begin output that is meant for people, and cannot be read back.
_HUMAN_READABLE = re.compile(
    r"^[ \t]*+(?:(?P<table>(?:NAMESPACE +)?LAST ?SEEN +[A-Z])"
    r"|(?P<description>Name: .*\s+Namespace: )"
    r"|(?P<CSV>record,time,cluster,)|(?P<Markdown>\| Time \(UTC\) \| Type \|))",
    re.MULTILINE,
)
_KUBECTL_ERROR = re.compile(r"^Error from server\b.{0,200}?\bevents\b.{0,200}", re.MULTILINE)
_HAS_NUL = "it has NUL bytes where JSON or YAML should begin. Save it as UTF-8"

_MAX_KINDS_NAMED = 8
# Text that has one of these held an event, or a part of one.
_PART_OF_AN_EVENT = re.compile(
    r"""(?: (?:involvedObject|regarding) (?: \\?" \s*+ : \s*+ \{ | : \n ) )
      | (?: (?:[lL]astTimestamp|lastSeen|reportingComponent) (?: \\?" \s*+ : | :[ ] ) )
      | "verb": \s*+ "(?:ADDED|UPDATED) | kind"?: \s*+ "?Event(?:List)?\b(?!.*audit)""",
    re.VERBOSE,
)
# What is left of a list that was damaged, and YAML's separators, are not worth a note.
_LINE_WITH_TEXT = re.compile(r"^[ \t\ufeff,.\[\]{}-]*+[^\s]", re.MULTILINE)


class Classifier:
    def __init__(
        self,
        history: History,
        owners: SavedOwners,
        pages: Pages,
        exports: Exports,
        report: Report,
        status: SavedStatus | None,
    ) -> None:
        self._exports, self._status = exports, status
        self._history, self._owners, self._pages, self._report = history, owners, pages, report
        self._events = 0
        self._has_data = False
        self._deferred_losses: list[Loss] = []
        """Losses wait here until an event is read. If none ever is, the first is the error."""
        self._first_problem: Loss | None = None
        """The first text that was skipped, which is the error if nothing can be read."""
        self._table: Loss | None = None
        self._kinds = Counter[str]()
        self._lines = 0
        self._first_line = ""
        self._has_gaps = False
        self._has_status = False
        self._skipped_files = 0
        self._compressed_files = 0
        self._first_compressed = ""

        self._file = ""
        self._events_in_list = 0
        self._follows_data = True
        """Damage is a loss at the start of a file or right after data, but not amid a log."""
        self._is_after_damage = False
        """The remains of a damaged object are not reported again."""

    def read_file(self, file: str, pieces: Iterable[Piece]) -> None:
        self._file, self._events_in_list = printable(file), 0
        self._follows_data, self._is_after_damage = True, False
        for piece in pieces:
            if isinstance(piece, Found):
                self._found(piece)
            elif isinstance(piece, Damaged):
                self._damaged(piece)
            else:
                self._skipped(piece)
        if cause := self._exports.end_file():
            self.add_loss(Loss(self._file, cause))

    def skip_file(self, file: str, head: str) -> None:
        self._file = printable(file)
        self._skipped_files += 1
        self._check_for_kubectl_output(Skipped(head[:4096], Position(1, 1)))

    def skip_compressed(self, file: str, compression: str) -> None:
        self._compressed_files += 1
        self._first_compressed = (
            self._first_compressed or f"{file}, which is packed with {compression}"
        )

    def add_loss(self, loss: Loss) -> None:
        if self._events or len(self._deferred_losses) > MAX_LOSSES_NAMED:
            self._report.add_loss(loss)
        else:
            self._deferred_losses.append(loss)

    def finish(self, is_plain_file: bool) -> None:
        """Sums up what was skipped. Raises StartupError if nothing could be read."""
        report = self._report
        if self._compressed_files:
            files = plural(self._compressed_files, "file")
            report.notice(f"could not look for events in {files}, such as {self._first_compressed}")
            report.omissions.add(PARTLY_READ)
        if not self._events:
            if loss := self._table or next(iter(self._deferred_losses), None):
                raise cannot_read(*loss)
            if not self._has_data and (self._first_problem or not is_plain_file):
                nothing = Loss(report.name, f"no file in it holds events. {HOW_TO_SAVE}")
                raise cannot_read(*self._first_problem or nothing)
        if table := self._table:
            report.notice(f"skipped, as {table.cause}", f"{table.name}, {table.where}")
        if self._lines:
            what = "line that is" if self._lines == 1 else "lines that are"
            report.notice(f"skipped {self._lines:,} {what} not data, from {self._first_line}")
        if self._skipped_files:
            files = plural(self._skipped_files, "file")
            report.notice(f"skipped {files} with no Kubernetes objects, such as logs")
        if total := self._kinds.total():
            kinds = ", ".join(f"{count} {kind}" for kind, count in self._kinds.most_common())
            what = "object that is not an event" if total == 1 else "objects that are not events"
            report.notice(f"skipped {total} {what} ({kinds})")
        if self._has_gaps:
            report.notice("events may be missing: the responses saved in it report gaps")
            report.omissions.add("The responses that are saved in the dump report gaps.")
        if not (self._events or self._has_status):
            report.notice("it holds no events")

    def _found(self, found: Found) -> None:
        is_known = found.value == [] and not self._is_after_damage
        for shape in recognise(found.value, found.within):
            # An event's reference to its object looks much like an object.
            if not (
                self._is_after_damage and isinstance(shape, OtherObject) and not shape.is_whole
            ):
                is_known, self._is_after_damage = True, False
                self._dispatch(shape, found)
        if is_known:
            self._follows_data = True
            self._has_data |= found.value != [] or not self._lines
        elif not self._is_after_damage:
            cause = f"{_why_not_an_event(found.value)}. {HOW_TO_SAVE}"
            if found.within is not None and (self._events_in_list or "kind" in found.within):
                self._add_loss_at(found.position, cause)
            else:
                self._skip_lines(found.lines, found.position, cause)

    def _dispatch(self, shape: Shape, found: Found) -> None:
        match shape:
            case SavedEvent():
                self._exports.count_version()
                self._add(shape, found)
            case OtherObject(kind, value):
                kind, is_kept = self._owners.add(kind, value, found.within)
                if self._status and self._status.add_object(kind, value):
                    self._has_status = True
                    return
                if is_kept:
                    return
                kind = kind[:64] or "of no kind"
                is_named = kind in self._kinds or len(self._kinds) < _MAX_KINDS_NAMED
                self._kinds[kind if is_named else "of other kinds"] += 1
            case ListFields(fields, has_gaps):
                self._owners.end_list(fields)
                self._pages.add(fields, self._events_in_list, self._file)
                self._events_in_list = 0
                self._has_gaps |= has_gaps
            case ExportLine(name, fields):
                if cause := self._exports.add_line(name, fields, self._file):
                    self._add_loss_at(found.position, cause)
            case SavedError(message) if found.position.column == 1:
                self._add_loss_at(found.position, message)

    def _add(self, saved: SavedEvent, found: Found) -> None:
        if self._history.versions_read == MAX_VERSIONS:
            cause = f"it holds more than {MAX_VERSIONS:,} events"
            raise cannot_read(self._file, cause, str(found.position))
        self._events_in_list += found.within is not None
        try:
            record = self._history.add(saved, (self._file, *found.position))
            self._owners.add_event(record)
        except UnreadableEvent as error:
            metadata = saved.event["metadata"]
            name = metadata.get("name") if isinstance(metadata, dict) else None
            which = f"the event {name!r:.100}" if name else "an event"
            self._add_loss_at(found.position, f"{which} is invalid: {error}")
            return
        if self._status:
            self._status.add_event(record)
        self._events += 1
        while self._deferred_losses:
            self._report.add_loss(self._deferred_losses.pop(0))

    def _damaged(self, damaged: Damaged) -> None:
        if self._is_after_damage and not damaged.is_outermost:
            return
        follows_data = self._follows_data and damaged.text.startswith(("{", "["))
        is_in_list = damaged.is_data or self._events_in_list
        if is_in_list or follows_data or _PART_OF_AN_EVENT.search(damaged.text):
            self._add_loss_at(damaged.position, damaged.cause)
            self._is_after_damage = True
        else:
            self._skip_lines(damaged.text.strip().count("\n") + 1, damaged.position, damaged.cause)

    def _skipped(self, skipped: Skipped) -> None:
        if self._is_after_damage:
            return
        text = skipped.text
        if part := _PART_OF_AN_EVENT.search(text):
            self._add_loss_at(skipped.position_of(part.start()), WITHOUT_START)
            self._is_after_damage = True
            return
        if self._follows_data and "\0" in text.lstrip().partition("\n")[0]:
            self._add_loss_at(skipped.position_of(text.index("\0")), _HAS_NUL)
            self._is_after_damage = True
            return
        self._check_for_kubectl_output(skipped)
        # What stands before a document on its own line is a log's prefix.
        lines = text[: text.rfind("\n") + 1] if skipped.is_before_document else text
        if first := _LINE_WITH_TEXT.search(lines):
            there = lines[first.start() : first.start() + 60].partition("\n")[0].strip()
            cause = f"expected JSON or YAML, found {there!r}. {HOW_TO_SAVE}"
            position = skipped.position_of(first.start())
            self._skip_lines(len(_LINE_WITH_TEXT.findall(lines)), position, cause)
        elif not self._first_problem and lines.strip("\ufeff \t\n-."):
            self._first_problem = Loss(self._file, "expected JSON or YAML", str(skipped.position))

    def _check_for_kubectl_output(self, skipped: Skipped) -> None:
        for refused in _KUBECTL_ERROR.finditer(skipped.text):
            cause = f"it is an error from Kubernetes: {refused[0]!r}"
            self._add_loss_at(skipped.position_of(refused.start()), cause)
        if self._table:
            return
        if (shown := _HUMAN_READABLE.search(skipped.text)) and (form := shown.lastgroup):
            cause = f"this is kubectl's {form}, not JSON or YAML. {HOW_TO_SAVE}"
            if form in ("CSV", "Markdown"):
                cause = (
                    f"this is a {form} export, and only `kubetide export -o json` can be read back"
                )
            self._table = Loss(self._file, cause, str(skipped.position_of(shown.start(form))))

    def _skip_lines(self, lines: int, position: Position, cause: str) -> None:
        if not self._lines:
            file = "" if self._file == printable(self._report.name) else f" of {self._file}"
            self._first_line = f"line {position.line}{file}"
        self._lines += lines
        self._follows_data = False
        self._first_problem = self._first_problem or Loss(self._file, cause, str(position))

    def _add_loss_at(self, position: Position, cause: str) -> None:
        self.add_loss(Loss(self._file, cause, str(position)))


def _why_not_an_event(value: object) -> str:
    if not isinstance(value, dict):
        return f"expected an event, found {value!r:.60}"
    return (
        f"this is not a Kubernetes object (its keys: {', '.join(list(value)[:5]) or 'none':.100})"
    )
