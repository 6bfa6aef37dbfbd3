"""Run one motor through a 24-hour broker outage, faster than real time, then drain the outbox.

python -m benchmarks.endurance [HOURS]
"""

import json
import logging
import sys
import tempfile
import time
from itertools import count
from pathlib import Path

import psutil

from tests.broker import Broker, Subscriber, wait_until
from tests.daemon.daemon_process import create_motor_table
from tests.daemon.in_process_service import create_unpaced_source, generate_currents, run_service

RATE_HZ = 10_000


def run_benchmark(directory, hours):
    """Print resource usage during `hours` of signal with no broker, and after it restarts."""
    process, total_s = psutil.Process(), round(hours * 3600)

    def iter_signal_seconds():
        """Yield (second, currents) without delay up to `total_s`, and then in real time."""
        for second in count():
            if second >= total_s:
                time.sleep(1)
            yield second, generate_currents(RATE_HZ)

    def print_resource_usage(label):
        state = service.view.get_snapshot()
        size = sum(path.stat().st_size for path in (directory / "state").glob("state.db*"))
        print(
            f"{label:>10}: {process.memory_info().rss / 1e6:6.1f} MB RSS, "
            f"{process.num_threads()} threads, {process.num_fds()} handles, "
            f"{state.outbox_verdicts} verdicts in the outbox ({state.outbox_bytes / 1e6:.1f} MB), "
            f"database {size / 1e6:.1f} MB, {state.sources['rig'].gaps} gaps",
            flush=True,
        )

    condition_times, verdict_counter = [], [0]

    def handle_message(client, userdata, message):
        """Record each condition's arrival time, and assert that verdicts arrive in sequence."""
        if message.topic.endswith("/condition"):
            condition_times.append(time.time())
        elif message.topic.endswith("/verdict"):
            verdict_counter[0] += 1
            assert json.loads(message.payload)["seq"] == verdict_counter[0]

    with Broker(directory) as broker, Subscriber(broker.port) as subscriber:
        subscriber.client.on_message = handle_message
        broker.stop()
        rig = {"rig": create_unpaced_source(iter_signal_seconds(), RATE_HZ)}
        motors = {
            "pump": create_motor_table(
                channels=range(4), rated_hz=50, rated_rpm=1410, rated_amps=1.9
            )
        }
        with run_service(directory, port=broker.port, sources=rig, motors=motors) as service:
            for eighth in range(1, 9):
                while service.view.get_snapshot().verdicts < total_s * eighth // 8:
                    time.sleep(0.5)
                print_resource_usage(f"{hours * eighth / 8:g} h")
            restart_time = time.time()
            broker.start()
            print(
                f"condition {wait_until(lambda: condition_times)[0] - restart_time:.2f} s "
                "after the restart"
            )
            for quarter in range(1, 5):
                expected_count = total_s * quarter // 4
                wait_until(
                    lambda expected_count=expected_count: verdict_counter[0] >= expected_count,
                    "the backlog, in order",
                    total_s / 100,
                )
                print_resource_usage(f"{25 * quarter} % sent")
            print(f"drained at {total_s / (time.time() - restart_time):.0f} verdicts a second")


if __name__ == "__main__":
    logging.basicConfig()
    with tempfile.TemporaryDirectory() as temp_directory:
        run_benchmark(Path(temp_directory), float(sys.argv[1]) if sys.argv[1:] else 24)
