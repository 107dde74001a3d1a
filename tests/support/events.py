"""Made-up core/v1 events, for tests that need no API server."""

from datetime import UTC, datetime


def stamp(seconds=None):
    moment = datetime.now(UTC) if seconds is None else datetime.fromtimestamp(seconds, UTC)
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


def make_event(name, revision, namespace="default", uid=None, at=None, **fields):
    """`fields` replace top-level fields."""
    time = stamp(at)
    return {
        "metadata": {
            "name": name,
            "namespace": namespace,
            "uid": uid or f"uid-{namespace}-{name}",
            "resourceVersion": str(revision),
            "creationTimestamp": time,
        },
        "involvedObject": {"kind": "Pod", "namespace": namespace, "name": "web-0", "uid": "pod-1"},
        "reason": "Started",
        "message": "Started container web",
        "type": "Normal",
        "count": 1,
        "firstTimestamp": time,
        "lastTimestamp": time,
    } | fields
