"""Reads a selection from an archive into the history of a dump.

It lists the files that the selection may need, searches them for the rows that it does need, and
only then reads those rows whole. Progress is shown for each of these stages.
"""

import errno
import os
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from kubetide.api.kubetide.v1 import EventFilter
from kubetide.archive import layout, tables
from kubetide.archive.layout import Location
from kubetide.archive.store import Listed, Store, StoreError
from kubetide.codec.convert import Converter
from kubetide.cursors.selection import Window
from kubetide.feed.scope import window_of
from kubetide.filters.fields import Clause, Match
from kubetide.filters.selector import Selector, parse_selector
from kubetide.model import times
from kubetide.model.errors import StartupError, StatusError
from kubetide.model.health import IngestHealth
from kubetide.model.record import Json, Tenant, UnreadableEvent
from kubetide.problems.reading import node_filter
from kubetide.sources.archive import ArchiveSelection, listing
from kubetide.sources.archive.listing import Listing, TooLarge
from kubetide.sources.archive.picking import Picker, without_expressions
from kubetide.sources.dump.classifier import MAX_VERSIONS
from kubetide.sources.dump.loading import Loader
from kubetide.sources.dump.report import Loss, Report, cannot_read
from kubetide.sources.dump.shapes import SavedEvent

# Each holds up to a row group. A bucket answers slowly, and a disk needs only the cores.
_BUCKET_THREADS, _FOLDER_THREADS = 8, 2
_FILES_FOR_PROGRESS = 200
_BYTES_FOR_PROGRESS = 1 << 20
# Files of this size in all, about 20,000 versions, load in a few seconds without any filter.
FEW_BYTES = 2 << 20
_TOO_LARGE = (
    "the selection is too large: {}. Narrow it with --since, --until, --cluster or --namespace, "
    "or query the files with SQL, as docs/guides/archive.md shows"
)
_FOREIGN = "it is not a file of kubetide's archive"
# Files go by the time of receipt, so the oldest can hold events that happened before it begins.
_BEFORE_THE_FILES = (
    "The archive's oldest file begins here. Earlier events are in it only if kubetide received "
    "them later, and older files may have expired."
)
_AFTER_THE_FILES = "The archive has nothing from after this yet."

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class _Picked(NamedTuple):
    file: Listed
    row_group: int
    rows: Sequence[int]
    """The positions of the selected rows within the row group."""


_Part = TypeVar("_Part", Listed, _Picked)


class ArchiveLoader(Loader):
    def __init__(
        self,
        selection: ArchiveSelection,
        converter: Converter,
        report: Report,
        folder: Path | None,
        reads_status: bool,
    ) -> None:
        super().__init__(converter, report, folder, reads_status)
        self._selection = selection
        since, until = window_of(selection.since, selection.until)
        if since is not None:
            since = max(since - selection.look_back // times.MICROSECOND, times.FIRST)
        self._window = Window(since, until)
        self._end = 0
        """When the selected clusters' files end, or the latest version does if that is later."""
        self._unreadable: set[str] = set()

    def describe(self, upstream: IngestHealth) -> None:
        super().describe(upstream)
        since, until = self._window
        upstream.export_since = since or 0
        if until <= times.LAST:
            upstream.export_until = until
        else:
            # Problems are then judged as of the archive's end, whatever was selected.
            upstream.export_until = self._end if self._end > (since or 0) else 0

    def _read_path(self, path: str) -> None:
        try:
            selector = parse_selector(
                [EventFilter(**each) for each in self._selection.include],
                [EventFilter(**each) for each in self._selection.exclude],
            )
            location = Location.of(path)
            if location.scheme == "file" and not Path(location.path).is_dir():
                raise StoreError("there is no such folder")
            self._store = Store(location)
            self._threads = _FOLDER_THREADS if location.scheme == "file" else _BUCKET_THREADS
            self._read_archive(without_expressions(selector))
        except TooLarge as error:
            raise cannot_read(path, _TOO_LARGE.format(error)) from None
        except StoreError as error:
            raise cannot_read(path, str(error)) from None
        except StatusError as error:
            raise StartupError(str(error)) from None

    def _read_archive(self, selector: Selector) -> None:
        if selector.attributes:
            self._report.omissions.add("Only a part of the archive was selected and loaded.")
        found = self._list(selector)
        self._report.shows_progress = (
            len(found.files) >= _FILES_FOR_PROGRESS or found.size >= _BYTES_FOR_PROGRESS
        )
        if self._selection.for_problems:
            selector = self._widened_for_problems(selector, found)
        picked = self._pick(found.files, selector)
        for each, table in self._from_files("reading", picked, self._exported_rows):
            self._hash.update(f"{each.file.path} {each.row_group} {[*each.rows]}".encode())
            self._add_versions(each.file, table)

    def _list(self, selector: Selector) -> Listing:
        """Also adds the stored Gaps, and those for the time around each cluster's files."""
        store, window, found = self._store, self._window, Listing()
        folders, foreign = listing.clusters_of(store)
        gap_files = listing.list_gaps(store, window).files
        if not (folders or any(store.files(layout.GAPS))):
            raise StoreError("it has no `events` folder. Give the `url` of an archive sink")
        found.add([], foreign)
        first_lists: dict[str, int] = {}
        for gap in self._stored_gaps(gap_files, selector):
            self._add_stored_gap(gap)
            if _is_before_first_list(gap):
                first_lists[gap["cluster"]] = gap["until"] or 0

        def list_cluster(name: str) -> Listing:
            return listing.list_events(store, folders[name], window, self._check_stopped)

        names = [name for name in folders if selector.can_match(Tenant(name))]
        if not names and folders:
            self._report.notice(f"no cluster is selected. It has {', '.join([*folders][:10])}")
        asked_from = window.until if window.since is None else window.since
        begins, ends = dict[str, int](), dict[str, int]()
        for name, listed in self._in_threads("listing", names, list_cluster):
            found.add(listed.files, listed.foreign)
            if listed.until:
                ends[name] = listed.until
                # A stored Gap already covers the time before the first list.
                if max(asked_from, first_lists.get(name, times.FIRST)) < listed.since:
                    begins[name] = listed.since
        self._end = max([self._end, *ends.values()])
        for cluster, since in _as_one_if_alike(begins, folders).items():
            self._add_gap("EXPIRED", cluster, None, since, _BEFORE_THE_FILES)
        for cluster, until in _as_one_if_alike(ends, folders).items():
            self._add_gap("UPSTREAM", cluster, until, None, _AFTER_THE_FILES)
        for path in found.foreign:
            self._report.add_loss(Loss(self._url_of(path), _FOREIGN))
        return found

    def _stored_gaps(self, files: list[Listed], selector: Selector) -> Iterator[Json]:
        """The rows of the `gaps` table that concern the selected clusters and namespaces."""
        for _, table in self._from_files("listing", sorted(files), self._gap_rows):
            for gap in tables.plain_rows(table):
                if selector.can_match(Tenant(gap["cluster"], gap["namespace"])):
                    yield gap

    def _add_stored_gap(self, gap: Json) -> None:
        since, until = gap["since"], gap["until"]
        # As on a server, the time before the first list matters only if it is asked about.
        is_asked_about = self._window.since is not None or self._window.until <= (until or 0)
        if is_asked_about or not _is_before_first_list(gap):
            self._add_gap(
                gap["kind"], gap["cluster"], since, until, gap["message"], gap["namespace"]
            )

    def _add_gap(
        self,
        kind: str,
        cluster: str,
        since: int | None,
        until: int | None,
        message: str,
        namespace: str = "",
    ) -> None:
        if self._window.overlaps(since or 0, until or times.LAST):
            gap = {
                "kind": f"GAP_KIND_{kind}",
                "cluster": cluster,
                "namespace": namespace,
                "since": times.to_optional_datetime(since or 0),
                "until": times.to_optional_datetime(until or 0),
                "message": message,
            }
            self.exports.add_line("gap", gap, self._report.name)

    def _widened_for_problems(self, selector: Selector, found: Listing) -> Selector:
        """Widens the filters to whole namespaces or, if that would be slow, to whole workloads."""
        widened = [
            tuple(each for each in clauses if each.attribute in Tenant._fields)
            for clauses in selector.include or [()]
        ]
        if found.size > FEW_BYTES and not selector.attributes.issubset(Tenant._fields):
            picked = self._pick(found.files, selector)
            names = set[str]()
            for _, table in self._from_files("searching", picked, self._workload_names):
                names.update(table["workload_name"].to_pylist())
            by_name = Clause("workload_name", Match.EXACT, (*names,))
            widened = [(*clauses, by_name) for clauses in widened]
            self._report.notice("only the selected workloads were read, so no others are compared")
        return Selector((*widened, *parse_selector([node_filter()], []).include))

    def _pick(self, files: list[Listed], selector: Selector) -> list[_Picked]:
        """Counts the rows before any is loaded, so that too many are refused at once."""
        picker, picked, versions = Picker(selector, self._window), [], 0

        def pick(file: Listed) -> list[_Picked]:
            with self._open(file, tables.EVENTS) as parquet:
                return [_Picked(file, *group) for group in picker.pick(parquet)]

        for _, groups in self._from_files("searching", sorted(files), pick):
            picked += groups
            versions += sum(len(each.rows) for each in groups)
            if versions > MAX_VERSIONS:
                raise TooLarge(f"it has over {MAX_VERSIONS:,} versions")
        return picked

    def _add_versions(self, file: Listed, table: pa.Table) -> None:
        # All rows are given one origin, as the lines of one export have. A change of origin would
        # suggest to the history that versions went unseen in between.
        where = (self._report.name, 0, 0)
        for row in tables.plain_rows(table):
            self._check_stopped()
            try:
                exported = tables.as_exported(row)
                saved = SavedEvent(exported.pop("object"), False, exported["cluster"], exported)
                self._end = max(self._end, self._history.add(saved, where).end_time + 1)
            except (UnreadableEvent, msgspec.DecodeError) as error:
                self._add_unreadable(file, f"it is damaged: an event is invalid: {error}")

    def _open(self, file: Listed, schema: pa.Schema) -> pq.ParquetFile:
        return tables.open_file(self._store.open(file), schema)

    def _columns(self, picked: _Picked, columns: list[str]) -> pa.Table:
        with self._open(picked.file, tables.EVENTS) as parquet:
            table = parquet.read_row_group(picked.row_group, columns, use_threads=False)
        return tables.take(table, picked.rows)

    def _exported_rows(self, picked: _Picked) -> pa.Table:
        return self._columns(picked, tables.EXPORTED_COLUMNS)

    def _workload_names(self, picked: _Picked) -> pa.Table:
        return self._columns(picked, ["workload_name"])

    def _gap_rows(self, file: Listed) -> pa.Table:
        with self._open(file, tables.GAPS) as parquet:
            return parquet.read(tables.GAPS.names, use_threads=False)

    def _from_files(
        self, stage: str, items: Sequence[_Part], read: Callable[[_Part], _Result]
    ) -> Iterator[tuple[_Part, _Result]]:
        """Like `_in_threads`, but a damaged or foreign file is reported and left out."""

        def attempt(item: _Part) -> _Result | Exception:
            try:
                return read(item)
            except (tables.UnknownFormat, pa.ArrowException, OSError, ValueError) as error:
                return error

        for item, result in self._in_threads(stage, items, attempt):
            file = item.file if isinstance(item, _Picked) else item
            if not isinstance(result, Exception):
                yield item, result
            elif isinstance(result, OSError) and result.errno and result.errno != errno.EIO:
                # The system refused, as a bucket can, which says nothing of the file's content.
                raise cannot_read(self._url_of(file.path), os.strerror(result.errno))
            elif not isinstance(result, tables.UnknownFormat):
                self._add_unreadable(file, f"it is damaged, or is not Parquet: {result}")
            elif result.version:
                cause = f"its format, {result.version}, needs a newer kubetide"
                raise cannot_read(self._url_of(file.path), cause)
            else:
                self._add_unreadable(file, _FOREIGN)

    def _in_threads(
        self, stage: str, items: Sequence[_Item], work: Callable[[_Item], _Result]
    ) -> Iterable[tuple[_Item, _Result]]:
        """Keeps the order, and works only a few items ahead."""
        running = deque[Future[_Result]]()
        with ThreadPoolExecutor(self._threads, "archive-reader") as threads:
            for done, item in enumerate(items):
                self._check_stopped()
                ahead = items[done + len(running) : done + self._threads + 1]
                running += (threads.submit(work, each) for each in ahead)
                yield item, running.popleft().result()
                self._report.progress(stage, done + 1, len(items))

    def _add_unreadable(self, file: Listed, cause: str) -> None:
        """Names the file once, and gives readers a Gap for what it may have held."""
        if file.path in self._unreadable:
            return
        self._unreadable.add(file.path)
        self._report.add_loss(Loss(self._url_of(file.path), " ".join(cause.split())))
        if cause != _FOREIGN:
            parsed = layout.parse_events_path(file.path)
            since, until = (parsed[0], parsed[0] + layout.DAY - 1) if parsed else (None, None)
            cluster = layout.cluster_of("/".join(file.path.split("/")[:2])) or ""
            self._add_gap("DAMAGED", cluster, since, until, f"The file {file.path} is damaged.")

    def _url_of(self, path: str) -> str:
        return f"{self._selection.url.rstrip('/')}/{path}"


def _is_before_first_list(gap: Json) -> bool:
    """Whether the Gap stands for all the time before a server first listed the cluster's events."""
    return gap["cause"] == "first list" and not gap["since"]


def _as_one_if_alike(time_by_cluster: dict[str, int], clusters: Collection[str]) -> dict[str, int]:
    """If several clusters all have the same time, one Gap with no cluster stands for them all."""
    distinct = {*time_by_cluster.values()}
    is_alike = len(distinct) == 1 and len(time_by_cluster) == len(clusters) > 1
    return {"": distinct.pop()} if is_alike else time_by_cluster
