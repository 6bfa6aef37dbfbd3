"""Tests corrupt, restored, locked and full state directories."""

import gzip
import json
import shutil
import sqlite3
import subprocess
import sys
import zlib
from contextlib import closing
from pathlib import Path
from random import Random
from unittest.mock import patch

import click
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from motord.store import database
from motord.store import store as store_module
from motord.store.archive import open_archive
from motord.store.recovery import commit_watermark, repair
from motord.store.recovery.pages import read_pages
from motord.store.store import Store
from motord_drivers.errors import InputError
from tests.daemon.daemon_process import ROOT
from tests.daemon.store import corruption
from tests.daemon.store.store_harness import StoreHarness

STATES = Path(__file__).parents[1] / "states"


@pytest.fixture(autouse=True)
def zero_retry_delay(monkeypatch):
    monkeypatch.setattr(database, "RETRY_S", 0)


@pytest.fixture
def harness(tmp_path):
    """A harness with one delivered verdict, then a backlog of an alarm and 300 verdicts."""
    harness = StoreHarness(tmp_path / "state")
    harness.produce_verdicts()
    harness.deliver_messages()
    harness.add_history_row(1, zlib.compress(Random(0).randbytes(2000)))
    harness.raise_alarm()
    harness.produce_verdicts(300, per_commit=30)
    yield harness
    harness.store.close()


def unpack_format_1(state_directory):
    (state_directory / "state.db").write_bytes(
        gzip.decompress((STATES / "format-1.db.gz").read_bytes())
    )


def restart_and_drain(harness):
    """Reopen the store, assert that its alarms survived, add two verdicts and drain the outbox."""
    harness.open_store()
    assert harness.store.load_alarm_states("m") == harness.alarms
    harness.produce_verdicts(2)
    harness.deliver_messages()


STEPS = st.sampled_from(
    ["produce", "produce", "alarm", "deliver some", "stop", "kill"]
) | st.tuples(
    st.sampled_from(corruption.FILES[:2] * 2 + corruption.FILES),
    st.sampled_from(corruption.CORRUPTIONS),
)


@pytest.mark.slow
@settings(max_examples=30)
@given(steps=st.lists(STEPS, min_size=4, max_size=12), seed=st.integers(0, 999))
def test_random_corruption_preserves_unique_seq_alarms_and_loss_count(
    tmp_path_factory, steps, seed
):
    # A small WAL is fast to preallocate, and wraps around within one example.
    with patch.object(database, "MAX_WAL_BYTES", 50_000):
        run_steps(StoreHarness(tmp_path_factory.mktemp("store")), steps, Random(seed))


def run_steps(harness, steps, random):
    """Apply `steps`, asserting that alarms survive and that every lost verdict is counted."""
    for step in steps:
        match step:
            case "produce":
                harness.produce_verdicts(random.randint(1, 40), per_commit=8)
            case "alarm":
                harness.raise_alarm()
            case "deliver some":
                harness.deliver_messages(random.randint(1, 30))
            case "stop" | "kill":
                stream = harness.counters.stream if harness.produced_payloads else None
                harness.kill_store() if step == "kill" else harness.store.close()
                harness.open_store()
                assert stream in (None, harness.counters.stream)
            case (name, corrupt_file):
                harness.kill_store() if random.random() < 0.7 else harness.store.close()
                if (harness.state_directory / name).exists():
                    corrupt_file(harness.state_directory / name, random)
                harness.open_store()
        assert harness.store.load_alarm_states("m") == harness.alarms
    harness.deliver_messages()
    assert harness.undelivered_count == harness.store.outbox.dropped_verdict_count
    assert harness.store.outbox.row_count == 0
    harness.store.close()


@pytest.mark.parametrize("page", ["header", "root", "leaf"])
def test_corrupt_page_loses_only_its_rows(harness, page, monkeypatch):
    # As for a large file, which is neither checked nor salvaged at the start.
    monkeypatch.setattr(database, "MAX_FULL_SCAN_BYTES", 0)
    monkeypatch.setattr(store_module, "SALVAGE_AT_START_S", 0)
    monkeypatch.setattr(store_module, "SALVAGE_STEP_S", 0.001)
    sql = "SELECT rootpage FROM sqlite_master WHERE name = 'outbox'"
    ((root,),) = harness.store._database.run_query(sql)
    (history,) = harness.store.archive.read_history_rows("m", "")
    compressed = list(harness.store.outbox.iter_rows_after(0))[150].compressed
    harness.store.close()
    content = bytearray((path := harness.state_directory / "state.db").read_bytes())
    start = {"header": 0, "root": root - 1}.get(page, content.index(compressed) // 512)
    content[512 * start : 512 * (start + 1)] = b"\xff" * 512
    path.write_bytes(content)

    restart_and_drain(harness)
    assert harness.undelivered_count == harness.store.outbox.dropped_verdict_count
    assert 0 < harness.undelivered_count <= 6 if page == "leaf" else harness.undelivered_count == 0
    assert harness.store.archive.read_history_rows("m", "") == [history]
    assert [event.fault for event in harness.store.read_alarm_events("m", 10)] == ["fault-0"]
    (quarantined_file,) = harness.state_directory.glob("damaged-*.db")
    assert (
        b"\xff" * 512 in quarantined_file.read_bytes()
        and quarantined_file.name in harness.store.problem
    )

    quarantined_file.unlink()
    harness.store.close()
    harness.open_store()
    assert (harness.store.problem, harness.store.outbox.dropped_verdict_count) == (
        None,
        harness.undelivered_count,
    )


def test_salvage_resumes_after_kill_and_preserves_order(harness, monkeypatch):
    monkeypatch.setattr(store_module, "SALVAGE_AT_START_S", 0)
    monkeypatch.setattr(store_module, "SALVAGE_STEP_S", 0)
    harness.store.close()
    with (harness.state_directory / "state.db").open("r+b") as file:
        file.write(bytes(100))
    harness.open_store()
    harness.produce_verdicts(40)
    assert harness.store.outbox.row_count == 341 and not list(
        harness.store.outbox.iter_rows_after(0)
    )
    harness.kill_store()
    monkeypatch.setattr(store_module, "SALVAGE_STEP_S", 1)
    restart_and_drain(harness)
    assert (list(harness.delivered_payloads), harness.store.outbox.dropped_verdict_count) == (
        list(harness.produced_payloads),
        0,
    )


def test_salvage_recovers_wal_frames_after_bit_flip(harness):
    harness.kill_store()
    wal = bytearray((path := harness.state_directory / "state.db-wal").read_bytes())
    wal[32 + 40 * (24 + 512) + 17] ^= 1  # In the checksum of a frame
    path.write_bytes(wal)
    restart_and_drain(harness)
    assert (harness.undelivered_count, harness.store.outbox.dropped_verdict_count) == (0, 0)
    assert "damaged" in harness.store.problem


def test_reappearing_delivered_rows_do_not_offset_loss_count(harness):
    """Delivered rows reappear in the database if their deletion is lost with the WAL."""
    harness.store.close()
    harness.open_store()
    harness.deliver_messages(max_count=100)
    harness.produce_verdicts(20)
    for name in "state.ledger", "state.db-wal":
        harness.kill_store()
        (harness.state_directory / name).unlink()
        harness.open_store()
    harness.deliver_messages()
    assert harness.undelivered_count == harness.store.outbox.dropped_verdict_count == 20


def test_wal_of_truncated_database_is_salvaged(harness):
    harness.kill_store()
    (harness.state_directory / "state.db").write_bytes(b"")
    restart_and_drain(harness)
    assert (harness.undelivered_count, harness.store.outbox.dropped_verdict_count) == (0, 0)


def test_truncated_database_retains_alarms_and_counts_backlog_as_lost(harness, caplog):
    harness.store.close()
    (harness.state_directory / "state.db").write_bytes(b"")
    restart_and_drain(harness)
    assert harness.undelivered_count == harness.store.outbox.dropped_verdict_count == 301
    assert "301 waiting verdicts are lost" in caplog.text
    assert "damaged" in harness.store.problem


@pytest.mark.parametrize("is_running", [False, True], ids=["stopped", "running"])
@pytest.mark.parametrize(
    "restore_method",
    ["replace directory", "overwrite files", "changed files only", "database only"],
)
def test_restored_backup_starts_new_stream(harness, tmp_path, restore_method, is_running):
    if not is_running:
        harness.store.close()
    backup = shutil.copytree(harness.state_directory, tmp_path / "backup")
    if not is_running:
        harness.open_store()
    harness.produce_verdicts(5)
    harness.store.close()
    if restore_method == "replace directory":
        shutil.rmtree(harness.state_directory)
    for path in backup.glob("state.db*" if restore_method == "database only" else "*"):
        harness.state_directory.mkdir(exist_ok=True)
        target = harness.state_directory / path.name
        if restore_method != "changed files only" or path.name != "state.in-step" or not is_running:
            (shutil.copyfile if restore_method == "overwrite files" else shutil.copy2)(path, target)
    restart_and_drain(harness)
    assert harness.counters.seq == 2


def test_changed_boot_id_starts_new_stream(harness, tmp_path, monkeypatch):
    harness.store.close()
    (boot_id_path := tmp_path / "boot_id").write_text("another\n")
    monkeypatch.setattr(commit_watermark, "BOOT_ID", boot_id_path)
    restart_and_drain(harness)
    assert (harness.counters.seq, harness.undelivered_count, harness.store.problem) == (2, 0, None)


def test_kill_between_commit_and_watermark_continues_stream(harness, monkeypatch):
    with monkeypatch.context() as patcher:
        patcher.setattr(commit_watermark.CommitWatermark, "write_record", lambda *_: None)
        harness.produce_verdicts(3, per_commit=3)
    harness.kill_store()
    restart_and_drain(harness)
    assert [seq for _, seq in harness.delivered_payloads] == list(range(1, 308))


def test_read_only_disk_starts_new_stream(harness, monkeypatch):
    def raise_read_only_error(path):
        raise OSError("Read-only file system")

    with monkeypatch.context() as patcher:
        patcher.setattr(commit_watermark, "open_for_overwrite", raise_read_only_error)
        harness.store._database.run_query("PRAGMA query_only = 1")
        harness.produce_verdicts(3)
        harness.deliver_messages(max_count=400)
    harness.kill_store()
    restart_and_drain(harness)
    assert (harness.counters.seq, harness.undelivered_count) == (2, 0)


def test_bit_flip_in_alarm_state_is_detected_and_repaired(harness):
    harness.store.close()
    content = (path := harness.state_directory / "state.db").read_bytes()
    path.write_bytes(content.replace(b'"raised_at":"then"', b'"raised_at":"thEn"'))
    restart_and_drain(harness)
    assert "damaged" in harness.store.problem


def test_missing_table_counts_as_corruption_but_invalid_sql_does_not(harness):
    harness.store._database.run_query("SELECT no_such_column FROM outbox")
    harness.produce_verdicts()
    assert (harness.store.problem, list(harness.state_directory.glob("damaged-*"))) == (None, [])
    harness.store._database.run_query("DROP TABLE history")
    harness.store.archive.read_history_rows("m", "")
    harness.deliver_messages()
    assert "damaged" in harness.store.problem
    assert harness.undelivered_count == harness.store.outbox.dropped_verdict_count == 0


def lock_database(state_directory):
    """Lock the database exclusively, and return a context manager that releases the lock."""
    connection = sqlite3.connect(state_directory / "state.db", isolation_level=None)
    connection.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE")
    return closing(connection)


@pytest.mark.slow
def test_lock_at_startup_only_delays_writes(harness):
    harness.store.close()
    with lock_database(harness.state_directory):
        harness.open_store()
        assert "locked" in harness.store.problem
        assert harness.store.load_alarm_states("m") == harness.alarms
        harness.raise_alarm()
    harness.deliver_messages()
    assert (harness.store.problem, harness.undelivered_count) == (None, 0)
    harness.store.close()
    (harness.state_directory / "state.spare").unlink()
    restart_and_drain(harness)


def test_startup_fails_on_locked_database_without_replica(tmp_path, monkeypatch):
    monkeypatch.setattr(repair, "LOCK_TIMEOUT_S", 0)
    unpack_format_1(tmp_path)
    with lock_database(tmp_path), pytest.raises(click.ClickException, match="locked") as error_info:
        Store(tmp_path, 10**6)
    assert error_info.value.exit_code == 1, "systemd tries again after any code but 2"


@pytest.mark.parametrize("is_leaf", [False, True])
def test_corrupt_format_1_database_is_salvaged(tmp_path, is_leaf):
    unpack_format_1(tmp_path)
    with closing(sqlite3.connect(tmp_path / "state.db")) as connection:
        backlog = [
            zlib.decompress(compressed)
            for (compressed,) in connection.execute("SELECT zlib_json FROM outbox")
        ]
        ((root,),) = connection.execute("SELECT rootpage FROM sqlite_master WHERE name = 'outbox'")
    with (tmp_path / "state.db").open("r+b") as file:
        file.seek(4096 * (root - 1) + 8)
        last_leaf = int.from_bytes(file.read(4))
        file.seek(4096 * ((last_leaf if is_leaf else root) - 1))
        file.write(bytes(4096))
    with closing(Store(tmp_path, 10**6)) as store:
        salvaged = [store.outbox.read_payload(row) for row in store.outbox.iter_rows_after(0)]
        assert salvaged == backlog[: len(backlog) - store.outbox.dropped_verdict_count]
        assert (
            0 < store.outbox.dropped_verdict_count < 10
            if is_leaf
            else store.outbox.dropped_verdict_count == 0
        )
        assert store.load_alarm_states("pump")["phase_loss"].acknowledged
        assert store.get_counters("pump").stream != json.loads(backlog[0])["stream"]


@pytest.mark.parametrize("page_bytes", [512, 4096])
def test_read_pages_matches_sqlite(tmp_path, page_bytes):
    random = Random(page_bytes)
    values = [None, 0, 1, -1, 200, -(2**20), 2**31, 2**47, -(2**63), 0.5, "é" * 300]
    rows = {
        random.choice([n, -n, 2**55 + n]): [random.choice(values), random.randbytes(n * n)]
        for n in range(1, 100)
    }
    with closing(sqlite3.connect(path := tmp_path / "a.db", isolation_level=None)) as connection:
        connection.executescript(
            f"PRAGMA page_size = {page_bytes}; PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF;"
            "PRAGMA secure_delete = OFF; PRAGMA wal_autocheckpoint = 100; CREATE TABLE t (a, b)"
        )
        for rowid, columns in rows.items():
            connection.execute("INSERT INTO t (rowid, a, b) VALUES (?, ?, ?)", (rowid, *columns))
        connection.execute("DELETE FROM t WHERE rowid BETWEEN 10 AND 99")
        expected_rows = {
            rowid: columns for rowid, *columns in connection.execute("SELECT rowid, * FROM t")
        }
        assert (
            dict(row for page in read_pages(path, (page_bytes,)) for row in page) == expected_rows
        )


@pytest.mark.slow
def test_store_passes_full_disk_scenarios_on_tmpfs(tmp_path):
    namespace = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*namespace, "true"]).returncode:
        pytest.skip("this user may not mount a file system")
    command = [*namespace, sys.executable, "-m", "tests.daemon.store.small_disk", tmp_path]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("is_running", [False, True])
def test_open_archive_reads_without_service_and_creates_no_files(tmp_path, is_running):
    unpack_format_1(tmp_path)
    store = Store(tmp_path, 10**6) if is_running else None
    original_files = sorted(tmp_path.iterdir())
    with open_archive(tmp_path) as archive:
        assert archive.list_motors() == ["pump"]
        assert [point.verdict.condition for point in archive.read_history("pump")][-1] == "alarm"
        changes = [event.change for event in archive.read_alarm_events("pump", 10)]
        assert changes == ["shelved", "acknowledged", "raised"]
        assert sorted(tmp_path.iterdir()) == original_files
    if store:
        store.close()
    with pytest.raises(InputError, match="nothing is stored"), open_archive(tmp_path / "absent"):
        pass


def test_truncated_format_1_database_is_reported_as_damaged(tmp_path):
    for name in "state.in-step", "state.db":
        (tmp_path / name).touch()
    with closing(Store(tmp_path, 10**6)) as store:
        assert "damaged" in store.problem


def test_format_1_with_leftover_wal_starts_new_stream(tmp_path):
    unpack_format_1(tmp_path)
    for name in "state.in-step", "state.db-wal":
        (tmp_path / name).touch()
    with closing(Store(tmp_path, 10**6)) as store:
        assert (store.get_counters("pump").seq, store.problem) == (0, None)
