"""Chooses the token that is sent to a release.

Whoever controls the release's namespace controls its pods and its CA. A token of the reader
account gives them nothing new. The user's own may be an administrator's, so it needs consent.
"""

import asyncio
import hashlib
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Protocol

import msgspec
import platformdirs

from kubetide.apiserver.connection import ApiError, ApiServer
from kubetide.client import ClientError
from kubetide.connect.release import Release, ReleaseName, ReleaseUnusable, call_api
from kubetide.model import phrases

# The shortest token lifetime that Kubernetes allows.
_TOKEN_SECONDS = 600
_RENEW_SECONDS = 480

TokenSource = Callable[[str | None], Awaitable[str]]
"""Returns a token. Its argument is the token that the server has just refused, if any."""


class Trusted(msgspec.Struct, frozen=True, kw_only=True):
    """A release that the user has agreed to send their own token to. Each is kept in a file."""

    version: int = 1
    server: str
    release: str
    ca_sha256: str

    @classmethod
    def of(cls, server: str, release: str, authority: str) -> "Trusted":
        return cls(server=server, release=release, ca_sha256=_digest(authority))

    @property
    def path(self) -> Path:
        name = _digest(f"{self.server} {self.release}")[:32]
        return platformdirs.user_data_path("kubetide") / "trusted-releases" / f"{name}.json"

    def remembered(self) -> "Trusted | None":
        """Returns the saved consent for this release. An unreadable file counts as none."""
        try:
            return msgspec.json.decode(self.path.read_bytes(), type=Trusted)
        except (OSError, ValueError, msgspec.DecodeError):
            return None

    def remember(self) -> None:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.path.write_bytes(msgspec.json.encode(self) + b"\n")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


class Console(Protocol):
    def notify(self, text: str) -> None: ...

    async def confirm(self, question: str) -> bool:
        """False if there is nobody to ask."""


class _Issued(msgspec.Struct):
    token: str


class _TokenRequest(msgspec.Struct):
    status: _Issued


class ReaderTokens:
    def __init__(self, server: ApiServer, name: ReleaseName, release: Release) -> None:
        self.missing_right = (
            f"{phrases.READER_DENIED} {release.reader}, which needs `create` on its "
            f"serviceaccounts/token in {name.namespace} (the Role {release.reader}-token)"
        )
        """What a 403 for a token means."""
        self._server = server
        self._path = f"{name.path}/serviceaccounts/{release.reader}/token"
        self._audiences = [release.audience] if release.audience else []
        self._token, self._renew_at = "", 0.0
        self._renewing = asyncio.Lock()

    async def renew(self) -> None:
        spec = {"audiences": self._audiences, "expirationSeconds": _TOKEN_SECONDS}
        issued = await call_api(self._server, self._path, _TokenRequest, {"spec": spec})
        # By the wall clock, which runs on while a laptop sleeps.
        self._token, self._renew_at = issued.status.token, time.time() + _RENEW_SECONDS

    async def __call__(self, refused: str | None) -> str:
        async with self._renewing:
            if refused == self._token or time.time() > self._renew_at:
                try:
                    await self.renew()
                except ApiError as error:
                    if error.status == 403:
                        raise ClientError("PERMISSION_DENIED", self.missing_right) from None
                    raise _renewal_error(error) from None
            return self._token


def _renewal_error(error: ApiError) -> ClientError:
    code = "UNAUTHENTICATED" if error.status == 401 else "UNAVAILABLE"
    return ClientError(code, f"cannot renew the token: {error}")


async def sign_in(
    server: ApiServer, name: ReleaseName, release: Release, console: Console
) -> TokenSource | None:
    """None if the release needs no token. Raises ReleaseUnusable."""
    if release.auth == "none":
        return None
    why_not_reader = f"the release {name} has no reader account"
    if release.reader:
        reader = ReaderTokens(server, name, release)
        try:
            await reader.renew()
            return reader
        except ApiError as error:
            if error.status not in (403, 404):
                raise
            if error.status == 403:
                why_not_reader = reader.missing_right
    if obstacle := await _obstacle_to_own_token(server, name, release, console, why_not_reader):
        raise ReleaseUnusable(f"{why_not_reader}, and {obstacle}")

    async def own_token(_: str | None) -> str:
        try:
            return await server.bearer_token() or ""
        except ApiError as error:
            raise _renewal_error(error) from None

    return own_token


async def _obstacle_to_own_token(
    server: ApiServer, name: ReleaseName, release: Release, console: Console, why_not_reader: str
) -> str:
    if not await server.bearer_token():
        return "this context has no token of its own"
    if server.impersonates:
        return "this context impersonates, so its token would sign in as someone else"
    if name.is_explicit:
        return ""
    advice = f"if you trust those who control that namespace, give --release {name}"
    if not (release.tls and release.authority):
        return f"your own token was not sent, as there is no CA to verify the release ({advice})"
    wanted = Trusted.of(server.address, str(name), release.authority)
    if (known := wanted.remembered()) == wanted:
        return ""
    change = "its CA is not the one that you agreed to" if known else ""
    if not await console.confirm(
        f"{why_not_reader}. Whoever controls the namespace {name.namespace} at {server.address} "
        f"could act as you with your own token{change and f', and {change}'}. Send it to {name}, "
        f"now and while its CA stays the same (SHA-256 {wanted.ca_sha256[:16]})?"
    ):
        return f"your own token was not sent{change and f', as {change}'} ({advice})"
    try:
        wanted.remember()
    except OSError as error:
        console.notify(f"cannot save your answer in {wanted.path.parent}: {error.strerror}.")
    return ""
