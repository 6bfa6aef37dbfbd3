"""Drives a store as one motor would, and records the payloads that a subscriber receives."""

import json
from random import Random

from motord.messages.status import AlarmEvent, AlarmState
from motord.store.counters import MotorCounters
from motord.store.history import HistoryRow
from motord.store.store import Store
from tests.daemon.store.corruption import simulate_crash

LIMIT_BYTES = 10**8


class StoreHarness:
    def __init__(self, state_directory):
        self.state_directory, self.random = state_directory, Random(0)
        self.produced_payloads, self.delivered_payloads = {}, {}
        """Payloads by (stream, seq), as in `produced_payloads`."""
        self.alarms = {}
        state_directory.mkdir(exist_ok=True)
        self.open_store()

    def open_store(self):
        self.store = Store(self.state_directory, LIMIT_BYTES)
        self.counters = self.store.get_counters("m") or MotorCounters()

    def kill_store(self):
        simulate_crash(self.store)

    def produce_verdicts(self, count=1, routine=True, per_commit=1):
        """Add `count` verdicts with unique `seq` to the outbox, committing every `per_commit`."""
        counters = self.counters
        for index in range(1, count + 1):
            counters.seq += 1
            counters.verdicts += 1
            key, random_text = (counters.stream, counters.seq), self.random.randbytes(40).hex()
            assert key not in self.produced_payloads, f"(stream, seq) = {key} was reused"
            self.produced_payloads[key] = json.dumps(
                [*key, random_text, "the same each time" * 50]
            ).encode()
            self.store.outbox.add_message("m/verdict", self.produced_payloads[key], routine=routine)
            self.store.put_counters("m", counters)
            if index % per_commit == 0 or index == count:
                self.store.commit()

    def raise_alarm(self):
        """Commit a new active alarm, with its event and a non-routine verdict."""
        name = f"fault-{len(self.alarms)}"
        self.alarms = self.alarms | {name: AlarmState(True, "alarm", "then")}
        self.store.put_alarm_states("m", self.alarms)
        self.store.add_alarm_event(AlarmEvent("then", "m", name, "raised", "alarm", ""))
        self.produce_verdicts(routine=False)

    def add_history_row(self, slot, compressed):
        self.store.add_history("m", (0, slot), HistoryRow(slot, "then", 0.5, compressed))

    def deliver_messages(self, max_count=None):
        """Drain the outbox, or deliver up to `max_count` rows, rewinding as the publisher does."""
        outbox = self.store.outbox
        for _ in range(10_000):
            rewind_count = outbox.rewind_count
            for row in list(outbox.iter_rows_after(0))[:max_count]:
                if payload := outbox.read_payload(row):
                    key = tuple(json.loads(payload)[:2])
                    assert self.produced_payloads[key] == payload
                    self.delivered_payloads.setdefault(key, payload)
                    outbox.remove_row(row.id)
            self.store.commit()
            if max_count or not (
                outbox.has_changes
                or self.store._recovery.is_salvaging
                or rewind_count != outbox.rewind_count
            ):
                return

    @property
    def undelivered_count(self):
        return len(self.produced_payloads) - len(self.delivered_payloads)
