"""`serve --peer`, as whole servers."""

import json
import shutil
import subprocess
import sys

import grpc
import pytest
import trustme

from tests.support.messages import EXPIRED, in_namespaces
from tests.support.server import Client, Kubetide
from tests.support.stand_in import StandIn, frame
from tests.support.waiting import wait_until

pytestmark = pytest.mark.integration


@pytest.fixture
def api(tmp_path):
    with StandIn(tmp_path) as api:
        yield api


def pair(*flags):
    replicas = Kubetide(*flags), Kubetide(*flags)
    for replica in replicas:
        replica.flags += [f"--peer={each.grpc}" for each in replicas]
    return replicas


def history(client, last, token=None, **fields):
    with client.watch(token, earliest=True, with_provenance=True, **fields) as watch:
        watch.until(lambda _: any((each.name, each.count) == last for each in watch.events))
        return watch.events, watch.gaps


def test_two_replicas_lose_nothing_while_one_of_them_is_up(api):
    def expired(call):
        call.begin()
        call.send(frame("ERROR", {"code": 410, "message": "too old resource version"}))
        call.send(b"")

    one, two = pair("--kubeconfig", api.kubeconfig, "--workloads=off")
    with one, two:
        api.add("loop")
        history(two, ("loop", 1))
        two.kill()
        for count in (2, 3):
            api.add("loop", count=count)
        history(one, ("loop", 3))
        lists = len(api.calls("list"))
        api.faults["watch"].append(expired)
        two.start()
        events, gaps = history(two, ("loop", 3))
        assert ([each.count for each in events], gaps) == ([1, 2, 3], [])

        one.kill()
        shutil.rmtree(one.data_dir)
        one.start()
        with one.watch(earliest=True, with_provenance=True) as watch:
            assert watch.until_live().events == events
            api.add("later")
            assert watch.until_event("later").gaps == []
        assert len(api.calls("list")) == lists


def test_a_replica_replaced_after_a_reset_gives_a_gap_in_every_answer(api):
    one, two = pair("--kubeconfig", api.kubeconfig, "--workloads=off")
    with one:
        api.add("before")
        history(one, ("before", 1))
        api.versions, api.head = [], 10
        api.add("after")
        api.end_watches()
        history(one, ("after", 1))
        with two:
            events, gaps = history(two, ("after", 1))
            assert [each.name for each in events] == ["after"]
            assert [gap.kind for gap in gaps] == [EXPIRED]
            assert two.call("ListEvents").gaps[0].message == gaps[0].message
            export = [sys.executable, "-m", "kubetide", "export", f"--server={two.grpc}"]
            lines = subprocess.check_output(export, timeout=60).splitlines()
            assert json.loads(lines[-1])["exportEnd"] == {"versions": 1, "gaps": 1}


@pytest.mark.parametrize("audience", [None, "kubetide"])
def test_peers_work_with_auth_and_tls(cluster, namespace, tmp_path, audience):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca")
    authority.issue_cert("kubetide.test").private_key_and_cert_chain_pem.write_to_path(
        pem := tmp_path / "pem"
    )
    flags = [f"--tls-cert={pem}", f"--tls-key={pem}", f"--peer-ca-file={tmp_path / 'ca'}"]
    flags += ["--peer-tls-server-name=kubetide.test", "--auth=kubernetes", "--workloads=off"]
    token = cluster.admin_token
    if audience:
        token = cluster.service_account_token(namespace, "peer", [audience])
        cluster.grant(namespace, "peer", ("list", "watch"), namespace)
        (tmp_path / "token").write_text(f"{token}\n")
        flags += [f"--auth-audience={audience}", f"--peer-token-file={tmp_path / 'token'}"]

    def held_by(replica):
        trust = grpc.ssl_channel_credentials(authority.cert_pem.bytes())
        name = [("grpc.ssl_target_name_override", "kubetide.test")]
        client = Client(replica.grpc)
        with grpc.secure_channel(replica.grpc, trust, name) as client._channel:
            return history(client, ("gone", 2), token, include=in_namespaces(namespace))

    one, two = pair("--kubeconfig", cluster.kubeconfig, "--namespace", namespace, *flags)
    with one:
        event = cluster.create_event(namespace, "gone")
        cluster.delete_event(cluster.patch_event(event, count=2))
        expected = held_by(one)
        with two:
            wait_until(lambda: "filled from peers" in two.output(), "the fill", timeout=10)
            assert held_by(two) == expected
            assert token not in one.output() + two.output()


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--peer=replica.invalid:1 --auth=kubernetes", "replica.invalid:1 without TLS"),
        ("--peer=localhost:1 --auth=kubernetes --auth-audience=a", "Give --peer-token-file"),
        ("--peer=localhost", "'localhost' is not an address"),
        ("--peer=localhost:1 --peer-ca-file=missing", "cannot read the CA file missing"),
        ("--peer=localhost:1 --peer-token-file=missing", "the token file missing"),
        ("--peer=localhost:1 --peer-plaintext --peer-ca-file=a", "cannot be used with"),
        ("--peer-token-file=a", "needs --peer"),
    ],
)
def test_flags_that_cannot_work_are_refused_at_the_start(api, flags, complaint):
    # With no directory for its journal, a server that got past the check would stop there.
    server = Kubetide.watching(api, flags=[*flags.split(), f"--data-dir={api.kubeconfig}/none"])
    result = server.run_until_exit()
    server.__exit__()
    assert result.returncode == 1
    assert complaint in result.stderr
