"""Indexes the pods, owners and Namespaces in a dump, which say where its events happened."""

import tempfile
from contextlib import suppress
from pathlib import Path

import msgspec

from kubetide.model.record import Json, Ownership, Record
from kubetide.model.workloads import infer_ownership
from kubetide.owners.creators import Creators
from kubetide.owners.entries import Entry, entry_of
from kubetide.owners.index import OwnerIndex
from kubetide.owners.kinds import NEVER_READ
from kubetide.owners.objects import Object, read_object

# This is enough for the 150,000 pods that Kubernetes allows in a cluster, and their owners.
_MAX_BYTES = 96 * 1024 * 1024
_OBJECT_BYTES = 256
# What events say of creators has a bound of its own, so that it cannot displace objects.
_MAX_CREATOR_NOTES = 100_000
_PENDING_IN_MEMORY = 1024 * 1024
_METADATA = ("name", "namespace", "uid", "creationTimestamp", "labels", "ownerReferences")
_NEVER_KEPT = [kind.name for kind in NEVER_READ]


class SavedOwners:
    def __init__(self, cluster: str, folder: Path | None) -> None:
        """Saved objects name no cluster, and are taken to be in `cluster`."""
        self._cluster = cluster
        self._creators = {cluster: Creators()}
        self._creator_notes = 0
        self._index = OwnerIndex(creators=self._creators[cluster])
        self._bytes = 0
        # The items of a raw list have no kind. If its keys are sorted, the list's own kind comes
        # after them, so they wait here as JSON Lines.
        self._pending = tempfile.SpooledTemporaryFile(  # noqa: SIM115
            _PENDING_IN_MEMORY, dir=str(folder) if folder else None
        )
        self._pending_list: Json | None = None

    def close(self) -> None:
        self._pending.close()

    @property
    def is_full(self) -> bool:
        return self._bytes >= _MAX_BYTES or self._creator_notes >= _MAX_CREATOR_NOTES

    def add(self, kind: str, value: Json, within: Json | None) -> tuple[str, bool]:
        """Adds an object. Returns its kind if that is known yet, and whether it is kept."""
        is_kept = False
        listed = _kind_of_items(within) if within and not kind else {}
        if isinstance(metadata := value.get("metadata"), dict):
            kept = {"metadata": {key: metadata[key] for key in _METADATA if metadata.get(key)}}
            kept |= {key: value[key] for key in ("kind", "apiVersion", "spec") if value.get(key)}
            if kind or listed:
                is_kept = self._add_to_index(kept | listed)
            elif within is not None:
                if within is not self._pending_list:
                    self._reset_pending(within)
                with suppress(UnicodeEncodeError):
                    self._pending.write(msgspec.json.encode(kept) + b"\n")
                    is_kept = True
        return kind or listed.get("kind", ""), is_kept

    def end_list(self, fields: Json) -> None:
        if fields is self._pending_list and (listed := _kind_of_items(fields)):
            self._pending.seek(0)
            for line in self._pending:
                self._add_to_index(msgspec.json.decode(line) | listed)
        self._reset_pending(None)

    def add_event(self, record: Record) -> None:
        """Learns from an event in which an owner says what it created."""
        if self._creator_notes < _MAX_CREATOR_NOTES:
            creators = self._creators.get(record.cluster)
            creators = Creators() if creators is None else creators
            before = len(creators)
            creators.add(record)
            if added := len(creators) - before:
                self._creators[record.cluster] = creators
                self._creator_notes += added

    def find(self, record: Record, event: Json) -> Ownership:
        copied = _copied_object(event)
        if record.cluster != self._cluster:
            # Only a uid shows that a saved object is in the cluster that an event names.
            saved = self._index.find_object(record) if record.regarding_uid else None
            if not saved or saved.workload.inferred:
                index = OwnerIndex(creators=self._creators.get(record.cluster))
                return index.find_object(record, copied) or infer_ownership(record)
        found = self._index.find_object(record, copied) or infer_ownership(record)
        labels = self._index.namespace_labels(record)
        return found._replace(namespace_labels=labels) if labels else found

    def _reset_pending(self, fields: Json | None) -> None:
        self._pending_list = fields
        self._pending.seek(0)
        self._pending.truncate()

    def _add_to_index(self, value: Json) -> bool:
        # If an object is invalid, the workload of its events is inferred from its name.
        with suppress(ValueError):
            if self._bytes < _MAX_BYTES and self._index.add_json(value):
                self._bytes += _OBJECT_BYTES + len(msgspec.json.encode(value["metadata"])) // 2
                return True
        return False


def _kind_of_items(fields: Json) -> Json:
    kind = str(fields.get("kind") or "").removesuffix("List")
    return {"kind": kind, "apiVersion": fields.get("apiVersion")} if kind else {}


def _copied_object(event: Json) -> Entry | None:
    """Reads the labels and owners that kubernetes-event-exporter copies into an event."""
    reference = event.get("involvedObject") or {}
    is_copied = reference.get("labels") or reference.get("ownerReferences")
    if not is_copied or reference.get("kind") in _NEVER_KEPT:
        return None
    try:
        return entry_of(read_object({"metadata": reference}, Object))
    except ValueError:
        return None
