"""Least-squares phasors of a short frame, exact for a non-integer number of cycles too."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from motord_drivers.signals import Samples

MIN_SUPPLY_HZ = 14.0
MAX_SUPPLY_HZ = 125.0
KERNEL_GRID_HZ = 0.5
FUNDAMENTAL, THIRD_HARMONIC, OFFSET = range(3)
"""Column indices of a fit, viewed as complex numbers."""
HARMONICS = [THIRD_HARMONIC, 4, 5]
"""Column indices of the third, fifth and seventh harmonics."""


@lru_cache(maxsize=64)
def get_hann_window(length: int) -> Samples:
    """Return a cached periodic Hann window of `length` samples."""
    return np.hanning(length + 1)[:-1].astype(np.float32)


@lru_cache(maxsize=256)
def find_fast_fft_length(max_length: int) -> int:
    """Return the largest FFT length up to `max_length` whose prime factors are 2, 3 and 5.

    scipy.fft has an equivalent, but importing it takes 25 MB.
    """
    return next(length for length in range(max_length, 0, -1) if 30**14 % length == 0)


@lru_cache(maxsize=128)
def build_fit_matrices(
    sample_count: int, rate_hz: float, supply_hz: float
) -> tuple[Samples, Samples]:
    """Return the least-squares matrix (frame to coefficients) and the basis (the reverse).

    The basis is DC and harmonics 1, 3, 5 and 7 of `supply_hz`, with phases referred to the frame's
    centre. A linear term on the fundamental absorbs load changes and the error of `supply_hz`.
    """
    time = np.arange(sample_count) - (sample_count - 1) / 2

    def build_quadrature_pair(order: int) -> list[NDArray[np.floating]]:
        angle = 2 * np.pi * order * supply_hz / rate_hz * time
        is_in_band = order * supply_hz < 0.47 * rate_hz
        return [is_in_band * np.cos(angle), is_in_band * -np.sin(angle)]

    slopes = [component * time / sample_count for component in build_quadrature_pair(1)]
    basis = np.array(
        build_quadrature_pair(1)
        + build_quadrature_pair(3)
        + build_quadrature_pair(0)
        + slopes
        + build_quadrature_pair(5)
        + build_quadrature_pair(7)
    )
    weight = np.sin(np.pi * (np.arange(sample_count) + 0.5) / sample_count)
    pseudoinverse = np.linalg.pinv(basis * weight, rcond=1e-6) * weight[:, None]
    return pseudoinverse.astype(np.float32), basis.astype(np.float32)


def estimate_supply_frequency(samples: Samples, rate_hz: float) -> float | None:
    """Return the frequency in Hz of the strongest peak in `samples` up to `MAX_SUPPLY_HZ`.

    Return None if the maximum is below `MIN_SUPPLY_HZ` or on the band's upper edge.
    """
    fft_length = find_fast_fft_length(5 * samples.shape[1])
    centred = samples - samples.mean(axis=1, keepdims=True)
    spectrum = np.abs(
        np.fft.rfft(centred * get_hann_window(samples.shape[1]), fft_length, norm="forward")
    ).sum(axis=0)
    bin_hz = rate_hz / fft_length
    band = spectrum[: int(MAX_SUPPLY_HZ / bin_hz) + 2]
    peak_bin = int(band.argmax())
    if not MIN_SUPPLY_HZ / bin_hz <= peak_bin < len(band) - 1:
        return None
    below, centre, above = band[peak_bin - 1 : peak_bin + 2].tolist()
    return float((peak_bin + (above - below) / (4 * centre - 2 * below - 2 * above)) * bin_hz)
