"""What a current says of the torque and the slip, for a motor with this nameplate."""

from math import log, log10, sqrt

from motord_models.motor import Motor

MAX_SLIP_HZ = 5.5
"""With no nameplate: 11 % at 50 Hz, which only the smallest motors reach."""
NAMEPLATE_ERROR = 0.35
"""As a fraction of the slip. Standards let the stated slip be a fifth off, and the load is known
only roughly. Empirical.
"""
IDLE_ERROR = 0.15
"""Of rated current: how much more than its like a motor may draw with no load. Empirical."""
LOAD_SLOPE_DB = 60
"""For each unit of the current's logarithm. Near idle, a little more current is much more load.
Empirical.
"""


def estimate_max_slip_hz(motor: Motor) -> float:
    """Return the highest slip frequency to search: about twice rated, or else `MAX_SLIP_HZ`."""
    return 2.2 * motor.rated_slip_hz + 0.3 if motor.rated_slip_hz else MAX_SLIP_HZ


def estimate_no_load_current(motor: Motor) -> float:
    """Return the no-load current over rated current, which grows with the rated slip.

    Small motors slip more, and draw more current at idle.
    """
    return min(0.22 + 8 * (motor.rated_slip or 0.025), 0.62)


def estimate_torque(motor: Motor, load: float, idle_error: float = 0) -> float:
    """Return torque over rated torque, at a current of `load` times the rating."""
    idle = estimate_no_load_current(motor) + idle_error
    return sqrt(max(0, load**2 - idle**2) / (1 - idle**2))


def estimate_slip_hz(motor: Motor, load: float | None) -> float | None:
    """Return the slip at a current of `load` times rated; None without `load` or a rated slip."""
    if not (motor.rated_slip_hz and load):
        return None
    return motor.rated_slip_hz * estimate_torque(motor, load)


def compute_load_allowance_db(
    motor: Motor, amps: float | None, reference_amps: float | None
) -> float:
    """Return how much higher a component may be at `amps` than at `reference_amps`."""
    if not (amps and reference_amps and amps > reference_amps):
        return 0.0
    max_db = LOAD_SLOPE_DB * log(amps / reference_amps)
    if not (rated_amps := motor.rated_amps):
        return max_db
    # A component grows at most as the square of the active current's fraction of the whole.
    heavy, light = (
        estimate_torque(motor, current / rated_amps, IDLE_ERROR) / current
        for current in (amps, reference_amps)
    )
    return min(max_db, 40 * log10(heavy / light)) if light else max_db
