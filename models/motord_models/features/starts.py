"""Follows the motor through its starts and stops."""

from motord_models.conditioning.source_processor import SourceProcessor
from motord_models.dsp.envelope import WINDOW_STEPS
from motord_models.dsp.supply_tracker import STEPS_PER_SECOND
from motord_models.features.events import MotorEvent
from motord_models.features.spectral.start import StartPattern, analyze_start

SETTLED_STEPS = 2
"""A shorter stop or run is a disturbance of the signal. Empirical."""
RUN_UP_FRACTION = 0.55
"""A motor on the mains is up to speed when its current falls to this fraction of its peak.
Empirical.
"""
MAX_START_STEPS = 60 * STEPS_PER_SECOND
"""A start that has not ended after a minute is reported as it stands. Empirical."""
PATTERN_STEPS = 20 * STEPS_PER_SECOND
"""For how long a start's spectrogram counts as a present measurement. Empirical."""


class StartDetector:
    def __init__(self) -> None:
        self._powered: bool | None = None
        """None until it has been seen either way. A motor that is found running did not start."""
        self._contrary_steps = self._pattern_steps = 0
        self._levels: list[float] | None = None
        self._pattern: StartPattern | None = None
        self.last_duration_s: float | None = None

    @property
    def pattern(self) -> StartPattern | None:
        """The last start's sideband pattern, for 20 s of running after it. Otherwise None."""
        return self._pattern if self._pattern_steps > 0 and self._powered else None

    def is_steady(self, source: SourceProcessor) -> bool:
        """Return whether `process_step` can be skipped: same power state, and no timer runs."""
        is_busy = self._levels is not None or self._pattern_steps > 0 or self._contrary_steps
        return not is_busy and source.is_powered is self._powered

    def discard_pattern(self) -> None:
        self._pattern = None

    def abort_start(self) -> None:
        """Stop following a start, after a gap. Whether the motor had power before is kept."""
        self._levels = None

    def process_step(
        self, source: SourceProcessor, on_drive: bool
    ) -> tuple[bool, MotorEvent | None]:
        """Debounce the power state and follow a start; return (just switched on, event).

        The event is a start that has just ended, a stop, or None.
        """
        is_on, step_s = source.is_powered, source.tracker.step_s
        if source.state == "running" or not is_on:
            self._pattern_steps -= 1
        if is_on == self._powered or not source.can_tell_power:
            self._contrary_steps = 0
            return False, self._track_start(source, on_drive) if self._levels is not None else None
        self._contrary_steps += 1
        if self._powered is not None and self._contrary_steps < SETTLED_STEPS:
            return False, None
        was_powered, self._powered, self._contrary_steps = self._powered, is_on, 0
        self._levels = (
            source.run.levels[SETTLED_STEPS - 1 :: -1] if is_on and was_powered is False else None
        )
        stop = MotorEvent("stop", SETTLED_STEPS * step_s) if was_powered and not is_on else None
        return self._levels is not None, stop

    def _track_start(self, source: SourceProcessor, on_drive: bool) -> MotorEvent | None:
        """Record a step of the start in progress, and return its event once it has ended.

        Then also set `last_duration_s` and, if the current fell, the start's sideband pattern.
        """
        levels, step_s = self._levels or [], source.tracker.step_s
        levels += source.run.levels[:1] or levels[-1:]
        self._levels, peak = levels, max(levels, default=0)
        has_fallen = not on_drive and bool(levels) and levels[-1] < RUN_UP_FRACTION * peak
        # A long start draws a steady current, so only a drive's is over when it steadies.
        has_settled = source.state != "transient" and (on_drive or not source.may_be_starting)
        if not (has_fallen or has_settled or len(levels) > MAX_START_STEPS):
            return None
        self._levels, steps = None, len(levels)
        weights, supply_hz = source.get_weights("current"), source.run.compute_supply_hz()
        if has_fallen and weights is not None and len(weights) == 2 and supply_hz:
            vector = source.recent.compute_space_vector(
                min(steps, WINDOW_STEPS), weights, source.track_offsets()
            )
            self._pattern = analyze_start(
                vector[: -source.tracker.half_samples], source.tracker.rate_hz, supply_hz
            )
            self._pattern_steps = PATTERN_STEPS
        waited_steps = 0 if has_fallen else 2 * STEPS_PER_SECOND
        self.last_duration_s = round(max(steps - waited_steps - 0.5, 0.5) * step_s, 1)
        values = {"duration_s": self.last_duration_s}
        if source.currents:
            values["peak_current_a"] = float(f"{peak:.4g}")
        return MotorEvent("start", steps * step_s, values)
