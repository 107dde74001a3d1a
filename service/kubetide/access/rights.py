"""The RBAC rights that reading takes."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from kubetide.access.guard import Verb
from kubetide.filters.clusters import FLEET_GROUP
from kubetide.model import phrases
from kubetide.model.errors import PermissionDenied
from kubetide.model.record import Tenant


class Right(NamedTuple):
    """To list or watch events, or to get a URL. An empty cluster or namespace is every one."""

    verb: Verb | Literal["get"]
    group: str
    cluster: str
    namespace: str
    url: str = ""
    """A non-resource URL, in place of events."""

    @property
    def widest(self) -> "Right":
        return self._replace(cluster="", namespace="")

    @property
    def wider(self) -> set["Right"]:
        """Each of these includes this one."""
        wider = {self.widest, self._replace(cluster=""), self._replace(namespace="")}
        return wider - {self}

    @property
    def attributes(self) -> dict[str, dict[str, str]]:
        """The part of a SubjectAccessReview's spec that names this right."""
        if self.url:
            return {"nonResourceAttributes": {"verb": self.verb, "path": self.url}}
        events = {"group": self.group, "version": "v1", "resource": "events"}
        where = {"namespace": self.namespace, "name": self.cluster}
        return {"resourceAttributes": {"verb": self.verb, **events, **where}}

    def denial(self, username: str) -> PermissionDenied:
        if self.url:
            return PermissionDenied(
                f'user "{username}" cannot {self.verb} path "{self.url}"; '
                "bind a ClusterRole that has it among its nonResourceURLs"
            )
        missing = f'user "{username}" cannot {self.verb} resource "events"'
        missing += f' named "{self.cluster}"' if self.cluster else ""
        missing += f' in API group "{self.group}"'
        missing += (
            f' in the namespace "{self.namespace}"'
            if self.namespace
            else f" {phrases.AT_CLUSTER_SCOPE}"
        )
        unnamed = ["clusters"] if self.group and not self.cluster else []
        unnamed += [] if self.namespace else ["namespaces"]
        advice = f"; name the {' or '.join(unnamed)} to read, with no wildcard" if unnamed else ""
        return PermissionDenied(missing + advice)


METRICS = Right("get", "", "", "", url="/metrics")


def in_namespaces(verb: Verb, namespaces: frozenset[str] | None) -> list[Right]:
    return [Right(verb, "", "", name) for name in sorted(namespaces or [""])]


def in_fleet(verb: Verb, tenants: Iterable[Tenant]) -> list[Right]:
    return [Right(verb, FLEET_GROUP, *tenant) for tenant in sorted(tenants)]
