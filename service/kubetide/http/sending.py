"""Sends bodies so that no reader, however fast, slow or dead, costs the others much."""

import asyncio
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager

from aiohttp import web

from kubetide.core.errors import ResourceExhausted

# A peer that takes nothing for this long is dropped. A subscriber resumes from its cursor.
STALL_SECONDS = 60
# Answers to queries that are still being sent, in all. --max-subscribers bounds those to watches.
MAX_HELD_BYTES = 128 * 1024 * 1024

_CHUNK_BYTES = 64 * 1024
_TURN_SECONDS = 0.002
# A heartbeat, a status or a lone event need not queue behind replays.
_SMALL_BYTES = 2048


class Body:
    """One response, from its headers on. Writing raises ConnectionError if the peer is gone."""

    def __init__(self, request: web.Request) -> None:
        self.response = web.StreamResponse()
        self._request = request

    async def start(self, content_type: str) -> None:
        transport = self._request.transport
        if transport is None or transport.is_closing():
            raise ConnectionResetError
        # Heartbeats to a vanished peer never fill a buffer, and TCP would resend them for a
        # quarter of an hour. Only Linux has this option.
        if hasattr(socket, "TCP_USER_TIMEOUT"):
            connection = transport.get_extra_info("socket")
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, STALL_SECONDS * 1000)
        self.response.content_type = content_type
        # nginx holds back a stream unless it is told not to.
        self.response.headers["X-Accel-Buffering"] = "no"
        await self.response.prepare(self._request)

    async def write(self, data: bytes) -> None:
        for start in range(0, len(data), _CHUNK_BYTES):
            try:
                async with asyncio.timeout(STALL_SECONDS):
                    await self.response.write(data[start : start + _CHUNK_BYTES])
            except TimeoutError:
                self.abort()
                raise ConnectionResetError from None

    def abort(self) -> None:
        """A plain close would wait for unsent data, and would make half a body look whole."""
        if self._request.transport:
            self._request.transport.abort()


class Sender:
    """Shares the event loop among the bodies that are being made.

    Making JSON is the costly part. A thread would fight the loop for the GIL, so it is done here,
    by one body at a time, for a moment each, and only as fast as its reader takes it.
    """

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._held_bytes = 0

    @contextmanager
    def holding(self, size: int) -> Iterator[None]:
        if size > _CHUNK_BYTES and self._held_bytes + size > MAX_HELD_BYTES:
            raise ResourceExhausted("too many large answers are still being read; try again")
        self._held_bytes += size
        try:
            yield
        finally:
            self._held_bytes -= size

    async def send(self, body: Body, pieces: Iterator[bytes], size: int) -> None:
        """`size` is that of the serialised message from which the pieces are made."""
        if size <= _SMALL_BYTES:
            await body.write(b"".join(pieces))
            return
        is_done = False
        while not is_done:
            async with self._turn:
                chunk, is_done = _take_turn(pieces)
                # With the lock held, so that each pass of the loop has one turn in it.
                await asyncio.sleep(0)
            await body.write(chunk)


def _take_turn(pieces: Iterator[bytes]) -> tuple[bytes, bool]:
    chunk, deadline = bytearray(), time.monotonic() + _TURN_SECONDS
    for piece in pieces:
        chunk += piece
        if len(chunk) >= _CHUNK_BYTES or time.monotonic() >= deadline:
            return bytes(chunk), False
    return bytes(chunk), True
