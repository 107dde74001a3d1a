"""Answers ListEvents."""

import zlib

import msgspec

from kubetide.api.kubetide.v1 import ListEventsRequest, ListEventsResponse
from kubetide.core import cursor, times
from kubetide.core.cursor import PageToken, Placement, position_of, source_key
from kubetide.core.errors import FailedPrecondition, InvalidArgument, Unavailable
from kubetide.core.record import MAX_REVISION
from kubetide.feed import gaps
from kubetide.feed.scope import Scope
from kubetide.journal.listing import Listing, SortKey

DEFAULT_PAGE_SIZE = 100
MAX_PAGE_SIZE = 5000


def _checksum(scope: Scope, since: int | None, until: int) -> int:
    filters = [
        [[(clause.attribute, clause.values) for clause in clauses] for clauses in side]
        for side in (scope.selector.include, scope.selector.exclude)
    ]
    return zlib.crc32(msgspec.json.encode([filters, since, until]))


def _first_page(scope: Scope, query: int) -> tuple[int, PageToken]:
    era = scope.journal.coverage.current
    states = {source_key(name): era.source(name) for name in scope.sources}
    positions = {key: state.position for key, state in states.items()}
    last_events = {key: state.last_event for key, state in states.items()}
    reached_at = era.known_until(scope.sources, times.now())
    start = cursor.make_cursor(scope.origin, positions, reached_at, era.seen)
    return era.number, PageToken(start, last_events, query, times.LAST, "")


def _later_page(scope: Scope, query: int, text: str) -> tuple[int, PageToken]:
    token = cursor.from_text(text, PageToken, "page_token")
    scope.require_same_origin(token.cursor, "page_token")
    if token.query != query:
        raise InvalidArgument(
            "page_token", "the filters or the window differ from the first page's"
        )
    era, placement = cursor.place(token.cursor.seen, scope.journal.coverage)
    covered = token.cursor.positions.keys()
    if placement is Placement.BEFORE or not all(
        covered & {source_key(name), b""} for name in scope.sources
    ):
        raise FailedPrecondition("page_token: this replica holds another history; list afresh")
    if placement is Placement.AFTER or any(
        era.source(name).position < position_of(token.last_events, name) for name in scope.sources
    ):
        raise Unavailable("this replica has not yet caught up with the page_token")
    return era.number, token


async def list_page(scope: Scope, request: ListEventsRequest) -> bytes:
    if not 0 <= request.page_size <= MAX_PAGE_SIZE:
        raise InvalidArgument("page_size", f"it must be from 0 to {MAX_PAGE_SIZE}")
    since = times.to_micros(request.since) if request.since else None
    until = times.to_micros(request.until) if request.until else times.LAST + 1
    if since is not None and since >= until:
        raise InvalidArgument("since", "it must be before until")
    query = _checksum(scope, since, until)
    if request.page_token:
        era, token = _later_page(scope, query, request.page_token)
    else:
        era, token = _first_page(scope, query)

    page = await scope.journal.query(
        Listing(
            era=era,
            positions={name: position_of(token.cursor.positions, name) for name in scope.sources},
            selector=scope.selector,
            since=times.FIRST if since is None else since,
            until=until,
            below=SortKey(token.last_seen, token.uid) if request.page_token else None,
            size=request.page_size or DEFAULT_PAGE_SIZE,
            omit_object=request.omit_object,
        )
    )
    is_own = token.cursor.seen.began_like(page.coverage.era(era).seen)
    held_from = MAX_REVISION if is_own else token.cursor.first_head
    silent_since = scope.silent_since()
    rest = ListEventsResponse(
        gaps=gaps.in_window(page.coverage, scope.sources, scope.selector, since, until, held_from),
        cursor=cursor.to_text(token.cursor),
        stale=silent_since is not None,
        last_contact=times.to_optional_datetime(silent_since or 0),
    )
    if page.last:
        token.last_seen, token.uid = page.last
        rest.next_page_token = cursor.to_text(token)
    return page.frames + bytes(rest)
