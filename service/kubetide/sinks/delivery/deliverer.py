"""Delivers items to a receiver: within its rate limit, with retries, and around refusals.

An item is acknowledged, which lets the cursor pass it, in only two cases: the receiver took it, or
the receiver took a Gap that covers it.
"""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple, TypeVar

import structlog

from kubetide.api.kubetide.v1 import Gap, GapKind, GapProvenance
from kubetide.model import times
from kubetide.options.base import Unusable
from kubetide.runtime.tasks import retry_delay, retry_delays
from kubetide.sinks.delivery.pacing import Channel, ItemLimit
from kubetide.sinks.health import SinkHealth, presentable
from kubetide.sinks.receiver import (
    Announcement,
    Delivered,
    Delivery,
    Digest,
    EventVersion,
    Item,
    Outcome,
    Receiver,
    Refused,
    SinkProgress,
    TryAgain,
    channel_key,
    id_of,
)

log = structlog.get_logger()

FIRST_PAUSE_SECONDS = 0.25
LONGEST_PAUSE_SECONDS = 10.0
_LONGEST_RETRY_AFTER_SECONDS = 600
# A dump or an edge can give an event any uid, and a Gap must stay small enough to be taken.
_MAX_ID_CHARACTERS = 100
# The most requests in flight, over all channels. A receiver without channels has only one.
_MAX_REQUESTS = 8
# When this many channels are known, the idle ones are forgotten.
_MAX_IDLE_CHANNELS = 1000

_T = TypeVar("_T")


def retry_pauses() -> Iterator[float]:
    """Exponential back-off with jitter, in seconds. It never ends."""
    return retry_delays(FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS)


async def guarded(call: Awaitable[_T]) -> _T | TryAgain:
    """Turns a receiver's exception into a TryAgain, so that it stops nothing else."""
    try:
        return await call
    except Unusable as error:
        return TryAgain(str(error), needs_operator=True)
    except Exception as error:
        return TryAgain(f"{type(error).__name__}: {error}")


class _Extent(NamedTuple):
    """Where and when the versions behind one item were received. An empty name stands for any."""

    cluster: str
    namespace: str
    since: datetime | None
    until: datetime


_Message = EventVersion | Digest | Announcement


def _extent_of(item: _Message) -> _Extent:
    if isinstance(item, Announcement):
        problems = item.problems
        tenants = {(each.cluster, each.namespace) for each in problems}
        cluster, namespace = tenants.pop() if len(tenants) == 1 else ("", "")
        since = min(each.began for each in problems)
        until = max(each.ended or each.last_seen for each in problems)
        return _Extent(cluster, namespace, times.to_datetime(since), times.to_datetime(until))
    if isinstance(item, Digest):
        return _Extent("", "", item.since, item.until or times.to_datetime(times.now()))
    event, group = item.event, item.group
    received = times.to_datetime(event.provenance.received.ToMicroseconds())
    if group:
        namespace = group.key.get("namespace", "")
        return _Extent(event.cluster, namespace, group.since, group.until or received)
    return _Extent(event.cluster, event.namespace, received, received)


def gap_covering(items: Sequence[_Message], message: str) -> Gap:
    """A Gap whose stretch, cluster and namespace cover every version that the items stand for."""
    clusters, namespaces, starts, ends = zip(*map(_extent_of, items), strict=True)
    return Gap(
        kind=GapKind.UPSTREAM,
        since=None if None in starts else min(starts),
        until=max(ends),
        message=message,
        cluster=clusters[0] if len(set(clusters)) == 1 else "",
        namespace=namespaces[0] if len(set(namespaces)) == 1 else "",
        provenance=GapProvenance(cause="refused"),
    )


def _describe(item: _Message) -> str:
    """Quotes none of the event's text, which may be what the receiver objects to."""
    if isinstance(item, Announcement):
        return f"a message about the problem {item.problems[0].id}"
    if isinstance(item, Digest):
        return f"a digest of {item.messages:,} messages"
    version = f"the event version {item.id[:_MAX_ID_CHARACTERS]}"
    return f"the message of the group that ends with {version}" if item.group else version


class Deliverer:
    """Makes one request at a time for each channel, and keeps the sink's health up to date.

    `acknowledge` is called for each item that is finished, and returns how many versions it
    stood for. No request starts while `may_send` is false.
    """

    def __init__(
        self,
        receiver: Receiver,
        health: SinkHealth,
        acknowledge: Callable[[Item], int],
        may_send: Callable[[], bool],
    ) -> None:
        self.idle = asyncio.Event()
        """Set unless a request is in flight."""
        self.idle.set()
        self._receiver = receiver
        self._health = health
        self._acknowledge = acknowledge
        self._may_send = may_send
        self._channels: dict[str, Channel] = {}
        self._request_slots = asyncio.Semaphore(_MAX_REQUESTS)
        self._requests = self._backing_off = 0
        self._item_limit = ItemLimit(receiver.limits.items)
        self._failures = 0
        """Since the last progress. They set the back-off."""

    async def open(self) -> None:
        """Returns once the receiver has opened."""
        while failure := await guarded(self._receiver.open()):
            await self._back_off(failure)
        self._record_progress()

    async def wait_until_allowed(self, channel: str = "") -> None:
        """Waits for the rate limit, and for this replica's right to send."""
        await self._channel(channel).wait_for_rate()
        await self._wait_for_leadership()

    def burst(self, channel: str = "") -> int | None:
        """How many requests may go out before a digest is better. None if it takes no digests."""
        return self._channel(channel).burst() if self._receiver.takes_digests else None

    async def deliver(self, items: Sequence[Item]) -> None:
        """Returns when every item has been acknowledged, however long that takes."""
        parts = deque([items])
        while parts:
            part = parts.popleft()
            if len(part) > (limit := self._item_limit.items):
                unfinished = [part[:limit], part[limit:]]
            else:
                unfinished = await self._try_once(part)
            parts.extendleft(reversed(unfinished))

    async def tick(self, progress: SinkProgress) -> None:
        if self._may_send():
            outcome = await guarded(self._receiver.tick(progress))
            if isinstance(outcome, Delivered):
                self._health.succeeded("ticking")
            else:
                self._health.failed("ticking", outcome.reason)

    async def _try_once(self, part: Sequence[Item]) -> list[Sequence[Item]]:
        """Sends the items in one request, and returns those that are left, as the next requests."""
        outcomes = await self._call_receiver(part)
        first = outcomes[0]
        # `dropped` is only ever in an answer for the whole request, which every item then has.
        if isinstance(first, Delivered) and first.dropped:
            await self._report_drop(part, first)
            return []
        if all(isinstance(outcome, Refused) for outcome in outcomes):
            if len(part) > 1:
                middle = len(part) // 2
                return [part[:middle], part[middle:]]
            if isinstance(item := part[0], Gap):
                await self._back_off(_gap_failure(first))
                return [part]
            return [] if await self._offer_gap(item, first.reason) else [part]

        rest = []
        for item, outcome in zip(part, outcomes, strict=True):
            if isinstance(outcome, Delivered):
                self._record_delivery(item)
            else:
                rest.append(item)
        if failures := [outcome for outcome in outcomes if isinstance(outcome, TryAgain)]:
            await self._back_off(max(failures, key=lambda failure: failure.after))
        else:
            self._record_progress()
        return [rest] if rest else []

    async def _offer_gap(self, item: _Message, reason: str) -> bool:
        """Handles an item that was refused on its own. Returns whether it has been acknowledged.

        The Gap shows whose fault the refusal is. A receiver that refuses the Gap too is broken, so
        the item waits. One that takes it may have been repaired just now, so the item is sent
        again, and is skipped only if it is still refused.
        """
        gap = gap_covering([item], f"The receiver refused {_describe(item)}.")
        (outcome,) = await self._call_receiver([gap])
        if not _is_taken(outcome):
            if not isinstance(outcome, TryAgain):
                reason = f"an event and the Gap offered for it were both refused: {reason}"
                outcome = TryAgain(reason, needs_operator=True)
            await self._back_off(outcome)
            return False
        self._health.gaps += 1
        self._record_progress()

        while isinstance(outcome := (await self._call_receiver([item]))[0], TryAgain):
            await self._back_off(outcome)
        self._record_progress()
        if _is_taken(outcome):
            self._record_delivery(item)
        else:
            self._record_refusal(self._acknowledge(item), outcome.reason, id=id_of(item))
        return True

    async def _report_drop(self, part: Sequence[Item], answer: Delivered) -> None:
        """Handles a request of which the receiver dropped some items, without saying which.

        Its versions may not be sent again, so a Gap covers them all. Nothing is acknowledged until
        that Gap is taken, or a restart in between would hide the loss.
        """
        gaps = [item for item in part if isinstance(item, Gap)]
        others = [item for item in part if not isinstance(item, Gap)]
        if len(part) == 1 and gaps:
            await self._back_off(_gap_failure(answer))
        # The request's own Gaps may be among what was dropped.
        for gap in gaps:
            await self._send_until_taken(gap)
            self._record_delivery(gap)
        if others:
            message = (
                f"The receiver dropped {answer.dropped:,} of the {len(part):,} records in the "
                f"request that began with {_describe(others[0])}."
            )
            await self._send_until_taken(gap_covering(others, message))
            versions = sum(map(self._acknowledge, others))
            dropped = min(answer.dropped, versions)
            self._health.gaps += 1
            self._health.delivered += versions - dropped
            self._health.last_delivery = times.now()
            self._record_refusal(dropped, answer.reason)

    async def _send_until_taken(self, gap: Gap) -> None:
        """Returns once the receiver has taken the Gap."""
        while not _is_taken(outcome := (await self._call_receiver([gap]))[0]):
            await self._back_off(_gap_failure(outcome))
        self._record_progress()

    async def _call_receiver(self, items: Sequence[Item]) -> Sequence[Outcome]:
        """Calls the receiver once, and returns an outcome for each item."""
        channel = self._channel("" if isinstance(items[0], Gap) else items[0].route.channel)
        async with channel.sending():
            answer, seconds = await self._request(items)

        if isinstance(answer, Sequence) and len(answer) != len(items):
            answer = TryAgain(f"the receiver answered for {len(answer)} of {len(items)} items")
        outcomes = answer if isinstance(answer, Sequence) else [answer] * len(items)
        if any(isinstance(outcome, TryAgain) and outcome.timed_out for outcome in outcomes):
            self._item_limit.record_timeout(len(items), seconds)
        elif any(isinstance(outcome, Delivered) for outcome in outcomes):
            self._item_limit.record_success(len(items), seconds)
        return outcomes

    async def _request(self, items: Sequence[Item]) -> tuple[Outcome | Sequence[Outcome], float]:
        """Returns the receiver's answer, and the seconds that it took."""
        async with self._request_slots:
            await self._wait_for_leadership()
            started = time.monotonic()
            self._requests += 1
            self.idle.clear()
            try:
                answer = await guarded(self._receiver.send(Delivery(items)))
            finally:
                self._requests -= 1
                if not self._requests:
                    self.idle.set()
        return answer, time.monotonic() - started

    async def _wait_for_leadership(self) -> None:
        # The process may have been frozen past the end of its Lease, and will step down shortly.
        while not self._may_send():  # noqa: ASYNC110
            await asyncio.sleep(FIRST_PAUSE_SECONDS)

    def _channel(self, name: str) -> Channel:
        name = channel_key(name or self._receiver.default_channel)
        if not (channel := self._channels.get(name)):
            if len(self._channels) >= _MAX_IDLE_CHANNELS:
                known = self._channels.items()
                self._channels = {key: each for key, each in known if not each.is_idle}
            channel = self._channels[name] = Channel(self._receiver.limits.rate)
        return channel

    def _record_delivery(self, item: Item) -> None:
        health = self._health
        health.delivered += self._acknowledge(item)
        if isinstance(item, Gap):
            health.gaps += 1
        health.last_delivery, health.last_refusal = times.now(), ""

    def _record_refusal(self, versions: int, reason: str, **details: str) -> None:
        health = self._health
        health.refused += versions
        health.last_refusal = presentable(reason)
        log.warning("a receiver refused", sink=health.name, error=health.last_refusal, **details)

    def _record_progress(self) -> None:
        """Makes the next back-off short. The sink is healthy unless another route is failing."""
        if not self._backing_off:
            self._health.succeeded("delivering")
        self._failures = 0

    async def _back_off(self, failure: TryAgain) -> None:
        if failure.is_rerouted:
            log.warning("rerouting", sink=self._health.name, error=presentable(failure.reason))
            return
        self._health.failed("delivering", failure.reason, needs_operator=failure.needs_operator)
        asked_for = min(failure.after, _LONGEST_RETRY_AFTER_SECONDS)
        self._failures += 1
        pause = retry_delay(self._failures, first=FIRST_PAUSE_SECONDS, most=LONGEST_PAUSE_SECONDS)
        self._backing_off += 1
        try:
            await asyncio.sleep(max(pause, asked_for))
        finally:
            self._backing_off -= 1


def _is_taken(outcome: Outcome) -> bool:
    """For a request of one item."""
    return isinstance(outcome, Delivered) and not outcome.dropped


def _gap_failure(outcome: Outcome) -> TryAgain:
    """A Gap is never skipped, since nothing could tell the receiver of that."""
    if isinstance(outcome, TryAgain):
        return outcome
    return TryAgain(f"a Gap was refused: {outcome.reason}", needs_operator=True)
