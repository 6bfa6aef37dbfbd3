"""The resources that the daemon provides to sources which have no device of their own."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from motord_drivers.errors import InputError
from motord_drivers.source import Source, SourceSettings

if TYPE_CHECKING:
    from paho.mqtt.client import Client

MAX_CHANNEL_COUNT = 1024


@dataclass(frozen=True, slots=True)
class SourceContext:
    connect_broker: Callable[[str], Client] | None = None
    """Sends CONNECT to the broker of `[mqtt]` with a client id. Raises `SourceError`."""
    processed_files: Mapping[str, str] | None = None
    """The fingerprint of each analysed recording, by file name. The consumer updates it.

    None for a command that keeps no state, which starts at the newest recording.
    """
    describe_rate_error: Callable[[float], str | None] = lambda rate_hz: None
    """Returns the reason that the consumer cannot analyse a sample rate, or None."""


DEFAULT_CONTEXT = SourceContext()
"""Sufficient to validate a source's settings."""


class ContextSourceSettings(SourceSettings):
    """The settings of a source that uses a `SourceContext`."""

    @abstractmethod
    def create_source(
        self, channels: Sequence[int], context: SourceContext = DEFAULT_CONTEXT
    ) -> Source: ...


def check_channel_numbers(channels: Sequence[int]) -> None:
    """Raise `InputError` for a channel number that no recording can have."""
    if max(channels) >= MAX_CHANNEL_COUNT:
        raise InputError(
            f"there is no channel {max(channels)}: a recording's channels are numbered "
            f"from 0 to at most {MAX_CHANNEL_COUNT - 1}"
        )
