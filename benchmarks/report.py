"""The results as Markdown."""

import os
import platform
import re
import sqlite3
import statistics
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from benchmarks import programs
from benchmarks.figures import Figure

HEADER = "| Scenario | Measure | Target | Median | Spread | Result |\n|---|---|---|---|---|---|"

_PACKAGES = ("kubetide", "aiohttp", "betterproto2", "grpclib", "kubernetes-asyncio", "protobuf")


def rows(scenario: str, figures: Sequence[Figure]) -> list[str]:
    """One row for each measure, over all its runs."""
    by_measure: dict[str, list[Figure]] = {}
    for figure in figures:
        by_measure.setdefault(figure.measure, []).append(figure)
    return [_row(scenario, runs) for runs in by_measure.values()]


def failure(scenario: str) -> str:
    return f"| {scenario} | | | | | **failed** |"


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    packages = ", ".join(f"{name} {version(name)}" for name in _PACKAGES)
    return (
        f"- {len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
        f"{memory:.0f} GiB, Linux {platform.release()}. "
        f"The load average was {os.getloadavg()[0]:.1f} at the start.\n"
        f"- Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}, {packages}.\n"
        f"- {programs.versions()}."
    )


def _row(scenario: str, runs: Sequence[Figure]) -> str:
    measure, _, unit, target = runs[0]
    values = sorted(run.value for run in runs)
    median = statistics.median(values)
    spread = f"{_number(values[0])} to {_number(values[-1])}" if len(runs) > 1 else "one run"
    goal = result = ""
    if target:
        goal = f"{target.relation} {target.limit:,g} {unit}"
        misses = sum(not target.is_met(value) for value in values)
        result = "met" if target.is_met(median) else "**missed**"
        if 0 < misses < len(runs):
            result += f" ({misses} of {len(runs)} runs missed)"
    cells = scenario, measure, goal, f"{_number(median)} {unit}", spread, result
    return f"| {' | '.join(cell.strip() for cell in cells)} |"


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
