"""Decides between each fault and its rivals: the load, the supply and the other faults.

Where an estimate has a rival, the CNN decides. It was trained on simulation, so it raises nothing
without an indicator, and has no say in an estimate that has no rival.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace

from motord_models.decision.finding import Finding, Findings, create_finding
from motord_models.decision.indicator import IndicatorResult, evaluate_indicator
from motord_models.fusion.hypotheses import INTERFERENCES, RELATIONS, Interference
from motord_models.reasons import Reason

REJECTED, UNDECIDED, LIKELY, CONFIDENT = 0.1, 0.5, 0.9, 0.99
"""Probabilities. A false alarm costs more than a late warning, so an even chance raises no fault.
It only keeps the motor from being called healthy. Empirical.
"""
NEARLY_EXCEEDED = Reason("ambiguous", "it is under its limit, but the CNN does not rule it out")
EXPLAINED = create_finding([Reason("masked", "another fault accounts for any change")])


def is_open(result: IndicatorResult) -> bool:
    """Return whether the CNN scores `result`: at its early or warning limit, and not supporting.

    A result that `may_read_high` is not scored.
    """
    if not (result.is_over_limit or result.is_near_limit):
        return False
    return result.spec.role != "supporting" and result.estimate.may_read_high is None


def score_hypotheses(
    findings: Findings,
    open_faults: Collection[str],
    probabilities: Mapping[str, float],
    active: Collection[str],
) -> Findings:
    """Return the findings after the CNN and the other faults have had their say.

    `probabilities` are the CNN's, if it ran, and `active` the faults that are already raised.
    """
    scored = dict(findings)
    for fault in open_faults:
        scored[fault] = _score_finding(fault, findings[fault], probabilities, fault in active)
    for rule in INTERFERENCES:
        if scored[rule.fault].is_exceeded and (
            raised := _add_interference(rule, findings, scored, active)
        ):
            scored[rule.fault] = _score_finding(
                rule.fault, raised, probabilities, rule.fault in active
            )
    return _apply_relations(scored, active)


def _apply_relations(findings: Findings, active: Collection[str]) -> Findings:
    """Return the findings after each exceeded or accepted fault has explained what it causes."""
    scored = dict(findings)
    causes = [fault for fault, found in findings.items() if found.is_exceeded or found.is_accepted]
    for cause, fault, effect, when_accepted in RELATIONS if causes else ():
        if cause in causes and (
            scored[cause].is_exceeded or (when_accepted and scored[cause].is_accepted)
        ):
            scored[fault] = effect(cause, scored[cause], scored[fault])
    if "anomaly" not in active and (
        active or any(scored[fault].is_exceeded for fault in causes if fault != "anomaly")
    ):
        scored["anomaly"] = EXPLAINED
    return scored


def _score_finding(
    fault: str, finding: Finding, probabilities: Mapping[str, float], is_active: bool
) -> Finding:
    """Return `finding` with each open result decided by the CNN's probability of `fault`."""
    if fault == "anomaly":
        # Its one rival is the supply, and a short need only be the likelier of the two.
        probability = LIKELY + 0.01 if probabilities.get("stator_turn", 0) > UNDECIDED else 0
    else:
        probability = probabilities.get(fault, 0)
    results = [
        _score_result(result, probability, is_active) if is_open(result) else result
        for result in finding.results
    ]
    return create_finding([*results, *finding.reasons])


def _score_result(result: IndicatorResult, probability: float, is_active: bool) -> IndicatorResult:
    """Return `result` with its status revised by the CNN's `probability` of the fault.

    A high probability shortens the confirmation, or applies the early limit. Otherwise a result
    with a rival, or a near one that is not ruled out, becomes indeterminate. `is_active` says that
    the fault is already raised, which exempts all but a sudden result from that.
    """
    estimate, threshold = result.estimate, result.threshold
    rival = estimate.rival
    if result.is_over_limit:
        if probability > (CONFIDENT if rival else LIKELY):
            return replace(result, estimate=replace(estimate, confirm_s=estimate.min_confirm_s))
        if rival is None or probability > LIKELY or (is_active and not estimate.is_sudden):
            return result
    elif probability > CONFIDENT and threshold.early is not None:
        lowered = threshold._replace(warning=threshold.early, origin="classifier")
        return replace(result, threshold=lowered, status="exceeded", reason=None)
    elif probability < (REJECTED if result.spec.against_baseline else UNDECIDED) or is_active:
        return result
    is_abnormal = result.is_over_limit or result.spec.against_baseline
    reason = (rival or NEARLY_EXCEEDED)._replace(is_suspect=is_abnormal and probability > UNDECIDED)
    is_explained = probability < REJECTED
    return replace(result, status="indeterminate", reason=reason, is_explained=is_explained)


def _add_interference(
    rule: Interference, findings: Findings, scored: Findings, active: Collection[str]
) -> Finding | None:
    """Return the finding of `rule.fault` under its raised limits, or None if those do not apply."""
    cause, finding = scored[rule.cause], findings[rule.fault]
    reason = cause.reason if rule.until_ruled_out and cause.coverage == "not_checked" else None
    is_pending = reason is not None and reason.code in ("needs_time", "ambiguous")
    if not (cause.is_exceeded or is_pending or rule.cause in active):
        return None
    results = [
        evaluate_indicator(
            result.spec,
            replace(result.estimate, may_read_low=reason) if is_pending else result.estimate,
            result.threshold.shift_limits(rule.offset_db, "interference"),
        )
        for result in finding.results
    ]
    return create_finding([*results, *finding.reasons])
