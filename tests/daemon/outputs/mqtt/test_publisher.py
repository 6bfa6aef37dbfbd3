"""The service against a real Mosquitto."""

import asyncio
import json
import logging
import time
from contextlib import closing

import jsonschema
import pytest

from motord.config import MqttSettings
from motord.demo import start_broker
from motord.outputs.mqtt import client, connection, sender
from motord.outputs.mqtt.client import PASSWORD_CREDENTIAL, create_client
from motord.store.counters import MotorCounters
from motord.store.store import Store
from motord_drivers.errors import InputError
from motord_models.detectors.registry import FAULT_TYPES
from tests.broker import Broker, Subscriber, create_certificates, find_free_port, wait_until
from tests.daemon.daemon_process import create_motor_table
from tests.daemon.in_process_service import (
    VerdictCollector,
    create_phase_loss_source,
    create_unpaced_source,
    generate_currents,
    run_service,
)
from tools.manual import schemas

pytestmark = pytest.mark.slow

VERDICT_TOPIC = "motord/n/pump/verdict"
ALARM_TOPIC = "motord/n/pump/alarm/phase_loss"


@pytest.fixture
def get_warnings(caplog, monkeypatch):
    """Return a function that lists the MQTT output's logged warnings and errors.

    Retry delays are shortened, so that a log line per retry would be detected.
    """
    monkeypatch.setattr(connection, "RECONNECT_DELAY_S", 0.02)
    monkeypatch.setattr(connection, "REFUSED_RECONNECT_DELAY_S", 0.05)
    monkeypatch.setattr(sender, "MIN_RETRY_DELAY_S", 0.05)
    caplog.set_level(logging.DEBUG, "motord")
    return lambda: [
        record.getMessage()
        for record in caplog.records
        if record.levelno >= logging.WARNING and record.name.startswith("motord.outputs.mqtt")
    ]


@pytest.fixture(scope="module")
def certificate_directory(tmp_path_factory):
    return create_certificates(tmp_path_factory.mktemp("keys"))


@pytest.fixture(scope="module")
def tls_settings(certificate_directory):
    """Yield `[mqtt]` settings for a broker that requires a client certificate and a password."""
    tls_options = (
        f"cafile {certificate_directory}/ca.crt",
        f"certfile {certificate_directory}/server.crt",
        f"keyfile {certificate_directory}/server.key",
    )
    (certificate_directory / "right").write_text("open sesame\r\n")
    (certificate_directory / "wrong").write_text("open barley\n")
    with Broker(
        certificate_directory,
        *tls_options,
        "require_certificate true",
        passwords={"n": "open sesame"},
    ) as broker:
        yield {
            "port": broker.port,
            "ca_file": certificate_directory / "ca.crt",
            "cert_file": certificate_directory / "client.crt",
            "key_file": certificate_directory / "client.key",
            "username": "n",
            "password_file": certificate_directory / "right",
        }


def create_healthy_sources(seconds):
    """Return a `sources` table whose source `rig` yields `seconds` of healthy currents."""
    return {
        "rig": create_unpaced_source((second, generate_currents(2000)) for second in range(seconds))
    }


def is_outbox_drained(service, min_verdict_count):
    """Return whether `service` has made `min_verdict_count` verdicts and its outbox is empty."""
    snapshot = service.view.get_snapshot()
    return snapshot.verdicts >= min_verdict_count and snapshot.outbox_verdicts == 0


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_every_payload_matches_published_schema(tmp_path, broker, subscriber, protocol):
    mqtt = {"port": broker.port, "protocol": protocol}
    with run_service(tmp_path, mqtt=mqtt, sources={"rig": create_phase_loss_source()}):
        subscriber.wait_for_payload(ALARM_TOPIC)
        condition = subscriber.wait_for_payload(
            "motord/n/pump/condition", lambda c: c["condition"] == "alarm"
        )
    assert (condition["condition_code"], tuple(condition["faults"])) == (3, FAULT_TYPES)
    assert [name for name, tags in condition["faults"].items() if tags["active"]] == ["phase_loss"]
    subscriber.wait_for_payload("motord/n/status", lambda status: not status["online"])
    for message in subscriber.messages:
        message_type = message.topic.split("/")[:4][-1]
        jsonschema.validate(message.json, schemas.build_schema(message_type))
        assert message.qos == 1


def test_alarm_payload_contains_fault_details(tmp_path, broker, subscriber):
    with run_service(tmp_path, port=broker.port, sources={"rig": create_phase_loss_source()}):
        alarm = subscriber.wait_for_payload(ALARM_TOPIC)
        verdict = subscriber.wait_for_payload(
            VERDICT_TOPIC, lambda v: v["time"] == alarm["raised_at"] and v["faults"]
        )
    [fault] = (candidate for candidate in verdict["faults"] if candidate["type"] == "phase_loss")
    assert (alarm["node"], alarm["motor"], alarm["fault"]) == ("n", "pump", "phase_loss")
    for key in "level", "location", "evidence", "advice":
        assert alarm[key] and alarm[key] == fault[key]


def test_auto_protocol_falls_back_to_3_1_1(tmp_path, get_warnings, caplog):
    port = find_free_port()

    def deliver_verdicts():
        with run_service(
            tmp_path, mqtt={"port": port}, sources=create_healthy_sources(3)
        ) as service:
            wait_until(lambda: is_outbox_drained(service, 3))

    async def run_with_3_1_1_broker():
        broker = await start_broker(port)
        try:
            await asyncio.to_thread(deliver_verdicts)
        finally:
            await broker.shutdown()

    asyncio.run(run_with_3_1_1_broker())
    assert "connected, with MQTT 3.1.1" in caplog.text
    assert get_warnings() == []


def test_negotiation_keeps_version_5_after_single_disconnect(monkeypatch):
    reason_codes = iter([None, "Success", "Success"])
    monkeypatch.setattr(client, "probe_connection", lambda settings: next(reason_codes))
    assert client.negotiate_protocol(MqttSettings()).protocol == "auto"


@pytest.mark.parametrize("name", schemas.PAYLOADS)
def test_published_schemas_match_generated_schemas(name):
    published = json.loads((schemas.OUTPUT_DIRECTORY / f"{name}.json").read_text())
    assert published == schemas.build_schema(name), "run python -m tools.manual.schemas"


def test_publisher_connects_with_client_certificate_and_password(
    tmp_path, tls_settings, get_warnings
):
    with run_service(tmp_path, mqtt=tls_settings, sources=create_healthy_sources(3)) as service:
        wait_until(lambda: is_outbox_drained(service, 3))
    assert get_warnings() == []


@pytest.mark.parametrize(
    ("overrides", "expected_text"),
    [
        ({"ca_file": "stranger/ca.crt"}, "its certificate is not trusted"),
        ({"host": "localhost"}, "Hostname mismatch"),
        ({"cert_file": "stranger/client.crt", "key_file": "stranger/client.key"}, "mqtt.cert_file"),
        ({"cert_file": None, "key_file": None}, "mqtt.cert_file"),
        ({"ca_file": None, "cert_file": None, "key_file": None}, "mqtt.tls"),
        ({"password_file": "wrong"}, "it refused the login"),
        ({"password_file": "wrong", "protocol": "3.1.1"}, "it refused the login"),
    ],
)
def test_connection_refusal_is_logged_once_with_cause(
    tmp_path, certificate_directory, tls_settings, get_warnings, caplog, overrides, expected_text
):
    create_certificates(certificate_directory / "stranger")
    mqtt = tls_settings | {
        k: certificate_directory / v if v and "_file" in k else v for k, v in overrides.items()
    }
    with run_service(
        tmp_path, collector := VerdictCollector(), mqtt=mqtt, sources=create_healthy_sources(2)
    ) as service:
        wait_until(lambda: get_warnings() and collector)
        time.sleep(0.3)
        assert service.view.get_snapshot().outbox_verdicts >= len(collector) - 1 > 0
    assert len(get_warnings()) == 1, get_warnings()
    assert expected_text in get_warnings()[0]
    assert "sesame" not in caplog.text and "barley" not in caplog.text


def test_create_client_rejects_plaintext_password_to_remote_host(tmp_path, monkeypatch):
    (tmp_path / PASSWORD_CREDENTIAL).write_text("from systemd\n")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    login = {"host": "broker.invalid", "username": "n"}
    with pytest.raises(InputError, match="in plaintext"):
        create_client(MqttSettings(**login), "")
    for allowed in {"tls": True}, {"allow_plaintext_password": True}, {"host": "::1"}:
        assert create_client(MqttSettings(**login | allowed), "").password == "from systemd"


def test_denied_topic_is_reported_and_buffered_without_blocking_other_motors(
    tmp_path, get_warnings
):
    acl = "topic read #\ntopic write motord/n/status\ntopic write motord/n/fan/#\n"
    motors = {"pump": create_motor_table(), "fan": create_motor_table()}
    with (
        Broker(tmp_path, acl=acl) as broker,
        Subscriber(broker.port) as subscriber,
        run_service(
            tmp_path, port=broker.port, sources=create_healthy_sources(30), motors=motors
        ) as service,
    ):
        subscriber.wait_for_payload("motord/n/fan/verdict", lambda verdict: verdict["seq"] == 30)
        snapshot = service.view.get_snapshot()
        assert snapshot.outbox_verdicts >= 30
        assert "motord/n/pump/" in snapshot.broker_problem

        broker.set_acl("topic readwrite #\n")
        subscriber.wait_for_payload(VERDICT_TOPIC, lambda verdict: verdict["seq"] == 30)
        subscriber.wait_for_payload("motord/n/pump/condition")
        wait_until(lambda: service.view.get_snapshot().broker_problem is None)
    assert [verdict["seq"] for verdict in subscriber.get_payloads(VERDICT_TOPIC)][:30] == [
        *range(1, 31)
    ]
    assert get_warnings()[1:] == ["broker accepts every topic again"]
    assert "Not authorized" in get_warnings()[0]


def test_reconnect_sends_condition_first_and_rate_limits_backlog(tmp_path, broker):
    (tmp_path / "state").mkdir()
    with closing(Store(tmp_path / "state", 10**9)) as store:
        store.put_counters("pump", MotorCounters(seq=86_400))
        for seq in range(1, 86_401):
            store.outbox.add_message("pump/verdict", b'{"seq": %d}' % seq, routine=True)
            if seq % 10_000 == 0:
                store.commit()
    mqtt = {"port": broker.port, "backlog_per_s": 200}
    with Subscriber(broker.port) as subscriber:
        broker.suspend_process()
        with run_service(
            tmp_path, collector := VerdictCollector(), mqtt=mqtt, sources=create_healthy_sources(2)
        ):
            collector.wait_for_verdict(lambda verdict: verdict.offset_s >= 2)
            start_time = time.time()
            broker.resume_process()
            subscriber.wait_for_payload(VERDICT_TOPIC, lambda verdict: verdict["seq"] == 400)
    assert subscriber.messages[0].topic == "motord/n/pump/condition"
    assert subscriber.messages[0].json["time"] >= collector[1].time
    assert [verdict["seq"] for verdict in subscriber.get_payloads(VERDICT_TOPIC)][:400] == [
        *range(1, 401)
    ]
    assert subscriber.get_messages(VERDICT_TOPIC)[399].received_at - start_time > 1.4


def test_retained_topics_are_republished_after_broker_data_loss(tmp_path, broker):
    with run_service(tmp_path, port=broker.port, sources={"rig": create_phase_loss_source()}):
        with Subscriber(broker.port) as first_subscriber:
            alarm = first_subscriber.wait_for_payload(ALARM_TOPIC)
        broker.stop(9)
        broker.start()
        with Subscriber(broker.port) as second_subscriber:
            assert second_subscriber.wait_for_payload(ALARM_TOPIC) == alarm
            assert second_subscriber.wait_for_payload("motord/n/status")["online"]


@pytest.mark.parametrize("allowed", [False, True])
def test_acknowledge_command_requires_allow_commands(
    tmp_path, broker, subscriber, get_warnings, allowed
):
    def send_command(payload, motor="pump", **options):
        topic = f"motord/n/{motor}/command"
        subscriber.client.publish(topic, payload, qos=1, **options).wait_for_publish(30)

    send_command('{"action": "shelve", "fault": "phase_loss"}', retain=True)
    mqtt = {"port": broker.port, "allow_commands": allowed}
    with run_service(
        tmp_path,
        collector := VerdictCollector(),
        mqtt=mqtt,
        sources={"rig": create_phase_loss_source()},
    ):
        subscriber.wait_for_payload(ALARM_TOPIC)
        send_command("{")
        send_command('{"action": "acknowledge"}', motor="fan")
        send_command('{"action": "acknowledge"}')
        verdict_count = len(collector)
        if allowed:
            subscriber.wait_for_payload(ALARM_TOPIC, lambda alarm: alarm["acknowledged"])
        else:
            wait_until(lambda: len(collector) > verdict_count)
    last_alarm = subscriber.get_payloads(ALARM_TOPIC)[-1]
    assert (last_alarm["acknowledged"], last_alarm["shelved_until"]) == (allowed, None)
    assert len(get_warnings()) == 2 * allowed
