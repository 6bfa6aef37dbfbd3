"""Selects a reader by file signature or suffix. Each reader and its library is imported lazily."""

import stat
from importlib import import_module
from itertools import islice
from pathlib import Path

from motord_drivers.errors import InputError
from motord_drivers.files import limits
from motord_drivers.files.contents import FileContents
from motord_drivers.files.text.grid import iter_lines
from motord_drivers.files.unsupported import reject_unsupported_format

ZIP_MAGIC = b"PK\x03\x04"
_READER_BY_MAGIC = {
    (b'{"motord_recording"',): "native",
    (b"RIFF", b"RIFX", b"RF64"): "wav",
    (b"\x93NUMPY",): "npy",
    (b"MATLAB 5", b"MATLAB 7"): "mat",
    (b"\x89HDF\r\n\x1a\n",): "hdf5",
    (b"TDSm",): "tdms",
    (b"AG01", b"AG03", b"AG10", b"RG01", b"RG03"): "infiniivision",
    (ZIP_MAGIC,): "xlsx",
}
_READER_BY_SUFFIX = {".cfg": "comtrade", ".cff": "comtrade", ".mat": "mat"}
NON_RECORDING_SUFFIXES = {
    *(".hdr", ".inf", ".tdms_index"),
    *(".htm", ".html", ".jpeg", ".jpg", ".json", ".md", ".onnx", ".pdf", ".png", ".toml"),
}
"""Companion files and documents, which are skipped in a directory of recordings."""


def read_signature(path: Path) -> bytes:
    """Return the first 32 bytes. Raise `InputError` for an empty, oversized or non-regular file."""
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise InputError("this is a directory, pipe or device, not a file")
    if not status.st_size:
        raise InputError("the file is empty")
    limits.check_size(status.st_size, limits.MAX_STREAMED_BYTES)
    with path.open("rb") as file:
        return file.read(32)


def read_contents(path: Path) -> FileContents:
    """Detect the format of `path`, and open it with that format's reader."""
    signature = read_signature(path)
    suffix = path.suffix.lower()
    reader = next(
        (name for magic, name in _READER_BY_MAGIC.items() if signature.startswith(magic)), None
    )
    if reader in (None, "xlsx"):
        reject_unsupported_format(path)
    if reader == "xlsx" and suffix == ".npz":
        reader = "npz"
    if not reader and suffix == ".dat":
        for config in (path.with_suffix(".cfg"), path.with_suffix(".CFG")):
            if config.is_file():
                return read_contents(config)
    reader = reader or _READER_BY_SUFFIX.get(suffix)
    if not reader:
        is_labview = any(
            "labview measurement" in line.lower() for line in islice(iter_lines(path), 10)
        )
        reader = "lvm" if is_labview else "delimited"
    module = import_module(f"{__package__}.{reader}")
    contents: FileContents = module.read_file(path)
    return contents
