"""A supply voltage that stays too low or too high. A dip is an event, and no fault."""

from motord_models.baseline.residuals import Residuals
from motord_models.decision.indicator import (
    Estimate,
    IndicatorSpec,
    Threshold,
    Thresholds,
    evaluate_indicator,
)
from motord_models.detectors.common import LEVEL_UNCERTAINTY
from motord_models.detectors.spec import FaultSpec, Results
from motord_models.features.feature_set import FeatureSet
from motord_models.reasons import (
    Reason,
)

MAX_PLAUSIBLE_DEVIATION = 0.35
"""Of rated voltage. No motor runs for long beyond it, and a line voltage that is mistaken for a
phase voltage deviates by 0.73."""

UNDER = IndicatorSpec(
    "undervoltage",
    "Undervoltage",
    "ratio",
    Threshold(0.10, 0.15),
    "How far the highest second of the last ten lies under `rated_volts`",
    "voltage",
    is_load_independent=True,
    accepted_growth=0.025,
    how_to_read="The voltage stays below its rating.",
)
OVER = IndicatorSpec(
    "overvoltage",
    "Overvoltage",
    "ratio",
    Threshold(0.10, 0.15),
    "How far the lowest second of the last ten lies over `rated_volts`",
    "voltage",
    is_load_independent=True,
    accepted_growth=0.025,
    how_to_read="The voltage stays above its rating.",
)
NEEDS_RATING = Reason("needs_setting", "no rated_volts given")
NEEDS_VOLTAGE = Reason("needs_sensor", "needs a voltage")
ON_DRIVE = Reason("needs_sensor", "a drive sets the voltage, and its own supply is not wired")
IMPLAUSIBLE = Reason(
    "bad_signal",
    "the voltage is too far from rated_volts to be true",
    problem="the voltage is far from rated_volts: check the scale",
)


def detect_supply_voltage(features: FeatureSet, _: Residuals, thresholds: Thresholds) -> Results:
    """Evaluate only `undervoltage` and `overvoltage`, sustained for 10 s against `rated_volts`.

    Returns a reason instead without a voltage or a rating, on a drive, or for an implausible scale.
    """
    if features.voltage_range is None:
        return [NEEDS_VOLTAGE if features.motor.rated_volts else NEEDS_RATING]
    if features.on_drive:
        return [ON_DRIVE]
    low, high = features.voltage_range
    if max(1 - high, low - 1) > MAX_PLAUSIBLE_DEVIATION:
        return [IMPLAUSIBLE]
    return [
        evaluate_indicator(spec, Estimate(value, LEVEL_UNCERTAINTY), thresholds[spec.name])
        for spec, value in ((UNDER, 1 - high), (OVER, low - 1))
    ]


SPEC = FaultSpec(
    name="supply_voltage",
    title="Supply voltage",
    needs="A voltage and `rated_volts`, on the mains",
    advice={
        "warning": "Check the transformer's tap and the drop in the cable.",
        "alarm": "Correct the supply soon: the winding or the iron is overheating.",
    },
    indicators=(UNDER, OVER),
    detect=detect_supply_voltage,
    is_wear=False,
)
