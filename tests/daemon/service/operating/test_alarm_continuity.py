"""Active alarms during swapped names, removed motors, disabled faults and clock steps."""

import json
import logging
import time
from datetime import datetime
from itertools import permutations

import numpy as np
import pytest
from pydantic import ValidationError

from motord import clock
from motord.config import Config
from motord.messages.events import PlantEvent
from motord.messages.payloads import MotorCommand
from motord.presentation import log_lines
from motord.service.alarm_states import AlarmStateTracker
from motord.service.operating import clock_correction
from motord.service.operating.channel_assignments import ChannelAssignments
from motord.store.counters import MotorCounters
from motord.store.store import Store
from tests.broker import wait_until
from tests.daemon.daemon_process import create_config_table, create_motor_table
from tests.daemon.service.operating.harness import (
    LOST_PHASE,
    RUNNING,
    STOPPED,
    is_stopped,
    match_condition,
    run_harness,
)

YEAR_S = 365 * 86_400
ALARM_TOPIC = "motord/n/pump/alarm/phase_loss"
read_real_time = time.time


@pytest.fixture
def set_clock_offset(monkeypatch):
    """A function that offsets the wall clock, which no time service synchronises."""
    monkeypatch.setattr(clock, "is_clock_synced", lambda: False)
    return lambda offset_s: monkeypatch.setattr(time, "time", lambda: read_real_time() + offset_s)


def compute_age_s(timestamp):
    return read_real_time() - datetime.fromisoformat(timestamp).timestamp()


def raise_latched_alarm(harness):
    harness.wait_for_offset(2)
    harness.switch_signal(LOST_PHASE, match_condition("alarm"))
    harness.switch_signal(STOPPED, lambda v: is_stopped(v) and (v.faults[0].unmeasured_s or 0) > 6)


def list_alarms(run_command):
    return json.loads(run_command("alarms", "--json").stdout)


def list_warnings(caplog):
    return [record.message for record in caplog.records if record.levelno >= logging.WARNING]


@pytest.mark.slow
def test_swapped_names_keep_alarm_on_its_channels(tmp_path, run_command, broker, subscriber):
    faulty, healthy = create_motor_table(), create_motor_table(channels=(4, 5, 6))
    tables = {"port": broker.port, "motors": {"pump": faulty, "fan": healthy}}
    with run_harness(tmp_path, np.vstack([RUNNING, RUNNING]), **tables) as harness:
        harness.wait_for_offset(2)
        harness.switch_signal(np.vstack([LOST_PHASE, RUNNING]), match_condition("alarm"))
        harness.switch_signal(np.vstack([STOPPED, RUNNING]), is_stopped)
        raised_at = subscriber.wait_for_payload(ALARM_TOPIC)["raised_at"]
        harness.reload(motors={"fan": faulty, "pump": healthy})
        subscriber.wait_for_payload("motord/n/fan/alarm/phase_loss", lambda alarm: alarm["active"])
        wait_until(lambda: subscriber.get_messages(ALARM_TOPIC)[-1].payload == b"")
        harness.wait_for_next_verdict(lambda v: (v.motor, v.condition) == ("pump", "healthy"))
        alarms = [(alarm["motor"], alarm["raised_at"]) for alarm in list_alarms(run_command)]
        assert alarms == [("fan", raised_at)]
        assert [event.motor for event in harness.service.view.list_alarm_events()] == ["fan"]


@pytest.mark.slow
def test_renames_follow_channels_for_every_permutation_and_scale(tmp_path):
    def create_assignments(names, scale=1):
        motors = {
            name: {"ia": {"source": "rig", "channel": channel, "scale": scale}}
            for channel, name in enumerate(names)
        }
        table = create_config_table(state_dir=tmp_path, motors=motors)
        return ChannelAssignments(store, Config.model_validate(table))

    store = Store(tmp_path, 10**6)
    for name in "abc":
        store.put_counters(name, MotorCounters())
        create_assignments("abc").save_assignment(name)
    for names in permutations("abcd", 3):
        expected = {old: new for old, new in zip("abc", names, strict=True) if old != new}
        assert create_assignments(names).detect_renames() == expected
        assert create_assignments(names, 1.01).detect_renames() == expected
    assert create_assignments("c").detect_renames() == {"a": "c", "c": "c (replaced 1)"}
    store.close()


@pytest.mark.slow
def test_alarm_of_removed_motor_stays_until_operator_ends_it(
    tmp_path, run_command, broker, subscriber
):
    other_motors = {"fan": create_motor_table(channels=(2, 1, 0))}
    with run_harness(tmp_path, RUNNING, port=broker.port) as harness:
        raise_latched_alarm(harness)
        harness.reload(motors=other_motors)
        assert "pump is no longer in the config" in run_command("status").stdout
    with run_harness(tmp_path, STOPPED, port=broker.port, motors=other_motors):
        result = run_command("status")
        assert (result.exit_code, "motord alarms end pump phase_loss" in result.stdout) == (1, True)
        assert run_command("repaired", "pump").exit_code == 2
        assert run_command("alarms", "ack", "pump").exit_code == 0
        assert [(a["motor"], a["active"]) for a in list_alarms(run_command)] == [("pump", True)]
        subscriber.wait_for_payload(ALARM_TOPIC, lambda a: a["active"] and a["acknowledged"])
        assert all(message.payload for message in subscriber.get_messages(ALARM_TOPIC))
        assert run_command("alarms", "end", "pump", "phase_loss").exit_code == 0
        subscriber.wait_for_payload(ALARM_TOPIC, lambda alarm: alarm["end_reason"] == "end")
        assert "no longer in the config" not in run_command("status").stdout
    with run_harness(tmp_path, STOPPED) as harness:
        assert harness.wait_for_next_verdict().faults == ()


@pytest.mark.slow
def test_fault_switched_off_during_alarm_is_not_reported_as_cleared(
    tmp_path, run_command, broker, subscriber, caplog
):
    motors = {"pump": create_motor_table(off=["phase_loss"])}
    with run_harness(tmp_path, RUNNING, port=broker.port) as harness:
        raise_latched_alarm(harness)
        harness.reload(motors=motors)
        assert "phase_loss" in harness.wait_for_next_verdict().not_assessed
        alarm = subscriber.wait_for_payload(ALARM_TOPIC, lambda alarm: not alarm["active"])
        assert alarm["end_reason"] == "disabled"
    assert [line for line in list_warnings(caplog) if "pump: phase_loss disabled" in line]
    with run_harness(tmp_path, STOPPED, motors=motors) as harness:
        assert harness.get_motor_status().alarms["phase_loss"].end_reason == "disabled"
        events = harness.service.view.list_alarm_events()
        assert [event.change for event in events] == ["disabled", "raised"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("offset_s", "is_set_while_running"),
    [
        (1000 - read_real_time(), True),
        (1000 - read_real_time(), False),
        (YEAR_S, True),
        (YEAR_S, False),
    ],
    ids=["unset", "unset until restart", "one year ahead", "ahead until restart"],
)
def test_timestamps_from_wrong_clock_are_corrected(
    tmp_path, run_command, monkeypatch, set_clock_offset, offset_s, is_set_while_running
):
    set_clock_offset(offset_s)
    with run_harness(tmp_path, RUNNING) as harness:
        raise_latched_alarm(harness)
        run_command("alarms", "shelve", "pump", "--for", "1h")
        if is_set_while_running:
            set_clock_offset(0)
            assert -3600 <= compute_age_s(list_alarms(run_command)[0]["shelved_until"]) < -3300
    set_clock_offset(0)
    monkeypatch.setattr(clock_correction, "is_clock_synced", lambda: offset_s > 0)
    with run_harness(tmp_path, STOPPED) as harness:
        assert harness.wait_for_next_verdict().faults[0].unmeasured_s < 300
        [alarm] = list_alarms(run_command)
        history = list(harness.service.view.read_history("pump"))
    # `raised_at` identifies the alarm, so it keeps the time of a clock that was set but ahead.
    assert 0 <= compute_age_s(alarm["raised_at"]) + max(offset_s, 0) < 300
    assert 0 <= compute_age_s(alarm["cause"]["unmeasured_since"]) < 300
    assert -3600 <= compute_age_s(alarm["shelved_until"]) < -3300
    assert all(-1 < compute_age_s(point.verdict.time) < 300 for point in history)
    header, row = (
        line.split(",") for line in run_command("report", "--csv", "-").stdout.splitlines()
    )
    assert row[header.index('"alarms_raised"')] == "1"


@pytest.mark.slow
def test_evidence_age_includes_downtime_once_clock_is_set(tmp_path, set_clock_offset):
    set_clock_offset(-86_400)
    with run_harness(tmp_path, RUNNING) as harness:
        raise_latched_alarm(harness)
    set_clock_offset(1000 - read_real_time())
    with run_harness(tmp_path, STOPPED) as harness:
        harness.wait_for_offset(2)
        set_clock_offset(0)
        harness.get_motor_status()
        assert harness.wait_for_next_verdict().faults[0].unmeasured_s == pytest.approx(
            86_400, abs=300
        )
        raised_at = harness.get_motor_status().alarms["phase_loss"].raised_at
        assert compute_age_s(raised_at) == pytest.approx(86_400, abs=300)


@pytest.mark.parametrize(("is_synced", "step_s"), [(True, 3600), (True, -3600), (None, 3600)])
def test_step_of_clock_that_may_have_been_right_corrects_nothing(
    monkeypatch, set_clock_offset, is_synced, step_s
):
    monkeypatch.setattr(clock, "is_clock_synced", lambda: is_synced)
    detector = clock.ClockStepDetector()
    set_clock_offset(step_s)
    assert detector.detect_correction() is None


def test_shelf_lasts_at_most_its_duration_after_clock_is_set_back(set_clock_offset):
    alarms = AlarmStateTracker({}, ["bearing"])
    set_clock_offset(YEAR_S)
    alarms.apply_command(MotorCommand(action="shelve", fault="bearing", duration_s=3600))
    set_clock_offset(0)
    assert alarms.expire_shelves(clock.format_timestamp()) == []
    assert alarms.expire_shelves(clock.format_timestamp(3601)) == [("bearing", "unshelved")]


@pytest.mark.slow
def test_notes_are_stored_or_refused_and_alarm_end_is_logged_as_warning(
    tmp_path, run_command, caplog
):
    with run_harness(tmp_path, RUNNING) as harness:
        assert run_command("alarms", "ack", "pump", "--note", "early").exit_code == 2
        raise_latched_alarm(harness)
        for note in "first", "second":
            assert run_command("alarms", "ack", "pump", "--note", note).exit_code == 0
        assert [e.note for e in harness.service.view.list_actions("pump")] == ["second", "first"]
        for arguments in ["history", "\udcff"], ["rename", "\udcff", "pump"]:
            result = run_command(*arguments)
            assert (result.exit_code, "not valid UTF-8" in result.stderr) == (2, True)
        harness.switch_signal(RUNNING, lambda verdict: not verdict.faults)
    assert run_command("history", "\udcff").exit_code == 2
    assert [line for line in list_warnings(caplog) if "pump: phase_loss cleared" in line]


def test_supply_dip_is_logged_as_warning(caplog):
    log_lines.log_plant_event(PlantEvent("", "pump", "supply_dip", {"duration_s": 0.2}))
    assert list_warnings(caplog) == ["pump: supply dip, duration_s 0.2"]


def test_command_and_config_reject_boolean_for_number():
    with pytest.raises(ValidationError, match="not a boolean"):
        Config.model_validate(create_config_table(interval_s=True))
    with pytest.raises(ValidationError, match="not a boolean"):
        MotorCommand.model_validate_json('{"action": "shelve", "duration_s": true}')
