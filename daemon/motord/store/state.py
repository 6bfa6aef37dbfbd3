"""Key-value state, cached entirely in memory and written to the database and its replica."""

import logging
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from motord.messages.encoding import get_type_adapter
from motord.store import schema
from motord.store.recovery.state_replica import StateReplica, StateRow

log = logging.getLogger(__name__)

RecordKey = tuple[str, str]


class StateTable:
    """JSON values by record type and name. The record types are listed in `schema`."""

    def __init__(self, state_directory: Path) -> None:
        self._replica = StateReplica(state_directory)
        self._rows: dict[RecordKey, StateRow] = {}
        self._revision = 0
        for row in self._replica.read_rows():
            self._accept_if_newer(row)
        self.had_replica = bool(self._rows)
        self._uncommitted_keys: set[RecordKey] = set(self._rows)
        self._unreplicated_keys: set[RecordKey] = set(self._rows)

    @property
    def has_changes(self) -> bool:
        return bool(self._uncommitted_keys)

    def merge_rows(self, database_rows: Iterable[Sequence[Any]]) -> bool:
        """Load `database_rows`, except where the replica has a newer revision.

        Returns whether all rows have valid column types and checksums.
        """
        is_intact = True
        for record_type, name, json, *extra_columns in database_rows:
            revision, checksum = extra_columns or (None, None)  # Format 1 had neither.
            row = StateRow(record_type, name, json, revision or 0)
            has_valid_types = tuple(map(type, row)) == (str, str, str, int)
            if not has_valid_types or checksum not in (None, _compute_checksum(row)):
                is_intact = False
            elif self._accept_if_newer(row):
                self._unreplicated_keys.add((record_type, name))
                if checksum is None:
                    self._uncommitted_keys.add((record_type, name))
                else:
                    self._uncommitted_keys.discard((record_type, name))
        return is_intact

    def list_names(self, record_type: str) -> list[str]:
        return [row.name for row in self._iter_live_rows() if row.record_type == record_type]

    def get_json(self, record_type: str, name: str) -> str | None:
        row = self._rows.get((record_type, name))
        return row.json if row else None

    def load_value[T](self, record_type: str, name: str, value_type: type[T]) -> T | None:
        """Return the record parsed as `value_type`, or None. An invalid record is quarantined."""
        if (json := self.get_json(record_type, name)) is None:
            return None
        try:
            value: T = get_type_adapter(value_type).validate_json(json)
        except ValidationError:
            self.quarantine_value(record_type, name, json)
            self.put_json(record_type, name, None)
            return None
        return value

    def put_json(self, record_type: str, name: str, json: str | None) -> None:
        """Set the record's JSON for the next commit. `json=None` deletes the record."""
        if json != self.get_json(record_type, name):
            self._revision += 1
            self._rows[record_type, name] = StateRow(record_type, name, json, self._revision)
            self._uncommitted_keys.add((record_type, name))
            self._unreplicated_keys.add((record_type, name))

    def quarantine_value(self, record_type: str, name: str, value: str) -> None:
        """Store an unreadable `value` under the `UNREADABLE` record type, and log an error.

        The copy is written in the same transaction that removes the original.
        """
        # The checksum keeps a second unreadable value from replacing the first.
        quarantine_name = f"{record_type}/{name}/{zlib.crc32(ascii(value).encode()):08x}"
        self.put_json(schema.UNREADABLE, quarantine_name, value)
        log.error(
            "storage: the stored %s of %r cannot be read, so motord continues without it. "
            "It is kept in the state table of state.db, as kind %r and name %r",
            *(record_type, name, schema.UNREADABLE, quarantine_name),
        )

    def write_pending(self, connection: sqlite3.Connection) -> None:
        """Write the changed records in the open transaction."""
        for key in self._uncommitted_keys:
            row = self._rows[key]
            if row.record_type in schema.ONLY_IN_REPLICA:
                continue
            if row.json is None:
                connection.execute("DELETE FROM state WHERE kind = ? AND name = ?", key)
            else:
                connection.execute(
                    "INSERT INTO state VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET "
                    "json = excluded.json, revision = excluded.revision, "
                    "checksum = excluded.checksum",
                    (*row, _compute_checksum(row)),
                )

    def mark_committed(self) -> None:
        written_keys, self._uncommitted_keys = self._uncommitted_keys, set()
        self._remove_tombstones(written_keys)

    def mark_all_uncommitted(self) -> None:
        """Schedule every record for writing, to populate an empty database."""
        self._uncommitted_keys.update(self._rows)

    def write_replica(self) -> None:
        """Write the changed records to the replica.

        The file is synced only while it has records that the database lacks.
        """
        changed = list(_filter_replicated_rows(self._rows[key] for key in self._unreplicated_keys))
        if (changed or not self._replica.is_allocated) and not self._replica.write_rows(
            changed,
            lambda: _filter_replicated_rows(self._rows.values()),
            sync=bool(self._uncommitted_keys),
        ):
            return  # The next commit retries.
        written_keys, self._unreplicated_keys = self._unreplicated_keys, set()
        self._remove_tombstones(written_keys)

    def _remove_tombstones(self, keys: set[RecordKey]) -> None:
        """Drop deleted records among `keys` once the database and the replica are both updated."""
        for key in keys - self._uncommitted_keys - self._unreplicated_keys:
            if self._rows[key].json is None:
                del self._rows[key]

    def _iter_live_rows(self) -> Iterator[StateRow]:
        return (row for row in self._rows.values() if row.json is not None)

    def _accept_if_newer(self, row: StateRow) -> bool:
        """Cache `row` and return True, unless a different row has an equal or newer revision."""
        existing_row = self._rows.get((row.record_type, row.name))
        self._revision = max(self._revision, row.revision)
        if existing_row and existing_row.revision >= row.revision and existing_row != row:
            return False
        self._rows[row.record_type, row.name] = row
        return True


def _filter_replicated_rows(rows: Iterable[StateRow]) -> Iterator[StateRow]:
    return (row for row in rows if row.record_type not in schema.ONLY_IN_DATABASE)


def _compute_checksum(row: StateRow) -> int:
    """Return the CRC-32 of `row`. SQLite does not detect a flipped bit inside a value."""
    return zlib.crc32("\0".join(map(str, row)).encode())
