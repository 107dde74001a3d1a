"""`--auth kubernetes`: the API server says who holds a token, and what they may read."""

import asyncio
import base64
import hashlib
import re
import time
from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import partial
from typing import Generic, NamedTuple, Self, TypeVar

import msgspec
import structlog
from cachetools import LRUCache, TTLCache

from kubetide.access import reviews, rights
from kubetide.access.audit import Audit
from kubetide.access.guard import Verb, current_call
from kubetide.access.reviews import Reviews, Throttled, Unreachable
from kubetide.access.rights import Right
from kubetide.apiserver.connection import ApiError, ApiServer
from kubetide.model import phrases
from kubetide.model.errors import PermissionDenied, StatusError, Unauthenticated, Unavailable
from kubetide.model.record import Tenant

log = structlog.get_logger()

# Long enough for an identity provider's token that lists some hundreds of groups.
_TOKEN = re.compile(r"[!-~]{1,32768}")
# One request uses at most half of the concurrent reviews, and stops at the first refusal.
_BATCH = 8
_WARNING_SECONDS = 10
# Status asks about at most this many rights to find a reader's clusters, which takes two seconds.
MAX_SEARCHED = 300
# A page asks for status every few seconds, and nearly all of a search's answers are no.
_SEARCH_AGAIN_SECONDS = 60
# A reader that --auth-outage-grace would admit waits only this long. Its review continues.
GRACE_WAIT_SECONDS = 2.0
# Metrics are most wanted during an outage. This covers one of a day, and the time between the last
# scrape and its start.
SCRAPER_GRACE_SECONDS = 25 * 3600.0
# The issuer of the tokens that Kubernetes writes into Secrets.
_SECRET_TOKEN_ISSUER = "kubernetes/serviceaccount"

_Status = TypeVar("_Status")


class _User(msgspec.Struct):
    username: str = ""
    uid: str = ""
    groups: list[str] | None = None
    extra: dict[str, list[str] | None] | None = None


class _TokenStatus(msgspec.Struct):
    authenticated: bool = False
    user: _User = msgspec.field(default_factory=_User)
    audiences: list[str] | None = None


class _AccessStatus(msgspec.Struct):
    allowed: bool = False


class _Review(msgspec.Struct, Generic[_Status]):
    status: _Status


class _Claims(msgspec.Struct):
    iss: str
    sub: str
    aud: list[str] | str | None = None


class _Reader(NamedTuple):
    user: _User
    key: bytes
    """Covers all of the user, since an authorizer may decide on any part."""


class _Policy(NamedTuple):
    """How one kind of caller is checked. A token accepted under one is unknown under another."""

    grace: float
    accepts_secret_tokens: bool
    """Whether a service account's token from a Secret is accepted, whatever the audiences are."""


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def _claims(token: str) -> _Claims | None:
    """What a JWT says of itself. Unverified, so it only chooses a queue and what to ask."""
    try:
        payload = base64.urlsafe_b64decode(token.split(".")[1] + "==")
        return msgspec.json.decode(payload, type=_Claims)
    except (IndexError, ValueError, RecursionError, msgspec.DecodeError):
        return None


def _is_of_account_for(claims: _Claims | None, audience: str) -> bool:
    # An identity provider's `aud` is a client's id, which a review must not be asked about.
    if not (claims and claims.sub.startswith("system:serviceaccount:")):
        return False
    return audience in (claims.aud if isinstance(claims.aud, list) else [claims.aud])


def _well_formed(token: str | None) -> str:
    if not token:
        raise Unauthenticated("a Kubernetes bearer token is needed, and none was sent")
    if not _TOKEN.fullmatch(token):
        raise Unauthenticated("the bearer token must be up to 32 KiB of ASCII, with no spaces")
    return token


def _name(reader: _Reader | None) -> str:
    return reader.user.username if reader else ""


class KubernetesGuard:
    def __init__(
        self,
        server: ApiServer,
        audiences: Sequence[str],
        grace: float = 0,
        extra_audience: str | None = None,
    ) -> None:
        """`grace` is --auth-outage-grace, in seconds."""
        self._extra_audience = extra_audience
        self._for_readers = _Policy(grace, accepts_secret_tokens=False)
        # A ServiceMonitor takes its token from a Secret, and such a token cannot have an audience.
        self._for_scrapers = _Policy(max(grace, SCRAPER_GRACE_SECONDS), accepts_secret_tokens=True)
        self._audit = Audit()
        self._server = server
        self._audiences = list(audiences)
        self._tokens: Reviews[_Reader] = Reviews()
        self._rights: Reviews[bool] = Reviews()
        self._known_subjects: LRUCache[bytes, bool] = LRUCache(reviews.MAX_ACCEPTED)
        self._denied_in_search: TTLCache[Hashable, bool] = TTLCache(
            reviews.MAX_ACCEPTED, _SEARCH_AGAIN_SECONDS
        )
        self._warn_at = 0.0

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._tokens.close()
        await self._rights.close()
        self._audit.flush()

    async def check(self, token: str | None, verb: Verb, namespaces: frozenset[str] | None) -> None:
        await self._check(self._for_readers, token, rights.in_namespaces(verb, namespaces))

    async def check_clusters(
        self, token: str | None, verb: Verb, tenants: frozenset[Tenant]
    ) -> None:
        await self._check(self._for_readers, token, rights.in_fleet(verb, tenants))

    async def check_metrics(self, token: str | None) -> None:
        """Raises a StatusError unless the token may get the non-resource URL /metrics."""
        await self._check(self._for_scrapers, token, [rights.METRICS])

    async def readable_clusters(
        self, token: str | None, tenants: frozenset[Tenant], clusters: Sequence[str]
    ) -> frozenset[str] | None:
        wanted = rights.in_fleet("list", tenants)
        clusters = clusters if len(clusters) * len(wanted) <= MAX_SEARCHED else ()
        instead = [[each._replace(cluster=name) for each in wanted] for name in clusters]
        granted = await self._check(self._for_readers, token, wanted, instead)
        return None if granted == wanted else frozenset(each.cluster for each in granted)

    async def _check(
        self,
        policy: _Policy,
        token: str | None,
        wanted: list[Right],
        instead: Sequence[list[Right]] = (),
    ) -> list[Right]:
        """Returns `wanted` if it is granted, or else the groups in `instead` that are."""
        reader, decision = None, "allowed"
        try:
            token = _well_formed(token)
            key = policy, _digest(token.encode())
            is_in_grace = self._in_grace(key, policy.grace, wanted, instead)[1]
            async with asyncio.timeout(GRACE_WAIT_SECONDS if is_in_grace else reviews.WAIT_SECONDS):
                reader = await self._authenticate(policy, token, key)
                try:
                    granted = await self._authorize(reader, wanted)
                except PermissionDenied:
                    if not (granted := await self._search(reader, instead)):
                        raise
        except (TimeoutError, Unreachable) as error:
            if isinstance(error, TimeoutError):
                self._warn("the reviews took too long")
            # Asked again, since one of this check's reviews may have said no meanwhile.
            in_grace, granted = self._in_grace(key, policy.grace, wanted, instead)
            if not granted:
                self._audit.record(_name(reader), wanted, "unavailable")
                raise error if isinstance(error, Unreachable) else reviews.too_slow() from None
            reader, decision = in_grace, "allowed_in_outage"
        except StatusError as refusal:
            self._audit.record(_name(reader), wanted, refusal.code.lower())
            raise
        self._audit.record(_name(reader), granted, decision)
        current_call().user = _name(reader)
        return granted

    def _in_grace(
        self, key: Hashable, grace: float, wanted: list[Right], instead: Sequence[list[Right]]
    ) -> tuple[_Reader | None, list[Right]]:
        if not (reader := self._tokens.accepted_within(key, grace)):
            return None, []

        def was_granted(right: Right) -> bool:
            keys = ((reader.key, each) for each in (right, *right.wider))
            return any(self._rights.accepted_within(each, grace) for each in keys)

        if all(map(was_granted, wanted)):
            return reader, wanted
        return reader, [right for each in instead if all(map(was_granted, each)) for right in each]

    async def _authenticate(self, policy: _Policy, token: str, key: Hashable) -> _Reader:
        if reader := self._tokens.accepted(key):
            return reader
        claims, call = _claims(token), current_call()
        audiences = self._audiences_to_ask(policy, claims)
        # A token queues behind a flood only if it shares the flood's address, claim and connection.
        subject = _digest(msgspec.json.encode([claims.iss, claims.sub])) if claims else None
        claim = subject if subject in self._known_subjects else bool(subject)
        review = partial(self._review_token, token, audiences)
        if not (reader := await self._tokens.ask(key, (call.host, claim, call.port), review)):
            wanted = f" for the audience {' or '.join(audiences)}" if audiences else ""
            raise Unauthenticated(f"the API server does not accept the bearer token{wanted}")
        if subject:
            self._known_subjects[subject] = True
        return reader

    def _audiences_to_ask(self, policy: _Policy, claims: _Claims | None) -> list[str]:
        """An empty list stands for the API server's own audience.

        A review cannot ask for "the API server's audience or this one" without naming both, and
        only the API server knows its own. So the token says which to ask, and one review will do.
        """
        if policy.accepts_secret_tokens and claims and claims.iss == _SECRET_TOKEN_ISSUER:
            return []
        extra = self._extra_audience
        return [extra] if extra and _is_of_account_for(claims, extra) else self._audiences

    async def _authorize(self, reader: _Reader, wanted: list[Right]) -> list[Right]:
        """Returns `wanted` if every right is granted, and otherwise raises PermissionDenied."""
        if self._rights.accepted((reader.key, wanted[0].widest)):
            return wanted
        unknown = [right for right in wanted if not self._is_granted(reader, right)]
        if len(unknown) > _BATCH:
            # One review may settle them all.
            with suppress(Throttled):
                if await self._ask(reader, wanted[0].widest):
                    return wanted
        for start in range(0, len(unknown), _BATCH):
            batch = unknown[start : start + _BATCH]
            answers = await asyncio.gather(*(self._ask(reader, right) for right in batch))
            for right, allowed in zip(batch, answers, strict=True):
                if not allowed:
                    raise right.denial(reader.user.username)
        return wanted

    async def _search(self, reader: _Reader, groups: Sequence[list[Right]]) -> list[Right]:
        """RBAC cannot be asked which names a reader may read, so it is asked about each."""

        async def granted(group: list[Right]) -> list[Right]:
            if (key := (reader.key, *group)) not in self._denied_in_search:
                with suppress(PermissionDenied):
                    return await self._authorize(reader, group)
                self._denied_in_search[key] = True
            return []

        found = []
        for start in range(0, len(groups), _BATCH):
            for each in await asyncio.gather(*map(granted, groups[start : start + _BATCH])):
                found += each
        return found

    def _is_granted(self, reader: _Reader, right: Right) -> bool:
        return any(self._rights.accepted((reader.key, each)) for each in (right, *right.wider))

    async def _ask(self, reader: _Reader, right: Right) -> bool | None:
        review = partial(self._review_access, reader, right)
        return await self._rights.ask((reader.key, right), (_name(reader),), review)

    async def _review_token(self, token: str, audiences: list[str]) -> _Reader | None:
        spec = {"token": token, "audiences": audiences}
        path = "/apis/authentication.k8s.io/v1/tokenreviews"
        status = await self._create(path, spec, _Review[_TokenStatus], secret=token)
        # An authenticator that knows nothing of audiences may accept a token meant for another.
        meant_for_us = not audiences or set(audiences) & set(status.audiences or ())
        if not (status.authenticated and meant_for_us):
            return None
        return _Reader(status.user, _digest(msgspec.json.encode(status.user, order="sorted")))

    async def _review_access(self, reader: _Reader, right: Right) -> bool | None:
        user = reader.user
        spec = {
            "user": user.username,
            "uid": user.uid,
            "groups": user.groups,
            "extra": user.extra,
            **right.attributes,
        }
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        if (await self._create(path, spec, _Review[_AccessStatus])).allowed:
            return True
        # An earlier grant of a wider right no longer holds, and must not be used in an outage.
        for wider in right.wider:
            self._rights.forget((reader.key, wider))
        return None

    async def _create(
        self, path: str, spec: object, answer: type[_Review[_Status]], secret: str = ""
    ) -> _Status:
        async def post() -> _Status:
            async with self._server.request(
                "POST", path, body={"spec": spec}, silence=reviews.WAIT_SECONDS
            ) as response:
                return msgspec.json.decode(await response.read(), type=answer).status

        try:
            try:
                return await post()
            except ApiError as error:
                # A pooled connection that had closed, or our own token just rotated: neither is
                # a reason to end a stream.
                if error.status not in (0, 401):
                    raise
                return await post()
        except (ApiError, msgspec.DecodeError) as error:
            # A proxy's error page may quote the request. Its text is cut, so match only the start.
            self._warn(str(error).partition(secret[:16])[0] if secret else str(error))
            # A refusal of kubetide's own account is a decision, and so not an outage.
            # A server that answers 429 is overloaded, and has decided nothing.
            is_outage = isinstance(error, ApiError) and (
                error.status == 429 or not 0 < error.status < 500
            )
            # The cause names the API server and our account, and the caller may be anyone.
            advice = "kubetide's log has the cause"
            if is_outage:
                raise Unreachable(f"{phrases.ACCESS_NOT_ASKED} about access; {advice}") from None
            raise Unavailable(f"the API server refused to check access; {advice}") from None

    def _warn(self, cause: str) -> None:
        if time.monotonic() >= self._warn_at:
            self._warn_at = time.monotonic() + _WARNING_SECONDS
            log.warning("cannot check access", error=cause)
