"""The driven machine: a component of its signature that has grown, or a new one."""

from math import inf

from motord_models.baseline.residuals import Residuals
from motord_models.baseline.signature import UNAMBIGUOUS_DB, ComponentRise, SignatureResidual
from motord_models.decision.indicator import (
    Estimate,
    IndicatorResult,
    IndicatorSpec,
    Threshold,
    Thresholds,
    evaluate_indicator,
)
from motord_models.detectors.common import evaluate_torque_peak, explain_missing_spectrum
from motord_models.detectors.spec import FaultSpec, Results
from motord_models.features.feature_set import FeatureSet
from motord_models.features.spectral.load_spectrum import MIN_COMPONENT_SNR_DB, LoadSpectrum
from motord_models.features.spectral.tones import select_fast_orders
from motord_models.reasons import (
    CLIPPED,
    Reason,
    ReasonCode,
)

MAX_CLUTTER_DB = -54
"""Above it, the load's own fluctuations would hide a component that matters. Empirical."""
OWNER_CONFIRM_S = 15
"""By then a modulation window shows whether a new component is the rotor's or the shaft's.
Empirical.
"""
TONE_TOLERANCE = 0.06
"""Of its frequency: twice as far as a speed that counts as the same can move a tone."""
COMPONENT_UNCERTAINTY_DB = 1
"""Noise moves a peak by this much at the SNR from which it counts as a component."""
LABELS = {
    "belt": "belt pass",
    "gear": "gear mesh",
    "driven_shaft": "driven shaft",
    "blades": "blade pass",
}

RISE = IndicatorSpec(
    "line_rise",
    "Load component rise",
    "dB",
    Threshold(9, 20),
    "The envelope component that has risen furthest over the signature at this speed and load",
    against_baseline=True,
    marker=("envelope", "load component"),
    location_labels=LABELS,
    how_to_read="Each peak is something that the driven machine does periodically. The marked "
    "one has grown, or is new.",
)
LEVEL = IndicatorSpec(
    "oscillation_line",
    "Load component level",
    "dB",
    Threshold(-9, -5),
    "The level of the highest such component. A healthy piston machine reaches -14 dB",
    role="secondary",
    marker=("envelope", "load component"),
    location_labels=LABELS,
    how_to_read="The load pulsates at the marked frequency, more than any healthy machine does.",
)
BROADBAND = IndicatorSpec(
    "broadband_rise",
    "Pump turbulence (cavitation) rise",
    "dB",
    Threshold(7, 18),
    "The noise floor between the components from 2 to 10 Hz, over its baseline for 15 s",
    role="secondary",
    against_baseline=True,
    marker=("envelope", "turbulence"),
    how_to_read="Turbulence lifts the noise floor between the peaks, from 2 to 10 Hz.",
)
TONE = IndicatorSpec(
    "tone_rise",
    "Gear mesh or blade pass rise",
    "dB",
    Threshold(9, 20),
    "The vibration at the gear mesh or blade pass frequency, over its baseline",
    "vibration",
    "secondary",
    against_baseline=True,
    marker=("vibration_tones", "tone"),
    location_labels=LABELS,
    how_to_read="Each tooth or blade that passes shakes the housing. The marked tone has grown.",
)
RIPPLE = IndicatorSpec(
    "torque_ripple",
    "Torque ripple",
    "dB",
    Threshold(-34),
    "The risen component in the torque",
    "torque",
    "supporting",
)
NEEDS_SIGNATURE = Reason(
    "needs_baseline", "needs 10 s at this speed and load to learn its signature"
)
TOO_UNSTEADY = Reason("unsteady", "the load fluctuates too much for a component to show")
NEEDS_FLOW = Reason("needs_time", "turbulence needs 15 s at this speed and load", in_part=True)
AT_MOTOR_FREQUENCY = Reason(
    "masked",
    "a component has grown at one of the motor's own frequencies, and may be the load's",
    in_part=True,
)
MAY_BE_ALIAS = Reason(
    "ambiguous", "a new fast component may be an alias: fit an anti-alias filter", in_part=True
)
WEAK_IN_FLUX = Reason("needs_sensor", "flux shows only a load's strongest components", in_part=True)
MAY_BE_MOTOR = Reason("ambiguous", "a new component may be an alias, noise, or the motor's own")


def detect_load_oscillation(
    features: FeatureSet, residuals: Residuals, thresholds: Thresholds
) -> Results:
    """Evaluate the load components' level and rise, pump turbulence, and gear and blade tones.

    Torque ripple supports a rise. Yields a reason for each part that cannot be checked.
    """
    if spectrum := features.spectra.load:
        yield _evaluate_level(spectrum, thresholds[LEVEL.name])
        if signature := residuals.signature:
            yield from _evaluate_rise(features, spectrum, signature, thresholds)
        else:
            yield NEEDS_SIGNATURE
        if features.motor.driven and features.motor.driven.type == "pump":
            yield _evaluate_turbulence(spectrum, signature, thresholds[BROADBAND.name])
        if spectrum.sensor == "flux":
            yield WEAK_IN_FLUX
    else:
        yield explain_missing_spectrum(features)
    if parts := select_fast_orders(features.motor):
        yield from _evaluate_tones(list(parts), features, residuals, thresholds[TONE.name])


def _evaluate_level(spectrum: LoadSpectrum, threshold: Threshold) -> IndicatorResult:
    """Evaluate the highest load component's level, or -100 dB if there is none."""
    estimate = Estimate(-100, COMPONENT_UNCERTAINTY_DB, load_amps=spectrum.amps)
    for highest in spectrum.components[:1]:
        estimate.value, estimate.frequency_hz = highest.level_db, highest.frequency_hz
        estimate.location = highest.location
    return evaluate_indicator(LEVEL, estimate, threshold)


def _evaluate_rise(
    features: FeatureSet,
    spectrum: LoadSpectrum,
    signature: SignatureResidual,
    thresholds: Thresholds,
) -> Results:
    """Yield the `line_rise` result for the component that rose most over the signature.

    Also yields supporting torque ripple, and a reason for a possible alias or motor component.
    """
    threshold = thresholds[RISE.name]
    estimate = Estimate(0, COMPONENT_UNCERTAINTY_DB, load_amps=spectrum.amps)
    estimate.bound_at = lambda frequency_hz, speed: signature.compute_rise_db(frequency_hz * speed)
    if features.clipped:
        estimate.may_read_low = CLIPPED[features.clipped[0]]
    elif max(spectrum.clutter_db, spectrum.unresolved_db - MIN_COMPONENT_SNR_DB) >= MAX_CLUTTER_DB:
        estimate.may_read_low = TOO_UNSTEADY
    # A component's harmonics grow faster than it does, and their rival must not hide it.
    certain = [
        rise
        for rise in signature.rises
        if rise.rise_db >= threshold.warning and _is_from_load(rise, signature)
    ]
    if worst := max(certain or signature.rises, key=lambda rise: rise.rise_db, default=None):
        estimate.value, estimate.frequency_hz = worst.rise_db, worst.component.frequency_hz
        estimate.location = worst.component.location
        if not _is_from_load(worst, signature):
            estimate.rival, estimate.confirm_s = MAY_BE_MOTOR, OWNER_CONFIRM_S
            estimate.min_confirm_s = OWNER_CONFIRM_S * features.on_drive
        if worst.rise_db >= threshold.warning:
            yield from evaluate_torque_peak(
                RIPPLE, worst.component.frequency_hz, features, thresholds
            )
    result = evaluate_indicator(RISE, estimate, threshold)
    result.is_accepted = signature.has_accepted_component
    yield result
    if signature.risen_motor_component:
        yield AT_MOTOR_FREQUENCY
    if signature.has_possible_alias:
        yield MAY_BE_ALIAS


def _is_from_load(rise: ComponentRise, signature: SignatureResidual) -> bool:
    """Return whether a component cannot be a harmonic or a product of the motor's own."""
    component, motor_component = rise.component, signature.risen_motor_component
    if not rise.is_resolved or (motor_component and motor_component.level_db > component.level_db):
        return False
    is_known_part = component.location is not None and not rise.is_new
    return not component.is_shaft_order and (component.level_db >= UNAMBIGUOUS_DB or is_known_part)


def _evaluate_turbulence(
    spectrum: LoadSpectrum, signature: SignatureResidual | None, threshold: Threshold
) -> IndicatorResult | Reason:
    """Evaluate the noise floor's rise from 2 to 10 Hz, or return that it needs more time."""
    if signature is None or signature.broadband_rise_db is None:
        return NEEDS_FLOW
    estimate = Estimate(
        signature.broadband_rise_db, COMPONENT_UNCERTAINTY_DB, None, "flow", spectrum.amps
    )
    return evaluate_indicator(BROADBAND, estimate, threshold)


def _evaluate_tones(
    parts: list[str], features: FeatureSet, residuals: Residuals, threshold: Threshold
) -> Results:
    """Yield the `tone_rise` result for the gear or blade tone that rose most in the vibration.

    Also yields a reason for `parts` that are not checked. Inertia keeps these out of the current.
    """
    gaps = {
        part: gap for part in parts if (gap := _explain_tone(part, features, residuals, threshold))
    }
    if gaps:
        texts = [f"the {LABELS[part]} {text}" for part, (_, text) in gaps.items()]
        code, _ = next(iter(gaps.values()))
        yield Reason(code, "; ".join([*texts, "slower components are checked"]), in_part=True)
    rises = [
        (tone, rise) for tone in features.tones if (rise := residuals.tones.get(tone.location))
    ]

    def find_bound(frequency_hz: float, speed: float) -> float:
        """Return the highest rise in dB of a tone near `frequency_hz * speed`, or infinity."""
        expected_hz = frequency_hz * speed
        nearby = (
            r.value for t, r in rises if abs(t.frequency_hz / expected_hz - 1) < TONE_TOLERANCE
        )
        return max(nearby, default=inf)

    if rises:
        # Where a tone is not distinct, its level is the noise's and proves no rise.
        tone, rise = max(rises, key=lambda pair: pair[1].value * pair[0].is_distinct)
        estimate = Estimate(
            rise.value * tone.is_distinct, rise.uncertainty, tone.frequency_hz, tone.location
        )
        estimate.bound_at = find_bound
        yield evaluate_indicator(TONE, estimate, threshold)


def _explain_tone(
    part: str, features: FeatureSet, residuals: Residuals, threshold: Threshold
) -> tuple[ReasonCode, str] | None:
    """Return why the tone of `part` is not checked, or None if it is."""
    if not features.spectra.vibration:
        return "needs_sensor", "shows only in vibration"
    if not features.vibration_shaft_hz:
        return "needs_setting", "needs the shaft speed"
    if not (tone := next((tone for tone in features.tones if tone.location == part), None)):
        return "needs_sensor", "lies above the vibration's band, so sample it faster"
    if not (rise := residuals.tones.get(part)):
        return "needs_baseline", "needs 5 s at this speed and load"
    is_hidden = rise.value >= threshold.warning and not tone.is_distinct
    return ("masked", "is hidden by noise") if is_hidden else None


SPEC = FaultSpec(
    name="load_oscillation",
    title="Load oscillation",
    needs="A current or flux. To name the part, `poles` and `driven`. For fast parts, vibration",
    advice={
        "warning": "Check the driven machine and its coupling{location}.",
        "alarm": "Inspect the driven machine and its coupling soon{location}.",
    },
    locations={
        "belt": ": the belt pass has grown, so look at its wear and tension",
        "gear": ": the gear mesh has grown, so look at the teeth and the oil",
        "driven_shaft": ": the driven shaft's peak has grown, so look at balance and alignment",
        "blades": ": the blade pass has grown, so look for wear, fouling or a blockage",
        "flow": ": the turbulence has grown, so look for cavitation or air",
    },
    indicators=(RISE, BROADBAND, TONE, LEVEL, RIPPLE),
    detect=detect_load_oscillation,
)
