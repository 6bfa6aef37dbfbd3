"""Operator commands: accept, repaired, out of service and their validation."""

import json

import pytest

from motord.store.archive import open_archive
from tests.broker import wait_until
from tests.daemon.daemon_process import create_motor_table
from tests.daemon.service.operating.harness import (
    LOST_PHASE,
    RUNNING,
    match_condition,
    run_harness,
    simulate_currents,
)
from tests.signals import collect_fault_types

pytestmark = pytest.mark.slow

NOTE = "=1+1'); DROP TABLE state;--\n\x1b[31m%s"
FAN = {
    "type": "fan",
    "blades": 8,
    "belt": {"motor_pulley_mm": 180, "driven_pulley_mm": 250, "length_mm": 2240},
}
NAMEPLATE = {"rated_hz": 50, "rated_rpm": 1410, "rated_amps": 1.9}


def run_fan_harness(directory, *faults):
    """Return a harness context for a simulated belt-driven fan with `faults`."""
    motors = {"pump": create_motor_table(driven=FAN, **NAMEPLATE)}
    return run_harness(directory, simulate_currents(*faults, driven=FAN), motors=motors)


def create_shaft_fault(severity, **timing):
    """Return the simulator settings of a load oscillation at the driven shaft."""
    return {"type": "load_oscillation", "location": "driven_shaft", "severity": severity, **timing}


def list_fault_locations(verdict):
    """Return the (type, location) pair of each fault in `verdict`."""
    return [(fault.type, fault.location) for fault in verdict.faults]


def test_accept_suppresses_peak_until_6_db_rise_and_masks_no_other_fault(tmp_path, run_command):
    with run_fan_harness(tmp_path, create_shaft_fault(0.1, start_s=22)) as harness:
        assert list_fault_locations(harness.wait_for_offset(40)) == [
            ("load_oscillation", "driven_shaft")
        ]
        assert (
            run_command("accept", "pump", "load_oscillation", "--note", "as built").exit_code == 0
        )
        assert harness.get_motor_status().verdict.condition == "healthy"
        assert run_command("alarms").stdout == "No alarms.\n"
        peaks = json.loads(run_command("baseline", "--signature", "--json").stdout)["pump"]["lines"]
        peak = next(peak for peak in peaks if peak["accepted"])
        assert peak["shaft_order"] == pytest.approx(180 / 250, rel=0.01)
        row = f"driven shaft {peak['frequency_hz']:.2f} Hz {peak['shaft_order']:.3f}"
        assert row in " ".join(run_command("baseline").stdout.split())

    broken_bars = {"type": "rotor_bar", "severity": 3, "start_s": 20}
    with run_fan_harness(tmp_path, create_shaft_fault(0.1), broken_bars) as harness:
        harness.wait_for_next_verdict(lambda verdict: verdict.faults)
        assert any(
            collected.faults == () and "line_rise" in collected.indicators
            for collected in harness.verdicts
        )
        assert collect_fault_types(harness.verdicts) == {"rotor_bar"}
        assert run_command("accept", "pump", "rotor_bar").exit_code == 0
        assert "pump: rotor_bar is accepted at rotor_line -" in run_command("baseline").stdout

    with run_fan_harness(tmp_path, create_shaft_fault(0.2)) as harness:
        assert list_fault_locations(harness.wait_for_offset(20)) == [
            ("load_oscillation", "driven_shaft")
        ]


def test_repaired_clears_alarms_restarts_trend_and_records_event(tmp_path, run_command, caplog):
    with run_harness(tmp_path, RUNNING) as harness:
        harness.wait_for_offset(12)
        harness.switch_signal(LOST_PHASE, match_condition("alarm"))
        result = run_command("alarms", "end", "pump", "phase_loss")
        assert (result.exit_code, "still being measured" in result.stderr) == (2, True)
        run_command("alarms", "ack", "pump", "--note", "on my way")
        harness.switch_signal(0 * RUNNING, lambda verdict: verdict.state != "running")
        seq_before_repair = harness.wait_for_next_verdict().seq
        assert "pump: phase_loss cleared" in run_command("repaired", "pump", "--note", NOTE).stdout
        assert harness.get_motor_status().verdict.faults == ()
        assert json.loads(run_command("baseline", "--json").stdout) == {"pump": []}

    with run_harness(tmp_path, RUNNING) as harness:
        harness.wait_for_next_verdict(match_condition("healthy"))
        assert not collect_fault_types(harness.verdicts)
        assert (
            min(point.verdict.seq for point in harness.service.view.read_history("pump"))
            < seq_before_repair
        )
        assert (
            min(point.verdict.seq for point in harness.service.view.read_trend("pump"))
            > seq_before_repair
        )
        assert "acknowledged, from user" in run_command("events").stdout
        assert "\x1b" not in run_command("events").stdout + run_command("alarms", "log").stdout
    with open_archive(tmp_path / "state") as archive:
        actions = [event for event in archive.read_plant_events("pump") if event.by]
        assert [(action.type, action.note) for action in actions] == [
            ("repaired", NOTE),
            ("acknowledge", "on my way"),
        ]
        assert (
            archive.read_alarm_events(None, 1)[0].detail
            == f"repaired, from {actions[0].by}: {NOTE}"
        )
    assert f"pump: repaired, from {actions[0].by}: {NOTE}" in caplog.messages


def test_out_of_service_over_mqtt_persists_across_restart(
    tmp_path, run_command, broker, subscriber
):
    tables = {"port": broker.port, "mqtt": {"allow_commands": True}, "interval_s": 10}
    with run_harness(tmp_path, RUNNING, **tables):
        subscriber.wait_for_payload(
            "motord/n/pump/condition", lambda p: p["condition"] == "healthy"
        )
        command = {"action": "out_of_service", "by": "day shift", "note": "megger test"}
        subscriber.client.publish("motord/n/pump/command", json.dumps(command), qos=1)
        event = subscriber.wait_for_payload("motord/n/pump/event")
        assert event | command | {"by": "day shift over MQTT"} == event | {"action": event["type"]}
        payload = subscriber.wait_for_payload(
            "motord/n/pump/condition", lambda p: p["monitor"] == "function_check"
        )
        assert payload["condition"] == "unknown"
        assert not any(fault["assessed"] for fault in payload["faults"].values())

    with run_harness(tmp_path, LOST_PHASE, **tables) as harness:
        harness.wait_for_offset(10)
        assert {(collected.monitor, collected.faults) for collected in harness.verdicts} == {
            ("function_check", ())
        }
        assert "already out of service" in run_command("out-of-service", "pump").stderr
        assert run_command("in-service", "pump").exit_code == 0
        wait_until(lambda: harness.get_motor_status().verdict.condition == "alarm")


def test_invalid_command_is_rejected_and_records_no_event(tmp_path, run_command):
    with run_harness(tmp_path, RUNNING) as harness:
        for arguments, cause in (
            (["accept", "pump", "bearing"], "no active bearing"),
            (["accept", "pump", "baering"], "did you mean 'bearing'"),
            (["alarms", "end", "pump"], "needs the name of a fault"),
            (["repaired", "pmup"], "did you mean 'pump'"),
            (["repaired", "pump", "--note", "x" * 501], "--note"),
            (["repaired", "pump", "--note", "\udcff"], "--note"),
            (["in-service", "pump"], "already in service"),
            (["rename", "pump", "pump"], "still in the config"),
            (["rename", "fan", "pump"], "no stored state for 'fan'"),
        ):
            result = run_command(*arguments)
            assert (result.exit_code, cause in result.stderr) == (2, True), result.stderr
        assert harness.service.view.list_plant_events() == []
