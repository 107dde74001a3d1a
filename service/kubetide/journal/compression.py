"""Compresses each frame alone, so any one can be read back, against a shared dictionary.

A journal stores the dictionary that it was created with, so the samples here may change freely.
"""

import random
import uuid

import zstandard

from kubetide.core.convert import Converter

_DICTIONARY_SIZE = 4096
_SAMPLE_TEXTS = (
    ("Pulled", 'Container image "app:1.0" already present on machine'),
    ("Pulled", 'Successfully pulled image "app:1.0" in 1.2s (1.2s including waiting)'),
    ("Started", "Started container app"),
    ("Scheduled", "Successfully assigned default/app to node"),
    ("SuccessfulCreate", "Created pod: app"),
    ("BackOff", "Back-off restarting failed container app in pod"),
    ("Unhealthy", "Readiness probe failed: HTTP probe failed with statuscode: 503"),
    ("FailedScheduling", "0/3 nodes are available: 3 Insufficient cpu. preemption:"),
)


def _sample_frame(chance: random.Random) -> bytes:
    reason, message = chance.choice(_SAMPLE_TEXTS)
    pod = f"app-{chance.getrandbits(40):x}-{chance.getrandbits(20):x}"
    time = f"2027-01-{chance.randrange(10, 29)}T12:{chance.randrange(10, 60)}:00Z"
    event = {
        "kind": "Event",
        "apiVersion": "v1",
        "metadata": {
            "name": f"{pod}.{chance.getrandbits(64):x}",
            "namespace": "default",
            "uid": str(uuid.UUID(int=chance.getrandbits(128))),
            "resourceVersion": str(chance.getrandbits(28)),
            "creationTimestamp": time,
        },
        "involvedObject": {
            "kind": "Pod",
            "namespace": "default",
            "name": pod,
            "uid": str(uuid.UUID(int=chance.getrandbits(128))),
            "apiVersion": "v1",
            "resourceVersion": str(chance.getrandbits(28)),
            "fieldPath": "spec.containers{app}",
        },
        "reason": reason,
        "message": message,
        "source": {"component": "kubelet", "host": "node"},
        "firstTimestamp": time,
        "lastTimestamp": time,
        "count": 1,
        "type": chance.choice(["Normal", "Warning"]),
        "eventTime": None,
        "reportingComponent": "kubelet",
        "reportingInstance": "node",
    }
    return Converter().convert(event).frame


def new_dictionary() -> bytes:
    chance = random.Random(0)
    samples = [_sample_frame(chance) for _ in range(200)]
    return zstandard.train_dictionary(_DICTIONARY_SIZE, list(samples), k=256, d=8).as_bytes()


class Compression:
    """Not to be shared between threads."""

    def __init__(self, dictionary: bytes) -> None:
        shared = zstandard.ZstdCompressionDict(dictionary)
        # The checksum keeps a damaged page from reaching a subscriber as an event.
        self.compress = zstandard.ZstdCompressor(
            level=1, dict_data=shared, write_dict_id=False, write_checksum=True
        ).compress
        self._decompressor = zstandard.ZstdDecompressor(dict_data=shared)

    def decompress(self, bodies: bytes, size: int) -> bytes:
        """Gives the joined frames of joined bodies, which must come to `size` bytes."""
        frames = self._decompressor.stream_reader(bodies, read_across_frames=True).read(size + 1)
        if len(frames) != size:
            raise zstandard.ZstdError("a stored event has the wrong size")
        return frames
