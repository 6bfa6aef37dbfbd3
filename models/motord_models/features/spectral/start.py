"""A start, which shows the rotor whatever the load.

As the slip falls from 1, a damaged cage's lower sideband sweeps down to 0 Hz at half speed and up
again: a V in the spectrogram, far from the supply line.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from motord_drivers.signals import Samples
from motord_models.dsp.phasors import get_hann_window
from motord_models.dsp.spectrum import to_decibels

MIN_START_S = 0.95
"""A shorter start leaves too few cycles of the sideband. From simulation."""
FRAME_S, FRAMES, BANDS = 0.4, 16, 4
"""The spectrogram's frame length at 50 Hz, and its frame and band counts. Empirical."""
FIRST_FRAME_PERCENT = 40
"""Per cent of the start. Before it, a slot harmonic sweeps down through the same bands. Empirical.
"""
BAND = 0.16, 0.46
"""Of the supply frequency: clear of the switch-on offset below, and of the supply line above.
Empirical.
"""


@dataclass(slots=True)
class StartPattern:
    level_db: float
    """Of the V's lower arm, against the starting current."""
    contrast_db: float
    """Over the band's lowest. The V comes and goes, and interference does not."""
    duration_s: float
    spectrogram_db: Samples
    """`FRAMES` by `BANDS`."""


def analyze_start(
    vector: NDArray[np.complex64], rate_hz: float, supply_hz: float
) -> StartPattern | None:
    """Return the level and spectrogram of a start's rotor sideband; None if it is too short.

    `vector` is the current's space vector from switch-on until the current falls.
    """
    duration_s = len(vector) / rate_hz
    if duration_s < MIN_START_S:
        return None
    length = round(min(FRAME_S * 50 / supply_hz, duration_s / 3) * rate_hz)
    # A star-delta starter's change-over fills every band, so the frames end before it.
    levels = (
        np.abs(vector[: len(vector) // 20 * 20])
        .reshape(20, -1)
        .mean(axis=1)[FIRST_FRAME_PERCENT // 5 :]
    )
    rises = np.flatnonzero(levels > 1.3 * np.minimum.accumulate(levels))
    end = (
        len(vector) * (FIRST_FRAME_PERCENT // 5 + rises[0] - 1) // 20 if len(rises) else len(vector)
    )
    first = len(vector) * FIRST_FRAME_PERCENT // 100 - length // 2
    if end - length <= first:
        return None
    starts = np.linspace(first, end - length, FRAMES)
    frames = sliding_window_view(vector, length)[starts.astype(np.intp)]
    power = np.abs(np.fft.fft(frames * get_hann_window(length) ** 2, 2 * length)) ** 2
    power /= power.sum(axis=1, keepdims=True)
    frequency = np.fft.fftfreq(2 * length, supply_hz / rate_hz)[:, None]
    edges = np.linspace(*BAND, BANDS // 2 + 1)
    lows, highs = np.r_[-edges[1:], edges[:-1]], np.r_[-edges[:-1], edges[1:]]
    bands = power.dot((frequency >= lows) & (frequency < highs))
    backward, forward = np.sqrt(bands.reshape(FRAMES, 2, -1).sum(axis=2)).T
    # The sideband turns backwards up to half speed, and forwards after it. What is left of the
    # switch-on transient only ever turns forwards, so a V needs both arms, in that order.
    # A dip or a shock fills both at once, and is neither.
    first_arm, second_arm = np.maximum(backward - forward, 0), np.maximum(forward - backward, 0)
    arms = np.minimum(first_arm[:-1], np.maximum.accumulate(second_arm[:0:-1])[::-1])
    peak = float(arms.max())
    spectrogram_db = 10 * np.log10(bands + 1e-12, dtype=np.float32)
    return StartPattern(
        to_decibels(peak), to_decibels(peak / (backward.min() + 1e-9)), duration_s, spectrogram_db
    )
