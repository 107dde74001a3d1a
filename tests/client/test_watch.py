"""A watch through faults, on a real API server."""

import asyncio
from contextlib import aclosing

import pytest

from kubetide.client import Client, ClientError, EventFilter
from tests.client.relay import Relay
from tests.support.server import Kubetide


@pytest.fixture(scope="module")
def server(cluster):
    with Kubetide.watching(cluster) as running:
        yield running


async def names_until(watch, last):
    names = []
    async with asyncio.timeout(90):
        while last not in names:
            names += [event.name for event in (await anext(watch)).events]
    return names


async def test_a_watch_from_now_resumes_from_its_first_cursor(cluster, namespace, server):
    failures = []
    async with Relay(server.grpc) as relay, Client(relay.address) as client:
        watch = client.watch(EventFilter(namespaces=namespace), on_retry=failures.append)
        async with aclosing(watch):
            assert not (await anext(watch)).events
            await relay.cut()
            with server.watch() as direct:
                cluster.create_event(namespace, "while-away")
                direct.until_event("while-away")
            assert await names_until(watch, "while-away") == ["while-away"]
    assert failures[0].code == "UNAVAILABLE"


async def test_a_watch_fails_over_and_back_with_no_loss_and_no_repeat(cluster, namespace, server):
    here = EventFilter(namespaces=namespace)
    with Kubetide.watching(cluster, namespace) as mortal:
        async with Relay(server.grpc) as other, Client([mortal.grpc, other.address]) as client:
            listing = await client.list(here)
            async with aclosing(client.watch(here, cursor=listing.cursor)) as watch:
                cluster.create_event(namespace, "first")
                names = await names_until(watch, "first")
                mortal.kill()
                cluster.create_event(namespace, "second")
                names += await names_until(watch, "second")
                other.refusing = True
                await other.cut()
                cluster.create_event(namespace, "third")
                mortal.start(wait=False)
                names += await names_until(watch, "third")
    assert names == ["first", "second", "third"]


async def test_a_connection_that_falls_silent_is_replaced(cluster, namespace, server):
    async with Relay(server.grpc) as relay, Client(relay.address, timeout=0.5) as client:
        failures = []
        watch = client.watch(EventFilter(namespaces=namespace), on_retry=failures.append)
        async with aclosing(watch):
            await anext(watch)
            relay.freeze()
            cluster.create_event(namespace, "unheard")
            assert await names_until(watch, "unheard") == ["unheard"]
    assert f"lost {relay.address}: no answer in 5.5 s" in map(str, failures)


async def test_gaps_reach_the_caller(cluster, namespace, server):
    async with Client(server.grpc) as client:
        before = (await client.list(EventFilter(namespaces=namespace))).cursor
    event = cluster.create_event(namespace)
    cluster.delete_event(event)
    with Kubetide.watching(cluster, namespace) as newcomer:
        async with Client(newcomer.grpc) as client, aclosing(client.watch(cursor=before)) as watch:
            (gap,) = (await anext(watch)).gaps
    assert (gap.kind, gap.namespace) == ("expired", namespace)
    assert gap.until is not None


async def test_raising_from_on_retry_gives_up(server):
    def give_up(error):
        raise error

    async with Relay(server.grpc) as relay, Client(relay.address) as client:
        relay.refusing = True
        with pytest.raises(ClientError, match="cannot reach"):
            await anext(client.watch(on_retry=give_up))


async def test_cancelling_works_even_as_the_connection_breaks(namespace, server):
    # grpclib alone would turn this cancellation into a lost connection, to be retried.
    async with Client(server.grpc) as client:
        watch = client.watch(EventFilter(namespaces=namespace))
        await anext(watch)
        reading = asyncio.ensure_future(anext(watch))
        for _ in range(5):
            await asyncio.sleep(0)
        reading.cancel()
        await client.close()
        with pytest.raises(asyncio.CancelledError):
            await reading
