"""A fake `ServiceView` with configurable state, for states that a real daemon is slow to reach."""

import http.client
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np

from motord.clock import format_timestamp
from motord.messages.events import PlantEvent
from motord.messages.signature import AcceptedLevel, SignatureList, SignaturePeak
from motord.messages.status import (
    LATENCY_BOUNDS_S,
    AlarmEvent,
    HistoryPoint,
    MotorStatus,
    Snapshot,
    SourceStatus,
)
from motord.messages.verdict import TimeToLimit, Verdict
from motord_models.measurements import Measurements
from motord_models.plots.data import Marker, Plots, Spectrogram, SpectrumPlot, Waveform
from motord_models.results import Evidence, Fault, Indicator

INJECTION_TEXT = "=1+1 <img src=x onerror=alert(1)>\"'&amp;\\ <!--<script>é"


def fetch_path(url, path, method="GET", **headers):
    """Request `path` without normalizing it, and return the response with its `body` read."""
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=30)
    try:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        response.body = response.read()
        return response
    finally:
        connection.close()


def create_verdict(condition="healthy", fault_type="rotor_bar", **overrides):
    """Return a verdict of `pump`, with a `fault_type` fault if `condition` is warning or alarm."""
    evidence = (Evidence("rotor_line", -35.0, -40.0, "dB", 4.0),)
    fault = Fault(fault_type, condition, None, 0.9, 2.5, evidence, f"Inspect for {fault_type}.")
    default = Verdict(
        motor="pump",
        time=format_timestamp(),
        offset_s=10.0,
        state="running",
        condition=condition,
        faults=(fault,) if condition in ("warning", "alarm") else (),
        not_assessed={"bearing": "no bearing geometry given"},
        measurements=Measurements(supply_hz=50.0, current_a=(1.5, None, 1.5)),
        indicators={"rotor_line": Indicator(fault_type, -50.0, -46.0, -40.0, "dB")},
        time_to_limit_s=TimeToLimit("rotor_line", 3600, 7200, 14_400),
        model="base-1",
    )
    return replace(default, **overrides)


def create_motor_status(verdict, valid_for_s=600, **alarms):
    """Return a status with `verdict`, valid for `valid_for_s`, and `alarms` by fault type."""
    return MotorStatus(verdict, format_timestamp(valid_for_s), alarms)


def create_plots(fault_type="rotor_bar"):
    """Return synthetic waveform, spectrum and spectrogram data with two markers of `fault_type`."""
    levels = np.full(500, -80, np.float32)
    levels[[40, 300]] = -35, np.nan
    markers = (
        Marker(fault_type, fault_type, Evidence("rotor_line", -35, -40, "dB", 4.0), -46, -40),
        Marker(fault_type, "other", Evidence("shaft_line", -80, -46, "dB", 9.0), -46, -40),
    )
    return Plots(
        {"ia": Waveform(1000, "A", np.sin(np.arange(200, dtype=np.float32) / 3))},
        (SpectrumPlot("Current envelope", 0.1, levels, markers),),
        Spectrogram("Spectrogram of ia", 4.0, 0.1, levels.reshape(20, 25)),
    )


@dataclass
class FakeServiceView:
    motors: dict[str, MotorStatus] = field(
        default_factory=lambda: {"pump": create_motor_status(create_verdict())}
    )
    fault_type: str = "rotor_bar"
    captures: dict[str, Path] = field(default_factory=dict)
    snapshot_overrides: dict = field(default_factory=dict)

    def get_snapshot(self):
        default = Snapshot(
            node="line-3",
            version="0.2.0",
            time=format_timestamp(),
            uptime_s=60,
            clock_synced=True,
            motors=self.motors,
            sources={"daq": SourceStatus(None, 10_000, 600_000, 2, 150, 0)},
            broker_problem=None,
            storage_problem=None,
            shedding=False,
            verdicts=len(LATENCY_BOUNDS_S),
            outbox_verdicts=7,
            outbox_bytes=7000,
            dropped_verdicts=0,
            latency_counts=(1,) * len(LATENCY_BOUNDS_S),
            latency_sum_s=12.0,
        )
        return replace(default, **self.snapshot_overrides)

    def compute_plots(self, motor):
        return create_plots(self.fault_type)

    def read_history(self, motor, since=None):
        return [HistoryPoint(10.0 * row, self.motors[motor].verdict) for row in range(1000)]

    def list_alarm_events(self, motor=None, limit=100):
        fault = self.fault_type
        return [
            AlarmEvent(
                format_timestamp(), motor, fault, "raised", "alarm", fault, tuple(self.captures)
            )
        ]

    def list_plant_events(self, motor=None, since=None, limit=100):
        start = PlantEvent(
            format_timestamp(-5), motor, "start", {"duration_s": 1.2, "peak_current_a": 11.0}
        )
        return [*self.list_actions(motor), start]

    def list_actions(self, motor, limit=100):
        return [
            PlantEvent(
                format_timestamp(),
                motor,
                "accept",
                {},
                self.fault_type,
                "user root",
                INJECTION_TEXT,
            )
        ]

    def get_signature(self, motor):
        accepted = [AcceptedLevel(self.fault_type, "rotor_line", -44, "dB")]
        return SignatureList(50, 1.5, [SignaturePeak("belt", 4.7, 0.196, -48, False)], accepted)

    def find_capture(self, name):
        return self.captures.get(name)
