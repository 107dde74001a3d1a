"""How the sinks are doing. They write it, and status and the metrics read it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Literal

import structlog

from kubetide.api.kubetide.v1 import GetStatusResponse, SinkStatus
from kubetide.model import times
from kubetide.options.secrets import redact

log = structlog.get_logger()

Activity = Literal["delivering", "ticking", "reading", "following", "grouping", "saving", "leasing"]
_MAX_ERROR_CHARACTERS = 500
# A receiver may word each failure anew, as with a request's id.
_LOG_AGAIN_AFTER = 60 * times.SECOND


def presentable(reason: str) -> str:
    """One short line with no secrets, for logs and status."""
    return " ".join(redact(reason).split())[:_MAX_ERROR_CHARACTERS]


def zero() -> int:
    return 0


@dataclass
class SinkHealth:
    """One sink's counters and errors. They are kept when its options change."""

    name: str
    type: str = ""
    sending: bool = False
    lag: Callable[[], float] = zero
    """In seconds."""
    held: Callable[[], int] = zero
    """Versions held back for a group, a digest or an archive's file, or unannounced problems."""
    delivered: int = 0
    refused: int = 0
    gaps: int = 0
    failures: int = 0
    last_delivery: int = 0
    last_refusal: str = ""
    """Until the next delivery."""
    errors: dict[Activity, str] = field(default_factory=dict)
    """Why the sink is failing. It is healthy if there are none."""
    warnings: dict[Activity, str] = field(default_factory=dict)
    """Failures that do not hold up delivery. Status shows them, but the sink is not failing."""
    _logged_at: int = 0

    def failed(self, activity: Activity, reason: str, *, needs_operator: bool = False) -> None:
        self.failures += 1
        reason, now = presentable(reason), times.now()
        if activity not in self.errors or now - self._logged_at > _LOG_AGAIN_AFTER:
            self._logged_at = now
            write = log.error if needs_operator else log.warning
            write("a sink is failing", sink=self.name, activity=activity, error=reason)
        self.warnings.pop(activity, None)
        self.errors[activity] = reason

    def warn(self, activity: Activity, reason: str) -> None:
        self.failures += 1
        reason = presentable(reason)
        if activity not in self.warnings:
            log.warning(
                "a sink goes on despite an error", sink=self.name, activity=activity, error=reason
            )
        self.errors.pop(activity, None)
        self.warnings[activity] = reason

    def succeeded(self, activity: Activity) -> None:
        if self.errors.pop(activity, None) or self.warnings.pop(activity, None):
            log.info("a sink has recovered", sink=self.name, activity=activity)

    def status(self) -> SinkStatus:
        return SinkStatus(
            name=self.name,
            type=self.type,
            sending=self.sending,
            lag=timedelta(seconds=self.lag()),
            held=self.held(),
            delivered=self.delivered,
            refused=self.refused,
            failures=self.failures,
            last_delivery=times.to_optional_datetime(self.last_delivery),
            error="; ".join([*self.errors.values(), *self.warnings.values()]) or self.last_refusal,
        )


@dataclass
class Health:
    sinks: dict[str, SinkHealth] = field(default_factory=dict)
    file_error: str = ""

    def add_to(self, status: GetStatusResponse, namespaces: frozenset[str] | None) -> None:
        # A receiver's error can quote any namespace's event.
        if namespaces is None:
            status.sinks = [each.status() for each in self.sinks.values()]
            status.sinks_error = self.file_error
