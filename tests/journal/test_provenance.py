"""A version's provenance is the same wherever the event's previous version is stored."""

import pytest

from kubetide.journal import provenance
from kubetide.journal.recent import LastVersions
from kubetide.model.times import SECOND
from tests.support.events import make_event, stamp
from tests.support.in_process import open_replica, records_of

BEGAN = 1_800_000_000
EARLIER = 1234


def version(revision, count, **attributes):
    """A version of one event that occurs once a second."""
    last = stamp(BEGAN + count - 1)
    (record,) = records_of([make_event("e", revision, at=BEGAN, count=count, lastTimestamp=last)])
    for name, value in attributes.items():
        setattr(record, name, value)
    return record


@pytest.fixture(params=["in the same commit", "unsealed", "sealed"])
async def store_update(request, tmp_path):
    """Stores a version with a count of 4 and then the given one. Returns the updates stored."""
    async with open_replica(tmp_path / "j.db") as replica:
        journal, stored = replica.journal, []
        await replica.list_at(1)
        journal.listeners.append(lambda commit: stored.extend(commit.records))

        async def store(update):
            records = [version(2, 4), update]
            if request.param != "in the same commit":
                await journal.append("", [records.pop(0)], 2)
            if request.param == "sealed":
                await journal.compactor.seal()
            await journal.append("", records, update.revision)
            first, *updates = stored
            assert (first.is_first, first.replaces) == (True, None)
            return updates

        yield store


async def test_an_update_replaces_the_previous_version_and_adds_the_difference(store_update):
    (update,) = await store_update(version(3, 10))
    assert (update.is_first, update.replaces, update.count_delta) == (False, (0, 2), 6)
    assert update.received


async def test_a_new_event_with_a_reused_name_replaces_nothing_but_continues_the_count(
    store_update,
):
    (update,) = await store_update(version(3, 5, uid="another"))
    assert (update.is_first, update.replaces, update.count_delta) == (True, None, 1)


@pytest.mark.parametrize(("count", "is_stored"), [(3, False), (4, False), (5, True)])
async def test_a_possible_duplicate_is_stored_only_if_it_is_newer(store_update, count, is_stored):
    assert len(await store_update(version(3, count, may_repeat=True))) == is_stored


@pytest.mark.parametrize(("was_listed", "count_delta"), [(False, 10), (True, 6)])
async def test_another_kubetides_provenance_is_kept_unless_it_counted_from_a_list(
    store_update, was_listed, count_delta
):
    given = version(3, 10, received=EARLIER, count_delta=10, was_listed=was_listed)
    (update,) = await store_update(given)
    assert (update.received, update.count_delta) == (EARLIER, count_delta)


@pytest.mark.parametrize("commit_size", [1, 5])
async def test_two_events_of_one_name_that_take_turns_each_follow_their_own(tmp_path, commit_size):
    turns = [("a", 1), ("b", 1), ("a", 3), ("b", 5), ("a", 4)]
    records = [version(at, count, uid=uid) for at, (uid, count) in enumerate(turns, 2)]
    async with open_replica(tmp_path / "j.db") as replica:
        await replica.list_at(1)
        for start in range(0, len(records), commit_size):
            commit = records[start : start + commit_size]
            await replica.journal.append("", commit, commit[-1].revision)
    updates = [(each.replaces, each.count_delta) for each in records[2:]]
    assert updates == [((0, 2), 2), ((0, 3), 4), ((0, 4), 1)]


async def test_migrated_versions_keep_their_counts_and_gain_the_rest():
    first = version(2, 4, received=EARLIER, count_delta=4)
    update = version(3, 10, received=EARLIER, count_delta=5)

    nothing = provenance.StoredVersions(LastVersions(), None, ())
    await provenance.assign_migrated([first, update], 0, nothing)

    assert (first.is_first, first.count_delta, first.spread_since) == (True, 4, BEGAN * SECOND)
    assert (update.is_first, update.count_delta, update.replaces) == (False, 5, (0, 2))
