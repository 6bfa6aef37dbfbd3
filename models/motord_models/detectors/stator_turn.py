"""An inter-turn short. The shorted loop is a single-phase load, so it unbalances the currents."""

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
from motord_models.detectors.common import (
    COVERAGE_FACTOR,
    CURRENT_UNBALANCE,
    DRIFT_CONFIRM_S,
    TORQUE_PULSATION,
    add_torque_pulsation,
    evaluate_sequence_change,
    evaluate_steady_unbalance,
    explain_steady_unbalance,
)
from motord_models.detectors.spec import PHASES, FaultSpec, Results
from motord_models.features.feature_set import FeatureSet
from motord_models.features.winding.change_point import LARGE_STEP, MIN_RISE, MIN_STEP, Onset
from motord_models.features.winding.jump import MIN_SHORT_RISE
from motord_models.features.winding.sequence_change import SequenceChange, identify_shorted_phase
from motord_models.reasons import (
    NEEDS_CURRENTS,
    NOISY_CURRENTS,
    Reason,
)

SUDDEN = Threshold(MIN_STEP, LARGE_STEP)
"""A step is far more certain than a drift, which supply or temperature can cause as well."""
MIN_SCALING_LOAD = 0.5
"""Of rated current. A short is a larger fraction of a light load's current, twice at idle.
Empirical.
"""
TYPICAL_RISE = 0.7
"""The positive sequence's rise over the change of the ratio, in the public turn-fault set."""
MIN_CERTAIN_STEP = 0.03
"""Ratio. Below it, a pulsating load can step the ratio as a short does. Empirical."""
GROSS_STEP = 0.15
"""Ratio. No fluctuating load makes a lasting, short-like step this large. Empirical."""

CHANGE = IndicatorSpec(
    "negative_sequence_change",
    "Negative-sequence current change",
    "ratio",
    Threshold(0.05, 0.10, early=0.025),
    "Change of the ratio from the baseline, less what load or sensor gain explains. The alarm "
    "limit doubles at light load, and the warning limit halves under vector control. For a change "
    "within 0.6 s the limits are 0.015 and 0.05",
    against_baseline=True,
    how_to_read="A healthy motor draws nearly the same current in each phase. Shorted turns draw "
    "extra, so the phases move apart and their mean rises.",
)
STEP = IndicatorSpec(
    "negative_sequence_step",
    "Negative-sequence current step",
    "ratio",
    Threshold(0.05, 0.10),
    "Change of the ratio in the last second. It rules out a sudden short where there is no "
    "baseline, and neither raises nor clears anything",
)
RISE = IndicatorSpec(
    "positive_sequence_rise",
    "Positive-sequence current rise",
    "ratio",
    Threshold(0.1),
    "Rise of the current that came with that change. The limit is this fraction of the change",
    role="supporting",
)
FLUX_THIRD = IndicatorSpec(
    "flux_third_rise",
    "Stray flux third-harmonic rise",
    "dB",
    Threshold(4.5, 9, early=2.25),
    "Third harmonic of the stray flux, over its baseline",
    "flux",
    against_baseline=True,
    how_to_read="Shorted turns add a ripple at three times the line frequency to this waveform.",
)
NEEDS_BASELINE = Reason("needs_baseline", "flux shows a short only against a baseline")
MAY_BE_DIP = Reason("needs_time", "a change of the currents may be a voltage dip")
MAY_BE_SUPPLY = Reason("ambiguous", "this unbalance may be the supply's, and not a short")
NEEDS_VOLTAGES = Reason(
    "needs_sensor",
    'vector control hides a short from the currents: wire the voltages, or give supply = "drive"',
)


def detect_stator_turn(
    features: FeatureSet, residuals: Residuals, thresholds: Thresholds
) -> Results:
    """Evaluate the flux's third harmonic, the negative sequence's change and steady unbalance.

    The positive sequence's rise and torque pulsation are added as supporting evidence.
    """
    items: list[IndicatorResult | Reason] = []
    third, rise = features.flux_third, residuals.flux_third
    if third and rise:
        estimate = Estimate(rise.value, rise.uncertainty, third.frequency_hz)
        items.append(evaluate_indicator(FLUX_THIRD, estimate, thresholds[FLUX_THIRD.name]))
    if winding := residuals.winding:
        items += _evaluate_change(features, residuals, winding, thresholds)
        items += _evaluate_steady(features, residuals, winding, thresholds[CURRENT_UNBALANCE.name])
    elif not items:
        items.append(NEEDS_BASELINE if third else NEEDS_CURRENTS)
    return add_torque_pulsation(items, features, thresholds)


def _evaluate_change(
    features: FeatureSet, residuals: Residuals, winding: WindingResidual, thresholds: Thresholds
) -> Results:
    """Evaluate the negative sequence's onset, else its baseline drift, else its last second.

    A change over its limit also gets the positive sequence's rise as supporting evidence.
    """
    onset, threshold = winding.onset, thresholds[CHANGE.name]
    if onset and onset.is_waiting:
        return [MAY_BE_DIP]
    if onset and onset.may_be_short:
        change, rise_ratio = onset.change, onset.rise_ratio
        estimate = _estimate_step(onset)
        threshold = threshold if threshold.is_configured else SUDDEN
        short_fraction = min(max(rise_ratio * abs(change.move), 0), 1.5 * change.size)
    elif (drift := winding.motor_drift) and not (drift.by_supply and not features.on_drive):
        change, rise_ratio = drift, drift.rise_over_move
        estimate = _estimate_drift(features, residuals, winding, drift)
        threshold = _resolve_drift_threshold(features, drift, threshold)
        short_fraction = change.size / 2
    else:
        return _evaluate_last_second(features, winding, thresholds[STEP.name])
    # The current that the short itself draws is no part of the load.
    estimate.load_amps = winding.components.amps * max(1 - short_fraction, 0.1)
    if not (change.in_voltages or features.motor.supply == "vector_drive"):
        estimate.location = identify_shorted_phase(change.move, rise_ratio, change.backward)
    result = evaluate_sequence_change(CHANGE, estimate, threshold, change, winding.accepted_level)
    if not result.is_over_limit:
        return [result]
    min_rise = Threshold(thresholds[RISE.name].warning * abs(change.move))
    rise = Estimate(rise_ratio * abs(change.move), estimate.uncertainty)
    return [result, evaluate_indicator(RISE, rise, min_rise)]


def _estimate_step(onset: Onset) -> Estimate:
    """Return the size of `onset` as a sudden estimate, with the supply as rival unless excluded."""
    size = onset.change.size
    is_gross = size >= GROSS_STEP and onset.is_like_short
    is_certain = is_gross or (onset.is_clear and size >= MIN_CERTAIN_STEP)
    # In a drive's voltages, a slow alias of its switching can look just as steady as a short.
    is_clear = (is_certain or onset.excludes_supply) and not onset.change.in_voltages
    rival = None if is_clear or onset.is_short else MAY_BE_SUPPLY
    return Estimate(size, COVERAGE_FACTOR * onset.change.noise, rival=rival, is_sudden=True)


def _estimate_drift(
    features: FeatureSet, residuals: Residuals, winding: WindingResidual, drift: SequenceChange
) -> Estimate:
    """Return the size of `drift` as an estimate, marked where the supply may be the cause."""
    estimate = Estimate(drift.size, COVERAGE_FACTOR * drift.noise)
    # Against a trusted baseline, the first steps of a recording are as certain as a step.
    estimate.is_sudden = residuals.is_trusted and winding.has_just_started
    is_like_short = residuals.is_trusted and drift.rise_over_move >= MIN_SHORT_RISE
    # A drive's output has no unbalance of its own to drift.
    is_supply_unknown = drift.by_supply is None and not (features.on_drive or is_like_short)
    if is_supply_unknown and not _has_added_current(winding, drift):
        estimate.may_read_high = MAY_BE_SUPPLY
    elif drift.by_supply or drift.in_voltages or is_supply_unknown:
        estimate.rival, estimate.confirm_s = MAY_BE_SUPPLY, DRIFT_CONFIRM_S
        estimate.min_confirm_s = DRIFT_CONFIRM_S * drift.in_voltages
    return estimate


def _has_added_current(winding: WindingResidual, drift: SequenceChange) -> bool:
    """Return whether the current has risen as a short makes it, or is more than the slip needs."""
    return max(drift.rise, winding.excess or 0) >= MIN_RISE * abs(drift.move)


def _resolve_drift_threshold(
    features: FeatureSet, drift: SequenceChange, threshold: Threshold
) -> Threshold:
    """Return `threshold` with the alarm limit up to doubled at light load.

    The default warning limit is halved for a drift that is measured in the voltages.
    """
    warning, alarm, early, origin = threshold
    if drift.in_voltages and not threshold.is_configured:
        warning /= 2  # A current loop leaves about half of a short to be measured.
    load = features.load.current if features.load else 1
    return Threshold(warning, alarm / min(max(load, MIN_SCALING_LOAD), 1), early, origin)


def _evaluate_last_second(
    features: FeatureSet, winding: WindingResidual, threshold: Threshold
) -> Results:
    """Evaluate the ratio's change within the last second, or return why that is not possible.

    This rules out a sudden short where there is no baseline to measure a drift from.
    """
    if winding.onset and not winding.onset.is_supply_step:
        return [MAY_BE_SUPPLY]
    change = features.winding and features.winding.compare_last_second(features.motor)
    if not change:
        return (
            []
            if features.supply_unbalance
            else [MAY_BE_DIP._replace(text="needs 0.4 s of running")]
        )
    # A step that matters has been taken up by the change-point detector.
    estimate = Estimate(change.size, COVERAGE_FACTOR * change.noise, may_read_high=NOISY_CURRENTS)
    return [evaluate_sequence_change(STEP, estimate, threshold, change)]


def _evaluate_steady(
    features: FeatureSet, residuals: Residuals, winding: WindingResidual, threshold: Threshold
) -> Results:
    """Evaluate the steady unbalance, which proves a short only where the supply is measured."""
    supply, components = features.supply_unbalance, winding.components
    if supply is None and features.may_be_vector_drive:
        return [] if residuals.flux_third else [NEEDS_VOLTAGES]
    steady = evaluate_steady_unbalance(features, winding, threshold)
    if supply is None:
        return explain_steady_unbalance(features, residuals, winding, steady)
    if supply.suppressed_ratio:
        steady.estimate.confirm_s = DRIFT_CONFIRM_S
    else:
        phase = identify_shorted_phase(components.ratio, TYPICAL_RISE, components.is_backward)
        steady.estimate.location = phase
    return [steady]


SPEC = FaultSpec(
    name="stator_turn",
    title="Stator inter-turn short",
    needs="Two or three currents, or flux. Under vector control, the voltages too",
    advice={
        "warning": "Surge-test the winding{location} at the next stop; "
        "a short can spread within hours.",
        "alarm": "Stop the motor and test the winding{location}.",
    },
    locations=PHASES,
    indicators=(CHANGE, STEP, CURRENT_UNBALANCE, FLUX_THIRD, RISE, TORQUE_PULSATION),
    detect=detect_stator_turn,
)
