"""The per-unit steady-state equivalent circuit, used for the ratings and the initial state."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Real = NDArray[np.float64]
Complex = NDArray[np.complex128]


def interpolate_by_motor_size(
    rated_slip: float, values: tuple[float, float, float, float]
) -> float:
    """Interpolate `values`, typical of 1 MW, 160 kW, 15 kW and 1.5 kW motors, at `rated_slip`.

    Rated slip is the proxy for motor size.
    """
    return float(np.interp(np.log(rated_slip), np.log([0.005, 0.009, 0.02, 0.045]), values))


@dataclass(frozen=True)
class EquivalentCircuit:
    """Frequencies and speeds are in units of the rated supply frequency."""

    stator_r: float
    rotor_r: float
    leakage_x: float
    """Leakage reactance, equal for stator and rotor."""
    magnetising_x: float

    @classmethod
    def from_rated_slip(cls, rated_slip: float, rng: np.random.Generator) -> EquivalentCircuit:
        """Draw random parameters that are typical of a motor with `rated_slip`."""
        return cls(
            stator_r=rated_slip * rng.uniform(1.0, 1.6),
            rotor_r=rated_slip * interpolate_by_motor_size(rated_slip, (1.0, 1.0, 1.05, 1.1)),
            leakage_x=interpolate_by_motor_size(rated_slip, (0.09, 0.08, 0.075, 0.075))
            * rng.uniform(0.88, 1.2),
            magnetising_x=interpolate_by_motor_size(rated_slip, (4.0, 3.2, 2.4, 1.45))
            * rng.uniform(0.9, 1.1),
        )

    def compute_impedance(self, frequency: Real, slip_speed: Real) -> Complex:
        """Return the per-unit impedance at the stator terminals."""
        stator = self.stator_r + 1j * frequency * self.leakage_x
        return np.asarray(stator + frequency / self._compute_air_gap_admittance(slip_speed))

    def compute_torque(self, volts: Real, frequency: Real, slip_speed: Real) -> Real:
        """Return the per-unit steady-state electromagnetic torque."""
        current = volts / self.compute_impedance(frequency, slip_speed)
        return np.asarray(
            abs(current) ** 2 * (1 / self._compute_air_gap_admittance(slip_speed)).real
        )

    def solve_slip_speed(self, volts: Real, frequency: Real, torque: Real) -> Real:
        """Return the slip speed that produces `torque`, limited to the breakdown slip speed."""
        stator = self.stator_r + 1j * frequency * self.leakage_x
        divider = 1 / (1 + stator / (1j * frequency * self.magnetising_x))
        thevenin = stator * divider + 1j * frequency * self.leakage_x
        # Torque is a quadratic in rotor_r / slip; the larger root is the stable side.
        half_coefficient = abs(volts * divider) ** 2 / (2 * torque * frequency) - thevenin.real
        half_coefficient = np.maximum(half_coefficient, abs(thevenin))
        return np.asarray(
            frequency
            * self.rotor_r
            / (half_coefficient + np.sqrt(half_coefficient**2 - abs(thevenin) ** 2))
        )

    def _compute_air_gap_admittance(self, slip_speed: Real) -> Complex:
        """Return the admittance of the rotor and magnetising branches, times the frequency."""
        rotor = slip_speed / (self.rotor_r + 1j * slip_speed * self.leakage_x)
        return np.asarray(rotor - 1j / self.magnetising_x)
