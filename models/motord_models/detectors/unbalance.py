"""Unbalance of the supply, or of the currents where nothing proves a short."""

from motord_models.baseline.residuals import Residuals
from motord_models.baseline.winding import WindingResidual
from motord_models.decision.indicator import (
    Estimate,
    IndicatorResult,
    IndicatorSpec,
    Threshold,
    Thresholds,
    evaluate_indicator,
)
from motord_models.detectors.common import (
    COVERAGE_FACTOR,
    CURRENT_UNBALANCE,
    DRIFT_CONFIRM_S,
    TORQUE_PULSATION,
    VOLTAGE_ERROR,
    add_torque_pulsation,
    evaluate_sequence_change,
    evaluate_steady_unbalance,
    explain_steady_unbalance,
)
from motord_models.detectors.spec import FaultSpec, Results
from motord_models.features.feature_set import FeatureSet
from motord_models.features.winding.sequence_change import compute_supply_ratio
from motord_models.reasons import (
    CLIPPED,
    NEEDS_CURRENTS,
    Reason,
)

CHANGE = IndicatorSpec(
    "negative_sequence_change",
    "Negative-sequence current change",
    "ratio",
    Threshold(0.05, 0.30),
    "A change of the ratio with no sign of a short. On the mains, the warning limit is at least "
    "what the supply could cause",
    role="secondary",
    against_baseline=True,
    how_to_read="The phases have moved apart, but with no sign of the extra current that a "
    "short draws.",
)
VOLTAGE = IndicatorSpec(
    "voltage_unbalance",
    "Voltage unbalance",
    "ratio",
    Threshold(0.02, 0.04),
    "Negative- over positive-sequence voltage",
    "voltage",
    is_load_independent=True,
    how_to_read="The three voltages should be equal. A few per cent between them is enough to "
    "heat the motor.",
)
DRIVE_RESPONSE = Reason("ambiguous", "vector control may be answering a short with this voltage")


def detect_unbalance(features: FeatureSet, residuals: Residuals, thresholds: Thresholds) -> Results:
    """Evaluate the voltage unbalance or, without voltages, the current unbalance and its change.

    Torque pulsation is added as supporting evidence.
    """
    items: list[IndicatorResult | Reason] = []
    winding = residuals.winding
    if supply := features.supply_unbalance:
        change = winding and winding.change
        estimate = Estimate(supply.lower, VOLTAGE_ERROR)
        if supply.suppressed_ratio or (change and change.in_voltages):
            estimate.rival = DRIVE_RESPONSE
        items.append(evaluate_indicator(VOLTAGE, estimate, thresholds[VOLTAGE.name]))
    elif winding:
        steady = evaluate_steady_unbalance(features, winding, thresholds[CURRENT_UNBALANCE.name])
        items += _evaluate_change(features, winding, thresholds[CHANGE.name])
        items += [steady, *explain_steady_unbalance(features, residuals, winding, steady)]
    else:
        return [NEEDS_CURRENTS]
    if "current" in features.clipped:
        items.append(CLIPPED["current"])
    return add_torque_pulsation(items, features, thresholds)


def _evaluate_change(
    features: FeatureSet, winding: WindingResidual, threshold: Threshold
) -> list[IndicatorResult]:
    """Evaluate the negative sequence's change, unless there is none or it may be a dip."""
    change = winding.change
    if change is None or (winding.onset and winding.onset.is_waiting):
        return []
    # A motor that has become better balanced has no fault.
    estimate = Estimate(
        min(change.size, abs(winding.components.ratio)), COVERAGE_FACTOR * change.noise
    )
    if features.on_drive:
        # A drive's output is seldom unbalanced, so a short is given time to be identified.
        estimate.confirm_s = DRIFT_CONFIRM_S
    else:
        threshold = threshold.raise_warning(compute_supply_ratio(winding.min_load), "load", 1.5)
    return [evaluate_sequence_change(CHANGE, estimate, threshold, change, winding.accepted_level)]


SPEC = FaultSpec(
    name="unbalance",
    title="Unbalance",
    needs="Two or three currents",
    advice={
        "warning": "Measure the supply voltages and check the terminals; "
        "if they are good, test the winding.",
        "alarm": "Reduce the load or stop. Check the supply and terminals, then test the winding.",
    },
    indicators=(CHANGE, CURRENT_UNBALANCE, VOLTAGE, TORQUE_PULSATION),
    detect=detect_unbalance,
)
