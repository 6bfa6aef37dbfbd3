"""Load shedding: under CPU overload, time-slices spectral and CNN analysis among the motors."""

import logging

BACKLOG_THRESHOLD_S = 1.5
OVERLOAD_GRACE_S = 2.0
MIN_SHED_DURATION_S, MAX_SHED_DURATION_S = 5.0, 600.0
CYCLE_S = 48.0
TIME_SLICES_S = 24.0, 12.0, 6.0
"""A motor's slice of each cycle, by overload level. The next level also reduces the verdict rate.
"""
DELAY_MARGIN_S = 3.0
ESCALATION_INTERVAL_S = 4.0

log = logging.getLogger(__name__)


class LoadShedder:
    """Sheds load under a sustained backlog, with exponential backoff if the overload recurs."""

    def __init__(self) -> None:
        self.shedding = False
        self.started_s = -float("inf")
        self._last_overload_s = self._last_nominal_s = -float("inf")
        self._recovery_delay_s, self._level = MIN_SHED_DURATION_S, 0

    @property
    def reduces_verdict_rate(self) -> bool:
        """Whether the overload persists even with the minimum time slice."""
        return self._level == len(TIME_SLICES_S)

    def is_in_time_slice(
        self, cycle_fraction: float, signal_s: float, delay_s: float = 0.0
    ) -> bool:
        """Return whether the motor at `cycle_fraction`, from 0 to 1, gets full analysis now.

        `signal_s` is the time that its analysis has reached, because alarm delays count signal
        time. The slice is extended beyond `delay_s`, a pending alarm's delay.
        """
        slice_s = max(
            TIME_SLICES_S[min(self._level, len(TIME_SLICES_S) - 1)], delay_s + DELAY_MARGIN_S
        )
        return not self.shedding or (signal_s + cycle_fraction * CYCLE_S) % CYCLE_S < slice_s

    def update_backlog(self, backlog_s: float, now: float) -> None:
        """Start, escalate or end load shedding, given `backlog_s` at monotonic time `now`."""
        if backlog_s < BACKLOG_THRESHOLD_S:
            self._last_nominal_s = now
            if self.shedding and now - self._last_overload_s > self._recovery_delay_s:
                self.shedding = False
                log.warning("load shedding ended: full analysis resumed")
        elif self.shedding:
            self._last_overload_s = now
            level = int(
                min((now - self._last_nominal_s) / ESCALATION_INTERVAL_S, len(TIME_SLICES_S))
            )
            self._level = max(self._level, level)
        elif now - self._last_nominal_s > OVERLOAD_GRACE_S:
            is_recurrence = now - self._last_overload_s < self._recovery_delay_s + 60
            self._recovery_delay_s = (
                min(2 * self._recovery_delay_s, MAX_SHED_DURATION_S)
                if is_recurrence
                else MIN_SHED_DURATION_S
            )
            self.shedding, self._level = True, self._level * is_recurrence
            self.started_s = self._last_overload_s = now
            log.warning(
                "load shedding started: the analysis backlog is %.1f s, so all but the fast "
                "protections are time-sliced; this computer has too many motors or is busy",
                backlog_s,
            )
