"""Reads NumPy .npy files: a vector, a matrix in either orientation, or a structured array."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.lib import format as npy_format

from motord_drivers.errors import InputError
from motord_drivers.files import limits
from motord_drivers.files.contents import (
    Column,
    FileContents,
    Rows,
    StoredArray,
    iter_chunk_slices,
    iter_stacked_chunks,
    wrap_library_errors,
)
from motord_drivers.files.formats.native import DESCRIPTION_PREFIX, apply_description
from motord_drivers.files.names import split_unit


def read_file(path: Path) -> FileContents:
    """Open a .npy file. The longer axis is time, unless motord wrote the file."""
    with path.open("rb") as file, wrap_library_errors("npy"):
        if npy_format.read_magic(file) == (1, 0):
            shape, is_fortran_order, dtype = npy_format.read_array_header_1_0(file)
        else:
            shape, is_fortran_order, dtype = npy_format.read_array_header_2_0(file)
        offset = file.tell()
        file.seek(0)
        header = file.read(offset).decode("latin-1")
    fields = dtype.names or ()
    if any(
        field_dtype.kind not in "fiub"
        for field_dtype in [dtype[name] for name in fields] or [dtype]
    ):
        raise InputError(f"the array holds {dtype}, not real numbers")
    if min(shape, default=0) <= 0:
        raise InputError("the file holds no samples")
    stored = StoredArray(path, offset, dtype, math.prod(shape))
    stored.check_complete()
    if DESCRIPTION_PREFIX not in header or len(shape) != 2:
        shape = tuple(length for length in shape if length > 1) or (1,)
    if len(shape) > (1 if fields else 2):
        raise InputError(f"the array's shape is {shape}; a recording is samples by channels")
    if fields:
        return _read_structured_array(stored, fields)
    outer, inner = (*(shape[::-1] if is_fortran_order else shape), 1)[:2]
    interleaved = (
        outer > inner or (outer == inner and not is_fortran_order) or DESCRIPTION_PREFIX in header
    )
    row_count, column_count = (outer, inner) if interleaved else (inner, outer)
    limits.check_column_count(column_count)

    def iter_chunks() -> Iterator[Rows]:
        if interleaved:
            frames = StoredArray(path, offset, np.dtype((dtype, (column_count,))), row_count)
            return (frames[span] for span in iter_chunk_slices(row_count, column_count))
        starts = (offset + column * row_count * dtype.itemsize for column in range(column_count))
        return iter_stacked_chunks(
            [StoredArray(path, start, dtype, row_count) for start in starts], row_count
        )

    return apply_description(
        FileContents("npy", [Column()] * column_count, iter_chunks, row_count), header
    )


def _read_structured_array(stored: StoredArray, fields: tuple[str, ...]) -> FileContents:
    def iter_chunks() -> Iterator[Rows]:
        for span in iter_chunk_slices(stored.count, len(fields)):
            records = stored[span]
            yield np.stack([records[name] for name in fields], axis=1, dtype=np.float64)

    return FileContents(
        "npy", [Column(*split_unit(name)) for name in fields], iter_chunks, stored.count
    )
