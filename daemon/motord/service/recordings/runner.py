"""Runs one motor's pipeline on whole recordings, and keeps its last result valid between them."""

import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import UTC, datetime

from motord.acquisition.channel_map import ChannelMap
from motord.acquisition.reader import SourceSession
from motord.clock import format_time
from motord.messages.verdict import Verdict
from motord.pipeline.checkpoint import Checkpoint
from motord.pipeline.offline import READ_IN_PART
from motord.pipeline.pipeline import Pipeline
from motord.service.motor_runner import MotorRunner
from motord.service.recorder import Recorder, list_disabled_types
from motord.service.recordings.ledger import RecordingResult, load_result, save_result
from motord.store.state import StateTable
from motord_drivers.errors import InputError
from motord_drivers.source import Block, RecordingMetadata, Stream
from motord_models.features.usage import Usage

# Bounds the effect of a recorder's wrong clock on running time and forecasts.
MAX_INTERVAL_S = 30 * 86_400

log = logging.getLogger(__name__)


class RecordingRunner(MotorRunner):
    """The runner of a motor whose only source is a `RecordingSource`."""

    def __init__(
        self,
        name: str,
        build_pipeline: Callable[..., Pipeline],
        channel_maps: Mapping[str, ChannelMap],
        recorder: Recorder,
        state: StateTable,
        off_delay_s: float,
    ) -> None:
        super().__init__(name, build_pipeline, channel_maps, recorder.record_verdict)
        [self._cursor] = self.cursors
        self._recorder, self._state, self._off_delay_s = recorder, state, off_delay_s
        self._result: RecordingResult | None = None
        self._end_unix_s: float | None = None
        self._source_problem: str | None = None

    def restore_state(
        self,
        checkpoint: Checkpoint | None,
        usage: Usage,
        wiring: Mapping[str, str],
        downtime_s: float,
    ) -> None:
        """Also restore the last result, unless the wiring or the alarms have changed since."""
        super().restore_state(checkpoint, usage, wiring, downtime_s)
        result = load_result(self._state, self.name)
        states = self._recorder.records[self.name].alarms.states
        active_faults = {fault for fault, state in states.items() if state.active}
        if (
            result
            and not self.pipeline.changed_setup
            and active_faults == {fault.type for fault in result.verdict.faults}
            and active_faults.isdisjoint(list_disabled_types(self, checkpoint))
        ):
            result.verdict.motor = self.name  # The motor may have been renamed.
            assert result.verdict.time
            self._end_unix_s = datetime.fromisoformat(result.verdict.time).timestamp()
            self._result, self.recording_name = result, result.name
            self._recorder.renew_verdict(self, result.verdict)
        else:
            self._discard_result("no recording yet")

    def set_source_problem(self, problem: str | None) -> None:
        """Report the source's `problem`, or with None its recovery and the last result again."""
        previous_problem, self._source_problem = self._source_problem, problem
        if problem == previous_problem:
            return
        if problem or not self._result:
            self._disconnect_source("no recording yet")
        self.refresh_verdict()

    def refresh_verdict(self) -> None:
        """Emit the last result again, or `unknown` if there is none or the source has failed."""
        if self._result and not self._source_problem:
            self._emit_result(self._result)
        else:
            super().force_verdict()

    def advance_idle_time(self, elapsed_s: float) -> None:
        if self._result and not self._source_problem:
            self._recorder.renew_verdict(self, self._result.verdict)
        else:
            super().advance_idle_time(elapsed_s)

    def force_verdict(self) -> None:
        """Discard the result: after a repair, for example, it no longer describes the motor."""
        self._discard_result("no recording since the motor's state was changed")
        super().force_verdict()

    def analyse_recording(self, session: SourceSession, recording: RecordingMetadata) -> None:
        """Emit the verdict of the recording in `session`, with the recording's own time."""
        block = self._cursor.channel_map.read(session.buffer, session.start, 0)
        assert block
        try:
            if self._is_superseded(block, session.stream, recording):
                log.warning(
                    "%s: %r predates the active alarm's evidence and shows no other fault, "
                    "so it changes nothing",
                    *(self.name, recording.name),
                    extra={"motor": self.name},
                )
                return
            verdicts = self._compute_verdicts(self.pipeline, block, session.stream, recording)
        except Exception as error:  # The recording counts as processed, so it cannot fail again.
            is_expected = isinstance(error, InputError)
            log.error(
                "%s: %r was not analysed: %s",
                *(self.name, recording.name, error),
                exc_info=not is_expected,
                extra={"motor": self.name},
            )
            self.pipeline = self._build_pipeline(
                checkpoint=self.pipeline.create_checkpoint(), usage=self.pipeline.usage
            )
            cause = error if is_expected else "the analysis failed; see the log"
            self._discard_result(f"{recording.name}: {cause}")
            super().force_verdict()
            return
        self._cursor.session, self._cursor.position = session, session.buffer.end
        self._end_unix_s = recording.end_unix_s
        self.signal_age_s = time.time() - recording.end_unix_s
        last_verdict = verdicts[-1]
        for verdict in _select_verdicts(verdicts):
            unix_s = recording.end_unix_s - (last_verdict.offset_s - verdict.offset_s)
            verdict.time = format_time(datetime.fromtimestamp(unix_s, UTC))
            verdict.notes = (f"from the recording {recording.name}", *recording.notes)
            if recording.is_partial:
                _mark_partially_read(verdict)
            self._emit_result(RecordingResult(recording.name, verdict))
        save_result(self._state, self.name, self._result)

    def _emit_result(self, result: RecordingResult) -> None:
        """Emit the verdict of `result`, and keep it without the service's current problems."""
        self.recording_name = result.name
        original, emitted = result.verdict, replace(result.verdict)
        self._on_verdict(self, emitted, time.monotonic())
        verdict = replace(
            emitted,
            condition=original.condition,
            unknown_reason=original.unknown_reason,
            monitor=original.monitor,
            monitor_reasons=original.monitor_reasons,
        )
        self._result = RecordingResult(result.name, verdict)

    def _is_superseded(self, block: Block, stream: Stream, recording: RecordingMetadata) -> bool:
        """Return whether `recording` is older than a result with faults, and adds no fault.

        Analysing it with the motor's own pipeline could clear the newer alarm.
        """
        active_faults = self._result.verdict.faults if self._result else ()
        if not active_faults or recording.end_unix_s >= (self._end_unix_s or 0):
            return False
        trial_pipeline = self._build_pipeline(checkpoint=self.pipeline.create_checkpoint())
        verdicts = self._compute_verdicts(trial_pipeline, block, stream, recording)
        fault_types = {fault.type for verdict in verdicts for fault in verdict.faults}
        return fault_types <= {fault.type for fault in active_faults}

    def _compute_verdicts(
        self, pipeline: Pipeline, block: Block, stream: Stream, recording: RecordingMetadata
    ) -> list[Verdict]:
        """Return at least one verdict for `block`. The last one covers its end."""
        source = self._cursor.source
        duration_s = block.samples.shape[1] / stream.rate_hz
        idle_s = recording.end_unix_s - duration_s - (self._end_unix_s or recording.end_unix_s)
        idle_s = min(max(idle_s, 0), MAX_INTERVAL_S)
        if duration_s <= self._off_delay_s + 1:
            # As captures, short recordings share one off-delay. The empty block anchors the time.
            pipeline.connect_source(source, stream)
            pipeline.push_block(source, Block(0, block.samples[:, :0]))
            verdicts = pipeline.push_block(
                source, Block(round(idle_s * stream.rate_hz), block.samples)
            )
            return verdicts or pipeline.force_verdict()
        # A capture has one verdict, which would omit an alarm that is raised and cleared within it.
        pipeline.connect_source(source, Stream(stream.rate_hz))
        pipeline.advance_idle_time(idle_s)
        end_s = pipeline.force_verdict()[-1].offset_s + duration_s
        return [*pipeline.push_block(source, block), pipeline.finish_recording(end_s)]

    def _discard_result(self, reason: str) -> None:
        self._result = None
        save_result(self._state, self.name, None)
        self._disconnect_source(reason)

    def _disconnect_source(self, reason: str) -> None:
        """Make the next verdicts `unknown`, with the source's problem or else with `reason`."""
        self.recording_name = self._cursor.session = None
        self.pipeline.disconnect_source(
            self._cursor.source, self._source_problem or reason, quietly=True
        )


def _select_verdicts(verdicts: list[Verdict]) -> list[Verdict]:
    """Return the last verdict, after the first one of each fault and level that it lacks."""
    *earlier_verdicts, last_verdict = verdicts
    reported = {(fault.type, fault.level) for fault in last_verdict.faults}
    reported |= {(fault_type, "warning") for fault_type, _ in reported}
    selected = []
    for verdict in earlier_verdicts:
        if new_faults := {(fault.type, fault.level) for fault in verdict.faults} - reported:
            reported |= new_faults
            selected.append(verdict)
    return [*selected, last_verdict]


def _mark_partially_read(verdict: Verdict) -> None:
    verdict.monitor_reasons += (READ_IN_PART,)
    if verdict.monitor not in ("failure", "function_check"):
        verdict.monitor = "off_spec"
    if verdict.condition == "healthy":
        verdict.condition, verdict.unknown_reason = "unknown", READ_IN_PART
