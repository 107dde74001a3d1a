"""What the journal is known to hold, and what it may lack.

These values are stored as JSON in the journal, so their field names are part of its format.
"""

from collections.abc import Iterable, Mapping
from typing import Literal, Self

from msgspec import Struct
from msgspec.structs import replace

WHOLE_CLUSTER = ""
"""The name of the source that watches every namespace. Other sources have their namespace's."""

MAX_ERAS = 32
MAX_HOLES_PER_SOURCE = 64


class Source(Struct, frozen=True):
    """How far one watch has come in one era."""

    position: int = 0
    """Every version up to this revision is stored, or lies in a hole, or was pruned."""
    heard_at: int = 0
    """When `position` last moved."""
    complete_at: int = 0
    """`position` is past everything written before this. A backlog leaves it behind `heard_at`."""
    last_event: int = 0
    """No version lies between this revision and `position`."""
    listed_to: int = 0
    """Above `position` while a list is half stored. Only a whole list may follow that."""
    first_listed_at: int = 0
    floor: int = 0
    """The highest revision pruned."""
    pruned_at: int = 0
    """When the newest version pruned had been received."""

    @property
    def remembered_since(self) -> int:
        return self.first_listed_at and max(self.first_listed_at, self.pruned_at)


class Sightings(Struct, frozen=True):
    """The first and the last time that a cluster's history was seen, with its head then."""

    first_at: int
    first_head: int
    last_at: int
    last_head: int

    def began_like(self, other: Self) -> bool:
        """Only one replica's sightings of one era do."""
        return (self.first_at, self.first_head) == (other.first_at, other.first_head)


class Era(Struct, frozen=True):
    """A stretch in which the cluster's revisions only rose. A rewound etcd begins a new one."""

    number: int
    seen: Sightings
    sources: dict[str, Source]

    def source(self, name: str) -> Source:
        """A source's state, which may come from a run with other `--namespace` flags."""
        own = self.sources.get(name)
        if name == WHOLE_CLUSTER:
            return own or Source(
                floor=max((each.floor for each in self.sources.values()), default=0),
                pruned_at=max((each.pruned_at for each in self.sources.values()), default=0),
            )
        wide = self.sources.get(WHOLE_CLUSTER)
        if own and wide and wide.position > own.position:
            return replace(wide, floor=own.floor, pruned_at=own.pruned_at)
        return own or wide or Source()

    def known_until(self, names: Iterable[str], latest: int) -> int:
        """A time, at most `latest`, before which those sources missed nothing unrecorded."""
        return min([latest, *(self.source(name).complete_at or latest for name in names)])

    def needs_list(self, name: str) -> bool:
        position = self.source(name).position
        return not position or any(
            source.listed_to > position
            for other, source in self.sources.items()
            if overlap(name, other)
        )


class Hole(Struct, frozen=True):
    """Revisions in (after, upto] of which only those that a list found are stored."""

    era: int
    source: str
    cause: Literal["first list", "relist"]
    after: int
    upto: int
    since: int
    until: int


def overlap(source: str, other: str) -> bool:
    return source == other or WHOLE_CLUSTER in (source, other)


class Coverage(Struct, frozen=True):
    eras: tuple[Era, ...] = (Era(0, Sightings(0, 0, 0, 0), {}),)
    holes: tuple[Hole, ...] = ()

    @property
    def current(self) -> Era:
        return self.eras[-1]

    def era(self, number: int) -> Era:
        """The era of that number, or the oldest one kept if it is gone."""
        return self.eras[max(0, number - self.eras[0].number)]

    def sighted(self, head: int, asked_at: int, now: int) -> Self:
        """The cluster's history had reached `head` at some time between the two given."""
        seen = self.current.seen
        if not seen.first_at:
            seen = Sightings(asked_at, head, now, head)
        seen = Sightings(seen.first_at, seen.first_head, now, max(head, seen.last_head))
        return replace(self, eras=(*self.eras[:-1], replace(self.current, seen=seen)))

    def rewound(self, head: int, asked_at: int, now: int) -> Self:
        # Counting goes on across eras, so each source keeps how far back it remembers.
        sources = {
            name: Source(
                heard_at=source.heard_at,
                complete_at=source.complete_at,
                first_listed_at=source.first_listed_at,
                pruned_at=source.pruned_at,
            )
            for name, source in self.current.sources.items()
        }
        era = Era(self.current.number + 1, Sightings(asked_at, head, now, head), sources)
        eras = (*self.eras, era)[-MAX_ERAS:]
        # What a list that was cut short has stored comes into sight as its era ends.
        unfinished = [
            self._jump(name, source.listed_to, now)
            for name, source in self.current.sources.items()
            if source.listed_to > source.position
        ]
        holes = tuple(h for h in (*self.holes, *unfinished) if h.era >= eras[0].number)
        return replace(self, eras=eras, holes=holes)

    def advanced(
        self, name: str, position: int, last_event: int, complete_at: int, now: int
    ) -> Self:
        source = self.current.source(name)
        return self._reached(position, now)._with_source(
            name,
            position=max(position, source.position),
            last_event=max(last_event, source.last_event),
            complete_at=max(complete_at, source.complete_at),
            heard_at=now,
        )

    def listing(self, name: str, revision: int, now: int) -> Self:
        return self._reached(revision, now)._with_source(name, listed_to=revision)

    def listed(self, name: str, revision: int, last_event: int, asked_at: int, now: int) -> Self:
        source = self.current.source(name)
        moved = self.advanced(name, revision, last_event, asked_at, now)._with_source(
            name, first_listed_at=source.first_listed_at or now
        )
        # A first list of the whole cluster also jumps on from earlier runs' namespace sources.
        widened = self.current.sources if name == WHOLE_CLUSTER and not source.position else {}
        holes = self.holes
        for each in (*(other for other in widened if widened[other].position), name):
            if revision > self.current.source(each).position:
                holes = _with_hole(holes, self._jump(each, revision, now))
        return replace(moved, holes=holes)

    def pruned(self, gone: Mapping[tuple[int, str], tuple[int, int]]) -> Self:
        """`gone` maps (era, namespace) to the highest revision and latest receipt removed."""

        def after_pruning(era: Era, name: str, source: Source) -> Source:
            floor, pruned_at = source.floor, source.pruned_at
            for (number, namespace), (revision, received) in gone.items():
                if name in (namespace, WHOLE_CLUSTER):
                    pruned_at = max(pruned_at, received)
                    if number == era.number:
                        floor = max(floor, revision)
            return replace(source, floor=floor, pruned_at=pruned_at)

        eras = tuple(
            replace(era, sources={n: after_pruning(era, n, s) for n, s in era.sources.items()})
            for era in self.eras
        )
        return replace(self, eras=eras)

    def _reached(self, revision: int, now: int) -> Self:
        """Hearing of an old revision does not show that its history still stands."""
        is_news = revision > self.current.seen.last_head
        return self.sighted(revision, now, now) if is_news else self

    def _jump(self, name: str, revision: int, now: int) -> Hole:
        era, source = self.current.number, self.current.source(name)
        cause: Literal["first list", "relist"] = "relist" if source.position else "first list"
        return Hole(era, name, cause, source.position, revision, source.complete_at, now)

    def _with_source(self, name: str, **changes: int) -> Self:
        era = self.current
        sources = {**era.sources, name: replace(era.source(name), **changes)}
        return replace(self, eras=(*self.eras[:-1], replace(era, sources=sources)))


def _with_hole(holes: tuple[Hole, ...], newest: Hole) -> tuple[Hole, ...]:
    """Past the bound, a source's two oldest holes become one, which overstates the loss."""
    holes = (*holes, newest)
    same = [h for h in holes if (h.era, h.source, h.cause) == (newest.era, newest.source, "relist")]
    if len(same) <= MAX_HOLES_PER_SOURCE:
        return holes
    first, second = same[:2]
    merged = replace(first, upto=second.upto, until=second.until)
    return tuple(merged if hole is first else hole for hole in holes if hole is not second)
