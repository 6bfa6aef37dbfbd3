"""The PyTorch classifiers."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from motord_drivers.signals import Samples
from motord_models.inference.envelope_1 import features
from motord_models.training.datasets.examples import Examples
from motord_models.training.datasets.scaling import compute_class_centroids
from motord_models.training.learners.learner import FittedModel, TrainingOptions
from motord_models.training.learners.torch_loop import (
    Batch,
    TrainingSchedule,
    run_training_loop,
    to_onnx,
)
from motord_models.training.network import SpectralCnn

DEFAULT_SCHEDULE = TrainingSchedule(
    epochs=25, learning_rate=0.003, anneal=True, min_loss_delta=0.005
)
SMALL_MLP_SCHEDULE = TrainingSchedule(
    epochs=100, learning_rate=0.02, anneal=True, min_loss_delta=0.001
)
MIN_EXAMPLE_COUNT = 256
"""A smaller training set is repeated, so that an epoch has enough steps to learn."""
MLP_WIDTHS = 64, 128, 128, 128, 128, 128, 128
# Width, kernel, stride and dilation of each convolution.
RAW_LAYERS = (
    (24, 48, 12, 1),
    (24, 5, 3, 1),
    (32, 5, 2, 1),
    (32, 5, 2, 1),
    (32, 3, 2, 1),
    (32, 3, 1, 2),
    (48, 3, 1, 4),
)
SPECTROGRAM_LAYERS = (
    (48, 1, 1, 1),
    (48, 3, 1, 1),
    (48, 3, 2, 1),
    (48, 3, 1, 2),
    (48, 3, 2, 1),
    (48, 3, 1, 2),
    (48, 3, 1, 4),
)
JITTER_FRACTION = 0.2


class TemporalCnn(nn.Module):
    """Seven convolutions along time, each with GELU, then a linear layer on their mean."""

    def __init__(self, rows: int, layers: tuple[tuple[int, int, int, int], ...], classes: int):
        super().__init__()
        self.layers = nn.Sequential()
        for width, kernel, stride, dilation in layers:
            padding = dilation * (kernel // 2)
            self.layers.extend(
                [nn.Conv1d(rows, width, kernel, stride, padding, dilation), nn.GELU()]
            )
            rows = width
        self.head = nn.Linear(rows, classes)

    def forward(self, inputs: Tensor) -> Tensor:
        logits: Tensor = self.head(self.layers(inputs).mean(dim=2))
        return logits


class Jitter(nn.Module):
    """Training-time augmentation: Gaussian noise scaled by each input's within-class deviation."""

    def __init__(self, examples: Examples) -> None:
        super().__init__()
        means, labels, _ = examples.average_by_recording(examples.inputs)
        means -= compute_class_centroids(means, labels)
        degrees_of_freedom = max(1, len(labels) - len(examples.classes))
        self._within_class_std = torch.from_numpy(
            np.sqrt(np.sum(means**2, axis=0) / degrees_of_freedom)
        )

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.training:
            return inputs
        return inputs + JITTER_FRACTION * self._within_class_std * torch.randn(
            len(inputs), *self._within_class_std.shape
        )


def build_mlp(widths: tuple[int, ...], *activations: nn.Module) -> nn.Sequential:
    """Return linear layers of the sizes in `widths`, with `activations` between the layers."""
    layers = [layer for pair in pairwise(widths) for layer in (*activations, nn.Linear(*pair))]
    return nn.Sequential(*layers[len(activations) :])


def build_network(
    architecture: str, input_size: int, class_count: int
) -> tuple[nn.Module, TrainingSchedule]:
    """Return an untrained network and its schedule. `input_size` is an example's `shape[0]`."""
    network: nn.Module
    if architecture == "small-mlp":
        return build_mlp(
            (input_size, 2 * class_count + 1, class_count), nn.Sigmoid()
        ), SMALL_MLP_SCHEDULE
    if architecture == "cnn":
        network = SpectralCnn(class_count, features.ROWS, features.BINS, features.SCALARS)
    elif architecture == "mlp":
        network = build_mlp((input_size, *MLP_WIDTHS, class_count), nn.ReLU(), nn.Dropout(0.2))
    else:
        layers = RAW_LAYERS if architecture == "raw-cnn" else SPECTROGRAM_LAYERS
        network = TemporalCnn(input_size, layers, class_count)
    # With PyTorch's default weights the activations vanish within eight layers.
    for layer in list_weighted_layers(network)[:-1]:
        nn.init.kaiming_normal_(layer.weight)
    return network, DEFAULT_SCHEDULE


def list_weighted_layers(network: nn.Module) -> list[nn.Linear | nn.Conv1d]:
    """Return the linear and convolutional layers of `network`, in order of definition."""
    return [layer for layer in network.modules() if isinstance(layer, nn.Linear | nn.Conv1d)]


def fit_network(architecture: str, examples: Examples, options: TrainingOptions) -> FittedModel:
    """Seed PyTorch, then build, train and export the network named `architecture`."""
    seed_torch(options)
    network, schedule = build_network(architecture, examples.inputs.shape[1], len(examples.classes))
    return export_fitted_model(
        network, examples, train_network(network, examples, schedule, options)
    )


def seed_torch(options: TrainingOptions) -> None:
    """Seed PyTorch's global generator with `options.seed`, and limit PyTorch to one thread."""
    torch.manual_seed(options.seed)
    # More threads would gain little on networks this small, and change the result.
    torch.set_num_threads(1)


def to_batch(examples: Examples, classes: tuple[str, ...]) -> Batch:
    """Return the inputs of `examples`, and their labels as indices into `classes`, as tensors."""
    targets = np.searchsorted(classes, examples.labels)
    return torch.from_numpy(examples.inputs), torch.from_numpy(targets)


def train_network(
    network: nn.Module, examples: Examples, schedule: TrainingSchedule, options: TrainingOptions
) -> str:
    """Train `network` in place with early stopping, and return a note that names the best epoch."""
    classes, training = examples.classes, examples[examples.labelled]
    validation, loss_source = training, "training"
    if (holdout_mask := training.select_validation_rows(options.seed)) is not None:
        validation, training, loss_source = (
            training[holdout_mask & ~training.is_augmented],
            training[~holdout_mask],
            "validation",
        )
    # Jitter simulates the variance between recordings, and helps only where they are few.
    training_network = nn.Sequential(Jitter(training), network) if holdout_mask is None else network
    if (example_count := len(training.labels)) < MIN_EXAMPLE_COUNT:
        training = training[np.tile(np.arange(example_count), MIN_EXAMPLE_COUNT // example_count)]
    schedule = replace(
        schedule,
        epochs=options.epochs or schedule.epochs,
        batch_size=max(schedule.batch_size, min(example_count // 32, 32)),
    )
    batches = to_batch(training, classes), to_batch(validation, classes)
    epoch = run_training_loop(training_network, cross_entropy, *batches, schedule, options.report)
    return f"Kept epoch {epoch}, which had the lowest {loss_source} loss."


def export_fitted_model(network: nn.Module, examples: Examples, *notes: str) -> FittedModel:
    """Append a softmax to `network`, and return its ONNX graph and predictor with `notes`."""
    classifier = nn.Sequential(network, nn.Softmax(dim=1)).eval()

    def predict_probabilities(inputs: Samples) -> Samples:
        with torch.no_grad():
            return np.asarray(classifier(torch.from_numpy(inputs)).numpy())

    graph = to_onnx(classifier, torch.from_numpy(examples.inputs[:1]))
    return FittedModel(graph, predict_probabilities, list(notes))
