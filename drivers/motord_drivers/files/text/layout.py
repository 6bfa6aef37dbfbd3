"""Finds the samples, headings, units and settings in the first rows of a text file or sheet."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, pairwise

import numpy as np

from motord_drivers.errors import InputError
from motord_drivers.files import names
from motord_drivers.files.contents import CellType, Column, Rows
from motord_drivers.files.text.cells import (
    CellConventions,
    classify_cell,
    infer_conventions,
    is_comment,
    quote_cell,
)
from motord_drivers.files.text.grid import TextRow, check_width, measure_row_width

_RATE_SETTING = re.compile(
    rf"\W*(?:(?P<rate>{names.RATE_KEY_PATTERN})|{names.INTERVAL_KEY_PATTERN})"
    r" ?(?:[(\[](?P<unit>[\w/]+)[)\]])?[ :=]+"
    r"(?P<value>\d[\d.,]{0,30}(?:e[-+]?\d+)?) ?(?P<suffix>[\w/]*)",
    re.IGNORECASE,
)
_HERTZ_PER_UNIT = {
    prefix + unit: factor
    for prefix, factor in {"": 1.0, "k": 1e3, "m": 1e6, "g": 1e9}.items()
    for unit in ("hz", "s/s", "sa/s", "sps", "samples/s")
}
_SUMMARY = re.compile(
    r"(?:.* )?(?:rms|min|max|minimum|maximum|mean|avg|average|median|peak|p-p|total|sum|std|stdev"
    r"|offset|gain|scale|range)\.?(?: .*|:)?",
    re.IGNORECASE,
)
_NAMES_SETTING = re.compile(r"(?:trace|channel|signal) ?(?:name|data)s?\W*", re.IGNORECASE)
_UNITS_SETTING = re.compile(r"(?:v|vertical|y|channel)?[ _]?units?(?:_label)?\W*", re.IGNORECASE)
_MAX_NUMERIC_SETTING_ROWS = 3
"""Up to this many numeric rows above a recognised header are settings, not samples."""
_BLANK = Column(cell_type="empty")
_TEKTRONIX_SETTINGS_COLUMNS = 3


@dataclass(frozen=True)
class TextLayout:
    """The first data line, columns and number format of a text file or worksheet."""

    first_line: int
    columns: Sequence[Column]
    min_width: int
    conventions: CellConventions
    rate_hz: float | None = None
    label: str | None = None
    allows_extra_cells: bool = False
    """Whether a row may have extra cells, such as a comment, after the last column."""

    def iter_data_rows(self, rows: Iterable[TextRow]) -> Iterator[TextRow]:
        """Yield the sample rows of `rows`, skipping the preamble, comments and summary rows."""
        has_label_column = (
            next((column.cell_type for column in self.columns if not column.is_blank), "") == "text"
        )
        for row in rows:
            is_summary = not has_label_column and _is_summary_row(row)
            if row.line >= self.first_line and not (is_comment(row.cells[0]) or is_summary):
                yield row

    def locate_row(self, rows: Iterable[TextRow], index: int) -> str:
        """Return `line N` for the data row at `index`, for an error message."""
        row = next(islice(self.iter_data_rows(rows), index, None), None)
        return f"line {row.line}" if row else "the end"

    def parse_rows(self, rows: Iterable[TextRow]) -> Rows:
        """Parse the data rows cell by cell into an array.

        This slow path accepts every number format, and reports a bad cell's line and column.
        """
        width = len(self.columns)
        parsers = [
            (
                index,
                self.conventions.parse_timestamp
                if column.cell_type == "date"
                else self.conventions.parse_number,
            )
            for index, column in enumerate(self.columns)
            if column.cell_type != "text" and not column.is_blank
        ]
        table = []
        for row in self.iter_data_rows(rows):
            if not self.allows_extra_cells:
                check_width(row, width, self.min_width)
            values = [math.nan] * width
            for index, parse in parsers:
                try:
                    values[index] = parse(row.cells[index] if index < len(row.cells) else "")
                except ValueError as error:
                    raise InputError(f"line {row.line}, column {index + 1}: {error}") from None
            table.append(values)
        return np.array(table).reshape(-1, width)


def find_layout(head: Sequence[TextRow], delimiter: str | None) -> TextLayout:
    """Infer the layout from the first rows, `head`.

    `delimiter` is None for whitespace, and empty for a worksheet.
    """
    cell_types = _infer_column_types(head)
    if head[0].cells[0] == "Record Length" and len(cell_types) > _TEKTRONIX_SETTINGS_COLUMNS + 1:
        return _build_tektronix_layout(head, delimiter)
    value_indices = [
        index for index, cell_type in enumerate(cell_types) if cell_type in ("number", "date")
    ]
    start = _find_first_data_row(head, cell_types, value_indices)
    preamble_rows, body = [row for row in head[:start] if not _is_summary_row(row)], head[start:]
    units = _pop_units(preamble_rows, value_indices)
    headings = _pop_headings(preamble_rows, value_indices)
    if not headings:
        headings, units = units, []
    conventions = infer_conventions((cell for row in body for cell in row.cells), delimiter)
    rigol_step, headings = _extract_rigol_step(headings, units)
    rate_hz = _parse_rate_setting([*preamble_rows, TextRow(0, ["dt", rigol_step])], conventions)
    if headings and delimiter:
        check_width(body[0], len(headings), 0)
    cell_types += ["empty"] * (measure_row_width(headings) - len(cell_types))
    # Settings name the channels where headings are absent or not unique.
    are_distinct = headings and len({*headings} - {""}) == len(headings) - headings.count("")
    stated_names = (
        [] if are_distinct else _find_channel_setting(preamble_rows, _NAMES_SETTING, value_indices)
    )
    stated_units = _find_channel_setting(preamble_rows, _UNITS_SETTING, value_indices)
    columns = []
    for index, cell_type in enumerate(cell_types):
        heading, unit_cell, stated_name, stated_unit = (
            "".join(row[index : index + 1]) for row in (headings, units, stated_names, stated_units)
        )
        name, unit = names.split_unit(heading.lstrip("#%"))
        unit = unit_cell.strip("()[]-") or unit or stated_unit
        columns.append(Column(stated_name or name, unit, cell_type))
    # A worksheet does not store the empty cells at the end of a row.
    min_width = len(columns) if delimiter != "" else 1
    return TextLayout(
        body[0].line, columns, min_width, conventions, rate_hz, _parse_label(head[:start])
    )


def _find_first_data_row(
    head: Sequence[TextRow], cell_types: Sequence[CellType], value_indices: Sequence[int]
) -> int:
    """Return the index in `head` of the first sample row.

    A malformed row directly above the samples counts as one, so that parsing reports it.
    """
    matching_indices = [
        index
        for index, row in enumerate(head)
        if _matches_column_types(row, cell_types, value_indices)
    ]
    if not matching_indices:
        row = head[len(head) // 2]  # past any titles and headings
        cell = next((cell for cell in row.cells if classify_cell(cell) == "text"), row.cells[0])
        raise InputError(
            f"line {row.line}: {quote_cell(cell)} is not a number, and no samples follow"
        )

    def is_heading(index: int) -> bool:
        return (
            index >= 0
            and _is_recognised_header(head[index])
            and len(head[index].cells) >= len(cell_types)
        )

    heading_index = next(
        filter(is_heading, range(matching_indices[: _MAX_NUMERIC_SETTING_ROWS + 1][-1])), -1
    )
    start = next(index for index in matching_indices if index > heading_index)
    if _is_default_pandas_header(head[start : start + 2]):
        return start + 1
    while start and _has_leading_value(head[start - 1], cell_types, value_indices):
        start -= 1
    # A row with a label is a setting, except in positions where only samples are valid.
    row = head[start - 1]
    if start and not (
        is_comment(row.cells[0]) or _is_summary_row(row) or _is_recognised_header(row)
    ):
        if is_heading(start - 2):
            return start - (not (_is_unit_row(row, value_indices) or _is_separator_row(row)))
        fractions = [re.fullmatch(r"[-+]?\d*[.,]\d+", cell) for cell in row.cells]
        if start == 1 and measure_row_width(row.cells) == len(cell_types) > 2 and any(fractions):
            return 0
    return start


def _get_first_cell(row: TextRow) -> str:
    """Return the first non-empty cell of `row`, or an empty string."""
    return next(filter(None, row.cells), "")


def _is_summary_row(row: TextRow) -> bool:
    """Return whether `row` is a labelled statistic, such as `RMS,7.07,7.07`."""
    first_cell = _get_first_cell(row)
    if not (first_cell[:1].isalpha() and _SUMMARY.fullmatch(first_cell[:40])):
        return False
    return all(classify_cell(cell) != "text" for cell in row.cells if cell != first_cell) and any(
        cell not in ("", first_cell) for cell in row.cells
    )


def _is_setting_row(row: TextRow) -> bool:
    """Return whether `row` is a key with values, not a header with channels numbered 1, 2, 3."""
    key, *values = filter(None, row.cells)
    if not values:
        return bool(_RATE_SETTING.match(key))
    if _RATE_SETTING.match(" ".join((key, *values))) or _NAMES_SETTING.fullmatch(key):
        return True
    if all(map(names.is_unit, (key, *values))):
        return False  # a row of units, where a dash would parse as a missing number
    if "unit" in key.lower() and all(map(names.is_unit, values)):
        return True
    if classify_cell(key) != "text" or any(classify_cell(cell) == "text" for cell in values):
        return False
    has_channel_numbers = _is_time_or_role_name(key) or values[0] in ("0", "1")
    return not (has_channel_numbers and all(map(str.isdigit, values)))


def _is_recognised_header(row: TextRow) -> bool:
    """Return whether `row` has no numbers or dates, and names time or a role in some cell."""
    has_recognised_name = any(map(_is_time_or_role_name, row.cells))
    return has_recognised_name and not any(
        classify_cell(cell) in ("number", "date") for cell in row.cells
    )


def _is_time_or_role_name(heading: str) -> bool:
    name, _ = names.split_unit(heading)
    return names.is_time_name(name) or names.infer_role(name) is not None


def _infer_column_types(head: Sequence[TextRow]) -> list[CellType]:
    """Return each column's cell type, from the last numeric rows of the modal width in `head`."""
    rows = [row.cells for row in head if not is_comment(row.cells[0])][-60:]
    cell_types = [
        [classify_cell(cell) for cell in cells[: measure_row_width(cells)]] for cells in rows
    ]
    cell_types = [row for row in cell_types if "number" in row]
    if not cell_types:
        return []
    # In a short file, settings such as `Sample Interval,1e-3` can outnumber the samples.
    cell_types = [
        row
        for row in cell_types
        if next(cell_type for cell_type in row if cell_type != "empty") != "text"
    ] or cell_types
    width = Counter(map(len, cell_types)).most_common(1)[0][0]
    columns = zip(*(row for row in cell_types if len(row) == width), strict=True)
    return [_choose_column_type(Counter(column)) for column in columns]


def _choose_column_type(counts: Counter[CellType]) -> CellType:
    """Return a column's type from its cell type `counts`, tolerating a minority of text cells."""
    if counts["text"] > 3 * (counts["number"] + counts["date"]):
        return "text"
    order: tuple[CellType, ...] = ("date", "number", "text", "empty")
    return next(cell_type for cell_type in order if counts[cell_type])


def _matches_column_types(
    row: TextRow, cell_types: Sequence[CellType], value_indices: Sequence[int]
) -> bool:
    """Return whether `row` has a value or an empty cell at all `value_indices`, and no label."""
    if not value_indices or len(row.cells) <= value_indices[-1] or is_comment(row.cells[0]):
        return False
    actual_types = [
        classify_cell(cell) if cell not in ("-", "--") else "text" for cell in row.cells
    ]
    margin = zip(actual_types, cell_types[: value_indices[0]], strict=False)
    if ("text", "empty") in margin or "number" not in actual_types:
        return False
    return all(actual_types[index] in (cell_types[index], "empty") for index in value_indices)


def _has_leading_value(
    row: TextRow, cell_types: Sequence[CellType], value_indices: Sequence[int]
) -> bool:
    """Return whether `row` matches `cell_types` up to and including the first value column."""
    first_index = value_indices[0]
    actual_types = [
        classify_cell(cell) if cell not in ("-", "--") else "text"
        for cell in row.cells[: first_index + 1]
    ]
    if actual_types != cell_types[: first_index + 1]:
        return False
    return (
        actual_types[first_index] == "number" or measure_row_width(row.cells) > first_index + 1
    )  # a lone date is a title


def _is_default_pandas_header(rows: Sequence[TextRow]) -> bool:
    """Return whether `rows[0]` is `0,1,2`, the header that pandas writes for unnamed columns."""
    cells = [cell for cell in rows[0].cells if cell]
    is_sequence = len(cells) > 1 and cells == [str(n) for n in range(len(cells))]
    return is_sequence and any("." in cell for cell in rows[-1].cells[1:])


def _is_separator_row(row: TextRow) -> bool:
    """Return whether `row` has no letters or digits, as in `----,--`."""
    return not any(map(str.isalnum, "".join(row.cells)))


def _is_unit_row(row: TextRow, value_indices: Sequence[int]) -> bool:
    """Return whether a third or more of the value cells are units, and none names a role."""
    cells = [cell for index, cell in enumerate(row.cells) if cell and index in value_indices]
    non_unit_cells = [cell for cell in cells if not names.is_unit(cell)]
    return (
        bool(cells)
        and len(non_unit_cells) <= len(cells) * 2 / 3
        and not any(map(_is_time_or_role_name, non_unit_cells))
    )


def _pop_units(preamble_rows: list[TextRow], value_indices: Sequence[int]) -> list[str]:
    """Remove and return the cells of the last preamble row if it lists units; else return []."""
    is_units = (
        preamble_rows
        and _is_unit_row(preamble_rows[-1], value_indices)
        and not _is_setting_row(preamble_rows[-1])
    )
    return preamble_rows.pop().cells if is_units else []


def _find_channel_setting(
    settings: Sequence[TextRow], key: re.Pattern[str], value_indices: Sequence[int]
) -> list[str]:
    """Return the per-column values of the last setting whose key matches `key`, or [].

    Such a row has its key in the time column, and a value in each channel's column.
    """
    for row in reversed(settings):
        if (
            key.fullmatch(first_cell := _get_first_cell(row))
            and measure_row_width(row.cells) > value_indices[-1]
        ):
            return ["" if cell == first_cell else cell for cell in row.cells]
    return []


def _pop_headings(preamble_rows: list[TextRow], value_indices: Sequence[int]) -> list[str]:
    """Remove the header from `preamble_rows` and return its cells, or [] if there is none."""
    for index, row in reversed(list(enumerate(preamble_rows))):
        cells = row.cells
        named_count = sum(
            bool(cell) for column, cell in enumerate(cells) if column in value_indices
        )
        covers_columns = len(cells) > value_indices[-1] and (
            named_count > len(value_indices) / 2 or not cells[0]
        )
        if not _is_separator_row(row) and (
            covers_columns or (measure_row_width(cells) > 1 and _is_recognised_header(row))
        ):
            return [] if _is_setting_row(row) else preamble_rows.pop(index).cells
        if not _is_separator_row(row) and not is_comment(cells[0]):
            break
    return []


def _extract_rigol_step(headings: list[str], units: list[str]) -> tuple[str, list[str]]:
    """Return the sample interval that Rigol scopes put in the header, and the corrected headings.

    The interval is an empty string for any other header.
    """
    for index, pair in enumerate(pairwise(heading.lower() for heading in headings)):
        rest = ["", "", *headings[index + 2 :]]
        if pair == ("start", "increment") and index:
            return "".join(units[index + 1 : index + 2]), ["Sequence", *headings[1:index], *rest]
        if pair[0].startswith("t0") and pair[1].startswith("tinc"):
            return pair[1].partition("=")[2], [*headings[:index], *rest]
    return "", headings


def _parse_rate_setting(settings: Sequence[TextRow], conventions: CellConventions) -> float | None:
    """Return the sample rate in Hz from the first rate or interval in `settings`, or None."""
    for row in settings:
        cells = list(filter(None, row.cells))  # a setting may be repeated for each channel
        if match := _RATE_SETTING.fullmatch(" ".join(" ".join(dict.fromkeys(cells[:3])).split())):
            unit = (match["suffix"] or match["unit"] or "").casefold()
            with suppress(ValueError, KeyError, ZeroDivisionError):
                value = conventions.parse_number(match["value"])
                if match["rate"]:
                    return value * _HERTZ_PER_UNIT[unit or "hz"] or None
                return 1 / (value * names.SECONDS_PER_UNIT[unit or "s"])
    return None


def _parse_label(titles: Sequence[TextRow]) -> str | None:
    """Return the label from the `# label:` comment that `RecordingWriter` writes, or None."""
    for row in titles:
        if row.cells[0].startswith('# label: "'):
            with suppress(ValueError):
                return str(json.loads(row.cells[0].removeprefix("# label: ")))
    return None


def _build_tektronix_layout(head: Sequence[TextRow], delimiter: str | None) -> TextLayout:
    """Return the layout of a Tektronix TDS or TBS file, with settings left of each channel."""
    columns = []
    for left in range(0, measure_row_width(head[0].cells), _TEKTRONIX_SETTINGS_COLUMNS + 3):
        settings = {row.cells[left]: row.cells[left + 1] for row in head if row.cells[left + 1 :]}
        signal = Column(settings.get("Source", ""), settings.get("Vertical Units", ""))
        time = _BLANK if left else Column("time", "s")
        columns += [*[_BLANK] * _TEKTRONIX_SETTINGS_COLUMNS, time, signal, _BLANK]
    conventions = infer_conventions((cell for row in head for cell in row.cells[3:5]), delimiter)
    return TextLayout(head[0].line, columns[:-1], len(columns) - 1, conventions)
