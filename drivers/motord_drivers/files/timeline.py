"""Estimates the sample rate and the gaps from a column of timestamps.

Timestamps are rounded, jittered or both, so one long step is not evidence of a gap. A gap is a step
whose offset persists in the timestamps after it.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from motord_drivers.files.limits import MAX_MISSING_PER_SAMPLE, MAX_MISSING_SAMPLES

Floats = NDArray[np.float64]

BATCH_ROWS = 2**15
NEIGHBOUR_COUNT = 8
FIT_POINT_COUNT = 1024
"""Timestamps retained from the first batch for the final fit. Batch n retains 1/n as many."""
MAX_DRIFT_FRACTION = 0.002
"""Maximum deviation of timestamps from a uniform clock, as a fraction of the duration."""


class UnevenTimeError(Exception):
    """The timestamps fit no constant sample rate. `row` is the index where that shows."""

    def __init__(self, row: float, cause: str) -> None:
        super().__init__(cause)
        self.row = int(row)


@dataclass(frozen=True)
class Timeline:
    """The sample rate and gaps that were fitted to a time column."""

    rate: float
    """Samples per timestamp unit."""
    gaps: dict[int, int]
    """Maps a row index to the number of samples missing before it, in ascending row order."""


def fit_timeline(chunks: Iterable[Floats]) -> Timeline | None:
    """Fit a sample rate and gaps to the timestamps in `chunks`, by least squares.

    Returns None if the timestamps are too few or too coarse. Raises `UnevenTimeError` if they
    decrease, drift or have too large a gap.
    """
    gaps: dict[int, int] = {}
    fit_points: list[Floats] = []
    missing_total, max_step = 0.0, 0.0
    for rows, first_rows, times in _iter_distinct_timestamps(chunks):
        missing_counts = _count_missing_samples(rows, times)
        indices = rows + missing_total + np.append(0, missing_counts.cumsum())
        missing_total += missing_counts.sum()
        if not missing_total <= min(MAX_MISSING_SAMPLES, MAX_MISSING_PER_SAMPLE * rows[-1]):
            raise UnevenTimeError(
                first_rows[missing_counts.argmax() + 1], "the time jumps too far to bridge"
            )
        gaps |= {
            int(first_rows[index + 1]): int(missing_counts[index])
            for index in np.flatnonzero(missing_counts)
        }
        max_step = max(max_step, np.diff(times)[missing_counts == 0].max(initial=0))
        count = min(len(rows), 2 + FIT_POINT_COUNT // (1 + len(fit_points)))
        selected_indices = np.linspace(0, len(rows) - 1, count).astype(int)
        fit_points.append(np.stack((first_rows, indices, times))[:, selected_indices])
    if not fit_points:
        return None
    first_rows, indices, times = np.hstack(fit_points)
    step, residuals = _fit_line(indices, times)
    duration = times[-1] - times[0]
    if not np.ptp(residuals) <= max(2 * max_step, MAX_DRIFT_FRACTION * duration):
        worst_index = abs(
            residuals - np.linspace(residuals[0], residuals[-1], len(residuals))
        ).argmax()
        raise UnevenTimeError(first_rows[worst_index], "the time stamps are unevenly spaced")
    return Timeline(
        _round_to_fewest_digits(1 / step, np.ptp(residuals) / duration / 2 + 1e-9), gaps
    )


def is_same_rate(rate: float, other_rate: float) -> bool:
    """Return whether `other_rate` is within 1 % of `rate`."""
    return abs(rate - other_rate) <= 0.01 * rate


def unwrap_timestamps(chunks: Iterable[Floats]) -> Iterator[Floats]:
    """Yield timestamps in seconds, unwrapped at midnight, or at the hour if they have no hours."""
    last_s, shift_s = np.nan, 0.0
    for chunk in chunks:
        previous_s = np.append(last_s, chunk[:-1])
        period_s = np.where(previous_s < 3600, 3600, 86400)
        shifts_s = shift_s + np.cumsum(period_s * (abs(chunk + period_s - previous_s - 30) <= 30))
        last_s, shift_s = chunk[-1], shifts_s[-1]
        yield chunk + shifts_s


def _iter_batches(chunks: Iterable[Floats]) -> Iterator[Floats]:
    """Regroup `chunks` into batches of at least `BATCH_ROWS` rows, unless the file is shorter."""
    buffered_chunks: list[Floats] = []
    count = 0
    for chunk in chunks:
        buffered_chunks.append(chunk.astype(np.float64))
        count += len(chunk)
        if count >= 2 * BATCH_ROWS:
            joined = np.concatenate(buffered_chunks)
            yield joined[:-BATCH_ROWS]
            buffered_chunks, count = [joined[-BATCH_ROWS:]], BATCH_ROWS
    if count:
        yield np.concatenate(buffered_chunks)


def _iter_distinct_timestamps(chunks: Iterable[Floats]) -> Iterator[Floats]:
    """Yield (3, n) arrays with the middle row, first row and value of each distinct timestamp.

    Each array starts with the last column of the previous one.
    """
    carryover = np.empty((3, 0))
    offset = 0
    for batch in _iter_batches(chunks):
        finite_indices = np.flatnonzero(np.isfinite(batch))
        rows, times = finite_indices + offset, batch[finite_indices]
        offset += len(batch)
        steps = np.diff(times, prepend=carryover[2] if carryover.size else -np.inf)
        if (steps < 0).any():
            raise UnevenTimeError(int(rows[(steps < 0).argmax()]), "the time goes backwards")
        run_starts = np.flatnonzero(steps)
        if not len(run_starts):
            continue
        run_ends = np.append(run_starts[1:], len(rows)) - 1
        timestamps = np.stack(
            ((rows[run_starts] + rows[run_ends]) / 2, rows[run_starts], times[run_starts])
        )
        # A repeated timestamp at either end may be truncated, so its middle row is unknown.
        repeated = run_ends > run_starts
        timestamps = timestamps[
            :, int(repeated[:2].any()) : len(run_starts) - int(repeated[-2:].any())
        ]
        timestamps = np.hstack((carryover, timestamps))
        carryover = timestamps[:, -1:]
        if timestamps.shape[1] > 1:
            yield timestamps


def _count_missing_samples(rows: Floats, times: Floats) -> Floats:
    """Return the number of samples missing between each pair of consecutive `times`."""
    spacing = np.diff(times) / np.diff(rows)
    median_spacing = np.quantile(spacing, 0.5, method="lower")
    is_long = spacing > 1.5 * median_spacing
    is_very_long = spacing > 2.5 * median_spacing
    if (is_long & ~is_very_long).sum() > max(3, 0.005 * len(is_long)):
        # Frequent, evenly spread double steps are not gaps but rounding: 1.4 ms as 1, 1, 2.
        missing_counts = _measure_persistent_jumps(rows, times, is_very_long)
        _, residuals = _fit_line(rows + np.append(0, missing_counts.cumsum()), times)
        if np.ptp(residuals) <= 1.2 * np.median(np.diff(times)):
            return missing_counts
    return _measure_persistent_jumps(rows, times, is_long)


def _measure_persistent_jumps(
    rows: Floats, times: Floats, is_candidate: NDArray[np.bool_]
) -> Floats:
    """Return the samples missing at each step: 0 unless `is_candidate` and the lag persists.

    The lag must persist across `NEIGHBOUR_COUNT` timestamps on both sides of the step.
    """
    step = np.diff(times)[~is_candidate].sum() / np.diff(rows)[~is_candidate].sum()
    if is_candidate.any():
        # The first estimate is biased: it excludes jitter's long steps but not its short ones.
        is_regular = ~(is_candidate | np.roll(is_candidate, 1) | np.roll(is_candidate, -1))
        if is_regular.any():
            step = np.diff(times)[is_regular].sum() / np.diff(rows)[is_regular].sum()
    lag_samples = (times - times[0]) / step - rows
    indices = np.flatnonzero(is_candidate)
    offsets = np.arange(NEIGHBOUR_COUNT)
    lag_before = lag_samples.take(indices[:, None] - offsets, mode="clip").max(axis=1)
    lag_after = lag_samples.take(indices[:, None] + 1 + offsets, mode="clip").min(axis=1)
    missing_counts = np.zeros(len(is_candidate))
    missing_counts[indices] = np.where(
        lag_after - lag_before > 0.4, np.round(lag_samples[indices + 1] - lag_samples[indices]), 0
    )
    return missing_counts


def _fit_line(indices: Floats, times: Floats) -> tuple[float, Floats]:
    """Return the least-squares slope of `times` against `indices`, and the residuals."""
    indices, times = indices - indices.mean(), times - times.mean()
    step = float(indices @ times / (indices @ indices))
    return step, times - step * indices


def _round_to_fewest_digits(value: float, tolerance: float) -> float:
    """Round `value` to the fewest significant digits within the relative `tolerance`."""
    candidates = (float(f"{value:.{digits}g}") for digits in range(1, 12))
    return next(
        (candidate for candidate in candidates if abs(candidate - value) <= tolerance * value),
        value,
    )
