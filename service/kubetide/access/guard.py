"""The question that the feed asks before it answers anyone."""

from typing import Literal, Protocol

Verb = Literal["list", "watch"]


class Guard(Protocol):
    async def check(self, token: str | None, verb: Verb, namespaces: frozenset[str] | None) -> None:
        """Raises a Refusal unless the token may read events there. None is every namespace."""


class OpenDoor:
    """`--auth none`."""

    async def check(self, token: str | None, verb: Verb, namespaces: frozenset[str] | None) -> None:
        pass


def bearer_token(authorization: str | None) -> str | None:
    scheme, _, token = (authorization or "").partition(" ")
    return token.strip() or None if scheme.lower() == "bearer" else None
