"""Every fault that motord knows, in the order in which outputs list them."""

from collections.abc import Iterable

from motord_models.detectors import (
    anomaly,
    bearing,
    eccentricity,
    load_oscillation,
    overload,
    phase_loss,
    rotor_bar,
    stall,
    stator_turn,
    supply_voltage,
    unbalance,
    underload,
)
from motord_models.results import Level

_SPECS = (
    stator_turn.SPEC,
    unbalance.SPEC,
    phase_loss.SPEC,
    rotor_bar.SPEC,
    eccentricity.SPEC,
    bearing.SPEC,
    load_oscillation.SPEC,
    overload.SPEC,
    stall.SPEC,
    underload.SPEC,
    supply_voltage.SPEC,
    anomaly.SPEC,
)
FAULTS = {spec.name: spec for spec in _SPECS}
FAULT_TYPES = tuple(FAULTS)
INDICATORS = {
    indicator.name: indicator for spec in reversed(_SPECS) for indicator in spec.indicators
}
"""Where two faults share an indicator, as the first describes it."""


def list_fault_types(model_classes: Iterable[str]) -> tuple[str, ...]:
    """Return the built-in fault types, followed by those that only a user's model knows."""
    return tuple(dict.fromkeys((*FAULT_TYPES, *model_classes)))


def get_advice(fault: str, level: Level, location: str | None) -> str:
    """Return the maintenance advice for `fault`, or a generic one for a user model's class."""
    if fault not in FAULTS:
        return "Inspect the motor for this condition, which your own model recognised."
    return FAULTS[fault].format_advice(level, location)
