import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

from motord_drivers.errors import InputError
from motord_drivers.files import open_recording
from tests.drivers.files.samples import CURRENTS, RATE_HZ, ROLES, build_csv_text


@pytest.fixture
def open_csv(tmp_path):
    """Return a function that writes a test CSV under `headings`, and opens it as a recording."""

    def open_text(headings, line="{t:.3f},{a},{b},{c}\n", **options):
        (tmp_path / "x.csv").write_text(build_csv_text(f"{headings}\n", line))
        return open_recording(tmp_path / "x.csv", **options)

    return open_text


@pytest.mark.parametrize(
    "channels",
    ["ic=M2 -IA,ia=M2 Ia,ib=CT 2", "IA = m2 ia; ib=ct2 (A) ic=1", ["ia=2", "ib=3", "ic=1"]],
)
def test_channels_option_selects_columns_by_name_or_index(open_csv, channels):
    recording = open_csv("time,M2 -IA,M2 Ia,CT 2 (A)", channels=channels)
    assert (recording.rate_hz, recording.roles) == (RATE_HZ, ("ic", "ia", "ib"))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"channels": "ia=IL9"}, "no column is named 'IL9'; the file has time, ia, CT, CT"),
        ({"channels": "ia=CT"}, "'CT' names the columns 2, 3"),
        ({"channels": "ia=ia,ib=1"}, "given as both ia and ib"),
        ({"channels": "time,ia=1"}, "either a role for each column or only pairs"),
        ({"scale": "0,1"}, "with a decimal point"),
        ({"scale": "2,5"}, "with a decimal point"),
        ({"scale": "ia=2,5"}, "with a decimal point"),
        ({"scale": "nan"}, "--scale takes"),
        ({"scale": "va=2"}, "no column has the role va"),
    ],
)
def test_open_recording_rejects_invalid_channels_and_scale(open_csv, options, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        open_csv("time,ia,CT,CT", **options)


def test_scale_option_converts_clamp_volts_to_amperes(open_csv):
    headings = "time,Ia (V),Ib (mV),Va (V)"
    assert "ia is in V, read as A" in open_csv(headings).build_signal_notes()[0]
    recording = open_csv(headings, scale="100, ia=-10")
    assert_allclose(next(recording.iter_blocks()), CURRENTS * [[-10], [0.1], [1]], rtol=1e-6)
    assert recording.build_signal_notes() == []


@pytest.mark.parametrize(
    ("headings", "example"),
    [
        ("time,V_alpha,V_beta,I_alpha", "ia=NAME,ib=NAME,ic=NAME"),
        ("time,CH1 (g),CH2 (g),CH3 (g)", "ia=NAME,ib=NAME,ic=NAME"),
        ("time,CH1 (V),CH2 (A),CH3 (A)", "time,-,ia,ib"),
        ("time,Ia,L1,Va", "ia=NAME,ib=NAME,ic=NAME"),
    ],
)
def test_channels_suggestion_is_consistent_with_headings(open_csv, headings, example):
    with pytest.raises(InputError, match=f"--channels {example}$"):
        open_csv(headings).read_signals()


def test_role_inference_prefers_waveform_to_rms_column(open_csv):
    assert open_csv("time,Ia,Ib,Ic,Current", "{t},{a},{b},{c},0.64\n").roles == (*ROLES, None)


def test_read_signals_converts_line_voltages_to_phase_voltages(open_csv):
    roles, blocks = open_csv("time,Vab,Ia,Vbc").read_signals()
    ia, va, vb, vc = next(blocks)
    assert roles == ("ia", "va", "vb", "vc")
    assert_allclose([va - vb, ia, vb - vc, va + vb + vc], [*CURRENTS, np.zeros(40)], atol=1e-6)


def test_signal_notes_report_single_line_voltage_as_not_analysed(open_csv):
    recording = open_csv("time,Vab,Ia,Ib")
    assert recording.read_signals()[0] == ("ia", "ib")
    assert recording.build_signal_notes()[0].startswith("not analysed: Vab")
