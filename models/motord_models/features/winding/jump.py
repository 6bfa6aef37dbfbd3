"""What the current did within the few cycles in which its negative sequence jumped.

A short adds its current to both sequences at once, and a supply's unbalance only to one. Over so
short a time, linear prediction from the load's past removes the load's own motion.
"""

from cmath import rect
from dataclasses import dataclass
from math import exp, hypot, tau

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from motord_models.conditioning.source_processor import SourceProcessor
from motord_models.dsp.envelope import WINDOW_STEPS
from motord_models.dsp.phasors import get_hann_window
from motord_models.features.winding.step_fit import StepFit, fit_step

WINDOW_CYCLES = 4
"""A Hann window this long keeps out an offset, the other sequence, harmonics and most aliases."""
SPAN_CYCLES = 5
"""From the window before the jump to the one after. A real short rings for a cycle."""
SEARCH_SAMPLES = 4
"""The stride of the search for the jump. Empirical."""
MAX_TAPS, CYCLES_PER_TAP = 16, 12
"""The predictor's order grows with the cycles that it can be fitted to. Empirical."""
MIN_SHORT_RISE, MIN_SHORT_ADDED, MAX_SHORT_ADDED = 0.2, 0.7, 1.8
"""Real shorts rise by 0.3 or more, and add 0.9 to 1.5."""


@dataclass(slots=True)
class Jump:
    """The positive sequence's move, over the negative's."""

    rise: float
    turn: float
    background_rms: float
    """The RMS of such moves in the seconds before."""
    background_peak: float
    fit: StepFit | None = None
    """The same step, measured in a way that needs no prediction of the load."""

    @property
    def added(self) -> float:
        """The magnitude of `rise` and `turn` together. At idle, a short adds mostly `turn`."""
        return hypot(self.rise, self.turn)

    @property
    def is_like_short(self) -> bool:
        """Whether `rise` and `added` are within the ranges that real shorts give."""
        return self.rise >= MIN_SHORT_RISE and MIN_SHORT_ADDED <= self.added <= MAX_SHORT_ADDED

    def reverse_time(self) -> Jump:
        """Return the jump with `rise` and `turn` negated and no `fit`, as if it ran backwards."""
        return Jump(-self.rise, -self.turn, self.background_rms, self.background_peak)


def measure_jump(source: SourceProcessor, supply_hz: float, steps: int) -> Jump | None:
    """Return the largest jump in the last `steps` of `source`, or None with too few cycles."""
    if (weights := source.get_weights("current")) is None:
        return None
    available_steps = min(max(source.settled_steps, steps + 1), source.steps, WINDOW_STEPS)
    real, imaginary = weights.dot(source.recent.get_latest_steps(available_steps))
    vector, cycle_samples = real + 1j * imaginary, source.tracker.rate_hz / supply_hz
    # Only what follows a silence has a phase.
    vector = vector[np.flatnonzero(vector == 0).max(initial=-1) + 1 :]
    length, hop = round(WINDOW_CYCLES * cycle_samples), round(cycle_samples)
    span = SPAN_CYCLES * hop
    if len(vector) < length + span + hop:
        return None
    cycle_rad = tau / cycle_samples
    kernel = get_hann_window(length) * np.exp(-1j * cycle_rad * np.arange(length))
    frames = sliding_window_view(vector, length)

    first = max(len(frames) - length - steps * 2 * source.tracker.half_samples, 0)
    starts = np.arange(first, len(frames), SEARCH_SAMPLES)
    negative = frames[starts].dot(kernel.conj()) * np.exp(1j * cycle_rad * starts)
    apart, spanned = length // SEARCH_SAMPLES, span // SEARCH_SAMPLES
    located = int(np.abs(negative[apart:] - negative[:-apart]).argmax())
    index = min(located, len(starts) - 1 - spanned)

    step_index = int(starts[located]) + length
    end = min(int(starts[index]) + span, len(frames) - 1)
    positive = frames[end % hop : end + 1 : hop].dot(kernel)
    errors = _compute_prediction_errors(
        np.log(positive[1:] / positive[:-1] * rect(1, -cycle_rad * hop))
    )
    scale = abs(positive[-1 - SPAN_CYCLES]) / (
        abs(negative[index + spanned] - negative[index]) + 1e-20
    )
    growth, turn_rad = exp(errors[-1].real), errors[-1].imag
    background = np.abs(errors[:-SPAN_CYCLES]) * scale
    return Jump(
        float((growth - 1) * scale),
        float(turn_rad * growth**0.5 * scale),
        float(background.dot(background) / max(len(background), 1)) ** 0.5,
        float(background.max(initial=0)),
        fit_step(vector, cycle_samples, step_index),
    )


def _compute_prediction_errors(changes: NDArray[np.complex128]) -> NDArray[np.complex128]:
    """Return the change over each span, less its linear prediction. The last span is not fitted."""
    taps = min(len(changes) // CYCLES_PER_TAP, MAX_TAPS)
    frames = sliding_window_view(changes, taps + SPAN_CYCLES)
    spans, fitted_count = frames[:, taps:].sum(axis=1), len(frames) - SPAN_CYCLES
    if not taps:
        return np.asarray(spans)
    regressors = np.hstack([frames[:, :taps].real, frames[:, :taps].imag])
    normal = regressors[:fitted_count].T.dot(regressors[:fitted_count])
    normal += (0.01 * normal.diagonal().mean() + 1e-20) * np.eye(len(normal))
    slopes = np.linalg.solve(normal, spans[:fitted_count].dot(regressors[:fitted_count]))
    return np.asarray(spans - regressors.dot(slopes))
