"""Decides which of a workload's problems watchers have yet to be told of.

What was last reported under an id is kept in the series that has that id.
"""

from collections.abc import Iterable, Mapping

import msgspec

from kubetide.api.kubetide.v1 import ProblemState
from kubetide.problems import states, stories
from kubetide.problems.problem import Problem
from kubetide.problems.stories import Story
from kubetide.problems.timeline import BlindSpots, Series, Timeline

_MERGED = "It turned out to be part of another problem."
_DROPPED = "It is no longer followed, since its namespace has too many problems."


def news(timeline: Timeline, quiet_at: Mapping[Story, int], now: int) -> list[Problem]:
    """Returns the problems that differ from what was last reported, and notes them as reported."""
    changed = []
    for story, deadline in quiet_at.items():
        if now < deadline and states.ongoing_from(story) <= now:
            checksum, ending = _checksum(timeline, story), ""
        elif any(map(_was_reported, story.series)):
            checksum, (_, _, ending) = None, states.standing(timeline, story, deadline, now)
        else:
            continue
        oldest = story.oldest
        is_news = (checksum, ending) != (oldest.reported_checksum, oldest.reported_ending)
        is_news = is_news and (checksum is not None or _was_reported(oldest))
        merged = [each for each in _reported_as_ongoing(story) if each is not oldest]
        if not (is_news or merged):
            continue
        problem = states.problem_of(timeline, story, deadline, now)
        if is_news:
            oldest.reported_checksum, oldest.reported_ending = checksum, ending
            changed.append(problem)
        changed += _end(problem, merged, now, _MERGED)
    return changed


def dropped(timeline: Timeline, blind: BlindSpots, now: int) -> list[Problem]:
    """Ends all that was last reported as ongoing, for a timeline that is about to be dropped."""
    if not any(map(_was_reported, timeline.series)):
        return []
    ended = []
    for story in stories.stories_of(timeline, blind):
        problem = states.problem_of(timeline, story, states.quiet_at(timeline, story, blind), now)
        ended += _end(problem, _reported_as_ongoing(story), now, _DROPPED)
    return ended


def _checksum(timeline: Timeline, story: Story) -> int:
    """Of all that `states.problem_of` makes an ongoing problem from, which costs far more."""
    series = [
        (s.id, s.first, s.last, s.occurrences, s.evidence, s.detail, s.nodes, len(s.failures))
        for s in story.series
    ]
    change = timeline.change_before(story.began) if timeline.changes else None
    return hash((timeline.workload, change, len(story.own), *series))


def _was_reported(series: Series) -> bool:
    return series.reported_checksum is not None or bool(series.reported_ending)


def _reported_as_ongoing(story: Story) -> list[Series]:
    return [series for series in story.series if series.reported_checksum is not None]


def _end(problem: Problem, series: Iterable[Series], now: int, ending: str) -> list[Problem]:
    """Returns the problem as quiet under the id of each series, and notes that as reported."""
    ended, quiet = [], ProblemState.QUIET
    for each in series:
        each.reported_checksum = None
        ended.append(
            msgspec.structs.replace(problem, id=each.id, state=quiet, ended=now, ending=ending)
        )
    return ended
