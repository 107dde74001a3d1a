"""Gives each call a reader, through the connections and rights of the command line."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field, replace

import click

from kubetide.cli import fleet, session
from kubetide.cli.assistant.arguments import with_argument_names
from kubetide.cli.options.selection import EventSelection
from kubetide.cli.options.target import Target
from kubetide.cli.session import Reader
from kubetide.cli.wording import abbreviated_list
from kubetide.client import ClientError
from kubetide.model.errors import StartupError

_MAX_NOTICES = 6
_MAX_NOTICE_LENGTH = 300


@dataclass(frozen=True)
class Connection:
    reader: Reader
    target: Target
    notices: list[str]
    """What connecting revealed, such as that only the last hour can be read."""


@dataclass(frozen=True)
class Connections:
    target: Target
    shared: "Reader | None" = None
    """A server's client, or a dump, is opened once. Any other target is opened for each call."""

    def open(
        self, selection: EventSelection, *, tells_what_is_new: bool
    ) -> AbstractAsyncContextManager[Connection]:
        if self.shared is not None:
            return _explaining_errors(Connection(self.shared, self.target, []), selection)
        if self.target.via_kubeconfig:
            return _through_kubeconfig(self.target, selection)
        target = self.target.telling_what_is_new() if tells_what_is_new else self.target
        return _from_archive(target.narrowed_to(selection))


@asynccontextmanager
async def connections_to(target: Target) -> AsyncIterator[Connections]:
    """A kubeconfig is only checked here, and is used anew for each call.

    An assistant keeps this process for days. In that time the user signs in again and clusters come
    and go, and a cluster with no kubetide is read as a snapshot of the namespaces asked for.
    """
    if target.via_kubeconfig:
        from kubetide.cli.contexts import prepare

        try:
            contexts, _ = prepare(target.via_kubeconfig, may_fall_back=True)
        except StartupError as error:
            raise click.ClickException(str(error)) from None
        # A later `kubectl config use-context` must not move a conversation to another cluster.
        via = target.via_kubeconfig
        via = replace(via, contexts=via.contexts or (contexts[0].name,))
        yield Connections(replace(target, via_kubeconfig=via))
    elif target.archive:
        yield Connections(target)
    else:
        async with session.connect(target) as reader:
            yield Connections(target, reader)


@asynccontextmanager
async def _from_archive(target: Target) -> AsyncIterator[Connection]:
    async with session.connect(target) as reader:
        yield Connection(reader, target, [])


@dataclass
class _Console:
    """Keeps notices for the model. There is nobody to ask, so nothing is ever agreed to."""

    contexts: dict[str, list[str]] = field(default_factory=dict)
    """For each notice, the contexts that gave it."""

    def notify(self, text: str) -> None:
        context, _, notice = text.partition(": ")
        self.contexts.setdefault(with_argument_names(notice), []).append(context)

    async def confirm(self, question: str) -> bool:
        return False

    def notices(self) -> list[str]:
        notices = [
            f"{abbreviated_list(names)}: {notice}"[:_MAX_NOTICE_LENGTH]
            for notice, names in self.contexts.items()
        ]
        if (more := len(notices) - _MAX_NOTICES) > 0:
            notices[_MAX_NOTICES:] = [
                f"{more} more such notices are left out. The user can see them with `kubetide why`."
            ]
        return notices


@asynccontextmanager
async def _through_kubeconfig(
    target: Target, selection: EventSelection
) -> AsyncIterator[Connection]:
    from kubetide.cli.contexts import prepare
    from kubetide.connect.view import open_view

    assert target.via_kubeconfig
    via = replace(
        target.via_kubeconfig, namespaces=selection.namespaces, hub_clusters=selection.clusters
    )
    console = _Console()
    try:
        contexts, options = prepare(via, may_fall_back=True)
        async with open_view(contexts, options, console, merged=via.are_several) as view:
            connection = Connection(view, target, console.notices())
            async with _explaining_errors(connection, selection):
                yield connection
    except StartupError as error:
        raise click.ClickException(" ".join([str(error), *console.notices()])) from None


@asynccontextmanager
async def _explaining_errors(
    connection: Connection, selection: EventSelection
) -> AsyncIterator[Connection]:
    try:
        yield connection
    except ClientError as error:
        advice = ""
        if fleet.is_cluster_denied(error):
            status = await fleet.status_of(connection.reader, selection.namespaces)
            advice = fleet.permission_advice(status, selection.clusters)
        elif error.code == "PERMISSION_DENIED" and not selection.namespaces:
            advice = "Give a `namespace` that the user may read. Ask them if you know of none."
        elif error.code == "DEADLINE_EXCEEDED":
            advice = "Give a shorter window, a `namespace` or a `workload`."
        elif error.code in ("UNAVAILABLE", "UNAUTHENTICATED"):
            advice = "If this lasts, the user must check the flags that start `kubetide mcp`."
        raise click.ClickException(f"{error.message.rstrip('.')}. {advice}".strip()) from None
