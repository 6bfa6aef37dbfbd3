"""Corrects the timestamps that were stored while the wall clock was wrong."""

import logging
import math
import time
from collections.abc import Iterable

from motord.clock import MIN_CLOCK_STEP_S, MIN_SET_CLOCK_UNIX_S, ClockCorrection, is_clock_synced
from motord.pipeline.checkpoint import Checkpoint
from motord.service.motor_runner import MotorRunner
from motord.service.recorder import MotorRecord, Recorder, list_alarm_types
from motord.store.store import Store

log = logging.getLogger(__name__)


def correct_previous_run(store: Store, recorder: Recorder) -> None:
    """If the previous run ended with its clock unset or ahead, date its end to the present.

    The true downtime is unknown. Call this before the pipelines are restored.
    """
    if (now_s := time.time()) < MIN_SET_CLOCK_UNIX_S:
        return
    # Unless it is synchronised, the present clock may be the wrong one.
    max_saved_s = now_s + MIN_CLOCK_STEP_S if is_clock_synced() else math.inf
    saved_times_s = []
    for motor in store.list_motors():
        checkpoint = store.load_checkpoint(motor, Checkpoint)
        saved_s = checkpoint.saved_unix_s if checkpoint else None
        if checkpoint and saved_s and not MIN_SET_CLOCK_UNIX_S <= saved_s <= max_saved_s:
            saved_times_s.append(saved_s)
            checkpoint.saved_unix_s = now_s
            store.put_checkpoint(motor, checkpoint)
    if saved_times_s:
        saved_s = max(saved_times_s)
        correction = (
            ClockCorrection.from_step(now_s - saved_s, saved_s)
            if saved_s > now_s
            else ClockCorrection.from_unset_clock(now_s - saved_s)
        )
        _correct_records(store, recorder, correction)


def correct_current_run(
    store: Store, recorder: Recorder, runners: Iterable[MotorRunner], correction: ClockCorrection
) -> None:
    """Apply `correction` to the stored state, and give each motor a verdict with the new time."""
    _correct_records(store, recorder, correction)
    for runner in runners:
        _recompute_downtime(recorder.records[runner.name], runner, correction)
        recorder.save_motor_state(runner)
        runner.refresh_verdict()


def _correct_records(store: Store, recorder: Recorder, correction: ClockCorrection) -> None:
    log.warning("the clock was wrong: stored timestamps are moved by %+.0f s", correction.step_s)
    for record in recorder.records.values():
        record.history.correct_timestamps(correction)
        record.coverage.correct_timestamps(correction)
    for motor, alarms in recorder.get_alarm_trackers().items():
        alarms.correct_timestamps(correction)
        recorder.record_alarm_changes(motor, [], "")
    store.correct_timestamps(
        correction, {name: item.history.first_ordinal for name, item in recorder.records.items()}
    )


def _recompute_downtime(
    record: MotorRecord, runner: MotorRunner, correction: ClockCorrection
) -> None:
    """Restore again the alarms that have not been measured since a wrong clock gave their age."""
    restored, verdict = record.restored_checkpoint, record.latest_verdict
    if not (restored and restored.alarms and restored.saved_unix_s):
        return
    # A checkpoint that the same wrong clock dated gave the right downtime.
    if restored.saved_unix_s < MIN_SET_CLOCK_UNIX_S or (
        not correction.was_clock_unset and restored.saved_unix_s > time.time()
    ):
        return
    checkpoint = runner.pipeline.create_checkpoint()
    is_measured = verdict and any(
        (fault.unmeasured_s or 0) < verdict.offset_s for fault in verdict.faults
    )
    if not is_measured and list_alarm_types(checkpoint) == list_alarm_types(restored):
        checkpoint.alarms = restored.alarms
        downtime_s = time.time() - restored.saved_unix_s
        runner.restore_state(checkpoint, runner.pipeline.usage, {}, downtime_s)
