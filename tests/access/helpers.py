"""Readers with real tokens, and both kinds of client."""

import json
from dataclasses import dataclass

import grpc
import pytest
import urllib3

# Constants with which the product's checks come round in a fraction of a second.
HURRIED = {
    "kubetide.access.reviews.ACCEPTED_SECONDS": 0.1,
    "kubetide.access.reviews.REFUSED_SECONDS": 0.1,
    "kubetide.access.tls.POLL_SECONDS": 0.1,
    "kubetide.feed.watch.HEARTBEAT_SECONDS": 0.1,
    "kubetide.feed.watch.RECHECK_SECONDS": 0.1,
}


@dataclass
class Team:
    """A new namespace, and an account named reader with rights on its events."""

    namespace: str
    token: str
    grant: object

    @classmethod
    def create(cls, cluster, verbs=("list", "watch")):
        namespace = cluster.create_namespace()
        token = cluster.service_account_token(namespace, "reader")
        return cls(namespace, token, cluster.grant(namespace, "reader", verbs, namespace))


def refusal(call, *arguments, **fields):
    """The name of the status with which a gRPC call fails, and its message."""
    with pytest.raises(grpc.RpcError) as failure:
        call(*arguments, **fields)
    return failure.value.code().name, failure.value.details()


def fetch(server, path, token=None, method="GET", headers=None):
    """A response whose body has not been read."""
    bearer = {"Authorization": f"Bearer {token}"} if token else {}
    return urllib3.request(
        method,
        f"http://{server.http}{path}",
        headers=headers or bearer,
        preload_content=False,
        retries=False,
        timeout=60,
    )


def sse_error(response):
    """Reads a stream to its end, and gives the text of the error that ended it."""
    *_, last = response.read().decode().strip().split("\n\n")
    assert "event: error" in last
    return json.dumps(json.loads(last.partition("data: ")[2]))
