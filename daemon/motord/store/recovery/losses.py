"""The count of the messages that an outbox has lost, over all runs."""

import logging
import time

from motord.store.schema import DROPPED, DROPPED_EVENTS, EVENT_SUFFIX
from motord.store.state import StateTable

# The watermark has the verdict count at every commit. During an overflow, the state table is
# updated at this interval.
FLUSH_INTERVAL_S = 60.0

log = logging.getLogger(__name__)


class LossCounter:
    def __init__(self, state: StateTable, outbox: str, watermark_count: int) -> None:
        self._state, self._outbox = state, outbox
        self.verdicts = max(state.load_value(DROPPED, outbox, int) or 0, watermark_count)
        """Lost verdicts, including all missing messages, whose type is unknown."""
        self.events = state.load_value(DROPPED_EVENTS, outbox, int) or 0
        self._next_flush_s = 0.0

    def count_dropped_message(self, topic: str, *, flush_immediately: bool = False) -> None:
        if topic.endswith(EVENT_SUFFIX):
            self.events += 1
        else:
            self.verdicts += 1
        if flush_immediately:
            self._next_flush_s = 0.0

    def count_missing_messages(self, count: int, cause: str) -> None:
        """Count `count` messages of unknown type as lost verdicts, and log `cause`."""
        if count > 0:
            self.verdicts, self._next_flush_s = self.verdicts + count, 0.0
            outbox_label = f"of the {self._outbox} history " if self._outbox else ""
            log.error("storage: %d waiting verdicts %sare lost: %s", count, outbox_label, cause)

    def flush_to_state(self, force: bool) -> None:
        """Put changed counts in the state, at most every `FLUSH_INTERVAL_S` unless `force`."""
        if not force and time.monotonic() < self._next_flush_s:
            return
        for record_type, count in (DROPPED, self.verdicts), (DROPPED_EVENTS, self.events):
            if str(count) != (self._state.get_json(record_type, self._outbox) or "0"):
                self._next_flush_s = time.monotonic() + FLUSH_INTERVAL_S
                self._state.put_json(record_type, self._outbox, str(count))
