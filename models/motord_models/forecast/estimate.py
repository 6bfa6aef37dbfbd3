"""Backtests each method on the rising trend, and extrapolates the best to the limit."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from motord_models.forecast.curves import (
    Origins,
    extrapolate_exponential,
    extrapolate_linear,
    extrapolate_offset_exponential,
)
from motord_models.forecast.network import extrapolate_time_delay
from motord_models.forecast.rise import (
    MAX_EXTRAPOLATION_RATIO,
    MIN_POINTS,
    NO_TREND_REASON,
    TREND_BIN_COUNT,
    find_rising_trend,
)
from motord_models.forecast.series import (
    Array,
    downsample_uniformly,
    estimate_noise_sigma,
    remove_spikes,
)

ForecastMethod = Callable[[Array, Origins, int], Array]
CURVE_METHODS: dict[str, ForecastMethod] = {
    "linear": extrapolate_linear,
    "exponential": extrapolate_exponential,
    "offset_exponential": extrapolate_offset_exponential,
}
METHODS: dict[str, ForecastMethod] = CURVE_METHODS | {
    "time_delay_12": partial(extrapolate_time_delay, hidden_widths=(12,)),
    "time_delay_15_15": partial(extrapolate_time_delay, hidden_widths=(15, 15)),
}

MAX_POINTS = 4096
BACKTEST_FRACTION = 0.25
LATEST_POINTS = 5
"""The limit is reached when the median of this many points reaches it."""
TIE_ERROR_RATIO = 1.25
"""Backtest errors within this ratio are a tie. A network must beat the curves by this ratio."""
RELATIVE_RATE_ERRORS, LOG_TIME_SIGMAS = (0.0, 0.16), (0.1, 0.56)
"""Maps a backtest's relative error to the sigma of log(time to limit). Fitted on simulations."""
Z_90 = 1.645
LIMIT_REACHED_REASON = "the limit has been reached"


@dataclass(frozen=True, slots=True)
class PredictionInterval:
    """Time to limit in seconds from the last sample: the 5th, 50th and 95th percentiles."""

    low: float
    median: float
    high: float


@dataclass(frozen=True, slots=True)
class BacktestResult:
    """One method's error metrics over all backtest predictions, and its time to limit."""

    mse: float
    rmse: float
    r2: float
    nash_sutcliffe: float
    time_to_limit_s: PredictionInterval | None


@dataclass(frozen=True, slots=True)
class Forecast:
    time_to_limit_s: PredictionInterval | None = None
    reason: str | None = None
    rising_for_s: float | None = None
    chosen: tuple[str, ...] = ()
    """The best method and those tied with it. `time_to_limit_s` is their geometric mean."""
    methods: dict[str, BacktestResult] = field(default_factory=dict)


def forecast_time_to_limit(time_s: Array, values: Array, limit: float) -> Forecast:
    """Estimate the running time until `values` rises to `limit`, or report why that is impossible.

    `time_s` is running time in seconds, and must be strictly increasing.
    """
    is_finite = np.isfinite(values)
    time_s, values = time_s[is_finite], values[is_finite]
    if len(values) and (headroom := limit - float(np.median(values[-LATEST_POINTS:]))) <= 0:
        return Forecast(PredictionInterval(0.0, 0.0, 0.0), LIMIT_REACHED_REASON)
    if len(values) < MIN_POINTS:
        return Forecast(reason=f"too little history: {len(values)} of {MIN_POINTS} points")
    time_s, values = downsample_uniformly(time_s - time_s[-1], values, MAX_POINTS)
    values = remove_spikes(values)
    rise = find_rising_trend(time_s, values, headroom)
    if isinstance(rise, str):
        return Forecast(reason=rise)

    methods = _backtest_methods(time_s[rise.start :], values[rise.start :], limit, rise.height)
    intervals = {
        name: result.time_to_limit_s for name, result in methods.items() if result.time_to_limit_s
    }
    if not intervals:
        return Forecast(reason=NO_TREND_REASON, methods=methods)
    errors = {
        name: methods[name].rmse * (1 if name in CURVE_METHODS else TIE_ERROR_RATIO)
        for name in intervals
    }
    ranked = sorted(errors, key=errors.__getitem__)
    chosen = tuple(name for name in ranked if errors[name] <= TIE_ERROR_RATIO * errors[ranked[0]])
    log_bounds = np.log(
        [
            (candidate.low, candidate.median, candidate.high)
            for candidate in map(intervals.__getitem__, chosen)
        ]
    )
    interval = PredictionInterval(*np.exp(log_bounds.mean(0)).tolist())
    return Forecast(interval, None, -float(time_s[rise.start]), chosen, methods)


def _backtest_methods(
    time_s: Array, values: Array, limit: float, scale: float
) -> dict[str, BacktestResult]:
    """Return each method's rolling-origin backtest and time to `limit`, by method name.

    `values` is divided by `scale` for fitting.
    """
    t, y = downsample_uniformly(time_s, values, TREND_BIN_COUNT)
    point_count = len(t)
    grid_s, step_s = np.linspace(t[0], t[-1], point_count, retstep=True)
    series = np.interp(grid_s, t, y)
    future_s = t[-1] + step_s * np.arange(int(2 * MAX_EXTRAPOLATION_RATIO) * point_count)
    # An origin is the number of points that a method may use. The last origin uses all points and
    # produces the forecast. The earlier origins produce the backtest.
    origins = np.arange(point_count - int(BACKTEST_FRACTION * point_count), point_count + 1)
    horizon = np.arange(point_count) - origins[:-1, None] + 1
    test_mask = horizon > 0
    actual = np.broadcast_to(series, horizon.shape)[test_mask]
    noise_sigma = estimate_noise_sigma(values[-max(MIN_POINTS, len(values) // 4) :])

    methods = {}
    for name, method in METHODS.items():
        if method is extrapolate_exponential and series.min() <= 0:
            continue
        trajectories = scale * method(series / scale, origins, point_count + len(future_s) - 1)
        predicted, trajectory = (
            trajectories[:-1, :point_count][test_mask],
            trajectories[-1, point_count - 1 :],
        )
        if name in CURVE_METHODS:
            # Offset the curve to the latest readings, since wear in excess of the fit persists.
            trajectory = trajectory + np.median(
                series[-3:] - trajectories[-1, point_count - 3 : point_count]
            )
        mse, r2, nash_sutcliffe = score_predictions(predicted, actual)
        expected_rise = (
            (trajectory[4] - trajectory[0]) / 4 * np.sqrt(np.mean(horizon[test_mask] ** 2))
        )
        relative_rate_error = np.sqrt(mse) / max(expected_rise, 1e-9 * scale)
        interval = _estimate_interval(
            future_s, trajectory - limit, noise_sigma, relative_rate_error
        )
        methods[name] = BacktestResult(mse, mse**0.5, r2, nash_sutcliffe, interval)
    return methods


def score_predictions(predicted: Array, actual: Array) -> tuple[float, float, float]:
    """Return the mean squared error, R² (squared correlation) and Nash-Sutcliffe efficiency."""
    mse = float(np.mean((predicted - actual) ** 2))
    covariance = np.mean((predicted - predicted.mean()) * (actual - actual.mean()))
    variance = max(float(actual.var()), 1e-100)
    return mse, float(covariance**2 / (variance * max(predicted.var(), 1e-100))), 1 - mse / variance


def _estimate_interval(
    future_s: Array, excess: Array, noise_sigma: float, relative_rate_error: float
) -> PredictionInterval | None:
    """Return the 90 % interval of the time at which `excess` reaches 0, or None if it never does.

    `excess` is the predicted value minus the limit at the times `future_s`. The interval widens
    with `noise_sigma` and with the backtest's `relative_rate_error`.
    """
    running_maximum = np.maximum.accumulate(excess)
    if running_maximum[-1] < 0:
        return None
    # Noisy readings cross the limit up to a standard deviation before their trend does.
    crossings_s = np.interp([-noise_sigma, -noise_sigma / 2, 0], running_maximum, future_s)
    early_s, median_s, late_s = np.maximum(crossings_s, (future_s[1] - future_s[0]) / 4)
    log_half_width = Z_90 * np.interp(relative_rate_error, RELATIVE_RATE_ERRORS, LOG_TIME_SIGMAS)
    lower_factor, upper_factor = np.exp(
        np.hypot(log_half_width, np.log([median_s / early_s, late_s / median_s]))
    )
    return PredictionInterval(
        float(median_s / lower_factor), float(median_s), float(median_s * upper_factor)
    )
