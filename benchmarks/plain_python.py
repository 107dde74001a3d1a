"""The baseline as one would first write it: `Watch`, `Struct.from_dict`, a message per event.

Usage: python -m benchmarks.plain_python KUBECONFIG PORT. It stores nothing.
"""

import asyncio
import sys
from collections.abc import AsyncGenerator

from grpclib.const import Cardinality, Handler
from grpclib.server import Server, Stream
from kubernetes_asyncio import client, config, watch

from kubetide.api.google.protobuf import Struct


async def structs(api: client.CoreV1Api, after: str) -> AsyncGenerator[Struct]:
    async with watch.Watch() as watcher:
        changes = watcher.stream(api.list_event_for_all_namespaces, resource_version=after)
        async for change in changes:
            if change["type"] in ("ADDED", "MODIFIED"):
                # The same Struct as kubetide's, so it does not pay for managedFields.
                change["raw_object"]["metadata"].pop("managedFields", None)
                yield Struct.from_dict(change["raw_object"])


class Events:
    def __init__(self) -> None:
        self.queues: list[asyncio.Queue[Struct]] = []

    def __mapping__(self) -> dict[str, Handler]:
        handler = Handler(self._watch, Cardinality.UNARY_STREAM, Struct, Struct)
        return {"/baseline.Events/Watch": handler}

    async def _watch(self, stream: Stream[Struct, Struct]) -> None:
        await stream.recv_message()
        queue: asyncio.Queue[Struct] = asyncio.Queue(1024)
        self.queues.append(queue)
        try:
            await stream.send_initial_metadata()
            while True:
                await stream.send_message(await queue.get())
        finally:
            self.queues.remove(queue)


async def serve(kubeconfig: str, port: int) -> None:
    async with await config.new_client_from_config(kubeconfig) as connection:
        api, events = client.CoreV1Api(connection), Events()
        head = await api.list_event_for_all_namespaces(limit=1)
        await Server([events]).start("127.0.0.1", port)
        async for struct in structs(api, head.metadata.resource_version):
            for queue in events.queues:
                await queue.put(struct)


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1], int(sys.argv[2])))
