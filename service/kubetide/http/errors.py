"""gRPC's statuses as HTTP errors."""

from typing import NamedTuple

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
    "UNAUTHENTICATED": Status(16, 401),
}


class NotFound(Refusal):
    code = "NOT_FOUND"


class WrongMethod(Refusal):
    code = "UNIMPLEMENTED"


class Internal(Refusal):
    code = "INTERNAL"


def kubetide_error(refusal: Refusal) -> dict[str, str | int]:
    return {"code": STATUSES[refusal.code].number, "status": refusal.code, "message": str(refusal)}


def argocd_error(refusal: Refusal) -> dict[str, str | int]:
    return {"error": str(refusal), "code": STATUSES[refusal.code].number, "message": str(refusal)}
