"""The `[sources.NAME]` table of a DSO-X 3024A."""

import re
from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field, field_validator

from motord_drivers.errors import InputError
from motord_drivers.source import Source, SourceSettings

CHANNELS = range(1, 5)
RangeVolts = Annotated[float, Field(gt=0)]


class Dsox3024aSettings(SourceSettings):
    type: Literal["dsox3024a"] = "dsox3024a"
    address: str
    """A VISA resource name, such as `TCPIP0::192.0.2.10::5025::SOCKET`."""
    rate_hz: float = Field(default=10_000, ge=2000, le=50_000)
    """Captures are filtered and resampled to this rate."""
    capture_s: float = Field(default=10.0, ge=1, le=20)
    range_v: RangeVolts | dict[int, RangeVolts] | None = None
    """Volts from the centre of the screen to its edge, for all channels or by channel.

    A channel without one keeps what is set on the front panel.
    """

    @field_validator("address")
    @classmethod
    def _validate_address(cls, address: str) -> str:
        """Require a USB or TCPIP VISA resource name that does not use the Telnet port."""
        if not re.fullmatch(r"(USB|TCPIP)\d*(::[^:\s]+)+", address, re.IGNORECASE):
            raise ValueError(
                f"{address!r} is not a VISA resource name; expected "
                "USB0::0x0957::0x17A6::SERIAL::INSTR or TCPIP0::HOST::5025::SOCKET"
            )
        if address.upper().endswith("::5024::SOCKET"):
            raise ValueError("port 5024 is for Telnet and corrupts waveforms: use 5025")
        return address

    def create_source(self, channels: Sequence[int]) -> Source:
        from motord_drivers.dsox3024a.scope import Dsox3024a

        channels_with_range = self.range_v if isinstance(self.range_v, dict) else ()
        for channel in (*channels, *channels_with_range):
            if channel not in CHANNELS:
                raise InputError(f"the DSO-X 3024A has no channel {channel}: it has 1 to 4")
        return Dsox3024a(
            channels,
            address=self.address,
            rate_hz=self.rate_hz,
            capture_s=self.capture_s,
            range_v=self.range_v,
        )
