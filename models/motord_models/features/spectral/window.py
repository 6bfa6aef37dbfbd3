"""The spectra of one window of a signal's amplitude and phase, resampled in slip angle.

A level is a peak's bin over the signal's mean, or in radians: half of its amplitude.
"""

from cmath import phase
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import degrees, hypot, log, sqrt, tau

import numpy as np
from numpy.typing import NDArray

from motord_models.dsp import angular_resampling
from motord_models.dsp.angular_resampling import FloatArray
from motord_models.dsp.history import (
    FIRST_SHAFT_ROW,
    LEVEL_ROW,
    PHASE_RATE_ROW,
    SUPPLY_RATE_ROW,
    VOLTAGE_ROW,
    ModulationHistory,
)
from motord_models.dsp.phasors import find_fast_fft_length, get_hann_window
from motord_models.dsp.spectrum import to_decibels

Bins = NDArray[np.complex128]
PADDING = 2
"""Points for each bin of the window, so that a peak's height is read to within 0.4 dB."""
LOBE, FLOOR_HALF_WIDTH = 2 * PADDING + 1, 14 * PADDING
"""In points: a Hann window's main lobe, and 14 bins to either side for the noise floor."""
MIN_CYCLES = 2.5
"""In a window. A slower component lies within the main lobe of the mean."""
MAX_MODULATION_HZ = 11.5
"""Just over the highest pole-pass frequency of any motor."""
BLUR_RAD = 0.25
"""A component whose phase wanders less than this is as good as sharp. Empirical."""
TRANSIENT_RATIO, SETTLING_S, MIN_UNBLANKED_FRACTION = 7, (0.1, 0.3), 0.3
"""Times the median change from point to point; how long before and after it the motor rings; and
the least of a window that must remain. Empirical.
"""
MIN_CYCLE_SNR = 4
"""Over the noise floor, for a harmonic of a duty cycle: 12 dB."""
WANDER_HZ = 0.03
"""The supply's slow wander puts sidebands this far from each harmonic of a duty cycle. Empirical.
"""
LOAD_ANGLE_DEG = 50
"""A load moves the active current, so amplitude and phase move together. Real ones reach 46."""


@dataclass(slots=True)
class Modulation:
    """One component, in the amplitude and in the phase."""

    frequency_hz: float
    amplitude: complex
    phase: complex
    amplitude_floor: float
    phase_floor: float

    @property
    def angle_deg(self) -> float:
        """Of the phase ahead of the amplitude, from -90 to 270. A lone lower sideband gives 90."""
        return (degrees(phase(self.phase * self.amplitude.conjugate())) + 90) % 360 - 90

    @property
    def level_db(self) -> float:
        """The root sum square of the amplitude and phase modulation, in dB."""
        return to_decibels(hypot(abs(self.amplitude), abs(self.phase)))

    @property
    def snr_db(self) -> float:
        """The higher of the amplitude's and the phase's SNR."""
        over = max(abs(self.amplitude) / self.amplitude_floor, abs(self.phase) / self.phase_floor)
        return to_decibels(over)

    @property
    def is_like_load(self) -> bool:
        """Whether amplitude and phase move together, within `LOAD_ANGLE_DEG`, as a load's do."""
        return abs(self.angle_deg) < LOAD_ANGLE_DEG


@dataclass(slots=True)
class Band:
    """Both modulations over a range of frequencies."""

    amplitude: Bins
    phase: Bins
    point_hz: float
    start_hz: float = 0.0

    def find_peaks(self, low_hz: float, high_hz: float, count: int = 1) -> list[Modulation]:
        """Return up to `count` local maxima from `low_hz` to `high_hz`, highest first.

        With no local maximum, return the range's highest point.
        """
        first = max(round((low_hz - self.start_hz) / self.point_hz), 1)
        last = min(round((high_hz - self.start_hz) / self.point_hz), len(self.phase) - 2)
        if last < first:
            return []
        span = slice(first - 1, last + 2)
        height = np.hypot(np.abs(self.amplitude[span]), np.abs(self.phase[span]))
        inner = height[1:-1]
        (tops,) = ((inner > height[:-2]) & (inner >= height[2:])).nonzero()
        tops = tops[(-inner[tops]).argsort()[:count]] if len(tops) else np.array([inner.argmax()])
        peaks = []
        for top in tops.tolist():
            below, at, above = (log(x + 1e-30) for x in height[top : top + 3].tolist())
            shift = (above - below) / (4 * at - 2 * below - 2 * above) if below < at > above else 0
            peaks.append(self.get_modulation(first + top, shift))
        return peaks

    def measure_shoulder(self, peak: Modulation) -> float:
        """Return the shoulder ratio of `peak`, in the modulation in which it has the higher SNR."""
        point = round((peak.frequency_hz - self.start_hz) / self.point_hz)
        in_phase = abs(peak.phase) / peak.phase_floor > abs(peak.amplitude) / peak.amplitude_floor
        return compute_shoulder_ratio(self.phase if in_phase else self.amplitude, point)

    def get_modulation(self, point: int, shift: float = 0) -> Modulation:
        """Return the component at index `point` with its noise floors.

        `shift`, in points, refines only its frequency.
        """
        return Modulation(
            self.start_hz + (point + shift) * self.point_hz,
            complex(self.amplitude[point]),
            complex(self.phase[point]),
            estimate_noise_floor(self.amplitude, point),
            estimate_noise_floor(self.phase, point),
        )


def compute_shoulder_ratio(bins: Bins, point: int) -> float:
    """Return the height just outside the main lobe at `point`, over the height at `point`.

    Under a Hann window, a steady tone's lobe ends two bins out. A step or a swing is broad.
    """
    low, high = max(point - 2 * PADDING, 1), min(point + 2 * PADDING, len(bins) - 1)
    return float(max(abs(bins[low]), abs(bins[high])) / (abs(bins[point]) + 1e-12))


def estimate_noise_floor(bins: Bins, point: int) -> float:
    """Return the median height beside `point`. Where noise slopes, it leans to the higher side."""
    start = max(point - FLOOR_HALF_WIDTH, 0)
    heights, at = np.abs(bins[start : point + FLOOR_HALF_WIDTH + 1]).tolist(), point - start
    # The mean has been taken out, so the first points hold nothing.
    sides = heights[LOBE * (start == 0) : max(at - LOBE + 1, 0)], heights[at + LOBE :]
    medians = [sorted(side)[len(side) // 2] for side in sides if len(side) > LOBE] or [heights[at]]
    return float((2 * max(medians) + min(medians)) / 3) + 1e-9


# numpy's own `mean`, `std` and `diff` take far longer to set out than to do so few points.
def _subtract_mean(row: FloatArray) -> FloatArray:
    return row - float(np.add.reduce(row)) / len(row)


def _compute_rms(row: FloatArray) -> float:
    return sqrt(row.dot(row) / len(row))


def _compute_differences(rows: FloatArray) -> FloatArray:
    """Return the difference from each point to the next. The first is zero."""
    steps = np.zeros(rows.shape)
    np.subtract(rows[..., 1:], rows[..., :-1], out=steps[..., 1:])
    return steps


def _compute_blanking_weights(
    level: FloatArray, shaft_band: Bins, rate_hz: float
) -> FloatArray | None:
    """Return a weight per point that is zero around each dip, step and shock.

    Their spectra would bury the peaks or pass for one. The rest is weighted up, so that a lasting
    component keeps its level. None if no point is sudden, or too little would remain.
    """
    # A pulsing load can hide a dip in the level, but not in the quiet band at the shaft.
    rows = np.abs(_compute_differences(level)), np.abs(shaft_band)
    if all(
        np.maximum.reduce(row) * len(row) < TRANSIENT_RATIO * np.add.reduce(row) for row in rows
    ):
        return None
    steps = np.array(rows)
    median = np.partition(steps, len(level) // 2)[:, len(level) // 2, None]
    is_sudden = (steps > TRANSIENT_RATIO * median).any(axis=0)
    before, after = (round(seconds * rate_hz) for seconds in SETTLING_S)
    near = np.convolve(is_sudden, np.ones(before + after + 1))[before : before + len(level)]
    blanking = np.convolve(near == 0, (0.25, 0.5, 0.25), "same")
    fraction = float(blanking.dot(get_hann_window(len(blanking)))) * 2 / len(blanking)
    return np.asarray(blanking / fraction) if fraction > MIN_UNBLANKED_FRACTION else None


class ModulationWindow:
    def __init__(self, history: ModulationHistory, seconds: float, max_slip_hz: float) -> None:
        self._count = count = find_fast_fft_length(
            int(min(seconds, history.duration_s) * history.rate_hz)
        )
        self._rows = rows = history.get_latest_points(count).astype(np.float64)
        self._rate_hz, self.pole_pairs = history.rate_hz, history.pole_pairs
        self.seconds, self.has_voltage = count / history.rate_hz, history.has_voltage
        self.point_hz = 1 / (PADDING * self.seconds)
        self._taper = get_hann_window(count) * (2 / count)
        self.supply_hz = float(rows[SUPPLY_RATE_ROW].dot(self._taper)) / tau
        self.max_slip_hz = min(max_slip_hz, 0.24 * self.supply_hz)
        level = np.exp(rows[LEVEL_ROW])
        self.mean_level = float(level.dot(self._taper))
        self._level = level / self.mean_level
        self._shafts = rows[FIRST_SHAFT_ROW::2] + 1j * rows[FIRST_SHAFT_ROW + 1 :: 2]
        if (
            blanking := _compute_blanking_weights(rows[LEVEL_ROW], self._shafts[1], self._rate_hz)
        ) is not None:
            self._shafts *= blanking
        self._blanking = blanking
        if self.pole_pairs[0] == 1:
            # An offset or an even harmonic stands just at the supply frequency, whatever the slip.
            self._shafts[:2] -= self._shafts[:2].dot(self._taper)[:, None]
        swings = _subtract_mean(self._level)
        self.swing = _compute_rms(swings)
        """RMS of the amplitude, over its mean."""
        drift = _compute_rms(_subtract_mean(np.add.accumulate(swings)))
        self.blur_rad = 2 * tau * self.max_slip_hz * drift / self._rate_hz
        """About how far the load moves the phase of a peak at twice the largest slip."""
        lowest = (
            np.partition(self._level, count // 20)[count // 20] if self.blur_rad > BLUR_RAD else 0
        )
        self._min_level = 0.995 * float(lowest)
        """The current is never less than the magnetising current."""
        self._relative_slip = self._fit_relative_slip() if self.blur_rad > BLUR_RAD else None

    @property
    def is_blanked(self) -> bool:
        """Whether sudden changes were taken out of it."""
        return self._blanking is not None

    @property
    def min_frequency_hz(self) -> float:
        """The lowest resolvable modulation frequency: `MIN_CYCLES` per window."""
        return MIN_CYCLES / self.seconds

    @cached_property
    def slip_now(self) -> float:
        """The slip of the last second over the window's mean slip. 1 for a steady load."""
        return (
            1.0
            if self._relative_slip is None
            else float(self._relative_slip[-round(self._rate_hz) :].mean())
        )

    @cached_property
    def slip_weighted_level(self) -> float:
        """The amplitude at which its peaks were read, over the mean. More slip counts for more."""
        if self._relative_slip is None:
            return 1.0
        return float(
            angular_resampling.resample_by_slip_angle(self._level, self._relative_slip).dot(
                self._taper
            )
        )

    @property
    def _modulations(self) -> FloatArray:
        """The admittance's logarithm and the phase, in radians."""
        rows = self._rows
        level, rate = _subtract_mean(rows[LEVEL_ROW]), _subtract_mean(rows[PHASE_RATE_ROW])
        # The trapezoidal rule, so that the phase keeps in step with the amplitude.
        phase_rad = (np.add.accumulate(rate) - rate / 2) / self._rate_hz
        return np.array([level - rows[VOLTAGE_ROW], phase_rad])

    @cached_property
    def baseband(self) -> Band:
        """The amplitude and phase spectra from 0 Hz, with transients blanked."""
        amplitude, phase_bins = self._transform_blanked(self._modulations)
        loss = _build_trapezoid_correction(self._count, len(amplitude))
        return Band(amplitude, phase_bins * loss, self.point_hz)

    def measure_blanked_part(self, peak: Modulation) -> float:
        """Return how much of `peak` was blanked with the transients, as a duty cycle's is."""
        if self._blanking is None:
            return 0.0
        (whole,), point = (
            self._transform_rows(self._modulations[:1]),
            round(peak.frequency_hz / self.point_hz),
        )
        half_width = round(WANDER_HZ / self.point_hz)
        height = float(np.abs(whole[max(point - half_width, 1) : point + half_width + 1]).max())
        return (
            height - abs(peak.amplitude)
            if height > MIN_CYCLE_SNR * estimate_noise_floor(whole, point)
            else 0.0
        )

    def regress_load(self, excluded_hz: tuple[float, float], max_hz: float) -> tuple[Bins, float]:
        """Return the phase spectrum less the load's part, and the slope of phase on amplitude.

        The two are tied by the motor's circle diagram, and fitted up to `max_hz`, outside
        `excluded_hz`.
        """
        level = _subtract_mean(self._rows[LEVEL_ROW])
        terms = [level**2, level * level * level, np.gradient(level)] + [
            self._rows[VOLTAGE_ROW]
        ] * self.has_voltage
        regressors = np.vstack([self.baseband.amplitude, self._transform_blanked(np.array(terms))])
        frequency_hz = np.arange(regressors.shape[1]) * self.point_hz
        used = (frequency_hz > excluded_hz[0] / 2) & (frequency_hz < max_hz)
        used &= (frequency_hz < excluded_hz[0]) | (frequency_hz > excluded_hz[1])
        # Weighted by frequency, or the slowest swings would decide it alone.
        weighted = regressors[:, used] * frequency_hz[used]
        normal = weighted.dot(weighted.conj().T).real
        normal += np.diag(1e-4 * normal.diagonal() + 1e-30)
        moments = weighted.dot((self.baseband.phase[used] * frequency_hz[used]).conj()).real
        slopes = np.linalg.solve(normal, moments)
        return self.baseband.phase - slopes.dot(regressors), float(slopes[0])

    def get_shaft_band(self, index: int) -> Band:
        """Return the band under the synchronous speed. Its frequencies are slip over pole pairs."""
        return self._shaft_bands[index]

    @cached_property
    def _shaft_bands(self) -> list[Band]:
        """The modulation spectra just under synchronous speed, for each of `pole_pairs`."""
        bins, bands = self._transform_shaft_rows(self._relative_slip), []
        start_hz = -FLOOR_HALF_WIDTH * self.point_hz
        for index, pairs in enumerate(self.pole_pairs):
            shaft_hz = self.supply_hz / pairs - start_hz - np.arange(bins.shape[1]) * self.point_hz
            amplitude, phase_bins = bins[2 * index : 2 * index + 2] / np.maximum(tau * shaft_hz, 1)
            bands.append(Band(amplitude, phase_bins, self.point_hz, start_hz))
        return bands

    def _transform_shaft_rows(self, relative_slip: FloatArray | None) -> Bins:
        """Return the shaft rows' FFT, down from synchronous speed, after any slip resampling."""
        rows = (
            self._shafts
            if relative_slip is None
            else angular_resampling.resample_by_slip_angle(self._shafts, relative_slip)
        )
        bins = np.fft.fft(rows * self._taper, PADDING * self._count)
        top = int(self.max_slip_hz / self.point_hz) + FLOOR_HALF_WIDTH
        return np.asarray(bins.take(np.arange(FLOOR_HALF_WIDTH, -top, -1), axis=1))

    def _fit_relative_slip(self) -> FloatArray:
        """Return slip over mean slip at each point, fitted to maximise the shaft peak's height.

        Slip follows the current by a rule with one unknown: the magnetising current.
        """

        def measure_sharpness(gain: float) -> float:
            """Return the highest peak power in the shaft bands, after resampling with `gain`."""
            power = (
                np.abs(
                    self._transform_shaft_rows(self._compute_relative_slip(gain))[
                        :, FLOOR_HALF_WIDTH:
                    ]
                )
                ** 2
            )
            power = power[::2] + power[1::2]
            return float(power.max())

        # The gain is how many times faster than the current the slip changes.
        ratio = 1.45
        tried = {gain: measure_sharpness(gain) for gain in 1.1 * ratio ** np.arange(5)}
        for _ in range(min(int(np.log2(self.blur_rad)) + 1, 5)):
            best, ratio = max(tried, key=tried.__getitem__), ratio**0.5
            tried |= {
                gain: measure_sharpness(gain) for gain in (best * ratio, best / ratio) if gain >= 1
            }
        return self._compute_relative_slip(max(tried, key=tried.__getitem__))

    def _compute_relative_slip(self, gain: float) -> FloatArray:
        """Return slip over mean slip per point, if it changes `gain` times as fast as current."""
        return angular_resampling.compute_relative_slip(
            self._level, min((1 - 1 / gain) ** 0.5, self._min_level)
        )

    def _transform_blanked(self, rows: FloatArray) -> Bins:
        """Return the spectra of `rows`, after removing their changes during any transients."""
        if (blanking := self._blanking) is not None:
            steps = _compute_differences(rows)
            rows = np.add.accumulate(
                (steps - steps.dot(blanking)[:, None] / blanking.sum()) * blanking, axis=1
            )
        return self._transform_rows(rows)

    def _transform_rows(self, rows: FloatArray) -> Bins:
        """Return the spectra of `rows`, from their differences so that slow swings do not leak."""
        rows = (
            rows
            if self._relative_slip is None
            else angular_resampling.resample_by_slip_angle(rows, self._relative_slip)
        )
        steps = _compute_differences(rows)
        steps -= steps.dot(self._taper)[:, None]
        bins = np.fft.rfft(steps * self._taper, PADDING * self._count)
        bins = bins[:, : int(MAX_MODULATION_HZ / self.point_hz) + FLOOR_HALF_WIDTH]
        return np.asarray(bins * _build_difference_correction(self._count, bins.shape[1]))


@lru_cache(maxsize=32)
def _build_difference_correction(count: int, points: int) -> FloatArray:
    """Return the gain per spectrum point that undoes first differencing of `count` samples."""
    turn = np.arange(points) * (np.pi / (PADDING * count))
    return np.asarray(0.5 / np.sin(np.maximum(turn, turn[PADDING])))


@lru_cache(maxsize=32)
def _build_trapezoid_correction(count: int, points: int) -> FloatArray:
    """Return the gain per spectrum point that undoes the trapezoidal rule's attenuation."""
    turn = np.minimum(np.arange(points) * (np.pi / (PADDING * count)), 1.2) + 1e-9
    return np.asarray(np.tan(turn) / turn)
