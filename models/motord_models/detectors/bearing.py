"""Bearing defects: impacts at the frequency at which the balls pass the flaw."""

from math import floor, inf, log2

from motord_models.baseline.residuals import Residuals
from motord_models.decision.indicator import (
    Estimate,
    IndicatorSpec,
    Threshold,
    Thresholds,
    evaluate_indicator,
)
from motord_models.detectors.spec import FaultSpec, Results
from motord_models.dsp.spectrum import SpectralPeak
from motord_models.dsp.vibration import MIN_BAND_BIN, VibrationSpectrum
from motord_models.features.feature_set import FeatureSet
from motord_models.features.spectral.bearing import MIN_IMPACT_SNR_DB, Impacts, is_shaft_order
from motord_models.features.spectral.load_spectrum import MIN_COMPONENT_SNR_DB
from motord_models.features.spectral.tones import TONE_HALF_WIDTH
from motord_models.reasons import (
    OVERLOADED,
    Reason,
)

MIN_LOCATED_DB, MIN_LOCATION_LEAD_DB = -14.5, 3
"""In the public recordings, a lower peak, or one with less lead over another location's, names the
wrong location as often as not."""
MAX_RESONANCE_DB = 8
"""Real healthy bearings reach 5 dB, and real defects that make no impacts 10 dB and more."""
RISEN_TONE_DB = 4
"""A gear or blade tone that has risen this far lifts its band too. Empirical."""
SIGNALLING_BURST_S = 30
"""The utility's ripple-control tones come in shorter bursts. Assumed."""
PEAK_UNCERTAINTY_DB, KURTOSIS_UNCERTAINTY = 1, 0.2
"""The scatter from second to second on a steady machine. Assumed."""
LABELS = {"outer_race": "outer race pass", "inner_race": "inner race pass", "ball": "ball spin"}

IMPACTS = IndicatorSpec(
    "envelope_line",
    "Envelope peak at a bearing frequency",
    "dB",
    Threshold(-16.5, -10, early=-21),
    "The vibration's envelope at BPFO, BPFI or BSF, in the band of highest kurtosis",
    "vibration",
    marker=("vibration_envelope", "ball pass"),
    location_labels=LABELS,
    how_to_read="Each ball that strikes the flaw rings the housing. That makes a peak at the "
    "rate of the strikes, often with more at its multiples.",
)
HARMONICS = IndicatorSpec(
    "defect_harmonics",
    "Bearing frequency harmonics",
    "dB",
    Threshold(9, 19),
    "A defect frequency and its next two harmonics in the whitened envelope, over its noise floor",
    "vibration",
    "secondary",
    marker=("vibration_envelope", "ball pass"),
    location_labels=LABELS,
    how_to_read="Strikes on a flaw make a row of evenly spaced peaks. The first is marked.",
)
KURTOSIS = IndicatorSpec(
    "kurtosis",
    "Vibration kurtosis",
    "ratio",
    Threshold(4.5, 40),
    "Kurtosis above 500 Hz, in the second worst of the last ten seconds. Noise gives 3. "
    "Not used on a piston machine",
    "vibration",
    "secondary",
    how_to_read="A healthy bearing makes even noise. Sharp bursts that stand out of it are "
    "impacts.",
)
BAND_RISE = IndicatorSpec(
    "vibration_rise",
    "High-frequency vibration rise",
    "dB",
    Threshold(8, 20),
    "The third-octave band above 500 Hz that has risen furthest over its baseline",
    "vibration",
    "secondary",
    against_baseline=True,
    how_to_read="The vibration around this frequency is stronger than it was when the baseline "
    "was learned.",
)
IN_CURRENT = IndicatorSpec(
    "bearing_line",
    "Bearing frequency in the current",
    "dB",
    Threshold(-53, -40, early=-58),
    "The current's envelope at a defect frequency, on the mains. It never rules a defect out",
    role="secondary",
    marker=("envelope", "ball pass"),
    location_labels=LABELS,
    how_to_read="A severe flaw jolts the shaft, which makes a peak in the current at the rate "
    "of the strikes.",
)
KNOCKS = Reason("masked", "random knocks hide the defect frequencies")
NEEDS_VIBRATION = Reason(
    "needs_sensor", "needs vibration at 4 kHz: current shows only a severe defect"
)
NEEDS_GEOMETRY = Reason("needs_setting", "no bearing geometry given")
NEEDS_SPEED = Reason("needs_setting", "the shaft speed is not known; give rpm")
RESONANCE = Reason(
    "ambiguous",
    "the housing rings, perhaps from a defect that makes no impacts; only a change will show",
    in_part=True,
)
MAY_BE_SPURIOUS = Reason("ambiguous", "a peak in the current may be a bearing's: add vibration")


def detect_bearing(features: FeatureSet, residuals: Residuals, thresholds: Thresholds) -> Results:
    """Evaluate the current's defect peak, and vibration's kurtosis, band rise and defect peaks.

    The last are the envelope peak and its harmonics. Yields a reason if they cannot be measured.
    """
    spectra = features.spectra
    # A drive's switching puts components of its own in the same band.
    if spectra.bearing and not (features.on_drive or "current" in features.clipped):
        yield from _evaluate_current(*spectra.bearing, thresholds[IN_CURRENT.name])
    if spectra.vibration:
        yield from _evaluate_broadband(spectra.vibration, features, residuals, thresholds)
    if spectra.impacts:
        yield from _evaluate_impacts(spectra.impacts, thresholds)
    elif features.is_shed:
        yield OVERLOADED
    elif not (features.motor.bearing or features.motor.bearings):
        yield NEEDS_GEOMETRY
    else:
        yield NEEDS_SPEED if spectra.vibration else NEEDS_VIBRATION


def _evaluate_current(location: str, peak: SpectralPeak, threshold: Threshold) -> Results:
    """Yield the `bearing_line` result for `peak`, unless it is high but within the noise."""
    is_low = peak.level_db < (threshold.early or threshold.warning)
    if is_low or peak.exceeds_noise_floor(MIN_COMPONENT_SNR_DB):
        estimate = Estimate(peak.level_db, PEAK_UNCERTAINTY_DB, peak.frequency_hz, location)
        estimate.rival, estimate.confirm_s = MAY_BE_SPURIOUS, SIGNALLING_BURST_S
        yield evaluate_indicator(IN_CURRENT, estimate, threshold)


def _evaluate_broadband(
    vibration: VibrationSpectrum, features: FeatureSet, residuals: Residuals, thresholds: Thresholds
) -> Results:
    """Yield the `kurtosis` and `vibration_rise` results, and a reason if the housing resonates.

    A damaged ball makes no distinct peak, since its flaw meets a race only at times.
    """
    driven = features.motor.driven
    if not (driven and driven.type == "piston"):
        kurtosis = Estimate(vibration.impulsiveness, KURTOSIS_UNCERTAINTY)
        yield evaluate_indicator(KURTOSIS, kurtosis, thresholds[KURTOSIS.name])
    if residuals.vibration_bands:
        estimate = _estimate_band_rise(features, residuals)
        yield evaluate_indicator(BAND_RISE, estimate, thresholds[BAND_RISE.name])
    if vibration.resonance_db > MAX_RESONANCE_DB and not residuals.is_trusted:
        yield RESONANCE


def _estimate_band_rise(features: FeatureSet, residuals: Residuals) -> Estimate:
    """Return the highest rise among the bands that no risen gear or blade tone fills."""
    rises = residuals.vibration_bands
    filled = {
        _get_band_index(harmonic * tone.frequency_hz * (1 + side * TONE_HALF_WIDTH))
        for tone in features.tones
        if tone.is_distinct
        and (rise := residuals.tones.get(tone.location))
        and rise.value > RISEN_TONE_DB
        for harmonic in (1, 2, 3)
        for side in (-1, 1)
    }
    rise_db, band = max(
        (rise.value * (band not in filled), band) for band, rise in enumerate(rises)
    )

    def get_bound(frequency_hz: float, _: float) -> float:
        """Return the rise in dB of the band that holds `frequency_hz`, or infinity outside them."""
        index = _get_band_index(frequency_hz)
        return rises[index].value if 0 <= index < len(rises) else inf

    centre_hz = round(MIN_BAND_BIN * 2 ** ((band + 0.5) / 3))
    return Estimate(rise_db, rises[band].uncertainty, centre_hz, bound_at=get_bound)


def _get_band_index(frequency_hz: float) -> int:
    """Return the third-octave band of `frequency_hz`, counted from `MIN_BAND_BIN`."""
    return floor(3 * log2(frequency_hz / MIN_BAND_BIN))


def _evaluate_impacts(impacts: Impacts, thresholds: Thresholds) -> Results:
    """Yield the `envelope_line` and `defect_harmonics` results.

    Also yields a reason if strong impacts fit no defect frequency.
    """
    threshold, comb_threshold = thresholds[IMPACTS.name], thresholds[HARMONICS.name]
    envelope, comb = _estimate_envelope_peak(impacts), _estimate_comb(impacts)
    # Two methods that name different locations leave the location open.
    if (
        comb
        and comb.value >= comb_threshold.warning
        and len({comb.location, envelope.location} - {None}) > 1
    ):
        comb.location = envelope.location = None
    if is_shaft_order(impacts.peaks[0][1].frequency_hz, impacts.shaft_hz):
        threshold = threshold._replace(early=None)
    yield evaluate_indicator(IMPACTS, envelope, threshold)
    if comb:
        yield evaluate_indicator(HARMONICS, comb, comb_threshold)
    miss, unassigned, frequency_hz = impacts.near_miss, impacts.unassigned_peak, None
    min_miss_db = max(comb_threshold.warning, comb.value + MIN_LOCATION_LEAD_DB if comb else 0)
    if miss and miss.level_db >= min_miss_db:
        frequency_hz = miss.frequency_hz
    elif unassigned and envelope.value < threshold.warning < unassigned.level_db:
        frequency_hz = unassigned.frequency_hz
    if frequency_hz:
        text = f"impacts at {frequency_hz:.0f} Hz fit no defect: check rpm and geometry"
        yield Reason("ambiguous", text, problem=text)


def _estimate_envelope_peak(impacts: Impacts) -> Estimate:
    """Return the highest defect peak's level in dB, with a location only if that is unambiguous."""
    (location, peak), *others = impacts.peaks
    estimate = Estimate(peak.level_db, PEAK_UNCERTAINTY_DB, peak.frequency_hz)
    if not peak.exceeds_noise_floor(MIN_IMPACT_SNR_DB):
        estimate.may_read_high = KNOCKS
    rivals_db = [
        other.level_db + MIN_LOCATION_LEAD_DB for part, other in others if part != location
    ]
    is_leading = peak.level_db >= max([MIN_LOCATED_DB, *rivals_db])
    if is_leading and not is_shaft_order(peak.frequency_hz, impacts.shaft_hz):
        estimate.location = location
    return estimate


def _estimate_comb(impacts: Impacts) -> Estimate | None:
    """Return the highest harmonic comb's level in dB, located only if it leads, or None."""
    if not impacts.combs:
        return None
    best, *others = impacts.combs
    is_leading = all(best.level_db >= other.level_db + MIN_LOCATION_LEAD_DB for other in others)
    location = best.location if is_leading else None
    return Estimate(best.level_db, PEAK_UNCERTAINTY_DB, best.frequency_hz, location)


SPEC = FaultSpec(
    name="bearing",
    title="Bearing defect",
    needs="Vibration at 4 kHz or more. To locate it or rule it out, `bearings`, and a current "
    "or `rpm`",
    advice={
        "warning": "Check the lubrication, and plan to replace the bearing{location}.",
        "alarm": "Replace the bearing{location} at the next stop.",
    },
    locations={
        "outer_race": " (outer race defect)",
        "inner_race": " (inner race defect)",
        "ball": " (ball defect)",
    },
    indicators=(IMPACTS, HARMONICS, KURTOSIS, BAND_RISE, IN_CURRENT),
    detect=detect_bearing,
)
