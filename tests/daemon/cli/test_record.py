import itertools
import json
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

from motord_drivers.files import open_recording
from tests.broker import find_free_port, wait_until
from tests.emulators.rig import DAQ_ONLY, SCOPE_ONLY, open_rig, simulate_reference_signals

pytestmark = pytest.mark.slow

SIMULATOR_CONFIG = """
sources.sim = { type = "simulator" }
motors."fan: 1".ia = { source = "sim", channel = 0 }
motors.pump.ib = { source = "sim", channel = 1 }
"""


@pytest.fixture
def rig(tmp_path):
    with open_rig(tmp_path, find_free_port()) as rig:
        rig.scope.speed = 100
        yield rig


@pytest.fixture
def simulator_config_path(tmp_path):
    (path := tmp_path / "simulated.toml").write_text(SIMULATOR_CONFIG)
    return path


def read_recording(path):
    """Return the opened recording and all of its samples, a row per channel."""
    recording = open_recording(path)
    return recording, np.hstack(list(recording.iter_blocks()))


def get_last_verdict(motord, path):
    """Run `motord analyze` on `path` and return the final verdict as a dict."""
    return json.loads(motord("analyze", path, "--json").stdout.splitlines()[-1])


def call_after_file_grows(path, callback):
    """Start a thread that calls `callback` once the file at `path` exceeds 10 kB."""

    def wait_and_call():
        wait_until(lambda: path.exists() and path.stat().st_size > 10_000)
        callback()

    threading.Thread(target=wait_and_call).start()


@pytest.mark.parametrize("suffix", [".motord", ".csv"])
def test_record_saves_both_sources_in_engineering_units_with_metadata(
    rig, motord, tmp_path, suffix
):
    output_path = tmp_path / f"run{suffix}"
    rig.daq.clock = itertools.count(0, 0.05).__next__
    result = motord(
        "record", "-c", rig.write_config(), output_path, "--seconds", 1, "--label", "healthy"
    )
    assert result.exit_code == 0, result.output
    for path, roles in (
        (output_path, ["ia", "ib", "ic", "torque"]),
        (output_path.with_stem("run-scope"), ["flux"]),
    ):
        recording, samples = read_recording(path)
        assert (list(recording.roles), recording.label) == (roles, "healthy")
        assert recording.rate_hz == pytest.approx(10_000)
        assert samples.shape == (len(roles), 10_000)
        expected = [np.linalg.norm(simulate_reference_signals()[role][:10_000]) for role in roles]
        assert np.linalg.norm(samples, axis=1) == pytest.approx(expected, rel=0.01)
    assert get_last_verdict(motord, output_path)["condition"] == "healthy"


def test_record_writes_one_complete_file_per_capture(rig, motord, tmp_path):
    output_path = tmp_path / "scope.wav"
    record_arguments = (
        "record",
        "-c",
        rig.write_config(SCOPE_ONLY, capture_s=5),
        output_path,
        "--seconds",
        7,
    )
    assert motord(*record_arguments).exit_code == 0
    [second_path] = tmp_path.glob("scope+*s.wav")
    for path in output_path, second_path:
        assert read_recording(path)[1].shape == (4, 50_000)
        verdict = get_last_verdict(motord, path)
        assert (verdict["condition"], verdict["monitor"]) == ("healthy", "normal")
    output_path.unlink()
    assert f"{second_path} exists" in motord(*record_arguments).output


def test_record_reports_buffer_overrun_and_clipping(rig, motord, tmp_path):
    output_path = tmp_path / "run.npy"
    rig.gains["ic"] = 10
    call_after_file_grows(output_path, lambda: rig.daq.advance_time(6))
    result = motord("record", "-c", rig.write_config(DAQ_ONLY), output_path, "--seconds", 6)
    assert "s of it is missing; ic clipped" in result.output
    _, samples = read_recording(output_path)
    assert samples.shape[1] == 60_000 and np.isnan(samples[0]).sum() > 10_000


def test_record_exits_1_and_keeps_file_when_device_is_unplugged(rig, motord, tmp_path):
    output_path = tmp_path / "run.wav"
    call_after_file_grows(output_path, rig.daq.disconnect_cable)
    result = motord("record", "-c", rig.write_config(DAQ_ONLY), output_path)
    assert result.exit_code == 1 and "unplugged" in result.output
    assert np.isfinite(read_recording(output_path)[1]).all()


def test_record_keeps_existing_file_when_device_is_missing(rig, motord, tmp_path):
    (output_path := tmp_path / "run.wav").write_text("yesterday's")
    rig.daq.disconnect_cable()
    result = motord("record", "-c", rig.write_config(DAQ_ONLY), output_path, "--force")
    assert result.exit_code == 1 and "no USB-1208FS is plugged in" in result.output
    assert output_path.read_text() == "yesterday's"


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
def test_record_finalizes_every_file_on_sigint(simulator_config_path, tmp_path):
    paths = [tmp_path / "run-fan__1.wav", tmp_path / "run-pump.wav"]
    command = [
        sys.executable,
        "-m",
        "motord",
        "record",
        "-c",
        simulator_config_path,
        tmp_path / "run.wav",
    ]
    with subprocess.Popen(command) as process:
        try:
            wait_until(lambda: paths[1].exists() and paths[1].stat().st_size > 10_000)
        finally:
            process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0
    (fan, ia), (pump, ib) = map(read_recording, paths)
    assert (*fan.roles, *pump.roles) == ("ia", "ib")
    assert ia.shape == ib.shape and ia.size > 2000


def test_record_rejects_invalid_arguments_without_overwriting(
    simulator_config_path, motord, tmp_path
):
    output_path = tmp_path / "run.motord"
    record_arguments = "record", "-c", simulator_config_path, "--seconds", 0.1, "--motor", "pump"
    assert motord(*record_arguments, output_path).exit_code == 0
    original_content = output_path.read_bytes()
    for arguments, cause in [
        ([output_path], "--force"),
        ([output_path, "--force", "--motor", "pmup"], "did you mean 'pump'"),
        ([output_path, "--force", "--seconds", "nan"], "--seconds"),
        ([output_path, "--force", "--label", "two\nlines"], "one line"),
        ([tmp_path / "run.xlsx"], "cannot write"),
        ([tmp_path / "absent/run.wav"], "absent"),
    ]:
        result = motord(*record_arguments, *arguments)
        assert result.exit_code == 2 and cause in result.output
    assert output_path.read_bytes() == original_content
