"""A grpclib server that bounds its connections, finds dead ones, and can drop them all.

grpclib has no public hooks for these, which is why pyproject.toml pins its minor version.
"""

import asyncio
from collections.abc import Collection
from typing import Any, cast

from grpclib._typing import IServable
from grpclib.config import Configuration
from grpclib.encoding.base import CodecBase
from grpclib.protocol import H2Protocol
from grpclib.server import Server

from kubetide.grpc.window_probes import WindowProbes

PING_SECONDS = 20.0
PING_TIMEOUT_SECONDS = 20.0
# Bounds the unread request data that one connection can make the server hold.
_RECEIVE_WINDOW = 512 * 1024
# How long a closing connection has to take its last bytes.
_LINGER_SECONDS = 1.0


class _Codec(CodecBase):
    """The feed's responses are bytes already. Health and reflection use Google's classes."""

    __content_subtype__ = "proto"

    def encode(self, message: Any, message_type: Any) -> bytes:
        return message if isinstance(message, bytes) else message.SerializeToString()

    def decode(self, data: bytes, message_type: Any) -> Any:
        raise NotImplementedError("requests are read by `calls.receive`")


class _Connection(H2Protocol):
    server: "BoundedServer"

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.transport = cast(asyncio.Transport, transport)
        close = self.connection.close

        def close_soon_for_certain() -> None:
            # A plain close waits for unsent data, which a dead peer never takes.
            if not self.transport.is_closing():
                asyncio.get_running_loop().call_later(_LINGER_SECONDS, self._abort_if_open)
            close()

        self.connection.close = close_soon_for_certain  # type: ignore[method-assign]
        self.connection.flush = WindowProbes(self.connection).flush  # type: ignore[method-assign]
        self.server.connections.add(self)
        if len(self.server.connections) > self.server.max_connections:
            self.transport.abort()

    def connection_lost(self, exc: BaseException | None) -> None:
        self.server.connections.discard(self)
        super().connection_lost(exc)

    def _abort_if_open(self) -> None:
        if self in self.server.connections:
            self.transport.abort()


class BoundedServer(Server):
    def __init__(self, services: Collection[IServable], max_connections: int) -> None:
        config = Configuration(
            _keepalive_time=PING_SECONDS,
            _keepalive_timeout=PING_TIMEOUT_SECONDS,
            _keepalive_permit_without_calls=True,
            _http2_max_pings_without_data=0,
            _http2_min_sent_ping_interval_without_data=PING_SECONDS / 2,
            http2_connection_window_size=_RECEIVE_WINDOW,
            http2_stream_window_size=_RECEIVE_WINDOW,
        )
        super().__init__(services, codec=_Codec(), config=config)
        self.max_connections = max_connections
        self.connections: set[_Connection] = set()

    async def drop_connections(self) -> None:
        for connection in list(self.connections):
            connection.processor.close("the server is shutting down")
        for _ in range(int(2 * _LINGER_SECONDS / 0.02)):
            if self.connections:
                await asyncio.sleep(0.02)

    def _protocol_factory(self) -> H2Protocol:
        plain = super()._protocol_factory()
        connection = _Connection(plain.handler, plain.config, plain.h2_config)
        connection.server = self
        return connection
