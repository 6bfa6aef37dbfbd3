"""Tracks whether alarms are acknowledged or shelved. The pipeline determines which are active."""

from collections.abc import Sequence
from dataclasses import replace

from motord.clock import MIN_CLOCK_STEP_S, ClockCorrection, add_seconds, format_timestamp
from motord.messages.payloads import MAX_SHELVE_DURATION_S, MotorCommand
from motord.messages.status import AlarmCause, AlarmChange, AlarmState, EndReason
from motord.messages.verdict import is_latched
from motord_drivers.errors import InputError
from motord_drivers.name_suggestions import format_suggestion
from motord_models.results import Fault

AlarmChanges = list[tuple[str, AlarmChange]]


class AlarmStateTracker:
    """The alarm states of one motor. Mutating methods return (fault type, change) pairs."""

    def __init__(self, states: dict[str, AlarmState], fault_types: Sequence[str]) -> None:
        self.states = states
        """Copy-on-write, so that other threads can read it without a lock."""
        self.fault_types = fault_types
        self.unconfirmed: set[str] = set()
        """Active alarms missing from the pipeline's checkpoint. Only an operator clears them."""

    def apply_faults(self, faults: Sequence[Fault], time: str) -> AlarmChanges:
        """Raise, escalate, downgrade or clear alarms to match the `faults` of a verdict.

        `time` is the verdict's ISO 8601 timestamp.
        """
        changes: AlarmChanges = []
        levels = {fault_type.type: fault_type.level for fault_type in faults}
        for fault_type, state in self.states.items():
            if state.active and fault_type not in levels and fault_type not in self.unconfirmed:
                self._set_state(fault_type, replace(state, active=False, level=None))
                changes.append((fault_type, "cleared"))
        for fault_type, level in levels.items():
            state = self.states.get(fault_type) or AlarmState()
            if not state.active:
                raised_state = AlarmState(True, level, time, False, state.shelved_until)
                self._set_state(
                    fault_type, replace(raised_state, shelf_duration_s=state.shelf_duration_s)
                )
                changes.append((fault_type, "raised"))
            elif level != state.level:
                # An escalation must be acknowledged again.
                is_downgraded = level == "warning"
                self._set_state(
                    fault_type,
                    replace(state, level=level, acknowledged=state.acknowledged & is_downgraded),
                )
                changes.append((fault_type, "eased" if is_downgraded else "escalated"))
        for fault in faults:
            state, has_changed = self.states[fault.type], fault.type in dict(changes)
            cause = state.cause
            stored_cause_key = cause and (cause.location, bool(cause.unmeasured_since))
            if has_changed or stored_cause_key != (fault.location, is_latched(fault)):
                since = add_seconds(time, -(fault.unmeasured_s or 0)) if is_latched(fault) else None
                cause = AlarmCause(fault.location, fault.evidence, fault.advice, since)
                self._set_state(fault.type, replace(state, cause=cause))
        return changes

    def apply_command(self, command: MotorCommand) -> AlarmChanges:
        """Acknowledge, shelve or unshelve `command.fault`, or all eligible alarms if None."""
        self.validate_fault_type(command.fault)
        changes: AlarmChanges = []
        for fault in [command.fault] if command.fault else list(self.states):
            state = self.states.get(fault) or AlarmState()
            needs_acknowledgement = (
                state.raised_at and not state.acknowledged
            ) or fault in self.unconfirmed
            if command.action == "acknowledge" and needs_acknowledgement:
                self.unconfirmed.discard(fault)
                self._set_state(fault, replace(state, acknowledged=True))
                changes.append((fault, "acknowledged"))
            elif command.action == "shelve" and (state.active or command.fault):
                until = format_timestamp(command.duration_s)
                self._set_state(
                    fault, replace(state, shelved_until=until, shelf_duration_s=command.duration_s)
                )
                changes.append((fault, "shelved"))
            elif command.action == "unshelve" and state.shelved_until:
                self._set_state(fault, replace(state, shelved_until=None, shelf_duration_s=None))
                changes.append((fault, "unshelved"))
        return changes

    def validate_fault_type(self, fault: str | None) -> None:
        """Raise `InputError` unless `fault` is None or a fault type of this motor."""
        valid_types = [*self.fault_types, *self.states]
        if fault is not None and fault not in valid_types:
            hint = format_suggestion(fault, valid_types)
            raise InputError(f"unknown fault type {fault!r}{hint}")

    def end_alarms(self, faults: Sequence[str], reason: EndReason) -> AlarmChanges:
        """End and acknowledge the active alarms among `faults`, without a measurement."""
        active = [fault for fault in faults if self.states[fault].active]
        for fault in active:
            state = replace(self.states[fault], active=False, level=None, acknowledged=True)
            self._set_state(fault, replace(state, end_reason=reason))
        self.unconfirmed -= {*faults}
        return [(fault, "disabled" if reason == "disabled" else "cleared") for fault in active]

    def mark_unmeasured(self, now: str) -> None:
        """Record that no active alarm is measured after the timestamp `now`."""
        for fault, state in self.states.items():
            if state.active and state.cause and not state.cause.unmeasured_since:
                cause = replace(state.cause, unmeasured_since=now)
                self._set_state(fault, replace(state, cause=cause))

    def correct_timestamps(self, correction: ClockCorrection) -> None:
        """Apply `correction` to the times of each alarm's evidence and shelving.

        Subscribers identify an alarm by `raised_at`, so that changes only if the clock was unset.
        """
        correct = correction.correct_timestamp
        for fault, state in self.states.items():
            cause, until, duration_s = state.cause, state.shelved_until, state.shelf_duration_s
            if cause and cause.unmeasured_since:
                cause = replace(cause, unmeasured_since=correct(cause.unmeasured_since))
            if until and duration_s:
                until = add_seconds(correct(add_seconds(until, -duration_s)), duration_s)
            raised_at = state.raised_at
            if raised_at and correction.was_clock_unset:
                raised_at = correct(raised_at)
            self._set_state(
                fault, replace(state, raised_at=raised_at, shelved_until=until, cause=cause)
            )

    def restore_alarm(self, fault: str, state: AlarmState) -> AlarmChanges:
        """Raise `fault` as unconfirmed from the broker's retained `state`, unless it is active."""
        if (self.states.get(fault) or AlarmState()).active:
            return []
        self._set_state(fault, AlarmState(True, state.level or "alarm", state.raised_at))
        self.unconfirmed.add(fault)
        return [(fault, "raised")]

    def expire_shelves(self, now: str) -> AlarmChanges:
        """Unshelve the alarms whose `shelved_until` is at or before the timestamp `now`.

        If the clock was set back, shorten each shelf to its duration from `now`.
        """
        changes: AlarmChanges = []
        for fault, state in self.states.items():
            if not state.shelved_until:
                continue
            max_until = add_seconds(now, state.shelf_duration_s or MAX_SHELVE_DURATION_S)
            if state.shelved_until <= now:
                changes += self.apply_command(MotorCommand(action="unshelve", fault=fault))
            elif state.shelved_until > add_seconds(max_until, MIN_CLOCK_STEP_S):
                self._set_state(fault, replace(state, shelved_until=max_until))
        return changes

    def _set_state(self, fault: str, state: AlarmState) -> None:
        self.states = self.states | {fault: state}
