"""The feature ranges of a model's training data: out-of-distribution checks and evidence."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel, ValidationError

from motord_drivers.errors import InputError
from motord_models.inference.envelope_1 import features
from motord_models.inference.onnx_model import OnnxModel
from motord_models.inference.preprocessing import FRONT_ENDS, PreprocessingConfig
from motord_models.inference.scalar_features import Feature

MAX_EVIDENCE_COUNT = 2


class FeatureRanges(BaseModel, defer_build=True):
    """Minimum, median and maximum of each scalar feature over one class's training windows."""

    low: list[float]
    median: list[float]
    high: list[float]


class TrainingDomain(BaseModel, defer_build=True):
    """Stored as a trained model's `details`."""

    recipe: PreprocessingConfig
    healthy: tuple[str, ...]
    """The classes that raise no warning."""
    ranges: dict[str, FeatureRanges]
    fingerprints: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    """With `fingerprints`, lets `motord evaluate` detect overlap with the training data."""

    @classmethod
    def from_model(cls, model: OnnxModel) -> Self:
        """Parse `model`'s metadata; raise `InputError` if invalid or contrary to the graph."""
        info = model.info
        if info.front_end not in (features.FRONT_END, *FRONT_ENDS):
            raise InputError(f"model {info.name}: this motord has no front end {info.front_end!r}")
        if not info.details:
            raise InputError(f"model {info.name} has no training metadata: see `motord train`")
        try:
            domain = cls.model_validate(info.details)
        except ValidationError as error:
            first_error = error.errors()[0]
            key_path = ".".join(map(str, first_error["loc"]))
            raise InputError(
                f"model {info.name}: invalid metadata key {key_path}: {first_error['msg']}"
            ) from None
        if problem := domain._describe_model_mismatch(model):
            raise InputError(f"model {info.name}: {problem}")
        return domain

    def _describe_model_mismatch(self, model: OnnxModel) -> str | None:
        """Return the first inconsistency between this domain and `model` as a message, or None."""
        preprocessing, info = self.recipe, model.info
        if (preprocessing.front_end, preprocessing.channels) != (info.front_end, info.channels):
            return (
                f"it was trained on {', '.join(preprocessing.channels)} "
                f"through {preprocessing.front_end}, "
                f"but its metadata says {', '.join(info.channels)} through {info.front_end}"
            )
        window = np.sin(
            np.indices((len(preprocessing.channels), preprocessing.samples), np.float32)[1]
        )
        shape: tuple[int, ...] = (features.SIZE,)
        if preprocessing.front_end in FRONT_ENDS:
            shape = FRONT_ENDS[preprocessing.front_end](window, preprocessing).shape
        if shape != model.input_shape:
            return f"it takes inputs shaped {model.input_shape}, but {info.front_end} gives {shape}"
        output_shape = model.predict_probabilities(np.zeros((1, *shape), np.float32)).shape
        if output_shape != (1, len(info.classes)) or set(self.ranges) != set(info.classes):
            return "the classes in its metadata are not those that it was trained on"
        if not set(self.healthy) < set(info.classes):
            return "it has no fault class"
        feature_count = len(preprocessing.compute_scalar_features(window, preprocessing.rate_hz))
        if any(
            len(statistic) != feature_count
            for ranges in self.ranges.values()
            for _, statistic in ranges
        ):
            return "the ranges in its metadata do not fit its channels"
        return None

    def describe_out_of_distribution(self, scalar_features: Sequence[Feature]) -> str | None:
        """Return a message if `scalar_features` are outside every class's ranges, or None."""
        values, tolerances = np.array(
            [(feature.value, feature.tolerance) for feature in scalar_features]
        ).T
        lows, highs = np.array(
            [(ranges.low, ranges.high) for ranges in self.ranges.values()]
        ).swapaxes(0, 1)
        excess = np.maximum(lows - values, values - highs) / tolerances
        nearest = excess.max(axis=1).argmin()
        worst = excess[nearest].argmax()
        if excess[nearest, worst] <= 1:
            return None
        # No live value in the text: a reason that changed every second would flood the log.
        side = "below" if values[worst] < lows[nearest, worst] else "above"
        return (
            "the signal is unlike the model's training data: "
            f"{scalar_features[worst].name} is well {side} "
            f"{lows[nearest, worst]:.3g} to {highs[nearest, worst]:.3g} "
            f"{scalar_features[worst].unit}"
        )

    def select_evidence(
        self, class_name: str, scalar_features: Sequence[Feature]
    ) -> list[tuple[Feature, float]]:
        """Return (feature, threshold) for features past halfway from healthy to `class_name`.

        Up to `MAX_EVIDENCE_COUNT` are selected, by how well they separated the classes in training.
        """
        class_ranges = self.ranges[class_name]
        reference_ranges = [
            self.ranges[other] for other in self.healthy or self.ranges if other != class_name
        ]
        reference = np.median(
            [(other.low, other.median, other.high) for other in reference_ranges], axis=0
        )
        median_difference = class_ranges.median - reference[1]
        thresholds = reference[1] + median_difference / 2
        combined_range = (
            np.subtract(class_ranges.high, class_ranges.low) + reference[2] - reference[0]
        )
        selected: dict[str, tuple[Feature, float]] = {}
        for index in np.argsort(-median_difference / (combined_range + 1e-9)):
            feature = scalar_features[index]
            if feature.unit and median_difference[index] > 0 and feature.value >= thresholds[index]:
                selected.setdefault(feature.name, (feature, float(thresholds[index])))
        return list(selected.values())[:MAX_EVIDENCE_COUNT]
