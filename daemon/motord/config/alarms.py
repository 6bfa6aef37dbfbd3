"""The `[alarms]` table of the config."""

from typing import Annotated

from pydantic import Field

from motord_drivers.settings import Settings

OnDelay = Annotated[float, Field(ge=0, le=3600)]
OffDelay = Annotated[float, Field(ge=0, le=86_400)]


class AlarmTiming(Settings):
    on_delay_s: OnDelay = 3
    """Applies to slow faults. A sudden inter-turn short or a phase loss is raised immediately."""
    off_delay_s: OffDelay = 10
