from itertools import pairwise

import numpy as np
import pytest

from motord_drivers import pacing
from motord_drivers.errors import InputError, SourceError
from motord_drivers.pacing import Pacer
from motord_drivers.replay import ReplaySettings


class FakeTimeModule:
    now_s = 100.0

    def monotonic(self):
        return self.now_s

    def sleep(self, seconds):
        self.now_s += seconds + 1e-6


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    monkeypatch.setattr(pacing, "time", FakeTimeModule())
    return pacing.time


@pytest.fixture
def path(tmp_path):
    rows = "".join(f"{n / 1000},{n},{-n}\n" for n in range(25))
    (tmp_path / "x.csv").write_text("time,a,b\n" + rows)
    return tmp_path / "x.csv"


def test_pacer_releases_10_ms_blocks_without_drift(clock):
    pacer = Pacer(1428.6)
    blocks = [pacer.wait_for_block() for _ in range(1000)]
    assert {len(block) for block in blocks} == {14}
    assert all(previous.stop == current.start for previous, current in pairwise(blocks))
    assert clock.now_s - 100 == pytest.approx(14_000 / 1428.6, abs=1e-5)


def test_pacer_releases_backlog_in_bounded_blocks(clock):
    pacer = Pacer(1000)
    clock.now_s += 0.5001
    assert [len(pacer.wait_for_block()) for _ in range(4)] == [200, 200, 100, 10]


def test_pacer_keeps_block_grid_after_late_call(clock):
    pacer = Pacer(1000)
    clock.now_s += 0.0131
    assert [pacer.wait_for_block().stop for _ in range(3)] == [13, 20, 30]


def test_pacer_limits_wait_at_low_rate(clock):
    assert not Pacer(0.1).wait_for_block()
    assert clock.now_s == pytest.approx(100.1)


def test_looped_replay_is_contiguous_and_real_time(path, clock):
    source = ReplaySettings(path=path, loop=True).create_source([2])
    assert source.open().rate_hz == 1000
    blocks = [source.read() for _ in range(10)]
    assert [block.start for block in blocks] == list(range(0, 100, 10))
    assert np.hstack([block.samples for block in blocks]).tolist() == [[-n for n in range(25)] * 4]
    assert clock.now_s == pytest.approx(100.1, abs=1e-5)


def test_replay_without_loop_delivers_file_exactly_once(path):
    source = ReplaySettings(path=path, rate_hz=500).create_source([1, 2])
    assert source.open().rate_hz == 500
    assert np.hstack([source.read().samples for _ in range(5)])[0].tolist() == list(range(25))
    with pytest.raises(SourceError, match="reached the end") as read_error:
        source.read()
    source.close()
    with pytest.raises(SourceError) as reopen_error:
        source.open()
    assert str(reopen_error.value) == str(read_error.value)


@pytest.mark.parametrize("column", [0, 3])
def test_replay_rejects_column_without_signal(path, column):
    with pytest.raises(InputError, match=r"holds no signal; .* 1 \(a\), 2 \(b\)"):
        ReplaySettings(path=path).create_source([column])


def test_replay_rejects_missing_or_excessive_rate(tmp_path):
    np.save(tmp_path / "x.npy", np.ones(9))
    with pytest.raises(InputError, match="rate_hz"):
        ReplaySettings(path=tmp_path / "x.npy").create_source([0])
    with pytest.raises(InputError, match="too fast to replay"):
        ReplaySettings(path=tmp_path / "x.npy", rate_hz=1e9).create_source([0])


def test_replay_of_deleted_file_raises_source_error(tmp_path):
    np.save(tmp_path / "x.npy", np.ones(9))
    source = ReplaySettings(path=tmp_path / "x.npy", rate_hz=1000).create_source([0])
    (tmp_path / "x.npy").unlink()
    source.open()
    with pytest.raises(SourceError, match="No such file"):
        source.read()
