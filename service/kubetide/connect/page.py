"""Serves the page on loopback, and passes its calls on to the cluster with the token added.

Any local user or page can reach a loopback port, so everything lies under a secret path. A cookie
would not do: browsers send it to every port of a host, whoever listens there.
"""

import asyncio
import secrets
import socket
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any

import aiohttp
from aiohttp import web
from aiohttp.client_proto import ResponseHandler
from aiohttp.typedefs import Handler
from yarl import URL

from kubetide.client import ClientError, Route
from kubetide.connect.cluster import ClusterAccess
from kubetide.http.errors import error_response, kubetide_error
from kubetide.http.origins import require_local
from kubetide.http.page import add_page_routes
from kubetide.http.page_rules import WRONG_ADDRESS
from kubetide.model.errors import PermissionDenied, StatusError, Unauthenticated, Unavailable
from kubetide.server.listeners import address_of, serve_http

_MAX_CONNECTIONS = 256
# A server ends a query after 10 seconds, and sends a heartbeat on an idle stream every 5.
_TIMEOUT = aiohttp.ClientTimeout(connect=10, sock_read=30)
_REFUSALS = {each.code: each for each in (Unauthenticated, PermissionDenied)}
_FORWARDED_HEADERS = ("Content-Type", "Content-Disposition", "Date", "Retry-After")
# The page's code comes from this program. These stop a pod's response from running in its origin.
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; sandbox",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class _RouteConnector(aiohttp.BaseConnector):
    def __init__(self, route: Route) -> None:
        super().__init__(limit=_MAX_CONNECTIONS)
        self._route = route

    async def _create_connection(self, *_: Any, **__: Any) -> Any:
        return await self._route.connect(partial(ResponseHandler, asyncio.get_running_loop()))


def _error_response(error: StatusError) -> web.Response:
    response = error_response(error, kubetide_error)
    response.headers.update(_HEADERS)
    return response


class _Relay:
    def __init__(self, access: ClusterAccess) -> None:
        self._tokens, self._port = access.tokens, access.http
        self._sessions: dict[str, aiohttp.ClientSession] = {}
        self._failed_at: dict[str, float] = {}

    async def close(self) -> None:
        for session in self._sessions.values():
            await session.close()

    async def handle(self, request: web.Request) -> web.StreamResponse:
        url = URL("http://localhost/v1") / request.match_info["call"] % request.query
        try:
            token = await self._tokens(None) if self._tokens else None
            answer = await self._ask_each(url, token)
            if answer.status == 401 and self._tokens:
                answer.close()
                answer = await self._ask_each(url, await self._tokens(token))
        except ClientError as error:
            return _error_response(_REFUSALS.get(error.code, Unavailable)(error.message))
        async with answer:
            passed = {
                name: answer.headers[name] for name in _FORWARDED_HEADERS if name in answer.headers
            }
            response = web.StreamResponse(status=answer.status, headers=passed | _HEADERS)
            with suppress(OSError, aiohttp.ClientError):
                await response.prepare(request)
                async for chunk in answer.content.iter_any():
                    await response.write(chunk)
                return response
        # An export that was cut short must not look whole.
        if request.transport:
            request.transport.abort()
        return response

    async def _ask_each(self, url: URL, token: str | None) -> aiohttp.ClientResponse:
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        failed_routes: dict[str, list[str]] = {}
        routes = sorted(self._port.routes, key=lambda each: self._failed_at.get(each.name, 0))
        for route in routes:
            try:
                answer = await self._session(route).get(url, headers=headers, allow_redirects=False)
            except (OSError, aiohttp.ClientError) as error:
                failed_routes.setdefault(str(error), []).append(route.name)
            else:
                if answer.status != 503 or route is routes[-1]:
                    return answer
                answer.close()
            self._failed_at[route.name] = time.monotonic()
        # The page tries again by itself, and then reaches any replica that is new.
        await self._port.discover()
        failures = (
            f"cannot reach {', '.join(sorted(names))}: {cause}"
            for cause, names in failed_routes.items()
        )
        raise ClientError("UNAVAILABLE", "; ".join(failures))

    def _session(self, route: Route) -> aiohttp.ClientSession:
        if route.name not in self._sessions:
            connector = _RouteConnector(route)
            self._sessions[route.name] = aiohttp.ClientSession(
                connector=connector, timeout=_TIMEOUT
            )
        return self._sessions[route.name]


@web.middleware
async def _only_this_page(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        require_local(request)
        return await handler(request)
    except (PermissionDenied, web.HTTPNotFound):
        return _error_response(PermissionDenied(WRONG_ADDRESS))


@asynccontextmanager
async def serve_page(access: ClusterAccess, listener: socket.socket) -> AsyncIterator[URL]:
    """Gives the page's address, which is a secret."""
    async with AsyncExitStack() as stack:
        relay = _Relay(access)
        stack.push_async_callback(relay.close)
        page, prefix = web.Application(), f"/{secrets.token_hex(16)}/"
        add_page_routes(page, "release" if access.has_release else "cluster")
        page.router.add_get("/v1/{call:[a-z/]+}", relay.handle, allow_head=False)
        app = web.Application(middlewares=[_only_this_page])
        app.add_subapp(prefix, page)
        await stack.enter_async_context(serve_http(app, listener, None, _MAX_CONNECTIONS))
        yield URL(f"http://{address_of(listener)}{prefix}")
