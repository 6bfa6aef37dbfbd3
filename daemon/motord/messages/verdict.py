"""The verdict: a motor's diagnosis at one instant. Its JSON form is a public interface."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cache
from typing import Literal, NamedTuple

from pydantic import TypeAdapter

from motord_models.measurements import Measurements
from motord_models.reasons import ReasonCode
from motord_models.results import Coverage, Fault, Indicator, Level, Monitor, State

Condition = Literal["healthy", "unknown", "warning", "alarm"]
LATCHED_AFTER_S = 5.0


@dataclass(frozen=True, slots=True)
class TimeToLimit:
    """A 90 % interval of running time until an indicator reaches its alarm limit."""

    indicator: str
    low: float
    median: float
    high: float


@dataclass(slots=True, kw_only=True)
class Verdict:
    """The pipeline fills in the diagnosis; the service adds `stream`, `time` and the forecast."""

    schema: int = 1
    motor: str
    stream: str = ""
    seq: int = 0
    time: str | None = None
    offset_s: float
    state: State
    condition: Condition
    unknown_reason: str | None = None
    """Why the condition is `unknown`."""
    monitor: Monitor = "normal"
    monitor_reasons: tuple[str, ...] = ()
    faults: tuple[Fault, ...] = ()
    not_assessed: dict[str, str] = field(default_factory=dict)
    not_assessed_codes: dict[str, ReasonCode] = field(default_factory=dict)
    checked_in_part: tuple[str, ...] = ()
    """Those of `not_assessed` of which some forms were ruled out."""
    accepted: tuple[str, ...] = ()
    """Faults that are present, at a level that the plant has accepted."""
    measurements: Measurements = field(default_factory=Measurements)
    indicators: dict[str, Indicator] = field(default_factory=dict)
    time_to_limit_s: TimeToLimit | None = None
    no_forecast_reason: str | None = None
    notes: tuple[str, ...] = ()
    """From a recording only: parts of it that were skipped, and assumptions about it."""
    model: str

    def get_coverage(self, fault_type: str) -> Coverage:
        if fault_type in self.accepted:
            return "accepted"
        if fault_type in self.checked_in_part:
            return "checked_in_part"
        is_latched = any(
            fault.type == fault_type and fault.unmeasured_s is not None and not fault.clearing
            for fault in self.faults
        )
        return "not_checked" if is_latched or fault_type in self.not_assessed else "checked"

    def select_reasons(self, coverage: Coverage) -> dict[str, str]:
        """Return the entries of `not_assessed` for the faults that have this `coverage`."""
        reasons = self.not_assessed.items()
        return {name: text for name, text in reasons if self.get_coverage(name) == coverage}

    def to_json(self) -> bytes:
        """Serialize to strict JSON, in which a non-finite number becomes null."""
        return get_verdict_adapter().dump_json(self)


def get_effective_condition(verdict: Verdict | None, *, stale: bool) -> Condition:
    """Return the condition of `verdict`, or `unknown` if it is None or a `stale` `healthy`.

    A stale warning or alarm remains in effect.
    """
    if verdict is None or (stale and verdict.condition == "healthy"):
        return "unknown"
    return verdict.condition


def is_latched(fault: Fault) -> bool:
    """Return whether `fault` is active but unmeasured for at least `LATCHED_AFTER_S`.

    That is longer than a transient disturbance lasts.
    """
    return (fault.unmeasured_s or 0) >= LATCHED_AFTER_S


class ChangeKey(NamedTuple):
    """The fields that define a verdict change. Measurements and severities are excluded."""

    condition: Condition
    faults: frozenset[tuple[str, Level, str | None]]
    """The type, level and location of each fault."""
    state: State | None = None
    monitor: Monitor | None = None
    latched: frozenset[str] = frozenset()
    """The fault types that can no longer be measured. Included only if `monitor` is."""

    @classmethod
    def from_parts(
        cls,
        condition: Condition,
        faults: Collection[Fault],
        state: State | None = None,
        monitor: Monitor | None = None,
    ) -> ChangeKey:
        fault_keys = frozenset((fault.type, fault.level, fault.location) for fault in faults)
        latched = frozenset(fault.type for fault in faults if monitor and is_latched(fault))
        return cls(condition, fault_keys, state, monitor, latched)


def build_change_key(verdict: Verdict, *, state: bool = False, monitor: bool = False) -> ChangeKey:
    """Return the key of the condition and faults, plus `state` and `monitor` if requested."""
    return ChangeKey.from_parts(
        verdict.condition,
        verdict.faults,
        verdict.state if state else None,
        verdict.monitor if monitor else None,
    )


@cache
def get_verdict_adapter() -> TypeAdapter[Verdict]:
    return TypeAdapter(Verdict)
