"""The user-facing exception types. Each message is one line that names the cause."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class InputError(Exception):
    """A file, option or setting is invalid. A retry cannot succeed."""


class SourceError(Exception):
    """A device is absent or has failed. A retry may succeed. `remedy` is advice for the user."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause)
        self.remedy = remedy


class StreamInterruptedError(SourceError):
    """The stream ended, but the connection is intact: `open` may be called without `close`."""


@contextmanager
def prefix_errors_with_path(path: Path) -> Iterator[None]:
    """Re-raise an `InputError` or `OSError` as an `InputError` prefixed with `path`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from error
