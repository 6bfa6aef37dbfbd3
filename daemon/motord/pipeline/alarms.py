"""Findings to alarms, with the on-delay, off-delay and deadband that prevent chatter.

Each indicator latches its fault by itself, and only the same measurement releases it: the same
indicator, at a speed and load and with sensors at which it was exceeded, under the limit that
raised it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import inf

from motord.config.alarms import AlarmTiming
from motord_models.decision.finding import Diagnosis, Finding
from motord_models.decision.indicator import IndicatorResult
from motord_models.detectors.registry import get_advice
from motord_models.features.operating_point import OperatingPoint
from motord_models.results import Evidence, Fault, Level

LEVELS: dict[int, Level] = {1: "warning", 2: "alarm"}
MAX_LATCH_POINTS = 32
TIME_TOLERANCE_S = 0.01

LatchKey = tuple[str, str]
"""A fault type and an indicator name."""


@dataclass(slots=True)
class Latch:
    """One indicator that has passed a limit."""

    rank: int
    evidence: Evidence
    severity: float
    location: str | None
    points: list[OperatingPoint] | None
    """Where it was exceeded, the evidence's last. None for anywhere, and empty if only an operator
    can release it."""
    limit: float = inf
    """That it last passed. A limit that noise or the CNN has since moved up releases nothing."""
    measured_s: float = 0.0
    """When it was last measured."""
    is_clearing: bool = False
    """It was then under its limit, and `evidence` is from before."""


@dataclass(slots=True)
class Alarm:
    latches: dict[str, Latch] = field(default_factory=dict)
    """By indicator."""
    supporting_evidence: tuple[Evidence, ...] = ()
    confidence: float | None = None

    def to_fault(self, fault_type: str, now_s: float) -> Fault:
        latches = sorted(self.latches.values(), key=lambda latch: (-latch.rank, -latch.severity))
        leading = [latch for latch in latches if latch.rank == latches[0].rank]
        level = LEVELS[latches[0].rank]
        location = next((latch.location for latch in latches if latch.location), None)
        age_s = now_s - max(latch.measured_s for latch in leading)
        # Beside current evidence, an old measurement would pass for current too.
        shown = [latch for latch in latches if age_s or latch.measured_s == now_s]
        return Fault(
            fault_type,
            level,
            location,
            self.confidence,
            round(shown[0].severity, 2),
            (*(latch.evidence for latch in shown), *self.supporting_evidence),
            get_advice(fault_type, level, location),
            round(age_s, 1) if age_s else None,
            not age_s and all(latch.is_clearing for latch in leading),
        )


class AlarmTracker:
    def __init__(self, timing: AlarmTiming, active: Mapping[str, Alarm] | None = None) -> None:
        self._timing, self._now_s, self._max_on_delay_s = timing, 0.0, 0.0
        self.active = dict(active or {})
        self._rising_since_s: dict[LatchKey, float] = {}
        self._falling_since_s: dict[LatchKey, float] = {}
        self._paused_s: dict[LatchKey, float] = {}
        """How much of a cumulative on-delay had passed when its indicator was last exceeded."""

    def list_faults(self) -> tuple[Fault, ...]:
        """Return the active faults, worst first."""
        faults = [alarm.to_fault(name, self._now_s) for name, alarm in self.active.items()]
        return tuple(sorted(faults, key=lambda fault: (fault.level != "alarm", -fault.severity)))

    @property
    def required_continuity_s(self) -> float:
        """For how long the motor must be analysed without a break, for an alarm to come or go."""
        return max(self._max_on_delay_s, self._timing.off_delay_s * bool(self.active))

    def update_alarms(self, diagnosis: Diagnosis, now_s: float, *, is_last: bool = False) -> None:
        """`is_last` says that no more signal follows, so nothing can wait out its on-delay."""
        rising, self._rising_since_s = self._rising_since_s, {}
        falling, self._falling_since_s = self._falling_since_s, {}
        self._now_s, self._max_on_delay_s = now_s, 0.0
        watched = {fault_type for fault_type, _ in self._paused_s}.union(self.active)
        for fault_type, finding in diagnosis.findings.items():
            if not (finding.is_exceeded or fault_type in watched):
                continue
            alarm = self.active.get(fault_type) or Alarm()
            for result in finding.results:
                if result.spec.role != "supporting":
                    key = fault_type, result.spec.name
                    since_s = rising.get(key), falling.get(key, now_s)
                    self._update_latch(key, alarm, result, diagnosis.point, since_s, is_last)
            self._store_alarm(fault_type, alarm, finding, diagnosis.probabilities)
        for fault_type in self.active.keys() & diagnosis.findings.keys():
            self._release_reassigned(fault_type, diagnosis.findings[fault_type])

    def _release_reassigned(self, fault_type: str, finding: Finding) -> None:
        """Drop each latch for whose measurement another active fault's alarm now stands."""
        latches = self.active[fault_type].latches
        for indicator, cause in finding.reassigned.items():
            if cause in self.active:
                latches.pop(indicator, None)
        if not latches:
            del self.active[fault_type]

    def _store_alarm(
        self, fault_type: str, alarm: Alarm, finding: Finding, probabilities: Mapping[str, float]
    ) -> None:
        if not alarm.latches:
            self.active.pop(fault_type, None)
            return
        self.active[fault_type] = alarm
        if finding.is_exceeded:
            alarm.supporting_evidence = tuple(
                result.to_evidence()
                for result in finding.results
                if result.spec.role == "supporting" and result.status == "exceeded"
            )
            probability = probabilities.get(fault_type)
            alarm.confidence = None if probability is None else round(probability, 3)

    def _update_latch(
        self,
        key: LatchKey,
        alarm: Alarm,
        result: IndicatorResult,
        point: OperatingPoint | None,
        since_s: tuple[float | None, float],
        is_last: bool,
    ) -> None:
        """`since_s` says since when the indicator has been rising, and since when falling."""
        if result.status == "indeterminate":
            return
        if point and result.estimate.load_amps:
            point = point._replace(amps=result.estimate.load_amps)
        latch, measured_rank = alarm.latches.get(key[1]), _compute_rank(result)
        rank = latch.rank if latch else 0
        if measured_rank <= rank:
            self._paused_s.pop(key, None)
        if measured_rank > rank and self._has_outlasted_delay(key, result, since_s[0], is_last):
            rank = measured_rank
        elif latch and measured_rank < rank and self._is_low(latch, result, point):
            self._falling_since_s[key] = since_s[1]
            latch.measured_s, latch.is_clearing = self._now_s, True
            if self._now_s - since_s[1] >= self._timing.off_delay_s - TIME_TOLERANCE_S:
                rank = measured_rank
        if rank == 0:
            alarm.latches.pop(key[1], None)
        elif measured_rank >= rank:
            alarm.latches[key[1]] = self._create_latch(rank, result, point, latch)

    def _has_outlasted_delay(
        self, key: LatchKey, result: IndicatorResult, since_s: float | None, is_last: bool
    ) -> bool:
        estimate, cumulative_s = result.estimate, result.spec.cumulative_delay_s
        if since_s is None:
            since_s = self._now_s - self._paused_s.get(key, 0)
        self._rising_since_s[key] = since_s
        delay_s = max(self._timing.on_delay_s, estimate.confirm_s, cumulative_s)
        if cumulative_s:
            self._paused_s[key] = self._now_s - since_s
        else:
            self._max_on_delay_s = max(self._max_on_delay_s, delay_s)
        cannot_wait = estimate.is_sudden or (is_last and not cumulative_s)
        return cannot_wait or self._now_s - since_s >= delay_s - TIME_TOLERANCE_S

    def _is_low(self, latch: Latch, result: IndicatorResult, point: OperatingPoint | None) -> bool:
        """Return whether `result` is the latched measurement, and is under its deadband.

        Within the deadband, the evidence becomes the present value and the limit that keeps it.
        """
        estimate, (warning, alarm, *_) = result.estimate, result.threshold
        is_same_point = latch.points is None or (
            point and any(map(point.matches_point, latch.points))
        )
        if not is_same_point or estimate.may_read_low:
            return False
        limit = min(latch.limit, alarm if latch.rank == 2 else warning)
        limit -= result.spec.deadband * (alarm - warning if alarm < inf else warning)
        if estimate.value >= limit:
            latch.evidence = replace(result.to_evidence(), limit=round(limit, 4))
            latch.severity, latch.measured_s, latch.is_clearing = (
                result.severity,
                self._now_s,
                False,
            )
            if point and latch.points:
                latch.points.sort(key=point.matches_point)
            return False
        frequency_hz = latch.evidence.frequency_hz
        speed = point.supply_hz / latch.points[-1].supply_hz if point and latch.points else 1
        return not (
            estimate.bound_at and frequency_hz and estimate.bound_at(frequency_hz, speed) >= limit
        )

    def _create_latch(
        self,
        rank: int,
        result: IndicatorResult,
        point: OperatingPoint | None,
        previous: Latch | None,
    ) -> Latch:
        points = None
        if point and not result.spec.is_load_independent:
            points = previous.points or [] if previous and previous.rank == rank else []
            points = sorted(points, key=point.matches_point)
            if not (points and point.matches_point(points[-1])):
                points = [*points[1 - MAX_LATCH_POINTS :], point]
        limit = result.threshold.alarm if rank == 2 else result.threshold.warning
        location = result.estimate.location
        return Latch(
            rank, result.to_evidence(), result.severity, location, points, limit, self._now_s
        )


def _compute_rank(result: IndicatorResult) -> int:
    """Return 2 from the alarm limit, 1 from the warning limit, and else 0."""
    if result.status != "exceeded":
        return 0
    return 2 if result.estimate.value >= result.threshold.alarm else 1
