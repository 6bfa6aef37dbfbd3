"""Fills a source's buffer, and opens the source again when it fails."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from motord.acquisition.buffers import CaptureBuffer, RingBuffer
from motord.messages.status import SourceStatus
from motord_drivers.errors import InputError, SourceError, StreamInterruptedError
from motord_drivers.pacing import PacedSource, Pacer
from motord_drivers.source import Block, RecordingMetadata, RecordingSource, Source, Stream

# An alarm's waveform is read from the ring buffer, so the buffer must be longer than the waveform.
RING_S = 12.0
MAX_RING_BYTES = 2_000_000_000
DATA_TIMEOUT_S = 1.5
TIMEOUT_CAPTURE_PERIODS = 2
# A stalled source is reopened this long after its data timeout expires.
STALL_GRACE_S = 1.5
MIN_RETRY_DELAY_S, MAX_RETRY_DELAY_S = 0.25, 4.0
BACKOFF_RESET_S = 10.0

log = logging.getLogger(__name__)


@dataclass(slots=True, eq=False)
class SourceSession:
    """The stream properties and buffered samples of a source since it was last opened."""

    stream: Stream
    buffer: RingBuffer | CaptureBuffer
    start: int
    arrived_s: float
    """Monotonic time at which the newest block arrived."""
    pacer: Pacer | None = None
    recording: RecordingMetadata | None = None
    """Set for a `RecordingSource`, which has a session for each recording."""

    def compute_sample_time_s(self, index: int) -> float:
        """Return the monotonic time at which sample `index - 1` was acquired."""
        if self.pacer:
            return self.pacer.compute_sample_time_s(index)
        return self.arrived_s - (self.buffer.end - index) / self.stream.rate_hz


def compute_data_timeout_s(stream: Stream) -> float:
    """Return the time after the last block, in seconds, at which `stream` is overdue."""
    if stream.capture_period_s:
        return TIMEOUT_CAPTURE_PERIODS * (stream.capture_period_s + stream.get_delay_s())
    return DATA_TIMEOUT_S


class SourceReader:
    """Reads a source into a buffer, and reopens it with exponential backoff after a failure.

    Calls `wake` on the reading thread when the source connects or fails, and when the buffer
    reaches `wake_at`.
    """

    def __init__(self, name: str, source: Source, wake: Callable[[], None]) -> None:
        self.name = name
        self.session: SourceSession | None = None
        """None until the first block, and again from a failure until the next."""
        self.failure: str | None = None
        self.wake_at: float = math.inf
        """Sample index at which to call `wake`. One-shot: the consumer sets it after each call."""
        self.pause_s = 0.0
        """A pause after each block, which makes the blocks longer and fewer."""
        self._source = source
        self.is_paced = isinstance(source, PacedSource)
        self._wake = wake
        self.lost_samples = self._sample_count = self._gap_count = self._outage_count = 0
        self._opened_s = self._last_wake_index = 0.0
        self._stopping = threading.Event()
        self._closed = threading.Event()
        self._closed.set()

    def start(self) -> None:
        """Start reading on a dedicated thread."""
        threading.Thread(target=self._run_thread, name=f"source {self.name}", daemon=True).start()

    def stop(self) -> None:
        """Ask the thread to close the source; `join` waits for that."""
        self._stopping.set()

    def join(self, timeout_s: float) -> None:
        """Wait up to `timeout_s` for the source to be closed."""
        self._closed.wait(timeout_s)

    def get_problem(self) -> str | None:
        """Return the reason that there is no recent data, or None if there is.

        It does not depend on the reading thread, which can hang in a driver.
        """
        session = self.session
        if isinstance(self._source, RecordingSource):
            return self.failure
        if session is None:
            return self.failure or "no data yet"
        if time.monotonic() - session.arrived_s > compute_data_timeout_s(session.stream):
            return "its data is overdue"
        return None

    def list_notices(self) -> list[str]:
        """Return the source's problems that do not stop it, such as an unreadable file."""
        notices = self._source.notices if isinstance(self._source, RecordingSource) else ()
        return [f"source {self.name}: {notice}" for notice in notices]

    def record_gap(self, sample_count: int) -> None:
        self._gap_count += 1
        self.lost_samples += sample_count

    def get_status(self) -> SourceStatus:
        session = self.session
        rate_hz = session.stream.rate_hz if session else None
        return SourceStatus(
            self.get_problem(),
            rate_hz,
            self._sample_count,
            self._gap_count,
            self.lost_samples,
            self._outage_count,
        )

    def iter_steps(self) -> Iterator[float]:
        """Run the open, read and retry loop as a coroutine, until `stop` is called.

        Yields the monotonic time at which to resume it.
        """
        retry_s = MIN_RETRY_DELAY_S
        while not self._stopping.is_set():
            self._closed.clear()
            try:
                yield from self._acquire_streams()
            except Exception as error:  # Whatever a vendor's library raises, the source is retried.
                if self._was_session_stable():
                    retry_s = MIN_RETRY_DELAY_S
                self._record_failure(error)
            try:
                self._source.close()
            except Exception:
                log.debug("source %s did not close", self.name, exc_info=True)
            self._closed.set()
            yield time.monotonic() + retry_s
            retry_s = min(2 * retry_s, MAX_RETRY_DELAY_S)

    def _run_thread(self) -> None:
        for due_s in self.iter_steps():
            self._stopping.wait(due_s - time.monotonic())

    def _was_session_stable(self) -> bool:
        return bool(self.session and self.session.arrived_s - self._opened_s > BACKOFF_RESET_S)

    def _record_failure(self, error: Exception) -> None:
        self._outage_count += self.session is not None
        self.failure = _describe_error(error)
        self.session = None
        self._wake()

    def _acquire_streams(self) -> Iterator[float]:
        """Reopen the source without closing it after an interruption, so that nothing is missed.

        A stream that is interrupted soon after it began is left to the backoff.
        """
        while not self._stopping.is_set():
            try:
                yield from self._acquire_blocks()
            except StreamInterruptedError as error:
                had_session = self.session is not None
                if had_session and not self._was_session_stable():
                    raise
                self._record_failure(error)
                if had_session:  # Lets the consumer log the failure before the next session.
                    yield time.monotonic() + MIN_RETRY_DELAY_S

    def _acquire_blocks(self) -> Iterator[float]:
        """Open the source and buffer its blocks until `stop` is called or the source fails.

        For a paced source, yields the monotonic time at which the next read is due.
        """
        stream = self._source.open()
        pacer = self._source.pacer if isinstance(self._source, PacedSource) else None
        self._opened_s = arrived_s = time.monotonic()
        if isinstance(self._source, RecordingSource):
            self._acquire_recordings()
            return
        session = None
        while not self._stopping.is_set():
            if pacer:
                yield pacer.compute_ready_time_s(self._predict_wake_index(pacer.max_block_length))
            block = self._source.read()
            if block is None or not block.samples.size:
                stall_timeout_s = compute_data_timeout_s(stream) + STALL_GRACE_S
                if time.monotonic() - arrived_s > stall_timeout_s:
                    raise SourceError(f"no samples received for {stall_timeout_s:.3g} s")
                continue
            arrived_s = time.monotonic()
            session = session or SourceSession(
                stream, _create_buffer(stream, block), block.start, arrived_s, pacer
            )
            if gap_length := session.buffer.write(block):
                self.record_gap(gap_length)
            session.arrived_s = arrived_s
            self._sample_count += block.samples.shape[1]
            if self.session is None or session.buffer.end >= self.wake_at:
                self._last_wake_index = min(self.wake_at, session.buffer.end)
                self.session, self.wake_at = session, math.inf
                self._wake()
            if self.pause_s:
                time.sleep(self.pause_s)

    def _acquire_recordings(self) -> None:
        """Start a session for each recording, until `stop` is called or the source fails."""
        self.failure = None
        while not self._stopping.is_set():
            if (block := self._source.read()) and (recording := block.recording):
                sample_count = block.samples.shape[1]
                stream = Stream(recording.rate_hz, sample_count / recording.rate_hz)
                buffer = CaptureBuffer(block)
                buffer.write(block)
                self._sample_count += sample_count
                self.session = SourceSession(stream, buffer, 0, time.monotonic(), None, recording)
                self._wake()

    def _predict_wake_index(self, period: int) -> float:
        """Return `wake_at`, or if it is unset, extrapolate from the last wake by `period`."""
        if self.session is None:
            return 0
        end = self.session.buffer.end
        predicted_index = end + period - (end - self._last_wake_index) % period
        return predicted_index if self.wake_at == math.inf else self.wake_at


def _create_buffer(stream: Stream, first_block: Block) -> RingBuffer | CaptureBuffer:
    """Return a capture buffer or a ring buffer of `RING_S` seconds, as `stream` requires."""
    if stream.capture_period_s:
        return CaptureBuffer(first_block)
    channel_count, capacity = len(first_block.samples), math.ceil(RING_S * stream.rate_hz)
    if 4 * channel_count * capacity > MAX_RING_BYTES:
        raise SourceError(
            f"{channel_count} channels at {stream.rate_hz:g} Hz exceed the ring buffer's limit "
            f"of {MAX_RING_BYTES:,} bytes"
        )
    return RingBuffer(channel_count, capacity, first_block.start)


def _describe_error(error: Exception) -> str:
    """Format `error` as one line for the user, including its remedy if it has one."""
    if isinstance(error, SourceError):
        return f"{error}. {error.remedy}" if error.remedy else str(error)
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
