"""Parses numbers and dates in the formats of different locales and spreadsheets."""

import math
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache

from motord_drivers.files.contents import CellType

_MISSING_MARKERS = {"", "-", "--", "na", "n/a", "#n/a", "null", "none", "nan", "-nan", "∞", "-∞"}
_GROUPED_NUMBER = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(?:[{group} '\xa0\u202f]\d{{3}})+(?:[{mark}]\d*)?")
    for mark, group in (".,", ",.")
}
AMBIGUOUS_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_DATE_PATTERN = r"(\d{1,4})[-/. ](\d{1,2}|[a-z]{3,9})[-/. ](\d{1,4})"
_TIME_PATTERN = r"(\d{1,2}):(\d\d)(?::(\d\d?(?:[.,]\d+)?))? ?([ap]m)?"
_TIMESTAMP = re.compile(
    rf"(?:{_DATE_PATTERN})?[t ,_]{{0,3}}(?:{_TIME_PATTERN} ?(z|utc|[+-]\d\d(?::?\d\d)?)?)?"
)
_MINUTES_SECONDS = re.compile(r"(\d\d?):(\d\d[.,]\d+)")  # Excel's format for fractional seconds
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")


@dataclass(frozen=True)
class CellConventions:
    """A file's decimal mark and date order. A field is None if the cells do not determine it."""

    decimal_mark: str | None = None
    day_first: bool | None = None

    def parse_number(self, cell: str, is_point_ambiguous: bool = False) -> float:
        """Return `cell` as a float, or NaN for a missing value. Raise `ValueError` otherwise.

        With `is_point_ambiguous` and no known decimal mark, `1.440` is rejected as `1,440` is.
        """
        if self.decimal_mark != "," and "_" not in cell and not is_point_ambiguous:
            try:
                return float(cell)
            except ValueError:
                pass
        text = (
            unicodedata.normalize("NFKC", cell).strip().lstrip("'").replace("\N{MINUS SIGN}", "-")
        )
        if text.lower() in _MISSING_MARKERS:
            return math.nan
        if (
            not self.decimal_mark
            and (is_point_ambiguous or "," in text)
            and AMBIGUOUS_NUMBER.fullmatch(text)
        ):
            raise ValueError(
                f"{quote_cell(cell)} could have a decimal mark or a thousands separator; save the "
                "file with commas between columns, decimal points and no thousands separators"
            )
        mark = self.decimal_mark or _detect_decimal_mark(text) or "."
        if _GROUPED_NUMBER[mark].fullmatch(text):
            text = re.sub(rf"[^-\d{mark}]", "", text)
        try:
            return float(text.replace(mark, ".").replace("_", "?"))
        except ValueError:
            raise ValueError(f"{quote_cell(cell)} is not a number") from None

    def parse_timestamp(self, cell: str) -> float:
        """Return a date, a time of day or both as seconds since the Unix epoch; UTC by default."""
        text = " ".join(cell.lower().split())
        if text in _MISSING_MARKERS:
            return math.nan
        if match := _MINUTES_SECONDS.fullmatch(text):
            return int(match[1]) * 60 + float(match[2].replace(",", "."))
        match = _TIMESTAMP.fullmatch(text)
        if not match or not (match[1] or match[4]):
            raise ValueError(f"{quote_cell(cell)} is not a date or time")
        first_field, second_field, third_field, hours, minutes, seconds, meridiem, zone = (
            match.groups()
        )
        total_s = (
            _parse_date_s(first_field, second_field, third_field, bool(self.day_first))
            if first_field
            else 0.0
        )
        if hours:
            hour = int(hours) % 12 + 12 * (meridiem == "pm") if meridiem else int(hours)
            total_s += hour * 3600 + int(minutes) * 60 + float((seconds or "0").replace(",", "."))
        if zone and zone[0] in "+-":
            offset_s = int(zone[1:3]) * 3600 + int(zone[3:].lstrip(":") or 0) * 60
            total_s -= offset_s if zone[0] == "+" else -offset_s
        return total_s


def infer_conventions(cells: Iterable[str], delimiter: str | None) -> CellConventions:
    """Infer the decimal mark and the day/month order from `cells` and the file's `delimiter`."""
    marks, day_first, has_ambiguous_comma = set(), None, False
    for cell in cells:
        text = cell.strip().lower()
        if any(mark in text and mark not in marks for mark in ".,"):
            marks.add(_detect_decimal_mark(text))
            has_ambiguous_comma |= "," in text and bool(AMBIGUOUS_NUMBER.fullmatch(text))
        if day_first is None and (date_fields := parse_day_month_fields(text)):
            if date_fields[0] > 12 or date_fields[1] > 12:
                day_first = date_fields[0] > 12
            elif "." in text[:3] or text.endswith(("am", "pm")):
                day_first = "." in text[:3]
    marks.discard(None)
    if not marks and has_ambiguous_comma and delimiter == ";":
        # Spreadsheets delimit with semicolons in locales where the comma is the decimal mark.
        marks.add(",")
    return CellConventions(marks.pop() if len(marks) == 1 else None, day_first)


def parse_day_month_fields(cell: str) -> tuple[int, int] | None:
    """Return the first two fields of a date that ends in its year, in file order, or None."""
    match = re.match(r"\s*(\d\d?)[-/.](\d\d?)[-/.]\d\d(?:\d\d)?(?!\d)", cell)
    return (int(match[1]), int(match[2])) if match else None


def classify_cell(cell: str) -> CellType:
    """Return whether `cell` parses as a number or a date, or is other text or empty."""
    if not cell.strip():
        return "empty"
    candidates: tuple[tuple[CellType, CellConventions], ...] = (
        ("number", CellConventions(".")),
        ("number", CellConventions(",")),
        ("date", CellConventions(day_first=False)),
        ("date", CellConventions(day_first=True)),
    )
    for cell_type, conventions in candidates:
        try:
            (conventions.parse_number if cell_type == "number" else conventions.parse_timestamp)(
                cell
            )
        except ValueError:
            continue
        return cell_type
    return "text"


def is_comment(cell: str) -> bool:
    """Return whether `cell` starts a comment row. A spreadsheet error (`#DIV/0!`) does not."""
    return cell.startswith(("#", "%", "//", "```")) and not re.fullmatch(r"#N/A|#\S+[!?]|##+", cell)


def quote_cell(cell: str) -> str:
    """Return `cell` in quotes for a message, truncated to 40 characters."""
    return repr(cell if len(cell) <= 40 else cell[:40] + "...")


def _detect_decimal_mark(text: str) -> str | None:
    """Return the decimal mark that the number `text` unambiguously implies, or None."""
    if AMBIGUOUS_NUMBER.fullmatch(text):
        return None
    for mark in ".,":
        ungrouped_match = re.fullmatch(
            rf"[-+\N{{MINUS SIGN}}]?\d*[{mark}]\d+(?:[eE][-+]?\d+)?", text
        )
        if ungrouped_match or (
            _GROUPED_NUMBER[mark].fullmatch(text) and ("." in text or "," in text)
        ):
            return mark
    return None


@lru_cache(maxsize=64)
def _parse_date_s(first_field: str, second_field: str, third_field: str, day_first: bool) -> float:
    """Return the Unix time of 00:00 UTC on the date with these three fields."""
    if len(first_field) == 4:
        year, month, day = first_field, second_field, third_field
    elif day_first or second_field.isalpha():
        day, month, year = first_field, second_field, third_field
    else:
        month, day, year = first_field, second_field, third_field
    try:
        month_number = _MONTHS.index(month[:3]) + 1 if month.isalpha() else int(month)
        century = 2000 if len(year) <= 2 else 0
        return datetime(century + int(year), month_number, int(day), tzinfo=UTC).timestamp()
    except ValueError:
        raise ValueError(f"'{first_field}/{second_field}/{third_field}' is not a date") from None
