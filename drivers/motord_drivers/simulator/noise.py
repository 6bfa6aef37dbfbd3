"""Low-pass filtered noise, generated one second at a time."""

from functools import lru_cache

import numpy as np

from motord_drivers.simulator.circuit import Real

NOISE_POINTS_PER_SECOND = 50
"""Noise values per second. They are interpolated linearly."""
STEPS_PER_SECOND = 1000
"""Integration steps per second."""
_POSITIONS = np.arange(1, STEPS_PER_SECOND + 1) * NOISE_POINTS_PER_SECOND / STEPS_PER_SECOND
_GRID = np.arange(NOISE_POINTS_PER_SECOND + 1.0)


@lru_cache(maxsize=32)
def _build_lag_matrix(pole: float) -> Real:
    """Return the matrix form of a first-order low-pass filter with this `pole`.

    It maps [previous output, inputs...] to [previous output, outputs...].
    """
    age = _GRID[:, None] - _GRID
    return np.asarray(np.tril(pole ** abs(age)) * np.where(_GRID, 1 - pole, 1))


class LowpassNoise:
    """White noise through `order` identical first-order low-pass stages, with an RMS of about 1."""

    def __init__(self, rng: np.random.Generator, corner_hz: float, order: int = 2) -> None:
        pole = float(np.exp(-2 * np.pi * corner_hz / NOISE_POINTS_PER_SECOND))
        (self._rng,), self._matrix = rng.spawn(1), _build_lag_matrix(pole)
        # The fraction of the first stage's output power that the later stages pass.
        power_ratio = np.prod([(2 * k - 1) / (2 * k) for k in range(1, order)])
        self._scale = float(((1 + pole) / (1 - pole) / power_ratio) ** 0.5)
        self._stage_outputs = [0.7 * self._rng.standard_normal()] * order

    def generate_second(self) -> Real:
        """Return the next second of noise, one value per integration step."""
        values = self._scale * self._rng.standard_normal(NOISE_POINTS_PER_SECOND + 1)
        for stage, previous_output in enumerate(self._stage_outputs):
            values[0] = previous_output
            values = self._matrix.dot(values)
            self._stage_outputs[stage] = values[-1]
        return np.asarray(np.interp(_POSITIONS, _GRID, values))
