"""Watches a value while a scenario runs."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

_PAUSE_SECONDS = 0.05


@contextmanager
def sampling(read: Callable[[], float]) -> Iterator[list[float]]:
    """Fills the list, from a thread, for the length of the block."""
    samples, done = [read()], threading.Event()

    def sample() -> None:
        while not done.wait(_PAUSE_SECONDS):
            samples.append(read())

    with ThreadPoolExecutor(1) as pool:
        sampler = pool.submit(sample)
        try:
            yield samples
        finally:
            done.set()
        sampler.result()
