"""How a story stands at a given time: ongoing, resolved or quiet, and the Problem that says so.

A `deadline` here is the story's `quiet_at`.
"""

from operator import attrgetter

from kubetide.api.kubetide.v1 import ProblemState
from kubetide.model import phrases, times
from kubetide.problems.causes import Cause
from kubetide.problems.problem import Problem
from kubetide.problems.signals import (
    DAY,
    MINUTE,
    NODE_CAUSES,
    NODE_WAIT,
    REMOVAL_MARKS,
    STALL_LASTS,
    Mark,
)
from kubetide.problems.stories import Story
from kubetide.problems.summaries import summary
from kubetide.problems.timeline import MAX_NODES, BlindSpots, Recovery, Series, Timeline

MAX_EVIDENCE = 5
_QUIET = "It is no longer reported."
_REPORTED_ONCE = {Cause.ROLLOUT_STALLED, Cause.PREEMPTED, Cause.STORAGE_LIMIT, *NODE_CAUSES}
# How long a controller may take to replace a pod. A StatefulSet waits until the old one is gone.
_REPLACEMENT = 2 * MINUTE
# An event's time is corrected only if its writer's clock is further ahead than this.
_CLOCK_SKEW = MINUTE
# How long a series that has recovered is kept for signs that arrive late.
_LATE_SIGNS = 60 * MINUTE
# A rollout that completes later than this after the failing pods went is taken to be another.
_PROOF_WITHIN = 15 * MINUTE
_NEVER = times.LAST
# Looking up an enum's member costs as much as a call, and these are needed for every story.
_NO_NODES, _ROLLOUT_STALLED = Cause.NO_NODES, Cause.ROLLOUT_STALLED


def _deleted_at(timeline: Timeline, series: Series) -> int:
    """When the last of a series' crashing pods was stopped, if none has replaced it. Or else 0."""
    if not series.behaviour.is_death:
        return 0
    stopped_at = 0
    for failure in series.failures.values():
        if not failure.recovery:
            return 0
        stopped_at = max(stopped_at, failure.recovery.time)
    # A ReplicaSet can create the replacement before the kubelet has begun to stop the pod.
    return stopped_at if timeline.created_at < stopped_at - MINUTE else 0


def _pause(timeline: Timeline, story: Story, series: Series) -> int:
    """How long after its last sign a series keeps the story ongoing."""
    pause = series.behaviour.pause
    # If a stall has a cause that Kubernetes repeats, the silence of that cause says more.
    if series.cause is not _ROLLOUT_STALLED or story.lead.cause not in _REPORTED_ONCE:
        return pause
    # The next change begins another rollout, which gets the usual time to complete.
    fix = timeline.change_after(series.last)
    return min(fix.time - series.last + pause, STALL_LASTS) if fix else STALL_LASTS


def quiet_at(timeline: Timeline, story: Story, blind: BlindSpots) -> int:
    """When silence ends the problem, or 0 if nothing in it is failing."""
    deadline = 0
    for series, (failing_at, _) in zip(story.series, story.outcomes, strict=True):
        if not failing_at:
            continue
        since, pause = failing_at, _pause(timeline, story, series)
        deleted_at = _deleted_at(timeline, series)
        if deleted_at and deleted_at + _REPLACEMENT < since + pause:
            since, pause = deleted_at, _REPLACEMENT
        own = blind.silent_until(timeline.tenant, since, pause)
        deadline = max(deadline, _NEVER if own is None else own)
    return deadline


def ongoing_from(story: Story) -> int:
    """Until this time, a story that is failing is not yet a problem.

    It goes by the clock and not by later signs, because the scheduler seldom repeats itself.
    """
    if story.lead.cause is not _NO_NODES:
        return times.FIRST
    failures = (failure for series in story.own for failure in series.failures.values())
    waits = (failure.first + NODE_WAIT for failure in failures if not failure.recovery)
    return min(waits, default=times.FIRST)


def closed_at(timeline: Timeline, story: Story, blind: BlindSpots) -> int:
    """When a problem that has ended can be forgotten, because no sign can continue it."""
    deadline = 0
    for _, recovery in story.outcomes:
        if recovery and recovery.time > deadline:
            deadline = recovery.time
    for series in story.series:
        pause = _pause(timeline, story, series)
        if timeline.recovery(series):
            pause = min(pause, _LATE_SIGNS)
        own = blind.silent_until(timeline.tenant, series.last, pause)
        deadline = max(deadline, _NEVER if own is None else own)
    return deadline


def is_in_window(timeline: Timeline, story: Story, deadline: int, since: int, now: int) -> bool:
    """Whether the problem is ongoing at `now`, or was seen or resolved from `since` to then."""
    if story.began > now + _CLOCK_SKEW:
        return False
    if any(series.last >= since for series in story.series):
        return True
    if deadline:
        return now < deadline
    # A recovery is no news if the problem would have turned quiet before the window.
    was_open = any(each.last + _pause(timeline, story, each) >= since for each in story.series)
    return was_open and any(recovery.time >= since for _, recovery in story.outcomes if recovery)


def standing(
    timeline: Timeline, story: Story, deadline: int, now: int
) -> tuple[ProblemState, int, str]:
    """A problem's `state`, `ended` and `ending`."""
    if deadline and ongoing_from(story) <= now < deadline:
        return ProblemState.ONGOING, 0, ""
    if deadline and now >= deadline:
        return ProblemState.QUIET, deadline, _QUIET
    last_seen = max(series.last for series in story.series)
    if deadline:
        return ProblemState.QUIET, last_seen, phrases.WAITING_ENDING
    if recoveries := [outcome.recovery for outcome in story.outcomes if outcome.recovery]:
        time, mark = max(recoveries, key=Recovery.order)
        if mark in REMOVAL_MARKS:
            mark = _proof_after_removal(timeline, story, time) or mark
        state = ProblemState.QUIET if mark in REMOVAL_MARKS else ProblemState.RESOLVED
        return state, max(time, last_seen), mark.value
    return ProblemState.QUIET, last_seen, phrases.TRANSIENT_ENDING


def _proof_after_removal(timeline: Timeline, story: Story, removed_at: int) -> Mark | None:
    """What shows that removing the failing pods was a fix, such as a rollback that completed."""
    latest = max(story.series, key=attrgetter("last"))
    proofs = [
        each
        for each in timeline.recoveries(latest)
        if each.mark not in REMOVAL_MARKS and each.time <= removed_at + _PROOF_WITHIN
    ]
    return min(proofs, key=Recovery.order).mark if proofs else None


def is_transient(problem: Problem) -> bool:
    """Whether it is a Warning that healthy workloads have in passing, and so was never ongoing."""
    return problem.ending in phrases.NEVER_ONGOING


def problem_of(timeline: Timeline, story: Story, deadline: int, now: int) -> Problem:
    every, lead = story.series, story.lead
    began, last_seen = story.began, max(series.last for series in every)
    state, ended, ending = standing(timeline, story, deadline, now)
    # The latest sign of each kind, with the cause's own first.
    latest: dict[tuple[Cause, str], Series] = {}
    for group in (story.own, story.symptoms):
        for series in sorted(group, key=attrgetter("last", "reason"), reverse=True):
            latest.setdefault((series.cause, series.reason), series)
    change = timeline.change_before(began)
    return Problem(
        id=story.oldest.id,
        cluster=timeline.tenant.cluster,
        namespace=timeline.tenant.namespace,
        workload=timeline.workload,
        cause=lead.cause,
        subject=lead.subject,
        summary=summary(story.own, story.symptoms),
        state=state,
        began=began,
        last_seen=last_seen,
        ended=ended,
        ending=ending,
        occurrences=max(sum(series.occurrences for series in every), 1),
        objects=len(set().union(*(s.failures for s in every))) + max(s.forgotten for s in every),
        nodes=tuple(sorted({node for series in every for node in series.nodes})[:MAX_NODES]),
        pod=next((series.pod for series in latest.values() if series.pod), ""),
        evidence=tuple(series.evidence for series in latest.values())[:MAX_EVIDENCE],
        change=change if change and began - change.time <= DAY else None,
    )
