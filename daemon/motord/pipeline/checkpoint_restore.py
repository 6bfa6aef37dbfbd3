"""Restores a stored checkpoint under a config that may have changed since."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from math import inf

from motord.pipeline.alarms import Alarm
from motord.pipeline.checkpoint import Checkpoint, SupersededBaseline
from motord_models.baseline.model import Baseline
from motord_models.baseline.winding import ACCEPTED_KEYS
from motord_models.detectors.registry import FAULT_TYPES, FAULTS, INDICATORS
from motord_models.features.winding.change_point import Onset
from motord_models.inference.custom_model import PROBABILITY
from motord_models.motor import Motor

NAMEPLATE_KEYS = "poles", "rated_hz", "rated_rpm", "rated_amps", "rated_volts", "rated_kw"


@dataclass
class RestoredState:
    alarms: dict[str, Alarm]
    baseline: Baseline
    onset: Onset | None
    setup: dict[str, str]
    set_aside: SupersededBaseline | None
    changed_keys: list[str] = field(default_factory=list)
    """The keys of the setup for which the baseline has just been set aside."""
    revoked_faults: list[str] = field(default_factory=list)
    """Those that cannot be accepted, and whose stored acceptance has just been set aside."""


def restore_checkpoint(
    checkpoint: Checkpoint,
    motor: Motor,
    wiring: Mapping[str, str],
    model_classes: Collection[str],
    downtime_s: float,
) -> RestoredState:
    """A value that is only added or removed describes the same motor. Another value does not."""
    nameplate = {key: f"{value:g}" for key in NAMEPLATE_KEYS if (value := getattr(motor, key))}
    configured = {**wiring, **nameplate}
    changed_keys = _find_changed_keys(checkpoint.setup, configured)
    alarms = _restore_alarms(checkpoint, motor, model_classes, downtime_s, bool(changed_keys))
    superseded = checkpoint.set_aside
    replaced = SupersededBaseline(setup=checkpoint.setup, baseline=checkpoint.baseline)
    if not changed_keys:
        baseline, onset = (
            checkpoint.baseline.to_baseline(),
            checkpoint.onset.to_onset() if checkpoint.onset else None,
        )
        # An earlier release kept the step of an accepted short, which would hide a further one.
        is_accepted = baseline.accepted.keys() & ACCEPTED_KEYS and "stator_turn" not in alarms
        setup = checkpoint.setup | configured
        state = RestoredState(alarms, baseline, None if is_accepted else onset, setup, superseded)
    elif superseded and not _find_changed_keys(superseded.setup, configured):
        baseline, setup = superseded.baseline.to_baseline(), superseded.setup | configured
        state = RestoredState(alarms, baseline, None, setup, replaced)
    else:
        state = RestoredState(alarms, Baseline(), None, configured, replaced, changed_keys)
    state.revoked_faults = _revoke_acceptances(state.baseline)
    return state


def _restore_alarms(
    checkpoint: Checkpoint,
    motor: Motor,
    model_classes: Collection[str],
    downtime_s: float,
    has_new_baseline: bool,
) -> dict[str, Alarm]:
    alarms = {stored.fault.type: stored.to_alarm(downtime_s) for stored in checkpoint.alarms}
    for fault_type, alarm in alarms.items():
        for name, latch in list(alarm.latches.items()):
            # Nothing could ever clear the alarm of a model that has since been replaced.
            known_types = model_classes if name == PROBABILITY.name else FAULT_TYPES
            if fault_type in motor.off or fault_type not in known_types:
                del alarm.latches[name]
            if name in motor.limits:
                latch.limit = inf
            if has_new_baseline and name in INDICATORS and INDICATORS[name].against_baseline:
                latch.points = []  # A new baseline would take the fault for normal.
    return {fault_type: alarm for fault_type, alarm in alarms.items() if alarm.latches}


def _revoke_acceptances(baseline: Baseline) -> list[str]:
    """Remove the accepted levels of faults that cannot be accepted, and return those faults."""
    revoked = []
    for key in list(baseline.accepted):
        fault_type = key.rpartition(".")[0]
        if fault_type in FAULTS and not FAULTS[fault_type].can_accept:
            del baseline.accepted[key]
            revoked.append(fault_type)
    return revoked


def _find_changed_keys(previous: Mapping[str, str], configured: Mapping[str, str]) -> list[str]:
    return [key for key, value in configured.items() if previous.get(key, value) != value]
