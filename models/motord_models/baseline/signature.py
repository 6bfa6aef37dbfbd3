"""The driven machine's signature: what it does from the first day, and what has grown since."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import log
from statistics import median

import numpy as np
from numpy.typing import NDArray

from motord_models.baseline.model import Baseline, Signature
from motord_models.features.nameplate import compute_load_allowance_db
from motord_models.features.operating_point import SPEED_TOLERANCE, OperatingPoint, find_nearest
from motord_models.features.spectral.load_spectrum import (
    BAND_EDGES,
    FREQUENCY_TOLERANCE,
    MAX_COMPONENTS,
    MIN_COMPONENT_HZ,
    MIN_MOTOR_COMPONENT_DB,
    LoadComponent,
    LoadSpectrum,
    get_band_index,
)
from motord_models.motor import Motor

MAX_SIGNATURES, LEARNED_WINDOWS, FULL_WINDOW_S = 120, 8, 8.5
"""The most signatures kept, the windows that complete one, and a full window's length. Empirical.
"""
SIGNATURE_LOAD_TOLERANCE, NEIGHBOUR_SPEED_TOLERANCE = 0.06, 0.2
"""As fractions. A component's level is more sensitive to the load than a scalar is. Empirical."""
MIN_UNNAMED_REFERENCE_DB = -59
"""A new component of no described part rises from at least this, and so warns from -50 dB. Lower
ones come and go with the supply and the sensors. Empirical."""
MIN_NEW_DB = {"same speed": -50, "other speed": -42}
"""From these levels, a new component at a new operating point is not learned. Empirical."""
UNAMBIGUOUS_DB = -32
"""Other faults and aliases make new components too, but none as high as this. From simulation."""
UNRESOLVED_MARGIN_DB, UNRESOLVED_WINDOWS = 3, 3
"""A band's rise counts less than a peak's, and only as far as so many windows show it. Empirical.
"""
MIN_ALIAS_RATIO, ALIAS_SPEED_TOLERANCE = 0.5, 0.002
"""Inertia keeps most of a load's components under this ratio. An alias moves with any speed.
Empirical.
"""
UNRESOLVED_BAND_HZ = MIN_COMPONENT_HZ, 12
"""Where a fluctuating load's noise or the pole-pass frequency can hide a load's peak. Empirical."""
MAX_CREEP_DB = 4.5
"""The most that a band may rise while it is being learned: half of the warning limit."""
OTHER_LOAD_DB, OTHER_SPEED_DB = 5, 12
"""How much higher a component may be at a new point. Another speed may find a resonance. Empirical.
"""
ACCEPTED_HARMONICS_DB = {1: 0, 2: 20, 3: 30}
"""Under an accepted component. Its low harmonics come and go in the noise, and are accepted too.
Empirical.
"""


@dataclass(slots=True)
class ComponentRise:
    component: LoadComponent
    rise_db: float
    is_new: bool = False
    is_resolved: bool = True
    """If not, it is a band with no distinct peak, or with one at a frequency of the motor's own."""


@dataclass(slots=True)
class SignatureResidual:
    spectrum: LoadSpectrum
    signature: Signature
    allowance_db: float
    """What the present load may add to the signature's."""
    accepted: Sequence[tuple[float, float]] = ()
    rises: list[ComponentRise] = field(default_factory=list)
    broadband_rise_db: float | None = None
    risen_motor_component: LoadComponent | None = None
    """The highest that has grown at one of the motor's own frequencies."""
    has_possible_alias: bool = False
    has_accepted_component: bool = False
    is_growing: bool = False
    """A component is rising in this window, whether or not the one before agrees."""
    is_settled: bool = False
    """The signature is learned, and nothing is rising over it."""

    def compute_rise_db(self, frequency_hz: float) -> float:
        """Return the level near `frequency_hz`, even of noise, over the learned or accepted."""
        ratio = frequency_hz / self.spectrum.supply_hz
        learned_db = _get_level_near(self.signature.levels_db, ratio) + self.allowance_db
        accepted_db = self.find_accepted_db(ratio, 2 * FREQUENCY_TOLERANCE * ratio)
        return _get_level_near(self.spectrum.levels_db, ratio) - max([learned_db, *accepted_db])

    def find_accepted_db(self, ratio: float, tolerance: float) -> list[float]:
        """Return the accepted levels within `tolerance` of a frequency `ratio`."""
        return [
            level_db - below_db
            for accepted_ratio, level_db in self.accepted
            for harmonic, below_db in ACCEPTED_HARMONICS_DB.items()
            if abs(ratio - harmonic * accepted_ratio) < tolerance
        ]


def find_signature(baseline: Baseline, supply_hz: float, amps: float | None) -> Signature | None:
    """Return the nearest signature within tolerance of this speed and load, or None."""
    point = OperatingPoint(supply_hz, amps)
    return find_nearest(baseline.signatures, point, 1, SIGNATURE_LOAD_TOLERANCE)


class SignatureComparator:
    """Compares each load spectrum once. A rise counts as far as the window before confirms it."""

    def __init__(self, motor: Motor) -> None:
        self._motor = motor
        self._spectrum: LoadSpectrum | None = None
        self._residual: SignatureResidual | None = None
        self._broadband_rises_db: deque[float] = deque(maxlen=3)
        self._previous_rises: list[tuple[float, float]] = []
        self._band_rises_db: deque[NDArray[np.float64]] = deque(maxlen=UNRESOLVED_WINDOWS)

    def compare_spectrum(
        self, spectrum: LoadSpectrum, baseline: Baseline
    ) -> SignatureResidual | None:
        """Return the rises of `spectrum` over the signature at its speed and load; None if none.

        The result is cached. Each new spectrum also advances the history that confirms a rise.
        """
        if spectrum is not self._spectrum:
            self._spectrum, self._residual = spectrum, None
            if signature := find_signature(baseline, spectrum.supply_hz, spectrum.amps):
                self._residual = self._build_residual(spectrum, signature, baseline)
            else:
                self._broadband_rises_db.clear()
                self._previous_rises = []
        return self._residual

    def invalidate_result(self) -> None:
        """Drop the cached comparison, because the baseline has been changed from outside."""
        self._spectrum = None

    def _build_residual(
        self, spectrum: LoadSpectrum, signature: Signature, baseline: Baseline
    ) -> SignatureResidual:
        """Return the component, band and broadband rises of `spectrum` over `signature`.

        Each is limited to what earlier windows confirm, and is stored to confirm the next.
        """
        allowance_db = compute_load_allowance_db(self._motor, spectrum.amps, signature.amps)
        residual = SignatureResidual(
            spectrum, signature, allowance_db, tuple(baseline.accepted_components)
        )
        for component in spectrum.components:
            _compare_component(component, residual)
        previous = self._previous_rises
        self._previous_rises = [
            (rise.component.frequency_hz, rise.rise_db) for rise in residual.rises
        ]
        for rise in residual.rises:
            residual.is_growing |= rise.rise_db > MAX_CREEP_DB
            frequency_hz = rise.component.frequency_hz
            # A change of load is over by the next window.
            confirmed_db = [db for hz, db in previous if abs(hz - frequency_hz) < 0.2 + 0.05 * hz]
            rise.rise_db = min(rise.rise_db, max(confirmed_db, default=0) + MAX_CREEP_DB)
        self._add_unresolved_rise(residual)
        # A step of the load fills the band too, but only for two windows.
        rises_db = self._broadband_rises_db
        rises_db.append(spectrum.broadband_db - signature.broadband_db - allowance_db)
        residual.broadband_rise_db = min(rises_db) if len(rises_db) == rises_db.maxlen else None
        risen = (
            component
            for component in spectrum.motor_components
            if residual.compute_rise_db(component.frequency_hz) > 2 * MAX_CREEP_DB
        )
        residual.risen_motor_component = next(risen, None)
        is_rising = residual.is_growing or max(rises_db) > MAX_CREEP_DB
        residual.is_settled = signature.window_count >= LEARNED_WINDOWS and not is_rising
        return residual

    def _add_unresolved_rise(self, residual: SignatureResidual) -> None:
        """Record this window's band rises, and append the highest lasting one to `residual.rises`.

        It is left out if a load component accounts for it.
        """
        spectrum, levels_db = residual.spectrum, np.array(residual.spectrum.levels_db)
        rises_db = levels_db - _widen_bands(residual.signature.levels_db) - residual.allowance_db
        first, last = (get_band_index(hz / spectrum.supply_hz) for hz in UNRESOLVED_BAND_HZ)
        is_eligible = (levels_db > MIN_MOTOR_COMPONENT_DB)[first:last]
        self._band_rises_db.append(np.zeros(len(levels_db)))
        self._band_rises_db[-1][first:last] = rises_db[first:last] * is_eligible
        if (
            len(self._band_rises_db) < UNRESOLVED_WINDOWS
            or self._band_rises_db[-1].max() < MAX_CREEP_DB
        ):
            return
        lasting_db = np.min(
            [*map(_widen_bands, list(self._band_rises_db)[:-1]), self._band_rises_db[-1]], axis=0
        )
        band = int(lasting_db.argmax())
        centre_hz = float(BAND_EDGES[band : band + 2].mean()) * spectrum.supply_hz
        peaks = [*spectrum.components, *spectrum.motor_components]
        peak = next(
            (item for item in peaks if abs(item.frequency_hz - centre_hz) < 0.2 + 0.05 * centre_hz),
            None,
        )
        rise_db = (
            min(float(lasting_db[band]), residual.compute_rise_db(centre_hz)) - UNRESOLVED_MARGIN_DB
        )
        if rise_db > 0 and peak not in spectrum.components:
            component = peak or LoadComponent(centre_hz, float(levels_db[band]))
            residual.rises.append(ComponentRise(component, rise_db, is_new=True, is_resolved=False))


def _widen_bands(levels_db: Sequence[int] | NDArray[np.float64]) -> NDArray[np.float64]:
    """Return each band's maximum with its two neighbours."""
    padded = np.array([levels_db[0], *levels_db, levels_db[-1]], np.float64)
    return np.maximum(np.maximum(padded[:-2], padded[2:]), padded[1:-1])


def _compare_component(component: LoadComponent, residual: SignatureResidual) -> None:
    """Add the rise of `component` to `residual`, unless it may be an alias."""
    spectrum, signature, level_db = residual.spectrum, residual.signature, component.level_db
    ratio = component.frequency_hz / spectrum.supply_hz
    tolerance = FREQUENCY_TOLERANCE * ratio + spectrum.bin_hz / spectrum.supply_hz
    accepted_db = residual.find_accepted_db(ratio, tolerance)
    residual.has_accepted_component |= bool(accepted_db)
    is_new = not any(abs(ratio - learned) < tolerance for learned, _ in signature.components)
    first, last = get_band_index(ratio - tolerance), get_band_index(ratio + tolerance)
    learned_db: float = max(signature.levels_db[first : last + 1])
    if is_new and _has_learned_neighbour(ratio, signature, spectrum):
        # Those bands hold the neighbour's level, so the floor around them stands in.
        learned_db = median(signature.levels_db[max(first - 6, 0) : last + 7])
    reference_db = max([learned_db + residual.allowance_db, *accepted_db])
    if is_new and not component.location:
        if _has_moved(level_db, signature, spectrum.levels_db):
            return
        reference_db = max(reference_db, MIN_UNNAMED_REFERENCE_DB)
    is_other_speed = abs(spectrum.supply_hz / signature.supply_hz - 1) > ALIAS_SPEED_TOLERANCE
    if is_new and is_other_speed and ratio > MIN_ALIAS_RATIO and level_db < UNAMBIGUOUS_DB:
        residual.has_possible_alias |= level_db - reference_db > 2 * MAX_CREEP_DB
    else:
        residual.rises.append(ComponentRise(component, level_db - reference_db, is_new))


def _has_learned_neighbour(ratio: float, signature: Signature, spectrum: LoadSpectrum) -> bool:
    """Return whether a learned component still stands beside a new one of a similar level."""
    peaks = {item.frequency_hz / spectrum.supply_hz: item.level_db for item in spectrum.components}
    return peaks[ratio] > MIN_MOTOR_COMPONENT_DB and any(
        abs(peak / learned - 1) < FREQUENCY_TOLERANCE / 2 and peaks[ratio] > level_db - 6
        for learned, level_db in signature.components
        if abs(ratio / learned - 1) < 4 * FREQUENCY_TOLERANCE
        for peak in peaks
    )


def learn_signature(spectrum: LoadSpectrum, baseline: Baseline, motor: Motor) -> None:
    """Add one window to the signature at its operating point, or start one there.

    A signature with `LEARNED_WINDOWS` is final. At `MAX_SIGNATURES`, the least learned is evicted.
    """
    components = [
        (item.frequency_hz / spectrum.supply_hz, item.level_db) for item in spectrum.components
    ]
    window = Signature(
        spectrum.supply_hz, spectrum.amps, spectrum.levels_db[:], components, spectrum.broadband_db
    )
    window.window_count = int(spectrum.duration_s > FULL_WINDOW_S)
    if (signature := find_signature(baseline, window.supply_hz, window.amps)) is None:
        if neighbour := _find_neighbour(baseline, window):
            _limit_to_prediction(window, neighbour, motor)
        if len(baseline.signatures) >= MAX_SIGNATURES:
            baseline.signatures.remove(min(baseline.signatures, key=lambda item: item.window_count))
        baseline.signatures.append(window)
    elif window.window_count and signature.window_count < LEARNED_WINDOWS:
        _merge_window(signature, window)
        baseline.revision += signature.window_count in (1, LEARNED_WINDOWS)


def _find_neighbour(baseline: Baseline, window: Signature) -> Signature | None:
    """Return the nearest signature within 20 % of the speed, preferring multi-window ones."""
    near = [
        item
        for item in baseline.signatures
        if abs(log(item.supply_hz / window.supply_hz)) < NEIGHBOUR_SPEED_TOLERANCE
    ]
    # A point that was only passed through holds the change of load, which fills every band.
    return find_nearest([item for item in near if item.window_count > 1] or near, window)


def _merge_window(signature: Signature, window: Signature) -> None:
    """Merge the levels and new components of `window` into `signature`, capping each rise."""
    # The first full window is sharper than any before. Later ones only fill in its noise.
    creep_db = MAX_CREEP_DB / max(signature.window_count, 1) ** 2
    signature.levels_db = [
        round(min(max(new, old if signature.window_count else new), old + creep_db))
        for old, new in zip(signature.levels_db, window.levels_db, strict=True)
    ]
    signature.components += [
        (ratio, level_db)
        for ratio, level_db in window.components[: MAX_COMPONENTS - len(signature.components)]
        if all(
            abs(ratio / other - 1) > 2 * FREQUENCY_TOLERANCE for other, _ in signature.components
        )
        and level_db < signature.levels_db[get_band_index(ratio)] + MAX_CREEP_DB
    ]
    signature.window_count += 1
    signature.broadband_db += (
        min(window.broadband_db - signature.broadband_db, 3) / signature.window_count
    )


def _limit_to_prediction(window: Signature, neighbour: Signature, motor: Motor) -> None:
    """Cap the levels of `window` in place at what `neighbour` predicts for its speed and load.

    Components over that cap are removed, so that a new operating point learns no fault.
    """
    load_db = compute_load_allowance_db(motor, window.amps, neighbour.amps)
    is_same_speed = abs(window.supply_hz / neighbour.supply_hz - 1) < SPEED_TOLERANCE
    allowance_db = load_db + (OTHER_LOAD_DB if is_same_speed else OTHER_SPEED_DB)
    min_new_db = MIN_NEW_DB["same speed" if is_same_speed else "other speed"]
    levels_db = window.levels_db[:]
    for ratio, level_db in window.components[:]:
        is_known = any(
            abs(ratio / other - 1) < FREQUENCY_TOLERANCE for other, _ in neighbour.components
        )
        is_new = level_db > min_new_db and not _has_moved(level_db, neighbour, levels_db)
        ceiling_db = round(_get_level_near(neighbour.levels_db, ratio) + allowance_db)
        if (is_known or is_new) and level_db > ceiling_db:
            tolerance = 2 * FREQUENCY_TOLERANCE * ratio + 0.4 / window.supply_hz
            for band in range(
                get_band_index(ratio - tolerance), get_band_index(ratio + tolerance) + 1
            ):
                window.levels_db[band] = min(window.levels_db[band], ceiling_db)
            window.components.remove((ratio, level_db))
    # A band with no distinct peak may hold a fault too, or the change of load itself.
    first, last = (get_band_index(hz / window.supply_hz) for hz in UNRESOLVED_BAND_HZ)
    ceilings_db = np.maximum(
        _widen_bands(neighbour.levels_db) + load_db + OTHER_SPEED_DB, MIN_MOTOR_COMPONENT_DB
    )
    kept_bands = {
        get_band_index(ratio) + side for ratio, _ in window.components for side in (-1, 0, 1)
    }
    for band in set(range(first, last)) - kept_bands:
        window.levels_db[band] = min(window.levels_db[band], round(ceilings_db[band]))
    max_broadband_db = neighbour.broadband_db + (load_db + OTHER_SPEED_DB) / 2
    window.broadband_db = min(window.broadband_db, max_broadband_db)


def _has_moved(level_db: float, signature: Signature, levels_db: Sequence[int]) -> bool:
    """Return whether a component as high as `level_db` has vanished from its learned frequency.

    Aliases wander with speed and load, so one that takes a similar one's place is not new.
    """
    return any(
        learned_db > level_db - 6 and _get_level_near(levels_db, ratio) < learned_db - 8
        for ratio, learned_db in signature.components
    )


def _get_level_near(levels_db: Sequence[int], ratio: float) -> float:
    """Return the highest band level within 4 % of `ratio` times the line frequency."""
    return max(levels_db[get_band_index(ratio * 0.96) : get_band_index(ratio * 1.04) + 1])
