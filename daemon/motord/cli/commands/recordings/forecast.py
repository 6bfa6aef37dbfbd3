"""`motord forecast`: time until a column of a table reaches a limit."""

import json
import math
from dataclasses import asdict
from pathlib import Path

import click

from motord.presentation.formatting import format_duration
from motord_drivers.errors import InputError
from motord_drivers.files import read_table
from motord_models.forecast import Forecast, forecast_time_to_limit
from motord_models.forecast.table import read_trend


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--column", required=True, help="The column that holds the trend.")
@click.option("--limit", required=True, type=float, help="The value that it must not reach.")
@click.option("--falling", is_flag=True, help="The limit is a lower one.")
@click.option("--time-column", help="The column of times or dates, if not detected by name.")
@click.option(
    "--interval",
    "interval_s",
    type=click.FloatRange(1e-6, 1e9),
    help="Running seconds between rows, for a table without times.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(
    file: Path,
    column: str,
    limit: float,
    falling: bool,
    time_column: str | None,
    interval_s: float | None,
    as_json: bool,
) -> None:
    """Estimate the running time until a trend reaches its limit, counted from its last sample."""
    if not math.isfinite(limit) or math.isnan(interval_s or 0):
        option, value = ("--interval", interval_s) if math.isfinite(limit) else ("--limit", limit)
        raise InputError(f"{option} must be a finite number, not {value}")
    time_s, values, stopped_s = read_trend(read_table(file), column, time_column, interval_s)
    sign = -1 if falling else 1
    result = forecast_time_to_limit(time_s, sign * values, sign * limit)
    if not falling and values.min() > limit:
        # A trend that stays above the limit and falls implies a lower limit, not an exceeded one.
        falling_forecast = forecast_time_to_limit(time_s, -values, -limit)
        if falling_forecast.time_to_limit_s:
            result, falling = falling_forecast, True
    if as_json:
        metadata = {"column": column, "limit": limit, "falling": falling, "stopped_s": stopped_s}
        click.echo(json.dumps(metadata | asdict(result)))
    else:
        click.echo(
            format_forecast(result, f"{column} {'falls' if falling else 'rises'} to {limit:g}")
        )
        if stopped_s:
            click.echo(f"Left out {format_duration(stopped_s)} of stops and pauses in the record.")


def format_forecast(result: Forecast, event: str) -> str:
    """Return the time until `event` and the backtest scores of each method, as text."""
    time_to_limit = result.time_to_limit_s
    if time_to_limit is None:
        return f"No forecast: {result.reason}."
    if result.rising_for_s is None:
        return "The limit has been reached."
    lines = [
        f"{event} in about {format_duration(time_to_limit.median)} of running "
        f"(90 % interval: {format_duration(time_to_limit.low)} "
        f"to {format_duration(time_to_limit.high)}).",
        f"From the last {format_duration(result.rising_for_s)}. A sudden failure can come sooner.",
        "",
        f"  {'backtest':<20}{'MSE':>10}{'RMSE':>10}{'R²':>7}{'Nash-Sutcliffe':>16}  time to limit",
    ]
    for name, scores in result.methods.items():
        method_estimate = scores.time_to_limit_s
        lines.append(
            f"{'*' if name in result.chosen else ' '} {name:<20}{scores.mse:>10.3g}"
            f"{scores.rmse:>10.3g}{scores.r2:>7.2f}{scores.nash_sutcliffe:>16.2f}"
            f"  {format_duration(method_estimate.median) if method_estimate else 'never'}"
        )
    return "\n".join([*lines, "* chosen"])
