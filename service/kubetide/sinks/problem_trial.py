"""What a sink of problems would send, for `kubetide sinks test`."""

from collections.abc import AsyncIterator, Iterable, Iterator

import msgspec

from kubetide.api.kubetide.v1 import ProblemState, WatchProblemsRequest
from kubetide.feed.feed import Feed
from kubetide.model import times
from kubetide.model.record import Record
from kubetide.options.base import ProblemTiming
from kubetide.problems.engine import Engine
from kubetide.problems.problem import Problem
from kubetide.problems.states import is_transient
from kubetide.sinks.config.sinks_file import SinkConfig
from kubetide.sinks.delivery.announced import Announced
from kubetide.sinks.delivery.ledger import Ledger, Sighting
from kubetide.sinks.receiver import Announcement, Delivery, Receiver, Update


def sample(warning: Record, receiver: Receiver) -> Delivery:
    """The beginning of the problem that the Warning makes."""
    engine = Engine()
    engine.add([warning])
    (problem,) = engine.problems(times.now())
    update = Update("began", [problem], is_first=True)
    return Delivery([Announcement([update], receiver.route_of(problem))])


async def deliveries(config: SinkConfig, receiver: Receiver, feed: Feed) -> AsyncIterator[Delivery]:
    """The messages for the feed's whole history, as if the receiver had no rate."""
    assert config.problems
    request = WatchProblemsRequest(include=[*config.include], exclude=[*config.exclude])
    source = await feed.problems_for_sink(request)
    problems = [each for each in await source.since(0) if await source.selects(each)]
    for announcement in _replay(problems, config.problems, receiver):
        yield Delivery([announcement])


def _replay(
    problems: Iterable[Problem], timing: ProblemTiming, receiver: Receiver
) -> Iterator[Announcement]:
    """Each problem is shown as ongoing from its beginning to its end, with its final counts."""
    changes = []
    for each in problems:
        if not is_transient(each):
            ongoing = msgspec.structs.replace(each, state=ProblemState.ONGOING, ended=0, ending="")
            changes += [(each.began, ongoing), *([(each.ended, each)] if each.ended else [])]
    ledger = Ledger(timing, receiver, Announced(0), on_loss=lambda _: None)
    for time, problem in sorted(changes, key=lambda change: change[0]):
        yield from _due_by(ledger, time)
        ledger.update(Sighting(problem, is_selected=True), time)
    yield from _due_by(ledger, times.now() + int(timing.wait * times.SECOND))


def _due_by(ledger: Ledger, time: int) -> Iterator[Announcement]:
    while due := [each for each in ledger.every_incident() if ledger.due_at(each) <= time]:
        for due_at, incident in sorted(
            ((ledger.due_at(it), it) for it in due), key=lambda it: it[0]
        ):
            update = ledger.take(incident)
            yield Announcement([update], incident.route)
            ledger.delivered(incident, update.phase, incident.route, "", due_at)
