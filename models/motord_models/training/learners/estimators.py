"""The scikit-learn models, which share one function for fitting and ONNX export."""

import warnings
from typing import Any

import numpy as np
from skl2onnx import to_onnx
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from motord_models.training.datasets.examples import Examples
from motord_models.training.learners.learner import FittedModel, TrainingOptions

SVM_SETTINGS = (10, 0.2), (10, 1), (1000, 0.05)
"""Candidate (C, gamma) pairs, with gamma as a fraction of scikit-learn's default."""
CALIBRATION_FOLDS = 3
OPSETS = {"": 20, "ai.onnx.ml": 3}


def fit_tree(examples: Examples, options: TrainingOptions) -> FittedModel:
    return _fit_and_export(
        DecisionTreeClassifier(criterion="entropy", random_state=options.seed), examples
    )


def fit_forest(examples: Examples, options: TrainingOptions) -> FittedModel:
    return _fit_and_export(RandomForestClassifier(random_state=options.seed), examples)


def fit_boosted_tree(examples: Examples, options: TrainingOptions) -> FittedModel:
    estimator = HistGradientBoostingClassifier(
        learning_rate=0.2,
        max_iter=options.epochs or 100,
        max_leaf_nodes=20,
        min_samples_leaf=min(10, _get_min_class_size(examples)),
        max_features=0.3,
        # Its built-in early stopping would validate on windows of the training recordings.
        early_stopping=False,
        random_state=options.seed,
    )
    return _fit_and_export(estimator, examples)


def fit_svm(examples: Examples, options: TrainingOptions) -> FittedModel:
    """Fit a probability-calibrated RBF SVM with the best of `SVM_SETTINGS` on validation data."""
    inputs, labels = examples.inputs, examples.labels
    gamma = 1 / (float(inputs.var(axis=0).sum()) or 1)
    classifiers = [
        SVC(C=penalty, gamma=gamma_factor * gamma) for penalty, gamma_factor in SVM_SETTINGS
    ]
    if (holdout_mask := examples.select_validation_rows(options.seed)) is not None:
        fitted = [
            classifier.fit(inputs[~holdout_mask], labels[~holdout_mask])
            for classifier in classifiers
        ]
        classifiers = sorted(
            fitted,
            key=lambda classifier: -classifier.score(inputs[holdout_mask], labels[holdout_mask]),
        )
    all_indices = np.arange(len(labels))
    can_cross_validate = _get_min_class_size(examples) >= CALIBRATION_FOLDS
    folds = CALIBRATION_FOLDS if can_cross_validate else [(all_indices, all_indices)]
    return _fit_and_export(
        CalibratedClassifierCV(classifiers[0], cv=folds, ensemble=False), examples
    )


def _get_min_class_size(examples: Examples) -> int:
    """Return the number of examples in the smallest class."""
    return int(np.unique(examples.labels, return_counts=True)[1].min())


def _fit_and_export(estimator: Any, examples: Examples) -> FittedModel:
    """Fit `estimator` in place, and return it with an ONNX graph that outputs probabilities."""
    inputs = examples.inputs
    estimator.fit(inputs, np.searchsorted(examples.classes, examples.labels))
    options = {id(estimator): {"zipmap": False}}
    with warnings.catch_warnings():
        # The converter reads attributes of SVC that scikit-learn has deprecated.
        warnings.simplefilter("ignore", FutureWarning)
        model = to_onnx(estimator, inputs[:1], "motord", options=options, target_opset=OPSETS)
    del model.graph.output[0]  # Remove the label output; only the probabilities remain.
    importances = getattr(estimator, "feature_importances_", None)
    return FittedModel(model, estimator.predict_proba, importances=importances)
