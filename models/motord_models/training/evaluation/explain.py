"""Model interpretation: feature importances, receptive fields and input spectrograms."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from PIL import Image

from motord_models.inference.envelope_1.features import BINS, FRONT_END
from motord_models.inference.preprocessing import PreprocessingConfig, resample_window
from motord_models.inference.spectral_features import (
    HOP_SAMPLES,
    SEGMENT_SAMPLES,
    SPECTRUM_BINS,
    compute_spectrogram,
)
from motord_models.training.datasets.manifest import Clip
from motord_models.training.learners.learner import FittedModel

MAX_FREQUENCY_COUNT = 8


def explain_model(fitted_model: FittedModel, preprocessing: PreprocessingConfig) -> Iterator[str]:
    """Yield text lines on the model's most important frequencies and its receptive fields."""
    if fitted_model.importances is not None:
        yield "Most important frequencies:"
        for role, frequency_hz, importance in rank_frequencies(
            fitted_model.importances, preprocessing
        ):
            yield f"  {role:9} {frequency_hz:8.1f} Hz  {importance:6.1%}"
    if fields := compute_receptive_fields(fitted_model.graph):
        yield "Receptive field by layer:"
        for layer_number, field in enumerate(fields, 1):
            yield f"  {layer_number}  {_describe_receptive_field(field, preprocessing)}"


def rank_frequencies(
    importances: NDArray[np.float64], preprocessing: PreprocessingConfig
) -> list[tuple[str, float, float]]:
    """Return (role, frequency in Hz, importance) of the top spectrum bins, in descending order."""
    ranked = []
    for index in np.argsort(-importances)[:MAX_FREQUENCY_COUNT].tolist():
        row, bin_index = divmod(index, SPECTRUM_BINS)
        frequency_hz = bin_index * preprocessing.rate_hz / (2 * SPECTRUM_BINS)
        if importances[index]:
            ranked.append(
                (str(preprocessing.channels[row]), frequency_hz, float(importances[index]))
            )
    return ranked


def compute_receptive_fields(model: onnx.ModelProto) -> list[int]:
    """Return the receptive field of each convolution in `model`, in input positions."""
    fields, field, cumulative_stride = [], 1, 1
    for node in model.graph.node:
        if node.op_type == "Conv":
            attributes = {attribute.name: attribute.ints for attribute in node.attribute}
            field += (
                (attributes["kernel_shape"][0] - 1) * attributes["dilations"][0] * cumulative_stride
            )
            cumulative_stride *= attributes["strides"][0]
            fields.append(field)
    return fields


def _describe_receptive_field(field: int, preprocessing: PreprocessingConfig) -> str:
    if preprocessing.front_end == FRONT_END:
        return f"{min(field, BINS)} of the {BINS} frequency bands"
    samples = (
        field if preprocessing.front_end == "raw-1" else SEGMENT_SAMPLES + (field - 1) * HOP_SAMPLES
    )
    suffix = ", the whole window" if samples >= preprocessing.samples else ""
    return f"{samples} samples, {samples / preprocessing.rate_hz:.3g} s{suffix}"


def save_spectrograms(
    clips: Sequence[Clip], preprocessing: PreprocessingConfig, output_directory: Path
) -> None:
    """Write a greyscale PNG of each channel of each clip's first 10 s to `output_directory`.

    Low frequencies are at the bottom.
    """
    output_directory.mkdir(parents=True, exist_ok=True)
    for number, clip in enumerate(clips, 1):
        samples = int(min(clip.duration_s, 10) * preprocessing.rate_hz)
        raw_preprocessing = preprocessing.model_copy(
            update={"front_end": "raw-1", "samples": samples, "turns": None}
        )
        stem = re.sub(r"[^\w-]", "_", f"{number}-{clip.label[:60]}-{clip.recording.path.stem[:60]}")
        for window in clip.iter_windows(raw_preprocessing, max_windows=1):
            images = compute_spectrogram(
                resample_window(window, samples), preprocessing.channels
            ).round()
            for role, image in zip(preprocessing.channels, images.astype(np.uint8), strict=True):
                Image.fromarray(image[::-1]).save(output_directory / f"{stem}-{role}.png")
