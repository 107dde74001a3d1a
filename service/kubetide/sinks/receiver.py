"""The contract between a sink and its receiver.

The sink owns the cursor, batching, grouping, the rate, retries and health. A receiver only turns
a Delivery into requests, and the replies into Outcomes. Its methods never run concurrently,
except that one which `has_channels` is sent to several of them at once.

A version leaves a sink in only two ways: the receiver takes it, or the receiver is told of a Gap.
So a receiver must pass on every Gap, also in a Delivery that holds nothing else, and must never
answer Delivered for an item that it left out.
"""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, ClassVar, Literal, NamedTuple

from kubetide.api.kubetide.v1 import EventFilter, Gap
from kubetide.options.base import Grouping
from kubetide.problems.problem import Problem


class Route(NamedTuple):
    """Where a message goes. The messages of one route keep their order, and may share a digest."""

    channel: str = ""
    """Empty for the receiver's `default_channel`."""
    fallback_reason: str = ""
    """Why it goes to this channel and not to its own, as a sentence. Untrusted text."""


DEFAULT_ROUTE = Route()


def channel_key(name: str) -> str:
    """The same for all spellings: Slack takes a name with or without its sign, in either case."""
    return name.removeprefix("#").lower()


@dataclass(frozen=True, slots=True)
class Group:
    """The versions that one message stands for."""

    key: dict[str, str]
    """What they share: `cluster`, the fields of `group.by`, and `namespace` with a `workload` or an
    `object`. Those two read as `Deployment/web`."""
    count: int
    """Occurrences since the group's last message. At least 1."""
    total: int
    """Occurrences since the group began."""
    objects: int
    """How many objects `count` is about, counted up to MAX_COUNTED_OBJECTS."""
    since: datetime
    """When the first version in `count` was received."""
    is_repeat: bool
    """The group has had a message before."""
    until: datetime | None = None
    """When the last version in `count` was received."""
    messages: Sequence[str] = ()
    """The few distinct messages of the versions in `count`, the most telling first."""
    nodes: Sequence[str] = ()
    """The first few nodes of those versions."""
    prior: int = 0
    """How often the events of the group's first message had occurred before the group began."""
    first_seen: datetime | None = None
    """When the earliest of those events first occurred. Only a first message has it."""


MAX_COUNTED_OBJECTS = 1000


@dataclass(slots=True)
class EventVersion:
    """One version of an event. In a sink that groups, it is the latest of its `group`."""

    event: Any
    """A `kubetide.v1.Event` in protobuf's C runtime, with `provenance`. Not to be changed."""
    group: Group | None = None
    route: Route = DEFAULT_ROUTE

    @property
    def id(self) -> str:
        """The same on every try, after a restart and on every replica."""
        return f"{self.event.uid}:{self.event.resource_version}"


@dataclass(slots=True)
class Digest:
    """Several messages folded into one, because the rate would not let them all out."""

    versions: Sequence[EventVersion]
    """The few that are shown: each namespace's most frequent, then each one's second, and so on."""
    messages: int
    """How many were folded, `versions` included."""
    count: int
    """The occurrences in all of them."""
    since: datetime | None = None
    until: datetime | None = None
    """When the first and the last of all their versions were received."""
    route: Route = DEFAULT_ROUTE


Phase = Literal["began", "reminder", "ended"]


class Update(NamedTuple):
    """What there is to say of one incident: a problem, or in chat, several that share a cause."""

    phase: Phase
    problems: Sequence[Problem]
    """Each has the id under which it was first announced. The first stands for them all."""
    is_first: bool
    """Nothing has been said of it yet. It may have ended even so, if the sink was held up."""
    previous_message_at: int = 0
    """In whole seconds, as in a checkpoint. It tells a reminder from the one before it."""


@dataclass(slots=True)
class Announcement:
    """One message of a sink that delivers problems."""

    updates: Sequence[Update]
    """There are several only in a digest, for a receiver that `takes_digests`."""
    route: Route = DEFAULT_ROUTE
    thread: str = ""
    """The thread to reply in. If there is none, a receiver that begins one puts it here."""

    @property
    def problems(self) -> list[Problem]:
        return [problem for update in self.updates for problem in update.problems]


Item = Gap | EventVersion | Digest | Announcement


def id_of(item: Item) -> str:
    if isinstance(item, EventVersion):
        return item.id
    if isinstance(item, Digest):
        return "digest:" + _hash(f"{item.messages} {item.count}", *map(id_of, item.versions))
    if isinstance(item, Announcement):
        states = (f"{each.id} {each.ended} {each.last_seen}" for each in item.problems)
        update = item.updates[0]
        which = f" {update.previous_message_at}" if update.phase == "reminder" else ""
        return "problem:" + _hash(update.phase + which, *states)
    # The Gaps for two refused versions that were received together differ only in their message.
    stretch = f"{item.kind} {item.cluster} {item.namespace} {item.since} {item.until}"
    return "gap:" + _hash(stretch, item.message)


def _hash(*texts: str) -> str:
    return hashlib.blake2b("\n".join(texts).encode(), digest_size=16).hexdigest()


@dataclass(frozen=True, slots=True)
class Delivery:
    """What one `send` is to deliver. Never empty. Gaps come before the other items."""

    items: Sequence[Item]

    @property
    def id(self) -> str:
        """The same whenever the items are, as on a retry."""
        return _hash(*map(id_of, self.items))

    @property
    def gaps(self) -> list[Gap]:
        return [item for item in self.items if isinstance(item, Gap)]

    @property
    def versions(self) -> list[EventVersion]:
        return [item for item in self.items if isinstance(item, EventVersion)]

    @property
    def announcements(self) -> list[Announcement]:
        return [item for item in self.items if isinstance(item, Announcement)]


@dataclass(frozen=True, slots=True)
class Delivered:
    """The receiver has it."""

    dropped: int = 0
    """For a whole Delivery: how many of its items the receiver dropped, without saying which.

    Its versions are not sent again. The receiver is sent a Gap that covers them all."""
    reason: str = ""


@dataclass(frozen=True, slots=True)
class TryAgain:
    """The sink retries with back-off for as long as it takes, and sends nothing later meanwhile."""

    reason: str
    after: float = 0
    """The least pause, in seconds, where the receiver named one."""
    needs_operator: bool = False
    """Waiting will not help, as with a wrong address, credential or certificate."""
    timed_out: bool = False
    """The request was not answered in time. It may have been too large, so the next is smaller.

    A receiver leaves it unset if its request is still running and it needs the same Delivery."""
    is_rerouted: bool = False
    """The receiver has changed the item's route or thread, so the next try needs no pause."""


@dataclass(frozen=True, slots=True)
class Refused:
    """The receiver took none of this, and objects to what it holds, or it cannot be rendered.

    The sink sends each half by itself, until a refused item is alone, and then offers a Gap for it.
    It skips the item only if the Gap is taken and the item is then refused again. Until then the
    sink is failing, and loses nothing. A Gap is never skipped.
    """

    reason: str


Outcome = Delivered | TryAgain | Refused
DELIVERED = Delivered()


@dataclass(frozen=True)
class Rate:
    """At most `sends` calls of `send` in any `seconds`, for each channel."""

    sends: int
    seconds: float


@dataclass(frozen=True)
class Limits:
    items: int = 500
    """The most items in a Delivery."""
    size: int = 512 << 10
    """The most bytes of serialised Events in a Delivery. A larger Event goes alone."""
    rate: Rate | None = None


@dataclass(frozen=True)
class SinkContext:
    sink: str
    """The sink's name."""
    cluster: str = ""
    """The server's `--cluster-name`. An event's own `cluster` comes first."""
    page_url: str = ""
    """Where people reach the page, with no slash at the end. Empty if the file gives none."""
    state: dict[str, str] = field(default_factory=dict)
    """What the receiver wants saved with the cursor, up to 4 KiB in all.

    When `open` is called it holds what the last sender saved, and nothing is sent until what `open`
    changed has been saved too. Later changes are saved with the next checkpoint."""
    has_problems: bool = False
    """The sink delivers Announcements and Gaps, and no events."""


@dataclass(frozen=True)
class Surroundings:
    """What a receiver's options may depend on, in the rest of the file and on the command line."""

    sink: str
    """The sink's name."""
    same_type: Mapping[str, Any]
    """The options of all sinks of this type, including this one, by name in the file's order."""
    repeat_seconds: float
    """For how long `group` or `repeats` may hold back a repeated event."""
    cluster: str
    """The server's `--cluster-name`. Empty if it has none, or if that is not known."""
    hub_topics: Sequence[str]
    """The Kafka topics that the server reads, if it is a hub."""


@dataclass(frozen=True)
class SinkProgress:
    cursor: str
    """Everything before it has been delivered, or covered by a Gap that was delivered."""
    live: bool
    stale: bool
    complete_at: int = 0
    """All that the cluster wrote before this time, in microseconds, lies before the cursor.

    It is 0 until that is known, and always unless the receiver sets `needs_complete_at`."""


class Receiver(ABC):
    """Constructed as `Class(options, context)`, which checks what it can and does no I/O."""

    default_group: ClassVar[Grouping | None] = None
    """For a sink that does not say `group`."""
    default_include: ClassVar[Sequence[EventFilter]] = ()
    """For a sink that does not say `include`."""
    takes_digests: ClassVar[bool] = False
    """If true, a backlog that `limits.rate` would hold up is folded into Digests."""
    takes_problems: ClassVar[bool] = False
    """Whether its sink may have `problems`."""
    refresh_seconds: ClassVar[float] = math.inf
    """The longest time between two reminders, for a receiver that would forget a problem."""
    has_channels: ClassVar[bool] = False
    """If true, each route is delivered by itself, one item at a time, and has no ticks."""

    limits: Limits = Limits()
    default_channel: str = ""
    """Where Gaps go."""
    needs_object: bool = True
    """If false, `Event.object` is left out, which is far cheaper."""
    needs_cluster_name: str = ""
    """Why a server with no `--cluster-name` cannot run it, if that is so."""
    tick_seconds: float | None = None
    """How often `tick` is wanted."""
    needs_complete_at: bool = False
    """For `SinkProgress.complete_at`. It costs the API server a few requests for each tick."""

    def __init__(self, options: Any, context: SinkContext) -> None:
        self.context = context

    @classmethod
    def configure(cls, options: Any, surroundings: Surroundings) -> Any:
        """Checks or adjusts the options as the file is read, and returns them. Raises Unusable."""
        return options

    def route_of(self, subject: EventVersion | Problem) -> Route:
        """Where a message about it goes."""
        return DEFAULT_ROUTE

    def may_post_to(self, channel: str) -> bool:
        """Asked of a channel in a checkpoint, since the options may have changed."""
        return not channel

    async def open(self) -> None:  # noqa: B027
        """Called when this replica becomes the sender, and again for as long as it raises."""

    async def close(self) -> None:  # noqa: B027
        """Called when it stops sending, also after an `open` that failed. `open` may follow."""

    @abstractmethod
    async def send(self, delivery: Delivery) -> Outcome | Sequence[Outcome]:
        """Gives one Outcome for all, or one for each item. What is Delivered does not come again.

        It must bound its own time, and may be cancelled at any await. An exception counts as a
        TryAgain.
        """

    @abstractmethod
    def preview(self, delivery: Delivery) -> str:
        """What `send` would send, for a dry run. It needs no `open`, and reads no secret."""

    async def tick(self, progress: SinkProgress) -> Outcome:
        """Called between deliveries. A failure is shown and counted, and waits for the next one."""
        return DELIVERED
