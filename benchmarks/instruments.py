"""Prints the figures of docs/speed.md for the emulated instruments, in about two minutes."""

import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np

from motord.acquisition.reader import SourceReader
from motord_drivers.dsox3024a.settings import Dsox3024aSettings
from motord_drivers.usb1208fs import scan
from motord_drivers.usb1208fs.settings import Usb1208fsSettings
from tests.broker import Broker, Subscriber, wait_until
from tests.emulators.daq import Daq
from tests.emulators.libuldaq import emulate_libuldaq
from tests.emulators.rig import DAQ_ONLY, SCOPE_ONLY, open_rig
from tests.emulators.scope import Scope
from tests.emulators.signals import (
    compute_phasors,
    concatenate_blocks,
    create_three_phase_signal,
    open_source,
    read_blocks,
)

# Long enough to reach the maximum retry backoff, and spread over one retry interval.
OUTAGES_S = (20, 21, 22, 23, 24, 25, 26, 27)


def measure_negative_sequence_ratio(rate_hz):
    """Return the negative- to positive-sequence ratio of a balanced signal read by the DAQ."""
    with (
        emulate_libuldaq(Daq(create_three_phase_signal(5))),
        open_source(Usb1208fsSettings(rate_hz=rate_hz), range(4)) as (source, stream),
    ):
        phase_phasors = compute_phasors(
            concatenate_blocks(read_blocks(source, 2 * rate_hz))[:3], stream.rate_hz
        )
    rotation = np.exp(2j * np.pi / 3) ** np.arange(3)
    return abs(phase_phasors @ rotation.conj()) / abs(phase_phasors @ rotation)


def measure_recovery_s(settings, inject_fault, clear_fault, outage_s):
    """Inject a fault for `outage_s`, and return the seconds from clearing it to a new session."""
    acquisition = SourceReader("instrument", settings.create_source([1]), lambda: None)
    acquisition.start()
    wait_until(lambda: acquisition.session)
    inject_fault()
    time.sleep(outage_s)
    assert acquisition.failure
    clear_fault()
    cleared_at = time.monotonic()
    wait_until(lambda: acquisition.session)
    elapsed_s = time.monotonic() - cleared_at
    acquisition.stop()
    acquisition.join(10)
    return elapsed_s


def measure_daq_recovery_s(daq, outage_s):
    return measure_recovery_s(
        Usb1208fsSettings(serial=daq.serial), daq.disconnect_cable, daq.connect_cable, outage_s
    )


def measure_scope_recovery_s(fault, outage_s):
    with Scope(create_three_phase_signal()) as scope:
        steps = scope.disconnect_cable, scope.connect_cable
        if fault != "unplugged":
            steps = lambda: setattr(scope, "fault", fault), lambda: setattr(scope, "fault", None)
        return measure_recovery_s(Dsox3024aSettings(address=scope.address), *steps, outage_s)


def block_daq_library(daq):
    """Block the emulated vendor library for 4 s, during which the driver cannot report an error."""
    released = threading.Event()
    daq.clock = lambda: released.wait() and time.monotonic()
    threading.Timer(4, released.set).start()


FAULTS = {
    "DAQ unplugged": (DAQ_ONLY, lambda rig: rig.daq.disconnect_cable()),
    "DAQ silent": (DAQ_ONLY, lambda rig: setattr(rig.daq, "fault", "stalled")),
    "DAQ library hung": (DAQ_ONLY, lambda rig: block_daq_library(rig.daq)),
    "scope silent": (SCOPE_ONLY, lambda rig: setattr(rig.scope, "fault", "silent")),
}


def measure_detection_latency_s(wiring, inject_fault, delay_s):
    """Return the seconds from `inject_fault` until an MQTT subscriber receives `unknown`."""
    topic = "motord/line-3/pump-7/condition"
    with (
        tempfile.TemporaryDirectory() as directory,
        Broker(directory) as broker,
        Subscriber(broker.port, topic) as subscriber,
        open_rig(Path(directory), broker.port) as rig,
    ):
        rig.write_config(wiring)
        with rig.run_service():
            subscriber.wait_for_payload(topic, lambda payload: payload["condition"] == "healthy")
            time.sleep(delay_s)
            subscriber.messages.clear()
            injected_at = time.time()
            inject_fault(rig)
            subscriber.wait_for_payload(topic, lambda payload: payload["condition"] == "unknown")
        unknown_message = next(m for m in subscriber.messages if m.json["condition"] == "unknown")
    return unknown_message.received_at - injected_at


def report_detection_latency():
    """Print the maximum time for each instrument fault to be published as `unknown`."""
    for name, (wiring, inject_fault) in FAULTS.items():
        # The delays span one period of the service's supervision loop.
        times_s = [
            measure_detection_latency_s(wiring, inject_fault, delay_s)
            for delay_s in (0, 0.06, 0.12, 0.18)
        ]
        print(f"{name}: unknown within {max(times_s):.2f} s")


def report_cpu_time():
    """Print each driver's reader-thread CPU time. The DAQ's includes its emulator."""
    with (
        emulate_libuldaq(Daq(lambda _, t: 0 * t)),
        open_source(Usb1208fsSettings(), range(4)) as (daq, _),
    ):
        start_s = time.thread_time()
        read_blocks(daq, 50_000)
        print(f"DAQ, 4 x 10 kHz: {(time.thread_time() - start_s) / 5:.1%} of a core")
    with (
        Scope(create_three_phase_signal(), speed=1000, memory_points=2_000_000) as emulated,
        open_source(Dsox3024aSettings(address=emulated.address), [1, 2, 3, 4]) as (scope, _),
    ):
        start_s = time.thread_time()
        read_blocks(scope)
        print(f"scope, 4 x 1 Mpts: {time.thread_time() - start_s:.2f} s a capture")


def main():
    uncorrected = np.tile(scan.design_skew_taps(1), (4, 1))
    for rate_hz in 1000, 10_000:
        with mock.patch.object(scan, "design_skew_taps", return_value=uncorrected):
            uncorrected_ratio = measure_negative_sequence_ratio(rate_hz)
        print(
            f"skew at {rate_hz} Hz: {uncorrected_ratio:.4%}, "
            f"corrected {measure_negative_sequence_ratio(rate_hz):.4%}"
        )
    report_cpu_time()
    report_detection_latency()
    daqs = [Daq(create_three_phase_signal(), serial=f"A{outage_s}") for outage_s in OUTAGES_S]
    with ThreadPoolExecutor(32) as pool, emulate_libuldaq(*daqs):
        runs = {"DAQ unplugged": pool.map(measure_daq_recovery_s, daqs, OUTAGES_S)}
        for fault in "unplugged", "silent", "truncated":
            runs[f"scope {fault}"] = pool.map(
                measure_scope_recovery_s, [fault] * len(daqs), OUTAGES_S
            )
        for name, times_s in runs.items():
            print(f"{name}: data again within {max(times_s):.1f} s")


if __name__ == "__main__":
    main()
