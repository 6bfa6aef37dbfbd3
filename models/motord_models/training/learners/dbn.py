"""Deep belief network (DBN): stacked RBMs, pretrained without labels and fine-tuned with them."""

from dataclasses import replace
from functools import cache
from random import Random

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from motord_models.training.datasets.examples import Examples
from motord_models.training.learners.learner import FittedModel, TrainingOptions
from motord_models.training.learners.networks import (
    build_mlp,
    export_fitted_model,
    list_weighted_layers,
    seed_torch,
    to_batch,
    train_network,
)
from motord_models.training.learners.torch_loop import TrainingSchedule

Widths = tuple[int, ...]
DEFAULT_WIDTHS: Widths = 128, 64
FINE_TUNING_SCHEDULE = TrainingSchedule(
    epochs=50, learning_rate=0.005, anneal=True, min_loss_delta=0.003
)
RBM_STEPS, RBM_BATCH, MOMENTUM, WEIGHT_DECAY = 400, 32, 0.9, 1e-3
GAUSSIAN_LEARNING_RATE, BINARY_LEARNING_RATE = 0.001, 0.02
CANDIDATE_WIDTHS, MAX_LAYER_COUNT, POPULATION_SIZE, SURVIVOR_COUNT = (16, 32, 64, 128, 256), 4, 6, 3


def fit_dbn(
    examples: Examples, options: TrainingOptions, *, pretrained: bool = True
) -> FittedModel:
    """Train and export a DBN. `pretrained` enables RBM pretraining of its hidden layers.

    With `options.generations`, a genetic search first selects the layer widths.
    """
    widths = search_layer_widths(examples, options) if options.generations else DEFAULT_WIDTHS
    network, epoch_note = _build_and_train(widths, examples, options, pretrained)
    return export_fitted_model(
        network, examples, epoch_note, f"Hidden layers: {', '.join(map(str, widths))}."
    )


def _build_and_train(
    widths: Widths, examples: Examples, options: TrainingOptions, pretrained: bool = True
) -> tuple[nn.Module, str]:
    """Return a trained DBN with hidden layers of `widths`, and a note on its best epoch."""
    seed_torch(options)
    network = build_mlp((examples.inputs.shape[1], *widths, len(examples.classes)), nn.Sigmoid())
    visible = torch.from_numpy(examples.inputs)
    for depth, layer in enumerate(list_weighted_layers(network)[:-1] if pretrained else ()):
        options.report(f"pre-training layer {depth + 1}")
        visible = pretrain_rbm(layer, visible, gaussian=depth == 0)
    return network, train_network(network, examples, FINE_TUNING_SCHEDULE, options)


@torch.no_grad()
def pretrain_rbm(layer: nn.Module, data: Tensor, *, gaussian: bool) -> Tensor:
    """Train `layer` as an RBM by contrastive divergence (CD-1), and return its output for `data`.

    `gaussian` visible units are for standardised inputs, and binary ones for probabilities.
    """
    weight, hidden_bias = layer.parameters()
    visible_bias = data.mean(dim=0) if gaussian else data.mean(dim=0).logit(1e-3)
    weight.normal_(0, 0.01)
    hidden_bias.zero_()
    parameters = weight, hidden_bias, visible_bias
    velocities = [torch.zeros_like(parameter) for parameter in parameters]
    for _ in range(RBM_STEPS):
        visible = data[torch.randint(len(data), (RBM_BATCH,))]
        hidden = layer(visible).sigmoid()
        reconstruction = hidden.bernoulli() @ weight + visible_bias
        reconstruction = reconstruction if gaussian else reconstruction.sigmoid()
        reconstructed_hidden = layer(reconstruction).sigmoid()
        gradients = (
            (hidden.T @ visible - reconstructed_hidden.T @ reconstruction) / RBM_BATCH
            - WEIGHT_DECAY * weight,
            (hidden - reconstructed_hidden).mean(dim=0),
            (visible - reconstruction).mean(dim=0),
        )
        for parameter, velocity, gradient in zip(parameters, velocities, gradients, strict=True):
            velocity.mul_(MOMENTUM).add_(gradient)
            parameter.add_(
                velocity, alpha=GAUSSIAN_LEARNING_RATE if gaussian else BINARY_LEARNING_RATE
            )
    output: Tensor = layer(data).sigmoid()
    return output


def search_layer_widths(examples: Examples, options: TrainingOptions) -> Widths:
    """Return the hidden layer widths with the lowest holdout loss, found by a genetic algorithm."""
    rng, classes = Random(options.seed), examples.classes
    can_split_by_group = min(examples.count_units_per_class(examples.groups).values()) > 1
    holdout_mask = examples.split_folds(
        examples.groups if can_split_by_group else examples.recordings, 3, options.seed
    )[0]
    if examples[~holdout_mask].classes != classes:
        options.report("too few recordings to search with")
        return DEFAULT_WIDTHS
    inputs, targets = to_batch(examples[holdout_mask & examples.labelled], classes)

    @cache
    def compute_holdout_loss(widths: Widths) -> float:
        """Train a DBN of `widths`, and report and return its cross-entropy on the holdout set."""
        network, _ = _build_and_train(
            widths, examples[~holdout_mask], replace(options, report=lambda _: None)
        )
        with torch.no_grad():
            loss = float(cross_entropy(network.eval()(inputs), targets))
        options.report(f"structure {widths}: held-out loss {loss:.4f}")
        return loss

    def create_offspring(first_parent: Widths, second_parent: Widths) -> Widths:
        """Return widths produced by one-point crossover and random mutation."""
        genes = (
            first_parent[: rng.randint(1, len(first_parent))]
            + second_parent[rng.randint(0, len(second_parent)) :]
        )
        return tuple(
            rng.choice(CANDIDATE_WIDTHS) if rng.random() < 0.3 else width
            for width in genes[:MAX_LAYER_COUNT]
        )

    population = [DEFAULT_WIDTHS] + [
        tuple(rng.choices(CANDIDATE_WIDTHS, k=rng.randint(1, MAX_LAYER_COUNT)))
        for _ in range(POPULATION_SIZE - 1)
    ]
    for _ in range(options.generations - 1):
        population = sorted(population, key=compute_holdout_loss)[:SURVIVOR_COUNT]
        population += [
            create_offspring(*rng.sample(population, 2))
            for _ in range(POPULATION_SIZE - SURVIVOR_COUNT)
        ]
    return min(population, key=compute_holdout_loss)
