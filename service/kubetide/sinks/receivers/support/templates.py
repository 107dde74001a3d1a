"""Templates in Jinja's syntax, with no access to files or Python, and bounded in steps and size."""

import re
from collections.abc import Callable, Iterator, Mapping
from types import MappingProxyType
from typing import Any

import msgspec

from kubetide.codec import protojson
from kubetide.options.base import Options, Unusable
from kubetide.sinks.receivers.support.template_filters import FILTERS
from kubetide.sinks.receivers.support.template_names import (
    STRING,
    Fields,
    unknown_fields,
    unknown_name,
)

# The most instructions that MiniJinja runs for one string.
_FUEL = 20_000
_MAX_OUTPUT = 1 << 20
_MAX_SOURCE = 64 << 10
_ONE_EXPRESSION = re.compile(r"\{\{(?:(?!\{\{|\}\}).)*\}\}", re.DOTALL)
# These tags read other files, or can reuse a result, which could double in size at each step.
_REFUSED_TAG = re.compile(
    r"^[-+]?\s*(?:include|import|from|extends|block|macro|call|set|with)\b|\srecursive[\s+-]*$"
)
# A `{{ expression }}` or a `{% tag %}`: the second character, and the code within.
_CODE = re.compile(rf"\{{([{{%])((?>{STRING.pattern}|.)*?)[}}%]\}}", re.DOTALL)
_FILTERS_AND_TESTS = {
    "filter": re.compile(r"\|\s*(\w+)"),
    "test": re.compile(r"\sis\s+(?:not\s+)?(\w+)"),
}
_BUILT_IN = ("range", "dict", "loop")
_MAX_REPORTED = 5
# The options that are filled in. In any other, braces would be sent as they are.
_TEMPLATE_OPTIONS = ("template", "text", "channel")
_LOOKS_LIKE_TEMPLATE = re.compile(r"\{\{.*\}\}|\{%.*%\}", re.DOTALL)
_SINGLE_BRACES = re.compile(r"(?<!\{)\{ ?((\w+)\.[\w.]+) ?\}")

_Render = Callable[[Mapping[str, Any]], Any]


class TemplateFailed(Exception):
    """The template failed on one event. The message can be shown to the operator."""


class Template:
    """A string, or a tree of JSON whose strings are templates.

    In a tree, a string that is one `{{ expression }}` keeps the value's type. The tree is filled
    first and encoded afterwards, so no text can change its structure.
    """

    def __init__(self, source: Any, option: str, names: Fields) -> None:
        """`names` has the variables, each with its fields (`template_names`). Raises Unusable."""
        try:
            import minijinja
        except ImportError:
            raise Unusable(f"{option} needs minijinja: pip install 'kubetide[templates]'") from None
        self._error = minijinja.TemplateError
        self._environment = minijinja.Environment(
            fuel=_FUEL,
            debug=False,
            undefined_behavior="chainable",
            auto_escape_callback=lambda _: False,
            finalizer=self._printed,
        )
        for name in ("namespace", "debug"):
            self._environment.remove_global(name)
        for name, function in FILTERS.items():
            self._environment.add_filter(name, function)
        self._names = names
        # For each sentence about an unknown name, the first location where it applies.
        self._unknown: dict[str, str] = {}
        self._characters_left = self._source_size = 0
        self._last_printed: Any = None
        self._is_text = isinstance(source, str)
        self._render = self._compile(source, option)
        if self._unknown:
            raise Unusable(self._describe_unknown())

    def render(self, variables: Mapping[str, Any]) -> Any:
        """Raises TemplateFailed."""
        self._characters_left = _MAX_OUTPUT
        try:
            return self._render(_frozen(variables))
        except self._error as error:
            raise TemplateFailed(f"the template failed: {error.detail or error.kind}") from None
        except (TypeError, ValueError, LookupError, AttributeError) as error:
            raise TemplateFailed(f"the template failed: {error}") from None

    def _compile(self, source: Any, location: str) -> _Render:
        if isinstance(source, dict):
            if any(_LOOKS_LIKE_TEMPLATE.search(str(key)) for key in source):
                raise Unusable(f"{location}: a key is not filled in, so it cannot hold a template")
            members = {
                key: self._compile(each, f"{location}.{key}") for key, each in source.items()
            }
            return lambda variables: {key: each(variables) for key, each in members.items()}
        if isinstance(source, list):
            items = [self._compile(each, f"{location}[{at}]") for at, each in enumerate(source)]
            return lambda variables: [each(variables) for each in items]
        if not isinstance(source, str) or "{" not in source:
            return lambda _: source
        return self._compile_string(source, location)

    def _compile_string(self, source: str, location: str) -> _Render:
        name = self._add(source, location)
        self._check(name, source, location)
        keeps_type = not self._is_text and _ONE_EXPRESSION.fullmatch(source)

        def render(variables: Mapping[str, Any]) -> Any:
            before = self._characters_left
            text = self._environment.render_template(name, **variables)
            # `_printed` has counted the values, which leaves the template's own text.
            already_counted = before - self._characters_left
            self._spend(len(text) - already_counted)
            return self._last_printed if keeps_type else text

        return render

    def _add(self, source: str, location: str) -> str:
        """Gives the string to MiniJinja, and returns its name there. Raises Unusable."""
        # The size so far is unique. The location may not be, since keys can hold dots.
        name = str(self._source_size)
        self._source_size += len(source)
        if self._source_size > _MAX_SOURCE:
            raise Unusable(f"{location}: a sink's templates may have {_MAX_SOURCE:,} characters")
        try:
            self._environment.add_template(name, source)
        except self._error as error:
            raise Unusable(f"{location}: {error.detail}, on its line {error.line}") from None
        return name

    def _check(self, name: str, source: str, location: str) -> None:
        """Collects unknown names in `_unknown`, and raises Unusable for any other mistake."""
        pieces = _CODE.findall(source)
        for opening, code in pieces:
            self._check_code(STRING.sub("''", code), location, is_tag=opening == "%")
        for path, variable in _SINGLE_BRACES.findall(_CODE.sub(" ", source)):
            if variable in self._names:
                raise Unusable(f"{location}: to have it filled in, write {{{{ {path} }}}}")
        used = self._environment.undeclared_variables_in_template(name)
        variables = sorted(used - {*_BUILT_IN, *self._names})
        sentences = [unknown_name(variable, self._names) for variable in variables]
        for sentence in (*sentences, *unknown_fields([code for _, code in pieces], self._names)):
            self._unknown.setdefault(sentence, location)

    def _describe_unknown(self) -> str:
        """Names several at once, since a template that was written for another format has many."""
        sentences, previous = [], ""
        for sentence, location in [*self._unknown.items()][:_MAX_REPORTED]:
            sentences.append(sentence if location == previous else f"{location}: {sentence}")
            previous = location
        if (more := len(self._unknown) - _MAX_REPORTED) > 0:
            sentences.append(f"{more} more cannot be found either.")
        return " ".join(sentences)

    def _check_code(self, code: str, location: str, is_tag: bool) -> None:
        if is_tag and (found := _REFUSED_TAG.search(code)):
            raise Unusable(f"{location}: a template cannot use `{found[0].strip().strip('+- ')}`")
        # The library would find these only when it renders, and then every event would be refused.
        for kind, pattern in _FILTERS_AND_TESTS.items():
            for name in pattern.findall(code):
                if not self._environment.eval_expr(f"name is {kind}", name=name):
                    raise Unusable(f"{location}: there is no {kind} named {name}")

    def _printed(self, value: Any) -> str:
        """MiniJinja calls this with the value of each `{{ expression }}`, to get its text."""
        self._last_printed = value = _thawed(value)
        if value is None:
            return ""
        text = str(value) if isinstance(value, str) else protojson.encode(value).decode()
        self._spend(len(text))
        return text

    def _spend(self, characters: int) -> None:
        self._characters_left -= characters
        if self._characters_left < 0:
            raise ValueError(f"it makes over {_MAX_OUTPUT:,} characters")


def refuse_misplaced_templates(options: Options) -> None:
    """Raises Unusable if an option that is never filled in holds a template."""
    values = msgspec.structs.asdict(options)
    for option, value in values.items():
        if option not in _TEMPLATE_OPTIONS and any(map(_LOOKS_LIKE_TEMPLATE.search, _texts(value))):
            usable = " or ".join(f"`{name}`" for name in _TEMPLATE_OPTIONS if name in values)
            advice = f". A template can go in {usable}" if usable else ""
            raise Unusable(f"`{option}` is not filled in, so it would keep its braces{advice}")


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for each in value.items() if isinstance(value, dict) else value:
            yield from _texts(each)


def _frozen(value: Any) -> Any:
    """A template may call a value's methods, and those of a list or a dict would change it."""
    if isinstance(value, dict):
        return MappingProxyType({key: _frozen(each) for key, each in value.items()})
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def _thawed(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _thawed(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_thawed, value)]
    # A filter such as `tojson` gives a subclass, which the JSON encoder does not take.
    return "".join(value) if isinstance(value, str) and type(value) is not str else value
