"""Values of the last seconds, by sample time and not by how often they are measured."""

from collections import deque


class TimeWindow[T]:
    def __init__(self, duration_s: float) -> None:
        self._duration_s = duration_s
        self._times_s: deque[float] = deque()
        self.values: deque[T] = deque()

    def append_value(self, time_s: float, value: T) -> None:
        """Add `value`, and drop those that are `duration_s` or more older than `time_s`."""
        self._times_s.append(time_s)
        self.values.append(value)
        while time_s - self._times_s[0] > self._duration_s - 0.01:
            self._times_s.popleft()
            self.values.popleft()

    def clear_values(self) -> None:
        self._times_s.clear()
        self.values.clear()
