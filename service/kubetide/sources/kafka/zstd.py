"""Makes aiokafka open zstd batches with one decompressor for each thread.

Its own codec sets up a new one for each batch. That takes about as long as decoding an event, and
a quiet cluster's batch holds just one.
"""

import threading

import zstandard
from aiokafka.record._crecords import default_records


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.decompressor = zstandard.ZstdDecompressor()


_per_thread = _PerThread()


def _decompress(frames: bytes) -> bytes:
    """Raises ZstdError. It streams, because a frame need not state its size."""
    parts = []
    while frames:
        frame = _per_thread.decompressor.decompressobj()
        parts.append(frame.decompress(frames))
        if not frame.eof:
            raise zstandard.ZstdError("the frame is cut short")
        frames = frame.unused_data
    return b"".join(parts)


def reuse_decompressors() -> None:
    """Patches aiokafka for the whole process, since it has no setting for this."""
    default_records.zstd_decode = _decompress
