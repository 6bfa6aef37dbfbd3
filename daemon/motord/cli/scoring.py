"""Shared by `train`, `evaluate` and `compare`: options, progress and score formatting."""

import sys
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any

import click

from motord.text import format_table
from motord_drivers.errors import InputError
from motord_models.training.datasets.examples import check_classes
from motord_models.training.datasets.manifest import NOMINAL_RATE_HZ, Clip, read_manifest

if TYPE_CHECKING:
    from motord_models.training.evaluation.scores import ClassificationScore, ClassMetrics

FILE = click.Path(path_type=Path, dir_okay=False)
METRIC_HEADINGS = "precision", "recall", "F1", "ROC area", "PR area"
SHUFFLE_HELP = "Split at random, not by group or recording. Optimistic, and labelled so."
PROGRESS_LOG_INTERVAL_S = 2


def add_training_options[Command: Callable[..., Any]](command: Command) -> Command:
    """Add `--signals`, `--window`, `--epochs` and `--seed` to `command`."""
    for option in (
        click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0),
        click.option("--epochs", type=click.IntRange(1, 10_000), help="Maximum number of epochs."),
        click.option("--window", type=click.IntRange(min=1), help="Samples in each example."),
        click.option("--signals", help="Use only these roles: ia,ib,ic"),
    ):
        command = option(command)
    return command


def require_packages(*packages: str) -> None:
    """Raise `InputError` with installation instructions if any of `packages` is missing."""
    if missing := [name for name in packages if not find_spec(name)]:
        # The first command avoids several gigabytes of CUDA, which training does not use.
        raise InputError(
            f"this needs {missing[0]}; in motord's checkout: pip install --no-deps torch "
            "--index-url https://download.pytorch.org/whl/cpu && pip install '.[train]'"
        )


def require_training_packages() -> None:
    require_packages("torch", "sklearn", "skl2onnx", "onnx", "PIL")


def print_note(text: str) -> None:
    """Print `text` to stderr, erasing the progress line on a terminal."""
    erase_line = "\r\x1b[K" if sys.stderr.isatty() else ""
    click.echo(erase_line + text, err=True)


class ProgressLine:
    """Prints progress to stderr: in place on a terminal, otherwise as rate-limited lines."""

    def __init__(self) -> None:
        self._next_log_s = 0.0

    def __call__(self, text: str) -> None:
        if sys.stderr.isatty():
            click.echo(f"\r\x1b[K{text}\r", err=True, nl=False)
        elif monotonic() >= self._next_log_s:
            self._next_log_s = monotonic() + PROGRESS_LOG_INTERVAL_S
            click.echo(text, err=True)


def load_training_clips(manifest: Path, *, scored: bool) -> list[Clip]:
    """Read `manifest`, and report all errors and warnings about its clips before training.

    `scored` means that the clips will be cross-validated.
    """
    clips = read_manifest(manifest)
    files = {(clip.label, clip.recording.path) for clip in clips}
    check_classes(str(manifest), [label for label, _ in files], scored=scored)
    groups = {clip.split_unit for clip in clips if clip.label}
    for label in sorted({clip.label for clip in clips if clip.label}):
        label_groups = {clip.split_unit for clip in clips if clip.label == label}
        if scored and len(label_groups) == 1 < len(groups):
            print_note(
                f"Class {label} is only in group {label_groups.pop()}, "
                "so it will be scored as all wrong."
            )
    if unlabelled := sum(not clip.label for clip in clips):
        print_note(f"{unlabelled} recordings have no label. Only a dbn learns from them.")
    if not any(clip.recording.rate_hz_or_none for clip in clips):
        print_note(
            f"No sample rate is stated: frequencies are shown as if it were {NOMINAL_RATE_HZ} Hz."
        )
    return clips


def format_accuracy(score: ClassificationScore) -> str:
    """Return one line with the accuracy, its 95 % confidence interval and the data split."""
    low, high = score.accuracy_interval
    return (
        f"Accuracy {score.accuracy:.1%} ({score.correct} of {score.count} recordings; "
        f"95% interval {low:.1%} to {high:.1%}). Split: {score.split}."
    )


def format_score_details(score: ClassificationScore) -> Iterator[str]:
    """Yield lines with the accuracy, per-class metrics, confusion matrix and misclassifications."""
    yield format_accuracy(score)
    yield (
        f"Windows {score.window_accuracy:.1%}. Size {score.size_bytes / 1000:,.0f} kB. "
        f"Inference {score.inference_ms:.3g} ms a window.\n"
    )
    class_metrics = [*score.classes.items(), ("mean", score)]
    rows = [(name, *format_metric_cells(metrics)) for name, metrics in class_metrics]
    yield from format_table([("class", *METRIC_HEADINGS), *rows], str.rjust)
    yield from format_confusion_matrix(score, "Confusion")
    if misclassified := [
        prediction for prediction in score.predictions if prediction.label != prediction.predicted
    ]:
        yield "\nMisclassified:"
        for prediction in misclassified:
            yield f"  {prediction.recording}: {prediction.label}, predicted {prediction.predicted}"


def format_confusion_matrix(score: ClassificationScore, title: str) -> Iterator[str]:
    yield f"\n{title} (rows are true classes, columns are the model's, in the same order):"
    counts = zip(score.classes, score.confusion, strict=True)
    rows = ((name, *(count or "." for count in row)) for name, row in counts)
    yield from format_table(rows, str.rjust)


def format_metric_cells(metrics: ClassMetrics) -> list[str]:
    """Return the table cells for `METRIC_HEADINGS`, with `-` for an undefined metric."""
    values = metrics.precision, metrics.recall, metrics.f1, metrics.roc_auc, metrics.pr_auc
    return ["-" if value is None else f"{value:.3f}" for value in values]
