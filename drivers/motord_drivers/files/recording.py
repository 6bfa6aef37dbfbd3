"""Opens a file of any format as a recording, with roles, units and a uniform sample rate."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from motord_drivers.errors import InputError, prefix_errors_with_path
from motord_drivers.files import limits
from motord_drivers.files.channel_options import (
    CHANNELS_BY_NAME_EXAMPLE,
    SKIP,
    TIME,
    format_list,
    parse_scale_option,
)
from motord_drivers.files.columns import FileChannel, assign_columns
from motord_drivers.files.contents import FileContents, Rows, iter_chunk_slices
from motord_drivers.files.formats.detect import read_contents
from motord_drivers.files.names import is_generic_channel_name, resolve_seconds_per_unit
from motord_drivers.files.timeline import (
    UnevenTimeError,
    fit_timeline,
    is_same_rate,
    unwrap_timestamps,
)
from motord_drivers.signals import (
    CURRENTS,
    LINE_VOLTAGES,
    UNITS,
    VOLTAGES,
    Role,
    Samples,
    WiredRole,
    convert_to_phase_voltages,
    get_pipeline_roles,
)

MAX_CACHED_BYTES = 4 * 2**20
"""A text file is cached, and so parsed only once, if its parsed arrays fit in this size."""
OVERRANGE_THRESHOLD = 9e37
"""Instruments write 9.9e37 for an over-range reading, and 9.91e37 for a missing one."""
MAX_NOTE_COUNT = 12


def open_recording(
    path: Path | str,
    *,
    channels: Sequence[str] | str | None = None,
    rate_hz: float | None = None,
    scale: str | None = None,
) -> Recording:
    """Open the recording at `path`. Raise `InputError` if it is not readable.

    `channels`, `rate_hz` and `scale` are the values of `--channels`, `--rate` and `--scale`, and
    override what the file states.
    """
    path = Path(path)
    with prefix_errors_with_path(path), np.errstate(all="ignore"):
        return Recording(path, read_contents(path), channels, rate_hz, scale)


class Recording:
    """The channels and sample rate of a file. It keeps no file open, and can be read repeatedly."""

    def __init__(
        self,
        path: Path,
        contents: FileContents,
        channels_option: Sequence[str] | str | None,
        rate_hz: float | None,
        scale: str | None,
    ) -> None:
        limits.check_column_count(len(contents.columns))
        head = None if contents.row_count == 0 else next(contents.iter_chunks(), None)
        if head is None:
            raise InputError("the file holds no samples")
        self.path = path
        self.format = contents.format
        self.label = contents.label
        self.capture = contents.capture
        self.omissions = _truncate_notes(contents.omissions)
        """Messages about skipped data that could have indicated a fault. `notes` starts with them.
        """
        self.notes = self.omissions + _truncate_notes(contents.notes)
        self.time_column, self.channels = assign_columns(contents, head, channels_option, rate_hz)
        factors = parse_scale_option(scale or "", self.roles)
        self.channels = tuple(
            replace(c, unit=UNITS[c.role], scale=c.scale * factors[c.role])
            if c.role and c.role in factors
            else c
            for c in self.channels
        )
        self.rate_hz_or_none = contents.rate_hz if rate_hz is None else rate_hz
        self.no_rate_reason = "the file does not state its sample rate; give --rate or rate_hz"
        self._contents = contents
        self._row_count = contents.row_count or 0
        self._gaps: dict[int, int] = {}
        chunks = self._scan_chunks()
        if self.time_column is not None:
            self._apply_time_column(
                self.time_column, chunks, is_rate_overridden=rate_hz is not None
            )
        has_stored_time = (
            self.time_column is not None and not contents.columns[self.time_column].is_computed
        )
        if contents.no_rate_reason and rate_hz is None and not has_stored_time:
            self.rate_hz_or_none, self.no_rate_reason = None, contents.no_rate_reason
        if contents.row_count is None:
            deque(chunks, maxlen=0)
        if self.rate_hz_or_none is not None:
            limits.check_rate(self.rate_hz_or_none)
            self.rate_hz_or_none = float(
                f"{self.rate_hz_or_none:.14g}"
            )  # 1 / 2e-5 != 50000 in floats
        self.sample_count = self._row_count + sum(self._gaps.values())
        """Samples per channel, including those missing in gaps."""

    @property
    def rate_hz(self) -> float:
        """The sample rate. Raises `InputError` with `no_rate_reason` if it is unknown."""
        if self.rate_hz_or_none is None:
            raise InputError(f"{self.path}: {self.no_rate_reason}")
        return self.rate_hz_or_none

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(channel.name for channel in self.channels)

    @property
    def roles(self) -> tuple[WiredRole | None, ...]:
        return tuple(channel.role for channel in self.channels)

    def find_channel_indices(self, columns: Sequence[int]) -> list[int]:
        """Return the index in `channels` of each of `columns`. Raises `InputError` if absent."""
        signal_columns = [channel.column for channel in self.channels]
        for column in columns:
            if column not in signal_columns:
                choices = ", ".join(f"{signal.column} ({signal.name})" for signal in self.channels)
                raise InputError(
                    f"{self.path}: column {column} holds no signal; counted from 0, "
                    f"the signals are in {choices}"
                )
        return [signal_columns.index(column) for column in columns]

    def read_signals(self) -> tuple[tuple[Role, ...], Iterator[Samples]]:
        """Return the roles to analyse, and an iterator over sample blocks with one row per role.

        Line-to-line voltages are converted to phase voltages. Raises `InputError` if the currents
        are ambiguous or no channel has a usable role.
        """
        analysed = self._select_analysed_channels()
        if conflicts := [
            f"{c.column}: {c.name}" for c in self.channels if c.conflicting_role in CURRENTS
        ]:
            raise InputError(
                f"{self.path}: more than one column could be the same current "
                f"({format_list(conflicts)}); by name or number, choose the motor's with "
                f"{CHANNELS_BY_NAME_EXAMPLE}"
            )
        if not analysed:
            raise InputError(
                f"{self.path}: no usable role is known for {format_list(self.names)}; "
                f"assign roles, such as {self._suggest_channels_option()}"
            )
        wired_roles = list(analysed.values())
        blocks = (
            convert_to_phase_voltages(wired_roles, block)
            for block in self.iter_blocks(list(analysed))
        )
        return get_pipeline_roles(wired_roles), blocks

    def build_signal_notes(self) -> list[str]:
        """Return messages, additional to `notes`, on what `read_signals` skips or assumes."""
        analysed, notes = self._select_analysed_channels(), []
        if unused := [c.name for index, c in enumerate(self.channels) if index not in analysed]:
            notes.append(
                f"not analysed: {format_list(unused)}; --channels gives columns their roles"
            )
        for index, role in analysed.items():
            if (unit := self.channels[index].unit) not in ("", UNITS[role]):
                notes.append(f"{role} is in {unit}, read as {UNITS[role]}; --scale converts it")
        if line_voltage_roles := [role for role in analysed.values() if role in LINE_VOLTAGES]:
            notes.append(f"phase voltages are computed from {', '.join(line_voltage_roles)}")
        if self._gaps:
            notes.append(
                f"gaps in the time column: {sum(self._gaps.values()):,} samples are missing"
            )
        return notes

    def _select_analysed_channels(self) -> dict[int, WiredRole]:
        """Return the role of each channel to analyse, keyed by its index in `channels`.

        Of the phase voltages and the line-to-line voltages, only the more complete set is used.
        """
        roles = {index: role for index, role in enumerate(self.roles) if role}
        present_roles = set(roles.values())
        use_line_voltages = len(present_roles & {*LINE_VOLTAGES}) > 1 and not present_roles >= {
            *VOLTAGES
        }
        unused_roles = VOLTAGES if use_line_voltages else LINE_VOLTAGES
        return {index: role for index, role in roles.items() if role not in unused_roles}

    def _suggest_channels_option(self) -> str:
        """Return an example `--channels` option for an error message.

        It assigns currents to specific columns only if no name or unit contradicts that.
        """
        if not all(
            is_generic_channel_name(c.name) and c.unit in ("", "A", "V") for c in self.channels
        ):
            return CHANNELS_BY_NAME_EXAMPLE
        example = [SKIP] * len(self._contents.columns)
        in_amperes = [channel for channel in self.channels if channel.unit == "A"]
        for channel, role in zip(in_amperes or self.channels, CURRENTS, strict=False):
            example[channel.column] = role
        if self.time_column is not None:
            example[self.time_column] = TIME
        return f"--channels {','.join(example)}"

    def iter_blocks(self, channel_indices: Sequence[int] | None = None) -> Iterator[Samples]:
        """Yield scaled (channel, sample) blocks of bounded size, with gaps filled with NaN.

        `channel_indices` selects from `channels`; the default is all.
        """
        selected_channels = (
            self.channels
            if channel_indices is None
            else [self.channels[row] for row in channel_indices]
        )
        gaps = iter(self._gaps.items())
        gap = next(gaps, None)
        start = 0
        with prefix_errors_with_path(self.path):
            for block in map(
                partial(_convert_to_samples, channels=selected_channels),
                self._contents.iter_chunks(),
            ):
                while gap and gap[0] < start + block.shape[1]:
                    row, missing_count = gap
                    if row > start:
                        yield block[:, : row - start]
                    for span in iter_chunk_slices(missing_count, len(selected_channels)):
                        yield np.full(
                            (len(selected_channels), span.stop - span.start), np.nan, np.float32
                        )
                    block, start, gap = block[:, row - start :], row, next(gaps, None)
                yield block
                start += block.shape[1]
            if start != self._row_count:
                raise InputError("the file changed while it was being read")

    def _scan_chunks(self) -> Iterator[Rows]:
        """Yield every chunk, then store the row count and cache the chunks if they are small.

        This also detects a malformed row before any analysis starts.
        """
        cached_chunks, row_count, size_bytes = [], 0, 0
        for chunk in self._contents.iter_chunks():
            row_count, size_bytes = row_count + len(chunk), size_bytes + chunk.nbytes
            if size_bytes <= MAX_CACHED_BYTES:
                cached_chunks.append(chunk)
            yield chunk
        self._row_count = row_count
        if size_bytes <= MAX_CACHED_BYTES:
            self._contents = replace(self._contents, iter_chunks=cached_chunks.__iter__)

    def _apply_time_column(
        self, index: int, chunks: Iterator[Rows], is_rate_overridden: bool
    ) -> None:
        """Set the sample rate and gaps from the time column at `index`, or set `no_rate_reason`."""
        column = self._contents.columns[index]
        timestamps: Iterator[Rows] = (chunk[:, index] for chunk in chunks)
        try:
            timeline = fit_timeline(
                unwrap_timestamps(timestamps) if column.cell_type == "date" else timestamps
            )
        except UnevenTimeError as error:
            self.rate_hz_or_none = None
            self.no_rate_reason = (
                f"{self._contents.locate_row(error.row)}: {error}; "
                "if the samples are evenly spaced, "
                f"skip that column with {SKIP} in --channels and give --rate"
            )
            return
        if timeline is None:
            self.no_rate_reason = "the time stamps are too few or too coarse; give --rate"
            return
        self._gaps = timeline.gaps
        unit_s = (
            1.0
            if column.cell_type == "date"
            else resolve_seconds_per_unit(column.name, column.unit)
        )
        if unit_s is None:
            self.no_rate_reason = f"the time unit {column.unit!r} is not known; give --rate"
        elif not is_rate_overridden:
            # A stated rate is more precise, unless the rows were decimated afterwards.
            units_s = (unit_s,) if column.unit else (unit_s, 1e-3, 1e-6)
            if not any(is_same_rate(self.rate_hz_or_none or 0, timeline.rate / s) for s in units_s):
                self.rate_hz_or_none = timeline.rate / unit_s


def _truncate_notes(notes: Sequence[str]) -> list[str]:
    """Limit the count and length of `notes`, and append the number that were dropped."""
    overflow_note = [f"and {len(notes) - MAX_NOTE_COUNT:,} more such notes"] * (
        len(notes) > MAX_NOTE_COUNT
    )
    return [note[:400] for note in notes[:MAX_NOTE_COUNT]] + overflow_note


def _convert_to_samples(chunk: Rows, channels: Sequence[FileChannel]) -> Samples:
    """Return `channels` of `chunk` as a scaled float32 block, with over-range values as NaN."""
    block = np.empty((len(channels), len(chunk)), np.float32)
    with np.errstate(all="ignore"):
        for row, channel in zip(block, channels, strict=True):
            values = chunk[:, channel.column]
            row[:] = values if channel.scale == 1 else values * channel.scale
        thresholds = [OVERRANGE_THRESHOLD * min(abs(channel.scale), 1) for channel in channels]
        if block.size and not max(block.max(), -block.min()) < min(thresholds):
            for row, threshold in zip(block, thresholds, strict=True):
                row[abs(row) >= threshold] = np.nan
    return block
