"""Detects whether a trend is rising, and where the rise starts."""

from dataclasses import dataclass

import numpy as np

from motord_models.forecast.series import (
    SIGMA_PER_MAD,
    Array,
    downsample_uniformly,
    estimate_noise_sigma,
)

MIN_POINTS = 12
MIN_TAIL_POINTS = 24
"""Minimum trailing window. A long history contains short runs that rise at random."""
TREND_BIN_COUNT = 32
CURVATURES = (0.01, 1.0, 2.0, 3.5)
"""Candidate shapes of the rise, in e-foldings: from linear to steeply accelerating."""
MIN_T_STATISTIC = 5.0
SUFFICIENT_T_STATISTIC = 30.0
"""Among windows with at least this t statistic the longest wins: it best reveals curvature."""
MIN_RISE_TO_DRIFT_RATIO = 4.0
MIN_EXTRAPOLATION_RATIO, MAX_EXTRAPOLATION_RATIO = 3.0, 100.0
"""Bounds on headroom / rise so far. Between them, the bound is the rise's signal-to-noise ratio."""

NO_TREND_REASON = "no trend towards the limit"


@dataclass(frozen=True, slots=True)
class RisingTrend:
    start: int
    height: float
    t_statistic: float


def find_rising_trend(time_s: Array, values: Array, headroom: float) -> RisingTrend | str:
    """Return the trailing window with the most significant rise, or the reason that none is usable.

    `headroom` is the distance from the current value to the limit.
    """
    rises = []
    start, span_s = 0, time_s[-1] - time_s[0]
    while start == 0 or len(values) - start >= MIN_TAIL_POINTS:
        if rise := _fit_rising_trend(time_s, values, start):
            rises.append(rise)
        span_s *= 0.75
        start = max(start + 1, int(np.searchsorted(time_s, time_s[-1] - span_s)))
    if not rises:
        return NO_TREND_REASON
    rise = max(rises, key=lambda rise: min(rise.t_statistic, SUFFICIENT_T_STATISTIC))
    if _has_levelled_off(
        *downsample_uniformly(time_s[rise.start :], values[rise.start :], TREND_BIN_COUNT)
    ):
        return "the trend has levelled off"
    noise_sigma = max(
        estimate_noise_sigma(values[rise.start :]), rise.height / MAX_EXTRAPOLATION_RATIO
    )
    if headroom > rise.height * max(MIN_EXTRAPOLATION_RATIO, rise.height / noise_sigma):
        return "the change so far is too small to extend to the limit"
    return rise


def _fit_rising_trend(time_s: Array, values: Array, start: int) -> RisingTrend | None:
    """Fit a rise to `values[start:]`; return None if noise, drift or a step change explains it."""
    t, y = downsample_uniformly(time_s[start:], values[start:], TREND_BIN_COUNT)
    if len(y) < MIN_POINTS:
        return None
    normalized_time = (t - t[0]) / (t[-1] - t[0])
    fits = (
        _fit_line(np.expm1(curvature * normalized_time) / np.expm1(curvature), y)
        for curvature in CURVATURES
    )
    height, error, sse = min(fits, key=lambda fit: fit[2])
    span_s = time_s[-1] - time_s[start]
    # Multiple comparisons: the more such windows fit in the history, the higher the threshold.
    t_threshold = np.sqrt(MIN_T_STATISTIC**2 + 2 * np.log((time_s[-1] - time_s[0]) / span_s))
    if height <= t_threshold * error or _compute_step_sse(y) < sse / 2:
        return None
    if height < MIN_RISE_TO_DRIFT_RATIO * _estimate_drift(time_s[:start], values[:start], span_s):
        return None
    return RisingTrend(start, height, height / error)


def _fit_line(t: Array, y: Array) -> tuple[float, float, float]:
    """Regress `y` on `t`; return the slope, its standard error and the sum of squared errors."""
    t, y = t - t.mean(), y - y.mean()
    slope = t @ y / (t @ t)
    residuals = y - slope * t
    sse = residuals @ residuals + 1e-12 * (y @ y) + 1e-100
    # Autocorrelated residuals widen the error. 3 / n corrects a short series' low estimate.
    autocorrelation = np.clip(residuals[1:] @ residuals[:-1] / sse + 3 / len(y), 0, 0.8)
    variance = sse / (len(y) - 2) * (1 + autocorrelation) / (1 - autocorrelation)
    return float(slope), float(np.sqrt(variance / (t @ t))), float(sse)


def _compute_step_sse(y: Array) -> float:
    """Return the sum of squared errors of the best single-step fit, which models a load change."""
    y = y - y.mean()
    left_counts = np.arange(1, len(y))
    explained = np.cumsum(y[:-1]) ** 2 * len(y) / (left_counts * (len(y) - left_counts))
    return float(y @ y - explained.max())


def _estimate_drift(time_s: Array, values: Array, span_s: float) -> float:
    """Return the robust standard deviation of the changes in `values` over `span_s` seconds.

    A constant slope contributes 0. Return 0 if the history is too short.
    """
    if len(values) < MIN_POINTS or time_s[-1] - time_s[0] < 1.5 * span_s:
        return 0.0
    t, y = downsample_uniformly(
        time_s, values, int(min(8 * (time_s[-1] - time_s[0]) / span_s, 512))
    )
    differences = (np.interp(t + span_s, t, y) - y)[t + span_s <= t[-1]]
    return (
        float(SIGMA_PER_MAD * np.median(np.abs(differences - np.median(differences))))
        if len(differences)
        else 0.0
    )


def _has_levelled_off(t: Array, y: Array) -> bool:
    """Return whether the last third's slope is significantly under 25 % of the overall slope."""
    tail_count = len(y) // 3
    recent_slope, error, _ = _fit_line(t[-tail_count:], y[-tail_count:])
    return bool(recent_slope + error < _fit_line(t, y)[0] / 4)
