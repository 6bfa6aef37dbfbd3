"""The speed and load at which a motor runs, and when two of those count as the same."""

from collections.abc import Iterable
from math import inf, log
from typing import NamedTuple, Protocol

from motord_models.conditioning.sequence_components import SensorSet

SPEED_TOLERANCE, LOAD_TOLERANCE = 0.03, 0.1
"""As fractions of the line frequency and of the current. The manual states both. Empirical."""


class HasOperatingPoint(Protocol):
    @property
    def supply_hz(self) -> float: ...

    @property
    def amps(self) -> float | None: ...


class OperatingPoint(NamedTuple):
    supply_hz: float
    """With vibration alone, the shaft's frequency."""
    amps: float | None
    sensors: SensorSet | None = None

    def matches_point(self, other: OperatingPoint) -> bool:
        """Return whether `other` has the same sensors, and speed and load within tolerance."""
        return self.sensors == other.sensors and compute_distance(self, other) <= 1


def compute_distance(
    first: HasOperatingPoint, second: HasOperatingPoint, load_tolerance: float = LOAD_TOLERANCE
) -> float:
    """Return the larger of the speed and load differences, in tolerances: up to 1 is the same."""
    if (first.amps is None) != (second.amps is None):
        return inf
    load = abs(log(first.amps / second.amps)) if first.amps and second.amps else 0.0
    speed = abs(log(first.supply_hz / second.supply_hz))
    return max(speed / SPEED_TOLERANCE, load / load_tolerance)


def find_nearest[T: HasOperatingPoint](
    candidates: Iterable[T],
    point: HasOperatingPoint,
    max_distance: float = 1e9,
    load_tolerance: float = LOAD_TOLERANCE,
) -> T | None:
    """Return the candidate closest to `point`, or None if none is within `max_distance`."""
    nearest, min_distance = None, inf
    for candidate in candidates:
        distance = compute_distance(candidate, point, load_tolerance)
        if distance < min_distance and distance <= max_distance:
            nearest, min_distance = candidate, distance
    return nearest


def is_same_load(amps: float, other_amps: float, tolerance: float = LOAD_TOLERANCE) -> bool:
    """Return whether `amps` is within the fraction `tolerance` of `other_amps`."""
    return abs(amps / other_amps - 1) < tolerance
