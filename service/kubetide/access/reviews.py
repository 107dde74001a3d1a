"""Asks the API server as seldom as is safe, and keeps newcomers from crowding out known readers."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from cachetools import LRUCache, TLRUCache, TTLCache

from kubetide.core.errors import Unavailable

# A stream is checked every 15 s at most, a check may take WAIT_SECONDS, and the API server itself
# remembers a token for 10 s. With this, the sum stays under a minute.
ACCEPTED_SECONDS = 20.0
# Short, so that a new RoleBinding works by the time its author tries it.
REFUSED_SECONDS = 5.0
FAILED_SECONDS = 1.0
WAIT_SECONDS = 10.0
# Once a payer's questions have met this many refusals, only the steady rate is passed on.
REFUSAL_BURST = 100
REFUSALS_PER_SECOND = 10.0

# The oldest entry makes room, and costs one more review if it is wanted again.
MAX_ACCEPTED = 20_000
MAX_REFUSED = 5_000
# For each lane. Beyond it the answer is UNAVAILABLE.
MAX_PENDING = 4_000
LANE_WIDTH = 16

_Yes = TypeVar("_Yes")


class Throttled(Unavailable):
    """The question was not passed on."""


class _Failure(NamedTuple):
    """An exception that was kept and raised again would collect every caller's traceback."""

    kind: type[Unavailable]
    message: str


@dataclass
class _Lane:
    slots: asyncio.Semaphore
    pending: int = 0


class _Allowances:
    """A leaky bucket for each payer."""

    def __init__(self) -> None:
        self._empty_at: LRUCache[Hashable, float] = LRUCache(MAX_REFUSED)

    def is_spent(self, payer: Hashable) -> bool:
        backlog = self._empty_at.get(payer, 0.0) - time.monotonic()
        return backlog * REFUSALS_PER_SECOND >= REFUSAL_BURST

    def charge(self, payer: Hashable) -> None:
        start = max(self._empty_at.get(payer, 0.0), time.monotonic())
        self._empty_at[payer] = start + 1 / REFUSALS_PER_SECOND


def _forget_at(_: Hashable, outcome: _Failure | None, now: float) -> float:
    return now + (FAILED_SECONDS if outcome else REFUSED_SECONDS)


class Reviews(Generic[_Yes]):
    """The answers to one kind of question. An answer is a value for yes, or None for no.

    A question whose last answer was yes is familiar. Those have a lane and a cache of their own,
    and are never throttled, so nothing that is refused can delay or evict them.
    """

    def __init__(self, throttled_message: str) -> None:
        self._throttled = _Failure(Throttled, throttled_message)
        self._accepted: TTLCache[Hashable, _Yes] = TTLCache(MAX_ACCEPTED, ACCEPTED_SECONDS)
        self._refused: TLRUCache[Hashable, _Failure | None] = TLRUCache(MAX_REFUSED, _forget_at)
        self._familiar: LRUCache[Hashable, bool] = LRUCache(MAX_ACCEPTED)
        self._familiar_lane = _Lane(asyncio.Semaphore(LANE_WIDTH))
        self._newcomer_lane = _Lane(asyncio.Semaphore(LANE_WIDTH))
        self._allowances = _Allowances()
        self._pending: dict[Hashable, asyncio.Task[_Yes | _Failure | None]] = {}

    def accepted(self, key: Hashable) -> _Yes | None:
        """The answer, if it is a recent yes."""
        return self._accepted.get(key)

    async def ask(
        self, key: Hashable, payer: Hashable, review: Callable[[], Awaitable[_Yes | None]]
    ) -> _Yes | None:
        """Calls `review` unless its answer is at hand or on its way. Raises Unavailable."""
        outcome: _Yes | _Failure | None
        try:
            outcome = self.accepted(key) or self._refused[key]
        except KeyError:
            # One caller who hangs up must not cancel the review for the others.
            outcome = await asyncio.shield(
                self._pending.get(key) or self._start(key, payer, review)
            )
        if isinstance(outcome, _Failure):
            raise outcome.kind(outcome.message)
        return outcome

    async def close(self) -> None:
        tasks = list(self._pending.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _start(
        self, key: Hashable, payer: Hashable, review: Callable[[], Awaitable[_Yes | None]]
    ) -> asyncio.Task[_Yes | _Failure | None]:
        lane = self._familiar_lane if key in self._familiar else self._newcomer_lane
        if self._must_throttle(key, payer):
            raise Throttled(self._throttled.message)
        if lane.pending >= MAX_PENDING:
            raise Throttled("too many access checks are waiting; try again shortly")

        def finished(_: object) -> None:
            lane.pending -= 1
            del self._pending[key]

        lane.pending += 1
        task = asyncio.create_task(self._review(key, payer, review, lane), name="review")
        task.add_done_callback(finished)
        self._pending[key] = task
        return task

    def _must_throttle(self, key: Hashable, payer: Hashable) -> bool:
        return key not in self._familiar and self._allowances.is_spent(payer)

    async def _review(
        self,
        key: Hashable,
        payer: Hashable,
        review: Callable[[], Awaitable[_Yes | None]],
        lane: _Lane,
    ) -> _Yes | _Failure | None:
        failure = None
        try:
            async with asyncio.timeout(WAIT_SECONDS), lane.slots:
                # The allowance may have gone while this waited for its turn.
                if self._must_throttle(key, payer):
                    return self._throttled
                answer = await review()
        except TimeoutError:
            failure = _Failure(Unavailable, str(too_slow()))
        except Unavailable as error:
            failure = _Failure(Unavailable, str(error))
        else:
            if answer is not None:
                self._accepted[key], self._familiar[key] = answer, True
                return answer
            self._familiar.pop(key, None)
        if lane is self._newcomer_lane:
            self._allowances.charge(payer)
        self._refused[key] = failure
        return failure


def too_slow() -> Unavailable:
    return Unavailable(f"access could not be checked within {WAIT_SECONDS:.0f} s")
