"""Loads a feature table with one example per row."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from motord_drivers.errors import InputError
from motord_drivers.files import read_table
from motord_models.training.datasets.examples import Examples, check_classes

MAX_ROW_COUNT, MAX_COLUMN_COUNT = 20_000, 2000


def load_table(
    path: Path, label: str, group: str | None = None, drop: Sequence[str] = ()
) -> tuple[Examples, list[str]]:
    """Return the table's examples, and notes on the columns and rows that were skipped.

    Every numeric column is a feature, except `label`, `group`, `drop` and row counters.
    """
    table = read_table(path)
    excluded_indices = {
        table.get_column_index(name) for name in (label, *filter(None, [group]), *drop)
    }
    feature_names = [
        name for index, name in enumerate(table.names) if index not in excluded_indices
    ]
    if len(table) > MAX_ROW_COUNT or len(feature_names) > MAX_COLUMN_COUNT:
        raise InputError(
            f"{path}: {len(table):,} rows and {len(feature_names):,} features; "
            f"at most {MAX_ROW_COUNT:,} rows and {MAX_COLUMN_COUNT:,} features are supported"
        )
    columns, notes = [], []
    for name in feature_names:
        if table.infer_cell_type(name) != "number":
            notes.append(f"Column {name} is left out: it holds no numbers.")
        elif len(values := table.parse_numbers(name)) > 20 and (np.diff(values) == 1).all():
            notes.append(f"Column {name} is left out: it counts the rows.")
        else:
            columns.append(values)
    if not columns:
        raise InputError(f"{path}: no column of numbers is left to learn from")
    inputs = np.stack(columns, axis=1)
    row_locations = np.array(
        [table.locate_row(row).rpartition(": ")[2] for row in range(len(table))]
    )
    labels = np.char.strip(table.get_cells(label))
    groups = np.char.strip(table.get_cells(group)) if group else row_locations
    is_complete = (np.abs(inputs) < 1e18).all(axis=1) & (labels != "") & (groups != "")
    if not is_complete.all():
        first_location = row_locations[~is_complete][0]
        notes.append(
            f"{np.sum(~is_complete)} rows with an empty cell are left out, first {first_location}."
        )
    check_classes(str(path), labels[is_complete].tolist(), scored=True, unit="row")
    no_features, not_augmented = np.empty((len(table), 0), np.float32), np.zeros(len(table), bool)
    examples = Examples(
        inputs.astype(np.float32), labels, row_locations, groups, no_features, not_augmented
    )
    return examples[is_complete], notes
