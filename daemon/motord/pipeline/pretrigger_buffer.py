"""Buffers up to two minutes of a source at the analysis rate, for the capture of a slow fault.

Samples are stored in 16 bits, and only as far back as the analysis windows reach: a healthy motor
with four channels needs 0.3 MB.
"""

from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from motord_drivers.signals import Role, Samples
from motord_drivers.source import Block
from motord_models.conditioning.source_processor import SourceProcessor
from motord_models.dsp.supply_tracker import STEPS_PER_SECOND
from motord_models.features.feature_set import FeatureSet

CHUNK_STEPS = 8 * STEPS_PER_SECOND
MIN_RETENTION_S, MAX_RETENTION_S = 32, 144
"""The longest window, and the time for which its result stands."""
FULL_SCALE = 32_767


class QuantizedChunk(NamedTuple):
    counts: NDArray[np.int16]
    units_per_count: Samples


@dataclass(slots=True)
class LongWaveform:
    """The buffered signal around an alarm. Shares the buffer's chunks; any thread may read it."""

    source: str
    rate_hz: float
    roles: tuple[Role, ...]
    chunks: tuple[QuantizedChunk, ...]
    remaining_steps: int

    def is_complete(self) -> bool:
        return self.remaining_steps <= 0

    def read_waveform(self) -> Block | None:
        chunks = [counts * units for counts, units in self.chunks]
        return Block(0, np.hstack(chunks)) if chunks else None


class PretriggerBuffer:
    def __init__(self, source: str, state: SourceProcessor) -> None:
        self._source, self._state = source, state
        # At this rate, vibration holds nothing of use.
        self._rows = [row for row, role in enumerate(state.roles) if role != "vibration"]
        self._chunks: deque[QuantizedChunk] = deque()
        self._processed_steps = self._buffered_steps = self._buffered_samples = 0
        self._retention_s: float = MIN_RETENTION_S
        self._pending_waveforms: list[LongWaveform] = []

    def append_step(self, features: FeatureSet | None) -> None:
        """Account for the source's latest step. Call it once after each step."""
        steps = self._state.steps
        if steps <= self._processed_steps:  # A gap, which no capture may span.
            self._chunks.clear()
            self._buffered_steps = self._buffered_samples = 0
            self._pending_waveforms = []
        self._processed_steps = steps
        if features and (
            features.state == "transient" or (features.load and features.load.current > 1)
        ):
            self._retention_s = (
                MAX_RETENTION_S  # It may end in a stall, or add up to too much heat.
            )
        if steps - self._buffered_steps >= CHUNK_STEPS:
            self._buffer_new_steps()
            self._drop_expired_chunks(features)
        for waveform in self._pending_waveforms:
            if waveform.remaining_steps == 1:
                self._buffer_new_steps()
                waveform.chunks = tuple(self._chunks)
            waveform.remaining_steps -= 1
        if self._pending_waveforms:
            self._pending_waveforms = [
                pending for pending in self._pending_waveforms if not pending.is_complete()
            ]

    def begin_waveform(self, after_s: float) -> LongWaveform | None:
        """Return the buffered signal, which is extended by `after_s` if the source continues."""
        self._buffer_new_steps()
        if not (self._rows and self._chunks):
            return None
        roles = tuple(self._state.roles[row] for row in self._rows)
        remaining_steps = round(after_s * STEPS_PER_SECOND)
        rate_hz, chunks = self._state.tracker.rate_hz, tuple(self._chunks)
        self._pending_waveforms.append(
            LongWaveform(self._source, rate_hz, roles, chunks, remaining_steps)
        )
        return self._pending_waveforms[-1]

    def _buffer_new_steps(self) -> None:
        if steps := self._processed_steps - self._buffered_steps:
            samples = self._state.recent.get_latest_steps(steps)[self._rows]
            units = np.abs(samples).max(axis=1, keepdims=True) / FULL_SCALE + 1e-30
            self._chunks.append(
                QuantizedChunk(np.rint(samples / units).astype(np.int16), units.astype(np.float32))
            )
            self._buffered_steps = self._processed_steps
            self._buffered_samples += samples.shape[1]

    def _drop_expired_chunks(self, features: FeatureSet | None) -> None:
        # The next window may be twice as long as this one, and must find its signal here.
        windows_s = (
            [2.5 * slow.window.seconds for slow in features.spectra.modulations] if features else []
        )
        retained_samples = min(max([self._retention_s, *windows_s]), MAX_RETENTION_S)
        retained_samples *= self._state.tracker.rate_hz
        while self._buffered_samples - self._chunks[0].counts.shape[1] >= retained_samples:
            self._buffered_samples -= self._chunks.popleft().counts.shape[1]
        self._retention_s = max(
            self._retention_s - 0.5 * CHUNK_STEPS / STEPS_PER_SECOND, MIN_RETENTION_S
        )
