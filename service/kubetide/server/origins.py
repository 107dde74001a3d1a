"""Opens the journal and the source that the settings ask for."""

import re
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any, NamedTuple

from kubetide.api.kubetide.v1 import Origin
from kubetide.core import times
from kubetide.core.convert import Converter
from kubetide.core.coverage import WHOLE_CLUSTER
from kubetide.core.upstream import Upstream
from kubetide.journal.journal import Journal, open_journal
from kubetide.journal.retention import Retention
from kubetide.server.settings import Settings
from kubetide.sources.demo import DemoSource

if TYPE_CHECKING:
    from kubetide.apiserver.connection import ApiServer


class Intake(NamedTuple):
    journal: Journal
    upstream: Upstream
    run: Callable[[], Coroutine[Any, Any, None]] | None
    """Feeds the journal for ever. A file has been read already, and has none."""
    description: str


async def connect_to_cluster(settings: Settings, stack: AsyncExitStack) -> "ApiServer":
    # kubernetes_asyncio takes 0.3 s and 40 MB to import, which a demo or a file need not pay.
    from kubetide.apiserver.connection import connect
    from kubetide.apiserver.credentials import Credentials

    credentials = Credentials.find(settings.kubeconfig, settings.context)
    return await stack.enter_async_context(connect(credentials))


async def open_intake(
    settings: Settings, server: "ApiServer | None", stack: AsyncExitStack
) -> Intake:
    converter = Converter(settings.cluster_name, settings.encoder)
    retention = Retention(settings.retention, settings.max_size)

    async def journal_named(name: str) -> Journal:
        path = settings.data_dir / f"{name}.db"
        return await stack.enter_async_context(open_journal(path, retention))

    if settings.from_file:
        from kubetide.sources.file import open_dump

        dump = open_dump(settings.from_file, converter, retention, settings.data_dir)
        journal, upstream = await stack.enter_async_context(dump)
        return Intake(journal, upstream, None, settings.from_file)

    if settings.demo:
        journal, upstream = await journal_named("demo"), Upstream(Origin.DEMO, [WHOLE_CLUSTER])
        return Intake(journal, upstream, DemoSource(journal, upstream, converter).run, "a demo")

    from kubetide.sources.kubernetes.cluster import ClusterSource

    assert server is not None
    # A pod's volume belongs to its cluster, even if the API server's address changes.
    address = re.sub(r"[^\w.-]+", "_", server.address.split("://")[-1].split("@")[-1])[:200]
    journal = await journal_named("in-cluster" if server.in_cluster else f"cluster-{address}")
    upstream = Upstream(Origin.KUBERNETES, settings.namespace or [WHOLE_CLUSTER])
    for name, health in upstream.sources.items():
        health.last_contact = journal.coverage.current.source(name).heard_at
    watch_seconds = settings.watch_timeout // times.SECOND
    source = ClusterSource(server, journal, upstream, converter, watch_seconds)
    return Intake(journal, upstream, source.run, server.address)
