"""Lists a directory's recordings, each with the companion file that completes it."""

import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from motord_drivers.errors import InputError
from motord_drivers.files.formats.detect import NON_RECORDING_SUFFIXES

MAX_FILE_COUNT = 20_000
TEMPORARY_SUFFIXES = {".tmp", ".part", ".partial", ".filepart", ".crdownload"}
METADATA_NAMES = {"thumbs.db", "desktop.ini"}


@dataclass(frozen=True, slots=True)
class ListedRecording:
    paths: tuple[Path, ...]
    """The recording's file, then a COMTRADE configuration's data file if it exists."""
    signature: str
    """The size and modification time of each of `paths`."""
    size_bytes: int
    modified_unix_s: float

    def has_changed(self) -> bool:
        """Return whether a file was modified or deleted since it was listed."""
        try:
            return _format_signature([path.stat() for path in self.paths]) != self.signature
        except OSError:
            return True

    def compute_digest(self) -> str:
        """Return a hash of the contents, which a repeated download leaves unchanged."""
        digest = hashlib.blake2b(digest_size=16)
        for path in self.paths:
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
        return digest.hexdigest()


def list_directory(directory: Path) -> dict[str, ListedRecording]:
    """Return the recordings in `directory` by name. Raises `OSError` or `InputError`.

    A name's bytes that are not UTF-8 are escaped, so that it can be stored and published.
    """
    stats: dict[Path, os.stat_result] = {}
    with os.scandir(directory) as entries:
        for entry_count, entry in enumerate(entries, 1):
            if entry_count > MAX_FILE_COUNT:
                raise InputError(f"it has more than the limit of {MAX_FILE_COUNT:,} files")
            with suppress(FileNotFoundError):
                if entry.is_file() and not _is_ignored(path := Path(entry.path)):
                    stats[path] = entry.stat()
    data_paths = {path.stem: path for path in stats if path.suffix.lower() == ".dat"}
    config_stems = {path.stem for path in stats if path.suffix.lower() == ".cfg"}
    recordings = {}
    for path in stats:
        suffix, paths = path.suffix.lower(), [path]
        if suffix == ".dat" and path.stem in config_stems:
            continue
        if suffix == ".cfg" and path.stem in data_paths:
            paths.append(data_paths[path.stem])
        file_stats = [stats[member] for member in paths]
        recordings[os.fsencode(path.name).decode(errors="backslashreplace")] = ListedRecording(
            tuple(paths),
            _format_signature(file_stats),
            sum(stat.st_size for stat in file_stats),
            max(stat.st_mtime for stat in file_stats),
        )
    return recordings


def _format_signature(file_stats: list[os.stat_result]) -> str:
    return ",".join(f"{stat.st_size}@{stat.st_mtime_ns}" for stat in file_stats)


def _is_ignored(path: Path) -> bool:
    suffix = path.suffix.lower()
    return (
        path.name.startswith((".", "~"))
        or path.name.lower() in METADATA_NAMES
        or suffix in TEMPORARY_SUFFIXES
        or suffix in NON_RECORDING_SUFFIXES
    )
