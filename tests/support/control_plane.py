"""A real etcd and kube-apiserver on loopback, and the faults that can befall them."""

import json
import os
import secrets
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import trustme
import urllib3

from tests.support.kube_api import ApiError, KubeApi
from tests.support.processes import Daemon, free_port
from tests.support.tools import GO_SETTINGS, kubernetes_version, tool
from tests.support.waiting import wait_until

__all__ = ["ApiError", "ControlPlane", "free_port"]

START_TIMEOUT = 180


class _Etcd:
    def __init__(self, directory: Path, name: str) -> None:
        self.name = name
        self.data = directory / name
        self.url = f"http://127.0.0.1:{free_port()}"
        self.peer_url = f"http://127.0.0.1:{free_port()}"
        self.member_flags = [
            f"--data-dir={self.data}",
            f"--initial-cluster=default={self.peer_url}",
            f"--initial-advertise-peer-urls={self.peer_url}",
        ]


class ControlPlane(KubeApi):
    """Runs inside a `with` block. Its files and logs are in `directory` until the block ends.

    `controllers` adds the controller manager and the scheduler. `apiserver_flags` is read at
    each start of the API server, so it can be changed before a restart. With `events_etcd`,
    Events have an etcd of their own, and that is the one that is compacted, saved and restored.
    """

    def __init__(
        self,
        *,
        version: str | None = None,
        controllers: bool = False,
        apiserver_flags: Sequence[str] = (),
        events_etcd: bool = False,
    ) -> None:
        self.version = version or kubernetes_version()
        self.apiserver_flags = list(apiserver_flags)
        self.port = free_port()
        self._controllers = ["kube-controller-manager", "kube-scheduler"] if controllers else []
        self._daemons: dict[str, Daemon] = {}
        self._files = tempfile.TemporaryDirectory(prefix="kubetide-cluster-")
        self.directory = Path(self._files.name)
        self._main_etcd = self._events_etcd = _Etcd(self.directory, "etcd")
        if events_etcd:
            self._events_etcd = _Etcd(self.directory, "events-etcd")
            self.apiserver_flags.append(f"--etcd-servers-overrides=/events#{self._events_etcd.url}")
            # Or, for a minute after a wipe, each write would fail for want of its lease.
            self.apiserver_flags.append("--lease-reuse-duration-seconds=0")
        self.etcd_url = self._main_etcd.url
        super().__init__(
            f"https://127.0.0.1:{self.port}", self.directory / "ca.crt", secrets.token_hex(16)
        )
        self._write_credentials()
        self.kubeconfig = self.write_kubeconfig(self.directory / "kubeconfig")

    def __enter__(self) -> Self:
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()
        self._files.cleanup()

    def write_kubeconfig(
        self, path: Path, token: str | None = None, server: str | None = None
    ) -> Path:
        """Writes a kubeconfig, as JSON, whose one context is named `test`."""
        cluster = {"server": server or self.url, "certificate-authority": str(self.ca_file)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token or self.admin_token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        path.touch(mode=0o600)
        path.write_text(json.dumps(config, indent=2))
        return path

    def kubectl(self, *args: str, stdin: str | None = None) -> str:
        """Runs kubectl as the administrator and returns what it printed."""
        own_files = f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.directory / 'kubectl'}"
        return _run(tool("kubectl"), *own_files, *args, stdin=stdin)

    def stop_apiserver(self) -> None:
        """Kills the API server, so that its connections break with no farewell."""
        self._kill("kube-apiserver")
        self._pool.clear()

    def start_apiserver(self) -> None:
        """Starts the API server, always on the same port and with the same certificate."""
        self._spawn(
            "kube-apiserver",
            f"--etcd-servers={self.etcd_url}",
            f"--secure-port={self.port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/24",
            f"--cert-dir={self.directory}",
            f"--tls-cert-file={self.directory / 'server.crt'}",
            f"--tls-private-key-file={self.directory / 'server.key'}",
            f"--service-account-key-file={self.directory / 'server.key'}",
            f"--service-account-signing-key-file={self.directory / 'server.key'}",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--token-auth-file={self.directory / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            *self.apiserver_flags,
        )
        wait_until(self._is_ready, "the API server to be ready", START_TIMEOUT)

    def restart_apiserver(self) -> None:
        self.stop_apiserver()
        self.start_apiserver()

    def compact(self, revision: int | None = None) -> int:
        """Compacts etcd to a revision, and returns that. It works while the API server is down.

        The default is the head: every resourceVersion seen before the call then gets 410.
        """
        # etcd still serves a watch from one below the compacted revision, so move the head by two.
        for _ in range(2):
            written = json.loads(self._etcdctl("put", "/compacted", "yes", "--write-out=json"))
        revision = revision or written["header"]["revision"]
        self._etcdctl("compact", "--physical", str(revision))
        return revision

    def wipe_etcd(self) -> None:
        """Starts again from an empty etcd: resourceVersions fall, and every object is gone."""
        self._stop()
        for etcd in {self._main_etcd, self._events_etcd}:
            shutil.rmtree(etcd.data)
        self._start()

    def wipe_events_etcd(self) -> None:
        """Every Event is gone, while the API server runs on and all other objects stay."""
        assert self._events_etcd is not self._main_etcd
        self._kill(self._events_etcd.name)
        shutil.rmtree(self._events_etcd.data)
        self._start_etcd(self._events_etcd)
        self.head()

    def snapshot_etcd(self) -> Path:
        """Saves etcd's state, without disturbing anything."""
        snapshot = self.directory / f"snapshot-{secrets.token_hex(4)}.db"
        self._etcdctl("snapshot", "save", str(snapshot))
        return snapshot

    def restore_etcd(self, snapshot: Path) -> None:
        """Goes back to a snapshot, resourceVersions included, and restarts the API server."""
        self._stop()
        shutil.rmtree(self._events_etcd.data)
        self._etcdctl("snapshot", "restore", str(snapshot), *self._events_etcd.member_flags)
        self._start()

    def _write_credentials(self) -> None:
        authority = trustme.CA()
        server = authority.issue_cert("127.0.0.1", "localhost")
        authority.cert_pem.write_to_path(self.ca_file)
        server.cert_chain_pems[0].write_to_path(self.directory / "server.crt")
        server.private_key_pem.write_to_path(self.directory / "server.key")
        (self.directory / "tokens.csv").write_text(f"{self.admin_token},admin,1,system:masters\n")

    def _start(self) -> None:
        for etcd in {self._main_etcd, self._events_etcd}:
            self._start_etcd(etcd)
        self.start_apiserver()
        for name in self._controllers:
            self._spawn(name, *self._controller_flags(name))

    def _start_etcd(self, etcd: _Etcd) -> None:
        self._spawn(
            etcd.name,
            *etcd.member_flags,
            f"--listen-peer-urls={etcd.peer_url}",
            f"--listen-client-urls={etcd.url}",
            f"--advertise-client-urls={etcd.url}",
            "--unsafe-no-fsync",
            # A start waits for one election, and an idle etcd wakes for each heartbeat.
            "--heartbeat-interval=100",
            "--election-timeout=500",
            program="etcd",
        )
        wait_until(lambda: self._is_healthy(etcd), "etcd to be healthy", START_TIMEOUT)

    def _controller_flags(self, name: str) -> list[str]:
        flags = [f"--kubeconfig={self.kubeconfig}", "--secure-port=0", "--leader-elect=false"]
        if int(self.version.split(".")[1]) < 24:
            # Old releases also open a plain HTTP port, on every interface.
            flags.append("--port=0")
        if name == "kube-controller-manager":
            # No kubelet reports in, so the node lifecycle controller would taint every node.
            flags.append("--controllers=*,-nodelifecycle")
            flags.append(f"--service-account-private-key-file={self.directory / 'server.key'}")
            flags.append(f"--flex-volume-plugin-dir={self.directory / 'volume-plugins'}")
        return flags

    def _etcdctl(self, *args: str) -> str:
        return _run(tool("etcdctl"), f"--endpoints={self._events_etcd.url}", *args)

    def _is_healthy(self, etcd: _Etcd) -> bool:
        self.check_alive()
        try:
            return self._pool.request("GET", f"{etcd.url}/health").status == 200
        except urllib3.exceptions.HTTPError:
            return False

    def _is_ready(self) -> bool:
        self.check_alive()
        try:
            self.request("GET", "/readyz")
            self.request("GET", "/api/v1/namespaces/default")
        except (ApiError, urllib3.exceptions.HTTPError):
            return False
        return True

    def check_alive(self) -> None:
        """Raises, with the end of its log, if a server has exited by itself."""
        for daemon in self._daemons.values():
            daemon.check_alive()

    def _spawn(self, name: str, *flags: str, program: str = "") -> None:
        if name in self._daemons:
            raise RuntimeError(f"{name} is already running")
        command = [tool(program or name, self.version), *flags]
        # A benchmark needs the servers at their full speed.
        env = GO_SETTINGS if "PYTEST_CURRENT_TEST" in os.environ else None
        self._daemons[name] = Daemon(command, self.directory / f"{name}.log", env)

    def _kill(self, name: str) -> None:
        if daemon := self._daemons.pop(name, None):
            daemon.kill()

    def _stop(self) -> None:
        for name in reversed(list(self._daemons)):
            self._kill(name)
        self._pool.clear()


def _run(*command: str | Path, stdin: str | None = None) -> str:
    env = os.environ | GO_SETTINGS
    result = subprocess.run(
        command, input=stdin or "", env=env, capture_output=True, text=True, timeout=120
    )
    if result.returncode:
        raise RuntimeError(f"{Path(command[0]).name} failed: {result.stderr.strip()}")
    return result.stdout
