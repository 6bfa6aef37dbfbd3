"""Finds sensor scale errors that the service tolerates but commissioning should correct."""

from collections.abc import Iterator, Sequence
from statistics import median

import numpy as np

from motord.config import MotorSettings
from motord.messages.verdict import Verdict
from motord_drivers.signals import CURRENTS, Samples
from motord_models.measurements import Measurements
from motord_models.motor import Motor

# Fractions of rated_amps: a large motor's magnetising current, and an unsustainable overload.
MIN_PLAUSIBLE_LOAD, MAX_PLAUSIBLE_LOAD = 0.2, 1.5
MAX_GAIN_ERROR = 0.08
"""Two clamps of the 3 % accuracy class differ by less, including their phase errors."""
MIN_EIGENVALUE_RATIO = 0.1
"""Second-largest over largest eigenvalue. Single-phase currents do not determine the gains."""


def find_gain_problems(blocks: Sequence[Samples]) -> Iterator[str]:
    """Yield a message per clamp whose gain is over `MAX_GAIN_ERROR` from the median gain.

    `blocks` have the rows ia, ib and ic. The true currents sum to zero whatever their unbalance, so
    the weights that make the readings sum to zero (the covariance's eigenvector with the smallest
    eigenvalue) are the reciprocal gains.
    """
    currents = np.hstack(blocks) if blocks else np.empty((3, 0))
    currents = currents[:, np.isfinite(currents).all(axis=0)]
    if currents.shape[1] < 2:
        return
    eigenvalues, eigenvectors = np.linalg.eigh(np.cov(currents))
    if eigenvalues[1] <= MIN_EIGENVALUE_RATIO * eigenvalues[2] or not eigenvectors[:, 0].all():
        return
    gains = 1 / np.abs(eigenvectors[:, 0])
    for role, error in zip(CURRENTS, gains / np.median(gains) - 1, strict=True):
        if abs(error) > MAX_GAIN_ERROR:
            yield (
                f"{role} reads {abs(error):.0%} {'high' if error > 0 else 'low'} against the "
                "other phases: check its ratio, sensitivity and scale, and that its jaws are shut."
            )


def find_scale_problems(motor: MotorSettings, verdict: Verdict) -> Iterator[str]:
    """Yield a message if the median current is implausible for `motor.rated_amps`.

    A stopped or starting motor may correctly read low, so only a high reading counts then.
    """
    amps = list(filter(None, verdict.measurements.current_a or ()))
    if motor.rated_amps and amps:
        load = median(amps) / motor.rated_amps
        if load > MAX_PLAUSIBLE_LOAD or (load < MIN_PLAUSIBLE_LOAD and verdict.state == "running"):
            roles = ", ".join(role for role in CURRENTS if role in motor.channels)
            yield (
                f"it reads {median(amps):.3g} A, {load:.0%} of rated_amps. Unless it was starting, "
                f"compare with a clamp meter, and correct the scale of {roles}."
            )


def find_config_warnings(motor: Motor, measurements: Measurements) -> Iterator[str]:
    """Yield warnings about readings of a running motor that may indicate a config error."""
    amps = list(filter(None, measurements.current_a or ()))
    if len(amps) == 2 and (difference := max(amps) / min(amps) - 1) > MAX_GAIN_ERROR:
        yield (
            f"its two currents differ by {difference:.0%}. Only a third clamp or a clamp meter "
            "can tell a wrong scale from a real unbalance."
        )
    supply_hz = measurements.supply_hz
    if supply_hz and motor.supply in (None, "mains") and Motor().is_on_drive(supply_hz):
        yield (
            f'it runs at {supply_hz:.1f} Hz, which suggests a VFD: set supply = "drive" or '
            '"vector_drive", which changes the detectable faults.'
        )
