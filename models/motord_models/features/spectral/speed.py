"""The running speed, from every component that depends on it. None is better than a wrong one."""

from dataclasses import dataclass
from math import inf

import numpy as np

from motord_drivers.signals import Samples
from motord_models.dsp.phasors import get_hann_window
from motord_models.features.nameplate import (
    IDLE_ERROR,
    NAMEPLATE_ERROR,
    estimate_max_slip_hz,
    estimate_slip_hz,
    estimate_torque,
)
from motord_models.features.spectral.window import Modulation, ModulationWindow
from motord_models.motor import MAX_RATED_SLIP, Motor

LIKELY_POLE_PAIRS = (1, 2, 3, 4)
"""Searched where the pole count is not configured: two to eight poles. Assumed."""
CONFIGURED_SPEED_ERROR = 0.0035
"""As a fraction: 5 rpm on a four-pole motor. Assumed."""
SLOT_SLIP_ERROR_HZ = 0.06
"""Of the slip from one second of slot harmonics. Empirical."""
MIN_PEAK_SNR_DB, CONFIDENT_PEAK_SNR_DB = 13, 17
"""Over the noise floor. White noise passes the first in about one bin in a million."""
MIN_SHAFT_DB, MIN_POLE_PASS_DB = -68, -56
"""Aliases and the winding's own harmonics reach just under these, and can stand anywhere.
Empirical.
"""
ECCENTRIC_SHAFT_DB = -25
"""Eccentricity's level. It outweighs the nameplate, which the gap's extra current misleads.
Empirical.
"""
MIN_VOTES = 2
"""The votes that a candidate slip needs; half a vote less for a stated speed. Empirical."""


@dataclass(slots=True)
class SpeedEstimate:
    slip_hz: float
    """The supply frequency less the rotor's electrical frequency, as a mean over the window."""
    error_hz: float
    pole_pairs: int | None
    """None if not given: a peak just below f/p gives the slip, whichever p it is."""
    shaft: Modulation | None = None
    votes: float = 0
    is_independent: bool = True
    """Something other than the rotor's own peak confirms it."""


def estimate_speed(
    window: ModulationWindow, motor: Motor, load: float | None, slot_slip_hz: float | None
) -> SpeedEstimate | None:
    """Return the slip with the most votes, or None with too few.

    Each peak proposes a slip, and the other evidence votes on it. `load` is over rated current.
    """
    pairs, resolution_hz = motor.pole_pairs, 0.5 / window.seconds
    if not pairs and motor.rpm:
        pairs = max(1, int(60.1 * window.supply_hz / motor.rpm))
    band = window.baseband
    pole_pass_peaks = [
        peak
        for peak in band.find_peaks(window.min_frequency_hz, 2 * window.max_slip_hz, 4)
        if peak.snr_db >= MIN_PEAK_SNR_DB and band.measure_shoulder(peak) < 1
    ]
    stated = _list_stated_speeds(window, motor, pairs, slot_slip_hz)
    candidates = _list_shaft_candidates(window, pairs)
    candidates += [
        SpeedEstimate(peak.frequency_hz / 2, resolution_hz, pairs, votes=1, is_independent=False)
        for peak in pole_pass_peaks
        if peak.level_db > MIN_POLE_PASS_DB and not peak.is_like_load
    ]
    for speed in candidates + stated:
        supporters = sum([abs(other.slip_hz - speed.slip_hz) < other.error_hz for other in stated])
        speed.is_independent |= supporters > 0
        # The rotor's peak must stand just where a sharp candidate puts it.
        tolerance_hz = 2 * min(speed.error_hz, resolution_hz + 0.01 * speed.slip_hz)
        errors_hz = [abs(peak.frequency_hz - 2 * speed.slip_hz) for peak in pole_pass_peaks]
        speed.votes += 2 * supporters + (min(errors_hz, default=inf) < tolerance_hz)
        _add_nameplate_vote(speed, motor, load)
    best = max(candidates + stated, key=_rank_candidate, default=None)
    return best if best and best.votes >= MIN_VOTES - 0.5 * (best in stated) else None


def _list_stated_speeds(
    window: ModulationWindow, motor: Motor, pairs: int | None, slot_slip_hz: float | None
) -> list[SpeedEstimate]:
    """Return the speeds that the slot harmonics and the config's `rpm` give."""
    stated = []
    if slot_slip_hz is not None:
        stated.append(SpeedEstimate(slot_slip_hz / window.slip_now, SLOT_SLIP_ERROR_HZ, pairs))
    if motor.rpm and pairs:
        slip_hz = window.supply_hz - pairs * motor.rpm / 60
        if -0.1 < slip_hz < MAX_RATED_SLIP * window.supply_hz:
            error_hz = CONFIGURED_SPEED_ERROR * window.supply_hz
            stated.append(SpeedEstimate(max(slip_hz, 0), error_hz, pairs))
    return stated


def _add_nameplate_vote(speed: SpeedEstimate, motor: Motor, load: float | None) -> None:
    """Add 1 to `speed.votes` if its slip fits the nameplate at `load`, or else subtract 0.5.

    A lower slip near idle costs nothing. A shaft peak that fits is also marked independent.
    """
    if (expected_hz := estimate_slip_hz(motor, load)) is None:
        return
    tolerance_hz = NAMEPLATE_ERROR * max(expected_hz, (motor.rated_slip_hz or 0) * 0.7)
    agrees = abs(speed.slip_hz - expected_hz) < tolerance_hz
    # Near idle, the current is mostly magnetising, and says little of the slip.
    may_be_idle = not estimate_torque(motor, load or 0, IDLE_ERROR)
    is_possible = may_be_idle and speed.shaft and speed.slip_hz < expected_hz
    speed.votes += 1 if agrees else 0 if is_possible else -0.5
    speed.is_independent |= agrees and speed.shaft is not None


def _rank_candidate(speed: SpeedEstimate) -> tuple[float, float]:
    """Return a sort key: the votes, then the shaft peak's level. Higher is better.

    A belt's harmonic can stand beside the shaft's, so a load's peak ranks lower.
    """
    if speed.shaft is None:
        return speed.votes, -150 if speed.is_independent else -200
    return speed.votes, speed.shaft.level_db - 10 * speed.shaft.is_like_load


def _list_shaft_candidates(
    window: ModulationWindow, configured_pairs: int | None
) -> list[SpeedEstimate]:
    """Return a speed, with initial votes, for each distinct peak under synchronous speed."""
    candidates = []
    for index, pairs in enumerate(window.pole_pairs):
        # With two poles, an offset's peak at the line frequency lies just beside it.
        lowest_hz = (1.5 if pairs == 1 else 0) / window.seconds
        peaks = window.get_shaft_band(index).find_peaks(lowest_hz, window.max_slip_hz / pairs, 3)
        for peak in peaks:
            if any(_is_side_peak(peak, other, pairs, window.seconds) for other in peaks):
                continue
            if peak.snr_db >= MIN_PEAK_SNR_DB and configured_pairs in (None, pairs):
                is_confident = peak.snr_db >= CONFIDENT_PEAK_SNR_DB and peak.level_db > MIN_SHAFT_DB
                slip_hz = max(pairs * peak.frequency_hz, 0)
                error_hz = (0.25 + 0.1 * pairs) / window.seconds + 0.005 * slip_hz
                is_eccentric = (
                    is_confident and peak.level_db > ECCENTRIC_SHAFT_DB and not peak.is_like_load
                )
                votes = 1 + is_confident + 2 * is_eccentric
                candidates.append(
                    SpeedEstimate(slip_hz, error_hz, configured_pairs, peak, votes, is_confident)
                )
    return candidates


def _is_side_peak(peak: Modulation, higher: Modulation, pairs: int, seconds: float) -> bool:
    """Return whether `peak` is a window sidelobe or a pole-pass sideband of `higher`."""
    below_db, apart_hz = higher.level_db - peak.level_db, peak.frequency_hz - higher.frequency_hz
    # A Hann window's sidelobes are 31 dB down, from 2.4 bins beside the peak.
    is_sidelobe = below_db > 26 and abs(apart_hz) * seconds < 6
    is_sideband = below_db > 10 and abs(apart_hz - 2 * pairs * higher.frequency_hz) * seconds < 1
    return is_sidelobe or (is_sideband and not higher.is_like_load)


def estimate_slot_slip_hz(
    raw: Samples, rate_hz: float, supply_hz: float, motor: Motor
) -> float | None:
    """Return the slip from the rotor slot harmonics: the slot-pass frequency plus and minus f."""
    bars, pairs = motor.rotor_bars, motor.pole_pairs
    if not (bars and pairs):
        return None
    heights = np.abs(np.fft.rfft(raw * get_hann_window(len(raw)), 4 * len(raw), norm="forward"))
    point_hz = rate_hz / (4 * len(raw))
    slips_hz = np.arange(0, estimate_max_slip_hz(motor), point_hz * pairs / bars)
    components_hz = bars * (supply_hz - slips_hz) / pairs + [[-supply_hz], [supply_hz]]
    components_hz = components_hz[components_hz[:, 0] < 0.45 * rate_hz]
    amplitudes = heights[np.rint(components_hz / point_hz).astype(np.intp)]
    if not amplitudes.size:
        return None
    floor = np.median(amplitudes)
    # The supply's own harmonics stand in the same range.
    amplitudes[abs((components_hz / supply_hz + 0.5) % 1 - 0.5) * supply_hz < 12 * point_hz] = floor
    height = amplitudes.mean(axis=0)
    is_confident = height.max() > floor * 10 ** (CONFIDENT_PEAK_SNR_DB / 20)
    return float(slips_hz[height.argmax()]) if is_confident else None
