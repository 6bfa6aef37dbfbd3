"""Replays share one thread, and stay independent."""

import threading

import numpy as np
import pytest

from motord.acquisition.reader import SourceReader
from motord.acquisition.threads import GROUP_SIZE, start_readers
from motord_drivers.replay import ReplaySettings
from tests.broker import wait_until

pytestmark = pytest.mark.slow


def create_replay_reader(path, **settings):
    return SourceReader("tape", ReplaySettings(path=path, **settings).create_source([0]), list)


def test_replays_use_one_thread_and_continue_after_one_ends(tmp_path):
    np.save(path := tmp_path / "x.npy", np.arange(300.0))
    finite_reader = create_replay_reader(path, rate_hz=1000)
    looping_readers = [
        create_replay_reader(path, rate_hz=1000, loop=True) for _ in range(2 * GROUP_SIZE)
    ]
    existing_threads = set(threading.enumerate())
    start_readers([finite_reader, *looping_readers])
    (thread,) = set(threading.enumerate()) - existing_threads
    wait_until(lambda: all(reader.get_status().samples > 900 for reader in looping_readers))
    for reader in finite_reader, *looping_readers:
        reader.stop()
    wait_until(lambda: not thread.is_alive())

    assert "reached the end" in finite_reader.get_problem()
    assert finite_reader.get_status().samples == 300
    for reader in looping_readers:
        block = reader.session.buffer.read(0, 900, np.array([0]))
        assert block.samples[0].tolist() == list(range(300)) * 3
    first, last = looping_readers[0].session, looping_readers[-1].session
    assert first.compute_sample_time_s(900) - first.compute_sample_time_s(0) == pytest.approx(0.9)
    assert last.compute_sample_time_s(0) > first.compute_sample_time_s(0)
