"""Computes the register values of one motor's Modbus unit."""

import math
import time
from collections.abc import Collection, Iterator
from datetime import datetime

from motord.messages.payloads import CONDITION_CODES, MONITOR_CODES
from motord.messages.status import MotorStatus
from motord.messages.verdict import Verdict, get_effective_condition
from motord.outputs.modbus.register_map import (
    ALL_FAULTS_MASK,
    COUNTS_PER_UNIT,
    STATE_CODES,
    build_fault_mask,
    pack_registers,
)
from motord.outputs.phases import get_phase_values
from motord_drivers.signals import Role
from motord_models.measurements import QUANTITIES, Measurements


class MotorUnit:
    """One motor's status as Modbus registers.

    Staleness is evaluated at read time, so it is reported even if the analysis is blocked.
    """

    def __init__(
        self, status: MotorStatus, wired_roles: Collection[Role], previous: MotorUnit | None = None
    ) -> None:
        self._status, self._wired_roles = status, wired_roles
        # The offset is fixed per verdict, so a wall-clock step cannot make a stale verdict valid.
        self._clock_offset_s: float = time.time() - time.monotonic()
        if previous and previous._status.verdict is status.verdict:
            self._clock_offset_s, self._wired_roles = (
                previous._clock_offset_s,
                previous._wired_roles,
            )

    def read_registers(self) -> list[int]:
        """Return all 16-bit registers of the unit, with staleness evaluated at the current time."""
        verdict, alarms = self._status.verdict, self._status.alarms.items()
        is_fresh = self._compute_age_s(self._status.valid_until) < 0
        fresh_verdict = verdict if is_fresh else None
        values = {
            "condition_code": CONDITION_CODES[
                get_effective_condition(verdict, stale=not fresh_verdict)
            ],
            "heartbeat": verdict.seq % 2**16 if verdict else 0,
            "valid": fresh_verdict is not None,
            "state": STATE_CODES[fresh_verdict.state if fresh_verdict else "no_signal"],
            "monitor": MONITOR_CODES[fresh_verdict.monitor if fresh_verdict else "failure"],
            "age_s": max(0, self._compute_age_s(verdict.time)) if verdict else None,
            "warnings": build_fault_mask(
                fault_type for fault_type, alarm in alarms if alarm.level == "warning"
            ),
            "alarms": build_fault_mask(
                fault_type for fault_type, alarm in alarms if alarm.level == "alarm"
            ),
            "not_assessed": build_fault_mask(fresh_verdict.not_assessed)
            if fresh_verdict
            else ALL_FAULTS_MASK,
            "checked_in_part": build_fault_mask(
                fresh_verdict.checked_in_part if fresh_verdict else ()
            ),
            "accepted": build_fault_mask(fresh_verdict.accepted if fresh_verdict else ()),
            "unacknowledged": build_fault_mask(
                fault_type
                for fault_type, alarm in alarms
                if alarm.raised_at and not alarm.acknowledged
            ),
            "shelved": build_fault_mask(
                fault_type for fault_type, alarm in alarms if alarm.shelved_until
            ),
        }
        return pack_registers(values | dict(self._iter_measurement_values(verdict, fresh_verdict)))

    def _compute_age_s(self, timestamp: str | None) -> float:
        """Return the seconds elapsed since the ISO 8601 `timestamp`, or infinity if it is None."""
        if timestamp is None:
            return math.inf
        return (
            time.monotonic() + self._clock_offset_s - datetime.fromisoformat(timestamp).timestamp()
        )

    def _iter_measurement_values(
        self, latest_verdict: Verdict | None, fresh_verdict: Verdict | None
    ) -> Iterator[tuple[str, float | None]]:
        """Yield (register name, value): counters from `latest_verdict`, others from
        `fresh_verdict`.
        """
        for name, quantity in QUANTITIES.items():
            # A stale counter is still valid, unlike a stale instantaneous value.
            verdict = latest_verdict if name in COUNTS_PER_UNIT else fresh_verdict
            measurements = verdict.measurements if verdict else Measurements()
            if quantity.phases:
                for role, value in get_phase_values(measurements, name, self._wired_roles).items():
                    yield f"{name}_{role}", value
            else:
                yield name, getattr(measurements, name)
