"""Waiting for a condition, with a deadline, in place of fixed sleeps."""

import asyncio
import inspect
import time
from collections.abc import Callable
from typing import Any

POLL_SECONDS = 0.05


def wait_until(condition: Callable[[], Any], what: str, timeout: float = 60) -> Any:
    """Polls until the condition gives a true value, and returns that value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        _check_deadline(deadline, what, timeout)
        time.sleep(POLL_SECONDS)
    return value


async def eventually(condition: Callable[[], Any], what: str, timeout: float = 60) -> Any:  # noqa: ASYNC109
    """Like `wait_until`, inside an event loop. The condition may be sync or async."""
    deadline = time.monotonic() + timeout
    while True:
        value = condition()
        if inspect.isawaitable(value):
            # A condition that hangs must not outlive the deadline either.
            try:
                value = await asyncio.wait_for(value, deadline - time.monotonic())
            except TimeoutError:
                _check_deadline(deadline, what, timeout)
                raise
        if value:
            return value
        _check_deadline(deadline, what, timeout)
        await asyncio.sleep(POLL_SECONDS)


def _check_deadline(deadline: float, what: str, timeout: float) -> None:
    if time.monotonic() >= deadline:
        raise TimeoutError(f"waited {timeout:g} s for {what}")
