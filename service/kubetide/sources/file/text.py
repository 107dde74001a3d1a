"""Gets a dump's text from a file, a pipe or standard input."""

import asyncio
import hashlib
import os
import threading
from concurrent.futures import Future
from typing import NamedTuple

from kubetide.sources.file.report import Report, refusal

# All of it is in memory while it loads.
MAX_BYTES = 512 * 1024 * 1024
_PATIENCE_SECONDS = 3


class Text(NamedTuple):
    text: str
    digest: str


def _read(path: str, name: str) -> Text:
    data = bytearray()
    try:
        with open(0 if path == "-" else path, "rb", buffering=0, closefd=path != "-") as file:
            size = os.fstat(file.fileno()).st_size
            while size <= MAX_BYTES and (chunk := file.read(1 << 20)):
                data += chunk
                size = len(data)
    except OSError as error:
        raise refusal(name, error.strerror or str(error)) from None
    if size > MAX_BYTES:
        raise refusal(
            name, f"it is larger than {MAX_BYTES >> 20} MiB. Save one namespace at a time"
        )
    try:
        return Text(data.decode("utf-8-sig"), hashlib.sha256(data).hexdigest()[:16])
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise refusal(
            name,
            f"byte {error.object[error.start]:#04x} is not UTF-8. "
            "Save the file as UTF-8, or unpack it if it is compressed",
            f"line {line}",
        ) from None


async def read_text(path: str, report: Report) -> Text:
    outcome: Future[Text] = Future()
    outcome.set_running_or_notify_cancel()

    def read() -> None:
        try:
            outcome.set_result(_read(path, report.name))
        except Exception as error:
            outcome.set_exception(error)

    # A pipe may never end, and an executor's thread would then keep Ctrl-C from ending us.
    threading.Thread(target=read, name="dump-reader", daemon=True).start()
    reminder = asyncio.get_running_loop().call_later(
        _PATIENCE_SECONDS, report.notice, "waiting for its end, since a dump is read whole"
    )
    if path != "-" and os.path.isfile(path):  # noqa: ASYNC240
        reminder.cancel()
    try:
        return await asyncio.wrap_future(outcome)
    finally:
        reminder.cancel()
