"""The published models' inputs, each computed from one window shaped (channels, samples)."""

from collections.abc import Sequence

import numpy as np
from numpy import fft
from numpy.lib.stride_tricks import sliding_window_view

from motord_drivers.signals import Role, Samples
from motord_models.inference.scalar_features import group_rows_by_sensor

SPECTRUM_BINS = 5000
SEGMENT_SAMPLES, HOP_SAMPLES = 1024, 512
SPECTROGRAM_RANGE_DB = 100
ORDER_SPECTRUM_FRACTION = 0.875
"""The rest of an order spectrum is empty whenever the shaft runs a little faster."""


def compute_amplitude_spectrum(window: Samples) -> Samples:
    """Return `SPECTRUM_BINS` evenly spaced FFT amplitudes per row, up to the Nyquist frequency.

    For 100,000 samples, that is every tenth bin.
    """
    # Summing the window's chunks before the FFT computes only the bins that are kept.
    chunk_size = 2 * SPECTRUM_BINS
    padded = np.pad(window, ((0, 0), (0, -window.shape[1] % chunk_size)))
    bins = fft.rfft(padded.reshape(len(window), -1, chunk_size).sum(axis=1))
    return np.asarray(np.abs(bins[:, :SPECTRUM_BINS]) / window.shape[1])


def compute_spectrogram(window: Samples, channels: Sequence[Role]) -> Samples:
    """Return STFT levels scaled to 0..255, shaped (channels, 513 frequencies, segments).

    The phases of one sensor type share a scale, which preserves their unbalance.
    """
    length = min(SEGMENT_SAMPLES, window.shape[1])
    segments = sliding_window_view(window, length, axis=1)[:, ::HOP_SAMPLES]
    taper = np.hanning(length + 1)[:-1].astype(np.float32)
    levels = 20 * np.log10(np.abs(fft.rfft(segments * taper, SEGMENT_SAMPLES)) + 1e-12).transpose(
        0, 2, 1
    )
    for rows in group_rows_by_sensor(channels).values():
        levels[rows] -= levels[rows].max()
    return np.asarray(np.maximum(levels / SPECTROGRAM_RANGE_DB + 1, 0) * 255)


def compute_order_spectrum(window: Samples) -> Samples:
    """Return the FFT amplitudes of `window` without DC.

    If the window spans whole revolutions, each shaft order falls in one bin.
    """
    sample_count = window.shape[1]
    return np.asarray(
        np.abs(fft.rfft(window))[:, 1 : 1 + int(ORDER_SPECTRUM_FRACTION * sample_count / 2)]
        / sample_count
    )


def flatten_amplitudes(amplitudes: Samples, channels: Sequence[Role]) -> Samples:
    """Concatenate the rows of `amplitudes` into one input vector.

    Vibration rows are square-rooted, so that one resonance does not dominate.
    """
    exponents = np.array([[0.5 if role == "vibration" else 1] for role in channels], np.float32)
    return np.ravel(amplitudes**exponents)
