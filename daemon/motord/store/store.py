"""Batches all motors' writes into one transaction, and buffers them during disk failures."""

import json
import os
import sqlite3
from collections.abc import Collection, Mapping
from pathlib import Path

from pydantic import BaseModel

from motord.clock import ClockCorrection
from motord.messages.encoding import get_type_adapter
from motord.messages.events import RUNNING_EVENT_TYPES, PlantEvent
from motord.messages.status import AlarmEvent, AlarmState
from motord.store import mapping, schema
from motord.store.archive import Archive
from motord.store.archive_writer import ArchiveCorrection, ArchiveWriter
from motord.store.counters import MotorCounters
from motord.store.database import MAX_FULL_SCAN_BYTES, MIN_RECLAIMABLE_BYTES, Database
from motord.store.event_rows import (
    decode_alarm_event,
    decode_plant_event,
)
from motord.store.history import HistoryRow
from motord.store.outbox import Outbox
from motord.store.recovery.commit_watermark import CommitWatermark
from motord.store.recovery.repair import RecoveryManager
from motord.store.state import StateTable

SALVAGE_AT_START_S, SALVAGE_STEP_S = 1.0, 0.03
# A larger database is compacted only at startup, when that delays no analysis.
MAX_ONLINE_COMPACTION_BYTES = 8_000_000


class Store:
    """The service's persistent state. Not thread-safe. Nothing is written before `commit`."""

    def __init__(self, state_directory: Path, outbox_bytes: int) -> None:
        self.run_id = os.urandom(4).hex()
        """A random id that distinguishes this run from any other, even one on a cloned disk."""
        self._watermark = CommitWatermark(state_directory)
        previous_watermark = self._watermark.previous
        is_format_supported = bool(
            previous_watermark and previous_watermark.format_version <= schema.FORMAT_VERSION
        )
        self._database = Database(state_directory, is_format_supported)
        self.state = StateTable(state_directory)
        self.archive = Archive(self._database.run_query)
        self._outboxes = {
            name: Outbox(
                name,
                self._database,
                self.state,
                previous_watermark.outboxes.get(name) if previous_watermark else None,
            )
            for name in schema.OUTBOX_IDS
        }
        self.outbox = self._outboxes[schema.MQTT_OUTBOX]
        self.sparkplug_outbox = self._outboxes[schema.SPARKPLUG_OUTBOX]
        self.limit_outboxes(outbox_bytes)
        self._archive_writer = ArchiveWriter()
        self._peak_backlog_rows = 0
        self._recovery = RecoveryManager(
            self._database, self.state, self._outboxes, self._archive_writer
        )
        self._counters, self.is_continuous = self._recovery.recover_state(self._watermark)
        """Whether the loaded state is known to be the newest from which anything was published."""
        self._recovery.run_salvage_step(SALVAGE_AT_START_S)
        self.commit()
        self._database.compact_file(MAX_FULL_SCAN_BYTES)
        self.run_maintenance()
        self._first_event_id = self._archive_writer.newest_event_id + 1

    @property
    def problem(self) -> str | None:
        if (copy := self._recovery.quarantined_file) and not self._database.failure:
            return f"a damaged database is kept as {copy.name}"
        return self._database.failure

    @property
    def is_salvaging(self) -> bool:
        """Whether a salvage is in progress. Each commit then runs one step of it."""
        return self._recovery.is_salvaging and not self._database.failure

    @property
    def has_changes(self) -> bool:
        """Whether a commit has work to do, even without a new verdict."""
        outboxes = self._outboxes.values()
        is_dirty = self.state.has_changes or self._counters.is_dirty or self._recovery.is_salvaging
        return is_dirty or any(outbox.has_changes for outbox in outboxes)

    def limit_outboxes(self, size_bytes: int) -> None:
        for outbox in self._outboxes.values():
            outbox.limit_bytes = size_bytes

    def run_maintenance(self) -> None:
        """Prune dictionaries, and compact the file once a backlog has drained. Call about once a
        second.

        It also refreshes `problem`, which reports a quarantined file until that is moved away.
        """
        self._recovery.quarantined_file = self._database.find_quarantined_file()
        for outbox in self._outboxes.values():
            outbox.prune_dictionaries()
        if (
            self.outbox.row_count < self._peak_backlog_rows // 10
            and not self._recovery.is_salvaging
        ):
            self._peak_backlog_rows = 0
            self._database.compact_file(MAX_ONLINE_COMPACTION_BYTES)
        elif self.outbox.size_bytes > MIN_RECLAIMABLE_BYTES:
            self._peak_backlog_rows = max(self._peak_backlog_rows, self.outbox.row_count)

    def get_counters(self, motor: str) -> MotorCounters | None:
        return self._counters.get_counters(motor)

    def put_counters(self, motor: str, counters: MotorCounters) -> None:
        self._counters.put_counters(motor, counters)

    def write_counters_to_watermark(self) -> None:
        """Write the counters to the watermark only, which causes less flash wear than a commit.

        Call it only while no writes are pending.
        """
        self._write_watermark()

    def list_motors(self) -> list[str]:
        """Return the names of all motors that ever had a verdict, configured or not."""
        return self._counters.list_motors()

    def rename_motor(self, old_name: str, new_name: str) -> None:
        """Move a motor's state, history and events to `new_name`.

        Existing data under `new_name` is replaced, except for its events.
        """
        for record_type in schema.MOTOR_RECORD_TYPES:
            self.state.put_json(record_type, new_name, self.state.get_json(record_type, old_name))
            self.state.put_json(record_type, old_name, None)
        self._counters.rename_motor(old_name, new_name)
        self._archive_writer.rename_motor(old_name, new_name)

    def correct_timestamps(
        self, correction: ClockCorrection, first_ordinals: Mapping[str, int]
    ) -> None:
        """Queue `correction` for the events and history of this run, or of all runs.

        `first_ordinals` has the ordinal of each motor's first verdict in this run.
        """
        all_runs, writer = correction.applies_to_all_runs, self._archive_writer
        writer.corrections.append(
            ArchiveCorrection(
                correction,
                range(0 if all_runs else self._first_event_id, writer.newest_event_id + 1),
                {
                    motor: range(0 if all_runs else first_ordinals[motor], counters.verdicts + 1)
                    for motor in (self.list_motors() if all_runs else first_ordinals)
                    if (counters := self.get_counters(motor))
                },
            )
        )

    def load_alarm_states(self, motor: str) -> dict[str, AlarmState]:
        stored = self.state.load_value(schema.ALARMS, motor, schema.StoredAlarmStates) or {}
        causes = self.state.load_value(schema.ALARM_CAUSES, motor, schema.StoredCauses) or {}
        details = (
            self.state.load_value(schema.ALARM_DETAILS, motor, schema.StoredAlarmDetails) or {}
        )
        return {
            fault: mapping.decode_alarm_state(state, causes.get(fault), details.get(fault))
            for fault, state in stored.items()
        }

    def put_alarm_states(self, motor: str, states: Mapping[str, AlarmState]) -> None:
        stored = {f: mapping.to_stored(schema.StoredAlarmState, s) for f, s in states.items()}
        text = get_type_adapter(schema.StoredAlarmStates).dump_json(stored).decode()
        self.state.put_json(schema.ALARMS, motor, text)
        if causes := {f: mapping.encode_alarm_cause(s.cause) for f, s in states.items() if s.cause}:
            text = get_type_adapter(schema.StoredCauses).dump_json(causes).decode()
            self.state.put_json(schema.ALARM_CAUSES, motor, text)
        details = {
            fault: mapping.to_stored(schema.StoredAlarmDetail, state)
            for fault, state in states.items()
            if state.end_reason or state.shelf_duration_s
        }
        text = get_type_adapter(schema.StoredAlarmDetails).dump_json(details).decode()
        self.state.put_json(schema.ALARM_DETAILS, motor, text if details else None)

    def load_unconfirmed_alarms(self, motor: str) -> set[str]:
        return self.state.load_value(schema.UNCONFIRMED_ALARMS, motor, set[str]) or set()

    def put_unconfirmed_alarms(self, motor: str, faults: Collection[str]) -> None:
        text = json.dumps(sorted(faults)) if faults else None
        self.state.put_json(schema.UNCONFIRMED_ALARMS, motor, text)

    def load_checkpoint[T](self, motor: str, checkpoint_type: type[T]) -> T | None:
        """Return the pipeline checkpoint of `motor` as `checkpoint_type`, or None if absent."""
        return self.state.load_value(schema.CHECKPOINT, motor, checkpoint_type)

    def put_checkpoint(self, motor: str, checkpoint: BaseModel) -> None:
        self.state.put_json(schema.CHECKPOINT, motor, checkpoint.model_dump_json())

    def list_retained_topics(self) -> list[str]:
        return self.state.list_names(schema.RETAINED_TOPIC)

    def add_retained_topic(self, topic: str) -> None:
        self.state.put_json(schema.RETAINED_TOPIC, topic, "true")

    def remove_retained_topic(self, topic: str) -> None:
        self.state.put_json(schema.RETAINED_TOPIC, topic, None)

    def add_history(self, motor: str, slot: tuple[int, int], row: HistoryRow) -> None:
        """Buffer `row` for `slot`, a (tier, index) pair. A database failure discards it."""
        if not self._database.failure:
            self._archive_writer.history.append(
                (motor, *slot, row.ordinal, row.time, row.running_s, row.zlib_json)
            )
            self._counters.mark_dirty(motor)

    def add_alarm_event(self, event: AlarmEvent) -> None:
        stored = mapping.to_stored(schema.StoredAlarmEvent, event)
        self._archive_writer.add_event(event.motor, stored.model_dump_json())

    def add_plant_event(self, event: PlantEvent) -> None:
        """Buffer `event` for the archive, and queue it in the MQTT outbox."""
        key, payload = (
            event.motor + schema.EVENT_SUFFIX,
            get_type_adapter(PlantEvent).dump_json(event),
        )
        is_routine = event.type in RUNNING_EVENT_TYPES
        self._archive_writer.add_event(
            key, payload.decode(), is_routine * schema.RUNNING_EVENT_OFFSET
        )
        self.outbox.add_message(key, payload, routine=is_routine)

    def read_alarm_events(self, motor: str | None, limit: int) -> list[AlarmEvent]:
        """Return up to `limit` alarm events, newest first, including uncommitted ones."""
        pending_events = (
            decode_alarm_event(key, text)
            for key, text in reversed(self._archive_writer.events.values())
            if motor in (None, key) and not key.endswith(schema.EVENT_SUFFIX)
        )
        return [*filter(None, pending_events), *self.archive.read_alarm_events(motor, limit)][
            :limit
        ]

    def read_plant_events(self, motor: str | None, since: str, limit: int) -> list[PlantEvent]:
        """Return up to `limit` plant events from `since`, newest first, committed or not."""
        pending_events = (
            decode_plant_event(key, text)
            for key, text in reversed(self._archive_writer.events.values())
            if key.endswith(schema.EVENT_SUFFIX)
        )
        matching_events = [
            e for e in pending_events if e and motor in (None, e.motor) and e.time >= since
        ]
        return (matching_events + self.archive.read_plant_events(motor, since, limit))[:limit]

    def commit(self, *, is_final: bool = False) -> None:
        """Write all pending changes. Afterwards, every row in the outboxes may be published.

        `is_final` also flushes all counters and marks the shutdown as clean.
        """
        self._recovery.attach_database()
        self._recovery.run_salvage_step(SALVAGE_STEP_S)
        self._counters.flush_to_state(include_all=is_final)
        is_committed = self._run_transaction() or (
            self._recovery.recreate_database() and self._run_transaction()
        )
        for outbox in self._outboxes.values():
            outbox.losses.flush_to_state(is_final)
        self._recovery.persist_uncommitted_changes(is_committed)
        self.state.write_replica()
        self._write_watermark(is_final)

    def close(self) -> None:
        self.commit(is_final=True)
        self._database.close()

    def _run_transaction(self) -> bool:
        """Write all pending changes in one transaction, and return whether it committed."""
        if not self._recovery.is_attached or not self._database.run_transaction(
            self._write_pending
        ):
            return False
        for writer in self._list_writers():
            writer.mark_committed()
        self._recovery.end_salvage(self._write_watermark)
        return True

    def _write_pending(self, connection: sqlite3.Connection) -> None:
        for writer in self._list_writers():
            writer.write_pending(connection)

    def _list_writers(self) -> list[Outbox | StateTable | ArchiveWriter]:
        """Return the writers in order. Outboxes are first: they put size records in the state
        table.
        """
        return [*self._outboxes.values(), self.state, self._archive_writer]

    def _write_watermark(self, closed: bool = False) -> None:
        positions = {name: outbox.get_position() for name, outbox in self._outboxes.items()}
        self._watermark.write_record(positions, self._counters.get_json_members(), closed)
