"""Orders one publisher's messages by sample index, and detects gaps, repeats and restarts."""

from collections import deque

import numpy as np

from motord_drivers.errors import StreamInterruptedError
from motord_drivers.mqtt.message import MessageHeader, WaveformMessage
from motord_drivers.source import Block

REORDER_TIMEOUT_S = 0.3
# The reader reopens a source that is silent for 3 s, so a larger jump is not a loss in transit.
MAX_JUMP_S = 10.0
HISTORY_LENGTH = 1024
RESTART_REMEDY = "The publisher restarted, or two publishers share the topic."


class MessageSequencer:
    """Sample indices of its blocks count from `first_header.start`."""

    def __init__(self, first_header: MessageHeader) -> None:
        self._first_header = first_header
        self._next_index = self._newest_index = first_header.start
        self._pending: dict[int, tuple[WaveformMessage, float]] = {}
        """By start index, each unreleased message with its arrival time."""
        self._released: deque[tuple[int, int]] = deque(maxlen=HISTORY_LENGTH)
        """The start index and checksum of recent messages."""
        self._gaps: deque[range] = deque(maxlen=HISTORY_LENGTH)
        self._max_jump = round(MAX_JUMP_S * first_header.rate_hz)
        self._gaps.append(range(first_header.start - self._max_jump, first_header.start))

    def add_message(self, message: WaveformMessage, now_s: float) -> None:
        """Queue `message`, or drop it if it is repeated or late.

        Raises `StreamInterruptedError` if it cannot belong to the current stream.
        """
        header, start = message.header, message.header.start
        end = start + message.samples.shape[1]
        self._check_format(header)
        if start > self._newest_index + self._max_jump:
            raise self._create_restart_error(start)
        if start in self._pending:
            if self._pending[start][0].checksum != message.checksum:
                raise self._create_restart_error(start)
        elif start >= self._next_index:
            self._pending[start] = message, now_s
            self._newest_index = max(self._newest_index, end)
        elif (start, message.checksum) not in self._released and not any(
            start in gap and end <= gap.stop for gap in self._gaps
        ):
            # Other samples for released indices: dropping them until the new stream caught up
            # would splice two signals with no gap.
            raise self._create_restart_error(start)

    def pop_block(self, now_s: float) -> Block | None:
        """Return the next contiguous samples, or None.

        Missing samples become a gap once a later message has waited `REORDER_TIMEOUT_S`.
        """
        if not self._pending:
            return None
        start = min(self._pending)
        if start < self._next_index:
            raise self._create_restart_error(start)
        if start > self._next_index:
            if (
                now_s - min(arrived_s for _, arrived_s in self._pending.values())
                < REORDER_TIMEOUT_S
            ):
                return None
            self._gaps.append(range(self._next_index, start))
            self._next_index = start
        chunks = []
        while self._next_index in self._pending:
            message, _ = self._pending.pop(self._next_index)
            self._released.append((self._next_index, message.checksum))
            self._next_index += message.samples.shape[1]
            chunks.append(message.samples)
        return Block(start - self._first_header.start, np.hstack(chunks))

    def _check_format(self, header: MessageHeader) -> None:
        first_header, remedy = self._first_header, "Analysis restarts with the new format."
        if header.rate_hz != first_header.rate_hz:
            raise StreamInterruptedError(
                f"rate_hz changed from {first_header.rate_hz:.10g} to {header.rate_hz:.10g}", remedy
            )
        if header.channels != first_header.channels:
            raise StreamInterruptedError(
                "the count, names or units of the channels changed", remedy
            )

    def _create_restart_error(self, start: int) -> StreamInterruptedError:
        return StreamInterruptedError(
            f"a message has start = {start}, but {self._newest_index} was expected", RESTART_REMEDY
        )
