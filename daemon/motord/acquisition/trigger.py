"""The signal around the sample at which an alarm was raised."""

from dataclasses import dataclass

from motord.acquisition.channel_map import ChannelMap
from motord.acquisition.reader import SourceSession
from motord_drivers.signals import Role
from motord_drivers.source import Block

# The ring buffer must hold their sum, and the waveform saver must wait longer than POSTTRIGGER_S.
PRETRIGGER_S, POSTTRIGGER_S = 8.0, 2.0


@dataclass(frozen=True, slots=True)
class TriggerPoint:
    """A sample index in one source, with the rows of one motor."""

    source: str
    session: SourceSession
    channel_map: ChannelMap
    index: int

    @property
    def rate_hz(self) -> float:
        return self.session.stream.rate_hz

    @property
    def roles(self) -> tuple[Role, ...]:
        return self.channel_map.roles

    def is_complete(self) -> bool:
        """Return whether the post-trigger samples have arrived. Always true for a capture."""
        stream = self.session.stream
        posttrigger_count = self.session.buffer.end - self.index
        return bool(stream.capture_period_s) or posttrigger_count >= POSTTRIGGER_S * stream.rate_hz

    def read_waveform(self) -> Block | None:
        """Return the contiguous buffered samples around `index`, or None if overwritten."""
        rate_hz = self.rate_hz
        start, end = (
            self.index - round(PRETRIGGER_S * rate_hz),
            self.index + round(POSTTRIGGER_S * rate_hz),
        )
        while block := self.channel_map.read(self.session.buffer, start, max(1, end - start)):
            start = block.start + block.samples.shape[1]
            if start >= self.index:
                break
        return block if block and block.start < self.index else None
