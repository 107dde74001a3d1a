"""The application on the HTTP port."""

from collections.abc import Callable

from aiohttp import web

from kubetide.feed.feed import Feed


def create_app(
    feed: Feed, *, argocd_namespace: str, local_only: bool, observe: Callable[[str, str], None]
) -> web.Application:
    return web.Application()
