"""Feeds one daemon through Mosquitto, with three 5 kHz channels on a topic for each motor.

python -m benchmarks.mqtt_sources [MOTORS [SECONDS]]
"""

import sys
import tempfile
import time
from collections import Counter
from itertools import islice

import numpy as np
import psutil

from motord.service.ipc import send_request
from motord_drivers.simulator.settings import SimulatorSettings
from motord_drivers.simulator.waveforms import simulate_signals
from tests.broker import Broker
from tests.daemon.daemon_process import DaemonProcess, create_config_table, create_motor_table
from tests.emulators.publisher import encode_message, open_publisher

RATE_HZ, MESSAGE_SAMPLES = 5000, 500


def main(motor_count=50, duration_s=120):
    chunks = simulate_signals(SimulatorSettings(rate_hz=RATE_HZ), ["ia", "ib", "ic"])
    currents = np.hstack(list(islice(chunks, duration_s)))
    names = [f"m{index}" for index in range(motor_count)]
    with tempfile.TemporaryDirectory() as directory, Broker(directory) as broker:
        table = create_config_table(
            broker.port,
            sources={name: {"type": "mqtt", "topic": f"waveforms/{name}"} for name in names},
            motors={name: create_motor_table(name) for name in names},
        )
        with DaemonProcess(directory, table) as daemon, open_publisher(broker.port) as client:
            time.sleep(5)
            process = psutil.Process(daemon.process.pid)
            process.cpu_percent()
            started_s = time.monotonic()
            for start in range(0, currents.shape[1], MESSAGE_SAMPLES):
                time.sleep(max(0, started_s + start / RATE_HZ - time.monotonic()))
                payload = encode_message(start, currents[:, start:][:, :MESSAGE_SAMPLES], RATE_HZ)
                for name in names:
                    client.publish(f"waveforms/{name}", payload)
            time.sleep(0.7)
            snapshot = send_request(daemon.state, "snapshot")
            print(f"CPU {process.cpu_percent():.0f} %, {process.memory_info().rss / 1e6:.0f} MB")
    print(f"published {motor_count * currents.shape[1]:,} samples a channel")
    for key in "samples", "gaps", "lost_samples", "outages":
        print(f"{key}: {sum(source[key] for source in snapshot['sources'].values()):,}")
    print("shedding:", snapshot["shedding"])
    print(Counter(motor["verdict"]["condition"] for motor in snapshot["motors"].values()))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
