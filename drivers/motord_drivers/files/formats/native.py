"""motord's own format: one line of JSON, then frames of little-endian float32 to the end.

The same line of JSON describes the CSV, WAV and npy files that motord writes.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from motord_drivers.errors import InputError
from motord_drivers.files import limits
from motord_drivers.files.contents import (
    Column,
    FileContents,
    StoredArray,
    iter_chunk_slices,
    wrap_library_errors,
)
from motord_drivers.signals import UNITS, Role

VERSION = 1
DESCRIPTION_PREFIX = '{"motord_recording"'


def serialize_description(
    rate_hz: float, roles: Sequence[Role], label: str | None, capture: str | None = None
) -> str:
    """Return the JSON line that describes a recording. `capture` is already serialised JSON."""
    channels = [{"name": role, "unit": UNITS[role]} for role in roles]
    text = json.dumps(
        {"motord_recording": VERSION, "rate_hz": rate_hz, "label": label, "channels": channels}
    )
    return f'{text[:-1]}, "capture": {capture}}}' if capture else text


def _parse_description(text: str) -> tuple[list[Column], float, str | None, object]:
    """Return the columns, sample rate, label and capture metadata described in `text`."""
    with wrap_library_errors("motord"):
        fields, _ = json.JSONDecoder().raw_decode(text, text.index(DESCRIPTION_PREFIX))
        if fields["motord_recording"] > VERSION:
            raise InputError("the file was written by a newer motord; upgrade to read it")
        columns = [
            Column(str(channel["name"]), str(channel["unit"])) for channel in fields["channels"]
        ]
        label = None if fields["label"] is None else str(fields["label"])
        return columns, float(fields["rate_hz"]), label, fields.get("capture")


def apply_description(contents: FileContents, comment: str) -> FileContents:
    """Return `contents` updated from the motord description in a WAV or npy `comment`.

    It is unchanged if there is no description, or if the channel count differs.
    """
    if DESCRIPTION_PREFIX not in comment:
        return contents
    columns, rate_hz, label, _ = _parse_description(comment)
    if len(columns) != len(contents.columns):
        return contents
    if contents.rate_hz and not abs(contents.rate_hz - rate_hz) <= 1:
        rate_hz = contents.rate_hz  # resampled by a program that kept the comment
    return replace(contents, columns=columns, rate_hz=rate_hz, label=label)


def read_file(path: Path) -> FileContents:
    """Open a native `.motord` recording. An incomplete last frame is ignored."""
    with path.open("rb") as file:
        line = file.readline(limits.MAX_DESCRIPTION_BYTES)
    columns, rate_hz, label, capture = _parse_description(line.decode(errors="replace"))
    if not columns or not line.endswith(b"\n"):
        raise InputError("line 1: the description of the recording is incomplete")
    frame_dtype = np.dtype(("<f4", (len(columns),)))
    row_count = (path.stat().st_size - len(line)) // frame_dtype.itemsize
    frames = StoredArray(path, len(line), frame_dtype, row_count)
    return FileContents(
        "motord",
        columns,
        lambda: (frames[span] for span in iter_chunk_slices(row_count, len(columns))),
        row_count,
        rate_hz,
        label,
        capture=capture,
    )
