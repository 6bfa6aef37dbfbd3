"""The envelope spectra of one window."""

from dataclasses import dataclass
from math import tau

import numpy as np
from numpy.typing import NDArray

from motord_models.conditioning.source_processor import SourceProcessor
from motord_models.dsp.envelope import WINDOW_STEPS
from motord_models.dsp.phasors import find_fast_fft_length, get_hann_window
from motord_models.dsp.spectrum import HANN_BANDWIDTH_BINS, Spectrum, to_decibels

LEVEL_TOLERANCE, MIN_STEADY_STEPS, MIN_WINDOW_STEPS = 0.03, 20, 4


@dataclass(slots=True)
class Sidebands:
    """FFTs of the current's amplitude and frequency modulation, which determine its sidebands."""

    envelope: NDArray[np.complex64]
    frequency_modulation: NDArray[np.complex64]
    envelope_scale: float
    frequency_scale_hz: float
    bin_hz: float

    def compute_fm_spectrum(self) -> Spectrum:
        """Return the amplitude spectrum of the frequency modulation."""
        return Spectrum(
            np.abs(self.frequency_modulation[:400]), self.frequency_scale_hz, self.bin_hz
        )

    def compute_levels_db(self, offset_hz: float) -> tuple[float, float]:
        """Return the lower and upper sideband at `offset_hz` from the fundamental, in dBc."""
        centre = round(offset_hz / self.bin_hz)
        am_component = self.envelope[centre - 1 : centre + 2] * self.envelope_scale
        fm_component = (
            self.frequency_modulation[centre - 1 : centre + 2] * self.frequency_scale_hz / offset_hz
        )
        lower, upper = (
            np.sum(np.abs([am_component - fm_component, am_component + fm_component]) ** 2, 1)
            / HANN_BANDWIDTH_BINS
        )
        return to_decibels(float(lower) ** 0.5), to_decibels(float(upper) ** 0.5)


@dataclass(slots=True)
class WindowSpectra:
    duration_s: float
    supply_hz: float
    current: Spectrum | None = None
    sidebands: Sidebands | None = None
    flux: Spectrum | None = None
    torque: Spectrum | None = None


def compute_window_spectra(source: SourceProcessor) -> WindowSpectra:
    """Return the current, flux and torque spectra of the latest steady interval of `source`."""
    step_count = source.run.count_steady_steps(LEVEL_TOLERANCE) if source.state else WINDOW_STEPS
    step_count = (
        step_count if step_count >= MIN_STEADY_STEPS else source.run.count_steady_steps(None)
    )
    step_count = max(0, min(step_count, source.unbroken_steps - 1))
    tracker, signal_buffer, offsets = source.tracker, source.recent, source.frame.get_dc_offsets()
    spectra = WindowSpectra(
        step_count * tracker.step_s, source.run.compute_supply_hz(step_count) or 0
    )
    if step_count < MIN_WINDOW_STEPS:
        return spectra
    rows = np.zeros((4, 2 * tracker.half_samples * step_count), np.float32)
    if (weights := source.get_weights("current")) is not None:
        rows[:2] = signal_buffer.demodulate_steps(step_count, weights, offsets)
    if "flux" in source.roles and (weights := source.get_weights("flux")) is not None:
        rows[2] = signal_buffer.demodulate_steps(step_count, weights, offsets).envelope
    if "torque" in source.roles:
        half_step = tracker.half_samples
        rows[3] = signal_buffer.get_latest_steps(step_count + 1)[
            source.roles.index("torque"), half_step:-half_step
        ]
    fft_length = find_fast_fft_length(rows.shape[1])
    bins = np.fft.rfft(rows[:, -fft_length:] * get_hann_window(fft_length), norm="forward").astype(
        np.complex64
    )
    bins[:, 1] += bins[:, 0] / 2
    bin_hz = tracker.rate_hz / fft_length
    spectra.current, _, spectra.flux, spectra.torque = (
        Spectrum(np.abs(row), 1 / abs(float(row[0].real)), bin_hz) if row[0].real else None
        for row in bins
    )
    if spectra.current:
        frequency_scale_hz = 2 * tracker.rate_hz / tau
        spectra.sidebands = Sidebands(
            bins[0], bins[1], spectra.current.scale, frequency_scale_hz, bin_hz
        )
    return spectra
