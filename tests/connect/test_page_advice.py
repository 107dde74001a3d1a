"""What the page of `kubetide ui` says of its source, and when its way to the cluster fails."""

import asyncio
import re

import pytest
import urllib3
from playwright.sync_api import expect

from tests.client.relay import Relay
from tests.connect.helpers import BOTH_ROLES, KEPT, OWN_EVENTS, of
from tests.http.page.browser import Tab, chromium
from tests.support.processes import free_port
from tests.support.waiting import wait_until

pytestmark = pytest.mark.integration

SIGNED_OUT = "Your sign-in to the cluster has ended"


def open_table(browser, until):
    tab = Tab(browser.new_page())
    tab.page.goto(re.search(r"http://\S+", until("Ctrl-C"))[0])
    tab.button("Table").click()
    return tab


def end_sign_in(cluster, namespace, person):
    cluster.request("DELETE", f"/api/v1/namespaces/{namespace}/serviceaccounts/{person.name}")
    headers = {"Authorization": f"Bearer {person.token}"}
    with urllib3.PoolManager(ca_certs=str(cluster.ca_file), headers=headers) as http:
        wait_until(lambda: http.request("GET", f"{cluster.url}/api").status == 401, "a refusal")


def hide_an_object_on_an_older_release(tab):
    # This is how 0.2.0 answers.
    message = "exclude: there is no such parameter; did you mean exclude_uid?"
    refusal = {"code": 3, "status": "INVALID_ARGUMENT", "message": message}
    tab.page.route(
        re.compile("[?&]exclude="), lambda route: route.fulfill(status=400, json=refusal)
    )
    tab.search("-pod/web-1")
    expect(tab.placeholder).to_contain_text("The release is older than this page")
    expect(tab.placeholder).to_contain_text("to hide one object or workload. Upgrade the release")
    expect(tab.placeholder).not_to_contain_text("did you mean")
    tab.page.go_back()
    expect(tab.connection).to_have_text("Live")


async def through_relay(cluster, contexts, person, steps):
    """Runs `steps(browser, relay, cut)`, with a relay between the kubeconfig and the cluster."""
    loop = asyncio.get_running_loop()
    async with Relay(f"127.0.0.1:{cluster.port}") as relay:
        contexts(prod=of(person, server=f"https://{relay.address}"))

        def cut():
            asyncio.run_coroutine_threadsafe(relay.cut(), loop).result()

        def run():
            with chromium() as browser:
                steps(browser, relay, cut)

        await asyncio.to_thread(run)


async def test_with_no_release_the_page_says_what_is_read_and_when_the_sign_in_ends(
    cluster, contexts, namespace, person, started
):
    cluster.create_event(namespace, message="mine")

    def steps(browser, _, cut):
        with started(f"ui --no-browser --release nowhere/kubetide -n {namespace}") as until:
            tab = open_table(browser, until)
            tab.button("Clear all").click()
            expect(tab.notices).to_contain_text(f"Only the namespace {namespace} is read")
            expect(tab.page.get_by_placeholder(f"Only {namespace}")).to_be_visible()
            tab.page.locator("#range").click()
            tab.button("All history").click()
            tab.search("yesterday's crash")
            expect(tab.placeholder).to_contain_text(OWN_EVENTS.removesuffix(" has"))

            end_sign_in(cluster, namespace, person)
            cut()
            expect(tab.connection).to_have_text("Signed out")
            expect(tab.notices).to_contain_text(SIGNED_OUT)
            assert tab.problems == []

    await through_relay(cluster, contexts, person.reading(namespace), steps)


async def test_with_a_release_each_failure_gets_its_own_advice(
    cluster, contexts, release, namespace, person, started
):
    command = f"ui --no-browser --port {free_port()}"

    def steps(browser, relay, cut):
        with started(command) as until:
            old = open_table(browser, until)
            expect(old.messages.get_by_text(KEPT)).to_be_visible()
            relay.refusing = True
            cut()
            expect(old.connection).to_have_text("No API server")
            expect(old.notices).to_contain_text("The Kubernetes API server is not answering.")
            relay.refusing = False
            expect(old.connection).to_have_text("Live")
        expect(old.notices).to_contain_text("kubetide ui is not answering")

        with started(command) as until:
            tab = open_table(browser, until)
            expect(old.notices).to_contain_text("from an earlier run of kubetide ui")
            old.button("Clear all").click()
            expect(old.placeholder).to_contain_text("from an earlier run of kubetide ui")

            expect(tab.connection).to_have_text("Live")
            hide_an_object_on_an_older_release(tab)
            end_sign_in(cluster, namespace, person)
            cut()
            expect(tab.connection).to_have_text("Signed out")
            expect(tab.notices).to_contain_text(SIGNED_OUT)

            # The release's own refusal comes only when its token is renewed, minutes later.
            refusal = {"status": "UNAUTHENTICATED", "message": "cannot renew the token"}
            tab.page.route("**/v1/**", lambda route: route.fulfill(status=401, json=refusal))
            expect(tab.placeholder).to_contain_text(SIGNED_OUT)
            expect(tab.placeholder.locator("input")).to_have_count(0)

            message = "you may not sign in as kubetide-reader, which needs `create`"
            denial = {"status": "PERMISSION_DENIED", "message": message}
            tab.page.route("**/v1/**", lambda route: route.fulfill(status=403, json=denial))
            tab.button("Try again").click()
            expect(tab.placeholder).to_contain_text("You may no longer sign in to this release")
            expect(tab.placeholder).to_contain_text(message)
            expect(tab.placeholder.locator("input")).to_have_count(0)
            assert tab.problems == old.problems == []

    await through_relay(cluster, contexts, person.bound_to(*BOTH_ROLES), steps)
