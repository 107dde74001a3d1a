"""A plain HTTP client for a running kubetide."""

import json
from contextlib import contextmanager

import urllib3


def get(server, path, method="GET", **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return urllib3.request(method, f"http://{server.http}{path}", headers=headers, timeout=60)


@contextmanager
def sse(server, query, **headers):
    """Gives the stream's messages, each a dict of its fields with `data` decoded."""

    def messages():
        fields = {}
        for line in response:
            if line == b"\n":
                yield fields | {"data": json.loads(fields["data"])}
                fields = {}
            else:
                name, _, fields[name] = line.decode().rstrip("\n").partition(": ")

    url = f"http://{server.http}/v1/events/watch?{query}"
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    with urllib3.PoolManager() as pool:
        response = pool.request("GET", url, headers=headers, preload_content=False, timeout=60)
        try:
            assert response.headers["Content-Type"] == "text/event-stream"
            yield messages()
        finally:
            response.close()


def backlog(messages):
    """The events up to the first live message, and that message's id."""
    events = []
    for message in messages:
        assert message["id"] == message["data"]["cursor"]
        events += message["data"]["events"]
        if message["data"]["live"]:
            return events, message["id"]
    raise EOFError
