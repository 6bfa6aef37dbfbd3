"""The interface that every source of live samples implements."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from motord_drivers.settings import Settings
from motord_drivers.signals import Samples


@dataclass(frozen=True, slots=True)
class Stream:
    """The timing properties of an opened source."""

    rate_hz: float
    capture_period_s: float | None = None
    """Nominal interval between captures. None for a source that streams continuously."""
    get_delay_s: Callable[[], float] = field(default=lambda: 0.0, compare=False, repr=False)
    """Returns the capture time in excess of nominal. It increases during a slow transfer."""


@dataclass(frozen=True, slots=True)
class RecordingMetadata:
    """Describes the file that a block of a `RecordingSource` was read from."""

    name: str
    fingerprint: str
    """Identifies this version of the file."""
    rate_hz: float
    end_unix_s: float
    """The time of the last sample."""
    notes: tuple[str, ...]
    is_partial: bool
    """Whether data that could have indicated a fault was not read."""
    expired_names: tuple[str, ...]
    """Long-deleted files whose fingerprints the consumer can discard."""


@dataclass(frozen=True, slots=True)
class Block:
    """Consecutive samples in volts, a row for each requested channel."""

    start: int
    """Index of the first sample since `open`. Indices skipped since the last block are a gap."""
    samples: Samples
    clipped_rows: frozenset[int] = frozenset()
    """Rows that reached the limit of the device's input range."""
    recording: RecordingMetadata | None = None


class Source(Protocol):
    """Used by one thread. After a `SourceError`, call `close`; the source can then be reopened."""

    def open(self) -> Stream:
        """Start acquiring."""

    def read(self) -> Block | None:
        """Return the new samples, or None after a short wait. A capture is always one block."""

    def close(self) -> None:
        """Release the device. Safe in any state."""


class RecordingSource(Source):
    """Delivers whole recordings at any interval, so that silence is not a failure.

    Each block starts at 0 and has its sample rate in `Block.recording`. That of `open` is 0.
    """

    notices: tuple[str, ...] = ()
    """Problems with individual files. Other threads may read it."""


class SourceSettings(Settings):
    """A `[sources.NAME]` table. Subclasses add a literal `type`."""

    @abstractmethod
    def create_source(self, channels: Sequence[int]) -> Source:
        """Create a source for `channels` (distinct, ascending) without accessing a device.

        Raises `InputError` if the device cannot support them. Vendor libraries load on `open`.
        """
