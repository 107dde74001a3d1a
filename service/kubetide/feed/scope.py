"""The sources that a request concerns, and how they are doing."""

from dataclasses import dataclass

from kubetide.api.kubetide.v1 import Origin
from kubetide.core import cursor, times
from kubetide.core.coverage import WHOLE_CLUSTER
from kubetide.core.errors import FailedPrecondition, InvalidArgument, Unavailable
from kubetide.core.filters import Selector
from kubetide.core.upstream import Upstream
from kubetide.journal.journal import Journal


@dataclass(frozen=True)
class Scope:
    journal: Journal
    upstream: Upstream
    selector: Selector
    sources: list[str]

    @classmethod
    def of(cls, journal: Journal, upstream: Upstream, selector: Selector) -> "Scope":
        if WHOLE_CLUSTER in upstream.sources:
            return cls(journal, upstream, selector, [WHOLE_CLUSTER])
        if unwatched := selector.named_namespaces() - upstream.sources.keys():
            raise FailedPrecondition(
                f"this server does not watch the namespace {min(unwatched)}; "
                "its operator can add it with --namespace"
            )
        return cls(journal, upstream, selector, [*filter(selector.can_match, upstream.sources)])

    @property
    def origin(self) -> str:
        is_cluster = self.upstream.origin is Origin.KUBERNETES
        return cursor.CLUSTER_ORIGIN if is_cluster else self.journal.identity

    def require_same_origin(self, given: cursor.Cursor, field: str) -> None:
        if given.origin != self.origin:
            raise InvalidArgument(
                field, "it is from another source: a cluster, a file and a demo each have their own"
            )

    def require_listed(self) -> None:
        """A source that has failed holds up nobody, unless there is nothing else to serve."""
        era, health = self.journal.coverage.current, self.upstream.sources
        unlisted = [name for name in self.sources if not era.source(name).heard_at]
        if any(not health[name].has_failed for name in unlisted):
            raise Unavailable("the first list of events is still being read")
        if unlisted and unlisted == self.sources:
            raise Unavailable(f"no events could be read yet: {self.error_of(unlisted[0])}")

    def error_of(self, source: str) -> str:
        error = self.upstream.sources[source].error
        if source == WHOLE_CLUSTER and self.selector.confined_to:
            # What follows quotes the API server, which may name any namespace's event.
            return error.partition(": ")[0]
        return error

    def silent_since(self) -> int | None:
        """None if all is well. Otherwise the oldest last contact, or 0 for never."""
        now, upstream = times.now(), self.upstream
        contacts = [
            upstream.sources[name].last_contact
            for name in self.sources
            if self.journal.error or upstream.is_stale(name, now)
        ]
        return min(contacts) if contacts else None
