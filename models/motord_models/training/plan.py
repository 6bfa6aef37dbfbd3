"""The architecture, preprocessing and metadata of the model that `motord train` builds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from motord_drivers.errors import InputError
from motord_drivers.signals import Role
from motord_models.inference.onnx_model import ModelInfo, load_model
from motord_models.inference.preprocessing import PreprocessingConfig
from motord_models.inference.training_domain import FeatureRanges, TrainingDomain
from motord_models.training.architectures import ARCHITECTURES, Architecture
from motord_models.training.datasets.examples import Examples
from motord_models.training.datasets.manifest import Clip

PRETRAINED_PATH = Path(__file__).with_name("pretrained.onnx")
"""A `cnn` on `envelope-1` that has learned from simulated motors, for `--from base`."""
HEALTHY_NAMES = ("healthy", "normal", "good", "ok")


@dataclass(frozen=True)
class TrainingPlan:
    architecture: Architecture
    preprocessing: PreprocessingConfig

    def build_model_info(
        self, name: str, clips: Sequence[Clip], examples: Examples, healthy: tuple[str, ...]
    ) -> ModelInfo:
        """Return the model's metadata, with per-class feature ranges and clip fingerprints."""
        ranges = {}
        for label in examples.classes:
            scalar_features = examples.scalar_features[examples.labels == label].astype(float)
            low, median, high = (
                np.percentile(scalar_features, (0, 50, 100), axis=0).round(4).tolist()
            )
            ranges[label] = FeatureRanges(low=low, median=median, high=high)
        domain = TrainingDomain(
            recipe=self.preprocessing,
            healthy=healthy,
            ranges=ranges,
            fingerprints=tuple(sorted({clip.compute_fingerprint() for clip in clips})),
            groups=tuple(sorted({clip.group for clip in clips if clip.group})),
        )
        return ModelInfo(
            name=name,
            architecture=self.architecture.name,
            front_end=self.preprocessing.front_end,
            channels=self.preprocessing.channels,
            classes=examples.classes,
            details=domain.model_dump(mode="json"),
        )


def plan_fine_tuning(
    source: str, clips: Sequence[Clip], channels: tuple[Role, ...], samples: int | None
) -> TrainingPlan:
    """Return the plan for fine-tuning `source`: `base`, or the path of a model file.

    A model file's channels and window take precedence over `channels` and `samples`.
    """
    from motord_models.training.learners.transfer import PretrainedNetwork

    path = PRETRAINED_PATH if source == "base" else Path(source)
    model = load_model(path)
    architecture = ARCHITECTURES.get(model.info.architecture)
    if architecture is None or not architecture.supports_fine_tuning:
        raise InputError(f"{path}: a {model.info.architecture} has no layers to freeze")
    pretrained = PretrainedNetwork(path, architecture.name)
    fine_tuning = replace(
        architecture, fit_scaling=pretrained.resolve_scaling, fit_model=pretrained.fit_model
    )
    if model.info.details:
        return TrainingPlan(fine_tuning, TrainingDomain.from_model(model).recipe)
    return TrainingPlan(fine_tuning, architecture.choose_preprocessing(clips, channels, samples))


def resolve_healthy_classes(clips: Sequence[Clip], requested: Sequence[str]) -> tuple[str, ...]:
    """Return the labels of `clips` that are in `requested` or `HEALTHY_NAMES`.

    Raise `InputError` if a requested class is absent or no fault class remains.
    """
    classes = sorted({clip.label for clip in clips if clip.label})
    if unknown := [name for name in requested if name not in classes]:
        raise InputError(f"--healthy: no class {unknown[0]!r}; there are {', '.join(classes)}")
    healthy = tuple(name for name in classes if name in requested or name.lower() in HEALTHY_NAMES)
    if len(healthy) == len(classes):
        raise InputError(f"every class is healthy: {', '.join(classes)}; a model needs a fault")
    return healthy
