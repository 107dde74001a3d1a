"""Runs a cluster's sources together, and starts them all over when its history restarts."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

import structlog

from kubetide.apiserver.connection import ApiError, ApiServer
from kubetide.core import times
from kubetide.core.convert import Converter
from kubetide.core.upstream import Probe, Upstream
from kubetide.journal.errors import WriteFailed
from kubetide.journal.journal import Journal
from kubetide.sources.kubernetes.events_api import EventsApi
from kubetide.sources.kubernetes.follower import Follower, Rewound

log = structlog.get_logger()

# Readers' cursors ask for probes, and a probe is costly to the API server.
_SECONDS_BETWEEN_ASKED_PROBES = 2
# Each holds a page in memory, and many seats in the API server.
_LISTS_AT_ONCE = 3


@dataclass(frozen=True)
class ClusterSource:
    server: ApiServer
    journal: Journal
    upstream: Upstream
    converter: Converter
    watch_seconds: int

    async def run(self) -> None:
        while True:
            try:
                await self._follow_all()
            except* Rewound as group:
                rewind = next(each for each in group.exceptions if isinstance(each, Rewound))
                log.warning("the cluster's history has restarted", head=rewind.head)
                await self._begin_era(rewind)

    async def _follow_all(self) -> None:
        list_slots = asyncio.Semaphore(_LISTS_AT_ONCE)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._probe_when_asked(), name="probes")
            for name in self.upstream.sources:
                follower = Follower(
                    name,
                    EventsApi(self.server, name),
                    self._probe,
                    list_slots,
                    self.journal,
                    self.upstream,
                    self.converter,
                    self.watch_seconds,
                )
                tasks.create_task(follower.run(), name=f"source {name or '*'}")

    async def _begin_era(self, rewind: Rewound) -> None:
        # By the time a full disk has room, the head may have passed the old one again.
        while True:
            with suppress(WriteFailed):
                return await self.journal.begin_era(rewind.head, rewind.asked_at)
            await asyncio.sleep(1)

    async def _probe(self, api: EventsApi) -> Probe:
        known, asked_at = self.journal.coverage.current.seen.last_head, times.now()
        head = await api.head()
        if head < known:
            raise Rewound(head, asked_at)
        await self.journal.note_head(head, asked_at)
        probe = Probe(asked_at, head)
        self.upstream.probe = max(self.upstream.probe, probe)
        return probe

    async def _probe_when_asked(self) -> None:
        while await self.upstream.probe_wanted.wait():
            self.upstream.probe_wanted.clear()
            # All sources share one head, so any that works will do. If none does, each probes
            # on reconnecting.
            working = [name for name, health in self.upstream.sources.items() if not health.error]
            with suppress(ApiError, WriteFailed):
                if working:
                    await self._probe(EventsApi(self.server, working[0]))
            await asyncio.sleep(_SECONDS_BETWEEN_ASKED_PROBES)
