"""Converts between runtime classes and stored models, whose fields have the same names."""

from dataclasses import replace

from motord.messages.status import AlarmCause, AlarmState
from motord.store.counters import MotorCounters
from motord.store.schema import (
    StoredAlarmDetail,
    StoredAlarmState,
    StoredCause,
    StoredCounters,
    StoredModel,
)
from motord_models.results import Evidence


def to_stored[S: StoredModel](stored_type: type[S], value: object) -> S:
    """Return an instance of `stored_type` with the same-named attributes of `value`."""
    return stored_type.model_validate(value, from_attributes=True)


def decode_counters(stored: StoredCounters) -> MotorCounters:
    counters = MotorCounters(**vars(stored))
    if stored.powered_s is None:
        counters.powered_s = stored.running_s
    return counters


def decode_alarm_state(
    stored: StoredAlarmState,
    cause: StoredCause | None = None,
    detail: StoredAlarmDetail | None = None,
) -> AlarmState:
    state = AlarmState(**vars(stored), cause=decode_alarm_cause(cause) if cause else None)
    if detail is None:
        return state
    # After a rollback, an older release may have changed the state without its detail.
    return replace(
        state,
        end_reason=None if state.active else detail.end_reason,
        shelf_duration_s=detail.shelf_duration_s if state.shelved_until else None,
    )


def encode_alarm_cause(cause: AlarmCause) -> StoredCause:
    evidence = tuple((e.name, e.value, e.limit, e.unit, e.frequency_hz) for e in cause.evidence)
    return StoredCause(
        location=cause.location,
        evidence=evidence,
        advice=cause.advice,
        unmeasured_since=cause.unmeasured_since,
    )


def decode_alarm_cause(stored: StoredCause) -> AlarmCause:
    evidence = tuple(Evidence(*e) for e in stored.evidence)
    return AlarmCause(stored.location, evidence, stored.advice, stored.unmeasured_since)
