"""Who may read /metrics, and that the probes on its port need no token."""

import os
from types import SimpleNamespace

import pytest
import trustme
import urllib3

from tests.access.helpers import HURRIED
from tests.support.server import Kubetide
from tests.support.waiting import wait_until


def token_of_scraper(cluster):
    namespace = cluster.create_namespace()
    token = cluster.service_account_token(namespace, "scraper")
    account = f"--serviceaccount={namespace}:scraper"
    cluster.kubectl("create", "clusterrole", namespace, "--verb=get", "--non-resource-url=/metrics")
    cluster.kubectl("create", "clusterrolebinding", namespace, "--clusterrole", namespace, account)
    review = {
        "user": f"system:serviceaccount:{namespace}:scraper",
        "nonResourceAttributes": {"verb": "get", "path": "/metrics"},
    }
    path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    wait_until(lambda: cluster.request("POST", path, {"spec": review})["status"]["allowed"], "RBAC")
    return token


@pytest.fixture(scope="module")
def scraper(cluster):
    return token_of_scraper(cluster)


@pytest.fixture
def tls(tmp_path):
    authority, ca, pem = trustme.CA(), tmp_path / "ca.crt", tmp_path / "tls.pem"
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    return SimpleNamespace(ca=ca, flags=[f"--tls-cert={pem}", f"--tls-key={pem}"])


def get(address, path, token=None, tls=None, method="GET"):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    url = f"{'https' if tls else 'http'}://{address}{path}"
    with urllib3.PoolManager(ca_certs=tls and tls.ca, retries=False, timeout=60) as pool:
        return pool.request(method, url, headers=headers)


def test_metrics_need_their_own_right_and_tls_and_probes_need_no_token(cluster, ours, scraper, tls):
    reader = cluster.service_account_token(ours.namespace, "reader-of-all")
    cluster.grant(ours.namespace, "reader-of-all", ["get", "list", "watch"])
    flags = ["--auth=kubernetes", *tls.flags]
    with Kubetide.watching(cluster, ours.namespace, flags=flags) as server:
        tokens = [None, "made-up-token", reader, scraper]
        answers = [get(server.metrics, "/metrics", token, tls) for token in tokens]
        assert [each.status for each in answers] == [401, 401, 403, 200]
        assert [b"kubetide_" in each.data for each in answers] == [False, False, False, True]
        assert answers[0].headers["WWW-Authenticate"] == "Bearer"
        assert b'cannot get path "/metrics"' in answers[2].data
        assert get(server.metrics, "/metrics", tls=tls, method="HEAD").status == 401
        with pytest.raises(urllib3.exceptions.ProtocolError):
            get(server.metrics, "/metrics")

        for probe in ("/healthz", "/readyz"):
            assert get(server.metrics, probe, tls=tls).status == 200
        events = get(server.http, f"/v1/events?namespace={ours.namespace}", scraper, tls)
        assert events.status == 403

        logged = [
            line["decision"] for line in server.logs() if line.get("method") == "GET /metrics"
        ]
        assert logged == ["unauthenticated", "unauthenticated", "permission_denied"]
        assert scraper[-12:] not in server.output()


def test_with_metrics_auth_none_the_port_is_open_and_plain_and_events_are_not(cluster, tls):
    flags = ["--kubeconfig", cluster.kubeconfig, "--auth=kubernetes", "--metrics-auth=none"]
    with Kubetide("--demo", *flags, *tls.flags) as server:
        assert b"kubetide_" in get(server.metrics, "/metrics").data
        assert get(server.http, "/v1/events", tls=tls).status == 401


def test_metrics_can_need_a_token_while_events_do_not(cluster, scraper):
    flags = ["--kubeconfig", cluster.kubeconfig, "--metrics-auth=kubernetes"]
    with Kubetide("--demo", *flags) as server:
        statuses = [get(server.metrics, "/metrics", token).status for token in (None, scraper)]
        assert statuses == [401, 200]
        assert get(server.http, "/v1/events").status == 200


def test_probes_answer_over_tls_while_the_journal_is_being_opened(cluster, tls, tmp_path):
    # Loading from a pipe lasts until its other end is closed.
    os.mkfifo(dump := tmp_path / "events.json")
    flags = ["--kubeconfig", cluster.kubeconfig, "--auth=kubernetes", *tls.flags]
    server = Kubetide("--from-file", dump, *flags)
    try:
        server.start(wait=False)
        with dump.open("w"):
            paths = "/healthz", "/readyz", "/metrics"
            assert [get(server.metrics, path, tls=tls).status for path in paths] == [200, 503, 503]
    finally:
        server.__exit__()


def test_an_allowed_scraper_goes_on_while_the_api_server_is_down(own_cluster):
    scraper, newcomer = token_of_scraper(own_cluster), own_cluster.admin_token
    with Kubetide.watching(own_cluster, flags=["--auth=kubernetes"], constants=HURRIED) as server:
        assert get(server.metrics, "/metrics", scraper).status == 200
        own_cluster.stop_apiserver()

        def is_scraped_in_the_outage():
            assert b"kubetide_" in get(server.metrics, "/metrics", scraper).data
            return "allowed_in_outage" in server.output()

        wait_until(is_scraped_in_the_outage, "the last review to expire")
        assert get(server.metrics, "/metrics", newcomer).status == 503
