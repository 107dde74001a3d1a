"""Raw requests to the API server, with credentials that are kept fresh."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress

import aiohttp
import msgspec
import structlog
from kubernetes_asyncio.client.rest import RESTClientObject
from multidict import CIMultiDict

from kubetide import __version__
from kubetide.apiserver.credentials import Access, Credentials, Resolver
from kubetide.apiserver.documents import CredentialsError
from kubetide.apiserver.transport import NETWORK_ERRORS, Transport, describe
from kubetide.model import phrases
from kubetide.model.errors import StartupError
from kubetide.runtime.tasks import parse_retry_after

_log = structlog.get_logger()

# How often credentials are read again. Projected tokens rotate with two minutes or more to spare.
_RENEW_SECONDS = 60
_CONNECT_SECONDS = 10
_CLOSE_SECONDS = 0.5
_MAX_ERROR_BODY = 16 * 1024
_MAX_RETRY_AFTER = 120
# Hiding a shorter credential would cut pieces out of ordinary words.
_SHORTEST_SECRET = 6


class ApiError(Exception):
    """A failed call. `status` is 0 where the server gave none."""

    def __init__(self, message: str, status: int = 0, retry_after: float = 0) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after


class StatusDetails(msgspec.Struct, rename="camel"):
    retry_after_seconds: int = 0


class Status(msgspec.Struct):
    code: int = 0
    message: str = ""
    details: StatusDetails | None = None


def error_of(status: Status) -> ApiError:
    """Converts a Status, from a response or from a watch's ERROR line, to an exception."""
    message = " ".join(status.message.split())[:500]
    wait = status.details.retry_after_seconds if status.details else 0
    return ApiError(
        f"{phrases.API_SERVER_ANSWERED} {status.code}: {message}",
        status.code,
        min(max(wait, 0), _MAX_RETRY_AFTER),
    )


async def _error_from(response: aiohttp.ClientResponse, authorization: str) -> ApiError:
    body = await response.content.read(_MAX_ERROR_BODY)
    message = body.decode(errors="replace")
    # Throttling answers in plain text.
    with suppress(msgspec.DecodeError, UnicodeDecodeError):
        message = msgspec.json.decode(body, type=Status).message
    # A gateway in front of the API server may quote the header that it refused.
    if len(secret := authorization.partition(" ")[2]) >= _SHORTEST_SECRET:
        message = message.replace(secret, "[hidden]")
    details = StatusDetails(math.ceil(parse_retry_after(response.headers.get("Retry-After", ""))))
    return error_of(Status(response.status, message, details))


async def read_body(response: aiohttp.ClientResponse, max_bytes: int) -> bytearray | None:
    """Returns the whole body, or None if it is longer than `max_bytes`."""
    body = bytearray()
    while chunk := await response.content.readany():
        body += chunk
        if len(body) > max_bytes:
            return None
    return body


def _headers(access: Access) -> CIMultiDict[str]:
    headers = CIMultiDict(access.headers)
    headers["User-Agent"] = f"kubetide/{__version__}"
    if access.authorization:
        headers["Authorization"] = access.authorization
    return headers


class _Client(RESTClientObject):
    """kubernetes_asyncio's client on our own session. A new certificate needs a new client."""

    def __init__(self, transport: Transport) -> None:
        # The library's own session can trust no intermediate CA, and use no SOCKS proxy.
        self.pool_manager = transport.open()
        self.proxy = self.server_hostname = ""
        self.proxy_headers = {}
        self.calls = 0


class ApiServer:
    def __init__(self, resolver: Resolver, access: Access, *, in_cluster: bool) -> None:
        self.address = access.address
        self.in_cluster = in_cluster
        self._resolver = resolver
        self._access = access
        self._client = _Client(access.transport)
        self._renew_at = time.monotonic() + _RENEW_SECONDS
        self._rejected = False
        self._renewal: asyncio.Task[str | None] | None = None

    @asynccontextmanager
    async def request(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, object] | None = None,
        body: object = None,
        accept: str | None = None,
        silence: float,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Yields a successful response, unread. Any failure, even in reading it, is an ApiError.

        `body` is sent as JSON, and with PATCH as a merge patch. `silence` is how many seconds
        the server may send nothing.
        """
        await self._renew_if_due()
        access, client = self._access, self._client
        headers = _headers(access)
        headers["Accept"] = accept or "application/json"
        if method == "PATCH":
            headers["Content-Type"] = "application/merge-patch+json"
        client.calls += 1
        try:
            response = await client.request(
                method,
                self.address + path,
                query_params=dict(query or {}),
                headers=headers,  # type: ignore[arg-type]  # A dict cannot repeat a name.
                body=body,
                _preload_content=False,
                _request_timeout=aiohttp.ClientTimeout(connect=_CONNECT_SECONDS, sock_read=silence),
            )
            async with response:
                if response.status == 401 and access == self._access:
                    self._rejected = True
                if response.status >= 300:
                    raise await _error_from(response, access.authorization)
                yield response
        except aiohttp.SocketTimeoutError:
            raise ApiError(f"{phrases.API_SERVER_SENT_NOTHING} for {silence:.0f} s") from None
        except NETWORK_ERRORS as error:
            raise ApiError(f"{phrases.API_SERVER_UNREACHABLE}: {describe(error)}") from None
        finally:
            client.calls -= 1
            await self._close_if_unused(client)

    async def websocket(self, path: str, protocol: str) -> aiohttp.ClientWebSocketResponse[bool]:
        """The caller closes it. It also closes when the client certificate changes."""
        await self._renew_if_due()
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                return await self._client.pool_manager.ws_connect(
                    self.address + path,
                    protocols=[protocol],
                    headers=_headers(self._access),
                    timeout=aiohttp.ClientWSTimeout(ws_close=_CLOSE_SECONDS),
                )
        except aiohttp.WSServerHandshakeError as error:
            self._rejected |= error.status == 401
            raise ApiError(f"{phrases.API_SERVER_ANSWERED} {error.status}", error.status) from None
        except NETWORK_ERRORS as error:
            raise ApiError(f"{phrases.API_SERVER_UNREACHABLE}: {describe(error)}") from None

    @property
    def impersonates(self) -> bool:
        return "Impersonate-User" in dict(self._access.headers)

    async def bearer_token(self) -> str | None:
        """The token to present to a peer, or None if the credentials are of another kind."""
        await self._renew_if_due()
        scheme, _, token = self._access.authorization.partition(" ")
        return token if scheme == "Bearer" else None

    async def close(self) -> None:
        if self._renewal:
            self._renewal.cancel()
            await asyncio.wait([self._renewal])
        await self._client.close()

    def _needs_new_credentials(self) -> bool:
        return self._rejected or self._access.expires_at < time.time()

    async def _renew_if_due(self) -> None:
        if not self._needs_new_credentials() and time.monotonic() < self._renew_at:
            return
        # Callers share one renewal, and one that gives up waiting does not cut it short.
        if not self._renewal or self._renewal.done():
            self._renewal = asyncio.create_task(self._renew(), name="renew credentials")
        if failure := await asyncio.shield(self._renewal):
            raise ApiError(f"{phrases.CREDENTIALS_NOT_RENEWED}: {failure}")

    async def _renew(self) -> str | None:
        """Returns None, or the reason if it failed and the old credentials no longer work."""
        old = self._client
        try:
            access = await self._resolver.resolve(force=self._needs_new_credentials())
            if access.transport != self._access.transport:
                self._client = _Client(access.transport)
            self._access, self._rejected = access, False
        except CredentialsError as error:
            if self._needs_new_credentials():
                return str(error)
            _log.warning("cannot renew the credentials, which still work", error=str(error))
        self._renew_at = time.monotonic() + _RENEW_SECONDS
        await self._close_if_unused(old)
        return None

    async def _close_if_unused(self, client: _Client) -> None:
        if client is not self._client and not client.calls:
            await client.close()


@asynccontextmanager
async def connect(credentials: Credentials) -> AsyncIterator[ApiServer]:
    """Makes no request, so it succeeds even while the API server is unreachable."""
    resolver = Resolver(credentials)
    try:
        access = await resolver.resolve()
        server = ApiServer(resolver, access, in_cluster=credentials.kubeconfig is None)
    except CredentialsError as error:
        raise StartupError(f"{error}. Check that kubectl works with the same settings.") from None
    try:
        yield server
    finally:
        await server.close()
