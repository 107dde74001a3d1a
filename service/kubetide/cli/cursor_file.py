"""A forwarder's position, which survives a crash at any moment."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

# Far above a cursor with every namespace in it.
_MAX_BYTES = 64 * 1024


class CursorFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._draft = path.with_name(f"{path.name}.tmp")

    def load(self) -> str | None:
        """Also finds out, before anything is printed, whether saving will work."""
        if self._path.exists() and not self._path.is_file():
            raise click.ClickException(f"the cursor file {self._path} is not a regular file.")
        with self._trying("write"):
            self._draft.touch()
            self._draft.unlink()
        if not self._path.exists():
            return None
        with self._trying("read"), self._path.open(encoding="ascii", errors="replace") as file:
            return file.read(_MAX_BYTES).strip() or None

    def save(self, cursor: str) -> None:
        with self._trying("write"):
            with self._draft.open("w") as file:
                print(cursor, file=file, flush=True)
                os.fsync(file.fileno())
            self._draft.replace(self._path)

    @contextmanager
    def _trying(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            message = f"cannot {verb} the cursor file {self._path}: {error.strerror}."
            raise click.ClickException(message) from None
