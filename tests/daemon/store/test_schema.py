"""Tests the stored JSON, and the handling of values that fail validation."""

import json
import math
import sqlite3
from contextlib import closing

import pytest
from pydantic import BaseModel

from motord.messages.status import AlarmCause, AlarmEvent, AlarmState
from motord.store import history
from motord.store.counters import MotorCounters
from motord.store.store import Store
from motord_models.results import Evidence

ALARM = {
    "active": True,
    "level": "alarm",
    "raised_at": "then",
    "acknowledged": True,
    "shelved_until": "later",
}


class FakeCheckpoint(BaseModel):
    cells: list[int]


def open_store(state_directory):
    return closing(Store(state_directory, 10**6))


def execute_sql(state_directory, statement, *parameters):
    with closing(sqlite3.connect(state_directory / "state.db")) as connection, connection:
        return connection.execute(statement, parameters).fetchall()


def list_quarantined_values(state_directory):
    return sorted(
        v
        for (v,) in execute_sql(state_directory, "SELECT json FROM state WHERE kind = 'unreadable'")
    )


def test_format_2_round_trips_with_stored_field_names(tmp_path):
    counters = MotorCounters("abc", 1, 2, 3, 4.0, 5.0, 6.0, 7, 8.0, 9)
    alarms = {"bearing": AlarmState(True, "alarm", "then", True, "later")}
    event = AlarmEvent("then", "m", "bearing", "raised", "alarm", "why", ("file",))
    with open_store(tmp_path) as store:
        store.put_counters("m", counters)
        store.put_alarm_states("m", alarms)
        store.add_retained_topic("a/b")
        store.add_alarm_event(event)
    state = {
        (k, n): json.loads(v)
        for k, n, v in execute_sql(tmp_path, "SELECT kind, name, json FROM state")
    }
    assert state == {
        ("progress", "m"): {
            "stream": "abc",
            "seq": 1,
            "verdicts": 2,
            "changes": 3,
            "watched_s": 4,
            "running_s": 5,
            "powered_s": 6,
            "starts": 7,
            "energy_kwh": 8,
            "trend_from": 9,
        },
        ("alarms", "m"): {"bearing": ALARM},
        ("retained", "a/b"): True,
    }
    assert json.loads(execute_sql(tmp_path, "SELECT json FROM alarm_events")[0][0]) == {
        "time": "then",
        "motor": "m",
        "fault": "bearing",
        "change": "raised",
        "level": "alarm",
        "detail": "why",
        "captures": ["file"],
    }
    with open_store(tmp_path) as store:
        assert (store.get_counters("m"), store.load_alarm_states("m")) == (counters, alarms)
        assert store.read_alarm_events("m", 10) == [event]


def test_alarm_cause_round_trips_infinite_value(tmp_path):
    cause = AlarmCause("A", (Evidence("ratio", math.inf, 0.1, "ratio", 50.0),), "Stop it.")
    alarms = {"bearing": AlarmState(True, "alarm", "then", cause=cause), "other": AlarmState()}
    with open_store(tmp_path) as store:
        store.put_alarm_states("m", alarms)
    with open_store(tmp_path) as store:
        assert store.load_alarm_states("m") == alarms


@pytest.mark.parametrize(
    ("record_type", "name", "value"),
    [
        ("progress", "m", '{"seq": 7}'),
        ("alarms", "m", json.dumps({"bearing": ALARM | {"note": "from a later release"}})),
        ("memory", "m", '{"points": [1]}'),
        ("tally", "", "{"),
    ],
)
def test_unreadable_value_is_quarantined_and_logged_once(
    tmp_path, caplog, record_type, name, value
):
    Store(tmp_path, 10**6).close()
    for variant in value, value + " ":
        revision = len(variant) * 1000  # Higher than any revision in the replica
        execute_sql(
            tmp_path,
            "REPLACE INTO state VALUES (?, ?, ?, ?, NULL)",
            record_type,
            name,
            variant,
            revision,
        )
        for _ in range(2):
            with open_store(tmp_path) as store:
                store.put_counters("m", store.get_counters("m") or MotorCounters())
                store.put_alarm_states("m", store.load_alarm_states("m"))
                store.put_checkpoint(
                    "m", store.load_checkpoint("m", FakeCheckpoint) or FakeCheckpoint(cells=[])
                )
    assert list_quarantined_values(tmp_path) == [value, value + " "]
    assert [f"stored {record_type} of" in line for line in caplog.messages] == [True, True]


def test_corrupt_outbox_row_is_quarantined_and_counted_as_dropped(tmp_path, caplog):
    with open_store(tmp_path) as store:
        store.outbox.add_message("m/verdict", b"{}", routine=True)
        store.commit()
        execute_sql(tmp_path, "UPDATE outbox SET zlib_json = ?", b"\xff\x00")
        assert store.outbox.read_payload(next(store.outbox.iter_rows_after(0))) is None
        assert (store.outbox.row_count, store.outbox.dropped_verdict_count) == (0, 1)
    assert list_quarantined_values(tmp_path) == ["ff00"]
    assert "stored message of 'm/verdict' cannot be read" in caplog.text


def test_unreadable_events_and_history_are_logged_and_retained(tmp_path, caplog):
    with open_store(tmp_path) as store:
        store.add_history("m", (0, 0), history.HistoryRow(1, "then", 0.0, b"not zlib"))
    execute_sql(tmp_path, "INSERT INTO alarm_events VALUES (NULL, 'm', '{}')")
    with open_store(tmp_path) as store:
        assert store.read_alarm_events("m", 10) == list(store.archive.read_history("m")) == []
    assert "1 alarm events cannot be read" in caplog.text
    assert "1 past verdicts cannot be read" in caplog.text
    assert execute_sql(tmp_path, "SELECT count(*) FROM alarm_events, history") == [(1,)]
