"""Reads the numeric datasets of an HDF5 file, with the units and rate in their attributes."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from motord_drivers.errors import InputError
from motord_drivers.files import limits
from motord_drivers.files.contents import FileContents, wrap_library_errors
from motord_drivers.files.formats.arrays import build_contents_from_arrays
from motord_drivers.files.formats.mat_hdf5 import check_stored_locally, get_text_attribute

UNIT_ATTRIBUTES = "unit", "units", "Unit", "Units"


def read_file(path: Path) -> FileContents:
    """Load the longest datasets as columns. A group's name is a prefix, like a struct's."""
    limits.check_size(path.stat().st_size, limits.MAX_LOADED_BYTES)
    with wrap_library_errors("HDF5"), path.open("rb") as stream, h5py.File(stream, "r") as file:
        datasets = _list_datasets(file)
        total_bytes = sum(dataset.nbytes for dataset in datasets)
        limits.check_size(total_bytes, limits.MAX_LOADED_BYTES, "unpacked, the file")
        row_count = max((max(dataset.shape, default=0) for dataset in datasets), default=0)
        arrays = [array for dataset in datasets for array in _iter_named_arrays(dataset)]
        # The attributes of shorter datasets describe other sample rates.
        attributes = {
            attribute
            for dataset in datasets
            if row_count in dataset.shape
            for attribute in _iter_numeric_attributes(dataset)
        }
    arrays += [(key, np.array(value)) for key, value in sorted(attributes)]
    return build_contents_from_arrays("HDF5", arrays)


def _list_datasets(file: Any) -> list[Any]:
    """Return the non-empty datasets. `visit` follows no soft or external link."""
    names: list[str] = []

    def add_name(name: str) -> bool | None:
        names.append(name)
        return len(names) > limits.MAX_MATLAB_ARRAYS or None

    if file.visit(add_name):
        raise InputError(f"it has more than the limit of {limits.MAX_MATLAB_ARRAYS:,} arrays")
    nodes = (file[name] for name in names)
    return [node for node in nodes if isinstance(node, h5py.Dataset) and node.size]


def _iter_named_arrays(dataset: Any) -> Iterator[tuple[str, NDArray[Any]]]:
    """Yield (heading, values) for a numeric `dataset`, or for each field of a compound one."""
    check_stored_locally(dataset)
    name = dataset.name[1:].replace("/", ".")
    for field in dataset.dtype.names or ():
        if dataset.dtype[field].base.kind in "fiu":
            yield f"{name}.{field}", np.asarray(dataset[field])
    if dataset.dtype.kind in "fiu":
        unit = next(filter(None, (get_text_attribute(dataset, key) for key in UNIT_ATTRIBUTES)), "")
        yield f"{name} ({unit})" if unit else name, np.asarray(dataset[()])


def _iter_numeric_attributes(node: Any) -> Iterator[tuple[str, float]]:
    """Yield the scalar attributes of `node` and of the groups that contain it."""
    for key in node.attrs:
        attribute = node.attrs.get_id(key)
        if attribute.shape in ((), (1,)) and attribute.dtype.kind in "fiu":
            yield key, float(np.asarray(node.attrs[key]).item())
    if node.name != "/":
        yield from _iter_numeric_attributes(node.parent)
