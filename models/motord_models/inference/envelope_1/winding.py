"""The unbalance of one window, as this front end defines it. The diagnosis has its own."""

from cmath import phase, rect
from collections import deque
from dataclasses import dataclass, replace
from math import acos, hypot, inf

from motord_models.conditioning.sequence_components import SequenceComponents
from motord_models.conditioning.wiring import ThreePhase
from motord_models.dsp.sequences import subtract_gain_error

MIN_STEP, LARGE_STEP, NOISE_MARGIN, INHERENT_ASYMMETRY = 0.015, 0.05, 4.2, 0.02
LOOK_BACK_STEPS, SETTLING_STEPS = 3, 5


@dataclass(slots=True)
class RatioStep:
    """A change of negative- over positive-sequence current from `reference`."""

    reference: SequenceComponents
    size: float
    noise: float
    move: complex
    rise: float
    amps: float

    @property
    def rise_over_move(self) -> float:
        return self.rise / abs(self.move) if self.move else 0.0


class RatioTracker:
    """Follows the current's sequence ratio through a window, and keeps the step that stands."""

    def __init__(self) -> None:
        self.recent: deque[SequenceComponents] = deque(maxlen=SETTLING_STEPS)
        self.step: RatioStep | None = None
        self._age_steps = self._quiet_steps = 0

    def process_step(self, now: SequenceComponents) -> None:
        if self.step:
            self._track_step(self.step, now)
        if self.recent and not self.step:
            self._detect_step(now)
        self.recent.append(now)

    def compute_mean(self) -> tuple[complex, complex] | None:
        """Return the ratio and the zero sequence over the last second, or since they changed."""
        if not self.recent:
            return None
        now, steps = self.recent[-1], list(self.recent)
        if any(s.sensors != now.sensors or abs(s.ratio - now.ratio) > LARGE_STEP for s in steps):
            steps = [now]
        return sum(s.ratio for s in steps) / len(steps), sum(s.zero for s in steps) / len(steps)

    def _detect_step(self, now: SequenceComponents) -> None:
        oldest, before = self.recent[0], self.recent[-min(LOOK_BACK_STEPS, len(self.recent))]
        angle_error = 2 * abs(before.angle - oldest.angle) + 10 * abs(before.amps / oldest.amps - 1)
        step = _measure_step(now, before, angle_error)
        if step is None or step.size < max(MIN_STEP, NOISE_MARGIN * step.noise):
            return
        if step.size < LARGE_STEP:
            is_distinct = len(self.recent) == SETTLING_STEPS and step.size > abs(before.ratio) / 5
            min_rise = 0.5 if now.voltage_ratio is None else 0.3
            is_plausible = is_distinct and min_rise < step.rise_over_move < 1.6
        else:
            is_plausible = step.rise_over_move > 0.1 or abs(now.ratio) > abs(before.ratio)
        if is_plausible:
            self.step, self._age_steps, self._quiet_steps = step, 0, 0

    def _track_step(self, step: RatioStep, now: SequenceComponents) -> None:
        self._age_steps += 1
        if latest := _measure_step(now, step.reference, inf):
            if latest.size > max(step.size, NOISE_MARGIN * latest.noise):
                is_settling = self._age_steps < SETTLING_STEPS
                self.step = step = (
                    latest if is_settling else replace(step, size=latest.size, amps=now.amps)
                )
            remaining = latest.size if step.size >= LARGE_STEP else abs(latest.move)
            is_gone = remaining * now.amps < 0.4 * step.size * step.amps
            self._quiet_steps = self._quiet_steps + 1 if is_gone else 0
        if self._quiet_steps >= SETTLING_STEPS:
            self.step = None


def _measure_step(
    now: SequenceComponents, before: SequenceComponents, angle_error: float
) -> RatioStep | None:
    """Return the change that neither gain errors nor load explain, if the two are comparable."""
    shrink, move = before.amps / now.amps, now.ratio - before.ratio
    if (
        abs(now.supply_hz / before.supply_hz - 1) > 0.04
        or now.sensors != before.sensors
        or shrink > 4
    ):
        return None
    size = subtract_gain_error(move, now.zero - before.zero)
    if size > INHERENT_ASYMMETRY / 2:
        swing = acos(min(shrink, 1 / shrink))
        low, high = (0, swing) if shrink < 1 else (-swing, 0)
        high = (
            min(high, max(now.angle - before.angle + angle_error, 0)) if 0.85 < shrink < 1 else high
        )
        required = phase(before.ratio * now.ratio.conjugate())
        effect = rect(shrink, -min(max(required, low - 0.05), high + 0.05))
        by_load = abs(now.ratio - before.ratio * effect) - INHERENT_ASYMMETRY * abs(1 - effect)
        size = min(size, max(by_load, 0))
    before_noise = max(
        min(before.noise * shrink, now.noise), before.transient_error * shrink, now.noise / 2
    )
    noise = hypot(max(now.noise, now.transient_error), before_noise)
    return RatioStep(before, size, noise, move, 1 - shrink, now.amps)


def measure_voltage_unbalance(voltages: ThreePhase, current_ratio: complex | None) -> float | None:
    """Return the unbalance that neither the sensors' errors nor the currents contradict."""
    if voltages.ratio is None or voltages.wiring.faults:
        return None
    if current_ratio is None:
        return subtract_gain_error(voltages.ratio, voltages.zero)
    is_sensor_error = abs(voltages.zero) < 0.015
    measured = (
        subtract_gain_error(voltages.ratio, voltages.zero)
        if is_sensor_error
        else abs(voltages.ratio)
    )
    return min(measured, abs(current_ratio) / 2.5)
