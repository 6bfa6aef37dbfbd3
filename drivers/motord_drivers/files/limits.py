"""Size limits on input files, as documented in docs/recordings.md."""

from motord_drivers.errors import InputError

MAX_COLUMNS = 1024
MAX_RATE_HZ = 1e12
MAX_LINE_CHARS = 100_000
MAX_DESCRIPTION_BYTES = 4 * 2**20
"""Limit on the first line of a `.motord` file, which in a capture includes a baseline."""
MAX_LABEL_CHARS = 200
MAX_STREAMED_BYTES = 256 * 2**30
MAX_TEXT_BYTES = 16 * 2**30
MAX_LOADED_BYTES = 512 * 2**20
"""Limit for formats that are loaded into memory, and on a file's decompressed size."""
MAX_MATLAB_ARRAYS = 10_000
"""Arrays in an HDF5 or MATLAB 7.3 file, counting each field and cell."""
MAX_TABLE_BYTES = 128 * 2**20
MAX_TABLE_CELLS = 10_000_000
MAX_MISSING_SAMPLES = 100_000_000
MAX_MISSING_PER_SAMPLE = 100
"""Gaps in a time column are filled with NaN, up to this ratio and `MAX_MISSING_SAMPLES`."""
MAX_RESAMPLED_PER_SAMPLE = 1000
MAX_SKEW_SAMPLES = 100


def check_size(size_bytes: int, limit_bytes: int, subject: str = "the file") -> None:
    """Raise `InputError`, naming `subject`, if `size_bytes` exceeds `limit_bytes`."""
    if size_bytes > limit_bytes:
        raise InputError(f"{subject} is larger than the limit of {limit_bytes // 2**20:,} MiB")


def check_column_count(count: int) -> None:
    if count > MAX_COLUMNS:
        raise InputError(f"{count:,} columns are more than the limit of {MAX_COLUMNS:,}")


def check_cell_count(count: int) -> None:
    if count > MAX_TABLE_CELLS:
        raise InputError(f"the table has more than the limit of {MAX_TABLE_CELLS:,} cells")


def check_rate(rate_hz: float) -> None:
    """Raise `InputError` if the sample rate `rate_hz` is outside the supported range."""
    if not 1 / MAX_RATE_HZ <= rate_hz <= MAX_RATE_HZ:
        raise InputError(f"the sample rate must be above 0 and at most 1e12 Hz, not {rate_hz:g}")
