"""The service that monitors the two motors of the 0.1.0 state directory fixture."""

import json
import os
from pathlib import Path

import numpy as np

from tests.daemon.daemon_process import ROOT, DaemonProcess, create_config_table, create_motor_table
from tests.released.signals import RATE_HZ

FIXTURE_DIRECTORY = Path(__file__).with_name("0.1.0")


def create_service(directory, signal, port=None):
    """Return a service with its state in `directory` that replays `signal` (six currents) in a
    loop.
    """
    np.save(path := directory / "plant.npy", signal.T)
    source = {"type": "replay", "path": path, "rate_hz": RATE_HZ, "loop": True}
    motors = {"pump": create_motor_table(), "fan": create_motor_table(channels=(3, 4, 5))}
    table = create_config_table(
        port, sources={"rig": source}, motors=motors, alarms={"off_delay_s": 1}
    )
    search_path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)]))
    env = {"PYTHONPATH": search_path, "CLOCK_START": "2027-01-01T00:00Z"}
    if (directory / "state").exists():
        env["CLOCK_START"] = "2027-01-01T01:00Z"
    return DaemonProcess(directory, table, module="tests.released.set_clock", env=env)


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]
