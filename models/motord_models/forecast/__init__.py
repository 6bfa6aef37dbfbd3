"""Remaining useful life: extrapolates a rising trend to the time at which it reaches a limit."""

from motord_models.forecast.estimate import (
    METHODS,
    BacktestResult,
    Forecast,
    PredictionInterval,
    forecast_time_to_limit,
)

__all__ = ["METHODS", "BacktestResult", "Forecast", "PredictionInterval", "forecast_time_to_limit"]
