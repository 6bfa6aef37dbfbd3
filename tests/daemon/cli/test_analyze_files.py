"""How `analyze` interprets instrument file formats, and the notes that it reports."""

import json

import numpy as np
import pytest
from nptdms import ChannelObject, TdmsWriter

TIMES_S = np.arange(3000) / 1000
CURRENTS = 10 * np.cos(2 * np.pi * (50 * TIMES_S - np.c_[0:3] / 3))
CURRENTS += np.random.default_rng(1).normal(0, 0.01, CURRENTS.shape)


@pytest.mark.parametrize(
    ("skipped_channel", "condition", "monitor"),
    [("heat", "healthy", "normal"), ("ia", "unknown", "off_spec")],
)
def test_analyze_reports_skipped_channel_in_text_json_and_html(
    motord, tmp_path, skipped_channel, condition, monitor
):
    path, report = tmp_path / "x.tdms", tmp_path / "x.html"
    with TdmsWriter(path) as writer:
        phases = zip(("ia", "ib", "ic"), CURRENTS, strict=True)
        channels = [ChannelObject("run", *phase, {"wf_increment": 0.001}) for phase in phases]
        writer.write_segment([*channels, ChannelObject("<b>\x1b", skipped_channel, np.ones(500))])
    text = motord("analyze", path, "--report", report).stdout
    last_verdict = json.loads(motord("analyze", path, "--json").stdout.splitlines()[-1])
    assert text.startswith(f"x.tdms: {condition.upper()}")
    assert f"/'<b>\\x1b'/'{skipped_channel}' is not read" in text
    assert (last_verdict["condition"], last_verdict["monitor"]) == (condition, monitor)
    assert last_verdict["notes"] == [f"/'<b>\x1b'/'{skipped_channel}' is not read"]
    assert "&lt;b&gt;" in report.read_text()
    assert f"badge {condition}" in report.read_text()


@pytest.mark.parametrize(
    ("name", "options", "expected_text"),
    [
        ("relay_tracking_rate", "", "ALARM phase_loss (A)"),
        ("relay_secondary_25_5", "--rated-amps 5.5", "ALARM overload"),
        ("relay_secondary_125_5", "--rated-amps 40", "38.9"),
        ("relay_codepage_names", "", "choose the motor's with --channels"),
        ("relay_codepage_names", "--channels ia=Ia1,ib=Ib1,ic=Ic1", "ALARM phase_loss (A)"),
        ("relay_derived_channels", "--scale 2", "14.1"),
    ],
)
def test_analyze_reads_comtrade_relay_records(motord, data, name, options, expected_text):
    assert (
        expected_text
        in motord("analyze", data / f"awkward-files/{name}.cfg", *options.split()).output
    )


@pytest.mark.parametrize(("gain", "is_detected"), [(1, False), (0, True), (-1, True)])
def test_analyze_detects_faulty_line_voltage_sensor(motord, tmp_path, gain, is_detected):
    volts = 32 * (CURRENTS - np.roll(CURRENTS, -1, axis=0)) * [[1], [gain], [1]]
    np.savez(tmp_path / "x.npz", fs=1000, i=CURRENTS, vab=volts[0], vbc=volts[1], vca=volts[2])
    last_verdict = json.loads(
        motord("analyze", tmp_path / "x.npz", "--json").stdout.splitlines()[-1]
    )
    assert (last_verdict["faults"], last_verdict["monitor"] != "normal") == ([], is_detected)
