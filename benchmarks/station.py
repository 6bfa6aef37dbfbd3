"""Simulate a healthy day of the example station, and then each machine's own faults.

python -m benchmarks.station [--minutes 1440] [--motor NAME] [--seed N]
"""

import argparse

from tests.scenarios.station import (
    FAULT_START_S,
    FAULTS_BY_MOTOR,
    is_correct_diagnosis,
    run_machine,
)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=1440, help="duration of the healthy run")
    parser.add_argument("--motor", action="append", choices=FAULTS_BY_MOTOR)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    seconds, error_count = round(60 * options.minutes), 0
    for name in options.motor or FAULTS_BY_MOTOR:
        healthy_run, raised_by_fault = run_machine(name, seconds, options.seed)
        print(
            f"{name}: ran {healthy_run.running_s} s of {seconds}, "
            f"healthy for {healthy_run.healthy_s} s"
        )
        rows = [("healthy", not healthy_run.raised, healthy_run.raised)] + [
            (fault.location or fault.type, is_correct_diagnosis(fault, raised), raised)
            for fault, raised in raised_by_fault.items()
        ]
        for title, is_correct, raised in rows:
            error_count += not is_correct
            summary = ", ".join(map(str, raised)) or "nothing raised"
            print(f"  {'ok' if is_correct else 'WRONG':5} {title}: {summary}", flush=True)
    print(f"{error_count} wrong. Each fault starts at {FAULT_START_S} s.")
    raise SystemExit(bool(error_count))


if __name__ == "__main__":
    main()
