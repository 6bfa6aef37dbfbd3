import json

import pytest


@pytest.fixture
def simulate_recording(motord, tmp_path):
    """A function that runs `motord simulate` at 2 kHz into `tmp_path` and returns the path."""

    def write_recording(name, *options):
        result = motord("simulate", tmp_path / name, "--rate", 2000, *options)
        assert result.exit_code == 0, result.output
        return tmp_path / name

    return write_recording


def parse_verdicts(result):
    """Assert that the command succeeded, and parse each output line as a JSON verdict."""
    assert result.exit_code == 0, result.output
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_analyze_summary_reports_fault_evidence_and_advice(motord, simulate_recording):
    path = simulate_recording("m.csv", "--fault", "stator_turn,start_s=6,location=C")
    text = motord("analyze", path, "--poles", 4).stdout
    assert text.startswith("m.csv: ALARM")
    for part in (
        "stator_turn (C), from 6.2 s",
        "limit 5.0 %",
        "winding of phase C",
        "no bearing geom",
    ):
        assert part in text


@pytest.mark.parametrize("seconds", [0.1, 3, 3.5])
def test_analyze_json_prints_one_verdict_per_second_and_at_end_of_file(
    motord, simulate_recording, seconds
):
    actual_verdicts = parse_verdicts(
        motord("analyze", simulate_recording("m.wav", "--seconds", seconds), "--json")
    )
    assert [v["offset_s"] for v in actual_verdicts] == sorted(
        {*range(1, int(seconds) + 1), seconds}
    )
    assert [v["seq"] for v in actual_verdicts] == list(range(1, len(actual_verdicts) + 1))
    assert actual_verdicts[-1]["condition"] == ("unknown" if seconds < 0.2 else "healthy")


def test_analyze_baseline_reveals_preexisting_short(motord, simulate_recording):
    path = simulate_recording("m.npy", "--seconds", 1, "--fault", "stator_turn,severity=0.07")
    healthy = simulate_recording("h.npy", "--seconds", 1)
    verdict_without_baseline = parse_verdicts(motord("analyze", path, "--json"))[-1]
    assert verdict_without_baseline["faults"] == []
    assert "stator_turn" in verdict_without_baseline["not_assessed"]
    first = parse_verdicts(motord("analyze", path, "--json", "--baseline", healthy))[0]
    assert (first["offset_s"], first["faults"][0]["type"]) == (0.2, "stator_turn")


def test_analyze_rejects_faulty_baseline(motord, simulate_recording):
    path = simulate_recording("m.npy", "--fault", "rotor_bar")
    result = motord("analyze", path, "--poles", 4, "--baseline", path)
    assert result.exit_code == 2
    assert "m.npy cannot be a baseline: it shows rotor_bar" in result.stderr


def test_analyze_reports_baseline_at_different_speed(motord, simulate_recording):
    result = motord(
        "analyze",
        simulate_recording("m.npy"),
        "--baseline",
        simulate_recording("h.npy", "--supply-hz", 30),
    )
    assert "baseline" in result.output


def test_analyze_writes_report_but_never_overwrites_recording(motord, simulate_recording, tmp_path):
    path = simulate_recording("m.csv", "--fault", "rotor_bar")
    assert motord("analyze", path, "--poles", 4, "--report", tmp_path / "r.html").exit_code == 0
    assert "rotor_bar" in (tmp_path / "r.html").read_text()
    original_content = path.read_bytes()
    assert motord("analyze", path, "--report", path).exit_code == 2
    assert path.read_bytes() == original_content


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--poles", "3"], "--poles: Input should be a multiple of 2"),
        (["--poles", "x"], "--poles"),
        (["--rpm", "nan"], "--rpm"),
        (["--bearing", "9,1"], "three numbers"),
        (["--bearing", "9,2,1"], "smaller than pitch_dia"),
        (["--poles", "4", "--rated-hz", "50", "--rated-rpm", "1725"], "4 poles at 50 Hz"),
        (["--channels", "ia,ib"], "2 roles were given"),
        (["--model", "absent.onnx"], "absent.onnx: No such file"),
    ],
)
def test_analyze_invalid_option_prints_one_line_and_exits_2(
    motord, simulate_recording, options, cause
):
    result = motord("analyze", simulate_recording("m.csv", "--seconds", 1), *options)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert cause in result.stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "empty"), ("ia,ib\n1,2\n3\n4,5\n", "line 3"), ("ia,ib\n1,2\n3,4\n5,x\n", "line 4")],
)
def test_analyze_invalid_file_prints_one_line_and_exits_2(motord, tmp_path, text, cause):
    (path := tmp_path / "bad.csv").write_text(text)
    result = motord("analyze", path, "--rate", 1000)
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert "bad.csv" in result.stderr
    assert cause in result.stderr


@pytest.mark.parametrize(
    "options",
    [["--fault", "rust"], ["--fault", "bearing,size=1"], ["--channels", "ia,ia"], ["--load", "9"]],
)
def test_simulate_rejects_invalid_options(motord, tmp_path, options):
    result = motord("simulate", tmp_path / "m.csv", *options)
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert options[0] in result.stderr
    assert not (tmp_path / "m.csv").exists()
