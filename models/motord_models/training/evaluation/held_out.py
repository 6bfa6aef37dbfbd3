"""Scores a model file on labelled recordings, and detects overlap with its training data."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from motord_drivers.errors import InputError
from motord_models.inference.onnx_model import load_model
from motord_models.inference.training_domain import TrainingDomain
from motord_models.training.datasets.manifest import Clip, load_examples
from motord_models.training.evaluation.scores import (
    ClassificationScore,
    compute_score,
    measure_inference_cost,
    predict_in_batches,
)


def score_model(path: Path, clips: Sequence[Clip]) -> tuple[ClassificationScore, list[str]]:
    """Return the score of the model at `path` on `clips`, and notes on leakage and labels."""
    model = load_model(path)
    domain = TrainingDomain.from_model(model)
    examples = load_examples(clips, domain.recipe)
    unknown_classes = tuple(name for name in examples.classes if name not in model.info.classes)
    if unknown_classes == examples.classes:
        raise InputError(f"no label is one of the model's classes: {', '.join(model.info.classes)}")
    probabilities = np.pad(
        predict_in_batches(model, examples.inputs), ((0, 0), (0, len(unknown_classes)))
    )

    split, notes = "held out", []
    if overlap_count := sum(clip.compute_fingerprint() in domain.fingerprints for clip in clips):
        split = "seen in training (optimistic)"
        notes.append(
            f"The model was trained on {overlap_count} of these recordings, "
            "so the score is optimistic."
        )
    elif shared_groups := sorted({clip.group for clip in clips} & set(domain.groups)):
        split = "groups shared with training (optimistic)"
        notes.append(
            f"The model was trained on {', '.join(shared_groups)} too, so the score is optimistic."
        )
    if unknown_classes:
        notes.append(f"The model has no class {', '.join(unknown_classes)}: those count as errors.")
    cost = measure_inference_cost(model, path.stat().st_size, examples.inputs)
    return compute_score(
        examples, (*model.info.classes, *unknown_classes), probabilities, split, cost
    ), notes
