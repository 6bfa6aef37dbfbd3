"""Envelope analysis: each impact on a bearing defect excites the housing's resonances."""

from collections import deque
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from motord_drivers.signals import Samples
from motord_models.dsp.phasors import find_fast_fft_length, get_hann_window
from motord_models.dsp.spectrum import Spectrum, to_decibels

FftBins = NDArray[np.complexfloating]

MIN_VIBRATION_RATE_HZ = 4000
BLOCK_STEPS = 5
AVERAGED_BLOCKS = 5
MIN_BAND_BIN = 500
BAND_BINS = 1500
MAX_BAND_BIN = 16_000
MAX_BAND_COUNT = 20
MIN_BAND_LEVEL_RATIO = 0.02
ENVELOPE_SAMPLES = 2048
TAPER_SAMPLES = 40
MIN_TONE_SNR_DB = 18
TONE_GROUP_BINS = 40
TONE_GROUPS = 48
WHITENED_BINS = 1500
VELOCITY_BAND_HZ = 10, 1000
"""The band of ISO 20816."""
MM_S2_PER_G = 9806.65
HUM_HZ = np.outer((50, 60), range(1, 14)).ravel()


@dataclass(slots=True)
class VibrationSpectrum:
    """Accelerometer features, averaged over the last few seconds."""

    rms_g: float
    is_rotating: bool
    envelope: Spectrum
    kurtosis: float
    """Kurtosis of the envelope in the selected demodulation band."""
    whitened_db: Samples
    """Envelope spectrum of the pre-whitened signal, in dB above its noise floor."""
    impulsiveness: float
    """Kurtosis of the signal above the shaft harmonics. Gaussian noise has 3."""
    bands_db: list[float]
    """Third-octave band levels, upwards from `MIN_BAND_BIN`."""
    velocity_mm_s: float
    resonance_db: float
    """Highest noise level of a band above 1 kHz over the median band's, ignoring tones."""
    tones: Spectrum
    """Acceleration spectrum, in g."""


class VibrationAnalyser:
    """Buffers steps of raw acceleration, and updates `spectrum` once per one-second block."""

    def __init__(self, step_samples: int, rate_hz: float) -> None:
        self.rate_hz = rate_hz
        self._block = np.zeros((BLOCK_STEPS, step_samples), np.float32)
        self._bin_hz = rate_hz / self._block.size
        edge_distance = 0.5 - abs(np.linspace(-0.5, 0.5, self._block.size, dtype=np.float32))
        self._taper = (
            np.sin(np.pi / 2 * np.minimum(edge_distance * ENVELOPE_SAMPLES / TAPER_SAMPLES, 1)) ** 2
        )
        self._tones = np.zeros(1, np.float32)
        third_octave_edges = MIN_BAND_BIN * 2 ** (np.arange(16) / 3)
        self._band_edges = third_octave_edges[third_octave_edges < 0.5 * self._block.size].astype(
            np.intp
        )
        self._whitened = self._bands = self._envelopes = self._kurtosis = np.zeros(1, np.float32)
        self._noise = np.zeros(1)
        # Mains hum couples into a sensor whether or not the shaft rotates.
        distance_hz = abs(np.arange(TONE_GROUPS * TONE_GROUP_BINS)[:, None] * self._bin_hz - HUM_HZ)
        self._hum_free_mask = (distance_hz > 2.5 + HUM_HZ / 300).all(axis=1)
        self.reset_state()

    def reset_state(self) -> None:
        """Discard the partial block, the running averages and `spectrum`."""
        self._step_index = self._block_count = 0
        self._impulsiveness: deque[float] = deque(maxlen=2 * AVERAGED_BLOCKS)
        self.spectrum: VibrationSpectrum | None = None

    def process_step(self, raw: Samples) -> None:
        """Buffer one step of `raw` acceleration, and analyse the block when it is complete."""
        self._block[self._step_index] = raw
        self._step_index = (self._step_index + 1) % BLOCK_STEPS
        if self._step_index == 0:
            self._analyse_block(self._block.ravel() - self._block.mean())

    def copy_latest_samples(self) -> Samples:
        """Return a copy of up to 1,000 samples from the end of the latest step, for plotting."""
        return self._block[self._step_index - 1, -1000:].copy()

    def _analyse_block(self, signal: Samples) -> None:
        """Update the running averages and `spectrum` from `signal`, one zero-mean block."""
        rms_g = float(signal.std())
        if not rms_g or (self.spectrum and not 1 / 3 < rms_g / self.spectrum.rms_g < 3):
            self.reset_state()  # A start or a stop: the running averages are obsolete.
            if not rms_g:
                return
        self._block_count += 1
        # Without the taper, the block's edges would excite every band, like an impact.
        bins = np.fft.rfft(signal * self._taper / rms_g, norm="forward")
        passband_bins = bins[MIN_BAND_BIN:MAX_BAND_BIN]
        hop = max(BAND_BINS // 3, (len(passband_bins) - BAND_BINS) // (MAX_BAND_COUNT - 1))
        envelopes = np.abs(
            np.fft.ifft(
                sliding_window_view(passband_bins, BAND_BINS)[::hop], ENVELOPE_SAMPLES, norm="ortho"
            )
        )
        means = envelopes.mean(axis=1) + 1e-20
        envelopes /= means[:, None]
        squares = envelopes[:, TAPER_SAMPLES:-TAPER_SAMPLES] ** 2
        kurtosis = (squares**2).mean(axis=1) / (squares.mean(axis=1) ** 2 + 1e-20)
        # Beyond the sensor's range a band holds only leakage, whose shape means nothing.
        kurtosis[means < MIN_BAND_LEVEL_RATIO * means.max()] = 0
        power = (
            np.abs(np.fft.rfft((envelopes - 1) * get_hann_window(ENVELOPE_SAMPLES), norm="forward"))
            ** 2
        )
        # The Hann window, applied as its three-bin convolution.
        tones = np.abs(np.convolve(bins[:MAX_BAND_BIN], [-0.25, 0.5, -0.25], "same")) ** 2

        weight = 1 / min(self._block_count, AVERAGED_BLOCKS)
        self._envelopes = self._envelopes + weight * (power - self._envelopes)
        self._kurtosis = self._kurtosis + weight * (kurtosis - self._kurtosis)
        self._tones = self._tones + weight * (tones - self._tones)
        band = int(self._kurtosis.argmax())
        envelope = Spectrum(np.sqrt(self._envelopes[band]), 2, self._bin_hz)
        # The average alone would still indicate rotation after the motor has stopped.
        latest_envelope = Spectrum(np.sqrt(power[band]), 2, self._bin_hz)
        is_rotating = self._is_rotating(self._tones, envelope) and self._is_rotating(
            tones, latest_envelope
        )
        bins_g = np.multiply(bins, rms_g)
        self.spectrum = VibrationSpectrum(
            rms_g,
            is_rotating,
            envelope,
            float(self._kurtosis[band]),
            self._update_whitened_spectrum(bins, weight),
            self._measure_impulsiveness(bins),
            self._update_band_levels(bins_g, weight),
            self._compute_rms_velocity(bins_g),
            self._update_resonance_level(bins, weight),
            Spectrum(np.sqrt(self._tones), 4 * rms_g, self._bin_hz),
        )

    def _update_whitened_spectrum(self, bins: FftBins, weight: float) -> Samples:
        """Average in the envelope spectrum of the whitened `bins`; return dB above its noise floor.

        Whitening favours impacts: they excite every band, and a machine's tones and resonances only
        a few. `weight` is the new block's weight in the running average.
        """
        passband_bins = bins[: min(MAX_BAND_BIN, int(0.9 * len(bins)))]
        fft_length = 2 * find_fast_fft_length(len(passband_bins))
        power = (
            np.abs(
                np.fft.ifft(
                    passband_bins / (np.abs(passband_bins) + 1e-20), fft_length, norm="ortho"
                )
            )
            ** 2
        )
        # The logarithm prevents a few large shocks from masking the many small impacts.
        level = np.log(power + 1e-12)
        envelope_bins = np.fft.rfft(
            (level - level.mean()) * get_hann_window(fft_length), norm="forward"
        )[:WHITENED_BINS]
        self._whitened = self._whitened + weight * (np.abs(envelope_bins) ** 2 - self._whitened)
        noise_floor = np.median(self._whitened[: WHITENED_BINS // 2]) + 1e-20
        return np.asarray(10 * np.log10(self._whitened / noise_floor + 1e-6))

    def _measure_impulsiveness(self, bins: FftBins) -> float:
        """Record the high-pass kurtosis of `bins`, and return the second highest recent value."""
        high_pass_bins = bins.copy()
        high_pass_bins[:MIN_BAND_BIN] = 0
        squares = np.fft.irfft(high_pass_bins, norm="forward") ** 2
        self._impulsiveness.append(float((squares**2).mean() / (squares.mean() ** 2 + 1e-30)))
        # A ball defect contacts a race only intermittently, but a single shock is not a defect.
        return sorted(self._impulsiveness)[-2:][0]

    def _update_band_levels(self, bins_g: FftBins, weight: float) -> list[float]:
        """Average in the third-octave levels of `bins_g` with `weight`, and return them in dB."""
        power = np.add.reduceat(np.abs(bins_g) ** 2, self._band_edges)[:-1]
        self._bands = self._bands + weight * (10 * np.log10(2 * power + 1e-20) - self._bands)
        return list(self._bands.tolist())

    def _update_resonance_level(self, bins: FftBins, weight: float) -> float:
        """Average in the bands' noise levels with `weight`, and return `resonance_db`."""
        # In a mean of logarithms, a few high-amplitude bins have little weight.
        levels_db = np.add.reduceat(20 * np.log10(np.abs(bins) + 1e-20), self._band_edges)[:-1]
        self._noise = self._noise + weight * (levels_db / np.diff(self._band_edges) - self._noise)
        return float(self._noise[3:].max() - np.median(self._noise))

    def _compute_rms_velocity(self, bins_g: FftBins) -> float:
        """Return the RMS velocity in mm/s over `VELOCITY_BAND_HZ`, from the acceleration FFT."""
        low_bin, high_bin = (round(hz / self._bin_hz) for hz in VELOCITY_BAND_HZ)
        velocities = np.abs(bins_g[low_bin : high_bin + 1]) / (
            2 * np.pi * self._bin_hz * np.arange(low_bin, high_bin + 1)
        )
        return float(MM_S2_PER_G * np.sqrt(2 * np.sum(velocities**2) / np.mean(self._taper**2)))

    def _is_rotating(self, tones: Samples, envelope: Spectrum) -> bool:
        """Return whether `tones` or `envelope` has a peak that is not mains hum.

        A machine at standstill has only noise and hum.
        """
        tones = tones[: TONE_GROUPS * TONE_GROUP_BINS]
        noise_floors = np.median(tones.reshape(TONE_GROUPS, -1), axis=1) + 1e-20
        peaks = (tones * self._hum_free_mask).reshape(TONE_GROUPS, -1).max(axis=1)
        if to_decibels(float((peaks / noise_floors).max()) ** 0.5) > MIN_TONE_SNR_DB:
            return True
        envelope_peak = envelope.find_peak(10, 500, HUM_HZ[HUM_HZ < 500])
        return envelope_peak is not None and envelope_peak.exceeds_noise_floor(MIN_TONE_SNR_DB)
