"""The size check that zip-based formats share."""

import zipfile
from pathlib import Path

from motord_drivers.files import limits


def check_unpacked_size(path: Path) -> None:
    """Raise `InputError` if the zip archive's uncompressed size exceeds `MAX_LOADED_BYTES`.

    The listed sizes are reliable, because zipfile never decompresses past them.
    """
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    limits.check_size(size, limits.MAX_LOADED_BYTES, "unpacked, the file")
