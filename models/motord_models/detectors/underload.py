"""A lost load: a dry pump, a broken belt or a sheared coupling."""

from motord_models.baseline.residuals import Residuals
from motord_models.decision.indicator import (
    Estimate,
    IndicatorSpec,
    Threshold,
    Thresholds,
    evaluate_indicator,
)
from motord_models.detectors.common import explain_missing_load
from motord_models.detectors.spec import FaultSpec, Results
from motord_models.features.feature_set import FeatureSet
from motord_models.reasons import (
    Reason,
)

FLUID_MIN_LOAD = 0.25
"""Of rated torque. A pump or fan takes more even against a closed valve or damper. Assumed."""
MIN_FLUID_SPEED = 0.55
"""Of rated speed. Below it, the expected load is lost in the motor's own losses. Empirical."""

DEFICIT = IndicatorSpec(
    "load_shortfall",
    "Load deficit",
    "ratio",
    Threshold(0, 0.5),
    "How far the highest torque of the last ten seconds falls short of `min_load`, as a fraction "
    "of it. For a pump or fan that is 0.25 unless given, and falls with the square of the speed",
    is_load_independent=True,
    accepted_growth=0.25,
    how_to_read="The current is close to the motor's no-load current.",
)
NEEDS_LIMIT = Reason("needs_setting", "no min_load given")
TOO_SLOW = Reason("ambiguous", "the speed is too low for a missing load to show")
NEEDS_RATED_SPEED = Reason(
    "needs_setting", "the current alone cannot tell so light a load: give rated_rpm"
)
NEEDS_SLIP = Reason("ambiguous", "the current alone cannot tell so light a load, and no slip shows")


def detect_underload(features: FeatureSet, residuals: Residuals, thresholds: Thresholds) -> Results:
    """Evaluate `load_shortfall`: how far the last 10 s' highest torque is under the minimum load.

    Returns a reason instead without a limit or a load estimate, or at too low a speed.
    """
    motor = features.motor
    is_fluid = motor.driven is not None and motor.driven.type in ("pump", "fan")
    min_load = motor.min_load or (FLUID_MIN_LOAD if is_fluid else None)
    speed = 1.0
    if is_fluid and features.on_drive:
        speed = (features.supply_hz or 0) / (motor.rated_hz or 50)
    if min_load is None:
        return [NEEDS_LIMIT]
    if (load := features.load) is None:
        return [explain_missing_load(features)]
    if speed < MIN_FLUID_SPEED:
        return [TOO_SLOW]
    min_load *= min(speed, 1) ** 2
    deficit, max_deficit = (
        max(1 - torque / min_load, -1) for torque in (load.max_torque, load.min_torque)
    )
    estimate = Estimate(deficit, max_deficit - deficit)
    reason = NEEDS_SLIP if motor.rated_slip else NEEDS_RATED_SPEED
    return [evaluate_indicator(DEFICIT, estimate, thresholds[DEFICIT.name], noise=reason)]


SPEC = FaultSpec(
    name="underload",
    title="Lost load",
    needs="A current, `rated_amps`, and `min_load` or a `driven` pump or fan",
    advice={
        "warning": "Check the flow, the belt and the coupling.",
        "alarm": "Stop the motor, and check for a dry pump, a broken belt or a sheared coupling.",
    },
    indicators=(DEFICIT,),
    detect=detect_underload,
    is_wear=False,
)
