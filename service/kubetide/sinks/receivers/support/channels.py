"""Chooses a message's Slack channel, within the bounds that the sinks file's author has set."""

import re
from collections.abc import Mapping
from typing import Any

from kubetide.filters.wildcards import compile_wildcard
from kubetide.problems.problem import Problem
from kubetide.sinks.receiver import EventVersion, Route, SinkContext, Update, channel_key
from kubetide.sinks.receivers.support import problem_formats
from kubetide.sinks.receivers.support.formats import Shape
from kubetide.sinks.receivers.support.template_names import Fields
from kubetide.sinks.receivers.support.templates import Template, TemplateFailed

_NAME = re.compile(r"[#@]?[^\W_](?:[\w.-]*[^\W_])?")
# Slack's limit is 80 characters. Counting bytes bounds the checkpoint too.
_MAX_NAME_BYTES = 80
# Slack's id of a channel, a group, a direct conversation or a user.
_ID = re.compile(r"[CGDU][A-Z0-9]{8,}")


def is_template(channel: str) -> bool:
    return "{{" in channel or "{%" in channel


class _StrictTemplate(Template):
    """Fails on a missing value, unless the template tests for it or gives a default."""

    def __init__(self, source: Any, option: str, names: Fields) -> None:
        super().__init__(source, option, names)
        # The library has this mode, though its type stubs do not.
        self._environment.undefined_behavior = "semi_strict"  # type: ignore[assignment]

    def render(self, variables: Mapping[str, Any]) -> str:
        return str(super().render(variables)).strip()


class Channels:
    """What a sink's `channel`, `allowed_channels` and `fallback_channel` say."""

    def __init__(self, options: Any, context: SinkContext) -> None:
        self.fallback: str = options.fallback_channel
        self.is_template = is_template(options.channel)
        self._source: str = options.channel
        self._context = context
        self._allowed = [compile_wildcard(channel_key(each)) for each in options.allowed_channels]
        self._shape = (
            Shape(options, context, "channel", _StrictTemplate) if self.is_template else None
        )

    def route_of(self, subject: EventVersion | Problem) -> Route:
        if not self._shape:
            return Route(self._source)
        try:
            if isinstance(subject, Problem):
                update = Update("began", [subject], is_first=True)
                name = problem_formats.render(self._shape, update, self._context)
            else:
                name = self._shape.plain(subject)
        except TemplateFailed as error:
            cause = "met a missing value" if "undefined" in str(error).lower() else "failed"
            return Route(self.fallback, f"The template {self._source[:200]} {cause}.")
        if not _NAME.fullmatch(name) or len(name.encode()) > _MAX_NAME_BYTES:
            # The name is left out, so that such text cannot make any number of routes.
            return Route(self.fallback, f"The template {self._source[:200]} gave no valid name.")
        # A label's value may have capitals, and a channel's name may not.
        name = name if _ID.fullmatch(name) else name.lower()
        if not self.allows(name):
            return Route(self.fallback, f"The channel {name} is not in allowed_channels.")
        return Route(name)

    def allows(self, channel: str) -> bool:
        if channel == self._source or (channel and channel == self.fallback):
            return True
        return self.is_template and any(matches(channel_key(channel)) for matches in self._allowed)
