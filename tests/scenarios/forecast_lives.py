"""Scores the forecast on real and simulated run-to-failure trends."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from motord_models.forecast import METHODS, forecast_time_to_limit
from tests import trends

GRADUAL_BEARINGS = ("1_1", "2_2")
TRENDLESS_BEARINGS = ("1_2", "3_1", "3_2")
BEARING_NAMES = (*GRADUAL_BEARINGS, "1_2", "2_1", "3_1", "3_2")


@dataclass
class RunToFailure:
    time_s: np.ndarray
    rms_g: np.ndarray
    limit: float
    crossing_index: int

    def forecast_at(self, row):
        """Return the forecast from the samples up to and including index `row`."""
        return forecast_time_to_limit(self.time_s[: row + 1], self.rms_g[: row + 1], self.limit)


@dataclass
class ForecastScore:
    count: int = 0
    forecast_count: int = 0
    within_factor_two: int = 0
    covered: int = 0
    covered_narrowly: int = 0

    def add_forecast(self, interval, actual_s):
        """Score a forecast `interval`, or None, against the actual remaining time `actual_s`."""
        self.count += 1
        if interval:
            is_covered = interval.low <= actual_s <= interval.high
            self.forecast_count += 1
            self.within_factor_two += 0.5 <= interval.median / actual_s <= 2
            self.covered += is_covered
            self.covered_narrowly += is_covered and interval.high <= 7 * interval.low

    def to_row(self):
        return (
            self.count,
            self.forecast_count,
            self.within_factor_two,
            self.covered,
            self.covered_narrowly,
        )


def read_run_to_failure(data, name):
    """Load the RMS trend of bearing `name`, with a limit of twice its initial median."""
    path = data / "bearing-lives" / f"Bearing{name}.csv"
    time_s, rms_g = np.loadtxt(path, delimiter=",", skiprows=1, usecols=(0, 1)).T
    limit = 2 * np.median(rms_g[:100])
    trailing = np.median(np.lib.stride_tricks.sliding_window_view(rms_g, 5), axis=1)
    return RunToFailure(time_s, rms_g, limit, 4 + int(np.argmax(trailing >= limit)))


def iter_truncated_forecasts(run):
    """Yield the forecast and actual remaining seconds at 60, 61, ... 95 % of the crossing time."""
    for percent in range(60, 96):
        row = run.crossing_index * percent // 100
        yield run.forecast_at(row), run.time_s[run.crossing_index] - run.time_s[row]


def score_runs(runs):
    """Return a `ForecastScore` over `runs` for each method, and for the `chosen` forecast."""
    scores_by_method = defaultdict(ForecastScore)
    for result, actual_s in (pair for run in runs for pair in iter_truncated_forecasts(run)):
        scores_by_method["chosen"].add_forecast(result.time_to_limit_s, actual_s)
        for name in METHODS:
            scores = result.methods.get(name)
            scores_by_method[name].add_forecast(scores and scores.time_to_limit_s, actual_s)
    return scores_by_method


def count_premature_forecasts(run):
    """Return (rows with a forecast, rows tested) from row 100 to 80 % of `run`."""
    rows = range(99, int(0.8 * len(run.time_s)) + 1)
    return sum(run.forecast_at(row).time_to_limit_s is not None for row in rows), len(rows)


def score_simulated_runs(shape, run_count):
    """Return the `ForecastScore` of `run_count` simulated rising trends of `shape`."""
    score, rng = ForecastScore(), np.random.default_rng(2027)
    for _ in range(run_count):
        time_s, values, actual_s = trends.generate_rising_trend(shape, rng)
        score.add_forecast(
            forecast_time_to_limit(time_s, values, trends.LIMIT).time_to_limit_s, actual_s
        )
    return score


def count_false_forecasts(noise, count):
    """Return how many of `count` flat trends with the `noise` type get a forecast."""
    rng = np.random.default_rng(2027)
    results = (
        forecast_time_to_limit(*trends.generate_flat_trend(noise, rng), trends.LIMIT)
        for _ in range(count)
    )
    return sum(result.time_to_limit_s is not None for result in results)
