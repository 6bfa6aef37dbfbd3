"""What the indicators say of one fault, and what all of the findings say of the motor."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from motord_drivers.signals import Samples
from motord_models.decision.indicator import IndicatorResult
from motord_models.features.operating_point import OperatingPoint
from motord_models.measurements import Measurements
from motord_models.reasons import Reason
from motord_models.results import Coverage, Monitor, State

NOT_MEASURED = Reason("ambiguous", "none of its indicators can rule it out")


@dataclass(slots=True)
class Finding:
    """All that is known of one fault. Make it with `create_finding`, and never change it."""

    results: Sequence[IndicatorResult]
    reasons: Sequence[Reason]
    is_exceeded: bool
    coverage: Coverage
    reason: Reason | None
    """Why it is not checked, or checked only in part."""
    reassigned: Mapping[str, str] = field(default_factory=dict)
    """Indicators that another fault has taken over as its evidence, each with that fault."""

    @property
    def is_suspect(self) -> bool:
        """Whether something is measured that keeps the motor from being called healthy."""
        return self.is_exceeded or bool(self.reason and self.reason.is_suspect)

    @property
    def is_accepted(self) -> bool:
        """Whether any of its indicators is at a level that the plant has accepted."""
        return any(result.is_accepted for result in self.results)


Findings = Mapping[str, Finding]
"""By fault type."""


def create_finding(items: Iterable[IndicatorResult | Reason]) -> Finding:
    """Combine one fault's indicator results and reasons.

    A fault is checked if a primary indicator is normal, no reason applies to the whole fault, and
    no indicator is undecided over its limit.
    """
    results: list[IndicatorResult] = []
    reasons: list[Reason] = []
    is_exceeded = is_normal = False
    for item in items:
        if isinstance(item, Reason):
            reasons.append(item)
            continue
        results.append(item)
        if item.status == "normal":
            is_normal |= item.spec.role == "primary"
        elif item.spec.role != "supporting":
            is_exceeded |= item.status == "exceeded"
    if is_exceeded:
        return Finding(results, reasons, True, "checked", None)
    if reason := _find_obstacle(results, reasons, is_normal):
        return Finding(results, reasons, False, "not_checked", reason)
    if reasons:
        caveat = reasons[0]._replace(text="; ".join([reason.text for reason in reasons]))
        return Finding(results, reasons, False, "checked_in_part", caveat)
    return Finding(results, reasons, False, "checked", None)


def _find_obstacle(
    results: Sequence[IndicatorResult], reasons: Sequence[Reason], is_normal: bool
) -> Reason | None:
    """Return why the fault is not ruled out, or None if it is."""
    for result in results:
        if (reason := result.reason) and result.spec.role != "supporting":
            is_high = result.is_over_limit or result.is_near_limit
            if is_high and not result.is_explained and reason is not result.estimate.may_read_low:
                return reason
    for reason in reasons:
        if not reason.in_part:
            return reason
    if is_normal:
        return None
    undecided = (result.reason for result in results if result.spec.role == "primary")
    return next(filter(None, undecided), NOT_MEASURED)


@dataclass(slots=True)
class Diagnosis:
    """The motor at one moment, before delays and deadbands turn findings into alarms."""

    state: State
    findings: Findings
    problems: Mapping[str, Monitor]
    """What is wrong with the monitor, as opposed to the motor."""
    measurements: Measurements
    is_healthy: bool = False
    """The motor's own condition was measured, and nothing exceeded or suspect was found."""
    has_failed_current: bool = False
    point: OperatingPoint | None = None
    probabilities: Mapping[str, float] = field(default_factory=dict)
    open_faults: frozenset[str] = frozenset()
    """Those with an indicator at or near its limit, about which the CNN is asked."""
    classifier_inputs: Samples | None = None
    """The CNN's inputs, if it was asked at this moment."""
