"""Answers SummarizeEvents."""

import asyncio

from kubetide.api.kubetide.v1 import (
    Bucket,
    GroupBy,
    SummarizeEventsRequest,
    SummarizeEventsResponse,
    SummaryRow,
)
from kubetide.core import times
from kubetide.core.errors import InvalidArgument
from kubetide.feed import gaps
from kubetide.feed.scope import Scope
from kubetide.journal.summary import Counts, Summary, Sums

DEFAULT_ROWS = 10
MAX_ROWS = 100
MAX_BUCKETS = 500

_DEFAULT_WINDOW = 3600 * times.SECOND
_DEFAULT_BUCKETS = 60
_DAY = 86_400
_ROUND_SECONDS = (1, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 3 * 3600, 6 * 3600, 12 * 3600)

# For each grouping, a SummaryRow's fields with the attributes of a Record that fill them.
_GROUPS = {
    GroupBy.UNSPECIFIED: {"reason": "reason"},
    GroupBy.REASON: {"reason": "reason"},
    GroupBy.NAMESPACE: {"namespace": "namespace"},
    GroupBy.OBJECT: {"namespace": "namespace", "kind": "regarding_kind", "name": "regarding_name"},
}


def _divide_up(whole: int, part: int) -> int:
    return -(-whole // part)


def _bucket_width(request: SummarizeEventsRequest, window: int) -> int:
    if not request.bucket:
        least = _divide_up(window, _DEFAULT_BUCKETS * times.SECOND)
        whole_days = _divide_up(least, _DAY) * _DAY
        return next((each for each in _ROUND_SECONDS if each >= least), whole_days) * times.SECOND
    width = request.bucket // times.MICROSECOND
    if not times.SECOND <= width <= times.LAST:
        raise InvalidArgument("bucket", "it must be a second or more, and within the calendar")
    if _divide_up(window, width) > MAX_BUCKETS:
        raise InvalidArgument("bucket", f"it gives over {MAX_BUCKETS} buckets; widen it")
    return width


def _plan(scope: Scope, request: SummarizeEventsRequest) -> Summary:
    until = times.to_micros(request.until) if request.until else times.now()
    since = max(until - _DEFAULT_WINDOW, times.FIRST)
    if request.since:
        since = times.to_micros(request.since)
    if since >= until:
        raise InvalidArgument("since", "it must be before until")
    if not 0 <= request.limit <= MAX_ROWS:
        raise InvalidArgument("limit", f"it must be from 0 to {MAX_ROWS}")
    if request.group_by not in _GROUPS:
        raise InvalidArgument("group_by", f"{int(request.group_by)} is not a known grouping")
    return Summary(
        sources=scope.sources,
        selector=scope.selector,
        since=since,
        until=until,
        bucket=_bucket_width(request, until - since),
        columns=[*_GROUPS[request.group_by].values()],
        limit=request.limit or DEFAULT_ROWS,
    )


def _counted(plan: Summary, sums: Sums, group_by: GroupBy) -> bytes:
    def bucket(counts: Counts) -> Bucket:
        return Bucket(
            start=times.to_datetime(plan.since + counts.bucket * plan.bucket),
            normal=counts.normal,
            warning=counts.warning,
            other=counts.total - counts.normal - counts.warning,
        )

    ranked = sorted((-sum(c.total for c in counts), key, counts) for key, counts in sums.groups)
    found = {counts.bucket: counts for counts in sums.buckets}
    return bytes(
        SummarizeEventsResponse(
            buckets=[
                bucket(found.get(index) or Counts(index, 0, 0, 0))
                for index in range(_divide_up(plan.until - plan.since, plan.bucket))
            ],
            rows=[
                SummaryRow(
                    **dict(zip(_GROUPS[group_by], key, strict=True)),
                    total=-negated_total,
                    buckets=[*map(bucket, sorted(counts))],
                )
                for negated_total, key, counts in ranked
            ],
            total=sum(counts.total for counts in sums.buckets),
            since=times.to_datetime(plan.since),
            until=times.to_datetime(plan.until),
            bucket=plan.bucket * times.MICROSECOND,
        )
    )


async def summarize(scope: Scope, request: SummarizeEventsRequest) -> bytes:
    plan = _plan(scope, request)
    sums = await scope.journal.query(plan)
    # At the limits this is 50,000 messages, too long a job for the event loop.
    counted = await asyncio.to_thread(_counted, plan, sums, request.group_by)
    silent_since = scope.silent_since()
    rest = SummarizeEventsResponse(
        gaps=gaps.in_window(sums.coverage, scope.sources, scope.selector, plan.since, plan.until),
        stale=silent_since is not None,
        last_contact=times.to_optional_datetime(silent_since or 0),
    )
    return counted + bytes(rest)
