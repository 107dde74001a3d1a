import pytest

from tests.access.helpers import Team


@pytest.fixture(scope="module")
def ours(cluster):
    return Team.create(cluster)


@pytest.fixture(scope="module")
def theirs(cluster):
    return Team.create(cluster)
