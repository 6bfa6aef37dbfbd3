from types import SimpleNamespace

import numpy as np
import pytest

from motord.acquisition.buffers import RingBuffer
from motord.acquisition.channel_map import ChannelMap
from motord.config.alarms import AlarmTiming
from motord.pipeline.pipeline import Pipeline
from motord.service.motor_runner import MotorRunner
from motord.service.shedding import LoadShedder
from motord_drivers.source import Block, Stream
from motord_models.motor import Motor
from motord_models.training.population import create_fully_described_motor
from tests.daemon.in_process_service import generate_currents
from tests.signals import THREE_CURRENTS, create_simulation_config, simulate_signal

RATE_HZ, FIRST_INDEX = 2000, 12_345


def create_attached_runner(motor, on_verdict, timing=None):
    """Return a runner attached to a ring buffer, and a function that feeds it samples."""
    ring = RingBuffer(3, 12 * RATE_HZ, FIRST_INDEX)
    runner = MotorRunner(
        "pump",
        lambda: Pipeline("pump", motor, {"rig": THREE_CURRENTS}, timing=timing),
        {"rig": ChannelMap(THREE_CURRENTS, np.arange(3), np.ones((3, 1), np.float32))},
        lambda _, verdict, index: on_verdict(verdict, index),
    )
    (cursor,) = runner.cursors
    session = SimpleNamespace(
        stream=Stream(RATE_HZ), buffer=ring, start=FIRST_INDEX, compute_sample_time_s=int
    )
    runner.attach_session(cursor, session, is_new=True)

    def feed_samples(samples):
        ring.write(Block(ring.end, samples[:3]))
        while ring.end >= cursor.due_index:
            runner.advance_cursor(cursor)

    return runner, feed_samples


def collect_end_indexes(signal, block_samples):
    """Feed `signal` in blocks, and return each verdict's (offset_s, condition, end index)."""
    results = []
    _, feed_samples = create_attached_runner(
        Motor(poles=4), lambda v, end: results.append((v.offset_s, v.condition, end))
    )
    for start in range(0, signal.shape[1], block_samples):
        feed_samples(signal[:, start : start + block_samples])
    return results


@pytest.mark.parametrize("block_samples", [400, 1300, 7000])
def test_verdict_end_index_is_independent_of_block_size(block_samples):
    healthy, phase_loss = generate_currents(RATE_HZ), generate_currents(RATE_HZ, lost_phase=True)
    signal = np.hstack([healthy, healthy, healthy, healthy[:, :400], phase_loss, phase_loss])
    results = collect_end_indexes(signal, block_samples)
    assert results == collect_end_indexes(signal, 20)
    assert all(index == FIRST_INDEX + round(offset_s * RATE_HZ) for offset_s, _, index in results)
    assert next(offset_s for offset_s, condition, _ in results if condition == "alarm") < 3.7


@pytest.mark.slow
@pytest.mark.parametrize("timing", [AlarmTiming(), AlarmTiming(on_delay_s=20, off_delay_s=30)])
def test_spectral_alarm_raises_and_clears_with_minimum_time_slice(timing):
    broken_bars, healthy = (
        create_simulation_config({"type": "rotor_bar", "severity": 2}),
        create_simulation_config(),
    )
    shedder, verdicts = LoadShedder(), []
    for second in range(30):
        shedder.update_backlog(3.0 * (second > 0), second)
    runner, feed_samples = create_attached_runner(
        create_fully_described_motor(healthy), lambda v, _: verdicts.append(v), timing
    )
    signal = np.hstack([simulate_signal(broken_bars, 90), simulate_signal(healthy, 200)])
    for second, samples in enumerate(np.split(signal, 290, axis=1)):
        runner.pipeline.shed = not shedder.is_in_time_slice(
            0, second, runner.pipeline.required_continuity_s
        )
        feed_samples(samples)
    assert "rotor_bar" in {fault.type for verdict in verdicts for fault in verdict.faults}
    assert not verdicts[-1].faults
    assert sum("rotor_bar" not in verdict.not_assessed for verdict in verdicts[-48:]) == 6
