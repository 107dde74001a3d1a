"""TLS and tokens, against `--auth kubernetes` on a real API server."""

import asyncio
import os
import subprocess
from contextlib import aclosing
from types import SimpleNamespace

import pytest
import trustme

from kubetide.client import Client, ClientError, EventFilter
from tests.client.relay import Relay
from tests.support.server import KUBETIDE, Kubetide

NAME = "kubetide.example"


@pytest.fixture(scope="module")
def site(cluster, tmp_path_factory):
    folder, namespace = tmp_path_factory.mktemp("tls"), cluster.create_namespace()
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.crt")
    authority.issue_cert(NAME).private_key_and_cert_chain_pem.write_to_path(folder / "tls.pem")
    token = cluster.service_account_token(namespace, "reader")
    cluster.grant(namespace, "reader", ["list", "watch"], namespace)
    cluster.create_event(namespace, "secret")
    pem = folder / "tls.pem"
    flags = ["--auth=kubernetes", f"--tls-cert={pem}", f"--tls-key={pem}"]
    with Kubetide.watching(cluster, namespace, flags=flags) as server:
        yield SimpleNamespace(
            address=server.grpc,
            tls={"ca_file": folder / "ca.crt", "tls_server_name": NAME, "timeout": 60},
            token=token,
            namespace=namespace,
        )


async def failure_of(site, **settings):
    async with Client(site.address, **settings) as client:
        with pytest.raises(ClientError) as failure:
            await anext(client.watch(EventFilter(namespaces=site.namespace), on_retry=pytest.fail))
    return failure.value


async def test_a_token_opens_what_its_role_allows(site):
    async with Client(site.address, **site.tls, token=site.token) as client:
        listing = await client.list(EventFilter(namespaces=site.namespace))
        assert [event.name async for event in listing] == ["secret"]
        with pytest.raises(ClientError) as failure:
            await client.list()
    assert failure.value.code == "PERMISSION_DENIED"


async def test_a_token_that_stays_refused_ends_a_watch(site):
    assert (await failure_of(site, **site.tls, token="wrong")).code == "UNAUTHENTICATED"


async def test_a_command_is_run_again_only_when_its_token_is_refused(site, tmp_path):
    runs = tmp_path / "runs"
    script = 'if [ -e "$0" ]; then echo "$1"; else echo expired; fi; echo run >> "$0"'
    command = ["sh", "-c", script, str(runs), site.token]
    async with Client(site.address, **site.tls, token_command=command) as client:
        await asyncio.gather(*(client.status(site.namespace) for _ in range(3)))
        await client.status(site.namespace)
    assert runs.read_text().split() == ["run", "run"]


async def test_a_watch_waits_out_the_rotation_of_its_token_file(cluster, site, tmp_path):
    file, failures = tmp_path / "token", []
    file.write_text(f"{site.token}\n")

    def finish_rotation(error):
        failures.append(str(error))
        if "token file" in str(error):
            file.write_text(cluster.service_account_token(site.namespace, "reader"))

    async with (
        Relay(site.address) as relay,
        Client(relay.address, **site.tls, token_file=file) as client,
        aclosing(
            client.watch(EventFilter(namespaces=site.namespace), on_retry=finish_rotation)
        ) as watch,
    ):
        await anext(watch)
        file.unlink()
        await relay.cut()
        assert (await anext(watch)).cursor
    assert failures[-1] == f"cannot read the token file {file}: No such file or directory"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("sh -c 'echo private; exit 3'", "the token command sh exited with status 3"),
        ("echo private words", "is not a bearer token"),
        ("true", "is empty"),
        ("head -c 1000000 /dev/zero", "under 64 KiB"),
        ("kubetide-has-no-such-command", "cannot run"),
    ],
)
async def test_a_failing_command_is_named_and_its_output_is_not(site, command, cause):
    message = str(await failure_of(site, **site.tls, token_command=command))
    assert cause in message
    assert "private" not in message


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"tls_server_name": "other.example"}, "Hostname mismatch"),
        ({"tls_server_name": None}, "IP address mismatch"),
        ({"ca_file": None}, "is refused"),
        ({"ca_file": __file__}, "holds no PEM certificate"),
    ],
)
async def test_a_certificate_that_does_not_verify_ends_a_watch_at_once(site, change, cause):
    assert cause in str(await failure_of(site, **site.tls | change, token=site.token))


async def test_plain_text_to_a_tls_port_suggests_tls(site):
    async with Client(site.address, timeout=60) as client:
        with pytest.raises(ClientError, match="need TLS"):
            await client.status()


def test_a_token_bound_for_another_machine_in_the_clear_is_warned_of(caplog):
    # A client connects only when it is called.
    Client(["localhost:1", "[::1]:1", f"{NAME}:1"], token="t")
    Client(f"{NAME}:1", token="t", tls=True)
    assert caplog.messages == [f"the token is sent to {NAME}:1 without TLS"]


def test_the_command_line_takes_them_from_variables_and_prefers_its_flags(site):
    environment = os.environ | {
        "KUBETIDE_SERVER": site.address,
        "KUBETIDE_CA_FILE": str(site.tls["ca_file"]),
        "KUBETIDE_TLS_SERVER_NAME": NAME,
        "KUBETIDE_TOKEN": site.token,
    }

    def events(*flags):
        command = [*KUBETIDE, "events", "-n", site.namespace, *flags]
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=90)

    assert "Started container web" in events().stdout
    refused = events("--token-command", "echo wrong")
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "token" in refused.stderr
