"""The data model that every format reader returns, before roles, units and time are resolved."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from motord_drivers.errors import InputError
from motord_drivers.signals import WiredRole

Rows = NDArray[Any]
"""Real numbers with shape (rows, columns), as stored in the file."""

CHUNK_VALUE_COUNT = 2**15

CellType = Literal["number", "date", "text", "empty"]


@dataclass(frozen=True)
class Column:
    """Metadata of one column, as the file states it."""

    name: str = ""
    unit: str = ""
    cell_type: CellType = "number"
    """Dates are read as seconds; text and empty columns as NaN."""
    role: WiredRole | Literal["-"] | None = None
    """Set if the format states a role separately from the name; `-` if the column has no role."""
    is_computed: bool = False
    """True for a time column that the reader computes. `--channels` need not list it."""

    @property
    def is_blank(self) -> bool:
        """Whether it is unnamed and empty, unlike a channel whose first samples are missing."""
        return self.cell_type == "empty" and not self.name


@dataclass(frozen=True)
class FileContents:
    """A file's metadata, and a function that streams its rows."""

    format: str
    columns: Sequence[Column]
    iter_chunks: Callable[[], Iterator[Rows]]
    """Starts one pass over the file, in chunks of bounded size."""
    row_count: int | None
    """None if the count is unknown until the whole file has been read."""
    rate_hz: float | None = None
    label: str | None = None
    notes: Sequence[str] = ()
    """Messages about assumptions, and about skipped data that cannot affect a verdict."""
    omissions: Sequence[str] = ()
    """Messages about skipped data that could have indicated a fault."""
    locate_row: Callable[[int], str] = lambda row: f"sample {row + 1}"
    """Maps a row index to a location for error messages, such as `line 12`."""
    capture: object = None
    """The alarm metadata of a waveform capture, as parsed JSON."""
    no_rate_reason: str | None = None
    """Set if `rate_hz` is unreliable. Unless a stored time column gives it, the user must."""


def iter_chunk_slices(row_count: int, column_count: int) -> Iterator[slice]:
    """Return row slices that cover `row_count` rows, each of at most `CHUNK_VALUE_COUNT` values."""
    step = CHUNK_VALUE_COUNT // max(column_count, 1)
    return (slice(start, min(start + step, row_count)) for start in range(0, row_count, step))


def iter_stacked_chunks(vectors: Sequence[Any], row_count: int) -> Iterator[Rows]:
    """Yield chunks of rows whose columns are the sliceable `vectors`, NaN-padded to `row_count`."""
    for span in iter_chunk_slices(row_count, len(vectors)):
        chunk = np.full((len(vectors), span.stop - span.start), np.nan)
        for row, vector in zip(chunk, vectors, strict=True):
            values = vector[span]
            with np.errstate(invalid="ignore"):  # a signalling NaN is a missing sample
                row[: len(values)] = values
        yield chunk.T


@dataclass(frozen=True)
class StoredArray:
    """An array in a file, read by slice. Unlike a memory map, it keeps no pages resident."""

    path: Path
    offset: int
    dtype: np.dtype[Any]
    count: int

    def __getitem__(self, span: slice) -> NDArray[Any]:
        expected_count = len(range(self.count)[span])
        offset = self.offset + span.start * self.dtype.itemsize
        values = np.fromfile(self.path, self.dtype, expected_count, offset=offset)
        if len(values) < expected_count:
            raise InputError("the file became shorter while it was being read")
        return values

    def check_complete(self) -> None:
        """Raise `InputError` if the file ends before the array does."""
        missing_bytes = self.offset + self.count * self.dtype.itemsize - self.path.stat().st_size
        if missing_bytes > 0:
            raise InputError(
                f"the file is truncated: {missing_bytes:,} bytes of samples are missing"
            )


@contextmanager
def wrap_library_errors(format_name: str) -> Iterator[None]:
    """Convert any exception to `InputError`: format libraries raise many types on corrupt files."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = str(error)[:200] or type(error).__name__
        raise InputError(f"not a readable {format_name} file ({cause})") from error
