"""The `[sources.NAME]` table of a `directory` source."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import Field, PositiveFloat

from motord_drivers.context import (
    DEFAULT_CONTEXT,
    ContextSourceSettings,
    SourceContext,
    check_channel_numbers,
)
from motord_drivers.source import Source


class DirectorySettings(ContextSourceSettings):
    type: Literal["directory"] = "directory"
    path: Path
    rate_hz: PositiveFloat | None = None
    """The sample rate of files that do not state one."""
    settle_s: float = Field(default=3, ge=0, le=3600)
    """How long a file's size and modification time must be constant before it is read."""

    def create_source(
        self, channels: Sequence[int], context: SourceContext = DEFAULT_CONTEXT
    ) -> Source:
        from motord_drivers.directory.watcher import DirectorySource

        check_channel_numbers(channels)
        return DirectorySource(self.path, self.rate_hz, self.settle_s, channels, context)
