"""`motord capture` and the service's reader of live signals."""

import time
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from motord.acquisition.buffers import CaptureBuffer, RingBuffer
from motord.acquisition.channel_map import ChannelMap
from motord.acquisition.reader import SourceSession
from motord.service.operating.live_signals import read_signal_chunk
from motord_drivers.errors import SourceError
from motord_drivers.files import open_recording
from motord_drivers.source import Block, Stream
from tests.broker import wait_until
from tests.daemon.daemon_process import create_config_table, write_config
from tests.daemon.in_process_service import (
    ScriptedSource,
    create_unpaced_source,
    generate_currents,
    run_service,
)

CHANNEL_MAP = ChannelMap(("ia",), np.array([0]), np.array([[2.0]], np.float32))


def create_cursor(stream, buffer):
    session = SourceSession(stream, buffer, 0, 0.0)
    return SimpleNamespace(source="rig", session=session, channel_map=CHANNEL_MAP)


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(1, 60)), max_size=8), st.integers(0, 400))
def test_chunk_has_scaled_samples_and_nan_for_gaps(runs, requested_start):
    buffer, expected = RingBuffer(1, 120), []
    for gap, count in runs:
        indices = np.arange(count, dtype=np.float32) + len(expected) + gap
        buffer.write(Block(len(expected) + gap, indices[None]))
        expected += [np.nan] * gap + list(2 * indices)
    chunk = read_signal_chunk(create_cursor(Stream(10), buffer), {"rig": requested_start})
    assert chunk.start == min(max(requested_start, len(expected) - 100), len(expected))
    np.testing.assert_array_equal(chunk.to_block().samples[0], expected[chunk.start :])


def test_scope_chunk_is_latest_capture():
    cursor = create_cursor(Stream(10, 30), CaptureBuffer(Block(300, np.ones((1, 200), np.float32))))
    assert read_signal_chunk(cursor, {}).to_block().samples.tolist() == [[2.0] * 200]


@pytest.fixture
def config_path(tmp_path):
    return write_config(tmp_path / "motord.toml", create_config_table())


@pytest.mark.slow
def test_capture_is_contiguous_and_monitoring_continues(motord, tmp_path, config_path):
    def iter_seconds():
        for second in range(1000):
            time.sleep(0.3)
            yield second, generate_currents(2000) * (1 + second / 100)

    out = tmp_path / "pump.motord"
    arguments = "--seconds", 2.5, "--out", out, "-c", config_path
    assert motord("capture", "pump", *arguments).exit_code == 3
    with run_service(tmp_path, sources={"rig": create_unpaced_source(iter_seconds())}) as service:
        wait_until(lambda: service.view.read_signals("pump")["rig"])
        assert motord("capture", "pump", *arguments).exit_code == 0
        assert "exists" in motord("capture", "pump", *arguments).output
        assert "no motor 'pmup'" in motord("capture", "pmup", *arguments).output
        status = service.view.get_snapshot().sources["rig"]
    assert (status.gaps, status.outages) == (0, 0)
    roles, blocks = open_recording(out).read_signals()
    samples = np.hstack([*blocks])
    first_second = round(100 * (samples[0, 0] / generate_currents(2000)[0, 0] - 1))
    expected = [generate_currents(2000)[:3] * (1 + (first_second + i) / 100) for i in range(3)]
    assert tuple(roles) == ("ia", "ib", "ic")
    np.testing.assert_array_equal(samples, np.hstack(expected)[:, :5000])


@pytest.mark.slow
def test_capture_of_failed_source_exits_1(motord, tmp_path, config_path):
    source = ScriptedSource(script=lambda _: iter([SourceError("unplugged", "Replug it.")]))
    with run_service(tmp_path, sources={"rig": source}):
        result = motord("capture", "pump", "--out", tmp_path / "a.motord", "-c", config_path)
    assert result.exit_code == 1
    assert "source rig delivers no data" in result.output
