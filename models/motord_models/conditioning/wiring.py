"""Three-phase phasors to sequence components, telling a bad sensor from a bad phase.

A motor has three wires, so its currents sum to zero whatever is wrong with it. Where the measured
ones do not, a sensor is at fault, and the size and direction of the sum say which and how.
"""

from cmath import phase
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from math import radians
from typing import Literal, NamedTuple

from motord_models.dsp.sequences import ROTATE_120, ROTATE_240, compute_symmetrical_components

MAX_SILENT_FRACTION = 0.1
"""A phase below this fraction of the highest carries no current. Assumed."""
MAX_ZERO_SEQUENCE = 0.2
"""Over the median phase current. More means a failed sensor. Empirical."""
MIN_PHASE_LOSS_RISE = 1.3
"""A ratio. Losing a phase raises the other two by this much; losing a sensor does not. Empirical.
"""

SensorFault = Literal["dead", "reversed", "gain", "mismatch"]


class Wiring(NamedTuple):
    weights: tuple[int, int, int]
    """For each phase's sensor: 1 as it reads, -1 turned round, 0 absent or not believed."""
    backward: bool = False
    """The phases peak in the order a, c, b."""
    faults: tuple[tuple[int, SensorFault], ...] = ()
    lost_phase: int | None = None


_wiring = cache(Wiring)


@dataclass(slots=True)
class ThreePhase:
    wiring: Wiring
    peak: float
    """Of the positive sequence, or of the only phase that is measured."""
    ratio: complex | None = None
    """Negative over positive sequence."""
    zero: complex = 0j
    """Zero over positive sequence: the sensors' error."""

    @property
    def rotates(self) -> bool:
        """Whether the field rotates (`ratio` under 0.8), unlike one wave on every sensor."""
        return self.ratio is not None and abs(self.ratio) < 0.8

    def find_misscaled_phase(self) -> int | None:
        """Return the index of a phase whose gain is off by about a fifth, or None.

        That is too little to exclude its sensor.
        """
        error = abs(self.zero)
        if error < 0.06 or (
            error < 0.125 and abs((self.ratio or 0) - self.zero.conjugate()) > 0.6 * error
        ):
            return None
        turn = ROTATE_240 if self.wiring.backward else ROTATE_120
        return min(range(3), key=lambda index: abs((self.zero * turn**index).imag))


def resolve_phases(
    phasors: Sequence[complex | None], previous: ThreePhase | None
) -> ThreePhase | None:
    """Return the three-phase set that `phasors` show, or None if no rotating field does.

    None stands for an absent sensor. `previous` is the last set of the running motor.
    """
    a, b, c = phasors
    if a is not None and b is not None and c is not None:
        weakest, middle, strongest = sorted((abs(a), abs(b), abs(c)))
        if (
            weakest > MAX_SILENT_FRACTION * strongest
            and abs(a + b + c) < 3 * MAX_ZERO_SEQUENCE * middle
        ):
            return _compute_sequences(a, b, c, (1, 1, 1))
        return _resolve_inconsistent([a, b, c], previous)
    live = {index: phasor for index, phasor in enumerate(phasors) if phasor is not None}
    if len(live) == 2:
        return _resolve_pair(live, previous)
    return _resolve_single(*live.popitem()) if live else None


def _compute_sequences(
    a: complex,
    b: complex,
    c: complex,
    weights: tuple[int, int, int],
    faults: tuple[tuple[int, SensorFault], ...] = (),
) -> ThreePhase:
    """Return the three-phase set of `a`, `b`, `c`, taking the larger sequence as the positive."""
    positive, negative, zero = compute_symmetrical_components(a, b, c)
    backward = abs(negative) > abs(positive)
    if backward:
        positive, negative = negative, positive
    wiring = _wiring(weights, backward, faults)
    return ThreePhase(wiring, abs(positive) / 3, negative / positive, zero / positive)


@cache
def _build_weights(*indices: int, reversed_index: int | None = None) -> tuple[int, int, int]:
    """Return a weight per phase: 1 for `indices`, -1 for `reversed_index`, otherwise 0."""
    a, b, c = ((-1 if index == reversed_index else 1) * (index in indices) for index in range(3))
    return a, b, c


def _resolve_inconsistent(phasors: list[complex], previous: ThreePhase | None) -> ThreePhase | None:
    """Resolve three phasors of which one is near zero, or whose sum is not.

    The result names a lost phase, or a dead, reversed or misscaled sensor. A reversed phasor is
    negated in place. None if no rotating field remains.
    """
    weakest, middle, strongest = sorted(range(3), key=lambda index: abs(phasors[index]))
    total = sum(phasors)

    def exclude_sensor(index: int, fault: SensorFault) -> ThreePhase | None:
        """Resolve the other two phases, with `fault` recorded for sensor `index`."""
        others = {
            phase_index: phasors[phase_index] for phase_index in range(3) if phase_index != index
        }
        return _resolve_pair(others, previous, ((index, fault),))

    if abs(phasors[middle]) <= MAX_SILENT_FRACTION * abs(phasors[strongest]):
        if abs(_compute_angle(phasors[weakest], phasors[middle]) - radians(120)) < radians(10):
            return exclude_sensor(strongest, "gain")
        return _resolve_single(strongest, phasors[strongest], ((weakest, "dead"), (middle, "dead")))
    if abs(phasors[weakest]) <= MAX_SILENT_FRACTION * abs(phasors[middle]):
        if abs(total) < 0.3 * abs(phasors[strongest]):
            return ThreePhase(Wiring((1, 1, 1), lost_phase=weakest), abs(phasors[strongest]))
        return exclude_sensor(weakest, "dead")
    for index in range(3):
        if abs(total - 2 * phasors[index]) < 3 * MAX_ZERO_SEQUENCE * abs(phasors[middle]):
            phasors[index] *= -1
            a, b, c = phasors
            corrected = _compute_sequences(
                a, b, c, _build_weights(0, 1, 2, reversed_index=index), ((index, "reversed"),)
            )
            return corrected if corrected.rotates else None
    # A wrong gain leaves a sum that lies along its own phase.
    return exclude_sensor(
        min(range(3), key=lambda i: abs((total / phasors[i]).imag * phasors[i])), "gain"
    )


def _resolve_pair(
    live: dict[int, complex],
    previous: ThreePhase | None,
    faults: tuple[tuple[int, SensorFault], ...] = (),
) -> ThreePhase | None:
    """Return the three-phase set from two phasors by phase index, or None for mains hum.

    Detects a lost phase and a dead, reversed or mismatched sensor. May modify `live`.
    """
    (weak, small), (strong, large) = sorted(live.items(), key=lambda item: abs(item[1]))
    third, weights = 3 - weak - strong, _build_weights(weak, strong)
    if abs(small) <= MAX_SILENT_FRACTION * abs(large):
        if previous and previous.rotates and abs(large) > MIN_PHASE_LOSS_RISE * previous.peak:
            return ThreePhase(Wiring(weights, faults=faults, lost_phase=weak), abs(large))
        return _resolve_single(strong, large, (*faults, (weak, "dead")))
    if abs(small + large) <= MAX_SILENT_FRACTION * abs(large):
        return ThreePhase(Wiring(weights, faults=faults, lost_phase=third), abs(large))
    angle = _compute_angle(small, large)
    if angle < radians(20) and not (previous and abs(large) > previous.peak / 2):
        return None  # Mains hum: every sensor picks up the same wave.
    # Two sensors cannot check each other. But one that fails leaves the other reading as before.
    may_be_sensor = _has_unchanged_phase((small, large), previous)
    is_equal = abs(small) > 0.75 * abs(large)
    if may_be_sensor and is_equal and abs(angle - radians(60)) < radians(15):
        reversed_index = max(live)
        live[reversed_index] *= -1
        weights, faults = (
            _build_weights(weak, strong, reversed_index=reversed_index),
            (*faults, (reversed_index, "reversed")),
        )
    elif may_be_sensor and not is_equal and abs(angle - radians(120)) < radians(4):
        return _resolve_single(strong, large, (*faults, (weak, "mismatch")))
    live[third] = -sum(live.values())
    return _compute_sequences(live[0], live[1], live[2], weights, faults)


def _has_unchanged_phase(phasors: Sequence[complex], previous: ThreePhase | None) -> bool:
    """Return whether one of `phasors` is as large as before, or nothing valid came before."""
    if previous is None or previous.wiring.faults:
        return True
    return any(abs(abs(phasor) / previous.peak - 1) < 0.03 for phasor in phasors)


def _resolve_single(
    index: int, phasor: complex, faults: tuple[tuple[int, SensorFault], ...] = ()
) -> ThreePhase | None:
    """Return a set with only the amplitude of phase `index`, or None if `phasor` is zero."""
    return (
        ThreePhase(_wiring(_build_weights(index), False, faults), abs(phasor)) if phasor else None
    )


def _compute_angle(first: complex, second: complex) -> float:
    """Return the unsigned angle between two phasors, from 0 to pi radians."""
    return abs(phase(first * second.conjugate()))


def compute_vector_weights(wiring: Wiring) -> list[complex]:
    """Return each sensor's factor, such that their sum turns forward at the line frequency."""
    axes = [1, ROTATE_240, ROTATE_120] if wiring.backward else [1, ROTATE_120, ROTATE_240]
    # A phase with no sensor is minus the sum of the other two.
    missing = sum(axis for axis, weight in zip(axes, wiring.weights, strict=True) if not weight)
    return [weight * (axis - missing) for axis, weight in zip(axes, wiring.weights, strict=True)]
