"""Formats numbers, times and identifiers for operators."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import datetime

from motord.messages.events import EventType, PlantEvent
from motord.messages.status import LastRun
from motord.messages.verdict import Verdict
from motord_models.detectors.registry import FAULTS, INDICATORS
from motord_models.measurements import Measurements
from motord_models.motor import Motor
from motord_models.results import Evidence, Fault

# Each condition has its own shape, so that colour is never the only signal.
SYMBOLS = {"alarm": "■", "warning": "▲", "unknown": "?", "healthy": "✓"}
EVENT_LABELS: dict[EventType, str] = {
    "start": "started",
    "stop": "stopped",
    "supply_dip": "supply dip",
    "acknowledge": "acknowledged",
    "shelve": "shelved",
    "unshelve": "unshelved",
    "end": "ended",
    "accept": "accepted as normal",
    "repaired": "repaired",
    "out_of_service": "taken out of service",
    "in_service": "back in service",
    "note": "note",
    "renamed": "renamed",
    "baseline_set_aside": "baseline set aside",
}
EVENT_VALUE_FORMATTERS: dict[str, Callable[[float], str]] = {
    "duration_s": lambda seconds: f"for {format_duration(seconds)}",
    "peak_current_a": lambda amps: f"peak {format_number(amps, 'A')}",
    "remaining_share": lambda fraction: f"down to {format_percent(fraction)}",
}
TIMESTAMP_PATTERN = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d+Z")


def format_identifier(name: str) -> str:
    """Return `name` with spaces in place of underscores."""
    return name.replace("_", " ")


def get_fault_title(fault_type: str) -> str:
    """Return the display title of `fault_type`. A custom model's class is returned unchanged."""
    return FAULTS[fault_type].title if fault_type in FAULTS else fault_type


def get_indicator_title(name: str) -> str:
    """Return the display title of indicator `name`.

    A custom model's evidence is declared by no detector, so its title is derived from `name`.
    """
    return INDICATORS[name].title if name in INDICATORS else format_identifier(name).capitalize()


def format_fault_with_location(fault: Fault) -> str:
    """Return the fault's title, followed by its phase or other location if it has one."""
    if not fault.location:
        return get_fault_title(fault.type)
    location = (
        f"phase {fault.location}" if len(fault.location) == 1 else format_identifier(fault.location)
    )
    return f"{get_fault_title(fault.type)}, {location}"


def is_baseline_relative(evidence: Evidence) -> bool:
    """Return whether `evidence` is a level in dB relative to the motor's baseline."""
    spec = INDICATORS.get(evidence.name)
    return bool(spec and spec.against_baseline and evidence.unit == "dB")


def format_evidence(evidence: Evidence, location: str | None = None) -> str:
    """Return a caption such as `Belt pass, 4.70 Hz, 12.0 dB over its baseline, limit 9.0 dB`."""
    title, hz = get_indicator_title(evidence.name), format_number(evidence.frequency_hz, "Hz")
    value = format_indicator(evidence.name, evidence.value, evidence.unit)
    limit = format_indicator(evidence.name, evidence.limit, evidence.unit)
    if not is_baseline_relative(evidence):
        return f"{title}: {value}{f' at {hz}' if evidence.frequency_hz else ''}, limit {limit}"
    title = INDICATORS[evidence.name].location_labels.get(location or "", title).capitalize()
    frequency_text = f" {hz}," if evidence.frequency_hz else ""
    return f"{title},{frequency_text} {value} over its baseline, limit {limit}"


def get_plot_explanation(fault_type: str, indicator: str) -> str:
    """Return the sentence that explains the plot of `indicator` for `fault_type`, or ""."""
    specs = FAULTS[fault_type].indicators if fault_type in FAULTS else ()
    return next((spec.how_to_read for spec in specs if spec.name == indicator), "")


def format_coverage(verdict: Verdict) -> str:
    """Return what `verdict` covers, such as `9 of 12 faults checked, 1 in part, 1 accepted`."""
    counts = Counter(map(verdict.get_coverage, FAULTS))
    return format_checked_count(
        counts["checked"], len(FAULTS), counts["checked_in_part"], counts["accepted"]
    )


def format_last_run(run: LastRun) -> str:
    checked = format_checked_count(len(FAULTS.keys() - {*run.not_assessed}), len(FAULTS))
    return f"When it last ran, {format_local_time(run.time)}: {run.condition}, {checked}"


def group_faults_by_assessment_time(times: dict[str, str | None]) -> dict[str, str]:
    """Return the joined fault titles by local time of last assessment, newest first.

    The key "" stands for never.
    """
    groups = group_faults_by_reason(
        {fault_type: format_local_time(time) if time else "" for fault_type, time in times.items()}
    )
    return {
        time: ", ".join(map(get_fault_title, groups[time])) for time in sorted(groups, reverse=True)
    }


def list_clear_faults(verdict: Verdict) -> list[str]:
    """Return the titles of the faults that `verdict` assessed and did not raise."""
    excluded_types = {
        *verdict.not_assessed,
        *verdict.accepted,
        *(fault.type for fault in verdict.faults),
    }
    return [spec.title for fault_type, spec in FAULTS.items() if fault_type not in excluded_types]


def format_checked_count(
    checked_count: int, fault_count: int, partial_count: int = 0, accepted_count: int = 0
) -> str:
    extras = (partial_count, "in part"), (accepted_count, "accepted")
    texts = [f"{count} {label}" for count, label in extras if count]
    return ", ".join([f"{checked_count} of {fault_count} faults checked", *texts])


def format_event_detail(detail: str) -> str:
    """Return an alarm event's stored `detail` with indicator titles and local times."""
    titled = re.sub(
        r"\w+", lambda m: get_indicator_title(m[0]) if m[0] in INDICATORS else m[0], detail
    )
    return TIMESTAMP_PATTERN.sub(lambda match: format_local_time(match[0]), titled)


def format_nameplate(motor: Motor) -> str:
    def iter_parts() -> Iterator[str]:
        for unit, value in (
            ("kW", motor.rated_kw),
            ("poles", motor.poles),
            ("rpm", motor.rated_rpm),
            ("A", motor.rated_amps),
            ("V", motor.rated_volts),
            ("Hz", motor.rated_hz),
        ):
            if value:
                yield f"{value:g} {unit}"
        if motor.supply:
            yield f"on the {format_identifier(motor.supply)}"
        if motor.driven and motor.driven.type != "other":
            yield motor.driven.type

    return ", ".join(iter_parts())


def format_number(value: float | None, unit: str = "") -> str:
    """Return `value` with `unit`, to about three significant digits, or "n/a" if not finite."""
    if value is None or not math.isfinite(value):
        return "n/a"
    if unit == "dB":
        return f"{value:.1f}\N{NO-BREAK SPACE}dB"
    decimals = 2 - math.floor(math.log10(abs(value) or 1))
    digits = f"{value:.{min(max(decimals, 0), 4)}f}"
    return digits if unit in ("", "ratio") else f"{digits}\N{NO-BREAK SPACE}{unit}"


def is_percentage(indicator: str, unit: str) -> bool:
    """Return whether `indicator` is displayed in percent: every ratio except kurtosis."""
    return unit == "ratio" and indicator != "kurtosis"


def format_ratio(ratio: float) -> str:
    """Return `ratio` in percent, such as `5.3 %`, with two decimals below 1 %."""
    return f"{100 * ratio:.{2 if 0 < abs(ratio) < 0.01 else 1}f} %"


def format_indicator(indicator: str, value: float | None, unit: str) -> str:
    """Return a value or limit of `indicator` with its unit, in percent where that applies."""
    if value is not None and math.isfinite(value) and is_percentage(indicator, unit):
        return format_ratio(value).replace(" ", "\N{NO-BREAK SPACE}")
    return format_number(value, unit)


def format_total(value: float | None, unit: str = "") -> str:
    """Return a total of hours, starts or energy with thousands separators, or "-" for None."""
    if value is None:
        return "-"
    return f"{value:,.{1 if value < 100 and value % 1 else 0}f} {unit}".rstrip()


def format_percent(fraction: float) -> str:
    """Return `fraction` as a whole percentage, rounded down so that 100 % means complete."""
    return f"{math.floor(100 * fraction + 1e-6)} %"


def format_plant_event(event: PlantEvent) -> tuple[str, str]:
    """Return the headline of `event`, and its note, values and author as a detail string."""
    headline = " ".join(
        filter(None, [event.fault and get_fault_title(event.fault), EVENT_LABELS[event.type]])
    )
    values = [
        EVENT_VALUE_FORMATTERS[name](value)
        if name in EVENT_VALUE_FORMATTERS
        else f"{format_identifier(name)} {value:g}"
        for name, value in event.values.items()
    ]
    details = [event.note and f"“{event.note}”", *values, event.by and f"from {event.by}"]
    return headline[0].upper() + headline[1:], ", ".join(filter(None, details))


def format_duration(seconds: float) -> str:
    for unit, unit_s in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * unit_s:
            return f"{seconds / unit_s:.{1 if seconds < 10 * unit_s else 0}f} {unit}"
    return f"{seconds:.{1 if seconds < 10 else 0}f} s"


def format_recording_age(name: str, verdict_time: str, now: str) -> str:
    """Return the file `name` that a verdict is from, with its local time and its age at `now`."""
    age = datetime.fromisoformat(now) - datetime.fromisoformat(verdict_time)
    age_text = format_duration(max(0, age.total_seconds()))
    return f"{name}, recorded {format_local_time(verdict_time)}, {age_text} ago"


def format_local_time(iso_time: str) -> str:
    """Return `iso_time` in this computer's time zone, which its log also uses."""
    return datetime.fromisoformat(iso_time).astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")


def group_faults_by_reason(not_assessed: dict[str, str]) -> dict[str, list[str]]:
    """Invert `not_assessed`: return the fault types for each reason."""
    groups: dict[str, list[str]] = {}
    for fault_type, reason in not_assessed.items():
        groups.setdefault(reason, []).append(fault_type)
    return groups


def format_unassessed_faults(not_assessed: dict[str, str]) -> dict[str, str]:
    """Return, for each reason, the joined titles of the faults that it left unassessed."""
    return {
        reason: "Every fault" if {*types} >= {*FAULTS} else ", ".join(map(get_fault_title, types))
        for reason, types in group_faults_by_reason(not_assessed).items()
    }


def format_readings(measurements: Measurements) -> dict[str, str]:
    """Return each available measurement as text with its unit, keyed by title."""
    readings = {}
    for quantity, values in measurements.iter_available_values():
        is_integer = quantity.format == ".0f"
        texts = (f"{x:.0f}" if is_integer and x is not None else format_number(x) for x in values)
        readings[quantity.title] = f"{' / '.join(texts)} {quantity.unit}".rstrip()
        if quantity.unit == "h" and (hours := values[0] or 0) < 2:
            readings[quantity.title] = format_duration(3600 * hours)
    return readings
