"""Reads MATLAB files, including Simulink logs. SciPy parses versions up to 7, and h5py 7.3."""

import math
import struct
import warnings
import zlib
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.io import matlab

from motord_drivers.files import limits
from motord_drivers.files.contents import FileContents, wrap_library_errors
from motord_drivers.files.formats.arrays import MatlabInstance, build_contents_from_arrays

_HEADER_BYTES = 128
_MATRIX, _COMPRESSED = 14, 15
_VALUE_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
_SPARSE_CLASS, _OPAQUE_CLASS = 5, 17
_CONTAINER_CLASSES = {1, 2, 3, 16, _OPAQUE_CLASS}  # cell, struct, object, function
_MAX_ELEMENT_COUNT = 100_000
_INFLATE_BYTES = 2**14
_NON_SIGNAL_CLASSES = {
    "string",
    "datetime",
    "duration",
    "categorical",
    "function_handle",
    "function_handle_workspace",
}
_DEFAULT_EXPORT_HINT = "t = ...; ia = ...; save('motor.mat', 't', 'ia')"
_EXPORT_HINTS = {
    "timeseries": "t = {0}.Time; i = squeeze({0}.Data); save('motor.mat', 't', 'i')",
    "table": "s = table2struct({0}, 'ToScalar', true); save('motor.mat', 's')",
}


def read_file(path: Path) -> FileContents:
    """Load a MATLAB file's numeric variables as columns, with notes on unreadable objects."""
    limits.check_size(path.stat().st_size, limits.MAX_LOADED_BYTES)
    with wrap_library_errors("MATLAB"), path.open("rb") as file:
        version, _ = matlab.matfile_version(file)
        if version == 2:
            from motord_drivers.files.formats import mat_hdf5

            variables = mat_hdf5.load_variables(file)
        else:
            objects = _check_structure(memoryview(path.read_bytes())) if version == 1 else {}
            with warnings.catch_warnings(action="ignore"):  # about duplicate names
                loaded = matlab.loadmat(file, simplify_cells=True)
            # SciPy loses the names of objects, and all of them but the last.
            variables = {k: v for k, v in loaded.items() if not isinstance(v, matlab.MatlabOpaque)}
            variables |= objects
        named_values = list(_flatten_variable("", variables))
    unreadable_notes = [
        f"{name} is a MATLAB {value.class_name}, which only MATLAB can read; save its numbers as "
        f"arrays, as in: {_EXPORT_HINTS.get(value.class_name, _DEFAULT_EXPORT_HINT).format(name)}"
        for name, value in named_values
        if isinstance(value, MatlabInstance) and value.class_name not in _NON_SIGNAL_CLASSES
    ]
    arrays = [(name, value) for name, value in named_values if isinstance(value, np.ndarray)]
    contents = build_contents_from_arrays("MATLAB", arrays, unreadable_notes)
    skipped_notes = [
        f"{name} is a MATLAB {value.class_name}, and is not read"
        for name, value in named_values
        if isinstance(value, MatlabInstance) and value.class_name in _NON_SIGNAL_CLASSES
    ]
    return replace(contents, notes=[*skipped_notes, *contents.notes])


def _check_structure(data: memoryview) -> dict[str, MatlabInstance]:
    """Validate a version 5 to 7 file, and return its variables that are objects.

    SciPy trusts the sizes and types in a file, and wrong ones exhaust memory or crash Python.
    """
    objects: dict[str, MatlabInstance] = {}
    byte_order = "<" if bytes(data[126:128]) == b"IM" else ">"
    unpacked_bytes = 0
    for element_type, body in _iter_elements(data[_HEADER_BYTES:], byte_order):
        if element_type != _COMPRESSED:
            objects |= _check_matrix(body, byte_order)
            continue
        inflater, unpacked = zlib.decompressobj(), bytearray()
        for start in range(0, len(body), _INFLATE_BYTES):
            unpacked += inflater.decompress(body[start : start + _INFLATE_BYTES])
            (declared_bytes,) = struct.unpack_from(f"{byte_order}4xI", unpacked)
            size = unpacked_bytes + max(declared_bytes, len(unpacked))
            limits.check_size(size, limits.MAX_LOADED_BYTES, "unpacked, the file")
        unpacked_bytes += len(unpacked)
        for _, matrix in _iter_elements(memoryview(unpacked), byte_order):
            objects |= _check_matrix(matrix, byte_order)
    return objects


def _iter_elements(data: memoryview, byte_order: str) -> Iterator[tuple[int, memoryview]]:
    """Yield the type code and body of each MAT data element in `data`."""
    offset = 0
    while offset + 8 <= len(data):
        element_type, size = struct.unpack_from(f"{byte_order}II", data, offset)
        if small_size := element_type >> 16:
            yield element_type & 0xFFFF, data[offset + 4 : offset + 4 + small_size]
            offset += 8
            continue
        if offset + 8 + size > len(data):
            raise ValueError("it is truncated")
        yield element_type, data[offset + 8 : offset + 8 + size]
        offset += 8 + size + (0 if element_type == _COMPRESSED else -size % 8)


def _check_matrix(data: memoryview, byte_order: str) -> dict[str, MatlabInstance]:
    """Validate a matrix element recursively. Return {name: instance} if it is an object, or {}."""
    if not data:
        return {}
    elements = list(islice(_iter_elements(data, byte_order), _MAX_ELEMENT_COUNT))
    flags, _ = struct.unpack(f"{byte_order}II", elements[0][1])
    array_class, is_complex = flags & 0xFF, bool(flags & 0x800)
    is_container = array_class in _CONTAINER_CLASSES
    if (
        not is_container
        and len(elements) != (6 if array_class == _SPARSE_CLASS else 4) + is_complex
    ):
        raise ValueError("a variable is incomplete")
    if array_class not in (_SPARSE_CLASS, _OPAQUE_CLASS):
        count = math.prod(
            abs(int(n)) for n in np.frombuffer(elements[1][1], f"{byte_order}i4")[:32]
        )
        if count > len(data) or len(elements) == _MAX_ELEMENT_COUNT:
            raise ValueError("a variable is larger than the file, or has too many parts")
    for element_type, body in elements:
        if element_type == _MATRIX and is_container:
            _check_matrix(body, byte_order)
        elif element_type not in _VALUE_TYPES:
            raise ValueError(f"{element_type} is not a type of value")
    if array_class != _OPAQUE_CLASS:
        return {}
    name, _, class_name = (_decode_text(bytes(body)) for _, body in elements[1:4])
    return {name: MatlabInstance(class_name)}


def _flatten_variable(name: str, value: Any) -> Iterator[tuple[str, NDArray[Any] | MatlabInstance]]:
    """Yield (qualified name, value) for each array and object nested in `value`."""
    prefix = f"{name}." if name else ""
    if isinstance(value, matlab.MatlabOpaque):
        texts = [part for part in value.flat[0] if isinstance(part, bytes | str)]
        yield name, MatlabInstance(_decode_text(texts[-1]) if texts else "object")
    elif isinstance(value, matlab.mat_struct):
        yield from _flatten_variable(name, vars(value))
    elif isinstance(value, dict) and {"values", "label"} <= value.keys():
        # One signal of a Simulink scope, named by its line or else by its axes' title.
        titles = (value["label"], value.get("title"))
        label = next((t.strip("<> ") for t in titles if isinstance(t, str) and t.strip()), "")
        scope = prefix[:-1].rpartition(".")[0]
        yield from _flatten_variable(
            f"{scope}.{label}".lstrip(".") if label else name, value["values"]
        )
    elif isinstance(value, dict):
        for key, field in value.items():
            if not key.startswith("_"):
                yield from _flatten_variable(prefix + key, field)
    elif isinstance(value, list) or (isinstance(value, np.ndarray) and value.dtype == object):
        for number, item in enumerate(value if isinstance(value, list) else value.flat, 1):
            if isinstance(item, dict | matlab.mat_struct):
                yield from _flatten_variable(f"{name}({number})", item)
            elif not np.isscalar(item):
                yield from _flatten_variable(f"{name} cell {number}", item)
    elif isinstance(value, np.ndarray | int | float):
        yield name, np.asarray(value)
    elif isinstance(value, MatlabInstance):
        yield name, value


def _decode_text(stored: bytes | str) -> str:
    return stored if isinstance(stored, str) else stored.decode("ascii", "replace")
