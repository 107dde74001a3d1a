"""Caches and queues access reviews, so that a flood of bad tokens cannot delay good ones."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, NamedTuple, TypeVar

from cachetools import LRUCache, TLRUCache, TTLCache

from kubetide.access.fairness import CallerPath, FairQueue, RateLimit
from kubetide.model import phrases
from kubetide.model.errors import Unavailable

# A stream is checked every 15 s at most, a check may take WAIT_SECONDS, and the API server itself
# remembers a token for 10 s. With this, the sum stays under a minute.
ACCEPTED_SECONDS = 20.0
# Short, so that a new RoleBinding works by the time its author tries it.
REFUSED_SECONDS = 5.0
FAILED_SECONDS = 1.0
WAIT_SECONDS = 10.0
# After this many refusals, reviews of new keys are sent no faster than this rate.
REFUSAL_BURST = 100
REFUSALS_PER_SECOND = 100.0

# The oldest entry is evicted, and costs one more review if it is wanted again.
MAX_ACCEPTED = 20_000
MAX_REFUSED = 5_000
# For each queue. Beyond it, whoever has most waiting gets UNAVAILABLE.
MAX_PENDING = 2_000
CONCURRENCY = 16

_Accepted = TypeVar("_Accepted")


class Throttled(Unavailable):
    """The review was not sent, because too many are waiting."""


class Unreachable(Unavailable):
    """The API server gave no answer, or said that it is failing."""


class _Failure(NamedTuple):
    """Stands for an exception in the cache. A real one would collect every caller's traceback."""

    kind: type[Unavailable]
    message: str


def _forget_at(_: Hashable, outcome: _Failure | None, now: float) -> float:
    return now + (FAILED_SECONDS if outcome else REFUSED_SECONDS)


class Reviews(Generic[_Accepted]):
    """The results of one kind of review: a value if it was accepted, or None if it was refused.

    A key whose last review was accepted is "known". Known keys have their own queue and cache, and
    no rate limit, so nothing that is refused can delay or evict them.
    """

    def __init__(self) -> None:
        self._accepted: TTLCache[Hashable, _Accepted] = TTLCache(MAX_ACCEPTED, ACCEPTED_SECONDS)
        self._refused: TLRUCache[Hashable, _Failure | None] = TLRUCache(MAX_REFUSED, _forget_at)
        # Each accepted result, with the time at which it was last given or used.
        self._known: LRUCache[Hashable, tuple[_Accepted, float]] = LRUCache(MAX_ACCEPTED)
        self._known_queue = FairQueue(CONCURRENCY, MAX_PENDING)
        refusals = RateLimit(REFUSAL_BURST, REFUSALS_PER_SECOND)
        self._new_queue = FairQueue(CONCURRENCY, MAX_PENDING, refusals)
        self._pending: dict[Hashable, asyncio.Task[_Accepted | _Failure | None]] = {}

    def accepted(self, key: Hashable) -> _Accepted | None:
        """The result, if the key was accepted within ACCEPTED_SECONDS."""
        if answer := self._accepted.get(key):
            self._known[key] = answer, time.monotonic()
        return answer

    def accepted_within(self, key: Hashable, seconds: float) -> _Accepted | None:
        """The result, if the key was accepted that recently and has not been refused since."""
        answer, at = self._known.get(key, (None, 0.0))
        return answer if time.monotonic() - at < seconds else None

    def forget(self, key: Hashable) -> None:
        self._accepted.pop(key, None)
        self._known.pop(key, None)

    async def ask(
        self, key: Hashable, who: CallerPath, review: Callable[[], Awaitable[_Accepted | None]]
    ) -> _Accepted | None:
        """Calls `review` unless its result is cached or already pending. Raises Unavailable."""
        outcome: _Accepted | _Failure | None
        try:
            outcome = self.accepted(key) or self._refused[key]
        except KeyError:
            if key not in self._pending:
                task = asyncio.create_task(self._review(key, who, review), name="review")
                task.add_done_callback(lambda _: self._pending.pop(key))
                self._pending[key] = task
            # One caller who hangs up must not cancel the review for the others.
            outcome = await asyncio.shield(self._pending[key])
        if isinstance(outcome, _Failure):
            raise outcome.kind(outcome.message)
        return outcome

    async def close(self) -> None:
        tasks = list(self._pending.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _review(
        self, key: Hashable, who: CallerPath, review: Callable[[], Awaitable[_Accepted | None]]
    ) -> _Accepted | _Failure | None:
        queue = self._known_queue if key in self._known else self._new_queue
        answer = failure = None
        try:
            async with asyncio.timeout(WAIT_SECONDS):
                if not await queue.enter(who):
                    return _Failure(Throttled, "too many access checks are waiting; try again")
                try:
                    answer = await review()
                finally:
                    queue.leave(succeeded=answer is not None)
        except TimeoutError:
            failure = _Failure(Unreachable, str(too_slow()))
        except Unavailable as error:
            failure = _Failure(type(error), str(error))
        if answer is not None:
            self._accepted[key], self._known[key] = answer, (answer, time.monotonic())
            return answer
        if not failure:
            self.forget(key)
        self._refused[key] = failure
        return failure


def too_slow() -> Unreachable:
    return Unreachable(f"{phrases.ACCESS_NOT_CHECKED} within {WAIT_SECONDS:.0f} s")
