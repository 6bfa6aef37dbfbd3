"""The front ends, against SciPy and against signals whose answers are known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import fft, signal

from motord_models.inference.preprocessing import (
    FRONT_ENDS,
    PreprocessingConfig,
    repair_window,
    resample_window,
)
from motord_models.inference.scalar_features import extract_scalar_features
from motord_models.inference.spectral_features import (
    compute_amplitude_spectrum,
    compute_spectrogram,
)
from motord_models.training.datasets.manifest import _slice_windows, read_manifest, select_channels
from tests.signals import THREE_CURRENTS

NOISE = np.random.default_rng(0).standard_normal((2, 100_000), np.float32)


def synthesize_three_phase(rate_hz, negative_sequence_ratio=0j, modulation_depth=0.0, seconds=4):
    """Return three 50 Hz phases with a negative sequence and 3 Hz amplitude modulation."""
    time_s = np.arange(seconds * rate_hz) / rate_hz
    phase_rotations = np.exp(-2j * np.pi / 3 * np.arange(3))[:, None]
    waves = (
        (phase_rotations + negative_sequence_ratio * phase_rotations.conj())
        * np.exp(2j * np.pi * 50 * time_s)
    ).real
    return (waves * (1 + modulation_depth * np.cos(2 * np.pi * 3 * time_s))).astype(np.float32)


def test_amplitude_spectrum_equals_every_tenth_fft_bin():
    expected = np.abs(fft.fft(NOISE.astype(float)))[:, :50_000:10] / 100_000
    np.testing.assert_allclose(compute_amplitude_spectrum(NOISE), expected, atol=1e-7)


def test_amplitude_spectrum_pads_short_window_to_5000_bins():
    expected = np.abs(fft.fft(NOISE[:, :800].astype(float), 10_000))[:, :5000] / 800
    np.testing.assert_allclose(compute_amplitude_spectrum(NOISE[:, :800]), expected, atol=1e-6)


@pytest.mark.parametrize("channels", [("flux", "torque"), ("ia", "ib")])
def test_spectrogram_matches_scipy(channels):
    window = NOISE * np.float32([[1], [0.1]])
    options = {"noverlap": 512, "nfft": 1024, "detrend": False, "mode": "magnitude"}
    levels = 20 * np.log10(signal.spectrogram(window.astype(float), 1, "hann", 1024, **options)[2])
    levels -= levels.max(axis=None if "ia" in channels else (1, 2), keepdims=True)
    expected = np.maximum(levels + 100, 0) * 2.55
    assert expected.shape == (2, 513, 194)
    np.testing.assert_allclose(compute_spectrogram(window, channels), expected, atol=0.2)


def test_resampling_matches_scipy():
    expected = signal.resample(NOISE[:, :9000], 2047, axis=1)
    np.testing.assert_allclose(resample_window(NOISE[:, :9000], 2047), expected, atol=1e-5)


@pytest.mark.parametrize("front_end", sorted(FRONT_ENDS.keys() - {"traits-1"}))
def test_model_input_is_independent_of_sample_rate(front_end):
    preprocessing = PreprocessingConfig(
        front_end=front_end, channels=THREE_CURRENTS, rate_hz=1000, samples=4000
    )
    low_rate_input, high_rate_input = (
        preprocessing.compute_model_input(synthesize_three_phase(rate, 0.1, 0.02), rate)
        for rate in (1000, 12_500)
    )
    np.testing.assert_allclose(high_rate_input, low_rate_input, atol=0.002 * low_rate_input.max())


@pytest.mark.parametrize("rpm", [1500, 1797])
def test_order_spectrum_maps_shaft_order_to_one_bin(rpm):
    preprocessing = PreprocessingConfig(
        front_end="orders-1", channels=("flux",), rate_hz=12_000, samples=2048, rpm=1750, turns=5
    )
    time_s = np.arange(preprocessing.compute_window_length(12_000, rpm)) / 12_000
    amplitudes = preprocessing.compute_model_input(
        np.cos(2 * np.pi * 7 * rpm / 60 * time_s)[None], 12_000
    )
    assert np.flatnonzero(amplitudes > 0.02).tolist() == [5 * 7 - 1]


@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1), (0, 1)])
def test_scalar_features_measure_frequency_and_negative_sequence(order):
    window = synthesize_three_phase(2000, negative_sequence_ratio=0.1j)[list(order)]
    features = {
        feature.name: feature.value
        for feature in extract_scalar_features(window, THREE_CURRENTS[: len(order)], 2000)
    }
    assert features["current_frequency"] == pytest.approx(50, abs=0.01)
    assert features["current_negative_sequence"] == pytest.approx(0.1, abs=1e-3)
    assert features["current_negative_sequence_imaginary"] == pytest.approx(0.1, abs=1e-3)


def test_modulation_feature_reports_frequency_and_level():
    features = extract_scalar_features(
        synthesize_three_phase(2000, modulation_depth=0.01), THREE_CURRENTS, 2000
    )
    peak = max(
        (feature for feature in features if feature.name == "current_modulation"),
        key=lambda feature: feature.value,
    )
    assert (peak.frequency_hz, peak.value) == (3, pytest.approx(20 * np.log10(0.02), abs=0.1))


def test_repair_window_interpolates_glitches_and_rejects_dropouts_and_flat_channels():
    ramp = np.arange(2000, dtype=np.float32).reshape(2, -1)
    with_glitches, with_dropout, flat = ramp.copy(), ramp.copy(), ramp * [[1], [0]]
    with_glitches[0, 10], with_glitches[1, 500], with_dropout[0, 100:200] = np.nan, np.inf, np.nan
    np.testing.assert_array_equal(repair_window(with_glitches), ramp)
    assert repair_window(with_dropout) is None
    assert repair_window(flat) is None


@given(st.sets(st.integers(0, 450)), st.integers(1, 50), st.sets(st.integers(1, 499)))
def test_slice_windows_is_independent_of_block_boundaries(starts, length, block_boundaries):
    samples = np.arange(500)[None]
    windows = _slice_windows(
        np.split(samples, sorted(block_boundaries), axis=1), sorted(starts), length
    )
    assert [w[0].tolist() for w in windows] == [list(range(s, s + length)) for s in sorted(starts)]


def test_clip_converts_line_voltages_to_phase_voltages(tmp_path):
    phases = synthesize_three_phase(1000, seconds=1)
    np.savez(tmp_path / "x.npz", fs=1000, vab=phases[0] - phases[1], vbc=phases[1] - phases[2])
    (tmp_path / "m.csv").write_text("path,label\nx.npz,healthy\n")
    [clip] = read_manifest(tmp_path / "m.csv")
    channels = select_channels([clip], None)
    assert channels == ("va", "vb", "vc")
    preprocessing = PreprocessingConfig(
        front_end="raw-1", channels=channels, rate_hz=1000, samples=1000
    )
    np.testing.assert_allclose(
        next(clip.iter_windows(preprocessing, max_windows=1)), phases, atol=1e-6
    )
