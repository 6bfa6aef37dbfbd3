"""Reads a trend over running time from a user's table."""

import re
import unicodedata

import numpy as np
from numpy.typing import NDArray

from motord_drivers.errors import InputError
from motord_drivers.files import Table
from motord_drivers.files.names import SECONDS_PER_UNIT
from motord_models.forecast.series import Array

SECONDS_PER_UNIT = SECONDS_PER_UNIT | {"d": 86_400, "week": 604_800, "weeks": 604_800}
RUNNING_WORDS = {"run", "running", "runtime", "operating"}
TIME_WORDS = {"t", "date", "datetime", "time", "timestamp", "elapsed", "offset", *RUNNING_WORDS}
TIME_WORDS |= SECONDS_PER_UNIT.keys() - {"us", "ns"}  # those two also name a voltage and a speed
# The years 1990 to 2100, as spreadsheets and as Unix clocks count them.
SERIAL_DAYS, UNIX_MS = (32_874, 73_051), (6.3e11, 4.1e12)
STOP_INTERVALS = 10
"""In a clock-time column, a gap of more than this many nominal intervals counts as a stop."""


def read_trend(
    table: Table, column: str, time_column: str | None, interval_s: float | None
) -> tuple[Array, Array, float]:
    """Return running time (s) and the values of `column` in time order, and the stopped time (s).

    `interval_s`, if set, is the spacing of the rows. Otherwise the times come from `time_column`,
    or from a detected column if that is None.
    """
    values = table.parse_numbers(column)
    if "motor" in table and len(set(table.get_cells("motor"))) > 1:
        raise InputError(f"{table.path}: the rows are of several motors; keep one motor's")
    states = (
        np.char.lower(table.get_cells("state")) if "state" in table else np.full(len(table), "")
    )
    is_running = ~np.isin(states, ["stopped", "transient", "no_signal"])
    if interval_s:
        clock_s, is_running_time = np.arange(len(table), dtype=np.float64) * interval_s, False
    else:
        name = time_column or _detect_time_column(table, column)
        clock_s = _read_seconds(table, name)
        is_running_time = bool(RUNNING_WORDS & set(_split_words(name)))
    if len(untimed_rows := np.flatnonzero(np.isnan(clock_s) & ~np.isnan(values))):
        raise InputError(f"{table.locate_row(int(untimed_rows[0]))}: a value without a time")

    rows = _get_chronological_rows(table, clock_s)
    clock_s, values, is_running = clock_s[rows], values[rows], is_running[rows]
    steps_s = np.diff(clock_s)
    running_steps_s = steps_s
    if not is_running_time and steps_s.any():
        nominal_s = _compute_nominal_intervals(steps_s)
        running_steps_s = (
            np.where(steps_s > STOP_INTERVALS * nominal_s, nominal_s, steps_s) * is_running[1:]
        )
    is_valid = is_running & ~np.isnan(values)
    if not is_valid.any():
        raise InputError(f"{table.path}: column {column!r} has no number from a running motor")
    time_s, time_indices = np.unique(
        np.append(0, np.cumsum(running_steps_s))[is_valid], return_inverse=True
    )
    means: Array = np.bincount(time_indices, values[is_valid]) / np.bincount(time_indices)
    return time_s, means, float((steps_s - running_steps_s).sum())


def _compute_nominal_intervals(steps_s: Array) -> Array:
    """Return, for each of `steps_s`, the larger median of the five intervals before and after it.

    The estimate is local because measurements often become more frequent once a fault is suspected.
    """
    is_positive = steps_s > 0
    padded = np.pad(steps_s[is_positive], 5, mode="median")
    medians = np.median(np.lib.stride_tricks.sliding_window_view(padded, 5), axis=1)
    nominal_s = steps_s.copy()
    nominal_s[is_positive] = np.maximum(medians[:-6], medians[6:])
    return nominal_s


def _get_chronological_rows(table: Table, clock_s: Array) -> NDArray[np.intp]:
    """Return the indices of the rows that have a time, oldest first.

    Raise `InputError` unless `clock_s` is sorted in either direction.
    """
    rows = np.flatnonzero(~np.isnan(clock_s))
    if len(rows) and clock_s[rows[-1]] < clock_s[rows[0]]:
        rows = rows[::-1]
    if len(backward_steps := np.flatnonzero(np.diff(clock_s[rows]) < 0)):
        row = int(rows[backward_steps[0] + 1])
        raise InputError(f"{table.locate_row(row)}: the time goes back; sort the rows")
    return rows


def _split_words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", unicodedata.normalize("NFKC", name).lower())


def _detect_time_column(table: Table, column: str) -> str:
    """Return the name of a time column other than `column`, preferring running time."""
    names = [
        name
        for name in table.names
        if table.get_column_index(name) != table.get_column_index(column)
    ]
    candidates = [
        name
        for name in names
        if table.infer_cell_type(name) == "date"
        or (table.infer_cell_type(name) == "number" and set(_split_words(name)[:1]) & TIME_WORDS)
    ]
    if not candidates:
        raise InputError(f"{table.path}: no column of times; give --time-column or --interval")
    return next(
        (name for name in candidates if name.lower().startswith(("run", "operat"))), candidates[0]
    )


def _read_seconds(table: Table, name: str) -> Array:
    """Return column `name` in seconds, inferring its unit from the header or the value range."""
    if table.infer_cell_type(name) == "date":
        return table.parse_timestamps(name)
    words = _split_words(f"{name} {table.units[table.get_column_index(name)]}")
    numbers = table.parse_numbers(name)
    if unit := next((word for word in reversed(words) if word in SECONDS_PER_UNIT), None):
        return numbers * SECONDS_PER_UNIT[unit]
    if _is_within_range(numbers, *UNIX_MS):
        return numbers * SECONDS_PER_UNIT["ms"]
    if _is_within_range(numbers, *SERIAL_DAYS):
        if not {"date", "datetime"} & set(words):
            raise InputError(
                f"{table.path}: column {name!r} could hold seconds or a spreadsheet's dates; "
                "put (s) or (days) after its name, or format it as dates"
            )
        return numbers * SECONDS_PER_UNIT["days"]
    return numbers


def _is_within_range(numbers: Array, low: float, high: float) -> bool:
    """Return whether all `numbers` other than NaN are between `low` and `high` inclusive."""
    return not ((numbers < low) | (numbers > high)).any()
