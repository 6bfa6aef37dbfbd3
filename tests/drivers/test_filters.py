import numpy as np
import pytest
from scipy import signal

from motord_drivers.filters import Decimator, design_decimation_taps


@pytest.mark.parametrize("factor", [2, 10, 50])
@pytest.mark.parametrize("channel_count", [1, 4])
def test_chunked_decimator_matches_scipy(factor, channel_count):
    samples = np.random.default_rng(0).standard_normal((channel_count, 600 * factor), np.float32)
    decimate = Decimator(channel_count, factor, 200)
    actual = np.hstack([decimate(chunk) for chunk in np.split(samples, 3, axis=1)])
    taps = signal.firwin(16 * factor, 1 / factor, window=("kaiser", 7))
    np.testing.assert_allclose(
        actual, signal.lfilter(taps, 1, samples)[:, factor - 1 :: factor], atol=1e-5
    )


def test_decimation_taps_have_flat_passband_and_70_db_stopband():
    _, passband = signal.freqz(design_decimation_taps(10), worN=np.arange(0, 361), fs=10_000)
    _, stopband = signal.freqz(design_decimation_taps(10), worN=np.arange(640, 5000), fs=10_000)
    assert np.abs(np.abs(passband) - 1).max() < 0.001
    assert 20 * np.log10(np.abs(stopband).max()) < -70
