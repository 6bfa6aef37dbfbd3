"""Estimates shaft speed from the current's peak caused by residual rotor eccentricity."""

from dataclasses import dataclass

from motord_models.dsp.spectrum import SpectralPeak, Spectrum
from motord_models.motor import Motor

MIN_SHAFT_SNR_DB = 15
MAX_SLIP_HZ = 5.5
CANDIDATE_POLE_PAIRS = (1, 2, 3, 4)
EVEN_HARMONIC_DB = -38


@dataclass(slots=True)
class ShaftSpeed:
    slip_hz: float
    """The supply frequency less the rotor's electrical frequency."""
    shaft_hz: float | None
    """None without a pole count: a peak just below f/p determines the slip for any p."""
    slip_error_hz: float
    peak: SpectralPeak | None


def estimate_shaft_speed(spectrum: Spectrum, supply_hz: float, motor: Motor) -> ShaftSpeed | None:
    """Return the slip and speed from the running-speed peak in `spectrum`, or None if absent."""
    pole_pairs = motor.pole_pairs
    max_slip_hz = min(MAX_SLIP_HZ, 0.24 * supply_hz)

    best: ShaftSpeed | None = None
    for pairs in [pole_pairs] if pole_pairs else CANDIDATE_POLE_PAIRS:
        peak = _find_shaft_peak(spectrum, supply_hz, max_slip_hz, pairs)
        if peak and not (best and best.peak and best.peak.level_db > peak.level_db):
            slip_hz = max(0, supply_hz - pairs * peak.frequency_hz)
            shaft_hz = peak.frequency_hz if pole_pairs else None
            best = ShaftSpeed(slip_hz, shaft_hz, 0.4 * spectrum.bin_hz + 0.02 * slip_hz, peak)
    return best


def _find_shaft_peak(
    spectrum: Spectrum, supply_hz: float, max_slip_hz: float, pairs: int
) -> SpectralPeak | None:
    """Return the peak within `max_slip_hz` of synchronous speed for `pairs` pole pairs, or None."""
    band = (supply_hz - max_slip_hz) / pairs, supply_hz / pairs
    peak = spectrum.find_peak(*band)
    # With two poles, the peak is near the one that any even harmonic causes at supply frequency.
    if peak and supply_hz - peak.frequency_hz < 0.7 * spectrum.bin_hz:
        peak = peak if peak.level_db > EVEN_HARMONIC_DB else spectrum.find_peak(*band, [supply_hz])
    if peak and peak.frequency_hz < 2 * max_slip_hz:
        # At low speed this may be a pole-pass peak, which then locates the running-speed peak.
        shaft_hz = (supply_hz - peak.frequency_hz / 2) / pairs
        other_peak = spectrum.find_peak(
            shaft_hz - spectrum.bin_hz, shaft_hz + spectrum.bin_hz, [peak.frequency_hz]
        )
        peak = (
            other_peak if other_peak and other_peak.exceeds_noise_floor(MIN_SHAFT_SNR_DB) else peak
        )
    return peak if peak and peak.exceeds_noise_floor(MIN_SHAFT_SNR_DB) else None
