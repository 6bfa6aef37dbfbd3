"""Times each command in a subprocess, on one input and on another ten times its size."""

import subprocess
import sys
from itertools import cycle, islice

import numpy as np

from motord_drivers.files import write_recording
from tests.daemon.daemon_process import create_config_table, write_config
from tests.signals import create_simulation_config, simulate_signal
from tools.manual.pages import format_table

RATE_HZ = 10_000
ROLES = ("ia", "ib", "ic", "torque")
# A child's peak memory starts at its parent's, so a small process launches each command.
LAUNCHER = """
import os, subprocess, sys, time
start = time.monotonic()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=-3, stderr=-3).pid, 0)
print(os.waitstatus_to_exitcode(status), time.monotonic() - start, usage.ru_maxrss)
"""


def measure_command(*arguments):
    """Run `motord` with `arguments`, and return its wall-clock seconds and peak memory in MB."""
    command = [sys.executable, "-S", "-c", LAUNCHER, sys.executable, "-m", "motord", *arguments]
    code, elapsed_s, peak_kib = subprocess.check_output(list(map(str, command))).split()
    assert int(code) in (0, 1), arguments
    return float(elapsed_s), int(peak_kib) * 1024 / 1e6


def write_simulated_recording(path, seconds, *faults, seed=79):
    """Write `seconds` of simulated signal with `faults`, repeating every 30 s. Return `path`."""
    signal = simulate_signal(
        create_simulation_config(*faults, rate_hz=RATE_HZ, seed=seed), min(seconds, 30), ROLES
    )
    blocks = np.split(signal, signal.shape[1] // RATE_HZ, axis=1)
    write_recording(path, RATE_HZ, ROLES, islice(cycle(blocks), seconds))
    return path


def _write_trend(path, row_count):
    """Write a CSV of a noisy quadratic RMS trend with `row_count` rows, and return `path`."""
    values = (
        1
        + (np.arange(row_count) / row_count) ** 2
        + np.random.default_rng(0).normal(0, 0.02, row_count)
    )
    np.savetxt(
        path,
        np.c_[10 * np.arange(row_count), values],
        delimiter=",",
        header="time_s,rms",
        comments="",
    )
    return path


def _write_manifest(directory, count):
    """Write `count` recordings, alternately healthy and shorted, and return their manifest's path."""
    lines = ["path,label"]
    for number in range(count):
        faults = [{"type": "stator_turn", "severity": 0.2}] * (number % 2)
        path = write_simulated_recording(directory / f"{number}.motord", 2, *faults, seed=number)
        lines.append(f"{path.name},{'short' if faults else 'healthy'}")
    (path := directory / f"manifest{count}.csv").write_text("\n".join(lines))
    return path


def build_commands_section(directory):
    """Time each command, and return the Markdown section."""
    config = write_config(directory / "motord.toml", create_config_table())
    binary = {
        seconds: write_simulated_recording(directory / f"{seconds}s.motord", seconds)
        for seconds in (360, 3600)
    }
    text = {
        seconds: write_simulated_recording(directory / f"{seconds}s.csv", seconds)
        for seconds in (30, 300)
    }
    manifests = {count: _write_manifest(directory, count) for count in (8, 80)}
    model, motor = directory / "m.onnx", ("--poles", 4)
    jobs = {
        "`analyze --json`, binary": ("s", 360, lambda n: ("analyze", binary[n], *motor, "--json")),
        "`analyze --report`, binary": (
            "s", 360, lambda n: ("analyze", binary[n], *motor, "--report", directory / "r.html"),
        ),
        "`analyze`, CSV": ("s", 30, lambda n: ("analyze", text[n], *motor)),
        "`info`, binary": ("s", 360, lambda n: ("info", binary[n])),
        "`info`, CSV": ("s", 30, lambda n: ("info", text[n])),
        "`simulate`": (
            "s", 60, lambda n: ("simulate", directory / "s.motord", "--seconds", n, "--force"),
        ),
        "`record`": (
            "s", 1, lambda n: ("record", "-c", config, directory / f"r{n}.motord", "--seconds", n),
        ),
        "`forecast`": (
            "rows", 10_000,
            lambda n: ("forecast", _write_trend(directory / "t.csv", n), "--column", "rms", "--limit", 3),
        ),
        "`train --arch cnn`": (
            "files", 8, lambda n: ("train", manifests[n], "--arch", "cnn", "--out", model),
        ),
        "`evaluate`": ("files", 8, lambda n: ("evaluate", manifests[n], "--model", model)),
        "`compare --arch cnn`": ("files", 8, lambda n: ("compare", manifests[n], "--arch", "cnn")),
    }  # fmt: skip
    rows, hour_s = [], None
    for name, (unit, size, arguments) in jobs.items():
        (small_s, small_mb), (large_s, large_mb) = (
            measure_command(*arguments(n)) for n in (size, 10 * size)
        )
        hour_s = hour_s or large_s
        rows.append(
            (
                name,
                f"{size} {unit}",
                f"{small_s:.2f}",
                f"{large_s:.2f}",
                f"{small_mb:.0f}, {large_mb:.0f}",
            )
        )
    help_s = min(measure_command("--help")[0] for _ in range(3))
    check_s = measure_command("check", "-c", config, "--config-only")[0]
    header = "Command", "Input", "Time, s", "Time for 10 times the input, s", "Peak memory, MB"
    return f"""## Commands

Times are wall-clock, including start-up. `--help` takes {help_s:.2f} s and `check --config-only` {check_s:.2f} s.
On an hour of binary recording, `analyze` runs at **{3600 / hour_s:.0f} times** real time.

{format_table(header, rows)}
"""
