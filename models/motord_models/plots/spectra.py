"""Plots of the spectra in which peaks were measured, so that a peak and its caption agree."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from motord_drivers.signals import Samples
from motord_models.detectors.eccentricity import PHASE_WEIGHT
from motord_models.dsp.spectrum import Spectrum
from motord_models.features.feature_set import FeatureSet
from motord_models.features.spectral.modulation import ModulationAnalysis
from motord_models.features.spectral.pole_pass import PolePassComponent
from motord_models.features.spectral.window import MAX_MODULATION_HZ
from motord_models.features.wideband import BAND_EDGES, HARMONIC_ORDERS, WidebandSpectrum
from motord_models.plots.data import Marker, SpectrumPlot
from motord_models.plots.markers import Markers

FLOOR_DB = -110
MAX_VIBRATION_PLOT_HZ = 500
WIDEBAND_POINTS = 400


def iter_measured_spectra(features: FeatureSet, markers: Markers) -> Iterator[SpectrumPlot]:
    """Yield plots of the pole-pass, running-speed, envelope and vibration spectra.

    They depend only on `features`, so they remain available after the motor has stopped.
    """
    spectra = features.spectra
    for modulation in spectra.modulations:
        sensor = modulation.sensor.capitalize()
        prefix = "" if modulation.sensor == "current" else f"{modulation.sensor}_"
        if isinstance(rotor := modulation.pole_pass, PolePassComponent):
            spectrum = Spectrum(
                rotor.compute_display_spectrum(modulation.window), 1, modulation.window.point_hz
            )
            max_hz = min(max(3 * rotor.modulation.frequency_hz, 2), MAX_MODULATION_HZ)
            title = f"{sensor} at the pole-pass frequency"
            yield build_spectrum_plot(title, spectrum, max_hz, markers[f"{prefix}rotor"])
        if modulation.shaft and spectra.shaft_hz:
            title = f"{sensor} around the running speed"
            shift_hz = spectra.shaft_hz + modulation.shaft.frequency_hz
            yield _build_shaft_plot(title, modulation, shift_hz, markers[f"{prefix}shaft"])
    if envelope := spectra.envelope:
        title, max_hz = (
            f"{envelope.sensor.capitalize()} envelope",
            1.1 * (features.supply_hz or 50),
        )
        yield build_spectrum_plot(title, envelope.spectrum, max_hz, markers["envelope"])
    for wideband_sensor, wideband in features.wideband.items():
        for marker in markers[f"{wideband_sensor}_wideband"]:
            if marker.reading.value >= marker.warning:
                title = f"{wideband_sensor.capitalize()} spectrum in bands"
                yield _build_wideband_plot(title, wideband, marker)
    if spectra.vibration:
        spectrum, plot_markers = spectra.vibration.envelope, markers["vibration_envelope"]
        yield build_spectrum_plot(
            "Vibration envelope", spectrum, MAX_VIBRATION_PLOT_HZ, plot_markers
        )
        if plot_markers := markers["vibration_tones"]:
            yield build_spectrum_plot(
                "Vibration", spectra.vibration.tones, MAX_VIBRATION_PLOT_HZ, plot_markers
            )


def build_spectrum_plot(
    title: str, spectrum: Spectrum, max_hz: float, markers: tuple[Marker, ...] = ()
) -> SpectrumPlot:
    """Return a plot of `spectrum` in dB up to `max_hz`, extended to include all `markers`."""
    max_hz = max([max_hz] + [1.1 * (marker.reading.frequency_hz or 0) for marker in markers])
    levels = to_decibel_array(spectrum.amplitude[: int(max_hz / spectrum.bin_hz)] * spectrum.scale)
    levels[0] = levels[1]  # Hide the DC bin, which is the 0 dB reference.
    anchored = tuple(_align_marker_zero(marker, levels, spectrum.bin_hz) for marker in markers)
    return SpectrumPlot(title, spectrum.bin_hz, levels, anchored)


def _build_wideband_plot(title: str, wideband: WidebandSpectrum, marker: Marker) -> SpectrumPlot:
    """Return the bands and harmonics over the carrier, up to twice the frequency of `marker`."""
    supply_hz, harmonic_count = wideband.point.supply_hz, len(HARMONIC_ORDERS)
    amplitudes = 10 ** ((wideband.levels_db - wideband.carrier_db) / 20)
    harmonics, bands = amplitudes[:harmonic_count], amplitudes[harmonic_count:]
    max_order = min(2 * (marker.reading.frequency_hz or 0) / supply_hz, BAND_EDGES[len(bands)])
    orders, step = np.linspace(0, max_order, WIDEBAND_POINTS, endpoint=False, retstep=True)
    points = bands[(np.searchsorted(BAND_EDGES, orders) - 1).clip(0)]
    indices = np.rint(HARMONIC_ORDERS / step).astype(np.intp)
    np.maximum.at(points, indices[indices < len(points)], harmonics[indices < len(points)])
    spectrum = Spectrum(points, 1, float(step) * supply_hz)
    # An anomaly has no alarm limit to draw.
    markers = (replace(marker, alarm=marker.warning),)
    return build_spectrum_plot(title, spectrum, float(max_order) * supply_hz, markers)


def _align_marker_zero(marker: Marker, levels_db: Samples, bin_hz: float) -> Marker:
    """Return `marker` with `zero_db` set so that a relative reading aligns with its peak.

    No peak exceeds its carrier, so a positive threshold must be relative to another level.
    """
    if marker.warning < 0 or not marker.reading.frequency_hz:
        return marker
    bin_index = min(round(marker.reading.frequency_hz / bin_hz), len(levels_db) - 1)
    peak_db = float(levels_db[max(bin_index - 1, 0) : bin_index + 2].max())
    return replace(marker, zero_db=peak_db - marker.reading.value)


def _build_shaft_plot(
    title: str, modulation: ModulationAnalysis, shift_hz: float, markers: tuple[Marker, ...]
) -> SpectrumPlot:
    """Return a plot of the modulation around the running speed.

    The band is measured downwards from `shift_hz`, so it is reversed.
    """
    band = modulation.window.get_shaft_band(0)
    levels = np.hypot(np.abs(band.amplitude), PHASE_WEIGHT * np.abs(band.phase))[::-1]
    start_hz = shift_hz - band.start_hz - (len(levels) - 1) * band.point_hz
    return SpectrumPlot(title, band.point_hz, to_decibel_array(levels), markers, start_hz)


def to_decibel_array(ratio: NDArray[np.floating]) -> Samples:
    """Return the amplitude `ratio` in dB, with a minimum of `FLOOR_DB`."""
    return np.asarray(20 * np.log10(np.maximum(ratio, 10 ** (FLOOR_DB / 20))), np.float32)
