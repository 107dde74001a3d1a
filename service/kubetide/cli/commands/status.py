"""`kubetide status`."""

from __future__ import annotations

from collections.abc import AsyncIterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from kubetide.cli.options import common
from kubetide.cli.options.flags import refuse_together
from kubetide.cli.options.target import Target, target_of
from kubetide.cli.output import terminal

if TYPE_CHECKING:
    from kubetide.client import Status


@click.command(
    epilog=f"""\b
Examples:
  kubetide status
  kubetide status -n shop                   with rights only in shop
  kubetide status --server a:50051,b:50051  each replica
  kubetide status --cluster 'prod-*'        some of a hub's clusters

{common.HELP_NOTES}"""
)
@common.output_option("table", "json", text="Print as a table, or as json (one server per line).")
@common.namespace_options
@common.cluster_option
@common.connection_options
@click.pass_context
def status(
    context: click.Context, /, namespace: list[str], cluster: list[str], output: str, **_: Any
) -> None:
    """Show a server's health and history.

    The exit status is 1 if a server cannot be reached, a source is failing or stale, the
    journal cannot be written, a sink or the recorder is failing, or a hub's cluster is unhealthy.
    """
    refuse_together(context, "namespace", "all_namespaces")
    target = target_of(context)

    from kubetide.cli import session

    is_healthy = session.run_until_stopped(_show(target, namespace, cluster, output == "json"))
    context.exit(0 if is_healthy else 1)


async def _show(target: Target, namespaces: list[str], clusters: list[str], as_json: bool) -> bool:
    """Returns whether every server is healthy. It asks each, as failover would hide a fault."""
    from kubetide.cli.output import status_report
    from kubetide.cli.output.event_printers import json_line

    # A wildcard would be refused to a reader of only some clusters, and naming none gives those.
    asked = [] if "*" in clusters else clusters
    if target.via_kubeconfig:
        from kubetide.cli.contexts import statuses

        answers = statuses(target.via_kubeconfig, namespaces, asked)
    else:
        answers = _statuses(target, namespaces, asked)
    all_healthy, separator = True, list[str]()
    async for server, status in answers:
        if isinstance(status, str):
            document = {"error": status}
            rows = [("Server", server, ""), ("Health", status, terminal.RED)]
            all_healthy = False
        else:
            status = replace(status, address=server)
            document, rows = status.to_dict(), [*status_report.report_rows(status, clusters)]
            all_healthy &= not status_report.health_faults(status, clusters)
        if as_json:
            terminal.write([json_line({"address": server} | document)])
        else:
            terminal.write(separator)
            status_report.print_rows(rows)
            separator = [""]
    return all_healthy


async def _statuses(
    target: Target, namespaces: list[str], clusters: list[str]
) -> AsyncIterator[tuple[str, Status | str]]:
    from kubetide.cli import fleet, session
    from kubetide.cli.output import status_report

    for server in target.servers:
        answer: Status | str
        try:
            one = replace(target, servers=[server])
            async with session.connect(one, namespaces, clusters) as client:
                answer = await client.status(namespaces, clusters=clusters)
                if unknown := status_report.unmatched_clusters(answer, clusters):
                    whole = await fleet.status_of(client, namespaces) or answer
                    advice = fleet.suggest_cluster(unknown, status_report.cluster_names(whole))
                    terminal.notify(f"no cluster matches {unknown[0]!r}. {advice}")
        except click.UsageError:
            raise
        except click.ClickException as error:
            if len(target.servers) == 1:
                raise
            answer = error.message
        yield server, answer
