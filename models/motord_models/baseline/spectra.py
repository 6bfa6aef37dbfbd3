"""Compares each sensor's wideband spectrum with its reference, and learns those references."""

from dataclasses import dataclass
from math import log10

import numpy as np

from motord_drivers.signals import Samples
from motord_models.baseline.model import Baseline, ReferenceSpectrum
from motord_models.features.nameplate import compute_load_allowance_db
from motord_models.features.operating_point import find_nearest
from motord_models.features.wideband import HARMONIC_ORDERS, ORDERS, Sensor, WidebandSpectrum
from motord_models.motor import Motor

MAX_REFERENCES, USABLE_COUNT, LEARNED_COUNT = 24, 2, 8
"""The most references per sensor, and the spectra that make one usable and final. Empirical."""
REFERENCE_LOAD_TOLERANCE = 0.25
"""As a fraction of the current. It is wide, to keep few spectra in the state database. Empirical.
"""
MIN_REFERENCE_DB: dict[Sensor, tuple[float, float]] = {
    "current": (-58, -36),
    "flux": (-52, -26),
    "voltage": (-58, -36),
    "torque": (-44, -24),
    "vibration": (-34, -34),
}
"""Under the carrier, for a band and for a harmonic. A rise is measured from at least this, since
lower components come and go with the supply and the sensors. Assumed."""
NEW_POINT_ALLOWANCE_DB = 6
"""What another speed or load may add to any band, beside what the load itself explains. Empirical.
"""
MAX_CREEP_DB = 2
"""Limits how far one spectrum moves a reference upwards, so that a burst does not. Empirical."""
MOVED_TOLERANCE_DB, MIN_VANISHED_DB = 6, 8
"""A peak within the first of one that has fallen by the second is the same peak, moved. Empirical.
"""


@dataclass(slots=True)
class SpectrumRise:
    """The highest persistent rise of any band or harmonic, in dB."""

    value: float
    uncertainty: float
    frequency_hz: float
    has_lasted: bool = False
    """The reference is from another recording, so the change is no passing one."""


def compare_spectrum(
    sensor: Sensor, spectrum: WidebandSpectrum, baseline: Baseline, motor: Motor
) -> SpectrumRise | None:
    """Return the highest persistent rise of any band or harmonic over the nearest reference.

    None until two spectra are measured and a reference is usable.
    """
    usable = [item for item in baseline.spectra.get(sensor, ()) if item.count >= USABLE_COUNT]
    reference = find_nearest(usable, spectrum.point, load_tolerance=REFERENCE_LOAD_TOLERANCE)
    if reference is None or spectrum.persistent_db is None:
        return None
    expected_db = _predict_levels(reference, spectrum, motor)
    length = min(len(expected_db), len(spectrum.persistent_db))
    band_db, harmonic_db = MIN_REFERENCE_DB[sensor]
    floors_db = np.where(np.arange(length) < len(HARMONIC_ORDERS), harmonic_db, band_db)
    floors_db = floors_db + max(spectrum.carrier_db, reference.carrier_db)
    levels_db = spectrum.persistent_db[:length]
    rises_db = levels_db - np.maximum(expected_db[:length], floors_db)
    rises_db[levels_db < _find_moved_level(reference, spectrum)] = 0
    index = int(rises_db.argmax())
    frequency_hz = round(float(ORDERS[index]) * spectrum.point.supply_hz, 1)
    uncertainty = float(reference.spreads_db[index])
    return SpectrumRise(
        max(float(rises_db[index]), 0), uncertainty, frequency_hz, baseline.is_trusted
    )


def learn_spectrum(
    sensor: Sensor, spectrum: WidebandSpectrum, baseline: Baseline, motor: Motor
) -> None:
    """Add `spectrum` to the reference at its operating point, or start one there.

    A reference with `LEARNED_COUNT` is final. At `MAX_REFERENCES`, the least learned is evicted.
    """
    references, point = baseline.spectra.setdefault(sensor, []), spectrum.point
    if reference := find_nearest(references, point, 1, REFERENCE_LOAD_TOLERANCE):
        if reference.count < LEARNED_COUNT:
            _update_reference(reference, spectrum)
            baseline.revision += reference.count in (USABLE_COUNT, LEARNED_COUNT)
        return
    levels_db = spectrum.levels_db.copy()
    usable = [item for item in references if item.count >= USABLE_COUNT]
    if neighbour := find_nearest(usable, point, load_tolerance=REFERENCE_LOAD_TOLERANCE):
        # A new point is learned only as far as it agrees with the prediction.
        ceiling_db = _predict_levels(neighbour, spectrum, motor)[: len(levels_db)]
        shared = levels_db[: len(ceiling_db)]
        np.minimum(
            shared, np.maximum(ceiling_db, _find_moved_level(neighbour, spectrum)), out=shared
        )
    if len(references) >= MAX_REFERENCES:
        references.remove(min(references[1:], key=lambda item: item.count))
    spreads_db = np.zeros_like(levels_db)
    references.append(
        ReferenceSpectrum(point.supply_hz, point.amps, spectrum.carrier_db, levels_db, spreads_db)
    )


def accept_spectrum(sensor: Sensor, spectrum: WidebandSpectrum, baseline: Baseline) -> None:
    """Raise every reference of `sensor` to the present persistent levels."""
    levels_db = spectrum.levels_db if spectrum.persistent_db is None else spectrum.persistent_db
    for reference in baseline.spectra.get(sensor, ()):
        shared = reference.levels_db[: len(levels_db)]
        np.maximum(shared, levels_db[: len(shared)], out=shared)


def _update_reference(reference: ReferenceSpectrum, spectrum: WidebandSpectrum) -> None:
    """Average `spectrum` into the levels and spreads of `reference`, with each rise capped."""
    length = min(len(reference.levels_db), len(spectrum.levels_db))
    errors_db = spectrum.levels_db[:length] - reference.levels_db[:length]
    reference.count += 1
    reference.levels_db[:length] += np.minimum(errors_db, 2 * MAX_CREEP_DB) / reference.count
    deviations_db = np.minimum(np.abs(errors_db), 2 * MAX_CREEP_DB)
    reference.spreads_db[:length] += (
        deviations_db - reference.spreads_db[:length]
    ) / reference.count


def _predict_levels(
    reference: ReferenceSpectrum, spectrum: WidebandSpectrum, motor: Motor
) -> Samples:
    """Return the highest healthy level of each band at the spectrum's operating point."""
    levels_db, amps = _widen_bands(reference.levels_db + reference.spreads_db), spectrum.point.amps
    allowance_db = compute_load_allowance_db(motor, amps, reference.amps)
    if amps and reference.amps:
        allowance_db += max(20 * log10(amps / reference.amps), 0)
    if not find_nearest([reference], spectrum.point, 1, REFERENCE_LOAD_TOLERANCE):
        levels_db, allowance_db = _widen_bands(levels_db), allowance_db + NEW_POINT_ALLOWANCE_DB
    return levels_db + np.float32(allowance_db)


def _widen_bands(levels_db: Samples) -> Samples:
    """Return each band's maximum with its two neighbours, between which slip moves a component."""
    widened, first = levels_db.copy(), len(HARMONIC_ORDERS)
    np.maximum(widened[first + 1 :], levels_db[first:-1], out=widened[first + 1 :])
    np.maximum(widened[first:-1], levels_db[first + 1 :], out=widened[first:-1])
    return widened


def _find_moved_level(reference: ReferenceSpectrum, spectrum: WidebandSpectrum) -> float:
    """Return the level up to which a new peak may be a learned one that moved, as aliases do."""
    length = min(len(reference.levels_db), len(spectrum.levels_db))
    learned_db = reference.levels_db[:length]
    has_vanished = _widen_bands(spectrum.levels_db[:length]) < learned_db - MIN_VANISHED_DB
    return float(learned_db[has_vanished].max(initial=-np.inf)) + MOVED_TOLERANCE_DB
