"""Reads any number of JSON documents, one after another."""

import json
import re
from collections.abc import Iterator
from typing import Any

from kubetide.sources.file.documents import (
    LIST_KEYS,
    MAX_DEPTH,
    TOO_DEEP,
    BadDump,
    Found,
    decimal,
    depth,
)

_NOT_SPACE = re.compile(r"[^ \t\r\n]")
# JSON is YAML too, so people join its documents with YAML's separator.
_SEPARATOR = re.compile(r"[ \t\r\n]*(?:---[ \t\r\n]+)?")
_CUT_SHORT = "the JSON ends too early. The file was cut short, or is still being written"
_decode = json.JSONDecoder(parse_float=decimal, parse_constant=decimal).raw_decode


class JsonReader:
    """Steps through the outermost object or array, and leaves what is inside it to `json`."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._at = 0

    def __iter__(self) -> Iterator[Found]:
        while opener := self._peek():
            if opener == "{":
                yield from self._document()
            elif opener == "[":
                yield from self._entries()
            else:
                raise self._unexpected("another JSON object")
            if separator := _SEPARATOR.match(self._text, self._at):
                self._at = separator.end()

    def _document(self) -> Iterator[Found]:
        start, document = self._at, dict[str, Any]()
        for _ in self._members("}"):
            if self._peek() != '"':
                raise self._unexpected("a name in double quotes")
            key = self._value()
            self._take(":")
            if key in LIST_KEYS and self._peek() == "[":
                yield from self._entries()
                document[key] = []
            else:
                document[key] = self._value(levels=MAX_DEPTH - 1)
        yield Found(document, start)

    def _entries(self) -> Iterator[Found]:
        for _ in self._members("]"):
            self._peek()
            start = self._at
            yield Found(self._value(), start)

    def _members(self, closer: str) -> Iterator[None]:
        """Pauses at each member of the container that opens here, for the caller to read it."""
        self._at += 1
        if self._peek() != closer:
            yield
            while self._peek() != closer:
                self._take(",")
                yield
        self._at += 1

    def _value(self, levels: int = MAX_DEPTH) -> Any:
        self._peek()
        text, start = self._text, self._at
        try:
            value, self._at = _decode(text, start)
        except json.JSONDecodeError as error:
            if error.msg.startswith("Unterminated") or not _NOT_SPACE.search(text, error.pos):
                raise BadDump(error.pos, _CUT_SHORT) from None
            raise BadDump(error.pos, f"invalid JSON: {error.msg.removesuffix(' at')}") from None
        except ValueError as error:
            raise BadDump(start, f"invalid JSON: {str(error).partition(';')[0]}") from None
        except RecursionError:
            raise BadDump(start, TOO_DEEP) from None
        if (
            isinstance(value, dict | list)
            # Counting brackets is much quicker than measuring.
            and text.count("{", start, self._at) + text.count("[", start, self._at) > levels
            and depth(value) > levels
        ):
            raise BadDump(start, TOO_DEEP)
        return value

    def _peek(self) -> str:
        """Moves to the next character that is not white space. Empty at the end."""
        match = _NOT_SPACE.search(self._text, self._at)
        self._at = match.start() if match else len(self._text)
        return match[0] if match else ""

    def _take(self, mark: str) -> None:
        if self._peek() != mark:
            raise self._unexpected(repr(mark))
        self._at += 1

    def _unexpected(self, wanted: str) -> BadDump:
        if found := self._text[self._at : self._at + 24].partition("\n")[0].rstrip("\r"):
            return BadDump(self._at, f"invalid JSON: expected {wanted}, found {found!r}")
        return BadDump(self._at, _CUT_SHORT)
