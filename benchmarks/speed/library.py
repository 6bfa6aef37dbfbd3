"""Measures the pipeline's CPU time against the published method and open-source MCSA tools."""

import os
import subprocess
import time
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

from motord.pipeline.pipeline import Pipeline
from motord_drivers.source import Block, Stream
from motord_models.motor import Motor
from motord_models.training.population import create_nameplate_motor
from tests.signals import create_simulation_config, diagnose_signal, simulate_signal
from tools.manual.pages import format_table

RATE_HZ, SECONDS, ROUNDS = 10_000, 120, 9
PEERS_PYTHON = Path(__file__).parents[2] / ".venv-peers" / "bin" / "python"


def measure_cpu_s(job):
    start_s = time.process_time()
    job()
    return time.process_time() - start_s


def _run_pipeline(simulation_config, roles, blocks):
    """Push `blocks` through a new pipeline, and return its verdicts as JSON."""
    pipeline = Pipeline("motor", create_nameplate_motor(simulation_config), {"daq": roles})
    pipeline.connect_source("daq", Stream(RATE_HZ))
    return [verdict.to_json() for block in blocks for verdict in pipeline.push_block("daq", block)]


def build_verdict_cpu_section(_):
    """Measure CPU time per verdict for motord and the reference method, and return Markdown."""
    from benchmarks.speed.reference_method import ReferenceClassifier

    reference, rows = ReferenceClassifier(RATE_HZ), []
    for fourth_role, faults in (("torque", ()), ("flux", ()), ("torque", ({"type": "rotor_bar"},))):
        roles, simulation_config = (
            ("ia", "ib", "ic", fourth_role),
            create_simulation_config(*faults, rate_hz=RATE_HZ, seed=77),
        )
        signal = simulate_signal(simulation_config, SECONDS, roles)
        blocks = [
            Block(start, signal[:, start : start + 2000].copy())
            for start in range(0, signal.shape[1], 2000)
        ]
        windows = [
            signal[:, start * RATE_HZ : (start + 10) * RATE_HZ].astype(float) for start in range(20)
        ]
        motord_times_s, reference_times_s = [], []
        for _ in range(ROUNDS):
            motord_times_s.append(
                measure_cpu_s(partial(_run_pipeline, simulation_config, roles, blocks)) / SECONDS
            )
            reference_times_s.append(
                measure_cpu_s(partial(list, map(reference.classify_window, windows))) / len(windows)
            )
        motord_s, reference_s = median(motord_times_s), median(reference_times_s)
        name = f"Three currents and {fourth_role}, {'broken bars' if faults else 'healthy'}"
        rows.append(
            (
                name,
                f"{1e3 * motord_s:.2f}",
                f"{1e3 * reference_s:.1f}",
                f"{reference_s / motord_s:.1f}",
            )
        )
    header = "Motor", "motord, ms", "Reference, ms", "Reference / motord"
    return f"""## CPU per verdict

motord processes 0.2 s blocks, as the service does, and is timed from samples to JSON. The reference is
the published method: once a second, it computes `scipy.signal.spectrogram` of the last 10 s of four
channels, converts to dB, scales to 0-255, and runs a seven-layer PyTorch CNN on one channel. The two
run alternately, and the times are medians of {ROUNDS} rounds.
The reference does the same work in each row, but its time varies, so use the lowest ratio.

{format_table(header, rows)}
"""


def build_peer_comparison_section(directory):
    """Measure CPU time on one recording for motord and each peer tool, and return Markdown."""
    simulation_config = create_simulation_config({"type": "rotor_bar"}, rate_hz=RATE_HZ, seed=78)
    signal = simulate_signal(simulation_config, 10, ("ia",))
    np.save(path := directory / "phase.npy", signal[0])
    rpm = diagnose_signal(signal, RATE_HZ, Motor(poles=4), ("ia",))[-1].measurements.speed_rpm
    motord_s = median(
        measure_cpu_s(lambda: diagnose_signal(signal, RATE_HZ, Motor(poles=4), ("ia",)))
        for _ in range(21)
    )
    rows = [("motord, ten verdicts", f"{1e3 * motord_s:.1f}", "")]
    for peer, repeats in (("mcp-server-mcsa", 21), ("statorscope", 5)):
        if not PEERS_PYTHON.exists():
            rows.append((peer, "not installed: `make peers`", ""))
            continue
        arguments = Path(__file__).with_name("peer.py"), peer, path, RATE_HZ, rpm, repeats
        environment = os.environ | {"MCSA_DATA_DIR": str(directory)}
        peer_s = float(
            subprocess.check_output([PEERS_PYTHON, *map(str, arguments)], env=environment)
        )
        rows.append((f"{peer} 0.3.0", f"{1e3 * peer_s:.1f}", f"{peer_s / motord_s:.1f}"))
    return f"""## One recording

The input is one phase current, 10 s at 10 kHz. The process is warmed up, and each run uses a new pipeline.

{format_table(("Tool", "CPU, ms", "Relative to motord"), rows)}
"""
