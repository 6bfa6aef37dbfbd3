"""Model training and cross-validation."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from motord_drivers.errors import InputError
from motord_drivers.signals import Samples
from motord_models.inference.onnx_model import ModelInfo, OnnxModel
from motord_models.training.architectures import Architecture
from motord_models.training.datasets.examples import Examples, Mask
from motord_models.training.datasets.scaling import Scaling
from motord_models.training.evaluation.scores import (
    ClassificationScore,
    compute_score,
    measure_inference_cost,
    predict_in_batches,
)
from motord_models.training.learners.learner import (
    FittedModel,
    TrainingOptions,
    prepend_scaling,
    serialize_with_metadata,
)


@dataclass(frozen=True)
class TrainedModel:
    fitted_model: FittedModel
    scaling: Scaling

    def export_onnx(self, info: ModelInfo) -> bytes:
        """Return the bytes of an ONNX file with the scaling, the model and `info` as metadata."""
        return serialize_with_metadata(prepend_scaling(self.fitted_model, self.scaling), info)

    def predict_probabilities(self, inputs: Samples) -> Samples:
        """Return class probabilities from the training library, which the export must match."""
        return self.fitted_model.predict_probabilities(self.scaling(inputs))


def train_model(
    architecture: Architecture, examples: Examples, options: TrainingOptions
) -> TrainedModel:
    """Fit the scaling and the model of `architecture`. Only a DBN uses unlabelled examples."""
    if architecture.name != "dbn" and not examples.labelled.all():
        examples = examples[examples.labelled]
    scaling = architecture.fit_scaling(examples)
    scaled = replace(examples, inputs=scaling(examples.inputs))
    return TrainedModel(architecture.fit_model(scaled, options), scaling)


def evaluate_folds(
    architecture: Architecture,
    examples: Examples,
    folds: list[Mask],
    options: TrainingOptions,
    split: str,
) -> ClassificationScore:
    """Train without each of `folds`, test the ONNX export on it, and return the pooled score."""
    classes, scorable = examples.classes, examples.scorable
    for holdout_mask in folds:
        if len(examples[~holdout_mask].classes) < 2:
            raise InputError(
                f"with {examples.groups[holdout_mask][0]} held out, fewer than two classes "
                "are left to learn from; each group needs recordings of several classes"
            )
    probabilities = np.zeros((len(examples.labels), len(classes)), np.float32)
    for fold_number, holdout_mask in enumerate(folds, 1):
        training, test_mask = examples[~holdout_mask], holdout_mask & scorable
        step = f"{architecture.name}, fold {fold_number} of {len(folds)}"
        options.report(step)
        fold_options = replace(options, report=partial(_report_step, options, step))
        name = architecture.name
        info = ModelInfo(
            name=name, architecture=name, front_end="", channels=(), classes=training.classes
        )
        content = train_model(architecture, training, fold_options).export_onnx(info)
        model = OnnxModel(content)
        columns = np.searchsorted(classes, training.classes)
        probabilities[np.flatnonzero(test_mask)[:, None], columns] = predict_in_batches(
            model, examples.inputs[test_mask]
        )
    test_mask = np.any(folds, axis=0) & scorable
    cost = measure_inference_cost(model, len(content), examples.inputs)
    return compute_score(examples[test_mask], classes, probabilities[test_mask], split, cost)


def _report_step(options: TrainingOptions, step: str, text: str) -> None:
    options.report(f"{step}: {text}")


def cross_validate(
    architecture: Architecture,
    examples: Examples,
    fold_count: int,
    options: TrainingOptions,
    shuffle: bool = False,
) -> ClassificationScore:
    """Return the k-fold score, split by group, or by window if `shuffle` or there is one group."""
    units, is_labelled = examples.groups, examples.labelled
    group_count, recording_count = (
        len(np.unique(names[is_labelled])) for names in (units, examples.recordings)
    )
    split = "by recording" if group_count == recording_count else "by group"
    if shuffle or group_count == 1:
        units, split = np.arange(len(units)).astype(str), "shuffled (optimistic)"
    folds = examples.split_folds(units, fold_count, options.seed)
    return evaluate_folds(architecture, examples, folds, options, split)
