"""Per-motor counters that persist across restarts. The field names are stored."""

import os
from dataclasses import dataclass, field, replace


@dataclass(slots=True)
class MotorCounters:
    stream: str = field(default_factory=lambda: os.urandom(3).hex())
    """Identifies a series of `seq`. A new value tells subscribers that `seq` has restarted."""
    seq: int = 0
    verdicts: int = 0
    """The total number of verdicts. Unlike `seq`, it is never reset."""
    changes: int = 0
    watched_s: float = 0.0
    running_s: float = 0.0
    """Seconds of steady running, which is the time axis of the history."""
    powered_s: float = 0.0
    starts: int = 0
    energy_kwh: float = 0.0
    trend_from: int = 0
    """The ordinal of the first verdict that a forecast may use. Earlier ones predate a repair."""

    def copy_with_new_stream(self) -> MotorCounters:
        """Return a copy with a new random `stream` and `seq` reset to 0."""
        return replace(self, stream=MotorCounters().stream, seq=0)
