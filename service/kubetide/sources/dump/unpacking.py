"""Streams the files in a path, which may be a file, a folder, or nested tar and zip files."""

import gzip
import io
import math
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, NamedTuple, cast

# This limits the text that is parsed from one path, and any one file in a tar or zip.
MAX_BYTES = 512 * 1024 * 1024
# Most of a support bundle is logs, which are not parsed but still have to be unpacked.
MAX_UNPACKED = 16 * MAX_BYTES
# The search of logs for events stops here, so that it never causes that limit to be reached.
MAX_SEARCHED = 4 * MAX_BYTES
MAX_FILES = 500_000
# This allows gzipped logs, in a gzipped tar, in the zip that a ticket system made of it.
_MAX_LAYERS = 6
# A zip's index is at its end, so one that comes as a stream has to be held in memory.
_MAX_HELD_ZIP = 32 * 1024 * 1024
_MAX_TAR_HEADER = 1024 * 1024
_CHUNK = 64 * 1024

_GZIP, _ZIP, _TAR, _TAR_AT = b"\x1f\x8b", (b"PK\x03\x04", b"PK\x05\x06"), b"ustar", 257
_UNSUPPORTED = {b"\xfd7zXZ": "xz", b"BZh": "bzip2", b"\x28\xb5\x2f\xfd": "zstd", b"7z\xbc": "7z"}
_READ_ERRORS = (OSError, EOFError, zlib.error, zipfile.BadZipFile)


class OverLimit(Exception):
    pass


class File(NamedTuple):
    name: str
    chunks: Iterator[bytes]
    is_member: bool
    """It was found in a folder, a tar or a zip, among files of any kind."""
    head: bytes
    """The start of the file, which `chunks` yields too."""
    skip_to: Callable[[re.Pattern[bytes]], int | None]
    """Moves `chunks` to shortly before a match, and returns the line number there, or None."""


class _Stream:
    """A byte stream that can be peeked at. A read error is reported, and ends the stream."""

    def __init__(self, read: Callable[[int], bytes], on_error: Callable[[Exception], None]) -> None:
        self._read, self._on_error = read, on_error
        self._held = bytearray()
        self._has_ended = False
        self.position = 0
        self.limit = math.inf

    def peek(self, size: int) -> bytes:
        while len(self._held) < size and not self._has_ended:
            try:
                chunk = self._read(_CHUNK)
            except _READ_ERRORS as error:
                chunk = b""
                self._on_error(error)
            self._held += chunk
            self._has_ended = not chunk
        return bytes(self._held[:size])

    def read(self, size: int = _CHUNK) -> bytes:
        chunk = self.peek(size)
        del self._held[:size]
        self.position += len(chunk)
        if self.position > self.limit:
            raise OverLimit("a header in its tar file is too large")
        return chunk


class Unpacker:
    """Unpacks one path, and calls `on_loss` with the name and cause of whatever fails."""

    def __init__(
        self, on_loss: Callable[[str, str], None], on_progress: Callable[[], None]
    ) -> None:
        self._on_loss, self._on_progress = on_loss, on_progress
        self.size = 0
        """The size of the path on disk, or 0 if that is not known."""
        self.consumed = 0
        self.searched = 0
        self._text_bytes = self._unpacked_bytes = self._files = 0

    def files(self, path: str, name: str) -> Iterator[File]:
        """Each file must be read before the next is asked for. Raises OSError and OverLimit."""
        if path == "-" or not os.path.isdir(path):
            with open(0 if path == "-" else path, "rb", buffering=0, closefd=path != "-") as file:
                self.size = os.fstat(file.fileno()).st_size
                yield from self._on_disk(file, name, is_member=False)
            return
        self.size = sum(size for _, size in self._walk(path, lambda _: None))
        for member, size in self._walk(path, lambda e: self._report_error(e.filename, e)):
            before = self.consumed
            self._count_member(0)
            try:
                with open(member, "rb", buffering=0) as file:
                    yield from self._on_disk(file, member, is_member=True)
            except OSError as error:
                self._report_error(member, error)
            self.consumed = before + size

    def _walk(self, top: str, on_error: Callable[[OSError], None]) -> Iterator[tuple[str, int]]:
        """Yields regular files in sorted order. Pipes and devices might never end."""
        for folder, folders, names in os.walk(top, onerror=on_error):
            self._on_progress()
            folders.sort()
            for path in sorted(os.path.join(folder, name) for name in names):
                if os.path.isfile(path):
                    yield path, os.path.getsize(path)

    def _on_disk(self, file: io.FileIO, name: str, is_member: bool) -> Iterator[File]:
        def read(size: int) -> bytes:
            chunk = file.read(size)
            self.consumed += len(chunk)
            return chunk

        stream = self._stream(read, name)
        if stream.peek(4) in _ZIP and file.seekable():
            return self._zip(file, name, 1)
        return self._unpack(stream, name, is_member, 0)

    def _unpack(self, stream: _Stream, name: str, is_member: bool, layers: int) -> Iterator[File]:
        head = stream.peek(_TAR_AT + len(_TAR))
        if layers > _MAX_LAYERS:
            self._on_loss(name, f"it is packed more than {_MAX_LAYERS} times over")
        elif head.startswith(_GZIP):
            with gzip.GzipFile(fileobj=cast(IO[bytes], stream), mode="rb") as unpacked:
                inner = self._stream(unpacked.read1, name)
                yield from self._unpack(inner, name, is_member, layers + 1)
        elif head[_TAR_AT:] == _TAR:
            yield from self._tar(stream, name, layers + 1)
        elif head.startswith(_ZIP):
            if len(whole := stream.peek(_MAX_HELD_ZIP + 1)) > _MAX_HELD_ZIP:
                self._on_loss(
                    name, f"a zip over {_MAX_HELD_ZIP >> 20} MiB must be a file of its own"
                )
            else:
                yield from self._zip(io.BytesIO(whole), name, layers + 1)
        elif not is_member and (compression := unsupported_format(head)):
            advice = "Unpack it, or pipe it to --from-file -"
            self._on_loss(name, f"it is packed with {compression}. {advice}")
        else:
            if not layers and not is_member and self.size > MAX_BYTES:
                raise _too_large()
            head = stream.peek(_CHUNK)
            yield File(name, self._text(stream), is_member, head, partial(self._skip_to, stream))

    def _tar(self, stream: _Stream, name: str, layers: int) -> Iterator[File]:
        try:
            # tarfile holds a header of any size in memory.
            stream.limit = _MAX_TAR_HEADER
            with tarfile.open(fileobj=cast(IO[bytes], stream), mode="r|") as archive:
                data = cast(IO[bytes], archive.fileobj)
                while member := archive.next():
                    archive.members.clear()  # type: ignore[attr-defined]
                    self._count_member(member.size)
                    stream.limit = archive.offset + _MAX_TAR_HEADER
                    if member.isfile() and not member.issparse():
                        # `extractfile` would drop the last, whole part of a file that was cut.
                        read = partial(_read_until, data, member.offset_data + member.size)
                        inside = f"{name}/{member.name.removeprefix('./')}"
                        yield from self._unpack(self._stream(read, inside), inside, True, layers)
                # tarfile takes a bad header for the end, which is really two empty blocks.
                if data.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                    self._on_loss(name, "the tar file is cut short or damaged")
                    return
                # Only padding should follow. Reading it also reaches a gzip's checksum.
                stream.limit = math.inf
                if any(chunk.strip(b"\0") for chunk in iter(partial(data.read, _CHUNK), b"")):
                    self._on_loss(
                        name, "more follows the tar file's end. Give each tar file by itself"
                    )
        except (tarfile.TarError, ValueError, RecursionError) as error:
            self._on_loss(name, f"the tar file is cut short or damaged: {error}")

    def _zip(self, file: IO[bytes], name: str, layers: int) -> Iterator[File]:
        try:
            archive = zipfile.ZipFile(file)
        except (*_READ_ERRORS, ValueError, NotImplementedError) as error:
            self._on_loss(name, f"the zip is cut short or damaged: {error}")
            return
        for member in archive.infolist():
            inside = f"{name}/{member.filename}"
            self._count_member(member.file_size)
            if member.flag_bits & 1:
                self._on_loss(inside, "it is encrypted")
            elif member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                # zipfile unpacks the other methods with no bound on memory.
                self._on_loss(inside, "it is not packed with Deflate. Unpack the zip")
            elif not member.is_dir():
                try:
                    opened = cast(zipfile.ZipExtFile, archive.open(member))
                except (*_READ_ERRORS, ValueError, NotImplementedError) as error:
                    self._report_error(inside, error)
                    continue
                with opened:
                    stream = self._stream(opened.read1, inside)
                    yield from self._unpack(stream, inside, True, layers)
            if layers == 1:
                self.consumed += member.compress_size

    def _stream(self, read: Callable[[int], bytes], name: str) -> _Stream:
        def read_counted(size: int) -> bytes:
            self._on_progress()
            chunk = read(size)
            self._unpacked_bytes += len(chunk)
            if self._unpacked_bytes > MAX_UNPACKED:
                raise _too_large(MAX_UNPACKED)
            return chunk

        return _Stream(read_counted, partial(self._report_error, name))

    def _text(self, stream: _Stream) -> Iterator[bytes]:
        for chunk in iter(stream.read, b""):
            yield chunk
            self._text_bytes += len(chunk)
            if self._text_bytes > MAX_BYTES:
                raise _too_large()

    def _skip_to(self, stream: _Stream, sign: re.Pattern[bytes]) -> int | None:
        line = 1
        # Looking two chunks ahead leaves one before the match, for the start of its document.
        while self.searched < MAX_SEARCHED and (ahead := stream.peek(2 * _CHUNK)):
            if sign.search(ahead):
                return line
            passed = stream.read()
            line += passed.count(b"\n")
            self.searched += len(passed)
        return None

    def _count_member(self, size: int) -> None:
        self._files += 1
        if self._files > MAX_FILES:
            raise OverLimit(f"it holds more than {MAX_FILES:,} files")
        if size > MAX_BYTES:
            raise _too_large()

    def _report_error(self, name: str, error: Exception) -> None:
        cause = getattr(error, "strerror", None) or f"it is cut short or damaged: {error}"
        self._on_loss(name, cause)


def unsupported_format(head: bytes) -> str:
    return next((name for magic, name in _UNSUPPORTED.items() if head.startswith(magic)), "")


def _read_until(data: IO[bytes], end: int, size: int) -> bytes:
    return data.read(min(size, end - data.tell()))


def _too_large(limit: int = 0) -> OverLimit:
    size = f"{(limit or MAX_BYTES) >> 20:,} MiB"
    return OverLimit(f"it is larger than {size}, once unpacked. Give one namespace at a time")
