"""`kubetide ui`: the page, through a kubeconfig's connection."""

import asyncio
import os
import re
import signal
import socket
import subprocess

import pytest
import urllib3

from kubetide.apiserver.connection import connect
from kubetide.apiserver.credentials import Credentials
from kubetide.connect.cluster import ClusterAccess, Port
from kubetide.connect.page import serve_page
from kubetide.connect.release import ReleaseName, find_release
from kubetide.connect.sign_in import ReaderTokens
from tests.connect.helpers import BOTH_ROLES, KEPT, of
from tests.http.page.browser import chromium
from tests.support.server import KUBETIDE
from tests.support.waiting import wait_until


def test_the_page_is_signed_in_for_whoever_has_its_address_and_nobody_else(
    contexts, release, person, started
):
    contexts(prod=of(person.bound_to(*BOTH_ROLES)))
    with started("ui --no-browser") as until, urllib3.PoolManager(retries=False) as http:
        origin, secret, query = re.search(r"(http://\S+?)/(\w+)/(\S+)", until("Ctrl-C")).groups()
        assert origin.startswith("http://127.0.0.1:")
        assert query == f"?namespace={release.watched}&view=problems"
        query = query.removesuffix("&view=problems")
        assert b"<title>" in http.request("GET", f"{origin}/{secret}/").data
        events = f"{origin}/{secret}/v1/events{query}"
        assert KEPT in http.request("GET", events).data.decode()
        stream = f"{origin}/{secret}/v1/events/watch{query}&earliest=true"
        with http.request("GET", stream, preload_content=False) as watch:
            assert any(KEPT.encode() in chunk for chunk in watch.read_chunked())

        for url, headers in [
            (f"{origin}/", {}),
            (f"{origin}/v1/events{query}", {}),
            (events.replace(secret, "0" * len(secret)), {}),
            (events, {"Host": "rebound.example"}),
            (events, {"Origin": "http://127.0.0.1:1"}),
            (events, {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "empty"}),
        ]:
            refused = http.request("GET", url, headers=headers)
            assert refused.status == 403
            assert secret.encode() not in refused.data


async def test_a_lost_right_to_the_readers_token_is_not_called_an_ended_sign_in(
    contexts, release, person
):
    kubeconfig = contexts(prod=of(person.bound_to("kubetide-connect")))
    async with connect(Credentials(kubeconfig)) as server:
        tokens = ReaderTokens(server, ReleaseName(), await find_release(server, ReleaseName()))
        no_port = Port(route_to=None, pods=None)
        access = ClusterAccess(no_port, no_port, tokens, namespaces=[])
        with socket.create_server(("127.0.0.1", 0)) as listener:
            async with serve_page(access, listener) as page:
                answer = await asyncio.to_thread(urllib3.request, "GET", f"{page}v1/events")
    assert (answer.status, answer.json()["status"]) == (403, "PERMISSION_DENIED")
    assert answer.json()["message"].startswith(
        "you may not sign in as kubetide-reader, which needs"
    )


def test_the_browser_is_handed_a_private_file_and_the_page_needs_no_release(
    cluster, contexts, namespace, started, tmp_path, monkeypatch
):
    contexts(dev={"user": {"token": cluster.admin_token}})
    cluster.create_event(namespace, message="on the page")
    browser = tmp_path / "browser"
    browser.write_text(
        '#!/bin/sh\nf=${1#file://}\necho "$(stat -c %a "$f") $(cat "$f") opened" >&2\n'
    )
    browser.chmod(0o700)
    monkeypatch.setenv("BROWSER", str(browser))
    with started(f"ui --release nowhere/kubetide -n {namespace}") as until:
        page = re.search(r'(?m)^600 .*url=([^"?]+)', until(" opened"))[1]
        assert b"on the page" in urllib3.request("GET", f"{page}v1/events").data


@pytest.mark.integration
def test_a_browser_goes_from_that_file_to_live_events(
    cluster, contexts, release, person, started, monkeypatch
):
    contexts(prod=of(person.bound_to(*BOTH_ROLES)))
    monkeypatch.setenv("BROWSER", "echo %s opened")
    with started("ui") as until, chromium() as browser:
        page = browser.new_page()
        page.goto(re.search(r"file://\S+", until(" opened"))[0], wait_until="commit")
        page.get_by_text("Looked at: Last hour").wait_for()
        page.get_by_role("button", name="Table").click()
        page.get_by_text(KEPT).first.wait_for()
        cluster.create_event(release.watched, message="while looking")
        page.get_by_text("while looking").first.wait_for()
        # The release is never asked to compare values, so it may be one that can't.
        page.get_by_label("Search", exact=True).fill("kind:pdo")
        page.keyboard.press("Enter")
        page.get_by_role("button", name="kind:Pod", exact=True).wait_for()


def test_closing_the_terminal_removes_the_copy_of_the_events(
    cluster, contexts, namespace, tmp_path_factory
):
    contexts(dev={"user": {"token": cluster.admin_token}})
    folder = tmp_path_factory.mktemp("ui")
    terminal, inside = os.openpty()
    # A session's leader gains the first terminal that it opens, and is told when that closes.
    shell = ["sh", "-c", f'exec "$@" <>{os.ttyname(inside)} >&0 2>&0', "sh"]
    process = subprocess.Popen(
        [*shell, *KUBETIDE, "ui", "--no-browser", "--release=nowhere/kubetide", "-n", namespace],
        env=os.environ | {"TMPDIR": str(folder)},
        start_new_session=True,
        # If the tests run under `nohup`, the command would inherit that and ignore the signal.
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    )
    try:
        with open(terminal, "rb", buffering=0) as screen, open(inside, "rb"):
            os.set_blocking(terminal, False)
            shown = bytearray()
            wait_until(lambda: shown.extend(screen.read() or b"") or b"Ctrl-C" in shown, "ui", 90)
            assert list(folder.glob("*/journal.db"))
        assert process.wait(30) == 128 + signal.SIGHUP
        assert list(folder.iterdir()) == []
    finally:
        process.kill()
        process.wait()
