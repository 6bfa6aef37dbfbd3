"""Reassembles the original USB-1208FS's numbered packets, and measures their rate."""

import math

import numpy as np
from numpy.typing import NDArray

PACKET_SAMPLES = 31
PACKET_DTYPE = np.dtype([("words", "<i2", PACKET_SAMPLES), ("number", "<u2")])
PACKET_NUMBER_MODULUS = 2**16
FULL_SCALE_CODE = 2047


class PacketRing:
    """A ring buffer of volts, indexed by packet number. A lost packet's samples are NaN.

    A missing packet counts as lost once the newest one is `reorder_window` packets past it.
    """

    def __init__(self, packet_capacity: int, reorder_window: int, range_v: float) -> None:
        self._volts = np.empty((packet_capacity, PACKET_SAMPLES))
        self._reorder_window = reorder_window
        self._volts_per_code = range_v / FULL_SCALE_CODE
        self._newest_index = -1
        self._final_count = 0
        self._pending: dict[int, NDArray[np.int16]] = {}

    @property
    def sample_count(self) -> int:
        """The number of leading samples that are final: received, or known to be lost."""
        return self._final_count * PACKET_SAMPLES

    def add_packets(self, data: bytes) -> int:
        """Store the whole packets in `data`, and return the sample index after the last one."""
        index = self._newest_index
        for packet in np.frombuffer(data, PACKET_DTYPE, len(data) // PACKET_DTYPE.itemsize):
            half_modulus = PACKET_NUMBER_MODULUS // 2
            offset = int(packet["number"]) - self._newest_index + half_modulus
            index = self._newest_index + offset % PACKET_NUMBER_MODULUS - half_modulus
            self._newest_index = max(self._newest_index, index)
            if index >= self._final_count:
                self._pending[index] = packet["words"]
        while (words := self._pending.pop(self._final_count, None)) is not None or (
            self._final_count < self._newest_index - self._reorder_window
        ):
            self._volts[self._final_count % len(self._volts)] = (
                np.nan if words is None else (words >> 4) * self._volts_per_code
            )
            self._final_count += 1
        return (index + 1) * PACKET_SAMPLES

    def copy_samples(self, start_index: int, out: NDArray[np.float64]) -> None:
        out[:] = self._volts.reshape(-1)[start_index : start_index + len(out)]


class RateMeter:
    """Compares a sample count with the host's clock, in consecutive windows of `window_s`.

    Scheduling only ever delays an arrival, so each window's minimum latency is used.
    """

    def __init__(self, nominal_hz: float, window_s: float) -> None:
        self.window_s = window_s
        self.relative_error: float | None = None
        """Measured rate / `nominal_hz` - 1, from the last two windows. None until they exist."""
        self._nominal_hz = nominal_hz
        self._window_end_s: float | None = None
        self._min_latency_s = math.inf
        self._previous_latency_s: float | None = None

    def record_arrival(self, time_s: float, sample_count: int) -> None:
        """Record that the first `sample_count` samples had arrived at `time_s`."""
        if self._window_end_s is None or time_s >= self._window_end_s + self.window_s:
            self._window_end_s = time_s + self.window_s
            self._previous_latency_s, self._min_latency_s = None, math.inf
        elif time_s >= self._window_end_s:
            if self._previous_latency_s is not None:
                drift_s = self._previous_latency_s - self._min_latency_s
                self.relative_error = drift_s / self.window_s
            self._window_end_s += self.window_s
            self._previous_latency_s, self._min_latency_s = self._min_latency_s, math.inf
        self._min_latency_s = min(self._min_latency_s, time_s - sample_count / self._nominal_hz)
