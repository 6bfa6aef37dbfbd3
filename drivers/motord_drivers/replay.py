"""A source that plays a recording in real time."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from pydantic import PositiveFloat

from motord_drivers.errors import InputError, SourceError
from motord_drivers.pacing import PacedSource, Pacer
from motord_drivers.signals import Samples
from motord_drivers.source import Block, Source, SourceSettings, Stream

log = logging.getLogger(__name__)

MAX_RATE_HZ = 1_000_000


class ReplaySettings(SourceSettings):
    type: Literal["replay"] = "replay"
    path: Path
    rate_hz: PositiveFloat | None = None
    """Required only if the file stores no sample rate."""
    loop: bool = False
    """Repeat the recording without a gap."""

    def create_source(self, channels: Sequence[int]) -> Source:
        return ReplaySource(self, channels)


class ReplaySource(PacedSource):
    """Replays a recording. Channel numbers are zero-based file columns, time column included."""

    def __init__(self, settings: ReplaySettings, columns: Sequence[int]) -> None:
        from motord_drivers.files import open_recording

        self._settings = settings
        self._recording = open_recording(settings.path, rate_hz=settings.rate_hz)
        self._stream = Stream(self._recording.rate_hz)
        if self._stream.rate_hz > MAX_RATE_HZ:
            raise InputError(
                f"{settings.path}: {self._stream.rate_hz:g} Hz is too fast to replay; "
                f"the limit is {MAX_RATE_HZ:,} Hz"
            )
        self._rows = self._recording.find_channel_indices(columns)
        self._has_ended = False
        self._blocks: Iterator[Block | None] | None = None

    def open(self) -> Stream:
        self._raise_if_ended()
        for note in self._recording.notes:
            level = logging.WARNING if note in self._recording.omissions else logging.INFO
            log.log(level, "%s: %r", self._settings.path, note)
        self.pacer = Pacer(self._stream.rate_hz)
        self._blocks = self.pacer.iter_blocks(self._iter_file_chunks())
        return self._stream

    def read(self) -> Block | None:
        if self._blocks is None:
            raise SourceError(f"the replay of {self._settings.path} is not open")
        try:
            return next(self._blocks)
        except InputError as error:
            raise SourceError(str(error), "Restore the file, or restart motord.") from error
        except StopIteration:
            self._has_ended = True
        self._raise_if_ended()
        return None

    def close(self) -> None:
        self._blocks = None

    def _raise_if_ended(self) -> None:
        # Replaying the file after a reopen would report its faults again as new ones.
        if self._has_ended:
            raise SourceError(
                f"reached the end of {self._settings.path}", "Set loop = true to repeat it."
            )

    def _iter_file_chunks(self) -> Iterator[Samples]:
        """Yield the selected rows of the recording in chunks, repeatedly if `loop` is set."""
        yield from self._recording.iter_blocks(self._rows)
        while self._settings.loop:
            yield from self._recording.iter_blocks(self._rows)
