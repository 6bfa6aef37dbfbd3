"""Bounds the cost of computing plots and trends, regardless of the number of open pages."""

import threading
import time
from collections.abc import Callable, Hashable

from pydantic_core import to_json

MIN_REFRESH_INTERVAL_S = 0.5
MAX_AGE_S = 60.0
MAX_DUTY_CYCLE = 0.15
BURST_S = 0.5


class ResponseCache:
    """Caches JSON responses for all clients, and limits computing them to `MAX_DUTY_CYCLE`.

    Above that duty cycle a client gets the cached response, so more pages only lower the refresh
    rate. The cost is wall time, which includes waiting for the analysis thread, so a busy service
    refreshes less often.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._entries: dict[Hashable, tuple[float, bytes]] = {}
        self._budget_restored_at_s = 0.0

    def get_or_compute(self, key: Hashable, compute: Callable[[], object]) -> tuple[bytes, float]:
        """Return the JSON for `key` and its age in seconds. Calls `compute` if a refresh is due."""
        with self._lock:
            now_s = self._clock()
            self._entries = {
                k: entry for k, entry in self._entries.items() if now_s - entry[0] < MAX_AGE_S
            }
            # One second of computing uses the budget of 1 / MAX_DUTY_CYCLE seconds.
            is_over_budget = self._budget_restored_at_s - now_s > BURST_S / MAX_DUTY_CYCLE
            if key not in self._entries or not (
                is_over_budget or now_s - self._entries[key][0] < MIN_REFRESH_INTERVAL_S
            ):
                self._entries[key] = (now_s, to_json(compute(), inf_nan_mode="null"))
                cost_s = (self._clock() - now_s) / MAX_DUTY_CYCLE
                self._budget_restored_at_s = max(self._budget_restored_at_s, now_s) + cost_s
            created_s, body = self._entries[key]
            return body, now_s - created_s
