import json

import pytest


def test_info_json_reports_channel_statistics(tmp_path, motord):
    (tmp_path / "x.csv").write_text("time,Ia (mA),heat\n0,3000,\n0.5,-4000,0.969\n")
    summary = json.loads(motord("info", tmp_path / "x.csv", "--json").stdout)
    assert (summary["rate_hz"], summary["samples"], summary["duration_s"]) == (2, 2, 1)
    current, heat = summary["channels"]
    assert current == {
        "column": 1,
        "name": "Ia",
        "unit": "A",
        "role": "ia",
        "missing": 0,
        "first": 3,
        "min": -4,
        "max": 3,
        "mean": -0.5,
        "rms": pytest.approx(12.5**0.5),
    }
    assert (heat["role"], heat["first"], heat["max"], heat["missing"]) == (None, None, 0.969, 1)


def test_info_accepts_file_without_rate_or_roles(tmp_path, motord):
    (tmp_path / "x.csv").write_text("1,nan\n3,nan\n")
    summary = json.loads(motord("info", tmp_path / "x.csv", "--json").stdout)
    assert (summary["rate_hz"], len(summary["channels"])) == (None, 2)
    assert "give --rate" in motord("info", tmp_path / "x.csv").stdout
    output = motord("info", tmp_path / "x.csv", "--rate", 1000, "--channels", "flux,-").stdout
    assert "2 samples at 1,000 Hz" in output
    assert "flux" in output


def test_info_escapes_terminal_control_sequences(tmp_path, motord):
    (tmp_path / "x.csv").write_text("a\x1b]0;b\x07,c\n1,2\n3,4\n")
    assert r"a\x1b]0;b\x07" in motord("info", tmp_path / "x.csv").stdout


@pytest.mark.parametrize("text", ["", "1,2,3\n4,5\n", "a,b\nc,d\n"])
def test_info_invalid_file_prints_one_line_and_exits_2(tmp_path, motord, text):
    (tmp_path / "x.csv").write_text(text)
    result = motord("info", tmp_path / "x.csv")
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert "x.csv: " in result.stderr
