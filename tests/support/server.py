"""`kubetide serve` as a child process, and a grpcio client for it."""

import json
import os
import queue
import signal
import ssl
import subprocess
import sys
import tempfile
import threading
import time
import urllib.error
import urllib.request
from pathlib import Path

import grpc
from prometheus_client.parser import text_string_to_metric_families

from tests.support.forking import Forked, run_forked
from tests.support.messages import SERVICE, request_of, response_class
from tests.support.processes import free_port
from tests.support.tools import skip_if_in_process
from tests.support.waiting import wait_until

KUBETIDE = [sys.executable, "-m", "kubetide"]
# Tests start processes while channels are open, and no child uses grpcio.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
# A kubelet's probes check no certificate either. The tests of TLS use clients that do.
UNVERIFIED_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
UNVERIFIED_TLS.check_hostname, UNVERIFIED_TLS.verify_mode = False, ssl.CERT_NONE


class Kubetide:
    """Runs inside a `with` block. Its ports and data directory outlive restarts.

    It is forked, which is quick. With another `command`, or an `env`, it gets a new interpreter.
    `constants` are as for `Forked`.
    """

    def __init__(self, *flags, env=None, command=KUBETIDE, constants=None):
        self.flags = [str(flag) for flag in flags]
        self.env = env or {}
        self.command = command
        self._constants = constants
        self.grpc, self.http, self.metrics = (f"127.0.0.1:{free_port()}" for _ in range(3))
        self._directory = tempfile.TemporaryDirectory(prefix="kubetide-")
        self.data_dir = Path(self._directory.name, "data")
        self._log = Path(self._directory.name, "log")
        self.process = None
        self.scraper_token = None
        self.client = Client(self.grpc)
        self.call, self.watch = self.client.call, self.client.watch

    @classmethod
    def watching(cls, cluster, *namespaces, flags=(), **options):
        """With no namespaces, it watches the whole cluster."""
        chosen = [f"--namespace={name}" for name in namespaces]
        server = cls("--kubeconfig", cluster.kubeconfig, *chosen, *flags, **options)
        server.scraper_token = getattr(cluster, "admin_token", None)
        return server

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.client.close()
        self.kill()
        output = self.output()
        # pytest shows this only for a test that failed.
        print(f"--- kubetide {' '.join(self.flags)}\n{output[-6000:]}", file=sys.stderr)
        self._directory.cleanup()
        assert "Traceback" not in output

    def command_line(self):
        return [*self.command, *self._arguments()]

    def _arguments(self):
        return [
            *("serve", f"--data-dir={self.data_dir}", f"--grpc-listen={self.grpc}"),
            *(f"--http-listen={self.http}", f"--metrics-listen={self.metrics}", *self.flags),
        ]

    def run_until_exit(self):
        """Runs a server that is expected not to start, and gives its status and output."""
        assert self.command == KUBETIDE
        return run_forked(*self._arguments(), env=self.env)

    def start(self, wait=True):
        skip_if_in_process()
        self.process = self._spawn()
        if wait:
            wait_until(self.is_ready, "kubetide to be ready", timeout=120)

    def _spawn(self):
        line = self.command_line()
        if line[: len(KUBETIDE)] == KUBETIDE and not self.env:
            arguments, folder = line[len(KUBETIDE) :], self._directory.name
            return Forked(arguments, self._log, self._log, cwd=folder, constants=self._constants)
        assert not self._constants, "only a fork can be given constants"
        with self._log.open("ab") as log:
            return subprocess.Popen(
                line,
                env=os.environ | self.env,
                cwd=self._directory.name,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def stop(self):
        """Sends SIGTERM, and gives the exit status."""
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(30)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
        self.client.reconnect()

    def is_ready(self):
        assert self.process.poll() is None, f"kubetide exited:\n{self.output()}"
        try:
            return bool(self.get("/readyz"))
        except OSError:
            return False

    @property
    def metrics_scheme(self):
        flags = " ".join(self.flags).replace("=", " ")
        needs_token = "-auth kubernetes" in flags and "--metrics-auth none" not in flags
        return "https" if needs_token and "--tls-cert" in flags else "http"

    def get(self, path):
        """From the metrics port. /metrics is asked with `scraper_token`, if there is one."""
        request = urllib.request.Request(f"{self.metrics_scheme}://{self.metrics}{path}")
        if self.scraper_token and path == "/metrics":
            request.add_header("Authorization", f"Bearer {self.scraper_token}")
        try:
            with urllib.request.urlopen(request, timeout=30, context=UNVERIFIED_TLS) as response:
                return response.read().decode()
        except urllib.error.HTTPError as error:
            error.close()
            raise

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        return sum(
            sample.value
            for family in text_string_to_metric_families(self.get("/metrics"))
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    def output(self):
        return self._log.read_text() if self._log.exists() else ""

    def logs(self):
        lines = self.output().splitlines()
        return [json.loads(line) for line in lines if line.startswith("{") and line.endswith("}")]


class Client:
    """Requests are keyword arguments, as in proto3 JSON. Failures raise grpc.RpcError."""

    def __init__(self, address, credentials=None):
        self._address = address
        self._credentials = credentials
        self._channel = None

    @property
    def channel(self):
        if self._channel is None:
            options = [("grpc.use_local_subchannel_pool", 1)]
            self._channel = (
                grpc.secure_channel(self._address, self._credentials, options)
                if self._credentials
                else grpc.insecure_channel(self._address, options)
            )
        return self._channel

    def reconnect(self):
        """Later calls use a new channel, which has no back-off to sit out."""
        self._channel = None

    def close(self):
        if self._channel is not None:
            self._channel.close()
        self.reconnect()

    def call(self, method, token=None, **fields):
        return self._start(self.channel.unary_unary, method, token, fields, timeout=60)

    def stream(self, token=None, **fields):
        """A WatchEvents call that is read only as far as the caller reads it."""
        return self._start(self.channel.unary_stream, "WatchEvents", token, fields, timeout=600)

    def watch(self, token=None, **fields):
        return Watch(self.stream(token, **fields))

    def _start(self, kind, method, token, fields, timeout):
        call = kind(f"/{SERVICE.full_name}/{method}", None, response_class(method).FromString)
        metadata = [("authorization", f"Bearer {token}")] if token else []
        request = request_of(method, **fields).SerializeToString()
        return call(request, metadata=metadata, timeout=timeout)


class Watch:
    """An open watch whose first response has come. What it has read is in its attributes."""

    def __init__(self, call):
        self.responses, self.events, self.gaps = [], [], []
        self._call = call
        self._arrived = queue.Queue(maxsize=1)
        self._closed = False
        threading.Thread(target=self._receive, daemon=True).start()
        self.read()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    @property
    def cursor(self):
        return self.responses[-1].cursor

    def close(self):
        self._closed = True
        self._call.cancel()

    def read(self, timeout=60):
        response = self._arrived.get(timeout=timeout)
        if isinstance(response, Exception):
            raise response
        self.responses.append(response)
        self.events += response.events
        self.gaps += response.gaps
        return response

    def until(self, condition, timeout=60):
        """Reads until the condition holds of this watch."""
        deadline = time.monotonic() + timeout
        while not condition(self):
            names = [event.name for event in self.events[-10:]]
            assert time.monotonic() < deadline, f"timed out after {names} and {self.gaps}"
            self.read()
        return self

    def until_event(self, name):
        return self.until(lambda _: any(event.name == name for event in self.events))

    def take(self, count):
        return self.until(lambda _: len(self.events) >= count).events

    def until_live(self):
        return self.until(lambda _: self.responses[-1].live)

    def _receive(self):
        try:
            for response in self._call:
                self._hand_over(response)
            self._hand_over(EOFError("the watch ended with OK"))
        except grpc.RpcError as error:
            self._hand_over(error)

    def _hand_over(self, item):
        while not self._closed:
            try:
                return self._arrived.put(item, timeout=1)
            except queue.Full:
                continue
        return None
