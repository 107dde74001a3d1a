"""`kubetide why`."""

from typing import Any

import click

from kubetide.cli.options import common
from kubetide.cli.options.selection import add_to_filters, selection_of
from kubetide.cli.options.target import target_of


@click.command(
    epilog=f"""\b
Examples:
  kubetide why                          the last hour's problems, worst first
  kubetide why deploy/checkout          one workload's, with the evidence
  kubetide why node/node-c              those of the pods on a node
  kubetide why --new --since 1d         what began since yesterday, and is new
  kubetide why deploy/checkout -o markdown > post-mortem.md

{common.HELP_NOTES}"""
)
@common.workload_argument
@click.option(
    "--new",
    "only_new",
    is_flag=True,
    help="Only problems that began in the window, and were not seen in the week before.",
)
@click.option("--all", "in_full", is_flag=True, help="Show every problem, and not one screenful.")
@common.output_option(
    "text",
    "json",
    "markdown",
    text="Print as text, as the REST API's json, or as a post-mortem's draft in markdown.",
)
@common.reading_options
@click.pass_context
def why(
    context: click.Context,
    /,
    story_of: list[str],
    only_new: bool,
    in_full: bool,
    output: str,
    **_: Any,
) -> None:
    """Show what is broken, why, and what changed before."""
    named = story_of or context.params["workload"]
    add_to_filters(context, story_of)
    target, selection = target_of(context).reading_status(), selection_of(context)

    from kubetide.cli import explanation, session

    asked = explanation.Question(named, only_new, in_full, output)
    if asked.tells_what_is_new:
        target = target.telling_what_is_new()
    session.run(target, explanation.show, selection, target, asked)
