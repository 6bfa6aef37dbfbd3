"""Benchmarks `motord run` in real time, with its outbox, status page and a Mosquitto broker."""

import os
import time
from datetime import datetime
from urllib.request import urlopen

import numpy as np
import psutil

from benchmarks.speed.commands import measure_command, write_simulated_recording
from tests.broker import Broker, Subscriber, find_free_port
from tests.daemon.daemon_process import DaemonProcess, create_config_table, create_motor_table
from tools.manual.pages import format_table

NAMEPLATE = {"rated_hz": 50, "rated_rpm": 1410, "rated_amps": 1.9}
INSPECTION_COMMANDS = (("status",), ("alarms",), ("baseline",), ("history", "m0"))


def measure_service(directory, motor_count, seconds, inspect=True):
    """Run the daemon on one core for `seconds`, and return CPU, memory and latency metrics.

    Each motor has its own replay source. `inspect` also times the inspection commands.
    """
    directory.mkdir()
    source = {
        "type": "replay",
        "path": write_simulated_recording(directory / "motor.motord", 30),
        "loop": True,
    }
    page_port = find_free_port()
    with Broker(directory) as broker, Subscriber(broker.port, "motord/n/+/verdict") as subscriber:
        config = create_config_table(
            broker.port,
            web={"port": page_port},
            sources={f"s{n}": source for n in range(motor_count)},
            motors={
                f"m{n}": create_motor_table(f"s{n}", (0, 1, 2, 3), **NAMEPLATE)
                for n in range(motor_count)
            },
        )
        cores = os.sched_getaffinity(0)
        os.sched_setaffinity(0, {max(cores)})
        started_s = time.monotonic()
        with DaemonProcess(directory, config) as daemon:
            metrics = {"ready_s": time.monotonic() - started_s}
            os.sched_setaffinity(0, cores - {max(cores)} or cores)
            process = psutil.Process(daemon.process.pid)
            initial_cpu_s, start_time = sum(process.cpu_times()[:2]), time.time()
            time.sleep(seconds)
            metrics["core"] = (sum(process.cpu_times()[:2]) - initial_cpu_s) / seconds
            metrics["memory_mb"] = process.memory_info().rss / 1e6
            messages, end_time = subscriber.messages[:], time.time()
            metrics["gaps"] = len(daemon.find_log_lines("a gap of"))
            metrics["has_shed"] = bool(daemon.find_log_lines("load shedding started"))
            if inspect:
                metrics |= _measure_inspections(daemon, page_port)
        os.sched_setaffinity(0, cores)
    delays_s, shed_count, assessment_times = (
        [],
        0,
        {name: [start_time] for name in config["motors"]},
    )
    for message in messages:
        verdict = message.json
        delays_s.append(message.received_at - datetime.fromisoformat(verdict["time"]).timestamp())
        shed_count += any("overloaded" in reason for reason in verdict["monitor_reasons"])
        if "rotor_bar" not in verdict["not_assessed"]:
            assessment_times[verdict["motor"]].append(message.received_at)
    return metrics | {
        "verdicts": len(messages),
        "arrived": len(messages) / (motor_count * seconds),
        "latency_ms": 1e3 * np.percentile(delays_s, 99),
        "shed": shed_count,
        "unjudged_s": max(np.diff([*times, end_time]).max() for times in assessment_times.values()),
    }


def _measure_inspections(daemon, page_port):
    """Return the seconds taken by the slowest inspection command, and by a `/metrics` request."""
    inspect_s = max(
        measure_command(*arguments, "-c", daemon.config)[0] for arguments in INSPECTION_COMMANDS
    )
    started_s = time.monotonic()
    urlopen(f"http://127.0.0.1:{page_port}/metrics").read()
    return {"inspect_s": inspect_s, "metrics_s": time.monotonic() - started_s}


def find_max_motor_count(directory, trial_count, seconds, max_trials=5):
    """Bisect for the motor count that one core sustains without load shedding or gaps.

    Returns the largest count that passed, and the smallest that failed or None.
    """
    sustained_count, overload_count = 0, None
    for _ in range(max_trials):
        metrics = measure_service(
            directory / f"try-{trial_count}", trial_count, seconds, inspect=False
        )
        if metrics["has_shed"] or metrics["gaps"]:
            overload_count = trial_count
        else:
            sustained_count = trial_count
        trial_count = (
            (sustained_count + overload_count) // 2 if overload_count else trial_count * 5 // 4 + 1
        )
        if trial_count == sustained_count:
            break
    return sustained_count, overload_count


def build_overload_section(directory, trial_s=40, overload_s=180):
    """Find the capacity of one core, run at twice that load, and return the Markdown section.

    A short initial run estimates the motor count at which the search starts.
    """
    trial_count = int(
        100 / measure_service(directory / "first", 100, trial_s / 2, inspect=False)["core"]
    )
    sustained_count, overload_count = find_max_motor_count(directory, trial_count, trial_s)
    overloaded = measure_service(
        directory / "twice", 2 * sustained_count, overload_s, inspect=False
    )
    rows = [
        (
            "Longest interval between rotor assessments of any motor",
            f"{overloaded['unjudged_s']:.0f} s",
        ),
        ("Verdicts received, of the nominal one per second", f"{overloaded['arrived']:.0%}"),
        ("Gaps per motor", f"{overloaded['gaps'] / (2 * sustained_count):.1f}"),
        (
            "Latency from last sample to subscriber, 99th percentile",
            f"{overloaded['latency_ms'] / 1e3:.1f} s",
        ),
    ]
    limit = f"; {overload_count} overload it" if overload_count else ", and more were not tried"
    return f"""## Overload

In the same setup as [the service](#the-service), one core sustains **{sustained_count} motors** for {trial_s} s with
no load shedding{limit}. With twice that load:

{format_table(("", f"{2 * sustained_count} motors, {overload_s} s"), rows)}
"""


def build_service_section(directory, single_s=160, fleet_count=200, fleet_s=240):
    """Measure the daemon with one motor and with `fleet_count`, and return the Markdown section."""
    single, fleet = (
        measure_service(directory / "one", 1, single_s),
        measure_service(directory / "many", fleet_count, fleet_s),
    )
    row_formats = {
        "Verdicts received": "{verdicts}",
        "Gaps, verdicts with load shedding": "{gaps}, {shed}",
        "CPU usage, one core": "{core:.1%}",
        "Latency from last sample to subscriber, 99th percentile": "{latency_ms:.0f} ms",
        "Resident memory": "{memory_mb:.0f} MB",
        "Start-up time": "{ready_s:.2f} s",
        "Slowest of `status`, `alarms`, `baseline`, `history`": "{inspect_s:.2f} s",
        "`/metrics`": "{metrics_s:.2f} s",
    }
    rows = [
        (name, text.format(**single), text.format(**fleet)) for name, text in row_formats.items()
    ]
    per_motor_mb = (fleet["memory_mb"] - single["memory_mb"]) / (fleet_count - 1)
    return f"""## The service

The daemon is pinned to one core, with the outbox, the status page (no clients) and Mosquitto on
loopback. Each motor has its own `replay` source. Replay sources share one thread, whereas each
instrument has its own. Each additional motor uses {per_motor_mb:.1f} MB.

{format_table(("", f"1 motor, {single_s} s", f"{fleet_count} motors, {fleet_s} s"), rows)}
"""
