"""The options and result types common to all learners, and the assembly of the ONNX file."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import onnx
from numpy.typing import NDArray

from motord_drivers.signals import Samples
from motord_models.inference.onnx_model import METADATA_KEY, ModelInfo
from motord_models.training.datasets.examples import Examples
from motord_models.training.datasets.scaling import Scaling

SCALING_STEPS = {"centre": "Sub", "weight": "Mul", "rotation": "MatMul"}


@dataclass(frozen=True)
class TrainingOptions:
    seed: int = 0
    epochs: int | None = None
    """Maximum number of epochs, or None for the architecture's default."""
    generations: int = 0
    """Generations of the genetic search for a DBN's layer widths; 0 disables it."""
    report: Callable[[str], None] = lambda _: None


@dataclass(frozen=True)
class FittedModel:
    """A model of scaled inputs, as an ONNX graph and as the training library's predictor."""

    graph: onnx.ModelProto
    predict_probabilities: Callable[[Samples], Samples]
    notes: list[str] = field(default_factory=list)
    importances: NDArray[np.float64] | None = None


Learner = Callable[[Examples, TrainingOptions], FittedModel]


def prepend_scaling(fitted_model: FittedModel, scaling: Scaling) -> onnx.ModelProto:
    """Return a copy of the model's ONNX graph with `scaling` inserted as its first nodes."""
    model = onnx.ModelProto()
    model.CopyFrom(fitted_model.graph)
    graph = model.graph
    scaled_name, graph.input[0].name = graph.input[0].name, "unscaled"
    parameter_names = [
        parameter_name
        for parameter_name in SCALING_STEPS
        if getattr(scaling, parameter_name) is not None
    ]
    tensor_names = [
        "unscaled",
        *(f"after_{parameter_name}" for parameter_name in parameter_names[:-1]),
        scaled_name,
    ]
    for index, parameter_name in enumerate(parameter_names):
        name = f"scaling.{parameter_name}"
        graph.initializer.append(
            onnx.numpy_helper.from_array(getattr(scaling, parameter_name), name)
        )
        node = onnx.helper.make_node(
            SCALING_STEPS[parameter_name], [tensor_names[index], name], [tensor_names[index + 1]]
        )
        graph.node.insert(index, node)
    return model


def serialize_with_metadata(model: onnx.ModelProto, info: ModelInfo) -> bytes:
    """Set `info` as the metadata of `model`, and return the ONNX file's bytes."""
    onnx.helper.set_model_props(model, {METADATA_KEY: info.model_dump_json()})
    return bytes(model.SerializeToString())
