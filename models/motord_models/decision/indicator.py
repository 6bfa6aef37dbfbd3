"""An indicator's estimate, its threshold, and the decision between them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import inf
from typing import Literal, NamedTuple

from motord_models.baseline.model import LearnedLevel
from motord_models.reasons import Reason
from motord_models.results import Evidence, Indicator, Status, compute_severity

Origin = Literal[
    "default", "config", "baseline", "load", "noise", "interference", "classifier", "accepted"
]
NEAR_LIMIT = Reason("ambiguous", "it is within its uncertainty of the limit")


class Threshold(NamedTuple):
    warning: float
    alarm: float = inf
    early: float | None = None
    """A lower warning limit, which applies while the CNN is confident of the fault."""
    origin: Origin = "default"
    """What set or last moved the warning limit."""

    @property
    def is_configured(self) -> bool:
        """Whether the plant set it. Neither the CNN nor the baseline may then lower it."""
        return self.origin == "config"

    def shift_limits(self, offset: float, origin: Origin) -> Threshold:
        """Return the threshold with both limits higher by `offset`, and no early limit."""
        return Threshold(self.warning + offset, self.alarm + offset, None, origin)

    def raise_warning(self, minimum: float, origin: Origin, alarm_ratio: float = 1.2) -> Threshold:
        """Return the threshold with no limit under `minimum`.

        The alarm limit stays at least `alarm_ratio` times a warning limit that was raised.
        """
        early = self.early and max(self.early, minimum)
        if minimum <= self.warning:
            return Threshold(self.warning, self.alarm, early, self.origin)
        return Threshold(minimum, max(self.alarm, alarm_ratio * minimum), early, origin)


Thresholds = Mapping[str, Threshold]
"""By indicator name."""


@dataclass(frozen=True, eq=False)
class IndicatorSpec:
    name: str
    title: str
    """The standard term."""
    unit: str
    threshold: Threshold
    """The default."""
    meaning: str
    """For the manual."""
    sensor: Literal["current", "voltage", "torque", "flux", "vibration"] = "current"
    role: Literal["primary", "secondary", "supporting"] = "primary"
    """A normal primary indicator rules the fault out. A secondary one can only raise it. A
    supporting one is evidence for a fault that another indicator raises."""
    marker: tuple[str, str] | None = None
    """The plot that shows it, and its label there. Without one, its sensor's own plot does."""
    location_labels: Mapping[str, str] = field(default_factory=dict)
    """The marker's label for each location."""
    how_to_read: str = ""
    """A sentence under that plot, while the indicator is over its limit."""
    against_baseline: bool = False
    """It is a change from the baseline, so a new baseline cannot clear its alarm."""
    is_load_independent: bool = False
    """It means the same at any speed and load, so its alarm clears at any."""
    learned: LearnedLevel | None = None
    accepted_growth: float | None = None
    """The rise over an accepted level that raises the fault again. By default, 4.5 dB."""
    deadband: float = 0.15
    """How far under its limit it must fall to clear, as a fraction of the gap between limits."""
    cumulative_delay_s: float = 0.0
    """An on-delay that pauses while the indicator is not measured, and that no end of a
    recording cuts short."""


@dataclass(slots=True)
class Estimate:
    """A measured value, with all that limits what can be concluded from it."""

    value: float
    uncertainty: float
    """From the value to its upper confidence bound: about two standard errors."""
    frequency_hz: float | None = None
    location: str | None = None
    load_amps: float | None = None
    """The current at which it was measured, if that is not the present one."""
    may_read_low: Reason | None = None
    """Why a low value proves nothing."""
    may_read_high: Reason | None = None
    """Why a high value proves nothing."""
    rival: Reason | None = None
    """Another cause that could explain a high value. The CNN decides between the two."""
    is_sudden: bool = False
    """It is a step, which is raised with no on-delay."""
    confirm_s: float = 0.0
    """How long it must stay exceeded for new signal to confirm it, unless the CNN is confident."""
    min_confirm_s: float = 0.0
    """How long it must even then. Only time tells a drive's passing alias from a fault."""
    bound_at: Callable[[float, float], float] | None = None
    """For a value that is the worst of several frequencies: the upper bound at another one. It
    takes that frequency, and the present speed over the speed at which it was measured."""


@dataclass(slots=True)
class IndicatorResult:
    spec: IndicatorSpec
    estimate: Estimate
    threshold: Threshold
    status: Status
    reason: Reason | None = None
    """Why it is indeterminate."""
    is_accepted: bool = False
    """It would be exceeded, had the plant not accepted this level."""
    is_explained: bool = False
    """Its rival is the likelier cause, so it does not keep other indicators from a decision."""

    @property
    def is_over_limit(self) -> bool:
        """Whether the value has reached the warning limit, whatever the status."""
        return self.estimate.value >= self.threshold.warning

    @property
    def is_near_limit(self) -> bool:
        """Whether it has reached the early limit, from which the CNN has a say."""
        return self.threshold.early is not None and self.estimate.value >= self.threshold.early

    @property
    def is_unproven(self) -> bool:
        """Whether it is over its limit, but noise or another cause may be the reason."""
        return self.status == "indeterminate" and self.is_over_limit

    @property
    def severity(self) -> float:
        """The value on a scale that is 1 at the warning limit and 2 at the alarm limit."""
        return compute_severity(self.estimate.value, self.threshold.warning, self.threshold.alarm)

    def to_evidence(self) -> Evidence:
        """Return the rounded value, with the alarm limit if reached, else the warning limit."""
        value, (warning, alarm, *_) = self.estimate.value, self.threshold
        frequency_hz = self.estimate.frequency_hz and round(self.estimate.frequency_hz, 3)
        limit = alarm if value >= alarm else warning
        return Evidence(
            self.spec.name, round(value, 4), round(limit, 4), self.spec.unit, frequency_hz
        )

    def to_indicator(self, fault_type: str) -> Indicator:
        estimate, threshold = self.estimate, self.threshold
        return Indicator(
            fault_type,
            round(estimate.value, 4),
            round(threshold.warning, 4),
            round(threshold.alarm, 4),
            self.spec.unit,
            round(estimate.uncertainty, 4),
            self.status,
        )


def evaluate_indicator(
    spec: IndicatorSpec, estimate: Estimate, threshold: Threshold, *, noise: Reason = NEAR_LIMIT
) -> IndicatorResult:
    """Decide whether `estimate` is exceeded, normal or indeterminate.

    It is exceeded if its value reaches the warning limit and noise cannot have caused that, and
    normal if its upper confidence bound is under the limit. `noise` is the reason given where the
    uncertainty spans the limit.
    """
    if estimate.value >= threshold.warning:
        reason = estimate.may_read_high
        return IndicatorResult(
            spec, estimate, threshold, "indeterminate" if reason else "exceeded", reason
        )
    spans_limit = not estimate.value + estimate.uncertainty < threshold.warning  # Or it is NaN.
    reason = estimate.may_read_low or (noise if spans_limit else None)
    return IndicatorResult(
        spec, estimate, threshold, "indeterminate" if reason else "normal", reason
    )
