import json
from datetime import datetime, timedelta

import pytest

RISING_TREND = [1 + row / 200 for row in range(100)]
"""Reaches 2 at row 200, which is 101 rows after its last."""


@pytest.fixture
def run_forecast(motord, tmp_path):
    """A function that writes `header` and `rows` as CSV and forecasts its `rms` column."""

    def run_on_table(header, rows, *options, limit=2):
        path = tmp_path / "trend.csv"
        path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
        return motord("forecast", path, "--column", "rms", "--limit", limit, *options)

    return run_on_table


def parse_median_s(result):
    """Return the median time to limit from the output of `forecast --json`."""
    time_to_limit = json.loads(result.stdout)["time_to_limit_s"]
    assert list(time_to_limit) == ["low", "median", "high"]
    return time_to_limit["median"]


def get_hourly_timestamp(row):
    return datetime(2026, 3, 1) + timedelta(hours=row)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("header", "get_time_value"),
    [
        ("time_s", lambda row: 3600 * row),
        ("Time (min)", lambda row: 60 * row),
        ("Time (µs)", lambda row: 3_600_000_000 * row),
        ("time_msec", lambda row: 3_600_000 * row),
        ("hours", lambda row: row),
        ("Taken", get_hourly_timestamp),
        ("Date", lambda row: 46_082 + row / 24),
        ("Time (days)", lambda row: 46_082 + row / 24),
        ("timestamp", lambda row: 1_772_323_200_000 + 3_600_000 * row),
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_forecast_accepts_any_time_unit_and_row_order(run_forecast, header, get_time_value, order):
    rows = [(get_time_value(row), value) for row, value in enumerate(RISING_TREND)][::order]
    assert parse_median_s(run_forecast(f"{header},rms", rows, "--json")) == pytest.approx(
        101 * 3600, rel=0.02
    )


def test_forecast_rejects_ambiguous_seconds_or_serial_dates(run_forecast):
    result = run_forecast(
        "Time,rms", [(46_082 + row / 24, value) for row, value in enumerate(RISING_TREND)]
    )
    assert result.exit_code == 2
    assert "could hold seconds or a spreadsheet's dates" in result.stderr


def test_forecast_excludes_gaps_from_running_time(run_forecast):
    rows = [
        (get_hourly_timestamp(row + 60 * (row // 20)), value)
        for row, value in enumerate(RISING_TREND)
    ]
    assert parse_median_s(run_forecast("time,rms", rows, "--json")) == pytest.approx(
        101 * 3600, rel=0.02
    )
    assert "Left out 10 days" in run_forecast("time,rms", rows).stdout


def test_forecast_excludes_stopped_rows_from_running_time(run_forecast):
    states = [pair for value in RISING_TREND for pair in ((0, "stopped"), (value, "running"))]
    rows = [(10 * row, *pair) for row, pair in enumerate(states)]
    assert parse_median_s(run_forecast("time_s,rms,state", rows, "--json")) == pytest.approx(
        1010, rel=0.02
    )


def test_forecast_handles_nonuniform_sampling(run_forecast):
    times = [*range(0, 900, 30), *range(900, 1000)]
    rows = [(t, 1 + t / 2000 if t % 7 else "") for t in times]
    assert parse_median_s(run_forecast("t,rms", rows, "--json")) == pytest.approx(1001, rel=0.02)


def test_forecast_uses_interval_option_without_time_column(run_forecast):
    rows = [(value,) for value in RISING_TREND]
    assert parse_median_s(run_forecast("rms", rows, "--json", "--interval", 5)) == pytest.approx(
        505, rel=0.02
    )


def test_forecast_handles_falling_trend(run_forecast):
    rows = [(row, 4 - value) for row, value in enumerate(RISING_TREND)]
    assert parse_median_s(run_forecast("t,rms", rows, "--json")) == pytest.approx(101, rel=0.02)
    assert "has been reached" in run_forecast("t,rms", rows, "--falling", limit=2.8).stdout


def test_forecast_text_lists_interval_and_every_method(run_forecast):
    text = run_forecast("hours,rms", enumerate(RISING_TREND)).stdout
    assert "rms rises to 2 in about 4.2 days of running (90 % interval:" in text
    assert all(
        word in text for word in ("* chosen", "linear", "time_delay_15_15", "Nash-Sutcliffe")
    )


def test_forecast_without_trend_returns_null_and_reason(run_forecast):
    forecast = json.loads(run_forecast("t,rms", [(row, 1) for row in range(50)], "--json").stdout)
    assert (forecast["time_to_limit_s"], forecast["reason"]) == (None, "no trend towards the limit")


@pytest.mark.parametrize(
    ("header", "rows", "cause"),
    [
        ("t,peak", [(0, 1), (1, 1)], "no column 'rms'; it has t, peak"),
        ("rms,peak", [(0, 1), (1, 1)], "give --time-column or --interval"),
        ("t,rms", [(0, 1), (2, 1), (1, 1), (3, 1)], "line 4: the time goes back"),
        ("t,rms", [(0, 1), ("", 1), (2, 1)], "line 3: a value without a time"),
        ("t,rms", [(0, 1), (1, "high"), (2, 1)], "line 3, column rms"),
        ("t,rms,state", [(0, 0, "stopped"), (1, 0, "stopped")], "no number from a running motor"),
        ("t,rms,motor", [(0, 1, "a"), (1, 1, "b")], "several motors"),
    ],
)
def test_forecast_invalid_table_exits_2_with_cause(run_forecast, header, rows, cause):
    result = run_forecast(header, rows)
    assert result.exit_code == 2
    assert cause in result.stderr
