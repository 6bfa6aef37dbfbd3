"""Robust linear and exponential trend extrapolation.

A method takes an evenly spaced `series` and several forecast `origins`. For each origin it uses
only the earlier points, and returns a row that predicts points 0 to `length`, valid from the origin
on. All origins are fitted in one vectorised pass, which makes a rolling backtest cheap.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from motord_models.forecast.series import Array

Origins = NDArray[np.int64]

GROWTH_RATES = np.geomspace(0.1, 8, 40)
"""Candidate exponents, in e-foldings over the whole series."""
MIN_RISING_POINTS = 6
HUBER_THRESHOLD = 1.7
"""In mean absolute residuals: equivalent to the standard 1.345 standard deviations."""


def extrapolate_linear(series: Array, origins: Origins, length: int) -> Array:
    """Fit a constant up to an onset and a line after it; return `length` points per origin.

    The onset may be the first point.
    """
    onsets = np.arange(0, len(series) - MIN_RISING_POINTS, 2)
    regressors = np.maximum(0, np.arange(length) - onsets[:, None]) / len(series)
    return _extrapolate_best_fit(
        series, origins, regressors, onsets + MIN_RISING_POINTS < origins[:, None]
    )


def extrapolate_exponential(series: Array, origins: Origins, length: int) -> Array:
    """Fit b exp(kt) to a positive `series`; return `length` points per origin."""
    return np.exp(np.minimum(extrapolate_linear(np.log(series), origins, length), 100))


def extrapolate_offset_exponential(series: Array, origins: Origins, length: int) -> Array:
    """Fit a + b exp(kt), growth from a healthy level a; return `length` points per origin."""
    exponents = GROWTH_RATES[:, None] * np.arange(length) / len(series)
    return _extrapolate_best_fit(series, origins, np.exp(np.minimum(exponents, 100)))


def _extrapolate_best_fit(
    series: Array, origins: Origins, regressors: Array, allowed: ArrayLike = True
) -> Array:
    """For each origin, extrapolate the `allowed` regressor with the best Huber fit to `series`.

    The weights of the points increase linearly with recency.
    """
    index = np.arange(len(series))
    ranks = ((index + 1) * (index < origins[:, None]))[:, None]
    recency: Array = ranks / ranks.sum(-1, keepdims=True)
    x = regressors[:, : len(series)]
    weights = recency
    for _ in range(4):
        weights = weights / weights.sum(-1, keepdims=True)
        x_mean = (weights * x).sum(-1, keepdims=True)
        y_mean = (weights * series).sum(-1, keepdims=True)
        weighted_deviation = weights * (x - x_mean)
        slope = (weighted_deviation * series).sum(-1, keepdims=True) / (
            (weighted_deviation * x).sum(-1, keepdims=True) + 1e-12
        )
        offset = y_mean - slope * x_mean
        residuals = np.abs(series - offset - slope * x)
        mean_residual = (recency * residuals).sum(-1, keepdims=True) + 1e-12
        weights = recency / np.maximum(1, residuals / (HUBER_THRESHOLD * mean_residual))
    rows, best = (
        np.arange(len(origins)),
        np.where(allowed, mean_residual[..., 0], np.inf).argmin(-1),
    )
    trajectories: Array = offset[rows, best] + slope[rows, best] * regressors[best]
    return trajectories
