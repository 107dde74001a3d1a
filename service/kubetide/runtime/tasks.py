"""Helpers for long-running tasks: tying their lifetime to a block, and backing off on failure."""

import asyncio
import itertools
import random
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

MAX_RETRY_SECONDS = 15.0

Spawn = Callable[[Coroutine[Any, Any, None], str], None]
"""Runs a coroutine as a task with the given name."""


@asynccontextmanager
async def background() -> AsyncIterator[Spawn]:
    """Like a TaskGroup, but cancels its tasks when the block ends, instead of waiting for them.

    If a task fails, its error is raised directly, and not inside an ExceptionGroup.
    """
    running: set[asyncio.Task[None]] = set()

    def spawn(work: Coroutine[Any, Any, None], name: str) -> None:
        task = group.create_task(work, name=name)
        running.add(task)
        task.add_done_callback(running.discard)

    try:
        async with asyncio.TaskGroup() as group:
            yield spawn
            for task in running:
                task.cancel()
    except BaseExceptionGroup as errors:
        raise errors.exceptions[0] from None


def retry_delay(
    failures: int, retry_after: float = 0, *, first: float = 0.2, most: float = MAX_RETRY_SECONDS
) -> float:
    """Seconds to wait after that many failures in a row, on top of a server's `retry_after`.

    The delay doubles from `first` up to `most`. Jitter takes off up to half of it, so that
    replicas and streams that failed together do not retry together.
    """
    ceiling = min(first * 2.0 ** min(failures - 1, 16), most)
    return retry_after + random.uniform(ceiling / 2, ceiling)


def retry_delays(first: float, most: float) -> Iterator[float]:
    """The endless series of `retry_delay`, for a loop that does not count its failures."""
    return (retry_delay(failures, first=first, most=most) for failures in itertools.count(1))


def parse_retry_after(header: str) -> float:
    """The seconds that a Retry-After header asks for, as a number or a date. 0 if it is neither."""
    if not header:
        return 0
    if header.isdecimal():
        return int(header[:9])
    with suppress(ValueError, TypeError, OverflowError):
        return max(0, (parsedate_to_datetime(header) - datetime.now(UTC)).total_seconds())
    return 0
