"""Stores and logs alarm changes, and requests a waveform capture for each raise or escalation."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from motord.clock import format_timestamp
from motord.messages.status import AlarmEvent, AlarmState
from motord.messages.verdict import Verdict
from motord.presentation import log_lines
from motord.service.alarm_states import AlarmChanges
from motord.store.store import Store
from motord.store.waveforms import PendingCapture, WaveformSaver
from motord_models.results import Fault

MAX_EVENTS_SEARCHED = 1000


class AlarmEventWriter:
    """In each method, `states` holds the motor's alarm states after `changes` were applied."""

    def __init__(self, store: Store, captures: WaveformSaver) -> None:
        self._store = store
        self._captures = captures

    def protect_captures(self, motor: str, active_faults: Collection[str]) -> None:
        """Protect from eviction the captures of `active_faults` raised before this service run."""
        for event in reversed(self._store.read_alarm_events(motor, MAX_EVENTS_SEARCHED)):
            if event.fault in active_faults and event.captures:
                self._captures.protect_captures(motor, event.fault, event.captures)

    def release_captures(self, motor: str, faults: Collection[str]) -> None:
        """Allow the capture quota to evict the captures of `motor` for these fault types."""
        for fault in faults:
            self._captures.protect_captures(motor, fault, ())

    def write_verdict_changes(
        self,
        verdict: Verdict,
        states: Mapping[str, AlarmState],
        changes: AlarmChanges,
        create_capture: Callable[[Verdict, Fault], PendingCapture],
    ) -> None:
        """Store and log the `changes` that `verdict` caused.

        `create_capture` is called for each raised or escalated fault.
        """
        assert verdict.time
        self._store.put_alarm_states(verdict.motor, states)
        faults = {fault.type: fault for fault in verdict.faults}
        raised_or_escalated = [
            fault_type for fault_type, change in changes if change in ("raised", "escalated")
        ]
        for fault_type, change in changes:
            capture_names: tuple[str, ...] = ()
            if fault_type in raised_or_escalated:
                pending = create_capture(verdict, faults[fault_type])
                capture_names = self._captures.request_capture(
                    verdict.time, verdict.motor, fault_type, *pending
                )
            if fault_type in raised_or_escalated or change == "cleared":
                self._captures.protect_captures(verdict.motor, fault_type, capture_names)
            fault = faults.get(fault_type)
            detail = log_lines.describe_evidence(fault) if fault else f"now {verdict.condition}"
            event = AlarmEvent(
                verdict.time, verdict.motor, fault_type, change, states[fault_type].level, detail
            )
            self._store.add_alarm_event(replace(event, captures=capture_names))
            log_lines.log_alarm_event(event, fault, shelved=bool(states[fault_type].shelved_until))

    def write_operator_changes(
        self, motor: str, states: Mapping[str, AlarmState], changes: AlarmChanges, cause: str
    ) -> None:
        """Store and log `changes` that no verdict caused, such as an action or a shelve timeout."""
        self._store.put_alarm_states(motor, states)
        self.release_captures(motor, [fault for fault, _ in changes if not states[fault].active])
        for fault, change in changes:
            until = f"until {states[fault].shelved_until}, " if change == "shelved" else ""
            event = AlarmEvent(
                format_timestamp(), motor, fault, change, states[fault].level, until + cause
            )
            self._store.add_alarm_event(event)
            log_lines.log_alarm_event(event)
