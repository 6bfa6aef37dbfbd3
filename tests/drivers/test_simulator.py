"""The simulator, measured with plain NumPy and not with the code that it is used to test."""

from itertools import islice

import numpy as np
import pytest
from pydantic import ValidationError

from motord_drivers.errors import InputError
from motord_drivers.signals import ROLES
from motord_drivers.simulator.waveforms import simulate_signals
from tests.signals import create_simulation_config, simulate_signal

ROTATION_120 = np.exp(2j * np.pi / 3)
IDEAL_CONDITIONS = {"wander_hz": 0, "supply_unbalance": 0, "gain_error": 0}


def compute_sequence_components(currents, rate_hz=2000, supply_hz=50):
    """Return the positive- and negative-sequence RMS phasors of three-phase `currents`."""
    carrier = np.exp(-2j * np.pi * supply_hz * np.arange(currents.shape[1]) / rate_hz)
    a, b, c = (currents * carrier).mean(axis=1) * 2**0.5
    return (a + ROTATION_120 * b + ROTATION_120**2 * c) / 3, (
        a + ROTATION_120**2 * b + ROTATION_120 * c
    ) / 3


def find_envelope_peak(currents, low_hz, high_hz):
    """Return (Hz, dB) of the highest Park's vector modulus peak from `low_hz` to `high_hz`."""
    modulus = abs(currents[0] + ROTATION_120 * currents[1] + ROTATION_120**2 * currents[2])
    window = np.hanning(len(modulus))
    levels = abs(np.fft.rfft((modulus / modulus.mean() - 1) * window, 200_000)) / window.sum()
    peak = round(low_hz * 100) + levels[round(low_hz * 100) : round(high_hz * 100)].argmax()
    return peak / 100, 20 * np.log10(levels[peak])


@pytest.mark.slow
def test_simulator_matches_nameplate_at_rated_load():
    signal = simulate_signal(
        create_simulation_config(load=1, **IDEAL_CONDITIONS), 10, ("ia", "ib", "ic", "torque", "va")
    )
    assert abs(compute_sequence_components(signal[:3])[0]) == pytest.approx(1.9, rel=0.01)
    assert 60 * find_envelope_peak(signal[:3], 22, 25)[0] == pytest.approx(1410, abs=1)
    assert signal[4].std() == pytest.approx(415 / 3**0.5, rel=0.01)
    shaft_w, input_w = signal[3].mean() * 1410 * np.pi / 30, 3 * (signal[0] * signal[4]).mean()
    assert 0.7 < shaft_w / input_w < 0.92


@pytest.mark.parametrize(
    ("load", "bar_count", "measured_db"),
    [(0.7, 1, -48), (0.7, 2, -41), (0.115, 1, -55), (0.115, 2, -47)],
)
def test_broken_bar_sideband_level_matches_public_recordings(load, bar_count, measured_db):
    """At the loads whose slips are in the ratio of the recordings' 4 % and 0.6 %."""
    configs = (
        create_simulation_config({"type": "rotor_bar", "severity": bar_count}, load=load, seed=n)
        for n in range(9)
    )
    levels = [find_envelope_peak(simulate_signal(config, 10), 0.3, 6)[1] for config in configs]
    assert np.median(levels) == pytest.approx(measured_db, abs=4)


@pytest.mark.parametrize(
    ("turn_fraction", "measured_change"), [(0.1, 0.09), (0.2, 0.18), (0.4, 0.29)]
)
def test_inter_turn_short_unbalance_range_covers_public_recordings(turn_fraction, measured_change):
    changes = []
    for seed in range(40):
        short = {"type": "stator_turn", "severity": turn_fraction, "start_s": 1}
        signal = simulate_signal(
            create_simulation_config(short, load=0.6, seed=seed, **IDEAL_CONDITIONS), 2
        )
        healthy_ratio, faulty_ratio = (
            np.divide(*compute_sequence_components(half)[::-1])
            for half in np.split(signal, 2, axis=1)
        )
        changes.append(abs(faulty_ratio - healthy_ratio))
    assert 0.9 * min(changes) < measured_change < max(changes)


def measure_am_and_pm(currents, low_hz, high_hz):
    """Return the combined AM and PM level in dB, and the angle from AM to PM in degrees.

    Both are measured at the strongest modulation frequency from `low_hz` to `high_hz`.
    """
    vector = currents[0] + ROTATION_120 * currents[1] + ROTATION_120**2 * currents[2]
    window, time = np.hanning(len(vector)), np.arange(len(vector))
    angle = np.unwrap(np.angle(vector))
    modulations = (
        np.log(abs(vector) / abs(vector).mean()),
        angle - np.polyval(np.polyfit(time, angle, 5), time),
    )
    bins = np.fft.rfft(modulations * window, 200_000)[:, round(100 * low_hz) : round(100 * high_hz)]
    amplitude, phase = bins[:, np.hypot(*abs(bins)).argmax()] / window.sum()
    return 20 * np.log10(np.hypot(abs(amplitude), abs(phase))), np.angle(
        phase / amplitude, deg=True
    )


def test_rotor_and_load_modulation_angles_match_measurements():
    broken_bar_config = create_simulation_config(
        {"type": "rotor_bar", "severity": 1}, rated_slip=0.04, load=1, **IDEAL_CONDITIONS
    )
    level_db, angle_deg = measure_am_and_pm(simulate_signal(broken_bar_config, 10), 1, 6)
    assert -45 < level_db < -38
    assert 133 < angle_deg % 360 < 197
    oscillation_config = create_simulation_config(
        {"type": "load_oscillation", "severity": 0.05, "frequency_hz": 3}, **IDEAL_CONDITIONS
    )
    assert abs(measure_am_and_pm(simulate_signal(oscillation_config, 10), 2.5, 3.5)[1]) < 46


def test_vector_control_shifts_short_unbalance_from_current_to_voltage():
    def measure_unbalances(supply):
        short = {"type": "stator_turn", "severity": 0.05}
        signal = simulate_signal(
            create_simulation_config(short, supply=supply, supply_hz=40, **IDEAL_CONDITIONS),
            4,
            ROLES[:6],
        )
        peak_hz = abs(np.fft.rfft(signal[0], 2_000_000)).argmax() / 1000
        return [
            abs(np.divide(*compute_sequence_components(rows, 2000, peak_hz)[::-1]))
            for rows in np.split(signal, 2)
        ]

    (amps, volts), (vector_amps, vector_volts) = (
        measure_unbalances("drive"),
        measure_unbalances("vector_drive"),
    )
    assert vector_amps < amps / 2
    assert vector_volts > 0.005 > 2 * volts


@pytest.mark.parametrize("supply", ["mains", "vector_drive"])
def test_compiled_and_uncompiled_signals_match(supply):
    config = create_simulation_config(
        {"type": "rotor_bar"}, {"type": "stator_turn"}, supply=supply, stops=[(0.5, 1)]
    )
    uncompiled = np.hstack(list(islice(simulate_signals(config, ROLES[:3]), 2)))
    np.testing.assert_allclose(uncompiled, simulate_signal(config, 2), atol=1e-3)


def test_simulator_draws_inrush_at_start_and_no_current_when_stopped():
    signal = simulate_signal(create_simulation_config(stops=[(1, 2)]), 4)
    assert signal[:, 2100:3900].std() < 0.02
    assert signal[:, 4020:4100].std() > 3 * 1.9


def test_signal_depends_on_seed_and_not_on_other_roles():
    flux_only = simulate_signal(create_simulation_config(), 2, ("flux",))
    np.testing.assert_array_equal(
        flux_only[0], simulate_signal(create_simulation_config(), 2, ("ia", "flux"))[1]
    )
    assert not np.allclose(
        flux_only, simulate_signal(create_simulation_config(seed=1), 2, ("flux",))
    )


def test_simulator_clips_and_quantises_samples():
    signal = simulate_signal(create_simulation_config(full_scale=0.5, adc_bits=4), 1)
    assert signal.max() == pytest.approx(0.5 * 1.9 * 2**0.5)
    assert len(np.unique(signal)) == 17


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"type": "rust"}, "choose from"),
        ({"type": "stator_turn", "severity": 3}, "at most 0.5"),
        ({"type": "bearing", "location": "A"}, "outer_race"),
    ],
)
def test_simulation_config_rejects_unsupported_fault(fault, cause):
    with pytest.raises(ValidationError, match=cause):
        create_simulation_config(fault)


def test_invalid_channel_error_lists_simulator_channels():
    with pytest.raises(InputError, match="4 flux"):
        create_simulation_config().create_source([0, 9])
