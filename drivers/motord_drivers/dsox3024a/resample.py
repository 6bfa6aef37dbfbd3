"""Resamples a record to the configured rate. The scope chooses its rate and does not filter."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.signal import firwin, upfirdn

from motord_drivers.filters import KAISER_BETA, TAPS_PER_OUTPUT

Trace = NDArray[np.float32]

CHUNK_OUTPUTS = 4096
INTERPOLATION_TAPS = 2 * TAPS_PER_OUTPUT
INTERPOLATION_PHASES = 2048
# The preamble gives the sample interval to a limited number of digits.
RATE_TOLERANCE = 1e-6


def resample_trace(trace: Trace, from_hz: float, to_hz: float) -> Trace:
    """Resample `trace` from `from_hz` to `to_hz` with an anti-alias filter.

    The duration is preserved. A NaN propagates to the outputs within the filter's length.
    """
    output_count = round(len(trace) * to_hz / from_hz)
    factor = max(1, math.floor(from_hz / to_hz * (1 + RATE_TOLERANCE)))
    if factor > 1:
        trace = _decimate_trace(trace, factor)
    step = from_hz / factor / to_hz
    return (
        trace[:output_count]
        if abs(step - 1) <= RATE_TOLERANCE
        else _interpolate_trace(trace, step, output_count)
    )


def _pad_by_odd_reflection(trace: Trace, left_count: int, right_count: int) -> Trace:
    """Pad both ends by odd reflection, which keeps the slope and avoids a filter transient."""
    return np.pad(trace, (left_count, right_count), "reflect", reflect_type="odd")


def _design_lowpass(cutoff: float, tap_count: int) -> NDArray[np.float64]:
    """Return Kaiser-window FIR low-pass taps. `cutoff` is in cycles per sample."""
    return np.asarray(firwin(tap_count, cutoff, window=("kaiser", KAISER_BETA), fs=1))


def _decimate_trace(trace: Trace, factor: int) -> Trace:
    """Low-pass filter `trace` and keep every `factor`-th sample, compensating the filter delay."""
    taps = _design_lowpass(0.5 / factor, TAPS_PER_OUTPUT * factor).astype(np.float32)
    padded = _pad_by_odd_reflection(trace, len(taps) // 2 + 1, len(taps) // 2)
    # The first outputs are dropped: their filter window starts before the padding.
    filtered: Trace = upfirdn(taps, padded, down=factor)[TAPS_PER_OUTPUT:]
    return filtered[: math.ceil(len(trace) / factor)]


def _interpolate_trace(trace: Trace, step: float, output_count: int) -> Trace:
    """Return `output_count` values, `step` (< 2) samples apart, by polyphase sinc interpolation.

    SciPy's `resample_poly` needs a ratio of small integers, which two rates may not have.
    """
    tap_count, phase_count = INTERPOLATION_TAPS, INTERPOLATION_PHASES
    kernel = _design_lowpass(0.5 / max(1, step) / phase_count, tap_count * phase_count + 1)
    taps_by_phase = kernel[1:].reshape(tap_count, phase_count).T[::-1]
    taps_by_phase = (taps_by_phase / taps_by_phase.sum(axis=1, keepdims=True)).astype(np.float32)
    windows = sliding_window_view(
        _pad_by_odd_reflection(trace, tap_count // 2 - 1, tap_count // 2), tap_count
    )
    output = np.empty(output_count, np.float32)
    for chunk_start in range(0, output_count, CHUNK_OUTPUTS):
        chunk = output[chunk_start : chunk_start + CHUNK_OUTPUTS]
        position = np.arange(chunk_start, chunk_start + len(chunk)) * (step * phase_count)
        sample_index, phase = np.divmod(position.astype(np.int64), phase_count)
        np.einsum("ij,ij->i", windows[sample_index], taps_by_phase[phase], out=chunk)
    return output
