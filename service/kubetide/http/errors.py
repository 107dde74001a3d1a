"""Refusals as HTTP errors."""

import json
from collections.abc import Callable
from typing import NamedTuple

from aiohttp import web

from kubetide.core.errors import Refusal


class Status(NamedTuple):
    number: int
    http: int


# The pairs of google/rpc/code.proto, except that a wrong method is HTTP's own 405.
STATUSES = {
    "INVALID_ARGUMENT": Status(3, 400),
    "DEADLINE_EXCEEDED": Status(4, 504),
    "NOT_FOUND": Status(5, 404),
    "PERMISSION_DENIED": Status(7, 403),
    "RESOURCE_EXHAUSTED": Status(8, 429),
    "FAILED_PRECONDITION": Status(9, 400),
    "UNIMPLEMENTED": Status(12, 405),
    "INTERNAL": Status(13, 500),
    "UNAVAILABLE": Status(14, 503),
    "DATA_LOSS": Status(15, 500),
    "UNAUTHENTICATED": Status(16, 401),
}

_HEADERS = {
    "UNAUTHENTICATED": {"WWW-Authenticate": "Bearer"},
    "UNIMPLEMENTED": {"Allow": "GET"},
    "RESOURCE_EXHAUSTED": {"Retry-After": "1"},
    "UNAVAILABLE": {"Retry-After": "1"},
}

ErrorShape = Callable[[Refusal], bytes]


class NotFound(Refusal):
    code = "NOT_FOUND"


class WrongMethod(Refusal):
    code = "UNIMPLEMENTED"


class Internal(Refusal):
    code = "INTERNAL"


def kubetide_error(refusal: Refusal) -> bytes:
    number = STATUSES[refusal.code].number
    return json.dumps({"code": number, "status": refusal.code, "message": str(refusal)}).encode()


def argocd_error(refusal: Refusal) -> bytes:
    number = STATUSES[refusal.code].number
    return json.dumps({"error": str(refusal), "code": number, "message": str(refusal)}).encode()


def error_response(refusal: Refusal, shape: ErrorShape) -> web.Response:
    return web.Response(
        status=STATUSES[refusal.code].http,
        headers=_HEADERS.get(refusal.code),
        content_type="application/json",
        body=shape(refusal) + b"\n",
    )
