"""Argo CD's three event calls. They read only through `Feed.list_events`, which checks access."""

import asyncio
import re
from dataclasses import dataclass, replace
from typing import Any

from google.protobuf.json_format import MessageToDict
from google.protobuf.message_factory import GetMessageClass
from google.protobuf.struct_pb2 import Struct

from kubetide.api.kubetide.argocd.v1 import (
    ApplicationResourceEventsQuery,
    ApplicationSetGetQuery,
    ProjectQuery,
)
from kubetide.api.kubetide.v1 import EventFilter, GapKind, ListEventsRequest, ListEventsResponse
from kubetide.core.convert import MAX_FRAME
from kubetide.core.errors import InvalidArgument
from kubetide.core.filters import MAX_VALUE_LENGTH
from kubetide.feed.feed import Feed
from kubetide.feed.pages import MAX_PAGE_SIZE

# Each page searches all of an object's events, so counting them all would have no bound.
MAX_EVENTS_READ = 50_000

_NAMESPACE = re.compile(r"[a-z0-9-]{1,63}")
# The tags and sizes around an item of a Struct's list.
_ITEM_OVERHEAD = 10
# A few milliseconds of work.
_EVENTS_PER_TURN = 250
_Page: Any = GetMessageClass(ListEventsResponse.DESCRIPTOR)


@dataclass(frozen=True)
class _Subject:
    """The object whose events are wanted. An empty field matches anything."""

    namespace: str
    name: str
    uid: str = ""
    argocd_kind: str = ""

    def to_filter(self) -> EventFilter:
        return EventFilter(
            namespaces=[self.namespace] if self.namespace else [],
            names=[self.name] if self.name else [],
            uids=[self.uid] if self.uid else [],
            kinds=[self.argocd_kind] if self.argocd_kind else [],
        )

    def is_regarded_by(self, event: Any) -> bool:
        """The tests that an EventFilter has no field for."""
        regarding = event.regarding
        if self.namespace and regarding.namespace != self.namespace:
            return False
        # Other projects have an Application too. Early Argo CD wrote its version with no group.
        group = regarding.api_version.rpartition("/")[0]
        return not self.argocd_kind or group in ("argoproj.io", "")


class ArgoCdEvents:
    """Each method gives a serialised Struct that holds an EventList."""

    def __init__(self, feed: Feed, default_namespace: str) -> None:
        self._feed = feed
        self._default_namespace = default_namespace

    async def of_application(
        self, query: ApplicationResourceEventsQuery, token: str | None
    ) -> bytes:
        namespace = _namespace("appNamespace", query.app_namespace)
        subject = self._argocd_object("Application", query.name, namespace)
        if query.resource_name or query.resource_uid:
            subject = _Subject(
                _namespace("resourceNamespace", query.resource_namespace),
                _exact("resourceName", query.resource_name),
                _exact("resourceUID", query.resource_uid),
            )
        return await self._list(subject, token)

    async def of_application_set(self, query: ApplicationSetGetQuery, token: str | None) -> bytes:
        namespace = _namespace("appsetNamespace", query.appset_namespace)
        return await self._list(self._argocd_object("ApplicationSet", query.name, namespace), token)

    async def of_project(self, query: ProjectQuery, token: str | None) -> bytes:
        return await self._list(self._argocd_object("AppProject", query.name, ""), token)

    def _argocd_object(self, kind: str, name: str, namespace: str) -> _Subject:
        if not name:
            raise InvalidArgument("name", "it is required")
        namespace = namespace or self._default_namespace
        return _Subject(namespace, _exact("name", name), argocd_kind=kind)

    async def _list(self, subject: _Subject, token: str | None) -> bytes:
        request = ListEventsRequest(include=[subject.to_filter()], page_size=MAX_PAGE_SIZE)
        page = _Page.FromString(await self._feed.list_events(request, token))
        answer = _EventList(page)
        read = 0
        while True:
            for event in page.events:
                if subject.is_regarded_by(event):
                    answer.add(event)
                read += 1
                if read % _EVENTS_PER_TURN == 0:
                    await asyncio.sleep(0)
                if read == MAX_EVENTS_READ:
                    break
            if not page.next_page_token or read == MAX_EVENTS_READ:
                return answer.serialise()
            request = replace(
                request, page_token=page.next_page_token, omit_object=answer.remaining > 0
            )
            page = _Page.FromString(await self._feed.list_events(request, token))


class _EventList:
    """Is given events newest first. Keeps them until one does not fit, and counts the rest."""

    def __init__(self, first_page: Any) -> None:
        self.remaining = 0
        self._metadata: dict[str, Any] = {}
        # Every journal begins somewhere, so an EXPIRED gap would be in every answer.
        if gaps := [gap for gap in first_page.gaps if gap.kind != GapKind.EXPIRED]:
            self._metadata["gaps"] = [
                MessageToDict(gap, always_print_fields_with_no_presence=True) for gap in gaps
            ]
        if first_page.stale:
            self._metadata["stale"] = True
        self._items: list[tuple[str, str, bytes]] = []
        self._room = MAX_FRAME

    def add(self, event: Any) -> None:
        item = event.object.SerializeToString()
        self._room -= len(item) + _ITEM_OVERHEAD
        if self._room < 0:
            self.remaining += 1
        else:
            self._items.append((event.namespace, event.name, item))

    def serialise(self) -> bytes:
        if self.remaining:
            self._metadata["remainingItemCount"] = self.remaining
        answer = Struct()
        answer.update({"metadata": self._metadata, "items": []})
        values = answer.fields["items"].list_value.values
        for *_, item in sorted(self._items):
            values.add().struct_value.ParseFromString(item)
        return answer.SerializeToString()


def _exact(field: str, value: str) -> str:
    if "*" in value or "\0" in value or len(value) > MAX_VALUE_LENGTH:
        raise InvalidArgument(field, f"{value[:64]!r} does not name one object")
    return value


def _namespace(field: str, value: str) -> str:
    if value and not _NAMESPACE.fullmatch(value):
        raise InvalidArgument(field, f"{value[:64]!r} is not a namespace's name")
    return value
