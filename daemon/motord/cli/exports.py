"""Writes HTML reports and CSV exports, without overwriting unrelated files."""

import csv
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from tempfile import TemporaryFile

import click

from motord.text import escape_formula_cells
from motord_drivers.errors import InputError, prefix_errors_with_path

HTML_SUFFIXES = "", ".html", ".htm"
REPORT_MARKER = b"motord report</title>"
HEAD_BYTES = 4096

HeaderPrefix = tuple[str, str]
"""The first two column names of an export, which distinguish it from a user's own CSV file."""
HISTORY_HEADER: HeaderPrefix = "time", "motor"
PERIOD_HEADER: HeaderPrefix = "motor", "description"
ROUTE_HEADER: HeaderPrefix = "recording", "motor"


def check_report_path(option: str, path: Path) -> None:
    """Raise `InputError` if `path` holds something other than a report, or has a non-HTML suffix.

    Call it before the analysis, so that a mistyped name fails early and destroys no file.
    """
    if (head := _read_head(path)) and REPORT_MARKER not in head:
        raise InputError(f"{option} would overwrite {path}, which is not a report")
    if path.suffix.lower() not in HTML_SUFFIXES:
        raise InputError(f"{option}: a report is HTML, so name it {path.stem}.html")


def check_csv_path(path: str, header_prefix: HeaderPrefix) -> None:
    """Raise `InputError` if `path` is non-empty and not an export with `header_prefix`."""
    if path != "-" and _read_head(Path(path)) and not is_export(Path(path), header_prefix):
        raise InputError(f"--csv would overwrite {path}, which is not an earlier export")


def is_export(path: Path, header_prefix: HeaderPrefix) -> bool:
    """Return whether `path` starts with `header_prefix`. An empty export has one column name."""
    head, (first, second) = _read_head(path), header_prefix
    return head == f'"{first}"'.encode() or head.startswith(f'"{first}","{second}"'.encode())


def _read_head(path: Path) -> bytes:
    """Return the first `HEAD_BYTES` of `path`, stripped; empty if it is not a regular file."""
    with prefix_errors_with_path(path):
        path.parent.stat()
        if not path.is_file():
            return b""
        with path.open("rb") as file:
            return file.read(HEAD_BYTES).strip()


def write_report(path: Path, html: str) -> None:
    try:
        # The report quotes file names, which may contain undecodable bytes.
        path.write_text(html, encoding="utf-8", errors="replace")
    except OSError as error:
        raise InputError(f"{path}: cannot write the report: {error.strerror}") from None


def write_csv(path: str, header_prefix: HeaderPrefix, rows: Iterable[Mapping[str, object]]) -> None:
    """Write `rows` to `path` (`-` is standard output), with the union of their keys as columns."""
    # The columns are known only after the last row, and the rows may not fit in memory.
    with TemporaryFile("w+", encoding="utf-8") as spool:
        columns = {header_prefix[0]: None}
        for row in rows:
            columns |= dict.fromkeys(row)
            print(json.dumps(row), file=spool)
        spool.seek(0)
        with (
            prefix_errors_with_path(Path(path)),
            click.open_file(path, "w", encoding="utf-8", errors="replace") as file,
        ):
            writer = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
            writer.writerow(escape_formula_cells(columns))
            writer.writerows(
                escape_formula_cells(map(json.loads(line).get, columns)) for line in spool
            )
