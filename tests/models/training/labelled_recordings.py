"""Labelled recordings of simulated motors, and manifests of them."""

from motord_drivers.files import write_recording
from tests.signals import THREE_CURRENTS, create_simulation_config, simulate_signal

RATE_HZ = 1000
CONDITIONS = {
    "healthy": (),
    "short_a": ({"type": "stator_turn", "severity": 0.15, "location": "A"},),
    "short_b": ({"type": "stator_turn", "severity": 0.15, "location": "B"},),
}


def simulate_currents(label, seed=50, seconds=2, **settings):
    """Return three simulated phase currents for the condition `label`, a key of `CONDITIONS`."""
    simulation_config = create_simulation_config(
        *CONDITIONS[label], **{"rate_hz": RATE_HZ, "seed": seed} | settings
    )
    return simulate_signal(simulation_config, seconds)


def write_manifest(path, rows, header="path,label,group"):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n")
    return path


def record_motors(output_directory, seeds):
    """Write a recording for each of `seeds` in each condition; return (path, label, group) rows."""
    rows = [
        (output_directory / f"{label}{seed}.motord", label, f"motor{seed}")
        for seed in seeds
        for label in CONDITIONS
    ]
    for path, label, group in rows:
        signal = simulate_currents(label, int(group.removeprefix("motor")))
        write_recording(path, RATE_HZ, THREE_CURRENTS, [signal], label=label)
    return rows


def record_bearings(output_directory, seeds):
    """Record the vibration of good and worn bearings; return (path, label, group, rpm) rows."""
    rows = []
    for seed in seeds:
        for label, faults in ("good", ()), ("worn", ({"type": "bearing"},)):
            signal = simulate_signal(
                create_simulation_config(*faults, rate_hz=8000, seed=seed), 2, ("vibration",)
            )
            write_recording(
                path := output_directory / f"{label}{seed}.motord", 8000, ["vibration"], [signal]
            )
            rows.append((path, label, seed, 1432))
    return rows
