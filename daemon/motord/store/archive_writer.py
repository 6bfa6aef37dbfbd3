"""Buffers history rows and events until the next commit."""

import sqlite3
import time
from typing import NamedTuple

from motord.clock import ClockCorrection
from motord.store.event_rows import MAX_STORED_EVENTS, write_events
from motord.store.schema import EVENT_SUFFIX, RUNNING_EVENT_OFFSET


class ArchiveCorrection(NamedTuple):
    """A clock correction, and the rows that it applies to."""

    correction: ClockCorrection
    event_ids: range
    ordinals: dict[str, range]
    """The history rows, by motor name."""


class ArchiveWriter:
    def __init__(self) -> None:
        self.history: list[tuple[object, ...]] = []
        """Rows with the columns of the `history` table."""
        self.events: dict[int, tuple[str, str]] = {}
        """The `motor` column and the JSON, by event id."""
        self.renames: list[tuple[str, str]] = []
        self.corrections: list[ArchiveCorrection] = []
        self.newest_event_id = 0

    def add_event(self, key: str, text: str, id_offset: int = 0) -> None:
        """Buffer the event JSON `text` for the `motor` column `key`, under a new id plus
        `id_offset`.
        """
        # Clock-based, so that older events that are salvaged or read later still sort before it.
        self.newest_event_id = max(self.newest_event_id + 1, time.time_ns() // 1000)
        self.events[self.newest_event_id + id_offset] = key, text
        if len(self.events) > MAX_STORED_EVENTS:
            del self.events[min(self.events)]

    def rename_motor(self, old_name: str, new_name: str) -> None:
        """Rename a motor in the buffered rows, and queue the rename of its stored rows."""
        self.history = [
            (new_name, *row[1:]) if row[0] == old_name else row
            for row in self.history
            if row[0] != new_name
        ]
        keys = {old_name + suffix: new_name + suffix for suffix in ("", EVENT_SUFFIX)}
        self.events = {n: (keys.get(key, key), text) for n, (key, text) in self.events.items()}
        self.renames.append((old_name, new_name))

    def write_pending(self, connection: sqlite3.Connection) -> None:
        """Write the buffered renames, history and events in the open transaction."""
        for old_name, new_name in self.renames:
            connection.execute("DELETE FROM history WHERE motor = ?", (new_name,))
            connection.execute("UPDATE history SET motor = ? WHERE motor = ?", (new_name, old_name))
            connection.executemany(
                "UPDATE alarm_events SET motor = ? WHERE motor = ?",
                [(new_name + suffix, old_name + suffix) for suffix in ("", EVENT_SUFFIX)],
            )
        connection.executemany(
            "INSERT INTO history VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET "
            "ordinal = excluded.ordinal, time = excluded.time, running_s = excluded.running_s, "
            "zlib_json = excluded.zlib_json WHERE excluded.ordinal >= ordinal",
            self.history,
        )
        write_events(connection, self.events)
        for correction in self.corrections:
            _apply_correction(connection, *correction)

    def mark_committed(self) -> None:
        """Clear the buffers after a successful commit."""
        self.history.clear()
        self.events.clear()
        self.renames.clear()
        self.corrections.clear()


def _apply_correction(
    connection: sqlite3.Connection,
    correction: ClockCorrection,
    event_ids: range,
    ordinals: dict[str, range],
) -> None:
    """Rewrite the timestamps of the events in `event_ids` and of the history in `ordinals`."""
    connection.create_function("correct_timestamp", 1, correction.correct_timestamp)
    connection.executemany(
        "UPDATE history SET time = correct_timestamp(time) WHERE motor = ? AND ordinal >= ? "
        "AND ordinal < ? AND typeof(time) = 'text' AND time BETWEEN ? AND ?",
        [
            (motor, rows.start, rows.stop, correction.since, correction.until)
            for motor, rows in ordinals.items()
        ],
    )
    connection.executemany(
        "UPDATE alarm_events SET json = json_set(json, '$.time', "
        "correct_timestamp(json_extract(json, '$.time'))) WHERE id >= ? AND id < ? "
        "AND CASE WHEN json_valid(json) THEN json_extract(json, '$.time') END BETWEEN ? AND ?",
        [
            (event_ids.start + offset, event_ids.stop + offset, correction.since, correction.until)
            for offset in (0, RUNNING_EVENT_OFFSET)
        ],
    )
