"""Rows of text cells, from a delimited file or a worksheet."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import webencodings

from motord_drivers.errors import InputError
from motord_drivers.files import limits
from motord_drivers.files.text.cells import classify_cell

HEAD_ROWS = 400
"""The layout is inferred from this many rows, so titles and settings must end well before."""
_READ_BYTES = 2**18
_SPACED_CELL = re.compile(r"(?:^[#%] +)?\S+(?: [(\[]\S+)?")


class TextRow(NamedTuple):
    line: int
    cells: list[str]


def iter_line_batches(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield (first line number, lines) batches of the decoded file, without line terminators."""
    with path.open("rb") as file:
        chunks = iter(lambda: file.read(_READ_BYTES), b"")
        texts, _ = webencodings.iter_decode(chunks, "utf-8")
        newlines = io.IncrementalNewlineDecoder(None, translate=True)
        line_number, remainder = 1, ""
        for text in chain(texts, ["\n"]):
            text = remainder + newlines.decode(text)
            if "\0" in text:
                line = line_number + text.count("\n", 0, text.index("\0"))
                raise InputError(f"line {line}: neither text nor a binary format that motord reads")
            lines = text.split("\n")
            if len(max_length_line := max(lines, key=len)) > limits.MAX_LINE_CHARS:
                raise InputError(
                    f"line {line_number + lines.index(max_length_line)}: longer than the limit of "
                    f"{limits.MAX_LINE_CHARS:,} characters; put each sample on its own line"
                )
            remainder = lines.pop().rstrip("\x1a")
            yield line_number, lines
            line_number += len(lines)


def split_rows(
    lines: Iterable[str], delimiter: str | None, first_line: int = 1
) -> Iterator[TextRow]:
    """Yield the non-blank `lines`, split into cells. A `delimiter` of None means whitespace."""
    if delimiter is None:
        for line_number, line in enumerate(lines, first_line):
            if cells := _SPACED_CELL.findall(line):
                yield TextRow(line_number, cells)
        return
    exhausted = False

    def iter_terminated_lines() -> Iterator[str]:
        nonlocal exhausted
        yield from (f"{line}\n" for line in lines)
        exhausted = True

    reader = csv.reader(iter_terminated_lines(), delimiter=delimiter, skipinitialspace=True)
    line_number = first_line
    try:
        for cells in reader:
            if exhausted:
                raise csv.Error("the text ended inside a cell")
            cells = [cell.strip() for cell in cells]
            if any(cells):
                yield TextRow(line_number, cells)
            line_number = first_line + reader.line_num
    except csv.Error as error:
        raise InputError(f"line {line_number}: a quotation mark is never closed") from error


def iter_lines(path: Path) -> Iterator[str]:
    return chain.from_iterable(lines for _, lines in iter_line_batches(path))


def iter_text_rows(path: Path, delimiter: str | None) -> Iterator[TextRow]:
    return split_rows(iter_lines(path), delimiter)


def read_head_rows(rows: Iterator[TextRow]) -> list[TextRow]:
    """Consume and return up to `HEAD_ROWS` of `rows`. Raise `InputError` if there are none."""
    head = []
    for row in islice(rows, HEAD_ROWS):
        limits.check_column_count(measure_row_width(row.cells))
        head.append(row)
    if not head:
        raise InputError("the file is empty")
    return head


def find_delimiter(path: Path, allow_whitespace: bool = True) -> str | None:
    """Return the column delimiter, or None for whitespace if `allow_whitespace`.

    It is inferred from the last of the first `HEAD_ROWS` lines, which follow any titles.
    """
    head = list(islice((line for line in iter_lines(path) if line.strip()), HEAD_ROWS))
    if head and (declared := re.fullmatch(r'"?sep=([,;|\t])"?', head[0])):
        return declared[1]
    body = [re.sub(r'"[^"]*"', "q", line).strip(" ") for line in head[len(head) // 2 :][-40:]]
    for delimiter in ";\t|,":
        if sum(delimiter in line for line in body) > len(body) * (0.5 if delimiter == "," else 0.7):
            if delimiter == "\t" and all(",\t" in line for line in body):
                return ","
            return ";" if delimiter == "," and _is_one_column(head, body) else delimiter
    whitespace_rows = [line.split() for line in body if allow_whitespace]
    if (
        sum(len(cells) > 1 and classify_cell(cells[-1]) == "number" for cells in whitespace_rows)
        > len(body) / 2
    ):
        return None
    return ","


def _is_one_column(head: list[str], body: list[str]) -> bool:
    """Return whether commas are decimal marks in a single column, rather than delimiters.

    They are if there is a single heading, or no heading and a value such as `-0,05`.
    """
    if not all(re.fullmatch(r"-?\d+(,\d+([eE][-+]?\d+)?)?", line) for line in body):
        return False
    headings = [line for line in head if classify_cell(line) == "text"]
    if headings:
        return "," not in headings[-1]
    return any(re.search(r"^-0,|,0\d", line) for line in head)


def measure_row_width(cells: list[str]) -> int:
    """Return the number of `cells`, excluding trailing empty ones."""
    return next((len(cells) - i for i, cell in enumerate(reversed(cells)) if cell), 0)


def check_width(row: TextRow, width: int, min_width: int) -> None:
    """Raise `InputError` if `row` has under `min_width` cells, or values beyond `width` cells."""
    if len(row.cells) < min_width or (
        len(row.cells) > width and measure_row_width(row.cells) > width
    ):
        actual_width = (
            len(row.cells) if len(row.cells) < min_width else measure_row_width(row.cells)
        )
        raise InputError(f"line {row.line}: expected {width} columns, but found {actual_width}")
