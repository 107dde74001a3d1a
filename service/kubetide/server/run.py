"""Starts every part, runs until told to stop, and stops within a deadline."""

import asyncio
import signal
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from typing import NamedTuple

import structlog

from kubetide import __version__
from kubetide.access.guard import AllowAll, Guard
from kubetide.feed.feed import Feed
from kubetide.grpc.server import serve_grpc
from kubetide.grpc.services import feed_services
from kubetide.http.app import create_app
from kubetide.metrics.app import Metrics, starting_app
from kubetide.metrics.recorder import of_recorder
from kubetide.model.times import SECOND
from kubetide.runtime.sockets import shrink_tls_read_buffers
from kubetide.server.listeners import address_of, listen, serve_http
from kubetide.server.process import connections_that_fit, raise_file_limit, tune_collections
from kubetide.server.settings import Address, Settings
from kubetide.server.sources import choose_source, connect_to_cluster, open_source
from kubetide.sources.source import Loop

log = structlog.get_logger()

# How long streams have to take their UNAVAILABLE. A stuck subscriber is cut off after it.
_DRAIN_SECONDS = 1.0
# Connections allowed beyond one for each subscriber, for those that only query.
_SPARE_CONNECTIONS = 1000


class Addresses(NamedTuple):
    grpc: Address
    http: Address
    metrics: Address


async def serve(settings: Settings, on_serving: Callable[[Addresses, Feed], None]) -> None:
    """Runs until it is cancelled. If any of its loops dies, so does it."""
    async with AsyncExitStack() as stack:
        grpc_port = stack.enter_context(listen(settings.grpc_listen, "--grpc-listen"))
        http_port = stack.enter_context(listen(settings.http_listen, "--http-listen"))
        metrics_port = stack.enter_context(listen(settings.metrics_listen, "--metrics-listen"))
        loops: list[Loop] = []

        grpc_tls = http_tls = None
        if settings.tls_cert and settings.tls_key:
            from kubetide.access.tls import Certificate

            certificate = Certificate(settings.tls_cert, settings.tls_key)
            grpc_tls, http_tls = certificate.context("h2"), certificate.context("http/1.1")
            loops.append(certificate.keep_fresh)
        metrics_tls = http_tls if settings.metrics_use_tls else None

        source, server = await choose_source(settings, stack)
        checks_tokens = "kubernetes" in (settings.auth, settings.metrics_auth)
        if not server and (checks_tokens or settings.sinks_lease):
            server = await connect_to_cluster(settings, stack)
        guard: Guard = AllowAll()
        check_scraper = None
        if server and checks_tokens:
            from kubetide.access.kubernetes import KubernetesGuard

            grace = settings.auth_outage_grace / SECOND
            kubernetes = await stack.enter_async_context(
                KubernetesGuard(server, settings.auth_audience, grace, settings.auth_extra_audience)
            )
            if settings.auth == "kubernetes":
                guard = kubernetes
            if settings.metrics_auth == "kubernetes":
                check_scraper = kubernetes.check_metrics

        # Converting a journal, or loading a dump, can outlast a liveness probe's patience.
        async with serve_http(starting_app(), metrics_port.dup(), metrics_tls, _SPARE_CONNECTIONS):
            ingest = await open_source(source, settings, stack)
        journal, upstream = ingest.journal, ingest.health
        loops += ingest.loops
        if not upstream.is_finite:
            loops.append(journal.compactor.run)
        feed = Feed(journal, upstream, guard, settings.cluster_name, settings.max_subscribers)
        feed.status_parts += ingest.status_parts
        loops.append(feed.follower.run)
        metrics = Metrics(
            journal,
            upstream,
            feed,
            labels=settings.metrics_labels,
            max_series=settings.metrics_max_series,
            series_ttl=settings.metrics_series_ttl,
        )
        if recorder_status := ingest.recorder_status:
            metrics.parts.append(lambda revealed: of_recorder(recorder_status(), revealed))
        run_sinks = None
        if settings.sinks:
            from kubetide.server.sinks import attach_sinks

            run_sinks = attach_sinks(settings, feed, metrics, journal.path, server, stack)
        http_app = create_app(
            feed,
            argocd_namespace=settings.argocd_namespace,
            local_only=settings.auth == "none" and settings.http_listen.is_loopback,
            observe=metrics.observe_call,
        )
        max_connections = connections_that_fit(settings.max_subscribers + _SPARE_CONNECTIONS)
        for app, port, tls in (
            (metrics.create_app(check_scraper), metrics_port, metrics_tls),
            (http_app, http_port, http_tls),
        ):
            await stack.enter_async_context(serve_http(app, port, tls, max_connections))
        await stack.enter_async_context(
            serve_grpc(
                feed_services(feed, settings.argocd_namespace),
                grpc_port,
                grpc_tls,
                feed.is_ready,
                metrics.observe_call,
                max_connections,
            )
        )
        stack.push_async_callback(_drain, feed)

        addresses = Addresses(*map(address_of, (grpc_port, http_port, metrics_port)))
        log.info(
            "serving",
            version=__version__,
            source=ingest.description,
            journal=str(journal.path),
            **{name: str(address) for name, address in addresses._asdict().items()},
        )
        on_serving(addresses, feed)
        async with asyncio.TaskGroup() as tasks:
            for loop in loops:
                tasks.create_task(loop(), name=loop.__qualname__)
            # In this task, so that the sinks stop before the other loops do. Subscribers then go
            # on getting events while a sink waits for its last answer.
            await (run_sinks() if run_sinks else asyncio.Event().wait())


async def _drain(feed: Feed) -> None:
    log.info("stopping")
    feed.close()
    for _ in range(int(_DRAIN_SECONDS / 0.02)):
        await asyncio.sleep(0.02)
        if not feed.subscriptions and not feed.problem_watches:
            break


def run_until_signalled(settings: Settings, on_serving: Callable[[Addresses], None]) -> None:
    raise_file_limit()
    shrink_tls_read_buffers()

    def started(addresses: Addresses, feed: Feed) -> None:
        tune_collections(feed.subscriptions)
        on_serving(addresses)

    async def main() -> None:
        serving = asyncio.create_task(serve(settings, started), name="serve")
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(
                number, lambda: serving.cancelling() or serving.cancel()
            )
        with suppress(asyncio.CancelledError):
            await serving

    asyncio.run(main())
