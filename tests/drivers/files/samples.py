"""One small three-phase signal, saved in every format that motord reads."""

import struct

import h5py
import numpy as np
import openpyxl
import scipy.io
import soundfile
from nptdms import ChannelObject, TdmsWriter

from motord_drivers.files import open_recording, write_recording

RATE_HZ = 1000
TIMES_S = np.arange(40) / RATE_HZ
CURRENTS = np.round(0.9 * np.sin(314 * TIMES_S + np.array([[0.3], [-1.8], [2.4]])), 3)
ROLES = ("ia", "ib", "ic")


def read_samples(recording):
    """Return all of `recording` as one (channel, sample) array."""
    return np.hstack(list(recording.iter_blocks()))


def read_recording(path, **options):
    """Open `path` with `options`, and return the recording and all its samples."""
    recording = open_recording(path, **options)
    return recording, read_samples(recording)


def build_csv_text(header="time,ia,ib,ic\n", line_format="{t:.3f},{a},{b},{c}\n", scale=1):
    """Return `header`, then the test currents times `scale`, each row in `line_format`."""
    rows = zip(TIMES_S, *np.round(CURRENTS * scale, 3), strict=True)
    return header + "".join(
        line_format.format(n=n, t=t, a=a, b=b, c=c) for n, (t, a, b, c) in enumerate(rows)
    )


def save_workbook(path, *sheets):
    workbook = openpyxl.Workbook()
    for index, rows in enumerate(sheets):
        sheet = workbook.create_sheet() if index else workbook.active
        for row in rows:
            sheet.append(row)
    workbook.save(path)


def build_infiniivision_bytes(waveforms):
    """Return an InfiniiVision .bin file. Each waveform is (label, segment, buffer type, values)."""
    body = b""
    for label, segment, buffer_type, values in waveforms:
        fields = (140, 1, 1, len(values), 1, 0, 0, 1 / RATE_HZ, 0, 2, 4, b"", b"", b"")
        body += struct.pack("<5if3d2i16s16s24s16sdI", *fields, label.encode(), 0, segment)
        body += (
            struct.pack("<ihhi", 12, buffer_type, values.itemsize, values.nbytes) + values.tobytes()
        )
    return b"AG10" + struct.pack("<ii", 12 + len(body), len(waveforms)) + body


def build_comtrade_files(encoding, names=("IA", "IB", "IC"), rates=f"1\n{RATE_HZ},40"):
    """Return the bytes of a COMTRADE .cfg and .dat that contain the test currents."""
    channels = "".join(
        f"{n},{name},{phase},,A,0.001,0,0,-32767,32767,1,1,P\n"
        for n, (name, phase) in enumerate(zip(names, "ABC", strict=True), 1)
    )
    start = "01/02/2026,10:00:00.000000\n"
    config = (
        f"plant,relay,1999\n4,3A,1D\n{channels}1,trip,,,0\n50\n{rates}\n{start * 2}{encoding}\n1\n"
    )
    rows = [(n + 1, n * 1000, *map(round, CURRENTS[:, n] * 1000), 0) for n in range(40)]
    if encoding == "ASCII":
        return config.encode(), "".join(",".join(map(str, row)) + "\n" for row in rows).encode()
    code = {"BINARY": "h", "BINARY32": "i", "FLOAT32": "f"}[encoding]
    return config.encode(), b"".join(struct.pack(f"<II3{code}H", *row) for row in rows)


def _save_cff(path, encoding):
    config, data = build_comtrade_files(encoding)
    sections = f"--- file type: INF ---\n--- file type: DAT {encoding}: {len(data)} ---\n"
    path.write_bytes(b"--- file type: CFG ---\n" + config + sections.encode() + data)


def _save_tdms(path):
    properties = {"wf_increment": 1 / RATE_HZ, "unit_string": "A"}
    with TdmsWriter(path) as writer:
        for segment in np.split(CURRENTS, 2, axis=1):
            channels = zip(ROLES, segment, strict=True)
            writer.write_segment(
                [
                    ChannelObject("motor", *name_and_values, properties)
                    for name_and_values in channels
                ]
            )


def build_labview_text(x_columns="One", starts_s=(0,), x_restarts=False):
    """Return the test currents as a LabVIEW file, with one equal segment for each of `starts_s`."""
    text = "LabVIEW Measurement\t\nWriter_Version\t2\n***End_of_Header***\n"
    setting_separator, channel_separator = (
        ("\t\t", "\tX_Value\t") if x_columns == "Multi" else ("\t", "\t")
    )
    for start_s, segment in zip(starts_s, np.split(CURRENTS, len(starts_s), axis=1), strict=True):
        origin_s = 0 if x_restarts else start_s
        settings = {
            "Samples": segment.shape[1],
            "Date": "2026/01/02",
            "Time": f"10:00:0{start_s:.3f}",
        }
        settings |= {"Y_Unit_Label": "Amps", "X0": origin_s, "Delta_X": "0.001000"}
        text += "\t\nChannels\t3\n"
        text += "".join(
            f"{key}\t{setting_separator.join([str(v)] * 3)}\n" for key, v in settings.items()
        )
        text += f"***End_of_Header***\nX_Value\t{channel_separator.join(ROLES)}\tComment\n"
        for n, row in enumerate(segment.T):
            x = "" if x_columns == "No" else f"{origin_s + n / RATE_HZ:.6f}"
            cells = channel_separator.replace("X_Value", x).join(map(str, row))
            text += f"{x}\t{cells}" + ("\tload on\n" if n == 3 else "\n")
    return text


def save_mat73(path, variables):
    """Write `variables` in MATLAB's 7.3 (HDF5) layout. A list of dicts is a struct array."""

    def write_variable(group, name, value):
        if isinstance(value, dict | list):
            node, class_name = group.create_group(name), "struct"
            for key in value if isinstance(value, dict) else value[0]:
                if isinstance(value, dict):
                    write_variable(node, key, value[key])
                    continue
                store = group.file.require_group("#refs#")
                refs = [
                    [write_variable(store, str(len(store)), struct_fields[key]).ref]
                    for struct_fields in value
                ]
                node.create_dataset(key, data=refs, dtype=h5py.ref_dtype)
        elif isinstance(value, str):
            node, class_name = (
                group.create_dataset(name, data=[[ord(c)] for c in value], dtype="u2"),
                "char",
            )
        else:
            node, class_name = group.create_dataset(name, data=np.atleast_2d(value).T), "double"
        node.attrs["MATLAB_class"] = np.bytes_(class_name)
        return node

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            write_variable(file, name, value)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def build_wav_bytes(data, bits, sample_bytes, size):
    """Return a three-channel PCM WAV file of `data`, whose header declares `size` data bytes."""
    frame = 3 * sample_bytes
    layout = struct.pack("<IHHIIHH", 16, 1, 3, RATE_HZ, RATE_HZ * frame, frame, bits)
    header = b"WAVEfmt " + layout + b"data" + struct.pack("<I", size)
    return b"RIFF" + struct.pack("<I", len(header) + size) + header + data


def _save_with_writer(path):
    """Write the test currents with `write_recording`, in the format of the suffix of `path`."""
    write_recording(path, RATE_HZ, ROLES, [CURRENTS.astype(np.float32)], "healthy")


_VARIABLES = {"fs": RATE_HZ, **dict(zip(ROLES, CURRENTS, strict=True))}
_SHEET = [["time", *ROLES], *np.vstack((TIMES_S, CURRENTS)).T.tolist()]

_SIGNALS = [{"values": row, "label": role} for role, row in zip(ROLES, CURRENTS, strict=True)]
_RECORDS = np.array(
    [tuple(signal.values()) for signal in _SIGNALS], [("values", "O"), ("label", "O")]
)

SAVERS = {
    "one_x.lvm": lambda path: path.write_text(build_labview_text()),
    "multi_x.lvm": lambda path: path.write_text(build_labview_text("Multi", (0, 0.02))),
    "no_x.lvm": lambda path: path.write_text(build_labview_text("No", (0, 0.02)).replace(".", ",")),
    "hdf5.mat": lambda path: save_mat73(path, {"run": _VARIABLES}),
    "hdf5_scope.mat": lambda path: save_mat73(path, {"s": {"time": TIMES_S, "signals": _SIGNALS}}),
    "scope.mat": lambda path: scipy.io.savemat(path, {"s": {"time": TIMES_S, "signals": _RECORDS}}),
    "array.mat": lambda path: scipy.io.savemat(path, {"Iabc": np.vstack((TIMES_S, CURRENTS))}),
    "plain.csv": lambda path: path.write_text(build_csv_text()),
    "own.csv": _save_with_writer,
    "own.motord": _save_with_writer,
    "own.npy": _save_with_writer,
    "own.wav": _save_with_writer,
    "plain.mat": lambda path: scipy.io.savemat(path, _VARIABLES),
    "packed.mat": lambda path: scipy.io.savemat(path, _VARIABLES, do_compression=True),
    "struct.mat": lambda path: scipy.io.savemat(path, {"run": _VARIABLES | {"by": ["a", "b"]}}),
    "version4.mat": lambda path: scipy.io.savemat(path, _VARIABLES, format="4"),
    "plain.npz": lambda path: np.savez(path, **_VARIABLES),
    "plain.xlsx": lambda path: save_workbook(path, _SHEET),
    "plain.tdms": _save_tdms,
    "ascii.cff": lambda path: _save_cff(path, "ASCII"),
    "binary.cff": lambda path: _save_cff(path, "BINARY"),
    "scope.bin": lambda path: path.write_bytes(
        build_infiniivision_bytes(
            [(role, 0, 1, row.astype("<f4")) for role, row in zip(ROLES, CURRENTS, strict=True)]
        )
    ),
}


def save_wav(path, subtype):
    soundfile.write(path, CURRENTS.T, RATE_HZ, subtype)
