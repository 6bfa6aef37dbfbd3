"""Formats motor status for the log and the command line."""

import logging
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict

from motord.messages.events import RUNNING_EVENT_TYPES, PlantEvent
from motord.messages.status import AlarmEvent, LastRun, Snapshot
from motord.messages.verdict import Condition, Verdict, is_latched
from motord.presentation.formatting import (
    EVENT_LABELS,
    format_duration,
    format_ratio,
    get_fault_title,
    is_percentage,
)
from motord.presentation.problems import format_problem_lines
from motord_models.measurements import Quantity
from motord_models.results import Evidence, Fault

CONDITIONS_BY_SEVERITY: tuple[Condition, ...] = "alarm", "warning", "unknown", "healthy"
LOG_LEVELS = {"alarm": logging.ERROR, "warning": logging.WARNING, None: logging.INFO}

log = logging.getLogger(__name__)


def describe_measurement(evidence: Evidence) -> str:
    """Return one item of evidence as text, such as `current_unbalance 5.3 % (limit 5.0 %)`."""
    if is_percentage(evidence.name, evidence.unit):
        value, limit = format_ratio(evidence.value), format_ratio(evidence.limit)
    else:
        unit = "" if evidence.unit == "ratio" else f" {evidence.unit}"
        value, limit = f"{evidence.value:.3g}{unit}", f"{evidence.limit:.3g}"
    frequency_text = f" at {evidence.frequency_hz:.2f} Hz" if evidence.frequency_hz else ""
    return f"{evidence.name} {value}{frequency_text} (limit {limit})"


def describe_quantity(quantity: Quantity, values: list[float | None], number_format: str) -> str:
    """Return a quantity's per-phase `values` as text, such as `current 1.59 / ? / 1.82 A`."""
    numbers = " / ".join("?" if x is None else format(x, number_format) for x in values)
    unit = quantity.unit.replace("·", "")  # not every terminal has the dot
    return f"{quantity.short_title or quantity.title.lower()} {numbers} {unit}".rstrip()


def describe_evidence(fault: Fault) -> str:
    """Return the location and all evidence of `fault` as one line."""
    measurements = ", ".join(map(describe_measurement, fault.evidence))
    return f"location {fault.location}, {measurements}" if fault.location else measurements


def describe_age(fault: Fault) -> str:
    """Return ` (clearing)`, or ` (not measured for 5 min)` for a latched fault, otherwise ""."""
    if is_latched(fault):
        return f" (not measured for {format_duration(fault.unmeasured_s or 0)})"
    return " (clearing)" if fault.clearing else ""


def format_fault_list(verdict: Verdict) -> str:
    """Return the type, location and evidence age of each fault, or "-" if there is none."""
    names = (f"{f.type} {f.location or ''}".strip() + describe_age(f) for f in verdict.faults)
    return ", ".join(names) or "-"


def describe_last_run(run: LastRun) -> str:
    """Return a run's result, such as `warning (bearing)` or `healthy, 3 faults not assessed`."""
    faults = f" ({', '.join(run.faults)})" if run.faults else ""
    unassessed = f", {len(run.not_assessed)} faults not assessed" if run.not_assessed else ""
    return run.condition + faults + unassessed


def describe_event(event: PlantEvent) -> str:
    """Return `event` as one line, such as `bearing accepted as normal, from user root: NOTE`."""
    action = " ".join(filter(None, [event.fault, EVENT_LABELS[event.type]]))
    values = (f"{name} {value:g}" for name, value in event.values.items())
    text = ", ".join([action, *values, *([f"from {event.by}"] if event.by else [])])
    return f"{text}: {event.note}" if event.note else text


def describe_state(verdict: Verdict) -> str:
    """Return the operating state, such as `running, 49.98 Hz, 1438 rpm`.

    If the condition is unknown, it includes the most common reason for not assessing a fault.
    """
    readings = verdict.measurements
    parts = [verdict.state.replace("_", " ")]
    if readings.supply_hz:
        parts.append(f"{readings.supply_hz:.2f} Hz")
    if readings.speed_rpm:
        parts.append(f"{readings.speed_rpm:.0f} rpm")
    if verdict.condition == "unknown" and verdict.not_assessed:
        reason = verdict.unknown_reason or next(iter(verdict.not_assessed.values()))
        # A reason that already names the state replaces it.
        state = parts[0]
        names_state = reason.startswith(state) or (state == "stopped" and state in reason)
        parts = [reason] if names_state else [*parts, reason]
    return ", ".join(parts)


def format_title_suffix(fault_type: str) -> str:
    """Return a fault's title for the log, such as ` (broken rotor bars)`.

    Returns "" if the title would only repeat `fault_type`, as for a custom model's class.
    """
    title = get_fault_title(fault_type)
    return "" if title.lower() == fault_type.lower() else f" ({title[0].lower()}{title[1:]})"


def log_condition(verdict: Verdict) -> None:
    extra = {"motor": verdict.motor, "condition": verdict.condition}
    state = describe_state(verdict)
    template = "%s: %s, %s" if "(" in state else "%s: %s (%s)"  # Avoid nested parentheses.
    log.info(template, verdict.motor, verdict.condition, state, extra=extra)


def log_monitor_status(verdict: Verdict) -> None:
    """Log a change of `verdict.monitor`. The return to `normal` has the problem's log level."""
    reasons = f" ({'; '.join(verdict.monitor_reasons)})" if verdict.monitor_reasons else ""
    extra = {"motor": verdict.motor}
    log.warning("%s: monitor %s%s", verdict.motor, verdict.monitor, reasons, extra=extra)


def log_alarm_event(event: AlarmEvent, fault: Fault | None = None, shelved: bool = False) -> None:
    """Log a change of alarm state, with the evidence and advice of `fault` if it got worse.

    The fault type and its level stay adjacent, for scripts that search the log.
    """
    extra: dict[str, object] = {"motor": event.motor, "fault": event.fault, "change": event.change}
    # An alarm that is still active when it is unshelved needs attention again.
    needs_attention = event.change in ("raised", "escalated", "unshelved") and not shelved
    log_level = LOG_LEVELS[event.level if needs_attention else None]
    # A log that is filtered to warnings must show the end of each alarm that it shows.
    if event.change in ("eased", "cleared", "disabled"):
        log_level = logging.WARNING
    title = format_title_suffix(event.fault)
    if fault is None or event.change == "eased":
        arguments = event.motor, event.fault, event.change, title, event.detail
        log.log(log_level, "%s: %s %s%s: %s", *arguments, extra=extra)
        return
    extra |= {"evidence": [asdict(evidence) for evidence in fault.evidence], "advice": fault.advice}
    log.log(
        log_level,
        "%s: %s %s%s%s: %s. %s",
        *(event.motor, fault.type, fault.level, title, " (shelved)" if shelved else ""),
        *(event.detail, fault.advice),
        extra=extra,
    )


def log_latch_change(motor: str, fault: Fault) -> None:
    """Log that `fault` is latched because it cannot be measured, or that it is measured again."""
    arguments = motor, fault.type, fault.level, format_title_suffix(fault.type)
    extra = {"motor": motor}
    if is_latched(fault):
        last_measurement = describe_age(fault), describe_evidence(fault)
        log.info(
            "%s: %s %s%s is held%s. Last measured: %s", *arguments, *last_measurement, extra=extra
        )
    else:
        log.info(
            "%s: %s %s%s is measured again: %s", *arguments, describe_evidence(fault), extra=extra
        )


def log_plant_event(event: PlantEvent) -> None:
    level = logging.WARNING if event.type == "baseline_set_aside" else logging.INFO
    extra: dict[str, object] = {"motor": event.motor, "event": event.type}
    if event.type == "supply_dip":
        level, extra = logging.WARNING, {"motor": event.motor}  # Rate-limited, unlike actions.
    elif event.type in RUNNING_EVENT_TYPES:
        # `log_condition` already reports each start and stop.
        level, extra = logging.DEBUG, {"motor": event.motor}
    log.log(level, "%s: %s", event.motor, describe_event(event), extra=extra)


def format_condition_counts(conditions: Iterable[Condition]) -> str:
    """Return the count of each condition, most severe first, such as `1 alarm, 3 healthy`."""
    counts = Counter(conditions)
    return ", ".join(f"{counts[name]} {name}" for name in CONDITIONS_BY_SEVERITY if name in counts)


def format_service_counts(snapshot: Snapshot) -> str:
    """Return the counts of conditions, verdicts, outbox rows, drops and signal gaps as one line."""
    verdicts = (status.verdict for status in snapshot.motors.values())
    conditions = format_condition_counts(
        verdict.condition if verdict else "unknown" for verdict in verdicts
    )
    gaps = sum(source.gaps for source in snapshot.sources.values())
    return (
        f"{conditions}; {snapshot.verdicts} verdicts, {snapshot.outbox_verdicts} in the outbox, "
        f"{snapshot.dropped_verdicts} dropped; {gaps} gaps"
    )


def summarize_snapshot(snapshot: Snapshot) -> str:
    """Return a one-line service status: its counts, then up to three problems."""
    problems = format_problem_lines(snapshot)
    overflow_note = [f"and {len(problems) - 3} more"] if len(problems) > 3 else []
    return "; ".join([format_service_counts(snapshot), *problems[:3], *overflow_note])
