"""Splits blocks of any size into the front end's fixed-length steps."""

from collections.abc import Iterator

import numpy as np

from motord_drivers.signals import Samples
from motord_drivers.source import Block

MIN_SAMPLE_RATE_HZ = 500
MAX_SAMPLE_RATE_HZ = 5_000_000


def describe_rate_error(rate_hz: float) -> str | None:
    """Return an error message if `rate_hz` is outside the supported range, otherwise None."""
    if MIN_SAMPLE_RATE_HZ * 0.99 <= rate_hz <= MAX_SAMPLE_RATE_HZ:
        return None
    return f"a sample rate of {rate_hz:g} Hz is outside the usable 500 Hz to 5 MHz"


class Framer:
    def __init__(self, channel_count: int, step_samples: int, rate_hz: float) -> None:
        self.rate_hz = rate_hz
        self.missed_samples = 0
        """Samples lost in gaps since the caller last reset this to zero."""
        self._partial_step = np.empty((channel_count, step_samples), np.float32)
        self._step_samples = step_samples
        self.discard_partial_step()

    def discard_partial_step(self) -> None:
        """Discard the incomplete step, and accept any start index for the next block."""
        self._buffered_count = 0
        self._expected_start: int | None = None
        self._clipped_rows: frozenset[int] = frozenset()

    @property
    def samples_until_step(self) -> int:
        """The number of samples still required to complete the current step."""
        return self._step_samples - self._buffered_count

    def check_continuity(self, block: Block) -> bool:
        """Return whether `block` is contiguous with the previous block.

        If it is not, add the length of the gap to `missed_samples`.
        """
        if self._expected_start in (None, block.start):
            return True
        self.missed_samples += max(0, block.start - self._expected_start)
        return False

    def is_last_step(self, end: int, block: Block) -> bool:
        """Return whether `block` completes no further step after sample index `end`."""
        return block.start + len(block.samples[0]) - end < self._step_samples

    def iter_steps(self, block: Block) -> Iterator[tuple[Samples, frozenset[int], int]]:
        """Yield (samples, clipped rows, exclusive end index) per step that `block` completes."""
        samples, consumed_count = block.samples, 0
        sample_count = samples.shape[1]
        self._expected_start = block.start + sample_count
        while consumed_count < sample_count:
            chunk_size = min(
                self._step_samples - self._buffered_count, sample_count - consumed_count
            )
            step = samples[:, consumed_count : consumed_count + chunk_size]
            consumed_count += chunk_size
            clipped_rows = self._clipped_rows | block.clipped_rows
            if chunk_size < self._step_samples:
                self._partial_step[:, self._buffered_count : self._buffered_count + chunk_size] = (
                    step
                )
                self._buffered_count = (self._buffered_count + chunk_size) % self._step_samples
                step = self._partial_step
            self._clipped_rows = clipped_rows if self._buffered_count else frozenset()
            if not self._buffered_count:
                yield step, clipped_rows, block.start + consumed_count
