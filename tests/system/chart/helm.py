"""Runs the real Helm on the chart."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import yaml

from tests.support.tools import GO_SETTINGS, tool

REPOSITORY = Path(__file__).parents[3]
CHART = REPOSITORY / "helm" / "kubetide"


class HelmError(RuntimeError):
    pass


def helm(*arguments, values=None, kubeconfig=None):
    kubeconfig = kubeconfig or os.environ["KUBECONFIG"]
    with tempfile.TemporaryDirectory(prefix="kubetide-helm-") as home:
        result = subprocess.run(
            [tool("helm"), *arguments, *([] if values is None else ["--values=-"])],
            input=json.dumps(values),
            env=GO_SETTINGS | {"HOME": home, "KUBECONFIG": str(kubeconfig)},
            capture_output=True,
            text=True,
            timeout=300,
        )
    if result.returncode:
        raise HelmError(result.stdout + result.stderr)
    return result.stdout


class Manifest:
    def __init__(self, text):
        self.text = text
        self.objects = [each for each in yaml.load_all(text, yaml.CSafeLoader) if each]

    def all(self, kind):
        return [each for each in self.objects if each["kind"] == kind]

    def one(self, kind, name=None):
        (found,) = (each for each in self.all(kind) if name in (None, each["metadata"]["name"]))
        return found

    def rights_of(self, account):
        """Each is a namespace or None, a resource or a URL, and a verb."""
        bound = [
            (each["metadata"].get("namespace"), each["roleRef"]["name"])
            for each in self.all("ClusterRoleBinding") + self.all("RoleBinding")
            if account in [subject["name"] for subject in each["subjects"]]
        ]
        return {
            (namespace, resource, verb)
            for role in self.all("ClusterRole") + self.all("Role")
            if (namespace := role["metadata"].get("namespace"), role["metadata"]["name"]) in bound
            for rule in role["rules"]
            for resource in rule.get("resources", []) + rule.get("nonResourceURLs", [])
            for verb in rule["verbs"]
        }

    @property
    def pod(self):
        return self.one("StatefulSet")["spec"]["template"]

    @property
    def container(self):
        return self.pod["spec"]["containers"][0]


def render(*arguments, release="kubetide", **values):
    return Manifest(helm("template", release, CHART, "-n", "events", *arguments, values=values))


def render_monitoring(**values):
    """The scrape's settings, the rules and the dashboard."""
    on = {option: {"enabled": True} for option in ("serviceMonitor", "prometheusRule", "dashboard")}
    manifest = render(**on, tls={"enabled": False}, **values)
    (endpoint,) = manifest.one("ServiceMonitor")["spec"]["endpoints"]
    dashboard = json.loads(manifest.one("ConfigMap", "kubetide-dashboard")["data"]["kubetide.json"])
    return endpoint, manifest.one("PrometheusRule")["spec"], dashboard


class Release:
    """In a new namespace that enforces the restricted Pod Security level."""

    def __init__(self, cluster, name="kubetide"):
        self.cluster, self.name = cluster, name
        self.namespace = cluster.create_namespace()
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        cluster.request(
            "PATCH", f"/api/v1/namespaces/{self.namespace}", {"metadata": {"labels": labels}}
        )
        self.account = f"system:serviceaccount:{self.namespace}:kubetide"

    def install(self, **values):
        return self._apply("install", values)

    def upgrade(self, **values):
        return self._apply("upgrade", values)

    def uninstall(self):
        self._helm("uninstall", self.name)

    def path(self, plural, name=""):
        group = "apis/apps/v1" if plural == "statefulsets" else "api/v1"
        return f"/{group}/namespaces/{self.namespace}/{plural}/{name}".rstrip("/")

    def get(self, plural, name=""):
        return self.cluster.request("GET", self.path(plural, name))

    def _apply(self, verb, values):
        # Helm's own check downloads the cluster's whole schema. The API server still validates.
        options = "--output=json", "--disable-openapi-validation"
        result = json.loads(self._helm(verb, self.name, CHART, *options, values=values))
        self.notes, self.manifest = result["info"]["notes"], Manifest(result["manifest"])
        return self

    def _helm(self, *arguments, values=None):
        return helm(
            *arguments, "-n", self.namespace, values=values, kubeconfig=self.cluster.kubeconfig
        )
