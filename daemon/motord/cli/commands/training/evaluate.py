"""`motord evaluate`: score a model file, or cross-validate one architecture."""

import json
from dataclasses import asdict
from pathlib import Path

import click

from motord.cli import scoring
from motord.cli.options import json_option
from motord.cli.scoring import FILE
from motord_drivers.errors import InputError
from motord_models.training.architectures import ARCHITECTURES
from motord_models.training.datasets.manifest import load_examples, read_manifest, select_channels


@click.command()
@click.argument("manifest", type=FILE)
@click.option("--model", type=FILE, help="Score this model without retraining.")
@click.option("--arch", type=click.Choice(list(ARCHITECTURES)), help="Cross-validate this instead.")
@click.option("--folds", type=click.IntRange(2, 100), default=5, show_default=True)
@click.option("--shuffle", is_flag=True, help=scoring.SHUFFLE_HELP)
@scoring.add_training_options
@json_option
def command(
    manifest: Path,
    model: Path | None,
    arch: str | None,
    folds: int,
    shuffle: bool,
    signals: str | None,
    window: int | None,
    epochs: int | None,
    seed: int,
    as_json: bool,
) -> None:
    """Score a model on MANIFEST's recordings, each of which counts once."""
    notes: list[str] = []
    if model and not (arch or shuffle or signals or window or epochs):
        scoring.require_packages("sklearn")
        from motord_models.training.evaluation.held_out import score_model

        if not (clips := [clip for clip in read_manifest(manifest) if clip.label]):
            raise InputError(f"{manifest}: no recording has a label")
        score, notes = score_model(model, clips)
    elif arch and not model:
        scoring.require_training_packages()
        clips, architecture = (
            scoring.load_training_clips(manifest, scored=True),
            ARCHITECTURES[arch],
        )
        from motord_models.training.evaluation.validation import cross_validate
        from motord_models.training.learners.learner import TrainingOptions

        preprocessing = architecture.choose_preprocessing(
            clips, select_channels(clips, signals), window
        )
        options = TrainingOptions(seed, epochs, report=scoring.ProgressLine())
        examples = load_examples(clips, preprocessing, augmentation_seed=seed)
        score = cross_validate(architecture, examples, folds, options, shuffle)
    else:
        raise InputError("give either --model, or --arch with any options for training")
    if as_json:
        click.echo(json.dumps({**asdict(score), "notes": notes}))
    else:
        click.echo("\n".join([*notes, *scoring.format_score_details(score)]))
