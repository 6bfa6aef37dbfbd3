"""The `[sources.NAME]` table of a USB-1208FS."""

from collections.abc import Sequence
from typing import Literal, Self

from pydantic import Field, model_validator

from motord_drivers.errors import InputError
from motord_drivers.source import Source, SourceSettings
from motord_drivers.usb1208fs.library import INPUT_COUNTS, RANGE_NAMES, Mode, ScanSetup

MAX_AGGREGATE_HZ = 50_000
RANGES_V: dict[Mode, Sequence[float]] = {"differential": [*RANGE_NAMES], "single_ended": [10]}


class Usb1208fsSettings(SourceSettings):
    type: Literal["usb1208fs"] = "usb1208fs"
    rate_hz: int = Field(default=10_000, ge=1000, le=MAX_AGGREGATE_HZ)
    """Sample rate per channel."""
    serial: str | None = None
    """Needed only when several devices are plugged in."""
    mode: Mode = "differential"
    range_v: float = 10.0
    """The inputs span minus to plus this many volts."""

    @model_validator(mode="after")
    def _validate_range(self) -> Self:
        if self.range_v not in RANGES_V[self.mode]:
            choices = ", ".join(map(str, RANGES_V[self.mode]))
            raise ValueError(f"range_v is {self.range_v:g}, but {self.mode} mode has {choices}")
        return self

    def create_source(self, channels: Sequence[int]) -> Source:
        from motord_drivers.usb1208fs.scan import Usb1208fs

        input_count = INPUT_COUNTS[self.mode]
        for channel in channels:
            if channel not in range(input_count):
                raise InputError(
                    f"the USB-1208FS has no channel {channel} in {self.mode} mode: it has 0 to 3 "
                    'with mode = "differential", and 0 to 7 with mode = "single_ended"'
                )
        if self.rate_hz * len(channels) > MAX_AGGREGATE_HZ:
            raise InputError(
                f"{len(channels)} channels at {self.rate_hz} Hz exceed the {MAX_AGGREGATE_HZ} "
                f"samples per second of the USB-1208FS: set rate_hz to "
                f"{MAX_AGGREGATE_HZ // len(channels)} or less"
            )
        return Usb1208fs(ScanSetup(self.rate_hz, self.mode, self.range_v), self.serial, channels)
