"""Sparkplug in the real daemon."""

import signal
import subprocess
import sys
from datetime import datetime

import pytest

from motord.config import load_config
from motord_models.detectors.registry import FAULT_TYPES
from tests.broker import wait_until
from tests.daemon.daemon_process import INTER_TURN_SHORT, DaemonProcess, create_config_table
from tests.daemon.outputs.sparkplug.host import BrokerHost
from tests.daemon.outputs.sparkplug.node_harness import NodeHarness
from tests.scenarios.broker_fleet import run_daemon

CONFIG = """
node = "edge"
mqtt.port = {port}
web.enabled = false
sparkplug.group = "plant"
sources.sim.type = "simulator"
[motors.pump]
ia = {{ source = "sim", channel = 0 }}
ib = {{ source = "sim", channel = 1 }}
ic = {{ source = "sim", channel = 2 }}
"""


@pytest.mark.slow
def test_reload_and_sigkill_both_end_session_with_ndeath(tmp_path, broker, host):
    identity = 'defaults = { asset_tag = "WW-0412", description = "Sump pump" }\n'
    (config := tmp_path / "edge.toml").write_text(identity + CONFIG.format(port=broker.port))
    with run_daemon(config) as process:
        host.wait_for_tag("pump", "condition", "healthy")
        host.wait_for_tag("pump", "asset_tag", "WW-0412")
        host.wait_for_tag("pump", "description", "Sump pump")
        process.send_signal(signal.SIGHUP)
        host.wait_for_message("NBIRTH", 2)
        host.wait_for_tag("pump", "condition", "healthy")
        process.kill()
    host.wait_for_message("NDEATH", 3)
    # A deliberate disconnect under MQTT 5 sends an explicit NDEATH, and then the will.
    assert [message.values["bdSeq"] for message in host.get_messages("NBIRTH", "NDEATH")] == [
        0,
        0,
        0,
        1,
        1,
    ]


@pytest.mark.slow
def test_undelivered_alarm_is_replayed_after_reload_and_sigkill(tmp_path, broker, subscriber, host):
    table = create_config_table(
        broker.port,
        [INTER_TURN_SHORT],
        node="edge",
        sparkplug={"group": "plant", "primary_host": "scada"},
    )
    with DaemonProcess(tmp_path, table) as service:
        alarm = subscriber.wait_for_payload(
            "motord/edge/pump/verdict", lambda v: v["condition"] == "alarm"
        )
        service.reload(table)
        service.wait_for_line("reloaded")
        service.stop(signal.SIGKILL)
        host.publish_state(True, 1)
        service.start()

        def get_replayed_alarm_timestamps():
            data = [message for message in host.get_messages("DDATA") if message.is_historical]
            return [m.metrics[0]["timestamp"] for m in data if m.values.get("condition") == "alarm"]

        raised_ms = datetime.fromisoformat(alarm["time"]).timestamp() * 1000
        assert wait_until(get_replayed_alarm_timestamps)[0] == round(raised_ms)


@pytest.mark.slow
def test_end_of_source_sends_ddeath(tmp_path, broker, host, motord):
    assert motord("simulate", tmp_path / "short.csv", "--seconds", 2).exit_code == 0
    replay = 'sources.sim = { type = "replay", path = "short.csv" }'
    text = CONFIG.format(port=broker.port).replace('sources.sim.type = "simulator"', replay)
    # Column 0 of the file is its time.
    (config := tmp_path / "edge.toml").write_text(text.replace("channel = 0", "channel = 3"))
    with run_daemon(config):
        wait_until(
            lambda: any(m.values.get("monitor") == "failure" for m in host.get_messages("DDATA"))
        )
        wait_until(lambda: host.get_messages("DDATA", "DDEATH")[-1].message_type == "DDEATH")
        assert host.get_messages("NDEATH") == []


def test_dbirth_declares_tags_for_user_model_class(tmp_path, broker, host):
    (config := tmp_path / "edge.toml").write_text(CONFIG.format(port=broker.port))
    node = NodeHarness(load_config(config), {"pump": (*FAULT_TYPES, "loose_foot")})
    node.start()
    birth = host.wait_for_message("DBIRTH")
    node.stop()
    assert birth.values["faults/loose_foot/level"] == "unknown"


@pytest.mark.parametrize(
    ("setting", "node", "motor", "fault"),
    [
        ("", "edge_lan", "P_1_2", "_5_ worn"),
        ('mqtt.username = "edge.lan"', "edge.lan", "P_1_2", "_5_ worn"),
    ],
)
def test_names_are_sanitized_for_ignition(
    tmp_path, broker, subscriber, tahu, setting, node, motor, fault
):
    text = CONFIG.format(port=broker.port).replace("edge", "edge.lan").replace("pump", '"P.1&2"')
    (config := tmp_path / "edge.toml").write_text(setting + text)
    harness = NodeHarness(load_config(config), {"P.1&2": ("-5% worn",)})
    harness.start()
    birth = BrokerHost(subscriber, tahu, node=node).wait_for_message("DBIRTH")
    harness.stop()
    assert (birth.device, birth.values[f"faults/{fault}/level"]) == (motor, "unknown")


@pytest.mark.slow
def test_service_import_does_not_load_protobuf():
    code = "import sys, motord.service.main; sys.exit('google.protobuf' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
