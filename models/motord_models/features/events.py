"""Things that happen at one moment, as opposed to a condition that lasts."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True, slots=True)
class MotorEvent:
    type: Literal["start", "stop", "supply_dip"]
    age_s: float
    """How long before it was reported it began."""
    values: dict[str, float] = field(default_factory=dict)
    """Each name ends in its unit."""
