"""National Instruments TDMS, through npTDMS, which applies each channel's scaling."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from nptdms import TdmsFile
from nptdms.log import log_manager
from nptdms.scaling import get_scaling

from motord_drivers.errors import InputError
from motord_drivers.files.contents import (
    CHUNK_VALUE_COUNT,
    Column,
    FileContents,
    Rows,
    iter_stacked_chunks,
    wrap_library_errors,
)
from motord_drivers.files.names import is_diagnostic_signal, split_unit

log_manager.set_level(logging.CRITICAL)  # npTDMS logs to standard error by default

_MAX_SCALE_COUNT = 100


def read_file(path: Path) -> FileContents:
    """Open the longest numeric channel, and those of its group with the same sample rate."""
    with _open_tdms(path) as file:
        nonempty_channels = [
            channel for group in file.groups() for channel in group.channels() if len(channel)
        ]
        # npTDMS allocates for these counts without a check.
        for tdms_object in (file, *file.groups(), *nonempty_channels):
            if int(tdms_object.properties.get("NI_Number_Of_Scales", 0)) > _MAX_SCALE_COUNT:
                raise ValueError(f"NI_Number_Of_Scales exceeds the limit of {_MAX_SCALE_COUNT}")
        if sum(map(len, nonempty_channels)) > 8 * path.stat().st_size:
            raise ValueError("the declared sample count is too large for the file size")
        numeric = [channel for channel in nonempty_channels if channel.dtype.kind in "fiu"]
        unscaled_notes = {
            channel.path: f"{channel.path} is in raw counts with the unknown scale "
            f"{scale_type!r}, and "
            "is not read; save it scaled"
            for channel in numeric
            if (scale_type := _find_unsupported_scale(channel, file[channel.group_name], file))
        }
        numeric = [channel for channel in numeric if channel.path not in unscaled_notes]
        if not numeric:
            raise InputError(next(iter(unscaled_notes.values()), "the file holds no samples"))
        reference_channel = max(numeric, key=len)
        row_count, step_s, group = (
            len(reference_channel),
            _get_sample_interval_s(reference_channel),
            reference_channel.group_name,
        )
        selected_columns = {
            channel.name: _build_column(channel)
            for channel in numeric
            if (channel.group_name, _get_sample_interval_s(channel)) == (group, step_s)
            and len(channel) > row_count / 2
        }
        notes, omissions = list[str](), list(unscaled_notes.values())
        for channel in nonempty_channels:
            is_read = channel.group_name == group and channel.name in selected_columns
            if not is_read and channel.path not in unscaled_notes:
                column = _build_column(channel)
                is_diagnostic = channel.name in selected_columns or is_diagnostic_signal(
                    column.name, column.unit
                )
                (omissions if is_diagnostic else notes).append(f"{channel.path} is not read")
        if file.file_status.incomplete_final_segment:
            notes.append("the file was not finished, so its last samples may be missing")
    return FileContents(
        "TDMS",
        list(selected_columns.values()),
        lambda: _iter_chunks(path, group, list(selected_columns)),
        row_count,
        1 / step_s if step_s else None,
        notes=notes,
        omissions=omissions,
    )


@contextmanager
def _open_tdms(path: Path) -> Iterator[Any]:
    with wrap_library_errors("TDMS"), path.open("rb") as stream, TdmsFile.open(stream) as file:
        yield file


def _iter_chunks(path: Path, group: str, names: Sequence[str]) -> Iterator[Rows]:
    """Yield rows of the channels `names` in `group`.

    The file's chunks are read in order, because slicing a channel would re-read a whole chunk.
    """
    buffers: list[list[Any]] = [[] for _ in names]
    lengths = np.zeros(len(names), int)
    with _open_tdms(path) as file:
        for chunk in file.data_chunks():
            for index, name in enumerate(names):
                with np.errstate(all="ignore"):
                    buffers[index].append(values := chunk[group][name][:])
                lengths[index] += len(values)
            if (complete_count := int(lengths.min())) * len(names) >= CHUNK_VALUE_COUNT:
                joined = list(map(_concatenate_arrays, buffers))
                yield from iter_stacked_chunks(joined, complete_count)
                buffers = [[vector[complete_count:]] for vector in joined]
                lengths -= complete_count
        yield from iter_stacked_chunks(list(map(_concatenate_arrays, buffers)), int(lengths.max()))


def _concatenate_arrays(arrays: list[Any]) -> Any:
    nonempty_arrays = [array for array in arrays if len(array)] or arrays[:1]
    return nonempty_arrays[0] if len(nonempty_arrays) == 1 else np.concatenate(nonempty_arrays)


def _find_unsupported_scale(*levels: Any) -> str | None:
    """Return the scale type that npTDMS cannot apply, or None.

    `levels` are the channel, its group and the file. npTDMS silently returns raw counts for such a
    scale.
    """
    for level in levels:
        properties = level.properties
        if get_scaling(properties, {}, {}):
            return None
        scale_types = [
            scale_type for key, scale_type in properties.items() if key.endswith("]_Scale_Type")
        ]
        is_pending = properties.get("NI_Scaling_Status") != "scaled"
        if scale_types and is_pending and properties.get("NI_Number_Of_Scales") != 0:
            return str(scale_types[-1])[:40]
    return None


def _get_sample_interval_s(channel: Any) -> float:
    return float(channel.properties.get("wf_increment", 0))


def _build_column(channel: Any) -> Column:
    name, unit = split_unit(channel.name)
    return Column(name, str(channel.properties.get("unit_string", unit)))
