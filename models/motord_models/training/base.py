"""Rebuilds the shipped CNN from the simulator alone: `python -m motord_models.training.base`.

Examples are sampled only where inference would run: when a reading is near or past its threshold.
"""

from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click
import numpy as np

from motord_drivers.signals import Samples
from motord_models.inference.modulation_features import BINS, FRONT_END, ROWS, SCALARS, SIZE
from motord_models.inference.onnx_model import BASE_MODEL_PATH, ModelInfo
from motord_models.training.episodes import CLASSES, run_episode


def train_base_model(episodes: list[Samples], epochs: int, seed: int) -> bytes:
    """Train the CNN on `episodes`, with a tenth for validation, and return the ONNX bytes."""
    import torch
    from torch.nn.functional import binary_cross_entropy_with_logits

    from motord_models.training.learners.torch_loop import (
        TrainingSchedule,
        export_with_metadata,
        run_training_loop,
    )
    from motord_models.training.network import SpectralCnn

    def to_batch(subset: list[Samples]) -> tuple[torch.Tensor, torch.Tensor]:
        """Concatenate the episodes, and return (inputs, labels and loss weights) as tensors."""
        rows = torch.from_numpy(np.concatenate(subset))
        return rows[:, :SIZE], rows[:, SIZE:]

    def compute_loss(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """Return the weighted binary cross-entropy. `targets` has the labels, then the weights."""
        labels, weights = targets.chunk(2, dim=1)
        return binary_cross_entropy_with_logits(logits, labels, weights)

    torch.manual_seed(seed)
    torch.set_num_threads(1)
    network = SpectralCnn(len(CLASSES), ROWS, BINS, SCALARS, noise=(0.4, 0.1))
    validation_count = len(episodes) // 10
    validation = to_batch(episodes[:validation_count])
    schedule = TrainingSchedule(
        epochs,
        early_stopping_epochs=epochs,
        batch_size=128,
        learning_rate=3e-3,
        weight_decay=0.3,
        anneal=True,
    )
    run_training_loop(
        network,
        compute_loss,
        to_batch(episodes[validation_count:]),
        validation,
        schedule,
        click.echo,
    )
    info = ModelInfo(
        name="base-3", architecture="cnn", front_end=FRONT_END, channels=(), classes=CLASSES
    )
    return export_with_metadata(
        torch.nn.Sequential(network, torch.nn.Sigmoid()), validation[0], info
    )


@click.command()
@click.option("--seed", default=0)
@click.option("--motors", default=8_000)
@click.option("--epochs", default=16)
@click.option("--out", type=click.Path(path_type=Path), default=BASE_MODEL_PATH)
def main(seed: int, motors: int, epochs: int, out: Path) -> None:
    with ProcessPoolExecutor() as pool:
        results = pool.map(run_episode, [seed] * motors, range(motors), chunksize=50)
        with click.progressbar(results, motors, "Simulating motors") as progress:
            episodes = list(progress)
    out.write_bytes(train_base_model(episodes, epochs, seed))


if __name__ == "__main__":
    main()
