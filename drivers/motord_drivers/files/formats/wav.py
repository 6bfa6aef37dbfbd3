"""WAV and RF64, through libsndfile. Integer samples are scaled so that full scale is 1."""

import io
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from motord_drivers.errors import InputError
from motord_drivers.files.contents import (
    Column,
    FileContents,
    Rows,
    iter_chunk_slices,
    wrap_library_errors,
)
from motord_drivers.files.formats.native import apply_description

_MAX_RIFF_CHUNKS = 100
_MIN_STREAMING_SIZE = 0x7FFF0000
"""Programs that write to a pipe declare a data size of at least this."""
_CHUNK_NAME = re.compile(rb"\0?(?:[a-zA-Z_][\w ]{3}|ID3|TAG)")


@dataclass
class WavRepairs:
    """Corrections for a WAV header that disagrees with the data. `patches` is keyed by offset."""

    patches: dict[int, bytes] = field(default_factory=dict)
    is_padded: bool = False
    """Whether 24-bit samples are stored in 4 bytes."""
    notes: list[str] = field(default_factory=list)
    omissions: list[str] = field(default_factory=list)


class PatchedFile(io.FileIO):
    """A read-only file with `patches` overlaid, so that libsndfile reads a corrected header."""

    def __init__(self, path: Path, patches: dict[int, bytes]) -> None:
        super().__init__(path)
        self._patches = {
            offset + n: byte
            for offset, replacement in patches.items()
            for n, byte in enumerate(replacement)
        }

    def readinto(self, buffer: Any, /) -> int:
        start, count = self.tell(), super().readinto(buffer) or 0
        for offset, byte in self._patches.items():
            if 0 <= offset - start < count:
                memoryview(buffer)[offset - start] = byte
        return count


def read_file(path: Path) -> FileContents:
    """Open a WAV or RF64 file, with header errors corrected in memory."""
    with wrap_library_errors("WAV"):
        repairs = _find_header_repairs(path)
    with _open_wav(path, repairs) as sound_file:
        row_count, channel_count, rate_hz = (
            sound_file.frames,
            sound_file.channels,
            float(sound_file.samplerate),
        )
        comment = sound_file.comment

    def iter_stored_chunks(dtype: str) -> Iterator[Rows]:
        with _open_wav(path, repairs) as sound_file:
            for span in iter_chunk_slices(row_count, channel_count):
                chunk = sound_file.read(span.stop - span.start, dtype, always_2d=True)
                if not len(chunk):
                    raise EOFError("the samples end early")
                yield chunk

    shift = _detect_padding_bits(iter_stored_chunks("int32")) if repairs.is_padded else 0

    def iter_chunks() -> Iterator[Rows]:
        return (
            ((chunk << shift) / 2**31 for chunk in iter_stored_chunks("int32"))
            if shift
            else iter_stored_chunks("float32")
        )

    contents = FileContents(
        "WAV",
        [Column()] * channel_count,
        iter_chunks,
        row_count,
        rate_hz,
        None,
        repairs.notes,
        repairs.omissions,
    )
    return apply_description(contents, comment)


@contextmanager
def _open_wav(path: Path, repairs: WavRepairs) -> Iterator[Any]:
    with (
        wrap_library_errors("WAV"),
        PatchedFile(path, repairs.patches) as file,
        soundfile.SoundFile(file if repairs.patches else path) as sound_file,
    ):
        yield sound_file


def _find_header_repairs(path: Path) -> WavRepairs:
    """Return corrections for an incorrect data size, or for 24-bit samples padded to 4 bytes."""
    repairs, file_bytes = WavRepairs(), path.stat().st_size
    with path.open("rb") as file:
        if file.read(12)[:4] != b"RIFF":
            return repairs
        for _ in range(_MAX_RIFF_CHUNKS):
            name, size = struct.unpack("<4sI", file.read(8).ljust(8, b"\0"))
            start = file.tell()
            if name == b"data":
                break
            if name == b"fmt ":
                channels, frame_bytes, bits = struct.unpack("<2xH8xHH", file.read(16))
                if bits == 24 and frame_bytes == 4 * channels:
                    repairs.patches[start + 14], repairs.is_padded = struct.pack("<H", 32), True
            file.seek(start + size + size % 2)
        else:
            return repairs
        trailing_bytes = file_bytes - start - size
        file.seek(start + size)
        trailer = file.read(9)
    # Sample bytes can match a chunk ID by chance, but rarely with a plausible size too.
    chunk_match = _CHUNK_NAME.match(trailer)
    has_trailing_chunk = chunk_match and (
        len(chunk_match[0]) == 3
        or int.from_bytes(trailer[chunk_match.end() :][:4], "little") < trailing_bytes
    )
    if trailing_bytes < 0 and size < _MIN_STREAMING_SIZE:
        repairs.omissions.append(
            f"the file is truncated: {-trailing_bytes:,} bytes of samples are missing"
        )
    elif trailing_bytes > size / 100 + 8 and not has_trailing_chunk:
        if size + trailing_bytes >= 2**32:
            raise InputError("its header was never finished, and it is past the 4 GiB of a WAV")
        repairs.patches[start - 4] = struct.pack("<I", size + trailing_bytes)
        repairs.patches[4] = struct.pack("<I", min(file_bytes - 8, 2**32 - 1))
        repairs.notes.append("the header was never finished, so samples are read to the file's end")
    return repairs


def _detect_padding_bits(chunks: Iterator[Rows]) -> int:
    """Return the left shift, 8 or 0, that aligns 24-bit samples in 32-bit words.

    ALSA stores them in the low 3 bytes. Other writers leave the low byte zero.
    """
    for chunk in chunks:
        if (chunk & 0xFF).any():
            if not np.isin(chunk >> 24, (0, -1)).all():
                raise InputError("its header says 24 bits a sample, but the samples have 32")
            return 8
    return 0
