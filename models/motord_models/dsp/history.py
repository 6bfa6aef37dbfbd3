"""Minutes of a signal's amplitude and phase, decimated so that one FFT can analyse them."""

from collections.abc import Sequence
from functools import lru_cache
from math import tau

import numpy as np

from motord_drivers.filters import filter_frames
from motord_drivers.signals import Samples
from motord_models.dsp.envelope import DemodulatedSignal

POINTS_PER_STEP = 8
"""40 points per second, for a passband of 11 Hz: twice the maximum slip frequency."""
MAX_HISTORY_STEPS, HISTORY_SLACK_STEPS = 600, 100
FILTER_STEPS, FILTER_BETA = 1.5, 9
WARMUP_POINTS = int(FILTER_STEPS * POINTS_PER_STEP) - 1
LEVEL_ROW, PHASE_RATE_ROW, SUPPLY_RATE_ROW, VOLTAGE_ROW, FIRST_SHAFT_ROW = range(5)
"""Row indices: log amplitude, phase rate, supply angular frequency, log voltage, then four rows per
pole-pair count. Rates are in rad/s.
"""


@lru_cache(maxsize=8)
def _build_decimation_matrix(step_samples: int) -> Samples:
    """Return the low-pass matrix that maps three steps of samples to the last step's points.

    `step_samples` need not be a multiple of `POINTS_PER_STEP`.
    """
    centres = 2 + (np.arange(POINTS_PER_STEP) + 1) / POINTS_PER_STEP - FILTER_STEPS / 2
    lag = np.arange(3 * step_samples)[:, None] / step_samples - centres
    window = np.i0(FILTER_BETA * np.sqrt(np.maximum(1 - (2 * lag / FILTER_STEPS) ** 2, 0))) - 1
    taps = np.sinc(POINTS_PER_STEP * lag) * window
    return np.asarray(taps / taps.sum(axis=0), np.float32)


class ModulationHistory:
    """Decimated amplitude and phase modulation of one signal.

    Phase is relative to the voltage if there is one, otherwise to the sample clock. The
    running-speed component lies just below supply frequency / pole pairs. That band is mixed to
    baseband with the supply's measured angle, so the peak stays narrow when a VFD's frequency
    varies.
    """

    def __init__(self, step_samples: int, rate_hz: float, pole_pairs: Sequence[int]) -> None:
        self._step_samples, self._sample_rate_hz, self.pole_pairs = (
            step_samples,
            rate_hz,
            pole_pairs,
        )
        self.rate_hz = rate_hz * POINTS_PER_STEP / step_samples
        row_count = FIRST_SHAFT_ROW + 4 * len(pole_pairs)
        self._points = np.zeros(
            (row_count, (MAX_HISTORY_STEPS + HISTORY_SLACK_STEPS) * POINTS_PER_STEP), np.float32
        )
        self._filter_state = np.zeros((row_count, 2 * step_samples), np.float32)
        self.clear_history()

    def clear_history(self) -> None:
        self._end, self._angle_rad, self._reference_rate_rad = 0, 0.0, 0.0
        self.has_voltage = False

    @property
    def duration_s(self) -> float:
        """The length of the history in seconds, excluding the filter's warm-up."""
        return max(self._end - WARMUP_POINTS, 0) / self.rate_hz

    def get_latest_points(self, point_count: int) -> Samples:
        """Return a view of the last `point_count` points of every row."""
        return self._points[:, self._end - point_count : self._end]

    def append_steps(self, signal: DemodulatedSignal, voltage: DemodulatedSignal | None) -> None:
        """Decimate and append whole steps of `signal`, with `voltage` as phase reference."""
        sample_count, overlap_count = len(signal.envelope), 2 * self._step_samples
        block = np.empty((len(self._points), overlap_count + sample_count), np.float32)
        block[:, :overlap_count], new_samples = self._filter_state, block[:, overlap_count:]
        np.log(signal.envelope + 1e-12, out=new_samples[LEVEL_ROW])
        new_samples[SUPPLY_RATE_ROW] = (voltage or signal).angular_rate
        if not self._end:
            self._reference_rate_rad = float(signal.angular_rate.mean())
        if voltage:
            np.log(voltage.envelope + 1e-12, out=new_samples[VOLTAGE_ROW])
            np.subtract(signal.angular_rate, voltage.angular_rate, out=new_samples[PHASE_RATE_ROW])
        else:
            new_samples[VOLTAGE_ROW] = 0
            np.subtract(
                signal.angular_rate, self._reference_rate_rad, out=new_samples[PHASE_RATE_ROW]
            )
        if not self._end:
            block[:FIRST_SHAFT_ROW, :overlap_count], block[FIRST_SHAFT_ROW:, :overlap_count] = (
                new_samples[:FIRST_SHAFT_ROW, :1],
                0,
            )
        self._shift_shaft_bands(block[:, overlap_count - 1 :])
        self._filter_state, self.has_voltage = block[:, -overlap_count:].copy(), voltage is not None

        points = filter_frames(
            block, _build_decimation_matrix(self._step_samples), self._step_samples
        )
        points[PHASE_RATE_ROW:VOLTAGE_ROW] *= self._sample_rate_hz
        points[FIRST_SHAFT_ROW:] *= self._sample_rate_hz
        if self._end + points.shape[1] > self._points.shape[1]:
            retained_count = MAX_HISTORY_STEPS * POINTS_PER_STEP + WARMUP_POINTS
            self._points[:, :retained_count] = self.get_latest_points(retained_count)
            self._end = retained_count
        self._end += points.shape[1]
        self.get_latest_points(points.shape[1])[:] = points

    def _shift_shaft_bands(self, block: Samples) -> None:
        """Mix each pole-pair count's running-speed band to baseband, in the shaft rows of `block`.

        `block` starts one sample early, for differencing. Rates of change are mixed because they
        have no mean to leak into the band.
        """
        new_samples = block[:, 1:]
        angle_rad = np.add.accumulate(new_samples[SUPPLY_RATE_ROW], dtype=np.float64)
        angle_rad += self._angle_rad
        self._angle_rad = float(angle_rad[-1])
        admittance = block[LEVEL_ROW] - block[VOLTAGE_ROW]
        level_rate = admittance[1:] - admittance[:-1]
        for index, pairs in enumerate(self.pole_pairs):
            start_rad = angle_rad[0] // (tau * pairs) * tau * pairs
            shaft_rad = (angle_rad - start_rad).astype(np.float32) / pairs
            rows = new_samples[FIRST_SHAFT_ROW + 4 * index :]
            np.cos(shaft_rad, out=rows[2])
            np.sin(-shaft_rad, out=rows[3])
            np.multiply(rows[2:4], level_rate, out=rows[:2])
            rows[2:4] *= new_samples[PHASE_RATE_ROW]
