"""`kubetide serve`."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import platformdirs
from click.core import ParameterSource

from kubetide.cli.options import serve as serve_values
from kubetide.cli.options.flags import archive_url, duration, variable_of
from kubetide.cli.options.selection import window_from
from kubetide.cli.options.serve import METRIC_LABELS, refuse_conflicts
from kubetide.model.errors import StartupError
from kubetide.server.settings import Settings

if TYPE_CHECKING:
    from kubetide.server.run import Addresses


def _flag(name: str, metavar: str | None, text: str, **options: Any) -> Callable[[Any], Any]:
    options.setdefault("show_default", bool(options.get("default")))
    return click.option(name, metavar=metavar, help=text, envvar=variable_of(name), **options)


def _archive_flag(name: str, metavar: str, text: str, **options: Any) -> Callable[[Any], Any]:
    """It has no variable, since one that is already set for another purpose would stop a server."""
    return click.option(name, metavar=metavar, help=f"With --from-archive: {text}", **options)


class _DumpPath(click.Path):
    # Click would split the variable at colons, which the names of dated files have.
    envvar_list_splitter = "\n"


_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command(
    epilog="""\b
Examples:
  kubetide serve --demo                          no cluster needed
  kubetide serve                                 the cluster that kubectl uses
  kubetide serve --namespace a --namespace b     two namespaces
  kubetide serve --from-file events.json         a saved dump
  kubetide serve --from-kafka kafka:9092         a fleet, as its hub"""
)
@_flag(
    "--kubeconfig",
    "PATH",
    "The kubeconfig to use. The default is kubectl's, or in a pod its service account.",
    type=_FILE,
)
@_flag("--context", "NAME", "The kubeconfig context to watch.")
@_flag(
    "--namespace",
    "NS",
    "Watch only this namespace. Repeatable.",
    multiple=True,
    callback=serve_values.namespaces,
)
@_flag(
    "--from-file",
    "PATH",
    "Serve a saved file, folder, tar or zip, or - for standard input. Repeatable.",
    type=_DumpPath(allow_dash=True, readable=False),
    multiple=True,
)
@_flag(
    "--from-archive",
    "URL",
    "Serve what an archive sink wrote to s3://, gs://, az:// or a folder.",
    type=archive_url,
)
@_archive_flag("--since", "TIME", "start at this time, such as 30d (ago) or 2026-01-31.")
@_archive_flag("--until", "TIME", "end at this time.")
@_archive_flag(
    "--cluster",
    "NAME",
    "only this cluster. Repeatable.",
    multiple=True,
    callback=serve_values.listed,
)
@_flag(
    "--strict",
    None,
    "Fail if any part of --from-file or --from-archive cannot be read.",
    is_flag=True,
)
@_flag("--demo", None, "Play a recording instead of watching a cluster.", is_flag=True)
@_flag(
    "--demo-clusters",
    "N",
    "With --demo: play a fleet of this many clusters.",
    type=click.IntRange(1, 1000),
    default=1,
)
@_flag(
    "--from-kafka",
    "HOST:PORT",
    "Run as a hub, and serve the fleet that publishes to these brokers. Repeatable.",
    multiple=True,
    callback=serve_values.listed,
)
@_flag(
    "--kafka-topic",
    "NAME",
    "A topic for the hub to read. Repeatable.",
    multiple=True,
    callback=serve_values.topics,
    show_default="kubetide",
)
@_flag(
    "--kafka-config",
    "FILE",
    "A file with the hub's TLS and SASL options, written as for a Kafka sink.",
    type=_FILE,
)
@_flag(
    "--silent-after",
    "DURATION",
    "A hub reports a cluster as silent after this long without a record from it.",
    type=duration,
    default="90s",
)
@_flag(
    "--forget-cluster",
    "NAME",
    "A retired cluster, whose silence a hub does not report. Repeatable.",
    multiple=True,
    callback=serve_values.listed,
)
@_flag("--cluster-name", "NAME", "The name to put in each event's `cluster` field.", default="")
@_flag(
    "--workloads",
    None,
    "Find each event's workload and labels by watching pods and their owners, if permitted.",
    type=click.Choice(["auto", "off"]),
    default="auto",
)
@_flag(
    "--workload-kind",
    "KIND",
    "Also watch this kind, such as rollouts.argoproj.io. Repeatable.",
    multiple=True,
    callback=serve_values.kinds,
)
@_flag(
    "--record",
    None,
    "Write Events to the cluster for OOM kills, exit codes, disruptions and rollouts.",
    is_flag=True,
)
@_flag(
    "--record-messages",
    None,
    "With --record: include termination messages and change causes, which can hold secrets.",
    is_flag=True,
)
@_flag(
    "--record-rate",
    "N",
    "With --record: the most Events to write in a second.",
    type=click.IntRange(1, 1000),
    default=Settings.record_rate,
)
@_flag(
    "--watch-timeout",
    "DURATION",
    "How often watches are renewed. Keep it under any proxy's idle timeout.",
    type=serve_values.watch_timeout,
    default="60s",
)
@_flag(
    "--data-dir",
    "PATH",
    "Where journals are kept, one for each API server.",
    type=click.Path(path_type=Path),
    default=lambda: platformdirs.user_data_dir("kubetide"),
    show_default="the user's data directory",
)
@_flag("--retention", "DURATION", "How long events are kept.", type=duration, default="7d")
@_flag(
    "--max-size",
    "SIZE",
    "The most disk space that the journal may use.",
    type=serve_values.max_size,
    default="1GiB",
)
@_flag(
    "--confirm-retention",
    "DURATION",
    "To lower --retention by more than half, repeat its new value here.",
    type=duration,
)
@_flag(
    "--confirm-max-size",
    "SIZE",
    "To lower --max-size by more than half, repeat its new value here.",
    type=serve_values.max_size,
)
@_flag(
    "--grpc-listen",
    "ADDRESS",
    "Where to serve gRPC.",
    type=serve_values.address,
    default="127.0.0.1:50051",
)
@_flag(
    "--http-listen",
    "ADDRESS",
    "Where to serve REST and the web page.",
    type=serve_values.address,
    default="127.0.0.1:8080",
)
@_flag(
    "--metrics-listen",
    "ADDRESS",
    "Where to serve /metrics, /healthz and /readyz.",
    type=serve_values.address,
    default="127.0.0.1:8081",
)
@_flag(
    "--auth",
    None,
    "How clients are authenticated. Required unless the server listens only on loopback.",
    type=click.Choice(["none", "kubernetes"]),
)
@_flag(
    "--metrics-auth",
    None,
    "How scrapers of /metrics are authenticated. With kubernetes, that port uses --tls-cert too.",
    type=click.Choice(["none", "kubernetes"]),
    show_default="as --auth",
)
@_flag(
    "--auth-audience", "NAME", "Accept only tokens for this audience. Repeatable.", multiple=True
)
@_flag("--auth-extra-audience", "NAME", "Also accept service accounts' tokens for this audience.")
@_flag(
    "--auth-outage-grace",
    "DURATION",
    "While the API server is down, keep allowing clients that it allowed this recently.",
    type=lambda text: 0 if text in ("0", "0s") else duration(text),
    default="0",
)
@_flag("--tls-cert", "PATH", "The certificate chain for gRPC and HTTP, in PEM.", type=_FILE)
@_flag("--tls-key", "PATH", "The certificate's private key, in PEM.", type=_FILE)
@_flag(
    "--max-subscribers",
    "N",
    "The maximum number of concurrent watches.",
    type=click.IntRange(1),
    default=2000,
)
@_flag(
    "--peer",
    "HOST:PORT",
    "Another replica, to ask for events that the API server no longer has. Repeatable.",
    multiple=True,
    callback=serve_values.listed,
)
@_flag("--peer-ca-file", "PATH", "Use TLS with peers, and trust this CA.", type=_FILE)
@_flag("--peer-tls-server-name", "NAME", "Use TLS with peers, and expect this name.")
@_flag("--peer-token-file", "PATH", "A file with the token to send to peers.", type=_FILE)
@_flag("--peer-plaintext", None, "Send peers a token without TLS.", is_flag=True)
@_flag("--sinks", "FILE", "Deliver events to the sinks in this file.", type=_FILE)
@_flag(
    "--sinks-lease",
    "NAMESPACE/PREFIX",
    "Keep each sink's cursor in a Lease, which also picks the replica that sends.",
    type=serve_values.lease,
)
@_flag(
    "--sinks-only-replica",
    None,
    "No other replica shares these Leases, so send even while the API server is down.",
    is_flag=True,
)
@_flag(
    "--metrics-labels",
    "LIST",
    f"The labels of kubetide_events_total, from {', '.join(METRIC_LABELS)}. "
    "A fleet's default has cluster too.",
    type=serve_values.labels,
    default="namespace,kind,reason,type",
)
@_flag(
    "--metrics-max-series",
    "N",
    "The maximum number of series in each metric about events.",
    type=click.IntRange(10),
    default=5000,
)
@_flag(
    "--metrics-series-ttl",
    "DURATION",
    "How long an idle series is kept.",
    type=duration,
    default="2h",
)
@_flag(
    "--argocd-namespace",
    "NS",
    "The default namespace of the Argo CD endpoints.",
    type=serve_values.namespace,
    default="argocd",
)
@_flag(
    "--encoder",
    None,
    "The protobuf encoder. Both write the same bytes, and betterproto is the slower reference.",
    type=click.Choice(["fast", "betterproto"]),
    default="fast",
)
@_flag(
    "--log-level",
    None,
    "The lowest level of message to log.",
    type=click.Choice(["debug", "info", "warning", "error"]),
    default="info",
)
def serve(**flags: Any) -> None:
    """Watch a cluster's events, keep them, and serve them.

    Every flag can also be an environment variable: --max-size is KUBETIDE_MAX_SIZE.
    """
    refuse_conflicts(flags)
    flags["auth"] = flags["auth"] or "none"
    flags["metrics_auth"] = flags["metrics_auth"] or flags["auth"]
    is_fleet = flags["from_kafka"] or flags["demo_clusters"] > 1
    source = click.get_current_context().get_parameter_source("metrics_labels")
    if is_fleet and source is ParameterSource.DEFAULT:
        flags["metrics_labels"] += ("cluster",)
    flags["since"], flags["until"] = window_from(flags)
    settings = Settings(**flags)

    from kubetide.server.logs import configure_logs
    from kubetide.server.run import run_until_signalled

    configure_logs(settings.log_level)
    try:
        run_until_signalled(settings, partial(_print_addresses, settings))
    except StartupError as error:
        raise click.ClickException(str(error)) from None


def _print_addresses(settings: Settings, addresses: "Addresses") -> None:
    # A sink may be writing JSON lines to the pipe.
    if not (sys.stdout.isatty() or (settings.demo and not settings.sinks)):
        return
    scheme = "https" if settings.tls_cert else "http"
    metrics_scheme = "https" if settings.metrics_use_tls else "http"
    command = sys.argv[0] if sys.argv[0].endswith("kubetide") else "kubetide"
    server = "" if addresses.grpc == ("127.0.0.1", 50051) else f" --server {addresses.grpc}"
    click.echo(
        f"\n  Web page   {scheme}://{addresses.http}/"
        f"\n  Terminal   {command} events -f{server}"
        f"\n  gRPC       {addresses.grpc}"
        f"\n  Metrics    {metrics_scheme}://{addresses.metrics}/metrics\n"
    )
    if settings.demo:
        click.echo(f"  This is a recording. For the cluster that kubectl uses: {command} serve\n")
