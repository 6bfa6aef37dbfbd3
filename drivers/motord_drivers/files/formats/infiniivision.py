"""Reads the .bin files of Keysight and Agilent InfiniiVision oscilloscopes, and Rigol's variant."""

import struct
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from motord_drivers.errors import InputError
from motord_drivers.files import limits
from motord_drivers.files.contents import Column, FileContents, StoredArray, iter_stacked_chunks

_FILE_HEADER = struct.Struct("<4x4xi")  # cookie and version, file size, waveforms
_LARGE_FILE_HEADER = struct.Struct("<4x8xi")  # of version 03
# Header size, buffers, points, x increment, x unit, y unit, label, segment
_WAVEFORM_HEADER = struct.Struct("<i4xii16xd8xii56x16s8xI")
_BUFFER_HEADER = struct.Struct("<ihhi")  # header size, type, bytes per point, bytes
_ANALOG_BUFFERS = (1, 2, 3)  # normal; or the maxima and minima of peak detection
_SECONDS_UNIT_CODE = 2
_UNITS = {1: "V", 4: "A"}


def read_file(path: Path) -> FileContents:
    """Open the analog waveforms that have the same length, interval and segment as the first."""
    columns: list[Column] = []
    buffers: list[StoredArray] = []
    notes, omissions = list[str](), list[str]()
    timing = None
    with path.open("rb") as file:
        cookie = file.read(4)
        file.seek(0)
        (waveform_count,) = _read_header(
            file, _LARGE_FILE_HEADER if cookie[2:] == b"03" else _FILE_HEADER
        )
        limits.check_column_count(waveform_count)
        for _ in range(waveform_count):
            buffer_count, point_count, step_s, x_unit, y_unit, label, segment = _read_sized_header(
                file, _WAVEFORM_HEADER
            )
            name = label.split(b"\0")[0].decode("ascii", "replace").strip()
            if not 0 <= buffer_count <= 2:
                raise InputError(
                    f"byte {file.tell()}: waveform {name!r} has {buffer_count} buffers; "
                    "the limit is 2"
                )
            for _ in range(buffer_count):
                buffer_type, point_bytes, size = _read_sized_header(file, _BUFFER_HEADER)
                if not 0 <= size == point_count * point_bytes:
                    raise InputError(f"byte {file.tell()}: {size} bytes for {point_count} points")
                stored = StoredArray(path, file.tell(), np.dtype("<f4"), point_count)
                file.seek(size, 1)
                is_analog = (
                    buffer_type in _ANALOG_BUFFERS
                    and point_bytes == 4
                    and x_unit in (0, _SECONDS_UNIT_CODE)
                )
                if is_analog:
                    timing = timing or (point_count, step_s, segment)
                    if timing == (point_count, step_s, segment):
                        stored.check_complete()
                        suffix = {2: " max", 3: " min"}.get(buffer_type, "")
                        columns.append(Column(name + suffix, _UNITS.get(y_unit, "")))
                        buffers.append(stored)
                        continue
                messages = omissions if is_analog else notes
                messages.append(f"waveform {name} (segment {segment}) is not read")
    if not timing:
        raise InputError("the file holds no analog waveform")
    row_count, step_s, _ = timing
    rate_hz = 1 / step_s if step_s else None
    return FileContents(
        "Rigol" if cookie.startswith(b"RG") else "InfiniiVision",
        columns,
        lambda: iter_stacked_chunks(buffers, row_count),
        row_count,
        rate_hz,
        notes=notes,
        omissions=omissions,
    )


def _read_header(file: BinaryIO, header: struct.Struct) -> tuple[Any, ...]:
    data = file.read(header.size)
    if len(data) < header.size:
        raise InputError("the file is truncated: a waveform's header is missing")
    return header.unpack(data)


def _read_sized_header(file: BinaryIO, header: struct.Struct) -> list[Any]:
    """Read a header that starts with its own size, and return its other fields.

    Extra bytes, which later models may add, are skipped.
    """
    size, *fields = _read_header(file, header)
    if size < header.size:
        raise InputError(
            f"byte {file.tell() - header.size}: the header size {size} is below {header.size}"
        )
    file.seek(size - header.size, 1)
    return fields
