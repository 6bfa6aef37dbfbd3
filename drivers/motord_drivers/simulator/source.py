"""The simulator as a live source, in real time."""

from collections.abc import Iterator, Sequence

from motord_drivers.errors import SourceError
from motord_drivers.pacing import iter_paced_blocks
from motord_drivers.signals import Role
from motord_drivers.simulator.simulation_config import SimulationConfig
from motord_drivers.simulator.waveforms import simulate_signals
from motord_drivers.source import Block, Stream


class SimulatorSource:
    def __init__(self, simulation_config: SimulationConfig, roles: Sequence[Role]) -> None:
        self._simulation_config, self._roles = simulation_config, roles
        self._blocks: Iterator[Block | None] | None = None

    def open(self) -> Stream:
        self._blocks = iter_paced_blocks(
            self._simulation_config.rate_hz, simulate_signals(self._simulation_config, self._roles)
        )
        return Stream(self._simulation_config.rate_hz)

    def read(self) -> Block | None:
        if self._blocks is None:
            raise SourceError("the simulator is not open")
        return next(self._blocks)

    def close(self) -> None:
        self._blocks = None
