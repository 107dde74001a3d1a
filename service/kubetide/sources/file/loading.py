"""Turns a dump into the records of a journal."""

import asyncio
import re
from collections.abc import Iterable
from typing import NamedTuple

from kubetide.core.convert import Converter
from kubetide.core.record import Record, UnreadableEvent
from kubetide.sources.file.documents import BadDump, Found, place
from kubetide.sources.file.history import History
from kubetide.sources.file.json_reader import JsonReader
from kubetide.sources.file.report import Report, refusal
from kubetide.sources.file.shapes import HOW_TO_SAVE, Unpacker
from kubetide.sources.file.text import read_text

MAX_VERSIONS = 1_000_000
_LARGE = 4 * 1024 * 1024
# The event loop gets a turn this often, in characters, so that a signal can stop the loading.
_TURN = 64 * 1024

_JSON = re.compile(r"\s*[{\[]")
_FOR_PEOPLE = re.compile(
    r"\s*(?:(?P<table>(?:NAMESPACE +)?LAST SEEN +[A-Z])|(?P<description>Name: .*\s+Namespace: ))"
)


class Loaded(NamedTuple):
    records: list[Record]
    digest: str


async def load(path: str, converter: Converter, report: Report) -> Loaded:
    text, digest = await read_text(path, report)
    report.shows_progress = len(text) >= _LARGE
    unpacker, history = Unpacker(), History(converter)
    next_turn = 0
    try:
        for found in _reader(text):
            _add(found, unpacker, history)
            if found.offset >= next_turn:
                next_turn = found.offset + _TURN
                report.progress("reading", found.offset, len(text))
                await asyncio.sleep(0)
    except BadDump as error:
        raise refusal(report.name, str(error), place(text, error.offset)) from None

    if total := unpacker.skipped.total():
        kinds = ", ".join(f"{count} {kind}" for kind, count in unpacker.skipped.most_common())
        what = "object that is not an event" if total == 1 else "objects that are not events"
        report.notice(f"skipped {total} {what} ({kinds})")
    if unpacker.saw_list_without_end and not _JSON.match(text):
        report.notice("events may be missing: it seems cut short, since its list has no kind")
    if unpacker.gaps:
        report.notice("events may be missing: the answers saved in it tell of gaps")
    if not history.versions_read:
        report.notice("it holds no events")
    return Loaded(history.in_order(), digest)


def _reader(text: str) -> Iterable[Found]:
    if _JSON.match(text):
        return JsonReader(text)
    if (shown := _FOR_PEOPLE.match(text)) and (form := shown.lastgroup):
        cause = f"this is kubectl's {form}, not JSON or YAML. {HOW_TO_SAVE}"
        raise BadDump(shown.start(form), cause)
    # PyYAML takes a while to import, and most dumps are JSON.
    from kubetide.sources.file.yaml_reader import YamlReader

    return YamlReader(text)


def _add(found: Found, unpacker: Unpacker, history: History) -> None:
    try:
        for saved in unpacker.events_in(found.value):
            if history.versions_read == MAX_VERSIONS:
                raise BadDump(found.offset, f"it holds more than {MAX_VERSIONS:,} events")
            try:
                history.add(saved)
            except UnreadableEvent as error:
                metadata = saved.event["metadata"]
                name = metadata.get("name") if isinstance(metadata, dict) else None
                which = f"the event {name!r:.100}" if name else "an event"
                raise BadDump(found.offset, f"{which} is invalid: {error}") from None
    except UnreadableEvent as error:
        raise BadDump(found.offset, str(error)) from None
