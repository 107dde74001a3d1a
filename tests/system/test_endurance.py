"""The judge of `make endurance` passes a steady run, and catches each kind of bad one."""

import pytest

from benchmarks.endurance.verdict import Outcome, Sample, Tally, WriteLog, faults

STEADY = Sample(
    memory_mib=150,
    open_files=40,
    journal_mib=30,
    journal_versions=60_000,
    fewest_versions=59_000,
    most_versions=63_000,
)
SAMPLES = 720
RETENTION = 300


def tally(*revisions):
    result = Tally()
    for revision in revisions:
        result.add(str(revision))
    return result


def run_with(**measures):
    """Each measure is a function from the share of the run that has passed to its value."""
    return [
        STEADY._replace(**{name: value(n / SAMPLES) for name, value in measures.items()})
        for n in range(SAMPLES)
    ]


def run_that_prunes(age_at, rate_at=lambda _: 200):
    """Both take a second of the hour. `age_at` gives the age of the oldest version held then."""
    log, totals, samples = WriteLog(RETENTION), [0], []
    for now in range(1, 3601):
        totals.append(totals[-1] + rate_at(now))
        log.add(now, totals[now])
        if now % 5 == 0:
            held = totals[now] - totals[max(now - age_at(now), 0)]
            bounds = {"fewest_versions": log.fewest_held(now), "most_versions": log.most_held(now)}
            samples.append(STEADY._replace(journal_versions=held, **bounds))
    return samples


WRITERS = pytest.mark.parametrize(
    "rate_at",
    [lambda _: 200, lambda now: 120 if now < 1600 else 200, lambda now: 200 if now < 1600 else 120],
    ids=["steady", "slow at first", "slow later"],
)


@WRITERS
def test_a_journal_that_keeps_to_its_retention_passes_however_fast_the_writer(rate_at):
    def age_at(now):
        return RETENTION + now % 4 + 30 * (2000 < now < 2060)

    assert faults(run_that_prunes(age_at, rate_at), [], prunes=3, rate=200) == []


@WRITERS
@pytest.mark.parametrize(
    ("age_at", "words"),
    [
        (lambda now: now, "Pruning was behind"),
        (lambda _: RETENTION + 15, "Pruning was behind"),
        (lambda now: RETENTION + now % 60, "Pruning was behind"),
        (lambda now: RETENTION + max(now - 3470, 0), "Pruning was behind"),
        (lambda now: RETENTION - 10 * (now == 2000), "pruned too early"),
    ],
    ids=["never", "always late", "once a minute", "stops near the end", "early"],
)
def test_a_journal_that_is_not_pruned_on_time_fails(rate_at, age_at, words):
    (fault,) = faults(run_that_prunes(age_at, rate_at), [], prunes=3, rate=200)
    assert words in fault


def test_a_run_well_below_its_rate_fails():
    assert faults(run_with(), [], prunes=3, rate=185) == []
    (fault,) = faults(run_with(), [], prunes=3, rate=160)
    assert "only 160 events a second" in fault


def test_a_run_that_fills_its_caches_and_then_has_only_brief_peaks_passes():
    samples = run_with(
        memory_mib=lambda passed: min(100 + 250 * passed, 150) + 60 * (passed > 0.98),
        open_files=lambda passed: 40 + round(passed * SAMPLES) % 7,
    )
    outcomes = [
        Outcome("A subscriber", tally(1, 2), tally(1, 2)),
        Outcome("A watcher", {"db"}, {"db"}),
        Outcome("A grouped sink", 5, 5),
    ]
    assert faults(samples, outcomes, prunes=3, rate=200) == []


@pytest.mark.parametrize(
    ("measure", "value"),
    [
        ("memory_mib", lambda passed: 150 + passed * 720_000 * 26 / 2**20),
        ("memory_mib", lambda passed: 150 + 11 * (passed > 0.6)),
        ("open_files", lambda passed: 40 + passed * 10),
        ("journal_mib", lambda passed: 30 + passed * 10),
    ],
    ids=["26 bytes an event", "a step", "a file in 6 minutes", "disk"],
)
def test_growth_after_the_warm_up_fails(measure, value):
    (fault,) = faults(run_with(**{measure: value}), [], prunes=3, rate=200)
    assert fault.startswith(f"{measure} grew")


@pytest.mark.parametrize(
    ("outcome", "words"),
    [
        (Outcome("It", tally(1, 2, 3), tally(1, 3)), "should have received"),
        (Outcome("It", tally(1, 2, 3), tally(1, 2, 2, 3)), "should have received"),
        (Outcome("It", tally(1, 2, 3), tally(1, 3, 2)), "should have received"),
        (Outcome("It", 5, 4), "should have received 5"),
        (Outcome("It", {"db", "tls"}, {"db"}), "missed ['tls']"),
        (Outcome("It", tally(1), tally(1), ["Events expired."]), "got a Gap: Events expired."),
        (Outcome("It", tally(), tally()), "did not test it"),
    ],
    ids=["lost", "repeated", "reordered", "undercounted", "no ending", "a Gap", "idle"],
)
def test_a_reader_that_did_not_get_exactly_what_was_written_fails(outcome, words):
    (fault,) = faults(run_with(), [outcome], prunes=3, rate=200)
    assert words in fault


def test_a_run_that_shows_too_little_fails():
    assert faults(run_with(), [], prunes=0, rate=200) == ["The journal was never pruned."]
    (fault,) = faults([STEADY] * 5, [], prunes=3, rate=200)
    assert "too few" in fault
