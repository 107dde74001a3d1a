"""Helpers for any command's flags: which were typed, which conflict, and durations."""

from pathlib import Path

import click
from click.core import ParameterSource

from kubetide.model import quantities
from kubetide.model.times import SECOND

_MAX_DURATION_SECONDS = 100 * 365 * 86_400


def spelt(name: str) -> str:
    return "--" + name.rstrip("_").replace("_", "-")


def variable_of(flag: str) -> str:
    """`--max-size` can be set as KUBETIDE_MAX_SIZE."""
    return "KUBETIDE_" + flag.removeprefix("--").replace("-", "_").upper()


def typed(context: click.Context, *names: str) -> list[str]:
    """Returns the names that were given on the command line, not by a variable or a default."""
    return [n for n in names if context.get_parameter_source(n) is ParameterSource.COMMANDLINE]


def refuse_together(context: click.Context, name: str, *others: str) -> None:
    if typed(context, name) and (clashing := typed(context, *others)):
        raise click.UsageError(f"{spelt(name)} cannot be used with {spelt(clashing[0])}.")


def duration(text: str) -> int:
    """Parses a duration into microseconds. Click turns the ValueError into a usage error."""
    if not 1 <= (seconds := quantities.seconds(text)) <= _MAX_DURATION_SECONDS:
        raise ValueError(f"{text} is not between a second and 100 years")
    return round(seconds * SECOND)


def archive_url(text: str) -> str:
    """Takes a folder's path too. Click turns the ValueError into a usage error."""
    from kubetide.archive.layout import Location

    url = text if "://" in text or not text else Path(text).absolute().as_uri()
    try:
        Location.of(url)
    except ValueError as error:
        raise ValueError(f"it {error}. A plain folder will do too") from None
    return url
