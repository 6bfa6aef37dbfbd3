"""The simulator as a `[sources.NAME]` table."""

from collections.abc import Sequence
from typing import Literal

from motord_drivers.errors import InputError
from motord_drivers.signals import Role
from motord_drivers.simulator.simulation_config import SimulationConfig
from motord_drivers.source import Source, SourceSettings

CHANNELS: tuple[Role, ...] = ("ia", "ib", "ic", "torque", "flux", "va", "vb", "vc", "vibration")


class SimulatorSettings(SimulationConfig, SourceSettings):
    type: Literal["simulator"] = "simulator"

    def create_source(self, channels: Sequence[int]) -> Source:
        from motord_drivers.simulator.source import SimulatorSource

        if not all(0 <= channel < len(CHANNELS) for channel in channels):
            choices = ", ".join(f"{number} {role}" for number, role in enumerate(CHANNELS))
            raise InputError(
                f"invalid channel in {list(channels)}: the simulator's channels are {choices}"
            )
        return SimulatorSource(self, [CHANNELS[channel] for channel in channels])
