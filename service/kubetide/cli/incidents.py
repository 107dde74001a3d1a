"""The incidents into which the server has grouped problems, and what `why` says of each."""

import re
import shlex
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from kubetide.cli import local_time
from kubetide.client import Event, Problem
from kubetide.model.phrases import NEVER_ONGOING
from kubetide.model.shared_causes import SHARED_WITHOUT_SUBJECT, workload_key

# An earlier template would meet these just the same.
_NOT_FIXED_BY_UNDO = {
    *("node_not_ready", "node_pressure", "webhook_down", "image_rate_limited", "preempted"),
    *("load_balancer", "other", *SHARED_WITHOUT_SUBJECT),
}
_UNDO_WITHIN = timedelta(hours=1)
# How the recorder words a change of an image or a resource. Of other fields it gives no values.
_FROM_AND_TO = re.compile(r" from \S+ to \S")
_HAS_ROLLOUTS = {"Deployment": "deploy", "StatefulSet": "sts", "DaemonSet": "ds"}
_NAME = re.compile(r"[a-z0-9](?:[a-z0-9.-]{0,251}[a-z0-9])?")
# Clouds name contexts after ARNs and paths. None of these characters is special to a shell.
_WORD = re.compile(r"[\w/.][\w./:@+=-]{0,511}", re.ASCII)
_COMMAND = re.compile(r"kubectl( [\w./,-]+)+", re.ASCII)


@dataclass
class Incident:
    """The problems of one cause and subject, which are all ongoing or all over."""

    problems: list[Problem]
    """In the server's order, so the first began last."""
    earlier: list[Problem] = field(default_factory=list)
    """Those of an ongoing incident's workloads that had ended before."""
    others: list[Problem] = field(default_factory=list)
    """Those of workloads that the filters leave out."""
    last_change: Event | None = None
    """The workload's last change, if it came after those of the problems."""
    failing_before: Problem | None = None
    """Another problem of the workload, no less severe, that was ongoing at `change`."""
    commands: list[str] = field(default_factory=list)
    undo: str = ""

    @property
    def latest(self) -> Problem:
        return self.problems[0]

    @property
    def first(self) -> Problem:
        return min(self.problems, key=lambda each: each.began)

    @property
    def is_ongoing(self) -> bool:
        return self.latest.state == "ongoing"

    @property
    def state(self) -> str:
        if self.is_ongoing:
            return "ongoing"
        quiet = [each for each in self.problems if each.state != "resolved"]
        if not quiet:
            return "resolved"
        last = max(quiet, key=lambda each: each.last_seen)
        return "possibly transient" if last.ending in NEVER_ONGOING else "no longer reported"

    @property
    def began(self) -> datetime:
        return self.first.began

    @property
    def last_seen(self) -> datetime:
        return max(each.last_seen for each in self.problems)

    @property
    def ended(self) -> datetime:
        """When it was resolved, or else last seen. Turning quiet is no event of its own."""
        return max(
            (each.ended if each.state == "resolved" else None) or each.last_seen
            for each in self.problems
        )

    @property
    def is_new(self) -> bool:
        return not self.earlier and all(each.is_new for each in self.problems)

    @property
    def is_shared(self) -> bool:
        """Whether it hit several workloads."""
        return len(one_per_workload(self.problems)) > 1

    @property
    def change(self) -> Event | None:
        """The workload's last change before `began`."""
        return None if self.is_shared else self.first.change

    @property
    def failed_fix(self) -> Event | None:
        """A change that came after `began`, and after which the latest problem began."""
        change = None if self.is_shared else self.latest.change
        is_later = change and change.ended > self.began
        return change if is_later and not _repeats(change, self.change) else None

    @property
    def later_change(self) -> Event | None:
        """`last_change`, unless it only repeats one of the other two."""
        change = self.last_change
        return None if _repeats(change, self.change, self.failed_fix) else change

    @property
    def could_be_undone(self) -> bool:
        """Whether `change` is the last, and nothing shows that the template before it fails."""
        problem, change = self.first, self.change
        return bool(
            change
            and self.is_ongoing
            and not (self.failed_fix or self.last_change or self.failing_before)
            and problem.cause not in _NOT_FIXED_BY_UNDO
            and problem.began - change.ended <= _UNDO_WITHIN
        )

    def failure_before_change(self, problems: Iterable[Problem]) -> Problem | None:
        """Finds one that shows that the template before `change` fails too, and no less badly."""
        own, change = self.first, self.change
        for each in problems:
            if (
                change
                and workload_key(each) == workload_key(own)
                and each.began < change.ended
                and (each.ended is None or each.ended >= change.ended)
                and each.severity >= own.severity
                and (each.cause == own.cause or each.cause not in _NOT_FIXED_BY_UNDO)
            ):
                return each
        return None


def _repeats(change: Event | None, *earlier: Event | None) -> bool:
    """Whether one of the earlier changes was undone, and this made it again.

    Equal words show that only if they give values: any two changes of a variable read alike.
    """
    return bool(
        change
        and any(each and each.message == change.message for each in earlier)
        and _FROM_AND_TO.search(change.message)
    )


def evidence_of(problem: Problem, limit: int | None) -> list[Event]:
    """The latest event of each reason. The cause's own come first."""
    by_reason: dict[str, Event] = {}
    for event in problem.evidence:
        by_reason.setdefault(event.reason, event)
    return [*by_reason.values()][:limit]


def one_per_workload(problems: Iterable[Problem]) -> list[Problem]:
    by_workload = {workload_key(each): each for each in problems}
    return [by_workload[key] for key in sorted(by_workload)]


def incidents_of(problems: Sequence[Problem]) -> list[Incident]:
    """Ongoing ones first, then the worst and newest, so that several servers' lists interleave."""
    by_number: dict[Hashable, list[Problem]] = {}
    for problem in problems:
        by_number.setdefault((problem.cluster, problem.incident), []).append(problem)
    found = []
    for together in by_number.values():
        ongoing = [each for each in together if each.state == "ongoing"]
        ended = [each for each in together if each.state != "ongoing"]
        found.append(Incident(ongoing, ended) if ongoing else Incident(ended))
    return sorted(
        found, key=lambda each: (each.is_ongoing, each.latest.severity, each.began), reverse=True
    )


def lead_time(problem: Problem, change: Event) -> str:
    """How long before the problem the change came, such as `11s` or `just`."""
    lead = local_time.span(problem.began - change.ended)
    return "just" if lead == "0s" else lead


def what_changed(change: Event) -> str:
    """Who changed what, such as `by helm: image of app from 1 to 2.`"""
    return change.message.removeprefix("Template changed").lstrip(": ")


def undo_command(change: Event) -> str:
    """Empty unless the changed object has rollouts, and valid names."""
    about = change.regarding
    kind = _HAS_ROLLOUTS.get(about.kind) if about.api_version.startswith("apps/") else None
    if kind and _NAME.fullmatch(change.namespace) and _NAME.fullmatch(about.name):
        return f"kubectl -n {change.namespace} rollout undo {kind}/{about.name}"
    return ""


def aimed(command: str, context: str | None, kubeconfig: str) -> str:
    """Adds the flags that choose a cluster. Empty if any part is not safe to paste into a shell.

    `kubeconfig` is a path that the user typed. A context's name may come from a hub's events.
    """
    is_safe = _COMMAND.fullmatch(command) and (context is None or _WORD.fullmatch(context))
    if not (is_safe and kubeconfig.isprintable()):
        return ""
    added = kubeconfig and f" --kubeconfig {shlex.quote(kubeconfig)}"
    added += f" --context {context}" if context else ""
    return f"kubectl{added}{command.removeprefix('kubectl')}"
