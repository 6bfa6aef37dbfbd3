"""A locked rotor: the current of a start, for longer than a start takes."""

from motord_models.baseline.residuals import Residuals
from motord_models.conditioning.source_processor import INRUSH_LOAD
from motord_models.decision.indicator import (
    Estimate,
    IndicatorSpec,
    Threshold,
    Thresholds,
    evaluate_indicator,
)
from motord_models.detectors.common import LEVEL_UNCERTAINTY, explain_missing_load
from motord_models.detectors.spec import FaultSpec, Results
from motord_models.dsp.supply_tracker import STEP_S
from motord_models.features.feature_set import FeatureSet
from motord_models.reasons import (
    Reason,
)

JAM_S = 3
"""A running motor draws a starting current for less than this, as after a dip. Assumed."""

CURRENT = IndicatorSpec(
    "stall_current",
    "Locked-rotor current",
    "ratio",
    Threshold(INRUSH_LOAD - 0.1, INRUSH_LOAD),
    "Balanced current over `rated_amps`, once it has lasted `max_start_s`, or 3 s after running",
    is_load_independent=True,
    how_to_read="A rotor that does not turn draws several times the rated current, and it does "
    "not fall as it would after a start.",
)
TIME = IndicatorSpec(
    "stall_time",
    "Locked-rotor time",
    "s",
    Threshold(JAM_S),
    "How long that current has lasted",
    role="supporting",
)
SHAFT_TURNS = Reason(
    "bad_signal",
    "the shaft turns, so the current's scale is wrong",
    problem="the current stays far over rated_amps while the shaft turns: check the scale",
)
MAY_FALL = Reason("needs_time", "a high current may yet fall", is_suspect=True)


def detect_stall(features: FeatureSet, _: Residuals, thresholds: Thresholds) -> Results:
    """Evaluate `stall_current` and `stall_time`: a starting current that outlasts a start.

    Returns only a reason if the load is unknown, the current may yet fall, or the shaft turns.
    """
    if (load := features.load) is None:
        return [explain_missing_load(features)]
    threshold, speed = thresholds[CURRENT.name], features.spectra.speed
    if load.current < threshold.warning:
        return [evaluate_indicator(CURRENT, Estimate(load.current, LEVEL_UNCERTAINTY), threshold)]
    allowed_s = JAM_S if load.is_jammed else features.motor.max_start_s
    if load.inrush_s + 1.25 * STEP_S < allowed_s:
        return [MAY_FALL]
    if not load.is_jammed and speed and speed.shaft and speed.votes >= 2:
        return [SHAFT_TURNS]
    # It has lasted, so there is nothing left to warn of.
    estimate = Estimate(max(load.current, threshold.alarm), LEVEL_UNCERTAINTY, is_sudden=True)
    time_limit = Threshold(min(allowed_s, load.inrush_s))
    return [
        evaluate_indicator(CURRENT, estimate, threshold),
        evaluate_indicator(TIME, Estimate(load.inrush_s, STEP_S), time_limit),
    ]


SPEC = FaultSpec(
    name="stall",
    title="Locked rotor",
    needs="A current, and `rated_amps`",
    advice={
        "warning": "Check that the shaft and the driven machine turn freely.",
        "alarm": "Switch the motor off now, and free the shaft or the driven machine.",
    },
    indicators=(CURRENT, TIME),
    detect=detect_stall,
    is_wear=False,
    can_accept=False,
)
