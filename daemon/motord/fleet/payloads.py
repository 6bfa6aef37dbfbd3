"""Decodes the retained payloads of nodes that may run an older or a newer release."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field

from motord.clock import format_time
from motord.messages.payloads import ConditionMeasurements
from motord.messages.verdict import Condition
from motord_models.results import Evidence, Level, Monitor, State


def _normalize_timestamp(text: str) -> str:
    """Return `text` in the canonical format, or raise `ValueError` if it cannot be displayed."""
    timestamp = datetime.fromisoformat(text)
    if not 1900 < timestamp.year < 9000:
        raise ValueError(f"the year {timestamp.year} is out of range")
    return format_time(timestamp)


Timestamp = Annotated[str, AfterValidator(_normalize_timestamp)]


class ReceivedStatus(BaseModel):
    online: bool
    time: Timestamp | None = None
    valid_until: Timestamp | None = None
    duplicate_node: bool = False


@dataclass(frozen=True, slots=True)
class ReceivedFault:
    level: Level | None = None
    location: str | None = None
    unmeasured_s: Annotated[float, Field(allow_inf_nan=False)] | None = None
    assessed: bool = False
    assessed_at: Timestamp | None = None
    coverage: str | None = None


@dataclass(frozen=True, slots=True)
class ReceivedLastRun:
    time: Timestamp
    condition: Condition
    faults: dict[str, Level]
    not_assessed: tuple[str, ...]


class ReceivedCondition(BaseModel):
    condition: Condition
    state: State
    monitor: Monitor = "normal"
    monitor_reasons: tuple[str, ...] = ()
    time: Timestamp
    valid_until: Timestamp
    faults: dict[str, ReceivedFault] = {}
    last_run: ReceivedLastRun | None = None
    description: str | None = None
    asset_tag: str | None = None
    measurements: ConditionMeasurements = ConditionMeasurements()
    unknown_reason: str | None = None
    recording_name: str | None = None


class ReceivedAlarm(BaseModel):
    active: bool
    level: Level | None = None
    raised_at: Timestamp | None = None
    acknowledged: bool = False
    shelved_until: Timestamp | None = None
    location: str | None = None
    evidence: tuple[Evidence, ...] = ()
    advice: str | None = None
