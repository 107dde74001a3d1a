"""The hub's own zstd codec opens what any producer may write."""

import struct

import pytest
import zstandard
from aiokafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder
from aiokafka.record.util import calc_crc32c

from kubetide.sources.kafka.batches import Batches, Unopenable
from kubetide.sources.kafka.zstd import reuse_decompressors

VALUES = [b"first" * 100, b"second" * 100_000]
# Where a batch has the fields that its length and its checksum cover, and its records.
AFTER_LENGTH, CHECKSUM, ATTRIBUTES, RECORDS = 12, 17, 21, 61
compress = zstandard.ZstdCompressor(write_content_size=False).compress


def opened(compressed):
    """What the hub reads from a batch of VALUES, whose records went through `compressed`."""
    builder = DefaultRecordBatchBuilder(2, 0, 0, -1, -1, 0, 1 << 30)
    for offset, value in enumerate(VALUES):
        builder.append(offset, timestamp=None, key=None, value=value, headers=[])
    batch = bytearray(builder.build())
    batch[RECORDS:] = compressed(bytes(batch[RECORDS:]))
    struct.pack_into(">i", batch, AFTER_LENGTH - 4, len(batch) - AFTER_LENGTH)
    struct.pack_into(">h", batch, ATTRIBUTES, DefaultRecordBatch.CODEC_ZSTD)
    struct.pack_into(">I", batch, CHECKSUM, calc_crc32c(bytes(batch[ATTRIBUTES:])))
    reuse_decompressors()
    return Batches(bytes(batch), 0, len(VALUES)).open_some()


@pytest.mark.parametrize(
    "compressed",
    [zstandard.compress, compress, lambda data: compress(data[:99]) + compress(data[99:])],
    ids=["with its size", "without its size", "in two frames"],
)
def test_a_batch_is_opened(compressed):
    assert [each.value for each in opened(compressed)] == VALUES


@pytest.mark.parametrize(
    "compressed",
    [lambda data: compress(data)[:-3], lambda data: compress(data) + b"not a frame"],
    ids=["cut short", "followed by something else"],
)
def test_a_damaged_batch_is_reported_and_does_not_spoil_the_next(compressed):
    problem = "its batch cannot be opened (ZstdError)"
    assert opened(compressed) == [Unopenable(0, problem), Unopenable(1, problem)]
    assert [each.value for each in opened(compress)] == VALUES
