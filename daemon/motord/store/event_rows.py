"""Reads and writes the `alarm_events` table, which stores both alarm and plant events."""

import sqlite3
from collections.abc import Mapping
from dataclasses import replace

from pydantic import ValidationError

from motord.messages.encoding import get_type_adapter
from motord.messages.events import PlantEvent
from motord.messages.status import AlarmEvent
from motord.store import schema

MAX_STORED_EVENTS = 20_000
"""Maximum number of alarm changes and actions, for all motors together."""
MAX_STORED_RUNNING_EVENTS = 5000
"""Maximum number of starts, stops and dips per motor."""

EventRows = Mapping[int, tuple[str, str]]
"""The `motor` column and the JSON, by id. After a rename, only the column has the new name."""


def decode_alarm_event(motor: str, json: str) -> AlarmEvent | None:
    """Return the event in `json` under the current name `motor`, or None if it is invalid."""
    try:
        stored = schema.StoredAlarmEvent.model_validate_json(json)
    except ValidationError:
        return None
    return replace(AlarmEvent(**vars(stored)), motor=motor)


def decode_plant_event(key: str, json: str) -> PlantEvent | None:
    """Return the event in `json` under the motor name in `key`, or None if it is invalid."""
    try:
        event: PlantEvent = get_type_adapter(PlantEvent).validate_json(json)
    except ValidationError:
        return None
    return replace(event, motor=key.removesuffix(schema.EVENT_SUFFIX))


def write_events(connection: sqlite3.Connection, rows: EventRows) -> None:
    """Insert `rows`, then delete the oldest events beyond the retention limits."""
    connection.executemany(
        "INSERT OR IGNORE INTO alarm_events VALUES (?, ?, ?)",
        ((event_id, *columns) for event_id, columns in rows.items()),
    )
    if max(rows, default=0) > 0:
        _prune_events(connection, "id > 0", {"max_count": MAX_STORED_EVENTS})
    for key in {key for event_id, (key, _) in rows.items() if event_id < 0}:
        _prune_events(
            connection,
            "motor = :key AND id < 0",
            {"max_count": MAX_STORED_RUNNING_EVENTS, "key": key},
        )


def _prune_events(
    connection: sqlite3.Connection, condition: str, parameters: dict[str, object]
) -> None:
    """Delete all but the newest `max_count` rows that match the SQL `condition`."""
    cutoff_query = (
        f"SELECT id FROM alarm_events WHERE {condition} ORDER BY id DESC LIMIT 1 OFFSET :max_count"
    )
    connection.execute(
        f"DELETE FROM alarm_events WHERE {condition} AND id <= ({cutoff_query})", parameters
    )
