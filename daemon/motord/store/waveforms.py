"""Saves the waveform around each new alarm, as a recording that `analyze` reads."""

import logging
import re
import threading
import time
import zlib
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import NamedTuple, Protocol

from motord.store.database import get_disk_space
from motord_drivers.errors import InputError
from motord_drivers.signals import Role
from motord_drivers.source import Block

# Timeout for the end of a waveform to arrive, in case its source has stopped.
COMPLETION_TIMEOUT_S = 2.5
SUFFIX = ".motord"

log = logging.getLogger(__name__)


class PendingWaveform(Protocol):
    """A segment of one source's signal, whose end may not have arrived yet."""

    @property
    def source(self) -> str: ...

    @property
    def rate_hz(self) -> float: ...

    @property
    def roles(self) -> tuple[Role, ...]: ...

    def is_complete(self) -> bool: ...

    def read_waveform(self) -> Block | None:
        """Return the samples, or None if they are no longer in the ring buffer."""


class PendingCapture(NamedTuple):
    waveforms: Sequence[PendingWaveform]
    context: str
    """JSON for each file's first line: the motor, its baseline and the alarm."""


class WaveformSaver:
    """Writes captures on a background thread.

    It copies one waveform at a time from the ring buffers, so memory does not grow with alarms.
    """

    def __init__(self, capture_directory: Path, quota_bytes: int) -> None:
        self.quota_bytes = quota_bytes
        self._capture_directory = capture_directory
        self._jobs: SimpleQueue[tuple[str, PendingWaveform, str | None, float] | None] = (
            SimpleQueue()
        )
        self._protected: dict[tuple[str, str], tuple[str, ...]] = {}
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._process_jobs, name="captures", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Save the available part of each pending waveform, then stop the thread."""
        self._stopping.set()
        self._jobs.put(None)
        self._thread.join(5.0)

    def request_capture(
        self,
        timestamp: str,
        motor: str,
        fault: str,
        waveforms: Sequence[PendingWaveform],
        context: str | None = None,
    ) -> tuple[str, ...]:
        """Queue `waveforms` for saving, and return the names that their files will have."""
        names = []
        for waveform in waveforms if self.quota_bytes else ():
            names.append(_build_file_name(timestamp, motor, fault, waveform.source))
            self._jobs.put((names[-1], waveform, context, time.monotonic() + COMPLETION_TIMEOUT_S))
        return tuple(names)

    def protect_captures(self, motor: str, fault: str, names: tuple[str, ...]) -> None:
        """Exempt the files `names` from eviction, replacing this alarm's previous set."""
        # Copy on write, because the background thread reads it.
        self._protected = self._protected | {(motor, fault): names}

    def get_capture_path(self, name: str) -> Path | None:
        """Return the path of the capture `name`, or None if it is not a valid, existing capture."""
        is_valid_name = re.fullmatch(rf"[\w-]{{1,200}}\{SUFFIX}", name, re.ASCII)
        path = self._capture_directory / name
        return path if is_valid_name and path.is_file() and not path.is_symlink() else None

    def _process_jobs(self) -> None:
        file_sizes: dict[str, int] | None = None
        while job := self._jobs.get():
            name, waveform, context, deadline_s = job
            while not waveform.is_complete() and time.monotonic() < deadline_s:
                if self._stopping.wait(0.02):
                    break
            try:
                file_sizes = self._list_file_sizes() if file_sizes is None else file_sizes
                self._save_waveform(name, waveform, context, file_sizes)
            except (OSError, InputError) as error:
                log.warning("the waveform %s was not saved: %s", name, error)

    def _list_file_sizes(self) -> dict[str, int]:
        """Return the size in bytes of each saved capture by name, oldest first."""
        self._capture_directory.mkdir(0o750, exist_ok=True)
        files = sorted(
            (path.stat().st_mtime, path) for path in self._capture_directory.glob(f"*{SUFFIX}")
        )
        return {path.name: path.stat().st_size for _, path in files}

    def _evict_captures(self, required_bytes: int, file_sizes: dict[str, int]) -> None:
        """Delete captures until `required_bytes` fit in the quota and on the disk.

        The oldest of the motor and fault with the most captures goes first. Those of active alarms
        are never deleted. Raises `InputError` if too little can be freed.
        """
        over_quota = sum(file_sizes.values()) + required_bytes - self.quota_bytes
        excess_bytes = max(
            over_quota, required_bytes - get_disk_space(self._capture_directory).available_bytes
        )
        if excess_bytes <= 0:
            return
        protected = {name for names in self._protected.values() for name in names}
        groups = {name: name.partition("-")[2] for name in file_sizes if name not in protected}
        if sum(file_sizes[name] for name in groups) < excess_bytes:
            raise InputError(
                f"its {required_bytes} bytes exceed the free space on the disk "
                "or in storage.captures_mb"
            )
        counts = Counter(groups.values())
        while excess_bytes > 0:
            oldest = max(groups, key=lambda name: counts[groups[name]])
            counts[groups.pop(oldest)] -= 1
            (self._capture_directory / oldest).unlink(missing_ok=True)
            excess_bytes -= file_sizes.pop(oldest)

    def _save_waveform(
        self, name: str, waveform: PendingWaveform, context: str | None, file_sizes: dict[str, int]
    ) -> None:
        from motord_drivers.files import RecordingWriter

        block = waveform.read_waveform()
        if block is None:
            raise InputError("its samples are no longer in the ring buffer")
        size_bytes = block.samples.nbytes + len(context or "") + 1024
        if size_bytes > self.quota_bytes:
            raise InputError(
                f"its {size_bytes} bytes exceed storage.captures_mb = {self.quota_bytes / 1e6:g}"
            )
        self._evict_captures(size_bytes, file_sizes)
        temporary_path = self._capture_directory / "unfinished"
        try:
            with RecordingWriter(
                temporary_path, waveform.rate_hz, waveform.roles, capture=context
            ) as writer:
                writer.write(block.samples)
            temporary_path.replace(self._capture_directory / name)
        finally:
            with suppress(OSError):
                temporary_path.unlink()
        file_sizes[name] = size_bytes


def _build_file_name(timestamp: str, *names: str) -> str:
    """Return a capture file name that is safe on any file system and in a shell.

    If sanitising changes any of `names`, a checksum is appended to avoid collisions.
    """
    parts = [re.sub(r"[^A-Za-z0-9_-]+", "_", name)[:40] for name in names]
    if parts != list(names):
        parts.append(f"{zlib.crc32('/'.join(names).encode()):08x}")
    return "-".join([re.sub(r"\W", "", timestamp), *parts]) + SUFFIX
