"""The symmetrical components of one step of the currents, and their noise.

The *ratio* is the negative-sequence current over the positive, as a complex number. It is zero for
a perfect motor on a perfect supply.
"""

from bisect import insort
from collections import deque
from dataclasses import dataclass

from motord_models.dsp.sequences import subtract_gain_error

NOISE_WINDOW_STEPS = 40
"""Eight seconds: long enough for a median to pass over a dip. Empirical."""
MEDIAN_PER_DEVIATION = 1.75
"""The median difference of two halves, in standard deviations of their mean, for white noise."""

SensorSet = tuple[int, int, int, bool]
"""For each phase's sensor 1, -1 if reversed or 0 if not used; and whether the order is a, c, b."""


@dataclass(slots=True)
class SequenceComponents:
    supply_hz: float
    amps: float
    """RMS of the positive sequence."""
    ratio: complex
    zero: complex
    """Zero over positive sequence: the sensors' error."""
    noise: float
    """Standard deviation of `ratio`."""
    transient_error: float
    """The same, from this step's two halves alone. Halves that disagree contain an event."""
    sensors: SensorSet
    """Other sensors give another ratio."""
    voltage_ratio: complex | None = None
    angle: float = 0.0
    """The current's phase against a steady supply, in radians. Comparable over about a second."""
    voltage_zero: complex = 0j
    volts: float = 0.0
    """Of the positive sequence, where the same source samples the voltages."""
    voltage_noise: float = 0.0
    """Standard deviation of `voltage_ratio`."""

    @property
    def unbalance(self) -> float:
        """The magnitude of the ratio that the sensors' gains do not explain."""
        return subtract_gain_error(self.ratio, self.zero)

    @property
    def is_backward(self) -> bool:
        """Whether the phase order is a, c, b."""
        return self.sensors[3]


class NoiseEstimator:
    """Estimates the ratio's standard deviation from the difference between each step's halves.

    Harmonics and a drive's switching can leave a large residual in the fit, yet little of it near
    the line frequency.
    """

    def __init__(self) -> None:
        self._differences: deque[float] = deque()
        self._sorted: list[float] = []

    def update_estimate(self, difference: float, white_noise: float) -> float:
        """Add a step's `difference` and return the estimate, at most `white_noise`."""
        if len(self._differences) == NOISE_WINDOW_STEPS:
            self._sorted.remove(self._differences.popleft())
        self._differences.append(difference)
        insort(self._sorted, difference)
        count = len(self._differences)
        deviation = self._sorted[(count - 1) // 2] / MEDIAN_PER_DEVIATION
        # An estimate from few steps may be low by chance.
        return min(deviation * (1.15 + 1 / count), white_noise)
