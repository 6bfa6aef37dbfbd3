"""Finds the peaks at a bearing's defect frequencies, in vibration and in current."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import remainder

import numpy as np

from motord_models.bearings import BearingDefect
from motord_models.dsp.spectrum import SpectralPeak, Spectrum
from motord_models.dsp.vibration import VibrationSpectrum

MIN_IMPACT_SNR_DB = 12
"""White noise passes it in about one bin in 5,000."""
STRONG_MODULATION_DB = -40
"""A slow modulation of the current above this fills the spectrum with products. Empirical."""
HARMONICS = np.array([[1], [2], [3]])
SHAFT_ORDER_ERROR = 0.004
"""As a fraction of the frequency: the error of a measured speed. Empirical."""
NEAR_MISS_TOLERANCE = 0.08
"""As a fraction. A wrong speed or a similar bearing puts a peak this far from its frequency.
Empirical.
"""


@dataclass(slots=True)
class HarmonicComb:
    """A peak and its next two harmonics in the whitened envelope."""

    location: str
    frequency_hz: float
    level_db: float


@dataclass(slots=True)
class Impacts:
    peaks: list[tuple[str, SpectralPeak]]
    """At each location's frequency, strongest first."""
    unassigned_peak: SpectralPeak | None
    """The strongest distinct peak wherever a defect could be, unless it is a shaft's harmonic."""
    combs: list[HarmonicComb]
    """The same, one for each location."""
    near_miss: HarmonicComb | None
    shaft_hz: float


def find_impacts(
    vibration: VibrationSpectrum, defects: Sequence[BearingDefect], shaft_hz: float
) -> Impacts | None:
    """Return what the vibration shows at the defect frequencies, or None if out of range."""
    if not (peaks := _find_defect_peaks(vibration.envelope, defects, shaft_hz, [])):
        return None
    unassigned = vibration.envelope.find_peak(2.5 * shaft_hz, 8 * shaft_hz)
    if unassigned and (
        is_shaft_order(unassigned.frequency_hz, shaft_hz)
        or not unassigned.exceeds_noise_floor(MIN_IMPACT_SNR_DB)
    ):
        unassigned = None
    best: dict[str, HarmonicComb] = {}
    for comb in _measure_combs(vibration, defects, shaft_hz):
        best.setdefault(comb.location, comb)
    races = [d._replace(tolerance=NEAR_MISS_TOLERANCE) for d in defects if d.location != "ball"]
    near_miss = next(iter(_measure_combs(vibration, races, shaft_hz)), None)
    return Impacts(peaks, unassigned, list(best.values()), near_miss, shaft_hz)


def is_shaft_order(frequency_hz: float, shaft_hz: float) -> bool:
    """Return whether `frequency_hz` is an integer multiple of `shaft_hz`, within 0.4 %.

    Blades, couplings and a loose fit strike a whole number of times in a turn.
    """
    return abs(remainder(frequency_hz, shaft_hz)) < SHAFT_ORDER_ERROR * frequency_hz


def _measure_combs(
    vibration: VibrationSpectrum, defects: Sequence[BearingDefect], shaft_hz: float
) -> list[HarmonicComb]:
    """Return each defect's best three-harmonic comb in the whitened envelope, highest first.

    Shaft harmonics and defects beyond the spectrum's range are skipped.
    """
    levels_db, bin_hz, matches = vibration.whitened_db, vibration.envelope.bin_hz, []
    for location, order, tolerance in defects:
        centre_hz = order * shaft_hz
        rates_hz = np.arange(centre_hz * (1 - tolerance), centre_hz * (1 + tolerance), bin_hz / 4)
        # A shaft's harmonic is as wide as the window makes it, in its third multiple too.
        tolerance_hz = SHAFT_ORDER_ERROR * centre_hz + 0.7 * bin_hz
        rates_hz = rates_hz[abs((rates_hz / shaft_hz + 0.5) % 1 - 0.5) * shaft_hz > tolerance_hz]
        if len(rates_hz) and 3 * rates_hz[-1] / bin_hz < len(levels_db) - 1:
            heights = levels_db[np.rint(HARMONICS * rates_hz / bin_hz).astype(np.intp)]
            # One stray tone must not pass for all three.
            level_db = np.minimum(heights.mean(axis=0), np.median(heights, axis=0) + 3)
            matches.append(
                HarmonicComb(location, float(rates_hz[level_db.argmax()]), float(level_db.max()))
            )
    return sorted(matches, key=lambda comb: -comb.level_db)


def find_in_current(
    envelope: Spectrum, supply_hz: float, shaft_hz: float, defects: Sequence[BearingDefect]
) -> tuple[str, SpectralPeak] | None:
    """Return (location, peak) of the highest defect-frequency peak in the current's `envelope`.

    Supply and shaft harmonics are excluded. None with no peak, or under a strong slow modulation.
    """
    slow = envelope.find_peak(0, 0.4 * supply_hz)
    if slow and slow.level_db > STRONG_MODULATION_DB:
        return None  # It fills the spectrum with components of its own.
    # The supply's harmonics beat with the shaft's in any motor.
    excluded_hz = [order * shaft_hz for order in range(2, 9)] + [
        harmonic * supply_hz + order * shaft_hz for harmonic in (1, 2, 4, 6) for order in (-1, 0, 1)
    ]
    # With no anti-alias filter, the higher ones fold back.
    rate_hz = 2 * (len(envelope.amplitude) - 1) * envelope.bin_hz
    excluded_hz += [abs(remainder(order * supply_hz, rate_hz)) for order in range(4, 26, 2)]
    return next(iter(_find_defect_peaks(envelope, defects, shaft_hz, excluded_hz)), None)


def _find_defect_peaks(
    spectrum: Spectrum, defects: Sequence[BearingDefect], shaft_hz: float, avoid_hz: list[float]
) -> list[tuple[str, SpectralPeak]]:
    """Return (location, highest peak) for each defect's band, outside `avoid_hz`, highest first."""
    matches = []
    for location, order, tolerance in defects:
        centre_hz = order * shaft_hz
        if peak := spectrum.find_peak(
            centre_hz * (1 - tolerance), centre_hz * (1 + tolerance), avoid_hz
        ):
            matches.append((location, peak))
    return sorted(matches, key=lambda item: -item[1].level_db)
