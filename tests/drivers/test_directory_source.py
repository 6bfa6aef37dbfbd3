import os
import time
from contextlib import contextmanager
from datetime import UTC, datetime

import numpy as np
import pytest

from motord_drivers.context import SourceContext
from motord_drivers.directory import listing, loading, watcher
from motord_drivers.directory.settings import DirectorySettings
from motord_drivers.errors import SourceError
from motord_drivers.files import write_recording
from motord_models.dsp.framing import describe_rate_error
from tests.drivers.files.samples import CURRENTS, build_comtrade_files
from tests.emulators.signals import open_source, read_blocks


@pytest.fixture(autouse=True)
def disable_poll_delay(monkeypatch):
    for name in "POLL_S", "MIN_SCAN_INTERVAL_S", "SCAN_INTERVAL_PER_DURATION":
        monkeypatch.setattr(watcher, name, 0)


@contextmanager
def watch_directory(directory, processed, **settings):
    """Yield the source, and a function that processes and returns every available block."""
    context = SourceContext(None, processed, describe_rate_error)
    settings = DirectorySettings(path=directory, **{"settle_s": 0} | settings)

    def process_blocks():
        blocks = []
        for _ in range(20):
            if block := source.read():
                processed[block.recording.name] = block.recording.fingerprint
                blocks.append(block)
        return blocks

    with open_source(settings, [0, 2], context) as (source, _):
        yield source, process_blocks


def save_recording(path, value=1.0, rate_hz=1000, sample_count=500):
    write_recording(path, rate_hz, ["ia", "ib", "ic"], [np.full((3, sample_count), value, "f4")])


def save_comtrade(path, start="01/02/2026,10:00:00.000000", revision="1999", trailer=""):
    config, data = build_comtrade_files("BINARY")
    text = config.decode().replace("01/02/2026,10:00:00.000000", start)
    path.with_suffix(".cfg").write_text(text.replace("1999", revision, 1) + trailer)
    path.with_suffix(".dat").write_bytes(data)


def list_names(blocks):
    return [block.recording.name for block in blocks]


def test_recordings_are_delivered_once_in_order_of_their_own_time(tmp_path):
    save_comtrade(tmp_path / "a", "02/02/2026,10:00:00.000000")
    save_comtrade(tmp_path / "b", "01/02/2026,10:00:00.000000")
    save_recording(tmp_path / "c.motord", rate_hz=2000)
    for ignored_name in "b.hdr", ".hidden.csv", "d.csv.part", "Thumbs.db":
        (tmp_path / ignored_name).write_text("not a recording")
    contents = {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in tmp_path.iterdir()}
    with watch_directory(tmp_path, processed := {}) as (source, process_blocks):
        blocks = process_blocks()
        assert not source.notices
    assert list_names(blocks) == ["b.cfg", "a.cfg", "c.motord"]
    assert [block.recording.rate_hz for block in blocks] == [1000, 1000, 2000]
    np.testing.assert_allclose(blocks[0].samples, CURRENTS[[0, 2]], atol=0.001)
    with watch_directory(tmp_path, processed) as (_, process_blocks):
        assert not process_blocks()
    assert contents == {
        path: (path.read_bytes(), path.stat().st_mtime_ns) for path in tmp_path.iterdir()
    }


def test_next_recording_waits_until_previous_one_is_processed(tmp_path):
    save_recording(tmp_path / "a.motord")
    save_recording(tmp_path / "b.motord")
    with watch_directory(tmp_path, {}) as (source, process_blocks):
        assert list_names(read_blocks(source)) == ["a.motord"]
        assert not process_blocks()
        source.close()
        source.open()
        assert list_names(process_blocks()) == ["a.motord", "b.motord"]


def test_file_is_delivered_again_only_if_its_contents_change(tmp_path):
    save_recording(path := tmp_path / "a.motord")
    with watch_directory(tmp_path, {}) as (_, process_blocks):
        assert process_blocks()
        os.utime(path, (1e9, 1e9))
        assert not process_blocks()
        path.unlink()
        save_recording(path, value=2)
        assert [block.samples[0, 0] for block in process_blocks()] == [2]


def test_growing_file_waits_for_settle_time(tmp_path, monkeypatch):
    save_recording(path := tmp_path / "a.motord")
    clock_s = 0
    monkeypatch.setattr(time, "monotonic", lambda: clock_s)
    with watch_directory(tmp_path, {}, settle_s=3) as (_, process_blocks):
        for _ in range(4):
            with path.open("ab") as file:
                file.write(bytes(12 * 100))
            assert not process_blocks()
            clock_s += 2
            assert not process_blocks()
        clock_s += 1
        assert [block.samples.shape for block in process_blocks()] == [(2, 900)]


@pytest.mark.parametrize("first_suffix", [".cfg", ".dat"])
def test_comtrade_pair_is_delivered_once_complete(tmp_path, first_suffix):
    files = dict(zip((".cfg", ".dat"), build_comtrade_files("ASCII"), strict=True))
    with watch_directory(tmp_path, {}, rate_hz=1000) as (source, process_blocks):
        (tmp_path / f"a{first_suffix}").write_bytes(files[first_suffix])
        assert not process_blocks()
        assert "missing" in source.notices[0]
        (tmp_path / "a.cfg").write_bytes(files[".cfg"])
        (tmp_path / "a.dat").write_bytes(files[".dat"][:200].rpartition(b"\n")[0])
        assert not process_blocks()
        (tmp_path / "a.dat").write_bytes(files[".dat"])
        assert list_names(process_blocks()) == ["a.cfg"]
        assert not source.notices


def test_unusable_files_are_named_and_do_not_block_others(tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "MAX_DURATION_S", 1)
    (tmp_path / "a.cev").write_text('"FID","0143"\n')
    save_recording(tmp_path / "b.motord", rate_hz=240, sample_count=60)
    save_recording(tmp_path / "c.motord", sample_count=1001)
    np.save(tmp_path / "d.npy", np.zeros((100, 3)))
    write_recording(tmp_path / "e.motord", 1000, ["ia"], [np.zeros((1, 100), "f4")])
    save_recording(tmp_path / os.fsdecode(b"f\xff.motord"))
    os.mkfifo(tmp_path / "pipe.csv")
    with watch_directory(tmp_path, {}) as (source, process_blocks):
        assert list_names(process_blocks()) == ["f\\xff.motord"]
        causes = "a.cev: this is an SEL", "240 Hz", "limit of 1 s", "rate_hz", "column 2 holds no"
        for notice, cause in zip(source.notices, causes, strict=True):
            assert cause in notice
        (tmp_path / "a.cev").unlink()
        process_blocks()
        assert len(source.notices) == 4


def test_rate_setting_applies_only_to_files_without_a_rate(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros((100, 3)))
    save_recording(tmp_path / "b.motord", rate_hz=2000)
    with watch_directory(tmp_path, {}, rate_hz=4000) as (_, process_blocks):
        assert [block.recording.rate_hz for block in process_blocks()] == [4000, 2000]


@pytest.mark.parametrize(
    ("start", "revision", "trailer", "expected"),
    [
        ("01/02/2026,10:00:00.500000", "1999", "", datetime(2026, 2, 1, 10, 0, 0, 500_000)),
        ("01/02/98,10:00:00.000000", "1991", "", datetime(1998, 1, 2, 10)),
        ("01/02/2026,10:00:00", "2013", "-5h30,x\n0,0\n", datetime(2026, 2, 1, 15, 30, tzinfo=UTC)),
        ("31/02/2026,10:00:00.000000", "1999", "", None),
        ("01/02/2999,10:00:00.000000", "1999", "", None),
    ],
)
def test_time_is_stated_time_or_else_modification_time(
    tmp_path, start, revision, trailer, expected
):
    save_comtrade(tmp_path / "a", start, revision, trailer)
    for path in tmp_path.iterdir():
        os.utime(path, (1e9, 1e9))
    with watch_directory(tmp_path, {}) as (_, process_blocks):
        [block] = process_blocks()
    expected_s = expected.timestamp() + 0.04 if expected else 1e9
    assert block.recording.end_unix_s == pytest.approx(expected_s, abs=0.001, rel=0)


def test_only_oldest_deleted_files_expire(tmp_path, monkeypatch):
    monkeypatch.setattr(watcher, "MAX_DELETED_COUNT", 2)
    save_recording(tmp_path / "new.motord")
    with watch_directory(tmp_path, dict.fromkeys("abc", "0@0 0")) as (_, process_blocks):
        assert process_blocks()[0].recording.expired_names == ("a",)


def test_source_without_state_starts_at_newest_recording(tmp_path):
    save_comtrade(tmp_path / "old")
    save_recording(tmp_path / "new.motord")
    with open_source(DirectorySettings(path=tmp_path, settle_s=0), [0]) as (source, _):
        assert list_names(read_blocks(source)) == ["new.motord"]
        assert source.read() is None


def test_missing_or_overfull_directory_raises_source_error(tmp_path, monkeypatch):
    with pytest.raises(SourceError, match="absent: No such file"):
        DirectorySettings(path=tmp_path / "absent").create_source([0]).open()
    monkeypatch.setattr(listing, "MAX_FILE_COUNT", 1)
    save_comtrade(tmp_path / "a")
    with pytest.raises(SourceError, match="limit of 1 files"):
        DirectorySettings(path=tmp_path).create_source([0]).open()
