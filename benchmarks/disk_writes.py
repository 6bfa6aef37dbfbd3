"""Measure the service's disk writes, and the longest broker outage that its outbox can buffer.

python -m benchmarks.disk_writes [SECONDS]

The cases run concurrently in real time. The kernel counts the bytes that each process writes.
"""

import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

from benchmarks.speed.commands import ROLES
from motord.config.schema import StorageSettings
from motord.service.ipc import send_request
from motord_drivers.files import write_recording
from tests.broker import Broker
from tests.daemon.daemon_process import DaemonProcess, create_config_table, create_motor_table
from tests.signals import create_simulation_config, simulate_signal

# The write rate is slightly higher until a baseline is learned.
WARMUP_S = 75
DAY_S = 86_400
RATE_HZ = 2000
CASES = {
    "1 motor": (1, {}),
    "1 motor, with Sparkplug": (1, {"sparkplug": {}}),
    "1 motor, no broker": (1, {"port": None}),
    "1 motor, interval_s = 10": (1, {"interval_s": 10}),
    "20 motors": (20, {}),
    "20 motors, no broker": (20, {"port": None}),
}


def write_replay_file(path, seed, seconds):
    """Write `seconds` of a simulated healthy motor to `path`, and return `path`.

    Replay uses less CPU than live simulation. A looped signal would compress unrealistically well.
    """
    signal = simulate_signal(create_simulation_config(rate_hz=RATE_HZ, seed=seed), seconds, ROLES)
    write_recording(path, RATE_HZ, ROLES, [signal])
    return path


def create_daemon(directory, broker, recordings, motor_count, config_overrides):
    """Return a `Daemon` whose motors each replay a different recording, so all verdicts differ."""
    directory.mkdir()
    sources = {f"s{n}": {"type": "replay", "path": recordings[n]} for n in range(motor_count)}
    motors = {
        f"pump-{n}": create_motor_table(
            f"s{n}", range(4), rated_hz=50, rated_rpm=1410, rated_amps=1.9
        )
        for n in range(motor_count)
    }
    config_overrides = {
        "port": broker.port,
        "node": directory.name,
        "sources": sources,
        "motors": motors,
    } | config_overrides
    return DaemonProcess(directory, create_config_table(**config_overrides))


def read_counters(daemon):
    """Return the monotonic time, bytes written, outbox bytes and outbox verdicts of `daemon`."""
    snapshot = send_request(daemon.state, "snapshot")
    written_bytes = psutil.Process(daemon.process.pid).io_counters().write_bytes
    return time.monotonic(), written_bytes, snapshot["outbox_bytes"], snapshot["outbox_verdicts"]


if __name__ == "__main__":
    seconds = int(sys.argv[1]) if sys.argv[1:] else 360
    with tempfile.TemporaryDirectory() as temp_directory, ExitStack() as exit_stack:
        recordings = [
            write_replay_file(Path(temp_directory, f"{seed}.motord"), seed, 2 * WARMUP_S + seconds)
            for seed in range(max(count for count, _ in CASES.values()))
        ]
        broker = exit_stack.enter_context(Broker(temp_directory))
        daemons = {
            name: exit_stack.enter_context(
                create_daemon(Path(temp_directory, f"n{number}"), broker, recordings, *case)
            )
            for number, (name, case) in enumerate(CASES.items())
        }
        time.sleep(WARMUP_S)
        initial_counters = {name: read_counters(daemon) for name, daemon in daemons.items()}
        time.sleep(seconds)
        for name, daemon in daemons.items():
            counts = zip(read_counters(daemon), initial_counters[name], strict=True)
            elapsed_s, written_bytes, backlog_bytes, verdict_count = (
                final - initial for final, initial in counts
            )
            line = f"{name}: {written_bytes / elapsed_s * DAY_S / 1e6:.0f} MB a day"
            if "port" in CASES[name][1]:
                days = StorageSettings().outbox_mb * 1e6 / (backlog_bytes / elapsed_s * DAY_S)
                line += (
                    f"; {backlog_bytes / verdict_count:.0f} bytes a verdict, {days:.1f} days fit"
                )
            print(line, flush=True)
