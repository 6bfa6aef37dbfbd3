import csv
import json

import numpy as np
import pytest
import scipy.io.wavfile
from numpy.testing import assert_array_equal

from motord_drivers.errors import InputError
from motord_drivers.files import RecordingWriter, open_recording, write_recording, writer
from tests.drivers.files.samples import read_recording

ROLES = ("ib", "va", "torque")
LABEL = 'Läufer "7",=1+1;=2'
BLOCK = np.random.default_rng(0).normal(size=(3, 50)).astype(np.float32)


@pytest.mark.parametrize("name", ["x.motord", "x.csv", "X.TSV", "x.wav", "x.npy", "x.dat", "x"])
def test_writer_output_round_trips_before_close(tmp_path, name):
    with RecordingWriter(tmp_path / name, 1428.5714, ROLES, LABEL) as unclosed:
        unclosed.write(BLOCK)
        unclosed.write_gap(7)
        unclosed.write(BLOCK)
        recording, samples = read_recording(tmp_path / name)
    assert (recording.rate_hz, recording.roles, recording.label) == (1428.5714, ROLES, LABEL)
    assert [channel.unit for channel in recording.channels] == ["A", "V", "Nm"]
    assert_array_equal(samples, np.hstack((BLOCK, np.full((3, 7), np.nan), BLOCK)))


@pytest.mark.parametrize("name", ["x.motord", "x.npy", "x.wav"])
@pytest.mark.parametrize("count", [1, 2, 3])
def test_writer_preserves_orientation_with_fewer_samples_than_channels(tmp_path, name, count):
    write_recording(tmp_path / name, 1000, ROLES, [BLOCK[:, :count]])
    assert_array_equal(read_recording(tmp_path / name)[1], BLOCK[:, :count])


def test_writer_output_is_readable_by_numpy_scipy_and_csv(tmp_path):
    for name in ("x.npy", "x.wav", "x.csv"):
        assert write_recording(tmp_path / name, 1000, ROLES, [BLOCK], LABEL) == 50
    assert_array_equal(np.load(tmp_path / "x.npy"), BLOCK.T)
    rate_hz, frames = scipy.io.wavfile.read(tmp_path / "x.wav")
    assert rate_hz == 1000
    assert_array_equal(frames, BLOCK.T)
    lines = (tmp_path / "x.csv").read_text().splitlines()
    assert [len(next(csv.reader(lines, delimiter=delimiter))) for delimiter in ",;"] == [1, 1]
    assert_array_equal(np.loadtxt(lines[2:], np.float32, delimiter=",")[:, 1:], BLOCK.T)


def test_writer_switches_to_rf64_above_riff_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "RIFF_LIMIT_BYTES", 1000)
    write_recording(tmp_path / "x.wav", 1000, ROLES, [BLOCK] * 3)
    recording, samples = read_recording(tmp_path / "x.wav")
    assert ((tmp_path / "x.wav").read_bytes()[:4], recording.roles) == (b"RF64", ROLES)
    assert_array_equal(samples, np.tile(BLOCK, 3))


def test_native_reader_ignores_partial_frame_and_rejects_newer_version(tmp_path):
    channels = [{"name": "ia", "unit": "A"}, {"name": "flux", "unit": "V"}]
    header = {"motord_recording": 1, "rate_hz": 2000.0, "label": None, "channels": channels}
    path = tmp_path / "x.motord"
    path.write_bytes(json.dumps(header).encode() + b"\n" + np.arange(5, dtype="<f4").tobytes())
    recording, samples = read_recording(path)
    assert (recording.rate_hz, recording.roles) == (2000, ("ia", "flux"))
    assert samples.tolist() == [[0, 2], [1, 3]]
    path.write_text(json.dumps(header | {"motord_recording": 2}))
    with pytest.raises(InputError, match="newer motord"):
        open_recording(path)


@pytest.mark.parametrize(
    ("name", "label", "cause"),
    [
        ("x.mat", None, "cannot write .mat"),
        ("x.csv", "a\nb", "one line"),
        ("no/x", None, "No such"),
    ],
)
def test_writer_creates_no_file_on_invalid_arguments(tmp_path, name, label, cause):
    with pytest.raises(InputError, match=cause):
        RecordingWriter(tmp_path / name, 1000, ROLES, label)
    assert not list(tmp_path.iterdir())
