"""The options that the reading commands share."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from kubetide.cli import kinds
from kubetide.cli.options.flags import archive_url, variable_of
from kubetide.cli.options.selection import LISTS
from kubetide.cli.options.target import DEFAULT_SERVER

_Decorator = Callable[[Any], Any]

HELP_NOTES = """You can repeat a filter, or give it a list such as a,b. --server and the TLS and \
token options can also be set as environment variables: --ca-file is KUBETIDE_CA_FILE. To pass a \
token directly, set KUBETIDE_TOKEN."""

# A comma is a part of these values, and does not make a list.
_PARSED = ("selector", "namespace_selector", "where")
_NOT_COMMA_SEPARATED = ("grep", "exclude_grep", *_PARSED)


def _words(_: click.Context, option: click.Parameter, given: Iterable[str]) -> list[str]:
    is_whole = option.name in _NOT_COMMA_SEPARATED
    words = [*given] if is_whole else [word.strip() for each in given for word in each.split(",")]
    # An unset shell variable must not turn into "everything".
    if "" in words or (option.name in _PARSED and any(map(str.isspace, words))):
        raise click.BadParameter("it is empty.")
    if any("\ud800" <= character <= "\udfff" for word in words for character in word):
        raise click.BadParameter("it is not valid UTF-8.")
    return [*dict.fromkeys(words)]


def _repeatable(*names: str, metavar: str, text: str, **more: Any) -> _Decorator:
    return click.option(*names, metavar=metavar, help=text, multiple=True, callback=_words, **more)


def _complete_from(
    words: Iterable[str],
) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    return lambda _, __, typed: [word for word in words if word.startswith(typed)]


def _complete_from_server(context: click.Context, option: click.Parameter, typed: str) -> list[str]:
    from kubetide.cli.options.completion import recently_seen

    field = "workload" if option.name == "story_of" else str(option.name).removeprefix("exclude_")
    return [word for word in recently_seen(context, field) if word.startswith(typed)]


def _stack(*decorators: _Decorator) -> _Decorator:
    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


_COMPLETERS: dict[str, Any] = {
    "namespace": _complete_from_server,
    "reason": _complete_from_server,
    "workload": _complete_from_server,
    "cluster": _complete_from_server,
    "node": _complete_from_server,
    "kind": _complete_from(kinds.COMMON),
    "type": _complete_from(["Normal", "Warning"]),
}


def _filter(field: str, metavar: str, text: str, *aliases: str) -> _Decorator:
    names = (f"--{field}", *aliases, field.replace("-", "_"))
    return _repeatable(*names, metavar=metavar, text=text, shell_complete=_COMPLETERS.get(field))


def _exclusion(field: str) -> _Decorator:
    text, offer = f"Leave out what --{field} would select.", _COMPLETERS.get(field)
    return _repeatable(f"--exclude-{field}", metavar="VALUE", text=text, shell_complete=offer)


def _setting(name: str, metavar: str | None, text: str, **more: Any) -> _Decorator:
    return click.option(name, metavar=metavar, help=text, envvar=variable_of(name), **more)


namespace_options = _stack(
    _filter("namespace", "NS", "Only this namespace. * is a wildcard.", "-n"),
    click.option(
        "-A", "--all-namespaces", is_flag=True, help="Read every namespace (the default)."
    ),
)

cluster_option = _filter("cluster", "NAME", "Only this cluster. * is a wildcard.")

selection_options = _stack(
    namespace_options,
    _filter("workload", "KIND/NAME", "Only this workload and all that it owns, as in deploy/web."),
    _filter(
        "selector", "SELECTOR", "Only objects with these labels, as in team=pay,tier!=db.", "-l"
    ),
    _filter("namespace-selector", "SELECTOR", "Only namespaces with these labels, as in team=pay."),
    _repeatable(
        "--for",
        "for_",
        metavar="KIND/NAME",
        text="Only this object, as in pod/web-0.",
        shell_complete=_complete_from([f"{kind}/" for kind in kinds.COMMON]),
    ),
    _filter("name", "NAME", "Only objects with this name. * is a wildcard."),
    _filter("kind", "KIND", "Only objects of this kind."),
    _filter("uid", "UID", "Only the object with this uid."),
    _filter("api-group", "GROUP", "Only objects in this API group, such as apps or core."),
    cluster_option,
    _filter("type", "TYPE", "Only events of this type: Normal or Warning.", "--types"),
    _filter("reason", "REASON", "Only events with this reason. * is a wildcard."),
    _filter("reporter", "NAME", "Only events from this component, such as kubelet."),
    _filter("node", "NODE", "Only this node and the pods on it. * is a wildcard."),
    _filter("host", "NODE", "Only events reported from this node. See also --node."),
    _filter("grep", "TEXT", "Only messages that contain this text, ignoring case."),
    _filter("where", "CEL", "Only events that match this expression, as in 'event.count > 5'."),
    *map(_exclusion, LISTS.values()),
    click.option(
        "--since",
        metavar="TIME",
        help="Start at this time, such as 2h (ago), 22:30 or 2026-01-31T22:30:00Z.",
    ),
    click.option("--until", metavar="TIME", help="End at this time, written as for --since."),
)

workload_argument = click.argument(
    "story_of",
    metavar="[WORKLOAD]",
    required=False,
    callback=lambda context, name, given: _words(context, name, [] if given is None else [given]),
    shell_complete=_complete_from_server,
)

omit_object_option = click.option(
    "--omit-object", is_flag=True, help="Leave Kubernetes' own Event object out of JSON and YAML."
)


def output_option(*formats: str, text: str) -> _Decorator:
    """Declares -o. The first format is the default."""
    choice = click.Choice(formats)
    return click.option(
        "-o", "--output", type=choice, default=formats[0], metavar="FORMAT", help=text
    )


dump_option = _stack(
    click.option(
        "--from-file",
        metavar="PATH",
        type=click.Path(allow_dash=True, readable=False),
        multiple=True,
        help="Read a saved file, folder, tar or zip, or - for standard input. Repeatable.",
    ),
    click.option(
        "--from-archive",
        metavar="URL",
        type=archive_url,
        help="Read what an archive sink wrote to s3://, gs://, az:// or a folder.",
    ),
    click.option(
        "--strict",
        is_flag=True,
        help="Fail if any part of --from-file or --from-archive cannot be read.",
    ),
)

kubeconfig_options = _stack(
    click.option(
        "--context",
        metavar="NAME",
        multiple=True,
        help="Read this context's cluster. Repeat it or use * to merge several clusters.",
    ),
    click.option(
        "--kubeconfig",
        metavar="PATH",
        type=click.Path(path_type=Path),
        help="Connect through this kubeconfig, by default to its current context.",
    ),
    click.option(
        "--release",
        metavar="NS/NAME",
        help="The Helm release to read, if not kubetide/kubetide. Naming one allows your own "
        "token to be sent to it.",
    ),
)

connection_options = _stack(
    kubeconfig_options,
    _setting(
        "--server",
        "HOST:PORT",
        f"The server's gRPC address. Give several to fail over.  [default: {DEFAULT_SERVER}]",
        multiple=True,
    ),
    _setting("--tls", None, "Use TLS, and trust the system's CAs.", is_flag=True),
    _setting("--ca-file", "PATH", "Use TLS, and trust this CA.", type=click.Path()),
    _setting("--tls-server-name", "NAME", "Use TLS, and expect this name in the certificate."),
    _setting(
        "--token-file",
        "PATH",
        "Read a bearer token from this file before each call.",
        type=click.Path(),
    ),
    _setting("--token-command", "COMMAND", "Run this command to get a token or an ExecCredential."),
)

reading_options = _stack(selection_options, dump_option, connection_options)
"""The filters, time window, dump and connection flags of every command that reads events."""
