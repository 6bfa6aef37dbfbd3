"""Despiking, median downsampling and noise estimation for a trend over running time."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Array = NDArray[np.float64]

SIGMA_PER_MAD = 1.4826
BINS_PER_LOG_AGE = 32
SPIKE_THRESHOLD_RATIO = 6


def remove_spikes(values: Array) -> Array:
    """Replace each outlier with the median of its five-point window (Hampel filter)."""
    medians = np.median(sliding_window_view(np.pad(values, 2, "reflect"), 5), axis=1)
    spikes = np.abs(values - medians) > SPIKE_THRESHOLD_RATIO * np.median(np.abs(np.diff(values)))
    return np.where(spikes, medians, values)


def downsample_uniformly(time_s: Array, values: Array, bin_count: int) -> tuple[Array, Array]:
    """Return the median times and values of at most `bin_count` bins of equal duration.

    The medians remove spikes and most autocorrelation.
    """
    if len(values) <= bin_count:
        return time_s, values
    return _compute_bin_medians(
        time_s, values, np.linspace(time_s[0], time_s[-1], bin_count, endpoint=False)
    )


def downsample_by_age(time_s: Array, values: Array) -> tuple[Array, Array]:
    """Return the median times and values of bins that widen logarithmically with age.

    Years of history reduce to a few hundred points.
    """
    age_s = time_s[-1] - time_s + 1
    bin_indices = np.floor(np.log(age_s) * BINS_PER_LOG_AGE)
    return _compute_bin_medians(time_s, values, time_s[np.diff(bin_indices, prepend=np.inf) != 0])


def _compute_bin_medians(time_s: Array, values: Array, edges_s: Array) -> tuple[Array, Array]:
    """Return the median time and value of each non-empty bin. `edges_s` has the bins' starts."""
    starts = np.unique(np.searchsorted(time_s, edges_s))
    counts = np.diff(starts, append=len(values))
    ordered = values[np.lexsort((values, np.repeat(starts, counts)))]
    lower, upper = starts + (counts - 1) // 2, starts + counts // 2
    return (time_s[lower] + time_s[upper]) / 2, (ordered[lower] + ordered[upper]) / 2


def estimate_noise_sigma(values: Array) -> float:
    """Return the noise's standard deviation, from second differences, which cancel a slow trend."""
    second_differences = np.abs(np.diff(values, 2))
    # The median is 0 for readings so coarse that most repeat; the clipped mean is not.
    robust_scale = max(
        SIGMA_PER_MAD * np.median(second_differences),
        np.minimum(second_differences, 3 * second_differences.mean()).mean(),
    )
    return float(robust_scale / np.sqrt(6))
