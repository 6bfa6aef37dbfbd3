"""Reads MATLAB 7.3 files, which are HDF5, with h5py, into the structures that SciPy returns."""

from typing import Any, BinaryIO

import h5py
import numpy as np

from motord_drivers.errors import InputError
from motord_drivers.files import limits
from motord_drivers.files.formats.arrays import MatlabInstance

_NUMERIC_CLASSES = {
    "double",
    "single",
    "logical",
    *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)),
}


def load_variables(stream: BinaryIO) -> dict[str, Any]:
    with h5py.File(stream, "r") as file:
        # The first pass only sums sizes, so that an oversized file is rejected before loading.
        Hdf5VariableReader(file, loads_data=False).read_fields(file)
        return Hdf5VariableReader(file, loads_data=True).read_fields(file)


class Hdf5VariableReader:
    """Reads variables recursively within size limits. Without `loads_data` it only checks them."""

    def __init__(self, file: Any, loads_data: bool) -> None:
        self._file, self._loads_data = file, loads_data
        self._total_bytes = self._node_count = 0

    def read_fields(self, group: Any) -> dict[str, Any]:
        # MATLAB keeps its own tables under names that start with #, and makes no other links.
        names = (name for name in group if not name.startswith("#"))
        hard_link_names = (
            name for name in names if isinstance(group.get(name, getlink=True), h5py.HardLink)
        )
        return {name: self._read_node(group[name]) for name in hard_link_names}

    def _read_node(self, node: Any) -> Any:
        """Convert an HDF5 `node` to an array, string, list, dict or `MatlabInstance`, or None."""
        self._node_count += 1
        if self._node_count > limits.MAX_MATLAB_ARRAYS:
            raise InputError(f"it has more than the limit of {limits.MAX_MATLAB_ARRAYS:,} arrays")
        class_name = _get_matlab_class(node)
        if "MATLAB_sparse" in node.attrs or node.attrs.get("MATLAB_empty"):
            return None
        if class_name not in (*_NUMERIC_CLASSES, "", "char", "cell", "struct"):
            return MatlabInstance(class_name)
        if isinstance(node, h5py.Group):
            fields = self.read_fields(node)
            if not fields or any(_get_matlab_class(node[name]) for name in fields):
                return fields
            # In an array of structs, each field is a list, with no class of its own.
            return [
                dict(zip(fields, field_values, strict=True))
                for field_values in zip(*fields.values(), strict=True)
            ]
        check_stored_locally(node)
        self._total_bytes += node.nbytes
        limits.check_size(self._total_bytes, limits.MAX_LOADED_BYTES, "unpacked, the file")
        if h5py.check_ref_dtype(node.dtype):
            return [self._read_node(self._file[reference]) for reference in node[()].flat]
        if not self._loads_data:
            return None
        values = np.asarray(node[()])
        if class_name == "char":
            return values.T.astype("<u2").tobytes().decode("utf-16-le", "replace")
        return values.T


def check_stored_locally(dataset: Any) -> None:
    if dataset.external or dataset.is_virtual:
        raise ValueError("a variable is stored in another file")


def get_text_attribute(node: Any, key: str) -> str:
    text = node.attrs.get(key, "")
    return text.decode(errors="replace") if isinstance(text, bytes) else str(text)


def _get_matlab_class(node: Any) -> str:
    return get_text_attribute(node, "MATLAB_class")
