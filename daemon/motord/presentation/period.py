"""Summarises one motor over a period, from sampled history and all its alarms and notes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import pairwise
from statistics import fmean, median

from motord.messages.events import PlantEvent
from motord.messages.status import AlarmEvent, HistoryPoint
from motord.messages.verdict import Condition, Verdict, get_effective_condition
from motord.presentation.log_lines import CONDITIONS_BY_SEVERITY
from motord.presentation.route import IndicatorChange, build_indicator_columns, compare_indicators
from motord_models.detectors.registry import FAULT_TYPES
from motord_models.motor import Motor
from motord_models.results import Indicator, Level

COMPARISON_FRACTION = 0.1
"""Fraction of the running verdicts, at each end of the period, whose medians are compared."""
MAX_TRENDS = 4


def parse_unix_time(timestamp: str | None) -> float:
    """Return the ISO 8601 `timestamp` in seconds since the Unix epoch."""
    return datetime.fromisoformat(timestamp or "").timestamp()


def compute_median_indicators(readings: Sequence[dict[str, Indicator]]) -> dict[str, Indicator]:
    """Return the median of each indicator over `readings`, with its latest limits."""
    latest = {name: indicator for reading in readings for name, indicator in reading.items()}
    return {
        name: Indicator(
            last.fault,
            median(reading[name].value for reading in readings if name in reading),
            last.warning,
            last.alarm,
            last.unit,
        )
        for name, last in latest.items()
    }


@dataclass(frozen=True, slots=True)
class ReportPeriod:
    since: str
    until: str
    spacing_s: float
    """Maximum interval between history rows at the period's end. A longer gap means no monitoring.
    """


@dataclass(frozen=True, slots=True)
class Sparkline:
    indicator: str
    time_fractions: list[float]
    """The time of each point as a fraction of the period, from 0 to 1."""
    values: list[float]
    warnings: list[float]
    latest: Indicator


@dataclass(slots=True, kw_only=True)
class MotorPeriodSummary:
    name: str
    motor: Motor
    last: Verdict | None
    last_running: Verdict | None
    is_stale: bool
    worst: Level | None
    monitored_fraction: float
    not_checked: dict[str, str]
    """Fault types unassessed for over half of the running time, with the most common reason."""
    run_hours: float | None
    starts: float | None
    energy_kwh: float | None
    current_a: float | None
    indicators: dict[str, Indicator]
    """The medians over the last `COMPARISON_FRACTION` of the running verdicts."""
    changes: list[IndicatorChange]
    trends: list[Sparkline]
    alarms: Sequence[AlarmEvent]
    actions: Sequence[PlantEvent]

    @property
    def condition(self) -> Condition:
        return get_effective_condition(self.last, stale=self.is_stale)

    @property
    def faults_checked(self) -> int:
        return len({*FAULT_TYPES} - self.not_checked.keys()) if self.last_running else 0

    @property
    def significant_increases(self) -> list[IndicatorChange]:
        return [change for change in self.changes if change.has_risen]

    @property
    def raised_count(self) -> int:
        return sum(event.change == "raised" for event in self.alarms)

    @property
    def has_details(self) -> bool:
        """Whether the report has alarms, increases, actions or a forecast to list for the motor."""
        has_forecast = self.last and self.last.time_to_limit_s
        return bool(
            self.worst or self.significant_increases or self.actions or self.alarms or has_forecast
        )

    def get_sort_key(self) -> tuple[int, int, bool, int, float, str]:
        """Return a key that sorts motors by urgency, most urgent first."""
        levels = "alarm", "warning", None
        active_level = self.condition if self.condition in levels else None
        forecast = self.last.time_to_limit_s if self.last else None
        return (
            levels.index(active_level),
            levels.index(self.worst),
            not (self.significant_increases or forecast),
            CONDITIONS_BY_SEVERITY.index(self.condition),
            -max((i.severity for i in self.indicators.values() if self.has_details), default=1),
            self.name,
        )

    def to_csv_row(self) -> dict[str, object]:
        last, forecast = self.last, self.last.time_to_limit_s if self.last else None
        row: dict[str, object] = {
            "motor": self.name,
            "description": self.motor.description,
            "condition": self.condition,
            "worst": self.worst,
            "faults": " ".join(f"{f.type}:{f.level}" for f in (last.faults if last else ())),
            "last_verdict": last and last.time,
            "watched_share": round(self.monitored_fraction, 3),
            "faults_checked": self.faults_checked,
            "not_checked": " ".join(self.not_checked),
            "run_hours": self.run_hours,
            "starts": self.starts,
            "energy_kwh": self.energy_kwh,
            "alarms_raised": self.raised_count,
            "risen": " ".join(change.indicator for change in self.significant_increases),
            "forecast_indicator": forecast and forecast.indicator,
        }
        for bound in "low", "median", "high":
            row[f"time_to_limit_{bound}_s"] = forecast and getattr(forecast, bound)
        row["notes"] = " | ".join(f"{e.time} {e.type}: {e.note}" for e in self.actions if e.note)
        return row | build_indicator_columns(self.indicators, self.changes)


class PeriodSummarizer:
    def __init__(self, period: ReportPeriod, points: Sequence[HistoryPoint]) -> None:
        """`points` must be evenly spaced over `period`, oldest first."""
        self._since_s, self._until_s = parse_unix_time(period.since), parse_unix_time(period.until)
        self._period, self._points = period, points
        self._verdicts = [point.verdict for point in points]
        self._running_verdicts = [
            verdict for verdict in self._verdicts if verdict.state == "running"
        ]

    def summarize_motor(
        self, name: str, motor: Motor, alarms: Sequence[AlarmEvent], actions: Sequence[PlantEvent]
    ) -> MotorPeriodSummary:
        running, last = self._running_verdicts, self._verdicts[-1] if self._verdicts else None
        count = max(round(COMPARISON_FRACTION * len(running)), 1)
        initial_indicators, final_indicators = (
            compute_median_indicators([verdict.indicators for verdict in part])
            for part in (running[:count], running[-count:])
        )
        changes = compare_indicators(initial_indicators, final_indicators)
        levels = {verdict.condition for verdict in self._verdicts} | {e.level for e in alarms}
        currents = [max(filter(None, v.measurements.current_a or ()), default=0) for v in running]
        hours = self._compute_counter_increase("run_hours")
        if hours is None and self._points:
            hours = round((self._points[-1].running_s - self._points[0].running_s) / 3600, 3)
        return MotorPeriodSummary(
            name=name,
            motor=motor,
            last=last,
            last_running=running[-1] if running else None,
            is_stale=self._is_stale,
            worst="alarm" if "alarm" in levels else "warning" if "warning" in levels else None,
            monitored_fraction=min(
                self._compute_monitored_seconds() / (self._until_s - self._since_s), 1
            ),
            not_checked=self._find_unassessed_faults(),
            run_hours=hours,
            starts=self._compute_counter_increase("starts"),
            energy_kwh=self._compute_counter_increase("energy_kwh"),
            current_a=fmean(currents) if any(currents) else None,
            indicators=final_indicators,
            changes=changes,
            trends=list(self._iter_sparklines(final_indicators, changes)),
            alarms=alarms,
            actions=actions,
        )

    @cached_property
    def _is_stale(self) -> bool:
        last = self._verdicts[-1] if self._verdicts else None
        return not last or self._until_s - parse_unix_time(last.time) > self._period.spacing_s

    def _compute_monitored_seconds(self) -> float:
        """Return the seconds of the period during which monitoring worked.

        A verdict's `offset_s` is the service's uninterrupted uptime, which bounds each interval.
        """
        monitored_s, previous_s = 0.0, self._since_s
        for verdict in self._verdicts:
            time_s = parse_unix_time(verdict.time)
            elapsed_s = time_s - previous_s
            if verdict is self._verdicts[-1] and not self._is_stale:
                monitored_s += (self._until_s - time_s) * (verdict.monitor != "failure")
            if verdict.monitor != "failure":
                monitored_s += max(min(elapsed_s, verdict.offset_s), 0)
            previous_s = time_s
        return monitored_s

    def _compute_counter_increase(self, counter: str) -> float | None:
        """Return the increase of the measurement `counter` over the period, or None if it is
        absent.

        A decrease is treated as a reset to zero.
        """
        readings = [getattr(verdict.measurements, counter) for verdict in self._verdicts]
        valid_readings = [reading for reading in readings if reading is not None]
        increments = (
            current - previous if current >= previous else current
            for previous, current in pairwise(valid_readings)
        )
        return round(sum(increments), 3) if valid_readings else None

    def _find_unassessed_faults(self) -> dict[str, str]:
        """Return the most common reason for each fault type unassessed in most running verdicts."""
        reasons: dict[str, Counter[str]] = {}
        for verdict in self._running_verdicts:
            for fault_type, reason in verdict.not_assessed.items():
                prefix = "checked in part: " * (fault_type in verdict.checked_in_part)
                reasons.setdefault(fault_type, Counter())[prefix + reason] += 1
        return {
            fault_type: counts.most_common(1)[0][0]
            for fault_type, counts in reasons.items()
            if 2 * counts.total() > len(self._running_verdicts)
        }

    def _iter_sparklines(
        self, indicators: dict[str, Indicator], changes: Sequence[IndicatorChange]
    ) -> Iterator[Sparkline]:
        """Yield sparklines of the indicators that are forecast, are evidence or have increased.

        If there are none, yield that of the indicator nearest to its limit.
        """
        last = self._verdicts[-1] if self._verdicts else None
        names = [last.time_to_limit_s.indicator] if last and last.time_to_limit_s else []
        names += [f.evidence[0].name for v in reversed(self._verdicts) for f in v.faults]
        names += [change.indicator for change in changes if change.has_risen]
        names = names or sorted(indicators, key=lambda name: -indicators[name].severity)[:1]
        span_s = self._until_s - self._since_s
        for name in list(dict.fromkeys(names))[:MAX_TRENDS]:
            if measured := [
                verdict for verdict in self._running_verdicts if name in verdict.indicators
            ]:
                yield Sparkline(
                    name,
                    [
                        (parse_unix_time(verdict.time) - self._since_s) / span_s
                        for verdict in measured
                    ],
                    [verdict.indicators[name].value for verdict in measured],
                    [verdict.indicators[name].warning for verdict in measured],
                    measured[-1].indicators[name],
                )
