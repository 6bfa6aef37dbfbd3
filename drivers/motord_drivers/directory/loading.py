"""Loads one listed recording as a capture, and determines when it was recorded."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from motord_drivers.context import SourceContext
from motord_drivers.directory.listing import ListedRecording
from motord_drivers.errors import InputError
from motord_drivers.files import open_recording
from motord_drivers.signals import Samples

# The service analyses a capture in one step, during which its other motors wait.
MAX_DURATION_S, MAX_VALUE_COUNT = 300, 32_000_000
MAX_FILE_BYTES = 512 * 2**20
MAX_CLOCK_LEAD_S = 60


@dataclass(frozen=True, slots=True)
class LoadedRecording:
    samples: Samples
    rate_hz: float
    end_unix_s: float
    notes: tuple[str, ...]
    is_partial: bool


def read_stated_start_s(listed: ListedRecording) -> float | None:
    """Return the Unix time of the first sample if the file is COMTRADE and states it."""
    if listed.paths[0].suffix.lower() in (".cfg", ".cff"):
        from motord_drivers.files.formats.comtrade.config import open_record

        with suppress(InputError, OSError):
            return open_record(listed.paths[0]).start_unix_s
    return None


def load_recording(
    listed: ListedRecording, columns: Sequence[int], rate_hz: float | None, context: SourceContext
) -> LoadedRecording:
    """Read `columns` of `listed`, at `rate_hz` if it states no rate. Raises `InputError`."""
    path = listed.paths[0]
    # A text .dat would read as CSV, with raw counts and its sample numbers as a channel.
    if path.suffix.lower() == ".dat":
        raise InputError(f"{path}: its COMTRADE configuration {path.stem}.cfg is missing")
    recording = open_recording(path)
    if recording.rate_hz_or_none is None and rate_hz:
        recording = open_recording(path, rate_hz=rate_hz)
    rows = recording.find_channel_indices(columns)
    if problem := context.describe_rate_error(recording.rate_hz):
        raise InputError(f"{path}: {problem}")
    duration_s = recording.sample_count / recording.rate_hz
    if duration_s > MAX_DURATION_S or recording.sample_count * len(rows) > MAX_VALUE_COUNT:
        raise InputError(
            f"{path}: it exceeds the limit of {MAX_DURATION_S} s or {MAX_VALUE_COUNT:,} samples "
            "in one capture; split it, or use motord analyze"
        )
    notes, now_s = list(recording.notes), time.time()
    end_unix_s = listed.modified_unix_s
    if (start_unix_s := read_stated_start_s(listed)) is not None:
        if start_unix_s <= now_s + MAX_CLOCK_LEAD_S:
            end_unix_s = start_unix_s + duration_s
        else:
            notes.append("its stated time is in the future, so its modification time is used")
    return LoadedRecording(
        np.hstack(list(recording.iter_blocks(rows))),
        recording.rate_hz,
        min(max(end_unix_s, 0), now_s),
        tuple(notes),
        bool(recording.omissions),
    )
