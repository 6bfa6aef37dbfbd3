"""The front end of the shipped CNN, `modulation-1`: both modulations, a start, and scalars.

Levels are raw, so no limit shifts an input. Only the shipped model reads this front end, and
`make model` rebuilds that model after any change to it or to the features. Every number here only
brings an input near the range of -1 to 1.
"""

from cmath import phase, rect
from collections.abc import Callable
from math import cos, log, radians, sin, tau

import numpy as np

from motord_drivers.signals import Samples
from motord_models.baseline.residuals import Residuals
from motord_models.dsp.spectrum import to_decibels
from motord_models.features.feature_set import FeatureSet
from motord_models.features.spectral.modulation import ModulationAnalysis
from motord_models.features.spectral.pole_pass import PolePassComponent
from motord_models.features.spectral.window import Modulation

FRONT_END = "modulation-1"
ROWS, BINS = 5, 64
"""Amplitude, phase, and the cosine and sine of their angle, around the pole pass. Then a start."""
OCTAVES = 3
"""On each side of the pole-pass frequency, which stands in the middle whatever the motor."""
EDGES = 2 ** np.linspace(-OCTAVES, OCTAVES, BINS + 1)

Group = list[float] | None


class ModulationFrontEnd:
    """Keeps the spectra's part, which changes only when a window is renewed."""

    def __init__(self) -> None:
        self._analysis: ModulationAnalysis | None = None
        self._spectra = _encode_spectra(None)

    def build_inputs(self, features: FeatureSet, residuals: Residuals) -> Samples:
        """Return the CNN's input: one row of `SIZE` spectra and scalars, clipped to -5..5."""
        if (lead := features.spectra.lead) is not self._analysis:
            self._analysis, self._spectra = lead, _encode_spectra(lead)
        row = np.zeros((1, SIZE), np.float32)
        row[0, : self._spectra.size] = self._spectra.ravel()
        if start := features.start:
            row[0, self._spectra.size : ROWS * BINS] = start.spectrogram_db.T.ravel() / 20 + 4
        scalars: list[float] = []
        for encode_group, count in GROUPS.items():
            group = encode_group(features, residuals)
            scalars += [0.0] * (count + 1) if group is None else [1.0, *group]
        row[0, ROWS * BINS :] = scalars
        return np.clip(row, -5, 5, out=row)


def _encode_spectra(analysis: ModulationAnalysis | None) -> Samples:
    """Return four rows of `BINS` around the pole pass: amplitude, phase, and their angle's two.

    The last two are its cosine and sine, weighted by level. All are zero without an `analysis`.
    """
    if analysis is None:
        return np.zeros((ROWS - 1, BINS), np.float32)
    band, component = analysis.window.baseband, analysis.pole_pass
    centre_hz = (
        component.modulation.frequency_hz if isinstance(component, PolePassComponent) else 1.5
    )
    edges = np.minimum(EDGES * (centre_hz / band.point_hz) + 0.5, len(band.phase) - 1).astype(
        np.intp
    )
    heights = np.maximum.reduceat(np.abs([band.amplitude, band.phase]), edges, axis=1)[:, :-1]
    product = np.add.reduceat(band.phase * band.amplitude.conj(), edges)[:-1]
    levels = np.log10(heights * 1e4 + 1)
    direction = product / (np.abs(product) + 1e-30) * levels.min(axis=0)
    return np.vstack([levels, direction.real, direction.imag], dtype=np.float32)


def _scale_level(level_db: float) -> float:
    """Map `level_db` linearly to a CNN input: 0 at -50 dB, and 1 per 12 dB."""
    return (level_db + 50) / 12


def _encode_peak(peak: Modulation) -> list[float]:
    """Return six CNN inputs: amplitude, phase, their noise floors, and the angle's cos and sin."""
    angle_rad = radians(peak.angle_deg)
    levels = abs(peak.amplitude), abs(peak.phase), peak.amplitude_floor, peak.phase_floor
    return [
        *(_scale_level(to_decibels(level)) for level in levels),
        2 * cos(angle_rad),
        2 * sin(angle_rad),
    ]


def _encode_rise(level_db: float, key: str, residuals: Residuals) -> list[float]:
    """Return [1, rise over the baseline of `key` in tens of dB], or [0, 0] with no reference."""
    reference = residuals.get_reference(key)
    return [1, (level_db - reference.mean) / 10] if reference else [0, 0]


def _encode_motor(features: FeatureSet, _: Residuals) -> Group:
    """Return the CNN inputs for the supply, load, nameplate, driven machine and sensors."""
    motor, lead, driven = features.motor, features.spectra.lead, features.motor.driven
    return [
        features.on_drive,
        motor.supply == "drive",
        motor.supply == "vector_drive",
        ((features.supply_hz or 45) - 45) / 20,
        features.load is not None,
        (features.load.current - 0.8) / 0.25 if features.load else 0,
        log(motor.rated_slip / 0.02) if motor.rated_slip else 0,
        2 / motor.pole_pairs if motor.pole_pairs else 0,
        driven is not None,
        bool(driven and driven.type == "piston"),
        bool(driven and driven.orders["driven_shaft"] == 1),
        bool(lead and lead.sensor == "flux"),
        bool(lead and lead.window.has_voltage),
    ]


def _encode_unbalance(_: FeatureSet, residuals: Residuals) -> Group:
    """Return the CNN inputs for the current unbalance, its noise and the sensor count, or None."""
    if not residuals.winding:
        return None
    now = residuals.winding.components
    return [8 * abs(now.ratio), log(now.noise + 1e-4) / 2 + 3, sum(map(abs, now.sensors[:3])) - 2]


def _encode_change(features: FeatureSet, residuals: Residuals) -> Group:
    """Return the CNN inputs for the negative sequence's onset or else its drift, or None."""
    winding = residuals.winding
    if not winding or not (
        change := winding.onset.change if winding.onset else winding.motor_drift
    ):
        return None
    move = max(abs(change.move), 0.02)
    # The three phases' directions lie a third of a turn apart, so this is the same for each.
    direction = rect(min(30 * abs(change.move), 2), 3 * phase(change.move))
    # A supply's unbalance drives its current through the leakage impedance, at a known angle.
    response = (
        change.voltage_move * rect(8, features.lag_rad or 0) * change.move.conjugate() / move**2
    )
    return [
        15 * change.size,
        15 * abs(change.move),
        20 * change.size * winding.min_load,
        direction.real,
        direction.imag,
        2 * change.rise_over_move * min(30 * abs(change.move), 1),
        3 * change.rise,
        0 if change.by_supply is None else 1 if change.by_supply else -1,
        response.real,
        response.imag,
        winding.onset is not None,
        2 * change.turn / move if winding.onset else 0,
        min(change.noise / max(change.size, 0.01), 1) * 4,
        *(
            [0, 0, 0]
            if winding.excess is None
            else [1, 2 * winding.excess / move, 3 * winding.excess_error]
        ),
    ]


def _encode_jump(_: FeatureSet, residuals: Residuals) -> Group:
    """Return the CNN inputs for an onset's jump and step fit, or None without a jump."""
    onset = residuals.winding and residuals.winding.onset
    if not (onset and (jump := onset.jump)):
        return None
    fit = jump.fit
    return [
        3 * jump.rise,
        3 * jump.turn,
        log(jump.background_rms + 0.02) + 1,
        log(jump.background_peak + 0.05),
        *([1, 2 * fit.rise, 2 * fit.turn, fit.log_ratio] if fit else [0, 0, 0, 0]),
    ]


def _encode_speed(features: FeatureSet, _: Residuals) -> Group:
    """Return the CNN inputs for the window's length and steadiness and the slip, or None."""
    if not (lead := features.spectra.lead):
        return None
    window, speed = lead.window, lead.speed
    return [
        log(window.seconds / 20),
        log(window.swing + 1e-3) / 2 + 2,
        log(window.blur_rad + 0.1) / 2,
        *(
            [speed.votes / 2, speed.is_independent, log(speed.slip_hz + 0.02)]
            if speed
            else [0, 0, 0]
        ),
    ]


def _encode_rotor(features: FeatureSet, residuals: Residuals) -> Group:
    """Return the CNN inputs for the pole-pass component, or None if it is not resolved."""
    lead, driven = features.spectra.lead, features.motor.driven
    if not (lead and isinstance(component := lead.pole_pass, PolePassComponent)):
        return None
    speed, frequency_hz = lead.speed, component.modulation.frequency_hz
    error_bins = abs(frequency_hz - 2 * speed.slip_hz) * lead.window.seconds if speed else 0
    shaft_hz, orders = features.spectra.shaft_hz or 0, driven.orders.values() if driven else ()
    gaps_hz = [abs(n * order * shaft_hz - frequency_hz) for order in orders for n in (1, 2)]
    return [
        *_encode_peak(component.modulation),
        2 * _scale_level(component.level_db),
        component.snr_db / 10,
        component.load_removed,
        component.has_phase,
        4 * component.shoulder,
        error_bins,
        log(component.cycles / 10),
        # How unlikely a load's peak is to fall so near the slip that another peak has shown.
        log((error_bins + 0.3) / component.cycles) + 2 if speed and speed.is_independent else 0,
        log(min([*gaps_hz, 1]) + 0.01),
        *_encode_rise(component.level_db, f"{lead.sensor}_rotor_db", residuals),
    ]


def _encode_shaft(features: FeatureSet, residuals: Residuals) -> Group:
    """Return the CNN inputs for the running-speed peak and its rise, or None without one."""
    if not ((lead := features.spectra.lead) and (shaft := lead.shaft)):
        return None
    return _encode_peak(shaft) + _encode_rise(shaft.level_db, f"{lead.sensor}_shaft_db", residuals)


def _encode_flux(features: FeatureSet, residuals: Residuals) -> Group:
    """Return the CNN inputs for the flux's third harmonic and pole-pass level, or None."""
    if not (third := features.flux_third):
        return None
    rise, modulations = residuals.flux_third, features.spectra.modulations
    component = next((item.pole_pass for item in modulations if item.sensor == "flux"), None)
    return [
        (third.level_db + 20) / 10,
        *([1, rise.value / 3] if rise else [0, 0]),
        _scale_level(component.level_db) if isinstance(component, PolePassComponent) else 0,
    ]


def _encode_load(features: FeatureSet, residuals: Residuals) -> Group:
    """Return the CNN inputs for the load component that rose most, or None without a rise."""
    signature, spectra = residuals.signature, features.spectra
    if not (signature and signature.rises):
        return None
    worst = max(signature.rises, key=lambda rise: rise.rise_db)
    component, motor_component = worst.component, signature.risen_motor_component
    order = component.frequency_hz / spectra.shaft_hz if spectra.shaft_hz else 0
    pole_passes = component.frequency_hz / (2 * spectra.slip_hz) if spectra.slip_hz else 0.5
    return [
        _scale_level(component.level_db),
        worst.rise_db / 10,
        log(component.frequency_hz / 5),
        worst.is_new,
        worst.is_resolved,
        _scale_level(signature.spectrum.clutter_db + 12),
        component.location is not None,
        sum(rise.rise_db > 6 for rise in signature.rises) / 2,
        1 + (motor_component.level_db - component.level_db) / 15 if motor_component else -1,
        cos(tau * order),
        cos(tau * pole_passes) * (pole_passes < 6.5),
    ]


def _encode_bearing_current(features: FeatureSet, _: Residuals) -> Group:
    """Return the CNN inputs for the current's bearing-frequency peak, or None without one."""
    spectra = features.spectra
    if not spectra.bearing:
        return None
    peak = spectra.bearing[1]
    order = peak.frequency_hz / spectra.shaft_hz if spectra.shaft_hz else 0.5
    return [_scale_level(peak.level_db), peak.exceeds_noise_floor(18), cos(tau * order)]


def _encode_impacts(features: FeatureSet, _: Residuals) -> Group:
    """Return the CNN inputs for the vibration's defect peak, comb and kurtosis, or None."""
    impacts, vibration = features.spectra.impacts, features.spectra.vibration
    if not (impacts and vibration):
        return None
    comb_db = impacts.combs[0].level_db if impacts.combs else 0
    return [(impacts.peaks[0][1].level_db + 20) / 5, comb_db / 5, log(vibration.impulsiveness / 3)]


GROUPS: dict[Callable[[FeatureSet, Residuals], Group], int] = {
    _encode_motor: 13,
    _encode_unbalance: 3,
    _encode_change: 16,
    _encode_jump: 8,
    _encode_speed: 6,
    _encode_rotor: 17,
    _encode_shaft: 8,
    _encode_flux: 4,
    _encode_load: 11,
    _encode_bearing_current: 3,
    _encode_impacts: 3,
}
"""How many scalars each encoder gives. A flag before them says that they were measured."""
SCALARS = sum(GROUPS.values()) + len(GROUPS)
SIZE = ROWS * BINS + SCALARS
