"""`motord train`: train a model on labelled recordings, and report its accuracy."""

import os
from collections import Counter
from pathlib import Path

import click

from motord.cli import scoring
from motord.cli.scoring import FILE, print_note
from motord_drivers.errors import InputError
from motord_models.training.architectures import ARCHITECTURES
from motord_models.training.datasets.manifest import load_examples, select_channels


@click.command()
@click.argument("manifest", type=FILE)
@click.option("--out", type=FILE, required=True, metavar="MODEL.onnx")
@click.option("--arch", type=click.Choice(list(ARCHITECTURES)), help="[default: cnn]")
@click.option("--from", "parent", metavar="base|MODEL.onnx", help="Adapt this trained network.")
@click.option("--healthy", multiple=True, metavar="CLASS", help="A class that raises no fault.")
@click.option("--folds", type=click.IntRange(0, 100), default=3, help="For scoring; 0 skips it.")
@click.option("--search", type=click.IntRange(0, 100), default=0, help="Generations, for a dbn.")
@click.option("--spectrograms", type=Path, metavar="DIRECTORY", help="Also save them as PNGs.")
@scoring.add_training_options
def command(
    manifest: Path,
    out: Path,
    arch: str | None,
    parent: str | None,
    healthy: tuple[str, ...],
    folds: int,
    search: int,
    spectrograms: Path | None,
    signals: str | None,
    window: int | None,
    epochs: int | None,
    seed: int,
) -> None:
    """Train a model on all of MANIFEST, after scoring it on groups that are held out.

    MANIFEST is a CSV with path and label, and optionally group, rate_hz, channels, start_s, end_s
    and rpm.
    """
    scoring.require_training_packages()
    if folds == 1 or (search and (parent or arch != "dbn")):
        raise InputError(
            "--folds must be 0 or at least 2, not 1"
            if folds == 1
            else "--search requires --arch dbn without --from"
        )
    if out.suffix.lower() != ".onnx":
        raise InputError(f"--out {out}: the name must end in .onnx")
    if not os.access(out.parent, os.W_OK):
        raise InputError(f"--out {out}: cannot write to the directory {out.parent}")
    clips = scoring.load_training_clips(manifest, scored=bool(folds) and not parent)
    counts = Counter(clip.label for clip in clips if clip.label)
    if singleton_classes := [label for label, count in counts.items() if count == 1]:
        print_note(
            f"Only one recording of {', '.join(singleton_classes)}: the model cannot be scored."
        )

    from motord_models.training.evaluation import explain, validation
    from motord_models.training.learners.learner import TrainingOptions
    from motord_models.training.plan import TrainingPlan, plan_fine_tuning, resolve_healthy_classes

    healthy_labels = resolve_healthy_classes(clips, healthy)
    if not healthy_labels:
        print_note(
            "Every class will raise a warning. Name the healthy one, if any, with --healthy."
        )
    channels = select_channels(clips, signals)
    if parent:
        plan = plan_fine_tuning(parent, clips, channels, window)
        if arch not in (None, plan.architecture.name):
            raise InputError(f"--from {parent} is a {plan.architecture.name}, not a {arch}")
        if (signals or window) and parent != "base":
            raise InputError(f"--from {parent} keeps that model's signals and window")
    else:
        architecture = ARCHITECTURES[arch or "cnn"]
        plan = TrainingPlan(
            architecture, architecture.choose_preprocessing(clips, channels, window)
        )
    preprocessing, options = (
        plan.preprocessing,
        TrainingOptions(seed, epochs, search, scoring.ProgressLine()),
    )
    examples = load_examples(clips, preprocessing, augmentation_seed=seed)
    window_length = (
        f"{preprocessing.turns} turns"
        if preprocessing.turns
        else f"{preprocessing.samples / preprocessing.rate_hz:.3g} s"
    )
    print_note(
        f"{len(clips)} recordings, {len(counts)} classes; windows of {window_length} of "
        f"{', '.join(preprocessing.channels)} at {preprocessing.rate_hz:g} Hz."
    )
    lines = []
    if folds and not singleton_classes:
        score = validation.cross_validate(plan.architecture, examples, folds, options)
        lines.append(scoring.format_accuracy(score))
    trained = validation.train_model(plan.architecture, examples, options)
    content = trained.export_onnx(plan.build_model_info(out.stem, clips, examples, healthy_labels))
    try:
        # Replace atomically, so that a reloading service never reads a partial model.
        (temporary_path := out.with_name(f".{out.name}.part")).write_bytes(content)
        temporary_path.replace(out)
        if spectrograms:
            explain.save_spectrograms(clips, preprocessing, spectrograms)
    except OSError as error:
        raise InputError(f"{error.filename or out}: {error.strerror}") from error
    print_note(" ".join(trained.fitted_model.notes) or "Trained.")
    lines[:0] = explain.explain_model(trained.fitted_model, preprocessing)
    click.echo("\n".join([*lines, f"Wrote {out} ({len(content) / 1000:,.0f} kB)."]))
