"""The recent history of a motor's level and line frequency: starting, ramping or steady."""

from math import tau

from motord_models.dsp.envelope import WINDOW_STEPS
from motord_models.dsp.supply_tracker import STEPS_PER_SECOND

STEADY_LEVEL_TOLERANCE = 0.03
"""As a fraction of the level. Empirical."""
STEADY_TOLERANCE_HZ = 0.35
"""The mains wanders by less than this in ten seconds. Assumed."""
RAMP_HZ_PER_S = 1.2
"""A drive that hunts changes more slowly than this. Empirical."""
ANGLE_MEMORY_STEPS = 15
"""Time constant of the reference frequency for `RunState.angle`: 3 s. Empirical."""


class RunState:
    def __init__(self, step_s: float, max_start_s: float, starting_level: float) -> None:
        """A start goes on while the level is over `starting_level`, even if that is steady."""
        self._max_start_steps, self._starting_level = (
            round(max_start_s / step_s),
            starting_level,
        )
        self.levels: list[float] = []
        """RMS of the current, or else of the flux, for each step. Newest first."""
        self.angle = 0.0
        """The signal's phase against a steady supply."""
        self.frequencies_hz: list[float] = []
        self._step_s = step_s
        self._reference_hz = 0.0
        self._start_steps_left, self._start_peak = 0, 0.0

    def clear_history(self) -> None:
        """Discard the recorded levels and frequencies. The start timer and `angle` are kept."""
        self.levels, self.frequencies_hz = [], []

    def mark_stopped(self) -> None:
        """Re-arm the start timer, so that the next steps count as a start."""
        self._start_steps_left, self._start_peak = self._max_start_steps, 0.0

    def append_step(self, supply_hz: float, level: float) -> None:
        """Record a step's frequency and RMS `level`, and update `angle` and the start timer."""
        if not self.levels:
            self._reference_hz = supply_hz
        self.levels.insert(0, level)
        self.frequencies_hz.insert(0, supply_hz)
        del self.levels[WINDOW_STEPS:], self.frequencies_hz[WINDOW_STEPS:]
        self.angle += tau * (supply_hz - self._reference_hz) * self._step_s
        self._reference_hz += (supply_hz - self._reference_hz) / min(
            len(self.levels), ANGLE_MEMORY_STEPS
        )
        if self._start_steps_left:
            self._start_peak = max(self._start_peak, level)
            recent = self.levels[: 2 * STEPS_PER_SECOND]
            # A restless load never steadies, but it stays far below a starting current.
            has_fallen = max(recent) < self._start_peak / 2 and not self.is_ramping
            has_run_up = (
                has_fallen
                or self.count_steady_steps(STEADY_LEVEL_TOLERANCE) >= 2 * STEPS_PER_SECOND
            )
            self._start_steps_left = (
                0 if has_run_up and level < self._starting_level else self._start_steps_left - 1
            )

    @property
    def is_starting(self) -> bool:
        """Whether the motor has not finished a start since `mark_stopped`, up to `max_start_s`."""
        return self._start_steps_left > 0

    @property
    def is_ramping(self) -> bool:
        """Whether the mean frequency moved by over `RAMP_HZ_PER_S` between the last two seconds."""
        frequencies, span = self.frequencies_hz, STEPS_PER_SECOND
        if len(frequencies) < 2 * span:
            return False
        return (
            abs(sum(frequencies[:span]) - sum(frequencies[span : 2 * span])) > RAMP_HZ_PER_S * span
        )

    def compute_min_level(self) -> float:
        """Return the lowest level of any second in the last ten."""
        levels, span = self.levels, STEPS_PER_SECOND
        seconds = range(0, max(len(levels) - span, 0) + 1, span)
        return min([sum(levels[offset : offset + span]) for offset in seconds]) / min(
            len(levels), span
        )

    def compute_level(self) -> float:
        """Return the mean level over the last second."""
        recent = self.levels[:STEPS_PER_SECOND]
        return sum(recent) / len(recent)

    def compute_supply_hz(self, steps: int = STEPS_PER_SECOND) -> float | None:
        """Return the mean line frequency over the last `steps`, or None with no history."""
        recent = self.frequencies_hz[:steps]
        return sum(recent) / len(recent) if recent else None

    def count_steady_steps(
        self, level_tolerance: float | None, max_steps: int = WINDOW_STEPS
    ) -> int:
        """Return for how many steps frequency and level have matched those of the last second.

        They are compared a second at a time, for up to `max_steps`. `level_tolerance` is a
        fraction; None ignores the level.
        """
        levels, frequencies, span = self.levels[:max_steps], self.frequencies_hz, STEPS_PER_SECOND
        level, frequency = sum(levels[:span]), sum(frequencies[:span])
        for offset in range(span, len(levels) - span + 1, span):
            if abs(
                sum(frequencies[offset : offset + span]) - frequency
            ) > STEADY_TOLERANCE_HZ * span or (
                level_tolerance
                and abs(sum(levels[offset : offset + span]) - level) > level_tolerance * level
            ):
                return offset
        return len(levels)
