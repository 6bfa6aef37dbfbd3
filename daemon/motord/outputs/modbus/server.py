"""The Modbus output: a unit for each motor that has a `modbus_unit`."""

import asyncio
import logging
import socket

from motord.config import Config
from motord.messages.status import MotorStatus
from motord.outputs.base import Output, OutputContext
from motord.outputs.listener import POLL_INTERVAL_S, Listener
from motord.outputs.modbus.protocol import ModbusResponder
from motord.outputs.modbus.unit import MotorUnit
from motord_drivers.signals import get_pipeline_roles

SEND_BUFFER_BYTES = 16_384
# The unit ids that Modbus TCP clients send by default, to address the server itself.
DEFAULT_UNIT_IDS = 0, 255
EMPTY_STATUS = MotorStatus(None, None, {})

log = logging.getLogger(__name__)


def create_output(context: OutputContext) -> Output:
    return ModbusServer(context.config)


class ModbusServer(Listener):
    """Serves each motor's status as a read-only Modbus unit.

    No lock is needed: the service thread only replaces objects, which the server thread then reads.
    """

    def __init__(self, config: Config) -> None:
        assert config.modbus
        super().__init__("Modbus server", config.modbus.host, config.modbus.port)
        self._settings = config.modbus
        self._units: dict[str, MotorUnit] = {}
        """By motor name. Has every motor, since a reload may assign a unit id to any of them."""
        self._responder: ModbusResponder | None = None
        self.reload(config)

    @property
    def notices(self) -> list[str]:
        return [*super().notices, *(self._responder.notices if self._responder else ())]

    def update_status(self, motor: str, status: MotorStatus) -> None:
        if motor in self._wired_roles:
            self._units[motor] = MotorUnit(status, self._wired_roles[motor], self._units.get(motor))

    def reload(self, config: Config) -> bool:
        """Apply the unit ids of `config` and keep clients connected.

        Returns False if the `[modbus]` address changed, which needs a new server.
        """
        if config.modbus != self._settings:
            return False
        motors = config.motors.items()
        self._wired_roles = {name: get_pipeline_roles([*motor.channels]) for name, motor in motors}
        motor_by_unit_id = {m.modbus_unit: name for name, m in motors if m.modbus_unit}
        if len(motor_by_unit_id) == 1:
            motor_by_unit_id |= dict.fromkeys(DEFAULT_UNIT_IDS, *motor_by_unit_id.values())
        self._motor_by_unit_id = motor_by_unit_id
        self._units = {
            name: unit for name, unit in self._units.items() if name in self._wired_roles
        }
        return True

    def read_unit(self, unit_id: int) -> list[int] | None:
        """Return all registers of unit `unit_id`, or None if no motor has that id."""
        if (motor := self._motor_by_unit_id.get(unit_id)) is None:
            return None
        return (self._units.get(motor) or MotorUnit(EMPTY_STATUS, ())).read_registers()

    def _serve_connections(self, listener: socket.socket) -> None:
        # Connections inherit this. By default, megabytes are buffered for a non-reading client.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER_BYTES)
        asyncio.run(self._accept_clients(listener))

    async def _accept_clients(self, listener: socket.socket) -> None:
        responder = self._responder = ModbusResponder(self.read_unit)
        server = await asyncio.start_server(responder.serve_client, sock=listener)
        log.info("Modbus server on %s port %d", self._host, self._port)
        while not self._stop_event.is_set():
            await asyncio.sleep(POLL_INTERVAL_S)
        server.close()
