"""`motord info`: a recording's format, channels and statistics."""

import json
from pathlib import Path
from typing import Any

import click
import numpy as np

from motord.cli.options import add_recording_options
from motord.text import escape_unprintable, format_table
from motord_drivers.files import Recording, open_recording

_STATISTICS = ("first", "min", "max", "mean", "rms")


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@add_recording_options
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(
    file: Path, channels: str | None, rate: float | None, scale: str | None, as_json: bool
) -> None:
    """Show a recording's format, channels and statistics. It need not be of a motor."""
    summary = _summarize_recording(
        open_recording(file, channels=channels, rate_hz=rate, scale=scale)
    )
    click.echo(json.dumps(summary, allow_nan=False) if as_json else _format_summary(summary))


def _summarize_recording(recording: Recording) -> dict[str, Any]:
    rate_hz = recording.rate_hz_or_none
    return {
        "format": recording.format,
        "label": recording.label,
        "rate_hz": rate_hz,
        "samples": recording.sample_count,
        "duration_s": recording.sample_count / rate_hz if rate_hz else None,
        "time_column": recording.time_column,
        "channels": [
            {"column": c.column, "name": c.name, "unit": c.unit or None, "role": c.role}
            | statistics
            for c, statistics in zip(
                recording.channels, _compute_statistics(recording), strict=True
            )
        ],
        "notes": [*([] if rate_hz else [recording.no_rate_reason]), *recording.notes],
    }


def _compute_statistics(recording: Recording) -> list[dict[str, float | None]]:
    """Return `_STATISTICS` and the count of missing (NaN) samples for each channel."""
    channel_count = len(recording.channels)
    first, low, high = np.full((3, channel_count), np.nan)
    count, total, sum_of_squares = np.zeros((3, channel_count))
    for index, block in enumerate(recording.iter_blocks()):
        if index == 0:
            first = block[:, 0]
        low = np.fmin(low, np.fmin.reduce(block, axis=1))
        high = np.fmax(high, np.fmax.reduce(block, axis=1))
        values = block.astype(np.float64)
        missing = np.isnan(block)
        values[missing] = 0
        count += block.shape[1] - np.array([np.count_nonzero(row) for row in missing])
        total += values.sum(axis=1)
        sum_of_squares += np.vecdot(values, values)
    with np.errstate(invalid="ignore"):
        table = np.stack((first, low, high, total / count, np.sqrt(sum_of_squares / count)), axis=1)
    return [
        dict(
            zip(_STATISTICS, map(_round_to_float32, row), strict=True),
            missing=recording.sample_count - int(n),
        )
        for row, n in zip(table, count, strict=True)
    ]


def _round_to_float32(value: float) -> float | None:
    """Return the shortest decimal that round-trips as float32, or None for NaN.

    Samples are float32, so 0.969 would otherwise print as 0.968999981880188.
    """
    return None if np.isnan(value) else float(str(np.float32(value)))


def _format_summary(summary: dict[str, Any]) -> str:
    header = f"{summary['format']}, {summary['samples']:,} samples"
    if summary["rate_hz"]:
        header += f" at {summary['rate_hz']:,.10g} Hz, {summary['duration_s']:.6g} s"
    lines = [header]
    if summary["label"]:
        lines.append(f"Label: {_format_value(summary['label'])}")
    if summary["time_column"] is not None:
        lines.append(f"Time is in column {summary['time_column']}.")
    headings = ["column", "name", "role", "unit", *_STATISTICS, "missing"]
    table = [headings, *([_format_value(c[key]) for key in headings] for c in summary["channels"])]
    lines += ["", *format_table(table)]
    if summary["notes"]:
        lines += ["", *(f"Note: {_format_value(note)}" for note in summary["notes"])]
    return "\n".join(lines)


def _format_value(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    return "-" if value is None else escape_unprintable(str(value))
