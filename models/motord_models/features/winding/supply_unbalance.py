"""The unbalance of the measured voltages, within what the sensors' errors allow."""

from dataclasses import dataclass

from motord_models.conditioning.sequence_components import SequenceComponents
from motord_models.conditioning.wiring import ThreePhase
from motord_models.dsp.sequences import subtract_gain_error
from motord_models.features.winding.sequence_change import estimate_suppressed_ratio
from motord_models.motor import Motor

MIN_CURRENT_RESPONSE = 2.5
"""A supply's unbalance makes at least this many times as much in the currents. Assumed."""
MAX_SENSOR_ZERO_SEQUENCE = 0.015
"""A ratio. Less zero sequence is taken for the voltage sensors' error, and more for the supply.
Empirical.
"""
UNCHECKED_GAIN_ERROR = 0.01
"""As a ratio, where no zero sequence shows the sensors' errors. Assumed."""


@dataclass(slots=True)
class SupplyUnbalance:
    """Bounds on negative- over positive-sequence voltage."""

    lower: float
    upper: float
    suppressed_ratio: float
    """The current ratio that a vector drive's loop has turned into this."""


def measure_supply_unbalance(
    voltages: ThreePhase, currents: SequenceComponents | None, motor: Motor
) -> SupplyUnbalance | None:
    """Return bounds on the voltage unbalance ratio, or None unless all voltage sensors work."""
    if voltages.ratio is None or voltages.wiring.faults:
        return None
    measured, corrected = abs(voltages.ratio), subtract_gain_error(voltages.ratio, voltages.zero)
    # One low phase reads just like one low sensor, but only the first unbalances the currents.
    is_sensor_error = currents is None or abs(voltages.zero) < MAX_SENSOR_ZERO_SEQUENCE
    lower, suppressed = corrected if is_sensor_error else measured, 0.0
    is_checked = all(voltages.wiring.weights) and abs(voltages.zero) > 1e-5
    if currents:
        if motor.is_on_drive(currents.supply_hz) and is_checked:
            load = currents.amps / motor.rated_amps if motor.rated_amps else None
            suppressed = estimate_suppressed_ratio(currents.unbalance, corrected, load, motor)
        lower = min(lower, abs(currents.ratio) / MIN_CURRENT_RESPONSE)
    # The sensors' errors may as well hide some of it.
    upper = max(measured, abs(voltages.ratio - voltages.zero.conjugate()))
    return SupplyUnbalance(lower, upper + (0 if is_checked else UNCHECKED_GAIN_ERROR), suppressed)
