"""Tells a short from a step of the supply within four cycles, whatever the load does meanwhile.

A short's current appears within a millisecond, equally in both sequences. A supply can change the
current only through the leakage inductance, so its negative sequence starts from zero, with a
decaying offset. Inertia makes the load's current smooth on this time scale. Both models are fitted
to the space vector by least squares, beside a polynomial for the load and the supply's harmonics.
"""

from dataclasses import dataclass
from functools import lru_cache
from math import hypot, log, tau

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Vector = NDArray[np.complex128]
HALF_WINDOW_CYCLES, LOAD_DEGREE = 2, 4
"""A polynomial of this degree follows a piston compressor over the window. From simulation."""
STEADY_ORDERS = -1, 0, 3, -5, 7, -11, 13
"""Of the space vector: the negative sequence, an offset, and the usual harmonics."""
MIN_LOG_RATIO, MIN_ADDED, MAX_ADDED = 1, 0.7, 1.8
"""Simulated shorts of 5 % give a log ratio of 1.2 or more, and add 0.8 to 1.6."""
DECISIVE_LOG_RATIO = 1.5
"""No fit to a simulated step of the supply, a dip or a shock reaches 1.2."""


@dataclass(slots=True)
class StepFit:
    """The positive sequence's step, over the negative's."""

    rise: float
    turn: float
    log_ratio: float
    """The natural logarithm of the supply model's residual power over the short model's."""

    @property
    def is_like_short(self) -> bool:
        """Whether a short fits better than a supply step, and both sequences rose alike."""
        is_equal = MIN_ADDED < hypot(self.rise, self.turn) < MAX_ADDED
        return is_equal and self.rise > 0 and self.log_ratio > MIN_LOG_RATIO

    @property
    def excludes_supply(self) -> bool:
        """Whether it is like a short, with `log_ratio` over `DECISIVE_LOG_RATIO`."""
        return self.is_like_short and self.log_ratio > DECISIVE_LOG_RATIO


def fit_step(vector: NDArray[np.complex64], cycle_samples: float, index: int) -> StepFit | None:
    """Fit the step within two cycles of sample `index`. None if too few samples surround it."""
    short_model, supply_model = _build_models(round(cycle_samples, 1))
    half = len(short_model[0]) // 2
    first, last = max(index - 2 * half, 0), index + 2 * half
    if len(vector) - first < 3 * half:
        return None
    frames = sliding_window_view(vector[first:last], 2 * half)
    coefficients, short_residuals = _fit_frames(frames, *short_model)
    _, supply_residuals = _fit_frames(frames, *supply_model)
    # The negative sequence locates the step to half a cycle, and the residual to a sample.
    centre, radius = int(np.abs(coefficients[:, 0]).argmax()), round(cycle_samples / 2)
    near = slice(max(centre - radius, 0), centre + radius + 1)
    best = near.start + int(short_residuals[near].argmin())
    negative, positive, carrier = coefficients[best, :3].tolist()
    step = positive * abs(carrier) / (carrier * abs(negative) + 1e-20)
    ratio = (supply_residuals[near].min() + 1e-20) / (short_residuals[best] + 1e-20)
    return StepFit(step.real, step.imag, log(ratio))


def _fit_frames(
    frames: NDArray[np.complex64], basis: Vector, inverse: Vector
) -> tuple[Vector, NDArray[np.float64]]:
    """Return each frame's coefficients and residual energy."""
    coefficients = frames.dot(inverse.T)
    errors = frames - coefficients.dot(basis.T)
    return coefficients, np.vecdot(errors, errors).real


@lru_cache(maxsize=8)
def _build_models(cycle_samples: float) -> list[tuple[Vector, Vector]]:
    """Return the basis and its pseudo-inverse, for a short and for a step of the supply."""
    half = round(HALF_WINDOW_CYCLES * cycle_samples)
    index = np.arange(-half, half)
    forward, time = np.exp(1j * tau * index / cycle_samples), index / half
    # The filters before this spread a step over two samples.
    step, ramp = np.clip((index + 1.5) / 2, 0, 1), np.maximum(time, 0)
    load = [time**power for power in range(LOAD_DEGREE + 1)] + [ramp, ramp**2]
    shared = [term * forward for term in load]
    shared += [forward**order for order in STEADY_ORDERS if abs(order) < cycle_samples / 2]
    short = [step / forward, step * forward]
    supply = [(index > 0) * (1 / forward - 1), ramp]
    bases = [np.array([*terms, *shared], np.complex128).T for terms in (short, supply)]
    return [(basis, np.linalg.pinv(basis)) for basis in bases]
