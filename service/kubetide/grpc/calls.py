"""What every gRPC call goes through: a bounded request, a status for each refusal, a count."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing
from functools import partial
from typing import Any, TypeVar

import betterproto2
from google.protobuf.message_factory import GetMessageClass
from grpclib import GRPCError, Status
from grpclib._typing import IServable
from grpclib.const import Cardinality, Handler
from grpclib.server import Stream

from kubetide.access.guard import bearer_token
from kubetide.core.errors import InvalidArgument, Refusal, ResourceExhausted
from kubetide.grpc.sending import send

MAX_REQUEST_BYTES = 256 * 1024
_REQUEST_SECONDS = 10
# betterproto would hold the event loop for milliseconds on more.
_PARSE_INLINE_BYTES = 2048

_Request = TypeVar("_Request", bound=betterproto2.Message)
_Stream = Stream[Any, Any]
CallObserver = Callable[[str, str], None]
"""Is told each finished call's method and status name."""


async def _refuse_compression(stream: _Stream) -> None:
    # The spec asks for grpc-accept-encoding with this status, a name that grpclib won't send.
    message = "compressed requests are not supported"
    headers = [
        ("grpc-status", str(Status.UNIMPLEMENTED.value)),
        ("grpc-message", message),
        ("grpc-accept-encoding", "identity"),
    ]
    if not stream._send_initial_metadata_done:
        headers = [(":status", "200"), ("content-type", "application/grpc"), *headers]
    await stream._stream.send_headers(headers, end_stream=True)
    stream._send_trailing_metadata_done = True
    raise GRPCError(Status.UNIMPLEMENTED, message)


def _parse(kind: Any, data: bytes) -> Any:
    # betterproto puts whatever wire type comes into a field. To protobuf, that field is unknown.
    checked = GetMessageClass(kind.DESCRIPTOR).FromString(data)
    checked.DiscardUnknownFields()
    return kind.FromString(checked.SerializeToString())


async def receive(stream: _Stream) -> Any:
    """Stands in for grpclib's `recv_message`, which buffers whatever size a client declares."""
    try:
        if not (header := await stream._stream.recv_data(5)):
            return None
        if header[0]:
            await _refuse_compression(stream)
        if (size := int.from_bytes(header[1:])) > MAX_REQUEST_BYTES:
            raise ResourceExhausted(
                f"the request has {size} bytes, and the limit is {MAX_REQUEST_BYTES}"
            )
        data = await stream._stream.recv_data(size)
        assert len(data) == size
    except AssertionError:
        # This is also how grpclib reports a short read.
        raise InvalidArgument("request", "it ends before its declared size") from None
    parse = partial(_parse, stream._recv_type, data)
    try:
        return parse() if size <= _PARSE_INLINE_BYTES else await asyncio.to_thread(parse)
    except Exception as error:
        # betterproto has no error type of its own.
        raise InvalidArgument("request", f"it cannot be parsed: {error}") from None


async def _read_call(stream: _Stream) -> tuple[Any, str | None]:
    try:
        async with asyncio.timeout(_REQUEST_SECONDS):
            request = await stream.recv_message()
    except TimeoutError:
        request = None
    if request is None:
        raise InvalidArgument("request", "none was sent")
    assert stream.metadata is not None
    return request, bearer_token(str(stream.metadata.get("authorization", "")))


def unary(
    request_type: type[_Request], answer: Callable[[_Request, str | None], Awaitable[bytes]]
) -> Handler:
    async def handle(stream: _Stream) -> None:
        await stream.send_message(await answer(*await _read_call(stream)))

    return Handler(handle, Cardinality.UNARY_UNARY, request_type, bytes)


def streaming(
    request_type: type[_Request], answer: Callable[[_Request, str | None], AsyncGenerator[bytes]]
) -> Handler:
    async def handle(stream: _Stream) -> None:
        async with aclosing(answer(*await _read_call(stream))) as responses:
            # A refusal comes in place of the first response, whose headers grpclib sends.
            await stream.send_message(await anext(responses))
            async for response in responses:
                await send(stream, response)

    return Handler(handle, Cardinality.UNARY_STREAM, request_type, bytes)


class Service:
    def __init__(self, name: str, methods: Mapping[str, Handler]) -> None:
        self._mapping = {f"/{name}/{method}": handler for method, handler in methods.items()}

    def __mapping__(self) -> dict[str, Handler]:
        return self._mapping


class Supervised:
    """Puts the handlers of any services, grpclib's own too, under the rules of this module."""

    def __init__(self, services: list[IServable], observe: CallObserver) -> None:
        self._services = services
        self._observe = observe

    def __mapping__(self) -> dict[str, Handler]:
        return {
            path: handler._replace(func=partial(self._call, path[1:], handler.func))
            for service in self._services
            for path, handler in service.__mapping__().items()
        }

    async def _call(
        self, method: str, handle: Callable[[_Stream], Awaitable[None]], stream: _Stream
    ) -> None:
        stream.recv_message = partial(receive, stream)  # type: ignore[method-assign]
        status = Status.UNKNOWN
        try:
            await handle(stream)
            status = Status.OK
        except Refusal as refusal:
            status = Status[refusal.code]
            raise GRPCError(status, str(refusal)) from None
        except GRPCError as error:
            status = error.status
            raise
        except asyncio.CancelledError:
            expired = stream.deadline is not None and not stream.deadline.time_remaining()
            status = Status.DEADLINE_EXCEEDED if expired else Status.CANCELLED
            raise
        finally:
            self._observe(method, status.name)
