"""The page's list of problems: from a dump, from the demo and from a cluster."""

import json

import pytest
from playwright.sync_api import expect

from tests.http.page.dumps import NEW, at, event, serving, warning
from tests.http.page.test_accessibility import violations
from tests.support.server import Kubetide

pytestmark = pytest.mark.integration

MARKUP = "<img src=x onerror=alert(1)>"
RECORDER = {"reportingComponent": "kubetide.dev/recorder"}
CHANGE = "Template changed by helm: image of app from web:1 to web:2."
NO_IMAGE = 'Failed to pull image "web:2": not found'
ON_NODE = {"source": {"host": "node-7"}}
LOST = [f"app{letter}" for letter in "abcde"]
EVENTS = [
    event("shop", 0, "web", "TemplateChanged", CHANGE, "Deployment", "apps/v1", **RECORDER),
    warning("shop", 600, f"{NEW}-x7k2p", "Failed", NO_IMAGE, until=900, count=5),
    *(
        warning(name, 700, f"{name}-0", "NodeNotReady", "Node is not ready", **ON_NODE)
        for name in LOST
    ),
    warning(
        "data", 100, "db-0", "FailedScheduling", "0/3 nodes are available: 3 Insufficient cpu."
    ),
    event("data", 400, "db-0", "Scheduled", "Assigned to node-1"),
    warning("odd", 800, "one-0", MARKUP, f"{MARKUP}\u202e" + "x" * 500),
    warning("drain", -30_000, "db-0", "FailedScheduling", "no nodes available to schedule pods"),
    event("calm", 900, "idle-0", "Pulled", "Pulled image idle:1"),
    *(
        warning("many", -9000 - each, f"job{each}", "Odd", "Odd", "Deployment", "apps/v1")
        for each in range(205)
    ),
]
WINDOW = {"view": "problems", "since": at(-60), "until": at(960), "tz": "utc"}


@pytest.fixture(scope="module")
def server(browser):
    with serving(EVENTS) as server:
        yield server


def cards(tab):
    return tab.page.locator("#problems article")


def pressed_mode(tab):
    return tab.page.locator("#modes [aria-pressed=true]")


def test_only_an_address_with_no_parameters_opens_on_problems(tab, server):
    for query, mode in [
        ("", "Problems"),
        ("?utm_source=chat", "Problems"),
        ("?namespace=shop", "Table"),
        ("?exclude_reason=Odd", "Table"),
        ("?since=all", "Table"),
        ("?tz=utc", "Table"),
        ("?group_by=node", "Table"),
        ("?view=unknown", "Table"),
        ("?view=timeline", "Timeline"),
        ("?view=problems&namespace=shop", "Problems"),
    ]:
        tab.page.goto(f"http://{server.http}/{query}")
        expect(pressed_mode(tab)).to_have_text(mode)


def test_filters_apply_and_never_change_the_mode(tab, server):
    tab.page.goto(f"http://{server.http}/")
    tab.search("namespace:shop")
    expect(cards(tab)).to_have_count(1)
    assert tab.view == {"namespace": ["shop"], "view": ["problems"]}
    tab.button("Table").click()
    tab.button("Clear all").click()
    assert tab.view == {"view": ["table"]}
    expect(tab.rows.first).to_be_visible()


def test_problems_come_in_the_servers_order_and_one_cause_is_one_card(tab, server):
    with tab.page.expect_response("**/v1/problems?*") as answer:
        tab.open(server, **WINDOW)
    problems = answer.value.json()["problems"]
    in_order = sorted(problems, key=lambda each: each["incident"])
    titles = dict.fromkeys(f"{each['title']} · {each['subject']}" for each in in_order)
    expect(cards(tab).locator("h2")).to_have_text([*titles])
    expect(tab.shown).to_contain_text("8 problems, 7 ongoing")

    node, image, _, scheduling = cards(tab).all()
    expect(node.locator("header")).to_contain_text("node-75 workloads")
    expect(node.locator(".workload:visible")).to_have_count(3)
    node.get_by_text("2 more workloads").click()
    expect(node.locator(".workload:visible")).to_have_count(5)

    told = next(each for each in problems if each["cause"] == "image_not_found")
    for text in ("Deployment/web", told["summary"], told["nextStep"], told["command"]):
        expect(image).to_contain_text(text)
    expect(image.locator(".when")).to_contain_text("Ongoing since 2024-03-01 22:10:00")
    expect(image.locator(".change")).to_have_text(f"10 min before: {CHANGE}")
    expect(scheduling.locator(".badge")).to_have_text("Resolved")
    expect(scheduling.locator(".ending")).to_contain_text("Ended 2024-03-01 22:06:40")


def test_the_keyboard_reaches_the_evidence_and_a_timeline_that_marks_the_change(tab, server):
    tab.open(server, **WINDOW | {"since": at(500), "namespace": "shop"})
    expect(cards(tab)).to_have_count(1)
    tab.press("j", "Tab", "Tab", "Enter", "Tab", "Enter")
    expect(tab.detail.locator(".text")).to_have_text(NO_IMAGE)
    expect(tab.detail.locator("pre")).to_be_visible()
    tab.press("Escape")
    expect(tab.button("2024-03-01 22:15:00 Failed \N{MULTIPLICATION SIGN}5")).to_be_focused()

    tab.press(*["Shift+Tab"] * 3, "Enter")
    expect(tab.page.locator(".mark.change")).to_have_count(1)
    expect(tab.page.locator(".change-line")).to_have_count(3)
    expect(tab.lanes).to_have_count(3)
    assert (tab.view["workload"], tab.view["since"]) == (["Deployment/web"], [at(-60)])
    tab.page.go_back()
    expect(cards(tab)).to_be_visible()


def test_no_problems_says_what_was_looked_at(tab, server):
    tab.open(server, **WINDOW, namespace="calm")
    expect(tab.placeholder).to_contain_text("21:59:00 \N{EN DASH} 22:16:00 · namespace calm.")
    tab.button("Show events").click()
    expect(tab.messages).to_have_text(["Pulled image idle:1"])


def test_a_dumps_problems_stand_as_they_did_when_it_was_saved(tab, server):
    tab.open(server, view="problems", namespace="shop", since="15m")
    expect(tab.placeholder).to_contain_text("No problems")
    expect(tab.notices).to_contain_text("counted back from now")
    tab.button("Search all history").click()
    expect(cards(tab).locator(".badge")).to_have_text("Ongoing")
    expect(tab.notices).to_have_text("“Ongoing” means at the end of the saved events, and not now.")
    tab.open(server, **WINDOW)
    expect(tab.notices).to_contain_text("“Ongoing” means at the end of this range")


def test_a_quiet_problem_is_not_said_to_have_ended(tab, server):
    tab.open(server, view="problems", namespace="many", workload="Deployment/job0")
    expect(cards(tab).locator(".badge")).to_have_text("No longer reported")
    expect(cards(tab).locator(".ending")).to_have_text("It is no longer reported.")
    expect(tab.notices).to_be_empty()


def test_a_pod_that_has_just_begun_to_wait_is_possibly_transient(tab, server):
    tab.open(server, view="problems", namespace="drain", since=at(-30_060), until=at(-29_900))
    expect(cards(tab).locator(".badge")).to_have_text("Possibly transient")


def test_no_empty_table_is_shown_while_the_problems_load(tab, server):
    held = []
    tab.page.route("**/v1/problems?*", lambda route: held.append(route))
    with tab.page.expect_request("**/v1/problems?*"):
        tab.open(server, **WINDOW)
    expect(tab.connection).to_have_text("Loading")
    expect(tab.page.locator("#overview:visible, #grid:visible")).to_have_count(0)
    held[0].continue_()
    expect(cards(tab).first).to_be_visible()


def test_a_list_that_is_cut_off_says_so(tab, server):
    tab.open(server, view="problems", namespace="many")
    expect(tab.notices).to_contain_text("Only the first 200 of 205 problems are shown.")


def test_event_text_stays_text_and_fits_a_phone(phone, server):
    phone.open(server, **WINDOW, namespace="odd")
    cards(phone).get_by_text("Evidence").click()
    expect(cards(phone).locator("h2")).to_contain_text(MARKUP)
    expect(cards(phone).locator("details")).to_contain_text(f"{MARKUP}\\u202e")
    expect(cards(phone).locator("img")).to_have_count(0)
    assert phone.page.locator("#problems").evaluate("list => list.scrollWidth <= list.clientWidth")


@pytest.mark.parametrize(("device", "theme"), [("tab", "light"), ("phone", "dark")])
def test_the_list_breaks_no_rule_of_accessibility(request, server, device, theme):
    tab = request.getfixturevalue(device)
    tab.page.emulate_media(color_scheme=theme)
    tab.open(server, **WINDOW)
    cards(tab).get_by_text("Evidence").first.click()
    expect(tab.page.locator("[aria-busy=true]")).to_have_count(0)
    assert violations(tab) == []


def test_a_server_that_cannot_list_problems_says_so_and_offers_its_events(tab, server):
    refusal = json.dumps({"status": "NOT_FOUND", "message": "no such path"})
    tab.page.route("**/v1/problems?*", lambda route: route.fulfill(status=404, body=refusal))
    tab.open(server, **WINDOW)
    expect(tab.placeholder).to_contain_text("The problems could not be readno such path")
    tab.button("Show events").click()
    expect(tab.rows.first).to_be_visible()


def test_the_list_follows_a_cluster_and_says_when_it_cannot(tab, cluster, namespace):
    def warn(message):
        cluster.create_event(namespace, type="Warning", reason="Failed", message=message)

    with Kubetide.watching(cluster, flags=[f"--namespace={namespace}"]) as server:
        tab.page.goto(f"http://{server.http}/")
        expect(tab.placeholder).to_contain_text(f"Looked at: Last hour · namespace {namespace}.")
        warn(NO_IMAGE)
        cards(tab).get_by_text("Evidence").click()

        tab.page.route("**/v1/problems?*", lambda route: route.abort())
        expect(tab.notices).to_contain_text("These problems may be out of date.")
        warn(NO_IMAGE)
        tab.page.unroute("**/v1/problems?*")
        expect(cards(tab)).to_contain_text("2 occurrences")
        expect(tab.connection).to_have_text("Live")
        expect(cards(tab).get_by_text("Evidence")).to_be_focused()
        expect(cards(tab).locator("details p").first).to_be_visible()


def test_a_hub_names_each_problems_cluster_and_the_cluster_that_is_silent(tab):
    with Kubetide("--demo", "--demo-clusters=3") as server:
        tab.page.goto(f"http://{server.http}/")
        expect(tab.notices).to_contain_text("No new events have come from staging-ap-south-1")
        oom = cards(tab).filter(has_text="out of memory").first
        expect(oom.locator(".where")).to_contain_text("shop · prod-eu-west-1")
        oom.locator(".workload").click()
        expect(tab.page.locator(".mark.change").first).to_be_visible()
        assert tab.view["cluster"] == ["prod-eu-west-1"]
