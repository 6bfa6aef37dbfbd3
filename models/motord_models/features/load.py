"""How hard a motor works: now, over the last ten seconds, and as heat."""

from dataclasses import dataclass
from math import sqrt, tau

from motord_models.conditioning.source_processor import SourceProcessor
from motord_models.dsp.supply_tracker import STEPS_PER_SECOND
from motord_models.features.time_window import TimeWindow
from motord_models.motor import Motor

SUSTAINED_S, MIN_SUSTAINED_S = 10, 4
"""A level that lasts this long is no dip and no start of a neighbour. Assumed."""
THERMAL_STEPS, MIN_THERMAL_STEPS = 120 * STEPS_PER_SECOND, 20 * STEPS_PER_SECOND
"""Two minutes: longer than a duty cycle, and far shorter than a winding's thermal time constant."""
NO_LOAD_CURRENTS = 0.2, 0.75
"""Over rated current, from the largest motors to the smallest. Typical catalogue values."""
NOMINAL_EFFICIENCY, NOMINAL_POWER_FACTOR = 0.9, 0.85
"""Typical catalogue values."""


@dataclass(slots=True)
class Load:
    """Currents are over `rated_amps`, and torques over rated torque."""

    current: float
    sustained_current: float | None
    """The lowest second of the last ten."""
    thermal_current: float | None
    """The RMS over the last two minutes."""
    min_torque: float
    max_torque: float
    """Bounds on the highest second of the last ten. They differ where only the current shows it."""
    inrush_s: float = 0.0
    """For how long the current has been that of a start."""
    is_jammed: bool = False
    """It became so while the motor was running."""


class LoadMeter:
    def __init__(self, motor: Motor) -> None:
        self._motor = motor
        self._mean_square, self._steps = 0.0, 0
        self._torques = TimeWindow[tuple[float, float]](SUSTAINED_S)
        self._window_count = 0

    def process_step(self, source: SourceProcessor) -> None:
        """Add a step to the thermal current. A start is left out, since `stall` covers it."""
        if self._motor.rated_amps and source.state in ("running", "stopped"):
            amps = source.run.levels[0] if source.run.levels else 0
            self._steps = min(self._steps + 1, THERMAL_STEPS)
            square = (amps / self._motor.rated_amps) ** 2
            self._mean_square += (square - self._mean_square) / self._steps

    def measure_load(
        self, source: SourceProcessor, time_s: float, amps: float, torque: float | None
    ) -> Load | None:
        """Add this second's torque bounds to the 10 s window, and return the load at `amps`.

        `torque` is over rated torque, if measured by other means. Returns None without
        `rated_amps`.
        """
        if not (rated_amps := self._motor.rated_amps):
            return None
        if self._window_count != source.window_count:
            self._window_count = source.window_count
            self._torques.clear_values()
        current = amps / rated_amps
        bounds = sorted(
            [sqrt(max(current**2 - idle**2, 0) / (1 - idle**2)) for idle in NO_LOAD_CURRENTS]
        )
        if torque is not None:
            # A slip that was misread must not overrule what the current proves.
            bounds = [max(torque, bounds[0])]
        self._torques.append_value(time_s, (bounds[0], bounds[-1]))
        is_sustained = len(source.run.levels) >= MIN_SUSTAINED_S * STEPS_PER_SECOND
        return Load(
            current,
            source.run.compute_min_level() / rated_amps if is_sustained else None,
            sqrt(self._mean_square) if self._steps >= MIN_THERMAL_STEPS else None,
            max(self._torques.values)[0],
            max([upper for _, upper in self._torques.values]),
            source.inrush_steps * source.tracker.step_s,
            source.jammed,
        )


def estimate_relative_torque(
    motor: Motor,
    supply_hz: float,
    watts: float | None,
    slip_hz: float | None,
    torque_nm: float | None,
) -> float | None:
    """Return torque over rated torque: from the input power, else the slip, else the sensor."""
    rated_watts = _estimate_rated_watts(motor)
    if watts is not None and motor.rated_hz and rated_watts:
        return watts / rated_watts * motor.rated_hz / supply_hz
    if slip_hz is not None and motor.rated_slip_hz:
        return slip_hz / motor.rated_slip_hz
    if torque_nm is not None and motor.rated_rpm and rated_watts:
        return torque_nm * tau * motor.rated_rpm / 60 / (NOMINAL_EFFICIENCY * rated_watts)
    return None


def _estimate_rated_watts(motor: Motor) -> float | None:
    """Return the rated input power from `rated_kw`, else from rated volts and amps, else None."""
    if motor.rated_kw:
        return 1000 * motor.rated_kw / NOMINAL_EFFICIENCY
    if motor.rated_volts and motor.rated_amps:
        return sqrt(3) * motor.rated_volts * motor.rated_amps * NOMINAL_POWER_FACTOR
    return None
