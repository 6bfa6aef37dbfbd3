"""A replica (`state.spare`) of the alarms, baselines and other key-value state.

It is an append-only log in a preallocated file outside the database.
"""

import json
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from motord.store.recovery.checksummed_records import (
    decode_record,
    encode_record,
    open_for_overwrite,
    sync_directory,
    write_blocks,
)

# Preallocated space for the changes that occur while the disk is full.
HEADROOM_BYTES = 64_000


class StateRow(NamedTuple):
    record_type: str
    name: str
    json: str | None
    """None for a deleted record (a tombstone)."""
    revision: int
    """Of two copies of a record, the one with the higher revision is newer."""


class StateReplica:
    def __init__(self, state_directory: Path) -> None:
        self._path = state_directory / "state.spare"
        self._end_offset = self._allocated_bytes = 0

    @property
    def is_allocated(self) -> bool:
        """False until the first write, which preallocates the file while the disk has space."""
        return self._end_offset > 0

    def read_rows(self) -> list[StateRow]:
        """Return every row with a valid checksum, including superseded ones."""
        try:
            lines = self._path.read_bytes().split(b"\n")
        except OSError:
            return []
        return [StateRow(*json.loads(text)) for text in filter(None, map(decode_record, lines))]

    def write_rows(
        self,
        changed: Iterable[StateRow],
        get_all_rows: Callable[[], Iterable[StateRow]],
        sync: bool,
    ) -> bool:
        """Append `changed`, or rewrite the file from `get_all_rows` if that is needed.

        Returns whether it succeeded. With `sync`, the data is also fsynced.
        """
        lines = _encode_rows(changed)
        if self._end_offset + len(
            lines
        ) + HEADROOM_BYTES > self._allocated_bytes and self._recreate_file(get_all_rows):
            return True
        # The end of the log is unknown until this process has written it from offset 0.
        if self._end_offset and self._write_at_offset(lines, self._end_offset, sync):
            return True
        return self._write_at_offset(_encode_rows(get_all_rows()), 0, sync=True)

    def _recreate_file(self, get_all_rows: Callable[[], Iterable[StateRow]]) -> bool:
        """Atomically replace the file with a compacted, preallocated one. Return whether it
        succeeded.
        """
        lines = _encode_rows(get_all_rows())
        content = lines.ljust(2 * (len(lines) + HEADROOM_BYTES))
        temporary_path = self._path.with_suffix(".new")
        try:
            with open_for_overwrite(temporary_path) as file:
                write_blocks(file, content)
                file.truncate()
                os.fsync(file)
            temporary_path.replace(self._path)
        except OSError:
            with suppress(OSError):
                temporary_path.unlink()
            return False
        sync_directory(self._path.parent)
        self._end_offset, self._allocated_bytes = len(lines), len(content)
        return True

    def _write_at_offset(self, lines: bytes, offset: int, sync: bool) -> bool:
        """Overwrite the file at `offset` with `lines`, and return whether it succeeded."""
        try:
            with open_for_overwrite(self._path) as file:
                if file.seek(0, os.SEEK_END) < offset:
                    self._allocated_bytes = 0  # The file was truncated or deleted externally.
                    return False
                file.seek(offset)
                file.write(lines)
                file.flush()
                if sync:
                    os.fsync(file)
        except OSError:
            return False
        self._end_offset = offset + len(lines)
        return True


def _encode_rows(rows: Iterable[StateRow]) -> bytes:
    # The leading newline terminates any partial line from an interrupted write.
    return b"\n" + b"".join(encode_record(json.dumps(row).encode()) for row in rows)
