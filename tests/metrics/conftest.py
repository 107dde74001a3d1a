from pathlib import Path

import pytest

from tests.support.tools import system_tool


@pytest.fixture
def promtool():
    return system_tool("promtool", "prometheus")


@pytest.fixture
def root():
    return Path(__file__).parents[2]
