"""A motor's tags. The set is independent of wiring and faults, so that SCADA can bind to it."""

import math
from array import array
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime

from motord.messages.payloads import CONDITION_CODES, MONITOR_CODES
from motord.messages.verdict import Verdict
from motord.outputs.phases import get_phase_values
from motord.outputs.sparkplug.names import build_unique_tag_names
from motord.outputs.sparkplug.payload import DataType, Metric, MetricValue, Tag
from motord_drivers.signals import Role
from motord_models.measurements import QUANTITIES, Measurements

DATATYPES = {bool: DataType.BOOLEAN, int: DataType.INT32, str: DataType.STRING}
# Sent as doubles: after years, a float32 total cannot resolve the increment of one second.
COUNTER_TAGS = {f"measurements/{name}" for name in ("run_hours", "starts", "energy_kwh")}


@dataclass(frozen=True, slots=True)
class TagSample:
    """One verdict as tag values."""

    time_ms: int
    has_signal: bool
    status: tuple[MetricValue, ...]
    """Strings, booleans and codes, which rarely change."""
    readings: array[float]
    """Measured numbers, NaN where unknown."""

    def to_values(self) -> list[MetricValue]:
        """Return all tag values in tag order, with None for non-finite readings."""
        return [*self.status, *(x if math.isfinite(x) else None for x in self.readings)]


class MotorTags:
    def __init__(
        self,
        fault_types: Sequence[str],
        wired_roles: Collection[Role],
        description: str | None = None,
        asset_tag: str | None = None,
    ) -> None:
        self._identity = {"description": description or "", "asset_tag": asset_tag or ""}
        self._fault_tag_names = build_unique_tag_names(fault_types)
        self._wired_roles = wired_roles
        empty_verdict = Verdict(
            motor="", offset_s=0, state="no_signal", condition="unknown", model=""
        )
        status, readings = self._extract_tag_values(empty_verdict)
        self._tags = [
            *(Tag(name, DATATYPES[type(value)]) for name, value in status.items()),
            *(Tag(n, DataType.DOUBLE if n in COUNTER_TAGS else DataType.FLOAT) for n in readings),
        ]
        self._shared_status: tuple[MetricValue, ...] = ()
        self.initial_sample = self.create_sample(empty_verdict)

    def create_sample(self, verdict: Verdict) -> TagSample:
        """Convert `verdict` to tag values."""
        status, readings = self._extract_tag_values(verdict)
        # Consecutive samples with the same status reference one tuple.
        if (values := tuple(status.values())) != self._shared_status:
            self._shared_status = values
        return TagSample(
            round(datetime.fromisoformat(verdict.time).timestamp() * 1000) if verdict.time else 0,
            verdict.state != "no_signal",
            self._shared_status,
            array("d", [math.nan if x is None else x for x in readings.values()]),
        )

    def build_metrics(self, sample: TagSample, previous: TagSample | None = None) -> list[Metric]:
        """Return (tag, value) for every tag of `sample`, or only for those changed since
        `previous`.
        """
        metrics = list(zip(self._tags, sample.to_values(), strict=True))
        if previous is None:
            return metrics
        return [
            new for new, old in zip(metrics, previous.to_values(), strict=True) if new[1] != old
        ]

    def _extract_tag_values(
        self, verdict: Verdict
    ) -> tuple[dict[str, MetricValue], dict[str, float | None]]:
        """Return the status values and the numeric readings of `verdict`, both by tag name."""
        forecast = verdict.time_to_limit_s
        status: dict[str, MetricValue] = {
            "condition": verdict.condition,
            "condition_code": CONDITION_CODES[verdict.condition],
            "state": verdict.state,
            "monitor": verdict.monitor,
            "monitor_code": MONITOR_CODES[verdict.monitor],
            "monitor_reasons": "; ".join(verdict.monitor_reasons),
            "model": verdict.model,
            **self._identity,
            "time_to_limit_s/indicator": forecast.indicator if forecast else "",
        }
        readings = {
            **self._extract_measurements(verdict.measurements),
            "time_to_limit_s/low": forecast.low if forecast else None,
            "time_to_limit_s/median": forecast.median if forecast else None,
            "time_to_limit_s/high": forecast.high if forecast else None,
        }
        active_faults = {fault.type: fault for fault in verdict.faults}
        is_running = verdict.state == "running"
        is_assessed = is_running and verdict.condition != "unknown"
        for fault_type, name in self._fault_tag_names.items():
            fault, tag_prefix = active_faults.get(fault_type), f"faults/{name}"
            evidence = fault.evidence[0] if fault and fault.evidence else None
            inactive_level = (
                "healthy"
                if is_assessed and verdict.get_coverage(fault_type) == "checked"
                else "unknown"
            )
            status[f"{tag_prefix}/active"] = fault is not None
            status[f"{tag_prefix}/level"] = fault.level if fault else inactive_level
            coverage = verdict.get_coverage(fault_type) if is_running else "not_checked"
            status[f"{tag_prefix}/coverage"] = coverage
            status[f"{tag_prefix}/location"] = (fault.location or "") if fault else ""
            status[f"{tag_prefix}/advice"] = fault.advice if fault else ""
            status[f"{tag_prefix}/evidence"] = (
                f"{evidence.name} ({evidence.unit})" if evidence else ""
            )
            readings[f"{tag_prefix}/value"] = evidence.value if evidence else None
            readings[f"{tag_prefix}/limit"] = evidence.limit if evidence else None
            readings[f"{tag_prefix}/unmeasured_s"] = fault.unmeasured_s if fault else None
        return status, readings

    def _extract_measurements(self, measurements: Measurements) -> dict[str, float | None]:
        """Return the measurements by tag name: scalar quantities first, then one tag per phase."""
        scalar_values: dict[str, float | None] = {}
        phase_values: dict[str, float | None] = {}
        for name, quantity in QUANTITIES.items():
            tag, value = f"measurements/{name}", getattr(measurements, name)
            if not quantity.phases:
                scalar_values[tag] = value
                continue
            for role, reading in get_phase_values(measurements, name, self._wired_roles).items():
                phase_values[f"{tag}/{role}"] = reading
        return scalar_values | phase_values
