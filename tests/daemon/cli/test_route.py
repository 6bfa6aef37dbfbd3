import csv
import json

import pytest

from motord_drivers.files import write_recording
from tests.signals import THREE_CURRENTS, create_simulation_config, simulate_signal

pytestmark = pytest.mark.slow

CONFIG = """
[defaults]
poles = 4
[motors."=fan"]
description = "<b>Extract fan"
[motors.pump]
rated_amps = 1.9
limits.load_current = { warning = 0.5, alarm = 2 }
[motors.new]
[motors.gone]
"""


@pytest.fixture(scope="module")
def surveys_directory(tmp_path_factory):
    """A config and two surveys. The fan's `rotor_line` rises between them, below its limit."""
    root = tmp_path_factory.mktemp("rounds")
    rotor_severities = {
        "spring": {"=fan": 0.1, "pump": 0, "gone": 0},
        "summer": {"=fan": 0.33, "pump": 0, "new": 0},
    }
    for season, motors in rotor_severities.items():
        (root / season).mkdir()
        for name, severity in motors.items():
            faults = [{"type": "rotor_bar", "severity": severity}] if severity else []
            signal = simulate_signal(create_simulation_config(*faults, seed=len(name)), 12)
            write_recording(root / season / f"{name}.motord", 2000, THREE_CURRENTS, [signal])
    (root / "plant.toml").write_text(CONFIG)
    return root


def test_analyze_against_reports_rise_below_limit(motord, surveys_directory, tmp_path):
    arguments = "analyze", surveys_directory / "summer", "--against", surveys_directory / "spring"
    outputs = "--csv", tmp_path / "out.csv", "--report", tmp_path / "out.html"
    result = motord(*arguments, "-c", surveys_directory / "plant.toml", *outputs)
    assert result.exit_code == 0, result.output
    _, pump, fan, gone, new, _ = result.stdout.splitlines()
    assert "overload:warning" in pump
    assert "HEALTHY" in fan and "RISEN rotor_line +" in fan
    assert "UNKNOWN" in gone and "not recorded in this round" in gone
    assert "no earlier recording" in new
    rows = {row["recording"]: row for row in csv.DictReader((tmp_path / "out.csv").open())}
    assert 6 < float(rows["'=fan.motord"]["rotor_line_change"]) < 12
    assert abs(float(rows["pump.motord"]["load_current_change"])) < 0.01
    assert "&lt;b&gt;Extract fan" in (tmp_path / "out.html").read_text()
    assert motord(*arguments, *outputs).exit_code == 0, "its own files may be written again"


def test_analyze_reads_motor_description_from_config(motord, surveys_directory):
    path, config = surveys_directory / "summer/new.motord", surveys_directory / "plant.toml"
    assert "WARNING overload" in motord("analyze", path, "-c", config, "--motor", "pump").stdout
    flags = "--motor", "pump", "--rated-amps", 4, "--supply", "mains", "--rotor-bars", 28
    assert "WARNING" not in motord("analyze", path, "-c", config, *flags).stdout
    assert "did you mean 'pump'" in motord("analyze", path, "-c", config, "--motor", "pmp").stderr
    assert "give -c CONFIG" in motord("analyze", path, "--motor", "pump").stderr


def test_analyze_compares_single_file_with_previous_survey(motord, surveys_directory):
    path, options = (
        surveys_directory / "summer/=fan.motord",
        ("--poles", 4, "--against", surveys_directory / "spring"),
    )
    assert "RISEN" in motord("analyze", path, *options).stdout
    change = json.loads(motord("analyze", path, *options, "--json-summary").stdout)["changes"][0]
    assert (change["indicator"], change["has_risen"]) == ("rotor_line", True)
    lines = motord("analyze", path, *options, "--json").stdout.splitlines()
    assert [json.loads(line)["offset_s"] for line in lines] == list(range(1, 13))


@pytest.mark.parametrize("bytes_per_worker", [1, 10**9])
def test_analyze_directory_continues_after_unreadable_file(
    motord, surveys_directory, tmp_path, monkeypatch, bytes_per_worker
):
    monkeypatch.setattr("motord.cli.route_discovery.MIN_BYTES_PER_WORKER", bytes_per_worker)
    assert "contains no recordings" in motord("analyze", tmp_path).stderr
    (tmp_path / "bad.csv").write_text("")
    (tmp_path / "good.motord").write_bytes((surveys_directory / "spring/pump.motord").read_bytes())
    result = motord("analyze", tmp_path)
    assert (result.exit_code, "bad.csv" in result.stderr) == (2, True)
    assert result.stdout.splitlines()[-1] == "1 unknown, 1 healthy"


@pytest.mark.parametrize("option", ["--report", "--csv"])
@pytest.mark.parametrize(
    "text",
    [
        "ia,ib,ic\n1,2,3\n",
        '"recording","label"\n"a.wav","healthy"\n',
        f"{0.5:20}{1.5:20}\n",
        "<!doctype html>\n<title>Pump station</title>\n",
    ],
)
def test_analyze_never_overwrites_unrelated_file(motord, surveys_directory, tmp_path, option, text):
    (existing_path := tmp_path / "other").write_text(text)
    result = motord("analyze", surveys_directory / "spring/pump.motord", option, existing_path)
    assert (result.exit_code, "would overwrite" in result.stderr) == (2, True)
    assert existing_path.read_text() == text
