"""`motord run` as systemd runs it."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest

from motord import demo
from motord.version import VERSION
from tests.broker import Subscriber, wait_until
from tests.daemon.daemon_process import (
    INTER_TURN_SHORT,
    DaemonProcess,
    create_config_table,
    create_motor_table,
    write_config,
)
from tests.scenarios import chaos

pytestmark = pytest.mark.slow

VERDICTS = "motord/n/pump/verdict"
ALARM = "motord/n/pump/alarm/stator_turn"


def read_retained_messages(broker):
    """Return the retained JSON payloads of `broker` by topic, using a new subscriber."""
    with Subscriber(broker.port) as subscriber:
        subscriber.client.publish("end", "1", qos=1)
        subscriber.wait_for_payload("end")
    return {message.topic: message.json for message in subscriber.messages if message.retain}


def test_recorded_inter_turn_short_is_published_with_default_settings(
    tmp_path, data, broker, subscriber
):
    path = next(data.glob("turn-faults/raw/SC_A0_B3_C0_002*"))
    table = {
        "mqtt": {"port": broker.port},
        "sources": {"rig": {"type": "replay", "path": path, "rate_hz": 1000}},
        "motors": {"pump": create_motor_table()},
    }
    with DaemonProcess(tmp_path, table) as daemon:
        alarm = subscriber.wait_for_payload(
            "motord/+/pump/alarm/stator_turn", lambda a: a["level"] == "alarm"
        )
        verdict = subscriber.wait_for_payload(
            "motord/+/pump/verdict", lambda v: v["condition"] == "alarm"
        )
        assert daemon.stop() == 0
    assert alarm["active"]
    assert verdict["faults"][0]["type"] == "stator_turn"
    assert verdict["faults"][0]["evidence"]
    assert len(daemon.find_log_lines("pump: stator_turn alarm")) == 1


def test_sigkill_publishes_offline_status_and_preserves_alarm_and_seq(tmp_path, broker, subscriber):
    with DaemonProcess(tmp_path, create_config_table(broker.port, [INTER_TURN_SHORT])) as daemon:
        alarm = subscriber.wait_for_payload(ALARM, lambda state: state["level"] == "alarm")
        daemon.stop(signal.SIGKILL)
        subscriber.wait_for_payload("motord/n/status", lambda status: not status["online"])
        retained_messages = read_retained_messages(broker)
        assert not retained_messages["motord/n/status"]["online"]
        valid_until = datetime.fromisoformat(
            retained_messages["motord/n/pump/condition"]["valid_until"]
        )
        assert valid_until < datetime.now(UTC) + timedelta(seconds=12)

        last = subscriber.get_payloads(VERDICTS)[-1]
        # The motor is now stopped, which must not clear its alarm.
        stopped = {"rig": {"type": "simulator", "rate_hz": 2000, "load": 0, "stops": [[0, 999]]}}
        write_config(daemon.config, create_config_table(broker.port, sources=stopped))
        daemon.start()
        verdict = subscriber.wait_for_payload(
            VERDICTS, lambda verdict: verdict["state"] != "running" and verdict["seq"] > last["seq"]
        )
        assert daemon.stop() == 0
    assert (verdict["stream"], verdict["condition"]) == (last["stream"], "alarm")
    # On a slow machine, the alarm may be latched by now, which sets `unmeasured_since`.
    assert read_retained_messages(broker)[ALARM] | {"unmeasured_since": None} == alarm
    assert len(daemon.find_log_lines("stator_turn alarm")) == 1


def test_reload_applies_valid_config_and_rejects_invalid_config(tmp_path, broker, subscriber):
    table = create_config_table(
        broker.port, motors={"pump": create_motor_table(), "old": create_motor_table()}
    )
    with DaemonProcess(tmp_path, table) as daemon:
        subscriber.wait_for_payload("motord/n/old/condition")
        (tmp_path / "bad.onnx").write_text("not a model")
        daemon.reload(table | {"motors": {"pump": create_motor_table(model="bad.onnx")}})
        assert "bad.onnx" in daemon.wait_for_line("reload refused")
        daemon.reload(table | {"motor": 1})
        assert "did you mean 'motors'" in daemon.wait_for_line("reload refused", 2)

        daemon.reload(
            table | {"motors": {"pump": create_motor_table(), "new": create_motor_table()}}
        )
        subscriber.wait_for_payload(
            "motord/n/new/verdict", lambda verdict: verdict["condition"] == "healthy"
        )
        wait_until(lambda: "motord/n/old/condition" not in read_retained_messages(broker))
        offsets_s = [verdict["offset_s"] for verdict in subscriber.get_payloads(VERDICTS)]
        assert offsets_s == sorted(offsets_s), "an unchanged motor started again"
        assert all(status["online"] for status in subscriber.get_payloads("motord/n/status"))


def test_watchdog_notifications_need_no_broker_and_stop_when_pipeline_hangs(tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0motord-test-{os.getpid()}")
        systemd.settimeout(30)
        env = {"NOTIFY_SOCKET": f"@motord-test-{os.getpid()}", "WATCHDOG_USEC": "500000"}

        def receive_notifications(count):
            return [systemd.recv(1000).decode().split("\n")[0] for _ in range(count)]

        with DaemonProcess(
            tmp_path, create_config_table(), module="tests.daemon.hanging_pipeline", env=env
        ) as daemon:
            assert receive_notifications(3) == ["READY=1", "WATCHDOG=1", "WATCHDOG=1"]
            daemon.process.send_signal(signal.SIGUSR1)
            daemon.wait_for_line("hung")
            systemd.setblocking(False)
            with suppress(BlockingIOError):
                receive_notifications(1000)
            time.sleep(1.5)
            with pytest.raises(BlockingIOError):
                receive_notifications(1)

            systemd.settimeout(30)
            daemon.process.send_signal(signal.SIGUSR2)
            assert receive_notifications(1) == ["WATCHDOG=1"]
            daemon.process.send_signal(signal.SIGHUP)
            wait_until(lambda: receive_notifications(1) == ["RELOADING=1"])
            assert receive_notifications(1) == ["READY=1"]
            daemon.process.terminate()
            wait_until(lambda: receive_notifications(1) == ["STOPPING=1"])


def test_verdicts_are_published_despite_corrupt_database_and_full_disk(
    tmp_path, broker, subscriber
):
    daemon = DaemonProcess(tmp_path, create_config_table(broker.port))
    daemon.state.mkdir()
    (daemon.state / "state.db").write_bytes(corrupt_bytes := b"not a database" * 1000)

    def wait_for_verdict(monitor):
        verdict_count = len(subscriber.get_messages(VERDICTS))
        return subscriber.wait_for_payload(
            VERDICTS, lambda v: v["seq"] > verdict_count and v["monitor"] == monitor
        )

    with daemon:
        assert "damaged" in wait_for_verdict("maintenance_required")["monitor_reasons"][0]
        (quarantined,) = daemon.state.glob("damaged-*.db")
        assert quarantined.read_bytes() == corrupt_bytes
        quarantined.unlink()
        wait_for_verdict("normal")
        daemon.fill_disk()
        assert "cannot be written" in wait_for_verdict("maintenance_required")["monitor_reasons"][0]
        daemon.fill_disk(False)
        wait_for_verdict("normal")
    sequence_numbers = [verdict["seq"] for verdict in subscriber.get_payloads(VERDICTS)]
    assert sequence_numbers == list(range(1, len(sequence_numbers) + 1))
    assert len(daemon.find_log_lines("storage:")) == 3


def test_daemons_on_one_host_require_separate_state_directories(tmp_path, broker, subscriber):
    table = create_config_table(
        broker.port, [INTER_TURN_SHORT], web={"port": broker.port}, log={"format": "json"}
    )
    (other := tmp_path / ("deep" * 40)).mkdir()
    (other / "state").mkdir(0o755)
    with (
        DaemonProcess(tmp_path, table) as first,
        DaemonProcess(other, table | {"motors": {"fan": create_motor_table()}}) as second,
    ):
        command = [sys.executable, "-m", "motord", "run", "-c", first.config]
        third = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert (third.returncode, len(third.stderr.splitlines())) == (2, 1)
        assert "another motord is running" in third.stderr

        subscriber.wait_for_payload("motord/n/fan/verdict")
        assert f"starting motord {VERSION}" in first.find_log_lines("")[0]
        assert subscriber.wait_for_payload("motord/n/status")["version"] == VERSION
        entry = json.loads(first.wait_for_line("stator_turn alarm"))
        assert (entry["level"], entry["motor"], entry["fault"]) == ("error", "pump", "stator_turn")
        assert entry["evidence"][0]["value"] > entry["evidence"][0]["limit"]
        wait_until(lambda: list(second.state.glob("captures/*.motord")))
        assert (second.state / "control.sock").stat().st_mode & 0o777 == 0o660
        assert not [p for p in (second.state, *second.state.rglob("*")) if p.stat().st_mode & 0o007]
    assert len(first.find_log_lines("connected")) == len(second.find_log_lines("connected")) == 1


def test_service_imports_no_large_library_and_logs_summary(tmp_path):
    table = create_config_table(web={"port": 0}, log={"summary_s": 2})
    with DaemonProcess(tmp_path, table, env={"PYTHONPROFILEIMPORTTIME": "1"}) as daemon:
        assert "Connection refused" in daemon.wait_for_line("summary: ")
    loaded = {line.split("|")[-1].strip() for line in daemon.find_log_lines("import time:")}
    assert "onnxruntime" in loaded
    large_libraries = {
        "torch",
        "sklearn",
        "pandas",
        "scipy.signal",
        "matplotlib",
        "pyvisa",
        "uldaq",
    }
    assert not loaded & (large_libraries | {"motord_drivers.usb1208fs", "google.protobuf"})


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ({"sources": {"rig": {"type": "replay", "path": "absent.csv"}}}, "sources.rig: "),
        ({"mqtt": {"ca_file": "absent.crt"}}, "mqtt.ca_file: "),
        ({"motors": {"pump": create_motor_table(model="absent.onnx")}}, "motors.pump: "),
        ({"state_dir": "motord.toml"}, "state_dir: "),
    ],
)
def test_unusable_config_prints_one_line_and_exits_2(tmp_path, tables, cause):
    path = write_config(tmp_path / "motord.toml", create_config_table(**tables))
    command = [sys.executable, "-m", "motord", "run", "-c", path]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)
    assert result.stderr.startswith(f"motord: {path}: {cause}")


def test_demo_prints_received_verdicts(monkeypatch, capsys):
    pytest.importorskip("amqtt")
    monkeypatch.setattr(demo, "DURATION_S", 2)
    demo.main()
    assert "2.0 s  healthy" in capsys.readouterr().out


def test_short_chaos_run_loses_no_verdict(tmp_path):
    assert sum(chaos.run_chaos(tmp_path, fault_count=10, seed=3)["faults"].values()) == 10
