"""Parses the COMTRADE configuration with the `comtrade` package, and interprets its channels."""

import io
import math
import re
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from itertools import islice
from pathlib import Path
from typing import Any

import comtrade

from motord_drivers.errors import InputError
from motord_drivers.files import limits
from motord_drivers.files.channel_options import format_list
from motord_drivers.files.contents import Column, wrap_library_errors
from motord_drivers.files.names import infer_role, resolve_base_unit
from motord_drivers.files.text.cells import quote_cell
from motord_drivers.files.text.grid import iter_lines

_CFF_HEAD_BYTES = 2**22
# Writers omit the standard's colon, and vary the dashes and spaces.
_DATA_MARKER = re.compile(rb"(?i)-\s{0,8}file\s{0,8}type[\s:]{0,8}DAT[^\r\n]{0,80}(?:\r{0,2}\n|\r)")
_TIMESTAMP_LINE = re.compile(r"[\d/. -]{6,},\s*\d+:[\d:]+(?:\.(\d+))?[^,]*")
_TIMESTAMP_FIELDS = re.compile(
    r"\s*(\d\d?)[/.-](\d\d?)[/.-](\d{2,4})\s*,\s*(\d\d?):(\d\d?):(\d\d?(?:\.\d+)?)"
)
_TIME_CODE = re.compile(r"\s*([+-]?)(\d\d?)(?:[hH](\d\d)?)?\s*(?:,|$)")
_DERIVED_QUANTITY = re.compile(
    r"(?:rms|mag(?:nitude)?|ang(?:le)?|phasor|seq(?:uence)?|diff|restr|bias|harm(?:onic)?|thd|avg"
    r"|fund|demand|unbal)(?![a-z])",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class ComtradeRecord:
    """A parsed COMTRADE configuration, and the location of its samples."""

    config: Any
    revision: int
    start_unix_s: float | None
    """The time of the first sample, or None if it is not a valid date."""
    data_path: Path
    offset: int
    first_line: int
    """`offset` and `first_line` are the byte offset and line number of the first sample."""


def open_record(path: Path) -> ComtradeRecord:
    """Parse the .cfg or .cff file at `path`, and locate its sample data."""
    if path.suffix.lower() == ".cff":
        with path.open("rb") as file:
            head = file.read(_CFF_HEAD_BYTES)
        data = _DATA_MARKER.search(head)
        if not data:
            raise InputError("the file has no DAT section")
        text = head[: data.start()].decode("utf-8-sig", "replace")
        lines = text.strip().splitlines()[1:]
        return ComtradeRecord(
            *_parse_config(lines), path, data.end(), len(head[: data.end()].splitlines()) + 1
        )
    lines = list(islice(iter_lines(path), 16 * limits.MAX_COLUMNS))
    for data_path in (path.with_suffix(".dat"), path.with_suffix(".DAT")):
        if data_path.is_file():
            return ComtradeRecord(*_parse_config(lines), data_path, 0, 1)
    raise InputError(f"its samples belong in {path.with_suffix('.dat').name}, which is missing")


def _parse_config(lines: list[str]) -> tuple[Any, int, float | None]:
    """Return the `comtrade.Cfg` for the configuration `lines`, its revision and its start time.

    The package is strict about fields that do not affect the samples, so those are replaced.
    """
    with wrap_library_errors("COMTRADE"):
        station, *config_lines = filter(None, (line.rstrip(", \t") for line in lines))
        year = re.search(r",.*,\s*(\d{4})$", station[-200:])
        revision = int(year[1]) if year else 1991
        # The package allocates for the counts on line 2 before it reads on.
        counts = [int(count) for count in re.findall(r"\d[\d_]*", config_lines[0])]
        if max(counts, default=0) > len(lines):
            raise InputError(f"line 2: {max(counts)} channels are declared, but not listed")
        frequency_index = 1 + sum(counts[1:3])
        if "," in "".join(
            config_lines[frequency_index + 1 :][:1]
        ):  # the empty frequency line was filtered out
            config_lines.insert(frequency_index, "")
        text = "\n".join(
            [",,1999" if revision > 1991 else ",", *map(_substitute_placeholders, config_lines)]
        )
        config, stream = comtrade.Cfg(ignore_warnings=True), io.StringIO(text)
        try:
            config.read(stream)
        except ValueError as error:
            line = config_lines[max(text.count("\n", 0, stream.tell() - 1) - 1, 0)]
            raise ValueError(f"at {quote_cell(line)}: {error}") from error
    if not config.sample_rates or config.analog_count < 1 or config.status_count < 0:
        raise InputError("the configuration lists no analog samples")
    limits.check_column_count(config.analog_count)
    return config, revision, _parse_start_time(config_lines[frequency_index:], revision)


def _parse_start_time(lines: list[str], revision: int) -> float | None:
    """Return the Unix time of the first time stamp in `lines`, or None if it is invalid.

    It is in this computer's time zone, unless the 2013 revision's time code states an offset.
    """
    index = next((i for i, line in enumerate(lines) if _TIMESTAMP_LINE.fullmatch(line)), None)
    if index is None or not (fields := _TIMESTAMP_FIELDS.match(lines[index])):
        return None
    day, month, year, hour, minute = map(int, fields.groups()[:5])
    if revision == 1991:
        day, month = month, day
    if len(fields[3]) <= 2:
        year += 1900 if year >= 70 else 2000
    # The trigger time, the file type and the time multiplier precede the time code.
    time_code = (
        _TIME_CODE.match("".join(lines[index + 4 : index + 5])) if revision >= 2013 else None
    )
    try:
        zone = None
        if time_code:
            offset = timedelta(hours=int(time_code[2]), minutes=int(time_code[3] or 0))
            zone = timezone(-offset if time_code[1] == "-" else offset)
        return datetime(year, month, day, hour, minute, tzinfo=zone).timestamp() + float(fields[6])
    except ValueError, OverflowError:
        return None


def _substitute_placeholders(line: str) -> str:
    """Return `line` with its date replaced by a placeholder, or empty numeric fields by 0."""
    if timestamp_match := _TIMESTAMP_LINE.fullmatch(line):
        return (
            f",00:00:00.{(timestamp_match[1] or '0')[:9]}"  # the digits give the time stamps' unit
        )
    cells = line.split(",")
    return ",".join(cells[:6] + [cell.strip() or "0" for cell in cells[6:]])


def compute_primary_ratios(analog_channels: list[Any]) -> tuple[list[float], list[str]]:
    """Return each channel's secondary-to-primary transformer ratio, and notes on its use."""
    factors, names_by_note = [], dict[str, list[str]]()
    for channel in analog_channels:
        factor = 1.0
        if channel.pors.lower() == "s" and not channel.primary == channel.secondary > 0:
            note = "secondary values with no ratio, read as stored"
            if 0 < channel.primary < math.inf and 0 < channel.secondary < math.inf:
                factor = channel.primary / channel.secondary
                note = f"primary values, by the ratio {channel.primary:g}:{channel.secondary:g}"
            names_by_note.setdefault(note, []).append(channel.name)
        factors.append(factor)
    return factors, [f"{format_list(names)}: {note}" for note, names in names_by_note.items()]


def build_columns(analog_channels: list[Any]) -> list[Column]:
    """Return a `Column` for each analog channel.

    The role comes from the name or the phase field, and must agree with the unit. Derived
    quantities, such as RMS values, get none.
    """
    names = {channel.name.upper() for channel in analog_channels}
    columns = []
    for channel in analog_channels:
        name, unit = channel.name, channel.uu
        quantity = {"A": "i", "V": "v"}.get(resolve_base_unit(unit)[0], "")
        role = infer_role(name, unit)
        if role and quantity and role[0] in "iv" and role != "vibration" and role[0] != quantity:
            role = None
        if not role and quantity and channel.ph[:1].isalnum():
            role = infer_role(quantity + channel.ph)
        # In protection relays, I1 and I2 are sequence components, unless there is an I3.
        is_sequence = re.fullmatch(r"(?i)[IVU][12]", name) and f"{name[0].upper()}3" not in names
        is_derived = is_sequence or _DERIVED_QUANTITY.search(name)
        columns.append(Column(name, unit, role="-" if is_derived or not role else role))
    return columns
