"""Commit latency statistics, and logging of verdicts that the outbox drops."""

import logging
from bisect import bisect_left

from motord.messages.status import LATENCY_BOUNDS_S
from motord.store.outbox import Outbox

log = logging.getLogger(__name__)


class LatencyHistogram:
    def __init__(self) -> None:
        self.counts = [0] * len(LATENCY_BOUNDS_S)
        self.sum_s = 0.0

    def record_latency(self, latency_s: float) -> None:
        self.counts[bisect_left(LATENCY_BOUNDS_S, latency_s)] += 1
        self.sum_s += latency_s


class OutboxLossLogger:
    """Logs one line when the outbox starts to drop verdicts, and one when it has drained."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._dropping = False
        self._logged_drops = outbox.dropped_verdict_count

    def log_transitions(self, motor_count: int) -> None:
        """Log when the outbox starts dropping verdicts, and when its backlog is empty again.

        An outbox without a backlog still holds up to `motor_count` live verdicts.
        """
        outbox = self._outbox
        if not self._dropping and outbox.dropped_verdict_count > self._logged_drops:
            self._dropping = True
            log.warning("outbox is dropping verdicts; when full, it drops the oldest routine ones")
        elif self._dropping and outbox.row_count <= motor_count:
            dropped_verdicts = outbox.dropped_verdict_count - self._logged_drops
            log.warning("outbox backlog is empty; dropped_verdicts=%d", dropped_verdicts)
            self._dropping, self._logged_drops = False, outbox.dropped_verdict_count
