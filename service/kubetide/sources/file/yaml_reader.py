"""Reads YAML documents as the JSON values that they stand for.

PyYAML's loaders would hold a whole list as nodes, at some fifty times its size, put no bound on
nesting or aliases, and turn timestamps and words such as `no` into other types. So this builds
the values from its parser's events.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from typing import Any

import yaml

from kubetide.sources.file.documents import (
    LIST_KEYS,
    MAX_DEPTH,
    TOO_DEEP,
    BadDump,
    Found,
    decimal,
    depth,
)

# A few lines of aliases can stand for gigabytes.
MAX_ALIASED = 16 * 1024 * 1024

_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,30})((?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?)")
_TEXT_TAGS = ("!", "tag:yaml.org,2002:str")


def _scalar(event: Any) -> Any:
    text = event.value
    if event.style or event.tag in _TEXT_TAGS:
        return text
    if text in _WORDS:
        return _WORDS[text]
    if number := _NUMBER.fullmatch(text):
        with suppress(ValueError):
            return decimal(text) if number[1] else int(text)
    return text


class YamlReader:
    def __init__(self, text: str) -> None:
        self._text = text
        self._next: Any = yaml.CSafeLoader(text).get_event
        self._anchors: dict[str, tuple[Any, int]] = {}
        """Each anchor's value, and the characters that it stands for."""
        self._aliased = 0

    def __iter__(self) -> Iterator[Found]:
        try:
            while event := self._next():
                if isinstance(event, yaml.DocumentStartEvent):
                    self._anchors.clear()
                    yield from self._document(self._next())
        except yaml.MarkedYAMLError as error:
            cause = " ".join(filter(None, (error.problem, error.context)))
            offset = error.problem_mark.index if error.problem_mark else 0
            there = "".join(self._text[offset : offset + 24].splitlines()[:1])
            raise BadDump(offset, f"invalid YAML: {cause}{there and f', at {there!r}'}") from None
        except yaml.reader.ReaderError as error:
            offset = len(self._text.encode()[: error.position].decode(errors="ignore"))
            raise BadDump(offset, f"invalid YAML: {error.reason}") from None

    def _document(self, root: Any) -> Iterator[Found]:
        start = root.start_mark.index
        if isinstance(root, yaml.SequenceStartEvent):
            yield from self._entries()
        elif isinstance(root, yaml.MappingStartEvent):
            document: dict[str, Any] = {}
            repeated = None
            for key in self._keys():
                if key.value in document:
                    repeated = repeated or key
                event = self._next()
                if key.value in LIST_KEYS and isinstance(event, yaml.SequenceStartEvent):
                    yield from self._entries()
                    document[key.value] = []
                else:
                    document[key.value] = self._value(event, MAX_DEPTH - 1)
            # Lists that were appended to one file repeat their keys, and lose nothing by it.
            if repeated and (document.get("items") != [] or "involvedObject" in document):
                raise _repeated(repeated, ". Put a line of --- between documents")
            yield Found(document, start)
        elif (value := self._value(root, MAX_DEPTH)) is not None:
            yield Found(value, start)

    def _entries(self) -> Iterator[Found]:
        while not isinstance(event := self._next(), yaml.SequenceEndEvent):
            yield Found(self._value(event, MAX_DEPTH), event.start_mark.index)

    def _keys(self) -> Iterator[Any]:
        while not isinstance(event := self._next(), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise BadDump(event.start_mark.index, "a key in a Kubernetes object must be text")
            yield event

    def _value(self, event: Any, levels: int) -> Any:
        kind = type(event)
        if kind is yaml.ScalarEvent:
            value = _scalar(event)
        elif kind is yaml.AliasEvent:
            return self._alias(event, levels)
        elif not levels:
            raise BadDump(event.start_mark.index, TOO_DEEP)
        elif kind is yaml.MappingStartEvent:
            value = self._mapping(levels)
        else:
            value = []
            while not isinstance(entry := self._next(), yaml.SequenceEndEvent):
                value.append(self._value(entry, levels - 1))
        if event.anchor:
            self._anchors[event.anchor] = deepcopy(value), len(repr(value))
        return value

    def _mapping(self, levels: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key in self._keys():
            if key.value in own:
                raise _repeated(key)
            value = self._value(self._next(), levels - 1)
            if key.value != "<<" or key.style:
                own[key.value] = value
                continue
            for source in value if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise BadDump(key.start_mark.index, "invalid YAML: << takes mappings")
                merged = source | merged
        return merged | own if merged else own

    def _alias(self, event: Any, levels: int) -> Any:
        offset = event.start_mark.index
        if event.anchor not in self._anchors:
            raise BadDump(offset, f"invalid YAML: nothing before this is named {event.anchor:.64}")
        value, size = self._anchors[event.anchor]
        self._aliased += size
        if self._aliased > MAX_ALIASED:
            raise BadDump(offset, f"its aliases stand for more than {MAX_ALIASED >> 20} MiB")
        if depth(value) > levels:
            raise BadDump(offset, TOO_DEEP)
        return deepcopy(value)


def _repeated(key: Any, advice: str = "") -> BadDump:
    return BadDump(key.start_mark.index, f"the key {key.value!r:.64} comes twice{advice}")
