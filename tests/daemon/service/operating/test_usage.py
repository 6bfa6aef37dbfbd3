"""Hours, starts, energy and events."""

import shutil
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from motord.messages.events import PlantEvent
from motord.messages.status import AlarmEvent
from motord.store.store import Store
from tests.broker import wait_until
from tests.daemon.daemon_process import ROOT
from tests.daemon.service.operating import cycling
from tests.daemon.service.operating.harness import RUNNING, STOPPED, is_stopped, run_harness

VERDICTS, EVENTS = "motord/n/pump/verdict", "motord/n/pump/event"


@pytest.mark.slow
def test_starts_hours_and_energy_persist_after_sigkill(tmp_path, broker, subscriber):
    command = [sys.executable, "-m", cycling.__name__, tmp_path, str(broker.port)]
    with subprocess.Popen(command, cwd=ROOT) as process:
        try:
            subscriber.wait_for_payload(
                VERDICTS, lambda verdict: verdict["offset_s"] >= 80, timeout_s=120
            )
        finally:
            process.kill()

    silence = np.zeros((8, 2000), np.float32)
    with run_harness(tmp_path, silence, port=broker.port, motors=cycling.MOTORS) as harness:
        restored = harness.wait_for_offset(1)
        # By now the outbox has delivered all that the killed process had committed.
        subscriber.wait_for_payload(VERDICTS, lambda verdict: verdict["seq"] == restored.seq)
    last = next(
        v for v in subscriber.get_payloads(VERDICTS) if v["seq"] == harness.verdicts[0].seq - 1
    )
    expected_hours = (last["offset_s"] - sum(start - stop for stop, start in cycling.STOPS)) / 3600
    assert restored.measurements.starts == 3
    assert restored.measurements.run_hours == pytest.approx(expected_hours, rel=0.01)
    energy_kwh = last["measurements"]["power_kw"] * expected_hours
    assert restored.measurements.energy_kwh == pytest.approx(energy_kwh, rel=0.1)
    events = {event["time"] + event["type"]: event for event in subscriber.get_payloads(EVENTS)}
    assert [event["type"] for event in events.values()] == ["start", "stop"] * 2 + ["start"]
    assert next(iter(events.values()))["values"]["peak_current_a"] > 1.9


@pytest.mark.slow
def test_usage_counters_are_committed_between_hourly_verdicts(tmp_path):
    with run_harness(tmp_path, RUNNING, interval_s=3600) as harness:
        for starts in 1, 2, 3:
            harness.switch_signal(STOPPED, is_stopped)
            harness.switch_signal(RUNNING, lambda v, starts=starts: v.measurements.starts == starts)
        usage = harness.service.topology.plan.runners["pump"].pipeline.usage
        target_s = usage.run_s + 20
        wait_until(lambda: usage.run_s > target_s)
        verdict_count = len(harness.verdicts)

        def read_durable_counters():
            """Return the counters in a copy of the state directory, or False if below target."""
            shutil.rmtree(copy := tmp_path / "copy", ignore_errors=True)
            ignore = shutil.ignore_patterns("*.sock")
            harness.service.view._call_on_service_thread(
                lambda: shutil.copytree(tmp_path / "state", copy, ignore=ignore)
            )
            with closing(Store(copy, 10**6)) as store:
                counters = store.get_counters("pump")
            return counters.powered_s > target_s and counters

        assert wait_until(read_durable_counters, "the hours on the disk").starts == 3
        assert not [
            verdict for verdict in harness.verdicts[verdict_count:] if verdict.offset_s >= 3600
        ]


def test_start_events_evict_no_alarm_event_or_action(tmp_path, monkeypatch):
    monkeypatch.setattr("motord.store.event_rows.MAX_STORED_EVENTS", 3)
    monkeypatch.setattr("motord.store.event_rows.MAX_STORED_RUNNING_EVENTS", 4)
    raised = AlarmEvent("00", "pump", "bearing", "raised", "alarm", "why")
    events = [
        PlantEvent("01", "fan", "start"),
        PlantEvent("02", "pump", "repaired", by="someone"),
        *(PlantEvent(str(second), "pump", "start") for second in range(10, 20)),
        PlantEvent("20", "pump", "out_of_service"),
    ]
    with closing(Store(tmp_path, 10**6)) as store:
        store.add_alarm_event(raised)
        for event in events:
            store.add_plant_event(event)
        assert store.read_plant_events("fan", "", 100) == events[:1]
        assert store.read_alarm_events(None, 100) == [raised]
        store.commit()
        assert (
            store.read_alarm_events(None, 100) == store.read_alarm_events("pump", 100) == [raised]
        )
        assert store.read_plant_events(None, "", 100) == [*events[:2], *events[-5:]][::-1]
        assert store.read_plant_events("pump", "19", 100) == events[-2:][::-1]
