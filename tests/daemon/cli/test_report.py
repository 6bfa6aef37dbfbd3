"""`report`, and the other commands that read stored history without a running service."""

import csv
import json

import pytest

from tests.daemon.daemon_process import create_config_table, write_config
from tests.daemon.generated_history import PROFILES, write_month_of_history
from tests.daemon.in_process_service import VerdictCollector, create_phase_loss_source, run_service
from tests.daemon.outputs.web.fake_service import INJECTION_TEXT

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def config_path(tmp_path_factory):
    """A config whose state directory holds a month of history, for one motor per scenario."""
    return write_month_of_history(
        tmp_path_factory.mktemp("month"), {k: k for k in PROFILES}, note=INJECTION_TEXT
    )


def parse_rows_by_motor(result):
    """Assert that the command succeeded, and return its CSV rows by motor name."""
    assert result.exit_code == 0, result.output
    return {row["motor"]: row for row in csv.DictReader(result.stdout.splitlines())}


def test_report_csv_sorts_motors_by_severity(motord, config_path):
    rows = parse_rows_by_motor(motord("report", "-c", config_path, "--since", "30d", "--csv", "-"))
    assert [(name, row["condition"], row["worst"], row["risen"]) for name, row in rows.items()] == [
        ("worn", "warning", "warning", "rotor_line"),
        ("repaired", "healthy", "warning", ""),
        ("rising", "healthy", "", "rotor_line"),
        ("silent", "unknown", "", ""),
        ("stopped", "unknown", "", ""),
        ("sound", "healthy", "", ""),
    ]
    usage = [float(rows["sound"][key]) for key in ("run_hours", "starts", "energy_kwh")]
    assert usage == pytest.approx([720, 29, 1440], rel=0.01)
    monitored_fractions = [float(rows[name]["watched_share"]) for name in ("sound", "silent")]
    assert monitored_fractions == pytest.approx([1, 0.5], abs=0.01)
    assert float(rows["worn"]["time_to_limit_median_s"]) == 3 * 86_400
    assert "bearing" in rows["sound"]["not_checked"]


def test_until_option_limits_report_history_and_alarm_log(motord, config_path):
    period = "-c", config_path, "--since", "25d", "--until", "18d"
    rows = parse_rows_by_motor(motord("report", *period, "--csv", "-"))
    assert [rows[name]["condition"] for name in PROFILES[:4]] == ["healthy"] * 3 + ["warning"]
    assert float(rows["sound"]["run_hours"]) == pytest.approx(7 * 24, abs=2)
    assert len(motord("history", "sound", *period, "--json").stdout.splitlines()) == 7 * 24
    (event,) = json.loads(motord("alarms", "log", *period, "--json").stdout)
    assert event["motor"] == "repaired"
    assert "repaired, from user root" in motord("events", "-c", config_path).stdout
    assert motord("report", "-c", config_path, "--since", "1d", "--until", "2d").exit_code == 2


def test_report_html_has_all_sections_and_escapes_notes(motord, config_path, tmp_path):
    report_path = tmp_path / "r.html"
    assert motord("report", "-c", config_path, "--out", report_path).exit_code == 0
    html = report_path.read_text()
    for part in "Similar motors", "reaches its alarm limit", "No verdict since", "&lt;img src=x":
        assert part in html
    assert "<img" not in html and "<script" not in html
    assert motord("report", "-c", config_path, "--out", config_path).exit_code == 2


def test_report_shows_unknown_for_period_without_verdicts(motord, config_path):
    result = motord("report", "-c", config_path, "--since", "90d", "--until", "60d")
    assert result.stdout.splitlines()[-1] == f"{len(PROFILES)} unknown"


def test_query_commands_give_same_output_without_service(motord, tmp_path):
    config = write_config(
        tmp_path / "c.toml", create_config_table(state_dir=str(tmp_path / "state"))
    )

    def run_queries():
        commands = ("alarms", "log"), ("baseline",), ("history", "--changes")
        return [motord(*command, "-c", config).stdout for command in commands]

    assert "has the service run?" in motord("history", "-c", config).stderr
    sources = {"rig": create_phase_loss_source(12)}
    with run_service(tmp_path, collector := VerdictCollector(), sources=sources):
        collector.wait_for_verdict(lambda verdict: verdict.offset_s >= 15)
        log, _, history = run_queries()
        assert (
            parse_rows_by_motor(motord("report", "-c", config, "--csv", "-"))["pump"]["condition"]
            == "alarm"
        )
    offline_outputs = run_queries()
    assert "phase_loss  raised" in log
    assert "phase_loss  raised" in offline_outputs[0] and "50.0 Hz" in offline_outputs[1]
    assert offline_outputs[2] == history
    assert "there is no motor 'pmp'" in motord("baseline", "pmp", "-c", config).stderr
