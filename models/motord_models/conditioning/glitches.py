"""Breaks in a signal that no source reported. Left in, they would read as a motor's components."""

import numpy as np
from numpy.typing import NDArray

from motord_drivers.signals import Samples

MAX_FLAT_FRACTION = 0.15
"""Of the peak, over three eighths of a cycle, in which a sine moves by at least 0.6. Empirical."""
MIN_PHASE_JUMP_RAD = 0.05
"""One lost sample at 6 kHz shifts a 50 Hz signal by this much."""


def has_dropout(raw: Samples, cycle_samples: float, peak: float, *, to_the_end: bool) -> bool:
    """Return whether `raw` goes flat for a moment. Without `to_the_end`, it must also come back."""
    eighth = max(round(cycle_samples / 8), 1)
    chunks = raw[: len(raw) // eighth * eighth].reshape(-1, eighth)
    highs, lows = chunks.max(axis=1), chunks.min(axis=1)
    high = np.maximum(np.maximum(highs[:-2], highs[1:-1]), highs[2:])
    is_flat = (
        high - np.minimum(np.minimum(lows[:-2], lows[1:-1]), lows[2:]) < MAX_FLAT_FRACTION * peak
    )
    return bool(is_flat.any() and (to_the_end or not is_flat[-1]))


def has_phase_jump(vector: NDArray[np.complex64], cycle_samples: float) -> bool:
    """Whether the phase leaps while the amplitude stays, as when samples go missing.

    A motor's inductance keeps its current from doing that.
    """
    cycle = round(cycle_samples)
    increments = np.angle(vector[1:] * vector[:-1].conj())
    angle = np.add.accumulate(increments, dtype=float)
    # Across a whole cycle, the ripple of harmonics and unbalance cancels.
    cycle_changes = angle[cycle:] - angle[:-cycle]
    if cycle_changes.max() - cycle_changes.min() < MIN_PHASE_JUMP_RAD:
        return False
    cycle_changes = np.abs(
        cycle_changes
        - np.partition(cycle_changes, len(cycle_changes) // 2)[len(cycle_changes) // 2]
    )
    cycle_changes.partition(rank := int(0.7 * len(cycle_changes)))
    if cycle_changes.max() < max(MIN_PHASE_JUMP_RAD, 5 * cycle_changes[rank]):
        return False
    # The filters before this spread a leap over three samples. A load takes cycles to do it.
    changes = np.abs(np.convolve(increments[cycle:] - increments[:-cycle], np.ones(3), "same"))
    index = cycle + int(np.argmax(changes > 0.8 * changes.max()))
    is_abrupt = changes.max() > max(
        0.8 * cycle_changes.max(), 8 * np.partition(changes, rank)[rank]
    )
    if not (is_abrupt and 2 * cycle <= index < len(vector) - 2 * cycle):
        return False
    # A tone that sets in, such as the utility's ripple control, leaves the mean phase alone.
    rate_before, rate_after = (
        increments[start : start + cycle].sum() for start in (index - cycle - 4, index + 4)
    )
    step_rad = (
        angle[index + 4 : index + 4 + cycle].mean() - angle[index - 4 - cycle : index - 4].mean()
    )
    if abs(step_rad - (rate_before + rate_after) / 2 * (cycle + 8) / cycle) < 0.7 * max(
        changes.max(), MIN_PHASE_JUMP_RAD
    ):
        return False
    amplitude_before, amplitude_after = (
        np.abs(vector[start : start + cycle]) for start in (index - cycle - 4, index + 4)
    )
    is_level = abs(amplitude_after.mean() / amplitude_before.mean() - 1) < 0.02
    return bool(
        is_level
        and abs(amplitude_after.std() - amplitude_before.std()) < 0.01 * amplitude_before.mean()
    )
