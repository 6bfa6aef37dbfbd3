"""The driven machine's fast components, in the vibration. Inertia keeps them out of the current."""

from dataclasses import dataclass
from math import log10

from motord_models.dsp.spectrum import Spectrum
from motord_models.motor import Motor

FAST_PARTS = "gear", "blades"
TONE_HALF_WIDTH = 0.02
"""Of the frequency. All the power within it counts, so a changing speed lowers no tone. Empirical.
"""
MIN_TONE_SNR_DB = 12
"""White noise passes it in about one bin in 5,000."""


@dataclass(slots=True)
class Tone:
    location: str
    frequency_hz: float
    level_db: float
    """With any noise in its band."""
    is_distinct: bool = True
    """If not, the level is the noise's, and the tone may be anything up to it."""


def select_fast_orders(motor: Motor) -> dict[str, float]:
    """Return the shaft order of each of `FAST_PARTS` that the driven machine has."""
    orders = motor.driven.orders if motor.driven else {}
    return {part: orders[part] for part in FAST_PARTS if part in orders}


def find_tones(spectrum: Spectrum, motor: Motor, shaft_hz: float) -> list[Tone]:
    """Return the tones of the fast parts that lie within the spectrum's band."""
    tones = []
    for part, order in select_fast_orders(motor).items():
        centre_hz = order * shaft_hz
        half_width_hz = max(TONE_HALF_WIDTH * centre_hz, 2 * spectrum.bin_hz)
        low_hz, high_hz = centre_hz - half_width_hz, centre_hz + half_width_hz
        if high_hz < spectrum.max_frequency_hz and (peak := spectrum.find_peak(low_hz, high_hz)):
            first, last = int(low_hz / spectrum.bin_hz), int(high_hz / spectrum.bin_hz) + 1
            band = spectrum.amplitude[first : last + 1]
            level_db = 10 * log10(float(band.dot(band)) * spectrum.scale**2)
            is_distinct = peak.exceeds_noise_floor(MIN_TONE_SNR_DB)
            tones.append(Tone(part, peak.frequency_hz, level_db, is_distinct))
    return tones
