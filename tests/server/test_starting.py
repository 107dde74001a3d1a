"""What `kubetide serve` says and does as it starts."""

import json
import os
import pty
import subprocess
import time

import grpc
import pytest

from tests.support.events import make_event
from tests.support.messages import as_dict
from tests.support.server import Client, Kubetide
from tests.support.stand_in import StandIn
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def demo():
    with Kubetide("--demo") as running:
        yield running


def only_line_of_failure(*flags):
    """Later flags win over those that `Kubetide` gives."""
    run = Kubetide(*flags).run_until_exit()
    assert run.returncode != 0
    (line,) = run.stderr.splitlines()
    return line


def test_no_kubeconfig_points_to_the_demo():
    """In a new interpreter, whose imports and exit must add no line."""
    run = subprocess.run(Kubetide().command_line(), capture_output=True, text=True, timeout=60)
    assert run.returncode != 0
    (line,) = run.stderr.splitlines()
    assert "there is no kubeconfig at" in line
    assert "--demo" in line


@pytest.mark.parametrize(
    ("content", "cause"),
    [("clusters: [", "did not find expected node"), ("", "no current-context")],
)
def test_a_broken_kubeconfig_is_named(tmp_path, content, cause):
    (tmp_path / "config").write_text(content)
    line = only_line_of_failure("--kubeconfig", tmp_path / "config")
    assert cause in line
    assert str(tmp_path / "config") in line


def test_an_unknown_context_is_named(tmp_path):
    with StandIn(tmp_path) as api:
        assert "staging" in only_line_of_failure(
            "--kubeconfig", api.kubeconfig, "--context=staging"
        )


def test_a_port_in_use_names_its_flag(demo):
    line = only_line_of_failure("--demo", f"--http-listen={demo.http}")
    assert f"cannot listen on {demo.http}: Address already in use" in line
    assert "--http-listen" in line


def test_a_data_directory_held_by_another_process_is_refused(demo):
    line = only_line_of_failure("--demo", f"--data-dir={demo.data_dir}")
    assert "another kubetide is using" in line
    assert "--data-dir" in line


def test_an_unwritable_data_directory_is_refused(tmp_path):
    # Permissions would not stop root.
    (tmp_path / "file").touch()
    line = only_line_of_failure("--demo", f"--data-dir={tmp_path / 'file' / 'data'}")
    assert "Not a directory. Give a writable --data-dir" in line


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--demo", "--from-file=x"], "--demo cannot be used with --from-file"),
        (["--demo", "--namespace=a"], "--demo cannot be used with --namespace"),
        (["--demo", "--tls-cert=x"], "--tls-cert and --tls-key must be given together"),
        (["--demo", "--grpc-listen=0.0.0.0:1"], "Give --auth kubernetes, or --auth none"),
    ],
)
def test_flags_that_conflict_are_refused(flags, message):
    assert message in only_line_of_failure(*flags)


@pytest.mark.parametrize(
    "flag",
    [
        "--retention=7",
        "--max-size=1MiB",
        "--grpc-listen=x",
        "--namespace=A",
        "--metrics-labels=pod",
    ],
)
def test_a_bad_value_names_its_flag(flag):
    run = Kubetide(flag).run_until_exit()
    assert run.returncode == 2
    assert f"Invalid value for '{flag.partition('=')[0]}'" in run.stderr


def test_flags_can_be_environment_variables():
    env = {"KUBETIDE_DEMO": "true", "KUBETIDE_RETENTION": "1h30m", "KUBETIDE_MAX_SIZE": "2Gi"}
    with Kubetide(env=env) as server:
        journal = as_dict(server.call("GetStatus").journal)
    assert (journal["retention"], journal["maxSizeBytes"]) == ("5400s", str(2 * 1024**3))


def test_the_demo_plays_at_present_day_times_and_says_where_to_connect(demo):
    with demo.watch() as watch:
        assert abs(watch.take(1)[0].last_seen.seconds - time.time()) < 60
    for expected in (f"http://{demo.http}/", demo.grpc, "For the cluster that kubectl uses"):
        assert expected in demo.output()
    for event in demo.call("ListEvents", page_size=1000).events:
        labels = as_dict(event.object)["metadata"].get("labels", {})
        is_played = event.reporter in ("kubelet", "node-controller")
        is_death = event.reason in ("OOMKilled", "ContainerFailed")
        is_rollback = event.regarding.name == "cart" and "from 64Mi to 512Mi" in event.message
        assert ("kubetide.dev/made-up" in labels) == (is_played or is_death or is_rollback)


def test_a_demo_never_mixes_with_a_cluster(demo, tmp_path):
    with (
        StandIn(tmp_path) as api,
        Kubetide.watching(api, flags=[f"--data-dir={demo.data_dir}"]) as real,
    ):
        page = real.call("ListEvents")
        assert not page.events
        for server, cursor in ((real, demo.call("ListEvents").cursor), (demo, page.cursor)):
            with pytest.raises(grpc.RpcError, match="cursor: it is from another source"):
                server.watch(cursor=cursor)


def test_a_grpc_client_on_the_http_port_leaves_no_traceback(demo):
    with pytest.raises(grpc.RpcError):
        Client(demo.http).call("GetStatus")
    assert "Traceback" not in demo.output()


def test_logs_are_for_people_on_a_terminal_and_json_elsewhere(demo):
    assert demo.logs()[0]["event"] == "serving"
    screen, terminal = pty.openpty()
    command = Kubetide("--demo").command_line()
    with subprocess.Popen(command, stderr=terminal, stdout=subprocess.DEVNULL) as process:
        os.close(terminal)
        with open(screen, "rb") as reader:
            line = reader.readline().decode()
            process.terminate()
            process.wait(30)
    assert "serving" in line
    assert not line.startswith("{")


def test_the_probes_are_answered_while_the_journal_is_being_opened(tmp_path):
    """A dump that has not yet arrived stands for a conversion, which happens at the same point."""
    os.mkfifo(tmp_path / "dump")
    server = Kubetide("--from-file", tmp_path / "dump")
    try:
        server.start(wait=False)
        with (tmp_path / "dump").open("w") as dump:
            assert (server.get("/healthz"), server.is_ready()) == ("ok\n", False)
            json.dump(make_event("late", 1), dump)
        wait_until(server.is_ready, "kubetide to be ready")
        assert [event.name for event in server.call("ListEvents").events] == ["late"]
    finally:
        server.__exit__()
