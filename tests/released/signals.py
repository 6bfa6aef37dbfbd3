"""The signals behind the stored fixtures. A change here invalidates them, so only add to it.

They come from NumPy alone, so that the simulator is free to change.
"""

from itertools import product

import numpy as np

CURRENTS, VOLTAGES = ("ia", "ib", "ic"), ("va", "vb", "vc")
RATE_HZ, VIBRATION_RATE_HZ = 2000, 8000
SLIP, POLE_PAIRS = 0.04, 2

SENSORS = {
    "one_current": ("ia",),
    "two_currents": ("ia", "ib"),
    "three_currents": CURRENTS,
    "voltages": (*CURRENTS, *VOLTAGES),
    "flux": ("flux",),
    "torque_and_flux": (*CURRENTS, "torque", "flux"),
    "vibration": ("vibration",),
    "everything": (*CURRENTS, *VOLTAGES, "torque", "flux", "vibration"),
}
CONDITIONS = {
    "sound": {},
    "drive": {"supply_hz": 33.0, "sidebands": 0.01},
    "unbalanced": {"negative": 0.12j, "negative_volts": 0.025j},
    "short": {"negative": 0.15, "third": 0.03},
    "sudden_short": {"negative": 0.15, "third": 0.03, "onset_fraction": 0.6},
    "sidebands": {"sidebands": 0.02},
    "shaft_line": {"shaft_line": 0.03},
    "slow_modulation": {"modulation": 0.05},
    "bearing": {"impacts": 1.0},
    "mixed": {"supply_hz": 60.0, "negative": -0.05, "sidebands": 0.01, "shaft_line": 0.02},
    "clipped": {"damage": "clipped"},
    "reversed_clamp": {"damage": "reversed_clamp"},
    "reversed_order": {"damage": "reversed_order", "negative": 0.1j},
    "lost_phase": {"damage": "lost_phase"},
    "stopped": {"damage": "stopped"},
}
ENVELOPE_CASES = list(product(SENSORS, (1, 4, 10), CONDITIONS))
WINDOW_CASES = [
    (front_end, sensors, rate_hz)
    for front_end in ("raw-1", "spectrum-1", "spectrogram-1", "orders-1", "traits-1")
    for sensors, rate_hz in (("three_currents", 4000), ("vibration", 8000), ("everything", 10_000))
    if (front_end, sensors) != ("spectrum-1", "everything")
]

# The classes of the stored models.
CLASSES = {
    "healthy": {},
    "short_a": {"negative": 0.2, "third": 0.03},
    "short_b": {"negative": -0.1 - 0.17j, "third": 0.03},
}


def generate_motor_signal(
    roles,
    duration_s,
    rate_hz=RATE_HZ,
    *,
    seed=0,
    supply_hz=50.0,
    negative=0.0,
    negative_volts=0.0,
    third=0.0,
    sidebands=0.0,
    shaft_line=0.0,
    modulation=0.0,
    impacts=0.0,
    onset_fraction=0.0,
    damage=None,
):
    """Return a row per role for a four-pole motor. Fault sizes are fractions of the fundamental.

    The unbalance and the third harmonic begin at `onset_fraction` of `duration_s`.
    """
    t = np.arange(round(duration_s * rate_hz)) / rate_hz
    angle, shaft_hz = 2 * np.pi * supply_hz * t, supply_hz * (1 - SLIP) / POLE_PAIRS
    shift = 2 * np.pi * np.arange(3)[:, None] / 3
    is_after_onset = np.arange(len(t)) >= round(onset_fraction * len(t))

    def generate_cosine(hz):
        return np.cos(2 * np.pi * hz * t)

    def generate_three_phase(lag, unbalance):
        negative_sequence = (0.003 + is_after_onset * unbalance) * np.exp(
            1j * (angle - lag + shift)
        )
        return (
            np.cos(angle - lag - shift)
            + negative_sequence.real
            + 0.02 * np.cos(5 * (angle - shift))
        )

    envelope_modulation = (
        2 * sidebands * generate_cosine(2 * SLIP * supply_hz)
        + (0.004 + 2 * shaft_line) * generate_cosine(shaft_hz)
        + modulation * generate_cosine(1.7)
    )
    # A short draws more current as well as unbalancing it.
    rise = 0 if negative_volts else is_after_onset * abs(negative)
    currents = generate_three_phase(0.6, negative) + rise * np.cos(angle - 0.6 - shift)
    currents = 2.4 * (
        currents * (1 + envelope_modulation) + is_after_onset * third * np.cos(3 * angle - shift)
    )
    if damage == "clipped":
        currents = np.clip(currents, -1.9, 1.9)
    elif damage == "reversed_clamp":
        currents[1] *= -1
    elif damage == "reversed_order":
        currents = currents[[0, 2, 1]]
    elif damage == "lost_phase":
        currents = np.outer([1.5, -1.5, 0], currents[0])
    ringing = np.exp(-900 * (t % (1 / (3.585 * shaft_hz)))) * generate_cosine(2900)
    signals = {
        **dict(zip(CURRENTS, currents, strict=True)),
        **dict(zip(VOLTAGES, 325 * generate_three_phase(0, negative_volts), strict=True)),
        "torque": 4
        * (1 + envelope_modulation + is_after_onset * abs(negative) * np.cos(2 * angle)),
        "flux": np.cos(angle) * (1 + envelope_modulation)
        + (0.05 + 3 * is_after_onset * third) * np.cos(3 * angle),
        "vibration": 0.05 * generate_cosine(shaft_hz)
        + 0.02 * np.cos(2 * angle)
        + impacts * ringing,
    }
    # Unlike `default_rng`, this generator gives the same numbers in every version of NumPy.
    noise = np.random.RandomState(seed).standard_normal((len(roles), len(t)))
    noise_levels = {"vibration": 0.03, **dict.fromkeys(VOLTAGES, 0.3)}
    noise *= [[noise_levels.get(role, 0.005)] for role in roles]
    rows = np.stack([signals[role] for role in roles]) * (damage != "stopped") + noise
    if damage == "clipped":
        # A converter clips the noise too, which leaves flat tops.
        for row, role in zip(rows, roles, strict=True):
            if role in CURRENTS:
                np.clip(row, -1.85, 1.85, out=row)
    return rows.astype(np.float32)


def create_envelope_case(sensors, duration_s, condition):
    """Return the preprocessing fields, input window and sample rate of an `envelope-1` case."""
    roles = SENSORS[sensors]
    rate_hz = VIBRATION_RATE_HZ if "vibration" in roles else RATE_HZ
    preprocessing_fields = {
        "front_end": "envelope-1",
        "channels": roles,
        "rate_hz": rate_hz,
        "samples": duration_s * rate_hz,
        # Vibration alone is covered both with a known speed and without one.
        "rpm": 1440 if sensors == "vibration" and duration_s != 4 else None,
    }
    return (
        preprocessing_fields,
        generate_motor_signal(roles, duration_s, rate_hz, **CONDITIONS[condition]),
        rate_hz,
    )


def create_window_case(front_end, sensors, rate_hz):
    """Like `create_envelope_case`, for the other front ends. A rate above 4 kHz is resampled."""
    preprocessing_fields = {
        "front_end": front_end,
        "channels": SENSORS[sensors],
        "rate_hz": 4000,
        "samples": 1600 if front_end in ("spectrogram-1", "traits-1") else 400,
    }
    duration_s = preprocessing_fields["samples"] / preprocessing_fields["rate_hz"]
    faults = CONDITIONS["mixed"] | CONDITIONS["bearing"]
    return (
        preprocessing_fields,
        generate_motor_signal(SENSORS[sensors], duration_s, rate_hz, **faults),
        rate_hz,
    )


def format_case_name(case):
    return "-".join(map(str, case))


def generate_class_signal(label, seed=9, duration_s=3):
    """Return the three currents of a motor in the training class `label`."""
    return generate_motor_signal(CURRENTS, duration_s, seed=seed, **CLASSES[label])


def generate_plant_signal(duration_s, healthy_s):
    """Return six currents. After `healthy_s`, the pump has a short and the fan loses a phase."""
    pump = generate_motor_signal(
        CURRENTS, duration_s, **CONDITIONS["short"], onset_fraction=healthy_s / duration_s
    )
    fan = generate_motor_signal(CURRENTS, duration_s, seed=1)
    single_phased = generate_motor_signal(CURRENTS, duration_s, seed=1, damage="lost_phase")
    fan[:, healthy_s * RATE_HZ :] = single_phased[:, healthy_s * RATE_HZ :]
    return np.vstack([pump, fan])
