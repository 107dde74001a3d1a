"""The entry point. Commands import what they need when they run, so that starting is quick."""

import click

from kubetide import __version__
from kubetide.cli.serve import serve


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, message="kubetide %(version)s")
def main() -> None:
    """Keeps Kubernetes Events, and serves them as resumable streams and metrics."""


main.add_command(serve)
