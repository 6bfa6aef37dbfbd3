import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal as scipy_signal

from motord_drivers.source import Block
from motord_models.conditioning.source_processor import SourceProcessor
from motord_models.dsp.framing import Framer
from motord_models.dsp.phasors import get_hann_window
from motord_models.dsp.spectrum import Spectrum
from motord_models.inference.envelope_1.spectra import compute_window_spectra
from motord_models.motor import Motor
from tests.signals import THREE_CURRENTS, create_simulation_config, simulate_signal

ROTATE_120 = np.exp(2j * np.pi / 3)


def feed_source(samples, rate_hz, roles=THREE_CURRENTS):
    """Process `samples` in a new `SourceProcessor`; return it and the result of each step."""
    source = SourceProcessor(roles, rate_hz, Motor())
    framer = Framer(len(roles), source.tracker.raw_samples, rate_hz)
    steps = framer.iter_steps(Block(0, samples.astype(np.float32)))
    return source, [source.process_step(raw, clipped) for raw, clipped, _ in steps]


@given(
    st.floats(1000, 50_000), st.floats(20, 60), st.floats(0, 0.5), st.floats(0, 6.28), st.booleans()
)
def test_supply_frequency_and_sequence_components_are_exact_at_any_rate(
    rate_hz, supply_hz, size, angle, backward
):
    carrier = np.exp(2j * np.pi * supply_hz * np.arange(int(rate_hz)) / rate_hz)
    ratio = size * np.exp(1j * angle)
    phases = [np.real(carrier * (ROTATE_120**-k + ratio * ROTATE_120**k)) + 2.5 for k in range(3)]
    _, sequence_components = feed_source(
        np.array(phases)[[0, 2, 1] if backward else [0, 1, 2]], rate_hz
    )
    last = sequence_components[-1]
    assert last.supply_hz == pytest.approx(supply_hz, abs=0.01)
    assert last.amps == pytest.approx(0.5**0.5, rel=0.003)
    assert last.ratio == pytest.approx(ratio, abs=0.002)
    assert last.sensors == (1, 1, 1, backward)


@pytest.mark.parametrize("phases", [3, 2, 1])
def test_envelope_spectrum_matches_scipy(phases):
    simulation_config = create_simulation_config(
        {"type": "rotor_bar"}, rate_hz=10_000, offset=0, gain_error=0
    )
    samples = simulate_signal(simulation_config, 12).astype(float)
    actual = compute_window_spectra(
        feed_source(samples[:phases], 10_000, THREE_CURRENTS[:phases])[0]
    ).current

    decimated = scipy_signal.resample_poly(samples, 1, 10, axis=1)
    vector = decimated[0] + ROTATE_120 * decimated[1] + ROTATE_120**2 * decimated[2]
    envelope = abs(scipy_signal.hilbert(decimated[0]) if phases == 1 else vector)[-10_108:-108]
    _, power = scipy_signal.periodogram(
        envelope / envelope.mean(), 1000, "hann", scaling="spectrum"
    )
    reference = np.sqrt(power / 2)
    peak_bins = np.flatnonzero(reference[:400] > 1e-3)
    assert len(peak_bins) > 5
    np.testing.assert_allclose(
        actual.amplitude[peak_bins] * actual.scale, reference[peak_bins], rtol=0.05
    )


def test_sideband_levels_match_synthesized_components():
    time_s = np.arange(12_000) / 1000
    vector = sum(
        10 ** (level_db / 20) * np.exp(2j * np.pi * (hz * time_s + hz / 7))
        for hz, level_db in ((50, 0), (46.37, -40), (53.63, -52))
    )
    source, _ = feed_source(np.real(vector * ROTATE_120 ** -np.arange(3)[:, None]), 1000)
    assert compute_window_spectra(source).sidebands.compute_levels_db(3.63) == pytest.approx(
        (-40, -52), abs=0.5
    )


@given(st.floats(1, 300), st.floats(-70, -10))
def test_find_peak_interpolates_between_bins(frequency_hz, level_db):
    wave = 2 * 10 ** (level_db / 20) * np.cos(2 * np.pi * frequency_hz * np.arange(10_000) / 1000)
    spectrum = Spectrum(abs(np.fft.rfft(wave * get_hann_window(10_000))), 1 / 5000, 0.1)
    peak = spectrum.find_peak(0, 350)
    assert peak.frequency_hz == pytest.approx(frequency_hz, abs=0.001)
    assert peak.level_db == pytest.approx(level_db, abs=0.15)
    assert peak.exceeds_noise_floor(30)


@given(st.lists(st.integers(1, 25), min_size=1, max_size=20))
def test_framer_yields_every_sample_once_in_order(sizes):
    framer, position, received = Framer(1, 10, 1000), 0, []
    for size in sizes:
        block = Block(position, np.arange(position, position + size, dtype=np.float32)[None])
        assert framer.check_continuity(block)
        for step, _, end in framer.iter_steps(block):
            assert step[0, -1] == end - 1
            received += step[0].tolist()
        position += size
    assert received == list(range(position // 10 * 10))
    assert framer.samples_until_step == 10 - position % 10
