"""The options that all HTTP sinks share, and the client for them."""

import asyncio
import base64
import re
import ssl
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache

import aiohttp
import msgspec
from yarl import URL

from kubetide import __version__
from kubetide.options.base import Duration, Options, Unusable, default_duration
from kubetide.options.secrets import (
    Secret,
    check_source,
    file_versions,
    hide,
    hide_url,
    redact,
    tls_context,
)
from kubetide.runtime.tasks import parse_retry_after
from kubetide.sinks.receiver import (
    DELIVERED,
    Delivery,
    Outcome,
    Receiver,
    Refused,
    SinkContext,
    TryAgain,
)
from kubetide.sinks.receivers.support.formats import Format, Layout
from kubetide.sinks.receivers.support.templates import TemplateFailed

MAX_REPLY_BYTES = 1 << 20
_QUOTED_CHARACTERS = 300
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
CREDENTIAL_HEADER = re.compile("auth|key|token|secret|password|cookie", re.IGNORECASE)
# Only these say that the content is at fault. Any other 4xx would be the answer to every event.
_REFUSALS = frozenset({400, 409, 413, 422})
# How Go, nginx and Apache answer http:// on a port for https://, under a 400.
_WRONG_SCHEME = re.compile(rb"HTTP request (to an|was sent to) HTTPS|plain HTTP to an SSL")
_TRANSIENT = frozenset({408, 423, 425, 429})
# The receiver, or a proxy before it, gave up on the request before we did.
_TIMEOUTS = frozenset({408, 504})
# For `outcome_for`, which is stricter than a webhook's 2xx. Loki answers 260 when it drops entries.
_API_SUCCESSES = frozenset({200, 201, 202, 204})


class SecretSource(Options, frozen=True, kw_only=True):
    file: str = ""
    env: str = ""

    def __post_init__(self) -> None:
        if bool(self.file) == bool(self.env):
            raise ValueError("give one of `file` and `env`")
        key = "file" if self.file else "env"
        check_source(key, key, self.file or self.env)


class HttpOptions(Options, frozen=True, kw_only=True):
    url: str = ""
    url_file: str = ""
    url_env: str = ""
    headers: dict[str, str | SecretSource] = msgspec.field(default_factory=dict)
    bearer_token_file: str = ""
    bearer_token_env: str = ""
    username: str = ""
    password_file: str = ""
    password_env: str = ""
    ca_file: str = ""
    cert_file: str = ""
    key_file: str = ""
    proxy: str = ""
    timeout: Duration = default_duration(10)

    def __post_init__(self) -> None:
        if not Secret.of(self, "url"):
            raise ValueError("give one of `url`, `url_file` and `url_env`")
        if "${" in self.url:
            raise ValueError("`url` is taken as it is. For a variable, give `url_env: NAME`")
        for name in ("url", "proxy"):
            if (text := getattr(self, name)) and not _parse_url(text):
                raise ValueError(f"`{name}` must be http:// or https://, and then a host")
        if bool(self.username) != bool(Secret.of(self, "password")):
            raise ValueError("`username` goes together with `password_file` or `password_env`")
        if Secret.of(self, "bearer_token") and self.username:
            raise ValueError("`username` cannot be given together with a bearer token")
        if self.key_file and not self.cert_file:
            raise ValueError("`key_file` needs `cert_file`")
        if not 0 < self.timeout <= 300:
            raise ValueError("`timeout` must be above 0s, and at most 5m")
        for name, value in self.headers.items():
            if not _HEADER_NAME.fullmatch(name):
                raise ValueError(f"`headers` has a name that HTTP does not allow: {name!r}")
            if isinstance(value, str) and "${" in value:
                raise ValueError(f"`headers` are taken as they are. Give `{name}: {{env: NAME}}`")
            if isinstance(value, str) and not value.isprintable():
                raise ValueError(f"`headers` has a line break or a control character in {name}")


class DocumentOptions(HttpOptions, frozen=True, kw_only=True):
    """The options of a receiver that stores one JSON document for each event."""

    format: Format = "json"
    template: Layout | None = None
    de_dot: bool = False


# A sink's address is read anew for each request, and seldom changes.
@lru_cache(maxsize=256)
def _parse_url(text: str) -> URL | None:
    with suppress(ValueError):
        url = URL(text)
        if url.scheme in ("http", "https") and url.host and not re.search(r"\s", text):
            return url
    return None


@dataclass(frozen=True)
class Request:
    body: bytes
    content_type: str = "application/json"
    path: str = ""
    """Added to the URL's own path, unless that ends with it already."""
    query: Mapping[str, str] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    """The file's `headers` win over these."""
    method: str = "POST"


@dataclass(frozen=True)
class Reply:
    status: int
    body: bytes
    """Cut at MAX_REPLY_BYTES."""
    retry_after: float = 0
    content_type: str = ""

    @property
    def summary(self) -> str:
        """The status and the start of the body, for people."""
        # Redacted before the cut, which could leave half of a secret.
        text = " ".join(redact(self.body[: 1 << 14].decode(errors="replace")).split())
        return f"the receiver answered {self.status}{text and ': '}{text[:_QUOTED_CHARACTERS]}"

    @property
    def outcome(self) -> Outcome:
        """What the status alone means. Any 2xx is a success."""
        if 200 <= self.status < 300:
            return DELIVERED
        if self.status in _REFUSALS and not _WRONG_SCHEME.search(self.body):
            return Refused(self.summary)
        is_transient = self.status >= 500 or self.status in _TRANSIENT
        return TryAgain(
            self.summary,
            self.retry_after,
            needs_operator=not is_transient,
            timed_out=self.status in _TIMEOUTS,
        )

    def outcome_for(self, api: str, *, is_acknowledgement: bool = False) -> Outcome:
        """For a receiver with an API of its own, where only that API's answer is a success.

        A login page or a catch-all route answers 200 too. So the body must be empty, unless the
        caller has read it and says that it `is_acknowledgement`.
        """
        if (outcome := self.outcome) != DELIVERED:
            return outcome
        if self.status not in _API_SUCCESSES:
            return TryAgain(self.summary, needs_operator=True)
        if is_acknowledgement or not self.body.strip():
            return DELIVERED
        reason = f"this is not how {api} answers, so check the address and the credentials"
        return TryAgain(f"{reason}: {self.summary}", needs_operator=True)


class HttpClient:
    """Follows no redirect, since that would hand events and credentials to another address."""

    def __init__(self, options: HttpOptions) -> None:
        self._options = options
        self._url = Secret.of(options, "url") or Secret("url")
        self._token = Secret.of(options, "bearer_token")
        self._password = Secret.of(options, "password")
        self._headers = {
            name: Secret(f"headers.{name}", file=value.file, env=value.env)
            if isinstance(value, SecretSource)
            else value
            for name, value in options.headers.items()
        }
        self._session: aiohttp.ClientSession | None = None

    async def send(self, request: Request) -> Reply | TryAgain:
        """A TryAgain means that there was no reply."""
        timeout = self._options.timeout
        # aiohttp's own timeout swallows a cancellation that comes at the same moment.
        self._session = self._session or aiohttp.ClientSession(
            cookie_jar=aiohttp.DummyCookieJar(), timeout=aiohttp.ClientTimeout(total=None)
        )
        try:
            url = self._address(self._url.read(), request)
            async with (
                asyncio.timeout(timeout),
                self._session.request(
                    request.method,
                    url.with_user(None),
                    data=request.body,
                    headers=self._all_headers(request, url),
                    allow_redirects=False,
                    proxy=self._options.proxy or None,
                    ssl=self._current_tls() if url.scheme == "https" else True,
                ) as response,
            ):
                body = bytearray()
                while piece := await response.content.read(MAX_REPLY_BYTES - len(body)):
                    body += piece
                wait = parse_retry_after(response.headers.get("Retry-After", ""))
                return Reply(response.status, bytes(body), wait, response.content_type)
        except Unusable as error:
            return TryAgain(str(error), needs_operator=True)
        except TimeoutError:
            return TryAgain(f"the receiver did not answer within {timeout:g} s", timed_out=True)
        except aiohttp.ClientSSLError as error:
            return TryAgain(f"TLS with {error.host} failed: {error.__cause__}", needs_operator=True)
        except aiohttp.ClientResponseError as error:
            # Its own text holds the URL.
            return TryAgain(redact(f"cannot read the receiver's reply: {error.message}"))
        except (aiohttp.ClientError, OSError) as error:
            return TryAgain(redact(f"cannot reach the receiver: {error}"))

    def full_path(self, path: str) -> str:
        """The path that a request for `path` goes to. Raises Unusable."""
        return self._address(self._url.read(), Request(b"", path=path)).path

    def preview(self, request: Request) -> str:
        """Names the secrets in place of reading them."""
        address = f"<{self._url}>{request.path}"
        if self._options.url:
            address = redact(self._options.url).rstrip("/") + request.path
        headers = {"Content-Type": request.content_type, **request.headers}
        for name, value in self._headers.items():
            # One that is written in the file may still be a credential.
            headers[name] = "<as in the file>" if isinstance(value, str) else f"<{value}>"
        if secret := self._token or self._password:
            headers["Authorization"] = f"{'Bearer' if self._token else 'Basic'} <{secret}>"
        lines = [f"{request.method} {address}", *map(": ".join, headers.items()), ""]
        return "\n".join([*lines, request.body.decode(errors="backslashreplace")])

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()

    def _address(self, text: str, request: Request) -> URL:
        hide_url(text)
        if not (url := _parse_url(text)):
            raise Unusable(f"{self._url} does not hold an http:// or https:// address")
        if request.path and not (own := url.path.rstrip("/")).endswith(request.path):
            url = url.with_path(own + request.path, keep_query=True)
        return url.update_query(request.query) if request.query else url

    def _all_headers(self, request: Request, url: URL) -> dict[str, str]:
        headers = {"User-Agent": f"kubetide/{__version__}", "Content-Type": request.content_type}
        headers |= request.headers
        user, password = url.user or "", url.password or ""
        if self._password:
            user, password = self._options.username, self._password.read()
        if self._token:
            headers["Authorization"] = f"Bearer {self._token.read()}"
        elif user or password:
            hide(encoded := base64.b64encode(f"{user}:{password}".encode()).decode())
            headers["Authorization"] = f"Basic {encoded}"
        for name, value in self._headers.items():
            headers = {key: text for key, text in headers.items() if key.lower() != name.lower()}
            headers[name] = value if isinstance(value, str) else value.read()
            if CREDENTIAL_HEADER.search(name):
                # A reply may quote a token without the word before it.
                hide(headers[name].rpartition(" ")[2])
        for name, text in headers.items():
            if not text.isprintable():
                raise Unusable(f"the {name} header would hold a line break or a control character")
        return headers

    def _current_tls(self) -> ssl.SSLContext:
        """Connections are pooled by context, so a new one also means new handshakes."""
        files = self._options.ca_file, self._options.cert_file, self._options.key_file
        return _shared_tls(files, file_versions(*files))


# Loading the system's authorities takes a megabyte, and holds up the event loop.
@lru_cache(maxsize=128)
def _shared_tls(files: tuple[str, str, str], _versions: object) -> ssl.SSLContext:
    return tls_context(*files)


class HttpReceiver(Receiver):
    """Makes one request for each Delivery. A subclass that needs more overrides `send_once`."""

    def __init__(self, options: HttpOptions, context: SinkContext) -> None:
        super().__init__(options, context)
        self.client = HttpClient(options)

    @abstractmethod
    def build_request(self, delivery: Delivery) -> Request: ...

    def outcome(self, delivery: Delivery, reply: Reply) -> Outcome | Sequence[Outcome]:
        return reply.outcome

    async def send(self, delivery: Delivery) -> Outcome | Sequence[Outcome]:
        try:
            return await self.send_once(delivery)
        except TemplateFailed as error:
            # The template would fail on this event again, so a retry is of no use.
            return Refused(str(error))

    async def send_once(self, delivery: Delivery) -> Outcome | Sequence[Outcome]:
        reply = await self.client.send(self.build_request(delivery))
        return self.outcome(delivery, reply) if isinstance(reply, Reply) else reply

    def preview(self, delivery: Delivery) -> str:
        return self.client.preview(self.build_request(delivery))

    async def close(self) -> None:
        await self.client.close()
