import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from motord_drivers.errors import InputError
from motord_drivers.files import open_recording
from motord_drivers.files.resample import resample_chunks
from tests.drivers.files.samples import (
    CURRENTS,
    RATE_HZ,
    ROLES,
    build_comtrade_files,
    read_recording,
)

PHASES = np.array([[0.3], [-1.8], [2.4]])


def compute_currents(times_s):
    """Return three-phase sinusoidal currents of 10 A peak at `times_s`."""
    return 10 * np.sin(314 * times_s + PHASES)


def write_binary_record(directory, rates, times_s, skews_us=(0, 0, 0)):
    """Write a binary COMTRADE record sampled at `times_s`, and return the path of its .cfg."""
    config, _ = build_comtrade_files("BINARY", rates=rates)
    for phase, skew_us in zip("ABC", skews_us, strict=True):
        config = config.replace(*(f"{phase},,A,0.001,0,{n},".encode() for n in (0, skew_us)))
    rows = np.zeros(len(times_s), [("clock", "<u4", 2), ("analog", "<i2", 4)])
    rows["clock"] = np.round([np.arange(len(rows)) + 1, times_s * 1e6]).T
    rows["analog"][:, :3] = np.round(
        1000 * compute_currents(times_s + np.c_[list(skews_us)] / 1e6)
    ).T
    return _write_record(directory, config, rows.tobytes())


def _write_record(directory, config, data):
    """Write `config` to x.cfg and `data` to x.dat, and return the path of x.cfg."""
    (directory / "x.dat").write_bytes(data)
    (directory / "x.cfg").write_bytes(config)
    return directory / "x.cfg"


@pytest.mark.parametrize("encoding", ["ASCII", "BINARY", "BINARY32", "FLOAT32"])
@pytest.mark.parametrize("rates", ["1\n1000,40", "0\n0,40", "2\n1000,10\n1000,40"])
def test_comtrade_reads_every_encoding_and_timing_mode(tmp_path, encoding, rates):
    parts = build_comtrade_files(encoding, names=("CT 1", "CT 2", "CT 3"), rates=rates)
    recording, samples = read_recording(_write_record(tmp_path, *parts))
    assert (recording.rate_hz, recording.roles) == (RATE_HZ, ROLES)
    assert_allclose(samples, CURRENTS, atol=1e-7)


def test_comtrade_marks_missing_value_and_rejects_truncated_data(tmp_path):
    config, data = build_comtrade_files("ASCII")
    lines = data.splitlines(keepends=True)
    _, samples = read_recording(
        _write_record(tmp_path, config, b"1,0,99999,1,1,0\n" + b"".join(lines[1:]))
    )
    assert np.isnan(samples).sum() == np.isnan(samples[0, 0]) == 1
    with pytest.raises(InputError, match=r"x\.dat is truncated: 10 of 40"):
        open_recording(_write_record(tmp_path, config, b"".join(lines[:30])))


@pytest.mark.parametrize("timing_mode", ["stated", "lengths", "stamped"])
@pytest.mark.parametrize("step_of_next_rate", [0, 1])
@pytest.mark.parametrize("rates_hz", [(1600, 1590, 1600), (4000, 1000, 4000), (4000, 2000, 1000)])
def test_comtrade_resamples_multirate_record(tmp_path, rates_hz, step_of_next_rate, timing_mode):
    counts = (9000, 3000, 2000)
    steps_s = np.repeat(1 / np.array(rates_hz), counts)
    times_s = np.append(0, (steps_s[1:] if step_of_next_rate else steps_s[:-1]).cumsum())
    ends = counts if timing_mode == "lengths" else np.cumsum(counts)
    rates = "3" + "".join(f"\n{hz},{end}" for hz, end in zip(rates_hz, ends, strict=True))
    recording, samples = read_recording(
        write_binary_record(tmp_path, "0\n0,14000" if timing_mode == "stamped" else rates, times_s)
    )
    assert (recording.rate_hz, recording.omissions) == (rates_hz[0], [])
    assert recording.sample_count == round(times_s[-1] * rates_hz[0]) + 1
    assert_allclose(
        samples, compute_currents(np.arange(recording.sample_count) / rates_hz[0]), atol=0.01
    )


def test_comtrade_marks_undersampled_segment_as_missing(tmp_path):
    times_s = np.append(np.arange(100) / 1000, 0.099 + np.arange(1, 11) / 50)
    recording, samples = read_recording(
        write_binary_record(tmp_path, "2\n1000,100\n50,110", times_s)
    )
    assert "sampled at 50 Hz" in recording.omissions[0]
    assert np.isfinite(samples[:, :98]).all()
    assert np.isnan(samples[:, 100:]).all()


@pytest.mark.parametrize("rates", ["1\n1000,200", "0\n0,200"])
def test_comtrade_corrects_channel_skew(tmp_path, rates):
    times_s = np.arange(200) / 1000
    _, samples = read_recording(write_binary_record(tmp_path, rates, times_s, (0, 200, 400)))
    assert_allclose(samples, compute_currents(times_s), atol=0.03)


def test_comtrade_scales_secondary_values_to_primary(tmp_path):
    config, data = build_comtrade_files("BINARY")
    config = config.replace(b"1,1,P", b"125,5,S", 1).replace(b"1,1,P", b"125,5,P", 1)
    recording, samples = read_recording(
        _write_record(tmp_path, config.replace(b"1,1,P", b",,S"), data)
    )
    assert_allclose(samples, CURRENTS * [[25], [1], [1]], atol=1e-5)
    assert recording.notes == [
        "IA: primary values, by the ratio 125:5",
        "IC: secondary values with no ratio, read as stored",
    ]


@pytest.mark.parametrize(
    ("year", "encoding", "row", "count", "is_missing"),
    [
        ("1991", "ASCII", 4, 999999, True),
        ("1991", "ASCII", 4, 99999, False),
        ("2013", "ASCII", 4, "", True),
        ("1991", "BINARY", 4, -1, True),
        ("1991", "BINARY", 9, -1, False),  # where the current crosses zero
        ("1991", "BINARY", 4, -32768, False),
        ("1999", "BINARY", 4, -32768, True),
        ("1999", "BINARY", 4, -1, False),
    ],
)
def test_comtrade_missing_value_code_depends_on_revision(
    tmp_path, year, encoding, row, count, is_missing
):
    config, data = build_comtrade_files(encoding)
    if encoding == "ASCII":
        old = f"{row}000,{round(CURRENTS[0, row] * 1000)},"
        data = data.replace(old.encode(), f"{row}000,{count},".encode(), 1)
    else:
        offset = 16 * row + 8
        data = data[:offset] + count.to_bytes(2, "little", signed=True) + data[offset + 2 :]
    _, samples = read_recording(
        _write_record(tmp_path, config.replace(b"1999", year.encode()), data)
    )
    assert np.argwhere(np.isnan(samples)).tolist() == [[0, row]] * is_missing


@pytest.mark.parametrize(
    ("names", "roles"),
    [
        (("M2 -IA", "IB RMS", "Ic Mag"), ("ia", None, None)),
        (("I1", "I2", "IC"), (None, None, "ic")),
        (("I1", "I2", "I3"), ROLES),
        (("IA", "IA \ufffd", "Range 2"), ROLES),
    ],
)
def test_comtrade_infers_roles_except_for_derived_channels(tmp_path, names, roles):
    assert (
        open_recording(_write_record(tmp_path, *build_comtrade_files("BINARY", names))).roles
        == roles
    )


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b".000000", b""),
        (b"01/02/2026", b"02/31/26"),
        (b"plant", b"a, b"),
        (b"\n50\n", b"\n\n"),
        (b"\n", b"\n\n"),
        (b"\n", b",,,\r\n"),
    ],
)
def test_comtrade_tolerates_malformed_metadata_fields(tmp_path, old, new):
    config, data = build_comtrade_files("BINARY")
    assert_allclose(
        read_recording(_write_record(tmp_path, config.replace(old, new), data))[1], CURRENTS, 1e-6
    )


@pytest.mark.parametrize("padding", [b"", b"\x1a" * 50, bytes(64)])
def test_comtrade_reads_samples_past_declared_end_and_ignores_padding(tmp_path, padding):
    config, data = build_comtrade_files("BINARY", rates="1\n1000,30")
    recording, samples = read_recording(_write_record(tmp_path, config, data + padding))
    assert_allclose(samples, CURRENTS, atol=1e-7)
    assert (len(recording.notes), recording.omissions) == (1, [])


@given(st.lists(st.integers(1, 59), unique=True), st.floats(-0.002, 0.002))
def test_resample_chunks_is_independent_of_chunk_boundaries(split_indices, skew_s):
    times_s = np.random.default_rng(1).uniform(0.0005, 0.002, 60).cumsum()
    rows = np.vstack((times_s, compute_currents(times_s))).T
    expected, actual = (
        np.vstack(list(resample_chunks(chunks, 1000, np.array([0, skew_s, 0]), 1)))
        for chunks in ([rows], np.split(rows, sorted(split_indices)))
    )
    assert_allclose(actual, expected)
