"""Transfer learning (`--from`): freeze a trained network's early layers and fine-tune the rest."""

from collections.abc import Mapping
from pathlib import Path

import onnx
import torch
from torch import nn

from motord_drivers.errors import InputError
from motord_drivers.signals import Samples
from motord_models.training.datasets.examples import Examples
from motord_models.training.datasets.scaling import Scaling, compute_relevance
from motord_models.training.learners import networks
from motord_models.training.learners.learner import SCALING_STEPS, FittedModel, TrainingOptions
from motord_models.training.learners.torch_loop import TrainingSchedule

FINE_TUNING_SCHEDULE = TrainingSchedule(min_loss_delta=0.005)
"""As published: AdamW at 0.001, batches of 16, up to 100 epochs, and a patience of 10."""
WEIGHT_NAME_PREFIX = "0."
"""The network is exported as item 0 of a `Sequential` that ends in softmax."""


class PretrainedNetwork:
    def __init__(self, path: Path, architecture: str) -> None:
        initializers = onnx.load_from_string(path.read_bytes()).graph.initializer
        self._path, self._architecture = path, architecture
        self._arrays: Mapping[str, Samples] = {
            item.name: onnx.numpy_helper.to_array(item).copy() for item in initializers
        }

    def resolve_scaling(self, examples: Examples) -> Scaling:
        """Return the pretrained scaling, which the frozen layers expect, or else fit one."""
        names = [f"scaling.{parameter_name}" for parameter_name in SCALING_STEPS]
        if parameters := [self._arrays[name] for name in names if name in self._arrays]:
            return Scaling(*parameters)
        # The shipped model has none. An irrelevant input is shrunk towards its mean.
        weight = compute_relevance(examples).clip(min=1e-3)
        return Scaling(examples.inputs.mean(axis=0) * (1 - 1 / weight), weight)

    def fit_model(self, examples: Examples, options: TrainingOptions) -> FittedModel:
        """Load all but the output layer's weights, freeze the first half and train the rest."""
        networks.seed_torch(options)
        network = self._build_untrained_network(examples.inputs.shape[1], len(examples.classes))
        *inherited, _ = layers = networks.list_weighted_layers(network)
        frozen = inherited[: len(layers) // 2]
        for prefix, layer in network.named_modules():
            for parameter_name, parameter in layer.named_parameters() if layer in inherited else ():
                array = self._arrays.get(name := f"{WEIGHT_NAME_PREFIX}{prefix}.{parameter_name}")
                if array is None or array.shape != parameter.shape:
                    raise InputError(f"{self._path}: {name} does not fit {self._architecture}")
                parameter.data = torch.from_numpy(array).clone()
                parameter.requires_grad = layer not in frozen
        epoch_note = networks.train_network(network, examples, FINE_TUNING_SCHEDULE, options)
        return networks.export_fitted_model(
            network, examples, epoch_note, f"Froze {len(frozen)} of {len(layers)} layers."
        )

    def _build_untrained_network(self, input_size: int, class_count: int) -> nn.Module:
        if self._architecture not in ("dbn", "small-mlp"):
            return networks.build_network(self._architecture, input_size, class_count)[0]
        # These two take their widths from their data.
        *widths, _ = (len(array) for name, array in self._arrays.items() if name.endswith(".bias"))
        return networks.build_mlp((input_size, *widths, class_count), nn.Sigmoid())
