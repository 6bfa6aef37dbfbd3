"""The envelope of the last ten seconds at the analysis rate, for load and bearing peaks."""

from functools import cached_property

import numpy as np

from motord_drivers.signals import Samples
from motord_models.conditioning.run_state import STEADY_LEVEL_TOLERANCE
from motord_models.conditioning.source_processor import Carrier, SourceProcessor
from motord_models.dsp.envelope import WINDOW_STEPS
from motord_models.dsp.phasors import find_fast_fft_length, get_hann_window
from motord_models.dsp.spectrum import SpectralPeak, Spectrum, to_decibels

MIN_ENVELOPE_STEPS, RENEWAL_STEPS = 19, 25
"""The shortest window is 3.8 s, and a new one is due every 5 s: half of a full Hann window."""
RESAMPLING_THRESHOLD_HZ = 0.1
"""A line frequency that moves by more than one bin is resampled."""
RMS_PER_MEDIAN = 1.48
"""Of the sizes of Gaussian noise."""


def compute_relative_spectrum(signal: Samples, rate_hz: float) -> tuple[Spectrum, float]:
    """Return the spectrum of `signal` relative to its mean, and that mean."""
    count = find_fast_fft_length(len(signal))
    bins = np.fft.rfft(signal[-count:] * get_hann_window(count), norm="forward")
    # Under this window a constant shows in bins 0 and 1 only.
    bins[1] += bins[0] / 2
    mean = abs(float(bins[0].real)) + 1e-20
    return Spectrum(np.abs(bins), 1 / mean, rate_hz / count), 2 * mean


def compute_envelope(source: SourceProcessor, weights: Samples, steps: int) -> Samples:
    """Return the envelope, evenly spaced in supply angle so that a speed change smears no peak."""
    envelope = np.abs(
        source.recent.compute_space_vector(steps, weights, source.track_offsets())[1:]
    )
    frequencies_hz = source.run.frequencies_hz[steps - 1 :: -1]
    if (
        len(frequencies_hz) < steps
        or max(frequencies_hz) - min(frequencies_hz) < RESAMPLING_THRESHOLD_HZ
    ):
        return np.asarray(envelope)
    turns, points = np.cumsum([0, *frequencies_hz]), np.arange(len(envelope), dtype=float)
    ends = np.linspace(0, len(envelope), steps + 1)
    positions = np.interp(points * (turns[-1] / len(envelope)), turns, ends)
    return np.asarray(np.interp(positions, points, envelope), np.float32)


class EnvelopeSpectrum:
    def __init__(self, sensor: Carrier, source: SourceProcessor, weights: Samples) -> None:
        steps = min(source.settled_steps - 1, WINDOW_STEPS)
        self.sensor, self.seconds = sensor, steps * source.tracker.step_s
        self.supply_hz = source.run.compute_supply_hz(steps) or 0
        envelope = compute_envelope(source, weights, steps)
        self.spectrum, mean = compute_relative_spectrum(envelope, source.tracker.rate_hz)
        size = source.tracker.half_samples // 2
        self._points = np.add.reduceat(envelope, np.arange(0, len(envelope), size))[:-1]
        """Twenty a second."""
        self.amps = mean * source.get_rms_scale() if sensor == "current" else None
        self._origin = source, source.window_count, source.unbroken_steps

    def estimate_transient_rise_db(self) -> float:
        """Return by how many dB dips and load steps have lifted the noise floor."""
        steps, weights = np.abs(np.diff(self._points)), get_hann_window(len(self._points) - 1) ** 2
        rms = float(weights.dot(steps**2) / weights.sum()) ** 0.5
        return max(to_decibels(rms / (RMS_PER_MEDIAN * float(np.median(steps)) + 1e-20)), 0)

    def is_current(self, source: SourceProcessor, *, is_settled: bool) -> bool:
        """Return whether this spectrum is still up to date for `source`, so that no new one is due.

        It lasts 5 s, or 10 s if the signature `is_settled` and the load is steady.
        """
        origin, window_count, steps = self._origin
        is_same = origin is source and window_count == source.window_count
        age_steps = source.unbroken_steps - steps
        if is_same and is_settled and RENEWAL_STEPS <= age_steps < WINDOW_STEPS:
            return source.run.count_steady_steps(STEADY_LEVEL_TOLERANCE) == WINDOW_STEPS
        return is_same and age_steps < RENEWAL_STEPS


class TorqueSpectrum:
    """Computed only when a fault is exceeded, since it only supports one."""

    def __init__(self, source: SourceProcessor, supply_hz: float) -> None:
        self._source, self._supply_hz = source, supply_hz

    @cached_property
    def spectrum(self) -> Spectrum | None:
        """The spectrum of up to 10 s of torque, relative to its mean. None with under 3 s."""
        source = self._source
        if (steps := min(source.unbroken_steps - 1, WINDOW_STEPS)) < 14:
            return None
        torque = source.recent.get_latest_steps(steps)[source.roles.index("torque")]
        return compute_relative_spectrum(torque, source.tracker.rate_hz)[0]

    @property
    def pulsation(self) -> SpectralPeak | None:
        """The torque's peak at twice the line frequency, or None."""
        return self.find_peak(2 * self._supply_hz)

    def find_peak(self, frequency_hz: float) -> SpectralPeak | None:
        """Return the torque's highest peak within 0.5 % of `frequency_hz`, or None."""
        spectrum = self.spectrum
        return spectrum.find_peak(0.995 * frequency_hz, 1.005 * frequency_hz) if spectrum else None
