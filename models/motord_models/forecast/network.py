"""The time-delay neural network of Goyal and Goyal (2012), trained on the series to extrapolate.

It maps the last `DELAY_COUNT` first differences to the next. It uses differences because a bounded
activation cannot predict a level outside the training range, where the limit always is.
"""

from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from motord_models.forecast.curves import Origins
from motord_models.forecast.series import Array

DELAY_COUNT = 4
EPOCHS = 50
WEIGHT_DECAY = 0.1
ROLLOUT_STEPS = 96
"""The output has converged after this many steps; the trajectory then continues linearly."""


def extrapolate_time_delay(
    series: Array, origins: Origins, length: int, hidden_widths: tuple[int, ...]
) -> Array:
    """Train one network per origin, and predict `length` points autoregressively with each.

    The arguments and result follow the convention of the `curves` module.
    """
    differences = np.diff(series)
    training_mask = np.arange(len(differences)) < origins[:, None] - 1
    drift = np.mean(training_mask * differences, 1, where=training_mask, keepdims=True)
    scale = np.std(training_mask * differences, 1, where=training_mask, keepdims=True) + 1e-12
    examples = sliding_window_view(
        training_mask * (differences - drift) / scale, DELAY_COUNT + 1, axis=1
    )
    layers = train_networks(
        examples[..., :-1], examples[..., -1:], training_mask[:, DELAY_COUNT:, None], hidden_widths
    )

    rows = np.arange(len(origins))
    steps = np.empty((len(origins), DELAY_COUNT + max(length, ROLLOUT_STEPS)))
    steps[:, :DELAY_COUNT] = examples[rows, origins - DELAY_COUNT - 2, 1:]
    for step in range(ROLLOUT_STEPS):
        steps[:, DELAY_COUNT + step] = compute_activations(
            layers, steps[:, None, step : step + DELAY_COUNT]
        )[-1][:, 0, 0]
    end = DELAY_COUNT + ROLLOUT_STEPS
    steps[:, end:] = steps[:, end - ROLLOUT_STEPS // 2 : end].mean(1, keepdims=True)
    predictions = series[origins - 1, None] + np.cumsum(drift + scale * steps[:, DELAY_COUNT:], 1)
    trajectories: Array = predictions[
        rows[:, None], np.maximum(np.arange(length) - origins[:, None], 0)
    ]
    return trajectories


def compute_activations(layers: list[Array], inputs: Array) -> list[Array]:
    """Return the input of every layer, followed by the output. A layer's last row is its bias."""
    activations = [inputs]
    for layer in layers:
        preactivation = activations[-1] @ layer[:, :-1] + layer[:, -1:]
        activations.append(preactivation if layer is layers[-1] else np.tanh(preactivation))
    return activations


def train_networks(
    inputs: Array, targets: Array, training_mask: NDArray[np.bool], hidden_widths: tuple[int, ...]
) -> list[Array]:
    """Train a batch of networks by resilient backpropagation (Rprop), and return their layers.

    The first axis indexes the networks. `training_mask` selects the examples of each.
    """
    rng = np.random.default_rng(0)
    layers = [
        np.tile(
            rng.normal(0, 0.5 / np.sqrt(input_count), (input_count + 1, output_count)),
            (len(inputs), 1, 1),
        )
        for input_count, output_count in pairwise((inputs.shape[-1], *hidden_widths, 1))
    ]
    step_sizes = [np.full_like(layer, 0.02) for layer in layers]
    directions = [np.zeros_like(layer) for layer in layers]
    example_weights = training_mask / training_mask.sum(1, keepdims=True)
    for _ in range(EPOCHS):
        *activations, output = compute_activations(layers, inputs)
        error = example_weights * (output - targets)
        for layer, activation, step_size, previous_direction in zip(
            layers[::-1], activations[::-1], step_sizes[::-1], directions[::-1], strict=True
        ):
            weights = layer[:, :-1]
            gradient = activation.mT @ error + WEIGHT_DECAY * weights
            direction = np.sign(np.concatenate([gradient, error.sum(1, keepdims=True)], 1))
            error = error @ weights.mT * (1 - activation**2)
            sign_agreement = direction * previous_direction
            step_size *= np.where(sign_agreement < 0, 0.5, 1 + 0.2 * sign_agreement)
            previous_direction[:] = np.where(sign_agreement < 0, 0, direction)
            layer -= step_size * previous_direction
    return layers
