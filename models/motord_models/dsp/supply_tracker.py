"""The hot path: one 0.2 s step of raw samples to decimated samples, frequency and phasors."""

from cmath import phase, rect
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf, pi, sqrt

import numpy as np
from numpy.typing import NDArray

from motord_drivers.filters import Decimator
from motord_drivers.signals import CURRENTS, VOLTAGES, Role, Samples
from motord_models.dsp.phasors import (
    FUNDAMENTAL,
    HARMONICS,
    KERNEL_GRID_HZ,
    OFFSET,
    THIRD_HARMONIC,
    build_fit_matrices,
    estimate_supply_frequency,
)

STEPS_PER_SECOND = 5
STEP_S = 1 / STEPS_PER_SECOND
SQRT_2 = 2**0.5
ANALYSIS_RATE_HZ = 1000
"""Signals are decimated to between this rate and twice it."""
MIN_TRACKED_HZ = 2 / STEP_S
"""Under it, half of a step holds less than one cycle, and no phasor can be fitted."""
MAX_INTERPOLATED_FRACTION = 0.005
MAX_RESIDUAL_RATIO = 0.7
"""Maximum residual power of a fit, relative to the fundamental, for a supply to be detected."""
MAX_SAMPLE_MAGNITUDE = 1e12
MIN_QUANTIZATION_LEVELS = 32


@dataclass(slots=True)
class PhasorFrame:
    """The phasor fits of one step. Its two halves are fitted separately, as a cross-check."""

    supply_hz: float | None
    """None if no supply is detected."""
    first_half: list[complex | None]
    """Fundamental phasor per row, or None if unreadable. A trailing None is for absent sensors."""
    second_half: list[complex | None]
    fits: NDArray[np.complex64]
    """Indexed by `2 * row + half`, then by the columns in `phasors`."""
    residuals: list[float]
    """Mean residual power of each fit."""
    peak_to_peak: list[float]
    """By row. Zero for a row that is constant or unreadable."""
    unreadable_rows: tuple[int, ...]
    interpolated_rows: tuple[int, ...]

    def compute_fundamental_rms(self, row: int) -> float:
        """Return the RMS of the fundamental of `row`, averaged over both halves."""
        return (abs(self.first_half[row] or 0) + abs(self.second_half[row] or 0)) / (2 * SQRT_2)

    def compute_noise_ratio(self, row: int) -> float:
        """Return the fit's residual RMS of `row` over its fundamental's RMS; infinity if none.

        The residual excludes DC and harmonics 1, 3, 5 and 7.
        """
        return (
            sqrt(self.residuals[2 * row + 1]) / rms
            if (rms := self.compute_fundamental_rms(row))
            else inf
        )

    def compute_third_harmonic_ratio(self, rows: Sequence[int]) -> float:
        """Return third-harmonic RMS / fundamental RMS, each summed over `rows`."""
        peaks = np.abs(self.fits[:, THIRD_HARMONIC]).tolist()
        third = sum([peaks[2 * row] + peaks[2 * row + 1] for row in rows]) / (2 * SQRT_2)
        return float(third / (sum(map(self.compute_fundamental_rms, rows)) or 1))

    def compute_distortion_power(self, row: int) -> float:
        """Return the mean power of `row` without the fundamental and DC, in the second half."""
        peaks = np.abs(self.fits[2 * row + 1, HARMONICS]).tolist()
        return float(sum(peak * peak for peak in peaks) / 2 + self.residuals[2 * row + 1])

    def has_flattened_peaks(self, row: int) -> bool:
        """Return whether `row` spans less than twice its fundamental's amplitude, as if clipped."""
        return 0 < self.peak_to_peak[row] < 1.97 * abs(self.first_half[row] or 0)

    def get_dc_offsets(self) -> Samples:
        """Return the DC offset of each row in the second half."""
        return self.fits[1::2, OFFSET].real


class SupplyTracker:
    def __init__(self, roles: Sequence[Role], rate_hz: float) -> None:
        self._decimation_factor = max(1, int(rate_hz / ANALYSIS_RATE_HZ + 0.01))
        self.rate_hz = rate_hz / self._decimation_factor
        self.half_samples = round(self.rate_hz * STEP_S / 2)
        self.raw_samples = 2 * self.half_samples * self._decimation_factor
        self.step_s = self.raw_samples / rate_hz
        self._channel_count = len(roles)
        groups = (
            [row for row, role in enumerate(roles) if role in group]
            for group in (CURRENTS, ("flux",), VOLTAGES)
        )
        self._supply_groups = [rows for rows in groups if rows]
        self._kernel_hz = 50.0
        self.reset_state()

    def reset_state(self) -> None:
        """Discard the filter state and the previous phasors, as required after a gap."""
        self._decimator = Decimator(
            self._channel_count, self._decimation_factor, 2 * self.half_samples
        )
        self._previous_phasors: list[complex] = []

    def process_step(self, raw: Samples, decimated: Samples) -> tuple[PhasorFrame, Samples]:
        """Decimate one step of `raw` into `decimated`, and fit its supply frequency and phasors.

        `raw` has `raw_samples` columns. Return the frame, and `raw` with invalid samples repaired.
        """
        maxima, minima = np.maximum.reduce(raw, 1).tolist(), np.minimum.reduce(raw, 1).tolist()
        unreadable: tuple[int, ...] = ()
        interpolated: tuple[int, ...] = ()
        peak_to_peak = [high - low for high, low in zip(maxima, minima, strict=True)]
        if not sum(peak_to_peak) + abs(sum(maxima)) < MAX_SAMPLE_MAGNITUDE:
            raw, unreadable, interpolated = repair_samples(raw)
            peak_to_peak = np.ptp(raw, axis=1).tolist()
        new_samples = self._decimator(raw) if self._decimation_factor > 1 else raw
        decimated[:] = new_samples
        halves = new_samples.reshape(-1, self.half_samples)

        fits, phasors, residuals = self._fit_phasors(halves)
        supply_hz = None
        for rows in self._supply_groups:
            if any(map(peak_to_peak.__getitem__, rows)):
                supply_hz = self._estimate_frequency(rows, phasors, residuals)
                if supply_hz is None and (
                    tone_hz := estimate_supply_frequency(new_samples[rows], self.rate_hz)
                ):
                    self._tune_kernel(tone_hz)
                    fits, phasors, residuals = self._fit_phasors(halves)
                    supply_hz = self._estimate_frequency(rows, phasors, residuals)
                break
        if supply_hz and abs(supply_hz - self._kernel_hz) > 0.75 * KERNEL_GRID_HZ:
            self._tune_kernel(supply_hz)
        self._previous_phasors = phasors if supply_hz else []
        first_half, second_half = [*phasors[::2], None], [*phasors[1::2], None]
        for row in unreadable:
            first_half[row] = second_half[row] = None
        return PhasorFrame(
            supply_hz,
            first_half,
            second_half,
            fits,
            residuals,
            peak_to_peak,
            unreadable,
            interpolated,
        ), raw

    def _tune_kernel(self, supply_hz: float) -> None:
        """Set the fit's basis frequency to the grid point nearest to `supply_hz`."""
        self._kernel_hz = round(supply_hz / KERNEL_GRID_HZ) * KERNEL_GRID_HZ

    def _fit_phasors(
        self, halves: Samples
    ) -> tuple[NDArray[np.complex64], list[complex], list[float]]:
        """Return the coefficients, fundamental phasor and residual power per row of `halves`."""
        pseudoinverse, basis = build_fit_matrices(self.half_samples, self.rate_hz, self._kernel_hz)
        fit = halves.dot(pseudoinverse)
        error = fit.dot(basis)
        error -= halves
        fits, sample_count = fit.view(np.complex64), self.half_samples
        residuals = [energy / sample_count for energy in np.vecdot(error, error).tolist()]
        return fits, fits[:, FUNDAMENTAL].tolist(), residuals

    def _estimate_frequency(
        self, rows: list[int], phasors: list[complex], residuals: list[float]
    ) -> float | None:
        """Return the supply frequency in Hz from the phase advance of the phasors of `rows`.

        Return None if the residual is too large, or the frequency is too far from the basis
        frequency or under `MIN_TRACKED_HZ`.
        """
        rotation_within_step = rotation_between_steps = 0j
        residual, previous_phasors = 0.0, self._previous_phasors
        for row in rows:
            first_half = phasors[2 * row]
            rotation_within_step += phasors[2 * row + 1] * first_half.conjugate()
            residual += residuals[2 * row] + residuals[2 * row + 1]
            if previous_phasors:
                rotation_between_steps += first_half * previous_phasors[2 * row + 1].conjugate()
        if not residual < MAX_RESIDUAL_RATIO * abs(rotation_within_step) < inf:
            return None
        expected = rect(1, pi * self._kernel_hz * self.step_s)
        error = phase(rotation_within_step / expected)
        if rotation_between_steps:
            error = (error + phase(rotation_between_steps / expected)) / 2
        error_hz = error / (pi * self.step_s)
        supply_hz = self._kernel_hz + error_hz
        return supply_hz if abs(error_hz) < 2.5 and supply_hz >= MIN_TRACKED_HZ else None


def repair_samples(raw: Samples) -> tuple[Samples, tuple[int, ...], tuple[int, ...]]:
    """Return a repaired copy of `raw`, the unreadable rows' indices and the interpolated rows'.

    Isolated invalid samples are interpolated. A row with more than `MAX_INTERPOLATED_FRACTION` of
    them is unreadable, and is set to zero.
    """
    raw = raw.copy()
    unreadable, interpolated = [], []
    for index, row in enumerate(raw):
        is_valid = np.abs(row) < MAX_SAMPLE_MAGNITUDE
        if is_valid.mean() < 1 - MAX_INTERPOLATED_FRACTION - 1e-9:
            row[:] = 0
            unreadable.append(index)
        elif not is_valid.all():
            row[~is_valid] = np.interp(
                np.flatnonzero(~is_valid), np.flatnonzero(is_valid), row[is_valid]
            )
            interpolated.append(index)
    return raw, tuple(unreadable), tuple(interpolated)


def is_coarsely_quantized(raw_row: Samples) -> bool:
    """Return whether `raw_row` spans so few ADC levels that quantization distorts it."""
    level_spacings = np.diff(np.unique(raw_row))
    return bool(level_spacings.sum() < MIN_QUANTIZATION_LEVELS * level_spacings.min(initial=np.inf))


def is_clipped(raw_row: Samples, *, include_soft_clipping: bool) -> bool:
    """Return whether `raw_row` stays at its extremes far longer than a distorted sine does."""
    high, low = float(raw_row.max()), float(raw_row.min())
    normalized_magnitude = np.abs(raw_row - (high + low) / 2) / ((high - low) / 2)
    # Hard clipping is exactly flat; soft clipping (amplifier saturation) is only nearly flat.
    return bool(
        (normalized_magnitude > 0.998).mean() > 0.22
        or (include_soft_clipping and (normalized_magnitude > 0.975).mean() > 0.42)
    )
