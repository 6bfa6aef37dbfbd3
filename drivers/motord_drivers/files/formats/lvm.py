"""Reads LabVIEW measurement files: text in segments, each with an optional header."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from itertools import groupby, islice
from pathlib import Path

import numpy as np

from motord_drivers.errors import InputError
from motord_drivers.files import limits
from motord_drivers.files.contents import Column, FileContents, Rows
from motord_drivers.files.formats import delimited
from motord_drivers.files.names import is_diagnostic_signal, split_unit
from motord_drivers.files.text.cells import CellConventions, infer_conventions, quote_cell
from motord_drivers.files.text.grid import (
    HEAD_ROWS,
    iter_line_batches,
    iter_lines,
    measure_row_width,
    split_rows,
)
from motord_drivers.files.text.layout import TextLayout

_X_HEADING = "X_Value"
_TEXT_LINE = re.compile(r'[ "]*(?!nan|inf)[^\W\d]|[ "]*\*', re.IGNORECASE)
_SETTINGS = ("Samples", "Date", "Time", "Y_Unit_Label", "X_Dimension", "X0", "Delta_X")
_DELTA_X_DECIMALS = 6
_NEGLIGIBLE_ROUNDING = 0.001
# Up to 25 kHz, no other common rate has the same rounded Delta_X as a round one such as 10 kHz.
_MAX_ROUNDING = 0.0125
_WORD_CHARACTER = re.compile(r"\w")


@dataclass(frozen=True)
class SegmentHeader:
    """The settings and headings of one segment, keyed by each row's first cell."""

    line: int
    """Line number of the header's last row, which has the headings."""
    rows: dict[str, list[str]]

    def get_setting(self, key: str, column: int) -> str:
        """Return setting `key` for the channel in `column`, from that column or its X column."""
        cells = self.rows.get(key, [])
        if self.rows[_X_HEADING][column - 1] == _X_HEADING and not any(cells[column:][:1]):
            column -= 1
        return "".join(cells[column : column + 1]) if column > 0 else ""

    def parse_numeric_setting(self, key: str, column: int) -> float:
        """Return setting `key` for the channel in `column` as a float, or NaN."""
        with suppress(ValueError):
            return float(self.get_setting(key, column).replace(",", "."))
        return math.nan

    def parse_start_time_s(self, column: int) -> float:
        """Return the Date and Time settings of the channel in `column` as Unix time, or NaN."""
        with suppress(ValueError):
            timestamp = f"{self.get_setting('Date', column)} {self.get_setting('Time', column)}"
            return CellConventions().parse_timestamp(timestamp)
        return math.nan


def read_file(path: Path) -> FileContents:
    """Open a LabVIEW measurement file, with its segments joined on one time axis."""
    limits.check_size(path.stat().st_size, limits.MAX_TEXT_BYTES)
    head_text = "\n".join(islice(iter_lines(path), HEAD_ROWS))
    separator = re.search(r'Writer_Version"? *([\t,;|])', head_text)
    delimiter = separator[1] if separator else "\t"
    sections = _iter_sections(path, delimiter)
    header = next(sections, None)
    first_run = next(
        (section for section in sections if isinstance(section, tuple) and any(section[1])), None
    )
    if not isinstance(header, SegmentHeader) or first_run is None:
        raise InputError("the file holds no samples")
    rows = list(split_rows(first_run[1][:HEAD_ROWS], delimiter))
    columns, reference_index, notes, omissions = _build_columns(header)
    has_x = any(row.cells[0] for row in rows)
    step_s = header.parse_numeric_setting("Delta_X", reference_index)
    if not (has_x or 0 < step_s < math.inf):
        raise InputError(f"line {header.line}: neither an X column nor Delta_X gives the time")
    step_text = header.get_setting("Delta_X", reference_index)
    rounding_fraction = 0 if has_x else _compute_rounding_fraction(step_text)
    cells = [cell for row in rows for cell in row.cells[: len(columns)]]
    # LabVIEW writes no thousands separators, so any comma in a number is its decimal mark.
    decimal_mark = infer_conventions(cells, ";").decimal_mark or "."
    time_column = max(
        index
        for index, name in enumerate(header.rows[_X_HEADING][:reference_index])
        if name == _X_HEADING
    )
    columns[time_column] = Column(_X_HEADING, "s", is_computed=not has_x)
    parsed_columns = [
        Column(cell_type="empty") if column.is_computed else column for column in columns
    ]
    layout = TextLayout(
        1, parsed_columns, 1, CellConventions(decimal_mark), allows_extra_cells=True
    )

    def iter_chunks() -> Iterator[Rows]:
        """Yield rows on one time axis, so that a pause between segments becomes a gap."""
        start_s, count, shift_s = 0.0, 0, 0.0
        segment, first_s, last_s = header, 0.0, -math.inf
        for section in _iter_sections(path, delimiter):
            if isinstance(section, SegmentHeader):
                segment_step_s = (last_s - first_s) / (count - 1) if count > 1 else step_s
                start_s += _compute_segment_interval_s(
                    segment, section, reference_index, count * segment_step_s, rounding_fraction
                )
                segment, count = section, 0
                continue
            chunk = delimited.parse_lines(section[1], section[0], layout, delimiter)
            if not len(chunk):
                continue
            times_s = chunk[:, time_column]
            if not has_x:
                times_s[:] = start_s + step_s * np.arange(count, count + len(chunk))
            elif not count and times_s[0] + shift_s <= last_s:  # X restarts in each segment
                shift_s = start_s
            times_s += shift_s
            first_s = first_s if count else times_s[0]
            count, last_s = count + len(chunk), times_s[-1]
            yield chunk

    # Delta_X has only six decimals, so an X column gives the more exact rate.
    rate_hz = None if has_x else 1 / step_s
    no_rate_reason = None
    if rate_hz and rounding_fraction > _NEGLIGIBLE_ROUNDING:
        rate_range = (
            f"Delta_X is rounded to {step_text}, so the sample rate is between "
            f"{rate_hz / (1 + rounding_fraction):,.0f} and "
            f"{rate_hz / (1 - rounding_fraction):,.0f} Hz"
        )
        if rounding_fraction <= _MAX_ROUNDING and round(rate_hz, 6) % 100 == 0:
            notes.append(f"{rate_range}; {rate_hz:,.0f} Hz is assumed unless --rate is given")
        else:
            no_rate_reason = f"{rate_range}; give --rate or rate_hz"
    return FileContents(
        "LabVIEW",
        columns,
        iter_chunks,
        None,
        rate_hz,
        notes=notes,
        omissions=omissions,
        no_rate_reason=no_rate_reason,
    )


def _compute_rounding_fraction(step_text: str) -> float:
    """Return the largest relative error of the Delta_X in `step_text` that rounding can cause."""
    step_s = Decimal(step_text.replace(",", "."))
    exponent = min(int(step_s.as_tuple().exponent), -_DELTA_X_DECIMALS)
    return float(Decimal("0.5").scaleb(exponent) / step_s)


def _build_columns(header: SegmentHeader) -> tuple[list[Column], int, list[str], list[str]]:
    """Return the columns, the index of the first at the highest rate, notes and omissions."""
    headings = header.rows[_X_HEADING]
    headings = headings[: measure_row_width(headings)]
    if not any(header.get_setting(key, len(headings) - 1) for key in _SETTINGS):
        headings = headings[:-1]  # drop the comment column
    limits.check_column_count(len(headings))
    channels = [index for index, name in enumerate(headings) if name != _X_HEADING]
    nonempty_indices = [
        index for index in channels if header.parse_numeric_setting("Samples", index) != 0
    ]
    if not nonempty_indices:
        raise InputError("the file holds no samples")
    reference_index = min(
        nonempty_indices, key=lambda index: header.parse_numeric_setting("Delta_X", index)
    )
    if (dimension := header.get_setting("X_Dimension", reference_index)) not in ("", "Time"):
        raise InputError(f"its X axis is {quote_cell(dimension)}, not time; save the waveforms")
    columns, notes, omissions = (
        [Column(cell_type="empty")] * len(headings),
        list[str](),
        list[str](),
    )
    for index in channels:
        name, unit = split_unit(headings[index])
        unit = header.get_setting("Y_Unit_Label", index) or unit
        if index not in nonempty_indices:
            notes.append(f"{name} has no samples")
        elif header.get_setting("Delta_X", index) in (
            "",
            header.get_setting("Delta_X", reference_index),
        ):
            columns[index] = Column(name, unit)
        else:
            messages = omissions if is_diagnostic_signal(name, unit) else notes
            messages.append(f"{name} has another sample rate, and is not read")
    return columns, reference_index, notes, omissions


def _compute_segment_interval_s(
    previous_header: SegmentHeader,
    next_header: SegmentHeader,
    reference_index: int,
    length_s: float,
    rounding_fraction: float,
) -> float:
    """Return the seconds between the starts of two segments, at least `length_s`.

    It comes from X0 if that advances, and otherwise from the Date and Time settings.
    """
    if any(
        next_header.rows.get(key) != previous_header.rows.get(key)
        for key in (_X_HEADING, "Delta_X")
    ):
        raise InputError(
            f"line {next_header.line}: "
            "this segment has other channels or another rate than the one "
            "before; save each to a file of its own"
        )
    elapsed_s = next_header.parse_numeric_setting(
        "X0", reference_index
    ) - previous_header.parse_numeric_setting("X0", reference_index)
    if not elapsed_s > 0:
        elapsed_s = round(
            next_header.parse_start_time_s(reference_index)
            - previous_header.parse_start_time_s(reference_index),
            6,
        )
    return elapsed_s if elapsed_s > (1.01 + rounding_fraction) * length_s else length_s


def _iter_sections(path: Path, delimiter: str) -> Iterator[SegmentHeader | tuple[int, list[str]]]:
    """Yield segment headers, and (first line number, lines) for each run of sample lines."""
    settings: dict[str, list[str]] = {}
    header_start_line, in_special, in_samples = 0, False, False
    for line_number, batch in iter_line_batches(path):
        for is_text, run in groupby(batch, lambda line: bool(_TEXT_LINE.match(line))):
            lines = list(run)
            if is_text:
                for row in split_rows(lines, delimiter, line_number):
                    key = row.cells[0]
                    in_samples = in_samples and (in_special or key == "***Start_Special***")
                    if in_special or key == "***Start_Special***":
                        in_special = key != "***End_Special***"
                    elif key == _X_HEADING:
                        settings[key] = row.cells
                        yield SegmentHeader(row.line, dict(settings))
                        header_start_line, in_samples = 0, True
                    else:
                        header_start_line = header_start_line or row.line
                        if key in _SETTINGS:
                            settings[key] = row.cells
            elif in_samples and not in_special:
                # A line of bare tabs ends a segment, and would force cell-by-cell parsing.
                yield line_number, lines if lines[-1].strip(delimiter) else lines[:-1]
            elif (
                _X_HEADING in settings
                and not in_special
                and any(map(_WORD_CHARACTER.search, lines))
            ):
                raise InputError(
                    f"line {header_start_line}: neither samples nor a whole segment header"
                )
            line_number += len(lines)
