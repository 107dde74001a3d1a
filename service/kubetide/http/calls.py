"""One call over HTTP: a request from its URL, and an answer as JSON or as server-sent events."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from itertools import chain

import structlog
from aiohttp import web

from kubetide.access.guard import bearer_token
from kubetide.core.errors import InvalidArgument, Refusal
from kubetide.http.errors import Internal, kubetide_error
from kubetide.http.parameters import Arguments
from kubetide.http.protojson import Answer
from kubetide.http.routes import Route
from kubetide.http.sending import Body, Sender

log = structlog.get_logger()

LAST_EVENT_ID = "Last-Event-ID"


class Endpoint:
    def __init__(self, route: Route, sender: Sender, observe: Callable[[str, str], None]) -> None:
        self._route = route
        self._method = route.method
        self._sender = sender
        self._observe = observe

    async def handle(self, request: web.Request) -> web.StreamResponse:
        """Raises a Refusal only while an HTTP status can still be sent."""
        body, status = Body(request), "OK"
        try:
            await self._answer(request, body)
        except asyncio.CancelledError:
            status = "CANCELLED"
            raise
        except ConnectionError:
            status = "CANCELLED"
            body.abort()
        except Exception as error:
            refusal = error if isinstance(error, Refusal) else self._unexpected()
            status = refusal.code
            if not body.response.prepared:
                raise refusal from None
            if not self._method.server_streaming or isinstance(refusal, Internal):
                body.abort()
            else:
                with suppress(ConnectionError):
                    await body.write(b"event: error\ndata: %s\n\n" % kubetide_error(refusal))
        finally:
            self._observe(f"GET {self._route.path}", status)
        return body.response

    def _unexpected(self) -> Refusal:
        log.exception("a call failed", route=self._route.path)
        return Internal("the server failed; its log has the cause")

    async def _answer(self, request: web.Request, body: Body) -> None:
        pairs = chain(request.match_info.items(), request.query.items())
        arguments = Arguments(self._method.input_type, pairs)
        # A browser reconnects to the URL that it began with, so the header must win.
        if self._method.server_streaming and (last_id := request.headers.get(LAST_EVENT_ID)):
            arguments.values |= {"cursor": last_id, "earliest": False}
            arguments.spelt_as["cursor"] = LAST_EVENT_ID
        token = bearer_token(request.headers.get("Authorization"))
        answer = self._route.answer(self._route.request_type(**arguments.values), token)
        try:
            if self._method.server_streaming:
                await self._send_events(body, answer)
            else:
                await self._send_json(body, Answer(self._method.output_type, await answer))
        except InvalidArgument as refusal:
            raise arguments.respell(refusal) from None

    async def _send_json(self, body: Body, answer: Answer) -> None:
        with self._sender.holding(answer.size):
            await body.start("application/json")
            await self._sender.send(body, chain(answer.pieces(), [b"\n"]), answer.size)

    async def _send_events(self, body: Body, responses: AsyncGenerator[bytes]) -> None:
        async with aclosing(responses):
            async for response in responses:
                if not body.response.prepared:
                    await body.start("text/event-stream")
                await self._send_message(body, Answer(self._method.output_type, response))

    async def _send_message(self, body: Body, answer: Answer) -> None:
        # A reader takes up the id only at the blank line, so half a message is never skipped.
        opening = b"id: %s\ndata: " % answer.rest.cursor.encode()
        await self._sender.send(body, chain([opening], answer.pieces(), [b"\n\n"]), answer.size)
