"""The application on the HTTP port."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing

import msgspec
from aiohttp import web

from kubetide.access.guard import bearer_token
from kubetide.api.kubetide import v1
from kubetide.core.errors import Refusal
from kubetide.feed.feed import Feed
from kubetide.http import protojson
from kubetide.http.errors import STATUSES, kubetide_error
from kubetide.http.page import add_page_routes
from kubetide.http.parameters import parse_query

_METHODS = v1.KUBETIDE_V1_EVENT_SERVICE_PROTO_DESCRIPTOR.services_by_name[
    "EventService"
].methods_by_name


def create_app(
    feed: Feed, *, argocd_namespace: str, local_only: bool, observe: Callable[[str, str], None]
) -> web.Application:
    app = web.Application()

    def add(path, name, answer):
        method = _METHODS[name]

        async def handle(request):
            status = "OK"
            token = bearer_token(request.headers.get("Authorization"))
            response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
            try:
                data = parse_query(method.input_type, request.query.items())
                message = getattr(v1, method.input_type.name).FromString(data)
                if name != "WatchEvents":
                    parsed = protojson.parse(method.output_type, await answer(message, token))
                    body = b"".join(protojson.pieces(parsed))
                    return web.Response(body=body, content_type="application/json")
                if last := request.headers.get("Last-Event-ID"):
                    message.cursor, message.earliest = last, False
                async with aclosing(answer(message, token)) as steps:
                    async for step in steps:
                        await response.prepare(request)
                        parsed = protojson.parse(method.output_type, step)
                        body = b"".join(protojson.pieces(parsed))
                        await response.write(
                            b"id: %s\ndata: %s\n\n" % (parsed.cursor.encode(), body)
                        )
            except Refusal as refusal:
                status = refusal.code
                if not response.prepared:
                    return web.json_response(kubetide_error(refusal), status=STATUSES[status].http)
                error = msgspec.json.encode(kubetide_error(refusal))
                await response.write(b"event: error\ndata: %s\n\n" % error)
            except ConnectionError:
                status = "CANCELLED"
            except asyncio.CancelledError:
                status = "CANCELLED"
                raise
            finally:
                observe(f"GET {path}", status)
            return response

        app.router.add_get(path, handle, allow_head=False)

    add("/v1/events", "ListEvents", feed.list_events)
    add("/v1/events/watch", "WatchEvents", feed.watch_events)
    add("/v1/summary", "SummarizeEvents", feed.summarize_events)
    add("/v1/status", "GetStatus", feed.get_status)
    add_page_routes(app)
    return app
