"""The component at the pole-pass frequency, which is twice the slip, with the load removed.

A load modulates the active current. A damaged cage adds a rotating current whose active part the
speed ripple cancels, so the rotor's own part is the phase less what the amplitude explains.
Measured like that, one rotor reads alike from a quarter of its load to all of it.
"""

from dataclasses import dataclass
from math import hypot, sqrt, tan

import numpy as np

from motord_drivers.signals import Samples
from motord_models.dsp.spectrum import to_decibels
from motord_models.features.nameplate import NAMEPLATE_ERROR
from motord_models.features.spectral.speed import CONFIDENT_PEAK_SNR_DB, SpeedEstimate
from motord_models.features.spectral.window import (
    Band,
    Modulation,
    ModulationWindow,
    compute_shoulder_ratio,
    estimate_noise_floor,
)
from motord_models.reasons import Reason

MAX_LOAD_SLOPE = 2.2
"""Of phase on amplitude, which is that of a motor at a fifth of its load. Lighter ones read low."""
MAX_IDLE_ATTENUATION = 2
"""How many times too low a level may read at idle. From the amplitude alone, half as many dB.
Empirical.
"""
MAX_PHASE_NOISE_RATIO = 6
"""A load never makes the noise in the phase this many times that in the amplitude. Empirical."""
MIN_COMPENSATION_GAIN = 1.6
"""The load is regressed out only where that lowers the noise this many times. Empirical."""
SPEED_LOOP_DEG = 135
"""On a drive, a smaller angle shows a speed loop, which magnifies the component in the phase.
Empirical.
"""
MAX_SHOULDER_RATIO = 0.35
"""A steady tone gives almost zero. Empirical."""
MIN_SNR_DB, MIN_CYCLES_FOR_SNR, SNR_DB_PER_MISSING_CYCLE = 12, 9, 2.5
"""White noise passes 12 dB in one bin in 5,000. With few cycles, the noise floor is uncertain."""
MAX_LOAD_REJECTION_DB = 14
"""What the regression leaves of a load's peak is no further than this below it. Empirical."""
MIN_COMPENSATION_AMPLITUDE = 10 ** (-56 / 20)
"""9 dB under the default warning limit. A lower level needs no closer look."""
MIN_ONSET_RISE = 1.4
"""3 dB, which noise does not add to a peak of `MIN_SNR_DB`."""
NEEDS_SLIP = Reason("ambiguous", "the slip is too small to resolve")
NEEDS_TIME = Reason("needs_time", "needs more time at so little slip")
MAX_WINDOW_S = 120
"""The longest analysis window: all that `ModulationHistory` retains."""


@dataclass(slots=True)
class PolePassComponent:
    modulation: Modulation
    level: float
    noise: float
    """The median height of `level` with no component."""
    cycles: float
    """In the window. With few, the noise beside the peak is known only roughly."""
    shoulder: float
    """The height just outside the peak's lobe, over its own. A step or a swing is broad."""
    has_phase: bool = True
    """If not, the level is from the amplitude alone, and the angle means nothing."""
    compensated: Samples | None = None
    """The spectrum with the load taken out, where that was worth doing."""
    nearby_level: float = 0.0
    """Where only the nameplate gave the slip: of a distinct peak that may be the true one."""
    is_cycle: bool = False
    """The load's duty cycle has a harmonic here, and this may be what is left of it."""

    @property
    def is_broad(self) -> bool:
        """Whether the peak is wider than a steady tone's, by its `shoulder` ratio."""
        return self.shoulder > MAX_SHOULDER_RATIO

    @property
    def load_removed(self) -> bool:
        """Whether the load was regressed out of `level`."""
        return self.compensated is not None

    @property
    def is_load_residue(self) -> bool:
        """Whether it is the load's own peak, or what blanking or regression has left of one."""
        peak = self.modulation
        is_remnant = (
            peak.snr_db > MIN_SNR_DB and self.level_db < peak.level_db - MAX_LOAD_REJECTION_DB
        )
        is_load = self.has_phase and peak.is_like_load
        return self.is_cycle or (is_load and (not self.load_removed or is_remnant))

    def has_risen_from(self, longer: PolePassComponent) -> bool:
        """Return whether it is a steady tone that a `longer` window holds only in part.

        A tone that was there all along has the same level in both, and a lower SNR in this one.
        """
        is_tone = not self.is_broad and self.compute_snr_margin_db() >= 0
        return (
            is_tone and self.level > MIN_ONSET_RISE * longer.level and self.snr_db > longer.snr_db
        )

    def compute_snr_margin_db(self) -> float:
        """Return by how much the SNR exceeds what noise alone can reach in this window."""
        missing_cycles = max(MIN_CYCLES_FOR_SNR - self.cycles, 0)
        return self.snr_db - MIN_SNR_DB - SNR_DB_PER_MISSING_CYCLE * missing_cycles

    @property
    def max_level(self) -> float:
        """The upper bound of `level`, which reads low at idle or from the amplitude alone."""
        peak = self.modulation
        if not self.has_phase:
            return sqrt(MAX_IDLE_ATTENUATION) * self.level
        slope = (abs(peak.amplitude) - 2 * peak.amplitude_floor) / (
            abs(peak.phase) + 2 * peak.phase_floor
        )
        is_idle = slope > MAX_LOAD_SLOPE and not (self.load_removed or peak.is_like_load)
        return self.level * (min(slope / MAX_LOAD_SLOPE, MAX_IDLE_ATTENUATION) if is_idle else 1)

    def compute_display_spectrum(self, window: ModulationWindow) -> Samples:
        """Return the spectrum in which the component has this level, for a plot."""
        if self.compensated is not None:
            return self.compensated
        heights = np.hypot(np.abs(window.baseband.amplitude), np.abs(window.baseband.phase))
        peak_height = (
            abs(complex(abs(self.modulation.amplitude), abs(self.modulation.phase))) + 1e-12
        )
        return np.asarray(heights * (self.level / peak_height), np.float32)

    @property
    def level_db(self) -> float:
        return to_decibels(self.level)

    @property
    def snr_db(self) -> float:
        return to_decibels(self.level / self.noise)

    @property
    def sideband_db(self) -> float:
        """The lower sideband against the line frequency, as an analyser shows it."""
        return to_decibels(abs(self.modulation.amplitude - 1j * self.modulation.phase))


def measure_pole_pass(
    window: ModulationWindow,
    speed: SpeedEstimate | None,
    expected_slip_hz: float | None,
    on_drive: bool,
    lag_rad: float | None,
) -> PolePassComponent | Reason | None:
    """Return the component, or why it cannot be resolved. None if nothing tells the slip.

    `lag_rad` is the current's lag behind the voltage.
    """
    if speed:
        centre_hz, tolerance_hz = 2 * speed.slip_hz, 2 * speed.error_hz
    elif expected_slip_hz is not None:
        centre_hz, tolerance_hz = 2 * expected_slip_hz, 2 * NAMEPLATE_ERROR * expected_slip_hz
    else:
        return None
    if centre_hz < window.min_frequency_hz:
        return NEEDS_TIME if centre_hz * MAX_WINDOW_S > 5 else NEEDS_SLIP
    band_hz = max(centre_hz - tolerance_hz, window.min_frequency_hz), centre_hz + tolerance_hz
    if not (peaks := window.baseband.find_peaks(*band_hz, 3)):
        return Reason("ambiguous", "the slip is larger than a running motor's")
    # Among several, a load's peak is not the one to measure.
    peak = max(peaks, key=lambda candidate: candidate.level_db - 12 * candidate.is_like_load)
    component = PolePassComponent(
        peak,
        *_estimate_uncompensated(peak, on_drive, lag_rad),
        peak.frequency_hz * window.seconds,
        window.baseband.measure_shoulder(peak),
    )
    is_steered = on_drive and not window.has_voltage and abs(peak.phase) < 4 * peak.phase_floor
    is_phase_noisy = peak.phase_floor > MAX_PHASE_NOISE_RATIO * peak.amplitude_floor
    may_be_load = component.noise > MIN_COMPENSATION_AMPLITUDE / 8 or peak.is_like_load
    if is_phase_noisy and (is_steered or window.is_blanked):
        _discard_phase(component, window, band_hz)
    elif component.level + 2 * component.noise > MIN_COMPENSATION_AMPLITUDE and may_be_load:
        _compensate_load(component, window, band_hz, centre_hz)
    if not speed:
        component.nearby_level = _measure_nearby_phase_level(window, centre_hz)
    if component.level > MIN_COMPENSATION_AMPLITUDE:
        component.is_cycle = 2 * window.measure_blanked_part(component.modulation) > component.level
    return component


def _measure_nearby_phase_level(window: ModulationWindow, centre_hz: float) -> float:
    """Return the phase modulation (rad) of the highest peak within an octave of `centre_hz`.

    Only that one peak is considered. Return 0 if its SNR is under `CONFIDENT_PEAK_SNR_DB`, or if
    its angle is a load's.
    """
    peaks = window.baseband.find_peaks(
        max(centre_hz / 2, window.min_frequency_hz), 2 * centre_hz, 3
    )
    levels = [
        abs(peak.phase)
        for peak in peaks
        if peak.snr_db >= CONFIDENT_PEAK_SNR_DB and not peak.is_like_load
    ]
    return max(levels, default=0)


def _discard_phase(
    component: PolePassComponent, window: ModulationWindow, band_hz: tuple[float, float]
) -> None:
    """Overwrite `component` with the highest peak in `band_hz` of the amplitude alone.

    This is for a phase that a drive's controller or shocks have filled with noise.
    """
    band = window.baseband
    peak = Band(band.amplitude, 0 * band.phase, window.point_hz).find_peaks(*band_hz)[0]
    point = round(peak.frequency_hz / window.point_hz)
    component.level, component.noise = _estimate_from_amplitude(peak)
    component.modulation, component.has_phase = band.get_modulation(point), False
    component.shoulder = compute_shoulder_ratio(band.amplitude, point)


def _compensate_load(
    component: PolePassComponent,
    window: ModulationWindow,
    band_hz: tuple[float, float],
    centre_hz: float,
) -> None:
    """Regress the load out of the phase; overwrite `component` if that lowers the noise enough."""
    peak_hz, lobe_hz = component.modulation.frequency_hz, 2.5 / window.seconds
    residual, slope = window.regress_load(
        (peak_hz - lobe_hz, peak_hz + lobe_hz), max(2.5 * centre_hz, centre_hz + 8 * lobe_hz)
    )
    first, last = (round(hz / window.point_hz) for hz in band_hz)
    point = first + int(abs(residual[first : last + 1]).argmax())
    noise = estimate_noise_floor(residual, point)
    has_gain = MIN_COMPENSATION_GAIN * noise < estimate_noise_floor(window.baseband.phase, point)
    if 0.1 < slope < 4 and has_gain:
        scale = min(1, (1 + MAX_LOAD_SLOPE**2) / (1 + slope**2)) ** 0.5
        component.level, component.noise = scale * float(abs(residual[point])), scale * noise
        component.shoulder = compute_shoulder_ratio(residual, point)
        component.modulation = window.baseband.get_modulation(point)
        component.compensated = (scale * abs(residual)).astype(np.float32)


def _estimate_from_amplitude(peak: Modulation) -> tuple[float, float]:
    """Return (level, noise) from the amplitude modulation alone, scaled by `MAX_LOAD_SLOPE`."""
    return MAX_LOAD_SLOPE * abs(peak.amplitude), MAX_LOAD_SLOPE * peak.amplitude_floor


def _estimate_uncompensated(
    peak: Modulation, on_drive: bool, lag_rad: float | None
) -> tuple[float, float]:
    """Return the rotor's (level, noise) from `peak` alone, without regressing the load out.

    This is for a load that is too quiet to show its slope.
    """
    amplitude, phase = abs(peak.amplitude), abs(peak.phase)
    if on_drive and peak.angle_deg < SPEED_LOOP_DEG and not peak.is_like_load:
        if lag_rad is None:
            return _estimate_from_amplitude(peak)
        slope = min(0.8 * tan(lag_rad), MAX_LOAD_SLOPE)
        return abs(peak.phase - slope * peak.amplitude), _combine_noise(peak, slope)
    # The rotor's own current is square to the load's, so the peak itself shows the slope.
    slope = min(amplitude / (phase + 1e-12), MAX_LOAD_SLOPE)
    return phase + slope * amplitude, _combine_noise(peak, slope)


def _combine_noise(peak: Modulation, slope: float) -> float:
    """Return the root sum square of the phase's noise floor and `slope` times the amplitude's.

    `slope` counts as at least 0.5.
    """
    return hypot(peak.phase_floor, max(slope, 0.5) * peak.amplitude_floor)
