"""What of one second goes into the baseline. A fault keeps out only its own indicators."""

from collections.abc import Collection

from motord_models.baseline.model import (
    MAX_CREEP_DB,
    USABLE_AFTER_S,
    Baseline,
    Reference,
    predict_level,
)
from motord_models.baseline.residuals import (
    FLUX_ALLOWANCE_DB,
    FLUX_THIRD_KEY,
    VIBRATION_ALLOWANCE_DB,
    Residuals,
    collect_scalars,
    format_band_key,
    format_tone_key,
)
from motord_models.baseline.signature import learn_signature
from motord_models.baseline.spectra import learn_spectrum
from motord_models.baseline.winding import MAX_LEARNABLE_DRIFT, RATIO_KEY, encode_components
from motord_models.conditioning.sequence_components import SequenceComponents
from motord_models.decision.finding import Findings
from motord_models.features.feature_set import FeatureSet
from motord_models.features.operating_point import OperatingPoint
from motord_models.features.spectral.load_spectrum import LoadSpectrum
from motord_models.features.wideband import Sensor, WidebandSpectrum


class BaselineLearner:
    """Updates a baseline once a second, and with each spectrum once."""

    def __init__(self) -> None:
        self._load_spectrum: LoadSpectrum | None = None
        self._wideband: dict[Sensor, WidebandSpectrum] = {}

    def update_baseline(
        self,
        features: FeatureSet,
        residuals: Residuals,
        findings: Findings,
        active: Collection[str],
    ) -> None:
        """Learn the features of each fault that is neither `active`, exceeded nor suspect."""
        if not (features.has_valid_sensors and (point := features.point)):
            return
        baseline = residuals.baseline
        absent = {
            fault
            for fault, finding in findings.items()
            if not (fault in active or finding.is_suspect)
        }
        is_fault_free = len(absent) == len(findings)
        values = _collect_values(features, residuals, absent)
        if is_fault_free:
            values |= collect_scalars(features)
        for key, level_db, allowance_db, scales in _list_levels(features, findings, absent):
            if not (residuals.local_bin and residuals.local_bin.is_final(key)):
                neighbours = baseline.find_neighbours(key, point, residuals.local_bin)
                load = (features.motor, point.amps) if scales else None
                values[key] = _limit_level(
                    level_db,
                    predict_level(neighbours, key, allowance_db, load),
                    residuals.get_reference(key),
                )
        baseline.add_values(point, residuals.local_bin, values)
        _record_accepted_direction(residuals)
        self._learn_spectra(features, baseline, absent, is_fault_free=is_fault_free)

    def _learn_spectra(
        self,
        features: FeatureSet,
        baseline: Baseline,
        absent: Collection[str],
        *,
        is_fault_free: bool,
    ) -> None:
        """Add each new load spectrum and wideband spectrum to `baseline`, once.

        The first needs `load_oscillation` `absent` and no clipping; the second needs
        `is_fault_free`.
        """
        if (spectrum := features.spectra.load) and spectrum is not self._load_spectrum:
            self._load_spectrum = spectrum
            if "load_oscillation" in absent and not features.clipped:
                learn_signature(spectrum, baseline, features.motor)
        for sensor, wideband in features.wideband.items():
            if wideband is not self._wideband.get(sensor):
                self._wideband[sensor] = wideband
                if is_fault_free:
                    learn_spectrum(sensor, wideband, baseline, features.motor)


def learn_before_short(before: SequenceComponents, baseline: Baseline) -> None:
    """Seed `baseline` with the components from `before` a short, unless it has usable ones.

    With no baseline yet, that moment is all that can later show the short repaired.
    """
    point = OperatingPoint(before.supply_hz, before.amps, before.sensors)
    for _ in range(0 if baseline.list_bins_with(RATIO_KEY) else USABLE_AFTER_S):
        baseline.add_values(point, baseline.find_bin(point), encode_components(before))


def _limit_level(level_db: float, predicted: Reference | None, local: Reference | None) -> float:
    """Return `level_db`, but no more than its neighbours predict or than creep allows."""
    if predicted:
        level_db = min(level_db, predicted.mean)
    return min(level_db, local.mean + MAX_CREEP_DB) if local else level_db


def _collect_values(
    features: FeatureSet, residuals: Residuals, absent: Collection[str]
) -> dict[str, float]:
    """Return the features that are learned as they are measured, by key."""
    values: dict[str, float] = {}
    winding, lead = residuals.winding, features.spectra.lead
    if "stator_turn" in absent and winding and winding.is_learnable:
        values |= encode_components(winding.components)
        if lead and lead.speed:
            values |= {"slip_hz": lead.speed.slip_hz, "slip_amps": lead.amps}
    if "overload" in absent and features.torque_nm is not None:
        values["torque_nm"] = features.torque_nm
    return values


def _list_levels(
    features: FeatureSet, findings: Findings, absent: Collection[str]
) -> list[tuple[str, float, float, bool]]:
    """Return each level's key, value and allowance in dB, and whether it grows with the load."""
    levels = []
    if _is_speed_certain(features):
        levels += [
            (learned.key, result.estimate.value, learned.allowance_db, True)
            for fault in absent
            for result in findings[fault].results
            if (learned := result.spec.learned) and not result.is_over_limit
        ]
    if "stator_turn" in absent and features.flux_third:
        levels.append((FLUX_THIRD_KEY, features.flux_third.level_db, FLUX_ALLOWANCE_DB, False))
    if "bearing" in absent and (vibration := features.spectra.vibration):
        levels += [
            (format_band_key(band), level_db, VIBRATION_ALLOWANCE_DB, False)
            for band, level_db in enumerate(vibration.bands_db)
        ]
    if "load_oscillation" in absent:
        levels += [
            (format_tone_key(tone.location), tone.level_db, VIBRATION_ALLOWANCE_DB, False)
            for tone in features.tones
        ]
    return levels


def _is_speed_certain(features: FeatureSet) -> bool:
    """Return whether a shaft peak gave the speed, at a steady present load and without clipping.

    A component that is sought at the wrong frequency reads low, and the right one would then seem
    to have risen. So does one that a change of load has smeared.
    """
    speed, lead, point = features.spectra.speed, features.spectra.lead, features.point
    is_sharp = lead and point and lead.matches_load(point.amps)
    return bool(speed and speed.shaft and is_sharp and not features.clipped)


def _record_accepted_direction(residuals: Residuals) -> None:
    """Set the baseline's `accepted_sequence` once the currents show the accepted change's size."""
    winding, baseline = residuals.winding, residuals.baseline
    if winding and winding.accepted_level and baseline.accepted_sequence is None:
        is_unchanged = winding.drift and winding.drift.size < MAX_LEARNABLE_DRIFT
        if is_unchanged and not (winding.onset or winding.has_just_started):
            baseline.accepted_sequence = winding.components
            baseline.revision += 1
