"""A real Prometheus scrapes the chart's pod, with nothing but what the ServiceMonitor tells it.

The operator is not run. `scrape_config` does its part, following its pkg/prometheus/promcfg.go.
"""

import base64
import json
from contextlib import closing

import pytest
import trustme
import urllib3

from tests.support.control_plane import ApiError, ControlPlane
from tests.support.prometheus import Prometheus
from tests.support.released import release_0_2_0
from tests.support.waiting import wait_until
from tests.system.chart.helm import CHART, Manifest, Release
from tests.system.chart.pod import Pod

pytestmark = pytest.mark.integration

MONITORED = {"serviceMonitor": {"enabled": True, "interval": "1s"}}
SERVICE_MONITORS = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "servicemonitors.monitoring.coreos.com"},
    "spec": {
        "group": "monitoring.coreos.com",
        "scope": "Namespaced",
        "names": {"kind": "ServiceMonitor", "plural": "servicemonitors"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {
                    "openAPIV3Schema": {
                        "type": "object",
                        "x-kubernetes-preserve-unknown-fields": True,
                    }
                },
            }
        ],
    },
}


@pytest.fixture(scope="module")
def cluster():
    """With the controller manager, which writes the account's token into the chart's Secret."""
    with ControlPlane(controllers=True) as running:
        definition = json.dumps(SERVICE_MONITORS)
        running.kubectl("create", "--validate=false", "--filename=-", stdin=definition)
        running.kubectl("wait", "--for=condition=Established", "--filename=-", stdin=definition)
        yield running


def secret_value(release, selector):
    def read():
        return release.get("secrets", selector["name"]).get("data", {}).get(selector["key"])

    return base64.b64decode(wait_until(read, f"{selector} to be written", timeout=120)).decode()


def scrape_config(pod, directory):
    release = pod.release
    (endpoint,) = release.manifest.one("ServiceMonitor")["spec"]["endpoints"]
    ports = release.get("services", "kubetide-headless")["spec"]["ports"]
    (port,) = (each["port"] for each in ports if each["name"] == endpoint["port"])
    config = {
        "job_name": "kubetide",
        "scheme": endpoint["scheme"],
        "scrape_interval": endpoint["interval"],
        "honor_labels": endpoint["honorLabels"],
        "static_configs": [{"targets": [f"127.0.0.1:{port}"]}],
    }
    if authorization := endpoint.get("authorization"):
        token = secret_value(release, authorization["credentials"])
        config["authorization"] = {"type": "Bearer", "credentials": token}
    if tls := endpoint.get("tlsConfig"):
        if source := tls["ca"].get("configMap"):
            authority = release.get("configmaps", source["name"])["data"][source["key"]]
        else:
            authority = secret_value(release, tls["ca"]["secret"])
        (ca_file := directory / "ca.crt").write_text(authority)
        config["tls_config"] = {"ca_file": str(ca_file), "server_name": tls["serverName"]}
    return config


def assert_prometheus_counts_an_event(pod, namespace, directory):
    pod.release.cluster.create_event(namespace)
    with closing(Prometheus(directory, [scrape_config(pod, directory)])) as prometheus:
        counted = f'sum(kubetide_events_total{{namespace="{namespace}"}})'
        wait_until(lambda: prometheus.query(counted) == [1], "the event's count", timeout=120)


def status_of(pod, address, path, token=None):
    authority = pod.release.get("configmaps", "kubetide-ca")["data"]["ca.crt"]
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    with urllib3.PoolManager(ca_cert_data=authority, retries=False, timeout=60) as pool:
        return pool.request("GET", f"https://{address}{path}", headers=headers).status


def test_with_audiences_the_charts_account_reads_metrics_and_nothing_else(cluster, tmp_path):
    release, namespace = Release(cluster), cluster.create_namespace()
    values = {"namespaces": [namespace], "auth": {"audiences": ["kubetide"]}}
    with Pod(release, **MONITORED, **values) as pod:
        assert_prometheus_counts_an_event(pod, namespace, tmp_path)
        assert status_of(pod, pod.metrics, "/metrics") == 401
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            assert pod.probe(probe) == 200

        token = scrape_config(pod, tmp_path)["authorization"]["credentials"]
        with pytest.raises(ApiError, match=": 403 "):
            cluster.request("GET", f"/api/v1/namespaces/{namespace}/events", token=token)
        # A token from a Secret passes the audiences only as a scraper's, even with more rights.
        cluster.grant(release.namespace, "kubetide-metrics", ["list"], namespace)
        assert status_of(pod, pod.metrics, "/metrics", token) == 200
        assert status_of(pod, pod.http, f"/v1/events?namespace={namespace}", token) == 401
        # A token that could have had the audience must have it.
        for audiences, status in ((["kubetide"], 200), ([], 401)):
            made = cluster.service_account_token(release.namespace, "kubetide-metrics", audiences)
            assert status_of(pod, pod.metrics, "/metrics", made) == status


class UpgradedRelease(Release):
    """Is installed from the chart of 0.2.0, and then upgraded with --reuse-values."""

    def install(self, **values):
        released, unchecked = release_0_2_0(), "--disable-openapi-validation"
        self._helm("install", self.name, released.chart, unchecked, values=values)
        self._helm("upgrade", self.name, CHART, unchecked, "--reuse-values")
        self.manifest = Manifest(self._helm("get", "manifest", self.name))
        return self


def test_scraping_goes_on_after_an_upgrade_that_reuses_the_values(cluster, tmp_path):
    with Pod(UpgradedRelease(cluster), **MONITORED) as pod:
        assert_prometheus_counts_an_event(pod, cluster.create_namespace(), tmp_path)
        assert status_of(pod, pod.metrics, "/metrics") == 401


@pytest.mark.parametrize("names_its_ca", [False, True])
def test_a_certificate_of_the_users_own_is_verified(cluster, tmp_path, names_its_ca):
    release, authority = Release(cluster), trustme.CA()
    issued = authority.issue_cert(f"kubetide.{release.namespace}.svc")
    pems = {"tls.crt": issued.cert_chain_pems[0], "tls.key": issued.private_key_pem}
    data = {name: pem.bytes().decode() for name, pem in pems.items()}
    secret = {"metadata": {"name": "mine"}, "stringData": data}
    cluster.request("POST", release.path("secrets"), secret)
    ca = authority.cert_pem.bytes().decode() if names_its_ca else ""
    with Pod(release, **MONITORED, tls={"existingSecret": "mine", "ca": ca}) as pod:
        assert_prometheus_counts_an_event(pod, cluster.create_namespace(), tmp_path)


@pytest.mark.parametrize(
    "values",
    [
        {"tls": {"enabled": False}},
        {"auth": {"metrics": "none"}},
        {"auth": {"enabled": False, "metrics": "kubernetes"}},
    ],
    ids=["no TLS", "open metrics", "open events"],
)
def test_the_monitor_follows_the_settings_for_tls_and_auth(cluster, tmp_path, values):
    with Pod(Release(cluster), **MONITORED, **values) as pod:
        assert_prometheus_counts_an_event(pod, cluster.create_namespace(), tmp_path)
