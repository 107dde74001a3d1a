"""What a hub or an edge refuses at start-up, before it needs Kafka."""

from types import SimpleNamespace

import pytest

from kubetide.model.errors import StartupError
from kubetide.server.hub import security_for
from tests.support.server import Kubetide
from tests.support.stand_in import StandIn

SECRET = "made-up-secret"
LOGIN = "sasl: SCRAM-SHA-512\nusername: hub\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{LOGIN}password: {SECRET}\n", "line 3: .*password"),
        (f'{LOGIN}password: "{SECRET}\n', r"line \d"),
        (f"{LOGIN}password_file: /nowhere/password\n", "/nowhere/password"),
        (f"{LOGIN}password_env: NOT_SET_ANYWHERE\n", "NOT_SET_ANYWHERE"),
        (LOGIN, "all or none"),
        ("ca_file: /nowhere/ca.pem\n", "/nowhere/ca.pem"),
        (f"security.protocol=SASL_SSL\nssl.key.password={SECRET}\n", "line 1"),
        (f"sasl.jaas.config: Module required password='{SECRET}';\n", "line 1"),
        (f"{SECRET}\n", "line 1"),
    ],
)
def test_a_bad_kafka_config_is_refused_by_cause_and_shows_no_secret(tmp_path, text, cause):
    (path := tmp_path / "kafka.yaml").write_text(text)
    with pytest.raises(StartupError, match=cause) as refused:
        security_for(SimpleNamespace(from_kafka=["kafka:9092"], kafka_topic=[], kafka_config=path))
    assert str(path) in str(refused.value)
    assert SECRET not in str(refused.value)


def test_an_edge_with_no_cluster_name_does_not_start(tmp_path):
    (sinks := tmp_path / "sinks.yaml").write_text(
        "sinks: [{name: fleet, kafka: {brokers: ['127.0.0.1:1'], topic: t, format: protobuf}}]"
    )
    with StandIn(tmp_path) as api:
        edge = Kubetide.watching(api, flags=[f"--sinks={sinks}"])
        result = edge.run_until_exit()
    assert result.returncode != 0
    assert "needs --cluster-name" in result.stderr


def test_a_hub_whose_sink_writes_to_its_own_topic_does_not_start(tmp_path):
    (sinks := tmp_path / "sinks.yaml").write_text(
        "sinks: [{name: copy, kafka: {brokers: ['127.0.0.1:1']}}]"
    )
    hub = Kubetide("--from-kafka=127.0.0.1:1", f"--sinks={sinks}")
    result = hub.run_until_exit()
    assert result.returncode != 0
    assert "this hub reads a topic named kubetide" in result.stderr
