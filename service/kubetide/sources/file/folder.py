"""A folder for a dump's journal, which goes when the process ends or, if it is killed, later."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from kubetide.core.errors import StartupError

JOURNAL_NAME = "dump.db"
_PREFIX = "kubetide-dump-"


@contextmanager
def temporary_folder(parent: Path | None) -> Iterator[Path]:
    with ExitStack() as stack:
        try:
            if parent:
                parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            _remove_abandoned(parent or Path(tempfile.gettempdir()))
            made = tempfile.TemporaryDirectory(
                prefix=_PREFIX, dir=parent, ignore_cleanup_errors=True
            )
            folder = Path(stack.enter_context(made))
            stack.enter_context(_locked(folder))
        except OSError as error:
            where, fix = (parent, "--data-dir") if parent else ("the temporary folder", "TMPDIR")
            raise StartupError(
                f"cannot write in {where}: {error.strerror}. Give a writable {fix}."
            ) from None
        yield folder


def _remove_abandoned(parent: Path) -> None:
    # A folder is locked before its journal is made, so one with a journal and no lock is dead.
    for journal in list(parent.glob(f"{_PREFIX}*/{JOURNAL_NAME}")):
        with suppress(OSError), _locked(journal.parent):
            shutil.rmtree(journal.parent)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
