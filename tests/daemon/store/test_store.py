import gzip
import json
import shutil
import sqlite3
import zlib
from contextlib import closing
from functools import partial
from pathlib import Path
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from motord.config.schema import StorageSettings
from motord.store import database, history, outbox
from motord.store.counters import MotorCounters
from motord.store.store import Store
from motord_drivers.errors import InputError
from tests.daemon.in_process_service import VerdictCollector, create_unpaced_source, run_service

generate_random_payload = partial(Random(0).randbytes, 650)
STATES = Path(__file__).parents[1] / "states"


@pytest.fixture(autouse=True)
def zero_retry_delay(monkeypatch):
    monkeypatch.setattr(database, "RETRY_S", 0)


def list_outbox_ids(store):
    return [row.id for row in store.outbox.iter_rows_after(0)]


def set_read_only(store, is_read_only=True):
    store._database.run_query(f"PRAGMA query_only = {int(is_read_only)}")


def test_outbox_yields_row_only_after_commit(tmp_path):
    with closing(Store(tmp_path, 10**6)) as store:
        store.outbox.add_message("m/verdict", generate_random_payload(), routine=True)
        assert list_outbox_ids(store) == []
        store.commit()
        assert list_outbox_ids(store) == [1]


@pytest.mark.slow
@given(st.lists(st.sampled_from(["add", "add", "deliver", "commit", "fail", "repair", "restart"])))
def test_outbox_preserves_order_across_write_failures_and_restarts(tmp_path_factory, steps):
    state_directory = tmp_path_factory.mktemp("store")
    store, expected = Store(state_directory, 10**6), []
    for index, step in enumerate(steps):
        if step == "add":
            expected.append(b"%d" % index)
            store.outbox.add_message("m/verdict", expected[-1], routine=True)
        elif step == "deliver" and (row := next(store.outbox.iter_rows_after(0), None)):
            assert store.outbox.read_payload(row) == expected.pop(0)
            store.outbox.remove_row(row.id)
        elif step == "commit":
            store.commit()
            assert [
                store.outbox.read_payload(row) for row in store.outbox.iter_rows_after(0)
            ] == expected
        elif step in ("fail", "repair", "restart"):
            set_read_only(store, step == "fail")
        if step == "restart":
            store.close()
            store = Store(state_directory, 10**6)
        assert store.outbox.row_count == len(expected)
    store.close()


@pytest.mark.slow
def test_full_outbox_drops_oldest_routine_rows_to_stay_within_limit(tmp_path):
    with closing(Store(tmp_path, 1_000_000)) as store:
        for index in range(1, 5001):
            store.outbox.add_message(
                "m/verdict", generate_random_payload(), routine=index % 100 != 1
            )
            if index % 50 == 0:
                store.commit()
        retained = list_outbox_ids(store)
        assert store.outbox.dropped_verdict_count == 5000 - len(retained) > 0
    routine = [index for index in retained if index % 100 != 1]
    assert set(range(1, 5001, 100)) <= set(retained)
    assert routine == [index for index in range(routine[0], 5001) if index % 100 != 1]
    assert 800_000 < (tmp_path / "state.db").stat().st_size < 1_000_000


def test_dropped_event_and_verdict_counts_persist_separately(tmp_path):
    with closing(Store(tmp_path, 100_000)) as store:
        for index in range(400):
            store.outbox.add_message(
                "m/verdict" if index % 4 else "m/event", generate_random_payload(), routine=True
            )
            if index % 20 == 19:
                store.commit()
    with closing(Store(tmp_path, 100_000)) as store:
        retained = [row.topic for row in store.outbox.iter_rows_after(0)]
        assert store.outbox.dropped_verdict_count == 300 - retained.count("m/verdict") > 0
        assert store.outbox.losses.events == 100 - retained.count("m/event") > 0


def test_outbox_bounds_memory_and_retains_alarm_changes_on_full_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(outbox, "MEMORY_LIMIT_BYTES", 100_000)
    with closing(Store(tmp_path, 10**7)) as store:
        store._database.run_query("PRAGMA max_page_count = 1")
        for index in range(1, 1001):
            store.outbox.add_message("m/verdict", generate_random_payload(), routine=index != 20)
            store.commit()
        assert "full" in store.problem
        assert store.outbox.size_bytes < 110_000
        retained = list_outbox_ids(store)
        assert {20, 1000} <= set(retained)
        assert len(retained) + store.outbox.dropped_verdict_count == 1000

        store._database.run_query("PRAGMA max_page_count = 100000")
        store.commit()
        assert (store.problem, list_outbox_ids(store)) == (None, retained)


def test_store_rejects_newer_format_without_modifying_file(tmp_path):
    with closing(sqlite3.connect(tmp_path / "state.db")) as connection:
        connection.execute("PRAGMA user_version = 99")
    original_content = (tmp_path / "state.db").read_bytes()
    with pytest.raises(InputError, match="format 99"):
        Store(tmp_path, 10**6)
    assert (tmp_path / "state.db").read_bytes() == original_content


@pytest.mark.slow
def test_history_is_downsampled_with_age_and_bounded():
    slots = {}
    year_s = 365 * 86_400
    for now_s in range(10, year_s // 4, 10):
        slots[history.get_periodic_slot(now_s - 10, now_s)] = now_s
    ages_s = sorted(now_s - written_s for written_s in slots.values())
    assert ages_s[:360] == list(range(0, 3600, 10))
    assert len(slots) <= sum(rows for _, rows in history.TIERS)
    assert ages_s[-1] > year_s // 4 - 86_400


@pytest.mark.slow
@pytest.mark.parametrize("fixture", sorted(STATES.iterdir()))
def test_store_opens_every_released_format(tmp_path, fixture):
    """Each fixture has 70 healthy seconds of `pump`, then an acknowledged, shelved `phase_loss`."""
    (state_directory := tmp_path / "state").mkdir()
    if is_format_1 := fixture.name == "format-1.db.gz":
        (state_directory / "state.db").write_bytes(gzip.decompress(fixture.read_bytes()))
        (state_directory / "state.in-step").touch()
    else:
        shutil.unpack_archive(fixture, tmp_path, filter="data")
    with closing(Store(state_directory, 10**6)) as store:
        backlog = [
            json.loads(store.outbox.read_payload(row)) for row in store.outbox.iter_rows_after(0)
        ]
    assert len(backlog) > 70
    assert [verdict["seq"] for verdict in backlog] == list(range(1, len(backlog) + 1))

    with run_service(
        tmp_path, collector := VerdictCollector(), sources={"rig": create_unpaced_source([])}
    ) as service:
        first = collector.wait_for_verdict(lambda verdict: True)
        # Newer formats detect that they are a restored copy, and start a new stream.
        numbering = (True, len(backlog) + 1) if is_format_1 else (False, 1)
        assert (first.stream == backlog[-1]["stream"], first.seq) == numbering
        assert [fault.type for fault in first.faults] == ["phase_loss"]
        snapshot = service.view.get_snapshot()
        assert snapshot.storage_problem is None
        assert snapshot.motors["pump"].alarms["phase_loss"].acknowledged
        assert service.view.list_alarm_events("pump")[-1].change == "raised"
        assert sum(p.verdict.condition == "healthy" for p in service.view.read_history("pump")) >= 7
        assert service.view.request_handlers["baseline"]("pump")["pump"][0].age_s == 60


@pytest.mark.parametrize("is_delivered", [True, False])
def test_commit_stays_within_write_budget_per_verdict(tmp_path, is_delivered):
    """A commit syncs one 4096-byte block, and a budget of 500 MB a day allows 1,690 bytes more."""
    unpacked = tmp_path / "released.db"
    unpacked.write_bytes(gzip.decompress((STATES / "format-1.db.gz").read_bytes()))
    with closing(sqlite3.connect(unpacked)) as released:
        verdicts = [
            zlib.decompress(compressed)
            for (compressed,) in released.execute("SELECT zlib_json FROM outbox")
        ]

    def get_wal_bytes():
        return len((tmp_path / "state.db-wal").read_bytes().rstrip(b"\0"))

    with closing(Store(tmp_path, 10**6)) as store:
        for index, verdict in enumerate(verdicts[:70]):
            if index == 30:
                initial_wal_bytes, backlog_bytes = get_wal_bytes(), store.outbox.size_bytes
            store.outbox.add_message("pump/verdict", verdict, routine=True)
            store.put_counters("pump", MotorCounters("a", index))
            store.commit()
            if is_delivered:
                store.outbox.remove_row(store.outbox.newest_id)
        assert 500 < (get_wal_bytes() - initial_wal_bytes) / 40 < (800 if is_delivered else 1100)
        per_verdict_bytes = (store.outbox.size_bytes - backlog_bytes) / 40
        assert 20 * 86_400 * per_verdict_bytes < StorageSettings().outbox_mb * 1e6


def test_dictionary_is_pruned_only_after_its_last_row(tmp_path):
    with closing(Store(tmp_path, 10**7)) as store:
        for _ in range(100):
            store.outbox.add_message("m/verdict", generate_random_payload(), routine=True)
    with closing(Store(tmp_path, 10**7)) as store:
        assert len(store.state.list_names("dictionary")) > 2
        for row in list(store.outbox.iter_rows_after(0)):
            assert store.outbox.read_payload(row)
            store.outbox.remove_row(row.id)
            store.commit()
            store.run_maintenance()
        assert store.state.list_names("dictionary") == []
