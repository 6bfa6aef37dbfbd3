"""Broken rotor bars, which modulate the current at the pole-pass frequency: twice the slip."""

from dataclasses import replace
from math import inf, log10

from motord_models.baseline.model import LearnedLevel
from motord_models.baseline.residuals import Residuals
from motord_models.decision.indicator import (
    Estimate,
    IndicatorResult,
    IndicatorSpec,
    Threshold,
    Thresholds,
    evaluate_indicator,
)
from motord_models.detectors.common import (
    HIDDEN_BY_NOISE,
    SPECTRAL_DEADBAND,
    create_modulation_estimate,
    explain_missing_spectrum,
    resolve_learned_threshold,
)
from motord_models.detectors.spec import FaultSpec, Results
from motord_models.dsp.spectrum import to_decibels
from motord_models.features.feature_set import FeatureSet
from motord_models.features.spectral.modulation import SUFFICIENT_SNR_DB, ModulationAnalysis
from motord_models.features.spectral.pole_pass import PolePassComponent
from motord_models.features.spectral.start import StartPattern
from motord_models.reasons import (
    Reason,
)

NOISE_BOUND = 1.5
"""How far noise may have moved a level, in noise floors: 1.8 standard errors of Rayleigh noise."""
CONFIDENT_SNR_MARGIN_DB = 5
"""A peak this far over the required SNR is no noise, whatever the CNN says. Empirical."""
MAX_ROTOR_LEVEL_DB = -22
"""Four broken bars give -30 dB in the public recordings."""
MIN_ROTOR_ANGLE_DEG = 65
"""At a fixed speed a rotor gives 80 degrees, and speed ripple takes that on to about 180."""
BEATING_ANGLE_DEG, BEAT_CONFIRM_S = 120, 60
"""A healthy rotor's component and a load's beside it add up to less than this angle, until they
drift apart. Empirical."""
LOOP_GAIN_DB = 3
"""By which a drive's speed loop magnifies the component of any rotor. From simulation."""
MAX_FOLDING_SHAFT_DB = -36
"""Above it, a shaft component's second harmonic can pass the rotor's limit. From simulation."""
MIN_START_CONTRAST_DB = 8
"""A start's sideband comes and goes by at least this much, and interference does not. Empirical."""
REFERENCE_SLIP, DEFAULT_SLIP = 0.02, 0.05
"""As fractions: the rated slip that a start's sideband is referred to, and the one assumed without
a nameplate. The sideband grows with the rotor's resistance, and so with the rated slip. Empirical.
"""

MODULATIONS = {
    "current": IndicatorSpec(
        "rotor_line",
        "Pole-pass modulation of the current",
        "dB",
        Threshold(-47, -38),
        "Amplitude and phase modulation at the pole-pass frequency, less the load's part, referred "
        "to full load. Real healthy rotors reach -49 dB, and one broken bar gives -44 dB",
        marker=("rotor", "pole pass"),
        learned=LearnedLevel("current_rotor_db", rise_db=8, min_warning_db=-52, allowance_db=5),
        deadband=SPECTRAL_DEADBAND,
        how_to_read="A damaged cage makes a peak at the pole-pass frequency, which is twice the "
        "slip frequency. The more bars are broken, the higher it is.",
    ),
    "flux": IndicatorSpec(
        "flux_rotor_line",
        "Pole-pass modulation of the flux",
        "dB",
        Threshold(-36, -26),
        "Amplitude and phase modulation of the stray flux at the pole-pass frequency. Beside a "
        "current, it only supports",
        "flux",
        marker=("flux_rotor", "pole pass"),
        deadband=SPECTRAL_DEADBAND,
        how_to_read="The stray flux shows a damaged cage as a peak at the pole-pass frequency.",
    ),
}
SUPPORTING_FLUX = replace(MODULATIONS["flux"], role="supporting")
START = IndicatorSpec(
    "start_sideband",
    "Start-up lower sideband",
    "dB",
    Threshold(-54, -34),
    "The current from 0.16 to 0.46 of the line frequency, in a start of a second or more, "
    "referred to a rated slip of 2 %. Only another start clears it",
    role="secondary",  # A start is too brief to rule out what a running motor may show later.
    is_load_independent=True,
    marker=("start", "sideband"),
    how_to_read="As the motor runs up, a damaged cage makes a hump in the backward trace and "
    "then one in the forward trace.",
)
SIDEBAND = IndicatorSpec(
    "rotor_sideband",
    "Pole-pass sideband",
    "dB",
    Threshold(-54),
    "The lower sideband against the line frequency, as a spectrum analyser shows it",
    role="supporting",
)
LOAD_AT_POLE_PASS = Reason("masked", "the load oscillates at the pole-pass frequency")
MAY_BE_LOAD = Reason("ambiguous", "a peak at the pole-pass frequency may be the load's")
MAY_BE_MAGNIFIED = Reason("ambiguous", "vector control may raise a healthy rotor's peak this far")
MAY_READ_LOW = Reason("ambiguous", "its peak may read low at so light a load, or on this drive")
FOLDED = Reason("masked", "on two poles, one sensor cannot tell its peak from eccentricity's")
ONLY_IN_FLUX = Reason("ambiguous", "only the flux has a peak at the pole-pass frequency")
NEEDS_AVERAGING = Reason("needs_time", "needs more time to average the load out")


def detect_rotor_bar(features: FeatureSet, residuals: Residuals, thresholds: Thresholds) -> Results:
    """Evaluate the start-up sideband, and the pole-pass modulation of the current and the flux.

    The lower sideband supports a high level. Yields a reason if the pole pass is not resolved.
    """
    if features.start and "current" not in features.clipped:
        yield from _evaluate_start(features.start, features, thresholds[START.name])
    lead = features.spectra.lead
    if not (lead and isinstance(component := lead.pole_pass, PolePassComponent)):
        reason = lead and lead.pole_pass
        yield reason if isinstance(reason, Reason) else explain_missing_spectrum(features)
        return
    spec = MODULATIONS[lead.sensor]
    threshold = resolve_learned_threshold(spec, thresholds[spec.name], residuals)
    flux = _evaluate_flux_beside_current(features, thresholds[SUPPORTING_FLUX.name])
    if component.level_db < threshold.warning:
        yield _evaluate_low(features, lead, component, threshold, thresholds[spec.name], flux)
    else:
        # Only a trusted baseline lowers the limit beyond doubt.
        certain = threshold if residuals.is_trusted else thresholds[spec.name]
        result = evaluate_indicator(
            spec, _estimate_high(features, lead, component, threshold, certain), threshold
        )
        yield result
        if lead.sensor == "current" and not (
            component.load_removed or _has_speed_loop(features, lead)
        ):
            sideband_hz = lead.window.supply_hz - component.modulation.frequency_hz
            sideband = Estimate(component.sideband_db, result.estimate.uncertainty, sideband_hz)
            yield evaluate_indicator(SIDEBAND, sideband, thresholds[SIDEBAND.name])
    if flux:
        yield flux


def _has_speed_loop(features: FeatureSet, analysis: ModulationAnalysis) -> bool:
    """Return whether the modulation's angle cannot tell a rotor from a load.

    A speed loop turns a load's component to a rotor's angle, unless the voltage is measured. The
    angle in the flux depends on the coil's position.
    """
    return analysis.sensor == "flux" or (
        features.may_be_vector_drive and not analysis.window.has_voltage
    )


def _create_estimate(
    analysis: ModulationAnalysis, component: PolePassComponent, upper: float
) -> Estimate:
    """Return the component's estimate. `upper` is the highest amplitude that it may truly have."""
    upper_db = to_decibels(upper + NOISE_BOUND * component.noise)
    frequency_hz = component.modulation.frequency_hz
    return create_modulation_estimate(component.level_db, upper_db, frequency_hz, analysis)


def _evaluate_flux_beside_current(
    features: FeatureSet, threshold: Threshold
) -> IndicatorResult | None:
    """Evaluate the flux's pole-pass component as supporting evidence.

    None unless a current is analysed too and the flux resolves the component.
    """
    for analysis in features.spectra.modulations[1:]:
        if isinstance(component := analysis.pole_pass, PolePassComponent):
            estimate = _create_estimate(analysis, component, component.level)
            is_distinct = component.compute_snr_margin_db() >= CONFIDENT_SNR_MARGIN_DB
            if component.modulation.is_like_load or component.is_broad or not is_distinct:
                estimate.may_read_high = HIDDEN_BY_NOISE
            return evaluate_indicator(SUPPORTING_FLUX, estimate, threshold)
    return None


def _evaluate_low(
    features: FeatureSet,
    analysis: ModulationAnalysis,
    component: PolePassComponent,
    threshold: Threshold,
    absolute: Threshold,
    flux: IndicatorResult | None,
) -> IndicatorResult:
    """Evaluate a component under `threshold`. Its upper bound must be under `absolute`."""
    upper = max(component.max_level, component.nearby_level)
    if component.has_phase and _has_speed_loop(features, analysis):
        # A speed loop can move a rotor's component out of the amplitude, and all into the phase.
        peak = component.modulation
        upper = max(upper, abs(peak.phase) / 2)
        if component.load_removed and peak.snr_db >= SUFFICIENT_SNR_DB:
            upper = max(upper, abs(peak.amplitude))  # The regression took a sharp peak for load.
    estimate = _create_estimate(analysis, component, upper)
    if flux and flux.status == "exceeded":
        estimate.may_read_low = ONLY_IN_FLUX  # The current may have been read at the wrong slip.
    elif to_decibels(component.level + NOISE_BOUND * component.noise) >= absolute.warning:
        estimate.may_read_low = HIDDEN_BY_NOISE if analysis.is_final else NEEDS_AVERAGING
    if not (analysis.speed and analysis.speed.is_independent):
        # Near idle the nameplate may point to the wrong frequency, which bounds no earlier peak.
        estimate.bound_at = lambda *_: inf
    result = evaluate_indicator(
        MODULATIONS[analysis.sensor], estimate, absolute, noise=MAY_READ_LOW
    )
    return replace(result, threshold=threshold)


def _estimate_high(
    features: FeatureSet,
    analysis: ModulationAnalysis,
    component: PolePassComponent,
    threshold: Threshold,
    certain: Threshold,
) -> Estimate:
    """Estimate a component over `threshold`. Only over `certain` can it stand without the CNN."""
    estimate = _create_estimate(analysis, component, component.level)
    has_speed_loop, angle_deg = _has_speed_loop(features, analysis), component.modulation.angle_deg
    estimate.may_read_high = _find_interference(features, analysis, component)
    is_magnified = has_speed_loop and analysis.sensor == "current" and not certain.is_configured
    if is_magnified and estimate.value < certain.warning + LOOP_GAIN_DB:
        estimate.may_read_high = estimate.may_read_high or MAY_BE_MAGNIFIED
    lower_db = to_decibels(max(component.max_level - NOISE_BOUND * component.noise, 0))
    is_distinct = component.compute_snr_margin_db() >= CONFIDENT_SNR_MARGIN_DB
    is_like_rotor = (
        component.has_phase
        and estimate.value < MAX_ROTOR_LEVEL_DB
        and angle_deg >= MIN_ROTOR_ANGLE_DEG
    )
    if has_speed_loop or not (is_like_rotor and is_distinct) or lower_db < certain.warning:
        estimate.rival = MAY_BE_LOAD
    elif angle_deg < BEATING_ANGLE_DEG and estimate.value < threshold.alarm:
        estimate.confirm_s = BEAT_CONFIRM_S
    return estimate


def _find_interference(
    features: FeatureSet, analysis: ModulationAnalysis, component: PolePassComponent
) -> Reason | None:
    """Return why a high level is noise, or a known component that no angle tells apart."""
    motor, shaft_hz, peak = features.motor, features.spectra.shaft_hz, component.modulation
    if component.compute_snr_margin_db() < 0 or component.is_broad:
        return HIDDEN_BY_NOISE if analysis.is_final else NEEDS_AVERAGING
    if component.is_load_residue:
        return LOAD_AT_POLE_PASS
    if motor.pole_pairs == 1 and not features.winding and analysis.shaft:
        # One signal has no direction of rotation, so f - 2 fr folds onto (1 - 2s) f.
        return FOLDED if analysis.shaft.level_db > MAX_FOLDING_SHAFT_DB else None
    is_angle_open = _has_speed_loop(features, analysis) or peak.angle_deg < BEATING_ANGLE_DEG
    if is_angle_open and motor.driven and shaft_hz:
        tolerance_hz = 1 / analysis.window.seconds + 0.01 * peak.frequency_hz
        orders = motor.driven.orders.values()
        if any(abs(order * shaft_hz - peak.frequency_hz) < tolerance_hz for order in orders):
            return LOAD_AT_POLE_PASS
    return None


def _evaluate_start(start: StartPattern, features: FeatureSet, threshold: Threshold) -> Results:
    """Yield the `start_sideband` result, scaled for rated slip, unless high but of low contrast."""
    size_db = 20 * log10((features.motor.rated_slip or DEFAULT_SLIP) / REFERENCE_SLIP)
    uncertainty_db = to_decibels(1 + 10 ** (-max(start.contrast_db, 0) / 20))
    estimate = Estimate(start.level_db - size_db, uncertainty_db)
    if estimate.value < threshold.warning or start.contrast_db > MIN_START_CONTRAST_DB:
        yield evaluate_indicator(START, estimate, threshold)


SPEC = FaultSpec(
    name="rotor_bar",
    title="Broken rotor bars",
    needs="A current or flux. `poles` helps to find its peak",
    advice={
        "warning": "Avoid needless starts, and plan an inspection of the rotor cage.",
        "alarm": "Avoid starts, and repair or replace the rotor at the next stop.",
    },
    indicators=(MODULATIONS["current"], START, MODULATIONS["flux"], SIDEBAND),
    detect=detect_rotor_bar,
)
