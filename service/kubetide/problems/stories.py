"""Joins a workload's series into stories, one for each problem, and folds symptoms into causes."""

from operator import attrgetter
from typing import NamedTuple

from kubetide.model import times
from kubetide.problems import identity
from kubetide.problems.causes import Cause, Severity
from kubetide.problems.problem import Problem
from kubetide.problems.signals import (
    DEATHS,
    GRACE,
    MINUTE,
    PROBES,
)
from kubetide.problems.timeline import BlindSpots, Recovery, Series, Timeline

_KILLERS = {Cause.LIVENESS_PROBE, Cause.STARTUP_PROBE, Cause.HOOK_FAILED}
_CRASHES = DEATHS | _KILLERS
_PULLS = {
    *(Cause.IMAGE_NOT_FOUND, Cause.IMAGE_DENIED, Cause.IMAGE_RATE_LIMITED),
    *(Cause.REGISTRY_UNREACHABLE, Cause.IMAGE_INVALID),
}
_STOPS_PODS = set(Cause) - {
    *(Cause.ROLLOUT_STALLED, Cause.JOB_FAILED, Cause.MISSED_SCHEDULE, Cause.OTHER),
    *(Cause.LOAD_BALANCER, Cause.MISSING_REQUESTS, Cause.NO_METRICS),
}
# For a symptom, the causes that explain it if they have the same subject: a container or an image.
_EXPLAINED_BY_SAME_SUBJECT = {
    Cause.CRASH_LOOP: _CRASHES - {Cause.CRASH_LOOP},
    Cause.EXIT_ERROR: _KILLERS,
    Cause.READINESS_PROBE: _CRASHES,
    Cause.LIVENESS_PROBE: DEATHS,
    Cause.STARTUP_PROBE: DEATHS,
    Cause.IMAGE_PULL: _PULLS,
}
# And those that explain it whatever their subject.
_EXPLAINED_BY = {
    Cause.MOUNT_FAILED: {
        *(Cause.MISSING_SECRET, Cause.MISSING_CONFIG_MAP, Cause.CLAIM_UNBOUND),
        *(Cause.VOLUME_IN_USE, Cause.ATTACH_FAILED),
    },
    Cause.CLAIM_UNBOUND: {Cause.PROVISIONING_FAILED},
    Cause.NO_METRICS: {Cause.MISSING_REQUESTS},
}
# These are explained by any of _STOPS_PODS.
_WORKLOAD_FAILURES = (Cause.ROLLOUT_STALLED, Cause.JOB_FAILED)
# The exit codes of SIGKILL and SIGTERM.
_SIGNALLED = ("137", "143")
# A Job deletes its pods just before it reports that it has failed.
_CLEAN_UP = 2 * times.SECOND


class Outcome(NamedTuple):
    """How a series stands. With neither field set, all its signs were transient."""

    failing_at: int
    """The latest sign of an object that has not recovered."""
    recovery: Recovery | None
    """The last of its objects' recoveries."""


def _outcome(timeline: Timeline, series: Series) -> Outcome:
    whole, failing_at, recoveries = timeline.recovery(series), 0, []
    # Stopping a pod that crashes fixes nothing if a controller makes another like it.
    may_be_replaced = series.behaviour.is_death and timeline.workload.kind != "Pod"
    for failure in series.failures.values():
        if failure.recovery and not may_be_replaced:
            recoveries.append(failure.recovery)
        elif whole:
            recoveries.append(whole)
        elif failure.last > failing_at and not failure.is_transient:
            failing_at = failure.last
    if failing_at or not recoveries:
        return Outcome(failing_at, None)
    # Recoveries compare by time first, so only the last second's need the slower order.
    time = max(recoveries).time
    latest = max((each for each in recoveries if each.time == time), key=Recovery.order)
    return Outcome(0, min(latest, whole, key=Recovery.order) if whole else latest)


class Story:
    """The series of one problem: `own` have its cause, and `symptoms` were folded into it."""

    __slots__ = ("first", "kills", "last", "lead", "outcomes", "own", "symptoms")

    def __init__(self, series: Series) -> None:
        self.lead = series
        """The first of `own`, which all have its cause, subject and rollout."""
        self.own: list[Series] = []
        self.symptoms: list[Series] = []
        self.outcomes: list[Outcome] = []
        """Those of `own`, and then of `symptoms`."""
        self.first, self.last = series.first, series.last
        self.kills = False
        """Whether containers die of its cause."""

    @property
    def series(self) -> list[Series]:
        return self.own + self.symptoms

    @property
    def oldest(self) -> Series:
        """The series that gives the problem its id."""
        return identity.oldest(self.series)

    @property
    def began(self) -> int:
        return min(series.first for series in self.series)

    @property
    def is_selected(self) -> bool:
        return any(series.is_selected for series in self.series)

    def was_failing_at(self, time: int) -> bool:
        return any(
            failing_at or (recovery and recovery.time >= time - _CLEAN_UP)
            for failing_at, recovery in self.outcomes
        )


def stories_of(timeline: Timeline, blind: BlindSpots) -> list[Story]:
    stories = _joined(timeline, blind)
    return _explained(stories) if len(stories) > 1 else stories


def continues(timeline: Timeline, blind: BlindSpots, series: Series, time: int) -> bool:
    """Whether a like sign at `time` is part of the same problem as the series."""
    if time > series.last + series.behaviour.pause:
        deadline = blind.silent_until(timeline.tenant, series.last, series.behaviour.pause)
        if deadline is not None and time > deadline:
            return False
    return not timeline.is_over_before(series, time)


def _joined(timeline: Timeline, blind: BlindSpots) -> list[Story]:
    """Joins the series of one cause, subject and rollout that follow each other closely."""
    stories: list[Story] = []
    latest: dict[tuple[Cause, str, str], Story] = {}
    for series in sorted(timeline.series, key=attrgetter("first", "rank")):
        key = series.cause, series.subject, series.rollout
        story = latest.get(key)
        if not story or not any(
            continues(timeline, blind, earlier, series.first) for earlier in reversed(story.own)
        ):
            story = latest[key] = Story(series)
            stories.append(story)
        story.own.append(series)
        story.outcomes.append(_outcome(timeline, series))
        story.last = max(story.last, series.last)
        story.kills |= series.behaviour.is_death
    return stories


def _explained(stories: list[Story]) -> list[Story]:
    """Folds each symptom into the cause beside it, and returns the stories that are left."""
    by_cause: dict[Cause, list[Story]] = {}
    for story in stories:
        by_cause.setdefault(story.lead.cause, []).append(story)
    exits = by_cause.get(Cause.EXIT_ERROR, ())
    for probe in by_cause.get(Cause.LIVENESS_PROBE, ()):
        probe.kills = probe.kills or any(_was_killed_by(probe, each) for each in exits)
    parents = {}
    for story in stories:
        if candidates := _explanations(story, by_cause):
            parents[story] = max(candidates, key=lambda cause: _fitness(story, cause))
    for symptom, cause in parents.items():
        # No chain is a loop: the tables lead from a probe to a death only if the probe killed
        # nothing, and back only if it did.
        while cause in parents:
            cause = parents[cause]
        cause.symptoms += symptom.own
        cause.outcomes += symptom.outcomes
    return [story for story in stories if story not in parents]


def _was_killed_by(probe: Story, exits: Story) -> bool:
    """Whether the container exited on the kubelet's signal soon after the probe failed in its pod.

    The kubelet says so in a `Killing` Event, but drops Events about a pod that has had many.
    """
    if not _is_same_subject(probe, exits) or not _is_same_rollout(probe, exits):
        return False
    return any(
        (death := died.failures.get(pod)) and failure.first <= death.last <= failure.last + GRACE
        for died in exits.own
        if died.detail in _SIGNALLED
        for failed in probe.own
        for pod, failure in failed.failures.items()
    )


def _explanations(symptom: Story, by_cause: dict[Cause, list[Story]]) -> list[Story]:
    """The stories that `symptom` could be folded into."""
    cause = symptom.lead.cause
    if cause in _WORKLOAD_FAILURES:
        return [
            each
            for other, stories in by_cause.items()
            if other in _STOPS_PODS
            for each in stories
            if _was_stopping_pods(each, symptom)
        ]
    candidates: list[Story] = []
    for other, stories in by_cause.items():
        if other in _EXPLAINED_BY.get(cause, ()):
            candidates += stories
        elif other in _EXPLAINED_BY_SAME_SUBJECT.get(cause, ()):
            candidates += [each for each in stories if _explains_by_subject(each, symptom)]
        elif other is cause and not (symptom.lead.subject and symptom.lead.rollout):
            candidates += [each for each in stories if _says_more(each, symptom)]
    return [each for each in candidates if _coincide(each, symptom)]


def _explains_by_subject(story: Story, symptom: Story) -> bool:
    # A probe that has killed its container is a cause, and no symptom.
    if symptom.kills and symptom.lead.cause in PROBES:
        return False
    return _is_same_subject(story, symptom) and (story.kills or story.lead.cause not in _KILLERS)


def _says_more(story: Story, vague: Story) -> bool:
    """Whether a story of the same cause names the subject or the rollout that `vague` lacks.

    A bare ErrImagePull has no subject, and a claim's own Events have no rollout.
    """
    own, other = story.lead, vague.lead
    if own.subject and not other.subject and (story.kills or not vague.kills):
        return True
    return bool(own.rollout) and not other.rollout and own.subject == other.subject


def _coincide(story: Story, symptom: Story) -> bool:
    """Whether they are of one rollout and one time."""
    if not _is_same_rollout(story, symptom):
        return False
    reach = GRACE if symptom.lead.cause in PROBES else symptom.lead.behaviour.pause
    is_near = story.first <= symptom.last + reach and story.last >= symptom.first - reach
    # A CronJob's pause is days long, but a success in between parts two failures.
    return is_near and _overlap(symptom, story)


def _was_stopping_pods(story: Story, failure: Story) -> bool:
    """Whether the story was going on when a rollout stalled or a Job failed."""
    pause = max(story.lead.behaviour.pause, failure.lead.behaviour.pause)
    is_near = story.first <= failure.last + MINUTE and story.last >= failure.first - pause
    return is_near and story.was_failing_at(failure.last)


def _is_same_subject(one: Story, other: Story) -> bool:
    """One that is unknown matches any."""
    subjects = one.lead.subject, other.lead.subject
    return subjects[0] == subjects[1] or "" in subjects


def _is_same_rollout(one: Story, other: Story) -> bool:
    """One that is unknown matches any."""
    rollouts = one.lead.rollout, other.lead.rollout
    return rollouts[0] == rollouts[1] or "" in rollouts


def _overlap(one: Story, other: Story) -> bool:
    """Whether neither was resolved well before the other began."""
    earlier, later = (one, other) if one.first <= other.first else (other, one)
    return later.first <= earlier.last + GRACE or earlier.was_failing_at(later.first)


def _fitness(symptom: Story, cause: Story) -> tuple[bool, bool, int, Severity, int, int, int]:
    """Prefers a real cause, then one of the same subject, the nearest, the worst and the newest.

    Among causes within GRACE of the symptom, being worse counts for more than being nearer.
    """
    lead = cause.lead
    distance = max(cause.first - symptom.last, symptom.first - cause.last, 0)
    is_same = lead.subject == symptom.lead.subject
    is_real = not lead.cause.is_symptom
    severity = lead.cause.severity
    return is_real, is_same, -max(distance, GRACE), severity, -distance, cause.first, -lead.rank


def includes(story: Story, problem: Problem) -> bool:
    """Whether a problem that was worked out from fewer events is a part of the story."""
    every = story.series
    return (
        any((each.cause, each.subject) == (problem.cause, problem.subject) for each in every)
        and story.began <= problem.began
        and any(each.last >= problem.last_seen for each in every)
        # Two rollouts can fail side by side.
        and (not problem.pod or any(problem.pod in each.failures for each in every))
    )


def has_precedent(story: Story, others: list[Story], within: int) -> bool:
    """Whether a problem of the same cause and subject was seen in that long before it began."""
    lead, began = story.lead, story.began
    return any(
        (other.lead.cause, other.lead.subject) == (lead.cause, lead.subject)
        and other.last >= began - within
        and other.began < began
        for other in others
    )
