"""MQTT topics, and every JSON payload except the verdict. Both are public interfaces."""

from dataclasses import dataclass, fields
from typing import Annotated, Self, get_args
from urllib.parse import quote

from pydantic import Field, model_validator

from motord.messages.events import Action
from motord.messages.status import AlarmCause, AlarmState, EndReason, LastRun, MotorStatus
from motord.messages.verdict import Condition
from motord.text import is_valid_topic_level
from motord_drivers.settings import Settings
from motord_models.results import Coverage, Evidence, Level, Monitor, State

CONDITION_CODES: dict[Condition, int] = {name: i for i, name in enumerate(get_args(Condition))}
# NE 107 states, which `Monitor` lists in the order of their OPC UA numbers.
MONITOR_CODES = {name: code for code, name in enumerate(get_args(Monitor))}
MAX_SHELVE_DURATION_S = 30 * 86_400
MAX_NOTE_CHARS = 500
CONDITION_REFRESH_S = 5.0
"""The interval at which an unchanged retained condition is republished."""
OPTIONAL_CONDITION_KEYS = (
    "measurements",
    "description",
    "asset_tag",
    "recording_name",
    "unknown_reason",
    "monitor_reasons",
)
"""The keys that a condition omits, in this order, if it exceeds the broker's size limit."""


def build_topic(node: str, *levels: str) -> str:
    """Return the MQTT topic `motord/<node>/<levels...>`."""
    return "/".join(("motord", node, *levels))


def build_alarm_topic(node: str, motor: str, fault: str) -> str:
    """Return the alarm topic of `fault`, percent-encoded to form a single topic level."""
    # Node and motor names are validated, but a model's class names are arbitrary.
    level = "".join(c if is_valid_topic_level(c) and c != "%" else quote(c, safe="") for c in fault)
    return build_topic(node, motor, "alarm", level)


@dataclass(frozen=True, slots=True)
class NodeStatus:
    """Whether the service is online. In the MQTT last will, the counts and times are null."""

    online: bool
    clock_synced: bool | None
    time: str | None = None
    valid_until: str | None = None
    outbox_verdicts: int | None = None
    dropped_verdicts: int | None = None
    instance: str | None = None
    """An identifier that changes at each start of the service."""
    duplicate_node: bool = False
    """Whether another daemon publishes under the same node name."""
    dropped_events: int | None = None
    version: str | None = None
    """The release of motord that runs on the node."""
    config_rejected: bool = False
    """Whether the config file was refused at startup, so that the last working config runs."""


@dataclass(frozen=True, slots=True)
class FaultTags:
    active: bool
    level: Level | None
    location: str | None
    unmeasured_s: float | None
    """For an active fault that can no longer be measured, the age of its evidence."""
    assessed: bool
    assessed_at: str | None
    coverage: Coverage


@dataclass(frozen=True, slots=True)
class ConditionMeasurements:
    """A subset of the verdict's measurements, with the same keys and units."""

    current_a: tuple[float | None, ...] | None = None
    speed_rpm: float | None = None
    power_kw: float | None = None
    vibration_g: float | None = None
    vibration_mm_s: float | None = None


@dataclass(frozen=True, slots=True)
class MotorCondition:
    """A motor's current condition. After `valid_until`, treat the condition as unknown."""

    condition: Condition
    condition_code: int
    state: State
    monitor: Monitor
    time: str | None
    valid_until: str | None
    faults: dict[str, FaultTags]
    last_run: LastRun | None
    """For a motor that is not running, its condition when it last ran."""
    description: str | None = None
    asset_tag: str | None = None
    monitor_reasons: tuple[str, ...] = ()
    measurements: ConditionMeasurements = ConditionMeasurements()
    unknown_reason: str | None = None
    recording_name: str | None = None
    """The file that the condition is from, for a `directory` source. `time` is the recording's."""


def build_motor_condition(
    status: MotorStatus, description: str | None = None, asset_tag: str | None = None
) -> MotorCondition:
    verdict = status.verdict
    assert verdict
    active = {fault.type: fault for fault in verdict.faults}
    faults = {}
    for fault_type, coverage in status.coverage.items():
        fault = active.get(fault_type)
        faults[fault_type] = FaultTags(
            active=fault is not None,
            level=fault.level if fault else None,
            location=fault.location if fault else None,
            unmeasured_s=fault.unmeasured_s if fault else None,
            assessed=coverage.assessed,
            assessed_at=coverage.assessed_at,
            coverage="not_checked"
            if fault and not coverage.assessed
            else verdict.get_coverage(fault_type),
        )
    return MotorCondition(
        condition=verdict.condition,
        condition_code=CONDITION_CODES[verdict.condition],
        state=verdict.state,
        monitor=verdict.monitor,
        time=verdict.time,
        valid_until=status.valid_until,
        faults=faults,
        last_run=status.last_run,
        description=description,
        asset_tag=asset_tag,
        monitor_reasons=verdict.monitor_reasons,
        unknown_reason=verdict.unknown_reason,
        recording_name=status.recording_name,
        measurements=ConditionMeasurements(
            *(getattr(verdict.measurements, item.name) for item in fields(ConditionMeasurements))
        ),
    )


@dataclass(frozen=True, slots=True)
class MotorAlarm:
    """One fault's alarm, with every field that a notification needs. Evidence persists after a
    clear.
    """

    node: str
    motor: str
    fault: str
    title: str
    active: bool
    level: Level | None
    raised_at: str | None
    acknowledged: bool
    shelved_until: str | None
    location: str | None
    evidence: tuple[Evidence, ...]
    advice: str | None
    unmeasured_since: str | None
    """For an active alarm that can no longer be measured, the time of its evidence."""
    end_reason: EndReason | None = None
    """The config change or operator action that ended the alarm. Null if a measurement did."""


def build_motor_alarm(
    node: str, motor: str, fault: str, title: str, state: AlarmState
) -> MotorAlarm:
    cause = state.cause or AlarmCause()
    return MotorAlarm(
        node=node,
        motor=motor,
        fault=fault,
        title=title,
        active=state.active,
        level=state.level,
        raised_at=state.raised_at,
        acknowledged=state.acknowledged,
        shelved_until=state.shelved_until,
        location=cause.location,
        evidence=cause.evidence,
        advice=cause.advice,
        unmeasured_since=cause.unmeasured_since if state.active else None,
        end_reason=state.end_reason,
    )


class MotorCommand(Settings):
    """An operator action. Without `fault`, an alarm action applies to every eligible alarm."""

    action: Action
    fault: str | None = None
    duration_s: float = Field(default=8 * 3600, gt=0, le=MAX_SHELVE_DURATION_S)
    """The duration of a `shelve` action, in seconds."""
    note: Annotated[str, Field(max_length=MAX_NOTE_CHARS)] | None = None
    by: Annotated[str, Field(max_length=100)] | None = None
    """The operator, as stated by the sender. MQTT does not identify a message's publisher."""

    @model_validator(mode="after")
    def _validate_fault_for_action(self) -> Self:
        if self.action in ("accept", "end") and not self.fault:
            raise ValueError(f"{self.action} needs the name of a fault")
        if self.action == "note" and not (self.note or "").strip():
            raise ValueError("the action note needs text in note")
        if self.action in ("repaired", "out_of_service", "in_service") and self.fault:
            raise ValueError(
                f"{self.action} is for the whole motor, and takes no fault: got {self.fault!r}"
            )
        return self
