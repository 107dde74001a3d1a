"""Runs a command that reads from a server: connects, explains errors and handles signals."""

import asyncio
import logging
import os
import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, TypeVar

import click

from kubetide.cli import fleet
from kubetide.cli.options.selection import EventSelection, Fields, with_flag_name
from kubetide.cli.options.target import Target
from kubetide.cli.output.terminal import sanitise
from kubetide.client import Client, ClientError, EventFilter
from kubetide.model import phrases
from kubetide.model.errors import StartupError

if TYPE_CHECKING:
    from kubetide.connect.view import View

Reader: TypeAlias = "Client | View"

_T = TypeVar("_T")
# How long a signal waits for the current batch to be written and its cursor saved.
_WRITE_SECONDS = 1
# How long the command then has to stop its servers and remove its temporary files.
_CLEAN_UP_SECONDS = 15


def filters(fields: list[Fields]) -> list[EventFilter]:
    return [EventFilter(**each) for each in fields]


def give_up(error: ClientError) -> NoReturn:
    """Pass this as a watch's `on_retry` to fail instead of reconnecting."""
    raise error


@asynccontextmanager
async def connect(
    target: Target, namespaces: Sequence[str] = (), clusters: Sequence[str] = ()
) -> AsyncIterator[Reader]:
    """Failures inside the block become ClickExceptions, with advice that fits what was asked."""
    async with AsyncExitStack() as stack:
        try:
            reader = await _open(target, stack)
        except StartupError as error:
            cause = with_flag_name(str(error))
            raise click.ClickException(
                sanitise(cause) if target.via_kubeconfig else cause
            ) from None
        except ValueError as error:
            raise click.UsageError(f"{error}.") from None
        try:
            yield reader
        except ClientError as error:
            message = with_flag_name(error.message).rstrip(".")
            sentence = message if message.endswith("?") else f"{message}."
            if fleet.is_cluster_denied(error):
                advice = fleet.permission_advice(
                    await fleet.status_of(reader, namespaces), clusters
                )
            else:
                advice = _advice(error, target)
            raise click.ClickException(sanitise(f"{sentence} {advice}")) from None


async def _open(target: Target, stack: AsyncExitStack) -> Reader:
    if target.via_kubeconfig:
        from kubetide.cli.contexts import view_of

        return await stack.enter_async_context(view_of(target.via_kubeconfig))
    servers = target.servers
    if target.dump is not None:
        from kubetide.server.embedded import serve_dump

        serving = serve_dump(
            target.archive or target.dump, strict=target.strict, reads_status=target.reads_status
        )
        servers = [await stack.enter_async_context(serving)]
    return await stack.enter_async_context(Client(servers, **target.credentials))


def _advice(error: ClientError, target: Target) -> str:
    if target.via_kubeconfig and error.code != "PERMISSION_DENIED":
        return ""
    has_token = any(name.startswith("token") for name in target.credentials)
    if error.code == "UNAUTHENTICATED" and not has_token:
        return "Give --token-file, --token-command or KUBETIDE_TOKEN."
    if error.code == "PERMISSION_DENIED":
        # A refusal that names a namespace was of one that the user gave already.
        is_of_all = phrases.AT_CLUSTER_SCOPE in error.message
        return "Use -n to select namespaces that you may read." if is_of_all else ""
    if error.message.startswith("the certificate"):
        return "Check --ca-file and --tls-server-name."
    if error.message.endswith("need TLS?"):
        return "See --tls and --ca-file."
    if error.message.startswith("cannot reach") and not error.message.endswith("?"):
        return (
            "Start a server with `kubetide serve`, name one with --server, "
            "or read a cluster with --context or --kubeconfig."
        )
    return ""


def run(
    target: Target, work: Callable[..., Awaitable[None]], selection: EventSelection, *arguments: Any
) -> None:
    """Connects, and awaits `work(client, selection, *arguments)` until it ends or is stopped."""
    if target.archive:
        target, selection = target.narrowed_to(selection), replace(selection, is_all_loaded=True)

    async def connected() -> None:
        async with connect(target, selection.namespaces, selection.clusters) as client:
            await work(client, selection, *arguments)

    run_until_stopped(connected())


def run_until_stopped(work: Coroutine[Any, Any, _T]) -> _T:
    """A signal or a closed pipe ends the process silently, with the conventional status."""
    logging.basicConfig(format="kubetide: %(message)s")
    stopped_by = signal.SIGINT

    async def main() -> _T:
        task, loop = asyncio.current_task(), asyncio.get_running_loop()
        assert task is not None

        def begin_clean_up() -> None:
            if task.cancel():
                signal.alarm(_CLEAN_UP_SECONDS)

        def stop(number: int, _: object) -> None:
            nonlocal stopped_by
            stopped_by = signal.Signals(number)
            # A write to a full pipe never gets back to the event loop, so an alarm interrupts it.
            signal.signal(signal.SIGALRM, signal.default_int_handler)
            signal.alarm(_WRITE_SECONDS)
            loop.call_soon_threadsafe(begin_clean_up)

        # A closed terminal sends SIGHUP, which would leave temporary files. `nohup` ignores it.
        hangup = [] if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else [signal.SIGHUP]
        stopping = (signal.SIGINT, signal.SIGTERM, *hangup)
        before = {each: signal.signal(each, stop) for each in stopping}
        try:
            return await work
        finally:
            signal.alarm(0)
            for number, handler in before.items():
                signal.signal(number, handler)

    try:
        return asyncio.run(main())
    except BrokenPipeError:
        _exit_as_if(signal.SIGPIPE)
    except (asyncio.CancelledError, KeyboardInterrupt):
        _exit_as_if(stopped_by)


def _exit_as_if(number: int) -> NoReturn:
    # Python would flush what is left on its way out, and block or complain.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(128 + number)
