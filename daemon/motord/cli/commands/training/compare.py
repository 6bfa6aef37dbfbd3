"""`motord compare`: cross-validate every suitable architecture on the same folds."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from motord.cli import scoring
from motord.cli.options import json_option
from motord.cli.scoring import FILE, print_note
from motord.text import format_table
from motord_drivers.errors import InputError
from motord_drivers.files import read_table
from motord_models.training.architectures import ARCHITECTURES, Architecture
from motord_models.training.datasets.examples import Examples
from motord_models.training.datasets.manifest import load_examples, select_channels
from motord_models.training.datasets.scaling import TABLE_SCALINGS
from motord_models.training.datasets.tables import load_table

if TYPE_CHECKING:
    from motord_models.training.evaluation.scores import ClassificationScore

ArchitectureExamples = Iterator[tuple[Architecture, Examples]]


@click.command()
@click.argument("file", type=FILE, metavar="MANIFEST_OR_TABLE")
@click.option("--arch", multiple=True, type=click.Choice(list(ARCHITECTURES)), help="Only these.")
@click.option("--label", help="A table's class label column.")
@click.option("--group", help="A table's group column: a group is never split between folds.")
@click.option("--drop", multiple=True, help="A table's columns to ignore: a,b")
@click.option(
    "--scaling",
    type=click.Choice(list(TABLE_SCALINGS)),
    default="whiten",
    help="Feature scaling of a table.",
)
@click.option("--folds", type=click.IntRange(2, 100), default=5, show_default=True)
@click.option("--shuffle", is_flag=True, help=scoring.SHUFFLE_HELP)
@scoring.add_training_options
@json_option
def command(
    file: Path,
    arch: tuple[str, ...],
    label: str | None,
    group: str | None,
    drop: tuple[str, ...],
    scaling: str,
    folds: int,
    shuffle: bool,
    signals: str | None,
    window: int | None,
    epochs: int | None,
    seed: int,
    as_json: bool,
) -> None:
    """Cross-validate every suitable model on recordings, or on a plain table of features."""
    scoring.require_training_packages()
    architectures = [
        candidate for name, candidate in ARCHITECTURES.items() if name in arch or not arch
    ]
    table = read_table(file)
    if "path" in table and label in (None, "label") and group in (None, "group") and not drop:
        unit, entries = (
            "recordings",
            _iter_recording_examples(file, architectures, signals, window, seed),
        )
    else:
        if not (label or "label" in table):
            raise InputError(f"{file}: name the class label column with --label")
        if not (
            architectures := [
                candidate for candidate in architectures if not candidate.is_convolutional
            ]
        ):
            raise InputError("a CNN needs recordings, not a table")
        dropped_columns = [
            part for text in drop for part in ([text] if text in table else text.split(","))
        ]
        group = group or ("group" if "group" in table and "group" not in dropped_columns else None)
        examples, notes = load_table(file, label or "label", group, dropped_columns)
        for text in notes:
            print_note(text)
        unit, entries = (
            "rows",
            ((candidate.configure_for_table(scaling), examples) for candidate in architectures),
        )
        shuffle = shuffle or not group

    from motord_models.training.evaluation.validation import cross_validate
    from motord_models.training.learners.learner import TrainingOptions

    options = TrainingOptions(seed, epochs, report=scoring.ProgressLine())
    scores = {}
    for architecture, examples in entries:
        scores[architecture.name] = cross_validate(architecture, examples, folds, options, shuffle)
        print_note(f"{architecture.name}: {scores[architecture.name].accuracy:.1%}")
    ranked = dict(sorted(scores.items(), key=lambda item: (-item[1].accuracy, -item[1].f1)))
    if as_json:
        click.echo(json.dumps({name: asdict(score) for name, score in ranked.items()}))
    else:
        click.echo("\n".join(_format_ranking(ranked, unit)))


def _iter_recording_examples(
    file: Path,
    architectures: list[Architecture],
    signals: str | None,
    window: int | None,
    seed: int,
) -> ArchitectureExamples:
    """Yield each architecture with its examples from the manifest `file`.

    An architecture that cannot use the recordings is skipped with a note; if all are, the last
    error is raised.
    """
    clips = scoring.load_training_clips(file, scored=True)
    channels, usable_count = select_channels(clips, signals), 0
    for architecture in architectures:
        try:
            examples = load_examples(
                clips,
                architecture.choose_preprocessing(clips, channels, window),
                augmentation_seed=seed,
            )
        except InputError as error:
            if not usable_count and architecture is architectures[-1]:
                raise
            print_note(f"{architecture.name} is left out: {error}")
        else:
            usable_count += 1
            yield architecture, examples


def _format_ranking(ranked: dict[str, ClassificationScore], unit: str) -> Iterator[str]:
    """Yield the lines of the score table, then the best model's confusion matrix."""
    best_name, best = next(iter(ranked.items()))
    yield f"{best.count} {unit}, {len(best.classes)} classes. Split: {best.split}.\n"
    headings = "model", "accuracy", "95% interval", *scoring.METRIC_HEADINGS, "kB", "ms"
    rows = [
        (
            name,
            f"{score.accuracy:.1%}",
            "{:.1%} to {:.1%}".format(*score.accuracy_interval),
            *scoring.format_metric_cells(score),
            f"{score.size_bytes / 1000:,.0f}",
            f"{score.inference_ms:.3f}",
        )
        for name, score in ranked.items()
    ]
    yield from format_table([headings, *rows], str.rjust)
    yield from scoring.format_confusion_matrix(best, f"Confusion of {best_name}")
