"""Reads Excel workbooks with openpyxl. Cells are then parsed like those of a CSV file."""

import warnings
from collections.abc import Iterator
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import Any

import openpyxl

from motord_drivers.files import limits
from motord_drivers.files.contents import FileContents, wrap_library_errors
from motord_drivers.files.formats.archive import check_unpacked_size
from motord_drivers.files.text.cells import AMBIGUOUS_NUMBER
from motord_drivers.files.text.grid import HEAD_ROWS, TextRow, read_head_rows
from motord_drivers.files.text.layout import find_layout

_MAX_SHEET_ROWS = 2**20
_BATCH_ROWS = 4096


def read_file(path: Path) -> FileContents:
    rows = iter_workbook_rows(path)
    head = read_head_rows(rows)
    layout = find_layout(head, "")
    body = layout.iter_data_rows(chain(head, rows))
    # Parsing XML is slow, and a sheet is small, so it is read once and cached.
    chunks = [
        layout.parse_rows(batch) for batch in iter(lambda: list(islice(body, _BATCH_ROWS)), [])
    ]
    return FileContents(
        "Excel",
        layout.columns,
        chunks.__iter__,
        sum(map(len, chunks)),
        layout.rate_hz,
        layout.label,
        locate_row=lambda row: layout.locate_row(iter_workbook_rows(path), row),
    )


def iter_workbook_rows(path: Path) -> Iterator[TextRow]:
    """Yield the rows of the first visible sheet that has a table, rather than a few notes."""
    with wrap_library_errors("Excel"), path.open("rb") as file:
        check_unpacked_size(path)
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions
            workbook = openpyxl.load_workbook(
                file, read_only=True, data_only=True, keep_links=False
            )
        with closing(workbook):
            sheets = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
            row_counts = [
                sum(1 for _ in islice(_iter_sheet_rows(sheet), HEAD_ROWS)) for sheet in sheets
            ]
            tables = (
                s
                for s, row_count in zip(sheets, row_counts, strict=True)
                if row_count > max(row_counts) / 2
            )
            for sheet in islice(tables, 1):
                yield from _iter_sheet_rows(sheet)


def _iter_sheet_rows(sheet: Any) -> Iterator[TextRow]:
    """Yield the non-empty rows of `sheet` as text cells."""
    sheet.reset_dimensions()  # some programs state them wrongly
    cells_read = 0
    for line, values in enumerate(islice(sheet.iter_rows(values_only=True), _MAX_SHEET_ROWS), 1):
        cells_read += len(values)
        limits.check_cell_count(cells_read)
        cells = [_format_cell(value) for value in values]
        if any(cells):
            yield TextRow(line, cells)


def _format_cell(value: object) -> str:
    text = "" if value is None else str(value).strip()
    # Write a numeric cell so that its point cannot be parsed as a thousands separator.
    return f"{text}0" if isinstance(value, float) and AMBIGUOUS_NUMBER.fullmatch(text) else text
