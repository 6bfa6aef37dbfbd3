"""Measures the signal impairment at which diagnosis fails, and the outcome beyond it."""

import numpy as np

from motord_models.training.population import TESTING, create_nameplate_motor, draw_fault
from tests.scenarios.faults import classify_outcome
from tests.signals import diagnose_signal, simulate_signal

SECONDS = 14
CASES = {"healthy": None, "stator_turn": 0.1, "rotor_bar": 2, "eccentricity": 0.6}
LEVELS = {
    "noise": (0.01, 0.03, 0.1, 0.3, 1),
    "clipped at": (0.95, 0.8, 0.5, 0.2),
    "seconds": (8, 5, 3, 1, 0.3),
    "adc_bits": (10, 8, 6, 4, 2),
    "rate_hz": (1000, 700, 500, 300),
}


def run_degraded_case(impairment, level, fault_type, case_index):
    """Simulate `fault_type` with `impairment` at `level`, and return the outcome label."""
    rng = TESTING.create_rng(4, list(CASES).index(fault_type), case_index)
    seconds = level if impairment == "seconds" else SECONDS
    start_s = seconds * 0.55 if fault_type == "stator_turn" else 0
    faults = (
        [draw_fault(rng, fault_type, CASES[fault_type], start_s=start_s)]
        if CASES[fault_type]
        else []
    )
    settings = {impairment: level} if impairment in ("noise", "adc_bits", "rate_hz") else {}
    simulation_config = TESTING.draw_motor(
        rng,
        faults=faults,
        load=rng.uniform(0.5, 1),
        full_scale=3,
        supply="mains",
        rated_slip=rng.uniform(0.015, 0.06),
        **settings,
    )
    signal = simulate_signal(simulation_config, SECONDS)[
        :, : round(seconds * simulation_config.rate_hz)
    ]
    if impairment == "clipped at":
        clip_level = level * np.abs(signal[:, :2000]).max()
        signal = signal.clip(-clip_level, clip_level)
    last = diagnose_signal(
        signal, simulation_config.rate_hz, create_nameplate_motor(simulation_config)
    )[-1]
    return (
        "not assessed"
        if last.condition == "unknown"
        else classify_outcome(simulation_config, last.faults, last)
    )
