"""The web page: the files in `static/`, served as they are."""

import hashlib
from importlib import resources
from pathlib import PurePosixPath

from aiohttp import web
from aiohttp.typedefs import Handler

_CONTENT_TYPES = {
    ".css": "text/css",
    ".html": "text/html",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}

_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With no policy allowed, the browser refuses to turn any string into markup or code.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)

_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    # Revalidated on every load, so an upgrade never mixes old modules with new ones.
    "Cache-Control": "no-cache",
}


def add_page_routes(app: web.Application) -> None:
    """Serve the page at `/` and its files under `/static/`. They hold no events: no token."""
    for file in resources.files(__package__).joinpath("static").iterdir():
        content_type = _CONTENT_TYPES.get(PurePosixPath(file.name).suffix)
        if content_type is not None:
            path = "/" if file.name == "index.html" else f"/static/{file.name}"
            app.router.add_get(path, _serving(file.read_bytes(), content_type))


def _serving(body: bytes, content_type: str) -> Handler:
    etag = hashlib.sha256(body).hexdigest()[:32]

    async def serve(request: web.Request) -> web.Response:
        if any(known.value == etag for known in request.if_none_match or ()):
            response = web.Response(status=304, headers=_HEADERS)
        else:
            response = web.Response(
                body=body, content_type=content_type, charset="utf-8", headers=_HEADERS
            )
        response.etag = etag
        return response

    return serve
