"""Real-time pacing for sources that could produce samples at any speed."""

import time
from collections import deque
from collections.abc import Iterator

import numpy as np

from motord_drivers.signals import Samples
from motord_drivers.source import Block, Source

BLOCK_S = 0.01
MAX_BLOCK_S = 0.2
MAX_WAIT_S = 0.1


class Pacer:
    """Releases sample indices in real time, measured on the monotonic clock from construction."""

    def __init__(self, rate_hz: float) -> None:
        self._rate_hz = rate_hz
        self._block_length = max(1, round(rate_hz * BLOCK_S))
        self.max_block_length = max(1, round(rate_hz * MAX_BLOCK_S))
        self._started_s = time.monotonic()
        self._released_count = 0

    def compute_sample_time_s(self, index: float) -> float:
        """Return the monotonic time at which sample `index - 1` is due."""
        return self._started_s + index / self._rate_hz

    def compute_ready_time_s(self, index: float) -> float:
        """Return the monotonic time from which `wait_for_block` returns without sleeping.

        The block then extends to `index`, or has `max_block_length` samples if that is shorter.
        """
        return self.compute_sample_time_s(
            max(self._block_end, min(index, self._released_count + self.max_block_length))
        )

    def wait_for_block(self) -> range:
        """Sleep until the next block is due, and return its sample indices.

        A late caller gets longer blocks until the backlog is cleared. The range is empty if no
        sample becomes due within `MAX_WAIT_S`.
        """
        start = self._released_count
        wait_s = self.compute_sample_time_s(self._block_end) - time.monotonic()
        if wait_s > 0:
            time.sleep(min(wait_s, MAX_WAIT_S))
        due_count = int((time.monotonic() - self._started_s) * self._rate_hz)
        self._released_count = min(due_count, start + self.max_block_length)
        return range(start, self._released_count)

    def iter_blocks(self, chunks: Iterator[Samples]) -> Iterator[Block | None]:
        """Yield consecutive `chunks` of any length as real-time blocks, as `Source.read` does."""
        buffered_chunks: deque[Samples] = deque()
        while True:
            # Fetch before sleeping, so that a slow chunk does not delay samples that are due.
            buffered_count = sum(chunk.shape[1] for chunk in buffered_chunks)
            while (
                buffered_count < self.max_block_length
                and (next_chunk := next(chunks, None)) is not None
            ):
                buffered_chunks.append(next_chunk)
                buffered_count += next_chunk.shape[1]
            if not buffered_count:
                return
            due_indices = self.wait_for_block()
            yield (
                Block(due_indices.start, _pop_samples(buffered_chunks, len(due_indices)))
                if due_indices
                else None
            )

    @property
    def _block_end(self) -> int:
        # On a fixed grid, so that the end of an analysis step is the end of a block.
        return (self._released_count // self._block_length + 1) * self._block_length


class PacedSource(Source):
    """A source that blocks only on its pacer, so that many can run on one thread."""

    pacer: Pacer
    """Set by `open`."""


def iter_paced_blocks(rate_hz: float, chunks: Iterator[Samples]) -> Iterator[Block | None]:
    """Yield `chunks` as real-time blocks, for a source that has a dedicated thread.

    The clock starts at the first iteration.
    """
    yield from Pacer(rate_hz).iter_blocks(chunks)


def _pop_samples(chunks: deque[Samples], sample_count: int) -> Samples:
    """Remove up to `sample_count` samples from the front of `chunks`; return them as one array."""
    parts = []
    while chunks and sample_count > 0:
        chunk = chunks.popleft()
        parts.append(chunk[:, :sample_count])
        if chunk.shape[1] > sample_count:
            # A view of the last few samples would keep the whole chunk in memory.
            remainder = chunk[:, sample_count:]
            chunks.appendleft(remainder.copy() if remainder.shape[1] < sample_count else remainder)
        sample_count -= chunk.shape[1]
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
