"""Analysing an alarm's capture reproduces its fault without command-line options."""

import json
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest

from motord.acquisition.buffers import RingBuffer
from motord.acquisition.channel_map import ChannelMap
from motord.acquisition.reader import RING_S
from motord.pipeline.pipeline import Pipeline
from motord.service.motor_runner import MotorRunner
from motord.store.waveforms import WaveformSaver
from motord_drivers.files import open_recording
from motord_drivers.source import Block, Stream
from motord_models.training.population import create_fully_described_motor
from tests.daemon.faulty_motors import NAMED_FAULTS, SLOW_FAULTS, simulate_faulty_motor
from tests.signals import THREE_CURRENTS, create_simulation_config, simulate_signal


def record_captures(output_directory, motor, roles, rate_hz, signal, gap_at_s=None):
    """Run `signal` through a `MotorRunner`, and return capture paths by (fault type, level).

    The second of signal that starts at `gap_at_s` is dropped.
    """
    rate_hz, pending_captures, paths, counter = round(rate_hz), [], {}, count()

    def handle_verdict(runner, verdict, _):
        for fault in verdict.faults:
            if (key := (fault.type, fault.level)) not in paths:
                paths[key] = None
                pending_captures.append((key, runner.create_capture(verdict, fault)))

    def save_capture(key, capture):
        saver = WaveformSaver(output_directory, 10**9)
        (name,) = saver.request_capture(f"T{next(counter)}", "pump", key[0], *capture)
        saver.start()
        saver.stop()
        paths[key] = output_directory / name

    channels = ChannelMap(roles, np.arange(len(roles)), np.ones((len(roles), 1), np.float32))
    runner = MotorRunner(
        "pump",
        lambda **_: Pipeline("pump", motor, {"rig": roles}),
        {"rig": channels},
        handle_verdict,
    )
    ring = RingBuffer(len(roles), round(RING_S * rate_hz))
    session = SimpleNamespace(
        stream=Stream(rate_hz), buffer=ring, start=0, compute_sample_time_s=float
    )
    runner.attach_session(runner.cursors[0], session, is_new=True)
    for start in range(0, signal.shape[1], rate_hz):
        if start / rate_hz != gap_at_s:
            ring.write(Block(start, signal[:, start : start + rate_hz]))
        runner.advance_cursor(runner.cursors[0])
        while pending_captures and pending_captures[0][1].waveforms[0].is_complete():
            save_capture(*pending_captures.pop(0))
    for pending in pending_captures:
        save_capture(*pending)
    return paths


def analyze_capture(motord, path, *options):
    """Run `motord analyze --json-summary` on `path`, and return the analysis summary."""
    result = motord("analyze", path, "--json-summary", *options)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)["account"]


def detect_fault_types(motord, path):
    """Return the set of fault types that `motord analyze` finds in the capture at `path`."""
    return {episode["worst"]["type"] for episode in analyze_capture(motord, path)["episodes"]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault_type", "grow_s"),
    [
        *((fault_type, 0) for fault_type in NAMED_FAULTS),
        *((slow_type, 40) for slow_type in SLOW_FAULTS),
    ],
)
def test_capture_reproduces_every_fault_type(motord, tmp_path, fault_type, grow_s):
    paths = record_captures(tmp_path, *simulate_faulty_motor(fault_type, grow_s))
    assert fault_type in {fault for fault, _ in paths}
    for (fault, level), path in paths.items():
        assert fault in detect_fault_types(motord, path), level


SLOW_FAULT_SIMULATIONS = {
    "thermal overload": (
        create_simulation_config(load=0.7, cycle={"period_s": 16, "load": 1.5, "duty": 0.55}),
        "overload",
    ),
    "rotor bar under fluctuating load": (
        create_simulation_config(
            {"type": "rotor_bar", "severity": 1, "start_s": 60}, rated_slip=0.008, load_swing=0.15
        ),
        "rotor_bar",
    ),
    "stalled start": (create_simulation_config({"type": "stall"}, stops=[(0, 3)]), "stall"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SLOW_FAULT_SIMULATIONS)
def test_capture_reproduces_fault_longer_than_ring_buffer(motord, tmp_path, name):
    simulation_config, fault_type = SLOW_FAULT_SIMULATIONS[name]
    paths = record_captures(
        tmp_path,
        create_fully_described_motor(simulation_config),
        THREE_CURRENTS,
        2000,
        simulate_signal(simulation_config, 130),
    )
    path = next(path for (fault, _), path in paths.items() if fault == fault_type)
    assert fault_type in detect_fault_types(motord, path)
    assert analyze_capture(motord, path)["seconds"] > RING_S


def test_capture_stores_configured_limits_but_no_alarm_state(motord, tmp_path):
    simulation_config = create_simulation_config(load=((0, 0.5), (50, 0.5), (51, 0.9)))
    overrides = {
        "description": "Wet well",
        "limits": {"load_current": {"warning": 0.8, "alarm": 2}},
    }
    motor = type(create_fully_described_motor(simulation_config)).model_validate(
        create_fully_described_motor(simulation_config).model_dump() | overrides
    )
    (path,) = record_captures(
        tmp_path, motor, THREE_CURRENTS, 2000, simulate_signal(simulation_config, 70)
    ).values()
    summary = analyze_capture(motord, path)
    assert (summary["subject"]["name"], summary["subject"]["description"]) == ("pump", "Wet well")
    (episode,) = summary["episodes"]
    assert (episode["worst"]["evidence"][0]["limit"], episode["start_s"] > 10) == (0.8, True)
    assert summary["seconds"] < 45, "a steady motor keeps a short pretrigger buffer"

    overridden = analyze_capture(motord, path, "--rated-amps", 4)
    assert (overridden["condition"], overridden["episodes"]) == ("unknown", [])
    assert "The service raised overload here" in overridden["caveat"]


def test_capture_excludes_samples_before_gap(tmp_path):
    paths = record_captures(tmp_path, *simulate_faulty_motor("overload"), gap_at_s=8)
    recording = open_recording(next(iter(paths.values())))
    current = np.hstack(list(recording.iter_blocks()))[0]
    assert 10 < len(current) / recording.rate_hz < 40 - 9


def test_analyze_reports_invalid_key_in_capture_header(motord, tmp_path):
    path = record_captures(tmp_path, *simulate_faulty_motor("phase_loss"))["phase_loss", "alarm"]
    path.write_bytes(path.read_bytes().replace(b'"poles":4', b'"poles":5', 1))
    result = motord("analyze", path)
    assert result.exit_code == 2
    assert "line 1: capture.motor.poles" in result.stderr
