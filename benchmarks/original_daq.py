"""Streams the emulated original USB-1208FS through the service, then unplugs and replugs it.

python -m benchmarks.original_daq [SECONDS]
"""

import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.broker import Broker, Subscriber
from tests.emulators.libusb import OriginalDaq
from tests.emulators.rig import DAQ_ONLY, open_rig

TOPIC = "motord/line-3/pump-7/verdict"


def measure_transition_s(subscriber, action, condition):
    """Call `action`, and return the seconds until a verdict with `condition` is received."""
    subscriber.messages.clear()
    started_s = time.monotonic()
    action()
    subscriber.wait_for_payload(TOPIC, lambda payload: payload["condition"] == condition)
    return time.monotonic() - started_s


def main(duration_s=600):
    with (
        tempfile.TemporaryDirectory() as directory,
        Broker(directory) as broker,
        Subscriber(broker.port, TOPIC) as subscriber,
        open_rig(Path(directory), broker.port, OriginalDaq) as rig,
    ):
        rig.write_config(DAQ_ONLY)
        with rig.run_service() as service:
            subscriber.wait_for_payload(TOPIC, lambda payload: payload["condition"] == "healthy")
            subscriber.messages.clear()
            started_cpu_s = time.process_time()
            for elapsed_s in range(10, duration_s + 1, 10):
                time.sleep(10)
                print(f"{elapsed_s} s: {service.view.get_snapshot().sources['daq']}", flush=True)
            print(
                f"CPU, with the emulator: {(time.process_time() - started_cpu_s) / duration_s:.1%}"
            )
            print(
                "verdicts:", Counter(message.json["condition"] for message in subscriber.messages)
            )
            unknown_s = measure_transition_s(subscriber, rig.daq.disconnect_cable, "unknown")
            time.sleep(10)
            healthy_s = measure_transition_s(subscriber, rig.daq.connect_cable, "healthy")
            print(f"unplugged: unknown after {unknown_s:.2f} s")
            print(f"replugged: healthy after {healthy_s:.2f} s")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
