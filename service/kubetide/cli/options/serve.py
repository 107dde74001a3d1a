"""Parses the flags of `kubetide serve`, and checks that they fit together."""

import re
from collections.abc import Sequence
from typing import Any

import click

from kubetide.cli.options.flags import duration, spelt
from kubetide.journal.retention import MIB, MIN_SIZE
from kubetide.model import quantities
from kubetide.model.times import SECOND
from kubetide.owners.kinds import Kind, parse_kinds
from kubetide.server.settings import Address
from kubetide.sources.kafka import MAX_TOPICS

# Each namespace takes a connection to the API server, and space in every cursor.
_MAX_NAMESPACES = 200
# With a longer timeout plus its grace period, a dead watch could go unnoticed for over 90 s.
_MAX_WATCH_TIMEOUT = 70 * SECOND
_NAMESPACE = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
_CLUSTER_FLAGS = ("kubeconfig", "context")
METRIC_LABELS = ("namespace", "kind", "reason", "type", "reporter", "host", "node", "cluster")


def namespace(text: str) -> str:
    if not _NAMESPACE.fullmatch(text):
        raise ValueError(f"{text!r} is not a valid namespace name")
    return text


def address(text: str) -> Address:
    host, colon, port = text.rpartition(":")
    if not colon or not port.isdecimal() or int(port) > 65535:
        raise ValueError(f"{text!r} is not an address such as 127.0.0.1:8080 or [::]:8080")
    return Address(host.strip("[]") or "0.0.0.0", int(port))


def max_size(text: str) -> int:
    if (size := quantities.size(text)) < MIN_SIZE:
        raise ValueError(f"{text} is too small; the minimum is {MIN_SIZE // MIB}MiB")
    return size


def watch_timeout(text: str) -> int:
    if (timeout := duration(text)) > _MAX_WATCH_TIMEOUT:
        raise ValueError(f"{text} is too long; the maximum is 70s")
    return timeout


def labels(text: str) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(label.strip() for label in text.split(",")))
    for label in names:
        if label not in METRIC_LABELS:
            raise ValueError(f"{label!r} is not one of {', '.join(METRIC_LABELS)}")
    return names


def lease(text: str) -> tuple[str, str]:
    where, _, prefix = text.partition("/")
    try:
        return namespace(where), namespace(prefix)
    except ValueError:
        raise ValueError(f"{text!r} is not NAMESPACE/PREFIX, such as monitoring/kubetide") from None


def namespaces(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> tuple[str, ...]:
    names = dict.fromkeys(name for each in given for name in each.split(","))
    if len(names) > _MAX_NAMESPACES:
        raise click.BadParameter(
            f"the limit is {_MAX_NAMESPACES} namespaces; watch the whole cluster instead"
        )
    try:
        return tuple(map(namespace, names))
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def kinds(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> tuple[Kind, ...]:
    try:
        return parse_kinds(given)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def listed(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(",".join(given).replace(",", " ").split()))


def topics(context: click.Context, flag: click.Parameter, given: tuple[str, ...]) -> Sequence[str]:
    if len(names := listed(context, flag, given)) > MAX_TOPICS:
        raise click.BadParameter(f"the limit is {MAX_TOPICS} topics")
    return names


def refuse_conflicts(flags: dict[str, Any]) -> None:
    """Raises if a flag lacks another that it needs, or conflicts with one."""

    def given(*names: str) -> list[str]:
        return [spelt(name) for name in names if flags[name]]

    replacements = given("demo", "from_file", "from_archive", "from_kafka")
    # The kubeconfig still serves to check tokens, and to hold a hub's Leases.
    checks_tokens = "kubernetes" in (flags["auth"], flags["metrics_auth"])
    needs_cluster = checks_tokens or (flags["from_kafka"] and flags["sinks_lease"])
    cluster_only = [] if flags["from_archive"] else given("namespace")
    cluster_only += given(
        "peer", "workload_kind", "record", *(() if needs_cluster else _CLUSTER_FLAGS)
    )
    if replacements and len(clashing := replacements + cluster_only) > 1:
        raise click.ClickException(f"{clashing[0]} cannot be used with {clashing[1]}.")
    if (for_hub := given("kafka_topic", "kafka_config")) and not flags["from_kafka"]:
        raise click.ClickException(f"{for_hub[0]} needs --from-kafka.")
    if flags["demo_clusters"] > 1 and not flags["demo"]:
        raise click.ClickException("--demo-clusters needs --demo.")
    if flags["forget_cluster"] and not (flags["from_kafka"] or flags["demo_clusters"] > 1):
        raise click.ClickException("--forget-cluster needs --from-kafka.")
    if flags["sinks_lease"] and given("demo", "from_file", "from_archive"):
        raise click.ClickException(f"{replacements[0]} cannot be used with --sinks-lease.")
    if flags["sinks_lease"] and not flags["sinks"]:
        raise click.ClickException("--sinks-lease needs --sinks.")
    if flags["sinks_only_replica"] and not flags["sinks_lease"]:
        raise click.ClickException("--sinks-only-replica needs --sinks-lease.")
    if (for_owners := given("workload_kind", "record")) and flags["workloads"] == "off":
        raise click.ClickException(f"{for_owners[0]} cannot be used with --workloads off.")
    if flags["record_messages"] and not flags["record"]:
        raise click.ClickException("--record-messages needs --record.")
    if flags["peer_plaintext"] and (for_tls := given("peer_ca_file", "peer_tls_server_name")):
        raise click.ClickException(f"--peer-plaintext cannot be used with {for_tls[0]}.")
    for_peers = given("peer_ca_file", "peer_tls_server_name", "peer_token_file", "peer_plaintext")
    if for_peers and not flags["peer"]:
        raise click.ClickException(f"{for_peers[0]} needs --peer.")
    if flags["strict"] and not given("from_file", "from_archive"):
        raise click.ClickException("--strict needs --from-file or --from-archive.")
    if (selecting := given("since", "until", "cluster")) and not flags["from_archive"]:
        raise click.ClickException(f"{selecting[0]} needs --from-archive.")
    if len(given("tls_cert", "tls_key")) == 1:
        raise click.ClickException("--tls-cert and --tls-key must be given together.")
    for_auth = given("auth_audience", "auth_extra_audience", "auth_outage_grace")
    if for_auth and flags["auth"] != "kubernetes":
        raise click.ClickException(f"{for_auth[0]} needs --auth kubernetes.")
    for address in (flags["grpc_listen"], flags["http_listen"]):
        if not flags["auth"] and not address.is_loopback:
            raise click.ClickException(
                f"other machines can reach {address}. "
                "Give --auth kubernetes, or --auth none to let anyone read every event."
            )
