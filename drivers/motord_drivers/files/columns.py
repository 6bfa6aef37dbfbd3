"""Identifies a file's time column and signal columns, and assigns each signal a role."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from motord_drivers.errors import InputError
from motord_drivers.files import names
from motord_drivers.files.channel_options import SKIP, TIME, parse_channels_option
from motord_drivers.files.contents import Column, FileContents, Rows
from motord_drivers.files.timeline import UnevenTimeError, fit_timeline, is_same_rate
from motord_drivers.signals import WIRED_ROLES, WiredRole


@dataclass(frozen=True)
class FileChannel:
    """A signal column of a file, with its role, unit and scale factor."""

    column: int
    """Zero-based column index in the file."""
    name: str
    role: WiredRole | None
    unit: str
    """Unit after scaling: a column in mA is read in A. Empty if the file states no unit."""
    scale: float
    """Factor by which the stored values are multiplied."""
    conflicting_role: WiredRole | None = None
    """The inferred role that was not assigned because another column has the same one."""


def assign_columns(
    contents: FileContents,
    head: Rows,
    channels_option: Sequence[str] | str | None,
    rate_hz: float | None,
) -> tuple[int | None, tuple[FileChannel, ...]]:
    """Return the index of the time column, or None, and the signal channels.

    `head` is the file's first chunk of rows. Without `channels_option`, roles are inferred from the
    column names.
    """
    columns = contents.columns
    time_index = _find_time_index(contents, head, rate_hz)
    inferred_roles = _infer_roles(columns, head)
    if channels_option:
        assignments = parse_channels_option(columns, channels_option, time_index)
    else:
        assignments = [
            role if role and inferred_roles.count(role) == 1 else SKIP for role in inferred_roles
        ]
        if time_index is not None:
            assignments[time_index] = TIME
    has_headings = any(column.name for column in columns)
    channels = []
    for index, (column, assignment, values) in enumerate(
        zip(columns, assignments, head.T, strict=True)
    ):
        if (assignment != SKIP and column.cell_type == "text") or (
            assignment in WIRED_ROLES and column.cell_type == "date"
        ):
            raise _create_text_column_error(contents, index)
        role = next((role for role in WIRED_ROLES if role == assignment), None)
        is_row_counter = (
            has_headings and names.is_counter_name(column.name) and _is_mostly_increasing(values)
        )
        is_signal = column.cell_type in ("number", "empty") and not (
            column.is_blank or is_row_counter
        )
        if role or (is_signal and assignment != TIME and not _is_time_column(column, values)):
            name = column.name or f"column {index}"
            conflicting_role = None if role or channels_option else inferred_roles[index]
            channels.append(
                FileChannel(
                    index, name, role, *names.resolve_base_unit(column.unit), conflicting_role
                )
            )
    if not channels:
        text_indices = [index for index, column in enumerate(columns) if column.cell_type == "text"]
        raise (
            _create_text_column_error(contents, text_indices[0])
            if text_indices
            else InputError("no column holds a signal")
        )
    return assignments.index(TIME) if TIME in assignments else None, tuple(channels)


def _create_text_column_error(contents: FileContents, index: int) -> InputError:
    name = contents.columns[index].name[:40]
    return InputError(
        f"{contents.locate_row(0)}, column {index + 1}: "
        f"{name or 'this column'} holds text, not numbers"
    )


def _infer_roles(columns: Sequence[Column], head: Rows) -> list[WiredRole | None]:
    """Return each column's explicit role, or else the one inferred from its name and unit.

    The role is None if there is neither, or if the explicit role is "-". It is also None, even if
    explicit, for a column that is positive throughout `head` (an RMS value) while another column
    with the same role changes sign there (its waveform).
    """
    inferred_roles = [
        None if column.role == "-" else column.role or names.infer_role(column.name, column.unit)
        for column in columns
    ]
    low, high = np.fmin.reduce(head), np.fmax.reduce(head)
    alternating_roles = {
        role
        for role, changes_sign in zip(inferred_roles, (low < 0) & (high > 0), strict=True)
        if changes_sign
    }
    return [
        None if is_magnitude and role in alternating_roles else role
        for role, is_magnitude in zip(inferred_roles, low > 0, strict=True)
    ]


def _find_time_index(contents: FileContents, head: Rows, rate_hz: float | None) -> int | None:
    """Return the index of the time column, judged by names and by `head`, or None."""
    columns = contents.columns
    if time_indices := [
        i for i, column in enumerate(columns) if _is_time_column(column, head[:, i])
    ]:
        # A file may have a date, a time of day and elapsed seconds. Use the highest resolution.
        return max(time_indices, key=lambda i: len(np.unique(head[:, i])))
    first_index = next((i for i, column in enumerate(columns[:-1]) if not column.is_blank), None)
    if first_index is None or columns[first_index].name:
        return None
    return (
        first_index
        if _is_time_in_seconds(head[:, first_index], rate_hz or contents.rate_hz)
        else None
    )


def _is_time_column(column: Column, values: Rows) -> bool:
    """Return whether `column` is a time axis, by its cell type, name, unit and `values`."""
    if column.cell_type == "date":
        return True
    if column.name.lower() in ("t", "x") or not names.is_time_name(column.name):
        # T and X need not be time: they also name a phase, a temperature and an axis.
        is_candidate = (
            names.is_time_name(column.name) or column.unit.casefold() in names.SECONDS_PER_UNIT
        )
        return is_candidate and _is_mostly_increasing(values)
    return column.cell_type != "empty"


def _is_mostly_increasing(values: Rows) -> bool:
    """Return whether rising steps in `values` outnumber falling steps by more than 20 to 1.

    This tolerates a few missing or out-of-order values, which `fit_timeline` reports.
    """
    steps = np.diff(values.astype(np.float64))
    return bool((steps > 0).sum() > 20 * (steps < 0).sum())


def _is_time_in_seconds(values: Rows, stated_hz: float | None) -> bool:
    """Return whether an unnamed column is a time axis in seconds that agrees with `stated_hz`.

    All-integer `values` are rejected: they could be a counter, or in any unit.
    """
    if len(values) < 10 or not _is_mostly_increasing(values) or not (values % 1 > 0).any():
        return False
    try:
        timeline = fit_timeline([values])
    except UnevenTimeError:
        return False
    return timeline is not None and is_same_rate(stated_hz or timeline.rate, timeline.rate)
