"""The drift of the negative sequence from the baseline, and what of it the supply explains."""

from dataclasses import dataclass
from math import inf, log, sqrt

from motord_models.baseline.model import Baseline, BaselineBin
from motord_models.conditioning.sequence_components import SequenceComponents
from motord_models.features.feature_set import FeatureSet
from motord_models.features.nameplate import estimate_no_load_current
from motord_models.features.operating_point import find_nearest
from motord_models.features.winding.change_point import (
    GROSS_UNBALANCE,
    SETTLING_STEPS,
    Onset,
    WindingFeatures,
)
from motord_models.features.winding.sequence_change import (
    MIN_LOAD,
    SequenceChange,
    compare_components,
    is_comparable,
)
from motord_models.motor import Motor

RATIO_KEY = "ratio_real"
"""A bin that has it has all of the sequence components."""
ACCEPTED_KEYS = (
    "stator_turn.negative_sequence_change",
    "unbalance.negative_sequence_change",
    "anomaly.unexplained_sequence_change",
)
MAX_LEARNABLE_DRIFT = 0.025
"""Of the ratio: half of the warning limit. A larger drift is not learned."""
MIN_LOADED_SLIP_HZ, WORKING_LOAD = 0.9, 0.625
"""With no nameplate, a motor that slips this much draws at least this much of its rating.
Empirical.
"""
NO_LOAD_FRACTION = 0.52
"""Of a working motor's current, where no nameplate gives the no-load current. Assumed."""
MAX_LIGHT_TORQUE = 0.7
"""Of rated torque. Under it, a baseline and the nameplate together fix the no-load current.
Empirical.
"""


@dataclass(slots=True)
class WindingResidual:
    components: SequenceComponents
    min_load: float
    """Current over rated current or, with no nameplate, the least that it may be."""
    has_just_started: bool = False
    onset: Onset | None = None
    """A sudden change that stands and can be measured, until it is left to the drift."""
    drift: SequenceChange | None = None
    """From the baseline or, if a change was accepted, from the accepted state."""
    motor_drift: SequenceChange | None = None
    """The same, without a step that was plainly the supply's."""
    accepted_level: float = 0.0
    """The size of an accepted change that is still present."""
    excess: float | None = None
    """The fraction of the current that the slip does not account for, against the baseline."""
    excess_error: float = inf
    """The logarithm of how far the slip is from that of the baseline."""
    is_learnable: bool = False

    @property
    def change(self) -> SequenceChange | None:
        """The onset's change if there is an onset, otherwise the drift from the baseline."""
        return self.onset.change if self.onset else self.drift


def compare_winding(
    features: FeatureSet, winding: WindingFeatures, baseline: Baseline
) -> WindingResidual:
    """Return the negative sequence's onset and drift from `baseline`, and if it may be learned."""
    motor, now, onset = features.motor, winding.components, winding.onset
    lead = features.spectra.lead
    slip = (lead.speed.slip_hz, lead.amps) if lead and lead.speed else None
    residual = WindingResidual(now, _estimate_min_load(now, baseline, motor, slip))
    residual.has_just_started = len(winding.last_second) < SETTLING_STEPS
    residual.onset = onset if onset and onset.is_comparable else None
    residual.is_learnable = onset is None and (
        now.unbalance < GROSS_UNBALANCE or bool(motor.rated_amps)
    )
    if bins := _select_bins(now, baseline):
        # The load may have spoilt the one look at a step, so the drift takes over from it.
        if onset and onset.is_short is False and onset.steps > SETTLING_STEPS:
            residual.onset = None
        _measure_drift(residual, winding, bins, baseline, motor)
        if slip and slip[0] > 0 and residual.drift and residual.drift.size >= MAX_LEARNABLE_DRIFT:
            _measure_excess(residual, baseline, motor, *slip)
    return residual


def encode_components(components: SequenceComponents) -> dict[str, float]:
    """Return the values that a bin keeps of `components`, by key."""
    values = {"amps": components.amps}
    parts = {"ratio": components.ratio, "zero": components.zero}
    if components.voltage_ratio is not None:
        parts |= {
            "voltage_ratio": components.voltage_ratio,
            "voltage_zero": components.voltage_zero,
        }
    for name, value in parts.items():
        values[f"{name}_real"], values[f"{name}_imag"] = value.real, value.imag
    return values


def _decode_components(source: BaselineBin, now: SequenceComponents) -> SequenceComponents:
    """Return the components that `source` has learned, as the present sensors would measure."""
    means = source.means

    def get_complex(name: str) -> complex | None:
        real = means.get(f"{name}_real")
        return None if real is None else complex(real, means[f"{name}_imag"])

    zero, ratio = get_complex("zero") or 0j, get_complex("ratio") or 0j
    learned = SequenceComponents(source.supply_hz, means["amps"], ratio, zero, 0, 0, now.sensors)
    learned.voltage_ratio, voltage_zero = get_complex("voltage_ratio"), get_complex("voltage_zero")
    learned.voltage_zero = now.voltage_zero if voltage_zero is None else voltage_zero
    if source.sensors != now.sensors:
        # Other sensors have other gain errors, whose size the sum of all three has shown.
        learned.transient_error = 0.002 + max(abs(zero), abs(now.zero)) / 2
        learned.zero = now.zero
    return learned


def _select_bins(
    now: SequenceComponents, baseline: Baseline
) -> tuple[BaselineBin, BaselineBin] | None:
    """Return the nearest bin with this phase order, by the same sensors if any, and the oldest."""
    bins = [
        item
        for item in baseline.list_bins_with(RATIO_KEY)
        if item.sensors and item.sensors[3] == now.is_backward
    ]
    nearest = find_nearest([item for item in bins if item.sensors == now.sensors] or bins, now)
    return (nearest, bins[0]) if nearest else None


def _measure_drift(
    residual: WindingResidual,
    winding: WindingFeatures,
    bins: tuple[BaselineBin, BaselineBin],
    baseline: Baseline,
    motor: Motor,
) -> None:
    """Set `drift`, `motor_drift` and `accepted_level` of `residual`, against the nearest bin.

    Clears `is_learnable` for an accepted change, or too large a drift from either of `bins`.
    """
    now, (nearest, oldest) = residual.components, bins
    reference = _decode_components(nearest, now)
    drift = compare_components(now, reference, motor)
    # Each new point is compared with the oldest too, or a fault could creep from one to the next.
    total = (
        drift
        if nearest is oldest
        else compare_components(now, _decode_components(oldest, now), motor)
    )
    residual.is_learnable &= all(
        change.size < MAX_LEARNABLE_DRIFT + change.noise or change.by_supply
        for change in (drift, total)
    )
    level = (
        max([baseline.accepted.get(key, 0) for key in ACCEPTED_KEYS]) if baseline.accepted else 0
    )
    if level and drift.size > level / 2:
        residual.accepted_level, residual.is_learnable = level, False
        if (accepted := baseline.accepted_sequence) and accepted.sensors == now.sensors:
            reference, drift = accepted, compare_components(now, accepted, motor)
        else:
            drift.size = max(drift.size - level, 0)
    residual.drift = residual.motor_drift = drift
    if winding.supply_step and is_comparable(now, winding.supply_step[1]):
        before, after = winding.supply_step
        parts = compare_components(before, reference, motor), compare_components(now, after, motor)
        larger = max(parts, key=lambda part: part.size)
        residual.motor_drift = larger if larger.size < drift.size else drift


def _measure_excess(
    residual: WindingResidual, baseline: Baseline, motor: Motor, slip_hz: float, amps: float
) -> None:
    """Set `residual.excess`, the fraction of `amps` that `slip_hz` does not explain, and its error.

    A short draws current that makes no torque, and a supply's unbalance draws none.
    """
    supply_hz = residual.components.supply_hz
    references = [
        (abs(log(slip_hz / reference_hz)), reference_hz, item.means.get("slip_amps") or item.amps)
        for item in baseline.list_bins_with("slip_hz")
        if (reference_hz := item.means["slip_hz"]) > 0
        and item.amps
        and abs(item.supply_hz / supply_hz - 1) < 0.3
    ]
    if references:
        residual.excess_error, reference_hz, reference_amps = min(references)
        idle_amps = min(
            _estimate_no_load_amps(motor, reference_hz, reference_amps), 0.95 * reference_amps
        )
        active_square = (reference_amps**2 - idle_amps**2) * (slip_hz / reference_hz) ** 2
        residual.excess = 1 - sqrt(idle_amps**2 + active_square) / amps


def _estimate_no_load_amps(motor: Motor, slip_hz: float, amps: float) -> float:
    """Return the magnetising current of a motor that draws `amps` at `slip_hz`."""
    if not motor.rated_amps:
        return NO_LOAD_FRACTION * amps
    torque, load = slip_hz / (motor.rated_slip_hz or slip_hz), amps / motor.rated_amps
    if torque < min(MAX_LIGHT_TORQUE, load):
        return motor.rated_amps * sqrt((load**2 - torque**2) / (1 - torque**2))
    return motor.rated_amps * estimate_no_load_current(motor)


def _estimate_min_load(
    now: SequenceComponents, baseline: Baseline, motor: Motor, slip: tuple[float, float] | None
) -> float:
    """Return current over rated current or, without `rated_amps`, a lower bound on it.

    `slip` is in hertz, with the current, both as means over one window.
    """
    if motor.rated_amps:
        return now.amps / motor.rated_amps
    if slip is None or slip[0] < MIN_LOADED_SLIP_HZ or now.amps < 0.9 * slip[1]:
        return MIN_LOAD
    return max(
        MIN_LOAD, WORKING_LOAD * min(1, now.amps / (baseline.get_max_mean("amps") or now.amps))
    )
