import struct
import subprocess
import sys
import tracemalloc
import zipfile
import zlib

import h5py
import numpy as np
import pytest
import scipy.io
from nptdms import ChannelObject, TdmsWriter
from numpy.testing import assert_allclose

from motord_drivers.errors import InputError
from motord_drivers.files import limits, open_recording, write_recording
from tests.drivers.files.samples import (
    CURRENTS,
    RATE_HZ,
    ROLES,
    SAVERS,
    TIMES_S,
    build_infiniivision_bytes,
    build_labview_text,
    build_wav_bytes,
    read_recording,
    save_mat73,
    save_wav,
    save_workbook,
)


@pytest.mark.parametrize(
    ("name", "rate_hz", "shape", "first_samples"),
    [
        ("infiniivision_2ch.csv", 1e9, (2, 2000), [-402.01005e-6, -201.00502e-6]),
        ("infiniivision_dual.bin", 2e9, (2, 4000), [0.18090439, 1.5175879]),
        ("daqami_usb1208fsplus.csv", 2, (1, 2992), [0.969]),
        ("rigol_ds1054z.csv", 2e9, (4, 1200), [3.28, 0.96, -0.16, 0]),
        ("comtrade_ascii.cfg", 1200, (4, 40), [-9.396057 * 933]),
        ("comtrade_ascii.dat", 1200, (4, 40), [-9.396057 * 933]),
        ("ni_raw1.tdms", 50_000, (7, 2000), [-0.18402661]),
    ],
)
def test_open_recording_reads_real_instrument_files(data, name, rate_hz, shape, first_samples):
    recording, samples = read_recording(data / "formats" / name)
    assert (recording.rate_hz, samples.shape, recording.sample_count) == (rate_hz, shape, shape[1])
    assert_allclose(samples[: len(first_samples), 0], first_samples, rtol=1e-6)


@pytest.mark.parametrize(
    ("pattern", "rate_hz", "shape", "unit"),
    [
        ("labview_one_x.lvm", 2000, (3, 600), "A"),
        ("labview_multi_x.lvm", 2000, (3, 600), "A"),
        ("labview_no_x_comma.lvm", 2000, (3, 600), "A"),
        ("*_three*.csv", 2000, (3, 600), "A"),
        ("yokogawa_one.csv", 2000, (1, 600), "A"),
        ("rs_handheld.csv", 2000, (2, 600), "A"),
        ("settings_with_fractions.csv", 2000, (2, 600), "V"),
        ("rigol_rg01.bin", 2000, (2, 600), "V"),
        ("logger_summary_rows.csv", 2000, (3, 600), ""),
        ("simulink_*", 1000, (3, 2000), ""),
    ],
)
def test_open_recording_reads_vendor_specific_layouts(data, pattern, rate_hz, shape, unit):
    paths = list((data / "awkward-files").glob(pattern))
    assert paths
    for recording, samples in map(read_recording, paths):
        assert (recording.rate_hz, samples.shape) == (rate_hz, shape)
        assert {channel.unit for channel in recording.channels} == {unit}
        assert_allclose(samples[:, 0], [10, -5, -5][: shape[0]], atol=0.01)


def test_published_mat_file_matches_wav_copy(data):
    recording, samples = read_recording(data / "formats/cwru_105.mat")
    assert recording.roles == ("vibration", None, None)
    assert_allclose(samples[:1], read_recording(data / "bearings/inner_007_0hp.wav")[1], atol=1e-6)


def test_channels_option_assigns_roles_in_files_without_headings(data):
    bars = open_recording(data / "broken-bars/ccs0.csv", channels="time,ia,ib,ic,va,vb,vc,-,-")
    roles, blocks = bars.read_signals()
    assert (bars.rate_hz, roles) == (pytest.approx(1 / 0.0007), (*ROLES, "va", "vb", "vc"))
    assert_allclose(next(blocks)[:4, 0], [2.9736, -0.2832, -2.6646, 121.87], rtol=1e-6)
    short = open_recording(
        data / "turn-faults/raw/SC_A0_B0_C1_001.csv", channels=ROLES, rate_hz=1000
    )
    assert (short.rate_hz, short.sample_count, short.roles) == (1000, 5000, ROLES)


@pytest.mark.parametrize("name", SAVERS)
def test_every_format_reads_identical_signal(tmp_path, name):
    SAVERS[name](tmp_path / name)
    recording, samples = read_recording(tmp_path / name)
    assert (recording.rate_hz, recording.roles, samples.dtype) == (RATE_HZ, ROLES, np.float32)
    assert_allclose(samples, CURRENTS, atol=1e-7)


@pytest.mark.parametrize(
    "name", ["own.npy", "plain.mat", "packed.mat", "plain.xlsx", "binary.cff", "scope.bin"]
)
def test_open_recording_rejects_truncated_file(tmp_path, name):
    path = tmp_path / name
    SAVERS[name](path)
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(InputError, match=rf"{name}: .*(truncated|not a readable)"):
        open_recording(path)


@pytest.mark.parametrize(
    ("subtype", "step"),
    [("PCM_U8", 2**-7), ("PCM_16", 2**-15), ("PCM_24", 2**-22), ("DOUBLE", 1e-7)],
)
def test_wav_full_scale_is_one(tmp_path, subtype, step):
    save_wav(tmp_path / "x.wav", subtype)
    assert_allclose(read_recording(tmp_path / "x.wav")[1], CURRENTS, atol=step)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("array", [CURRENTS, CURRENTS.T, CURRENTS[None], CURRENTS.astype(">f4")])
def test_npy_reads_both_orientations_and_memory_orders(tmp_path, array, order):
    np.save(tmp_path / "x.npy", np.array(array, order=order))
    assert_allclose(read_recording(tmp_path / "x.npy")[1], CURRENTS, atol=1e-7)


def test_npy_uses_field_names_as_column_names(tmp_path):
    np.save(tmp_path / "x.npy", np.rec.fromarrays([TIMES_S, *CURRENTS], names=["t", *ROLES]))
    recording, samples = read_recording(tmp_path / "x.npy")
    assert (recording.rate_hz, recording.roles) == (RATE_HZ, ROLES)
    assert_allclose(samples, CURRENTS, atol=1e-7)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.array([{}]), "not real numbers"),
        (np.ones(9, complex), "not real numbers"),
        (np.ones((2, 3, 4)), "samples by channels"),
        (np.ones((0, 3)), "no samples"),
    ],
)
def test_npy_rejects_unsupported_dtype_or_shape(tmp_path, array, cause):
    np.save(tmp_path / "x.npy", array)
    with pytest.raises(InputError, match=cause):
        open_recording(tmp_path / "x.npy")


def test_mat_reads_matrix_with_time_vector_and_notes_other_variables(tmp_path):
    others = {"gains": [1, 2], "rpm": 1440, "by": "lab", "notes": np.array([1, "a"], object)}
    scipy.io.savemat(tmp_path / "x.mat", {"t": TIMES_S, "I": CURRENTS.T, **others})
    recording, samples = read_recording(tmp_path / "x.mat")
    assert (recording.rate_hz, recording.roles) == (RATE_HZ, ROLES)
    assert recording.notes == ["gains has the shape (2,), and is not read", "rpm = 1440"]
    assert_allclose(samples, CURRENTS, atol=1e-7)


def test_mat_rejects_element_type_that_crashes_scipy(tmp_path):
    path = tmp_path / "x.mat"
    SAVERS["plain.mat"](path)
    doubles = struct.pack("<II", 9, 320)
    path.write_bytes(path.read_bytes().replace(doubles, struct.pack("<II", 14, 320)))
    with pytest.raises(InputError, match="14 is not a type of value"):
        open_recording(path)


def test_xlsx_skips_notes_sheet_and_blank_columns(tmp_path):
    table = [[None, "Pump 7"], [], [None, "Ia", "Ib"], *([None, 1.234, "0,5"] for _ in range(9))]
    save_workbook(tmp_path / "x.xlsx", [["Measured on Monday"]], table)
    recording, samples = read_recording(tmp_path / "x.xlsx", channels="ib,ia")
    assert recording.roles == ("ib", "ia")
    assert_allclose(samples.T, [[1.234, 0.5]] * 9)


def test_tdms_notes_skipped_channels(tmp_path):
    with TdmsWriter(tmp_path / "x.tdms") as writer:
        slow = ChannelObject("motor", "heat", np.ones(3), {"wf_increment": 1.0})
        fast = ChannelObject("motor", "ia", CURRENTS[0], {"wf_increment": 0.001})
        writer.write_segment([slow, fast])
    recording = open_recording(tmp_path / "x.tdms")
    assert (recording.names, recording.notes) == (("ia",), ["/'motor'/'heat' is not read"])


def test_infiniivision_skips_logic_channels_and_later_segments(tmp_path):
    first, second = CURRENTS[:2].astype("<f4")
    waveforms = [("POD1", 1, 6, np.ones(40, "u1")), ("1", 1, 1, first), ("1", 2, 1, second)]
    (tmp_path / "x.bin").write_bytes(build_infiniivision_bytes(waveforms))
    recording, samples = read_recording(tmp_path / "x.bin")
    assert_allclose(samples, [first])
    assert len(recording.notes) == 2


@pytest.mark.parametrize(
    "encode_counts",
    [lambda c: c, lambda c: c & 0xFFFFFF, lambda c: c << 8],
    ids=["low", "low with no sign", "high"],
)
def test_wav_reads_24_bit_samples_padded_to_4_bytes(tmp_path, encode_counts):
    data = encode_counts((CURRENTS.T * 2**23).astype("<i4")).tobytes()
    (tmp_path / "x.wav").write_bytes(build_wav_bytes(data, 24, 4, len(data)))
    assert_allclose(read_recording(tmp_path / "x.wav")[1], CURRENTS, atol=2**-22)


@pytest.mark.parametrize(
    ("size", "trailer", "omission_count"),
    [(0, b"", 0), (60, b"", 0), (2**31, b"", 0), (240, b"LIST\4\0\0\0INFO", 0), (480, b"", 1)],
)
def test_wav_reads_all_samples_despite_incorrect_data_size(tmp_path, size, trailer, omission_count):
    data = (CURRENTS.T * 2**15).astype("<i2").tobytes()
    (tmp_path / "x.wav").write_bytes(build_wav_bytes(data + trailer, 16, 2, size))
    recording, samples = read_recording(tmp_path / "x.wav")
    assert_allclose(samples, CURRENTS, atol=2**-15)
    assert len(recording.omissions) == omission_count


@pytest.mark.parametrize("cookie", [b"RG01", b"RG03"])
def test_infiniivision_reads_rigol_variants(tmp_path, cookie):
    file_bytes = build_infiniivision_bytes([("CH1", 0, 1, CURRENTS[0].astype("<f4"))])
    if cookie == b"RG03":  # the sizes of the file and of the buffer have 8 bytes
        file_bytes = (
            file_bytes[:8]
            + bytes(4)
            + file_bytes[8:152]
            + b"\x10"
            + file_bytes[153:164]
            + bytes(4)
            + file_bytes[164:]
        )
    (tmp_path / "x.bin").write_bytes(cookie + file_bytes[4:])
    assert_allclose(read_recording(tmp_path / "x.bin")[1], CURRENTS[:1], atol=1e-7)


def test_tdms_omits_channel_with_unsupported_scale(tmp_path):
    def create_scaled_channel(name, scale_type):
        scale = {"Scale_Type": scale_type, "Linear_Slope": 0.5, "Linear_Y_Intercept": 0.0}
        properties = {f"NI_Scale[0]_{key}": value for key, value in scale.items()}
        return ChannelObject("motor", name, np.full(9, 4, "i2"), properties)

    with TdmsWriter(tmp_path / "x.tdms") as writer:
        writer.write_segment(
            [create_scaled_channel("ia", "Linear"), create_scaled_channel("ib", "Reciprocal")]
        )
    recording, samples = read_recording(tmp_path / "x.tdms")
    assert samples.tolist() == [[2] * 9]
    assert "'ib' is in raw counts with the unknown scale 'Reciprocal'" in recording.omissions[0]


@pytest.mark.parametrize("x_columns", ["No", "One", "Multi"])
@pytest.mark.parametrize("x_restarts", [False, True])
def test_labview_reads_pause_between_segments_as_gap(tmp_path, x_columns, x_restarts):
    (tmp_path / "x.lvm").write_text(build_labview_text(x_columns, (0, 0.05), x_restarts))
    channels = "ia,ib,ic" if x_columns == "No" else "time,ia,ib,ic"
    recording, samples = read_recording(tmp_path / "x.lvm", channels=channels)
    assert recording.rate_hz == RATE_HZ
    assert_allclose(samples, np.insert(CURRENTS, [20] * 30, np.nan, axis=1), atol=1e-7)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("Delta_X\t0.001000", "Delta_X\t0.002", "line 43: this segment has other"),
        ("0.005000", "lost", "line 19: neither samples nor"),
        ("Y_Unit_Label\tAmps", "X_Dimension\tFrequency", "'Frequency', not time"),
    ],
)
def test_labview_rejects_inconsistent_or_non_time_segments(tmp_path, old, new, cause):
    (tmp_path / "x.lvm").write_text(build_labview_text("One", (0, 0.02)).replace(old, new, 1))
    with pytest.raises(InputError, match=cause):
        open_recording(tmp_path / "x.lvm")


def _pack_matlab_object(name, class_name):
    """Return the MAT element of an opaque object called `name`, of class `class_name`."""
    texts = (
        struct.pack("<II", 1, len(t)) + t + bytes(-len(t) % 8) for t in (name, b"MCOS", class_name)
    )
    body = struct.pack("<4I", 6, 8, 17, 0) + b"".join(texts) + struct.pack("<II", 14, 0)
    return struct.pack("<II", 14, len(body)) + body


def test_mat_reports_objects_with_export_hint(tmp_path):
    path = tmp_path / "x.mat"
    SAVERS["plain.mat"](path)
    original_bytes = path.read_bytes()
    objects = _pack_matlab_object(b"amps", b"timeseries") + _pack_matlab_object(b"who", b"string")
    path.write_bytes(original_bytes + objects)
    recording = open_recording(path)
    assert [note.split(",")[0] for note in recording.notes] == [
        "amps is a MATLAB timeseries",
        "who is a MATLAB string",
    ]
    assert recording.omissions == recording.notes[:1]
    path.write_bytes(original_bytes[:128] + objects)
    with pytest.raises(InputError, match=r"amps is a MATLAB timeseries.*amps\.Time"):
        open_recording(path)
    save_mat73(path, {"log": 1.0})
    with h5py.File(path, "r+") as file:
        file["log"].attrs["MATLAB_class"] = np.bytes_("table")
    with pytest.raises(InputError, match=r"log is a MATLAB table.*table2struct"):
        open_recording(path)


def test_mat73_rejects_oversized_dataset_before_loading(tmp_path):
    save_mat73(tmp_path / "x.mat", {})
    with h5py.File(tmp_path / "x.mat", "r+") as file:
        file.create_dataset("ia", (1, 2**34), "f8", chunks=True)
    with pytest.raises(InputError, match="unpacked, the file is larger than the limit"):
        open_recording(tmp_path / "x.mat")


def test_open_recording_rejects_decompression_bombs(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_LOADED_BYTES", 2**20)
    with zipfile.ZipFile(tmp_path / "x.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(2**21))
    np.savez_compressed(tmp_path / "x.npz", ia=np.zeros(2**18))
    SAVERS["plain.mat"](tmp_path / "x.mat")
    packed = zlib.compress(bytes(2**21))
    with (tmp_path / "x.mat").open("ab") as file:
        file.write(struct.pack("<II", 15, len(packed)) + packed)
    for name in ("x.xlsx", "x.npz", "x.mat"):
        with pytest.raises(InputError, match="unpacked, the file is larger than the limit"):
            open_recording(tmp_path / name)


def test_open_recording_rejects_missing_path_and_directory(tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv: No such file"):
        open_recording(tmp_path / "absent.csv")
    with pytest.raises(InputError, match="not a file"):
        open_recording(tmp_path)


@pytest.mark.parametrize("name", ["x.motord", "x.wav", "x.npy"])
def test_iter_blocks_uses_bounded_memory(tmp_path, name):
    block = np.ones((3, 100_000), np.float32)
    write_recording(tmp_path / name, 10_000, ROLES, [block] * 25)
    tracemalloc.start()
    total = sum(
        int(read_block.sum()) for read_block in open_recording(tmp_path / name).iter_blocks()
    )
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert total == 25 * block.size
    assert peak < 10 * block.nbytes


@pytest.mark.slow
def test_csv_reader_imports_no_other_format_library(tmp_path):
    SAVERS["plain.csv"](tmp_path / "x.csv")
    script = (
        "import sys; from motord_drivers.files import open_recording; open_recording(sys.argv[1]);"
        "print({'scipy', 'openpyxl', 'nptdms', 'soundfile', 'comtrade'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "x.csv"])
    assert output.strip() == b"set()"
