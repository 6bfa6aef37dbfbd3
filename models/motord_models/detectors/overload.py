"""More current than the nameplate allows, continuously or as an RMS over a duty cycle."""

from motord_models.baseline.residuals import Residuals
from motord_models.decision.indicator import (
    Estimate,
    IndicatorSpec,
    Threshold,
    Thresholds,
    evaluate_indicator,
)
from motord_models.detectors.common import LEVEL_UNCERTAINTY, RECORD_TOO_SHORT, explain_missing_load
from motord_models.detectors.spec import FaultSpec, Results
from motord_models.features.feature_set import FeatureSet
from motord_models.features.load import Load
from motord_models.reasons import (
    Reason,
)

MIN_OVERLOAD_SLIP = 0.75
"""Of rated slip, which IEC 60034-1 lets be 20 % off. A motor that slips less is not overloaded."""

CURRENT = IndicatorSpec(
    "load_current",
    "Load current",
    "ratio",
    Threshold(1.1, 1.25),
    "The lowest second of the last ten, over `rated_amps` times `service_factor`",
    is_load_independent=True,
    accepted_growth=0.05,
    how_to_read="The current stays above its rating.",
)
HEATING = IndicatorSpec(
    "heating_current",
    "Thermal (RMS) current",
    "ratio",
    Threshold(1.1, 1.25),
    "The RMS of the last two minutes on the same scale, which detects a cyclic overload",
    role="secondary",
    is_load_independent=True,
    accepted_growth=0.05,
    how_to_read="Averaged over two minutes, the current is above its rating, even if it is "
    "under it at times.",
)
TORQUE = IndicatorSpec(
    "load_torque",
    "Load torque",
    "Nm",
    Threshold(1),
    "Shaft torque. The limit is this multiple of the highest torque in the baseline",
    "torque",
    "supporting",
)
SCALE_MISMATCH = Reason("bad_signal", "the currents' scales disagree")
LOW_SLIP = Reason(
    "bad_signal",
    "current and slip disagree",
    problem="the current is over rated_amps but the slip is low: check the scale",
)


def detect_overload(features: FeatureSet, residuals: Residuals, thresholds: Thresholds) -> Results:
    """Evaluate the sustained and the thermal current against the rating, with torque as support.

    Returns only a reason if the load is unknown, or the scales or the slip contradict the current.
    """
    if (load := features.load) is None:
        return [explain_missing_load(features)]
    if features.scales_disagree:
        return [SCALE_MISMATCH]
    # The current of an accepted short is no part of the load.
    accepted = residuals.winding.accepted_level if residuals.winding else 0
    scale = features.motor.service_factor * (1 + accepted)
    results = [
        evaluate_indicator(spec, Estimate(value / scale, LEVEL_UNCERTAINTY), thresholds[spec.name])
        for spec, value in ((CURRENT, load.sustained_current), (HEATING, load.thermal_current))
        if value is not None
    ]
    if not any(result.is_over_limit for result in results):
        return [*results, RECORD_TOO_SHORT] if load.sustained_current is None else results
    if _has_low_slip(features, load):
        return [LOW_SLIP]
    if features.torque_nm and (max_nm := residuals.baseline.get_max_mean("torque_nm")):
        threshold = Threshold(thresholds[TORQUE.name].warning * max_nm, origin="baseline")
        results.append(evaluate_indicator(TORQUE, Estimate(features.torque_nm, 0), threshold))
    return results


def _has_low_slip(features: FeatureSet, load: Load) -> bool:
    """Return whether a slip that was measured at this current is too low for an overload."""
    rated_hz, rated_amps = features.motor.rated_slip_hz, features.motor.rated_amps
    lead = features.spectra.lead
    if not (lead and lead.speed and lead.speed.shaft and rated_hz and rated_amps):
        return False
    slip_hz = lead.get_slip_at(load.current * rated_amps) or rated_hz
    return load.current > 1 and slip_hz < MIN_OVERLOAD_SLIP * rated_hz


SPEC = FaultSpec(
    name="overload",
    title="Overload",
    needs="A current, and `rated_amps`",
    advice={
        "warning": "Find the extra load, and check the supply voltage and the cooling.",
        "alarm": "Reduce the load now: the winding is overheating.",
    },
    indicators=(CURRENT, HEATING, TORQUE),
    detect=detect_overload,
    is_wear=False,
)
