"""Cross-validation splits without leakage, and metrics that match scikit-learn and SciPy."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn import metrics

from motord_models.training.architectures import ARCHITECTURES
from motord_models.training.datasets.examples import Examples
from motord_models.training.evaluation.scores import compute_score, compute_wilson_interval
from motord_models.training.evaluation.validation import cross_validate
from motord_models.training.learners.learner import TrainingOptions


def create_examples(inputs, labels, recordings, groups):
    names = (np.asarray(column).astype(str) for column in (labels, recordings, groups))
    count = len(inputs)
    return Examples(np.float32(inputs), *names, np.empty((count, 0)), np.zeros(count, bool))


def create_uninformative_examples():
    """Return examples whose inputs identify the recording but are independent of its class."""
    rng, recordings = np.random.default_rng(0), np.repeat(np.arange(60), 8)
    inputs = rng.standard_normal((60, 4))[recordings] + 0.001 * rng.standard_normal((480, 4))
    return create_examples(inputs, recordings % 3, recordings, recordings // 6)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 12)), min_size=1), st.integers(2, 6))
def test_split_folds_assigns_every_group_to_exactly_one_fold(pairs, count):
    labels, groups = zip(*pairs, strict=True)
    examples = create_examples(np.zeros((len(pairs), 1)), labels, range(len(pairs)), groups)
    folds = examples.split_folds(examples.groups, count, seed=0)
    assert (np.sum(folds, axis=0) == 1).all()
    assert not any(
        set(examples.groups[holdout_mask]) & set(examples.groups[~holdout_mask])
        for holdout_mask in folds
    )


def test_only_shuffled_split_leaks_recording_identity():
    grouped, shuffled = (
        cross_validate(
            ARCHITECTURES["tree"], create_uninformative_examples(), 5, TrainingOptions(), shuffle
        )
        for shuffle in (False, True)
    )
    assert (grouped.split, shuffled.split) == ("by group", "shuffled (optimistic)")
    assert grouped.accuracy < 0.5 < 0.95 < shuffled.accuracy


def test_cross_validate_fits_scaling_per_fold():
    tree, fitted_groups = ARCHITECTURES["tree"], []

    def record_groups(examples):
        fitted_groups.append(set(examples.groups))
        return tree.fit_scaling(examples)

    cross_validate(
        replace(tree, fit_scaling=record_groups),
        create_uninformative_examples(),
        5,
        TrainingOptions(),
    )
    assert len(fitted_groups) == 5
    assert not set.intersection(*fitted_groups)


def test_compute_score_matches_sklearn():
    rng = np.random.default_rng(1)
    labels = rng.integers(3, size=90)
    probabilities = rng.dirichlet([1, 1, 1], 90) * 0.8 + 0.2 * np.eye(3)[labels]
    examples = create_examples(probabilities, labels, range(90), range(90))
    result, predicted = (
        compute_score(examples, examples.classes, probabilities, "", (0, 0)),
        probabilities.argmax(axis=1),
    )
    expected = (
        metrics.accuracy_score(labels, predicted),
        *metrics.precision_recall_fscore_support(labels, predicted, average="macro")[:3],
        metrics.roc_auc_score(labels, probabilities, multi_class="ovr"),
        metrics.average_precision_score(labels, probabilities),
    )
    actual = (
        result.accuracy,
        result.precision,
        result.recall,
        result.f1,
        result.roc_auc,
        result.pr_auc,
    )
    assert actual == pytest.approx(expected)
    assert result.confusion == metrics.confusion_matrix(labels, predicted).tolist()


def test_accuracy_weights_recordings_equally():
    probabilities = np.array([[1, 0]] * 10)
    examples = create_examples(probabilities, [0] * 9 + [1], [0] * 9 + [1], [0] * 9 + [1])
    result = compute_score(examples, examples.classes, probabilities, "", (0, 0))
    assert (result.accuracy, result.window_accuracy) == (0.5, 0.9)


@pytest.mark.parametrize("correct", [0, 30, 40])
def test_wilson_interval_matches_scipy_and_widens_for_clustered_errors(correct):
    is_correct, indices = np.arange(40) < correct, np.arange(40)
    wilson = binomtest(correct, 40).proportion_ci(method="wilson")
    assert compute_wilson_interval(is_correct, indices % 10) == pytest.approx(wilson, abs=1e-3)
    if correct == 30:
        assert compute_wilson_interval(is_correct, indices // 10)[0] < wilson.low - 0.2
