"""Compares two sets of sequence components, and attributes the change of their ratio.

A shorted turn, an unbalanced supply, a change of load and a sensor's gain all change the ratio,
each in its own way.
"""

from cmath import phase, rect
from dataclasses import dataclass
from math import acos, degrees, hypot, inf

from motord_models.conditioning.sequence_components import SequenceComponents
from motord_models.dsp.sequences import subtract_gain_error
from motord_models.motor import Motor

INHERENT_ASYMMETRY = 0.02
"""The part of a healthy motor's ratio that does not change with load. From the real recordings."""
COMPARABLE_SPEED, MAX_LOAD_DROP = 0.04, 4
"""Beyond this fraction of speed, or this ratio of currents, two ratios are not compared. Empirical.
"""
ANGLE_MARGIN_RAD = 0.05
"""Added to the swing that a change of load may cause. Empirical."""
NOISE_MARGIN = 4.2
"""Standard deviations. Noise alone passes this in fewer than one step in ten million."""
MIN_STARTING_CURRENT, NOMINAL_STARTING_CURRENT, MAX_STARTING_CURRENT = 2.0, 5.5, 7.5
"""Over rated current. The negative sequence meets the same low impedance as a start does. The
minimum allows for a small motor at a low speed, where resistance limits the current. Empirical.
"""
ORDINARY_SUPPLY_UNBALANCE = 0.013
"""As a ratio: a healthy supply's own, with a step of 1 % on top. Assumed."""
MIN_VOLTAGE_CHANGE = 0.0025
"""Of the voltages' ratio. Less is within the sensors' drift. Empirical."""
MIN_LOAD = 0.3
"""The least current that a motor is taken to draw, over rated current. Empirical."""
SHORT_LAG_RAD = 0.7
"""By how much more than the load current a short's current lags its voltage. From simulation."""


@dataclass(slots=True)
class SequenceChange:
    size: float
    """The part of the ratio's change that neither load nor a sensor's gain explains."""
    noise: float
    """Standard deviation of `size`."""
    move: complex
    """The whole change of the ratio."""
    rise: float
    """Of the positive sequence, as a fraction of its new value."""
    by_supply: bool | None
    """Whether the measured voltages are enough to explain it. None without them."""
    backward: bool
    voltage_rise: float = 0.0
    in_voltages: bool = False
    """A drive's current loop keeps it out of the currents, so `move` points to no phase."""
    turn: float = 0.0
    """Of the positive sequence, in radians. Known only from one second to the next."""
    is_steady: bool = True
    """Both halves of the step agree on it or, for one in the voltages, two steps do."""
    voltage_move: complex = 0j
    """The change of the voltages' ratio."""

    @property
    def rise_over_move(self) -> float:
        """The positive sequence's rise over the magnitude of the ratio's change; 0 with no change.

        A shorted loop adds the same current to both sequences; a supply adds to one.
        """
        return self.rise / abs(self.move) if self.move else 0.0

    @property
    def added_over_move(self) -> float:
        """The magnitude of `rise` and `turn` together, over that of the ratio's change.

        At idle, most of the added current only turns the total.
        """
        return hypot(self.rise, self.turn) / abs(self.move) if self.move else 0.0


def compute_supply_ratio(
    load: float, voltage_unbalance: float = ORDINARY_SUPPLY_UNBALANCE
) -> float:
    """Return the highest current unbalance that `voltage_unbalance` causes at `load`."""
    return voltage_unbalance * MAX_STARTING_CURRENT / load


def identify_shorted_phase(move: complex, rise_over_move: float, backward: bool) -> str | None:
    """Return the phase that the ratio's direction of change points to, or None between two."""
    # A short in A moves the ratio at the motor's power-factor angle less the shorted loop's: about
    # 70 degrees at idle and 30 under load. The rise tells which, since the more nearly the two
    # currents are in phase, the more the loop adds to the total. B and C lie 120 degrees on.
    centre_deg = 70 - 40 * min(max(rise_over_move, 0), 1)
    thirds = (degrees(phase(move)) - centre_deg) / 120
    if abs(thirds - round(thirds)) > 0.46:
        return None
    return ("ACB" if backward else "ABC")[round(thirds) % 3]


def is_comparable(now: SequenceComponents, reference: SequenceComponents) -> bool:
    """Return whether both have the same speed and sensors, and `now` no far lighter load."""
    is_same_speed = abs(now.supply_hz / reference.supply_hz - 1) <= COMPARABLE_SPEED
    is_loaded = reference.amps <= MAX_LOAD_DROP * now.amps
    return is_same_speed and is_loaded and now.sensors == reference.sensors


def compare_components(
    now: SequenceComponents, reference: SequenceComponents, motor: Motor, angle_error: float = inf
) -> SequenceChange:
    """Return the change from `reference` to `now`.

    `angle_error` is the uncertainty, in radians, of the change in `angle`, which tells how much
    the load has moved.
    """
    shrink, move = reference.amps / now.amps, now.ratio - reference.ratio
    size = subtract_gain_error(move, now.zero - reference.zero)
    if size > INHERENT_ASYMMETRY / 2:
        size = min(size, _subtract_load_effect(now, reference, angle_error))
    # As a fraction of the present current. A baseline has no noise, so half stands in.
    reference_noise = max(
        min(reference.noise * shrink, now.noise), reference.transient_error * shrink, now.noise / 2
    )
    noise = hypot(max(now.noise, now.transient_error), reference_noise)
    change = SequenceChange(size, noise, move, 1 - shrink, None, now.is_backward)
    change.turn = now.angle - reference.angle
    change.is_steady = now.transient_error < size / 16 + now.noise
    if now.voltage_ratio is not None and reference.voltage_ratio is not None:
        change.voltage_move = now.voltage_ratio - reference.voltage_ratio
        _attribute_to_voltages(change, now, reference, motor)
    return change


def _attribute_to_voltages(
    change: SequenceChange, now: SequenceComponents, reference: SequenceComponents, motor: Motor
) -> None:
    """Set `by_supply` and `voltage_rise` of `change`: whether the measured voltages explain it.

    A healthy winding turns an unbalance of its voltages into several times as much current. Where a
    drive's current loop has moved a short into the voltages, set `in_voltages`, and estimate `move`
    and `size` from them.
    """
    load = now.amps / motor.rated_amps if motor.rated_amps else None
    voltage_move = change.voltage_move
    change.voltage_rise = now.volts / reference.volts - 1 if reference.volts else 0.0
    change.by_supply = compute_supply_ratio(load or MIN_LOAD, abs(voltage_move)) > change.size / 2
    # A drive's current loop answers a short with a voltage against it. A cause would lie along it.
    is_response = (voltage_move * change.move.conjugate()).real < 0
    if change.by_supply and is_response and motor.is_on_drive(now.supply_hz):
        change.by_supply, change.in_voltages = False, True
    proven = subtract_gain_error(voltage_move, now.voltage_zero - reference.voltage_zero)
    # Aliases of a drive's switching come and go in its voltages, and a short only adds to them.
    has_grown = subtract_gain_error(now.voltage_ratio or 0, now.voltage_zero) > proven / 2
    is_real = has_grown and proven > NOISE_MARGIN * hypot(
        now.voltage_noise, reference.voltage_noise
    )
    if is_real and (suppressed := estimate_suppressed_ratio(change.move, proven, load, motor)):
        change.move = -suppressed * voltage_move / abs(voltage_move) * rect(1, -SHORT_LAG_RAD)
        change.size, change.by_supply = max(suppressed, change.size), False
        change.in_voltages, change.is_steady = True, False


def estimate_suppressed_ratio(
    ratio: complex, voltage_unbalance: float, load: float | None, motor: Motor
) -> float:
    """Return the current ratio that a vector drive's loop has moved into the voltages, or zero."""
    per_load = voltage_unbalance / (load or 1)
    is_suppressed = motor.supply == "vector_drive" or abs(ratio) < MIN_STARTING_CURRENT * per_load
    is_real = voltage_unbalance > MIN_VOLTAGE_CHANGE and motor.supply in (None, "vector_drive")
    return NOMINAL_STARTING_CURRENT * per_load if is_suppressed and is_real else 0.0


def _subtract_load_effect(
    now: SequenceComponents, reference: SequenceComponents, angle_error: float
) -> float:
    """Return the ratio's distance from the nearest value that a change of load could give it.

    An unbalanced supply drives the same negative-sequence current at any load. As the load grows,
    the positive sequence grows and swings towards the voltage, so the ratio shrinks and turns.
    """
    shrink = reference.amps / now.amps
    # The largest swing is that of a current which was all magnetising before.
    max_swing = acos(min(shrink, 1 / shrink))
    low, high = (0, max_swing) if shrink < 1 else (-max_swing, 0)
    # A small rise could be a short's, so there the measured swing narrows the allowance. After a
    # large one, the steady supply that the angle is measured against has moved too.
    if 0.85 < shrink < 1:
        high = min(high, max(now.angle - reference.angle + angle_error, 0))
    required = phase(reference.ratio * now.ratio.conjugate())
    effect = rect(shrink, -min(max(required, low - ANGLE_MARGIN_RAD), high + ANGLE_MARGIN_RAD))
    return max(0, abs(now.ratio - reference.ratio * effect) - INHERENT_ASYMMETRY * abs(1 - effect))
