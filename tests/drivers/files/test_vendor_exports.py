"""Exports that deviate from a standard, and vendor formats that are recognised but not read."""

import h5py
import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_allclose

from motord_drivers.errors import InputError
from motord_drivers.files import limits, open_recording
from tests.drivers.files.samples import (
    CURRENTS,
    RATE_HZ,
    ROLES,
    TIMES_S,
    build_comtrade_files,
    read_recording,
)


@pytest.mark.parametrize(
    "name", ["relay_markers_no_colon.cff", "dewesoft_time_vectors.mat", "plain_dataset.h5"]
)
def test_export_reads_as_three_currents(data, name):
    recording, samples = read_recording(data / "awkward-files" / name)
    assert (recording.rate_hz, recording.roles, samples.shape) == (2000, ROLES, (3, 600))
    assert_allclose(samples[:, 0], [10, -5, -5], atol=0.01)


def test_labview_file_with_rounded_delta_x_requires_rate(data):
    path = data / "awkward-files/labview_rounded_delta.lvm"
    with pytest.raises(InputError, match="between 48,780 and 51,282 Hz; give --rate"):
        _ = open_recording(path).rate_hz
    recording, samples = read_recording(path, rate_hz=51_200)
    assert (recording.rate_hz, recording.roles, samples.shape) == (51_200, ROLES, (3, 5120))
    assert_allclose(samples[:, 0], [10, -5, -5], atol=0.01)


@pytest.mark.parametrize(
    ("delta_x", "expected_hz", "has_note"),
    [
        ("0.001000", 1000, False),
        ("1.953125E-5", 51_200, False),
        ("0.000100", 10_000, True),
        ("0.000167", None, False),
        ("0.000020", None, False),
    ],
)
def test_labview_delta_x_gives_rate_only_if_unambiguous(tmp_path, delta_x, expected_hz, has_note):
    (tmp_path / "x.lvm").write_text(
        "LabVIEW Measurement\t\nWriter_Version\t2\n***End_of_Header***\n"
        f"Delta_X\t{delta_x}\n***End_of_Header***\nX_Value\tia\tComment\n" + "\t1.5\n" * 20
    )
    recording = open_recording(tmp_path / "x.lvm")
    assert (recording.rate_hz_or_none, bool(recording.notes)) == (expected_hz, has_note)


@pytest.mark.parametrize("marker", ["--- file type: {} ---", "-- File Type  {} -", "-filetype:{}"])
@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_cff_section_markers_and_newlines_may_vary(tmp_path, marker, newline):
    config, data = build_comtrade_files("ASCII")
    config_marker, data_marker = (f"{marker.format(name)}\n".encode() for name in ("CFG", "DAT"))
    (tmp_path / "x.cff").write_bytes(
        (config_marker + config + data_marker + data).replace(b"\n", newline)
    )
    assert_allclose(read_recording(tmp_path / "x.cff")[1], CURRENTS, atol=0.001)


def test_dewesoft_time_vector_gives_rate_and_slower_current_is_an_omission(tmp_path):
    variables = {"Data1_Ia": np.tile(CURRENTS[0], 10), "Data1_Ib": np.tile(CURRENTS[1], 5)}
    variables["Data1_time_Ia"] = np.arange(400) / RATE_HZ
    scipy.io.savemat(tmp_path / "x.mat", variables)
    recording = open_recording(tmp_path / "x.mat")
    assert (recording.rate_hz, recording.roles) == (RATE_HZ, ("ia",))
    assert "Data1_Ib" in recording.omissions[0]


def test_hdf5_reads_groups_units_and_rate_of_longest_datasets(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        for role, values in zip(ROLES, CURRENTS, strict=True):
            file.create_dataset(f"run 1/{role}", data=values * 1000).attrs["units"] = "mA"
        file["run 1"].attrs["fs"] = RATE_HZ
        file.create_dataset("temperature", data=[20.0, 21.0]).attrs["fs"] = 1
        file["link"] = h5py.ExternalLink("other.h5", "/")
    recording, samples = read_recording(tmp_path / "x.h5")
    assert (recording.rate_hz, recording.roles) == (RATE_HZ, ROLES)
    assert_allclose(samples, CURRENTS, atol=1e-6)


def test_hdf5_reads_compound_dataset(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["table"] = np.rec.fromarrays([TIMES_S, *CURRENTS], names=["time", *ROLES])
    recording, samples = read_recording(tmp_path / "x.h5")
    assert (recording.rate_hz, recording.roles) == (RATE_HZ, ROLES)
    assert_allclose(samples, CURRENTS, atol=1e-6)


def test_hdf5_with_conflicting_rates_requires_rate(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        for name, rate_hz in ("ia", 1000), ("vibration", 8000):
            file.create_dataset(name, data=CURRENTS[0]).attrs["fs"] = rate_hz
    assert "several sample rates" in open_recording(tmp_path / "x.h5").no_rate_reason


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"shape": (limits.MAX_LOADED_BYTES,), "chunks": True}, "larger than the limit"),
        ({"shape": (10,), "external": [("samples.bin", 0, 40)]}, "stored in another file"),
    ],
)
def test_hdf5_rejects_oversized_or_external_dataset(tmp_path, options, cause):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("ia", dtype="f4", **options)
    with pytest.raises(InputError, match=cause):
        open_recording(tmp_path / "x.h5")


@pytest.mark.parametrize(
    ("name", "head", "expected"),
    [
        ("x.txt", b"    -1\r\n    58\r\nTime response\r\n", "UFF58.*CSV"),
        ("x.bin", b"    -1\n    58b     1     2          11\n", "UFF58"),
        ("x.UNV", b"1,2\n", "UFF58"),
        ("x.txt", b'\x02"FID","0143"\r\n"FID=SEL-710","08DE"\r\n', "SEL.*COMTRADE"),
        ("x.bin", b"MULTI_STREAM_FILE_VER0200\0", "Dewesoft.*MATLAB"),
        ("x.dxz", b"PK\x03\x04", "Dewesoft"),
    ],
)
def test_unsupported_format_is_named_with_export_hint(tmp_path, name, head, expected):
    (tmp_path / name).write_bytes(head)
    with pytest.raises(InputError, match=expected):
        open_recording(tmp_path / name)


def test_column_of_integers_is_not_mistaken_for_uff(tmp_path):
    (tmp_path / "x.txt").write_text("    -1\n    58\n    99\n" * 10)
    assert open_recording(tmp_path / "x.txt").sample_count == 30
