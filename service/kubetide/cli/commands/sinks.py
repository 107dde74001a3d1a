"""`kubetide sinks`. The work is imported only when a command runs."""

import sys
from contextlib import AsyncExitStack, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

import click

from kubetide.cli.output import terminal
from kubetide.cli.wording import counted
from kubetide.model.errors import StartupError, StatusError

if TYPE_CHECKING:
    from kubetide.sinks.config.sinks_file import SinkConfig
    from kubetide.sinks.receiver import Delivery, Receiver

_FILE = click.Path(readable=False, path_type=Path)


@click.group(
    epilog="""\b
Examples:
  kubetide sinks check sinks.yaml
  kubetide sinks test sinks.yaml on-call
  kubetide sinks test sinks.yaml on-call --dry-run --from-file events.json
  kubetide sinks convert event-exporter.yaml > sinks.yaml"""
)
def sinks() -> None:
    """Check, try out and convert files for `serve --sinks`."""


def _load(file: Path) -> "list[SinkConfig]":
    from kubetide.sinks.config import sinks_file

    try:
        return sinks_file.parse(sinks_file.read(file), file)
    except StartupError as error:
        raise click.ClickException(str(error)) from None


@sinks.command()
@click.argument("file", type=_FILE)
def check(file: Path) -> None:
    """Validate a sinks file. This reads no secrets and contacts no receivers."""
    configs = _load(file)
    for each in configs:
        click.echo(f"{each.name}: {_summary(each)}")
    terminal.notify(f"the file is valid, with {counted(len(configs), 'sink')}.")


def _summary(config: "SinkConfig") -> str:
    filters = f"{len(config.include)} to include and {len(config.exclude)} to exclude"
    parts = [config.type, f"from {config.start}"]
    parts.append(f"filters: {filters}" if config.include or config.exclude else "every event")
    if config.problems:
        parts.append("as problems")
    if config.group:
        parts.append(f"grouped by {' and '.join(config.group.by) or 'cluster'}")
    if config.receiver("").needs_cluster_name:
        parts.append("needs --cluster-name")
    return ", ".join(parts)


@sinks.command()
@click.argument("file", type=click.Path(readable=False, allow_dash=True))
def convert(file: str) -> None:
    """Print a kubernetes-event-exporter configuration as a sinks file.

    FILE is any YAML that holds the configuration, such as a ConfigMap, a chart's values, a
    HelmRelease or an Application, or - for standard input. Each difference is named on standard
    error. The exit status is 1 if a receiver or a rule is left out, or a variable remains.
    """
    from kubetide.sinks import from_exporter as converter
    from kubetide.sinks.config.sinks_file import MAX_FILE_BYTES

    try:
        with click.open_file(file, "rb") as stream:
            data = stream.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise click.ClickException(f"{file} is over 1 MiB, which is too large to convert.")
        conversion = converter.convert(data)
    except OSError as error:
        raise click.ClickException(f"cannot read {file}: {error.strerror}.") from None
    except converter.CannotConvert as error:
        raise click.ClickException(terminal.sanitise(f"{file}: {error}")) from None
    terminal.write(conversion.text.removesuffix("\n").split("\n"))
    for note in conversion.notes:
        terminal.notify(note, terminal.YELLOW)
    if not conversion.is_complete:
        raise click.ClickException("the sinks do not yet do all that the exporter did. See above.")


@sinks.command()
def schema() -> None:
    """Print the sinks file's JSON Schema."""
    from kubetide.sinks.config.schema import schema_text

    click.echo(schema_text())


@sinks.command()
@click.argument("file", type=_FILE)
@click.argument("name")
@click.option("--dry-run", is_flag=True, help="Print what would be sent, and send nothing.")
@click.option(
    "--from-file",
    metavar="PATH",
    help="With --dry-run: put a saved dump through the sink's filters and groups.",
)
@click.option(
    "--cluster-name",
    metavar="NAME",
    default="",
    envvar="KUBETIDE_CLUSTER_NAME",
    help="The cluster name to put in events, as with `kubetide serve`.",
)
def test(file: Path, name: str, dry_run: bool, from_file: str | None, cluster_name: str) -> None:
    """Send one sample event to a sink, whatever its filters.

    For a Kafka sink that feeds a hub, this only tests the connection.
    """
    from kubetide.cli.session import run_until_stopped
    from kubetide.options.yaml_file import nearest
    from kubetide.sinks import trial

    if from_file and not dry_run:
        raise click.UsageError("--from-file needs --dry-run.")
    configs = {each.name: each for each in _load(file)}
    if name not in configs:
        raise click.ClickException(f"{file} has no sink named {name}{nearest(name, configs)}")
    config = configs[name]
    receiver = config.receiver(cluster_name)
    if from_file:
        run_until_stopped(_show_dump(config, receiver, from_file))
    elif dry_run:
        _show(receiver, trial.sample(config, receiver, cluster_name))
    elif receiver.needs_cluster_name:
        _test_connection(config, cluster_name)
    else:
        _send(
            receiver, trial.sample(config, receiver, cluster_name), "the sample was not delivered"
        )
        if config.type == "teams":
            terminal.notify(
                f"the workflow of {name} queued the sample. Teams does not say whether it was "
                "posted, so look in the channel, and then in the workflow's run history."
            )
        else:
            terminal.notify(f"the sample was delivered to {name}.")


def _test_connection(config: "SinkConfig", cluster_name: str) -> None:
    """For a sink that feeds a hub, which must not get a sample.

    Under the real cluster's name, a sample would upset the hub's record of it. Under any other, the
    hub would gain a cluster that goes silent and raises an alert.
    """
    from kubetide.sinks.receiver import Delivery

    receiver = config.receiver(cluster_name or "kubetide-test")
    _send(receiver, Delivery([]), "the topic was not reached")
    terminal.notify(
        f"{config.name} reaches its topic. Nothing was published, because a hub would mistake a "
        "sample for a real event. So permission to write was not tested."
    )


def _send(receiver: "Receiver", delivery: "Delivery", failure: str) -> None:
    from kubetide.cli.session import run_until_stopped
    from kubetide.sinks import trial
    from kubetide.sinks.health import presentable
    from kubetide.sinks.receiver import Delivered

    outcome = run_until_stopped(trial.send_once(receiver, delivery))
    if not isinstance(outcome, Delivered):
        raise click.ClickException(f"{failure}: {terminal.sanitise(presentable(outcome.reason))}")


def _show(receiver: "Receiver", delivery: "Delivery") -> None:
    from kubetide.options.base import Unusable

    try:
        lines = receiver.preview(delivery).split("\n")
    except Unusable as error:
        raise click.ClickException(terminal.sanitise(str(error))) from None
    terminal.write([*map(_sanitise_indented, lines)] if sys.stdout.isatty() else lines)


def _sanitise_indented(line: str) -> str:
    return " " * (len(line) - len(line.lstrip(" "))) + terminal.sanitise(line)


async def _show_dump(config: "SinkConfig", receiver: "Receiver", path: str) -> None:
    from kubetide.access.guard import AllowAll
    from kubetide.codec.convert import Converter
    from kubetide.feed.feed import Feed
    from kubetide.journal.retention import MIB, Retention
    from kubetide.model import times
    from kubetide.sinks import trial
    from kubetide.sources.dump import open_dump

    cluster, items = receiver.context.cluster, 0
    keep_everything = Retention(times.LAST, MIB * MIB)
    dump = open_dump(path, Converter(cluster), keep_everything, None)
    try:
        async with AsyncExitStack() as stack:
            # With logs unconfigured, structlog would use standard output.
            with redirect_stdout(sys.stderr):
                journal, upstream = await stack.enter_async_context(dump)
            feed = Feed(journal, upstream, AllowAll(), cluster, 1)
            async for delivery in trial.deliveries(config, receiver, feed):
                _show(receiver, delivery)
                items += len(delivery.items)
    except (StartupError, StatusError) as error:
        raise click.ClickException(terminal.sanitise(str(error))) from None
    if not items:
        terminal.notify(f"{config.name} selects nothing from this dump.")
