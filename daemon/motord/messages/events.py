"""Timestamped motor events. Their JSON form is a public interface."""

from dataclasses import dataclass, field
from typing import Literal, get_args

RunningEventType = Literal["start", "stop", "supply_dip"]
Action = Literal[
    "acknowledge",
    "shelve",
    "unshelve",
    "end",
    "accept",
    "repaired",
    "out_of_service",
    "in_service",
    "note",
]
EventType = Literal[RunningEventType, Action, "renamed", "baseline_set_aside"]
RUNNING_EVENT_TYPES = get_args(RunningEventType)


@dataclass(frozen=True, slots=True)
class PlantEvent:
    """A start, a stop, a supply voltage dip, an operator action or a config change."""

    time: str
    """The start time of the event."""
    motor: str
    type: EventType
    values: dict[str, float] = field(default_factory=dict)
    """Measured values. Each key has its unit as a suffix."""
    fault: str | None = None
    by: str | None = None
    """The operator who performed the action, if any."""
    note: str | None = None
