"""Where a command reads from, according to its flags and the environment."""

import os
import re
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import click

from kubetide.cli.options.flags import refuse_together, typed
from kubetide.cli.options.selection import EventSelection
from kubetide.sources.archive import ArchiveSelection

DEFAULT_SERVER = "127.0.0.1:50051"

_CONNECTION = ("server", "tls", "ca_file", "tls_server_name", "token_file", "token_command")
_KUBECONFIG = ("context", "kubeconfig", "release")
_RELEASE = r"(?:([a-z0-9][a-z0-9-]{0,62})/)?([a-z0-9][a-z0-9.-]{0,52})"

AS_PLUGIN = "run by kubectl"
"""Click's `context.obj` under `kubectl tide`, which reads the current context by default."""


@dataclass(frozen=True)
class KubeconfigTarget:
    """A kubeconfig's contexts, as they were typed. With none, it is the current one."""

    kubeconfig: Path | None
    contexts: tuple[str, ...]
    release: tuple[str, str] | None
    """A namespace and a name."""
    ca_file: Path | None
    namespaces: list[str]
    saves_cursor: bool
    hub_clusters: list[str]
    """The values of `--cluster`."""
    reads_status: bool = False
    """As in Target."""

    @property
    def are_several(self) -> bool:
        """A wildcard counts even if it matches one, so that the output has one shape."""
        return len(self.contexts) > 1 or any({*"*,"} & {*each} for each in self.contexts)


@dataclass(frozen=True)
class Target:
    """Where to read: the files of a dump, an archive, a kubeconfig's clusters, or else servers."""

    dump: tuple[str, ...] | None
    """The paths of a dump, or the address of an archive, which is served as one."""
    servers: list[str]
    credentials: dict[str, Any]
    """Keyword arguments of Client."""
    strict: bool = False
    """Any loss in reading the dump is an error."""
    via_kubeconfig: KubeconfigTarget | None = None
    reads_status: bool = False
    """Where this process reads the events itself, it adds those that a recorder would write."""
    archive: ArchiveSelection | None = None

    def reading_status(self) -> "Target":
        """The target for a command that works out problems, which needs more than was selected."""
        via = self.via_kubeconfig and replace(self.via_kubeconfig, reads_status=True)
        return replace(self, via_kubeconfig=via, reads_status=True)._loading(for_problems=True)

    def narrowed_to(self, selection: EventSelection) -> "Target":
        """An archive is too large to load whole, so it is told the selection before it opens."""
        return self._loading(
            since=selection.since,
            until=selection.until,
            include=selection.include,
            exclude=selection.exclude,
        )

    def looking_back(self, length: timedelta) -> "Target":
        """The target for a command that compares its window with this much of the time before."""
        return self._loading(look_back=length)

    def telling_what_is_new(self) -> "Target":
        """The target for a command that compares its problems with those of the week before."""
        if not self.archive:
            return self
        # The engine is slow to import, and only a command that loads events itself needs it.
        from kubetide.problems.engine import LOOK_BACK, NEW_LOOK_BACK

        return self.looking_back(timedelta(microseconds=LOOK_BACK + NEW_LOOK_BACK))

    def _loading(self, **changes: Any) -> "Target":
        """Changes what is loaded from an archive. Any other source has all its events at hand."""
        return replace(self, archive=replace(self.archive, **changes)) if self.archive else self

    @property
    def is_merged(self) -> bool:
        return bool(self.via_kubeconfig and self.via_kubeconfig.are_several)


def kubeconfig_target_of(context: click.Context) -> KubeconfigTarget:
    """Ignores environment variables, since those describe a direct connection to one server."""
    flags, release = context.params, None
    if "" in flags["context"]:
        raise click.BadParameter("it is empty.", param_hint="--context")
    if flags["release"] is not None:
        if not (named := re.fullmatch(_RELEASE, flags["release"])):
            raise click.BadParameter("it must be NAME or NAMESPACE/NAME.", param_hint="--release")
        release = named[1] or "kubetide", named[2]
    target = KubeconfigTarget(
        flags["kubeconfig"],
        flags["context"],
        release,
        Path(flags["ca_file"]) if typed(context, "ca_file") else None,
        flags.get("namespace") or [],
        bool(flags.get("cursor_file")),
        flags.get("cluster") or [],
    )
    if target.saves_cursor and target.are_several:
        raise click.UsageError("--cursor-file takes one context. Run one command for each.")
    return target


def target_of(context: click.Context) -> Target:
    flags = context.params
    refuse_together(context, "from_file", "from_archive", *_CONNECTION, *_KUBECONFIG)
    if dump := flags.get("from_file"):
        return Target(dump, [], {}, flags["strict"])
    refuse_together(context, "from_archive", "follow", *_CONNECTION, *_KUBECONFIG)
    if url := flags.get("from_archive"):
        return Target((url,), [], {}, flags["strict"], archive=ArchiveSelection(url))
    if flags.get("strict"):
        raise click.UsageError("--strict needs --from-file or --from-archive.")

    direct = [name for name in _CONNECTION if name != "ca_file"]
    for name in _KUBECONFIG:
        refuse_together(context, name, *direct)
    if typed(context, *_KUBECONFIG) or (context.obj == AS_PLUGIN and not typed(context, *direct)):
        return Target(None, [], {}, via_kubeconfig=kubeconfig_target_of(context))

    refuse_together(context, "token_file", "token_command")
    tokens = {name: flags[name] for name in typed(context, "token_file", "token_command")}
    if not tokens:
        variables = {
            "token": os.environ.get("KUBETIDE_TOKEN"),
            "token_file": flags["token_file"],
            "token_command": flags["token_command"],
        }
        tokens = {name: value for name, value in variables.items() if value}
        if len(tokens) > 1:
            names = " and ".join(f"KUBETIDE_{name.upper()}" for name in tokens)
            raise click.UsageError(f"{names} are set. Set only one.")
    servers = [word for each in flags["server"] for word in each.rstrip(",").split(",")]
    tls = {name: flags[name] for name in ("tls", "ca_file", "tls_server_name")}
    return Target(None, servers or [DEFAULT_SERVER], tls | tokens)
