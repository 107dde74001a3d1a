"""The report that `kubetide status` prints, and the rules for whether a server is healthy."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from kubetide.cli import fleet, local_time
from kubetide.cli.output import terminal
from kubetide.cli.output.terminal import BOLD, GREEN, RED, YELLOW, paint, sanitise, width
from kubetide.cli.wording import abbreviated_list, counted
from kubetide.client import (
    ClusterStatus,
    JournalStatus,
    OwnerKindStatus,
    RecorderStatus,
    SinkStatus,
    SourceStatus,
    Status,
)
from kubetide.model.cluster_states import SILENCE, UNHEALTHY_STATES, state_of

_ORIGINS = {
    "kubernetes": "a cluster",
    "kafka": "a fleet",
    "file": "a saved dump",
    "demo": "the demo recording",
}
_LABEL_WIDTH = 9

# These keep the report of a large fleet to about one screen.
_MAX_UNHEALTHY_LINES = 40
_MAX_CLUSTER_LINES = 20
_MAX_NAME_WIDTH = 40
_STATES = (*UNHEALTHY_STATES.values(), "ok", "unknown")

_Line = tuple[str, str]
"""A text and its style."""

_Row = tuple[str, str, str]
"""A label, a text and its style."""


def print_rows(rows: list[_Row]) -> None:
    colour, screen = terminal.has_colour(sys.stdout), terminal.columns(sys.stdout) or sys.maxsize
    lines = []
    for label, text, style in rows:
        for part in terminal.wrapped(sanitise(text), max(screen - _LABEL_WIDTH, 10)):
            lines.append(
                paint(label.ljust(_LABEL_WIDTH), BOLD, colour) + paint(part, style, colour)
            )
            label = ""
    terminal.write(lines)


def _is_unhealthy(source: SourceStatus) -> bool:
    return source.stale or source.state == "failing"


def cluster_names(status: Status) -> list[str]:
    return [each.name for each in status.clusters] or [*filter(None, [status.cluster])]


def unmatched_clusters(status: Status, clusters: Sequence[str]) -> list[str]:
    """A dump's status does not say which clusters it holds."""
    asked = [each for each in clusters if each != "*" and status.origin != "file"]
    return fleet.unmatched(asked, cluster_names(status))


def health_faults(status: Status, clusters: Sequence[str]) -> str:
    if status.journal.error:
        return f"the journal is failing: {status.journal.error}"
    unhealthy, sources = sum(map(_is_unhealthy, status.sources)), len(status.sources)
    if unhealthy:
        if status.origin == "kafka":
            share = f" on {unhealthy} of {sources} partitions" if unhealthy < sources else ""
            return f"there is no contact with Kafka{share}"
        share = f" on {unhealthy} of {sources} sources" if sources > 1 else ""
        return f"there is no contact with the cluster{share}"
    faults = _cluster_faults(status)
    if unknown := unmatched_clusters(status, clusters):
        faults.append(f"no cluster matches {abbreviated_list(unknown)}")
    if failing := [sink.name for sink in status.sinks if sink.error]:
        faults.append(f"delivery is failing to {', '.join(failing)}")
    if status.recorder and status.recorder.error:
        faults.append("the recorder is failing")
    return "; ".join(faults)


def report_rows(status: Status, clusters: Sequence[str]) -> Iterator[_Row]:
    origin = _ORIGINS.get(status.origin, status.origin)
    named = status.cluster and f" named {status.cluster}"
    yield "Server", f"{status.address}, kubetide {status.version}, serving {origin}{named}", ""
    is_hub = status.origin == "kafka"
    if status.cluster_id:
        yield "Fleet" if is_hub else "Cluster", f"id {status.cluster_id}", ""
    faults, journal = health_faults(status, clusters), status.journal
    if is_hub and not faults and any(each.state == "listing" for each in status.sources):
        yield "Health", "still reading what Kafka holds", YELLOW
    else:
        yield "Health", faults or "ok", RED if faults else GREEN
    if journal.warning:
        yield "Warning", journal.warning, YELLOW
    if status.origin == "file":
        yield "History", _versions(journal), ""
    else:
        sources = [(_source(each), RED if _is_unhealthy(each) else "") for each in status.sources]
        yield from (
            _labelled("Kafka", partitions(status.sources))
            if is_hub
            else _labelled("Sources", sources)
        )
        yield from _labelled("Owners", _owners(status.owner_kinds))
        yield "History", _history(journal), ""
        used, most = _size(journal.size_bytes), _size(journal.max_size_bytes)
        kept = local_time.span(journal.retention)
        yield "Storage", f"{used} of {most}; events are kept for {kept}", ""
    yield from _labelled("Lacks", [(each, YELLOW) for each in status.omissions])
    if status.recorder:
        yield from _labelled("Recorder", _recorder(status.recorder))
    sinks = [(_sink(each), RED if each.error else "") for each in status.sinks]
    if status.sinks_error:
        sinks.append((f"the file's last change was not applied: {status.sinks_error}", YELLOW))
    yield from _labelled("Sinks", sinks)
    if status.clusters or (is_hub and not clusters):
        is_kafka_down = is_hub and all(map(_is_unhealthy, status.sources))
        lines = _cluster_lines(status.clusters, bool(clusters), is_kafka_down)
        yield from _labelled("Clusters", lines)


def _labelled(label: str, lines: Iterable[tuple[str, str]]) -> Iterator[_Row]:
    for index, (text, style) in enumerate(lines):
        yield "" if index else label, text, style


def _owners(watches: Sequence[OwnerKindStatus]) -> Iterator[tuple[str, str]]:
    """The kinds that are known everywhere take one line, however many namespaces are watched."""
    unknown = [each for each in watches if not each.known]
    lacking = {(each.kind, each.api_group) for each in unknown}
    known = [each.kind for each in watches if (each.kind, each.api_group) not in lacking]
    if known:
        yield f"known: {', '.join(dict.fromkeys(known))}", ""
    for each in unknown:
        where = each.namespace and f" in {each.namespace}"
        effect = "no labels" if each.kind == "Namespace" else "inferred from names"
        yield f"{each.kind}{where}: {effect}: {each.error or 'not listed yet'}", YELLOW


def _recorder(recorder: RecorderStatus) -> Iterator[_Line]:
    counts = (
        f"{recorder.written:,} written, {recorder.already_written:,} already written, "
        f"{recorder.waiting:,} waiting, {recorder.dropped:,} dropped, {recorder.refused:,} refused"
    )
    # The status of some namespaces has only the error.
    numbers = (recorder.written, recorder.already_written, recorder.waiting, recorder.dropped)
    if any(numbers) or recorder.refused or not recorder.error:
        yield counts, YELLOW if recorder.dropped else ""
    if recorder.error:
        yield f"failing: {recorder.error}", RED
    elif recorder.last_refusal:
        yield f"last refused: {recorder.last_refusal}", ""


def _sink(sink: SinkStatus) -> str:
    if not sink.sending:
        state = "another replica sends"
    else:
        lag = f"{local_time.span(sink.lag)} behind" if sink.lag else "up to date"
        place = "for the next file" if sink.type == "archive" else "for a message"
        held = f", {sink.held:,} waiting {place}" if sink.held else ""
        state = f"{lag}{held}, {sink.delivered:,} delivered since start"
        state += f", {sink.refused:,} refused" if sink.refused else ""
        # A Gap sets the time too, which would contradict a count of 0.
        if sink.delivered and sink.last_delivery:
            state += f", last {local_time.age(sink.last_delivery)} ago"
    return f"{sink.name} ({sink.type}): {state}" + (sink.error and f"; failing: {sink.error}")


def _source(source: SourceStatus) -> str:
    state = source.state + (", stale" if source.stale else "")
    heard = (
        f"heard {local_time.age(source.last_contact)} ago" if source.last_contact else "never heard"
    )
    cause = source.error and f": {source.error}"
    return f"{source.namespace or 'all namespaces'}: {state}, {heard}{cause}"


def _versions(journal: JournalStatus) -> str:
    return counted(journal.versions, "event version")


def _history(journal: JournalStatus) -> str:
    if not (journal.oldest and journal.newest):
        return "no events yet"
    return (
        f"{_versions(journal)}, received since {local_time.clock(journal.oldest)} "
        f"({local_time.age(journal.oldest)}); the newest {local_time.age(journal.newest)} ago"
    )


def _size(size: int) -> str:
    unit, scale = ("GiB", 2**30) if size >= 2**30 else ("MiB", 2**20)
    return f"{size / scale:.1f}".removesuffix(".0") + f" {unit}"


def _cluster_faults(status: Status) -> list[str]:
    named = defaultdict(list)
    for cluster in status.clusters:
        named[state_of(cluster)].append(cluster.name)
    wordings = {
        "silent": "nothing is coming from {}",
        "cut off": "there is no contact with the API server in {}",
        "name shared": "more than one cluster publishes as {}",
    }
    return [
        text.format(abbreviated_list(named[key])) for key, text in wordings.items() if named[key]
    ]


def _cluster_lines(
    found: Sequence[ClusterStatus], in_full: bool, is_kafka_down: bool
) -> Iterator[_Line]:
    """Lists unhealthy clusters first, and then as many healthy ones as fit.

    A hub that cannot read Kafka cannot distinguish a healthy cluster from a silent one.
    """
    if not found:
        yield "no cluster that you may read has reported yet", ""
        return
    states = {each.name: "unknown" if is_kafka_down else state_of(each) for each in found}
    counts = Counter(states.values())
    tally = ", ".join(f"{counts[state]:,} {state}" for state in _STATES if counts[state])
    yield f"{len(found):,}: {tally}", ""
    max_lines = max(
        min(len(found) - counts["ok"] - counts["unknown"], _MAX_UNHEALTHY_LINES), _MAX_CLUSTER_LINES
    )
    ordered = sorted(found, key=lambda each: (_STATES.index(states[each.name]), each.name))
    shown = ordered if in_full else ordered[:max_lines]
    name_width = min(max(width(each.name) for each in shown), _MAX_NAME_WIDTH)
    state_width = max(len(states[each.name]) for each in shown)
    for each in shown:
        name = each.name + " " * (name_width - width(each.name))
        cause = f": {each.error}" if each.error not in ("", SILENCE) else ""
        text = f"{name}  {states[each.name]:{state_width}}  {_heard([each])}{cause}"
        yield text, "" if states[each.name] in ("ok", "unknown") else RED
    if left := len(found) - len(shown):
        yield f"and {left:,} more; --cluster '*' lists all", ""


def partitions(sources: Sequence[SourceStatus]) -> Iterator[_Line]:
    """Partitions of one topic that are in the same state share a line."""
    alike = defaultdict(list)
    for each in sources:
        topic = each.partition.rpartition("/")[0]
        alike[not each.stale, topic, each.state, each.error].append(each)
    for (is_heard, topic, state, error), group in sorted(alike.items()):
        # Only a reader of the whole fleet may see the topics' names.
        many = ", ".join(filter(None, [topic, f"{len(group):,} partitions"]))
        name = many if group[1:] else group[0].partition
        backlog = sum(each.backlog for each in group)
        facts = [
            {"watching": "reading", "listing": "catching up"}.get(state, state),
            "" if is_heard else "stale",
            f"{backlog:,} records behind" if backlog else "",
            _heard(group),
        ]
        text = (name and f"{name}: ") + ", ".join(filter(None, facts))
        yield text + (error and f": {error}"), "" if is_heard else RED


def _heard(group: Sequence[SourceStatus | ClusterStatus]) -> str:
    contacts = [each.last_contact for each in group if each.last_contact]
    return f"heard {local_time.age(min(contacts))} ago" if contacts else "never heard"
