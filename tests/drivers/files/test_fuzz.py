"""Fuzz tests: any input gives a result or an InputError, and no warning."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from motord_drivers.errors import InputError
from motord_drivers.files import open_recording, read_table
from tests.drivers.files.samples import CURRENTS, SAVERS, build_comtrade_files, build_wav_bytes

pytestmark = pytest.mark.filterwarnings("error")

EDGE_CASE_BYTES = [
    b"\xff\xff\xff\x7f",
    b"\xff\xff\xff\xff",
    b"\0\0\0\0",
    b"-",
    b"9" * 12,
    b"\n",
    b'"',
]
EDITS = st.lists(
    st.tuples(
        st.integers(0, 300) | st.integers(0, 5000),
        st.sampled_from(EDGE_CASE_BYTES) | st.binary(max_size=4),
        st.booleans(),
    ),
    min_size=1,
    max_size=3,
)
CELLS = [
    *("", " ", '"', "-", "#", "0", "1", "2.5", "3,5", "1,234", "1e308", "-1e308", "5e-324", "nan"),
    *("time", "t", "ia", "L1 (kV)", "ms", "Start", "Increment", "Record Length", "fs", "Total"),
    *("2026-01-02", "01/02/2026", "13/13/13", "10:00:01", "59:59.9", '# label: "x'),
    *("RMS", "TraceName", "VUnit", "LabVIEW Measurement", "X_Value", "Delta_X", "Vab"),
]


def _create_comtrade_saver(rates, year=b"1999"):
    """Return a function that writes a skewed binary COMTRADE record with `rates` to a path."""
    config, data = build_comtrade_files("BINARY", rates=rates)
    config = config.replace(b"0.001,0,0,", b"0.001,0,50,", 1).replace(b"1,1,P", b"50,5,S")

    def save(path):
        path.write_bytes(config.replace(b"1999", year))
        path.with_suffix(".dat").write_bytes(data)

    return save


COUNTS = (CURRENTS.T * 2**23).astype("<i4").tobytes()
FILES = SAVERS | {
    "rates.cfg": _create_comtrade_saver("2\n1000,10\n500,40", b"1991"),
    "stamped.cfg": _create_comtrade_saver("0\n0,40"),
    "padded.wav": lambda path: path.write_bytes(build_wav_bytes(COUNTS, 24, 4, 0)),
}


def check_readers(path):
    """Read `path` as a recording and as a table, checking lengths. Only InputError is allowed."""
    with suppress(InputError):
        recording = open_recording(path)
        assert sum(block.shape[1] for block in recording.iter_blocks()) == recording.sample_count
    with suppress(InputError):
        table = read_table(path)
        for name in table.names:
            with suppress(InputError):
                parse_column = (
                    table.parse_timestamps
                    if table.infer_cell_type(name) == "date"
                    else table.parse_numbers
                )
                assert len(parse_column(name)) == len(table)


@pytest.mark.slow
@pytest.mark.parametrize("name", FILES)
def test_readers_raise_only_input_error_on_corrupted_file(tmp_path, name):
    path = tmp_path / name
    FILES[name](path)
    original_bytes = path.read_bytes()

    @settings(max_examples=25)
    @given(EDITS)
    def check_corrupted_file(edits):
        data = bytearray(original_bytes)
        for offset, replacement, overwrite in edits:
            offset %= len(data)
            data[offset : offset + (len(replacement) if overwrite else 1)] = replacement
        path.write_bytes(data)
        check_readers(path)

    check_corrupted_file()


@pytest.mark.slow
def test_readers_raise_only_input_error_on_random_cells(tmp_path):
    @settings(max_examples=200)
    @given(
        st.lists(st.lists(st.sampled_from(CELLS), max_size=6), max_size=8), st.sampled_from(",;\t ")
    )
    def check_random_cells(rows, delimiter):
        (tmp_path / "x.csv").write_text("\n".join(map(delimiter.join, rows)))
        check_readers(tmp_path / "x.csv")

    check_random_cells()


@pytest.mark.slow
def test_open_recording_raises_only_input_error_on_random_options(tmp_path):
    SAVERS["plain.csv"](tmp_path / "x.csv")
    tokens = st.sampled_from(
        ["ia", "IB", "vab", "time", "=", "=", ",", " ", "-", "1", "1e999", '"']
    )
    option_strings = st.lists(tokens, max_size=8).map("".join)

    @settings(max_examples=100)
    @given(option_strings, option_strings)
    def check_options(channels, scale):
        for options in ({"channels": channels}, {"scale": scale}):
            with suppress(InputError):
                roles, blocks = open_recording(tmp_path / "x.csv", **options).read_signals()
                assert len(next(blocks)) == len(roles) == len(set(roles))

    check_options()
