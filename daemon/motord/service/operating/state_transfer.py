"""Transfers motor state when a config is applied or a motor is renamed."""

from motord.clock import format_timestamp
from motord.config import Config
from motord.messages.events import PlantEvent
from motord.service.motor_runner import MotorRunner
from motord.service.operating.channel_assignments import ChannelAssignments
from motord.service.operating.clock_correction import correct_previous_run
from motord.service.recorder import Recorder
from motord.service.topology import TopologyPlan
from motord.store.store import Store
from motord_drivers.errors import InputError


def transfer_plan_state(
    store: Store, recorder: Recorder, config: Config, current_plan: TopologyPlan, plan: TopologyPlan
) -> None:
    """Save the motors that `plan` removes or rebuilds, detect renames and restore new runners."""
    for runner in current_plan.runners.values():
        if runner not in plan.build_inputs:
            recorder.save_motor_state(runner)
    assignments = ChannelAssignments(store, config)
    renames = assignments.detect_renames()
    if renames:
        recorder.rename_motors(renames)
    assignments.report_removed_motors()
    recorder.set_motors(plan.fault_types, config.interval_s)
    if not current_plan.runners:
        correct_previous_run(store, recorder)
    for old_name, new_name in renames.items():
        recorder.record_event(
            PlantEvent(format_timestamp(), new_name, "renamed", note=f"previously {old_name}")
        )
    for name, runner in plan.runners.items():
        wiring = assignments.save_assignment(name)
        if runner not in current_plan.build_inputs:
            recorder.restore_runner(runner, wiring)


def transfer_motor_state(
    store: Store, recorder: Recorder, config: Config, runner: MotorRunner, old_name: str, actor: str
) -> None:
    """Replace the state of the motor of `runner` with that of the removed motor `old_name`.

    Their usage counters are summed. Raises `InputError` if `old_name` is configured or has no
    stored state, or if an active alarm would be lost.
    """
    new_name = runner.name
    if old_name in config.motors:
        raise InputError(f"{old_name} is still in the config: rename it there first, and reload")
    if old_name not in (stored_motors := store.list_motors()):
        removed_names = ", ".join(sorted(set(stored_motors) - config.motors.keys())) or "none"
        raise InputError(
            f"no stored state for {old_name!r}; motors removed from the config: {removed_names}"
        )
    new_states, old_states = (
        recorder.records[new_name].alarms.states,
        store.load_alarm_states(old_name),
    )
    for fault, state in new_states.items():
        if state.active and not (fault in old_states and old_states[fault].active):
            raise InputError(
                f"{new_name} has an active {fault}, which would be lost: resolve that alarm first"
            )
    recorder.save_motor_state(runner)
    new_counters = store.get_counters(new_name)
    store.put_alarm_states(old_name, new_states | old_states)
    recorder.rename_motors({old_name: new_name})
    if new_counters and (counters := store.get_counters(new_name)):
        counters.powered_s += new_counters.powered_s
        counters.starts += new_counters.starts
        counters.energy_kwh += new_counters.energy_kwh
        store.put_counters(new_name, counters)
    recorder.reload_record(new_name)
    recorder.record_event(
        PlantEvent(format_timestamp(), new_name, "renamed", by=actor, note=f"previously {old_name}")
    )
    recorder.restore_runner(runner, ChannelAssignments(store, config).save_assignment(new_name))
    runner.refresh_verdict()
