"""The application on the metrics port."""

from collections.abc import Sequence

from aiohttp import web
from prometheus_client import CollectorRegistry, Counter
from prometheus_client.aiohttp import make_aiohttp_handler

from kubetide.core.upstream import Upstream
from kubetide.feed.feed import Feed
from kubetide.journal.journal import Journal
from kubetide.journal.writer import Commit


class Metrics:
    def __init__(
        self,
        journal: Journal,
        upstream: Upstream,
        feed: Feed,
        *,
        labels: Sequence[str],
        max_series: int,
        series_ttl: int,
    ) -> None:
        self._feed = feed
        self._registry = CollectorRegistry()
        self._events = Counter(
            "kubetide_events",
            "Occurrences of Kubernetes Events.",
            ["namespace", "kind", "reason", "type"],
            registry=self._registry,
        )
        journal.listeners.append(self._count)

    def observe_call(self, method: str, code: str) -> None:
        pass

    def create_app(self) -> web.Application:
        app = web.Application()
        app.router.add_get("/metrics", make_aiohttp_handler(self._registry))
        app.router.add_get("/healthz", self._healthz)
        app.router.add_get("/readyz", self._readyz)
        return app

    def _count(self, commit: Commit) -> None:
        if not commit.is_first_snapshot:
            for each in commit.records:
                labels = (each.namespace, each.regarding_kind, each.reason, each.type)
                self._events.labels(*labels).inc(each.rise)

    async def _healthz(self, _: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def _readyz(self, _: web.Request) -> web.Response:
        if self._feed.is_ready():
            return web.Response(text="ok\n")
        return web.Response(status=503, text="not ready\n")
