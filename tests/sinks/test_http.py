"""The options that HTTP sinks share, against a local server."""

import asyncio
import base64
import socket
import ssl
import time
from contextlib import asynccontextmanager

import pytest
import trustme
from aiohttp import web

from kubetide.options.base import parse_options
from kubetide.options.secrets import hide, redact
from kubetide.sinks.receiver import DELIVERED, Refused, TryAgain
from kubetide.sinks.receivers.support.http import (
    MAX_REPLY_BYTES,
    HttpClient,
    HttpOptions,
    Reply,
    Request,
)


@asynccontextmanager
async def serving(answer=lambda _: web.Response(), tls=None):
    """Gives its address and the requests that it had."""
    requests = []

    async def handle(request):
        await request.read()
        requests.append(request)
        response = answer(request)
        return await response if asyncio.iscoroutine(response) else response

    runner = web.ServerRunner(web.Server(handle, handler_cancellation=True))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    try:
        yield f"http{'s' if tls else ''}://127.0.0.1:{runner.addresses[0][1]}", requests
    finally:
        await runner.cleanup()


@asynccontextmanager
async def client(**options):
    """Gives a function that sends a request."""
    plain = {key: it if isinstance(it, dict) else str(it) for key, it in options.items()}
    made = HttpClient(parse_options(plain, HttpOptions))
    try:
        yield lambda **fields: made.send(Request(b"{}", **fields))
    finally:
        await made.close()


def test_statuses_are_sorted_into_delivered_refused_passing_and_for_the_operator():
    def kind(status):
        outcome = Reply(status, b"").outcome
        return outcome.needs_operator if isinstance(outcome, TryAgain) else type(outcome)

    assert {*map(kind, (200, 202, 204))} == {type(DELIVERED)}
    assert {*map(kind, (400, 413, 422))} == {Refused}
    assert {*map(kind, (408, 429, 500, 502, 503))} == {False}
    assert {*map(kind, (301, 307, 401, 403, 404, 405, 410, 415))} == {True}
    assert Reply(400, b"Client sent an HTTP request to an HTTPS server.").outcome.needs_operator


def test_a_proxys_timeout_counts_as_one_of_ours():
    statuses = 408, 429, 502, 503, 504
    assert [each for each in statuses if Reply(each, b"").outcome.timed_out] == [408, 504]


async def test_a_redirect_is_not_followed():
    moved = web.Response(status=307, headers={"Location": "/elsewhere", "Retry-After": "7"})
    async with serving(lambda _: moved) as (url, requests), client(url=url) as send:
        reply = await send()
    assert (reply.status, reply.retry_after, len(requests)) == (307, 7, 1)


async def test_an_endless_reply_is_cut_and_a_silent_receiver_times_out():
    async def answer(request):
        response = web.StreamResponse()
        await response.prepare(request)
        while request.path == "/endless":
            await response.write(b"x" * 65536)
            await asyncio.sleep(0)
        await asyncio.Event().wait()

    async with serving(answer) as (url, _):
        async with client(url=url) as send:
            assert len((await send(path="/endless")).body) == MAX_REPLY_BYTES
        async with client(url=url, timeout="100ms") as send:
            assert await send() == TryAgain(
                "the receiver did not answer within 0.1 s", timed_out=True
            )


async def test_a_cancellation_that_comes_with_the_timeout_is_not_lost():
    loop = asyncio.get_running_loop()

    def cancel_as_the_time_runs_out():
        time.sleep(0.2)
        loop.call_soon(sending.cancel)

    silent = serving(lambda _: asyncio.Event().wait())
    async with silent as (url, _), client(url=url, timeout="300ms") as send:
        loop.call_later(0.2, cancel_as_the_time_runs_out)
        sending = asyncio.create_task(send())
        await asyncio.wait([sending])
    assert sending.cancelled()


async def test_secrets_come_from_files_and_the_environment_and_rotate(tmp_path, monkeypatch):
    token, address = tmp_path / "token", tmp_path / "url"
    monkeypatch.setenv("TEST_API_KEY", "key-from-env")
    headers = {"X-Key": {"env": "TEST_API_KEY"}, "content-type": "text/plain"}
    async with (
        serving() as (url, requests),
        client(url_file=address, bearer_token_file=token, headers=headers) as send,
    ):
        missing = await send()
        assert missing.needs_operator
        assert missing.reason == f"url_file: cannot read {address}: No such file or directory"
        for turn in ("first", "second"):
            address.write_text(f"{url}/{turn}\r\n")
            token.write_text(f"\ufeff{turn}-token\n")
            assert (await send(path="/push")).status == 200
        token.write_text("two\nlines")
        assert "line break" in (await send()).reason
    seen = [(each.path, each.headers["Authorization"], each.headers["X-Key"]) for each in requests]
    assert seen == [
        ("/first/push", "Bearer first-token", "key-from-env"),
        ("/second/push", "Bearer second-token", "key-from-env"),
    ]
    assert requests[0].headers.getall("Content-Type") == ["text/plain"]


async def test_no_credential_is_shown_even_if_the_receiver_quotes_it(tmp_path):
    def quote(request):
        plain = base64.b64decode(request.headers["Authorization"].removeprefix("Basic ")).decode()
        quoted = [request.headers["Authorization"], plain, request.url, request.path_qs]
        quoted.append(request.headers["X-Api-Key"].split()[1])
        return web.Response(status=401, text=" ".join(map(str, [*quoted, *request.query.values()])))

    (tmp_path / "password").write_text("sesame-in-a-file")
    tail = "/services/T0/sesame-in-the-path?sig=sesame-in-the-query"
    async with serving(quote) as (url, requests):
        in_url = {"url": url.replace("//", "//me:sesame-in-the-url@") + tail}
        in_file = {"url": url + tail, "username": "me", "password_file": tmp_path / "password"}
        for options in (in_url, in_file):
            async with client(**options, headers={"X-Api-Key": "Key sesame-inline"}) as send:
                reason = (await send()).outcome.reason
            assert reason.startswith("the receiver answered 401: Basic [redacted] me:[redacted]")
            assert "sesame" not in reason
    assert len({each.headers["Authorization"] for each in requests}) == 2

    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://me:sesame-word@127.0.0.1:{unheard.getsockname()[1]}{tail}"
        async with client(url=url) as send:
            reason = (await send()).reason
    assert reason.startswith("cannot reach the receiver")
    preview = HttpClient(HttpOptions(url=url, headers={"X-Key": "sesame"})).preview(Request(b""))
    assert "sesame" not in reason + preview
    assert redact("at https://u:p@hooks.test/a/b?c=d now") == "at https://hooks.test/... now"


async def test_each_request_hides_the_token_in_its_address_anew(tmp_path):
    def quote(request):
        return web.Response(status=404, text=f"no hook {request.path[1:]}")

    async with serving(quote) as (url, _), client(url_file=tmp_path / "url") as send:
        for token in ("first-token-of-a-hook", "second-token-of-a-hook", "first-token-of-a-hook"):
            (tmp_path / "url").write_text(f"{url}/{token}")
            # Newer secrets push out all that were hidden before.
            for number in range(5000):
                hide(f"other {number}")
            assert (await send()).outcome.reason == "the receiver answered 404: no hook [redacted]"


async def test_a_secret_that_a_reply_cuts_short_is_hidden(tmp_path):
    def quote(request):
        return web.Response(status=401, text=f"no '{request.headers['Authorization'][7:33]}…' here")

    async with serving(quote) as (url, _):
        # Tokens of one issuer begin alike.
        for token in ("eyJhbGciOiJSUzI1.sesame-one-and-more", "eyJhbGciOiJSUzI1.another-sesame"):
            (tmp_path / "token").write_text(token)
            async with client(url=url, bearer_token_file=tmp_path / "token") as send:
                reason = (await send()).outcome.reason
            assert reason == "the receiver answered 401: no '[redacted]' here"


async def test_a_bad_certificate_is_for_the_operator_and_mends_without_a_restart(tmp_path):
    authority, ca_file, cert_file = trustme.CA(), tmp_path / "ca.pem", tmp_path / "client.pem"
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.configure_trust(tls)
    tls.verify_mode = ssl.CERT_REQUIRED
    trustme.CA().cert_pem.write_to_path(ca_file)
    async with (
        serving(tls=tls) as (url, requests),
        client(url=url, ca_file=ca_file, cert_file=cert_file) as send,
    ):
        assert (await send()).reason.startswith(f"cert_file: cannot load {cert_file}")
        trustme.CA().issue_cert("me").private_key_and_cert_chain_pem.write_to_path(cert_file)
        untrusted = await send()
        assert untrusted.needs_operator
        assert "certificate verify failed" in untrusted.reason
        authority.cert_pem.write_to_path(ca_file)
        assert isinstance(await send(), TryAgain)
        assert requests == []
        authority.issue_cert("me").private_key_and_cert_chain_pem.write_to_path(cert_file)
        assert (await send()).status == 200


@pytest.mark.parametrize("own_path", ["", "/", "/v1/logs", "/v1/logs/"])
async def test_a_receivers_path_is_added_unless_the_url_has_it(own_path):
    async with serving() as (url, requests), client(url=url + own_path) as send:
        await send(path="/v1/logs")
    assert requests[0].path.rstrip("/") == "/v1/logs"


async def test_requests_go_through_a_proxy_that_the_file_names():
    async with serving() as (proxy, through), serving() as (url, direct):  # noqa: SIM117
        async with client(url=f"{url}/hook", proxy=proxy) as send:
            await send()
    assert ([each.raw_path for each in through], direct) == ([f"{url}/hook"], [])
