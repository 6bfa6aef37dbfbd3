"""The training loop and ONNX export that all PyTorch models share."""

import io
import warnings
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass

import onnx
import torch
from torch import Tensor, nn

from motord_models.inference.onnx_model import ModelInfo
from motord_models.training.learners.learner import serialize_with_metadata

Batch = tuple[Tensor, Tensor]
"""Inputs and targets."""


@dataclass(frozen=True)
class TrainingSchedule:
    epochs: int = 100
    early_stopping_epochs: int = 10
    """Training stops after this many epochs without improvement."""
    batch_size: int = 16
    learning_rate: float = 1e-3
    weight_decay: float = 0.01
    anneal: bool = False
    min_loss_delta: float = 0
    """For early stopping, a smaller decrease in the loss does not count as an improvement."""


def run_training_loop(
    network: nn.Module,
    loss_function: Callable[[Tensor, Tensor], Tensor],
    training: Batch,
    validation: Batch,
    schedule: TrainingSchedule,
    report: Callable[[str], None],
) -> int:
    """Train the unfrozen parameters with early stopping; restore and return the best epoch."""
    inputs, targets = training
    trainable = [parameter for parameter in network.parameters() if parameter.requires_grad]
    optimiser = torch.optim.AdamW(
        trainable, schedule.learning_rate, weight_decay=schedule.weight_decay, fused=True
    )
    annealing = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, schedule.epochs)
    best_loss, best_epoch, best_state = float("inf"), 0, network.state_dict()
    last_improved_loss, last_improved_epoch = best_loss, 0
    for epoch in range(1, schedule.epochs + 1):
        network.train()
        for batch in torch.split(torch.randperm(len(inputs)), schedule.batch_size):
            optimiser.zero_grad()
            torch.autograd.backward(loss_function(network(inputs[batch]), targets[batch]))
            optimiser.step()
        if schedule.anneal:
            annealing.step()
        network.eval()
        with torch.no_grad():
            outputs = torch.cat([network(chunk) for chunk in torch.split(validation[0], 256)])
            loss = float(loss_function(outputs, validation[1]))
        report(f"epoch {epoch}: loss {loss:.4f}")
        if loss < best_loss:
            best_loss, best_epoch, best_state = loss, epoch, deepcopy(network.state_dict())
        if loss < last_improved_loss - schedule.min_loss_delta:
            last_improved_loss, last_improved_epoch = loss, epoch
        elif epoch - last_improved_epoch >= schedule.early_stopping_epochs:
            break
    network.load_state_dict(best_state)
    return best_epoch


def export_with_metadata(network: nn.Module, example: Tensor, info: ModelInfo) -> bytes:
    """Trace `network` on `example`, and return the ONNX file's bytes with `info` as metadata."""
    return serialize_with_metadata(to_onnx(network, example), info)


def to_onnx(network: nn.Module, example: Tensor) -> onnx.ModelProto:
    """Trace `network`, which must output probabilities, to ONNX. Weight names are preserved."""
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        # The tracing exporter is deprecated, but its successor needs onnxscript and many seconds.
        warnings.simplefilter("ignore", DeprecationWarning)
        torch.onnx.export(
            network.eval(),
            (example[:1],),
            buffer,  # type: ignore[arg-type]
            input_names=["inputs"],
            output_names=["probabilities"],
            dynamic_axes={"inputs": {0: "batch"}, "probabilities": {0: "batch"}},
            opset_version=20,
            dynamo=False,
        )
    return onnx.load_from_string(buffer.getvalue())
