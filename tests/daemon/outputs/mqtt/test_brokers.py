"""Broker limits, silent rejections and duplicate nodes.

Mosquitto is used where it has the behaviour. A `TcpProxy` in front of it emulates other brokers.
"""

import json
import logging
import shutil
import time
from collections import deque
from contextlib import ExitStack, closing, contextmanager

import jsonschema
import pytest

from motord.outputs.mqtt import connection, probe, sender
from motord.outputs.mqtt.payload_truncation import truncate_payload
from tests.broker import (
    CONNECT,
    PUBACK,
    PUBLISH,
    SUBSCRIBE,
    Broker,
    Subscriber,
    TcpProxy,
    drop_pubacks,
    get_packet_type,
    wait_until,
)
from tests.daemon.daemon_process import create_config_table, create_motor_table, write_config
from tests.daemon.in_process_service import (
    VerdictCollector,
    create_unpaced_source,
    generate_currents,
    run_service,
)
from tools.manual import schemas

pytestmark = pytest.mark.slow

VERDICT_TOPIC = "motord/n/pump/verdict"
ALARM_TOPIC = "motord/n/pump/alarm/phase_loss"
TWO_MOTORS = {"pump": create_motor_table(), "fan": create_motor_table()}
BOTH_VERSIONS = pytest.mark.parametrize("protocol", ["5", "3.1.1"])


@pytest.fixture(autouse=True)
def short_retry_delays(monkeypatch, caplog):
    caplog.set_level(logging.INFO, "motord")
    monkeypatch.setattr(connection, "RECONNECT_DELAY_S", 0.02)
    monkeypatch.setattr(sender, "MIN_RETRY_DELAY_S", 0.1)
    monkeypatch.setattr(sender, "MAX_RETRY_DELAY_S", 0.3)


def create_sources(healthy_s, faulty_s=0):
    """Return a `sources` table: `healthy_s` of healthy currents, then `faulty_s` of phase loss."""
    seconds = range(healthy_s + faulty_s)
    return {
        "rig": create_unpaced_source(
            (s, generate_currents(2000, lost_phase=s >= healthy_s)) for s in seconds
        )
    }


@contextmanager
def run_service_with_broker(directory, *limits, acl=None, policy=None, mqtt=None, **tables):
    """Start a broker with `limits`, a subscriber and the service, and yield all three.

    With a `policy`, the service connects through the `TcpProxy` in `broker.proxy`.
    """
    with ExitStack() as stack:
        broker = stack.enter_context(Broker(directory, *limits, acl=acl))
        subscriber = stack.enter_context(Subscriber(broker.port, login=("scada", None)))
        broker.proxy = stack.enter_context(closing(TcpProxy(broker.port, policy)))
        mqtt = {"port": broker.proxy.port if policy else broker.port, **(mqtt or {})}
        yield broker, subscriber, stack.enter_context(run_service(directory, mqtt=mqtt, **tables))


def get_sequence_numbers(subscriber, motor="pump"):
    """Return the sorted distinct `seq` values of the verdicts received for `motor`."""
    return sorted(
        {verdict["seq"] for verdict in subscriber.get_payloads(f"motord/n/{motor}/verdict")}
    )


def wait_for_verdicts(subscriber, last_seq, motor="pump"):
    """Wait until `subscriber` has received verdicts 1 to `last_seq` of `motor`."""
    wait_until(
        lambda: get_sequence_numbers(subscriber, motor)[:last_seq] == [*range(1, last_seq + 1)],
        "every verdict",
    )


def wait_for_notice(service, text):
    wait_until(lambda: any(text in notice for notice in service.view.get_snapshot().notices), text)


def test_inflight_count_stays_within_receive_maximum(tmp_path):
    """Mosquitto advertises the limit, and HiveMQ disconnects on the message that exceeds it."""
    inflight_counts = [0]

    def emulate_hivemq(packet, is_from_client):
        if get_packet_type(packet) == CONNECT:
            inflight_counts.append(0)
        elif get_packet_type(packet) == (PUBLISH if is_from_client else PUBACK):
            inflight_counts.append(inflight_counts[-1] + (1 if is_from_client else -1))
        if inflight_counts[-1] > 10:
            raise OSError("Receive Maximum exceeded")
        return packet

    motors = {f"m{number}": create_motor_table() for number in range(12)}
    limit = "max_inflight_messages 10"
    with run_service_with_broker(
        tmp_path, limit, policy=emulate_hivemq, motors=motors, sources=create_sources(3)
    ) as (_, subscriber, _):
        for name in motors:
            wait_for_verdicts(subscriber, 3, name)
    assert 1 < max(inflight_counts) <= 10


def test_throttling_broker_causes_notice_and_rate_reduction_without_loss(
    tmp_path, monkeypatch, caplog
):
    """AWS IoT discards messages above its rate limit, without an acknowledgement."""
    monkeypatch.setattr(sender, "ACK_TIMEOUT_S", 0.2)
    recent_s, discarded = deque([0.0] * 15, maxlen=15), []

    def throttle_publishes(packet, is_from_client):
        if is_from_client and get_packet_type(packet) == PUBLISH:
            if time.monotonic() - recent_s[0] < 0.3:
                discarded.append(packet)
                return b""
            recent_s.append(time.monotonic())
        return packet

    motors = {f"m{number}": create_motor_table() for number in range(5)}
    mqtt = {"backlog_per_s": 100}
    with run_service_with_broker(
        tmp_path, policy=throttle_publishes, mqtt=mqtt, motors=motors, sources=create_sources(8)
    ) as running:
        _, subscriber, service = running
        for name in motors:
            wait_for_verdicts(subscriber, 8, name)
        wait_for_notice(service, "reduced its publish rate")
    assert discarded and "did not acknowledge" in caplog.text
    assert not [
        verdict
        for verdict in subscriber.get_payloads("motord/n/+/verdict")
        if "shortened" in verdict
    ]


def test_missing_acks_are_reported_until_acks_resume(tmp_path, monkeypatch):
    monkeypatch.setattr(sender, "ACK_TIMEOUT_S", 0.2)
    with run_service_with_broker(tmp_path, policy=drop_pubacks, sources=create_sources(3)) as (
        broker,
        subscriber,
        service,
    ):
        wait_until(
            lambda: "does not acknowledge" in str(service.view.get_snapshot().broker_problem)
        )
        assert service.view.get_snapshot().outbox_verdicts > 0
        broker.proxy.policy = None
        wait_for_verdicts(subscriber, 3)
        wait_until(lambda: not service.view.get_snapshot().broker_problem)


@BOTH_VERSIONS
@pytest.mark.parametrize("limit", ["max_packet_size", "message_size_limit"])
def test_oversized_alarm_verdict_is_delivered_truncated(tmp_path, monkeypatch, protocol, limit):
    """Mosquitto advertises max_packet_size under MQTT 5. Otherwise it disconnects or discards."""
    monkeypatch.setattr(sender, "ECHO_TIMEOUT_S", 0.15)
    with run_service(
        tmp_path / "first", collector := VerdictCollector(), sources=create_sources(1, 1)
    ):
        size = len(collector.wait_for_verdict(lambda verdict: verdict.faults).to_json())
    tables = {"mqtt": {"protocol": protocol}, "motors": TWO_MOTORS, "sources": create_sources(2, 2)}
    with run_service_with_broker(tmp_path, f"{limit} {size - 30}", **tables) as (
        _,
        subscriber,
        service,
    ):
        for name in TWO_MOTORS:
            wait_for_verdicts(subscriber, 4, name)
        assert subscriber.wait_for_payload(ALARM_TOPIC)["active"]
        alarm = subscriber.wait_for_payload(
            VERDICT_TOPIC, lambda verdict: verdict["condition"] == "alarm"
        )
        wait_for_notice(service, "truncated")
        assert service.view.get_snapshot().dropped_verdicts == 0
    assert alarm["shortened"] and alarm["faults"][0]["evidence"]
    jsonschema.validate(alarm, schemas.build_schema("verdict"))


def test_untruncatable_verdict_stays_in_outbox_and_alarm_is_delivered(tmp_path):
    with run_service_with_broker(
        tmp_path, "max_packet_size 450", sources=create_sources(1, 2)
    ) as running:
        broker, subscriber, service = running
        assert subscriber.wait_for_payload(ALARM_TOPIC)["active"]
        subscriber.wait_for_payload(
            "motord/n/pump/condition", lambda condition: condition["condition_code"] == 3
        )
        wait_for_notice(service, f"{VERDICT_TOPIC} is buffered")
        broker.stop()
        conf = broker.directory / "mosquitto.conf"
        conf.write_text(conf.read_text().replace("max_packet_size 450", ""))
        broker.start()
        wait_for_verdicts(subscriber, 3)


def test_truncate_payload_keeps_not_assessed_codes_unless_fault_is_active():
    verdict = {
        "condition": "healthy",
        "indicators": {"a": "b" * 100},
        "not_assessed": {"bearing": "no bearing geometry given"},
        "not_assessed_codes": {"bearing": "needs_setting"},
    }
    first, last = (
        json.loads(truncate_payload(json.dumps(verdict).encode(), size)) for size in (200, 0)
    )
    assert first == verdict | {"indicators": {}, "shortened": True}
    assert last == first | {"not_assessed": {"bearing": "needs_setting"}}
    alarm = json.dumps(verdict | {"faults": [{"type": "stall"}]}).encode()
    assert json.loads(truncate_payload(alarm, 0))["not_assessed_codes"] == {}
    assert truncate_payload(b"[1]", 0) == b"[1]"


@pytest.mark.parametrize(
    ("limit", "notices"), [("retain_available false", ["does not retain"]), ("max_qos 0", [])]
)
def test_broker_without_retain_or_qos_1_receives_every_verdict(tmp_path, limit, notices):
    with run_service_with_broker(tmp_path, limit, sources=create_sources(1, 2)) as (
        _,
        subscriber,
        service,
    ):
        wait_for_verdicts(subscriber, 3)
        assert subscriber.wait_for_payload(ALARM_TOPIC)["active"]
        wait_until(lambda: service.view.get_snapshot().outbox_verdicts == 0)
        actual_notices = service.view.get_snapshot().notices
    assert [
        substring
        for substring, text in zip(notices, actual_notices, strict=True)
        if substring in text
    ] == notices


@pytest.mark.parametrize(
    ("protocol", "limits"),
    [("3.1.1", []), ("3.1.1", ["max_queued_messages 0"]), ("5", ["max_queued_messages 0"])],
    ids=["discards", "disconnects", "denies and disconnects"],
)
def test_silently_denied_topic_is_buffered_without_blocking_other_motors(
    tmp_path, monkeypatch, protocol, limits
):
    monkeypatch.setattr(sender, "ECHO_TIMEOUT_S", 0.15)
    scada = "user scada\ntopic read #\n"
    acl = f"topic read #\ntopic write motord/n/status\ntopic write motord/n/fan/#\n{scada}"
    tables = {"mqtt": {"protocol": protocol}, "motors": TWO_MOTORS, "sources": create_sources(4)}
    with run_service_with_broker(tmp_path, *limits, acl=acl, **tables) as (
        broker,
        subscriber,
        service,
    ):
        wait_for_verdicts(subscriber, 4, "fan")
        wait_until(
            lambda: "denies motord/n/pump/" in str(service.view.get_snapshot().broker_problem)
        )
        assert get_sequence_numbers(subscriber) == []
        broker.set_acl(f"topic readwrite #\n{scada}")
        wait_for_verdicts(subscriber, 4)
        wait_until(lambda: not service.view.get_snapshot().broker_problem)


def test_3_1_1_without_read_permission_reports_unconfirmed_delivery(tmp_path, monkeypatch):
    monkeypatch.setattr(sender, "ECHO_TIMEOUT_S", 0.15)
    acl = "topic write #\nuser scada\ntopic read #\n"
    with run_service_with_broker(
        tmp_path, acl=acl, mqtt={"protocol": "3.1.1"}, sources=create_sources(3)
    ) as running:
        _, subscriber, service = running
        wait_for_verdicts(subscriber, 3)
        wait_for_notice(service, "delivery is unproven")
        wait_until(lambda: service.view.get_snapshot().outbox_verdicts == 0)


def test_missing_echoes_count_as_denial_if_broker_echoed_before_restart(tmp_path, monkeypatch):
    monkeypatch.setattr(sender, "ECHO_TIMEOUT_S", 0.15)
    with Broker(tmp_path, acl="topic readwrite #\n") as broker:
        mqtt = {"port": broker.port, "protocol": "3.1.1"}
        with run_service(tmp_path, mqtt=mqtt, sources=create_sources(2)) as service:
            wait_until(lambda: service.store.state.list_names("echoes"))
        broker.stop()
        broker.set_acl("topic read other\n")
        broker.start()
        with run_service(tmp_path, mqtt=mqtt, sources=create_sources(3)) as service:
            wait_until(lambda: "denies" in str(service.view.get_snapshot().broker_problem))
            snapshot = service.view.get_snapshot()
    assert snapshot.outbox_verdicts >= snapshot.verdicts > 0


def test_publisher_delivers_with_fixed_client_id_and_denied_subscriptions(tmp_path):
    client_id_matches = []

    def emulate_aws_policy(packet, is_from_client):
        if is_from_client and get_packet_type(packet) == CONNECT:
            client_id_matches.append(b"thing-7" in packet)
        elif is_from_client and get_packet_type(packet) == SUBSCRIBE:
            raise OSError("not authorized")
        return packet

    mqtt = {"client_id": "thing-7"}
    with run_service_with_broker(
        tmp_path, policy=emulate_aws_policy, mqtt=mqtt, sources=create_sources(2)
    ) as (_, subscriber, _):
        wait_for_verdicts(subscriber, 2)
    assert set(client_id_matches) == {True}


@pytest.mark.parametrize(
    "client_id", [None, "cloned"], ids=["distinct client ids", "same client id"]
)
def test_duplicate_node_is_detected_by_both_daemons(
    tmp_path, broker, subscriber, caplog, client_id
):
    mqtt = {"port": broker.port, "client_id": client_id}
    with (
        run_service(tmp_path / "a", mqtt=mqtt, sources=create_sources(2)) as first,
        run_service(tmp_path / "b", mqtt=mqtt, sources=create_sources(2)) as second,
    ):
        for service in first, second:
            wait_for_notice(service, "another motord publishes as node n")
        subscriber.wait_for_payload("motord/n/status", lambda status: status["duplicate_node"])


def test_restart_or_reload_is_not_detected_as_duplicate_node(tmp_path, broker, subscriber, caplog):
    for _ in range(3):
        with run_service(tmp_path, port=broker.port, sources=create_sources(1)) as service:
            for _ in range(2):
                status_count = len(subscriber.get_messages("motord/n/status"))
                service.reload(lambda service=service: service.config)
                wait_until(
                    lambda status_count=status_count: (
                        len(subscriber.get_messages("motord/n/status")) > status_count
                    )
                )
    assert "another motord" not in caplog.text


def test_retained_alarm_is_restored_after_state_directory_loss(tmp_path, broker, subscriber):
    with run_service(tmp_path, port=broker.port, sources=create_sources(1, 1)):
        raised_alarm = subscriber.wait_for_payload(ALARM_TOPIC)
    shutil.rmtree(tmp_path / "state")
    healthy_source = create_unpaced_source(
        (time.sleep(0.1) or second, generate_currents(2000)) for second in range(999)
    )
    collector = VerdictCollector()
    with run_service(
        tmp_path, collector, port=broker.port, sources={"rig": healthy_source}
    ) as service:
        unknown_verdict = collector.wait_for_verdict(
            lambda v: v.monitor_reasons and v.state == "running"
        )
        assert (unknown_verdict.condition, unknown_verdict.monitor) == (
            "unknown",
            "maintenance_required",
        )
        alarm = service.view.get_snapshot().motors["pump"].alarms["phase_loss"]
        assert (alarm.active, alarm.raised_at) == (True, raised_alarm["raised_at"])
        service.view.request_handlers["operate"]("pump", "a test", action="acknowledge")
        subscriber.wait_for_payload(ALARM_TOPIC, lambda alarm: not alarm["active"])
        collector.wait_for_verdict(
            lambda v: v.seq > unknown_verdict.seq and v.condition == "healthy"
        )


def test_outbox_row_is_published_on_its_topic(tmp_path, broker, subscriber):
    with run_service(tmp_path, port=broker.port, sources=create_sources(1)) as service:
        service.post_job(
            lambda: service.store.outbox.add_message("pump/event", b'{"a": 1}', routine=False)
        )
        assert subscriber.wait_for_payload("motord/n/pump/event") == {"a": 1}


@pytest.mark.parametrize(
    ("limit", "acl", "protocol", "expected_problem"),
    [
        ("retain_available false", None, "5", "does not retain"),
        ("retain_available false", None, "3.1.1", "does not retain"),
        ("max_qos 0", None, "5", "only QoS 0"),
        ("max_qos 0", None, "3.1.1", "disconnects on a test message"),
        ("max_packet_size 1407", None, "5", "limits the size"),
        ("max_packet_size 1407", None, "3.1.1", "limits the size"),
        ("message_size_limit 1407", None, "5", "limits the size"),
        ("message_size_limit 1407", None, "3.1.1", "limits the size"),
        ("", "topic read other\n", "5", "denies (Not authorized)"),
        ("", "topic read other\n", "3.1.1", "delivery is unproven"),
        ("", "topic readwrite motord/n/#\n", "3.1.1", None),
        ("", "topic write motord/n/#\n", "5", None),
    ],
)
def test_check_command_reports_broker_restrictions(
    tmp_path, motord, monkeypatch, limit, acl, protocol, expected_problem
):
    monkeypatch.setattr(
        "motord.cli.commands.commissioning.check.probe_signals", lambda *_, **__: ()
    )
    monkeypatch.setattr(probe, "PROBE_ECHO_TIMEOUT_S", 0.2 if expected_problem else 30)
    with Broker(tmp_path, limit, acl=acl) as broker:
        table = create_config_table(broker.port, mqtt={"protocol": protocol})
        result = motord("check", "-c", write_config(tmp_path / "motord.toml", table))
    assert result.exit_code == bool(expected_problem), result.output
    assert (expected_problem or "Ready to run") in result.output
