"""Two replicas on a real control plane, put through a seeded schedule of faults."""

import random
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import grpc

from tests.promises.actors import LAST_EVENT, WATCH, Roamer, Writer, version_of
from tests.promises.checkers import History
from tests.promises.link import Link
from tests.support.messages import in_namespaces, request_of
from tests.support.server import Kubetide
from tests.support.waiting import wait_until

HARMLESS = ("kill", "terminate", "cut", "partition")
"""After these, there must be no Gap at all."""
LOSSY = ("partition_past_compaction", "kill_during_relist")
SLOW = ("restart_api_server", "restore_etcd")


class Run:
    def __init__(self, cluster, directory, seed, whole_cluster):
        self._cluster, self._directory, self._whole_cluster = cluster, directory, whole_cluster
        self._chance = random.Random(seed)
        self._namespaces = [cluster.create_namespace() for _ in range(3)]
        self._writer = Writer(cluster, self._namespaces, self._split_chance())
        self._replicas, self._links, self._peaks = {}, {}, {}
        self._stack = ExitStack()
        self._stuck_calls = []

    def through(self, faults):
        """Each of the faults comes once, in an order and on replicas that the seed decides."""
        with self._stack:
            for name in ("one", "two"):
                self._add_replica(name)
            roamers = self._make_roamers()
            threads = self._stack.enter_context(ThreadPoolExecutor(1 + len(roamers)))
            for actor in (self._writer, *roamers):
                self._stack.callback(actor.stopping.set)
            writing, *roaming = (threads.submit(actor.run) for actor in (self._writer, *roamers))

            for fault in self._chance.sample(faults, len(faults)):
                self._let_events_flow()
                getattr(self, f"_{fault}")(self._chance.choice(list(self._replicas)))
            self._let_events_flow(40)
            self._writer.stopping.set()
            writing.result(60)
            for namespace in self._namespaces:
                self._writer.create(namespace, LAST_EVENT)
            deadline = threading.Timer(90, lambda: [each.stopping.set() for each in roamers])
            deadline.start()
            self._stack.callback(deadline.cancel)
            for each in roaming:
                each.result()

            held = {name: self._held_after_a_crash(name) for name in self._replicas}
            subscribers = [roamer.record for roamer in roamers]
            return History(self._whole_cluster, self._writer.writes, subscribers, held, self._peaks)

    def _split_chance(self):
        return random.Random(self._chance.random())

    def _make_roamers(self):
        """Two move about. One keeps to each replica, and so meets every gap that it has."""
        plans = [(self._replicas, self._namespaces), (self._replicas, self._namespaces[:1])]
        plans += [({name: each}, self._namespaces[1:]) for name, each in self._replicas.items()]
        # From the replica that started last, since the other holds all that it does.
        cursor = self._replicas["two"].call("ListEvents").cursor
        return [Roamer(*plan, cursor, self._split_chance()) for plan in plans]

    def _add_replica(self, name):
        link = self._links[name] = Link(int(self._cluster.url.rpartition(":")[2]))
        self._stack.callback(link.close)
        kubeconfig = self._directory / f"kubeconfig-{name}"
        self._cluster.write_kubeconfig(kubeconfig, server=f"https://127.0.0.1:{link.port}")
        watched = [] if self._whole_cluster else ["--namespace", ",".join(self._namespaces)]
        server = Kubetide("--kubeconfig", kubeconfig, "--watch-timeout=2s", *watched)
        self._replicas[name] = self._stack.enter_context(server)
        self._add_stuck_subscriber(name)

    def _add_stuck_subscriber(self, name):
        small_window = [("grpc.http2.bdp_probe", 0), ("grpc.use_local_subchannel_pool", 1)]
        channel = grpc.insecure_channel(self._replicas[name].grpc, small_window)
        request = request_of("WatchEvents", earliest=True).SerializeToString()
        self._stuck_calls.append(self._stack.enter_context(channel).unary_stream(WATCH)(request))

    def _let_events_flow(self, least=5):
        goal = len(self._writer.writes) + least + self._chance.randrange(25)
        wait_until(lambda: len(self._writer.writes) >= goal, "more events")

    def _start(self, name):
        self._replicas[name].start()
        self._add_stuck_subscriber(name)

    def _crash(self, name):
        status = Path(f"/proc/{self._replicas[name].process.pid}/status")
        if status.exists():
            peak = int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1]) * 1024
            self._peaks[name] = max(peak, self._peaks.get(name, 0))
        self._replicas[name].kill()

    def _held_after_a_crash(self, name):
        self._crash(name)
        self._links[name].close()
        self._replicas[name].start()
        with self._replicas[name].watch(earliest=True, omit_object=True) as watch:
            return set(map(version_of, watch.until_live().events))

    def _settle(self):
        """Writes an event to each namespace, and waits until both replicas hold them."""
        uids = {self._writer.create(each)["metadata"]["uid"] for each in self._namespaces}
        for server in self._replicas.values():

            def holds_them(server=server):
                page = server.call(
                    "ListEvents",
                    include=in_namespaces(*self._namespaces),
                    page_size=5000,
                    omit_object=True,
                )
                return uids <= {event.uid for event in page.events}

            wait_until(holds_them, "a replica to catch up")

    def _kill(self, name):
        self._crash(name)
        self._start(name)

    def _terminate(self, name):
        assert self._replicas[name].stop() == 0
        self._replicas[name].client.reconnect()
        self._start(name)

    def _cut(self, name):
        self._links[name].cut()

    def _partition(self, name, meanwhile=lambda: None):
        self._links[name].is_up = False
        self._links[name].cut()
        self._let_events_flow()
        meanwhile()
        self._links[name].is_up = True

    def _partition_past_compaction(self, name):
        self._partition(name, self._cluster.compact)

    def _kill_during_relist(self, name):
        self._crash(name)
        self._let_events_flow()
        self._cluster.compact()
        self._start(name)
        # A restarted replica is ready at once, and gets its 410 about now.
        threading.Event().wait(self._chance.uniform(0, 0.4))
        self._kill(name)

    def _restart_api_server(self, _):
        with self._writer.turn:
            self._cluster.restart_apiserver()

    def _restore_etcd(self, _):
        snapshot = self._cluster.snapshot_etcd()
        with self._writer.turn:
            # A rewind shows only while the head is below what a replica had seen.
            for _ in range(150):
                self._writer.write_one()
            self._settle()
            self._cluster.restore_etcd(snapshot)
            self._writer.forget_events()
            self._settle()
