import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

from motord_drivers.errors import InputError
from motord_drivers.files import open_recording, recording
from motord_drivers.files.names import infer_role, split_unit
from tests.drivers.files.samples import CURRENTS, RATE_HZ, ROLES, build_csv_text, read_recording

REFERENCE_CSV = build_csv_text()
DECIMAL_COMMA_CSV = REFERENCE_CSV.replace(",", ";").replace(".", ",")
YOKOGAWA = (
    '"TraceName" ,"Ia ","Ib ","Ic "\n"VUnit" ,"A ","A ","A "\n"HResolution" ,1E-03,1E-03,1E-03\n'
    '"HOffset" ,0.0,0.0,0.0\n"Time" ,"10:00:00.25","10:00:00.25","10:00:00.25"\n'
)
CSV_VARIANTS = {
    "windows": "\ufeff" + REFERENCE_CSV.replace("\n", "\r\n"),
    "old mac": REFERENCE_CSV.replace("\n", "\r"),
    "no last line end": REFERENCE_CSV.rstrip(),
    "decimal commas": DECIMAL_COMMA_CSV,
    "quoted decimal commas": re.sub(r"[^;\n]+", r'"\g<0>"', DECIMAL_COMMA_CSV).replace(";", ","),
    "tabs": REFERENCE_CSV.replace(",", "\t"),
    "spaces": REFERENCE_CSV.replace(",", "   "),
    "spaces after commas": REFERENCE_CSV.replace(",", ", "),
    "trailing commas": REFERENCE_CSV.replace("\n", ",\n") + ",,,,\n",
    "empty rows": REFERENCE_CSV.replace("\n", "\n\n").replace("0.010,", " \n,,,\n0.010,"),
    "titles": "sep=;\nPump 7, line 3\n2026-01-02\nLoad;75\n\n" + DECIMAL_COMMA_CSV,
    "comment headings": build_csv_text("# time (s) ia (A) ib (A) ic (A)\n", "{t} {a} {b} {c}\n"),
    "settings": build_csv_text("Operator,Kim,,\nLoad,75,%\nt,Ia,Ib,Ic\n"),
    "rule": build_csv_text("time,ia,ib,ic\n----,--,--,--\n"),
    "row of units": build_csv_text("Time,I_A,I_B,I_C\nms,mA,mA,mA\n", "{n},{a},{b},{c}\n", 1000),
    "dashes for units": build_csv_text("time,ia,ib,ic\ns,-,-,-\n"),
    "units in headings": build_csv_text("t/ms,L1 (mA),L2 [mA],L3_mA\n", "{n},{a},{b},{c}\n", 1000),
    "microseconds": build_csv_text("Time (µs),I1,I2,I3\n", "{n}000,{a},{b},{c}\n"),
    "minus signs": REFERENCE_CSV.replace("-", "\N{MINUS SIGN}"),
    "index and text": build_csv_text(",time,ia,ib,ic,by\n", '{n},{t},{a},{b},{c},"me, too"\n'),
    "stated rate": build_csv_text("Sample rate: 1 kHz\nia,ib,ic\n", "{a},{b},{c}\n"),
    "stated step": build_csv_text("Sample Interval,1e-3\nia,ib,ic\n", "{a},{b},{c}\n"),
    "ISO dates": build_csv_text(line_format="2026-03-04T10:00:00.{n:03}+01:00,{a},{b},{c}\n"),
    "US dates": build_csv_text(line_format="3/4/2026 1:00:00.{n:03} PM,{a},{b},{c}\n"),
    "date and time": build_csv_text(
        "Date;Time;ia;ib;ic\n", "04.03.2026;10:00:00,{n:03};{a};{b};{c}\n"
    ),
    "Excel's minutes": build_csv_text(line_format="24:08.{n:03},{a},{b},{c}\n"),
    "Excel's dates": build_csv_text(
        "Scan Rate: 1000\nTime,ia,ib,ic\n", "3/4/2026 10:00,{a},{b},{c}\n"
    ),
    "Rigol": build_csv_text(
        "X,Ia,Ib,Ic,Start,Increment,\nSequence,Volt,Volt,Volt,-0.3,1e-03\n", "{n},{a},{b},{c},\n"
    ),
    "newer Rigol": build_csv_text("Ia,Ib,Ic,t0 = -0.02s, tInc = 1e-03,\n", "{a},{b},{c},,\n"),
    "settings with fractions": build_csv_text("Scale,0.5,0.5,0.5\nShift,0,0.1,0\nTIME,Ia,Ib,Ic\n"),
    "settings that look like samples": build_csv_text("40,0.001,1.5,2.5\nTIME,Ia,Ib,Ic\n"),
    "summaries": build_csv_text("time,ia,ib,ic\nRMS,0.6,0.6,0.6\nMax,0.9,0.9,0.9\n")
    + "Mean,0,0,0\n",
    "Yokogawa": build_csv_text(YOKOGAWA + "\n", "{t},{a},{b},{c},\n"),
    "Yokogawa without time": build_csv_text(YOKOGAWA, ",{a},{b},{c},\n"),
    "settings that end in units": build_csv_text(YOKOGAWA + "HUnit,s,s,s\n", ",{a},{b},{c}\n"),
    "Tektronix": build_csv_text("Model,MDO3024\nRecord Length,40\n,,\nLabel,,,\nTIME,Ia,Ib,Ic\n"),
}


@pytest.fixture
def save_csv(tmp_path):
    """Return a function that writes text to x.csv, and returns its path."""

    def save_text(text, encoding="utf-8"):
        (tmp_path / "x.csv").write_bytes(text.encode(encoding))
        return tmp_path / "x.csv"

    return save_text


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variants_read_same_as_reference(save_csv, variant):
    recording, samples = read_recording(save_csv(CSV_VARIANTS[variant]))
    assert (recording.rate_hz, recording.roles) == (RATE_HZ, ROLES)
    assert_allclose(samples, CURRENTS, atol=1e-7)


def test_csv_roles_are_independent_of_column_order(save_csv):
    recording, samples = read_recording(
        save_csv(build_csv_text("ic,ib,ia,time\n", "{c},{b},{a},{t:.3f}\n"))
    )
    assert (recording.rate_hz, recording.roles) == (RATE_HZ, ROLES[::-1])
    assert_allclose(samples, CURRENTS[::-1], atol=1e-7)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_csv_reads_windows_encodings(save_csv, encoding):
    assert_allclose(
        read_recording(save_csv("Pümpe 7\n" + REFERENCE_CSV, encoding))[1], CURRENTS, atol=1e-7
    )


def test_csv_reads_tektronix_settings_columns(save_csv):
    settings = ["Record Length,40", "Sample Interval,1e-3", "Source,CH2", "Vertical Units,A"]
    lines = build_csv_text("", ",{t:.6f},   {a},\n").splitlines(keepends=True)
    text = "".join(f"{settings[n] if n < 4 else ','},{line}" for n, line in enumerate(lines))
    recording, samples = read_recording(save_csv(text), channels="time,ia")
    assert (recording.rate_hz, recording.names, recording.channels[0].unit) == (1000, ("CH2",), "A")
    assert_allclose(samples, CURRENTS[:1], atol=1e-7)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ia\n1,5\n-2,25\n", [[1.5, -2.25]]),
        ("-0,5\n1,25\n", [[-0.5, 1.25]]),
        ("1,5\n2,25\n", [[1, 2], [5, 25]]),
        ("a;b\n1.234,5;1\n2 000;2\n", [[1234.5, 2000], [1, 2]]),
        ('a,b\n"1,234.5",1\n"2,000",2\n', [[1234.5, 2000], [1, 2]]),
        ("0,1\n0.5,2.5\n", [[0.5], [2.5]]),
        ("a,b\nnan,inf\n,#N/A\n1e99,-Inf\n1,2\n", [[np.nan] * 3 + [1], [np.nan] * 3 + [2]]),
        ("ia (mA)\n9.9e37\n-9.9E+37\n2000\n", [[np.nan, np.nan, 2]]),
        ("Va (kV),acc (m/s²)\n0.4,9.80665\n", [[400], [1]]),
    ],
)
def test_csv_parses_number_formats(save_csv, text, expected):
    assert_allclose(read_recording(save_csv(text))[1], expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file is empty"),
        ("\n \n", "the file is empty"),
        ("time,ia\n", "line 1: 'time' is not a number, and no samples follow"),
        ("a,b\nc,d\n", "line 2: 'c' is not a number"),
        ("Pump 7\nt,ia,ib\n" + "0,1.5-,2\n1,2,1.5-\n" * 2, "line 4: '1.5-' is not a number"),
        ("1,2,3\n4,5\n6,7,8\n", "line 2: expected 3 columns, but found 2"),
        ("1,2,3\n4,5,6\n7,8", "line 3: expected 3 columns, but found 2"),
        ("1,2\n3,4\n\n5,6,7\n", "line 4: expected 2 columns, but found 3"),
        ("a,b,c\n1\n2,3,4\n5,6,7\n", "line 2: expected 3 columns, but found 1"),
        ("ia,ib,ic\n1,2\n3,4\n", "line 2: expected 3 columns, but found 2"),
        ("ia,ib\n1,5,2,5\n3,5,4,5\n", "line 2: expected 2 columns, but found 4"),
        ("1,2,3\n4,x,6\n", "line 2, column 2: 'x' is not a number"),
        ("x,2.5,3\n4,5,6\n", "line 1, column 1: 'x' is not a number"),
        ("ia\n#DIV/0!\n1\n", "line 2, column 1: '#DIV/0!' is not a number"),
        ("ia,ib\n1,a\n2,b\n", "line 2, column 2: ib holds text"),
        ("a\tb\n1,234\t5\n", "line 2, column 1: '1,234' could have a decimal mark or a thousands"),
        ('a,by\n1,me\n2,"me\n3,me\n', "line 3: a quotation mark is never closed"),
        ("1,2\n\0\0", "line 2: neither text nor"),
        pytest.param("1," * 60_000, "line 1: longer than the limit", id="long line"),
        pytest.param("1," * 2000 + "1", "2,001 columns are more than the limit", id="wide"),
        pytest.param("1,2\n" * 99_999 + "1,?\n", "line 100000, column 2", id="far down"),
    ],
)
def test_csv_errors_state_location_and_cause(save_csv, text, message):
    with pytest.raises(InputError, match=re.escape(f"x.csv: {message}")):
        open_recording(save_csv(text))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"channels": "ia,ib"}, r"2 roles were given for 4 columns \(time, ia, ib, ic\)"),
        ({"channels": "time,ia,ib,id"}, "'id' is not a role"),
        ({"channels": "time,ia,ia,-"}, "ia is given to more than one"),
        ({"rate_hz": 0}, "must be above 0"),
        ({"rate_hz": np.nan}, "must be above 0"),
    ],
)
def test_open_recording_rejects_invalid_channels_and_rate(save_csv, options, message):
    with pytest.raises(InputError, match=message):
        open_recording(save_csv(REFERENCE_CSV), **options)


def test_options_override_file_roles_and_rate(save_csv):
    recording = open_recording(
        save_csv(REFERENCE_CSV), channels=["time", "-", "FLUX", "ia"], rate_hz=500
    )
    roles, blocks = recording.read_signals()
    assert (recording.rate_hz, roles) == (500, ("flux", "ia"))
    assert_allclose(next(blocks), CURRENTS[1:], atol=1e-7)


def test_errors_suggest_option_for_missing_roles_or_rate(save_csv):
    with pytest.raises(InputError, match=r"--channels time,ia,ib,ic$"):
        open_recording(save_csv(build_csv_text(""))).read_signals()
    with pytest.raises(InputError, match="give --rate"):
        _ = open_recording(save_csv(build_csv_text("", "{a},{b},{c}\n"))).rate_hz


def test_undecodable_time_unit_leaves_rate_unknown(save_csv):
    recording = open_recording(save_csv(CSV_VARIANTS["microseconds"], "cp1252"))
    assert recording.rate_hz_or_none is None
    assert "time unit" in recording.no_rate_reason


def test_iter_blocks_detects_change_in_uncached_file(save_csv, monkeypatch):
    monkeypatch.setattr(recording, "MAX_CACHED_BYTES", 0)
    uncached_recording, samples = read_recording(save_csv(REFERENCE_CSV))
    assert_allclose(samples, CURRENTS, atol=1e-7)
    save_csv(REFERENCE_CSV + "0.040,1,1,1\n")
    with pytest.raises(InputError, match="changed while"):
        list(uncached_recording.iter_blocks())


@pytest.mark.parametrize(
    ("role", "headings"),
    [
        ("ia", "Ia|I_A|L1|IL1|i1|I_U|Current A|current_a|Phase A current (A)|Current (A)|I(A)"),
        ("ib", "IB|I_B|L2 (A)|I_V|I_S|I(B)|ib_a|isb|Phase B|Current L2 [mA]"),
        ("ic", "Ic|I_W|I_T|I L3|run.ic"),
        ("va", "Va|V_A|U1|UL1|Van|L1 (V)|Voltage A|U_L1_kV"),
        ("vb", "V_V|Ub"),
        ("torque", "Torque (N·m)|torque_nm"),
        ("vibration", "accel_x|Vibration (g)"),
        ("vab", "Vab|U12|U_L1-L2|V_UV|Voltage AB|L1-L2 (V)"),
        ("vca", "Vca|U31|U_WU"),
        (None, "CH1|AI0|3I0|In|speed|A|Voltage|Ia_rms|Ia (deg)|Ia \ufffd\ufffd|Vac|Iab|12 (V)"),
    ],
)
def test_infer_role_recognises_common_headings(role, headings):
    role_by_heading = {heading: infer_role(*split_unit(heading)) for heading in headings.split("|")}
    assert role_by_heading == dict.fromkeys(role_by_heading, role)


def test_role_inferred_for_two_columns_is_not_assigned(save_csv):
    assert open_recording(save_csv("Ia,L1,Ib\n1,2,3\n")).roles == (None, None, "ib")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ia\n1\n2\n\n4\n\n\n", [1, 2, np.nan, 4]),
        ('ia\n1\n2\n""\n4\n', [1, 2, np.nan, 4]),
        ("ia\n\n1\n2\n\n# end\n", [1, 2]),
        ("ia\n\n1\n\n2\n\n3\n\n", [1, 2, 3]),
        ("ia\n1\n" + "2\n\n" * 200_000 + "3\n", [1, *[2, np.nan] * 200_000, 3]),
    ],
    ids=["empty", "quoted", "before a comment", "double-spaced", "across batches"],
)
def test_empty_line_in_single_column_is_missing_sample(save_csv, text, expected):
    blocks = open_recording(save_csv(text), rate_hz=1000).iter_blocks()
    assert_allclose(np.hstack(list(blocks))[0], expected)
