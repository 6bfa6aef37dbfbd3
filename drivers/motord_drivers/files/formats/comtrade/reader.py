"""Reads a COMTRADE record as primary-side values at one uniform sample rate."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from motord_drivers.errors import InputError
from motord_drivers.files import limits
from motord_drivers.files.contents import Column, FileContents, Rows
from motord_drivers.files.formats.comtrade.config import (
    build_columns,
    compute_primary_ratios,
    open_record,
)
from motord_drivers.files.formats.comtrade.samples import ChunkReader, open_samples
from motord_drivers.files.resample import resample_chunks
from motord_drivers.files.timeline import Timeline, UnevenTimeError, fit_timeline

_MIN_SAMPLES_PER_CYCLE = 7.5
_MIN_TRACKING_RATE_RATIO = 0.9
_MAX_GAP_COUNT = 8


class RecordTiming(NamedTuple):
    """The sample rates and duration of a COMTRADE record."""

    rate_hz: float
    """The output sample rate."""
    min_rate_hz: float
    duration_s: float
    is_uniform: bool


def read_file(path: Path) -> FileContents:
    """Open a COMTRADE record, with resampling if its rate varies or its channels are skewed."""
    record = open_record(path)
    config, analog_channels = record.config, record.config.analog_channels
    iter_stored_chunks, stored_count = open_samples(record)
    rates_hz = np.array([rate_hz for rate_hz, _ in config.sample_rates])
    segment_ends = _resolve_segment_ends(config, stored_count, record.data_path.name)
    row_count, notes, omissions = _count_valid_rows(
        iter_stored_chunks, stored_count, int(segment_ends[-1])
    )
    segment_ends[-1] = row_count
    factors, ratio_notes = compute_primary_ratios(analog_channels)
    notes += ratio_notes
    gains = [
        config.time_base * config.timemult,
        *(c.a * k for c, k in zip(analog_channels, factors, strict=True)),
    ]
    offsets = [0, *(c.b * k for c, k in zip(analog_channels, factors, strict=True))]

    def iter_scaled_chunks() -> Iterator[Rows]:
        """Yield rows of the timestamp in seconds, then the channels' primary-side values."""
        remaining_count = row_count
        for chunk in iter_stored_chunks():
            if remaining_count > 0:
                with np.errstate(all="ignore"):
                    scaled = chunk[:remaining_count, 1:] * gains + offsets
                yield scaled
            remaining_count -= len(chunk)

    uses_timestamps = config.timestamp_critical or not rates_hz.all()
    skews_s = np.array([channel.skew for channel in analog_channels]) * 1e-6
    file_columns = [Column("time", "s")] * uses_timestamps + build_columns(analog_channels)
    first_column = 0 if uses_timestamps else 1
    contents = FileContents(
        "COMTRADE",
        file_columns,
        lambda: (chunk[:, first_column:] for chunk in iter_scaled_chunks()),
        row_count,
        notes=notes,
        omissions=omissions,
    )
    timing = (
        _derive_timing_from_timestamps(iter_scaled_chunks)
        if uses_timestamps
        else _derive_timing_from_rates(rates_hz, segment_ends)
    )
    if timing is None:
        return contents
    rate_hz, min_rate_hz, duration_s, is_uniform = timing
    if is_uniform and not skews_s.any():
        return contents if uses_timestamps else replace(contents, rate_hz=rate_hz)
    if not duration_s * rate_hz <= limits.MAX_RESAMPLED_PER_SAMPLE * row_count:
        raise InputError(
            f"its rates, {min_rate_hz:g} to {rate_hz:g} Hz, differ too much to resample"
        )
    if not abs(skews_s).max() <= limits.MAX_SKEW_SAMPLES / rate_hz:
        raise InputError(f"a channel's skew is over the limit of {limits.MAX_SKEW_SAMPLES} samples")
    if skews_s.any():
        notes.append(f"channel skews of up to {abs(skews_s).max() * 1e6:g} µs are corrected")
    if not is_uniform:
        notes.append(f"the sample rate changes, so the record is resampled to {rate_hz:g} Hz")
    min_usable_rate_hz = min(
        _MIN_SAMPLES_PER_CYCLE * (config.frequency if config.frequency > 0 else 50), rate_hz / 2
    )
    if min_rate_hz < min_usable_rate_hz:
        omissions.append(
            f"the part sampled at {min_rate_hz:g} Hz shows no waveform, and is left out"
        )

    def iter_resampled_chunks() -> Iterator[Rows]:
        timed_chunks = (
            iter_scaled_chunks()
            if uses_timestamps
            else _replace_timestamps(iter_scaled_chunks(), rates_hz, segment_ends)
        )
        return (
            chunk[:, first_column:]
            for chunk in resample_chunks(timed_chunks, rate_hz, skews_s, 1 / min_usable_rate_hz)
        )

    return replace(contents, iter_chunks=iter_resampled_chunks, row_count=None, rate_hz=rate_hz)


def _resolve_segment_ends(config: Any, stored_count: int, file_name: str) -> Rows:
    """Return the last sample number of each sample-rate segment.

    Some relays write each segment's length instead. Raises `InputError` if the data is truncated.
    """
    segment_ends = [max(end, 0) for _, end in config.sample_rates]
    if sum(segment_ends) == stored_count or any(
        next_end < previous_end for previous_end, next_end in pairwise(segment_ends)
    ):
        segment_ends = list(accumulate(segment_ends))
    if segment_ends[-1] > stored_count:
        raise InputError(
            f"{file_name} is truncated: {segment_ends[-1] - stored_count:,} "
            f"of {segment_ends[-1]:,} samples are missing"
        )
    return np.array(segment_ends)


def _count_valid_rows(
    iter_stored_chunks: ChunkReader, stored_count: int, declared_count: int
) -> tuple[int, list[str], list[str]]:
    """Return the number of rows to read, then notes and omissions.

    Rows beyond `declared_count` are samples while their sample numbers are consecutive. Later rows
    may be padding.
    """
    if stored_count == declared_count:
        return stored_count, [], []
    row_count, last_sample_number = 0, math.nan
    for chunk in iter_stored_chunks():
        steps = np.diff(chunk[:, 0], prepend=last_sample_number if row_count else chunk[0, 0] - 1)
        breaks = np.flatnonzero(
            (steps != 1) & (np.arange(len(chunk)) + row_count >= declared_count)
        )
        if len(breaks):
            row_count, remainder = row_count + int(breaks[0]), chunk[breaks[0] :]
            if remainder[:, 0].min() < remainder[:, 0].max():
                return (
                    row_count,
                    [],
                    [f"{stored_count - row_count:,} samples past the stated end are not read"],
                )
            break
        row_count, last_sample_number = row_count + len(chunk), chunk[-1, 0]
    note = (
        f"{declared_count:,} samples are declared, and all {row_count:,} that are stored are read"
    )
    return row_count, [note] * (row_count > declared_count), []


def _derive_timing_from_rates(rates_hz: Rows, segment_ends: Rows) -> RecordTiming | None:
    """Return the timing that the configuration's rates imply, or None if there are no samples."""
    for rate_hz in rates_hz:
        limits.check_rate(rate_hz)
    counts = np.diff(segment_ends, prepend=0)
    if not counts.any():
        return None
    used_hz = rates_hz[counts > 0]
    # A relay that tracks the line frequency varies slightly around its nominal sample rate.
    dominant_index = np.argmax(counts * (rates_hz >= _MIN_TRACKING_RATE_RATIO * used_hz.max()))
    duration_s = (counts / rates_hz).sum()
    return RecordTiming(
        float(rates_hz[dominant_index]), used_hz.min(), duration_s, not np.ptp(used_hz)
    )


def _derive_timing_from_timestamps(iter_chunks: ChunkReader) -> RecordTiming | None:
    """Return the timing that the timestamps imply, or None unless they strictly increase."""
    nominal_step_s, max_step_s, duration_s, last_s = math.inf, 0.0, 0.0, list[float]()
    for chunk in iter_chunks():
        steps_s = np.diff(np.append(last_s, chunk[:, 0]))
        if not (steps_s > 0).all():
            return None
        if len(steps_s):
            nominal_step_s = min(
                nominal_step_s, float(steps_s[steps_s < 1.1 * np.quantile(steps_s, 0.05)].mean())
            )
            max_step_s, duration_s = max(max_step_s, steps_s.max()), duration_s + steps_s.sum()
        last_s = [chunk[-1, 0]]
    if not 0 < duration_s < math.inf:
        return None
    with suppress(UnevenTimeError):
        timeline = fit_timeline(chunk[:, 0] for chunk in iter_chunks())
        if (
            timeline
            and len(timeline.gaps) <= _MAX_GAP_COUNT
            and _matches_timeline(timeline, iter_chunks)
        ):
            return RecordTiming(timeline.rate, timeline.rate, duration_s, True)
    return RecordTiming(float(f"{1 / nominal_step_s:.4g}"), 1 / max_step_s, duration_s, False)


def _matches_timeline(timeline: Timeline, iter_chunks: ChunkReader) -> bool:
    """Return whether all timestamps fit `timeline` to within one sample.

    This is stricter than `fit_timeline`: a computer's clock may drift further, but not a relay's.
    """
    start, low, high = 0, math.inf, -math.inf
    for chunk in iter_chunks():
        rows = np.arange(start, start := start + len(chunk))
        missing_counts = sum(count * (rows >= row) for row, count in timeline.gaps.items())
        residuals = chunk[:, 0] * timeline.rate - rows - missing_counts
        low, high = min(low, residuals.min()), max(high, residuals.max())
    return high - low <= 1


def _replace_timestamps(
    chunks: Iterator[Rows], rates_hz: Rows, segment_ends: Rows
) -> Iterator[Rows]:
    """Yield `chunks` with the optional, rounded timestamps replaced by times from `rates_hz`."""
    start, time_s, last_timestamp_s = 0, 0.0, math.nan
    for chunk in chunks:
        rows = np.arange(start, start + len(chunk))
        current_steps_s, previous_steps_s = (
            1 / rates_hz[segment_ends.searchsorted(indices, "right")]
            for indices in (rows, rows - 1)
        )
        # Relays differ on which rate applies between two segments; the timestamps resolve it.
        timestamp_steps_s = np.diff(chunk[:, 0], prepend=last_timestamp_s)
        steps_s = np.where(
            abs(timestamp_steps_s - previous_steps_s) < abs(timestamp_steps_s - current_steps_s),
            previous_steps_s,
            current_steps_s,
        )
        start, last_timestamp_s = start + len(chunk), chunk[-1, 0]
        chunk[:, 0] = time_s + steps_s.cumsum()
        time_s = chunk[-1, 0]
        yield chunk
