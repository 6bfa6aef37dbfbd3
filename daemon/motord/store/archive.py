"""Reads past verdicts and events, from the service's database or with no service at all."""

import logging
import sqlite3
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from motord.clock import format_time
from motord.messages.events import PlantEvent
from motord.messages.status import AlarmEvent, HistoryPoint
from motord.store import history, schema
from motord.store.database import SQL_ERRORS, reject_newer_format
from motord.store.event_rows import decode_alarm_event, decode_plant_event
from motord.store.history import HistoryRow
from motord_drivers.errors import InputError

Query = Callable[[str, Sequence[object]], list[Any]]

HISTORY_TYPES = int, str, float, bytes


log = logging.getLogger(__name__)


class Archive:
    def __init__(self, query: Query) -> None:
        self._query = query

    def list_motors(self) -> list[str]:
        """Return the names of all motors with history, including those no longer configured."""
        return [
            name for (name,) in self._query("SELECT DISTINCT motor FROM history ORDER BY 1", ())
        ]

    def read_history(self, motor: str, since: str = "") -> Iterator[HistoryPoint]:
        """Yield the stored verdicts of `motor` from the timestamp `since`, oldest first."""
        return history.decode_history_rows(motor, self.read_history_rows(motor, since))

    def read_history_rows(self, motor: str, since: str) -> list[HistoryRow]:
        return self._select_history_rows("motor = ? AND time >= ?", (motor, since))

    def sample_history(
        self, motor: str, since: str, until: str, count: int
    ) -> Iterator[HistoryPoint]:
        """Yield the first and last verdicts of a period, and up to `count` evenly spaced ones."""
        sql = "SELECT time, rowid, tier FROM history WHERE motor = ? AND time BETWEEN ? AND ?"
        if not (rows := sorted(self._query(sql, (motor, since, until)))):
            return iter(())
        # Change rows cluster around faults, so they would bias the sample.
        periodic_rows = [row for row in rows if row[2] != history.CHANGES_TIER] + rows[-1:]
        first, last = (datetime.fromisoformat(row[0]) for row in (rows[0], rows[-1]))
        sample_times = ((format_time(first + (last - first) * n / count),) for n in range(count))
        ids = {rows[0][1], rows[-1][1]} | {
            periodic_rows[bisect_left(periodic_rows, m)][1] for m in sample_times
        }
        return history.decode_history_rows(
            motor, self._select_history_rows(f"rowid IN ({','.join('?' * len(ids))})", [*ids])
        )

    def list_retained_topics(self) -> list[str]:
        sql = "SELECT name FROM state WHERE kind = ?"
        return [name for (name,) in self._query(sql, (schema.RETAINED_TOPIC,))]

    def read_checkpoint_json(self, motor: str) -> str | None:
        sql = "SELECT json FROM state WHERE kind = ? AND name = ?"
        return next((json for (json,) in self._query(sql, (schema.CHECKPOINT, motor))), None)

    def read_actions(self, motor: str | None, limit: int) -> list[PlantEvent]:
        """Return up to `limit` plant events, newest first, for all motors if `motor` is None.

        Starts, stops and dips are excluded, because they would displace the rest.
        """
        where = f"id > 0 AND motor {'=' if motor else 'LIKE'} ?"
        sql = f"SELECT motor, json FROM alarm_events WHERE {where} ORDER BY id DESC LIMIT ?"
        rows = self._query(sql, ((motor or "%") + schema.EVENT_SUFFIX, limit))
        return _drop_unreadable([decode_plant_event(*row) for row in rows], "events")

    def _select_history_rows(self, where: str, parameters: Sequence[object]) -> list[HistoryRow]:
        sql = f"SELECT ordinal, time, running_s, zlib_json FROM history WHERE {where}"
        rows = self._query(sql, parameters)
        return [HistoryRow(*row) for row in rows if tuple(map(type, row)) == HISTORY_TYPES]

    def read_alarm_events(self, motor: str | None, limit: int) -> list[AlarmEvent]:
        """Return up to `limit` alarm events, newest first, for all motors if `motor` is None."""
        where = "motor = ?" if motor else "id > 0 AND motor NOT LIKE ?"
        sql = f"SELECT motor, json FROM alarm_events WHERE {where} ORDER BY id DESC LIMIT ?"
        rows = self._query(sql, (motor or f"%{schema.EVENT_SUFFIX}", limit))
        return _drop_unreadable([decode_alarm_event(*row) for row in rows], "alarm events")

    def read_plant_events(
        self, motor: str | None, since: str = "", limit: int = 100
    ) -> list[PlantEvent]:
        """Return up to `limit` starts, stops, dips and actions from `since`, newest first."""
        sql = (
            f"SELECT motor, json FROM alarm_events WHERE motor {'=' if motor else 'LIKE'} ? "
            "ORDER BY id - (id < 0) * ? DESC LIMIT ?"
        )
        key = (motor or "%") + schema.EVENT_SUFFIX
        rows = self._query(sql, (key, schema.RUNNING_EVENT_OFFSET, limit))
        events = _drop_unreadable([decode_plant_event(*row) for row in rows], "events")
        return [event for event in events if event.time >= since]


def _drop_unreadable[T](decoded: list[T | None], record_label: str) -> list[T]:
    """Return `decoded` without its None entries, and log how many there were."""
    if unreadable_count := decoded.count(None):
        log.warning(
            "storage: %d %s cannot be read, and are not shown", unreadable_count, record_label
        )
    return [record for record in decoded if record]


@contextmanager
def open_archive(state_directory: Path) -> Iterator[Archive]:
    """Open the database read-only, whether or not the service is running.

    Raises `InputError` if it is missing, unreadable or of a newer format.
    """
    path = state_directory.absolute() / "state.db"
    try:
        path.stat()
        # Even to read, SQLite would create a WAL, which the service's user might not own.
        mode = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
        connection = sqlite3.connect(f"{path.as_uri()}?{mode}", uri=True)
    except FileNotFoundError:
        raise InputError(f"nothing is stored in {path.parent}: has the service run?") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except sqlite3.Error as error:
        raise InputError(f"{path}: {error}") from None

    def run_query(sql: str, parameters: Sequence[object]) -> list[Any]:
        try:
            return connection.execute(sql, parameters).fetchall()
        except SQL_ERRORS as error:
            raise InputError(f"{path}: {error}") from None

    with closing(connection):
        reject_newer_format(path, run_query("PRAGMA user_version", ())[0][0])
        yield Archive(run_query)
