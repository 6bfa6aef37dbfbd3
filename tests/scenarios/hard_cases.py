"""Cases that other open-source tools misdiagnose, synthesised from sinusoids, not the simulator."""

import numpy as np

from motord_models.motor import Motor
from tests.signals import THREE_CURRENTS, diagnose_signal

RATE_HZ, SECONDS, SLIP = 10_000, 10, 0.035
MOTOR = Motor(poles=4)


def generate_currents(
    seed, supply_hz=50.0, drift_hz=0.0, bars_db=None, oscillation_hz=None, negative_sequence=0.0
):
    """Return three phase currents, optionally with pole-pass sidebands at `bars_db`.

    `drift_hz` is the supply frequency deviation, `oscillation_hz` the frequency of a 5 % load
    oscillation, and `negative_sequence` a fraction of the fundamental.
    """
    rng = np.random.default_rng(seed)
    time_s = np.arange(RATE_HZ * SECONDS) / RATE_HZ
    angle = 2 * np.pi * supply_hz * time_s + drift_hz / 0.13 * np.sin(2 * np.pi * 0.13 * time_s)
    vector = np.exp(1j * angle) * (1 + 0.003 * np.cos((1 - SLIP) / 2 * angle))
    if bars_db:
        # The speed's ripple makes the upper sideband, which cancels part of the lower's amplitude.
        beat = np.exp(1j * (2 * SLIP * angle + rng.uniform(0, 2 * np.pi)))
        upper = -rng.uniform(0.3, 0.9) * np.exp(1j * rng.uniform(0.2, 1))
        vector += 10 ** (bars_db / 20) * np.exp(1j * angle) * (1 / beat + upper * beat)
    if oscillation_hz:
        vector *= 1 + 0.05 * np.sin(2 * np.pi * oscillation_hz * time_s)
    vector += negative_sequence * np.exp(-1j * angle) + 0.02 * np.exp(-5j * angle)
    phases = np.real(vector * np.exp(-2j * np.pi / 3 * np.arange(3))[:, None])
    return 10 * phases + 0.02 * rng.standard_normal(phases.shape)


def _apply_change(signal, change):
    """Apply the in-place function `change` to `signal`, and return `signal`."""
    change(signal)
    return signal


def _open_phase(signal):
    """Modify `signal` in place to simulate an open phase A (single-phasing)."""
    signal[:] = [0 * signal[0], signal[1] - signal[2], signal[2] - signal[1]]


def _is_healthy(verdicts):
    return verdicts[-1].condition == "healthy" and not any(v.faults for v in verdicts)


def _match_only_fault(fault_type):
    """Return a predicate for a verdict list in which `fault_type` is the only fault raised."""
    return lambda verdicts: {f.type for v in verdicts for f in v.faults} == {fault_type}


def _is_unknown(verdicts):
    return all(verdict.condition == "unknown" for verdict in verdicts)


def _is_unbalance_not_assessed(verdicts):
    return "5%" in verdicts[-1].not_assessed.get("unbalance", "") and not verdicts[-1].faults


# By name: signal generator, expected result, its predicate, and whether one current suffices.
CASES = {
    "Healthy, supply 49.9 to 50.1 Hz": (
        lambda seed: generate_currents(seed, 49.9 + 0.2 * (seed % 20) / 19),
        "healthy", _is_healthy, True,
    ),
    "Healthy, supply wandering by 0.02 Hz": (
        lambda seed: generate_currents(seed, drift_hz=0.02), "healthy", _is_healthy, True,
    ),
    "Sidebands at -45 dB": (
        lambda seed: generate_currents(seed, bars_db=-45),
        "`rotor_bar`", _match_only_fault("rotor_bar"), True,
    ),
    "Stopped": (
        lambda seed: np.random.default_rng(seed).normal(0, 0.02, (3, RATE_HZ * SECONDS)),
        "unknown", _is_unknown, True,
    ),
    "Healthy at an undeclared 30 Hz": (
        lambda seed: generate_currents(seed, 30), "healthy", _is_healthy, True,
    ),
    "One phase open": (
        lambda seed: _apply_change(generate_currents(seed), _open_phase),
        "`phase_loss`", _match_only_fault("phase_loss"), False,
    ),
    "One clamp dead": (
        lambda seed: _apply_change(generate_currents(seed), lambda signal: signal[0].fill(0)),
        "unknown", _is_unknown, True,
    ),
    "Steady 5 % negative sequence": (
        lambda seed: generate_currents(seed, negative_sequence=0.05),
        "reported under `not_assessed`", _is_unbalance_not_assessed, False,
    ),
    "Load oscillating at 2 or 3 Hz": (
        lambda seed: generate_currents(seed, oscillation_hz=2 + seed % 2),
        "healthy: it is the machine's signature", _is_healthy, True,
    ),
    "One NaN": (
        lambda seed: _apply_change(
            generate_currents(seed), lambda signal: signal.put(4000 * seed + 77, np.nan)
        ),
        "healthy", _is_healthy, True,
    ),
}  # fmt: skip


def run_case(name, seed):
    """Return whether case `name` passes with three currents and, if supported, with one."""
    generate_signal, _, is_correct, supports_one_current = CASES[name]
    signal = generate_signal(seed)
    counts = (3, 1) if supports_one_current else (3,)
    return all(
        is_correct(diagnose_signal(signal[:n], RATE_HZ, MOTOR, THREE_CURRENTS[:n])) for n in counts
    )
