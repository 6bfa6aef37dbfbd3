"""Lines with a CRC-32 prefix, so that corruption is detected and affects only one line."""

import os
import zlib
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

BLOCK_BYTES = 4096


def encode_record(json: bytes) -> bytes:
    """Return `json` as one line, prefixed with its CRC-32 in hexadecimal."""
    return b"%08x %b\n" % (zlib.crc32(json), json)


def decode_record(line: bytes) -> bytes | None:
    """Return the JSON in `line`, or None if its checksum does not match."""
    json = line[9:]
    return json if line[:9] == b"%08x " % zlib.crc32(json) else None


def open_for_overwrite(path: Path) -> BinaryIO:
    """Open or create `path` with mode 0640, without truncating it.

    Overwriting allocates no block, so it works on a full disk.
    """
    flags = os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0)
    return os.fdopen(os.open(path, flags, 0o640), "r+b")


def write_blocks(file: BinaryIO, content: bytes) -> None:
    """Write `content` in chunks of `BLOCK_BYTES`.

    A single write would be cached as one large folio, which every later change would dirty
    entirely.
    """
    for start in range(0, len(content), BLOCK_BYTES):
        file.write(content[start : start + BLOCK_BYTES])
        file.flush()


def sync_directory(directory: Path) -> None:
    """Fsync `directory`, so that a rename or unlink survives a power failure. No-op on Windows."""
    with suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
