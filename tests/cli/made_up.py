"""A dump of made-up events, from one night in May 2024."""

import json

HOSTILE = "\x1b[2J\x1b]0;title\x07 \x9b31m \u202eright\r\n[bold]markup[/bold] \x7f"
FILLER = 450


def _event(name, namespace, about, reason, clock, count=1, kind="Normal", message=None):
    about_kind, about_name = about.split("/")
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"namespace": namespace, "name": name, "uid": name},
        "involvedObject": {"kind": about_kind, "name": about_name},
        "type": kind,
        "reason": reason,
        "message": message or f"message of {name}",
        "source": {"component": "kubelet" if about_kind == "Pod" else "controller", "host": name},
        "count": count,
        "firstTimestamp": f"2024-05-01T{clock}Z",
        "lastTimestamp": f"2024-05-01T{clock}Z",
    }


def write_dump(path):
    events = [
        _event(f"f{n}", "bulk", "Job/filler", "Filler", f"00:{n // 60:02}:{n % 60:02}")
        for n in range(FILLER)
    ]
    events += [
        _event("scaled", "shop", "Deployment/web", "ScalingReplicaSet", "01:00:00"),
        _event("created", "shop", "ReplicaSet/web-5d", "SuccessfulCreate", "02:00:00"),
        _event("crash", "shop", "Pod/web-5d-x", "BackOff", "03:00:00", 500, "Warning"),
        _event(
            "policy", "bank", "NetworkPolicy/deny", "Synced", "04:00:00", message="界 wide " * 30
        ),
        _event("hostile", "odd", "Pod/\x1b[31m", "Bad\x1b[0m", "05:00:00", message=HOSTILE),
    ]
    path.write_text("\n".join(map(json.dumps, events)))
    return path
