"""Dispatches one source's samples to its motors, and logs its outages, recoveries and gaps."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import replace

from motord.acquisition.buffers import RingBuffer
from motord.acquisition.reader import RING_S, SourceReader, SourceSession
from motord.messages.status import SourceStatus
from motord.service.motor_runner import SourceCursor
from motord_drivers.source import Source

# An instrument may take this long to open and deliver before it is logged as lost.
STARTUP_GRACE_S = 60.0
# With a longer backlog, the ring buffer would soon overwrite unread samples.
MAX_BACKLOG_S = RING_S - 1.0

Job = Callable[[], None]

log = logging.getLogger(__name__)


class Dispatcher:
    """Runs on the service thread, and schedules itself with `post_job` when samples are due."""

    def __init__(self, name: str, source: Source, post_job: Callable[[Job], None]) -> None:
        self.reader = SourceReader(name, source, self._schedule_dispatch)
        self.cursors: list[SourceCursor] = []
        self.last_skip_s = -math.inf
        """The monotonic time at which a backlog was last discarded."""
        self._post_job = post_job
        self._is_scheduled = self._closed = False
        self._session: SourceSession | None = None
        self._lost = False
        self._startup_deadline_s = time.monotonic() + STARTUP_GRACE_S
        self._logged_lost_samples = 0
        self._log_extra = {"source": name}

    @property
    def backlog_s(self) -> float:
        session = self._session
        return self._count_unread_samples(session) / session.stream.rate_hz if session else 0.0

    def get_status(self) -> SourceStatus:
        return replace(self.reader.get_status(), backlog_s=self.backlog_s)

    def close(self) -> None:
        self._closed = True
        self.reader.stop()

    def dispatch_samples(self) -> None:
        """Pass the due samples to the motors, or handle a session change if there was one."""
        if self._closed:
            return
        self._is_scheduled = False
        session = self._session
        if session is None or session is not self.reader.session:
            self.supervise_source()
        else:
            self._advance_cursors(session)

    def supervise_source(self) -> None:
        """Log source outages and gaps, and attach or detach the motors' cursors accordingly.

        Call it periodically: overdue data triggers no callback.
        """
        reader = self.reader
        session = reader.session
        problem = reader.get_problem() or (None if session else "no data yet")
        session = None if problem else session
        if self._session and session is not self._session:
            while self._advance_cursors(self._session):
                pass
        # Before its first block, a source is starting, not lost.
        has_started = self._session or self._lost or reader.failure
        if problem and not has_started and time.monotonic() < self._startup_deadline_s:
            problem = None
        self._log_availability(problem, is_delivering=bool(session))
        if lost_samples := reader.lost_samples - self._logged_lost_samples:
            self._logged_lost_samples += lost_samples
            log.warning(
                "source %s: a gap of %d samples", reader.name, lost_samples, extra=self._log_extra
            )
        is_new, self._session = session is not self._session, session
        for cursor in self.cursors:
            if session and cursor.session is not session:
                cursor.runner.attach_session(cursor, session, is_new)
            elif problem:
                cursor.runner.detach_session(cursor, problem)
        if session and not self._is_scheduled:
            self._advance_cursors(session)

    def _log_availability(self, problem: str | None, *, is_delivering: bool) -> None:
        """Log the start and the end of an outage, once each."""
        if problem and not self._lost:
            self._lost = True
            log.error("source %s: %s", self.reader.name, problem, extra=self._log_extra)
        elif is_delivering and self._lost:
            self._lost = False
            log.warning("source %s: data resumed", self.reader.name, extra=self._log_extra)

    def _advance_cursors(self, session: SourceSession) -> bool:
        """Advance each due cursor once, and return whether any is still due.

        A backlog longer than `MAX_BACKLOG_S` is discarded and counted as a gap.
        """
        buffer = session.buffer
        if (
            unread_samples := self._count_unread_samples(session)
        ) > MAX_BACKLOG_S * session.stream.rate_hz:
            self.reader.record_gap(unread_samples)
            self.last_skip_s = time.monotonic()
            for cursor in self.cursors:
                cursor.runner.skip_to(cursor, buffer.end)
        due_index = math.inf
        for cursor in self.cursors:
            if buffer.end >= cursor.due_index:
                cursor.runner.advance_cursor(cursor)
            due_index = min(due_index, cursor.due_index)
        # Set before the check, so that a block which arrives in between is not missed.
        self.reader.wake_at = due_index
        if buffer.end >= due_index:
            self._schedule_dispatch()
        return buffer.end >= due_index

    def _count_unread_samples(self, session: SourceSession) -> int:
        """Return how many ring buffer samples the slowest cursor has not read."""
        ring = session.buffer
        if not isinstance(ring, RingBuffer):
            return 0
        end = ring.end
        oldest = min((cursor.position for cursor in self.cursors if cursor.session), default=end)
        return max(0, end - max(oldest, ring.run_start))

    def _schedule_dispatch(self) -> None:
        """Post `dispatch_samples` to the service thread, unless it is already queued."""
        if not self._is_scheduled:
            self._is_scheduled = True
            self._post_job(self.dispatch_samples)
