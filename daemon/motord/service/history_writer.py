"""Selects which of a motor's verdicts are stored in its history."""

import zlib
from collections import deque

from motord.clock import ClockCorrection
from motord.messages.verdict import Verdict
from motord.store.compression import CompressedPayload, decompress_payload
from motord.store.counters import MotorCounters
from motord.store.history import HistoryRow, get_change_slot, get_periodic_slot
from motord.store.store import Store

RECENT_VERDICTS = 60


class HistoryWriter:
    """Stores every change and a subsample of routine verdicts, and caches the latest in memory."""

    def __init__(self, store: Store, motor: str, counters: MotorCounters) -> None:
        self._store = store
        self._motor = motor
        self._counters = counters
        self.first_ordinal = counters.verdicts + 1
        """The ordinal of the first verdict that this writer adds."""
        self._recent: deque[HistoryRow] = deque(maxlen=RECENT_VERDICTS)

    def add_verdict(
        self, previous: Verdict | None, verdict: Verdict, packed: CompressedPayload, is_change: bool
    ) -> None:
        """Count and cache `verdict`, and store it if `is_change` or a routine slot is due.

        The counters advance by signal time, so a clock step cannot change the storage rate.
        """
        assert verdict.time
        counters = self._counters
        elapsed_s = max(0.0, verdict.offset_s - previous.offset_s) if previous else 0.0
        slot = get_periodic_slot(counters.watched_s, counters.watched_s + elapsed_s)
        counters.watched_s += elapsed_s
        if previous and previous.state == verdict.state == "running":
            counters.running_s += elapsed_s
        counters.verdicts += 1
        row = HistoryRow(counters.verdicts, verdict.time, counters.running_s, *packed)
        self._recent.append(row)
        if slot or is_change:
            # Recompress: a stored row outlives the outbox's compression dictionaries.
            row = row._replace(zlib_json=zlib.compress(decompress_payload(*packed)), dictionary=b"")
        if slot:
            self._store.add_history(self._motor, slot, row)
        if is_change:
            counters.changes += 1
            self._store.add_history(self._motor, get_change_slot(counters.changes), row)

    def correct_timestamps(self, correction: ClockCorrection) -> None:
        """Apply `correction` to the cached rows. The store corrects the stored ones."""
        rows = [row._replace(time=correction.correct_timestamp(row.time)) for row in self._recent]
        self._recent = deque(rows, RECENT_VERDICTS)

    def read_rows(self, since: str) -> list[HistoryRow]:
        """Return the stored and cached rows from timestamp `since`, unordered, with duplicates."""
        recent = [row for row in self._recent if row.time >= since]
        return self._store.archive.read_history_rows(self._motor, since) + recent
