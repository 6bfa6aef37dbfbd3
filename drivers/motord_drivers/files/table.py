"""Reads tables with a header row: manifests, feature tables and trends."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from motord_drivers.errors import InputError, prefix_errors_with_path
from motord_drivers.files import limits
from motord_drivers.files.contents import CellType
from motord_drivers.files.formats.detect import ZIP_MAGIC, read_signature
from motord_drivers.files.names import is_unit
from motord_drivers.files.text.cells import (
    CellConventions,
    classify_cell,
    infer_conventions,
    is_comment,
    parse_day_month_fields,
    quote_cell,
)
from motord_drivers.files.text.grid import (
    TextRow,
    check_width,
    find_delimiter,
    iter_text_rows,
    measure_row_width,
    read_head_rows,
)

_MAX_TITLE_ROWS = 50
_SUMMARY_LABELS = ("total", "totals", "sum", "average", "mean")


@dataclass(frozen=True)
class Table:
    """A table of text cells. Column lookup by name is case-insensitive.

    Duplicate names get the suffixes `.1`, `.2` and so on.
    """

    path: Path
    names: tuple[str, ...]
    units: tuple[str, ...]
    """Each column's unit, from a row of units under the header; otherwise empty strings."""
    _rows: Sequence[TextRow]
    _delimiter: str | None
    _conventions: CellConventions

    def __len__(self) -> int:
        return len(self._rows)

    def __contains__(self, name: str) -> bool:
        return _normalize_name(name) in map(_normalize_name, self.names)

    def locate_row(self, row: int) -> str:
        """Return the path and line number of data row `row`, as the prefix of an error message."""
        return f"{self.path}: line {self._rows[row].line}"

    def get_column_index(self, name: str) -> int:
        """Return the index of column `name`. Raise `InputError` if there is none."""
        if name in self.names:
            return self.names.index(name)
        if name not in self:
            raise InputError(f"{self.path}: no column {name!r}; it has {', '.join(self.names)}")
        return [_normalize_name(column_name) for column_name in self.names].index(
            _normalize_name(name)
        )

    def get_cells(self, name: str) -> list[str]:
        """Return the cells of column `name` as NFC-normalised strings."""
        index = self.get_column_index(name)
        cells = (row.cells[index] if index < len(row.cells) else "" for row in self._rows)
        return [unicodedata.normalize("NFC", cell) for cell in cells]

    def infer_cell_type(self, name: str) -> CellType:
        """Return the most common type among the first 100 non-empty cells of column `name`."""
        type_counts = Counter(map(classify_cell, islice(filter(None, self.get_cells(name)), 100)))
        return type_counts.most_common(1)[0][0] if type_counts else "empty"

    def parse_numbers(self, name: str) -> NDArray[np.float64]:
        """Return column `name` as floats, with NaN for empty or non-finite cells.

        Raises `InputError` on any other text.
        """
        conventions = self._conventions
        if self._delimiter == ";" and not conventions.decimal_mark:
            # In locales that delimit with semicolons, 1.440 may mean 1440.
            conventions = infer_conventions(self.get_cells(name), self._delimiter)
            return self._parse_column(
                name, partial(conventions.parse_number, is_point_ambiguous=True)
            )
        return self._parse_column(name, conventions.parse_number)

    def parse_timestamps(self, name: str) -> NDArray[np.float64]:
        """Return the dates and times in column `name` as seconds since the Unix epoch."""
        cells = self.get_cells(name)
        conventions = infer_conventions(cells, self._delimiter)
        if (
            conventions.day_first is None
            and len(set(map(parse_day_month_fields, cells)) - {None}) > 1
        ):
            conventions = replace(conventions, day_first=self._infer_day_first(name, cells))
        return self._parse_column(name, conventions.parse_timestamp)

    def _infer_day_first(self, name: str, cells: Sequence[str]) -> bool:
        """Return whether the dates in `cells` put the day before the month.

        With several rows per day, the field that varies is the day. Raises `InputError` if the
        order remains ambiguous.
        """
        dates = [date for date in map(parse_day_month_fields, cells) if date]
        first_fields, second_fields = (set(part) for part in zip(*dates, strict=True))
        if 1 in (len(first_fields), len(second_fields)) and len(dates) > 2 * len(set(dates)):
            return len(second_fields) == 1
        row = next(row for row, cell in enumerate(cells) if parse_day_month_fields(cell))
        raise InputError(
            f"{self.locate_row(row)}, column {name}: "
            f"{quote_cell(cells[row])} could have the day or the "
            "month first; write dates as 2026-01-31"
        )

    def _parse_column(self, name: str, parse: Callable[[str], float]) -> NDArray[np.float64]:
        """Apply `parse` to each cell of column `name`. A bad cell raises `InputError`."""
        values = np.empty(len(self))
        for row, cell in enumerate(self.get_cells(name)):
            try:
                values[row] = parse(cell)
            except ValueError as error:
                raise InputError(f"{self.locate_row(row)}, column {name}: {error}") from None
        values[np.isinf(values)] = np.nan
        return values


def read_table(path: Path | str) -> Table:
    """Read the delimited text file or Excel workbook at `path`."""
    path = Path(path)
    with prefix_errors_with_path(path):
        is_workbook = read_signature(path).startswith(ZIP_MAGIC)
        limits.check_size(path.stat().st_size, limits.MAX_TABLE_BYTES)
        if is_workbook:
            from motord_drivers.files.formats.xlsx import iter_workbook_rows

            return _build_table(path, iter_workbook_rows(path), "")
        delimiter = find_delimiter(path, allow_whitespace=False)
        return _build_table(path, iter_text_rows(path, delimiter), delimiter)


def _build_table(path: Path, rows: Iterator[TextRow], delimiter: str | None) -> Table:
    """Build a `Table` from `rows`, without titles, comments, summaries and blank left columns."""
    head = read_head_rows(rows)
    header = _find_header_row(head)
    headings = header.cells[: measure_row_width(header.cells)]
    width = len(headings)
    if all(classify_cell(cell) != "text" for cell in headings) and not "".join(headings).isdigit():
        raise InputError(f"line {header.line}: expected the columns' names, but found values")
    body, units = [row for row in head if row.line > header.line], [""] * width
    if len(body) > 1 and _is_unit_row(body[0], body[1]):
        units = [cell.strip("()[]-") for cell in body.pop(0).cells + units][:width]
    # Trailing empty cells are often omitted, but an all-numeric row must have the full width.
    is_numeric = body and all(classify_cell(cell) in ("number", "date") for cell in body[0].cells)
    min_width = width if is_numeric and delimiter else 1
    data_rows = []
    for row in chain(body, rows):
        if is_comment(row.cells[0]) and measure_row_width(row.cells) < max(width, 2):
            continue
        check_width(row, width, min_width)
        data_rows.append(row)
        limits.check_cell_count(len(data_rows) * width)
    while (
        data_rows and next(filter(None, data_rows[-1].cells)).lower().rstrip(":") in _SUMMARY_LABELS
    ):
        data_rows.pop()
    if not data_rows:
        raise InputError(f"line {header.line}: no rows follow the columns' names")
    blank_column_count = 0
    while not headings[blank_column_count] and not any(
        cell for r in body for cell in r.cells[blank_column_count:][:1]
    ):
        blank_column_count += 1
    if blank_column_count:
        data_rows = [TextRow(row.line, row.cells[blank_column_count:]) for row in data_rows]
    conventions = infer_conventions((cell for row in body for cell in row.cells), delimiter)
    names = _deduplicate_names(headings[blank_column_count:])
    return Table(path, names, tuple(units[blank_column_count:]), data_rows, delimiter, conventions)


def _find_header_row(head: Sequence[TextRow]) -> TextRow:
    """Return the first all-text row of at least the modal width. Titles are narrower or sparser."""
    widths = [measure_row_width(row.cells) for row in head]
    modal_width = Counter(reversed(widths[len(widths) // 2 :])).most_common(1)[0][0]
    full_width_rows = [row for row, width in zip(head, widths, strict=True) if width >= modal_width]
    full_width_rows = [
        row for row in full_width_rows if not re.search(r":$|^# |^sep=|^```", row.cells[0])
    ] or full_width_rows
    candidates = list(islice(filter(_is_all_text, full_width_rows[:_MAX_TITLE_ROWS]), 2))
    if not candidates:
        return next(row for row in head if measure_row_width(row.cells) >= min(modal_width, 2))
    first, second = candidates[0], candidates[-1]
    return (
        second if first.cells.count("") > second.cells.count("") + (not first.cells[0]) else first
    )


def _is_all_text(row: TextRow) -> bool:
    return all(classify_cell(cell) in ("text", "empty") for cell in row.cells)


def _is_unit_row(row: TextRow, next_row: TextRow) -> bool:
    """Return whether `row` lists units above the numbers in `next_row`."""
    pairs = zip(row.cells, next_row.cells, strict=False)
    unit_cells = [
        cell for cell, next_cell in pairs if classify_cell(next_cell) == "number" and cell != "-"
    ]
    has_no_values = all(classify_cell(cell) in ("text", "empty") for cell in unit_cells)
    return set(row.cells) <= {"", "-"} or (has_no_values and any(map(is_unit, unit_cells)))


def _deduplicate_names(headings: Sequence[str]) -> tuple[str, ...]:
    """Return unique column names: duplicates get `.1`, `.2`, and empty headings `column N`."""
    names: dict[str, None] = {}
    for index, heading in enumerate(headings):
        name = base = heading or f"column {index}"
        repeats = 0
        while name in names:
            repeats += 1
            name = f"{base}.{repeats}"
        names[name] = None
    return tuple(names)


def _normalize_name(name: str) -> str:
    return "_".join(unicodedata.normalize("NFKC", name).casefold().split())
