"""Indicators and estimates that several detectors share."""

from collections.abc import Iterator
from math import hypot

from motord_models.baseline.residuals import Residuals
from motord_models.baseline.winding import WindingResidual
from motord_models.decision.indicator import (
    Estimate,
    IndicatorResult,
    IndicatorSpec,
    Threshold,
    Thresholds,
    evaluate_indicator,
)
from motord_models.features.feature_set import FeatureSet
from motord_models.features.spectral.load_spectrum import MIN_COMPONENT_SNR_DB
from motord_models.features.spectral.modulation import ModulationAnalysis
from motord_models.features.winding.change_point import GROSS_UNBALANCE
from motord_models.features.winding.sequence_change import (
    NOISE_MARGIN,
    SequenceChange,
    compute_supply_ratio,
)
from motord_models.reasons import (
    CLIPPED,
    NEEDS_CURRENT,
    NEEDS_RATING,
    NOISY_CURRENTS,
    OVERLOADED,
    Reason,
)

COVERAGE_FACTOR = 2
"""Standard errors from a value to its upper confidence bound."""
LEVEL_UNCERTAINTY = 0.005
"""Of an RMS current or voltage over one second, as a fraction. Assumed; excludes sensor gain."""
VOLTAGE_ERROR = 0.002
"""Of a measured voltage unbalance, as a ratio. Empirical."""
NOTABLE_UNBALANCE = 0.04
"""The current unbalance ratio from which a small short cannot be excluded. Empirical."""
DAILY_NEGATIVE_SEQUENCE = 0.04
"""Of rated current: what an ordinary supply causes. At idle that is a large ratio. Empirical."""
DRIFT_CONFIRM_S = 15
"""By then an alias has passed, and a new window has measured the slip. Empirical."""
SPECTRAL_DEADBAND = 0.35
"""Of the gap between the limits. One fault's component varies by about 3 dB from day to day."""

RECORD_TOO_SHORT = Reason("needs_time", "needs 4 s of running")
HIDDEN_BY_NOISE = Reason("unsteady", "noise or a fluctuating load hides its component")

CURRENT_UNBALANCE = IndicatorSpec(
    "current_unbalance",
    "Current unbalance",
    "ratio",
    Threshold(0.03, 0.30),
    "Negative- over positive-sequence current. The warning limit rises by what the supply could "
    "cause: 0.1 / load, unless voltages are wired",
    how_to_read="A healthy motor draws nearly the same current in each phase. These are further "
    "apart than an ordinary supply would make them.",
)
TORQUE_PULSATION = IndicatorSpec(
    "torque_pulsation",
    "Torque pulsation at twice line frequency",
    "dB",
    Threshold(-34),
    "Torque at twice the line frequency, where a backward field beats against the forward one",
    "torque",
    "supporting",
)


def resolve_learned_threshold(
    spec: IndicatorSpec, threshold: Threshold, residuals: Residuals
) -> Threshold:
    """Lower the warning limit to a rise over the baseline, where that is under the default."""
    learned = spec.learned
    reference = learned and residuals.get_reference(learned.key)
    if threshold.is_configured or not (learned and reference):
        return threshold
    warning = max(reference.mean + learned.rise_db, learned.min_warning_db)
    if warning >= threshold.warning:
        return threshold
    return Threshold(warning, threshold.alarm, threshold.early, "baseline")


def create_modulation_estimate(
    level_db: float, upper_db: float, frequency_hz: float, analysis: ModulationAnalysis
) -> Estimate:
    """Return the estimate of a component that `analysis` measured, with its window's load."""
    is_current = analysis.sensor == "current"
    return Estimate(
        level_db,
        upper_db - level_db,
        frequency_hz,
        load_amps=analysis.amps * analysis.window.slip_weighted_level if is_current else None,
        confirm_s=analysis.confirm_s,
    )


def explain_missing_spectrum(features: FeatureSet) -> Reason:
    """Return why the modulation spectra give no estimate."""
    spectra = features.spectra
    if features.is_shed:
        return OVERLOADED
    if not spectra.has_sensor:
        return Reason("needs_sensor", "needs current or flux")
    if features.clipped:
        return CLIPPED[features.clipped[0]]
    if not (spectra.modulations and spectra.envelope):
        return RECORD_TOO_SHORT
    if features.motor.pole_pairs:
        return Reason("needs_setting", "the shaft speed does not show; give rpm or rotor_bars")
    return Reason("needs_setting", "no pole count given")


def explain_missing_load(features: FeatureSet) -> Reason:
    """Return why there is no load estimate: `rated_amps` is not set, or else no current."""
    return NEEDS_CURRENT if features.motor.rated_amps else NEEDS_RATING


def evaluate_torque_peak(
    spec: IndicatorSpec, frequency_hz: float, features: FeatureSet, thresholds: Thresholds
) -> Iterator[IndicatorResult]:
    """Yield supporting evidence from the torque at `frequency_hz`, if a peak is over its limit.

    It only supports, because it is measured against a mean that may be near zero.
    """
    torque, threshold = features.spectra.torque, thresholds[spec.name]
    peak = torque and torque.find_peak(frequency_hz)
    if (
        peak
        and peak.level_db >= threshold.warning
        and peak.exceeds_noise_floor(MIN_COMPONENT_SNR_DB)
    ):
        yield evaluate_indicator(spec, Estimate(peak.level_db, 0, peak.frequency_hz), threshold)


def add_torque_pulsation(
    items: list[IndicatorResult | Reason], features: FeatureSet, thresholds: Thresholds
) -> list[IndicatorResult | Reason]:
    """Return `items`, with a torque pulsation result prepended if it supports an exceeded one."""
    if features.spectra.torque and any(
        isinstance(item, IndicatorResult) and item.status == "exceeded" for item in items
    ):
        pulsation_hz = 2 * (features.supply_hz or 0)
        return [*evaluate_torque_peak(TORQUE_PULSATION, pulsation_hz, features, thresholds), *items]
    return items


def evaluate_sequence_change(
    spec: IndicatorSpec,
    estimate: Estimate,
    threshold: Threshold,
    change: SequenceChange,
    accepted_level: float = 0,
) -> IndicatorResult:
    """Evaluate a change of the negative sequence, under limits that its noise may raise.

    `estimate` is measured from the accepted state, so `accepted_level` is added to it and to the
    limits. A change in any direction then counts as growth.
    """
    if estimate.value + estimate.uncertainty >= threshold.warning:
        estimate.may_read_low = NOISY_CURRENTS
    threshold = threshold.raise_warning(NOISE_MARGIN * change.noise, "noise")
    if not accepted_level:
        return evaluate_indicator(spec, estimate, threshold)
    estimate.value += accepted_level
    return evaluate_indicator(spec, estimate, threshold.shift_limits(accepted_level, "accepted"))


def evaluate_steady_unbalance(
    features: FeatureSet, winding: WindingResidual, threshold: Threshold
) -> IndicatorResult:
    """Evaluate the present current unbalance against the most that supply and noise can cause."""
    components, supply = winding.components, features.supply_unbalance
    value, noise = components.unbalance, max(components.noise, components.transient_error)
    if supply is None:
        supply_ratio = compute_supply_ratio(winding.min_load)
    elif supply.suppressed_ratio:
        value = supply.suppressed_ratio
        supply_ratio = compute_supply_ratio(winding.min_load, VOLTAGE_ERROR)
    else:
        supply_ratio = compute_supply_ratio(winding.min_load, supply.upper + VOLTAGE_ERROR)
    warning = hypot(threshold.warning + supply_ratio + noise, NOISE_MARGIN * noise)
    estimate = Estimate(value, COVERAGE_FACTOR * noise)
    if NOISE_MARGIN * noise >= threshold.alarm:
        estimate.may_read_low = NOISY_CURRENTS
    raised = Threshold(warning, max(threshold.alarm, warning + 0.1), origin="load")
    return evaluate_indicator(CURRENT_UNBALANCE, estimate, raised, noise=NOISY_CURRENTS)


def explain_steady_unbalance(
    features: FeatureSet, residuals: Residuals, winding: WindingResidual, steady: IndicatorResult
) -> Iterator[Reason]:
    """Yield a reason if a steady unbalance may be a short, for lack of a trusted reference."""
    ratio = abs(winding.components.ratio)
    if residuals.is_trusted or winding.accepted_level or steady.is_over_limit:
        return
    if ratio >= NOTABLE_UNBALANCE:
        text = (
            f"a steady current unbalance of {ratio:.0%} may be the supply's or a "
            "small short's; only a change from it will show"
        )
        daily_ratio = DAILY_NEGATIVE_SEQUENCE / features.load.current if features.load else 0
        is_gross = steady.estimate.value >= max(GROSS_UNBALANCE, daily_ratio)
        yield Reason("ambiguous", text, is_suspect=is_gross)
