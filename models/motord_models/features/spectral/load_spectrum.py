"""The driven machine's components in the envelope spectrum, apart from the motor's own.

Bands are ratios to the line frequency, so a component keeps its band as the speed changes.
"""

from dataclasses import dataclass
from math import inf, log2, log10

import numpy as np
from numpy.typing import NDArray

from motord_models.conditioning.source_processor import Carrier
from motord_models.dsp.spectrum import SpectralPeak, Spectrum, to_decibels
from motord_models.features.spectral.envelope import EnvelopeSpectrum
from motord_models.features.spectral.motor_components import MotorComponents
from motord_models.motor import Motor

MIN_RATIO, BANDS_PER_OCTAVE, BAND_COUNT = 0.01, 16, 152
"""Stored signatures have these bands."""
BAND_EDGES = MIN_RATIO * 2 ** (np.arange(BAND_COUNT + 1) / BANDS_PER_OCTAVE)
PADDED_BANDS = np.arange(-6, BAND_COUNT + 6).clip(0, BAND_COUNT - 1)
MIN_COMPONENT_HZ = 0.6
"""Six cycles in a window. A slower component cannot be told from a drift."""
MIN_COMPONENT_SNR_DB = 18
"""A fluctuating load's noise stands this far over its own floor less than once in a million."""
MAX_COMPONENTS = 12
"""The most peaks that a spectrum or a signature keeps. Empirical."""
FREQUENCY_TOLERANCE = 0.025
"""As a fraction. Slip and belt creep move a component this far. Assumed."""
MAX_UNNAMED_HZ = 105
"""The rotor's inertia smooths a faster pulsation away, and a grid's signalling tones lie above.
Empirical.
"""
MIN_MOTOR_COMPONENT_DB = -42
"""From this level, growth at one of the motor's own frequencies is reported. Empirical."""
FLOW_BAND_HZ = 2, 10
"""Where a pump's turbulence shows in the current. From simulation."""


@dataclass(slots=True)
class LoadComponent:
    frequency_hz: float
    level_db: float
    location: str | None = None
    is_shaft_order: bool = False


@dataclass(slots=True)
class LoadSpectrum:
    sensor: Carrier
    supply_hz: float
    amps: float | None
    duration_s: float
    bin_hz: float
    levels_db: list[int]
    """The highest level in each band."""
    components: list[LoadComponent]
    """By descending level."""
    motor_components: list[LoadComponent]
    """High peaks at the motor's own frequencies."""
    broadband_db: float
    """The noise density in `FLOW_BAND_HZ`."""
    clutter_db: float
    """What a new component must stand out of: noise, or the comb that a duty cycle makes."""
    unresolved_db: float = -inf
    """The highest slow peak, if it is too broad or too noisy to count as a component."""


def get_band_index(ratio: float) -> int:
    """Return the band of a frequency that is `ratio` times the line frequency."""
    return min(int(BANDS_PER_OCTAVE * log2(max(ratio / MIN_RATIO, 1))), BAND_COUNT - 1)


def identify_part(motor: Motor, order: float, tolerance: float) -> str | None:
    """Return the described part whose shaft order, or a low multiple of it, is near `order`."""
    orders = motor.driven.orders if motor.driven else {}
    errors = [
        (abs(order - multiple * part_order) * multiple**2, location)
        for location, part_order in orders.items()
        for multiple in (1, 2, 3)
        if abs(order - multiple * part_order) < tolerance + FREQUENCY_TOLERANCE * order
    ]
    return min(errors)[1] if errors else None


def measure_load_spectrum(
    envelope: EnvelopeSpectrum, motor: Motor, motor_components: MotorComponents
) -> LoadSpectrum:
    """Return the envelope's band levels, its noise, and its peaks split into load's and motor's."""
    spectrum, shaft_hz = envelope.spectrum, motor_components.shaft_hz
    levels_db, peaks = _find_band_peaks(spectrum, envelope.supply_hz)
    components, excluded = [], []
    for peak in peaks:
        component = LoadComponent(peak.frequency_hz, peak.level_db)
        if shaft_hz:
            component.location = identify_part(motor, peak.frequency_hz / shaft_hz, 0.1 / shaft_hz)
            component.is_shaft_order = motor_components.is_shaft_order(peak.frequency_hz)
        is_named = component.location is not None
        if is_named or peak.frequency_hz < MAX_UNNAMED_HZ:
            if not motor_components.matches_peak(peak, is_named=is_named):
                components.append(component)
            elif peak.level_db > MIN_MOTOR_COMPONENT_DB:
                excluded.append(component)
    low, high = (round(hz / spectrum.bin_hz) for hz in FLOW_BAND_HZ)
    heights = sorted(spectrum.amplitude[low:high].tolist())
    median_db, upper_quartile_db = (
        to_decibels(heights[len(heights) * quarters // 4] * spectrum.scale) for quarters in (2, 3)
    )
    broadband_db = median_db + 10 * log10(envelope.seconds)
    if motor.driven and motor.driven.type == "pump":
        broadband_db -= envelope.estimate_transient_rise_db()
    return LoadSpectrum(
        envelope.sensor,
        envelope.supply_hz,
        envelope.amps,
        envelope.seconds,
        spectrum.bin_hz,
        levels_db.tolist(),
        components,
        excluded,
        broadband_db,
        upper_quartile_db,
        _measure_unresolved_db(spectrum, peaks),
    )


def _measure_unresolved_db(spectrum: Spectrum, peaks: list[SpectralPeak]) -> float:
    """Return the highest level from `MIN_COMPONENT_HZ` to 10 Hz, or -inf if `peaks` reach it."""
    low, high = (round(hz / spectrum.bin_hz) for hz in (MIN_COMPONENT_HZ, FLOW_BAND_HZ[1]))
    level_db = to_decibels(float(spectrum.amplitude[low:high].max()) * spectrum.scale)
    is_resolved = any(peak.bin_index <= high and peak.level_db > level_db - 1 for peak in peaks)
    return -inf if is_resolved else level_db


def _find_band_peaks(
    spectrum: Spectrum, supply_hz: float
) -> tuple[NDArray[np.int_], list[SpectralPeak]]:
    """Return the highest level in each band, and the distinct peaks by descending level."""
    top = int(spectrum.max_frequency_hz / spectrum.bin_hz)
    edges = np.minimum(BAND_EDGES * (supply_hz / spectrum.bin_hz) + 0.5, top).astype(np.intp)
    maxima = np.maximum.reduceat(spectrum.amplitude[: top + 1], edges)[:-1]
    levels_db = np.rint(20 * np.log10(maxima * spectrum.scale + 1e-7)).astype(int)
    # Only a band that stands over the lower of the bands on either side can hold a peak.
    padded = levels_db[PADDED_BANDS]
    lower_db = np.minimum(
        np.minimum(padded[:-12], padded[12:]), np.minimum(padded[3:-9], padded[9:-3])
    )
    is_maximum = (levels_db >= padded[5:-7]) & (levels_db >= padded[7:-5])
    candidates = np.flatnonzero(is_maximum & (levels_db > lower_db + MIN_COMPONENT_SNR_DB / 2))
    peaks: dict[int, SpectralPeak] = {}
    for band in sorted(candidates.tolist(), key=lambda band: -levels_db[band])[
        : 2 * MAX_COMPONENTS
    ]:
        low, high = edges[band : band + 2].tolist()
        peak = spectrum.find_peak(low * spectrum.bin_hz, max(high - 1, low) * spectrum.bin_hz)
        if (
            peak
            and peak.frequency_hz >= MIN_COMPONENT_HZ
            and peak.exceeds_noise_floor(MIN_COMPONENT_SNR_DB)
        ):
            peaks[peak.bin_index] = peak
    return levels_db, list(peaks.values())[:MAX_COMPONENTS]
