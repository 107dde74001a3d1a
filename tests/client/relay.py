"""A TCP relay in front of a kubetide, for the faults that a server cannot cause itself."""

import asyncio
from contextlib import suppress


class Relay:
    def __init__(self, target):
        self._target = target.split(":")
        self._tasks = set()
        self._frozen = set()
        self.connections = 0
        self.refusing = False
        self.pause_per_chunk = 0

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.address = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        await self.cut()

    async def cut(self):
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks)

    def freeze(self):
        """The present connections stay open and carry nothing, as behind a dead NAT."""
        self._frozen |= self._tasks

    async def _serve(self, reader, writer):
        task, ends = asyncio.current_task(), [writer]
        self._tasks.add(task)
        self.connections += 1

        async def copy(source, sink):
            while data := await source.read(16 * 1024):
                if task not in self._frozen:
                    sink.write(data)
                    await asyncio.sleep(self.pause_per_chunk)
            raise ConnectionError

        with suppress(asyncio.CancelledError, OSError, ExceptionGroup):
            if not self.refusing:
                far_reader, far_writer = await asyncio.open_connection(*self._target)
                ends.append(far_writer)
                async with asyncio.TaskGroup() as copies:
                    copies.create_task(copy(reader, far_writer))
                    copies.create_task(copy(far_reader, writer))
        for end in ends:
            end.transport.abort()
        self._tasks.discard(task)
