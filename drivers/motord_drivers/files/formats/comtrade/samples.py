"""Streams COMTRADE samples. The `comtrade` package loads them all, and zero-fills missing rows."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from motord_drivers.errors import InputError
from motord_drivers.files import limits
from motord_drivers.files.contents import Column, Rows, StoredArray, iter_chunk_slices
from motord_drivers.files.formats import delimited
from motord_drivers.files.formats.comtrade.config import ComtradeRecord
from motord_drivers.files.text.cells import CellConventions
from motord_drivers.files.text.layout import TextLayout

ChunkReader = Callable[[], Iterator[Rows]]

_BINARY_TYPES = {"BINARY": "<i2", "BINARY32": "<i4", "FLOAT32": "<f4"}
_MISSING_TIMESTAMP = 2**32 - 1
_MAX_NEAR_ZERO_COUNTS = 8


def open_samples(record: ComtradeRecord) -> tuple[ChunkReader, int]:
    """Return a function that iterates over chunks of rows, and the row count.

    A row is the sample number, the timestamp and the raw analog counts, with NaN where missing.
    """
    encoding = record.config.ft.upper()
    if encoding == "ASCII":
        return _open_ascii_samples(record)
    if encoding not in _BINARY_TYPES:
        raise InputError(
            f"the data type {record.config.ft[:40]!r} is not ASCII, BINARY, BINARY32 or FLOAT32"
        )
    return _open_binary_samples(record, np.dtype(_BINARY_TYPES[encoding]))


def _open_ascii_samples(record: ComtradeRecord) -> tuple[ChunkReader, int]:
    config, path = record.config, record.data_path
    limits.check_size(path.stat().st_size, limits.MAX_TEXT_BYTES, path.name)
    width = 2 + config.analog_count + config.status_count
    layout = TextLayout(record.first_line, [Column()] * width, width, CellConventions("."))
    missing_codes = np.full(config.analog_count, 999999.0 if record.revision < 1999 else 99999.0)
    if record.revision >= 2013:
        # 2013 uses an empty field. Writers still use 99999 where it is out of range.
        missing_codes[[channel.cmax >= 99999 for channel in config.analog_channels]] = np.nan

    def iter_chunks() -> Iterator[Rows]:
        try:
            for chunk in delimited.iter_chunks(path, layout, ","):
                counts = chunk[:, 2 : 2 + config.analog_count]
                counts[counts == missing_codes] = np.nan
                yield chunk[:, : 2 + config.analog_count]
        except InputError as error:
            raise InputError(f"{path.name}: {error}") from error

    return iter_chunks, sum(map(len, iter_chunks()))


def _open_binary_samples(
    record: ComtradeRecord, value_dtype: np.dtype[np.generic]
) -> tuple[ChunkReader, int]:
    config, path = record.config, record.data_path
    limits.check_size(path.stat().st_size, limits.MAX_STREAMED_BYTES, path.name)
    row_dtype = np.dtype(
        [
            ("clock", "<u4", (2,)),
            ("analog", value_dtype, (config.analog_count,)),
            ("status", "<u2", (math.ceil(config.status_count / 16),)),
        ]
    )
    row_count = (path.stat().st_size - record.offset) // row_dtype.itemsize
    stored = StoredArray(path, record.offset, row_dtype, row_count)

    def iter_chunks() -> Iterator[Rows]:
        for span in iter_chunk_slices(row_count, row_dtype.itemsize // 2):
            records = stored[span]
            with np.errstate(invalid="ignore"):  # a signalling NaN is a missing sample
                chunk = np.hstack((records["clock"], records["analog"]), dtype=np.float64)
            chunk[chunk[:, 1] == _MISSING_TIMESTAMP, 1] = np.nan
            counts = chunk[:, 2:]
            if record.revision < 1999 and value_dtype.itemsize == 2:
                counts[_find_missing_values_1991(counts)] = np.nan
            elif value_dtype.kind == "i":
                counts[counts == -(2 ** (8 * value_dtype.itemsize - 1))] = np.nan
            yield chunk

    return iter_chunks, row_count


def _find_missing_values_1991(counts: Rows) -> NDArray[np.bool_]:
    """Return a mask of the missing values in 16-bit `counts` of the 1991 revision.

    Its missing-value code, 0xFFFF, is also the count -1, which is valid at a zero crossing or where
    the signal is near zero.
    """
    is_missing_code = counts == -1
    if not is_missing_code.any():
        return np.asarray(is_missing_code)
    rows = np.arange(len(counts))[:, None]
    previous_indices = np.maximum.accumulate(np.where(is_missing_code, 0, rows))
    next_indices = np.minimum.accumulate(np.where(is_missing_code, len(counts) - 1, rows)[::-1])[
        ::-1
    ]
    left, right = (
        np.take_along_axis(counts, indices, 0) + 1 for indices in (previous_indices, next_indices)
    )
    is_zero_crossing = (next_indices - previous_indices <= 2) & (left * right < 0)
    is_near_zero = np.maximum(abs(left), abs(right)) <= _MAX_NEAR_ZERO_COUNTS
    return np.asarray(
        is_missing_code & ~is_zero_crossing & ~(is_near_zero & ~is_missing_code.all(axis=0))
    )
