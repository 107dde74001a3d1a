"""An incident: the problems that a sink announces together, and their form in a checkpoint."""

from collections.abc import Hashable
from dataclasses import dataclass, field

import msgspec

from kubetide.api.kubetide.v1 import ProblemState
from kubetide.model import times
from kubetide.model.record import Workload
from kubetide.problems.causes import Cause
from kubetide.problems.problem import Problem
from kubetide.sinks.delivery.announced import Description, SavedIncident, SavedProblem
from kubetide.sinks.receiver import Phase, Route, Update


@dataclass(slots=True, eq=False)
class Member:
    """One problem of an incident. Times are in microseconds, by the wall clock."""

    problem: Problem
    """Its latest state, under the id that the follower has for it now."""
    announced_id: str
    """The id in all its messages. The follower of a later sender may give it another."""
    waiting_since: int
    """From when its `wait` counts."""
    ready_at: int
    """When its first message is due."""
    incident: "Incident"
    saved: SavedProblem | None = None
    """Set while only the checkpoint knows of it. `problem` is then a placeholder."""
    is_selected: bool = True
    """Whether the sink's filters still select it."""
    is_new: bool = False
    """As in `Problem`. It is looked up while the problem waits for its first message."""
    missed_bytes: int = 0
    """If it ended before its first message, how much it counts towards the limit on those."""

    @classmethod
    def restored(cls, saved: SavedProblem, incident: "Incident") -> "Member":
        at = incident.last_message_at
        problem = _placeholder(saved, at)
        return cls(
            problem, problem.id, waiting_since=at, ready_at=0, incident=incident, saved=saved
        )

    @property
    def needs_reminders(self) -> bool:
        return self.problem.is_ongoing and self.is_selected and not self.saved

    def to_save(self) -> SavedProblem:
        if self.saved:
            return self.saved
        description = description_of(self.problem)
        return SavedProblem(bytes.fromhex(self.announced_id), description.checksum, description)


@dataclass(slots=True, eq=False)
class Incident:
    """It has one first message, its reminders and one ending, all in one channel and thread."""

    route: Route
    key: Hashable = None
    """Other problems with this key join it. It is None once its first message has been taken."""
    members: list[Member] = field(default_factory=list)
    thread: str = ""
    last_message_at: int = 0
    """In microseconds. It is 0 until its first message has been delivered."""
    ending_seen_at: int = 0
    """When the sink last saw one of its problems end, by our clock and not the events' writer's."""
    is_in_flight: bool = False

    @property
    def is_announced(self) -> bool:
        return bool(self.last_message_at)

    @property
    def has_ended(self) -> bool:
        return not any(each.problem.is_ongoing for each in self.members)

    def next_update(self) -> Update:
        """What its next message says. The first problem stands for them all in its wording.

        That is the oldest ongoing one, but a muted problem or a placeholder gives way to any other.
        A reminder leaves muted problems out.
        """
        is_first = not self.is_announced
        phase: Phase = "ended" if self.has_ended else "began" if is_first else "reminder"
        members = sorted(
            (each for each in self.members if each.is_selected or phase != "reminder"),
            key=lambda it: (bool(it.problem.ended), not it.needs_reminders, it.waiting_since),
        )
        problems = [
            msgspec.structs.replace(it.problem, id=it.announced_id, is_new=is_first and it.is_new)
            for it in members
        ]
        return Update(phase, problems, is_first, self.last_message_at // times.SECOND)

    def to_save(self) -> SavedIncident:
        """Has its ongoing problems, or all of them if only its ending is left to deliver."""
        ongoing = [each for each in self.members if each.problem.is_ongoing]
        problems = [each.to_save() for each in ongoing or self.members]
        seconds = self.last_message_at // times.SECOND
        return SavedIncident(self.route.channel, self.thread, seconds, problems)


def description_of(problem: Problem) -> Description:
    workload = problem.workload
    where = problem.cluster, problem.namespace, workload.kind, workload.name
    return Description(*where, problem.cause.value, problem.subject)


def _placeholder(saved: SavedProblem, last_message_at: int) -> Problem:
    """Stands for an announced problem until the journal has shown it again."""
    known = saved.description or Description()
    return Problem(
        id=saved.id.hex(),
        cluster=known.cluster,
        namespace=known.namespace,
        workload=Workload(known.kind, known.name),
        cause=next((each for each in Cause if each == known.cause), Cause.OTHER),
        subject=known.subject,
        summary="The journal no longer has this problem's events.",
        state=ProblemState.ONGOING,
        began=last_message_at,
        last_seen=last_message_at,
        ended=0,
        ending="",
        occurrences=0,
        objects=0,
        nodes=(),
        pod="",
        evidence=(),
        change=None,
    )
