"""Builds `FileContents` from the named arrays of a .mat, .npz or HDF5 file."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from motord_drivers.errors import InputError
from motord_drivers.files import limits
from motord_drivers.files.channel_options import format_list
from motord_drivers.files.contents import Column, FileContents, iter_stacked_chunks
from motord_drivers.files.names import (
    INTERVAL_KEY_PATTERN,
    RATE_KEY_PATTERN,
    infer_role,
    is_diagnostic_signal,
    split_unit,
)
from motord_drivers.files.timeline import is_same_rate

# Dewesoft's MATLAB export has `Data1_Ia` for a channel, and `Data1_time_Ia` for its time vector.
_DEWESOFT_NAME = re.compile(r"Data\d+_(?P<time>time_)?(?P<channel>.+)")


class MatlabInstance(NamedTuple):
    """Placeholder for a MATLAB object, whose contents only its class can interpret."""

    class_name: str


def build_contents_from_arrays(
    format_name: str,
    arrays: Iterable[tuple[str, NDArray[Any]]],
    unreadable_notes: Sequence[str] = (),
) -> FileContents:
    """Return contents whose columns are the longest vectors and matrices in `arrays`.

    A scalar such as `fs` gives the sample rate. `unreadable_notes` describes variables that could
    contain signals, but could not be converted to arrays.
    """
    real_arrays = [(name, a.squeeze()) for name, a in arrays if a.dtype.kind in "fiu" and a.size]
    row_count = max(
        (max(array.shape) for _, array in real_arrays if array.ndim in (1, 2)), default=0
    )
    if not row_count:
        raise InputError(
            unreadable_notes[0]
            if unreadable_notes
            else "no variable is a vector or matrix of real numbers"
        )
    stated_rates_hz: dict[float, str] = {}
    series, rate_hz, notes, omissions = [], None, list[str](), list(unreadable_notes)
    for name, array in real_arrays:
        if array.ndim in (1, 2) and max(array.shape) == row_count:
            series.append((name, array))
        elif array.ndim:
            channel_name = match["channel"] if (match := _DEWESOFT_NAME.fullmatch(name)) else name
            is_diagnostic = array.size > 100 and is_diagnostic_signal(*split_unit(channel_name))
            messages = omissions if is_diagnostic else notes
            messages.append(f"{name} has the shape {array.shape}, and is not read")
        elif re.fullmatch(RATE_KEY_PATTERN, name, re.IGNORECASE) and array > 0:
            rate_hz = float(array)
            stated_rates_hz[rate_hz] = name
        elif re.fullmatch(INTERVAL_KEY_PATTERN, name, re.IGNORECASE) and array > 0:
            rate_hz = rate_hz or 1 / float(array)
        else:
            notes.append(f"{name} = {array:g}")
    limits.check_column_count(sum(array.size // row_count for _, array in series))
    columns, vectors = [], []
    for heading, array in series:
        name, unit = split_unit(heading)
        column_vectors = (
            [array] if array.ndim == 1 else list(array.T if len(array) == row_count else array)
        )
        vectors += column_vectors
        if len(column_vectors) > 1 and _is_time_vector(column_vectors[0], rate_hz):
            columns.append(Column(f"{name}.time"))
            column_vectors.pop(0)
        # `i` with three columns becomes i1, i2 and i3, which name the phases.
        suffixes = (
            [""] if len(column_vectors) == 1 else [str(n + 1) for n in range(len(column_vectors))]
        )
        columns += [_create_column(name + suffix, unit) for suffix in suffixes]
    no_rate_reason = None
    if len(stated_rates_hz) > 1 and not is_same_rate(min(stated_rates_hz), max(stated_rates_hz)):
        rates_text = format_list([f"{name} = {hz:g}" for hz, name in stated_rates_hz.items()])
        no_rate_reason = f"it states several sample rates ({rates_text}); give --rate or rate_hz"
    return FileContents(
        format_name,
        columns,
        lambda: iter_stacked_chunks(vectors, row_count),
        row_count,
        rate_hz,
        None,
        notes,
        omissions,
        no_rate_reason=no_rate_reason,
    )


def _create_column(name: str, unit: str) -> Column:
    """Return the column for a variable, interpreting the names of Dewesoft's export."""
    if not (match := _DEWESOFT_NAME.fullmatch(name)):
        return Column(name, unit)
    if match["time"] or match["channel"].casefold() == "time":
        return Column(f"{name}.time", unit)
    return Column(name, unit, role=infer_role(match["channel"], unit))


def _is_time_vector(values: NDArray[Any], rate_hz: float | None) -> bool:
    """Return whether `values` is a time axis in seconds, as Simulink puts first in a matrix.

    All-integer values are rejected: they could be a counter, or in any unit.
    """
    if len(values) < 10 or not (values[1:] >= values[:-1]).all() or not np.any(values[:99] % 1):
        return False
    duration_s = float(values[-1]) - float(values[0])
    return duration_s > 0 and (not rate_hz or is_same_rate(rate_hz, (len(values) - 1) / duration_s))
