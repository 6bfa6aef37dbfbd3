"""Compares the verdicts of two commits: `python -m tools.same_verdicts OLD [NEW]`.

Both analyse the public recordings, and signals from this checkout's simulator, through the command
line. NEW defaults to the working tree. Exits 1 if any output of OLD has changed.
"""

import json
import os
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np

from motord_models.training.episodes import draw_episode
from tests.recordings import DATA
from tests.scenarios.healthy_fleet import draw_healthy_motor
from tests.scenarios.real import read_manifest
from tests.signals import simulate_signal

ROOT = Path(__file__).parents[1]
WORKER_SCRIPT = """
import json, pkgutil, sys, tomllib
from click.testing import CliRunner
with open("pyproject.toml", "rb") as file:
    main = pkgutil.resolve_name(tomllib.load(file)["project"]["scripts"]["motord"])
print(json.dumps([CliRunner().invoke(main, job).output for job in json.load(sys.stdin)]))
"""
NAMEPLATE_KEYS = ("poles", "rated_hz", "rated_rpm", "rated_amps", "rpm")


def _build_analyze_arguments(path, channels, rate_hz, nameplate, bearing=None):
    """Return the arguments of `motord analyze --json` for the recording at `path`."""
    options = {"channels": channels, "rate": rate_hz, "bearing": bearing}
    options |= {key.replace("_", "-"): nameplate.get(key) for key in NAMEPLATE_KEYS}
    return ["analyze", str(path), "--json", *(f"--{k}={v}" for k, v in options.items() if v)]


def iter_recording_jobs():
    """Yield the `motord analyze` arguments for each public recording."""
    manifests = [*DATA.glob("*/manifest.csv"), *DATA.glob("turn-faults/*.csv")]
    for name in sorted(manifests):
        for row in read_manifest(name):
            if row["channels"] == "vibration":
                rate_hz = None if row["path"].suffix == ".wav" else 12_000
                yield _build_analyze_arguments(
                    row["path"], "vibration", rate_hz, row, "9,0.3126,1.537"
                )
            else:
                nameplate = {"poles": 4} | row | {"rpm": None}
                yield _build_analyze_arguments(
                    row["path"], row["channels"], row.get("rate_hz"), nameplate
                )
    for path in sorted(DATA.glob("mill/*")):
        yield _build_analyze_arguments(path, "ia,ib,ic,va,vb,vc,-", 8000, {"poles": 4})
    for path in sorted(DATA.glob("formats/*.*")):
        yield _build_analyze_arguments(path, None, None, {})


def iter_simulation_jobs(directory, count):
    """Write `count` simulated recordings to `directory`, and yield their `analyze` arguments.

    Every seventh has a sensor fault in its second half: a dead, inverted or clipped channel.
    """
    for index in range(count):
        simulation_config, motor, roles, *_ = (
            draw_episode(99, index) if index % 5 else draw_healthy_motor(index, 90)
        )
        signal = simulate_signal(simulation_config, 30 if index % 5 else 90, roles)
        if index % 7 == 0:
            sensor_faults = (
                np.zeros_like,
                np.negative,
                lambda row: row.clip(*np.quantile(row, [0.3, 0.7])),
            )
            second_half = signal[index % len(roles), signal.shape[1] // 2 :]
            second_half[:] = sensor_faults[index % 3](second_half)
        np.save(path := directory / f"{index}.npy", signal.T)
        bearing = motor.bearing and ",".join(map(str, motor.bearing.model_dump().values()))
        yield _build_analyze_arguments(
            path, ",".join(roles), simulation_config.rate_hz, motor.model_dump(), bearing
        )


def run_jobs(commit, jobs, directory):
    """Run `jobs` with the code of `commit`, or of the working tree, and return their outputs."""
    tree = ROOT
    if commit:
        (tree := directory / commit).mkdir()
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        subprocess.run(["tar", "x"], input=archive, cwd=tree, check=True)
    python_path = os.pathsep.join(str(tree / part) for part in ("daemon", "drivers", "models"))
    stdout = subprocess.check_output(
        [sys.executable, "-c", WORKER_SCRIPT],
        input=json.dumps(jobs),
        text=True,
        cwd=tree,
        env=os.environ | {"PYTHONPATH": python_path},
    )
    return json.loads(stdout)


def iter_differences(old_output, new_output):
    """Yield (field, description) for each change between two outputs. Added fields are ignored."""
    for old_line, new_line in zip_longest(
        old_output.splitlines(), new_output.splitlines(), fillvalue=""
    ):
        if old_line.startswith("{") and new_line.startswith("{"):
            old_line, new_line = json.loads(old_line), json.loads(new_line)
            for key in old_line:
                if old_line[key] != new_line.get(key):
                    yield (
                        key,
                        f"at {old_line['offset_s']} s: {old_line[key]} became {new_line.get(key)}",
                    )
        elif old_line != new_line:
            yield "output", f"{old_line[:200]!r} became {new_line[:200]!r}"


@click.command()
@click.argument("old")
@click.argument("new", required=False)
@click.option("--simulations", "count", default=400)
def main(old, new, count):
    with TemporaryDirectory() as directory, ThreadPoolExecutor() as pool:
        jobs = [*iter_recording_jobs(), *iter_simulation_jobs(Path(directory), count)]
        old_outputs, new_outputs = pool.map(
            lambda commit: run_jobs(commit, jobs, Path(directory)), (old, new)
        )
    changed = Counter()
    for job, *pair in zip(jobs, old_outputs, new_outputs, strict=True):
        for field, text in dict(reversed(list(iter_differences(*pair)))).items():
            changed[field] += 1
            click.echo(f"{Path(job[1]).name}: {field} {text}")
    verdict_count = sum(text.count('"offset_s"') for text in old_outputs)
    click.echo(
        f"{len(jobs)} signals, {verdict_count} verdicts; changed: {dict(changed) or 'nothing'}"
    )
    sys.exit(bool(changed))


if __name__ == "__main__":
    main()
