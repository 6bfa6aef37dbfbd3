"""Single-phasing: one line carries no current, and the other two carry more."""

from motord_models.baseline.residuals import Residuals
from motord_models.decision.indicator import (
    Estimate,
    IndicatorSpec,
    Threshold,
    Thresholds,
    evaluate_indicator,
)
from motord_models.detectors.common import LEVEL_UNCERTAINTY
from motord_models.detectors.spec import PHASES, FaultSpec, Results
from motord_models.features.feature_set import FeatureSet
from motord_models.features.winding.change_point import DIP_STEPS
from motord_models.reasons import NEEDS_CURRENTS, Reason

OPEN_DEFICIT = 0.985
"""At idle, a deep voltage dip can cancel one phase's current up to this fraction. Empirical."""

DEFICIT = IndicatorSpec(
    "phase_current_deficit",
    "Phase current deficit",
    "ratio",
    Threshold(0.8, 0.89),
    "How far the lowest phase current falls short of the highest",
    is_load_independent=True,
    how_to_read="One phase current has fallen to zero, and the other two have risen.",
)
TOO_UNBALANCED = Reason("ambiguous", "the currents are too unbalanced to tell")


def detect_phase_loss(features: FeatureSet, _: Residuals, thresholds: Thresholds) -> Results:
    """Evaluate `phase_current_deficit`: how far the lowest phase current is under the highest."""
    if (deficit := features.phase_deficit) is None:
        return [NEEDS_CURRENTS]
    estimate = Estimate(deficit, LEVEL_UNCERTAINTY)
    if features.lost_phase is None:
        estimate.may_read_high = TOO_UNBALANCED
    else:
        estimate.location = "ABC"[features.lost_phase]
        estimate.is_sudden = deficit >= OPEN_DEFICIT or features.lost_steps >= DIP_STEPS
    return [evaluate_indicator(DEFICIT, estimate, thresholds[DEFICIT.name])]


SPEC = FaultSpec(
    name="phase_loss",
    title="Single-phasing",
    needs="Two or three currents",
    advice={
        "warning": "Check the fuse, contactor and cable{location}.",
        "alarm": "Stop the motor now. Check the fuse, contactor and cable{location}.",
    },
    locations=PHASES,
    indicators=(DEFICIT,),
    detect=detect_phase_loss,
    can_accept=False,
)
