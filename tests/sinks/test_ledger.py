"""What a sink of problems says and when, with the time passed in."""

import base64
import json
import random
import string
from pathlib import Path

import msgspec
import pytest

from kubetide.api.kubetide.v1 import ProblemState
from kubetide.model.phrases import TRANSIENT_ENDING
from kubetide.options.base import ProblemTiming
from kubetide.problems.causes import Cause
from kubetide.sinks.delivery import announced, checkpoints
from kubetide.sinks.delivery import ledger as ledger_module
from kubetide.sinks.delivery.announced import Announced, Description, SavedIncident, SavedProblem
from kubetide.sinks.delivery.ledger import Ledger, Sighting
from kubetide.sinks.receiver import Announcement, Route, id_of
from tests.problems.scenes import at
from tests.sinks.helpers import Scripted
from tests.sinks.problem_helpers import ended, problem, problem_id

HOUR = 3600
SAMPLE = Path(__file__).parents[1] / "formats/announced-v1/checkpoint.json"


class Chat(Scripted):
    takes_digests = True

    def route_of(self, subject):
        return Route(subject.namespace)

    def may_post_to(self, channel):
        return channel != "retired"


class Desk:
    """A ledger with the default timing. Times are in seconds."""

    def __init__(self, saved=None, receiver=None):
        self.lost, self.threads = [], []
        saved = saved or Announced(at(0))
        self.ledger = Ledger(ProblemTiming(), receiver or Chat(), saved, self.lost.append)

    def see(self, now, *problems, is_selected=True):
        for each in problems:
            self.ledger.update(Sighting(each, is_selected), at(now))

    def said_by(self, now):
        self.ledger.advance(at(now), is_complete=True)
        said = []
        for incident in [*self.ledger.every_incident()]:
            if self.ledger.due_at(incident) <= at(now):
                update = self.update = self.ledger.take(incident)
                said.append((update.phase, *(each.workload.name for each in update.problems)))
                self.threads.append((incident.route.channel, thread := incident.thread or f"{now}"))
                self.ledger.delivered(incident, update.phase, incident.route, thread, at(now))
        return said

    def restarted(self, now, *listed):
        desk = Desk(announced.decode(announced.encode(self.ledger.to_save())))
        desk.start_from(now, *listed)
        return desk

    def start_from(self, now, *listed):
        self.ledger.start_from([Sighting(each, True) for each in listed], at(now))


def on_lost_node(name, began=0, **fields):
    return problem(name, began, cause=Cause.NODE_NOT_READY, subject="node-7", **fields)


def test_a_problem_is_told_after_wait_then_each_repeat_and_at_its_end_in_one_thread():
    desk = Desk()
    desk.see(0, web := problem())
    assert desk.said_by(59) == []
    assert desk.said_by(60) == [("began", "web")]
    assert desk.said_by(59 + 4 * HOUR) == []
    assert desk.said_by(60 + 4 * HOUR) == [("reminder", "web")]
    desk.see(5 * HOUR, ended(web, 5 * HOUR))
    assert desk.said_by(5 * HOUR) == [("ended", "web")]
    assert desk.said_by(50 * HOUR) == []
    assert desk.threads == [("shop", "60")] * 3


@pytest.mark.parametrize("writers_clock", [-30, 0, 600])
def test_an_ending_is_due_when_it_is_seen_so_the_sinks_lag_counts_from_then(writers_clock):
    desk = Desk()
    desk.see(0, web := problem())
    desk.said_by(60)
    [incident] = desk.ledger.every_incident()
    for now in (3 * HOUR, 3 * HOUR + 20):
        desk.see(now, ended(web, 3 * HOUR + writers_clock))
        assert desk.ledger.due_at(incident) == at(3 * HOUR)


def test_the_ending_of_a_problem_that_the_journal_has_lost_is_due_when_the_sink_gives_up():
    desk = Desk()
    desk.see(0, problem())
    desk.said_by(60)
    ledger = desk.restarted(HOUR).ledger
    ledger.advance(at(HOUR + 30), is_complete=True)
    assert [ledger.due_at(each) for each in ledger.every_incident()] == [at(HOUR + 30)]


def test_one_that_clears_within_wait_is_never_told_and_must_last_wait_if_it_returns():
    desk = Desk()
    desk.see(0, web := problem())
    desk.see(59, ended(web, 59))
    assert desk.restarted(70, ended(web, 59)).said_by(500) == desk.said_by(100) == []
    desk.see(200, web)
    assert (desk.said_by(259), desk.said_by(260)) == ([], [("began", "web")])


def test_a_second_bad_release_is_news_whether_or_not_the_first_has_ended():
    desk = Desk()
    desk.see(0, first := problem())
    desk.said_by(60)
    desk.see(100, problem(began=100))
    assert desk.said_by(160) == [("began", "web")]
    desk.see(200, ended(first, 200))
    desk.said_by(200)
    desk.see(560, problem(began=560))
    assert desk.said_by(620) == [("began", "web")]


def test_a_lost_node_is_one_message_for_each_channel_and_ends_with_its_last_workload():
    desk = Desk()
    hit = [on_lost_node(f"w{n}", n // 10, namespace=f"team-{n % 2}") for n in range(50)]
    desk.see(4, *hit)
    assert [len(each) - 1 for each in desk.said_by(64)] == [25, 25]
    desk.see(300, *(ended(each, 300) for each in hit[:-1]))
    assert [each[0] for each in desk.said_by(300)] == ["ended"]
    desk = desk.restarted(310, *(ended(each, 300) for each in hit[:-1]), hit[-1])
    assert desk.said_by(390) == []
    desk.see(400, ended(hit[-1], 400))
    assert desk.said_by(400) == [("ended", "w49")]


def test_a_program_gets_each_problem_by_itself():
    desk = Desk(receiver=Scripted())
    desk.see(0, on_lost_node("a"), on_lost_node("b"))
    assert desk.said_by(60) == [("began", "a"), ("began", "b")]


def test_a_receiver_that_forgets_is_reminded_in_time_and_in_batches():
    receiver = Scripted()
    receiver.refresh_seconds = 60
    desk = Desk(receiver=receiver)
    for second, name in enumerate("ab", 1):
        desk.see(second, problem(name, second))
        desk.said_by(60 + second)
    assert desk.said_by(119) == []
    assert desk.said_by(120) == [("reminder", "a"), ("reminder", "b")]


def test_problems_that_learn_a_shared_cause_while_they_wait_are_told_together():
    desk, both = Desk(), [problem(name, cause=Cause.IMAGE_PULL, subject="x:1") for name in "ab"]
    desk.see(0, *both)
    desk.see(5, *(msgspec.structs.replace(each, cause=Cause.IMAGE_DENIED) for each in both))
    assert desk.said_by(60) == [("began", "a", "b")]


def test_a_muted_problem_has_no_reminders_but_still_has_its_ending():
    desk = Desk()
    desk.see(0, web := problem(), api := problem("api"))
    desk.see(30, api, is_selected=False)
    assert desk.said_by(60) == [("began", "web")]
    desk.see(70, web, is_selected=False)
    assert desk.said_by(9 * HOUR) == []
    desk.see(9 * HOUR, ended(web, 9 * HOUR), is_selected=False)
    assert desk.said_by(9 * HOUR) == [("ended", "web")]


def test_a_new_sender_tells_what_happened_meanwhile_and_nothing_twice():
    desk = Desk()
    lasting, ending, over = (problem(name) for name in ("lasting", "ending", "over"))
    desk.see(0, lasting, ending, over)
    desk.said_by(60)
    desk.see(90, ended(over, 90), waiting := problem("waiting", 90))
    desk.said_by(90)
    passing = problem("passing", 100, last_seen=at(400))
    desk = desk.restarted(
        900,
        *(lasting, ended(ending, 500), ended(over, 90), waiting),
        *(ended(problem("missed", 200), 400), ended(problem("brief", 200), 210)),
        msgspec.structs.replace(ended(passing, 400, ProblemState.QUIET), ending=TRANSIENT_ENDING),
    )
    assert desk.said_by(999) == [("ended", "ending"), ("began", "waiting"), ("ended", "missed")]
    assert desk.threads[0] == ("shop", "60")


def test_what_an_outage_held_up_is_found_again_after_a_crash():
    desk = Desk()
    desk.see(0, told := problem("told"))
    desk.said_by(60)
    desk.see(100, untold := problem("untold", 100))
    desk.see(200, *(both := [ended(told, 200), ended(untold, 200)]))
    desk.ledger.advance(at(9 * HOUR), is_complete=True)
    assert desk.ledger.to_save().through < at(200)
    assert desk.restarted(9 * HOUR, *both).said_by(10 * HOUR) == [
        ("ended", "told"),
        ("ended", "untold"),
    ]


def test_a_problem_whose_id_has_changed_is_not_announced_again_and_ends_under_its_old_id():
    desk = Desk()
    desk.see(0, web := problem())
    desk.said_by(60)
    desk = desk.restarted(HOUR, renamed := problem(began=600))
    assert desk.said_by(2 * HOUR) == []
    desk = desk.restarted(2 * HOUR, ended(renamed, 2 * HOUR))
    assert desk.said_by(2 * HOUR) == [("ended", "web")]
    assert desk.update.problems[0].id == web.id


def test_a_problem_that_the_journal_has_lost_is_ended_by_name_once_it_has_caught_up():
    desk = Desk()
    desk.see(0, problem(), late := problem("late"))
    desk.said_by(60)
    desk = desk.restarted(100)
    desk.ledger.advance(at(400), is_complete=False)
    desk.see(400, late)
    assert desk.said_by(400) == [("ended", "web")]
    (told,) = desk.update.problems
    assert (told.state, told.cause) == (ProblemState.QUIET, Cause.OOM_KILLED)


def test_a_reminder_is_not_worded_from_a_problem_that_only_the_checkpoint_knows():
    desk = Desk()
    desk.see(0, on_lost_node("gone"), kept := on_lost_node("kept"))
    desk.said_by(60)
    desk = desk.restarted(5 * HOUR, kept)
    assert desk.said_by(5 * HOUR) == [("reminder", "kept", "gone")]
    assert desk.update.problems[0].summary == kept.summary


def test_a_shared_reminder_leaves_out_a_muted_problem():
    desk = Desk()
    desk.see(0, muted := on_lost_node("muted"), on_lost_node("kept"))
    desk.said_by(60)
    desk.see(70, muted, is_selected=False)
    assert desk.said_by(5 * HOUR) == [("reminder", "kept")]


def test_each_reminder_has_its_own_id_which_a_restart_keeps():
    def id_of_reminder(desk, now):
        assert desk.said_by(now) == [("reminder", "web")]
        return id_of(Announcement([desk.update]))

    desk = Desk()
    desk.see(0, web := problem())
    desk.said_by(60)
    restarted = desk.restarted(HOUR, web)
    first = id_of_reminder(desk, 5 * HOUR)
    assert id_of_reminder(restarted, 6 * HOUR) == first
    assert id_of_reminder(desk, 10 * HOUR) != first


def test_a_channel_that_is_no_longer_allowed_is_not_posted_to():
    desk = Desk()
    desk.see(0, web := problem(namespace="retired"))
    desk.said_by(60)
    desk = desk.restarted(100, ended(web, 90))
    desk.said_by(100)
    assert desk.threads == [("", "100")]


def test_a_flood_in_an_outage_loses_only_its_own_problems_and_says_so(monkeypatch):
    monkeypatch.setattr(ledger_module, "MAX_MISSED_BYTES", 50_000)
    flood = [ended(problem(f"w{n}", namespace="noisy"), 100) for n in range(200)]
    desk = Desk()
    desk.start_from(200, *flood, ended(problem("quiet", 1), 100))
    said = desk.said_by(300)
    assert ("ended", "quiet") in said
    assert len(said) + len(desk.lost) == 201
    assert 0 < len(said) < 50


def test_a_flood_crowds_only_itself_out_of_the_checkpoint_and_is_told_again():
    flood = [problem(f"w{n}", namespace="noisy") for n in range(2100)]
    desk = Desk()
    desk.see(0, *flood, quiet := problem("quiet"))
    desk.said_by(60)
    said = desk.restarted(100, *flood, quiet).said_by(200)
    assert len(said) == 101
    assert ("began", "quiet") not in said


def test_the_largest_checkpoint_gives_up_problems_to_fit_in_a_lease():
    chance = random.Random(1)

    def text(length):
        return "".join(chance.choices(string.ascii_letters + string.digits + "_.-", k=length))

    def incident():
        description = Description(text(63), text(63), text(63), text(253), "other", text(320))
        saved = SavedProblem(chance.randbytes(10), description.checksum, description)
        thread = f"{chance.randrange(10**12)}.{chance.randrange(10**9)}"
        return SavedIncident(text(80), thread, chance.randrange(2**31), [saved])

    endings = [(chance.randbytes(10), chance.randrange(2**60)) for _ in range(2000)]
    data = announced.encode(Announced(1, [incident() for _ in range(2100)], endings))
    assert len(base64.b64encode(data)) < (256 - 16) * 1024
    assert len(announced.decode(data).incidents) == announced.MAX_PROBLEMS // 2


def test_the_stored_sample_still_resumes():
    """It is of a sender that had announced `web`, and `a` and `b` together, and ended `over`."""
    assert SAMPLE.parent.name == f"announced-v{announced.FORMAT_VERSION}"
    desk = Desk(announced.decode(checkpoints.decode(SAMPLE.read_bytes(), SAMPLE).announced))
    over = ended(problem("over"), 90)
    desk.start_from(100, ended(problem(), 95), on_lost_node("a"), on_lost_node("b"), over)
    assert desk.said_by(200) == [("ended", "web")]
    assert desk.update.problems[0].id == problem_id("web", 0)
    assert desk.said_by(60 + 4 * HOUR) == [("reminder", "a", "b")]
    assert desk.threads == [("shop", "60")] * 2


@pytest.mark.parametrize(("data", "complaint"), [(b"\2", "needs a newer"), (b"\1abc", "damaged")])
def test_a_record_that_cannot_be_read_is_left_to_the_operator(data, complaint):
    text = json.dumps({"format": 1, "announced": base64.b64encode(data).decode()})
    with pytest.raises(checkpoints.UnreadableCheckpoint, match=complaint):
        checkpoints.decode(text, "here")
