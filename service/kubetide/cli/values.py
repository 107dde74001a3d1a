"""Parsers for flags' values. Click turns their ValueError into a usage error."""

import re

from kubetide.core.times import SECOND

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
_LONGEST = 100 * 365 * 86_400
_DURATION_PART = r"(\d+(?:\.\d+)?)([smhdw])"
_SIZE = re.compile(r"(\d+(?:\.\d+)?) ?(?:([KMGT])(i?))?B?", re.IGNORECASE)
_NAMESPACE = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")


def duration(text: str) -> int:
    """In microseconds."""
    if not re.fullmatch(f"(?:{_DURATION_PART})+", text):
        raise ValueError(f"{text!r} is not a duration such as 30s, 1h30m or 7d")
    seconds = sum(float(n) * _SECONDS[unit] for n, unit in re.findall(_DURATION_PART, text))
    if not 1 <= seconds <= _LONGEST:
        raise ValueError(f"{text} is not between a second and 100 years")
    return round(seconds * SECOND)


def size(text: str) -> int:
    """In bytes. Kubernetes' spelling, as in 10Gi, is understood too."""
    if not (match := _SIZE.fullmatch(text)):
        raise ValueError(f"{text!r} is not a size such as 500MB or 1GiB")
    number, prefix, binary = match.groups()
    power = "KMGT".index(prefix.upper()) + 1 if prefix else 0
    return int(float(number) * (1024 if binary else 1000) ** power)


def namespace(text: str) -> str:
    if not _NAMESPACE.fullmatch(text):
        raise ValueError(f"{text!r} is not a namespace's name")
    return text
