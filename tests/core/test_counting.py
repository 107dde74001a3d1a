import pytest

from kubetide.core.counting import Previous, rise
from kubetide.core.record import normalise
from kubetide.core.times import SECOND
from tests.support.events import make_event

BEGAN = 1_800_000_000


@pytest.mark.parametrize(
    ("previous", "remembered_since", "expected"),
    [
        pytest.param(("same", 4), BEGAN, 6, id="a jump adds its rise"),
        pytest.param(("same", 10), BEGAN, 0, id="an edit adds nothing"),
        pytest.param(("same", 12), BEGAN, 0, id="a fall adds nothing"),
        pytest.param(("expired", 9), BEGAN, 1, id="re-created, it carries on"),
        pytest.param(("expired", 50), BEGAN, 10, id="re-created lower, it starts afresh"),
        pytest.param(None, BEGAN + 0.9, 10, id="unknown, and begun in sight"),
        pytest.param(None, BEGAN + 1, 1, id="unknown, and begun before"),
        pytest.param(None, 0, 10, id="in the first snapshot"),
    ],
)
def test_what_a_count_of_ten_adds(previous, remembered_since, expected):
    record = normalise(make_event("e", 2, uid="same", at=BEGAN, count=10))
    previous = previous and Previous(*previous, era=0, revision=1)
    assert rise(record, previous, int(remembered_since * SECOND)) == expected
