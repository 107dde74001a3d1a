"""Compiles and evaluates CEL expressions over `event`.

The CEL library has no limit on cost, and cannot be interrupted. So the limits here only keep
compiling quick, and an evaluation that could be slow is left to `expression_worker`.
"""

import re
import zoneinfo
from dataclasses import dataclass
from difflib import get_close_matches
from enum import IntEnum
from functools import cache, lru_cache
from typing import Any

from google.protobuf.message_factory import GetMessageClass

from kubetide.api.kubetide.v1 import Event
from kubetide.filters.expression_syntax import InvalidNode, Syntax, operands_of
from kubetide.model.segment import events_of

MAX_LENGTH = 1024
# Checking types can take exponential time, which these two and `_check_literal` prevent.
_MAX_NODES = 400
_MAX_MACROS = 8
# With no macro and no regular expression, the work is at most proportional to the expression's
# characters times the event's bytes. `benchmarks/expressions.py` times the worst at this product.
_QUICK_WORK = 1_000_000

_Event: Any = GetMessageClass(Event.DESCRIPTOR)
_FIRST_ERROR = re.compile(r"<input>:(\d+):(\d+): (.*)")
_UTC_OFFSET = re.compile(r"[-+]?\d\d:\d\d|UTC")
# `\p` or `\P`, unless its backslash is itself escaped.
_UNICODE_CLASS = re.compile(r"(?<!\\)(?:\\\\)*\\[pP]")
# `{n}`, `{n,}` or `{n,m}`, but not the escape `\x{41}`. The second branch is for `\\x{41}`, where
# the backslash is itself escaped, so that the braces are a count after all.
_COUNTED_REPEAT = re.compile(r"(?<!\\x)\{[0-9]+(?:,[0-9]*)?\}|(?<=\\\\x)\{[0-9]+(?:,[0-9]*)?\}")
# The library's errors for a key or an index that the event lacks, or whose value is null.
_MISSING_VALUE = re.compile(
    r"NOT_FOUND: "
    r"|UNKNOWN: (Index error: index=|No matching overloads .*null_type)"
    r"|INVALID_ARGUMENT: (Applying SELECT to non-message|Invalid container type)"
)

# For hints about the mistakes that people make in their first expressions.
_UNDECLARED = re.compile(r"undeclared reference to '(\w+)")
_UNDEFINED = re.compile(r"undefined field '(\w+)' not found in struct '([\w.]+)'")
_STRING = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'""")
_FOREIGN_OPERATORS = {
    re.compile(r"=~|!~"): 'For a regular expression, write text.matches("...")',
    re.compile(r"(?<![=!<>])=(?!=)"): "To compare, write ==",
    re.compile(r"\b(?:and|or|not)\b", re.IGNORECASE): "For and, or and not, write &&, || and !",
    re.compile("[\u2018\u2019\u201c\u201d]"): "Write straight quotes, not curly ones",
}
_KUBERNETES_NAMES = {
    "involvedObject": "regarding",
    "firstTimestamp": "first_seen",
    "lastTimestamp": "last_seen",
    "note": "message",
    "source": "reporter",
}


class OverLimit(ValueError):
    """The expression may be valid, but it is too long or too costly to be accepted."""


class _CostlyNode(InvalidNode):
    pass


class Verdict(IntEnum):
    NO_MATCH = 0
    MATCH = 1
    FAILED = 2
    """Evaluation gave an error, such as a division by zero, that is not about a missing value."""
    TOO_COSTLY = 3

    @property
    def is_undecided(self) -> bool:
        return self not in (Verdict.NO_MATCH, Verdict.MATCH)


@dataclass(frozen=True)
class Expression:
    text: str
    reads_object: bool
    """If not, it can be given frames without their `object`, which is most of their size."""
    quick_up_to: int
    """The size of the largest frame on which it is sure to take only a few milliseconds."""
    counted_patterns: tuple[str, ...]
    """Its regular expressions that have a count, as in `a{9}`. They may be too large for RE2."""
    _program: Any

    def evaluate(self, frame: bytes) -> Verdict:
        """Nothing bounds its time or memory on a frame that is larger than `quick_up_to`."""
        return evaluate_program(self._program, frame)


def evaluate_program(program: Any, frame: bytes) -> Verdict:
    try:
        result = program.eval(data={"event": events_of([frame])[0]}).value()
    except RuntimeError as error:
        # The library allows the macros 10,000 iterations in all.
        return Verdict.TOO_COSTLY if "budget exceeded" in str(error) else Verdict.FAILED
    if isinstance(result, bool):
        return Verdict.MATCH if result else Verdict.NO_MATCH
    # An error comes as a value: its text.
    return Verdict.NO_MATCH if _MISSING_VALUE.match(str(result)) else Verdict.FAILED


@cache
def _environment() -> Any:
    try:
        from cel_expr_python import cel  # type: ignore[import-untyped]
    except ImportError:
        raise ValueError(
            "expressions need the CEL library on the server: pip install 'kubetide[cel]'"
        ) from None
    return cel.NewEnv(
        Event.DESCRIPTOR.file.pool,
        variables={"event": cel.Type(Event.DESCRIPTOR.full_name)},
        # The other parser is slow on the first text of each new shape.
        options=cel.Options(enable_pratt_parser=True),
    )


# Each page of a list brings its filter again.
@lru_cache(maxsize=128)
def compile_expression(text: str) -> Expression:
    """Raises ValueError with the cause, and where in the text it is."""
    if len(text) > MAX_LENGTH:
        raise OverLimit(f"it has {len(text):,} characters, and the limit is {MAX_LENGTH:,}")
    syntax = Syntax(compile_program(text, disable_check=True).serialize())
    nodes = syntax.nodes()
    macros = [node for node in nodes if node.HasField("loop")]
    patterns = [
        argument
        for node in nodes
        if node.call.function == "matches"
        for argument in node.call.arguments[-1:]
    ]
    try:
        _check_count(nodes, _MAX_NODES, "operators, names and values")
        _check_count(macros, _MAX_MACROS, "macros")
        for node in nodes:
            _check_literal(node)
            _check_time_zone(node)
        program = compile_program(text)
        for node in patterns:
            _check_pattern(node)
    except InvalidNode as error:
        before = text[: syntax.offset_of(error.node)].split("\n")
        failure = OverLimit if isinstance(error, _CostlyNode) else ValueError
        raise failure(f"{_location(len(before), len(before[-1]) + 1)}: {error}") from None
    if (result := program.return_type().name().lower()) != "bool":
        raise ValueError(f"{_location(1, 1)}: it gives {result}, not bool. Compare it, as with ==")
    quick_up_to = 0 if macros or patterns else _QUICK_WORK // len(text)
    counted = tuple(filter(_COUNTED_REPEAT.search, (node.constant.text for node in patterns)))
    return Expression(text, _reads_object(nodes), quick_up_to, counted, program)


def compile_program(text: str, disable_check: bool = False) -> Any:
    """Gives the library's program. Only `compile_expression` is safe for a caller's text."""
    try:
        return _environment().compile(text.encode().decode(), disable_check=disable_check)
    except UnicodeEncodeError as error:
        raise ValueError(f"{_location(1, error.start + 1)}: it is not valid Unicode") from None
    except RuntimeError as error:
        found = _FIRST_ERROR.search(str(error))
        line, column, problem = found.groups() if found else (1, 1, str(error).split("\n")[0])
        problem = problem.removesuffix(" (in container '')")[:300]
        if hint := _hint_for(problem, text):
            problem = f"{problem.rstrip('.')}. {hint}"
        raise ValueError(f"{_location(int(line), int(column))}: {problem}") from None


def _reads_object(nodes: list[Any]) -> bool:
    """True unless every use of `event` selects one of its other fields."""
    uses = {node.id for node in nodes if node.variable.name in ("event", ".event")}
    others = {node.select.operand.id for node in nodes if node.select.field not in ("", "object")}
    return not uses <= others


def _check_count(nodes: list[Any], limit: int, what: str) -> None:
    if len(nodes) > limit:
        raise _CostlyNode(nodes[limit], f"it costs too much: it has over {limit} {what}")


def _check_literal(node: Any) -> None:
    if not node.HasField("map"):
        return
    # A key of any other type lets each macro double the size of a type.
    entries = node.map.entries
    if node.map.message_name or not all(each.key.HasField("constant") for each in entries):
        raise InvalidNode(node, "only lists, and maps with constant keys, can be built")
    if not entries:
        raise InvalidNode(node, "an empty map is not supported. Use size(...) == 0")


def _check_time_zone(node: Any) -> None:
    """The library would open any path that it is given as a zone, and remember it for ever."""
    # CEL's only functions named get... are those of times, as in `time.getHours("Europe/Paris")`.
    operands = operands_of(node.call)
    if not node.call.function.startswith("get") or len(operands) != 2:
        return
    _, zone = operands
    if not zone.constant.HasField("text"):
        raise InvalidNode(zone, "a time zone must be a string in quotes")
    try:
        if not _UTC_OFFSET.fullmatch(zone.constant.text):
            zoneinfo.ZoneInfo(zone.constant.text)
    except (ValueError, OSError, zoneinfo.ZoneInfoNotFoundError):
        raise InvalidNode(
            zone, f"the server knows no time zone {zone.constant.text!r:.80}"
        ) from None


def _check_pattern(node: Any) -> None:
    """The library finds a bad regular expression only when it evaluates one."""
    if not node.constant.HasField("text"):
        raise InvalidNode(node, "a regular expression must be a string in quotes")
    pattern = node.constant.text
    if _UNICODE_CLASS.search(pattern):
        raise _CostlyNode(node, r"it costs too much: \p classes take milliseconds to compile")
    # RE2 expands counted repeats when it compiles, which can take seconds. So only the syntax is
    # checked here, and `expression_worker.can_compile` tries the real pattern.
    without_counts = _COUNTED_REPEAT.sub("{1}", pattern)
    problem = _problem_with(without_counts)
    if not problem and without_counts != pattern:
        problem = _problem_with_counts(pattern)
    if problem:
        raise InvalidNode(node, problem.removeprefix("INVALID_ARGUMENT: ")[:300])


def _problem_with_counts(pattern: str) -> str:
    """Has RE2 parse the counts without expanding them, by giving it an unclosed group on purpose.

    RE2 reports the first mistake that it meets. If that is the group, the counts are valid.
    """
    problem = _problem_with("(" + pattern)
    return "" if "missing )" in problem else problem


def _problem_with(pattern: str) -> str:
    """RE2's error for the pattern, or an empty string if it compiles."""
    result = _pattern_trial().eval(data={"event": _Event(message=pattern)}).value()
    return result if isinstance(result, str) else ""


@cache
def _pattern_trial() -> Any:
    return compile_program("''.matches(event.message)")


def _location(line: int, column: int) -> str:
    return f"at character {column}" if line == 1 else f"at line {line}, character {column}"


def _hint_for(problem: str, text: str) -> str:
    """Says what to write instead, given the library's error for `text`. It may be empty."""
    if problem.startswith("Syntax error"):
        code = _STRING.sub("", text)
        return next((hint for sign, hint in _FOREIGN_OPERATORS.items() if sign.search(code)), "")
    if found := _UNDEFINED.search(problem):
        fields = [*Event.DESCRIPTOR.file.pool.FindMessageTypeByName(found[2]).fields_by_name]
        near = _nearest(found[1], fields)
        return f"Did you mean {near}?" if near else f"It has {', '.join(fields)}"
    if (found := _UNDECLARED.search(problem)) and not re.search(rf"\b{found[1]}\s*\(", text):
        if re.search(rf"[=!]=\s*{found[1]}\b(?!\.)", text):
            return f'Text needs quotes: "{found[1]}"'
        near = _nearest(found[1], [*Event.DESCRIPTOR.fields_by_name])
        return f"Did you mean event.{near}?" if near else "Fields begin with 'event.'"
    if f"{Event.DESCRIPTOR.file.package}.Workload" in problem:
        return "Compare event.workload.name or event.workload.kind"
    return ""


def _nearest(name: str, fields: list[str]) -> str:
    if (renamed := _KUBERNETES_NAMES.get(name, "")) in fields:
        return renamed
    return "".join(get_close_matches(name.lower(), fields, n=1, cutoff=0.75))
