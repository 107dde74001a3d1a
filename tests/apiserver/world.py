"""A directory of kubeconfigs and the servers that they name, to be used by kubectl or by us."""

import base64
import json
import os
import subprocess
from contextlib import ExitStack

import trustme
import yaml

from kubetide.apiserver.connection import connect
from kubetide.apiserver.credentials import Credentials
from tests.apiserver import servers
from tests.apiserver.servers import PROXIED_NAME, Issuing, Server, jwt
from tests.support.tools import GO_SETTINGS, tool

V1, V1BETA1 = "client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"


def data(blob):
    return base64.b64encode(blob.bytes()).decode()


class World(ExitStack):
    """Every credential in it holds the word SECRET, which no error may."""

    def __init__(self):
        super().__init__()
        self.root, self.stranger = trustme.CA(), trustme.CA()
        self.intermediate = self.root.create_child_ca()
        self.alice, self.bob = (self.root.issue_cert(name) for name in ("alice", "bob"))
        self.usual = self.root.issue_cert("127.0.0.1", PROXIED_NAME)
        self.ports = set()
        self.a = self._serve("a", servers.Api, self.usual)
        self.b = self._serve("b", servers.Api, self.usual)
        self.plain = self._serve("plain", servers.Api)
        self.chained = self._serve(
            "chained", servers.Api, self.intermediate.issue_cert("127.0.0.1")
        )
        self.renamed = self._serve("renamed", servers.Api, self.root.issue_cert("inner.test"))
        self.provider = self._serve("provider", servers.Provider, self.usual)
        self.proxy = self._serve("proxy", servers.HttpProxy)
        self.tls_proxy = self._serve("tls proxy", servers.HttpProxy, self.usual)
        self.socks = self._serve("socks", servers.SocksProxy)

    def _serve(self, name, handler, certificate=None):
        server = self.enter_context(Server(name, handler, self, certificate))
        self.ports.add(server.port)
        return server

    def begin(self, directory):
        self.directory, self.visits, self.refused = directory, [], set()
        self.issuing = Issuing()
        self.flag = self.context = None
        self.env = {"HOME": str(directory), "KUBECONFIG": str(directory / "kube" / "config")}

    def write(self, name, content, mode=0o600):
        """Files lie in kube/, which is not the working directory."""
        path = self.directory / "kube" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        path.chmod(mode)
        return path

    def document(self, user=None, cluster=None, name="main"):
        usual = {"server": self.a.url, "certificate-authority-data": data(self.root.cert_pem)}
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "clusters": [{"name": name, "cluster": usual | (cluster or {})}],
            "users": [{"name": name, "user": user or {"token": f"{name}-SECRET"}}],
        }

    def config(self, user=None, cluster=None, name="main", file="config", **top):
        return self.write(file, yaml.safe_dump(self.document(user, cluster, name) | top))

    def listing(self, *paths):
        self.env["KUBECONFIG"] = ":".join(map(str, paths))

    def certificate(self, of):
        pair = data(of.cert_chain_pems[0]), data(of.private_key_pem)
        return dict(zip(("client-certificate-data", "client-key-data"), pair, strict=True))

    def issued_certificate(self, of):
        pair = of.cert_chain_pems[0].bytes().decode(), of.private_key_pem.bytes().decode()
        return dict(zip(("clientCertificateData", "clientKeyData"), pair, strict=True))

    def plugin(self, status=None, script="", version=V1, **fields):
        """A user whose plugin notes what it was given, runs `script`, and prints `status`."""
        status = {"token": "plugin-SECRET"} if status is None else status
        reply = {"kind": "ExecCredential", "apiVersion": version, "status": status}
        lines = (
            "#!/bin/sh",
            """printf '%s\\n' "$KUBERNETES_EXEC_INFO" "[\\"$*\\", \\"$EXTRA\\"]" >> ~/runs""",
            script,
            f"cat '{self.write('reply', json.dumps(reply))}'",
        )
        command = str(self.write("bin/plugin", "\n".join(lines), 0o700))
        usual = {"apiVersion": version, "command": command, "interactiveMode": "Never"}
        return {"exec": usual | fields}

    def plugin_runs(self):
        """For each run, its KUBERNETES_EXEC_INFO, and its arguments and $EXTRA."""
        path = self.directory / "runs"
        text = path.read_text() if path.exists() else ""
        lines = [json.loads(line) for line in text.splitlines() if line]
        return list(zip(lines[::2], lines[1::2], strict=True))

    def oidc(self, changes=None):
        config = {
            "idp-issuer-url": self.provider.url,
            "idp-certificate-authority-data": data(self.root.cert_pem),
            "client-id": "kube",
            "client-secret": "client SECRET/+",
            "id-token": jwt(-60),
            "refresh-token": "refresh-SECRET",
        } | (changes or {})
        given = {name: value for name, value in config.items() if value}
        return {"auth-provider": {"name": "oidc", "config": given}}

    def saved_tokens(self):
        found = {}
        for path in (self.directory / "kube").glob("config*"):
            if b"auth-provider" in path.read_bytes():
                for user in yaml.safe_load(path.read_bytes())["users"]:
                    found[path.name, user["name"]] = user["user"].get("auth-provider")
        return found

    def kubectl(self):
        flags = [f"--kubeconfig={self.flag}"] if self.flag else []
        flags += [f"--context={self.context}"] if self.context else []
        # Given no cluster, kubectl would otherwise try localhost:8080, which is not ours.
        env = {"PATH": os.defpath, "KUBERNETES_MASTER": self.plain.url, **self.env}
        return subprocess.run(
            [tool("kubectl"), "version", *flags],
            env=GO_SETTINGS | env,
            cwd=self.directory,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=60,
        )

    def connect(self, monkeypatch):
        monkeypatch.delenv("KUBECONFIG", raising=False)
        monkeypatch.chdir(self.directory)
        for name, value in self.env.items():
            monkeypatch.setenv(name, value)
        return connect(Credentials.find(self.flag, self.context))

    async def call(self, server):
        async with server.request("GET", "/version", silence=30) as response:
            await response.read()
        return self.visits[-1]
