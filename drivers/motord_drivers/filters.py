"""Streaming FIR filters.

Every service uses them, so they avoid scipy.signal, whose import alone takes 48 MB. The tests
check them against it.
"""

from functools import lru_cache
from math import gcd

import numpy as np
from numpy.typing import NDArray

from motord_drivers.signals import Samples

# Passband to 0.36 of the output rate; 70 dB attenuation at frequencies that alias into it.
TAPS_PER_OUTPUT = 16
KAISER_BETA = 7.0
MAX_OUTPUTS_PER_FRAME = 8


def design_lowpass_taps(cutoff: float, tap_count: int) -> NDArray[np.float64]:
    """Return a Kaiser-windowed sinc with unit DC gain. `cutoff` is in cycles per sample."""
    taps = np.sinc(2 * cutoff * (np.arange(tap_count) - (tap_count - 1) / 2))
    taps *= np.kaiser(tap_count, KAISER_BETA)
    return np.asarray(taps / taps.sum())


def design_decimation_taps(factor: int) -> NDArray[np.float64]:
    """Return the anti-alias FIR filter for decimation by `factor`."""
    return design_lowpass_taps(0.5 / factor, TAPS_PER_OUTPUT * factor)


def build_tap_matrix(taps: NDArray[np.floating], factor: int, output_count: int) -> Samples:
    """Return the matrix that maps a frame to `output_count` FIR outputs, `factor` samples apart."""
    matrix = np.zeros((len(taps) + (output_count - 1) * factor, output_count), np.float32)
    for output_index in range(output_count):
        matrix[output_index * factor :][: len(taps), output_index] = taps
    return matrix


def filter_frames(rows: Samples, matrix: Samples, hop: int) -> Samples:
    """Multiply frames of each row, `hop` samples apart, by `matrix` and concatenate the outputs.

    `rows` must be contiguous. One matrix product is several times as fast as a convolution.
    """
    frame_length, (row_bytes, item_bytes) = len(matrix), rows.strides
    shape = len(rows), (rows.shape[1] - frame_length) // hop + 1, frame_length
    frames = np.ndarray(shape, rows.dtype, rows, 0, (row_bytes, hop * item_bytes, item_bytes))
    filtered: Samples = frames.reshape(-1, frame_length).dot(matrix).reshape(len(rows), -1)
    return filtered


@lru_cache(maxsize=32)
def _build_decimation_matrix(factor: int, output_count: int) -> Samples:
    return build_tap_matrix(design_decimation_taps(factor), factor, output_count)


class Decimator:
    """Streaming FIR decimator: low-pass filters the input and keeps every `factor`-th sample.

    The initial state is zero. Output k is the filter's value at input (k + 1) * factor - 1, so the
    first `TAPS_PER_OUTPUT - 1` outputs are the start-up transient.
    """

    def __init__(self, channel_count: int, factor: int, output_count: int) -> None:
        """Each call must pass exactly `output_count * factor` samples per channel."""
        outputs_per_frame = gcd(output_count, MAX_OUTPUTS_PER_FRAME)
        self._matrix, self._hop = (
            _build_decimation_matrix(factor, outputs_per_frame),
            outputs_per_frame * factor,
        )
        self._overlap = (TAPS_PER_OUTPUT - 1) * factor
        self._buffer = np.zeros((channel_count, self._overlap + output_count * factor), np.float32)

    def __call__(self, samples: Samples) -> Samples:
        self._buffer[:, : self._overlap] = self._buffer[:, -self._overlap :]
        self._buffer[:, self._overlap :] = samples
        return filter_frames(self._buffer, self._matrix, self._hop)
