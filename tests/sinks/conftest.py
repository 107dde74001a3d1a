import pytest

from kubetide.sinks import runner
from kubetide.sinks.delivery import deliverer, sender, sink
from tests.support.in_process import open_replica


@pytest.fixture
def quick(monkeypatch):
    """Shortens the pauses of sinks that run in the test's own process."""
    monkeypatch.setattr(deliverer, "FIRST_PAUSE_SECONDS", 0.005)
    monkeypatch.setattr(deliverer, "LONGEST_PAUSE_SECONDS", 0.02)
    monkeypatch.setattr(sender, "FINISH_SECONDS", 0.5)
    monkeypatch.setattr(sink, "SAVE_SECONDS", 0.05)
    monkeypatch.setattr(runner, "POLL_SECONDS", 0.02)


@pytest.fixture
async def replica(tmp_path, quick):
    """Its first list was empty."""
    async with open_replica(tmp_path / "journal.db") as opened:
        await opened.list_at(1)
        yield opened
