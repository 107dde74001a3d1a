"""The one word for how a cluster is doing, in the terminal and on the web page."""

SILENCE = "nothing has come from it lately"
"""The error of a cluster whose only fault is that it is silent."""

UNHEALTHY_STATES = {"silent": "silent", "stale": "cut off", "name_is_shared": "name shared"}
"""Each flag of a ClusterStatus that shows a fault, and that state's name. The worst is first."""


def state_of(cluster: object) -> str:
    """The worst state that a ClusterStatus shows, which is "ok" if the cluster is healthy."""
    return next((name for flag, name in UNHEALTHY_STATES.items() if getattr(cluster, flag)), "ok")
