"""Checks each fault's captions, on the page and in the report, against its indicator and plot."""

import html
import json
from pathlib import Path
from wsgiref.util import setup_testing_defaults

import numpy as np
import pytest

from motord.config.web import WebSettings
from motord.outputs.web.app import create_app
from motord.pipeline.offline import Analysis
from motord.presentation import formatting
from motord.presentation.analysis_summary import RecordingSubject
from motord.presentation.charts import build_signal_charts
from motord.presentation.report import render_recording_report
from motord.presentation.summary_builder import SummaryBuilder
from motord_models.detectors.registry import FAULTS
from motord_models.training.population import create_fully_described_motor
from tests.daemon.faulty_motors import NAMED_FAULTS, simulate_faulty_motor
from tests.daemon.outputs.web.fake_service import FakeServiceView, create_motor_status
from tests.daemon.presentation.summary_helpers import extract_charts
from tests.signals import THREE_CURRENTS, create_simulation_config, simulate_signal


def fetch_page(verdict, plots, path):
    """Return the body that the status page serves at `path` for `verdict` and `plots`."""
    plant = FakeServiceView({"pump": create_motor_status(verdict)})
    plant.compute_plots = lambda _: plots
    environ, statuses = {"PATH_INFO": path, "QUERY_STRING": "name=pump"}, []
    setup_testing_defaults(environ)
    app = create_app(WebSettings(), plant, Path("absent"), True)
    body = app(environ, lambda code, *_: statuses.append(code))
    assert statuses == ["200 OK"]
    return b"".join(body).decode()


def analyze_signal(motor, roles, rate_hz, signal, *, shed_after_fault=False):
    """Return the verdicts by offset, the summary, the HTML report and the final plots."""
    analysis = Analysis("pump", motor, roles, rate_hz)
    builder = SummaryBuilder(RecordingSubject("pump.csv"), analysis.pipeline.build_plots)

    def handle_verdict(verdict):
        builder.add_verdict(verdict)
        analysis.pipeline.shed |= shed_after_fault and bool(verdict.faults)

    verdicts = {
        v.offset_s: v for v in analysis.iter_verdicts([signal.astype(np.float32)], handle_verdict)
    }
    summary, plots = builder.build_summary(), analysis.pipeline.build_plots()
    return verdicts, summary, render_recording_report(summary, builder, plots), plots


def check_captions(charts, verdict, fault_type):
    """Assert that the captions and markers for `fault_type` agree with the values in `verdict`."""
    captions = [
        (c, candidate)
        for c in charts
        for candidate in c.get("captions", ())
        if candidate["fault"] == fault_type
    ]
    assert captions, "no plot explains it"
    for chart, caption in captions:
        spec = next(
            candidate
            for candidate in FAULTS[fault_type].indicators
            if candidate.name == caption["indicator"]
        )
        if indicator := verdict.indicators.get(spec.name):
            value, limit = indicator.value, indicator.warning
        else:
            supporting_evidence = next(
                e for f in verdict.faults for e in f.evidence if e.name == spec.name
            )
            value, limit = supporting_evidence.value, supporting_evidence.limit
        assert formatting.format_indicator(spec.name, value, spec.unit) in caption["text"]
        assert value >= limit
        assert spec.sensor in chart["title"].lower()
        assert spec.how_to_read and spec.how_to_read in chart["how_to_read"]
        for marker in chart.get("markers", ()):
            if marker["level"]:
                index = round((marker["frequency_hz"] - chart["start_hz"]) / chart["bin_hz"])
                peak_db = max(chart["level_db"][index - 1 : index + 2])
                assert peak_db > marker["warning_db"] - 1.5, "the marked peak is under its limit"


@pytest.mark.slow
@pytest.mark.parametrize("overloaded", [False, True])
@pytest.mark.parametrize("fault_type", NAMED_FAULTS)
def test_page_and_report_show_card_and_plot_for_every_fault_type(fault_type, overloaded):
    verdicts, summary, report, plots = analyze_signal(
        *simulate_faulty_motor(fault_type), shed_after_fault=overloaded
    )
    episode_index, episode = next(
        pair for pair in enumerate(summary.episodes) if pair[1].worst.type == fault_type
    )
    assert episode.worst.advice in html.unescape(report)
    charts = extract_charts(report)[f"episode-{episode_index}"]
    check_captions(charts, verdicts[episode.worst_s], fault_type)
    evidence = episode.worst.evidence[0]
    trend = next(chart for chart in charts if chart.get("name") == evidence.name)
    index = trend["time_s"].index(episode.worst_s)
    limit = trend["alarm" if evidence.value >= trend["alarm"][index] else "warning"][index]
    assert (trend["values"][index], limit) == pytest.approx(
        (evidence.value, evidence.limit), abs=0.01
    )

    last = verdicts[max(verdicts)]
    (fault,) = (candidate for candidate in last.faults if candidate.type == fault_type)
    text = html.unescape(fetch_page(last, plots, "/motor"))
    assert fault.advice in text
    assert formatting.format_evidence(fault.evidence[0], fault.location) in text
    assert ("Not measured for" in text) == any(candidate.unmeasured_s for candidate in last.faults)
    assert formatting.format_fault_with_location(fault) in fetch_page(last, plots, "/")
    charts = json.loads(fetch_page(last, plots, "/plots"))["evidence"]
    if fault.unmeasured_s:
        assert overloaded
        assert all(c["age"] for c in charts if any(e["fault"] == fault_type for e in c["captions"]))
    else:
        check_captions(charts, last, fault_type)


def test_report_captions_current_and_flux_spectra_separately():
    *_, report, _ = analyze_signal(*simulate_faulty_motor("rotor_bar"))
    spectra = [
        chart for chart in extract_charts(report)["episode-0"] if chart["kind"] == "spectrum"
    ]
    assert [(c["title"].split()[0], c["captions"][0]["indicator"]) for c in spectra] == [
        ("Current", "rotor_line"),
        ("Flux", "flux_rotor_line"),
    ]


def test_trend_labels_exceeded_limit_for_recorded_inter_turn_short(motord, data, tmp_path):
    path, options = data / "turn-faults/raw/SC_A0_B0_C3_002.csv", "--rate 1000 --channels ia,ib,ic"
    motord("analyze", path, *options.split(), "--report", tmp_path / "r.html")
    report = (tmp_path / "r.html").read_text()
    trend = extract_charts(report)["episode-0"][-1]
    assert trend["name"] == "negative_sequence_change"
    assert trend["is_percentage"]
    assert f"limit {100 * trend['limits']['alarm']:.1f}\N{NO-BREAK SPACE}%</li>" in report


def test_caption_names_machine_part_of_peak_above_baseline():
    *_, report, _ = analyze_signal(*simulate_faulty_motor("load_oscillation"))
    (caption,) = extract_charts(report)["episode-0"][0]["captions"]
    assert "Belt pass, 4.7" in caption["text"]
    assert "dB over its baseline" in caption["text"]


def analyze_simulation(simulation_config, seconds, roles=THREE_CURRENTS):
    return analyze_signal(
        create_fully_described_motor(simulation_config),
        roles,
        simulation_config.rate_hz,
        simulate_signal(simulation_config, seconds, roles),
    )


def test_report_captions_cleared_fault_only_at_peak_severity():
    verdicts, summary, report, _ = analyze_simulation(
        create_simulation_config({"type": "rotor_bar", "end_s": 14}), 50
    )
    (episode,) = summary.episodes
    assert episode.worst_s < episode.end_s < 50
    charts = extract_charts(report)
    check_captions(charts.pop("episode-0"), verdicts[episode.worst_s], "rotor_bar")
    assert not [chart for section in charts.values() for chart in section if chart.get("captions")]


def test_stopped_motor_retains_spectra_with_their_age():
    verdicts, *_, plots = analyze_simulation(
        create_simulation_config({"type": "rotor_bar"}, stops=[(14, 99)]), 24
    )
    assert verdicts[24].state == "stopped"
    assert plots.spectra
    assert all(9 < spectrum.age_s < 12 for spectrum in plots.spectra)
    (chart,) = build_signal_charts(plots, verdicts[24].faults)["evidence"]
    assert chart["age"]


def test_markers_of_healthy_motor_do_not_mention_defect():
    *_, plots = analyze_simulation(
        create_simulation_config(rate_hz=8000), 12, (*THREE_CURRENTS, "vibration")
    )
    charts = build_signal_charts(plots, ())
    markers = [marker for chart in charts["spectra"] for marker in chart["markers"]]
    assert len(markers) >= 3
    assert (charts["evidence"], "defect" in json.dumps(markers).lower()) == ([], False)


@pytest.mark.slow
def test_page_and_report_show_anomaly_with_its_frequency():
    simulation_config = create_simulation_config(rate_hz=1000)
    signal = simulate_signal(simulation_config, 360)
    time_s = np.arange(signal.shape[1]) / 1000
    signal += 0.03 * (time_s > 40) * np.sin(2 * np.pi * 190 * time_s)
    motor = create_fully_described_motor(simulation_config)
    verdicts, _, report, plots = analyze_signal(motor, THREE_CURRENTS, 1000, signal)
    last = verdicts[max(verdicts)]
    (fault,) = last.faults
    assert fault.evidence[0].frequency_hz == pytest.approx(190, rel=0.022)
    for text in map(html.unescape, (report, fetch_page(last, plots, "/motor"))):
        assert fault.advice in text
        assert formatting.format_evidence(fault.evidence[0], None) in text
    (chart,) = json.loads(fetch_page(last, plots, "/plots"))["evidence"]
    (marker,) = chart["markers"]
    assert chart["captions"][0]["fault"] == "anomaly"
    assert chart["level_db"][round(marker["frequency_hz"] / chart["bin_hz"])] > marker["warning_db"]
