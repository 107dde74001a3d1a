"""Looks up a hub's clusters, for the notices and suggestions that commands print."""

import asyncio
import shlex
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from kubetide.cli.options.selection import EventSelection
from kubetide.client import Client, ClientError, ClusterStatus, Status
from kubetide.filters.clusters import FLEET_GROUP, can_select
from kubetide.filters.suggestions import closest
from kubetide.filters.wildcards import matches

if TYPE_CHECKING:
    from kubetide.connect.view import View

# A command's result never depends on these lookups, so they should not delay it much.
_TIMEOUT_SECONDS = 3
_MAX_SUGGESTED_CLUSTERS = 5


async def status_of(
    client: "Client | View", namespaces: Sequence[str], clusters: Sequence[str] = ()
) -> Status | None:
    """Returns the status, with the clusters that the user may read, or None if that fails."""
    # Of several contexts, no one status stands for all.
    if isinstance(client, Client) or not client.is_merged:
        with suppress(ClientError, TimeoutError):
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                try:
                    return await client.status(namespaces)
                except ClientError as error:
                    # The hub of a large fleet does not work out which clusters are the reader's.
                    if error.code != "PERMISSION_DENIED" or not clusters:
                        raise
                    return await client.status(namespaces, clusters=clusters)
    return None


async def has_several(client: "Client | View", selection: EventSelection) -> bool:
    status = await status_of(client, selection.namespaces, selection.clusters)
    return status is not None and len(status.clusters) > 1


def stale_among(status: Status | None, selection: EventSelection) -> list[ClusterStatus] | None:
    """Returns the selected clusters that are stale. None if the hub itself has lost Kafka."""
    if not (status and status.clusters) or any(each.stale for each in status.sources):
        return None
    return [
        each
        for each in status.clusters
        if each.stale and can_select(selection.include, selection.exclude, each.name)
    ]


def unmatched(patterns: Sequence[str], names: Sequence[str]) -> list[str]:
    return [each for each in patterns if not any(matches(each, name) for name in names)]


def suggest_cluster(typed: Sequence[str], names: Sequence[str]) -> str:
    if near := closest(typed, names):
        return f"Did you mean --cluster {' or '.join(map(shlex.quote, near))}?"
    return "`kubetide status` lists the clusters."


def is_cluster_denied(error: ClientError) -> bool:
    return error.code == "PERMISSION_DENIED" and FLEET_GROUP in error.message


def permission_advice(status: Status | None, typed: Sequence[str]) -> str:
    """Suggests the flags to use after a hub has denied permission."""
    names = [each.name for each in status.clusters] if status else []
    if not names:
        return "Use --cluster and -n to select only what you may read."
    if near := closest(unmatched(typed, names), names):
        return f"Did you mean --cluster {shlex.quote(near[0])}?"
    if len(names) > _MAX_SUGGESTED_CLUSTERS:
        return (
            f"Name clusters that you may read, with no wildcard, as in --cluster "
            f"{shlex.quote(names[0])}. `kubetide status` lists all {len(names):,}."
        )
    return f"Name the clusters that you may read: --cluster {shlex.quote(','.join(names))}"
