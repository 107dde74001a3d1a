"""Serves the feed over gRPC, with health and reflection."""

import socket
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from grpclib.health.check import ServiceCheck
from grpclib.health.service import Health
from grpclib.health.v1 import health_pb2
from grpclib.reflection.service import ServerReflection

from kubetide.api.google_proto_descriptor_pool import default_google_proto_descriptor_pool
from kubetide.grpc.calls import CallObserver, Service, Supervised
from kubetide.grpc.connections import BoundedServer


@asynccontextmanager
async def serve_grpc(
    services: list[Service],
    listener: socket.socket,
    tls: ssl.SSLContext | None,
    is_ready: Callable[[], bool],
    observe: CallObserver,
    max_connections: int,
) -> AsyncIterator[None]:
    async def check_ready() -> bool:
        return is_ready()

    ready = ServiceCheck(check_ready, check_ttl=0.25)
    health = Health({service: [ready] for service in services})
    pool = default_google_proto_descriptor_pool
    pool.AddSerializedFile(health_pb2.DESCRIPTOR.serialized_pb)
    everything = ServerReflection.extend([*services, health], pool=pool)
    server = BoundedServer([Supervised(everything, observe)], max_connections)
    await server.start(sock=listener, ssl=tls, backlog=socket.SOMAXCONN)
    try:
        yield
    finally:
        server.close()
        await server.drop_connections()
