"""NumPy's .npz archive of named arrays."""

from pathlib import Path

import numpy as np

from motord_drivers.files.contents import FileContents, wrap_library_errors
from motord_drivers.files.formats.archive import check_unpacked_size
from motord_drivers.files.formats.arrays import build_contents_from_arrays


def read_file(path: Path) -> FileContents:
    with wrap_library_errors("npz"):
        check_unpacked_size(path)
        with np.load(path, allow_pickle=False) as archive:
            arrays = {name: np.asarray(archive[name]) for name in archive}
    return build_contents_from_arrays("npz", arrays.items())
