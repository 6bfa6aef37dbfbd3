"""Labelled examples, and the ways to split them."""

import warnings
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from motord_drivers.errors import InputError
from motord_drivers.signals import Samples

StringArray = NDArray[np.str_]
Mask = NDArray[np.bool_]
UNLABELLED = ""
MAX_CLASS_COUNT = 100
VALIDATION_FOLD_COUNT = 8


@dataclass(frozen=True)
class Examples:
    """A row of each array for every window of a recording, or for every row of a table."""

    inputs: Samples
    labels: StringArray
    recordings: StringArray
    groups: StringArray
    """A recording with no configured group is its own group."""
    scalar_features: Samples
    is_augmented: Mask
    """Marks augmented copies, which are trained on but never scored."""
    channels: int = 1

    def __getitem__(self, selection: Mask | NDArray[np.intp]) -> Self:
        arrays = {key: value for key, value in vars(self).items() if key != "channels"}
        return replace(self, **{key: value[selection] for key, value in arrays.items()})

    @property
    def labelled(self) -> Mask:
        """The mask of the rows that have a label."""
        return np.asarray(self.labels != UNLABELLED)

    @property
    def scorable(self) -> Mask:
        """The mask of the rows that have a label and are not augmented copies."""
        return self.labelled & ~self.is_augmented

    @property
    def classes(self) -> tuple[str, ...]:
        """The distinct labels, sorted."""
        return tuple(np.unique(self.labels[self.labelled]).tolist())

    def count_units_per_class(self, units: StringArray) -> dict[str, int]:
        """Return the number of distinct `units` (recordings or groups) in each class."""
        return {name: len(np.unique(units[self.labels == name])) for name in self.classes}

    def average_by_recording(self, values: Samples) -> tuple[Samples, StringArray, StringArray]:
        """Return each recording's mean of `values` (over any time axis too), label and name."""
        values = values.mean(axis=2, keepdims=True) if values.ndim == 3 else values
        names, first_indices, recording_indices = np.unique(
            self.recordings, return_index=True, return_inverse=True
        )
        chunks = np.split(
            values[np.argsort(recording_indices)], np.cumsum(np.bincount(recording_indices))[:-1]
        )
        return np.stack([chunk.mean(axis=0) for chunk in chunks]), self.labels[first_indices], names

    def split_folds(self, units: StringArray, fold_count: int, seed: int) -> list[Mask]:
        """Return a test mask for each of up to `fold_count` stratified folds. No unit is split."""
        from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

        labels, labelled_units = self.labels[self.labelled], units[self.labelled]
        unique_units = np.unique(labelled_units)
        if len(unique_units) <= fold_count:
            return [units == unit for unit in unique_units]
        fold_count = min(fold_count, max(self.count_units_per_class(units).values(), default=0))
        splitter_class = (
            StratifiedKFold if len(unique_units) == len(labelled_units) else StratifiedGroupKFold
        )
        with warnings.catch_warnings():
            # scikit-learn warns of a class too small to be in every fold, which is fine here.
            warnings.simplefilter("ignore", UserWarning)
            splitter = splitter_class(max(fold_count, 2), shuffle=True, random_state=seed)
            test_units = [
                labelled_units[test] for _, test in splitter.split(labels, labels, labelled_units)
            ]
        return [np.isin(units, fold_units) for fold_units in test_units if len(fold_units)]

    def select_validation_rows(self, seed: int) -> Mask | None:
        """Return the early-stopping validation mask, or None if a class has too few recordings."""
        for units in self.groups, self.recordings:
            if min(self.count_units_per_class(units).values()) >= VALIDATION_FOLD_COUNT:
                return self.split_folds(units, VALIDATION_FOLD_COUNT, seed)[0]
        return None


def check_classes(
    location: str, labels: list[str], *, scored: bool, unit: str = "recording"
) -> None:
    """Raise `InputError` unless `labels` has 2 to `MAX_CLASS_COUNT` classes.

    If `scored`, each class must also occur twice. `location` and `unit` are for the message.
    """
    names, counts = np.unique([label for label in labels if label], return_counts=True)
    if len(names) < 2:
        description = f"only one class, {names[0]}" if len(names) else "no labels"
        raise InputError(f"{location}: there is {description}; a model needs two classes or more")
    if len(names) > MAX_CLASS_COUNT:
        raise InputError(
            f"{location}: {len(names)} different labels; the maximum is {MAX_CLASS_COUNT}"
        )
    if scored and counts.min() == 1:
        raise InputError(
            f"{location}: only one {unit} of class {', '.join(names[counts == 1])}, "
            "so it cannot be used for both training and testing; add another"
            + ", or train without a score (--folds 0)"
            * (unit == "recording")
        )
