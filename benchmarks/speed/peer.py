"""Times one peer tool on a recording. It runs in the virtual environment from `make peers`."""

import sys
import time

import numpy as np


def main(name, path, rate_hz, rpm, repeats):
    """Print the median CPU seconds of `repeats` diagnoses by tool `name`, after one warm-up run."""
    signal, rate_hz = np.load(path).astype(float), float(rate_hz)
    if name == "statorscope":
        from statorscope import Motor, Recording, diagnose

        def run_diagnosis():
            diagnose(Recording.from_array(signal, rate_hz), Motor(pole_pairs=2))
    else:
        from mcp_server_mcsa.server import run_full_diagnosis

        values = signal.tolist()

        def run_diagnosis():
            run_full_diagnosis(
                signal=values,
                sampling_freq_hz=rate_hz,
                supply_freq_hz=50,
                poles=4,
                rotor_speed_rpm=float(rpm),
            )

    times_s = []
    for _ in range(1 + int(repeats)):
        start_s = time.process_time()
        run_diagnosis()
        times_s.append(time.process_time() - start_s)
    print(np.median(times_s[1:]))


if __name__ == "__main__":
    main(*sys.argv[1:])
