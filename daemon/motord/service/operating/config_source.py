"""Reads the service's config file, and keeps a copy of the last config that ran."""

import logging
import os
from contextlib import suppress
from pathlib import Path

from motord.config import Config
from motord.config.loading import (
    SYSTEM_STATE_DIR,
    is_system_config,
    list_candidate_state_dirs,
    parse_config,
    read_config_text,
)
from motord_drivers.errors import InputError

FALLBACK_CONFIG_REASON = "the config file was refused, so the last working config is in use"

log = logging.getLogger(__name__)


class ConfigSource:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._text: str | None = None
        """The text that `load_config` read last."""
        self._copy_name = f"last-working-{path.name}"

    def load_config(self) -> Config:
        """Read and validate the config file. Raises `InputError`."""
        self._text = None
        self._text = read_config_text(self.path)
        return parse_config(self.path, self._text)

    def load_fallback_config(self) -> Config | None:
        """Return the last config that ran, or None if it has no usable copy or is unchanged."""
        for directory in list_candidate_state_dirs(self.path):
            with suppress(InputError):
                if (text := read_config_text(directory / self._copy_name)) != self._text:
                    return parse_config(self.path, text)
        return None

    def save_working_copy(self, state_directory: Path) -> None:
        """Atomically store the text that `load_config` read last. A failure is only logged."""
        assert self._text is not None
        directories = {state_directory}
        if is_system_config(self.path):
            # This copy is found even if the error is in the value of `state_dir`.
            directories.add(Path(SYSTEM_STATE_DIR))
        for directory in directories:
            path = directory / self._copy_name
            try:
                _replace_file(path, self._text.encode())
            except OSError as error:
                log.warning("cannot store the working config as %s: %s", path, error.strerror)


def _replace_file(path: Path, content: bytes) -> None:
    """Replace `path` unless it has `content`. A power failure leaves the old or the new file."""
    with suppress(FileNotFoundError):
        if path.read_bytes() == content:
            return
    temporary_path = path.with_name(f"{path.name}.tmp")
    with temporary_path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    temporary_path.replace(path)
