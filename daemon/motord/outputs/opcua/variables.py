"""The variables of a motor's object, as plain values."""

import math
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from motord.messages.payloads import CONDITION_CODES, MONITOR_CODES
from motord.messages.status import AlarmCause, AlarmState, FaultCoverage, MotorStatus
from motord.messages.verdict import Verdict
from motord.outputs.phases import get_phase_values
from motord_drivers.signals import Role
from motord_models.measurements import QUANTITIES
from motord_models.results import Fault

COUNTERS = "run_hours", "starts", "energy_kwh"
EMPTY_VERDICT = Verdict(motor="", offset_s=0, state="no_signal", condition="unknown", model="")
REMOVED_MOTOR_REASON = "the motor is no longer in the config"

BrowsePath = tuple[str, ...]


class MotorVariable(NamedTuple):
    path: BrowsePath
    """The browse names below the motor's object."""
    value: bool | int | float | str | None
    """None stands for an unknown float."""
    unit: str | None = None


def build_orphan_status(motor: str, alarms: Mapping[str, AlarmState]) -> MotorStatus:
    """Return the status of the removed `motor`: its worst active alarm, or else `unknown`."""
    faults = []
    for fault_type, alarm in alarms.items():
        if alarm.active and alarm.level:
            cause, severity = alarm.cause or AlarmCause(), 2 if alarm.level == "alarm" else 1
            details = cause.location, None, severity, cause.evidence, cause.advice or ""
            faults.append(Fault(fault_type, alarm.level, *details))
    verdict = Verdict(
        motor=motor,
        offset_s=0,
        state="no_signal",
        condition=max(faults, key=lambda fault: fault.severity).level if faults else "unknown",
        unknown_reason=None if faults else REMOVED_MOTOR_REASON,
        monitor="failure",
        monitor_reasons=(REMOVED_MOTOR_REASON,),
        faults=tuple(faults),
        model="",
    )
    return MotorStatus(verdict, None, dict(alarms))


def iter_motor_variables(
    status: MotorStatus, fault_types: Collection[str], roles: Collection[Role]
) -> Iterator[MotorVariable]:
    """Yield every variable that depends on `status`. `roles` are the motor's wired signals."""
    verdict = status.verdict or EMPTY_VERDICT
    yield MotorVariable(("Condition",), verdict.condition)
    yield MotorVariable(("ConditionCode",), CONDITION_CODES[verdict.condition])
    yield MotorVariable(("UnknownReason",), verdict.unknown_reason or "")
    yield MotorVariable(("RecordingName",), status.recording_name or "")
    yield MotorVariable(("RecordingTime",), (status.recording_name and verdict.time) or "")
    yield MotorVariable(("State",), verdict.state)
    yield MotorVariable(("Monitor",), verdict.monitor)
    yield MotorVariable(("MonitorCode",), MONITOR_CODES[verdict.monitor])
    yield MotorVariable(("MonitorReasons",), "; ".join(verdict.monitor_reasons))
    for name, quantity in QUANTITIES.items():
        path = "Counters" if name in COUNTERS else "Measurements", name.title().replace("_", "")
        values: dict[BrowsePath, float | None]
        if quantity.phases:
            phase_values = get_phase_values(verdict.measurements, name, roles)
            values = {(*path, role.title()): value for role, value in phase_values.items()}
        else:
            values = {path: getattr(verdict.measurements, name)}
        for value_path, value in values.items():
            scaled = math.nan if value is None else float(value * quantity.scale)
            yield MotorVariable(
                value_path, scaled if math.isfinite(scaled) else None, quantity.unit
            )
    for fault_type in dict.fromkeys((*fault_types, *status.coverage, *status.alarms)):
        yield from _iter_fault_variables(status, verdict, fault_type)


def _iter_fault_variables(
    status: MotorStatus, verdict: Verdict, fault_type: str
) -> Iterator[MotorVariable]:
    alarm = status.alarms.get(fault_type) or AlarmState()
    is_assessed = (status.coverage.get(fault_type) or FaultCoverage()).assessed
    fault = next((fault for fault in verdict.faults if fault.type == fault_type), None)
    evidence = fault.evidence[0] if fault and fault.evidence else None
    coverage = verdict.get_coverage(fault_type) if verdict.state == "running" else "not_checked"
    values: dict[str, bool | float | str | None] = {
        "Active": alarm.active,
        "Level": alarm.level or ("healthy" if is_assessed and coverage == "checked" else "unknown"),
        "Coverage": coverage,
        "Acknowledged": alarm.acknowledged,
        "Shelved": bool(alarm.shelved_until),
        "Clearing": bool(fault and fault.clearing),
        "Location": (fault and fault.location) or "",
        "Advice": fault.advice if fault else "",
        "Evidence": f"{evidence.name} ({evidence.unit})" if evidence else "",
        "Value": float(evidence.value) if evidence else None,
        "Limit": float(evidence.limit) if evidence else None,
    }
    for name, value in values.items():
        yield MotorVariable(("Faults", fault_type, name), value)
