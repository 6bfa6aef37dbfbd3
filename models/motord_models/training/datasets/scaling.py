"""Input scalings. Each is fitted on a fold's training set, and is exported in the ONNX graph."""

from dataclasses import dataclass

import numpy as np
from scipy.special import fdtri

from motord_drivers.signals import Samples
from motord_models.training.datasets.examples import Examples, StringArray

MIN_FEATURE_STD = 0.5
SPECTRUM_NORM = 12
WHITENING_FLOOR = 1e-7
ROWS_PER_WHITENED_COLUMN = 10


@dataclass(frozen=True)
class Scaling:
    """`(inputs - centre) * weight`, then `@ rotation` if there is one."""

    centre: Samples
    weight: Samples
    rotation: Samples | None = None

    def __call__(self, inputs: Samples) -> Samples:
        scaled = inputs - self.centre
        scaled *= self.weight
        return scaled if self.rotation is None else scaled @ self.rotation


def fit_identity_scaling(examples: Examples) -> Scaling:
    return Scaling(np.zeros(1, np.float32), np.ones(1, np.float32))


def fit_min_max_scaling(examples: Examples) -> Scaling:
    return Scaling(examples.inputs.min(axis=0), _invert_scale(np.ptp(examples.inputs, axis=0)))


def fit_standard_scaling(examples: Examples) -> Scaling:
    """Return a scaling to zero mean and unit variance. A time series has one scale per row."""
    axes = (0, 2)[: examples.inputs.ndim - 1]
    centre, std = (f(examples.inputs, axes, keepdims=True)[0] for f in (np.mean, np.std))
    return Scaling(centre, _invert_scale(std))


def fit_whitening(examples: Examples) -> Scaling:
    """Return a scaling that standardises the columns and, with enough rows, decorrelates them.

    It uses PCA. The three phases are strongly correlated, which would mask a fault's small
    differences.
    """
    standard_scaling = fit_standard_scaling(examples)
    inputs = standard_scaling(examples.inputs).astype(np.float64)
    if len(inputs) < ROWS_PER_WHITENED_COLUMN * inputs.shape[1]:
        return standard_scaling
    variances, axes = np.linalg.eigh(inputs.T @ inputs / len(inputs))
    rotation = axes / np.sqrt(variances + WHITENING_FLOOR)
    return Scaling(standard_scaling.centre, standard_scaling.weight, rotation.astype(np.float32))


def fit_relevance_scaling(examples: Examples) -> Scaling:
    """Return a standard scaling, weighted by `compute_relevance`.

    With thousands of inputs and few recordings, many inputs separate the classes spuriously.
    """
    standard_scaling = fit_standard_scaling(examples)
    return Scaling(standard_scaling.centre, standard_scaling.weight * compute_relevance(examples))


def fit_envelope_scaling(examples: Examples) -> Scaling:
    """Return a relevance-weighted scaling for envelope-1 features.

    They are already normalised, so standard deviations below `MIN_FEATURE_STD` are not amplified.
    """
    std = np.maximum(examples.inputs.std(axis=0), MIN_FEATURE_STD)
    return Scaling(examples.inputs.mean(axis=0), np.divide(compute_relevance(examples), std))


def fit_spectrum_scaling(examples: Examples) -> Scaling:
    """Return a relevance-weighted scaling with one scale per channel, so that noise stays small."""
    std = examples.inputs.std(axis=0).reshape(examples.channels, -1)
    weight = compute_relevance(examples).reshape(std.shape)
    weight *= _invert_scale(np.linalg.norm(std, axis=1, keepdims=True))
    weight *= SPECTRUM_NORM / (np.linalg.norm(weight * std) or 1)
    return Scaling(examples.inputs.mean(axis=0), weight.ravel())


def compute_relevance(examples: Examples) -> Samples:
    """Return each input's class separation from 0 to 1, by an ANOVA F test over the recordings."""
    scorable = examples[examples.scorable]
    means, labels, _ = scorable.average_by_recording(scorable.inputs)
    centres = compute_class_centroids(means, labels)
    degrees_of_freedom = len(scorable.classes) - 1, len(means) - len(scorable.classes)
    between_variance = (
        np.sum((centres - means.mean(axis=0)) ** 2, axis=0, dtype=float) / degrees_of_freedom[0]
    )
    if not degrees_of_freedom[1]:
        return np.asarray(between_variance > 0, np.float32)
    within_variance = np.sum((means - centres) ** 2, axis=0, dtype=float) / degrees_of_freedom[1]
    critical_f = fdtri(*degrees_of_freedom, 1 - 1 / max(int(np.count_nonzero(between_variance)), 2))
    scores = between_variance**2 / (
        between_variance**2 + (2 * critical_f * within_variance) ** 2 + 1e-200
    )
    return np.asarray(scores / (scores.max() or 1), np.float32)


def compute_class_centroids(means: Samples, labels: StringArray) -> Samples:
    """Return, for each row of `means`, the mean of all rows with the same label."""
    classes, class_indices = np.unique(labels, return_inverse=True)
    return np.asarray(
        np.stack([means[labels == name].mean(axis=0) for name in classes])[class_indices]
    )


TABLE_SCALINGS = {
    "whiten": fit_whitening,
    "standard": fit_standard_scaling,
    "min-max": fit_min_max_scaling,
}


def _invert_scale(scale: Samples) -> Samples:
    """Return 1 / `scale`, or 0 for an input that was constant in training."""
    return np.asarray((scale > 1e-20) / np.maximum(scale, 1e-20), np.float32)
