"""Computes plot data on demand from a motor's sources."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from motord_drivers.signals import CURRENTS, UNITS, Samples
from motord_models.conditioning.source_processor import SourceProcessor
from motord_models.decision.finding import Findings
from motord_models.dsp.envelope import WINDOW_STEPS
from motord_models.dsp.phasors import get_hann_window
from motord_models.dsp.spectrum import HANN_BANDWIDTH_BINS, Spectrum
from motord_models.features.feature_set import FeatureSet
from motord_models.features.sensors import Sensors
from motord_models.features.spectral.envelope import MIN_ENVELOPE_STEPS
from motord_models.plots.data import Plots, Spectrogram, SpectrumPlot, Waveform
from motord_models.plots.levels import iter_level_plots
from motord_models.plots.markers import Markers, group_markers_by_plot
from motord_models.plots.spectra import build_spectrum_plot, iter_measured_spectra, to_decibel_array

SEGMENT_SAMPLES, HOP_SAMPLES = 256, 128


class PlotSnapshot(NamedTuple):
    offset_s: float
    features: FeatureSet
    findings: Findings


class PlotBuilder:
    """Retains the latest features, and the latest with spectra. Plots are computed lazily."""

    def __init__(self) -> None:
        self._latest: PlotSnapshot | None = None
        self._latest_with_spectra: PlotSnapshot | None = None

    def record_features(
        self, offset_s: float, features: FeatureSet | None, findings: Findings
    ) -> None:
        """Retain `features` and `findings` for plotting, unless None or already recorded."""
        if features and not (self._latest and self._latest.features is features):
            self._latest = PlotSnapshot(offset_s, features, findings)
            if features.spectra.envelope or features.spectra.vibration:
                self._latest_with_spectra = self._latest

    def build_plots(self, sensors: Sensors, now_s: float) -> Plots:
        """Return the plots of the latest features. Older spectra get their age at `now_s`."""
        if self._latest is None:
            return Plots({}, (), None)
        _, features, findings = self._latest
        markers = group_markers_by_plot(findings)
        spectra: list[SpectrumPlot] = []
        if self._latest_with_spectra is self._latest:
            spectra = [
                *iter_measured_spectra(features, markers),
                *_iter_raw_spectra(sensors, features),
            ]
        elif snapshot := self._latest_with_spectra:
            stale_plots = iter_measured_spectra(
                snapshot.features, group_markers_by_plot(snapshot.findings)
            )
            spectra = [replace(plot, age_s=now_s - snapshot.offset_s) for plot in stale_plots]
        return Plots(
            _build_waveforms(sensors, markers),
            tuple(spectra),
            _build_spectrogram(sensors.lead) if sensors.lead else None,
            tuple(iter_level_plots(sensors, features, markers)),
        )


def _build_waveforms(sensors: Sensors, markers: Markers) -> dict[str, Waveform]:
    """Return a copy of each role's latest step as a waveform. Vibration is at its raw rate."""
    sources = (sensors.current, sensors.voltage, sensors.torque, sensors.flux, sensors.vibration)
    waveforms = {
        str(role): Waveform(source.tracker.rate_hz, UNITS[role], values.copy(), markers[role])
        for source in filter(None, sources)
        for role, values in zip(source.roles, source.recent.get_latest_steps(1), strict=True)
    }
    if sensors.vibration and (vibration := sensors.vibration.vibration):
        waveforms["vibration"] = replace(
            waveforms["vibration"],
            rate_hz=vibration.rate_hz,
            values=vibration.copy_latest_samples(),
        )
    return waveforms


def _iter_raw_spectra(sensors: Sensors, features: FeatureSet) -> Iterator[SpectrumPlot]:
    """Yield the current and torque spectra without demodulation, as on a spectrum analyser."""
    source, supply_hz = sensors.current, features.supply_hz or 50
    if source and source.state == "running" and source.settled_steps > MIN_ENVELOPE_STEPS:
        _, signal = _get_primary_signal(source, min(source.settled_steps - 1, WINDOW_STEPS))
        amplitude = np.abs(np.fft.rfft((signal - signal.mean()) * get_hann_window(len(signal))))
        power = np.sort(amplitude)[-3:] ** 2
        scale = float(HANN_BANDWIDTH_BINS / (power.sum() + 1e-30)) ** 0.5
        spectrum = Spectrum(amplitude, scale, source.tracker.rate_hz / len(signal))
        yield build_spectrum_plot("Current around the line frequency", spectrum, 2 * supply_hz)
    if features.spectra.torque and (torque := features.spectra.torque.spectrum):
        yield build_spectrum_plot("Torque", torque, 2.2 * supply_hz)


def _get_primary_signal(source: SourceProcessor, step_count: int) -> tuple[str, Samples]:
    """Return the role and last `step_count` steps of the largest current, or else of the flux."""
    role = max(
        (role for role in source.roles if role in CURRENTS), key=source.compute_rms, default="flux"
    )
    return role, source.recent.get_latest_steps(step_count)[source.roles.index(role)]


def _build_spectrogram(source: SourceProcessor) -> Spectrogram | None:
    """Return a spectrogram of up to 10 s of the largest current or flux; None if too short."""
    role, signal = _get_primary_signal(source, min(source.unbroken_steps, WINDOW_STEPS))
    if len(signal) < SEGMENT_SAMPLES:
        return None
    segments = sliding_window_view(signal - signal.mean(), SEGMENT_SAMPLES)[::HOP_SAMPLES]
    amplitude = np.abs(np.fft.rfft(segments * get_hann_window(SEGMENT_SAMPLES)))[
        :, : int(0.4 * SEGMENT_SAMPLES)
    ]
    rate_hz = source.tracker.rate_hz
    levels = to_decibel_array(amplitude / (amplitude.max() + 1e-30))
    return Spectrogram(
        f"Spectrogram of {role}", rate_hz / SEGMENT_SAMPLES, HOP_SAMPLES / rate_hz, levels
    )
