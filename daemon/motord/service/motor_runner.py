"""Runs one motor's pipeline, and tracks its read position in each source."""

import logging
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from motord.acquisition.channel_map import ChannelMap
from motord.acquisition.reader import SourceSession
from motord.acquisition.trigger import POSTTRIGGER_S, PRETRIGGER_S, TriggerPoint
from motord.messages.verdict import Verdict
from motord.pipeline.capture import CaptureContext, needs_full_rate_capture
from motord.pipeline.checkpoint import Checkpoint
from motord.pipeline.pipeline import Pipeline
from motord.pipeline.pretrigger_buffer import MAX_RETENTION_S
from motord.store.waveforms import PendingCapture, PendingWaveform
from motord_drivers.errors import InputError
from motord_drivers.source import Stream
from motord_models.dsp.framing import describe_rate_error
from motord_models.features.usage import Usage
from motord_models.results import Fault

RESTART_DELAY_S = 10.0
# Limited, so that a motor with a backlog does not starve the others.
MAX_STEPS_PER_DISPATCH = 5

VerdictCallback = Callable[["MotorRunner", Verdict, float], None]
"""Receives the runner, a verdict, and the monotonic time of the verdict's last sample."""

log = logging.getLogger(__name__)


@dataclass(slots=True, eq=False)
class SourceCursor:
    """One motor's read position in one source."""

    runner: MotorRunner
    source: str
    channel_map: ChannelMap
    session: SourceSession | None = None
    """The session that the pipeline is connected to."""
    last_session: SourceSession | None = None
    rejected_stream: Stream | None = None
    """A stream with an unsupported sample rate, recorded so that it is not retried."""
    position: int = 0
    due_index: float = math.inf
    """The sample index that completes the pipeline's next step."""
    step_samples: int = 1
    """The number of samples in a complete pipeline step."""
    origin_index: float | None = None
    """The sample index that corresponds to `offset_s` 0. None until the first verdict."""
    is_lost: bool = False
    """Whether the pipeline has been notified that the source is disconnected."""

    def get_end_index(self, verdict: Verdict) -> int:
        """Return the source's sample index that follows the last sample of `verdict`."""
        if self.origin_index is None or self.session is None:
            return self.position
        index = round(self.origin_index + verdict.offset_s * self.session.stream.rate_hz)
        return min(index, self.position)


class MotorRunner:
    """Isolates pipeline exceptions to one motor, which is `unknown` until its pipeline restarts."""

    def __init__(
        self,
        name: str,
        build_pipeline: Callable[..., Pipeline],
        channel_maps: Mapping[str, ChannelMap],
        on_verdict: VerdictCallback,
    ) -> None:
        self.name = name
        self.pipeline = build_pipeline()
        self.cursors = [
            SourceCursor(self, source, channel_map) for source, channel_map in channel_maps.items()
        ]
        self.recording_name: str | None = None
        """The file that the latest verdict is from, if the source delivers recordings."""
        self.signal_age_s = 0.0
        """How long before its analysis the latest signal was recorded."""
        self._build_pipeline = build_pipeline
        self._on_verdict = on_verdict
        self._resume_s = 0.0

    def restore_state(
        self,
        checkpoint: Checkpoint | None,
        usage: Usage,
        wiring: Mapping[str, str],
        downtime_s: float,
    ) -> None:
        """Rebuild the pipeline from stored state, and reset the cursors so that they reattach."""
        self.pipeline = self._build_pipeline(
            checkpoint=checkpoint, usage=usage, wiring=wiring, downtime_s=downtime_s
        )
        for cursor in self.cursors:
            cursor.session = cursor.last_session = cursor.rejected_stream = None
            cursor.due_index, cursor.is_lost = math.inf, False

    def connect_stream(self, source: str, stream: Stream) -> None:
        """Connect the pipeline to `stream` of `source`.

        Raises `InputError` if the pipeline or a custom model does not support `stream.rate_hz`.
        """
        if problem := describe_rate_error(stream.rate_hz):
            raise InputError(problem)
        self.pipeline.buffers_pretrigger = True
        self.pipeline.connect_source(source, stream)

    def attach_session(self, cursor: SourceCursor, session: SourceSession, is_new: bool) -> None:
        """Connect the pipeline to `session`, from its start if `is_new`, else from its end."""
        if cursor.session:
            self.detach_session(cursor, "the source was reopened")
        if time.monotonic() < self._resume_s or session.stream == cursor.rejected_stream:
            return
        try:
            self.connect_stream(cursor.source, session.stream)
        except InputError as error:
            log.error(
                "%s: source %s: %s", self.name, cursor.source, error, extra={"motor": self.name}
            )
            cursor.rejected_stream, cursor.is_lost = session.stream, False
            self.detach_session(cursor, str(error))
            return
        if cursor.last_session is not session:
            cursor.position = session.start if is_new else session.buffer.end
        cursor.session = cursor.last_session = session
        cursor.is_lost, cursor.origin_index = False, None
        cursor.step_samples = self.pipeline.count_samples_due(cursor.source)
        self._schedule_next_step(cursor)

    def detach_session(self, cursor: SourceCursor, reason: str) -> None:
        """Disconnect the source of `cursor` from the pipeline with `reason`, at most once."""
        if not cursor.is_lost:
            cursor.session, cursor.due_index, cursor.is_lost = None, math.inf, True
            self._run_and_emit(self.pipeline.disconnect_source, cursor.source, reason)

    def advance_cursor(self, cursor: SourceCursor) -> None:
        """Push up to `MAX_STEPS_PER_DISPATCH` due steps to the pipeline, and emit the verdicts.

        Steps are batched once `cursor.origin_index` can map each verdict to its sample index.
        """
        remaining_steps = MAX_STEPS_PER_DISPATCH
        while (
            remaining_steps
            and (session := cursor.session)
            and session.buffer.end >= cursor.due_index
        ):
            due_index, stream = int(cursor.due_index), session.stream
            extra_steps = (
                0
                if cursor.origin_index is None
                else (session.buffer.end - due_index) // cursor.step_samples
            )
            extra_steps = min(extra_steps, remaining_steps - 1)
            remaining_steps -= 1 + extra_steps
            max_samples = due_index + extra_steps * cursor.step_samples - cursor.position
            block = cursor.channel_map.read(session.buffer, cursor.position, max_samples)
            assert block
            cursor.position = block.start + block.samples.shape[1]
            for verdict in self._call_with_restart(self.pipeline.push_block, cursor.source, block):
                if cursor.origin_index is None and not stream.capture_period_s:
                    cursor.origin_index = cursor.position - verdict.offset_s * stream.rate_hz
                self._on_verdict(
                    self, verdict, session.compute_sample_time_s(cursor.get_end_index(verdict))
                )
            self._schedule_next_step(cursor)

    def skip_to(self, cursor: SourceCursor, index: int) -> None:
        cursor.position = index
        self._schedule_next_step(cursor)

    def advance_idle_time(self, elapsed_s: float) -> None:
        self._run_and_emit(self.pipeline.advance_idle_time, elapsed_s)

    def force_verdict(self) -> None:
        self._run_and_emit(self.pipeline.force_verdict)

    def refresh_verdict(self) -> None:
        """Emit a verdict after a change that does not affect the diagnosis, such as a rename."""
        self.force_verdict()

    def create_capture(self, verdict: Verdict, fault: Fault) -> PendingCapture:
        """Return a pending capture of each source, long enough to reproduce `fault` offline."""
        fits_ring_buffer = needs_full_rate_capture(self.pipeline, fault, PRETRIGGER_S)
        waveforms: list[PendingWaveform] = []
        for cursor in self.cursors:
            if cursor.session:
                pretrigger_buffer = (
                    None
                    if fits_ring_buffer
                    else self.pipeline.pretrigger_buffers.get(cursor.source)
                )
                waveforms.append(
                    (pretrigger_buffer and pretrigger_buffer.begin_waveform(POSTTRIGGER_S))
                    or TriggerPoint(
                        cursor.source,
                        cursor.session,
                        cursor.channel_map,
                        cursor.get_end_index(verdict),
                    )
                )
        pretrigger_s = PRETRIGGER_S if fits_ring_buffer else MAX_RETENTION_S
        context = CaptureContext.from_alarm(self.pipeline, verdict, fault, pretrigger_s)
        return PendingCapture(waveforms, context.model_dump_json())

    def _schedule_next_step(self, cursor: SourceCursor) -> None:
        """Set `cursor.due_index` to the sample index that completes the next pipeline step."""
        if cursor.session:
            is_capture = cursor.session.stream.capture_period_s
            cursor.due_index = cursor.position + (
                1 if is_capture else self.pipeline.count_samples_due(cursor.source)
            )

    def _run_and_emit(self, method: Callable[..., list[Verdict]], *arguments: object) -> None:
        """Call a pipeline `method`, and pass each verdict that it returns to the callback."""
        for verdict in self._call_with_restart(method, *arguments):
            self._on_verdict(self, verdict, time.monotonic())

    def _call_with_restart(
        self, method: Callable[..., list[Verdict]], *arguments: object
    ) -> list[Verdict]:
        """Return the verdicts of a pipeline `method`. If it raises, restart and return none."""
        try:
            verdicts = method(*arguments)
        except Exception:
            if time.monotonic() < self._resume_s:
                raise  # The rebuilt pipeline failed before it received any samples.
            self._restart_pipeline()
            return []
        return verdicts

    def _restart_pipeline(self) -> None:
        """Rebuild the pipeline from its checkpoint, and detach sources for `RESTART_DELAY_S`."""
        log.exception(
            "%s: the analysis failed, and restarts", self.name, extra={"motor": self.name}
        )
        self.pipeline = self._build_pipeline(
            checkpoint=self.pipeline.create_checkpoint(), usage=self.pipeline.usage
        )
        self._resume_s = time.monotonic() + RESTART_DELAY_S
        for cursor in self.cursors:
            cursor.last_session, cursor.is_lost = None, False
            self.detach_session(cursor, "the analysis failed; see the log")
