import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]


def test_wheel_and_git_installs_analyze_without_pytorch(tmp_path):
    def run_command(*command):
        return subprocess.run(
            command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    run_command(sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", ROOT)
    run_command(sys.executable, "-m", "venv", "env")
    pip, motord = (tmp_path / "env" / "bin" / name for name in ("pip", "motord"))
    for origin in (next(tmp_path.glob("motord-*.whl")), f"git+{ROOT.as_uri()}"):
        run_command(pip, "install", "--no-compile", origin)
        assert "torch" not in run_command(pip, "freeze")
        run_command(motord, "simulate", "m.wav", "--fault", "rotor_bar", "--force")
        last = json.loads(
            run_command(motord, "analyze", "m.wav", "--poles", "4", "--json").splitlines()[-1]
        )
        assert [fault["type"] for fault in last["faults"]] == ["rotor_bar"]
        assert last["faults"][0]["confidence"] > 0.5
        run_command(pip, "uninstall", "--yes", "motord")
