"""Turns the paths of a dump into the records of a journal."""

import asyncio
import hashlib
import os
import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Self

from kubetide.codec.convert import Converter
from kubetide.model.health import IngestHealth
from kubetide.model.record import Record, UnreadableEvent
from kubetide.sources.dump.classifier import Classifier
from kubetide.sources.dump.completeness import Exports, Pages
from kubetide.sources.dump.history import History, to_record
from kubetide.sources.dump.owners import SavedOwners
from kubetide.sources.dump.report import (
    MAX_LOSSES_NAMED,
    PARTLY_READ,
    Loss,
    Report,
    cannot_read,
    plural,
)
from kubetide.sources.dump.scanner import find_documents
from kubetide.sources.dump.status import SavedStatus
from kubetide.sources.dump.text import Position, decoded
from kubetide.sources.dump.unpacking import (
    MAX_SEARCHED,
    File,
    OverLimit,
    Unpacker,
    unsupported_format,
)

_LARGE = 4 * 1024 * 1024
_REMINDER_SECONDS = 3
# A file in a folder, a tar or a zip is read whole if its start has one of these.
_SIGN_OF_OBJECTS = re.compile(
    r"""(?:apiVersion|nvolvedObject|involved_object|regarding|lastSeen)\\?["']?\s?:
      | "(?:[iI]tems|gaps)"\s?:\s*+\[ | "kind":\s?"\w*List" """,
    re.VERBOSE,
)
# Otherwise it is read from its first event, which in a log may be far from the start.
_SIGN_OF_AN_EVENT = re.compile(rb'involvedObject(?:\\?":\s*+\{|:\r?\n)')


def name_of(paths: Sequence[str]) -> str:
    return ", ".join("standard input" if path == "-" else path for path in paths)


class _Stopped(Exception):
    pass


class Loader:
    """Reads every file before it yields a record, since versions and owners come in any order."""

    def __init__(
        self, converter: Converter, report: Report, folder: Path | None, reads_status: bool = False
    ) -> None:
        """Whatever does not fit in memory waits in unnamed files in `folder`."""
        self._converter, self._report = converter, report
        self._stack = ExitStack()
        self._history = self._stack.enter_context(History(converter.cluster, folder))
        self._owners = self._stack.enter_context(closing(SavedOwners(converter.cluster, folder)))
        self._status = SavedStatus() if reads_status else None
        self._pages = Pages()
        self.exports = Exports(report)
        self._hash = hashlib.sha256()
        self._is_stopped = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def __len__(self) -> int:
        return self._history.distinct

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()[:16]

    def describe(self, upstream: IngestHealth) -> None:
        """Tells readers of the window and the Gaps that came with the events."""
        self.exports.describe(upstream)

    async def read(self, paths: Sequence[str]) -> None:
        """Reads the paths in a thread. Raises StartupError."""
        outcome: Future[None] = Future()
        outcome.set_running_or_notify_cancel()

        def read() -> None:
            try:
                self._read_all(paths)
                outcome.set_result(None)
            except Exception as error:
                outcome.set_exception(error)

        # A pipe may never end, and an executor's thread would then block the exit after Ctrl-C.
        threading.Thread(target=read, name="dump-reader", daemon=True).start()
        try:
            await asyncio.wrap_future(outcome)
        finally:
            self._is_stopped = True

    def __iter__(self) -> Iterator[Record]:
        """Yields each version once, by time, with revisions from 1. Raises StartupError."""
        for revision, (version, was_listed, is_first) in enumerate(self._history, 1):
            try:
                record = to_record(version, self._converter, self._owners)
            except UnreadableEvent as error:
                file, line, column = version.where
                cause = f"an event is invalid: {error}"
                self._report.add_loss(Loss(file, cause, str(Position(line, column))))
                continue
            record.revision, record.was_listed, record.is_first = revision, was_listed, is_first
            yield record
        self._report.count_unnamed_losses()

    def _read_all(self, paths: Sequence[str]) -> None:
        report = self._report
        try:
            for path in dict.fromkeys(paths):
                report.name = name_of([path])
                self._read_path(path)
            if self._status:
                self._status.add_to(self._history, report)
            self._history.sort(self._check_stopped)
        except OverLimit as error:
            raise cannot_read(report.name, str(error)) from None
        except OSError as error:
            raise cannot_read(report.name, error.strerror or str(error)) from None
        report.name = name_of(paths)
        if self._owners.is_full:
            report.notice("it has too many objects, so some workloads are inferred from names")
        if ahead := self._history.dated_ahead:
            report.notice(
                f"it has {plural(ahead, 'event version')} dated in the future, with no time from "
                "the API server to go by. Save events with --show-managed-fields"
            )
        for warning, file in self._pages.warnings()[:MAX_LOSSES_NAMED]:
            report.notice(warning, file)
            report.omissions.add("The dump has only some pages of a list of events.")

    def _read_path(self, path: str) -> None:
        report = self._report
        classifier = Classifier(
            self._history, self._owners, self._pages, self.exports, report, self._status
        )

        def on_progress() -> None:
            self._check_stopped()
            report.shows_progress |= max(unpacker.size, unpacker.consumed) >= _LARGE
            if unpacker.size:
                report.progress("reading", min(unpacker.consumed, unpacker.size), unpacker.size)

        unpacker = Unpacker(lambda name, cause: classifier.add_loss(Loss(name, cause)), on_progress)
        reminder = threading.Timer(_REMINDER_SECONDS, self._remind)
        reminder.daemon = True
        if path == "-" or not (os.path.isfile(path) or os.path.isdir(path)):
            reminder.start()
        is_plain_file = False
        try:
            for file in unpacker.files(path, report.name):
                is_plain_file = not file.is_member
                self._read_file(file, classifier)
        finally:
            reminder.cancel()
        if unpacker.searched >= MAX_SEARCHED:
            size = f"{MAX_SEARCHED >> 20:,} MiB"
            report.notice(f"after {size} of logs, only each file's start was searched for events")
            report.omissions.add(PARTLY_READ)
        classifier.finish(is_plain_file)

    def _read_file(self, file: File, classifier: Classifier) -> None:
        def texts(chunks: Iterable[bytes]) -> Iterator[str]:
            try:
                yield from decoded(self._hashed(chunks))
            except UnicodeDecodeError as error:
                classifier.add_loss(
                    Loss(file.name, f"its {error.encoding} is damaged: {error.reason}")
                )

        head = next(texts([file.head]), "") if file.is_member else ""
        if not file.is_member or _SIGN_OF_OBJECTS.search(head):
            classifier.read_file(file.name, find_documents(texts(file.chunks)))
        elif compression := unsupported_format(file.head):
            classifier.skip_compressed(file.name, compression)
        elif line := file.skip_to(_SIGN_OF_AN_EVENT):
            classifier.read_file(file.name, find_documents(texts(file.chunks), line))
        else:
            classifier.skip_file(file.name, head)

    def _hashed(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self._hash.update(chunk)
            yield chunk

    def _remind(self) -> None:
        if not self._is_stopped:
            self._report.notice("waiting for its end, since a dump is read whole")

    def _check_stopped(self) -> None:
        if self._is_stopped:
            raise _Stopped
