"""The persistent FIFO queue of messages that the broker has not yet acknowledged."""

import sqlite3
import sys
import time
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice, pairwise
from typing import Any, NamedTuple

from motord.store import schema
from motord.store.compression import CompressedPayload, MessageCompressor
from motord.store.database import Database, get_disk_space
from motord.store.recovery.losses import LossCounter
from motord.store.schema import StoredOutboxPosition, StoredOutboxSize
from motord.store.state import StateTable

MEMORY_LIMIT_BYTES = 8_000_000
PAGE_ROWS = 100
# So that a transaction stays small enough for a disk that is nearly full.
MAX_DELETES_PER_COMMIT = 2000
WAL_BYTES_PER_DELETE = 4096
VERDICT_SUFFIX = "/verdict"


class OutboxRow(NamedTuple):
    id: int
    topic: str
    """The topic levels below the node, such as `pump/verdict`."""
    routine: bool
    """False for a message that is never dropped to free space, such as an alarm change."""
    compressed: bytes

    @classmethod
    def from_columns(cls, row_id: int, topic: str, routine: int, compressed: bytes) -> OutboxRow:
        return cls(row_id, cls.decode_topic(topic), bool(routine), compressed)

    @staticmethod
    def decode_topic(column: str) -> str:
        """Return the topic for a column value: a bare motor name, or a slash and a topic."""
        return column[1:] if column.startswith("/") else column + VERDICT_SUFFIX

    def to_columns(self) -> tuple[int, str, bool, bytes]:
        motor = self.topic.removesuffix(VERDICT_SUFFIX)
        is_verdict = motor != self.topic and "/" not in motor
        return self.id, motor if is_verdict else f"/{self.topic}", self.routine, self.compressed


@dataclass(slots=True)
class OutboxSize:
    rows: int = 0
    size_bytes: int = 0

    def add_row(self, compressed_bytes: int, sign: int = 1) -> None:
        """Count one row of `compressed_bytes`, or subtract it if `sign` is -1."""
        self.rows += sign
        # The row's estimated size in the file: SQLite leaves pages partly empty.
        self.size_bytes += sign * (compressed_bytes * 5 // 4 + 40)


@dataclass(slots=True)
class _TransactionEffects:
    """The changes made by a transaction, applied to the outbox only after it commits."""

    size: OutboxSize
    deleted_ids: list[int] = field(default_factory=list)
    dropped_topics: list[str] = field(default_factory=list)
    missing_count: int = 0
    recovered_count: int = 0
    oldest_id: int = 0
    through_id: int | None = None


class Outbox:
    """Buffers rows in memory until the next commit, and serves them from there if the disk fails.

    Senders use `add_message`, `iter_rows_after`, `read_payload` and `remove_row`. The other methods
    are for the store.
    """

    def __init__(
        self,
        name: str,
        database: Database,
        state: StateTable,
        previous_position: StoredOutboxPosition | None,
    ) -> None:
        self.limit_bytes = self.limit_rows = sys.maxsize
        self.rewind_count = 0
        """Incremented when rows appear at ids that `iter_rows_after` may already have passed."""
        self._name, self._ids = name, schema.OUTBOX_IDS[name]
        self._database, self._state, self._compressor = (
            database,
            state,
            MessageCompressor(state, name),
        )
        self.before_first_id = self._ids.start - 1
        self.newest_id = previous_position.newest_id if previous_position else self.before_first_id
        self.stored_id = previous_position.stored_id if previous_position else self.before_first_id
        self._oldest_id = previous_position.oldest_id if previous_position else self._ids.start
        self._through_id: int | None = None
        self._stored_size = OutboxSize(previous_position.stored_rows if previous_position else 0)
        self._previous_position = previous_position
        self.losses = LossCounter(
            state, name, previous_position.dropped if previous_position else 0
        )
        self._buffered_rows: dict[int, OutboxRow] = {}
        self._buffered_size = OutboxSize()
        self._delivered_ids: set[int] = set()
        self._salvaged_rows: list[OutboxRow] = []
        self._unrecovered_count: int | None = None
        """The number of rows that the current salvage has yet to recover. None outside a salvage.
        """
        self._effects = _TransactionEffects(self._stored_size)

    @property
    def row_count(self) -> int:
        return self._stored_row_count + len(self._buffered_rows)

    @property
    def dropped_verdict_count(self) -> int:
        """The number of verdicts lost, over all runs."""
        return self.losses.verdicts

    @property
    def size_bytes(self) -> int:
        return self._stored_size.size_bytes + self._buffered_size.size_bytes

    @property
    def max_sendable_id(self) -> int:
        """The highest row id that may be sent now."""
        return self.newest_id if self._database.failure else self.stored_id

    @property
    def has_changes(self) -> bool:
        return bool(
            self._buffered_rows
            or self._salvaged_rows
            or len(self._delivered_ids) > MAX_DELETES_PER_COMMIT
        )

    @property
    def delivered_bytes(self) -> int:
        """The estimated size of the rows that are delivered but not yet deleted."""
        return (
            self._stored_size.size_bytes
            * len(self._delivered_ids)
            // max(1, self._stored_size.rows)
        )

    @property
    def _stored_row_count(self) -> int:
        return max(0, self._stored_size.rows - len(self._delivered_ids)) + max(
            0, self._unrecovered_count or 0
        )

    def add_message(self, topic: str, payload: bytes, *, routine: bool) -> CompressedPayload:
        """Compress and buffer `payload` as row `newest_id`, and return the compressed form.

        `topic` is the levels below the node. Above `MEMORY_LIMIT_BYTES`, the oldest rows are
        dropped.
        """
        self.newest_id += 1
        compressed = self._compressor.compress_message(topic, payload, routine, self.newest_id)
        self.buffer_row(OutboxRow(self.newest_id, topic, routine, compressed.data))
        if self._buffered_size.size_bytes > MEMORY_LIMIT_BYTES:
            # Memory must stay bounded, so alarm changes are dropped once no routine row remains.
            routine_first = sorted(self._buffered_rows.values(), key=lambda row: not row.routine)
            routine_count = sum(row.routine for row in routine_first)
            for row in islice(routine_first, min(len(routine_first) // 20, routine_count) or 1):
                self.drop_row(row)
        return compressed

    def iter_rows_after(self, row_id: int) -> Iterator[OutboxRow]:
        """Yield the sendable rows with ids above `row_id`, in order.

        During a salvage, older rows may still appear, so nothing is yielded unless the disk fails.
        """
        while (
            row_id < self.stored_id
            and self._unrecovered_count is None
            and (page := self._read_page(row_id))
        ):
            yield from (row for row in page if row.id not in self._delivered_ids)
            row_id = page[-1].id
        if self._database.failure:
            yield from [row for row in self._buffered_rows.values() if row.id > row_id]

    def read_payload(self, row: OutboxRow) -> bytes | None:
        """Return the decompressed payload of `row`, or None if it is corrupt.

        A corrupt row is dropped, counted as lost and quarantined in hexadecimal.
        """
        try:
            return self._compressor.decompress_message(row.topic, row.compressed, row.routine)
        except zlib.error:
            self._state.quarantine_value("message", row.topic, row.compressed.hex())
            self.drop_row(row)
            return None

    def remove_row(self, row_id: int) -> None:
        """Remove a delivered row.

        A stored row is deleted by the next commit, so a crash can duplicate it but never lose it.
        """
        if row := self._buffered_rows.pop(row_id, None):
            self._buffered_size.add_row(len(row.compressed), -1)
        elif self._oldest_id <= row_id <= self.stored_id and self._unrecovered_count is None:
            self._delivered_ids.add(row_id)

    def drop_row(self, row: OutboxRow) -> None:
        """Remove `row` without delivering it, and count it as lost."""
        self.remove_row(row.id)
        self.losses.count_dropped_message(row.topic, flush_immediately=not self._database.failure)

    def buffer_row(self, row: OutboxRow) -> None:
        """Buffer `row`, which already has its id, for the next commit."""
        self.newest_id = max(self.newest_id, row.id)
        self._buffered_rows[row.id] = row
        self._buffered_size.add_row(len(row.compressed))

    def list_buffered_changes(self) -> list[OutboxRow]:
        """Return the uncommitted rows that are not routine, such as alarm changes."""
        return [row for row in self._buffered_rows.values() if not row.routine]

    def attach_database(self) -> bool:
        """Load the size and id range from the newly opened database.

        Returns whether it has every row that the watermark records as committed.
        """
        initial_error_count = self._database.error_count
        size_record = self._state.load_value(schema.OUTBOX_SIZE, self._name, StoredOutboxSize)
        sql = "SELECT max(id) FROM outbox WHERE id BETWEEN ? AND ?"
        (max_id,) = (self._database.run_query(sql, (self._ids.start, self._ids.stop)) or [[None]])[
            0
        ]
        max_id = self.before_first_id if max_id is None else max_id
        size, through_id = OutboxSize(), self.before_first_id
        # Format 1 computed sizes differently, so its rows are recounted.
        if size_record and size_record.through_id is not None:
            size, through_id = (
                OutboxSize(size_record.rows, size_record.size_bytes),
                size_record.through_id,
            )
        sql = "SELECT length(zlib_json) FROM outbox WHERE id > ? AND id <= ?"
        for (length,) in self._database.run_query(sql, (through_id, max_id)):
            size.add_row(length or 0)
        if (
            self._database.error_count > initial_error_count
            or max(max_id, through_id) < self.stored_id
        ):
            return False
        self._stored_size, self._through_id, self.stored_id = (
            size,
            through_id,
            max(max_id, through_id),
        )
        self.newest_id = max(self.newest_id, self.stored_id)
        # A truncated WAL restores rows that had been deleted.
        sql = "SELECT id FROM outbox WHERE id >= ? AND id < ?"
        stale_rows = self._database.run_query(sql, (self._ids.start, self._oldest_id))
        self._delivered_ids.update(row_id for (row_id,) in stale_rows)
        sql = "SELECT coalesce(min(id), ?) FROM outbox WHERE id BETWEEN ? AND ?"
        for (row_id,) in self._database.run_query(
            sql, (self.stored_id + 1, self._oldest_id, max_id)
        ):
            self._oldest_id = row_id
        self.rewind_count += 1
        return True

    def finalize_recovery(self) -> None:
        """Count the previous run's uncommitted rows as lost, and retire its dictionaries.

        Call it after the first attempt to attach the database.
        """
        previous_position, self._previous_position = self._previous_position, None
        if not previous_position and self._through_id is None:
            # Without a watermark, only the size record gives a corrupt database's row count.
            size_record = self._state.load_value(schema.OUTBOX_SIZE, self._name, StoredOutboxSize)
            self._stored_size = OutboxSize(size_record.rows if size_record else 0)
        if previous_position and self.stored_id <= previous_position.stored_id:
            restored_count = sum(
                row_id <= previous_position.newest_id for row_id in self._buffered_rows
            )
            cause = "motord exited before it could store them"
            self.losses.count_missing_messages(
                previous_position.unstored_rows - restored_count, cause
            )
        self._compressor.retire_stored_dictionaries(self.newest_id)

    def skip_ids(self, *, is_watermark_current: bool) -> None:
        """Advance `newest_id` past any ids that may be in an unreadable database.

        If `is_watermark_current`, at most one commit's ids are unknown; otherwise any number.
        """
        # Ids are never allocated faster than this clock's 10,000 ticks per second.
        clock_based_id = self._ids.start + time.time_ns() // 100_000
        self.newest_id = max(
            self.newest_id + 10**5, self._ids.start if is_watermark_current else clock_based_id
        )

    def handle_file_quarantine(self) -> None:
        """Mark the stored rows as awaiting salvage. Some delivered rows may be sent again."""
        deleted_count = sum(row_id < self._oldest_id for row_id in self._delivered_ids)
        self._unrecovered_count = (
            max(0, self._unrecovered_count or 0) + self._stored_size.rows - deleted_count
        )
        self._stored_size, self._through_id = OutboxSize(), None
        self._delivered_ids.clear()

    def restore_unrecovered_count(self) -> None:
        """Restore the count of rows that the previous run's incomplete salvage did not recover.

        It reads no row: the caller passes those to `add_salvaged_rows`.
        """
        self._unrecovered_count = (
            self._previous_position.stored_rows - self._stored_size.rows
            if self._previous_position
            else 0
        )

    def add_salvaged_rows(self, rows: Iterable[tuple[int, str, bool, bytes]]) -> None:
        """Queue for reinsertion those `rows` that are in this outbox's id range and are intact."""
        for row in (OutboxRow.from_columns(*columns) for columns in rows):
            if self._oldest_id <= row.id <= self.newest_id:
                try:
                    self._compressor.decompress_message(row.topic, row.compressed, row.routine)
                except zlib.error:
                    continue
                self._salvaged_rows.append(row)

    def end_salvage(self) -> None:
        """Count the unrecovered rows as lost, and make senders rewind."""
        unrecovered_count, self._unrecovered_count = self._unrecovered_count, None
        self.losses.count_missing_messages(unrecovered_count or 0, "the database was damaged")
        self.rewind_count += 1

    def read_into_memory(self) -> None:
        """Move all undelivered rows to the memory buffer, before the database file is deleted."""
        rows = {
            row.id: row for row in self.iter_rows_after(self.before_first_id)
        } | self._buffered_rows
        self._buffered_rows, self._buffered_size = {}, OutboxSize()
        self._stored_size, self._through_id = OutboxSize(), None
        self._delivered_ids.clear()
        for row_id in sorted(rows):
            self.buffer_row(rows[row_id])

    def get_position(self) -> StoredOutboxPosition:
        return StoredOutboxPosition(
            newest_id=self.newest_id,
            stored_id=self.stored_id,
            oldest_id=self._oldest_id,
            stored_rows=self._stored_row_count,
            unstored_rows=len(self._buffered_rows),
            dropped=self.dropped_verdict_count,
        )

    def write_pending(self, connection: sqlite3.Connection) -> None:
        """Delete delivered rows, enforce the limits and insert new rows in the open transaction.

        The commit may fail, so the counts are updated only by `mark_committed`.
        """
        effects = self._effects = _TransactionEffects(
            replace(self._stored_size), oldest_id=self._oldest_id
        )
        if (
            not (self._buffered_rows or self._delivered_ids or self._salvaged_rows)
            and self._through_id is not None
        ):
            return
        limit_bytes = self._compute_limit_bytes()
        size = effects.size
        max_deletes = MAX_DELETES_PER_COMMIT + len(self._buffered_rows)
        if len(self._delivered_ids) > max_deletes:
            max_deletes += (
                get_disk_space(self._database.path.parent).available_bytes // WAL_BYTES_PER_DELETE
            )
        effects.deleted_ids = list(islice(self._delivered_ids, max_deletes))
        delete = "DELETE FROM outbox WHERE id = ? RETURNING length(zlib_json)"
        for row_id in effects.deleted_ids:
            for (length,) in connection.execute(delete, (row_id,)).fetchall():
                size.add_row(length or 0, -1)
        insert = "INSERT OR IGNORE INTO outbox VALUES (?, ?, ?, ?)"
        for row in self._salvaged_rows:
            if connection.execute(insert, row.to_columns()).rowcount:
                size.add_row(len(row.compressed))
                effects.recovered_count += 1
        min_id = connection.execute(
            "SELECT min(id) FROM outbox WHERE id BETWEEN ? AND ?", (self._ids.start, self._ids.stop)
        ).fetchone()[0]
        if min_id is None and size.rows:
            # Corruption has removed rows without SQLite detecting it.
            effects.missing_count, size.rows, size.size_bytes = max(0, size.rows), 0, 0
        if self._unrecovered_count is None:
            effects.oldest_id = min(self._buffered_rows, default=self.stored_id + 1)
            effects.oldest_id = effects.oldest_id if min_id is None else min_id
        self._drop_oldest(connection, limit_bytes)
        size_before_insert = replace(size)
        connection.executemany(insert, (row.to_columns() for row in self._buffered_rows.values()))
        size.rows += self._buffered_size.rows
        size.size_bytes += self._buffered_size.size_bytes
        if self._through_id is None or self._salvaged_rows:
            self._write_size_record(size, self._get_max_written_id())
        elif self._needs_size_record(size_before_insert):
            self._write_size_record(size_before_insert, self.stored_id)

    def mark_committed(self) -> None:
        """Apply the effects of the committed transaction, and clear the buffers."""
        effects = self._effects
        self._stored_size, self._oldest_id = effects.size, effects.oldest_id
        if effects.through_id is not None:
            self._through_id = effects.through_id
        self.stored_id = self._get_max_written_id()
        for topic in effects.dropped_topics:
            self.losses.count_dropped_message(topic)
        self.losses.count_missing_messages(
            effects.missing_count, "they are missing from the database"
        )
        if self._unrecovered_count is not None:
            self._unrecovered_count -= effects.recovered_count
        self._delivered_ids.difference_update(effects.deleted_ids)
        self._salvaged_rows.clear()
        self._buffered_rows.clear()
        self._buffered_size = OutboxSize()

    def prune_dictionaries(self) -> None:
        if (
            not self._compressor.retired
            or self._unrecovered_count is not None
            or self._database.failure
        ):
            return
        sql = "SELECT id FROM outbox WHERE id BETWEEN ? AND ? AND routine ORDER BY id LIMIT 1"
        oldest = self._database.run_query(sql, (self._ids.start, self._ids.stop))
        if not self._database.failure:
            unstored_id = next(iter(self._buffered_rows), self.newest_id + 1)
            self._compressor.prune_dictionaries(oldest[0][0] if oldest else unstored_id)

    def _read_page(self, row_id: int) -> list[OutboxRow]:
        """Return up to `PAGE_ROWS` rows after `row_id`. An invalid row quarantines the file."""
        sql = "SELECT * FROM outbox WHERE id > ? AND id <= ? ORDER BY id LIMIT ?"
        page: list[Any] = self._database.run_query(sql, (row_id, self.stored_id, PAGE_ROWS))
        ids = [row_id, *(columns[0] for columns in page)]
        has_valid_types = all(
            tuple(map(type, columns)) == (int, str, int, bytes) for columns in page
        )
        # One corrupt, too high id would hide every row that follows it.
        if not has_valid_types or any(
            previous_id >= next_id for previous_id, next_id in pairwise(ids)
        ):
            self._database.quarantine_file("the outbox has a corrupt row")
            return []
        return [OutboxRow.from_columns(*columns) for columns in page]

    def _compute_limit_bytes(self) -> int:
        """Return `limit_bytes`, reduced to fit the disk: SQLite needs free space even to delete."""
        if self._stored_size.rows <= len(self._delivered_ids):
            return self.limit_bytes
        available_bytes, reserve_bytes = get_disk_space(self._database.path.parent)
        growth_bytes = available_bytes + (
            self._database.get_file_usage().free_bytes if available_bytes < self.limit_bytes else 0
        )
        return min(
            self.limit_bytes, max(reserve_bytes // 4, self._stored_size.size_bytes + growth_bytes)
        )

    def _drop_oldest(self, connection: sqlite3.Connection, limit_bytes: int) -> None:
        """Delete the oldest routine rows until the buffered rows fit `limit_bytes` and
        `limit_rows`.
        """
        effects, buffered_size = self._effects, self._buffered_size
        oldest_query = "SELECT min(id) FROM outbox WHERE id BETWEEN ? AND ? AND routine >= ?"
        sql = (
            f"DELETE FROM outbox WHERE id = ({oldest_query}) RETURNING id, topic, length(zlib_json)"
        )
        ids = self._ids.start, self._ids.stop
        for _ in range(MAX_DELETES_PER_COMMIT + 2 * buffered_size.rows + effects.recovered_count):
            exceeds_row_limit = effects.size.rows + buffered_size.rows > self.limit_rows
            if (
                not exceeds_row_limit
                and effects.size.size_bytes + buffered_size.size_bytes <= limit_bytes
            ):
                return
            deleted = connection.execute(sql, (*ids, True)).fetchall()
            # `limit_rows` applies even if only non-routine rows remain.
            if not deleted and effects.size.rows > self.limit_rows:
                deleted = connection.execute(sql, (*ids, False)).fetchall()
            if not deleted:
                return
            ((row_id, topic, length),) = deleted
            effects.size.add_row(length or 0, -1)
            effects.deleted_ids.append(row_id)
            if row_id not in self._delivered_ids:
                effects.dropped_topics.append(OutboxRow.decode_topic(str(topic)))

    def _get_max_written_id(self) -> int:
        return max((self.stored_id, *self._buffered_rows, *(row.id for row in self._salvaged_rows)))

    def _needs_size_record(self, size_before_insert: OutboxSize) -> bool:
        """Return whether this transaction must rewrite the outbox's size record.

        The record omits the newest rows, which are recounted at startup. While each verdict is
        delivered before the next, a commit therefore changes a single page.
        """
        effects, through_id = self._effects, self._through_id
        assert through_id is not None
        has_deleted_counted_rows = effects.dropped_topics or any(
            row_id <= through_id for row_id in effects.deleted_ids
        )
        is_lagging = (
            size_before_insert.rows and self.stored_id - through_id > MAX_DELETES_PER_COMMIT
        )
        # If no row is inserted, only the size record preserves the highest id.
        return bool(
            has_deleted_counted_rows
            or effects.missing_count
            or is_lagging
            or not self._buffered_rows
        )

    def _write_size_record(self, size: OutboxSize, through_id: int) -> None:
        size_record = StoredOutboxSize(
            rows=size.rows, size_bytes=size.size_bytes, through_id=through_id
        )
        self._state.put_json(schema.OUTBOX_SIZE, self._name, size_record.model_dump_json())
        # If this transaction fails, the next one must recompute the record.
        self._effects.through_id, self._through_id = through_id, None
