"""Writes recordings that need no options to read, and are valid files after every block."""

import json
import struct
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

import numpy as np

from motord_drivers.errors import InputError, prefix_errors_with_path
from motord_drivers.files import limits
from motord_drivers.files.contents import iter_chunk_slices
from motord_drivers.files.formats.native import serialize_description
from motord_drivers.signals import UNITS, Role, Samples

_DELIMITERS = {".csv": ",", ".txt": ",", ".tsv": "\t"}
_UNSUPPORTED_SUFFIXES = (
    ".cff .cfg .flac .gz .h5 .hdf5 .json .mat .npz .parquet .tdms .xls .xlsx .zip"
)
_UINT32_MAX = RIFF_LIMIT_BYTES = 2**32 - 1


class RecordingWriter:
    """Writes one recording at one sample rate.

    The suffix of `path` selects CSV, WAV or npy; any other selects the native format. Use it as a
    context manager, or call `close`. An existing file is overwritten.
    """

    def __init__(
        self,
        path: Path | str,
        rate_hz: float,
        roles: Sequence[Role],
        label: str | None = None,
        capture: str | None = None,
    ) -> None:
        """`capture` is one line of JSON with alarm metadata, for the native format."""
        self.path = Path(path)
        self.sample_count = 0
        self._rate_hz = float(rate_hz)
        self._roles = roles
        self._label = label
        self._suffix = self.path.suffix.lower()
        with prefix_errors_with_path(self.path):
            limits.check_rate(rate_hz)
            if self._suffix in _UNSUPPORTED_SUFFIXES.split():
                raise InputError(f"cannot write {self._suffix}; use .motord, .csv, .wav or .npy")
            if not roles or len(set(roles)) < len(roles):
                raise InputError(f"roles must be non-empty and unique, not {list(roles)}")
            if label and not (len(label) <= limits.MAX_LABEL_CHARS and label.isprintable()):
                raise InputError(
                    f"the label must be one line of up to {limits.MAX_LABEL_CHARS} characters, "
                    f"not {label[:40]!r}"
                )
            self._description = serialize_description(self._rate_hz, roles, label, capture)
            self._file = self.path.open("wb")
            self._file.write(self._build_header())
            self._file.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def write(self, samples: Samples) -> None:
        """Append a block with a row for each role, in engineering units."""
        if len(samples) != len(self._roles):
            raise ValueError(
                f"samples has {len(samples)} rows, but there are {len(self._roles)} roles"
            )
        with prefix_errors_with_path(self.path):
            for span in iter_chunk_slices(samples.shape[1], len(samples)):
                self._file.write(self._encode_samples(samples[:, span]))
                self.sample_count += span.stop - span.start
            if self._suffix in (".wav", ".npy"):
                end = self._file.tell()
                self._file.seek(0)
                self._file.write(self._build_header())
                self._file.seek(end)
            self._file.flush()

    def write_gap(self, count: int) -> None:
        """Append a gap of `count` samples per channel, as NaN."""
        self.write(np.broadcast_to(np.float32("nan"), (len(self._roles), count)))

    def close(self) -> None:
        with prefix_errors_with_path(self.path):
            self._file.close()

    def _encode_samples(self, samples: Samples) -> bytes:
        if not (delimiter := _DELIMITERS.get(self._suffix)):
            return samples.T.astype("<f4", copy=False).tobytes()
        times_s = (self.sample_count + np.arange(samples.shape[1])) / self._rate_hz
        line = delimiter.join(["%.12g"] + ["%.9g"] * len(samples)) + "\n"
        cells = np.vstack((times_s, samples)).T.ravel().tolist()
        return (line * len(times_s) % tuple(cells)).encode()

    def _build_header(self) -> bytes:
        """Return the file header. Its length is independent of `sample_count`, for rewriting."""
        if self._suffix == ".wav":
            return self._build_wav_header()
        if self._suffix == ".npy":
            shape = f"({self.sample_count:20}, {len(self._roles)})"
            text = f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}, }}"
            text += f" # {self._description}"
            text += " " * (-(len(text) + 11) % 64) + "\n"
            return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(text)) + text.encode()
        if delimiter := _DELIMITERS.get(self._suffix):
            headings = ["time (s)", *(f"{role} ({UNITS[role]})" for role in self._roles)]
            # Escaped, so that no part of a label can become a spreadsheet cell of its own.
            label = json.dumps(self._label).replace(",", r"\u002c").replace(";", r"\u003b")
            title = f"# label: {label}\n" if self._label else ""
            return f"{title}{delimiter.join(headings)}\n".encode()
        return f"{self._description}\n".encode()

    def _build_wav_header(self) -> bytes:
        def pack_chunk(name: bytes, body: bytes) -> bytes:
            return name + struct.pack("<I", len(body)) + body

        channel_count = len(self._roles)
        rate = min(max(round(self._rate_hz), 1), 2**31 - 1)
        byte_rate = min(rate * 4 * channel_count, _UINT32_MAX)
        comment = self._description.encode() + b"\0" * (2 - len(self._description) % 2)
        chunks = pack_chunk(
            b"fmt ",
            struct.pack("<HHIIHHH", 3, channel_count, rate, byte_rate, 4 * channel_count, 32, 0),
        )
        chunks += pack_chunk(b"fact", struct.pack("<I", min(self.sample_count, _UINT32_MAX)))
        chunks += pack_chunk(b"LIST", b"INFO" + pack_chunk(b"ICMT", comment))
        data_bytes = self.sample_count * 4 * channel_count
        riff_bytes = 4 + 36 + len(chunks) + 8 + data_bytes
        # Past 4 GiB the file becomes RF64, whose ds64 chunk replaces the reserved JUNK chunk.
        if riff_bytes <= RIFF_LIMIT_BYTES:
            magic, sizes = b"RIFF", pack_chunk(b"JUNK", bytes(28))
        else:
            magic = b"RF64"
            sizes = pack_chunk(
                b"ds64", struct.pack("<QQQI", riff_bytes, data_bytes, self.sample_count, 0)
            )
            riff_bytes = data_bytes = _UINT32_MAX
        start = magic + struct.pack("<I", riff_bytes) + b"WAVE"
        return start + sizes + chunks + b"data" + struct.pack("<I", data_bytes)


def write_recording(
    path: Path | str,
    rate_hz: float,
    roles: Sequence[Role],
    blocks: Iterable[Samples],
    label: str | None = None,
) -> int:
    """Write `blocks` to `path`, and return the number of samples written per channel."""
    with RecordingWriter(path, rate_hz, roles, label) as writer:
        for block in blocks:
            writer.write(block)
        return writer.sample_count
