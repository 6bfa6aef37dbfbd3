"""`/metrics`: one snapshot of the service as Prometheus metrics."""

import re
from collections.abc import Iterator
from itertools import accumulate
from typing import get_args

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import HistogramMetricFamily as Histogram
from prometheus_client.core import InfoMetricFamily as Info
from prometheus_client.core import Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from motord.config.channels import STANDARD_GRAVITY
from motord.messages.status import LATENCY_BOUNDS_S, Snapshot
from motord.messages.verdict import Verdict
from motord.outputs.phases import get_phase_values
from motord.outputs.web.motor_view import MotorView
from motord.presentation.log_lines import CONDITIONS_BY_SEVERITY
from motord_drivers.signals import CURRENTS
from motord_models.detectors.registry import FAULT_TYPES
from motord_models.results import Monitor

MOTOR_GAUGES = {
    "condition": ("1 for the motor's present condition.", ["condition"]),
    "monitor": ("1 for the monitor's present NE 107 state.", ["state"]),
    "running": ("Whether the motor is running.", []),
    "verdict_stale": ("Whether the latest verdict is past its validity.", []),
    "fault_active": ("1 for each active fault.", ["fault", "level"]),
    "fault_coverage": ("1 for how far each fault is checked.", ["fault", "coverage"]),
    "fault_acknowledged": ("Whether an active fault is acknowledged.", ["fault"]),
    "fault_shelved": ("Whether an active fault is shelved.", ["fault"]),
    "time_to_limit_seconds": ("Running time until an alarm limit.", ["indicator", "bound"]),
}
# An indicator's unit: (metric name suffix, conversion factor to the metric's unit).
INDICATOR_UNITS = {
    "dB": ("decibels", 1.0),
    "s": ("seconds", 1.0),
    "Nm": ("newton_meters", 1.0),
    "mm/s": ("meters_per_second", 1e-3),
}
# Name: (help text, source measurement, conversion factor to the metric's unit).
MEASUREMENT_GAUGES = {
    "speed_rpm": ("Running speed.", "speed_rpm", 1),
    "power_watts": ("Electrical input power.", "power_kw", 1e3),
    "vibration_meters_per_second": ("RMS vibration velocity.", "vibration_mm_s", 1e-3),
    "vibration_meters_per_second_squared": (
        "RMS vibration acceleration.",
        "vibration_g",
        STANDARD_GRAVITY,
    ),
}
MOTOR_COUNTERS = {
    "run_seconds": ("Time for which the motor had power.", "run_hours", 3600),
    "starts": ("Starts of the motor.", "starts", 1),
    "energy_joules": ("Electrical energy that the motor consumed.", "energy_kwh", 3.6e6),
}


def render_exposition(snapshot: Snapshot) -> bytes:
    """Return `snapshot` and the process metrics in the Prometheus text exposition format."""
    registry = CollectorRegistry()
    registry.register(_SnapshotCollector(snapshot))
    ProcessCollector(registry=registry)
    return generate_latest(registry)


class _SnapshotCollector(Collector):
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def collect(self) -> Iterator[Metric]:
        """Yield every metric, with the `node` label on each sample."""
        for metric in self._iter_metrics():
            for sample in metric.samples:
                sample.labels["node"] = self._snapshot.node
            yield metric

    def _iter_metrics(self) -> Iterator[Metric]:
        motors = [MotorView.from_snapshot(self._snapshot, name) for name in self._snapshot.motors]
        # A stale measurement must be omitted, not exported at its last value.
        fresh_verdicts = {
            motor.name: motor.verdict for motor in motors if motor.verdict and not motor.stale
        }
        identity = Info("motord_motor", "The motor's description and asset tag.", labels=["motor"])
        gauges = {
            name: Gauge(f"motord_{name}", help_text, labels=["motor", *labels])
            for name, (help_text, labels) in MOTOR_GAUGES.items()
        }
        for motor in motors:
            identity.add_metric(
                [motor.name],
                {"description": motor.description or "", "asset_tag": motor.asset_tag or ""},
            )
            for name, labels, value in _iter_motor_samples(motor):
                gauges[name].add_metric([motor.name, *labels], value)
        yield from (identity, *gauges.values())
        yield from _iter_indicator_metrics(fresh_verdicts)
        yield from _iter_measurement_metrics(fresh_verdicts, self._snapshot)
        yield from _iter_usage_metrics(self._snapshot)
        yield from _iter_source_metrics(self._snapshot)
        yield from _iter_service_metrics(self._snapshot)


def _iter_motor_samples(motor: MotorView) -> Iterator[tuple[str, list[str], float]]:
    """Yield (gauge name, label values, value) for `motor`."""
    for condition in CONDITIONS_BY_SEVERITY:
        yield "condition", [condition], condition == motor.condition
    yield "verdict_stale", [], motor.stale
    for fault in motor.faults:
        yield "fault_active", [fault.type, fault.level], 1
        yield "fault_acknowledged", [fault.type], motor.get_alarm_state(fault).acknowledged
        yield "fault_shelved", [fault.type], bool(motor.get_alarm_state(fault).shelved_until)
    if motor.stale or not (verdict := motor.verdict):
        return
    yield "running", [], verdict.state == "running"
    for fault_type in FAULT_TYPES:
        yield "fault_coverage", [fault_type, verdict.get_coverage(fault_type)], 1
    for state in get_args(Monitor):
        yield "monitor", [state], state == verdict.monitor
    if time_to_limit := verdict.time_to_limit_s:
        for bound in "low", "median", "high":
            yield (
                "time_to_limit_seconds",
                [time_to_limit.indicator, bound],
                getattr(time_to_limit, bound),
            )


def _iter_indicator_metrics(verdicts: dict[str, Verdict]) -> Iterator[Metric]:
    """Yield a gauge of indicator values and a gauge of their limits for each unit."""
    values: dict[str, Gauge] = {}
    limits: dict[str, Gauge] = {}
    for motor, verdict in verdicts.items():
        for name, indicator in verdict.indicators.items():
            suffix, factor = INDICATOR_UNITS.get(indicator.unit) or (
                re.sub("[^a-z0-9]+", "_", indicator.unit.lower().replace("/", "_per_")) or "ratio",
                1.0,
            )
            if suffix not in values:
                values[suffix] = Gauge(
                    f"motord_indicator_{suffix}",
                    "A measurement that rises with a fault.",
                    labels=["motor", "indicator", "fault"],
                )
                limits[suffix] = Gauge(
                    f"motord_indicator_limit_{suffix}",
                    "An indicator's warning or alarm limit.",
                    labels=["motor", "indicator", "level"],
                )
            values[suffix].add_metric([motor, name, indicator.fault], indicator.value * factor)
            for level in "warning", "alarm":
                limits[suffix].add_metric([motor, name, level], getattr(indicator, level) * factor)
    yield from (*values.values(), *limits.values())


def _iter_measurement_metrics(verdicts: dict[str, Verdict], snapshot: Snapshot) -> Iterator[Metric]:
    """Yield the gauges of current, speed, power and vibration. An unknown value has no sample."""
    current = Gauge("motord_current_amperes", "RMS phase current.", labels=["motor", "phase"])
    for motor, verdict in verdicts.items():
        roles = snapshot.roles.get(motor, CURRENTS)
        for role, amps in get_phase_values(verdict.measurements, "current_a", roles).items():
            if amps is not None:
                current.add_metric([motor, role[-1].upper()], amps)
    yield current
    for name, (help_text, measurement, factor) in MEASUREMENT_GAUGES.items():
        gauge = Gauge(f"motord_{name}", help_text, labels=["motor"])
        for motor, verdict in verdicts.items():
            if (value := getattr(verdict.measurements, measurement)) is not None:
                gauge.add_metric([motor], value * factor)
        yield gauge


def _iter_usage_metrics(snapshot: Snapshot) -> Iterator[Metric]:
    """Yield the run time, start and energy counters, which stay valid in a stale verdict."""
    for name, (help_text, measurement, factor) in MOTOR_COUNTERS.items():
        counter = Counter(f"motord_{name}", help_text, labels=["motor"])
        for motor, status in snapshot.motors.items():
            total = getattr(status.verdict.measurements, measurement) if status.verdict else None
            if total is not None:
                counter.add_metric([motor], total * factor)
        yield counter


def _iter_source_metrics(snapshot: Snapshot) -> Iterator[Metric]:
    up_gauge = Gauge("motord_source_up", "Whether a source delivers samples.", labels=["source"])
    counters = {
        name: Counter(f"motord_source_{name}", help_text, labels=["source"])
        for name, help_text in {
            "samples": "Samples acquired, per channel.",
            "gaps": "Gaps in the sample stream.",
            "lost_samples": "Samples lost in gaps.",
            "outages": "Times that the source failed.",
        }.items()
    }
    for source, status in snapshot.sources.items():
        up_gauge.add_metric([source], status.problem is None)
        for name, counter in counters.items():
            counter.add_metric([source], getattr(status, name))
    yield from (up_gauge, *counters.values())


def _iter_service_metrics(snapshot: Snapshot) -> Iterator[Metric]:
    yield Info("motord_build", "The release that is running.", {"version": snapshot.version})
    yield Gauge(
        "motord_broker_up", "Whether the broker accepts verdicts.", not snapshot.broker_problem
    )
    yield Gauge(
        "motord_storage_up", "Whether the state can be saved.", not snapshot.storage_problem
    )
    yield Gauge(
        "motord_shedding", "Whether overload has paused the slow analysis.", snapshot.shedding
    )
    yield Gauge(
        "motord_outbox_verdicts", "Verdicts waiting for the broker.", snapshot.outbox_verdicts
    )
    yield Gauge("motord_outbox_bytes", "Size of the waiting verdicts.", snapshot.outbox_bytes)
    yield Counter("motord_verdicts", "Verdicts produced.", snapshot.verdicts)
    yield Counter(
        "motord_dropped_verdicts", "Verdicts the outbox dropped.", snapshot.dropped_verdicts
    )
    yield Counter("motord_dropped_events", "Events the outbox dropped.", snapshot.dropped_events)
    bounds = map(floatToGoString, LATENCY_BOUNDS_S)
    yield Histogram(
        "motord_verdict_latency_seconds",
        "Time from a verdict's last sample to its commit.",
        buckets=list(zip(bounds, accumulate(snapshot.latency_counts), strict=True)),
        sum_value=snapshot.latency_sum_s,
    )
