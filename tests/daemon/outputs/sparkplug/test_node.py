"""The Sparkplug B 3.0 session rules on a real broker. `StrictHost` also checks every message."""

import logging
import re
import signal
import socket
import time
from contextlib import closing

import pytest

from motord.config import Config
from motord_drivers.errors import InputError
from motord_models.detectors.registry import FAULT_TYPES
from tests.broker import CONNECT, Broker, Subscriber, TcpProxy, get_packet_type, wait_until
from tests.daemon.outputs.sparkplug.host import (
    EPOCH_MS,
    INTER_TURN_FAULT,
    BrokerHost,
    create_no_signal_verdict,
    create_verdict,
)
from tests.daemon.outputs.sparkplug.node_harness import NodeHarness

SPEED_TAG = "measurements/speed_rpm"
REBIRTH_TAG = "Node Control/Rebirth"


@pytest.fixture
def create_node(tmp_path, caplog):
    """Yield a factory of unstarted nodes with two motors that have one verdict each."""
    caplog.set_level(logging.INFO)
    nodes = []

    def create_harness(broker, mqtt=None, **sparkplug):
        motor_settings = {"ia": {"source": "sim", "channel": 0}}
        config = Config(
            node="edge",
            state_dir=tmp_path,
            mqtt={"port": broker.port, **(mqtt or {})},
            sparkplug={"group": "plant", **sparkplug},
            sources={"sim": {"type": "simulator"}},
            motors={"pump": motor_settings, "fan": motor_settings},
        )
        nodes.append(node := NodeHarness(config, dict.fromkeys(config.motors, FAULT_TYPES)))
        node.publish_verdict(create_verdict(0, "pump"))
        node.publish_verdict(create_verdict(0, "fan"))
        return node

    yield create_harness
    for node in nodes:
        node.stop()


@pytest.fixture(params=["5", "3.1.1"])
def node(request, create_node, broker, host):
    """Return a started node that has sent its births and replayed its first verdicts."""
    harness = create_node(broker, {"protocol": request.param})
    harness.start()
    host.wait_for_message("DDATA", 2)
    return harness


def parse_connect_log(broker):
    """Return (protocol, clean-session flag) of each CONNECT of the node in the broker's log."""
    return re.findall(r"as motord-sparkplug/plant/edge \(p(\d), c(\d)", broker.log.read_text())


def evict_node(broker):
    """Disconnect the node by connecting with its client id."""
    client_id = b"motord-sparkplug/plant/edge"
    connect_packet = b"\x00\x04MQTT\x04\x02\x00\x0a" + len(client_id).to_bytes(2) + client_id
    with socket.create_connection(("127.0.0.1", broker.port)) as connection:
        connection.sendall(bytes([0x10, len(connect_packet)]) + connect_packet)
        connection.recv(4)


def fetch_retained_messages(broker):
    """Return the Sparkplug messages that `broker` delivers to a new subscriber."""
    with Subscriber(broker.port) as subscriber:
        subscriber.client.publish("marker", "1")
        subscriber.wait_for_payload("marker")
        return subscriber.get_messages("spBv1.0/#")


def get_replayed_seconds(host):
    """Return the second of each replayed verdict of `pump`, decoded from its speed tag."""
    data = [m for m in host.get_messages("DDATA") if m.is_historical and m.device == "pump"]
    return [message.values[SPEED_TAG] - 1000 for message in data]


def test_node_sends_births_first_on_clean_session(node, broker, host):
    assert [(message.message_type, message.device) for message in host.messages[:3]] == [
        ("NBIRTH", None),
        ("DBIRTH", "pump"),
        ("DBIRTH", "fan"),
    ]
    assert host.messages[0].values["bdSeq"] == 0
    assert [clean for _, clean in parse_connect_log(broker)] == ["1"]


def test_node_subscribes_at_qos_1(create_node, tmp_path):
    with Broker(tmp_path, "log_type subscribe") as broker:
        create_node(broker, primary_host="scada").start()
        wait_until(lambda: "STATE" in broker.log.read_text())
        subscriptions = re.findall(r"edge (\d) (\S+)", broker.log.read_text())
    assert subscriptions == [("1", "spBv1.0/plant/NCMD/edge"), ("1", "spBv1.0/STATE/scada")]


@pytest.mark.slow
def test_seq_is_common_to_all_devices_and_wraps(node, host):
    for second in range(1, 151):
        node.publish_verdict(create_verdict(second, "pump"))
        node.publish_verdict(create_verdict(second, "fan"))
    assert host.wait_for_message("DDATA", 302).payload["seq"] == 304 % 256


def test_stop_publishes_ndeath_and_retains_nothing(node, broker, host):
    node.publish_verdict(create_verdict(1))
    node.stop()
    assert host.wait_for_message("NDEATH").values == {"bdSeq": 0}
    assert host.get_messages("DDATA")[-1].values[SPEED_TAG] == 1001
    wait_until(lambda: "plant/edge disconnected." in broker.log.read_text(), "DISCONNECT")
    assert fetch_retained_messages(broker) == []
    # Only reason 0x04, which MQTT 5 requires, makes the broker send the will after DISCONNECT.
    ((version, _),) = parse_connect_log(broker)
    death_count = 2 if version == "5" else 1
    host.wait_for_message("NDEATH", death_count)
    assert [death.values for death in host.get_messages("NDEATH")] == [{"bdSeq": 0}] * death_count


def test_bd_seq_increments_across_restart(node, create_node, broker, host):
    node.stop()
    create_node(broker).start()
    assert host.wait_for_message("NBIRTH", 2).values["bdSeq"] == 1


@pytest.mark.slow
def test_will_matches_bd_seq_across_reconnects_and_wraparound(create_node, broker, host, tmp_path):
    (tmp_path / "sparkplug.bdseq").write_text("254")
    create_node(broker).start()
    for session in 1, 2:
        host.wait_for_message("NBIRTH", session)
        evict_node(broker)
    host.wait_for_message("NBIRTH", 3)
    births_and_deaths = [
        (m.message_type, m.values["bdSeq"]) for m in host.get_messages("NBIRTH", "NDEATH")
    ]
    assert births_and_deaths == [
        ("NBIRTH", 254),
        ("NDEATH", 254),
        ("NBIRTH", 255),
        ("NDEATH", 255),
        ("NBIRTH", 0),
    ]
    assert fetch_retained_messages(broker) == []


def test_rebirth_republishes_current_tags_without_reconnecting(node, broker, host):
    node.publish_verdict(create_verdict(1, faults=(INTER_TURN_FAULT,)))
    host.wait_for_tag("pump", "condition", "alarm")
    previous_values, request_time_ms = host.get_tag_values("pump"), time.time() * 1000 - 1
    host.write_boolean_tag(REBIRTH_TAG, True)
    birth = host.wait_for_message("DBIRTH", 3)
    assert birth.values == previous_values
    assert all(metric["timestamp"] >= request_time_ms for metric in birth.metrics)
    assert [message.values["bdSeq"] for message in host.get_messages("NBIRTH", "NDEATH")] == [0, 0]
    assert len(parse_connect_log(broker)) == 1
    # Measured before the rebirth, this must still replace the DBIRTH values.
    node.publish_verdict(create_verdict(2))
    host.wait_for_tag("pump", "condition", "healthy")


@pytest.mark.slow
def test_node_ignores_commands_other_than_rebirth(node, host):
    host.send_command(b"\xff not protobuf")
    host.write_boolean_tag(REBIRTH_TAG, False)
    host.write_boolean_tag("Node Control/Reboot", True)
    for second in 1, 2, 3, 4:
        node.publish_verdict(create_verdict(second))
        host.wait_for_tag("pump", SPEED_TAG, 1000 + second)
    assert len(host.get_messages("NBIRTH", "NDEATH")) == 1


def test_signal_loss_sends_ddeath_and_recovery_sends_dbirth(node, host):
    for next_verdict in (
        create_no_signal_verdict(1),
        create_no_signal_verdict(2),
        create_verdict(2, "fan"),
        create_verdict(3),
    ):
        node.publish_verdict(next_verdict)
    host.wait_for_message("DBIRTH", 3)
    assert [(message.message_type, message.device) for message in host.messages[5:]] == [
        ("DDATA", "pump"),
        ("DDEATH", "pump"),
        ("DDATA", "fan"),
        ("DBIRTH", "pump"),
    ]
    assert host.messages[5].values["monitor"] == "failure"
    assert host.get_tag_values("pump").keys() == host.get_tag_values("fan").keys()


@pytest.mark.parametrize("state", [None, '{"online": false, "timestamp": 5}', "ONLINE"])
def test_node_delays_birth_until_primary_host_is_online(create_node, broker, host, caplog, state):
    if state:
        host.publish_raw_state(state)
    node = create_node(broker, primary_host="scada")
    node.start()
    wait_until(lambda: "waiting for the primary host scada" in caplog.text)
    host.write_boolean_tag(REBIRTH_TAG, True)
    time.sleep(0.2)
    assert host.get_messages("NBIRTH", "NDEATH") == []
    host.publish_state(True, 10)
    assert host.wait_for_message("NBIRTH").values["bdSeq"] == 0


@pytest.mark.slow
def test_node_tracks_primary_host_state_and_replays_undelivered_verdicts(
    create_node, broker, host, caplog
):
    host.publish_state(True, 10)
    node = create_node(broker, primary_host="scada")
    node.start()
    host.wait_for_message("DDATA", 2)

    host.publish_state(False, 9)  # The will of the host's earlier session
    wait_until(lambda: "outdated timestamp" in caplog.text)
    node.publish_verdict(create_verdict(1))
    host.wait_for_tag("pump", SPEED_TAG, 1001)
    assert host.get_messages("NDEATH") == []

    host.publish_state(False, 10)
    assert host.wait_for_message("NDEATH").values == {"bdSeq": 0}
    wait_until(lambda: len(parse_connect_log(broker)) == 2, "a new session")
    node.publish_verdict(create_verdict(2, faults=(INTER_TURN_FAULT,)))
    node.publish_verdict(create_verdict(3))
    host.publish_state(True, 9)
    wait_until(lambda: caplog.text.count("outdated timestamp") == 2)
    assert len(host.get_messages("NBIRTH")) == 1

    host.publish_state(True, 11)
    assert host.wait_for_message("NBIRTH", 2).values["bdSeq"] == 1
    wait_until(lambda: get_replayed_seconds(host) == [0, 2, 3], "the replay")
    replayed_alarm = host.messages[-2]
    assert replayed_alarm.values["faults/stator_turn/active"] is True
    assert {metric["timestamp"] for metric in replayed_alarm.metrics} == {EPOCH_MS + 2000}
    assert host.get_tag_values("pump")["condition"] == "healthy"


@pytest.mark.slow
def test_history_is_bounded_and_keeps_changes(create_node, broker, host, caplog):
    node = create_node(broker, history_verdicts=10)
    for second in range(1, 100):
        node.publish_verdict(
            create_verdict(second, faults=(INTER_TURN_FAULT,) if second == 20 else ())
        )
    node.start()
    # Of 101 verdicts, the ten that remain include the fan's first.
    assert host.wait_for_message("NBIRTH").values["history_dropped"] == 91
    wait_until(lambda: get_replayed_seconds(host) == [0, 20, 21, *range(94, 100)], "the replay")
    assert "91 verdicts" in caplog.text


@pytest.mark.slow
def test_replay_is_rate_limited_and_live_data_has_priority(create_node, broker, host):
    node = create_node(broker, {"backlog_per_s": 200})
    for second in range(1, 200):
        node.publish_verdict(create_verdict(second))
    node.start()
    birth = host.wait_for_message("NBIRTH")
    node.publish_verdict(create_verdict(999))
    wait_until(lambda: get_replayed_seconds(host) == [*range(200)], "the replay")
    data = host.get_messages("DDATA")
    assert [message.is_historical for message in data].index(False) < 199
    assert data[-1].payload["timestamp"] - birth.payload["timestamp"] >= 800


@pytest.mark.slow
def test_outage_is_logged_once_and_verdicts_are_buffered(create_node, broker, host, caplog):
    node = create_node(broker, primary_host="scada")
    broker.stop()
    node.start()
    wait_until(lambda: "Connection refused" in caplog.text)
    node.publish_verdict(create_verdict(1))
    time.sleep(0.4)  # Long enough for a second attempt
    broker.start()
    wait_until(lambda: "waiting for the primary host" in caplog.text)
    wait_until(host.is_connected)
    host.publish_state(True, 1)
    assert host.wait_for_message("NBIRTH").values["bdSeq"] == 0
    wait_until(lambda: get_replayed_seconds(host) == [0, 1], "the replay")
    assert caplog.text.count("Connection refused") == 1


@pytest.mark.slow
def test_suspended_broker_is_detected_and_does_not_block_stop(create_node, broker, host, caplog):
    node = create_node(broker, {"keepalive_s": 1})
    node.start()
    host.wait_for_message("NBIRTH")
    broker.suspend_process()
    wait_until(lambda: "the connection was lost" in caplog.text)
    node.stop()
    wait_until(lambda: not node.node._reconnector._thread.is_alive())
    broker.stop(signal.SIGKILL)


@pytest.mark.slow
def test_node_authenticates_with_mqtt_credentials(create_node, tmp_path, tahu, caplog):
    password_file = tmp_path / "password"
    login = {"username": "edge", "password_file": password_file}
    with (
        Broker(tmp_path, passwords={"edge": "right"}) as broker,
        Subscriber(broker.port, login=("edge", "right")) as subscriber,
    ):
        with pytest.raises(InputError, match="password_file"):
            create_node(broker, login)
        password_file.write_text("wrong")
        create_node(broker, login).start()
        wait_until(lambda: "it refused the login" in caplog.text)
        password_file.write_text("right")
        assert BrokerHost(subscriber, tahu).wait_for_message("NBIRTH").values["bdSeq"] > 0


def test_history_with_alarm_is_replayed_after_restart(create_node, broker, host):
    first = create_node(broker, primary_host="scada")
    first.start()
    first.publish_verdict(create_verdict(1, faults=(INTER_TURN_FAULT,)))
    first.publish_verdict(create_verdict(2))
    first.stop()
    host.publish_state(True, 1)
    second = create_node(broker, primary_host="scada")
    second.start()
    wait_until(lambda: get_replayed_seconds(host) == [0, 1, 2, 0], "the replay")
    alarms = [m for m in host.get_messages("DDATA") if m.values.get("faults/stator_turn/active")]
    assert [{metric["timestamp"] for metric in m.metrics} for m in alarms] == [{EPOCH_MS + 1000}]
    wait_until(lambda: second.store.sparkplug_outbox.row_count == 0)


@pytest.mark.slow
def test_verdicts_dropped_in_transit_are_replayed(create_node, broker, host):
    with closing(TcpProxy(broker.port)) as proxy:
        node = create_node(proxy)
        node.start()
        wait_until(
            lambda: host.get_messages("DDATA") and node.store.sparkplug_outbox.row_count == 0
        )
        proxy.is_dropping = True
        node.publish_verdict(create_verdict(1, faults=(INTER_TURN_FAULT,)))
        node.publish_verdict(create_verdict(2))
        wait_until(lambda: b"DDATA" in proxy.dropped_bytes)
        proxy.close_connections()
        wait_until(lambda: get_replayed_seconds(host) == [0, 1, 2], "the replay")
        node.stop()


def test_replay_for_offline_device_is_deferred_until_dbirth(create_node, broker, host):
    node = create_node(broker)
    node.publish_verdict(create_no_signal_verdict(2))
    node.start()
    wait_until(lambda: [m for m in host.get_messages("DDATA") if m.device == "fan"])
    assert not [message for message in host.get_messages("DDATA") if message.device == "pump"]
    node.publish_verdict(create_verdict(3))

    def get_replayed_states():
        return [
            m.values["state"]
            for m in host.get_messages("DDATA")
            if m.is_historical and m.device == "pump"
        ]

    wait_until(lambda: get_replayed_states() == ["running", "no_signal"])


def test_oversized_birth_is_reported_and_history_is_preserved(create_node, tmp_path):
    with Broker(tmp_path, "max_packet_size 1407") as broker:
        node = create_node(broker)
        initial_notices = node.node.notices
        node.start()
        wait_until(lambda: node.node.notices != initial_notices)
        (notice,) = node.node.notices
        node.stop()
    assert "DBIRTH exceeds its packet size limit of 1407 bytes" in notice
    assert node.store.sparkplug_outbox.row_count == 2


def test_unborn_node_has_notice_until_state_with_fractional_timestamp(create_node, broker, host):
    harness = create_node(broker, primary_host="scada")
    assert harness.node.notices
    harness.start()
    wait_until(lambda: harness.node.notices == ["Sparkplug: waiting for the primary host scada"])
    host.publish_state(True, EPOCH_MS + 0.5)
    host.wait_for_message("NBIRTH")
    wait_until(lambda: not harness.node.notices)


@pytest.mark.parametrize("expected_versions", [[5], [5, 5, 4]], ids=["MQTT 5", "only 3.1.1"])
def test_every_connect_with_fixed_client_id_has_will(create_node, broker, host, expected_versions):
    connect_packets = []

    def record_connect(packet, is_from_client):
        if is_from_client and get_packet_type(packet) == CONNECT:
            connect_packets.append(packet)
            if packet.partition(b"MQTT")[2][0] != expected_versions[-1]:
                raise OSError("unsupported version")
        return packet

    with closing(TcpProxy(broker.port, record_connect)) as proxy:
        harness = create_node(proxy, client_id="thing-7")
        harness.start()
        host.wait_for_message("NBIRTH")
        harness.stop()
    assert [packet.partition(b"MQTT")[2][0] for packet in connect_packets] == expected_versions
    assert all(b"/NDEATH/" in packet for packet in connect_packets)
