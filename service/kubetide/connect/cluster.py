"""Connects to one context's events.

It uses the kubetide release in that cluster if it can. Otherwise it falls back to a server inside
this process, which reads the cluster's events with the user's own rights.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from kubetide.apiserver.connection import ApiError, ApiServer, connect
from kubetide.client import Client, ClientError, Route, Status
from kubetide.connect.contexts import KubeContext
from kubetide.connect.release import Pods, ReleaseName, ReleaseUnusable, call_api, find_release
from kubetide.connect.sign_in import Console, ReaderTokens, TokenSource, sign_in
from kubetide.connect.tunnel import Tunnel, starting_notice
from kubetide.filters.wildcards import matches
from kubetide.model.errors import StartupError
from kubetide.runtime.tasks import background

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


class ClusterUnreachable(StartupError):
    """The cluster did not answer, so a retry may succeed."""


@dataclass(frozen=True)
class ConnectOptions:
    release: ReleaseName
    ca_file: Path | None = None
    """A CA to trust instead of the one in the release's ConfigMap."""
    namespaces: Sequence[str] = ()
    """The namespaces that the command asks for. They may have wildcards."""
    may_fall_back: bool = True
    clusters: Sequence[str] = ()
    """The clusters that the command asks for. Only a hub uses them."""
    reads_status: bool = False
    """With no release, read the events once, and add those that the pods' status shows."""


@dataclass(frozen=True)
class Port:
    """One port of every replica."""

    route_to: Callable[[str], Route]
    pods: Pods | None
    """None for the server in this process."""

    @property
    def routes(self) -> list[Route]:
        return [*map(self.route_to, self.pods.names if self.pods else ["this process"])]

    async def discover(self) -> list[Route]:
        """The routes, once the release has been asked which replicas it now has."""
        if self.pods:
            await self.pods.refresh()
        return self.routes


@dataclass(frozen=True)
class ClusterAccess:
    """A route to each replica's two ports, and what to sign in with."""

    grpc: Port
    http: Port
    tokens: TokenSource | None
    namespaces: Sequence[str]
    """The only namespaces that can be read, so requests must name them. Empty means all."""
    is_hub: bool = False
    may_watch: bool = True
    """False if the user is known to lack that right."""

    @property
    def has_release(self) -> bool:
        return self.grpc.pods is not None

    def client(self, only: Route | None = None) -> Client:
        """Returns a client that fails over between the replicas, or that uses `only` one."""
        discover = self.grpc.discover if self.has_release and not only else None
        routes = [only] if only else self.grpc.routes
        return Client(routes, token_source=self.tokens, discover=discover)


@asynccontextmanager
async def open_cluster(
    context: KubeContext, options: ConnectOptions, console: Console
) -> AsyncIterator[tuple[ClusterAccess, Client]]:
    """Yields a client whose server has answered once. Raises StartupError."""
    async with AsyncExitStack() as stack:
        server = await stack.enter_async_context(connect(context.credentials))
        try:
            try:
                opened = await _through_release(server, context, options, console, stack)
            except ReleaseUnusable as why:
                if not options.may_fall_back:
                    raise
                console.notify(f"{why}.")
                opened = await _without_release(server, context, options, console, stack)
        except (ReleaseUnusable, ApiError, ClientError) as error:
            is_transient = isinstance(error, ApiError) and not 0 < error.status < 500
            raise (ClusterUnreachable if is_transient else StartupError)(
                f"{str(error).rstrip('.')}."
            ) from None
        yield opened


async def _through_release(
    server: ApiServer,
    context: KubeContext,
    options: ConnectOptions,
    console: Console,
    stack: AsyncExitStack,
) -> tuple[ClusterAccess, Client]:
    name = options.release
    release = await find_release(server, name)
    namespaces = [*filter(None, release.namespaces.split(","))]
    for asked in options.namespaces:
        if namespaces and not any(matches(asked, each) for each in namespaces):
            raise ReleaseUnusable(f"the release {name} does not watch the namespace {asked}")
    if options.ca_file:
        authority = await asyncio.to_thread(_read_authority, options.ca_file)
        release = msgspec.structs.replace(release, tls=True, authority=authority)
    spawn = await stack.enter_async_context(background())
    pods = Pods(server, name, release)
    failures: dict[str, str] = {}

    def port(number: int, protocol: str) -> Port:
        tls = release.tls_context(protocol)

        def route_to(pod: str) -> Route:
            tunnel = Tunnel(server, name, release, pod, number, tls, spawn, failures)
            return Route(pod, tunnel.connect)

        return Port(route_to, pods)

    grpc, http = port(release.grpc_port, "h2"), port(release.http_port, "http/1.1")
    tokens = await sign_in(server, name, release, console)
    is_own_token = tokens and not isinstance(tokens, ReaderTokens)
    is_hub = release.role == "hub"
    # Rights on this cluster's own events say nothing of a fleet's.
    if is_own_token and not is_hub and (not namespaces or context.namespace in namespaces):
        namespaces = await _own_namespace(server, context, options, console) or namespaces
    access = ClusterAccess(grpc, http, tokens, namespaces, is_hub)
    client = await stack.enter_async_context(access.client())
    try:
        await client.status(namespaces[:1])
    except ClientError as error:
        # Any other refusal is about what was asked, and the command's own call will explain it.
        if error.code in ("UNAVAILABLE", "UNAUTHENTICATED"):
            lacks_ca = release.tls and not release.authority and "certificate" in error.message
            advice = " (its ConfigMap has no CA: give --ca-file)" if lacks_ca else ""
            cause = f"{error.message.rstrip('.')}{advice}"
            # A hub gets no fallback, since this cluster's own events cannot replace a fleet's.
            failure: type[Exception] = ReleaseUnusable
            if is_hub:
                failure = ClusterUnreachable if error.code == "UNAVAILABLE" else StartupError
            raise failure(
                starting_notice(name, {failures.get(pod, cause) for pod in pods.names})
                or f"the release {name} is installed, but cannot be used: {cause}"
            ) from None
    return access, client


async def _without_release(
    server: ApiServer,
    context: KubeContext,
    options: ConnectOptions,
    console: Console,
    stack: AsyncExitStack,
) -> tuple[ClusterAccess, Client]:
    asked = [] if any("*" in each for each in options.namespaces) else options.namespaces
    namespaces = await _own_namespace(server, context, options, console) or asked
    folder, may_watch = await _serve_own_events(
        server, namespaces, console.notify, stack, reads_status=options.reads_status
    )
    console.notify(
        "reading the cluster's own events: only what Kubernetes still has, which is usually the "
        "last hour."
    )
    grpc, http = _local(folder, "grpc"), _local(folder, "http")
    access = ClusterAccess(grpc, http, None, namespaces, may_watch=may_watch)
    client = await stack.enter_async_context(access.client())
    if notice := _unknown_owners(await client.status()):
        console.notify(notice)
    return access, client


async def _own_namespace(
    server: ApiServer, context: KubeContext, options: ConnectOptions, console: Console
) -> list[str]:
    """The context's namespace, for a user who named none and may read that but not all."""
    if options.namespaces or await _is_allowed(server, "list", ""):
        return []
    if not await _is_allowed(server, "list", context.namespace):
        console.notify(
            f"you lack `list` on events in {context.namespace}. Use -n for other namespaces."
        )
        return []
    console.notify(
        f"you lack `list` on events across the cluster, so this is only {context.namespace}. "
        "Use -n for other namespaces."
    )
    return [context.namespace]


def _local(folder: str, name: str) -> Port:
    async def connect(protocol: Callable[[], Any]) -> Any:
        loop = asyncio.get_running_loop()
        return (await loop.create_unix_connection(protocol, f"{folder}/{name}"))[1]

    return Port(lambda label: Route(label, connect), None)


def _read_authority(path: Path) -> str:
    try:
        authority = path.read_text("ascii", "ignore")
    except OSError as error:
        raise StartupError(f"cannot read the CA file {path}: {error.strerror}.") from None
    if "BEGIN CERTIFICATE" not in authority:
        raise StartupError(f"cannot read the CA file {path}: it holds no PEM certificate.")
    return authority


class _Decision(msgspec.Struct):
    allowed: bool = False


class _SelfReview(msgspec.Struct):
    status: _Decision


async def _is_allowed(server: ApiServer, verb: str, namespace: str) -> bool:
    """Whether the user may do that to events. An empty namespace is the whole cluster."""
    attributes = {"verb": verb, "resource": "events", "namespace": namespace}
    review = await call_api(
        server, _REVIEWS, _SelfReview, {"spec": {"resourceAttributes": attributes}}
    )
    return review.status.allowed


async def _serve_own_events(
    server: ApiServer,
    namespaces: Sequence[str],
    notify: Callable[[str], None],
    stack: AsyncExitStack,
    *,
    reads_status: bool = False,
) -> tuple[str, bool]:
    """Gives the folder of the sockets, and whether the user may watch. Raises ReleaseUnusable.

    With no namespaces, it reads all.
    """
    # The server's parts take as long to import as all the rest.
    from kubetide.server.embedded import serve_cluster

    may_watch = True
    for namespace in namespaces or [""]:
        where = f"in {namespace}" if namespace else "across the cluster"
        lists, watches = await asyncio.gather(
            _is_allowed(server, "list", namespace), _is_allowed(server, "watch", namespace)
        )
        if not lists:
            raise ReleaseUnusable(f"you lack `list` on events {where}")
        if not watches:
            may_watch = False
            if not reads_status:
                notify(f"you lack `watch` on events {where}, so new ones cannot be followed.")
    serving = serve_cluster(server, namespaces, notify if reads_status else None)
    return await stack.enter_async_context(serving), may_watch


def _unknown_owners(status: Status) -> str:
    """Names the rights that the user lacks to look up workloads. Empty if there are none."""
    refused = [each.kind for each in status.owner_kinds if each.error and not each.known]
    notices = []
    if kinds := [kind for kind in dict.fromkeys(refused) if kind != "Namespace"]:
        notices.append(
            "some workloads are inferred from names, and lack labels. Exact ones need `list` and "
            f"`watch` on {', '.join(kinds)}."
        )
    if "Namespace" in refused:
        notices.append("Namespaces cannot be read, so events lack their labels.")
    return " ".join(notices)
