"""Which fault explains or masks which. No detector knows another, so it is all here."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from motord_models.decision.finding import Finding, create_finding
from motord_models.decision.indicator import IndicatorResult
from motord_models.detectors.registry import FAULT_TYPES
from motord_models.reasons import Reason

SAME_FREQUENCY_HZ = 0.2
"""Two bins of the load's spectrum."""

Effect = Callable[[str, Finding, Finding], Finding]
"""Takes the cause's name, its finding and the other fault's finding. Returns the latter anew."""


class Relation(NamedTuple):
    """While `cause` is exceeded, `effect` applies to `fault`."""

    cause: str
    fault: str
    effect: Effect
    when_accepted: bool = False
    """It also applies while the cause is accepted, which must not return under another name."""


class Interference(NamedTuple):
    """`cause` adds to the indicators of `fault`, whose limits rise by `offset_db`."""

    cause: str
    fault: str
    offset_db: float
    until_ruled_out: bool = False
    """And not only while it is exceeded."""


def mask_fault(text: str, *, only_if_high: bool = False) -> Effect:
    """Return an effect that replaces a finding with "not checked", for the reason `text`.

    With `only_if_high`, it replaces only a finding that is suspect or reports a problem.
    """
    # It stays suspect, so that the baseline learns nothing from what the cause has distorted.
    masked = create_finding([Reason("masked", text, is_suspect=True)])

    def apply_mask(_name: str, _cause: Finding, finding: Finding) -> Finding:
        is_high = finding.is_suspect or bool(finding.reason and finding.reason.problem)
        return masked if is_high or not only_if_high else finding

    return apply_mask


def reassign_indicator(indicator: str) -> Effect:
    """Return an effect that removes `indicator` from a finding, as evidence of the cause.

    That resolves the finding's ambiguity, so its "ambiguous" reasons are dropped too.
    """

    def apply_reassignment(name: str, _cause: Finding, finding: Finding) -> Finding:
        results = [result for result in finding.results if result.spec.name != indicator]
        if len(results) == len(finding.results):
            return finding
        reasons = [reason for reason in finding.reasons if reason.code != "ambiguous"]
        remainder = create_finding([*results, *reasons])
        is_normal = all(item.status == "normal" or item.spec.role != "primary" for item in results)
        if is_normal and not (remainder.is_exceeded or reasons):
            remainder = replace(remainder, coverage="checked", reason=None)
        return replace(remainder, reassigned={**finding.reassigned, indicator: name})

    return apply_reassignment


def claim_harmonics(_name: str, cause: Finding, finding: Finding) -> Finding:
    """Return `finding` with results at 1 to 3 times a frequency of `cause` made indeterminate.

    Only results that are over their limit and have a rival are changed.
    """
    harmonics_hz = [
        order * frequency_hz
        for result in cause.results
        if (frequency_hz := result.estimate.frequency_hz) and result.spec.role != "supporting"
        for order in (1, 2, 3)
    ]

    def claim_result(result: IndicatorResult) -> IndicatorResult:
        """Return `result` as indeterminate if it is high, has a rival and is at such a harmonic."""
        estimate = result.estimate
        is_claimed = any(
            abs((estimate.frequency_hz or 0) - hz) < SAME_FREQUENCY_HZ for hz in harmonics_hz
        )
        if is_claimed and estimate.rival and result.is_over_limit:
            return replace(result, status="indeterminate", reason=estimate.rival)
        return result

    return create_finding([*map(claim_result, finding.results), *finding.reasons])


def _mask_others(cause: str, text: str, *spared: str) -> list[Relation]:
    """Return relations by which `cause` masks every other fault, except those `spared`."""
    others = (fault for fault in FAULT_TYPES if fault not in (cause, *spared))
    return [Relation(cause, fault, mask_fault(text)) for fault in others]


RELATIONS = (
    *_mask_others("phase_loss", "a phase is lost"),
    *_mask_others("stall", "the rotor is locked", "phase_loss", "supply_voltage"),
    Relation("stator_turn", "unbalance", reassign_indicator("negative_sequence_change")),
    Relation(
        "stator_turn", "unbalance", reassign_indicator("current_unbalance"), when_accepted=True
    ),
    Relation(
        "stator_turn",
        "overload",
        mask_fault("a shorted winding draws current of its own", only_if_high=True),
    ),
    Relation("eccentricity", "load_oscillation", claim_harmonics, when_accepted=True),
    Relation("rotor_bar", "load_oscillation", claim_harmonics, when_accepted=True),
    Relation("stator_turn", "anomaly", reassign_indicator("unexplained_sequence_change")),
    Relation("unbalance", "anomaly", reassign_indicator("unexplained_sequence_change")),
)
"""Applied from the top."""
INTERFERENCES = (
    Interference("rotor_bar", "eccentricity", offset_db=6, until_ruled_out=True),
    Interference("stator_turn", "eccentricity", offset_db=6),
)
"""The offsets are from simulation."""
