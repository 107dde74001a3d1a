"""Gives the web page the rules that it shares with the command line, so each is written once.

Whoever serves the page's files serves these too, so they match the page even when `kubetide ui`
connects it to an older release. They read no events, and so need no token. They are not public.
"""

import asyncio
import json
from typing import Annotated, Literal

import msgspec
from aiohttp import web
from betterproto2.casing import camel_case

from kubetide.filters import clusters, kinds, suggestions
from kubetide.http.errors import error_response, kubetide_error
from kubetide.model import cluster_states, phrases, recorded, workloads
from kubetide.model.errors import DeadlineExceeded, StatusError
from kubetide.runtime.fair_shares import Caller, FairLock, Slots

_MAX_REQUEST_BYTES = 128 * 1024
# With the size of a request, this bounds the memory that all callers together can take.
_MAX_REQUESTS = 32
# For the whole request: reading it, waiting behind others, and comparing.
_TIMEOUT_SECONDS = 10
# Even the longest candidates take only a few milliseconds in a batch of this size.
_BATCH_SIZE = 10

WRONG_ADDRESS = "open the address that `kubetide ui` printed"
"""How `kubetide ui` refuses a call without its secret, such as one from an earlier run's page."""

Relay = Literal["release", "cluster"]
"""What `kubetide ui` passes the page's calls on to: a release, or a reader of the cluster."""


def rules_module(relay: Relay | None = None) -> bytes:
    """A JavaScript module of constants, which the page imports."""
    constants = {
        "RELAY": relay,
        "WRONG_ADDRESS": WRONG_ADDRESS,
        "NO_ACCESS_CHECK": phrases.NO_ACCESS_CHECK,
        "API_SERVER_DOWN": phrases.API_SERVER_DOWN,
        "SIGNED_OUT": phrases.SIGNED_OUT,
        "READER_DENIED": phrases.READER_DENIED,
        "NEVER_ONGOING": phrases.NEVER_ONGOING,
        "FLEET_GROUP": clusters.FLEET_GROUP,
        "KINDS": kinds.KINDS,
        "CONTROLLERS": sorted(kinds.CONTROLLERS),
        "INTERMEDIATE_OWNERS": workloads.INTERMEDIATE_OWNERS,
        "UNHEALTHY_STATES": {
            camel_case(flag): name for flag, name in cluster_states.UNHEALTHY_STATES.items()
        },
        "TEMPLATE_CHANGED": recorded.TEMPLATE_CHANGED,
        "MAX_SUGGESTION_LENGTH": suggestions.MAX_LENGTH,
    }
    lines = (f"export const {name} = {json.dumps(value)};\n" for name, value in constants.items())
    return "".join(lines).encode()


class _SuggestionsRequest(msgspec.Struct):
    typed: str
    candidates: Annotated[list[str], msgspec.Meta(max_length=1000)]


class SuggestionsEndpoint:
    """Answers with those of the request's candidates that are closest to what was typed.

    The page takes the candidates from events that it has read with the user's token, so a
    suggestion can never name anything that the user may not see.
    """

    def __init__(self) -> None:
        self._slots = Slots(
            _MAX_REQUESTS, f"{_MAX_REQUESTS} requests for suggestions are open, which is the limit"
        )
        self._comparing = FairLock()

    async def handle(self, request: web.Request) -> web.Response:
        caller = Caller(address=request.remote or "")
        try:
            async with self._slots.take_for(caller, _TIMEOUT_SECONDS):
                return web.json_response(await self._suggest(request, caller))
        except TimeoutError:
            failure: StatusError = DeadlineExceeded(f"the request took over {_TIMEOUT_SECONDS} s")
        except StatusError as error:
            failure = error
        return error_response(failure, kubetide_error)

    async def _suggest(self, request: web.Request, caller: Caller) -> list[str]:
        body = await request.clone(client_max_size=_MAX_REQUEST_BYTES).read()
        # However many callers there are, each pass of the event loop compares only one batch.
        async with self._comparing.held_by(caller):
            try:
                asked = msgspec.json.decode(body, type=_SuggestionsRequest)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                raise web.HTTPBadRequest(text=f"the body is not valid: {error}") from None
            best: list[str] = []
            for start in range(0, len(asked.candidates), _BATCH_SIZE):
                batch = asked.candidates[start : start + _BATCH_SIZE]
                best = suggestions.closest([asked.typed], best + batch)
                await asyncio.sleep(0)
        return best
