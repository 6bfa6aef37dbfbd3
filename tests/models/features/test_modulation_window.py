"""The modulation history and its windows, on signals whose components are known exactly."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from motord_models.dsp.envelope import DemodulatedSignal
from motord_models.dsp.history import ModulationHistory
from motord_models.dsp.spectrum import to_decibels
from motord_models.features.spectral.speed import estimate_speed
from motord_models.features.spectral.window import ModulationWindow
from motord_models.motor import Motor

TIME_S = np.arange(40_001) / 1000


def create_history(vector, sizes=(5,)):
    envelope, phase_steps = abs(vector[1:]), np.angle(vector[1:] * vector[:-1].conj())
    history, start = ModulationHistory(200, 1000, [2]), 0
    while start < len(envelope):
        for steps in sizes:
            part = slice(start, start := start + 200 * steps)
            if len(envelope[part]):
                history.append_steps(
                    DemodulatedSignal(*np.float32([envelope[part], phase_steps[part]])), None
                )
    return history


def synthesize_current(slip_hz, supply_hz=50.0, level=1.0, sideband_db=-45):
    """Return a current whose lower sideband and shaft component follow the slip and the supply."""
    supply_rad, slip_rad = (
        2 * np.pi * np.cumsum(hz + 0 * TIME_S) / 1000 for hz in (supply_hz, slip_hz)
    )
    shaft = 0.002 * np.cos((supply_rad - slip_rad) / 2)
    noise = np.random.default_rng(0).normal(0, 0.001, len(TIME_S))
    return (
        np.exp(1j * supply_rad)
        * (level + shaft + 10 ** (sideband_db / 20) * np.exp(-2j * slip_rad))
        + noise
    )


@pytest.mark.slow
@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.floats(0.15, 4), st.floats(25, 90))
def test_a_lower_sideband_is_half_amplitude_and_half_phase_in_quadrature(slip_hz, supply_hz):
    window = ModulationWindow(create_history(synthesize_current(slip_hz, supply_hz)), 30, 5.5)
    (peak,) = window.baseband.find_peaks(0.2, 9)
    assert peak.frequency_hz == pytest.approx(2 * slip_hz, abs=0.005)
    assert [to_decibels(abs(peak.amplitude)), to_decibels(abs(peak.phase))] == pytest.approx(
        [-51, -51], abs=0.8
    )
    assert peak.angle_deg == pytest.approx(90, abs=4)
    assert estimate_speed(window, Motor(poles=4), None, None).slip_hz == pytest.approx(
        slip_hz, abs=0.01
    )


def test_peaks_stay_sharp_while_load_and_supply_frequency_fluctuate():
    torque = 1 + 0.2 * np.sin(2 * np.pi * 0.07 * TIME_S) + 0.1 * np.sin(2 * np.pi * 0.19 * TIME_S)
    level = np.hypot(0.5, 0.866 * torque)
    vector = synthesize_current(torque, 42 + np.sin(2 * np.pi * 0.03 * TIME_S), level)
    window = ModulationWindow(create_history(vector), 36, 3)
    speed = estimate_speed(window, Motor(poles=4), None, None)
    (peak,) = window.baseband.find_peaks(1.5, 2.5)
    assert to_decibels(abs(peak.amplitude)) == pytest.approx(-51, abs=1.5)
    assert speed.slip_hz * window.slip_now == pytest.approx(torque[-1200:-200].mean(), rel=0.03)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 50), min_size=1, max_size=8))
def test_history_is_independent_of_chunk_size(sizes):
    vector = synthesize_current(1.0)
    whole, chunked = (
        create_history(vector, step_counts).get_latest_points(1500)[[0, 2, 4, 5]]
        for step_counts in ((5,), (5, *sizes))
    )
    np.testing.assert_allclose(chunked, whole, atol=2e-3, rtol=1e-4)
