"""An uneven air gap, which modulates the current at the running speed."""

from math import hypot

from motord_models.baseline.model import LearnedLevel
from motord_models.baseline.residuals import Residuals
from motord_models.decision.indicator import (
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
from motord_models.features.spectral.modulation import ModulationAnalysis
from motord_models.features.spectral.speed import CONFIDENT_PEAK_SNR_DB
from motord_models.features.spectral.window import Modulation
from motord_models.reasons import (
    Reason,
)

PHASE_WEIGHT = 0.4
"""A real healthy motor's run-out shows up to 23 dB more in the phase than in the amplitude."""
ECCENTRIC_ANGLES_DEG = 135, 215
"""The range of an air gap's modulation angle. A pulsating load gives about 10 degrees, but far more
near the motor's own resonance. Empirical.
"""
RESONANCE_DB = 3
"""By which that resonance can lift a healthy motor's run-out over the limit. From simulation."""

MODULATIONS = {
    "current": IndicatorSpec(
        "shaft_line",
        "Running-speed modulation of the current",
        "dB",
        Threshold(-35, -29, early=-39),
        "Amplitude modulation, and 0.4 of the phase modulation, at the running speed. The limits "
        "are 6 dB higher with broken bars or a short",
        marker=("shaft", "shaft"),
        learned=LearnedLevel("current_shaft_db", rise_db=12, min_warning_db=-48, allowance_db=16),
        deadband=SPECTRAL_DEADBAND,
        how_to_read="An uneven air gap changes the current once a revolution, which makes a peak "
        "at the running speed.",
    ),
    "flux": IndicatorSpec(
        "flux_shaft_line",
        "Running-speed modulation of the flux",
        "dB",
        Threshold(-29, -23, early=-33),
        "Modulation of the stray flux at the running speed",
        "flux",
        marker=("flux_shaft", "shaft"),
        learned=LearnedLevel("flux_shaft_db", rise_db=12, min_warning_db=-40, allowance_db=10),
        deadband=SPECTRAL_DEADBAND,
        how_to_read="An uneven air gap changes the flux once a revolution, which makes a peak at "
        "the running speed.",
    ),
}
MAY_BE_LOAD = Reason("ambiguous", "the peak at the running speed may be the load's")
PISTON = Reason("masked", "a piston machine on the same shaft hides its component")
SUPPRESSED = Reason(
    "needs_setting", 'vector control hides most of its component; for V/f, give supply = "drive"'
)


def detect_eccentricity(
    features: FeatureSet, residuals: Residuals, thresholds: Thresholds
) -> Results:
    """Evaluate the running-speed modulation of the current and of the flux, or return why not."""
    driven, shaft_hz = features.motor.driven, features.spectra.shaft_hz
    if driven and driven.type == "piston" and driven.orders["driven_shaft"] == 1:
        return [PISTON]
    results = [
        _evaluate_peak(features, residuals, analysis, analysis.shaft, shaft_hz, thresholds)
        for analysis in features.spectra.modulations
        if analysis.shaft and shaft_hz
    ]
    return results or [explain_missing_spectrum(features)]


def _evaluate_peak(
    features: FeatureSet,
    residuals: Residuals,
    analysis: ModulationAnalysis,
    peak: Modulation,
    shaft_hz: float,
    thresholds: Thresholds,
) -> IndicatorResult:
    """Evaluate the level of the running-speed `peak`, with the load as a rival where it may be."""
    spec = MODULATIONS[analysis.sensor]
    threshold = resolve_learned_threshold(spec, thresholds[spec.name], residuals)
    level = hypot(abs(peak.amplitude), PHASE_WEIGHT * abs(peak.phase))
    noise = hypot(peak.amplitude_floor, PHASE_WEIGHT * peak.phase_floor)
    estimate = create_modulation_estimate(
        to_decibels(level), to_decibels(level + noise), shaft_hz, analysis
    )
    if peak.snr_db < CONFIDENT_PEAK_SNR_DB:
        estimate.may_read_high = HIDDEN_BY_NOISE
    if features.may_be_vector_drive and analysis.sensor == "current":
        estimate.may_read_low = SUPPRESSED
    # Only a trusted baseline lowers the limit beyond doubt.
    certain_db = thresholds[spec.name].warning + RESONANCE_DB
    certain_db = threshold.warning if residuals.is_trusted else certain_db
    is_like_gap = ECCENTRIC_ANGLES_DEG[0] < peak.angle_deg < ECCENTRIC_ANGLES_DEG[1]
    if features.may_be_vector_drive or not is_like_gap or estimate.value < certain_db:
        estimate.rival = MAY_BE_LOAD
    return evaluate_indicator(spec, estimate, threshold, noise=HIDDEN_BY_NOISE)


SPEC = FaultSpec(
    name="eccentricity",
    title="Air-gap eccentricity",
    needs="A current or flux, and `poles`",
    advice={
        "warning": "Check the alignment, the feet and the bearing fit.",
        "alarm": "Stop soon, and check the air gap, shaft and bearings before the rotor rubs.",
    },
    indicators=tuple(MODULATIONS.values()),
    detect=detect_eccentricity,
)
