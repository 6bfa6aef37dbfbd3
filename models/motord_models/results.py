"""What a diagnosis says: faults, and the measurements that prove them."""

from dataclasses import dataclass
from typing import Literal

State = Literal["running", "stopped", "transient", "no_signal"]
Level = Literal["warning", "alarm"]
Status = Literal["exceeded", "normal", "indeterminate"]
Coverage = Literal["checked", "checked_in_part", "not_checked", "accepted"]
Monitor = Literal["normal", "failure", "function_check", "off_spec", "maintenance_required"]


def compute_severity(value: float, warning: float, alarm: float) -> float:
    """Return `value` on a scale that is 1 at the warning limit and 2 at the alarm limit."""
    return 1 + (value - warning) / (alarm - warning or 1)


@dataclass(frozen=True, slots=True)
class Evidence:
    """A measurement that a technician can repeat, and the limit that it was compared with."""

    name: str
    value: float
    limit: float
    unit: str
    frequency_hz: float | None = None


@dataclass(slots=True)
class Indicator:
    """A measurement that rises as one fault gets worse."""

    fault: str
    value: float
    warning: float
    alarm: float
    unit: str
    uncertainty: float | None = None
    """From the value to its upper confidence bound."""
    status: Status | None = None
    """Only `normal` rules a fault out or clears its alarm."""

    @property
    def severity(self) -> float:
        """The value on a scale that is 1 at the warning limit and 2 at the alarm limit."""
        return compute_severity(self.value, self.warning, self.alarm)


@dataclass(frozen=True, slots=True)
class Fault:
    type: str
    level: Level
    location: str | None
    confidence: float | None
    """The CNN's probability of this fault. None while analysis is shed."""
    severity: float
    """How far the main indicator has gone: 1 at its warning limit, 2 at its alarm limit."""
    evidence: tuple[Evidence, ...]
    advice: str
    unmeasured_s: float | None = None
    """None while it is measured. Otherwise the fault is latched, and this is its evidence's age."""
    clearing: bool = False
    """It is measured under its limit, and waits out the off-delay."""
