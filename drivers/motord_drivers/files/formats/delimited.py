"""Reads CSV and other delimited text, with NumPy's C parser for each batch that it accepts."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from motord_drivers.files import limits
from motord_drivers.files.contents import FileContents, Rows
from motord_drivers.files.text.cells import classify_cell
from motord_drivers.files.text.grid import (
    find_delimiter,
    iter_line_batches,
    iter_text_rows,
    read_head_rows,
    split_rows,
)
from motord_drivers.files.text.layout import TextLayout, find_layout

LineBatch = tuple[int, list[str]]
"""The first line's number, and the lines."""


def read_file(path: Path) -> FileContents:
    """Infer the delimiter and layout of a delimited text file, and return its contents."""
    limits.check_size(path.stat().st_size, limits.MAX_TEXT_BYTES)
    delimiter = find_delimiter(path)
    head = read_head_rows(iter_text_rows(path, delimiter))
    layout = find_layout(head, delimiter)
    # In a double-spaced file, an empty line is no cell.
    has_empty_cell_lines = len(layout.columns) == 1 and any(
        first.line + 1 == second.line for first, second in pairwise(layout.iter_data_rows(head))
    )
    return FileContents(
        "CSV",
        layout.columns,
        lambda: iter_chunks(path, layout, delimiter, fill_empty_lines=has_empty_cell_lines),
        row_count=None,
        rate_hz=layout.rate_hz,
        label=layout.label,
        locate_row=lambda row: layout.locate_row(iter_text_rows(path, delimiter), row),
    )


def _fill_empty_lines(batches: Iterator[LineBatch], first_data_line: int) -> Iterator[LineBatch]:
    """Yield `batches` with `nan` for each empty line between two numbers of a single column."""
    empty_count = 0
    for first_line, lines in batches:
        filled, start_line = [], first_line - empty_count
        for line_number, line in enumerate(lines, first_line):
            if line_number > first_data_line and not line.strip(' "'):
                empty_count += 1
                continue
            if empty_count:
                filled += ["nan" if classify_cell(line.strip()) == "number" else ""] * empty_count
                empty_count = 0
            filled.append(line)
        yield start_line, filled


def iter_chunks(
    path: Path, layout: TextLayout, delimiter: str | None, *, fill_empty_lines: bool = False
) -> Iterator[Rows]:
    batches = iter_line_batches(path)
    if fill_empty_lines:
        batches = _fill_empty_lines(batches, layout.first_line)
    for first_line, lines in batches:
        preamble_count = max(layout.first_line - first_line, 0)
        if len(
            chunk := parse_lines(
                lines[preamble_count:], first_line + preamble_count, layout, delimiter
            )
        ):
            yield chunk


def parse_lines(
    lines: list[str], first_line: int, layout: TextLayout, delimiter: str | None
) -> Rows:
    """Parse `lines` into an array with NumPy, or cell by cell if that fails."""
    chunk = _parse_with_numpy(lines, layout, delimiter)
    return layout.parse_rows(split_rows(lines, delimiter, first_line)) if chunk is None else chunk


def _parse_with_numpy(lines: list[str], layout: TextLayout, delimiter: str | None) -> Rows | None:
    """Parse `lines` with `np.loadtxt`. Return None if they need cell-by-cell parsing."""
    lines = list(filter(None, lines))
    if not lines or not lines[0].strip(f" \t{delimiter or ''}"):
        return None
    if delimiter and lines[0].endswith(delimiter) and layout.columns[-1].cell_type == "number":
        lines = [line.rstrip(delimiter) for line in lines]
    converters: Any = {
        index: layout.conventions.parse_timestamp
        if column.cell_type == "date"
        else lambda _: np.nan
        for index, column in enumerate(layout.columns)
        if column.cell_type in ("date", "text") or column.is_blank
    }
    if layout.conventions.decimal_mark == ",":
        text = "\n".join(lines)
        if delimiter == "," or "." in text:
            return None
        lines = text.replace(",", ".").split("\n")
    try:
        chunk = np.loadtxt(
            lines,
            delimiter=delimiter,
            comments=None,
            quotechar='"',
            ndmin=2,
            converters=converters,
            usecols=range(len(layout.columns)) if layout.allows_extra_cells else None,
        )
    except ValueError:
        return None
    return chunk if chunk.shape == (len(lines), len(layout.columns)) else None
