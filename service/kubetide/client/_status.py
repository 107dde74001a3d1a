"""A server's status. The comments in protos/kubetide/v1 define its fields."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from kubetide.client import _wire

_ORIGINS = _wire.enum_names("Origin", "ORIGIN_")
_STATES = _wire.enum_names("SourceState", "SOURCE_STATE_")


@dataclass(frozen=True, kw_only=True)
class SourceStatus:
    """One watch on the API server, or a hub's partition. An empty `namespace` means all."""

    namespace: str
    state: str = field(metadata=_wire.enum("SOURCE_STATE_"))
    """`starting`, `listing`, `watching` or `failing`; `unspecified` for any that is added later."""
    stale: bool
    last_contact: datetime | None
    error: str
    partition: str = ""
    """On a hub that has heard from Kafka: `TOPIC/NUMBER`."""
    backlog: int = 0
    """On a hub: about how many of the partition's records it has yet to read."""


@dataclass(frozen=True, kw_only=True)
class ClusterStatus:
    """One cluster that reports to a hub."""

    name: str
    last_contact: datetime | None
    stale: bool
    """It is silent, or reports that it has lost contact with its API server."""
    silent: bool
    name_is_shared: bool
    """Two clusters are publishing under this name."""
    error: str


@dataclass(frozen=True, kw_only=True)
class JournalStatus:
    """What the server holds. `oldest` and `newest` are times of receipt."""

    oldest: datetime | None
    newest: datetime | None
    versions: int
    size_bytes: int
    max_size_bytes: int
    retention: timedelta
    error: str
    warning: str = ""


@dataclass(frozen=True, kw_only=True)
class OwnerKindStatus:
    """One watch of objects, from which workloads and labels are learnt."""

    kind: str
    api_group: str
    namespace: str
    known: bool
    """The objects are being watched. If not, their workloads are inferred from their names."""
    error: str


@dataclass(frozen=True, kw_only=True)
class SinkStatus:
    """One sink. Its counts begin when the server starts."""

    name: str
    type: str
    sending: bool
    """This replica is the one that delivers to the sink."""
    lag: timedelta | None
    delivered: int
    refused: int
    failures: int
    last_delivery: datetime | None
    error: str
    held: int = 0
    """Versions held back for a group, a digest or an archive's file, or unannounced problems."""


@dataclass(frozen=True, kw_only=True)
class RecorderStatus:
    """One replica's recorder. Its counts begin when the server starts."""

    written: int
    already_written: int
    """Facts that another replica, or an earlier run, had written."""
    dropped: int
    refused: int
    waiting: int
    error: str
    last_refusal: str


@dataclass(frozen=True, kw_only=True)
class Status:
    """The state of the replica that answered, which is at `address`."""

    address: str
    version: str
    cluster: str
    cluster_id: str = ""
    """The uid of the cluster's `kube-system` namespace, or empty if the server doesn't know it."""
    origin: str = field(metadata=_wire.enum("ORIGIN_"))
    """`kubernetes`, `kafka`, `file` or `demo`; `unspecified` for any that is added later."""
    sources: Sequence[SourceStatus]
    journal: JournalStatus
    owner_kinds: Sequence[OwnerKindStatus] = ()
    sinks: Sequence[SinkStatus] = ()
    sinks_error: str = ""
    """Why the last change to the sinks file was not applied."""
    api_level: int = 0
    """Rises when requests gain fields or enum values. It is 1 in release 0.2.0."""
    export_since: datetime | None = None
    export_until: datetime | None = None
    """With `export_since`: the window of the export that the server reads, if it reads one."""
    clusters: Sequence[ClusterStatus] = ()
    """On a hub: those that the caller may read."""
    recorder: RecorderStatus | None = None
    """None without `--record`, and for a caller who may not read the whole cluster."""
    omissions: Sequence[str] = ()
    """Sentences on what the server's source lacks, where no Gap or other field tells."""

    def to_dict(self) -> dict[str, Any]:
        """The status in proto3 JSON, as the REST API gives it, and so with no `address`."""
        plain = _wire.plain_fields(self)
        del plain["address"]
        return plain | {"apiLevel": self.api_level}


def status_of(response: _wire.Message, address: str) -> Status:
    journal = response.journal
    return Status(
        address=address,
        version=response.version,
        cluster=response.cluster,
        cluster_id=response.cluster_id,
        origin=_ORIGINS.get(response.origin, "unspecified"),
        sources=[
            SourceStatus(
                namespace=source.namespace,
                state=_STATES.get(source.state, "unspecified"),
                stale=source.stale,
                last_contact=_wire.optional_time(source, "last_contact"),
                error=source.error,
                partition=source.partition,
                backlog=source.backlog,
            )
            for source in response.sources
        ],
        journal=JournalStatus(
            oldest=_wire.optional_time(journal, "oldest"),
            newest=_wire.optional_time(journal, "newest"),
            versions=journal.versions,
            size_bytes=journal.size_bytes,
            max_size_bytes=journal.max_size_bytes,
            retention=_wire.duration(journal.retention),
            error=journal.error,
            warning=journal.warning,
        ),
        owner_kinds=[*map(_owner_kind_of, response.owner_kinds)],
        sinks=[*map(_sink_of, response.sinks)],
        sinks_error=response.sinks_error,
        api_level=response.api_level,
        export_since=_wire.optional_time(response, "export_since"),
        export_until=_wire.optional_time(response, "export_until"),
        clusters=[*map(_cluster_of, response.clusters)],
        recorder=_recorder_of(response.recorder) if response.HasField("recorder") else None,
        omissions=[*response.omissions],
    )


def _cluster_of(message: _wire.Message) -> ClusterStatus:
    return ClusterStatus(
        name=message.name,
        last_contact=_wire.optional_time(message, "last_contact"),
        stale=message.stale,
        silent=message.silent,
        name_is_shared=message.name_is_shared,
        error=message.error,
    )


def _owner_kind_of(message: _wire.Message) -> OwnerKindStatus:
    return OwnerKindStatus(
        kind=message.kind,
        api_group=message.api_group,
        namespace=message.namespace,
        known=message.known,
        error=message.error,
    )


def _recorder_of(message: _wire.Message) -> RecorderStatus:
    return RecorderStatus(
        written=message.written,
        already_written=message.already_written,
        dropped=message.dropped,
        refused=message.refused,
        waiting=message.waiting,
        error=message.error,
        last_refusal=message.last_refusal,
    )


def _sink_of(message: _wire.Message) -> SinkStatus:
    return SinkStatus(
        name=message.name,
        type=message.type,
        sending=message.sending,
        lag=_wire.duration(message.lag) if message.HasField("lag") else None,
        delivered=message.delivered,
        refused=message.refused,
        failures=message.failures,
        last_delivery=_wire.optional_time(message, "last_delivery"),
        error=message.error,
        held=message.held,
    )
