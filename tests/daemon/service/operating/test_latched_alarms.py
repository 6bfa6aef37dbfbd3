"""Latched alarms, and changes that are published before `interval_s` elapses."""

import json
import time
from datetime import datetime
from itertools import count

import numpy as np
import pytest

from motord.messages.verdict import is_latched
from motord.outputs.sparkplug.tags import MotorTags
from motord_drivers.errors import SourceError
from motord_drivers.source import Block
from tests.broker import wait_until
from tests.daemon.daemon_process import create_motor_table
from tests.daemon.in_process_service import ScriptedSource, create_unpaced_source, run_service
from tests.daemon.service.operating.harness import (
    RUNNING,
    STOPPED,
    is_stopped,
    match_condition,
    run_harness,
)

pytestmark = pytest.mark.slow

CONDITION = "motord/n/pump/condition"


def has_latched_fault(verdict):
    return any(map(is_latched, verdict.faults))


def test_alarm_is_latched_until_ended_after_nameplate_value_is_removed(
    tmp_path, run_command, broker, subscriber, caplog
):
    motors = {"pump": create_motor_table(rated_amps=1)}
    with run_harness(tmp_path, RUNNING, motors=motors, port=broker.port, interval_s=10) as harness:
        harness.verdicts.wait_for_verdict(match_condition("alarm"))
        harness.reload(motors={"pump": create_motor_table()})
        verdict = harness.verdicts.wait_for_verdict(has_latched_fault)
        assert (verdict.condition, verdict.faults[0].type) == ("alarm", "overload")
        assert verdict.faults[0].unmeasured_s < 7

        alarm = subscriber.wait_for_payload(
            "motord/n/pump/alarm/overload", lambda p: p["unmeasured_since"]
        )
        assert alarm["active"] and alarm["evidence"]
        payload = subscriber.wait_for_payload(
            CONDITION, lambda p: (p["faults"]["overload"]["unmeasured_s"] or 0) > 4
        )
        assert not payload["faults"]["overload"]["assessed"]
        assert payload["faults"]["overload"]["assessed_at"] < payload["time"]
        tags = MotorTags(["overload"], ["ia"])
        values = {tag.name: value for tag, value in tags.build_metrics(tags.create_sample(verdict))}
        assert values["faults/overload/unmeasured_s"] == verdict.faults[0].unmeasured_s
        assert "pump: overload alarm is held (not measured for" in caplog.text
        assert "alarm overload (not measured for" in run_command("status").stdout
        assert run_command("alarms").stdout.endswith(" ago\n")

        assert run_command("alarms", "end", "pump", "overload").stdout == "pump: overload cleared\n"
        assert harness.get_motor_status().verdict.faults == ()
        subscriber.wait_for_payload("motord/n/pump/alarm/overload", lambda p: not p["active"])


def test_stopped_motor_keeps_evidence_and_its_age_includes_downtime(
    tmp_path, run_command, monkeypatch
):
    motors = {"pump": create_motor_table(rated_amps=1)}
    with run_harness(tmp_path, RUNNING, motors=motors) as harness:
        raised = harness.verdicts.wait_for_verdict(match_condition("alarm"))
        harness.switch_signal(
            1.1 * RUNNING, lambda verdict: verdict.offset_s > raised.offset_s + 15
        )
        last = harness.switch_signal(STOPPED, has_latched_fault)
        assert last.faults[0].evidence != raised.faults[0].evidence
        harness.reload(motors={"pump": create_motor_table(rated_amps=1, description="renewed")})
        assert (
            harness.wait_for_next_verdict(is_stopped).faults[0].evidence == last.faults[0].evidence
        )
        last_run = harness.get_motor_status().last_run
        assert (last_run.condition, last_run.faults) == ("alarm", {"overload": "alarm"})
    age_s, real_time = harness.verdicts[-1].faults[0].unmeasured_s, time.time

    monkeypatch.setattr(time, "time", lambda: real_time() + 3 * 86_400)
    with run_harness(tmp_path, STOPPED, motors=motors) as harness:
        (fault,) = harness.verdicts.wait_for_verdict(is_stopped).faults
        assert fault.evidence == last.faults[0].evidence
        assert fault.unmeasured_s == pytest.approx(age_s + 3 * 86_400, abs=60)
        assert harness.get_motor_status().last_run == last_run
        assert harness.get_motor_status().coverage["overload"].assessed_at <= last.time
        assert "not measured for 3.0 days" in run_command("status").stdout
        assert ": alarm (overload)" in run_command("status").stdout
        since = json.loads(run_command("alarms", "--json").stdout)[0]["cause"]["unmeasured_since"]
        assert time.time() - datetime.fromisoformat(since).timestamp() > 3 * 86_400


def test_monitor_or_state_change_is_published_before_interval_elapses(tmp_path, broker, subscriber):
    def iter_seconds():
        """Yield each signal until the retained condition has its expected state and monitor."""
        second = 0
        for signal, clipped, expected in (
            (RUNNING, (), ("running", "normal")),
            (np.clip(RUNNING, -2, 2), (0, 1, 2), ("running", "off_spec")),
            (RUNNING, (), ("running", "normal")),
            (STOPPED, (), ("stopped", "normal")),
        ):
            changes_s.append((second, expected))
            while (
                not (payloads := subscriber.get_payloads(CONDITION))
                or get_state_and_monitor(payloads[-1]) != expected
            ):
                yield second, signal, frozenset(clipped)
                second += 1
                time.sleep(0.05)
        changes_s.append(None)

    def get_state_and_monitor(payload):
        return payload["state"], payload["monitor"]

    changes_s, sources = [], {"rig": create_unpaced_source(iter_seconds())}
    with run_service(tmp_path, port=broker.port, sources=sources, interval_s=3600):
        wait_until(lambda: None in changes_s, "every change on the condition topic")
        subscriber.wait_for_payload("motord/n/pump/verdict", lambda p: p["state"] == "stopped")
    verdicts = subscriber.get_payloads("motord/n/pump/verdict")
    for second, expected in changes_s[:-1]:
        first = next(
            v for v in verdicts if v["offset_s"] > second and get_state_and_monitor(v) == expected
        )
        assert first["offset_s"] - second <= (2 if expected != ("running", "normal") else 11)


def test_storage_problem_forces_verdict_before_interval_elapses(tmp_path):
    with run_harness(tmp_path, RUNNING, interval_s=3600) as harness:
        harness.verdicts.wait_for_verdict(match_condition("healthy"))
        (tmp_path / "state" / "damaged-20270101T000000Z.db").touch()
        assert (
            harness.verdicts.wait_for_verdict(
                lambda v: v.monitor == "maintenance_required"
            ).offset_s
            < 3600
        )


def test_lost_flux_source_forces_verdict_before_interval_elapses(tmp_path):
    def iter_flux_blocks(view):
        for second in count():
            yield SourceError("unplugged") if unplugged else Block(second * 2000, RUNNING)
            time.sleep(0.02)

    unplugged, motors = [], {"pump": create_motor_table(flux={"source": "coil", "channel": 0})}
    with run_harness(tmp_path, RUNNING, interval_s=3600) as harness:
        harness.reload(
            sources={"rig": harness.source, "coil": ScriptedSource(script=iter_flux_blocks)},
            motors=motors,
        )
        connected = harness.verdicts.wait_for_verdict(
            lambda v: v.measurements.flux_v and v.monitor == "normal"
        )
        unplugged.append(True)
        disconnected = harness.verdicts.wait_for_verdict(
            lambda v: v.seq > connected.seq and v.monitor != "normal"
        )
        assert disconnected.monitor_reasons[0].startswith("coil: ")
        assert disconnected.monitor == "off_spec" and disconnected.offset_s < 3600
