"""Numbers each verdict, and commits it with its alarms and history before it is published."""

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from motord.acquisition.reader import compute_data_timeout_s
from motord.clock import format_timestamp
from motord.messages.events import PlantEvent
from motord.messages.payloads import CONDITION_REFRESH_S
from motord.messages.status import AlarmState, MotorStatus, OrphanedAlarms
from motord.messages.verdict import Verdict, is_latched
from motord.pipeline.checkpoint import Checkpoint
from motord.presentation import log_lines
from motord.service.alarm_events import AlarmEventWriter
from motord.service.alarm_states import AlarmChanges, AlarmStateTracker
from motord.service.delivery_stats import LatencyHistogram, OutboxLossLogger
from motord.service.forecaster import Forecaster
from motord.service.history_writer import HistoryWriter
from motord.service.motor_runner import MotorRunner
from motord.service.operating.config_source import FALLBACK_CONFIG_REASON
from motord.service.operating.coverage import CoverageTracker
from motord.store.counters import MotorCounters
from motord.store.history import HistoryRow
from motord.store.store import Store
from motord.store.waveforms import WaveformSaver
from motord_models.features.usage import Usage
from motord_models.results import Monitor

# The minimum time between commits, and the batching delay of a routine verdict.
COMMIT_DELAY_S = 0.05
IDLE_COMMIT_INTERVAL_S = 1.5
SALVAGE_PAUSE_S = 0.1
VALIDITY_MARGIN_S = 5.0


@dataclass(slots=True)
class MotorRecord:
    """The recorder's state for one motor."""

    counters: MotorCounters
    alarms: AlarmStateTracker
    history: HistoryWriter
    coverage: CoverageTracker
    committed: MotorStatus
    """The status at the last commit. Outputs and commands read only this."""
    latest_verdict: Verdict | None = None
    valid_until: str | None = None
    recording_name: str | None = None
    logged_monitor: Monitor = "normal"
    saved_checkpoint_key: object = None
    """The (pipeline, checkpoint version) pair that was last stored."""
    restored_checkpoint: Checkpoint | None = None
    """The alarms and the save time of the checkpoint that the pipeline was restored from."""


class Recorder:
    """Persists verdicts, alarm states, events and counters. Use only on the service thread."""

    def __init__(self, store: Store, captures: WaveformSaver, forecaster: Forecaster) -> None:
        self.records: dict[str, MotorRecord] = {}
        self.orphans: dict[str, AlarmStateTracker] = {}
        """The alarms of each motor that was removed from the config while one was active."""
        self.is_fallback_config = False
        self.commit_deadline_s = math.inf
        """The monotonic time at which the next commit is due."""
        self.latency = LatencyHistogram()
        self._store = store
        self._events = AlarmEventWriter(store, captures)
        self._loss_logger = OutboxLossLogger(store.outbox)
        self._forecaster = forecaster
        self._storage_problem = store.problem
        self._has_uncommitted_counters = False
        self._interval_s = 1.0
        self._committed_s = -math.inf
        self._uncommitted: list[tuple[Verdict, float]] = []
        self._dirty: dict[str, MotorRecord] = {}

    def set_motors(self, fault_types: Mapping[str, Sequence[str]], interval_s: float) -> None:
        """Track exactly the motors that are keys of `fault_types`, loading new ones.

        A removed motor's state stays in the store, in case it is configured again.
        """
        self._interval_s = interval_s
        self.records = {
            name: self.records.get(name) or self._load_record(name) for name in fault_types
        }
        for name, record in self.records.items():
            record.alarms.fault_types = fault_types[name]
        self.orphans = {}
        for name in sorted(set(self._store.list_motors()) - self.records.keys()):
            alarms = AlarmStateTracker(self._store.load_alarm_states(name), ())
            if active := {fault for fault, state in alarms.states.items() if state.active}:
                alarms.unconfirmed = self._store.load_unconfirmed_alarms(name)
                alarms.mark_unmeasured(format_timestamp())
                self._store.put_alarm_states(name, alarms.states)
                self._events.protect_captures(name, active)
                self.orphans[name] = alarms

    def get_alarm_trackers(self) -> dict[str, AlarmStateTracker]:
        """Return the alarms of the configured motors and of `orphans`, by motor name."""
        return {name: record.alarms for name, record in self.records.items()} | self.orphans

    def get_orphaned_alarms(self) -> OrphanedAlarms:
        return {name: alarms.states for name, alarms in self.orphans.items()}

    def restore_runner(self, runner: MotorRunner, wiring: Mapping[str, str]) -> None:
        """Restore the stored checkpoint and usage into `runner`.

        If `wiring` or the nameplate changed, restart the trend and record an event.
        """
        record, checkpoint = (
            self.records[runner.name],
            self._store.load_checkpoint(runner.name, Checkpoint),
        )
        counters = record.counters
        usage = Usage(counters.powered_s, counters.starts, counters.energy_kwh)
        runner.restore_state(
            checkpoint, usage, wiring, _compute_downtime_s(checkpoint, record.alarms.states)
        )
        record.restored_checkpoint = checkpoint and Checkpoint(
            alarms=checkpoint.alarms, saved_unix_s=checkpoint.saved_unix_s
        )
        self._end_disabled_alarms(runner, checkpoint)
        if changed_keys := runner.pipeline.changed_setup:
            self.restart_trend(runner.name)
            note = f"{', '.join(changed_keys)} changed, so the baseline is relearned"
            self.record_event(
                PlantEvent(format_timestamp(), runner.name, "baseline_set_aside", note=note)
            )
            self.save_checkpoint(runner)

    def rename_motors(self, new_names: Mapping[str, str]) -> None:
        """Rename motors simultaneously, in the store only. `new_names` is by old name.

        `set_motors` or `reload_record` then loads them.
        """
        # No configured name has a slash, so the temporary names are unused.
        for old_name in new_names:
            self._events.release_captures(old_name, self._store.load_alarm_states(old_name))
            self._store.rename_motor(old_name, f"{old_name}/renaming")
            self._forecaster.reset_motor(old_name)
            self.records.pop(old_name, None)
            self.orphans.pop(old_name, None)
            self._dirty.pop(old_name, None)
        for old_name, new_name in new_names.items():
            self._store.rename_motor(f"{old_name}/renaming", new_name)
            self._forecaster.reset_motor(new_name)
        self._store.commit()

    def reload_record(self, motor: str) -> None:
        """Replace the in-memory record of `motor` with its stored state."""
        previous_record, record = self.records[motor], self._load_record(motor)
        record.alarms.fault_types, self.records[motor] = previous_record.alarms.fault_types, record

    def save_checkpoint(self, runner: MotorRunner) -> None:
        """Store the checkpoint of the runner's pipeline, if it changed since it was last stored."""
        record, pipeline = self.records[runner.name], runner.pipeline
        if record.saved_checkpoint_key != (version := (pipeline, pipeline.checkpoint_version)):
            record.saved_checkpoint_key, checkpoint = version, pipeline.create_checkpoint()
            checkpoint.saved_unix_s = time.time()
            self._store.put_checkpoint(runner.name, checkpoint)

    def save_motor_state(self, runner: MotorRunner) -> None:
        """Store the checkpoint, usage and coverage unconditionally, before `runner` is discarded.

        This includes state that changes too often to be written on every change.
        """
        record = self.records[runner.name]
        record.saved_checkpoint_key = None
        self.save_checkpoint(runner)
        self._record_usage(runner)
        record.coverage.save()

    def record_verdict(self, runner: MotorRunner, verdict: Verdict, sampled_s: float) -> None:
        """Number, timestamp and annotate `verdict`, update alarms, and queue it for commit.

        `sampled_s` is the monotonic time of its last sample.
        """
        record = self.records[runner.name]
        previous, counters = record.latest_verdict, record.counters
        age_s = time.monotonic() - sampled_s
        counters.seq += 1
        verdict.stream, verdict.seq, verdict.time = (
            counters.stream,
            counters.seq,
            verdict.time or format_timestamp(-age_s),
        )
        record.recording_name = runner.recording_name
        self._forecaster.annotate_verdict(verdict)
        self._flag_service_problems(record, verdict)
        record.latest_verdict, record.valid_until = (
            verdict,
            format_timestamp(self._compute_validity_s(runner) - age_s),
        )

        previous_states = record.alarms.states
        changes = record.alarms.apply_faults(verdict.faults, verdict.time)
        if not changes and record.alarms.states is not previous_states:  # Only a cause changed.
            self._store.put_alarm_states(runner.name, record.alarms.states)
        is_new_condition = not previous or previous.condition != verdict.condition
        record.coverage.record_verdict(verdict, record.alarms.fault_types)
        previously_latched = (
            {fault.type for fault in previous.faults if is_latched(fault)} if previous else ()
        )
        for fault in verdict.faults:
            if is_latched(fault) != (fault.type in previously_latched):
                log_lines.log_latch_change(runner.name, fault)
        if changes:
            states = record.alarms.states
            self._events.write_verdict_changes(verdict, states, changes, runner.create_capture)
        elif is_new_condition:
            log_lines.log_condition(verdict)
        # A problem of a source, the storage or the computer is logged once, not for each motor.
        is_shared_problem = (
            self._store.problem
            or self.is_fallback_config
            or runner.pipeline.shed
            or not all(cursor.session for cursor in runner.cursors)
        )
        if not is_shared_problem and verdict.monitor != record.logged_monitor:
            record.logged_monitor = verdict.monitor
            log_lines.log_monitor_status(verdict)

        packed = self._store.outbox.add_message(
            f"{runner.name}/verdict", verdict.to_json(), routine=not changes
        )
        record.history.add_verdict(previous, verdict, packed, bool(changes) or is_new_condition)
        self._uncommitted.append((verdict, sampled_s))
        self._record_usage(runner, has_changed=True)
        self.save_checkpoint(runner)
        self._mark_dirty(runner.name, -math.inf if changes else sampled_s)

    def renew_verdict(self, runner: MotorRunner, verdict: Verdict) -> None:
        """Keep the already recorded `verdict` as the motor's status, with a new `valid_until`.

        The status is a copy that also reports the service's current problems.
        """
        record, verdict = self.records[runner.name], replace(verdict)
        self._flag_service_problems(record, verdict)
        if record.latest_verdict != verdict:
            record.coverage.record_verdict(verdict, record.alarms.fault_types)
            record.latest_verdict = verdict
        record.recording_name = runner.recording_name
        record.valid_until = format_timestamp(self._compute_validity_s(runner))
        self._mark_dirty(runner.name, time.monotonic())

    def record_event(self, event: PlantEvent, *, is_logged: bool = False) -> None:
        """Store `event` and schedule a commit. Also log it, unless it already `is_logged`."""
        self._store.add_plant_event(event)
        if not is_logged:
            log_lines.log_plant_event(event)
        self.commit_deadline_s = self._committed_s + COMMIT_DELAY_S

    def record_alarm_changes(self, motor: str, changes: AlarmChanges, cause: str) -> None:
        """Store and log alarm `changes` that no verdict caused, with `cause` as their detail."""
        alarms = self.orphans.get(motor) or self.records[motor].alarms
        self._events.write_operator_changes(motor, alarms.states, changes, cause)
        self._store.put_unconfirmed_alarms(motor, alarms.unconfirmed)
        if motor in self.records:
            self._mark_dirty(motor)
        else:
            self.commit_deadline_s = self._committed_s + COMMIT_DELAY_S

    def restore_alarm(self, motor: str, fault: str, state: AlarmState) -> None:
        """Restore an active alarm that the broker retained but the state directory lacks."""
        if changes := self.records[motor].alarms.restore_alarm(fault, state):
            self.record_alarm_changes(motor, changes, "restored from the broker")

    def restart_trend(self, motor: str) -> None:
        """Exclude all existing history of `motor` from future forecasts."""
        counters = self.records[motor].counters
        counters.trend_from = counters.verdicts + 1
        self._store.put_counters(motor, counters)
        self._forecaster.reset_motor(motor)

    def run_maintenance(self, runners: Iterable[MotorRunner]) -> None:
        """Unshelve expired alarms, maintain the store, save usage and schedule idle commits."""
        now = format_timestamp()
        for motor, alarms in self.get_alarm_trackers().items():
            previous_states, changes = alarms.states, alarms.expire_shelves(now)
            if alarms.states is not previous_states:
                self.record_alarm_changes(motor, changes, "the shelve period expired")
        self._store.run_maintenance()
        # Verdicts may be an hour apart, and none of what follows can wait for one.
        has_storage_changed = self._storage_problem != self._store.problem
        self._storage_problem = self._store.problem
        for runner in runners if self._interval_s > 1 else ():
            self._record_usage(runner)
            if has_storage_changed:
                runner.refresh_verdict()
        if self._store.has_changes:
            if time.monotonic() - self._committed_s > IDLE_COMMIT_INTERVAL_S:
                self.commit_deadline_s = min(self.commit_deadline_s, time.monotonic())
        elif self._has_uncommitted_counters and self.commit_deadline_s == math.inf:
            self._has_uncommitted_counters = False
            self._store.write_counters_to_watermark()
        self._loss_logger.log_transitions(len(self.records))

    def list_uncommitted_verdicts(self) -> list[Verdict]:
        return [verdict for verdict, _ in self._uncommitted]

    def commit(self) -> tuple[list[Verdict], dict[str, MotorStatus]]:
        """Commit the store. Return the new verdicts, and the status of each updated motor."""
        self._store.commit()
        self._committed_s, self.commit_deadline_s = time.monotonic(), math.inf
        self._has_uncommitted_counters = False
        if self._store.is_salvaging:
            self.commit_deadline_s = self._committed_s + SALVAGE_PAUSE_S
        for _, sampled_s in self._uncommitted:
            self.latency.record_latency(max(0.0, self._committed_s - sampled_s))
        for record in self._dirty.values():
            record.committed = MotorStatus(
                *(record.latest_verdict, record.valid_until, record.alarms.states),
                *(record.coverage.faults, record.coverage.last_run, record.recording_name),
            )
        verdicts = self.list_uncommitted_verdicts()
        statuses = {motor: record.committed for motor, record in self._dirty.items()}
        self._uncommitted, self._dirty = [], {}
        return verdicts, statuses

    def read_history(self, motor: str, since: str) -> list[HistoryRow]:
        return self.records[motor].history.read_rows(since)

    def read_trend(self, motor: str) -> list[HistoryRow]:
        """Return the history rows of `motor` since the last `restart_trend`."""
        first_ordinal = self.records[motor].counters.trend_from
        return [row for row in self.read_history(motor, "") if row.ordinal >= first_ordinal]

    def _end_disabled_alarms(self, runner: MotorRunner, checkpoint: Checkpoint | None) -> None:
        """End the alarms whose fault is now `off`, or belongs to a model that was replaced.

        The pipeline has dropped them, so its next verdict would report them as cleared.
        """
        alarms = self.records[runner.name].alarms
        disabled_types = list_disabled_types(runner, checkpoint)
        if changes := alarms.end_alarms(sorted(disabled_types & alarms.states.keys()), "disabled"):
            cause = "the config no longer assesses this fault, which may still be present"
            self.record_alarm_changes(runner.name, changes, cause)
            self.save_checkpoint(runner)

    def _record_usage(self, runner: MotorRunner, *, has_changed: bool = False) -> None:
        """Store the usage counters if they differ or `has_changed`, and record pipeline events."""
        counters, usage = self.records[runner.name].counters, runner.pipeline.usage
        totals = usage.run_s, usage.starts, usage.energy_kwh
        if has_changed or totals != (counters.powered_s, counters.starts, counters.energy_kwh):
            counters.powered_s, counters.starts, counters.energy_kwh = totals
            self._store.put_counters(runner.name, counters)
            self._has_uncommitted_counters = True
        for event in runner.pipeline.take_events():
            event_time = format_timestamp(-event.age_s - runner.signal_age_s)
            self.record_event(PlantEvent(event_time, runner.name, event.type, event.values))

    def _load_record(self, motor: str) -> MotorRecord:
        states = self._store.load_alarm_states(motor)
        counters = self._store.get_counters(motor) or MotorCounters()
        history = HistoryWriter(self._store, motor, counters)
        coverage = CoverageTracker(self._store.state, motor)
        status = MotorStatus(None, None, states, last_run=coverage.last_run)
        alarms = AlarmStateTracker(states, ())
        alarms.unconfirmed = self._store.load_unconfirmed_alarms(motor)
        if active := {fault for fault, state in states.items() if state.active}:
            self._events.protect_captures(motor, active)
            if self._store.load_checkpoint(motor, Checkpoint) is None:
                alarms.unconfirmed = active
                self._store.put_unconfirmed_alarms(motor, active)
        return MotorRecord(counters, alarms, history, coverage, status)

    def _flag_service_problems(self, record: MotorRecord, verdict: Verdict) -> None:
        """Add a storage problem, a fallback config and unconfirmed alarms to `verdict`."""
        if problem := self._store.problem:
            _set_maintenance_required(verdict, problem)
        if self.is_fallback_config:
            _set_maintenance_required(verdict, FALLBACK_CONFIG_REASON)
        if record.alarms.unconfirmed:
            self._flag_unconfirmed_alarms(record.alarms, verdict)

    def _flag_unconfirmed_alarms(self, alarms: AlarmStateTracker, verdict: Verdict) -> None:
        """Set `maintenance_required` on `verdict`, and never `healthy`, for unconfirmed alarms.

        Without its baseline, a fault that is detected only as a change would appear healthy.
        """
        alarms.unconfirmed -= {fault.type for fault in verdict.faults}
        self._store.put_unconfirmed_alarms(verdict.motor, alarms.unconfirmed)
        for fault in sorted(alarms.unconfirmed):
            reason = f"the record of its {fault} alarm was lost: inspect it, then acknowledge"
            _set_maintenance_required(verdict, reason)
            if verdict.condition == "healthy":
                verdict.condition, verdict.unknown_reason = "unknown", reason

    def _mark_dirty(self, motor: str, wait_from_s: float = -math.inf) -> None:
        """Include `motor` in the next commit, due `COMMIT_DELAY_S` after `wait_from_s`.

        Once every motor is dirty, only the minimum time between commits applies.
        """
        self._dirty[motor] = self.records[motor]
        if len(self._dirty) == len(self.records):
            wait_from_s = -math.inf
        self.commit_deadline_s = min(
            self.commit_deadline_s, max(wait_from_s, self._committed_s) + COMMIT_DELAY_S
        )

    def _compute_validity_s(self, runner: MotorRunner) -> float:
        """Return the maximum seconds until a working service replaces the retained condition."""
        streams = [cursor.session.stream for cursor in runner.cursors if cursor.session]
        source_timeout_s = max(map(compute_data_timeout_s, streams), default=0)
        return CONDITION_REFRESH_S + max(self._interval_s, source_timeout_s) + VALIDITY_MARGIN_S


def list_alarm_types(checkpoint: Checkpoint) -> set[str]:
    return {alarm.fault.type for alarm in checkpoint.alarms}


def list_disabled_types(runner: MotorRunner, checkpoint: Checkpoint | None) -> set[str]:
    """Return the fault types that are `off`, or whose alarm in `checkpoint` was not restored."""
    disabled_types: set[str] = set(runner.pipeline.motor.off)
    if checkpoint and checkpoint.alarms:
        restored_types = list_alarm_types(runner.pipeline.create_checkpoint())
        disabled_types |= list_alarm_types(checkpoint) - restored_types
    return disabled_types


def _compute_downtime_s(checkpoint: Checkpoint | None, alarms: Mapping[str, AlarmState]) -> float:
    """Return the seconds since `checkpoint` was saved, or since the oldest active alarm rose."""
    if checkpoint and checkpoint.saved_unix_s:
        return time.time() - checkpoint.saved_unix_s
    # Release 0.1.0 stored no checkpoint time, and its evidence dates from the alarm's raise.
    raise_times = [state.raised_at for state in alarms.values() if state.active and state.raised_at]
    return (
        time.time() - datetime.fromisoformat(min(raise_times)).timestamp() if raise_times else 0.0
    )


def _set_maintenance_required(verdict: Verdict, reason: str) -> None:
    """Add `reason` to `verdict`, and set `maintenance_required` unless a state outranks it."""
    verdict.monitor_reasons += (reason,)
    if verdict.monitor not in ("failure", "function_check"):
        verdict.monitor = "maintenance_required"
