"""Subprocess for SIGKILL tests: the service on a motor that stops and starts, without pacing."""

import sys
import threading
from pathlib import Path

from motord_drivers.simulator.settings import CHANNELS
from motord_drivers.simulator.waveforms import simulate_signals
from tests.daemon.daemon_process import create_motor_table
from tests.daemon.service.operating.harness import run_harness
from tests.signals import create_simulation_config

STOPS = [(0, 2), (20, 24), (40, 44)]
VOLTAGES = {role: {"source": "rig", "channel": CHANNELS.index(role)} for role in ("va", "vb", "vc")}
MOTORS = {"pump": create_motor_table(rated_amps=1.9, **VOLTAGES)}

if __name__ == "__main__":
    signal = simulate_signals(create_simulation_config(stops=STOPS, inertia_s=0.3), CHANNELS[:8])
    with run_harness(Path(sys.argv[1]), signal, port=int(sys.argv[2]), motors=MOTORS):
        threading.Event().wait()
