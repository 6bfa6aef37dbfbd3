"""The wall clock, used for timestamps only: every timer runs on the monotonic clock."""

import ctypes
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

TIME_ERROR = 5
TIMEX_BYTES = 512
TIMESYNCD_FLAG = Path("/run/systemd/timesync/synchronized")
MIN_SET_CLOCK_UNIX_S = datetime(2025, 1, 1, tzinfo=UTC).timestamp()
"""An earlier time predates motord, so it comes from a clock that has not been set."""
MIN_CLOCK_STEP_S = 5.0


@dataclass(frozen=True, slots=True)
class ClockCorrection:
    """Moves the timestamps from `since` to `until`, which a wrong clock produced, by `step_s`."""

    since: str
    until: str
    step_s: float
    now: str
    """The upper bound of a corrected timestamp."""

    @classmethod
    def from_unset_clock(cls, step_s: float) -> ClockCorrection:
        """Return the correction of every timestamp before `MIN_SET_CLOCK_UNIX_S`."""
        return cls("", format_unix_time(MIN_SET_CLOCK_UNIX_S), step_s, format_timestamp())

    @classmethod
    def from_step(cls, step_s: float, since_unix_s: float) -> ClockCorrection:
        """Return the correction of the timestamps from `since_unix_s`, and of any in the future."""
        now = format_timestamp()
        since = min(format_unix_time(since_unix_s - MIN_CLOCK_STEP_S), now)
        return cls(since, format_timestamp(MIN_CLOCK_STEP_S - step_s), step_s, now)

    @property
    def applies_to_all_runs(self) -> bool:
        """Whether no correct timestamp can be in range, so that earlier runs are included."""
        return self.was_clock_unset or self.since == self.now

    @property
    def was_clock_unset(self) -> bool:
        return not self.since

    def correct_timestamp(self, timestamp: str) -> str:
        """Return `timestamp` moved by `step_s` if it is valid and in range, else unchanged."""
        if self.since <= timestamp <= self.until:
            with suppress(ValueError, OverflowError):
                return min(add_seconds(timestamp, self.step_s), self.now)
        return timestamp


class ClockStepDetector:
    """Detects steps of the wall clock, by comparing it with the time since boot."""

    def __init__(self) -> None:
        self._offset_s = _read_clock_offset_s()
        self._started_unix_s = time.time()
        self._was_synced = is_clock_synced()

    def refresh_sync_state(self) -> None:
        """Record whether the clock is synchronised. Call it after `detect_correction`."""
        self._was_synced = self._was_synced or is_clock_synced()

    def detect_correction(self) -> ClockCorrection | None:
        """Return a correction if the clock has stepped since the last call, and was wrong before.

        A clock that may have been right also steps, as when a virtual machine resumes.
        """
        previous_offset_s, self._offset_s = self._offset_s, _read_clock_offset_s()
        if abs(step_s := self._offset_s - previous_offset_s) < MIN_CLOCK_STEP_S:
            return None
        now_s, started_s, was_synced = time.time(), self._started_unix_s, self._was_synced
        self._started_unix_s, self._was_synced = started_s + step_s, is_clock_synced()
        if now_s < MIN_SET_CLOCK_UNIX_S:
            return None
        if now_s - step_s < MIN_SET_CLOCK_UNIX_S:
            return ClockCorrection.from_unset_clock(step_s)
        if was_synced or (was_synced is None and step_s > 0):
            return None
        return ClockCorrection.from_step(step_s, started_s)


def _read_clock_offset_s() -> float:
    """Return the wall clock minus a clock that never steps. On Linux that one counts suspension."""
    if sys.platform == "linux":
        return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    return time.time() - time.monotonic()


def add_seconds(timestamp: str, duration_s: float) -> str:
    """Return the ISO 8601 `timestamp` plus `duration_s`."""
    return format_time(datetime.fromisoformat(timestamp) + timedelta(seconds=duration_s))


def format_unix_time(unix_s: float) -> str:
    return format_time(datetime.fromtimestamp(unix_s, UTC))


def format_timestamp(offset_s: float = 0.0) -> str:
    """Return the current time plus `offset_s` as ISO 8601 UTC, which sorts lexicographically."""
    return format_unix_time(time.time() + offset_s)


def format_time(timestamp: datetime) -> str:
    """Return `timestamp` as ISO 8601 UTC with milliseconds: `2027-01-31T08:00:00.000Z`."""
    return timestamp.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def is_clock_synced() -> bool | None:
    """Return whether a time service such as NTP synchronises the clock, or None if unknown."""
    if sys.platform != "linux":
        return None
    # With a zeroed struct timex, adjtimex is read-only. systemd's ProtectClock still denies it.
    state: int = ctypes.pythonapi.adjtimex(ctypes.create_string_buffer(TIMEX_BYTES))
    if state >= 0:
        return state != TIME_ERROR
    return TIMESYNCD_FLAG.exists() if TIMESYNCD_FLAG.parent.exists() else None
