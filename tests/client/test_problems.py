"""Problems through the client, gRPC and REST, from a server that reads a dump."""

import json
import urllib.request
from contextlib import aclosing

import pytest

from kubetide.client import Client, ClientError, EventFilter
from kubetide.server.embedded import serve_dump
from tests.cli.dumps import write
from tests.feed.trouble import no_secret, started
from tests.support.released import release_0_2_0
from tests.support.server import Kubetide


@pytest.fixture(scope="module")
def dump(tmp_path_factory):
    events = [no_secret("cart", ago=300), started("cart", ago=200), no_secret("web", ago=60)]
    return write(tmp_path_factory.mktemp("problems") / "dump.jsonl", events)


@pytest.fixture(scope="module")
def server(dump):
    with Kubetide("--from-file", dump) as server:
        yield server


def rest(server, query):
    with urllib.request.urlopen(f"http://{server.http}/v1/problems?{query}", timeout=60) as answer:
        return json.load(answer)


async def test_a_list_has_ongoing_problems_first_and_is_what_rest_gives(server):
    async with Client(server.grpc, timeout=60) as client:
        listed = await client.problems(with_is_new=True)
        cart = await client.problems(EventFilter(workloads="deploy/cart"))
        first = await client.problems(limit=1)
    assert [(p.workload.name, p.cause, p.subject, p.state, p.is_new) for p in listed.problems] == [
        ("web", "missing_secret", "db", "ongoing", True),
        ("cart", "missing_secret", "db", "resolved", True),
    ]
    assert [each.id for each in cart.problems] == [listed.problems[1].id]
    assert (len(first.problems), first.total) == (1, 2)
    expected = listed.to_dict()
    window = f"since={expected['since']}&until={expected['until']}"
    assert rest(server, f"with_is_new=true&{window}") == expected


async def test_a_server_of_0_2_0_is_refused_in_plain_words(dump):
    release = release_0_2_0()
    with Kubetide("--from-file", dump, command=release.command, env=release.env) as old:
        async with Client(old.grpc, timeout=60) as client:
            for filters in ((), EventFilter(namespaces="shop")):
                with pytest.raises(ClientError, match=r"support ListProblems.*upgrade") as failure:
                    await client.problems(filters)
                assert failure.value.code == "UNIMPLEMENTED"
            with pytest.raises(ClientError, match="support WatchProblems"):
                await anext(client.watch_problems(on_retry=pytest.fail))


async def test_the_server_inside_a_command_watches_a_dumps_problems(dump):
    async with serve_dump(str(dump)) as address, Client(address, timeout=60) as client:
        found = []
        async with aclosing(client.watch_problems()) as batches:
            async for batch in batches:
                found += batch.problems
                if batch.live:
                    break
    assert [(each.workload.name, each.state) for each in found] == [("web", "ongoing")]
