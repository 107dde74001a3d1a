"""Finds the contexts that lead to one cluster, so that each namespace is read through only one.

A context's address proves nothing: a cluster may have several, and a gateway may put several
clusters behind one. So two contexts are compared by the cluster's id. A user who may not read the
id is recognised by the events instead, whose uids no other cluster has.
"""

import asyncio
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from kubetide.client import ClientError, EventFilter
from kubetide.connect.cluster import ConnectOptions
from kubetide.connect.member import Filters, Member
from kubetide.connect.sign_in import Console

# Two contexts' newest events need to have only one in common, though one may lag behind.
_SAMPLE_EVENTS = 200


class MemberRequest(NamedTuple):
    """What one context is asked."""

    member: Member
    include: Filters
    exclude: Filters


class Overlaps:
    def __init__(self, options: ConnectOptions, console: Console) -> None:
        self._options, self._console = options, console
        self._sample_until = datetime.now(UTC)
        self._members: list[tuple[Member, str]] = []
        """With their clusters' ids, which are empty if unknown."""
        self._same_cluster: set[frozenset[str]] = set()
        self._samples: dict[tuple[str, frozenset[str]], set[str]] = {}
        self._adding = asyncio.Lock()

    async def add(self, members: Sequence[Member]) -> None:
        """Compares them with each other, and with all that were added before."""
        ids = await asyncio.gather(*map(self._cluster_id, members))
        async with self._adding:
            for member, cluster_id in zip(members, ids, strict=True):
                if cluster_id is not None:
                    await self._add(member, cluster_id)

    def without_overlap(
        self, request: MemberRequest, earlier: Iterable[Member]
    ) -> MemberRequest | None:
        """Leaves out what the `earlier` contexts read of the same cluster. None if that is all."""
        member = request.member
        duplicates = [each for each in earlier if {member.name, each.name} in self._same_cluster]
        if not duplicates:
            return request
        taken = {namespace for each in duplicates for namespace in each.namespaces}
        reads_all = any(not each.namespaces for each in duplicates)
        if reads_all or (member.namespaces and taken.issuperset(member.namespaces)):
            return None
        return request._replace(exclude=[*request.exclude, EventFilter(namespaces=sorted(taken))])

    async def _add(self, member: Member, cluster_id: str) -> None:
        duplicates = []
        for other, other_id in self._members:
            if cluster_id and other_id:
                is_same = cluster_id == other_id
            else:
                is_same = member.is_hub == other.is_hub and await self._share_an_event(
                    member, other
                )
            if is_same:
                duplicates.append(other.name)
        self._members.append((member, cluster_id))
        self._same_cluster.update(frozenset({member.name, name}) for name in duplicates)
        if duplicates:
            self._console.notify(
                f"{duplicates[0]} and {member.name} lead to the same cluster, so each event "
                "that both can read is shown once."
            )

    async def _cluster_id(self, member: Member) -> str | None:
        """Returns None if the context is refused, so that it never replaces one that works."""
        try:
            status = await member.client.status(
                member.readable_namespaces(self._options.namespaces),
                clusters=self._clusters_of(member),
            )
        except ClientError:
            return None
        return status.cluster_id

    async def _share_an_event(self, one: Member, other: Member) -> bool:
        limits = [frozenset(each.namespaces) for each in (one, other) if each.namespaces]
        common = frozenset.intersection(*limits) if limits else frozenset()
        if limits and not common:
            return False
        samples = await asyncio.gather(self._sample(one, common), self._sample(other, common))
        return not samples[0].isdisjoint(samples[1])

    async def _sample(self, member: Member, namespaces: frozenset[str]) -> set[str]:
        """The uids of the newest events in those namespaces, or else in all that are asked for."""
        if (key := (member.name, namespaces)) not in self._samples:
            chosen = EventFilter(
                namespaces=sorted(namespaces) or self._options.namespaces,
                clusters=self._clusters_of(member),
            )
            try:
                listing = await member.client.list(
                    [chosen], until=self._sample_until, limit=_SAMPLE_EVENTS, omit_object=True
                )
                self._samples[key] = {event.uid async for event in listing}
            except ClientError:
                # The command's own call will report it.
                self._samples[key] = set()
        return self._samples[key]

    def _clusters_of(self, member: Member) -> Sequence[str]:
        return self._options.clusters if member.is_hub else ()
