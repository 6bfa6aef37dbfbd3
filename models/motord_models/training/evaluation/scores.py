"""Classification metrics. A recording counts once, however many windows it has."""

from dataclasses import dataclass
from math import sqrt
from time import process_time

import numpy as np
from numpy.typing import NDArray
from sklearn import metrics

from motord_drivers.signals import Samples
from motord_models.inference.onnx_model import OnnxModel
from motord_models.training.datasets.examples import Examples, Mask, StringArray

Z_95 = 1.96
TIMED_CALLS = 30


@dataclass(frozen=True)
class ClassMetrics:
    precision: float
    recall: float
    f1: float
    roc_auc: float | None
    pr_auc: float | None
    """The areas are None for a class that all recordings have, or none."""


@dataclass(frozen=True)
class Prediction:
    recording: str
    label: str
    predicted: str
    probability: float


@dataclass(frozen=True)
class ClassificationScore(ClassMetrics):
    """The inherited metrics are macro averages over the classes that occur."""

    accuracy: float
    accuracy_interval: tuple[float, float]
    correct: int
    count: int
    window_accuracy: float
    split: str
    classes: dict[str, ClassMetrics]
    confusion: list[list[int]]
    """A row for each true class, in the order of `classes`."""
    size_bytes: int
    inference_ms: float
    predictions: list[Prediction]


def predict_in_batches(model: OnnxModel, inputs: Samples) -> Samples:
    return np.concatenate(
        [
            model.predict_probabilities(inputs[start : start + 64])
            for start in range(0, len(inputs), 64)
        ]
    )


def measure_inference_cost(model: OnnxModel, size_bytes: int, inputs: Samples) -> tuple[int, float]:
    """Return `size_bytes` unchanged, and the mean CPU time in ms to predict one example."""
    start_s = process_time()
    for _ in range(TIMED_CALLS):
        model.predict_probabilities(inputs[:1])
    return size_bytes, round(1000 * (process_time() - start_s) / TIMED_CALLS, 4)


def compute_score(
    examples: Examples,
    classes: tuple[str, ...],
    window_probabilities: Samples,
    split: str,
    cost: tuple[int, float],
) -> ClassificationScore:
    """Return per-recording metrics. A recording's probabilities are the mean of its windows'.

    `window_probabilities` has a column for each of `classes`. `cost` is (size in bytes, inference
    time in ms).
    """
    names, first_indices, recording_indices = np.unique(
        examples.recordings, return_index=True, return_inverse=True
    )
    probabilities = np.zeros((len(names), len(classes)))
    np.add.at(probabilities, recording_indices, window_probabilities)
    probabilities /= np.bincount(recording_indices)[:, None]
    labels, predicted = (
        examples.labels[first_indices],
        np.array(classes)[probabilities.argmax(axis=1)],
    )
    is_correct = labels == predicted
    class_metrics = {
        name: _compute_class_metrics(labels == name, predicted == name, probabilities[:, column])
        for column, name in enumerate(classes)
    }
    present_metrics = [
        vars(class_result) for name, class_result in class_metrics.items() if name in labels
    ]
    means = {
        key: None if value is None else float(np.mean([values[key] for values in present_metrics]))
        for key, value in present_metrics[0].items()
    }
    return ClassificationScore(
        **means,  # type: ignore[arg-type]
        accuracy=float(is_correct.mean()),
        accuracy_interval=compute_wilson_interval(is_correct, examples.groups[first_indices]),
        correct=int(is_correct.sum()),
        count=len(is_correct),
        window_accuracy=float(
            np.mean(np.array(classes)[window_probabilities.argmax(axis=1)] == examples.labels)
        ),
        split=split,
        classes=class_metrics,
        confusion=metrics.confusion_matrix(labels, predicted, labels=classes).tolist(),
        size_bytes=cost[0],
        inference_ms=cost[1],
        predictions=[
            Prediction(
                str(names[i]),
                str(labels[i]),
                str(predicted[i]),
                round(float(probabilities[i].max()), 4),
            )
            for i in np.argsort(first_indices)
        ],
    )


def compute_wilson_interval(is_correct: Mask, groups: StringArray) -> tuple[float, float]:
    """Return the 95 % Wilson interval of the accuracy, widened if errors cluster in `groups`."""
    accuracy, effective_count = float(is_correct.mean()), float(len(is_correct))
    _, group_indices = np.unique(groups, return_inverse=True)
    group_residuals = np.bincount(group_indices, is_correct - accuracy)
    if len(group_residuals) > 1 and (
        variance := np.sum(group_residuals**2)
        / effective_count**2
        * len(group_residuals)
        / (len(group_residuals) - 1)
    ):
        effective_count = min(effective_count, accuracy * (1 - accuracy) / float(variance))
    shrinkage = Z_95**2 / effective_count
    half_width = sqrt(shrinkage * accuracy * (1 - accuracy) + shrinkage**2 / 4)
    low, high = (
        (accuracy + shrinkage / 2 + sign * half_width) / (1 + shrinkage) for sign in (-1, 1)
    )
    return max(0, round(low, 4)), min(1, round(high, 4))


def _compute_class_metrics(
    actual: Mask, predicted: Mask, probabilities: NDArray[np.float64]
) -> ClassMetrics:
    """Return one class's precision, recall, F1, and ROC and precision-recall areas."""
    true_positive_count, actual_count, predicted_count = (
        int(mask.sum()) for mask in (actual & predicted, actual, predicted)
    )
    roc_auc = pr_auc = None
    if 0 < actual_count < len(actual):
        roc_auc = float(metrics.roc_auc_score(actual, probabilities))
        pr_auc = float(metrics.average_precision_score(actual, probabilities))
    f1 = 2 * true_positive_count / (actual_count + predicted_count or 1)
    return ClassMetrics(
        true_positive_count / (predicted_count or 1),
        true_positive_count / (actual_count or 1),
        f1,
        roc_auc,
        pr_auc,
    )
