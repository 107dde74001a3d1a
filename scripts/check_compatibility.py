"""Fails if the protos or the public Python API break what the commit in RELEASED offered.

Run it from the root of the checkout: `python -m scripts.check_compatibility`.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import griffe

from tests.support.tools import UnavailableError, tool

PROTOS, SOURCES = "protos", "service"
PUBLIC_MODULES = ("client", "api")


class CannotCheck(Exception):
    pass


def released_commit() -> str:
    try:
        commit = Path("RELEASED").read_text().strip()
    except OSError as error:
        raise CannotCheck(f"cannot read RELEASED: {error.strerror}") from None
    # A branch or HEAD would move, and the code would be compared with itself.
    if not re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", commit):
        raise CannotCheck("RELEASED must hold the full id of one commit, and nothing else")
    found = subprocess.run(["git", "cat-file", "-e", f"{commit}^{{commit}}"], capture_output=True)
    if found.returncode:
        raise CannotCheck(
            f"RELEASED names {commit}, which is not in this repository. "
            "If the clone is shallow, run: git fetch --unshallow"
        )
    return commit


def export(commit: str, folder: Path) -> None:
    archive = subprocess.run(["git", "archive", commit, PROTOS, SOURCES], capture_output=True)
    if archive.returncode:
        raise CannotCheck(f"cannot export {commit}: {archive.stderr.decode().strip()}")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)


def proto_breaks(released: Path) -> list[str]:
    # The released rules apply, so that a change cannot excuse itself.
    against = [f"--against={released / PROTOS}", f"--config={released / PROTOS}/buf.yaml"]
    result = subprocess.run(
        [tool("buf"), "breaking", *against], cwd=PROTOS, capture_output=True, text=True
    )
    if result.returncode and not result.stdout:
        raise CannotCheck(f"buf failed: {result.stderr.strip()}")
    return result.stdout.splitlines()


def python_breaks(released: Path) -> list[str]:
    old, new = (
        griffe.load("kubetide", search_paths=[root / SOURCES], allow_inspection=False)
        for root in (released, Path())
    )
    breaks = []
    for name in PUBLIC_MODULES:
        if name not in old.members:
            raise CannotCheck(f"the released commit has no kubetide.{name}")
        if name not in new.members:
            breaks.append(f"kubetide.{name}: it was removed, or no longer parses")
            continue
        found = griffe.find_breaking_changes(old[name], new[name])
        style = griffe.ExplanationStyle.MARKDOWN
        breaks += [each.explain(style).removeprefix("- ") for each in found if _matters(each)]
    return breaks


def _matters(breakage: griffe.Breakage) -> bool:
    """griffe compares the source text of values, which only for a constant is the value.

    Descriptors change with any addition to the protos, and buf judges those.
    """
    if breakage.kind is not griffe.BreakageKind.ATTRIBUTE_CHANGED_VALUE:
        return True
    return breakage.obj.path.startswith("kubetide.client") and breakage.obj.name.isupper()


def main() -> int:
    commit = released_commit()
    with tempfile.TemporaryDirectory(prefix="kubetide-released-") as folder:
        released = Path(folder)
        export(commit, released)
        results = {"protos": proto_breaks(released), "Python API": python_breaks(released)}
    for gate, breaks in results.items():
        print(f"{gate}: {'BROKEN since' if breaks else 'compatible with'} {commit[:12]}")
        for each in breaks:
            print(f"  {each}")
    return int(any(results.values()))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (CannotCheck, UnavailableError) as error:
        sys.exit(f"cannot check compatibility: {error}")
