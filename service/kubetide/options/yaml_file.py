"""Reads YAML into Options, and gives the line of whatever is wrong.

PyYAML parses the file, resolves its aliases and merge keys, and knows each node's line. msgspec
validates the values. This module joins the two, and accepts the looser ways to write a value.
"""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
import yaml
from msgspec import inspect
from yaml import MappingNode, Node, ScalarNode, SequenceNode
from yaml.constructor import SafeConstructor

from kubetide.filters.suggestions import closest
from kubetide.options.base import parse_options

# Aliases can make a small file stand for a huge or endless one.
_MAX_NODES = 50_000
_NULL = "tag:yaml.org,2002:null"
_MERGE = "tag:yaml.org,2002:merge"
_ANY = inspect.AnyType()
_WORDS = {
    "object": "a mapping",
    "array": "a list",
    "str": "text",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "null": "nothing",
}


class YamlError(Exception):
    """Something is wrong on a line of the file."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line

    @classmethod
    def at(cls, node: Node, problem: str) -> "YamlError":
        return cls(node.start_mark.line + 1, problem)


def compose(data: bytes, if_empty: str = "Write its options as `key: value` lines") -> Node:
    """Parses the file's one document into PyYAML's nodes. Raises YamlError."""
    documents = compose_all(data)
    if not documents:
        raise YamlError(1, f"it is empty. {if_empty}")
    if len(documents) > 1:
        raise YamlError.at(documents[1], "a second YAML document begins here, and one is allowed")
    return documents[0]


def compose_all(data: bytes) -> list[Node]:
    """Parses each document that is not empty. Raises YamlError."""
    try:
        return [each for each in yaml.compose_all(data, yaml.SafeLoader) if each.tag != _NULL]
    except yaml.MarkedYAMLError as error:
        # Its own text quotes the line, which may hold a secret.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = ", ".join(filter(None, (error.context, error.problem)))
        advice = ". Indent with spaces" if r"'\t'" in problem else ""
        if "alias" in problem:
            advice = ". Put text that starts with * in quotes"
        if (at := data.find("\N{NO-BREAK SPACE}".encode())) >= 0:
            advice += f". Line {len(data[: at + 1].splitlines())} has a no-break space"
        raise YamlError(line, f"this is not YAML: {problem}{advice}") from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise YamlError(line, f"this is not UTF-8 text: {error.reason}") from None
    except RecursionError:
        raise YamlError(1, "it is nested too deeply") from None


def find(node: Node, *path: str | int) -> Node:
    """The node whose line best shows the path: its last key, or as much of the path as exists."""
    shown = node
    for step in path:
        if isinstance(node, SequenceNode) and isinstance(step, int) and step < len(node.value):
            shown = node = node.value[step]
        elif isinstance(node, MappingNode):
            # Keys that were merged in come first, and the mapping's own override them.
            pairs = (pair for pair in reversed(node.value) if pair[0].value == step)
            shown, node = next(pairs, (shown, node))
    return shown


def steps_of(path: str) -> list[str | int]:
    """Splits a path such as `include[0].types` for `find`."""
    return [int(step) if step.isdecimal() else step for step in re.findall(r"\w+", path)]


def key_named_in(problem: str) -> str:
    """The key in backticks that a message starts with, or an empty string."""
    named = re.match(r"`(\w+)`", problem)
    return named[1] if named else ""


def nearest(word: str, known: Iterable[str]) -> str:
    """A suggestion, to be added to a sentence that says that the word is not known."""
    known = list(known)
    if close := closest([word], known):
        return f". Did you mean `{close[0]}`?"
    return f". Choose from {', '.join(known)}" if known else ". None belongs here"


def read(root: Node, kind: type) -> Any:
    """Returns valid plain values, which `parse_options` will accept. Raises YamlError."""
    if not isinstance(root, MappingNode):
        raise YamlError.at(root, "the file must be a mapping, of `key: value` lines")
    try:
        _check_structure(root, itertools.count(1))
        return _plain(root, inspect.type_info(kind))
    except RecursionError:
        raise YamlError.at(root, "it is nested too deeply") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise YamlError(line, str(error.problem)) from None


def _check_structure(node: Node, counter: Iterator[int]) -> None:
    """Refuses what PyYAML allows: a repeated key, and aliases that expand without bound."""
    if next(counter) > _MAX_NODES:
        raise YamlError.at(node, f"the file stands for over {_MAX_NODES:,} values")
    if isinstance(node, SequenceNode):
        for item in node.value:
            _check_structure(item, counter)
    elif isinstance(node, MappingNode):
        lines: dict[str, int] = {}
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                raise YamlError.at(
                    key, "a key must be text. Put a value that starts with { in quotes"
                )
            if key.value in lines and key.tag != _MERGE:
                problem = f"`{key.value}` was given already, on line {lines[key.value]}"
                raise YamlError.at(key, problem)
            lines[key.value] = key.start_mark.line + 1
            _check_structure(value, counter)


def _alternatives(kind: inspect.Type) -> dict[type, Any]:
    """The members of a union, or the one type, by class. None is left out."""
    if isinstance(kind, inspect.Metadata):
        return _alternatives(kind.type)
    if isinstance(kind, inspect.UnionType):
        return {key: it for each in kind.types for key, it in _alternatives(each).items()}
    return {} if isinstance(kind, inspect.NoneType) else {type(kind): kind}


def _plain(node: Node, kind: inspect.Type) -> Any:
    """Reads the node as the wanted type, so that one value can stand for a list of one."""
    wanted = _alternatives(kind)
    items = [each.item_type for each in wanted.values() if isinstance(each, inspect.CollectionType)]
    if isinstance(node, SequenceNode):
        return [_plain(each, items[0] if items else _ANY) for each in node.value]
    if items and len(wanted) == 1:
        return [_plain(node, items[0])]
    if inspect.StructType in wanted and (isinstance(node, MappingNode) or node.tag == _NULL):
        return _options(node, wanted[inspect.StructType])
    if isinstance(node, MappingNode):
        value_type = getattr(wanted.get(inspect.DictType), "value_type", _ANY)
        return {key: _plain(value, value_type) for key, value in _members(node).items()}
    return _scalar(node, wanted)


def _members(node: MappingNode) -> dict[str, Node]:
    SafeConstructor().flatten_mapping(node)
    return {key.value: value for key, value in node.value}


def _scalar(node: Node, wanted: dict[type, Any]) -> Any:
    """Where text is wanted it stays as typed. YAML would change the namespaces `no` and `007`."""
    is_text = bool(wanted.keys() & {inspect.StrType, inspect.LiteralType, inspect.CustomType})
    if is_text or node.tag.endswith(":timestamp"):
        return node.value
    # Helm's templates often put a number or `true` in quotes.
    if inspect.IntType in wanted and re.fullmatch(r"[0-9]{1,18}", node.value):
        return int(node.value)
    if inspect.BoolType in wanted and node.value in ("true", "false"):
        return node.value == "true"
    try:
        return SafeConstructor().construct_object(node)
    except (ValueError, KeyError):
        raise YamlError.at(node, "the value does not fit its tag") from None


def _options(node: Node, struct: inspect.StructType) -> dict[str, Any]:
    """Validates each mapping by itself, since msgspec's error paths leave out a dict's keys."""
    fields = {field.encode_name: field.type for field in struct.fields}
    plain: dict[str, Any] = {}
    for key, value in _members(node).items() if isinstance(node, MappingNode) else ():
        if key not in fields:
            # In `{url:https://...}`, with no space, the key holds the address.
            name = re.sub(r"(?s)([:=]).+", r"\1...", key)[:64]
            raise YamlError.at(
                find(node, key), f"`{name}` is not a key here{nearest(name, fields)}"
            )
        # A bare `stdout:` chooses that type, but a bare `namespaces:` would select them all.
        if value.tag == _NULL and inspect.StructType not in _alternatives(fields[key]):
            problem = f"`{key}` has no value. Give one, or leave the key out"
            raise YamlError.at(find(node, key), problem)
        plain[key] = _plain(value, fields[key])
    try:
        parse_options(plain, struct.cls)  # type: ignore[type-var]
    except msgspec.ValidationError as error:
        raise _reworded(str(error), node, fields) from None
    return plain


def _reworded(message: str, mapping: Node, fields: dict[str, inspect.Type]) -> YamlError:
    """Turns msgspec's error, which is in the terms of JSON and Python, into one for a person."""
    problem, _, path = message.partition(" - at `$.")
    steps = steps_of(path)
    if missing := re.fullmatch(r"Object missing required field (`.+`)", problem):
        problem = f"{missing[1]} is missing"
    elif unknown := re.fullmatch(r"Invalid enum value '(.*)'", problem):
        choices = _choices(fields[str(steps[0])])
        problem = f"`{unknown[1]}` is not known{nearest(unknown[1], choices)}"
    elif problem.startswith("Expected `"):
        problem = re.sub(r"`([\w |]+)`", _in_words, problem).replace("Expected", "expected", 1)
    if steps:
        return YamlError.at(find(mapping, *steps), f"`{steps[0]}`: {problem}")
    return YamlError.at(find(mapping, key_named_in(problem)), problem)


def _choices(kind: inspect.Type) -> Sequence[str]:
    """The words that a Literal, or a list of them, allows."""
    (only,) = _alternatives(kind).values()
    return _choices(only.item_type) if isinstance(only, inspect.CollectionType) else only.values


def _in_words(types: re.Match[str]) -> str:
    names = types[1].split(" | ")
    return " or ".join(_WORDS.get(name, name) for name in names if name != "null" or not names[1:])
