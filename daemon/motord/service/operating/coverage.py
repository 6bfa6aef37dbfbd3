"""Tracks when each fault type was last assessed, and a motor's condition when it last ran."""

import math
import time
from collections.abc import Iterable
from dataclasses import replace

from motord.clock import ClockCorrection
from motord.messages.status import FaultCoverage, LastRun
from motord.messages.verdict import Verdict
from motord.store import mapping
from motord.store.schema import COVERAGE, StoredCoverage, StoredLastRun
from motord.store.state import StateTable

SAVE_INTERVAL_S = 600.0
MIN_SAVE_INTERVAL_S = 10.0
"""Rate limit, so that an intermittently assessed fault does not cause a write on each change."""


class CoverageTracker:
    def __init__(self, state: StateTable, motor: str) -> None:
        self._state, self._motor = state, motor
        stored = state.load_value(COVERAGE, motor, StoredCoverage)
        self._assessed_at = dict(stored.assessed_at) if stored else {}
        stored_run = stored.last_run if stored else None
        self._last_run = LastRun(**vars(stored_run)) if stored_run else None
        self.faults: dict[str, FaultCoverage] = {}
        """Copy-on-write, so that other threads can read it without a lock."""
        self._is_running = False
        self._saved_summary: object = None
        self._saved_s = -math.inf

    @property
    def last_run(self) -> LastRun | None:
        return None if self._is_running else self._last_run

    def record_verdict(self, verdict: Verdict, fault_types: Iterable[str]) -> None:
        """Record which `fault_types` `verdict` assessed, and save on a stop or when due."""
        assert verdict.time
        unmeasured = {fault.type for fault in verdict.faults if fault.unmeasured_s is not None}
        unassessed, tracked_types = (
            verdict.not_assessed.keys() | unmeasured,
            (*fault_types, *unmeasured),
        )
        self.faults = dict.fromkeys(tracked_types, FaultCoverage(True, verdict.time))
        for fault_type in tracked_types:
            if fault_type in unassessed:
                self.faults[fault_type] = FaultCoverage(False, self._assessed_at.get(fault_type))
            else:
                self._assessed_at[fault_type] = verdict.time
        was_running, self._is_running = self._is_running, verdict.state == "running"
        if self._is_running and verdict.monitor != "function_check":
            levels = {fault.type: fault.level for fault in verdict.faults}
            self._last_run = LastRun(
                verdict.time, verdict.condition, levels, (*verdict.not_assessed,)
            )
        elapsed_s, summary = time.monotonic() - self._saved_s, (unassessed, verdict.condition)
        has_stopped = was_running and not self._is_running
        if has_stopped or elapsed_s > (
            SAVE_INTERVAL_S if summary == self._saved_summary else MIN_SAVE_INTERVAL_S
        ):
            self._saved_summary, self._saved_s = summary, time.monotonic()
            self.save()

    def correct_timestamps(self, correction: ClockCorrection) -> None:
        self._assessed_at = {
            fault_type: correction.correct_timestamp(timestamp)
            for fault_type, timestamp in self._assessed_at.items()
        }
        if last_run := self._last_run:
            self._last_run = replace(last_run, time=correction.correct_timestamp(last_run.time))
        self.save()

    def save(self) -> None:
        last_run = mapping.to_stored(StoredLastRun, self._last_run) if self._last_run else None
        stored = StoredCoverage(assessed_at=self._assessed_at, last_run=last_run)
        self._state.put_json(COVERAGE, self._motor, stored.model_dump_json())
