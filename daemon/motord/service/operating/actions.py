"""Executes an operator's command on a motor, and records who sent it."""

from motord.clock import format_timestamp
from motord.messages.events import PlantEvent
from motord.messages.payloads import MotorCommand
from motord.pipeline.checkpoint import Checkpoint
from motord.presentation.formatting import EVENT_LABELS
from motord.service.alarm_states import AlarmChanges, AlarmStateTracker
from motord.service.motor_runner import MotorRunner
from motord.service.recorder import MotorRecord, Recorder
from motord.store.store import Store
from motord_drivers.errors import InputError


def execute_command(
    recorder: Recorder, runner: MotorRunner, command: MotorCommand, origin: str
) -> AlarmChanges:
    """Execute `command` from `origin` on the motor of `runner`, and return the alarm changes.

    Raises `InputError`, before any change, if the command does not apply.
    """
    motor, record, pipeline = runner.name, recorder.records[runner.name], runner.pipeline
    record.alarms.validate_fault_type(command.fault)
    match command.action:
        case "accept" | "end":
            assert command.fault
            _validate_accept_or_end(motor, record, command)
            (pipeline.accept_fault if command.action == "accept" else pipeline.end_alarm)(
                command.fault
            )
            changes = record.alarms.end_alarms([command.fault], command.action)
        case "note":
            actor, _ = _describe_origin(command, origin)
            recorder.record_event(
                PlantEvent(
                    format_timestamp(), motor, "note", {}, command.fault, actor, command.note
                )
            )
            return []
        case "repaired":
            pipeline.reset_baseline()
            recorder.restart_trend(motor)
            changes = record.alarms.end_alarms(list(record.alarms.states), "repaired")
        case "out_of_service" | "in_service":
            is_out_of_service = command.action == "out_of_service"
            if pipeline.is_out_of_service == is_out_of_service:
                raise InputError(f"{motor} is already {command.action.replace('_', ' ')}")
            pipeline.set_out_of_service(is_out_of_service)
            changes = []
        case _:
            previously_unconfirmed = set(record.alarms.unconfirmed)
            changes = _execute_alarm_command(recorder, motor, record.alarms, command, origin)
            if previously_unconfirmed != record.alarms.unconfirmed:
                runner.force_verdict()
            return changes
    _record_action(recorder, motor, command, origin, changes)
    recorder.save_checkpoint(runner)
    runner.force_verdict()
    return changes


def execute_orphan_command(
    store: Store, recorder: Recorder, motor: str, command: MotorCommand, origin: str
) -> AlarmChanges:
    """Execute `command` on the alarms of `motor`, which was removed from the config.

    Raises `InputError`, before any change, if the command does not apply.
    """
    alarms = recorder.orphans[motor]
    alarms.validate_fault_type(command.fault)
    if command.action in ("acknowledge", "shelve", "unshelve"):
        return _execute_alarm_command(recorder, motor, alarms, command, origin)
    if command.action != "end":
        raise InputError(f"{motor} is no longer in the config, so {command.action} does not apply")
    assert command.fault
    if not (changes := alarms.end_alarms([command.fault], "end")):
        raise InputError(f"{motor} has no active {command.fault} to end")
    # Otherwise the alarm would return if the motor were configured again.
    if checkpoint := store.load_checkpoint(motor, Checkpoint):
        checkpoint.alarms = [item for item in checkpoint.alarms if item.fault.type != command.fault]
        store.put_checkpoint(motor, checkpoint)
    _record_action(recorder, motor, command, origin, changes)
    return changes


def _execute_alarm_command(
    recorder: Recorder, motor: str, alarms: AlarmStateTracker, command: MotorCommand, origin: str
) -> AlarmChanges:
    """Acknowledge, shelve or unshelve. A note is stored even if no alarm changes."""
    actor, cause = _describe_origin(command, origin)
    changes = alarms.apply_command(command)
    faults: list[str | None] = [fault for fault, _ in changes]
    if command.note and not changes:
        states = [state for fault, state in alarms.states.items() if command.fault in (None, fault)]
        if command.action != "acknowledge" or not any(state.raised_at for state in states):
            raise InputError(f"{motor}: nothing to {command.action}, so the note was not stored")
        faults = [command.fault]
    recorder.record_alarm_changes(motor, changes, cause)
    values = {"duration_s": command.duration_s} if command.action == "shelve" else {}
    for fault in faults:
        event = PlantEvent(
            format_timestamp(), motor, command.action, values, fault, actor, command.note
        )
        recorder.record_event(event, is_logged=bool(changes))
    return changes


def _record_action(
    recorder: Recorder, motor: str, command: MotorCommand, origin: str, changes: AlarmChanges
) -> None:
    """Store and log `command` as one event, followed by the alarm `changes` that it caused."""
    actor, cause = _describe_origin(command, origin)
    event = PlantEvent(
        format_timestamp(), motor, command.action, {}, command.fault, actor, command.note
    )
    recorder.record_event(event)
    recorder.record_alarm_changes(motor, changes, f"{EVENT_LABELS[command.action]}, {cause}")


def _describe_origin(command: MotorCommand, origin: str) -> tuple[str, str]:
    """Return the sender of `command`, and the sender and note as an alarm event's detail."""
    actor = f"{command.by} over {origin}" if command.by else origin
    return actor, f"from {actor}: {command.note}" if command.note else f"from {actor}"


def _validate_accept_or_end(motor: str, record: MotorRecord, command: MotorCommand) -> None:
    """Raise `InputError` unless the alarm that `command` names can be accepted or ended now."""
    fault_type, state = command.fault, record.alarms.states.get(command.fault or "")
    if not (state and state.active):
        raise InputError(f"{motor} has no active {fault_type} to {command.action}")
    faults = record.latest_verdict.faults if record.latest_verdict else ()
    fault = next((item for item in faults if item.type == fault_type), None)
    is_measured = fault is not None and fault.unmeasured_s is None
    if command.action == "end" and is_measured:
        raise InputError(
            f"{motor}: {fault_type} is still being measured, so it would be raised again. "
            "Shelve it, accept it, or mark the motor as repaired"
        )
