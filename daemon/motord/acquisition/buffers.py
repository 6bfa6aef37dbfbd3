"""Buffers between the thread that acquires samples and the threads that use them."""

import threading
from collections import deque

import numpy as np
from numpy.typing import NDArray

from motord_drivers.source import Block

Rows = NDArray[np.intp]


class RingBuffer:
    """Stores the last `capacity` sample indices of a stream. A write overwrites the oldest."""

    def __init__(self, channel_count: int, capacity: int, start: int = 0) -> None:
        self.capacity = capacity
        self.end = start
        """The index after the newest sample."""
        self.run_start = start
        """The index after the newest gap."""
        self._samples = np.empty((channel_count, capacity), np.float32)
        self._previous_runs: deque[tuple[int, int]] = deque()
        self._clipped_until: dict[int, int] = {}
        self._lock = threading.Lock()

    def write(self, block: Block) -> int:
        """Append `block`, and return the length in samples of the gap before it."""
        gap_length = block.start - self.end
        if gap_length < 0:
            raise ValueError(f"a block starts at sample {block.start}, before {self.end}")
        end = block.start + block.samples.shape[1]
        retained = block.samples[:, -self.capacity :]
        count = retained.shape[1]
        offset = (end - count) % self.capacity
        count_to_wrap = self.capacity - offset
        with self._lock:
            if gap_length:
                self._previous_runs.append((self.run_start, self.end))
                self.run_start = block.start
            while self._previous_runs and self._previous_runs[0][1] <= end - self.capacity:
                self._previous_runs.popleft()
            if count <= count_to_wrap:
                self._samples[:, offset : offset + count] = retained
            else:
                self._samples[:, offset:] = retained[:, :count_to_wrap]
                self._samples[:, : count - count_to_wrap] = retained[:, count_to_wrap:]
            for row in block.clipped_rows:
                self._clipped_until[row] = end
            self.end = end
        return gap_length

    def read(self, start: int, limit: int, rows: Rows) -> Block | None:
        """Copy up to `limit` contiguous samples of `rows`, or return None if there are none.

        The block begins at the first buffered sample at or after index `start`.
        """
        with self._lock:
            start = max(start, self.end - self.capacity)
            for run_start, run_end in (*self._previous_runs, (self.run_start, self.end)):
                if run_end > max(start, run_start):
                    start = max(start, run_start)
                    return self._copy_block(start, min(limit, run_end - start), rows)
        return None

    def _copy_block(self, start: int, count: int, rows: Rows) -> Block:
        offset = start % self.capacity
        samples = self._samples[rows, offset : offset + count]
        if (wrapped_count := offset + count - self.capacity) > 0:
            samples = np.hstack([samples, self._samples[rows, :wrapped_count]])
        if not self._clipped_until:
            return Block(start, samples)
        clipping_ends = (self._clipped_until.get(row, start) for row in rows.tolist())
        return Block(
            start, samples, frozenset(i for i, end in enumerate(clipping_ends) if end > start)
        )


class CaptureBuffer:
    """Replaces `RingBuffer` for a source of discrete captures. Stores only the latest one."""

    def __init__(self, first_block: Block) -> None:
        self.end = first_block.start
        self._block = first_block

    def write(self, block: Block) -> int:
        """Replace the stored capture. Returns 0: the interval between captures is not a gap."""
        self._block = block
        self.end = block.start + block.samples.shape[1]
        return 0

    def read(self, start: int, limit: int, rows: Rows) -> Block | None:
        """Return `rows` of the whole capture, ignoring `limit`, or None if it ends by `start`."""
        block = self._block
        if block.start + block.samples.shape[1] <= start:
            return None
        clipped = frozenset(i for i, row in enumerate(rows.tolist()) if row in block.clipped_rows)
        return Block(block.start, block.samples[rows], clipped)
