"""TLS on both ports, and certificates that change under a running server."""

import socket
import ssl
import subprocess

import grpc
import pytest
import trustme
import urllib3
from cryptography.hazmat.primitives import serialization

from kubetide.access.tls import Certificate
from kubetide.model.errors import StartupError
from tests.access.helpers import HURRIED, refusal
from tests.support.server import Client, Kubetide
from tests.support.tools import tool
from tests.support.waiting import wait_until

AUTHORITY = trustme.CA()


class Pair:
    def __init__(self, key_type=trustme.KeyType.ECDSA):
        issued = AUTHORITY.issue_cert("127.0.0.1", "localhost", key_type=key_type)
        self.cert, self.key = issued.cert_chain_pems[0].bytes(), issued.private_key_pem.bytes()
        self.der = ssl.PEM_cert_to_DER_cert(self.cert.decode())

    def write(self, directory):
        (directory / "tls.crt").write_bytes(self.cert)
        (directory / "tls.key").write_bytes(self.key)
        return self


@pytest.fixture(scope="module")
def mount(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tls")
    AUTHORITY.cert_pem.write_to_path(directory / "ca.crt")
    Pair().write(directory)
    return directory


@pytest.fixture(scope="module")
def server(mount):
    flags = "--demo", "--tls-cert", mount / "tls.crt", "--tls-key", mount / "tls.key"
    with Kubetide(*flags, constants=HURRIED) as server:
        yield server


@pytest.fixture
def client(server):
    client = Client(server.grpc, grpc.ssl_channel_credentials(AUTHORITY.cert_pem.bytes()))
    yield client
    client.close()


def handshake(address, name):
    context = ssl.create_default_context(cadata=AUTHORITY.cert_pem.bytes().decode())
    context.set_alpn_protocols(["h2", "http/1.1"])
    with (
        socket.create_connection(address.split(":"), timeout=30) as plain,
        context.wrap_socket(plain, server_hostname=name) as secured,
    ):
        return secured.getpeercert(binary_form=True), secured.selected_alpn_protocol()


def serves(server, pair):
    # A client that dials an IP address sends no server name.
    return all(
        handshake(address, name) == (pair.der, protocol)
        for address, protocol in [(server.grpc, "h2"), (server.http, "http/1.1")]
        for name in ("localhost", "127.0.0.1")
    )


def test_both_ports_answer_over_tls(server, client, mount):
    assert client.call("GetStatus").version
    with urllib3.PoolManager(ca_certs=str(mount / "ca.crt")) as pool:
        assert pool.request("GET", f"https://{server.http}/v1/status").json()["version"]
    command = [tool("grpcurl"), "-cacert", mount / "ca.crt", server.grpc, "list"]
    assert "kubetide.v1.EventService" in subprocess.check_output(command, text=True, timeout=60)


def test_neither_port_answers_in_the_clear(server):
    assert refusal(server.call, "GetStatus")[0] == "UNAVAILABLE"
    with pytest.raises(urllib3.exceptions.ProtocolError):
        urllib3.request("GET", f"http://{server.http}/v1/status", retries=False)


def test_a_renewed_certificate_is_served_and_open_streams_go_on(server, client, mount):
    with client.watch() as watch:
        for key_type in trustme.KeyType:
            pair = Pair(key_type).write(mount)
            wait_until(lambda pair=pair: serves(server, pair), "the new certificate")
        assert server.metric("kubetide_subscribers") == 1
        watch.read()


@pytest.mark.parametrize("damage", ["mismatched", "half-written", "missing"])
def test_a_broken_pair_keeps_the_old_one_serving_until_it_is_mended(server, mount, damage):
    def warnings():
        return sum(each["event"] == "keeping the previous certificate" for each in server.logs())

    old, new = Pair().write(mount), Pair()
    wait_until(lambda: serves(server, old), "the first certificate")
    before = warnings()
    if damage == "missing":
        (mount / "tls.key").unlink()
    else:
        (mount / "tls.crt").write_bytes(new.cert if damage == "mismatched" else new.cert[:300])
    wait_until(lambda: warnings() > before, "a warning")
    assert serves(server, old)
    new.write(mount)
    wait_until(lambda: serves(server, new), "the mended certificate")


def encrypted(key):
    return serialization.load_pem_private_key(key, None).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(b"made-up"),
    )


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda key: key.unlink(), r"cannot read .*tls\.key: No such file"),
        (lambda key: key.write_bytes(Pair().key), "key values mismatch"),
        (lambda key: key.write_text("not PEM"), "both in PEM"),
        (lambda key: key.write_bytes(encrypted(key.read_bytes())), "is encrypted"),
    ],
)
def test_bad_files_stop_the_start_with_one_line(tmp_path, spoil, complaint):
    Pair().write(tmp_path)
    spoil(tmp_path / "tls.key")
    with pytest.raises(StartupError, match=complaint) as failure:
        Certificate(tmp_path / "tls.crt", tmp_path / "tls.key")
    assert "\n" not in str(failure.value)
