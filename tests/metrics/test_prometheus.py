"""A real Prometheus, scraping two replicas as it would in a cluster."""

import json
from contextlib import closing
from functools import partial

import pytest
import urllib3

from tests.support.processes import Daemon, free_port
from tests.support.server import Kubetide
from tests.support.tools import tool
from tests.support.waiting import wait_until

VARIABLES = {
    "$job": "kubetide",
    "$namespace": ".*",
    "$instance": ".*",
    "$__range": "1h",
    "$__rate_interval": "1h",
}


class Prometheus:
    def __init__(self, directory, replicas):
        self.address = f"127.0.0.1:{free_port()}"
        targets = {"targets": [each.metrics for each in replicas], "labels": {"namespace": "ops"}}
        # Each job has its own connections, so the second stands for the other of an HA pair.
        jobs = [
            {"job_name": name, "honor_labels": True, "static_configs": [targets]}
            for name in ("kubetide", "twin")
        ]
        config = directory / "prometheus.yml"
        config.write_text(json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": jobs}))
        flags = [f"--config.file={config}", f"--web.listen-address={self.address}"]
        command = [tool("prometheus"), *flags, f"--storage.tsdb.path={directory / 'data'}"]
        self._daemon = Daemon(command, directory / "prometheus.log")
        self.close = self._daemon.kill

    def query(self, expression):
        self._daemon.check_alive()
        url = f"http://{self.address}/api/v1/query"
        try:
            response = urllib3.request("GET", url, fields={"query": expression}, timeout=60)
        except urllib3.exceptions.HTTPError:
            return []
        if response.status == 503:
            return []
        assert response.status == 200, f"{expression}: {response.data}"
        return [float(each["value"][1]) for each in response.json()["data"]["result"]]


def test_prometheus_sees_first_warnings_and_answers_the_dashboard(
    cluster, namespace, tmp_path, root
):
    with (
        Kubetide.watching(cluster, namespace) as first,
        Kubetide.watching(cluster, namespace) as second,
        closing(Prometheus(tmp_path, [first, second])) as prometheus,
    ):
        query = prometheus.query
        wait_until(lambda: query("kubetide_build_info") == [1] * 4, "the first scrapes")
        cluster.create_event(namespace, type="Warning", reason="Evicted")
        cluster.create_event(namespace, type="Warning", reason="BackOff", count=40)
        cluster.create_event(namespace)
        first.call("GetStatus")

        own = f'kubetide_events_total{{namespace="{namespace}"}}'
        wait_until(lambda: query(f"sum by (job, instance) ({own})") == [42] * 4, "the counts")
        assert query('kubetide_events_total{namespace="ops"}') == []
        assert query('kubetide_build_info{namespace="ops"}') == [1] * 4
        evictions = 'increase(kubetide_events_total{reason="Evicted"}[15m]) > bool 0'
        assert query(evictions) == [1] * 4
        assert query(f"sum(resets({own}[1h]))") == [0]

        dashboard = json.loads((root / "helm/kubetide/files/dashboard.json").read_text())
        expressions = {}
        for panel in dashboard["panels"]:
            for target in panel.get("targets", ()):
                expression = expressions[panel["title"]] = filled_in(target["expr"])
                wait_until(partial(query, expression), f"data for {expression}")
        # increase() extrapolates at the ends, which weigh less as samples gather.
        warnings = partial(query, expressions["Warnings"])
        wait_until(lambda: warnings() == [pytest.approx(41, rel=0.2)], "one replica's warnings")


def filled_in(expression):
    for name, value in VARIABLES.items():
        expression = expression.replace(name, value)
    return expression
