"""Restores the database to service: at startup, after corruption, and on a full disk."""

import json
import sqlite3
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import click

from motord.store import schema
from motord.store.archive_writer import ArchiveWriter
from motord.store.counter_registry import CounterRegistry
from motord.store.database import MAX_FULL_SCAN_BYTES, Database
from motord.store.outbox import MEMORY_LIMIT_BYTES, Outbox, OutboxRow
from motord.store.recovery.commit_watermark import CommitWatermark
from motord.store.recovery.salvage import SalvageReader
from motord.store.state import StateTable

# The number of events, and of messages per outbox, in the replica while the database is unwritable.
MAX_REPLICATED_CHANGES = 20
LOCK_TIMEOUT_S = 10.0


class RecoveryManager:
    """Adds recovered data to the pending writes, which the store then commits."""

    def __init__(
        self,
        database: Database,
        state: StateTable,
        outboxes: Mapping[str, Outbox],
        archive: ArchiveWriter,
    ) -> None:
        self.is_attached = False
        """Whether the database has been read, and so may be written."""
        self._database, self._state = database, state
        self._outboxes, self._archive = outboxes, archive
        self._salvage: SalvageReader | None = None
        self._replacement_count = 0
        self._replicated_changes: dict[tuple[str, str], str] = {}
        self.quarantined_file: Path | None = None

    @property
    def is_salvaging(self) -> bool:
        return bool(self._salvage) or self._replacement_count != self._database.replacement_count

    def recover_state(self, watermark: CommitWatermark) -> tuple[CounterRegistry, bool]:
        """Load the newest state from the database, its replica and `watermark`.

        Returns the counters, and whether that state is known to be the newest from which anything
        was published.
        """
        database = self._database
        self._wait_for_database()
        version = database.version
        if watermark.had_marker and not (version or watermark.previous or database.failure):
            database.quarantine_file("the file is empty")
        self.attach_database()
        is_intact = self.is_attached and not database.replacement_count
        if is_intact and not (salvage := SalvageReader(database.path.parent)).is_exhausted:
            self._salvage = salvage
            for outbox in self._outboxes.values():
                outbox.restore_unrecovered_count()
        self._restore_uncommitted_changes()
        for outbox in self._outboxes.values():
            if not is_intact:
                outbox.skip_ids(is_watermark_current=watermark.is_current)
            outbox.finalize_recovery()
        counters = CounterRegistry(self._state, watermark.previous)
        # Without the database, the verdicts of a commit after the last watermark are unknown.
        if watermark.is_current and watermark.previous and is_intact:
            watermark_id = watermark.previous.outboxes[schema.MQTT_OUTBOX].newest_id
            rows = self._outboxes[schema.MQTT_OUTBOX].iter_rows_after(watermark_id)
            counters.advance_counters((row.topic for row in rows), watermark.previous)
        elif is_intact and version == 1 and watermark.has_only_marker:
            return counters, True
        else:
            counters.start_new_streams()
        return counters, watermark.is_current

    def attach_database(self) -> None:
        """Load and verify the database when it first opens, which may be long after startup."""
        database = self._database
        if self.is_attached or not (database.replacement_count or database.open()):
            return
        initial_error_count = database.error_count
        if not self._state.merge_rows(database.run_query("SELECT * FROM state")):
            database.quarantine_file("a value does not match its checksum")
        database.check_integrity()
        is_complete = all(
            not database.replacement_count and o.attach_database() for o in self._outboxes.values()
        )
        if not database.replacement_count and database.error_count > initial_error_count:
            database.close()
            return
        if not database.replacement_count and not is_complete:
            database.quarantine_file("it lacks verdicts that were committed to it")
        newest = database.run_query("SELECT coalesce(max(id), 0) FROM alarm_events")
        self._archive.newest_event_id = max(
            [self._archive.newest_event_id, *(row_id for (row_id,) in newest)]
        )
        self.is_attached = True

    def run_salvage_step(self, duration_s: float) -> None:
        """Salvage rows for about `duration_s`. A newly quarantined file starts a new salvage."""
        if self._replacement_count != self._database.replacement_count:
            self._replacement_count = self._database.replacement_count
            self._salvage = SalvageReader(self._database.path.parent)
            self.quarantined_file = self._database.find_quarantined_file()
            self._state.mark_all_uncommitted()
            for outbox in self._outboxes.values():
                outbox.handle_file_quarantine()
        elif self._database.failure:
            return  # The previous batch is not committed yet.
        if self._salvage:
            salvaged = self._salvage.read_rows(duration_s)
            self._archive.history += salvaged.history
            self._archive.events |= {
                row_id: (motor, text) for row_id, motor, text in salvaged.events
            }
            for outbox in self._outboxes.values():
                outbox.add_salvaged_rows(salvaged.outbox)

    def end_salvage(self, write_watermark: Callable[[], None]) -> None:
        """Finish the salvage if all its rows have been read. Call it after each transaction."""
        if self._salvage and self._salvage.is_exhausted:
            for outbox in self._outboxes.values():
                outbox.end_salvage()
            # Write the watermark first, so that a crash cannot lose the count of lost rows.
            write_watermark()
            self._salvage.remove_markers()
            self._salvage = None

    def recreate_database(self) -> bool:
        """On a full disk, move the live rows to memory and delete the file. Return whether it did.

        SQLite cannot delete rows on a full disk, so a mostly reclaimable file is rewritten instead.
        """
        database, outboxes = self._database, self._outboxes.values()
        if database.failure_code != sqlite3.SQLITE_FULL or self._salvage or self._archive.renames:
            return False
        used, free = database.get_file_usage()
        delivered_bytes = sum(outbox.delivered_bytes for outbox in outboxes)
        undelivered_bytes = sum(outbox.size_bytes for outbox in outboxes) - delivered_bytes
        live_bytes = max(0, used - delivered_bytes)
        if (
            live_bytes >= min(free + delivered_bytes, MAX_FULL_SCAN_BYTES)
            or undelivered_bytes > MEMORY_LIMIT_BYTES // 2
        ):
            return False
        history = database.run_query("SELECT * FROM history")
        events = database.run_query("SELECT * FROM alarm_events")
        if database.failure_code != sqlite3.SQLITE_FULL:
            return False
        self._archive.history += history
        stored_events = {row_id: (motor, text) for row_id, motor, text in events}
        self._archive.events = stored_events | self._archive.events
        for outbox in outboxes:
            outbox.read_into_memory()
        self._state.mark_all_uncommitted()
        database.delete_file()
        return True

    def persist_uncommitted_changes(self, is_committed: bool) -> None:
        """Stage the newest uncommitted alarm changes for the replica, or clear committed ones."""
        rows = {}
        if not is_committed:
            for row_id in sorted(self._archive.events)[-MAX_REPLICATED_CHANGES:]:
                rows[schema.UNSTORED_EVENT, str(row_id)] = json.dumps(self._archive.events[row_id])
            for outbox in self._outboxes.values():
                for row in outbox.list_buffered_changes()[-MAX_REPLICATED_CHANGES:]:
                    text = json.dumps([row.topic, row.compressed.hex()])
                    rows[schema.UNSTORED_MESSAGE, str(row.id)] = text
        for key in self._replicated_changes.keys() | rows.keys():
            self._state.put_json(*key, rows.get(key))
        self._replicated_changes = rows

    def _wait_for_database(self) -> None:
        """Open the database, waiting up to `LOCK_TIMEOUT_S` for a lock if there is no replica.

        Without a replica, starting with a locked database would lose the alarm states.
        """
        database, deadline = self._database, time.monotonic() + LOCK_TIMEOUT_S
        while not (database.open() or self._state.had_replica):
            if database.failure_code != sqlite3.SQLITE_BUSY:
                return
            if time.monotonic() > deadline:
                raise click.ClickException(f"{database.path}: another program has locked it")
            time.sleep(0.05)

    def _restore_uncommitted_changes(self) -> None:
        """Queue the events and messages that the previous run wrote only to the replica."""
        for record_type in schema.ONLY_IN_REPLICA:
            for name in sorted(self._state.list_names(record_type), key=int):
                text = self._replicated_changes[record_type, name] = (
                    self._state.get_json(record_type, name) or ""
                )
                row_id, (key, content) = int(name), json.loads(text)
                if record_type == schema.UNSTORED_EVENT:
                    self._archive.events[row_id] = key, content
                    self._archive.newest_event_id = max(self._archive.newest_event_id, row_id)
                    continue
                for outbox_name, outbox in self._outboxes.items():
                    if outbox.stored_id < row_id < schema.OUTBOX_IDS[outbox_name].stop:
                        outbox.buffer_row(OutboxRow(row_id, key, False, bytes.fromhex(content)))
