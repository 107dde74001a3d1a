"""Times as people type and read them: in the local time zone, unless one is given."""

import re
from datetime import UTC, datetime, time, timedelta

from kubetide.cli.options.flags import duration
from kubetide.model.quantities import span as span

_CLOCK = re.compile(r"(?:(today|yesterday) *)?(?:(\d{1,2})(:\d\d(?::\d\d)?)(Z?))?")
_NOW_TOLERANCE = timedelta(seconds=30)


def parse(text: str, now: datetime, not_after: datetime) -> datetime:
    """A duration counts back from `now`. A bare time of day is the last one up to `not_after`."""
    try:
        if text[-1:] in "smhdw":
            return now - timedelta(microseconds=duration(text))
        if not (match := _CLOCK.fullmatch(text)):
            return datetime.fromisoformat(text).astimezone(UTC)
        day, hour, rest, in_utc = match.groups()
        zone = UTC if in_utc else None
        clock = time.fromisoformat(f"{hour:0>2}{rest}") if hour else time()
        date = (now if day else not_after).astimezone(zone).date()
        moment = datetime.combine(date, clock, zone)
        if day == "yesterday" or (not day and moment.astimezone(UTC) > not_after):
            moment -= timedelta(days=1)
        return moment.astimezone(UTC)
    except (ValueError, OverflowError):
        raise ValueError(
            f"{text!r} is not a duration or a time, such as 2h, 22:30, 'yesterday 22:30' "
            "or 2026-01-31T22:30:00Z"
        ) from None


def age(moment: datetime) -> str:
    return span(datetime.now(UTC) - moment)


def _local(moment: datetime) -> datetime:
    # Writers choose these times, and the calendar's first and last day have no local time.
    return moment.astimezone() if 1 < moment.year < 9999 else moment


def exact(moment: datetime) -> str:
    return _local(moment).isoformat(timespec="seconds").replace("+00:00", "Z")


def clock(moment: datetime) -> str:
    """With as much of the date as differs from today's."""
    local, today = _local(moment), datetime.now(UTC).astimezone().date()
    if local.date() == today:
        return f"{local:%H:%M:%S}"
    if local.year == today.year:
        return f"{local:%b %d %H:%M:%S}"
    return f"{local.date()} {local:%H:%M:%S}"


def period(since: datetime, until: datetime) -> str:
    length = span(until - since)
    if abs(datetime.now(UTC) - until) < _NOW_TOLERANCE:
        return f"in the last {length}"
    return f"from {clock(since)} to {clock(until)} ({length})"
