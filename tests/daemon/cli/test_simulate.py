import numpy as np
import pytest

from motord.cli.commands.recordings import simulate
from tests.signals import create_simulation_config, simulate_signal

BASE_OPTIONS = "--rate", 1000, "--seconds", 2, "--channels", "ia,ib,ic"


def read_csv_currents(path):
    return np.loadtxt(
        [line for line in path.read_text().splitlines() if line[0].isdigit()], delimiter=","
    ).T[-3:]


def test_simulate_set_overrides_any_simulator_key(motord, tmp_path):
    assignments = "driven.type=piston", 'start="soft"', "dips=[{start_s=1}]", "reversed_order=true"
    options = [argument for assignment in assignments for argument in ("--set", assignment)]
    result = motord("simulate", tmp_path / "m.csv", *BASE_OPTIONS, *options)
    assert result.exit_code == 0, result.output
    simulation_config = create_simulation_config(
        rate_hz=1000, driven={"type": "piston"}, dips=[{"start_s": 1}], reversed_order=True
    )
    np.testing.assert_allclose(
        read_csv_currents(tmp_path / "m.csv"), simulate_signal(simulation_config, 2), atol=0.002
    )


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("suply=drive", "--set suply: unknown key; did you mean 'supply'?"),
        ("load=[[5,1],[0,1]]", "--set load: expected [time_s, value] points in time order"),
        ("load=9", "--set load: must be less than or equal to 1.5"),
        ("rate_hz=500", "already set by its dedicated option"),
        ("stops=[[1,2]", "not valid TOML"),
        ("drive", "write KEY=VALUE"),
    ],
)
def test_simulate_invalid_setting_exits_2_with_key(motord, tmp_path, assignment, message):
    result = motord("simulate", tmp_path / "m.csv", *BASE_OPTIONS, "--set", assignment)
    assert result.exit_code == 2 and message in result.stderr


@pytest.mark.parametrize(
    ("seconds", "has_numba", "expected"), [(2, True, False), (600, True, True), (600, False, False)]
)
def test_simulate_uses_numba_only_for_long_signal(
    motord, tmp_path, monkeypatch, seconds, has_numba, expected
):
    compiled_flags = []

    def simulate_zeros(simulation_config, roles, compiled):
        compiled_flags.append(compiled)
        yield np.zeros((len(roles), 200 * seconds), np.float32)

    monkeypatch.setattr(simulate, "simulate_signals", simulate_zeros)
    monkeypatch.setattr(simulate, "find_spec", lambda name: has_numba or None)
    motord("simulate", tmp_path / "m.npy", "--rate", 200, "--seconds", seconds)
    assert compiled_flags == [expected]


def test_simulate_replaces_existing_file_only_with_force(motord, tmp_path):
    (path := tmp_path / "pump.csv").write_text("a recording")
    result = motord("simulate", path, "--seconds", 0.1)
    assert (result.exit_code, path.read_text()) == (2, "a recording")
    assert motord("simulate", path, "--seconds", 0.1, "--force").exit_code == 0
    assert path.read_text() != "a recording"
