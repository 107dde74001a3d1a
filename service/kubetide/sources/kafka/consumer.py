"""Reads whole topics, in no group.

It uses aiokafka's connections and formats, but not its consumer. That one asks brokers to create a
topic that has been deleted, cannot pass a damaged batch, and hides why a partition stands still.
"""

import asyncio
import random
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from aiokafka import errors
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.offset import OffsetRequest

from kubetide.kafka.connection import KafkaSecurity
from kubetide.model import times
from kubetide.sources.kafka import MAX_PARTITIONS
from kubetide.sources.kafka.batches import Batches, Entry
from kubetide.sources.kafka.brokers import Brokers, Unreachable
from kubetide.sources.kafka.topics import Extent, Partition, Topic
from kubetide.sources.kafka.zstd import reuse_decompressors

# The limit on compressed bytes from all brokers together. A single larger batch still comes.
_FETCH_BYTES = 4 * 1024 * 1024
_PARTITION_BYTES = 1024 * 1024
_WAIT_MILLISECONDS = 500
_EARLIEST, _LATEST = -2, -1
_NOT_A_REPLICA = -1
_READ_UNCOMMITTED = 0


class OutOfRange(Exception):
    """A partition no longer has the offset that was asked for."""


class Fetched(NamedTuple):
    position: int
    """The offset to read next."""
    end: int
    as_of: int
    """The partition held nothing beyond `end` at that time. 0 until its broker has answered."""
    problem: str = ""
    """Why it cannot be read at present."""


@dataclass
class _Reading:
    leader: int | None = None
    """None after a failure, until the topics are next described. That spaces out the retries."""
    position: int = 0
    end: int = 0
    as_of: int = 0
    problem: str = ""
    is_asked: bool = False

    def fail(self, problem: str) -> None:
        self.leader, self.problem = None, problem


class Consumer:
    """A partition that cannot be read holds up no other. Its `Fetched` says what is wrong."""

    def __init__(self, brokers: Brokers, names: Sequence[str]) -> None:
        self._brokers = brokers
        self._names = names
        self._readings: dict[Partition, _Reading] = defaultdict(_Reading)
        self._fetches: dict[int, asyncio.Task[None]] = {}
        self._unopened: dict[Partition, Batches] = {}

    async def topics(self, earlier: Sequence[Topic]) -> list[Topic]:
        """Describes the topics. One that has gone missing is given as it was in `earlier`."""
        found, known = [], {topic.name: topic for topic in earlier}
        for code, name, topic_id, leaders in await self._brokers.describe(self._names):
            if leaders and not code:
                found.append(Topic(name, topic_id, len(leaders)))
                for number, leader in leaders.items():
                    self._readings[key := Partition(name, number)].leader = leader
                    if leader < 0:
                        self._readings[key].fail(f"the partition {key} has no leader")
            elif name in known:
                found.append(known[name])
                for number in range(known[name].partitions):
                    self._readings[Partition(name, number)].fail(_explain(code, name))
            else:
                raise Unreachable(_explain(code, name))
        if (count := sum(topic.partitions for topic in found)) > MAX_PARTITIONS:
            raise Unreachable(f"there are {count} partitions, and a hub reads {MAX_PARTITIONS}")
        return sorted(found)

    async def compacted(self) -> set[str]:
        """The topics whose `cleanup.policy` compacts them, as far as this account may know."""
        policies = await self._brokers.setting(self._names, "cleanup.policy")
        return {topic for topic, policy in policies.items() if "compact" in policy}

    async def extents(
        self, partitions: Sequence[Partition], assumed: Mapping[Partition, Extent]
    ) -> dict[Partition, Extent]:
        """If a broker does not answer, uses the `assumed` extent or raises Unreachable."""
        starts, ends = await self._offsets(_EARLIEST), await self._offsets(_LATEST)
        found = {
            **assumed,
            **{key: Extent(starts[key], ends[key]) for key in ends if key in starts},
        }
        for partition in partitions:
            if partition not in found:
                raise Unreachable(self._readings[partition].problem)
        return {partition: found[partition] for partition in partitions}

    def start_at(self, offsets: Mapping[Partition, int]) -> None:
        for partition, offset in offsets.items():
            self._readings[partition].position = offset

    async def take(self, seconds: float) -> dict[Partition, Sequence[Entry]]:
        """A few records. If none has come, it waits up to that long for a broker to answer."""
        self._tend_fetches()
        if seconds and not self._unopened:
            if fetches := self._fetches.values():
                await asyncio.wait(fetches, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            else:
                await asyncio.sleep(seconds)
        while self._unopened:
            # Partitions are read round robin, so that a backlog in one delays no other.
            batches = self._unopened.pop(partition := next(iter(self._unopened)))
            messages = batches.open_some()
            self._readings[partition].position = batches.position
            if not batches.is_spent:
                self._unopened[partition] = batches
            if messages:
                return {partition: messages}
        return {}

    def fetched(self) -> dict[Partition, Fetched]:
        return {
            partition: Fetched(each.position, each.end, each.as_of, each.problem)
            for partition, each in self._readings.items()
        }

    async def close(self) -> None:
        for fetch in self._fetches.values():
            fetch.cancel()
        try:
            await asyncio.gather(*self._fetches.values(), return_exceptions=True)
        finally:
            self._brokers.close()

    def _by_leader(self) -> dict[int, list[Partition]]:
        led = defaultdict(list)
        for partition, reading in self._readings.items():
            if reading.leader is not None and not reading.is_asked:
                led[reading.leader].append(partition)
        return led

    def _tend_fetches(self) -> None:
        """Raises any finished fetch's error, and fetches more once all batches are opened."""
        for node in [node for node, fetch in self._fetches.items() if fetch.done()]:
            self._fetches.pop(node).result()
        if self._unopened:
            return
        led = self._by_leader()
        size = _FETCH_BYTES // max(1, len({*led, *self._fetches}))
        for node in led.keys() - self._fetches.keys():
            # A partition whose leader moves must not be asked of two brokers at once.
            for partition in led[node]:
                self._readings[partition].is_asked = True
            fetch = self._fetch(node, led[node], size)
            self._fetches[node] = asyncio.create_task(fetch, name=f"fetch from broker {node}")

    async def _fetch(self, node: int, partitions: list[Partition], size: int) -> None:
        # A broker fills its answer in the order asked.
        random.shuffle(partitions)
        readings = {partition: self._readings[partition] for partition in partitions}
        wanted = _by_topic((key, each.position, _PARTITION_BYTES) for key, each in readings.items())
        wait = _WAIT_MILLISECONDS if all(each.as_of for each in readings.values()) else 0
        request, asked_at = FetchRequest(wait, 1, size, _READ_UNCOMMITTED, wanted), times.now()
        answers = await self._ask(node, partitions, request)
        for reading in readings.values():
            reading.is_asked = False
        for partition, (end, *_, data) in answers.items():
            reading = readings[partition]
            reading.end, reading.as_of, reading.problem = end, asked_at, ""
            if data:
                self._unopened[partition] = Batches(data, reading.position, end)

    async def _offsets(self, which: int) -> dict[Partition, int]:
        offsets: dict[Partition, int] = {}
        for node, partitions in self._by_leader().items():
            wanted = _by_topic((partition, which) for partition in partitions)
            request = OffsetRequest(_NOT_A_REPLICA, _READ_UNCOMMITTED, wanted)
            answers = await self._ask(node, partitions, request)
            offsets |= {partition: offset for partition, (_, offset) in answers.items()}
        return offsets

    async def _ask(
        self, node: int, partitions: Sequence[Partition], request: Any
    ) -> dict[Partition, Sequence[Any]]:
        """Gives the fields after the error code, of those partitions that have no error."""
        try:
            topics, problem = (await self._brokers.ask(node, request)).topics, ""
        except Unreachable as error:
            topics, problem = [], str(error)
        given = {Partition(name, each[0]): each[1:] for name, some in topics for each in some}
        answers = {}
        for partition in partitions:
            code, *fields = given.get(partition, [errors.UnknownError.errno])
            if code == errors.OffsetOutOfRangeError.errno:
                raise OutOfRange
            if code:
                self._readings[partition].fail(problem or _explain(code, partition.topic))
            else:
                answers[partition] = fields
        return answers


def _by_topic(rows: Iterable[tuple[Any, ...]]) -> list[tuple[str, list[tuple[int, ...]]]]:
    """Each row is a Partition, and then what is asked of it."""
    grouped = defaultdict(list)
    for (topic, number), *fields in rows:
        grouped[topic].append((number, *fields))
    return [*grouped.items()]


def _explain(code: int, topic: str) -> str:
    if (error := errors.for_code(code)) is errors.TopicAuthorizationFailedError:
        return f"this account may not read the topic {topic}"
    if error is errors.UnknownTopicOrPartitionError or not code:
        return f"there is no topic {topic}"
    return f"Kafka answered {error.__name__} for the topic {topic}"


@asynccontextmanager
async def connect(
    brokers: Sequence[str], security: KafkaSecurity, topics: Sequence[str]
) -> AsyncIterator[Consumer]:
    reuse_decompressors()
    consumer = Consumer(Brokers(brokers, security), topics)
    try:
        yield consumer
    finally:
        await consumer.close()
