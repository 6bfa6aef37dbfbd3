"""Passes verdicts between the durable outbox and the node thread, which cannot use the store.

Every verdict is committed to the outbox, and is removed once the broker is known to have read it.
"""

from collections import deque
from collections.abc import Collection
from itertools import islice
from typing import NamedTuple

from pydantic import ValidationError

from motord.messages.verdict import ChangeKey, Verdict, build_change_key, get_verdict_adapter
from motord.store.outbox import VERDICT_SUFFIX, Outbox

ROWS_PER_POLL = 2000


class HistoryEntry(NamedTuple):
    row_id: int | None
    """The id of the outbox row, or None if history is disabled."""
    verdict: Verdict


class SparkplugHistory:
    """The queues between the service thread and the node thread.

    The node thread consumes `live_queue` and `replay_queue`, and calls `report_delivery` for each
    entry.
    """

    def __init__(
        self, outbox: Outbox, motors: Collection[str], capacity: int, batch_size: int
    ) -> None:
        self.live_queue: deque[HistoryEntry] = deque()
        self.replay_queue: deque[HistoryEntry] = deque()
        self.online_motors: frozenset[str] = frozenset()
        """The motors that may send data, as last reported by the node thread."""
        self._outbox = outbox
        self._motors, self._capacity, self._batch_size = motors, capacity, batch_size
        self._change_keys: dict[str, ChangeKey] = {}
        self._staged: deque[HistoryEntry] = deque()
        self._dispatched_row_ids: set[int] = set()
        self._delivery_results: deque[tuple[int, bool]] = deque()
        self._cursor = self._outbox.before_first_id
        self._scan_key: object = None

    @property
    def dropped_count(self) -> int:
        return self._outbox.dropped_verdict_count

    def stage_verdict(self, verdict: Verdict) -> None:
        """Add `verdict` to the outbox, if history is enabled, and stage it until the commit."""
        # Not set in `__init__`: the reload that creates this object may still be rejected.
        self._outbox.limit_rows, row_id = self._capacity, None
        if self._capacity:
            key = build_change_key(verdict, state=True, monitor=True)
            is_routine = key == self._change_keys.get(verdict.motor)
            self._change_keys[verdict.motor] = key
            self._outbox.add_message(
                verdict.motor + VERDICT_SUFFIX, verdict.to_json(), routine=is_routine
            )
            self._dispatched_row_ids.add(row_id := self._outbox.newest_id)
        self._staged.append(HistoryEntry(row_id, verdict))

    def enqueue_staged_verdict(self) -> None:
        """Move the oldest staged verdict, which is now committed, to `live_queue`."""
        self.live_queue.append(self._staged.popleft())

    def report_delivery(self, row_id: int | None, is_sent: bool) -> None:
        """Record whether row `row_id` was sent. An unsent row is replayed later. Thread-safe."""
        if row_id is not None:
            self._delivery_results.append((row_id, is_sent))

    def sync_outbox(self) -> None:
        """Delete delivered rows, rewind to undelivered ones, and refill `replay_queue`."""
        while self._delivery_results:
            row_id, is_sent = self._delivery_results.popleft()
            self._dispatched_row_ids.discard(row_id)
            if is_sent:
                self._outbox.remove_row(row_id)
            else:
                self._cursor = min(self._cursor, row_id - 1)
        if (scan_key := (self.online_motors, self._outbox.rewind_count)) != self._scan_key:
            self._scan_key, self._cursor = scan_key, self._outbox.before_first_id
        if self.online_motors and len(self.replay_queue) < self._batch_size:
            self._fill_replay_queue()

    def _fill_replay_queue(self) -> None:
        """Queue outbox rows of online motors for replay. Drop invalid rows and removed motors'
        rows.
        """
        outbox = self._outbox
        for row in islice(outbox.iter_rows_after(self._cursor), ROWS_PER_POLL):
            if len(self.replay_queue) >= self._batch_size:
                return
            self._cursor, motor = row.id, row.topic.removesuffix(VERDICT_SUFFIX)
            if motor not in self._motors:
                outbox.drop_row(row)
            # After DDEATH a device must not send data, so its rows stay in the outbox.
            elif (
                motor in self.online_motors
                and row.id not in self._dispatched_row_ids
                and (payload := outbox.read_payload(row))
            ):
                try:
                    self.replay_queue.append(
                        HistoryEntry(row.id, get_verdict_adapter().validate_json(payload))
                    )
                    self._dispatched_row_ids.add(row.id)
                except ValidationError:
                    outbox.drop_row(row)
