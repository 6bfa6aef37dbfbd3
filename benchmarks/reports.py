"""Time `motord report` on a month of history and `analyze` on a route, at several sizes.

Pass `route` or `month` to run only that benchmark.
"""

import os
import subprocess
import sys
import tempfile
import time
from itertools import cycle
from pathlib import Path

from motord.store.history import TIERS
from motord_drivers.files import write_recording
from tests.daemon.generated_history import PROFILES, write_month_of_history
from tests.signals import THREE_CURRENTS, create_simulation_config, simulate_signal

RUN_COUNT = 3


def measure_command(title, *arguments):
    """Run `motord` with `arguments` `RUN_COUNT` times, and print its wall-clock and CPU time."""
    times_s, initial_times = [], os.times()
    for _ in range(RUN_COUNT):
        start_s = time.perf_counter()
        command = [sys.executable, "-m", "motord", *map(str, arguments)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        times_s.append(time.perf_counter() - start_s)
    cpu_s = (sum(os.times()[2:4]) - sum(initial_times[2:4])) / RUN_COUNT
    print(f"{title}: {min(times_s):.1f} to {max(times_s):.1f} s, CPU {cpu_s:.1f} s", flush=True)


def measure_monthly_report(directory, motor_count):
    """Time `motord report` with every history tier full, and 200 verdict changes per motor."""
    profiles = {
        f"pump-{number}": profile for number, profile in zip(range(motor_count), cycle(PROFILES))
    }
    config = write_month_of_history(directory, profiles, TIERS, changes=200)
    outputs = "--out", directory / "month.html", "--csv", directory / "month.csv"
    measure_command(f"a month of {motor_count} motors", "report", "-c", config, *outputs)


def measure_route_analysis(directory, recording_count, suffix):
    """Time `motord analyze` on a directory of recordings, each 10 s of three currents at 10 kHz."""
    for survey in "earlier", "now":
        (directory / survey).mkdir()
    for seed in range(recording_count):
        faults = [{"type": "rotor_bar"}] * (seed % 10 == 0)
        signal = simulate_signal(create_simulation_config(*faults, rate_hz=10_000, seed=seed), 10)
        write_recording(
            path := directory / "now" / f"m{seed}{suffix}", 10_000, THREE_CURRENTS, [signal]
        )
        (directory / "earlier" / path.name).hardlink_to(path)
    analyze = "analyze", directory / "now", "--poles", 4, "--csv", directory / "route.csv"
    measure_command(f"a route of {recording_count} {suffix} files", *analyze)
    measure_command("  against as many earlier ones", *analyze, "--against", directory / "earlier")


if __name__ == "__main__":
    requested_names = sys.argv[1:] or ["route", "month"]
    for name, job, *size in (
        ("route", measure_route_analysis, 10, ".motord"),
        ("route", measure_route_analysis, 100, ".motord"),
        ("route", measure_route_analysis, 100, ".csv"),
        ("month", measure_monthly_report, 20),
        ("month", measure_monthly_report, 200),
    ):
        if name in requested_names:
            with tempfile.TemporaryDirectory() as temp_directory:
                job(Path(temp_directory), *size)
