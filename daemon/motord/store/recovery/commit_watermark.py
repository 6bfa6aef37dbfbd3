"""The commit watermark (`state.ledger`): the counters and outbox positions after each commit.

SQLite accepts a truncated WAL, or an older copy of its file, as current. The watermark reveals what
is missing. It is overwritten in place and not synced, which costs one block per kernel writeback.
It is therefore exact until the machine reboots, and is trusted for `seq` only until then: restoring
or cloning a disk image also involves a reboot.
"""

import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError
from pydantic_core import to_json

from motord.store.recovery.checksummed_records import (
    BLOCK_BYTES,
    decode_record,
    encode_record,
    open_for_overwrite,
    sync_directory,
)
from motord.store.schema import FORMAT_VERSION, StoredOutboxPosition, StoredWatermark

BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


class CommitWatermark:
    def __init__(self, state_directory: Path) -> None:
        self._path = state_directory / "state.ledger"
        # The marker exists while the watermark covers every published seq. Unlinking works even
        # on a disk that accepts no data, and no copy has the marker's inode and ctime.
        self._marker = state_directory / "state.in-step"
        self._origin: str | None = None
        self.previous = self._read_record()
        """The record that the previous run wrote, or None."""
        self.is_current = bool(self.previous and self._is_record_current(self.previous))
        """Whether no verdict can have been published after `previous` was written."""
        has_wal = (state_directory / "state.db-wal").exists()
        self.had_marker = self._marker.exists()
        self.has_only_marker = self.had_marker and not (self._path.exists() or has_wal)
        """How format 1 indicated a clean shutdown, with every seq in its database."""

    def write_record(
        self, outboxes: Mapping[str, StoredOutboxPosition], counters: Iterable[str], closed: bool
    ) -> None:
        """Overwrite the watermark, and fsync it if `closed`. On an I/O error, remove the marker.

        `counters` are encoded JSON object members, so that no motor's counters are encoded twice.
        """
        try:
            if self._origin is None:
                self._marker.unlink(missing_ok=True)
                self._marker.touch(0o640)
                self._origin = self._compute_origin()
            header = {"format_version": FORMAT_VERSION, "origin": self._origin, "closed": closed}
            json = to_json(header | {"outboxes": outboxes})
            line = encode_record(b'%b,"counters":{%b}}' % (json[:-1], ",".join(counters).encode()))
            with open_for_overwrite(self._path) as file:
                file.write(line.ljust(-(-len(line) // BLOCK_BYTES) * BLOCK_BYTES))
                file.flush()
                if closed:
                    os.fsync(file)
        except OSError:
            self._origin = None
            with suppress(OSError):
                self._marker.unlink()
                sync_directory(self._path.parent)

    def _read_record(self) -> StoredWatermark | None:
        with suppress(OSError, ValidationError):
            if json := decode_record(self._path.read_bytes().partition(b"\n")[0]):
                return StoredWatermark.model_validate_json(json)
        return None

    def _is_record_current(self, record: StoredWatermark) -> bool:
        """Return whether `record` was written during this boot, and is not a restored copy."""
        try:
            file_stat, origin = self._path.stat(), self._compute_origin()
        except OSError:
            return False
        # A copy can preserve the mtime, but not the ctime.
        is_original = sys.platform == "win32" or file_stat.st_mtime_ns == file_stat.st_ctime_ns
        return is_original and origin == record.origin and (record.closed or BOOT_ID.exists())

    def _compute_origin(self) -> str:
        """Return a fingerprint of the boot id and the marker's device, inode, ctime and mtime."""
        boot_id = BOOT_ID.read_text().strip() if BOOT_ID.exists() else ""
        marker_stat = self._marker.stat()
        return (
            f"{boot_id}/{marker_stat.st_dev}/{marker_stat.st_ino}/"
            f"{marker_stat.st_ctime_ns}/{marker_stat.st_mtime_ns}"
        )
