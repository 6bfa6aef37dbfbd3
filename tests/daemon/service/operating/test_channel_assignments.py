"""Motors and sources that are renamed or rewired."""

import json

import pytest

from tests.daemon.daemon_process import create_motor_table
from tests.daemon.service.operating.harness import (
    LOST_PHASE,
    RUNNING,
    STOPPED,
    is_stopped,
    match_condition,
    run_harness,
)

pytestmark = pytest.mark.slow


def create_scaled_motor_table(scale, **settings):
    """Return a motor config table whose `ia` channel has `scale`."""
    return create_motor_table(ia={"source": "rig", "channel": 0, "scale": scale}, **settings)


def raise_alarm_and_stop(harness):
    """Raise a `phase_loss` alarm, stop the motor, and return the first stopped verdict."""
    harness.wait_for_offset(12)
    harness.switch_signal(LOST_PHASE, match_condition("alarm"))
    return harness.switch_signal(STOPPED, is_stopped)


def assert_state_transferred(harness, name, previous_verdict, run_command):
    """Assert that motor `name` kept the alarm, hours, history and events of `previous_verdict`."""
    verdict = harness.wait_for_next_verdict(
        lambda verdict: verdict.motor == name and is_stopped(verdict)
    )
    assert [fault.type for fault in verdict.faults] == ["phase_loss"]
    assert verdict.measurements.run_hours == pytest.approx(
        previous_verdict.measurements.run_hours, rel=0.05
    )
    assert harness.get_motor_status(name).alarms["phase_loss"].raised_at < previous_verdict.time
    history = [point.verdict for point in harness.service.view.read_history(name)]
    assert {stored_verdict.motor for stored_verdict in history} == {name}
    assert "healthy" in {stored_verdict.condition for stored_verdict in history}
    log = json.loads(run_command("alarms", "log", name, "--json").stdout)
    assert [(event["motor"], event["change"]) for event in log] == [(name, "raised")]
    assert {"renamed", "stop"} <= {
        event.type for event in harness.service.view.list_plant_events(name)
    }


def test_renamed_motor_keeps_state_across_reload_and_restart(
    tmp_path, run_command, broker, subscriber, caplog
):
    with run_harness(tmp_path, RUNNING, port=broker.port) as harness:
        previous_verdict = raise_alarm_and_stop(harness)
        harness.reload(motors={"P-101": create_motor_table()})
        assert_state_transferred(harness, "P-101", previous_verdict, run_command)
        subscriber.wait_for_payload(
            "motord/n/P-101/alarm/phase_loss", lambda alarm: alarm["active"]
        )
    with run_harness(tmp_path, STOPPED, port=broker.port) as harness:
        assert_state_transferred(harness, "pump", previous_verdict, run_command)
        assert json.loads(run_command("baseline", "--json").stdout)["pump"]
    assert "pump: renamed: previously P-101" in caplog.messages
    assert "no longer in the config" not in caplog.text


def test_rename_with_changed_scale_keeps_alarm(tmp_path, run_command):
    with run_harness(tmp_path, RUNNING) as harness:
        previous_verdict = raise_alarm_and_stop(harness)
        harness.reload(motors={"P-101": create_scaled_motor_table(1.01)})
        assert_state_transferred(harness, "P-101", previous_verdict, run_command)


def test_rename_with_changed_channels_logs_working_rename_command(tmp_path, run_command, caplog):
    with run_harness(tmp_path, RUNNING) as harness:
        previous_verdict = raise_alarm_and_stop(harness)
        harness.reload(motors={"P-101": create_motor_table(channels=(0, 2, 1))})
        assert harness.wait_for_next_verdict(lambda verdict: verdict.motor == "P-101").faults == ()
        (line,) = [
            record for record in caplog.records if "no longer in the config" in record.message
        ]
        assert line.levelname == "WARNING" and "active alarms (phase_loss)" in line.message
        command = line.message.split("motord ")[-1].replace("NEW_NAME", "P-101").split()
        assert run_command(*command).stdout == "P-101: state transferred from pump\n"
        assert_state_transferred(harness, "P-101", previous_verdict, run_command)


def test_rename_is_not_detected_for_ambiguous_match_or_different_source(tmp_path):
    with run_harness(tmp_path, RUNNING) as harness:
        raise_alarm_and_stop(harness)
        harness.reload(motors={"a": create_motor_table(), "b": create_motor_table()})
        assert harness.get_motor_status("a").alarms == harness.get_motor_status("b").alarms == {}
    other = {"other": {"type": "simulator", "rate_hz": 2000}}
    with run_harness(
        tmp_path, STOPPED, sources=other, motors={"c": create_motor_table("other")}
    ) as harness:
        assert harness.get_motor_status("c").alarms == {}


def test_baseline_is_superseded_only_by_channel_scale_or_nameplate_change(
    tmp_path, run_command, caplog
):
    def get_baseline_age_s():
        bins = json.loads(run_command("baseline", "--json").stdout)["pump"]
        return max((baseline_bin["age_s"] for baseline_bin in bins), default=0)

    with run_harness(
        tmp_path, RUNNING, motors={"pump": create_motor_table(rated_amps=2)}
    ) as harness:
        harness.wait_for_offset(20)
        harness.switch_signal(STOPPED, is_stopped)
        age_s = get_baseline_age_s()
        assert age_s > 10
        equivalent = create_motor_table(
            "daq", rated_amps=2, modbus_unit=7, limits={"load_current": {"warning": 1.02}}
        )
        harness.reload(sources={"daq": harness.source}, motors={"pump": equivalent})
        assert get_baseline_age_s() == age_s
        assert "set aside" not in caplog.text

        for changed, changed_keys in (
            (create_scaled_motor_table(2, rated_amps=2), "ia"),
            (create_motor_table(channels=(0, 2, 1), rated_amps=2), "ib, ic"),
            (create_motor_table(rated_amps=3), "rated_amps"),
        ):
            harness.reload(sources={"rig": harness.source}, motors={"pump": changed})
            assert get_baseline_age_s() == 0
            assert f"pump: baseline set aside: {changed_keys} changed" in caplog.text
            harness.reload(motors={"pump": create_motor_table(rated_amps=2)})
            assert get_baseline_age_s() == age_s, "reverting the change restores the baseline"
