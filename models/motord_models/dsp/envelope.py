"""Demodulation: instantaneous amplitude and frequency of current, voltage and flux.

Fault sidebands lie a fraction of a hertz from a fundamental that is 1,000 times larger and drifts.
The demodulated signals contain the same components without the fundamental.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from motord_drivers.filters import KAISER_BETA, build_tap_matrix, filter_frames
from motord_drivers.signals import Role, Samples

WINDOW_STEPS = 50
BUFFER_SLACK_STEPS = 15


class DemodulatedSignal(NamedTuple):
    envelope: Samples
    angular_rate: Samples
    """Instantaneous frequency, in radians per sample."""


@lru_cache(maxsize=8)
def _build_hilbert_matrix(half_length: int, output_count: int) -> Samples:
    """Return a Kaiser-windowed FIR Hilbert transformer as a matrix for `filter_frames`.

    The filter has `2 * half_length + 1` taps and computes `output_count` samples per frame.
    """
    lag = np.arange(-half_length, half_length + 1)
    taps = np.divide(2 / np.pi, -lag, out=np.zeros(len(lag)), where=lag % 2 == 1)
    return build_tap_matrix(taps * np.kaiser(len(lag), KAISER_BETA), 1, output_count)


class DecimatedSignalBuffer:
    """Sliding buffer of a source's last 10 s of decimated samples, one row per role."""

    def __init__(self, roles: Sequence[Role], step_samples: int) -> None:
        self._step_samples, self._end = step_samples, 0
        length = (WINDOW_STEPS + 1 + BUFFER_SLACK_STEPS) * step_samples
        self._signals = np.zeros((len(roles), length), np.float32)

    def allocate_step(self) -> Samples:
        """Advance the buffer by one step, and return the view that the supply tracker must fill."""
        if self._end == self._signals.shape[1]:
            drop_count = BUFFER_SLACK_STEPS * self._step_samples
            self._signals[:, :-drop_count] = self._signals[:, drop_count:]
            self._end -= drop_count
        self._end += self._step_samples
        return self._signals[:, self._end - self._step_samples : self._end]

    def get_latest_steps(self, step_count: int) -> Samples:
        """Return a view of the last `step_count` steps, or of all if fewer are buffered."""
        return self._signals[:, max(0, self._end - step_count * self._step_samples) : self._end]

    def compute_space_vector(
        self, step_count: int, weights: Samples, offsets: Samples
    ) -> NDArray[np.complex64]:
        """Return the complex space vector of the last `step_count` steps and one earlier sample.

        `weights` projects the rows, less their DC `offsets`, onto the real and imaginary axes. If
        it has one row, it selects one signal, and the result is the analytic signal. The result
        lags by half a step, the Hilbert filter's lookahead, so `step_count + 1` steps must be
        buffered.
        """
        components, half_step = (
            weights.dot(self.get_latest_steps(step_count + 1)),
            self._step_samples // 2,
        )
        components -= weights.dot(offsets)[:, None]
        vector = np.empty(step_count * self._step_samples + 1, np.complex64)
        vector.real = components[0, half_step - 1 : -half_step]
        if len(components) == 2:
            vector.imag = components[1, half_step - 1 : -half_step]
        else:
            matrix = _build_hilbert_matrix(half_step - 1, half_step)
            vector.imag[0] = components[0, : len(matrix)].dot(matrix[:, 0])
            vector.imag[1:] = filter_frames(components[:, 1:], matrix, half_step)
        return vector

    def demodulate_steps(
        self, step_count: int, weights: Samples, offsets: Samples
    ) -> DemodulatedSignal:
        """Return the envelope and instantaneous frequency of `compute_space_vector`'s result."""
        vector = self.compute_space_vector(step_count, weights, offsets)
        rotation = vector[1:] * vector[:-1].conj()
        return DemodulatedSignal(np.abs(vector[1:]), np.arctan2(rotation.imag, rotation.real))
