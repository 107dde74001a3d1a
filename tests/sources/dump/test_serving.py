"""`kubetide serve --from-file` as a process, and dumps saved just now by the real kubectl."""

import os
import signal
import subprocess

import pytest

from tests.sources.dump.helpers import contents, counts, event, lines, sample, saved
from tests.sources.dump.record_samples import record
from tests.support.messages import as_dict
from tests.support.server import Kubetide
from tests.support.waiting import wait_until


async def test_every_form_that_kubectl_saves_gives_what_the_live_cluster_gives(
    cluster, namespace, tmp_path
):
    record(cluster, namespace, tmp_path)
    with Kubetide.watching(cluster, namespace) as live:
        expected = [*map(as_dict, live.call("ListEvents").events)]
    assert counts(expected) == [("web-0.backoff", 9), ("db-0.scheduling", 4), ("1234.odd", 1)]

    dumps = [path for path in tmp_path.iterdir() if path.suffix != ".txt" and path.stem != "one"]
    assert len(dumps) >= 13
    # A live server reads the namespace's labels from the Namespace, so a dump needs it too.
    assert all(each["namespaceLabels"] for each in expected)
    its_namespace = saved(tmp_path, cluster.kubectl("get", "namespace", namespace, "-o", "json"))
    for path in dumps:
        found = await contents([path, its_namespace])
        surviving = [each for each in found.listed if each["name"] != "web-0.started"]
        assert surviving == expected, path.name
        assert found.occurrences == (17 if path.name.startswith("watch") else 14), path.name


def test_a_dump_is_served_with_json_logs_and_its_journal_never_stays_behind(tmp_path):
    noise = lines(*[{"kind": "ConfigMap", "data": {"x": "x" * 100_000}}] * 50)
    with Kubetide("--from-file", saved(tmp_path, sample("watch.json") + noise)) as server:
        status = as_dict(server.call("GetStatus"))
        assert (status["origin"], status["journal"]["versions"]) == ("ORIGIN_FILE", "6")
        listing = server.call("ListEvents")
        assert (len(listing.events), listing.gaps, listing.stale) == (4, [], False)
        logs = server.logs()
        assert len(logs) == len(server.output().splitlines())
        assert any("percent" in line for line in logs)
        assert any("skipped 50 objects" in line["event"] for line in logs)

        server.kill()
        (abandoned,) = server.data_dir.iterdir()
        server.start()
        assert not abandoned.exists()
        with server.watch(cursor=listing.cursor) as watch:
            assert (watch.until_live().events, watch.gaps) == ([], [])

        assert server.stop() == 0
        assert not [*server.data_dir.iterdir()]


def test_several_files_are_served_as_one_and_strict_refuses_a_loss_in_any(tmp_path):
    first, second = (saved(tmp_path, lines(event(name)), name) for name in "ab")
    arguments = ("--from-file", first, "--from-file", second, "--strict")
    with Kubetide(*arguments) as server:
        assert sorted(each.name for each in server.call("ListEvents").events) == ["a", "b"]

    second.write_text(lines(event("b"), event("cut"))[:-20])
    result = Kubetide(*arguments).run_until_exit()
    assert result.returncode == 1
    assert result.stderr.count("\n") == 1
    assert f"cannot read {second}, line 2, " in result.stderr


@pytest.fixture
def from_pipe(tmp_path):
    server = Kubetide("--from-file", "-")
    with (tmp_path / "log").open("wb") as log:
        server.process = subprocess.Popen(server.command_line(), stdin=subprocess.PIPE, stderr=log)
    with server.process:
        yield server
        server.__exit__()


def test_standard_input_is_served_once_it_ends(from_pipe):
    from_pipe.process.stdin.write(lines(event("piped")).encode())
    from_pipe.process.stdin.close()
    wait_until(from_pipe.is_ready, "kubetide to be ready", timeout=120)
    assert [each.name for each in from_pipe.call("ListEvents").events] == ["piped"]


def test_a_pipe_that_never_ends_is_pointed_out_and_a_signal_still_works(from_pipe, tmp_path):
    os.write(from_pipe.process.stdin.fileno(), lines(event()).encode())
    wait_until(lambda: "waiting for its end" in (tmp_path / "log").read_text(), "the reminder")
    from_pipe.process.send_signal(signal.SIGINT)
    assert from_pipe.process.wait(60) == 0
    assert "Traceback" not in (tmp_path / "log").read_text()
