"""Converts a motor's retained payloads to the `MotorView` that the status page's templates show."""

from collections.abc import Mapping
from dataclasses import asdict

from motord.clock import format_timestamp
from motord.fleet.payloads import ReceivedAlarm, ReceivedCondition, ReceivedFault
from motord.messages.status import AlarmState, FaultCoverage, LastRun
from motord.messages.verdict import Verdict
from motord.outputs.web.motor_view import MotorView
from motord.presentation.formatting import format_recording_age
from motord.presentation.log_lines import CONDITIONS_BY_SEVERITY
from motord_models.detectors.registry import FAULT_TYPES
from motord_models.measurements import Measurements
from motord_models.results import Coverage, Fault

NOT_ASSESSED_REASON = "the node's status page gives the reason"
_UNREPORTED_FAULT = ReceivedFault()


def build_motor_view(
    name: str, condition: ReceivedCondition | None, alarms: Mapping[str, ReceivedAlarm]
) -> MotorView:
    """Return the view of motor `name`, which is not marked as stale.

    Over a bridge, `condition` and `alarms` arrive independently, so a fault is active if either
    says so. A fault type that the node does not report counts as not assessed.
    """
    reported = condition.faults if condition else {}
    faults, coverage = [], {}
    for fault_type in dict.fromkeys((*FAULT_TYPES, *reported, *alarms)):
        tags, alarm = reported.get(fault_type, _UNREPORTED_FAULT), alarms.get(fault_type)
        if fault := _build_fault(fault_type, tags, alarm if alarm and alarm.active else None):
            faults.append(fault)
        if not tags.assessed:
            coverage[fault_type] = FaultCoverage(False, tags.assessed_at)
    levels = condition.condition if condition else "unknown", *(fault.level for fault in faults)
    verdict = Verdict(
        motor=name,
        offset_s=0,
        model="",
        state="no_signal",
        condition=min(levels, key=CONDITIONS_BY_SEVERITY.index),
        faults=tuple(faults),
        not_assessed=dict.fromkeys(coverage, NOT_ASSESSED_REASON),
        checked_in_part=_select_faults(reported, "checked_in_part"),
        accepted=_select_faults(reported, "accepted"),
    )
    if condition:
        verdict.time, verdict.state = condition.time, condition.state
        verdict.monitor, verdict.monitor_reasons = condition.monitor, condition.monitor_reasons
        verdict.unknown_reason = condition.unknown_reason
        verdict.measurements = Measurements(**asdict(condition.measurements))
    return MotorView(
        name=name,
        verdict=verdict,
        alarms={
            fault_type: AlarmState(
                alarm.active, alarm.level, alarm.raised_at, alarm.acknowledged, alarm.shelved_until
            )
            for fault_type, alarm in alarms.items()
            # A cleared alarm's acknowledgement must not apply to a new occurrence of the fault.
            if alarm.active or not reported.get(fault_type, _UNREPORTED_FAULT).level
        },
        stale=False,
        coverage=coverage,
        last_run=LastRun(**asdict(condition.last_run))
        if condition and condition.last_run
        else None,
        description=condition.description if condition else None,
        asset_tag=condition.asset_tag if condition else None,
        recording_age=_format_result_age(condition),
    )


def _format_result_age(condition: ReceivedCondition | None) -> str | None:
    """Return the name and current age of the recording that `condition` is from, if any."""
    if not (condition and condition.recording_name):
        return None
    return format_recording_age(condition.recording_name, condition.time, format_timestamp())


def _select_faults(reported: Mapping[str, ReceivedFault], coverage: Coverage) -> tuple[str, ...]:
    return tuple(fault_type for fault_type, tags in reported.items() if tags.coverage == coverage)


def _build_fault(
    fault_type: str, tags: ReceivedFault, active_alarm: ReceivedAlarm | None
) -> Fault | None:
    """Return the fault at the higher level of `tags` and `active_alarm`, or None if inactive."""
    if not (tags.level or active_alarm):
        return None
    alarm = active_alarm or ReceivedAlarm(active=True, level=tags.level)
    is_alarm_level = tags.level == "alarm" or alarm.level != "warning"
    return Fault(
        type=fault_type,
        level="alarm" if is_alarm_level else "warning",
        location=tags.location or alarm.location,
        confidence=None,
        severity=2 if is_alarm_level else 1,
        evidence=alarm.evidence,
        advice=alarm.advice or "",
        unmeasured_s=tags.unmeasured_s,
    )
