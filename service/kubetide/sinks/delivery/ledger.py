"""Decides which problems a sink announces together, and when each message is due. No I/O.

An incident is *open* until its first message is taken, and other problems of its cause may join it
until then. A problem is *missed* if it lasted `wait` but ended before its first message. It is
*unlisted* if it was announced, and the journal's last list of problems lacked it.

Times are in microseconds, by the wall clock.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import msgspec

from kubetide.api.kubetide.v1 import ProblemState
from kubetide.feed.problem_input import size_of
from kubetide.model import times
from kubetide.model.shared_causes import cause_key
from kubetide.options.base import ProblemTiming
from kubetide.problems.problem import Problem
from kubetide.problems.states import is_transient
from kubetide.sinks.delivery.announced import Announced, SavedIncident
from kubetide.sinks.delivery.incident import Incident, Member, description_of
from kubetide.sinks.receiver import Phase, Receiver, Route, Update

NEVER = times.LAST
_MINUTE = 60 * times.SECOND
# A problem that is already old when it is first seen waits this long for others of its cause.
_LINGER = 5 * times.SECOND
# How long an announced problem may be absent from the journal before it counts as ended.
_UNLISTED_GRACE = 30 * times.SECOND
_EXTRA_GRACE_WHILE_BEHIND = 15 * _MINUTE
# An event's time is its writer's, and may lie this far before its arrival.
_LATENESS = 2 * _MINUTE
# Kubernetes keeps an Event for an hour, so a source that was stale can bring nothing older.
_EVENT_LIFETIME = 60 * _MINUTE
# Reminders that only keep a receiver from forgetting go out together, this often.
_REFRESH_BATCHING = 10 * times.SECOND
_MAX_ENDINGS = 10_000
# Only missed problems need a limit. The ongoing ones are shared with the follower, which has one.
MAX_MISSED_BYTES = 12 << 20
_ENDING_OF_UNLISTED = "It is no longer reported."


class Sighting(NamedTuple):
    problem: Problem
    is_selected: bool
    """Whether the sink's filters select it."""


class Ledger:
    """Problems come in by `start_from` and `update`. Messages go out by `take` and `delivered`."""

    def __init__(
        self,
        timing: ProblemTiming,
        receiver: Receiver,
        saved: Announced,
        on_loss: Callable[[Problem], None],
    ) -> None:
        """`on_loss` is called for a problem that ended unannounced, and cannot be held."""
        self.through = saved.through
        """Every problem that ended by this time is known to it."""
        self.revision = 0
        """Rises when `due_at` or the checkpoint may have changed."""
        self.incidents: dict[Route, dict[Incident, None]] = {}
        """An ordered set for each route."""
        self.changed_routes: set[Route] = set()
        """Where `due_at` may have changed. The caller clears it."""
        self._receiver = receiver
        self._on_loss = on_loss
        self._wait = int(timing.wait * times.SECOND)
        self._repeat = int(min(timing.repeat, receiver.refresh_seconds) * times.SECOND)
        self._reminder_step = _REFRESH_BATCHING if timing.repeat > receiver.refresh_seconds else 1
        """A reminder's time is rounded down to a multiple of this."""
        self._members: dict[str, Member] = {}
        """By the id that the follower has for each."""
        self._open: dict[Hashable, Incident] = {}
        self._endings = {key.hex(): ended for key, ended in saved.endings}
        """When each problem that lately ended, and needs no more messages, did so. By its id."""
        self._unlisted: dict[int, list[Member]] = {}
        """By the checksum of their description."""
        self._grace_ends_at = NEVER
        self._not_looked_up: dict[Member, None] = {}
        """An ordered set of the waiting problems whose `is_new` is not known yet."""
        self._missed_bytes: Counter[Route] = Counter()
        for each in saved.incidents:
            self._restore(each)

    def __contains__(self, problem_id: str) -> bool:
        return problem_id in self._members

    def start_from(self, sightings: Sequence[Sighting], now: int) -> None:
        """Takes all the problems that are ongoing, or have ended since `through`."""
        listed = {each.problem.id for each in sightings}
        self._unlisted, self._grace_ends_at = {}, now + _UNLISTED_GRACE
        for key, member in [*self._members.items()]:
            if key not in listed and member.problem.is_ongoing:
                if member.incident.is_announced or member.incident.is_in_flight:
                    self._unlisted.setdefault(member.to_save().checksum, []).append(member)
                else:
                    self._remove(member)
        for sighting in sorted(sightings, key=lambda each: each.problem.began):
            self.update(sighting, now, is_listed=True)

    def update(self, sighting: Sighting, now: int, *, is_listed: bool = False) -> None:
        """`is_listed` says that it is from a list of the journal, and so may have been missed."""
        problem = sighting.problem
        if member := self._members.get(problem.id) or self._adopt_new_id(problem):
            self._change(member, sighting, now)
        elif not sighting.is_selected:
            return
        elif problem.is_ongoing:
            # One that returns under its old id must last `wait` anew.
            self._add(problem, now if problem.id in self._endings else problem.began, now)
        elif is_listed and self._was_missed(problem):
            self._hold_missed(self._add(problem, problem.began, now))

    def advance(self, now: int, *, is_complete: bool) -> None:
        """Moves `through` on, and ends the unlisted problems that have not turned up in time.

        Call it often. `is_complete` says that the journal lacks no recent event.
        """
        through = now - (_LATENESS if is_complete else _EVENT_LIFETIME)
        # Whole minutes, so that the checkpoint seldom changes.
        through -= through % _MINUTE
        if through > self.through:
            self.through, self.revision = through, self.revision + 1
        if now >= self._grace_ends_at + (0 if is_complete else _EXTRA_GRACE_WHILE_BEHIND):
            unlisted, self._unlisted, self._grace_ends_at = self._unlisted, {}, NEVER
            for member in (each for members in unlisted.values() for each in members):
                self._give_up_on(member, now)

    def due_at(self, incident: Incident) -> int:
        members = incident.members
        if incident.is_in_flight:
            return NEVER
        if not incident.is_announced:
            return min(each.ready_at for each in members)
        if incident.has_ended:
            return incident.ending_seen_at
        if not any(each.needs_reminders for each in members):
            return NEVER
        remind_at = incident.last_message_at + self._repeat
        return remind_at - remind_at % self._reminder_step

    def take(self, incident: Incident) -> Update:
        """Returns what there is to say. Call `delivered` when that has been said."""
        incident.is_in_flight = True
        self._close(incident)
        self._mark_changed(incident)
        return incident.next_update()

    def delivered(
        self, incident: Incident, phase: Phase, route: Route, thread: str, now: int
    ) -> None:
        """`route` and `thread` are where the message went. Later ones follow it there."""
        incident.is_in_flight = False
        if phase == "ended":
            for member in [*incident.members]:
                problem = member.problem
                self._remove(member)
                # It came back while its ending was on the way.
                if problem.is_ongoing:
                    self._add(problem, now, now)
                else:
                    self._note_ending(problem)
            return
        for member in incident.members:
            self._stop_waiting(member)
        self._unregister(incident)
        incident.route, incident.thread, incident.last_message_at = (
            Route(route.channel),
            thread,
            now,
        )
        self._register(incident)

    def take_for_look_up(self, limit: int) -> list[Member]:
        """Takes some of the waiting problems for which `is_new` is not known."""
        members = [*islice(self._not_looked_up, limit)]
        for member in members:
            del self._not_looked_up[member]
        return members

    def to_save(self) -> Announced:
        through, endings = self.through, dict(self._endings)
        for incident in self.every_incident():
            ended = {it.problem.id: it.problem.ended for it in incident.members if it.problem.ended}
            if incident.is_announced and not incident.has_ended:
                # The saved incident leaves these out, and they must not count as missed later.
                endings |= ended
            elif ended:
                # A message about these is still owed, so the next sender's list must have them.
                through = min(through, min(ended.values()) - 1)
        incidents = [each.to_save() for each in self.every_incident() if each.is_announced]
        recent = [(bytes.fromhex(key), at) for key, at in endings.items() if at > through]
        return Announced(through, incidents, recent)

    def every_incident(self) -> Iterator[Incident]:
        return (incident for incidents in self.incidents.values() for incident in incidents)

    def _restore(self, saved: SavedIncident) -> None:
        incident = Incident(Route(), last_message_at=saved.last_message_at * times.SECOND)
        if self._receiver.may_post_to(saved.channel):
            incident.route, incident.thread = Route(saved.channel), saved.thread
        for each in saved.problems:
            member = Member.restored(each, incident)
            incident.members.append(member)
            self._members[member.problem.id] = member
        self._register(incident)

    def _adopt_new_id(self, problem: Problem) -> Member | None:
        """If this is an unlisted problem under a new id, files it under that and returns it."""
        if not self._unlisted or problem.id in self._endings:
            return None
        if not (candidates := self._unlisted.get(description_of(problem).checksum)):
            return None
        # One that ended before the incident's last message is an earlier problem of the same kind.
        if problem.ended and problem.ended < candidates[0].incident.last_message_at - _LATENESS:
            return None
        member = candidates.pop(0)
        self._members[problem.id] = self._members.pop(member.problem.id)
        return member

    def _was_missed(self, problem: Problem) -> bool:
        is_known = problem.ended <= self.through or problem.id in self._endings
        return (
            not (is_known or is_transient(problem)) and problem.ended - problem.began >= self._wait
        )

    def _add(self, problem: Problem, since: int, now: int) -> Member:
        ready_at = max(min(since, now) + self._wait, now + min(self._wait, _LINGER))
        incident = self._incident_for(problem)
        member = Member(problem, problem.id, since, ready_at, incident)
        incident.members.append(member)
        self._members[problem.id] = member
        self._endings.pop(problem.id, None)
        self._not_looked_up[member] = None
        self._mark_changed(incident)
        return member

    def _key_of(self, problem: Problem) -> Hashable:
        """People want one message for a cause, and programs want one record for each problem."""
        return cause_key(problem) if self._receiver.takes_digests else problem.id

    def _incident_for(self, problem: Problem) -> Incident:
        route = self._receiver.route_of(problem)
        if not (incident := self._open.get(key := (route, self._key_of(problem)))):
            incident = self._open[key] = Incident(route, key)
            self._register(incident)
        return incident

    def _change(self, member: Member, sighting: Sighting, now: int) -> None:
        before = Sighting(member.problem, member.is_selected)
        if self._unlisted:
            alike = self._unlisted.get(member.to_save().checksum, [])
            if member in alike:
                alike.remove(member)
        if member.saved or _significant_fields(before) != _significant_fields(sighting):
            self._mark_changed(member.incident)
        if before.problem.is_ongoing and not sighting.problem.is_ongoing:
            member.incident.ending_seen_at = now
        member.problem, member.is_selected, member.saved = *sighting, None
        if member.incident.key is not None:
            self._reconsider(member, before.problem)

    def _reconsider(self, member: Member, before: Problem) -> None:
        """Decides whether, and in which incident, a changed problem gets its first message."""
        problem = member.problem
        if not problem.is_ongoing and problem.ended - member.waiting_since < self._wait:
            self._remove(member)
            self._note_ending(problem)
        elif not member.is_selected:
            self._remove(member)
        elif not problem.is_ongoing:
            self._hold_missed(member)
        elif self._key_of(problem) != self._key_of(before) or member.incident.route.fallback_reason:
            # It may have a better cause now, which others share, or the label that routes it.
            self._move(member, self._incident_for(problem))

    def _move(self, member: Member, incident: Incident) -> None:
        if incident is not member.incident:
            self._leave_incident(member)
            member.incident = incident
            incident.members.append(member)
            self._not_looked_up[member] = None
            self._mark_changed(incident)

    def _hold_missed(self, member: Member) -> None:
        """Counts a missed problem towards MAX_MISSED_BYTES, or drops it and reports the loss.

        At the limit, only a route that holds at least half of an equal share loses problems.
        """
        if member.missed_bytes:
            return
        held, route, size = self._missed_bytes, member.incident.route, size_of(member.problem)
        is_full = held.total() + size > MAX_MISSED_BYTES
        if is_full and held[route] >= MAX_MISSED_BYTES // (2 * len(held)):
            self._remove(member)
            self._note_ending(member.problem)
            self._on_loss(member.problem)
        else:
            member.missed_bytes = size
            held[route] += size

    def _give_up_on(self, member: Member, now: int) -> None:
        """Ends an unlisted problem, unless it has left the ledger meanwhile."""
        if self._members.get(member.problem.id) is not member:
            return
        member.problem = msgspec.structs.replace(
            member.problem, state=ProblemState.QUIET, ended=now, ending=_ENDING_OF_UNLISTED
        )
        member.incident.ending_seen_at = now
        # A placeholder stays only if the ending would otherwise have no problem to speak of.
        if member.saved and not all(each.saved for each in member.incident.members):
            self._remove(member)
        self._mark_changed(member.incident)

    def _note_ending(self, problem: Problem) -> None:
        self._endings[problem.id] = problem.ended
        if len(self._endings) > _MAX_ENDINGS:
            del self._endings[next(iter(self._endings))]

    def _remove(self, member: Member) -> None:
        del self._members[member.problem.id]
        self._leave_incident(member)

    def _leave_incident(self, member: Member) -> None:
        incident = member.incident
        self._stop_waiting(member)
        incident.members.remove(member)
        self._mark_changed(incident)
        if not incident.members:
            self._close(incident)
            self._unregister(incident)

    def _stop_waiting(self, member: Member) -> None:
        """Frees what a problem holds while it waits for its first message."""
        self._not_looked_up.pop(member, None)
        if member.missed_bytes:
            self._missed_bytes -= Counter({member.incident.route: member.missed_bytes})
            member.missed_bytes = 0

    def _close(self, incident: Incident) -> None:
        """No other problem may join it now."""
        self._open.pop(incident.key, None)
        incident.key = None

    def _register(self, incident: Incident) -> None:
        self.incidents.setdefault(incident.route, {})[incident] = None
        self._mark_changed(incident)

    def _unregister(self, incident: Incident) -> None:
        del self.incidents[incident.route][incident]
        if not self.incidents[incident.route]:
            del self.incidents[incident.route]
        self._mark_changed(incident)

    def _mark_changed(self, incident: Incident) -> None:
        self.changed_routes.add(incident.route)
        self.revision += 1


def _significant_fields(sighting: Sighting) -> tuple[object, ...]:
    """What the checkpoint and `due_at` depend on. A mere repeat of an event changes none of it."""
    problem = sighting.problem
    return problem.id, problem.ended, problem.cause, problem.subject, sighting.is_selected
