"""Symmetrical components: positive, negative and zero sequence of three phasors."""

from cmath import exp
from math import pi

ROTATE_120 = exp(2j * pi / 3)
ROTATE_240 = ROTATE_120.conjugate()


def compute_symmetrical_components(
    a: complex, b: complex, c: complex
) -> tuple[complex, complex, complex]:
    """Return three times the positive, negative and zero sequence, for phase order a, b, c."""
    return a + ROTATE_120 * b + ROTATE_240 * c, a + ROTATE_240 * b + ROTATE_120 * c, a + b + c


def subtract_gain_error(ratio: complex, zero: complex) -> float:
    """Return the magnitude of the negative-sequence `ratio` that sensor gain errors cannot explain.

    A gain error adds a term to the zero-sequence ratio `zero`, and its conjugate to `ratio`.
    """
    return min(abs(ratio), abs(ratio - zero.conjugate()))
